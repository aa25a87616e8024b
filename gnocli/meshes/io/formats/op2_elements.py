"""The stresses and strains of Nastran's elements, as cell fields in the basic coordinate system."""

# M rows of a record, N output points of an element

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gnocli.meshes.io.formats.nastran import BulkData
from gnocli.meshes.io.formats.op2_records import ResultRecord
from gnocli.meshes.io.tensors import compute_von_mises, rotate_tensors

_Fields = dict[str, np.ndarray]
# Bits of a record's stress code
_STRAIN = 2
_FIBRE_STRAIN = 4  # otherwise a shell has its membrane strain and its curvature
_MATERIAL_AXES = 16
_TENSOR_SHEAR = np.array([1, 1, 1, 0.5, 0.5, 0.5], np.float32)  # Nastran writes engineering shear strains
_LINEAR_SHELLS = (33, 74, 144)  # CQUAD4 and CTRIA3, whose axes follow from their corners


@dataclass(frozen=True)
class ElementRows:
    """The rows of a record, each of which starts with an element's id."""

    record: ResultRecord
    integers: np.ndarray  # [M, record.row_width]
    reals: np.ndarray  # the same words
    cell_indices: np.ndarray  # [M]
    model: BulkData

    @property
    def is_strain(self) -> bool:
        return bool(self.record.stress_code & _STRAIN)

    def split_points(self, start: int, point_width: int) -> np.ndarray:
        """Return [M, N, point_width] values that follow the first `start` words of each row."""
        return self.reals[:, start:].reshape(len(self.reals), -1, point_width)

    def get_corners(self, corner_count: int) -> np.ndarray:
        """Return the positions [corner_count, M, 3] of each element's first points."""
        mesh = self.model.mesh
        positions = mesh.cells.offsets[self.cell_indices] + np.arange(corner_count)[:, None]
        return mesh.points[mesh.cells.connectivity[positions]]


def _name_von_mises(values: np.ndarray) -> _Fields:
    """`values` [M, N] starts with the centre."""
    return {"von_mises": values[:, 0], "von_mises_peak": np.ascontiguousarray(values.T).max(axis=0)}


def _parse_solid(rows: ElementRows) -> _Fields:
    if rows.record.element_type < 300:
        tensors = rows.split_points(4, 21)[..., (1, 9, 15, 2, 10, 16)]
    else:  # SOL 401 and 402 write only the corners
        corners = rows.split_points(3, 8)[..., 1:7]
        tensors = np.concatenate([corners.mean(axis=1, keepdims=True), corners], axis=1)
    centre = tensors[:, 0] * _TENSOR_SHEAR if rows.is_strain else tensors[:, 0].copy()
    system_ids = rows.integers[:, 1]
    centre[system_ids < 0] = np.nan  # the element's own axes, which depend on the vendor
    if (system_ids > 0).any():
        positions = rows.get_corners(tensors.shape[1] - 1).mean(axis=0)
        members = np.flatnonzero(system_ids > 0)
        axes = rows.model.systems.compute_directions(system_ids[members], positions[members])
        centre[members] = rotate_tensors(centre[members], axes)
    if rows.is_strain:
        return {"strain": centre}
    return {"stress": centre, **_name_von_mises(compute_von_mises(tensors))}


def _build_plane_tensors(components: np.ndarray) -> np.ndarray:
    """Convert XX, YY, XY [..., 3] to six components."""
    tensors = np.zeros((*components.shape[:-1], 6), components.dtype)
    tensors[..., (0, 1, 3)] = components
    return tensors


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _compute_shell_axes(rows: ElementRows) -> np.ndarray:
    """Return [M, 3, 3]. The x axis is a triangle's first edge, or bisects a quadrilateral's diagonals."""
    if rows.record.element_type == 74:
        first, second, third = rows.get_corners(3)
        x_axis = second - first
        z_axis = np.cross(x_axis, third - first)
    else:
        first, second, third, fourth = rows.get_corners(4)
        x_axis = _normalise_vectors(third - first) + _normalise_vectors(second - fourth)
        z_axis = np.cross(third - first, fourth - second)
    return np.stack([_normalise_vectors(axis) for axis in (x_axis, np.cross(z_axis, x_axis), z_axis)], axis=1)


