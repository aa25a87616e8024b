"""A flow around an ellipse with fields on its wall, and predictions of it that need no training."""

from dataclasses import replace

import numpy as np
import pyvista

from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.scaling import StandardScaler
from gnocli.data.variables import Variable, get_series_values, map_output_to_nodes
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.surrogate.prediction import Prediction
from tests.surrogate.grids import make_ring

WALL_POINT_COUNT = 40
READ_OPTIONS = ReadOptions(parts=(("wall", "points"),))
OUTPUTS = (
    Variable("wall/p", "points", part="wall"),
    Variable("p", "points"),
    Variable("wall/shear", "points", 3, ("a", "b", "c"), "wall"),
)


def load_wall_case(has_wall=True):
    volume = pyvista.from_meshio(make_ring(column_count=WALL_POINT_COUNT))
    volume["p"] = volume.points[:, 0] / np.square(volume.points).sum(1)
    volume["k"] = volume.points[:, 1]
    starts = np.arange(WALL_POINT_COUNT)
    lines = {pyvista.CellType.LINE: np.c_[starts, np.roll(starts, -1)]}
    wall = pyvista.UnstructuredGrid(lines, volume.points[:WALL_POINT_COUNT])
    wall["p"] = wall.points[:, 0] + 5 * wall.points[:, 1]
    wall["shear"] = 2 * wall.points
    wall["yPlus"] = 1 + wall.points[:, 1]
    blocks = pyvista.MultiBlock({"fluid": volume, "wall": wall} if has_wall else {"fluid": volume})
    return build_loaded_case([convert_to_mesh(blocks, None, ["wall"])], READ_OPTIONS)


def build_prediction(case, outputs=OUTPUTS, offset=0.5):
    """Each field is the truth plus `offset`, with the uncertainty 1."""
    solved = load_wall_case()
    scalers = [
        StandardScaler.from_blocks([map_output_to_nodes(solved, variable, ())]) for variable in outputs
    ]
    encoding = replace(
        fit_encoding([solved], [{}], READ_OPTIONS, "auto", [], [Variable("p", "points")], []),
        outputs=tuple(zip(outputs, scalers, strict=True)),
    )
    fields = {
        variable.name: get_series_values(case.select_part(variable.part), variable, ())[1] + offset
        for variable in outputs
        if variable.part in ("", *case.parts)
    }
    widths = {name: np.ones_like(values) for name, values in fields.items()}
    return Prediction(case, encoding, fields, compute_uncertainty=lambda: widths)
