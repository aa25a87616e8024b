"""Synthetic flows in a box, around bodies that are boxes too."""

import numpy as np
import pyvista as pv

BODY = (-0.5, 0.5, -0.2, 0.2, -0.3, 0.3)
DOMAIN = (-3, 5, -2, 2, -2, 2)


def build_flow(bodies, domain=DOMAIN, speed=1.0, point_count=4, shear=("wallShearStress", -1)):
    """Return the blocks `volume`, `inlet`, `outer` and one for each of `bodies`, which are bounds by name."""
    boxes = np.reshape(list(bodies.values()), (-1, 3, 2))
    coordinates = [
        np.unique(
            [*np.linspace(*limits, point_count if axis == 0 else 2), *boxes[:, axis].ravel().clip(*limits)]
        )
        for axis, limits in enumerate(np.reshape(domain, (3, 2)))
    ]
    grid = pv.RectilinearGrid(*coordinates).cast_to_unstructured_grid()

    def locate_cells(mesh):
        """Return [cells, bodies]: whether the cell's centre is in or on the body."""
        centres = mesh.cell_centers().points[:, None]
        return ((centres > boxes[..., 0] - 1e-6) & (centres < boxes[..., 1] + 1e-6)).all(2)

    volume = grid.extract_cells(~locate_cells(grid).any(1))
    volume.clear_data()
    faces = volume.extract_surface(algorithm="dataset_surface")
    is_on_body = locate_cells(faces)
    is_inlet = np.isclose(faces.cell_centers().points[:, 0], domain[0])
    masks = {"inlet": is_inlet, "outer": ~is_inlet & ~is_on_body.any(1)}
    masks |= dict(zip(bodies, is_on_body.T, strict=True))
    blocks = {"volume": volume} | {name: faces.extract_cells(mask) for name, mask in masks.items()}
    for name, block in blocks.items():
        block.clear_data()
        x, y, _ = block.cell_centers().points.T
        profile = np.outer(speed * (2 + np.sin(x + y)), [1, 0, 0])
        block.cell_data["p"] = -(speed**2) * (x + y)
        block.cell_data["U"] = profile * (name == "volume")
        block.cell_data[shear[0]] = 0.01 * shear[1] * profile * (name in bodies)
    return pv.MultiBlock(blocks)


def write_table(directory, rows):
    lines = [["case", *rows[0]], *([f"run_{index}", *row.values()] for index, row in enumerate(rows))]
    (directory / "cases.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))


def write_flows(directory, flows):
    directory.mkdir(exist_ok=True)
    for index, flow in enumerate(flows):
        flow.save(directory / f"run_{index}.vtm")


def build_body(length, height=0.4):
    return (-length / 2, length / 2, -height / 2, height / 2, *BODY[4:])
