"""The cells of a connectivity array: their index base and their type."""

# P points, M cells, K points of a cell

import numpy as np

from gnocli.errors import InputError, suggest_name
from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.io.summary import TYPE_NAMES
from gnocli.meshes.mesh import Cells

_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items() if POINT_COUNTS[code]}
_TYPE_CODES |= {"tet": 10, "tetrahedron": 10, "hex": 12, "quadrilateral": 9, "tri": 5, "prism": 13}
_PLANE_TYPES = {2: "line", 3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"}
_SPACE_TYPES = {2: "line", 3: "triangle", 5: "pyramid", 8: "hexahedron", 10: "tetra10", 20: "hexahedron20"}
CELL_SIZES = {*_PLANE_TYPES, *_SPACE_TYPES}
_SAMPLED_CELLS = 500
_MIN_COSINE = 0.8  # between the normals of the two triangles of a quadrilateral


def build_cells(connectivity: np.ndarray, points: np.ndarray, type_name: str | None) -> Cells:
    """Convert `connectivity` [M, K], in VTK's node order. Without `type_name`, the type is inferred."""
    indices = connectivity.astype(np.int64, copy=False)
    if connectivity.dtype.kind == "f" and (indices != connectivity).any():
        raise InputError("its cells are not integers; name the connectivity in data.arrays.cells")
    if connectivity.min() == 1:
        if connectivity.max() != len(points):
            raise InputError(
                "its cells use neither index 0 nor the index that equals the point count, so they may count "
                "from 0 or from 1; remove the unused points"
            )
        indices = indices - 1
    cell_count, size = indices.shape
    type_name = (type_name or _infer_type_name(indices, points)).casefold()
    if type_name not in _TYPE_CODES:
        raise InputError(f'the cell type "{type_name}" is unknown; {suggest_name(type_name, _TYPE_CODES)}')
    types = np.full(cell_count, _TYPE_CODES[type_name], np.uint8)
    return Cells(types, np.arange(0, indices.size + 1, size), indices.ravel())


def _infer_type_name(indices: np.ndarray, points: np.ndarray) -> str:
    size = indices.shape[1]
    corners = points.take(indices[:: len(indices) // _SAMPLED_CELLS + 1], axis=0, mode="clip").astype(float)
    is_plane = not np.ptp(corners, axis=(0, 1)).all()
    type_name = (_PLANE_TYPES if is_plane else _SPACE_TYPES).get(size)
    if size == 4 and not is_plane:
        edges = np.roll(corners, -1, axis=1) - corners
        normals = np.cross(edges, np.roll(edges, -1, axis=1))
        lengths = np.linalg.norm(normals, axis=2)
        products = (normals[:, :2] * normals[:, 2:]).sum(axis=2)
        flat_fraction = (products >= _MIN_COSINE * lengths[:, :2] * lengths[:, 2:]).all(axis=1).mean()
        type_name = "quad" if flat_fraction > 0.8 else "tetra" if flat_fraction < 0.3 else None
    if type_name is None:
        raise InputError(f"the type of its cells of {size} points is ambiguous; set data.arrays.cell_type")
    return type_name