def _parse_shell(rows: ElementRows) -> _Fields:
    points = rows.split_points(0 if rows.record.row_width == 17 else 2, 17)
    tensors = _build_plane_tensors(points[..., ((2, 3, 4), (10, 11, 12))])  # [M, N, 2 fibres, 6]
    name = "strain" if rows.is_strain else "stress"
    fields = {}
    if not rows.is_strain:
        values = compute_von_mises(tensors)
        fields = _name_von_mises(np.maximum(values[..., 0], values[..., 1]))
    if rows.record.element_type not in _LINEAR_SHELLS or rows.record.stress_code & _MATERIAL_AXES:
        return fields
    axes = _compute_shell_axes(rows)
    centre = tensors[:, 0] * _TENSOR_SHEAR if rows.is_strain else tensors[:, 0]
    bottom, top = (rotate_tensors(centre[:, fibre], axes) for fibre in (0, 1))
    if rows.is_strain and not rows.record.stress_code & _FIBRE_STRAIN:
        return {name: bottom}
    return fields | {name: (bottom + top) / 2, f"{name}_bottom": bottom, f"{name}_top": top}


def _parse_plies(rows: ElementRows) -> _Fields:
    """A laminate has a row for each ply, in that ply's axes. Each row gets its element's maximum."""
    maxima = np.zeros(len(rows.model.element_ids), rows.reals.dtype)
    np.maximum.at(maxima, rows.cell_indices, compute_von_mises(_build_plane_tensors(rows.reals[:, 2:5])))
    return _name_von_mises(maxima[rows.cell_indices, None])


def _parse_rod(rows: ElementRows) -> _Fields:
    return _name_von_mises(np.hypot(rows.reals[:, 1], 3**0.5 * rows.reals[:, 3])[:, None])


def _parse_beam(rows: ElementRows) -> _Fields:
    """Bars and beams have only normal stresses. Their extremes at each station give the largest."""
    is_bar = rows.record.element_type == 34
    extremes = rows.reals[:, (6, 7, 13, 14)] if is_bar else rows.split_points(1, 10)[..., 6:8]
    return _name_von_mises(np.abs(extremes).reshape(len(extremes), -1).max(axis=1, keepdims=True))


def _parse_nonlinear_solid(rows: ElementRows) -> _Fields:
    return {"plastic_strain": rows.reals[:, 10]}


def _parse_nonlinear_shell(rows: ElementRows) -> _Fields:
    return {"plastic_strain": rows.split_points(1, 12)[..., 6].max(axis=1)}


# Each parser, whether it reads strains too, and its element types with their numbers of words in a row
_PARSERS: tuple[tuple[Callable[[ElementRows], _Fields], bool, dict[int, tuple[int, ...]]], ...] = (
    (_parse_solid, True, {39: (109,), 67: (193,), 68: (151,), 255: (130,)}),
    (_parse_solid, True, {300: (67,), 301: (51,), 302: (35,), 303: (43,)}),
    (_parse_shell, True, dict.fromkeys((33, 74, 227, 228), (17,))),
    (_parse_shell, True, {64: (87,), 70: (70,), 75: (70,), 82: (87,), 144: (87,)}),
    (_parse_plies, False, dict.fromkeys((95, 96, 97, 98, 232, 233), (11,))),
    (_parse_rod, False, dict.fromkeys((1, 3, 10), (5,))),
    (_parse_beam, False, {2: (111,), 34: (16,)}),
    (_parse_nonlinear_solid, False, {85: (82,), 91: (114,), 93: (146,)}),
    (_parse_nonlinear_shell, False, dict.fromkeys((88, 90), (13, 25))),
)


def find_parser(record: ResultRecord) -> Callable[[ElementRows], _Fields] | None:
    """Return the function from the rows of `record` to fields [M, ...], or None if there is none."""
    for parser, reads_strains, widths in _PARSERS:
        if record.row_width in widths.get(record.element_type, ()):
            return parser if reads_strains or not record.stress_code & _STRAIN else None
    return None
