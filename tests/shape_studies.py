"""Small studies whose shapes vary and whose fields are known at every point, and CAD files of their
designs.
"""

import numpy as np
import pyvista as pv
import yaml

from tests.surrogate.grids import make_grid

FAR_RADIUS = 6.0
DRAG = {"force": [1, 0, 0], "pressure": "wall/p", "over": "wall", "reference": "speed**2"}


def compute_flow(points, height, speed):
    """Return U and p about the ellipse with the semi-axes 1 and `height`. Its drag is π height speed² / 2."""
    x, y = points[:, 0], points[:, 1]
    decay = 1 / (x**2 + (y / height) ** 2) ** 0.5
    return speed * np.c_[1 - decay, 0.2 * y * decay**2, 0 * x], speed**2 * decay**2 * (0.3 - x / 2)


def build_ellipse(height, count):
    angles = 2 * np.pi * np.arange(count) / count
    return np.c_[np.cos(angles), height * np.sin(angles), 0 * angles]


def build_flow_case(height, speed=1.0, column_count=40, row_count=8):
    """Return the blocks `fluid`, an O-grid with the cell fields U and p, and `wall`, with its own p."""
    wall_points = build_ellipse(height, column_count)
    fractions = (1.6 ** np.arange(row_count + 1) - 1) / (1.6**row_count - 1)
    points = wall_points + fractions[:, None, None] * (
        FAR_RADIUS * build_ellipse(1, column_count) - wall_points
    )
    inner = np.arange(row_count * column_count).reshape(row_count, -1)
    following = np.roll(inner, -1, axis=1)
    quads = np.stack([inner, inner + column_count, following + column_count, following], -1).reshape(-1, 4)
    fluid = pv.UnstructuredGrid({pv.CellType.QUAD: quads}, points.reshape(-1, 3))
    fluid.cell_data["U"], fluid.cell_data["p"] = compute_flow(fluid.cell_centers().points, height, speed)
    wall = pv.UnstructuredGrid({pv.CellType.LINE: np.c_[inner[0], following[0]]}, wall_points)
    wall.cell_data["p"] = compute_flow(wall.cell_centers().points, height, speed)[1]
    return pv.MultiBlock({"fluid": fluid, "wall": wall})


def build_cylinder_surface(height, segment_count=64, has_caps=False):
    """Return the ellipse extruded along z, as triangles."""
    points = build_ellipse(height, segment_count)
    outline = pv.PolyData(points, faces=[segment_count, *range(segment_count)])
    return outline.extrude((0, 0, 0.5), capping=has_caps).triangulate()


def write_flow_study(directory, case_count=24, quantities=None, **data):
    """Write train/, cases.csv and a recipe, and return the recipe's path. Heights are 0.3 to 0.6."""
    (directory / "train").mkdir(parents=True, exist_ok=True)
    rows = np.random.default_rng(0).uniform((0.3, 1), (0.6, 2), (case_count, 2))
    for index, (height, speed) in enumerate(rows):
        build_flow_case(height, speed).save(directory / "train" / f"case_{index}.vtm")
    data = {"geometry": ["wall"], "inputs": ["speed"], "outputs": ["U", "p", "wall/p"], **data}
    return _write_recipe(directory, "train/*.vtm", {"speed": rows[:, 1]}, data, quantities or {"Cd": DRAG})


def compute_deflection(points, length, load):
    """Return the displacement and the stress of a cantilever along x."""
    x, _, z = points.T
    return load * np.c_[-0.1 * x * (z - 0.5), 0 * x, 0.1 * x**2], load * (length - x) * (z + 1)


def build_solid_case(length, load=1.0, counts=(6, 3, 3)):
    """Return hexahedra that fill [0, length] × [0, 1]², with the point fields `disp` and `stress`."""
    solid = pv.from_meshio(make_grid(counts, lambda points: points * (length, 1, 1)))
    solid.point_data["disp"], solid.point_data["stress"] = compute_deflection(solid.points, length, load)
    return solid


def build_box_surface(length):
    """Return the surface of `build_solid_case` as 12 triangles."""
    return pv.Box((0, length, 0, 1, 0, 1)).triangulate()


def write_solid_study(directory, case_count=16, quantities=None, **data):
    """Write train/, cases.csv and a recipe, and return the recipe's path. Lengths are 2 to 3."""
    (directory / "train").mkdir(parents=True, exist_ok=True)
    rows = np.random.default_rng(0).uniform((2, 1), (3, 2), (case_count, 2))
    for index, (length, load) in enumerate(rows):
        build_solid_case(length, load).save(directory / "train" / f"case_{index}.vtu")
    data = {"inputs": ["load"], "outputs": ["disp", "stress"], **data}
    quantities = quantities or {"peak": {"max": "stress"}}
    return _write_recipe(directory, "train/*.vtu", {"load": rows[:, 1]}, data, quantities)


def _write_recipe(directory, cases, columns, data, quantities):
    rows = ([f"case_{index}", *row] for index, row in enumerate(zip(*columns.values(), strict=True)))
    lines = (",".join(map(str, row)) for row in [["case", *columns], *rows])
    (directory / "cases.csv").write_text("\n".join(lines))
    recipe = {"data": {"cases": cases, "table": "cases.csv", **data}, "quantities": quantities}
    (directory / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return directory / "recipe.yaml"
