"""The boundary conditions of a CGNS zone as faces. VTK's reader skips most of their types and forms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.concatenation import compute_offsets, concatenate_cells, take_cells
from gnocli.meshes.io.formats.cgns_tree import Node
from gnocli.meshes.mesh import Cells, create_empty_cells

_MIXED = 20
_NGON = 22
_VTK_POLYGON = 7
# The point count of each CGNS element type, up to the quartic hexahedron
_POINT_COUNTS = [0, 0, 1, 2, 3, 3, 6, 4, 8, 9, 4, 10, 5, 14, 6, 15, 18, 8, 20, 27, 0, 13, 0, 0]
_POINT_COUNTS += [4, 9, 10, 12, 16, 16, 20, 21, 29, 30, 24, 38, 40, 32, 56, 64]
_POINT_COUNTS += [5, 12, 15, 16, 25, 22, 34, 35, 29, 50, 55, 33, 66, 75, 44, 98, 125]
# CGNS type to VTK type and the number of points kept. A face above second order keeps only its corners.
_FACE_TYPES = {3: (3, 2), 4: (21, 3), 5: (5, 3), 6: (22, 6), 7: (9, 4), 8: (23, 8), 9: (28, 9)}
_FACE_TYPES |= dict.fromkeys([24, 40], (3, 2)) | dict.fromkeys([25, 26, 41, 42], (5, 3))
_FACE_TYPES |= dict.fromkeys([27, 28, 43, 44], (9, 4))


@dataclass(frozen=True, eq=False)
class Selection:
    """A part of a zone's boundary. A bare list of vertices has no cells."""

    cells: Cells
    vertices: np.ndarray
    element_ids: np.ndarray | None = None  # of each face, in an unstructured zone
    adjacent_cells: np.ndarray | None = None  # of each face, in a structured zone


def find_index_node(node: Node) -> Node | None:
    return node.find_child("PointRange", "PointList", "ElementRange", "ElementList")


def read_indices(index_node: Node) -> np.ndarray:
    """Return the indices of a list or a range in an unstructured zone, counted from 1."""
    values = index_node.read_array().ravel().astype(np.int64)
    return np.arange(values.min(), values.max() + 1) if index_node.name.endswith("Range") else values


class ZoneBoundary:
    def __init__(self, zone: Node, cell_dimension: int) -> None:
        self.zone = zone
        self.cell_dimension = cell_dimension
        self.vertex_shape = zone.read_array().reshape(3, -1)[0, ::-1].astype(np.int64)  # (k, j, i)
        self.is_structured = zone.read_child_text("ZoneType", "Structured") == "Structured"

    @property
    def face_ids(self) -> np.ndarray:
        return self._faces[1]

    def select_faces(self, node: Node, index_node: Node) -> Selection:
        """Return the faces of a BC_t, ZoneSubRegion_t or Elements_t node."""
        location = node.read_child_text("GridLocation")
        if self.is_structured:
            return self._select_structured_faces(index_node, location)
        indices = read_indices(index_node)
        cells, element_ids = self._faces
        is_face = np.isin(indices, element_ids)
        # Many writers list elements and leave out the location, whose default is Vertex.
        lists_elements = index_node.name.startswith("Element") or (not location and is_face.all())
        if location not in ("", "Vertex") or lists_elements:
            rows = np.searchsorted(element_ids, indices[is_face])
        else:
            is_outside = np.r_[0, np.cumsum(~np.isin(cells.connectivity, indices - 1))]
            rows = np.flatnonzero(np.diff(is_outside[cells.offsets]) == 0)
            if not len(rows):
                return Selection(create_empty_cells(), np.unique(indices - 1))
        cells = take_cells(cells, rows)
        return Selection(cells, np.unique(cells.connectivity), element_ids[rows])

    def _select_structured_faces(self, index_node: Node, location: str) -> Selection:
        indices = index_node.read_array().reshape(-1, len(self.vertex_shape))[:, ::-1].astype(np.int64) - 1
        lower = indices.min(axis=0)
        upper = indices.max(axis=0)
        is_box = index_node.name.endswith("Range") or len(indices) == np.prod(upper - lower + 1)
        flat_axes = np.flatnonzero(lower == upper)
        if location.endswith("FaceCenter"):  # the indices are those of each face's first vertex
            if location[0] in "IJK":
                flat_axes = np.array([len(lower) - 1 - "IJK".index(location[0])])
            upper = np.minimum(upper + (np.arange(len(upper)) != flat_axes[:1]), self.vertex_shape - 1)
        grid = np.ravel_multi_index(np.ix_(*map(np.arange, lower, upper + 1)), self.vertex_shape)
        if not is_box:
            return Selection(
                create_empty_cells(), np.unique(np.ravel_multi_index(indices.T, self.vertex_shape))
            )
        vertices = grid.ravel()
        grid = grid.squeeze()
        if grid.ndim != len(lower) - 1 or not grid.ndim:
            return Selection(create_empty_cells(), vertices)
        if grid.ndim == 1:
            corners = [grid[:-1], grid[1:]]
        else:
            corners = [grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]]
        face_count = corners[0].size
        cells = Cells(
            np.full(face_count, 3 if grid.ndim == 1 else 9, np.uint8),
            np.arange(face_count + 1) * len(corners),
            np.stack(corners, axis=-1).ravel(),
        )
        first_vertices = np.unravel_index(corners[0].ravel(), self.vertex_shape)
        return Selection(
            cells, vertices, None, np.ravel_multi_index(first_vertices, self.vertex_shape - 1, "clip")
        )

    @cached_property
    def _faces(self) -> tuple[Cells, np.ndarray]:
        """The elements of one dimension less than the zone, and their sorted ids."""
        parts = [create_empty_cells()]
        element_ids = [np.zeros(0, np.int64)]
        for section in sorted(self.zone.find_all("Elements_t"), key=_get_first_element_id):
            if (cells := _read_section(section)) is not None:
                rows = np.flatnonzero(DIMENSIONS[cells.types] == self.cell_dimension - 1)
                parts.append(take_cells(cells, rows))
                element_ids.append(rows + _get_first_element_id(section))
        return concatenate_cells(parts, np.zeros(len(parts), np.int64)), np.concatenate(element_ids)


def _get_first_element_id(section: Node) -> int:
    return int(section.read_child_array("ElementRange").min())


def _read_section(section: Node) -> Cells | None:
    """Return the lines and faces of a section. Other elements of a MIXED section become empty cells."""
    element_type = int(section.read_array().flat[0])
    if element_type not in (_MIXED, _NGON, *_FACE_TYPES):
        return None
    numbers = section.read_child_array("ElementConnectivity").ravel().astype(np.int64)
    if element_type in _FACE_TYPES:
        starts = np.arange(0, len(numbers), _POINT_COUNTS[element_type])
    elif offset_node := section.find_child("ElementStartOffset"):
        starts = offset_node.read_array().ravel()[:-1].astype(np.int64) + (element_type == _MIXED)
    else:  # before CGNS 3.4, each element follows its point count or its type
        headers = numbers.tolist()
        positions = [1]
        while positions[-1] < len(headers):
            header = headers[positions[-1] - 1]
            positions.append(
                positions[-1] + 1 + (abs(header) if element_type == _NGON else _POINT_COUNTS[header])
            )
        starts = np.array(positions[:-1])
    if element_type == _NGON:
        has_headers = int(starts[0])
        sizes = np.diff(np.r_[starts, len(numbers) + has_headers]) - has_headers
        types = np.where(sizes == 2, 3, _VTK_POLYGON)
    else:
        table = np.array([_FACE_TYPES.get(index, (0, 0)) for index in range(len(_POINT_COUNTS))])
        types, sizes = table[
            numbers[starts - 1] if element_type == _MIXED else np.full(len(starts), element_type)
        ].T
    offsets = compute_offsets(sizes)
    connectivity = numbers[np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])] - 1
    return Cells(types.astype(np.uint8), offsets, connectivity)
