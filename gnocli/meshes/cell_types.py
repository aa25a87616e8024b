"""The dimension, point count and facets of VTK's cell types.

A facet is an end of a line, an edge of a polygon or a face of a solid. A quadratic cell is treated as the
polygon or polyhedron through its corners and midside points, and a cell of higher order by its corners.
"""

from functools import cache

import numpy as np

LocalFacets = tuple[tuple[int, ...], ...]  # the points of each facet, as indices into the cell's points

LINE = 3
TRIANGLE = 5
STRIP = 6
POLYGON = 7
POLYHEDRON = 42
_POLYLINE = 4
_QUADRATIC_POLYGON = 36
_CONVEX_POINT_SET = 41
_CURVED_LINES = (21, 35, 68, 75)  # both ends, then the interior points

# All faces of a solid have the same winding, seen from outside.
_TETRA = ((0, 1, 3), (1, 2, 3), (2, 0, 3), (0, 2, 1))
_PYRAMID = ((0, 3, 2, 1), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4))
_VOXEL = ((0, 2, 3, 1), (4, 5, 7, 6), (0, 1, 5, 4), (1, 3, 7, 5), (3, 2, 6, 7), (2, 0, 4, 6))


def _list_edges(*points: int) -> LocalFacets:
    """Return the edges of the polygon through `points`."""
    return tuple(zip(points, (*points[1:], points[0]), strict=True))


def _list_prism_faces(side_count: int) -> LocalFacets:
    sides = tuple((a, b, b + side_count, a + side_count) for a, b in _list_edges(*range(side_count)))
    return (tuple(reversed(range(side_count))), tuple(range(side_count, 2 * side_count)), *sides)


def _insert_midsides(faces: LocalFacets, edges: str) -> LocalFacets:
    """Insert into `faces` the points numbered after the corners, which lie on `edges` in that order."""
    corner_count = max(map(max, faces)) + 1
    midsides = {frozenset(map(int, edge)): corner_count + index for index, edge in enumerate(edges.split())}
    return tuple(
        tuple(
            point
            for a, b in _list_edges(*face)
            for point in (a, midsides.get(frozenset((a, b))))
            if point is not None
        )
        for face in faces
    )


# Each row is (dimension, {VTK type: point count, or 0 if it varies}, facets if they are fixed).
_CELL_TYPES: tuple[tuple[int, dict[int, int], LocalFacets], ...] = (
    (-1, {_CONVEX_POINT_SET: 0}, ()),
    (0, {0: 0, 1: 1, 2: 0}, ()),
    (1, {LINE: 2}, ((0,), (1,))),
    (1, {_POLYLINE: 0, 21: 3, 35: 4, 68: 0, 75: 0}, ()),
    (2, {STRIP: 0, POLYGON: 0, _QUADRATIC_POLYGON: 0}, ()),
    (2, {TRIANGLE: 3, 69: 0, 76: 0}, _list_edges(0, 1, 2)),
    (2, {8: 4}, _list_edges(0, 1, 3, 2)),
    (2, {9: 4, 70: 0, 77: 0}, _list_edges(0, 1, 2, 3)),
    (2, {22: 6, 34: 7}, _list_edges(0, 3, 1, 4, 2, 5)),
    (2, {23: 8, 28: 9}, _list_edges(0, 4, 1, 5, 2, 6, 3, 7)),
    (2, {30: 6}, _list_edges(0, 4, 1, 2, 5, 3)),
    (3, {POLYHEDRON: 0}, ()),
    (3, {10: 4, 71: 0, 78: 0}, _TETRA),
    (3, {11: 8}, _VOXEL),
    (3, {12: 8, 72: 0, 79: 0}, _list_prism_faces(4)),
    (3, {13: 6, 73: 0, 80: 0}, _list_prism_faces(3)),
    (3, {14: 5, 74: 0, 81: 0}, _PYRAMID),
    (3, {15: 10}, _list_prism_faces(5)),
    (3, {16: 12}, _list_prism_faces(6)),
    (3, {24: 10}, _insert_midsides(_TETRA, "01 12 20 03 13 23")),
    (
        3,
        {25: 20, 29: 27, 33: 24},
        _insert_midsides(_list_prism_faces(4), "01 12 23 30 45 56 67 74 04 15 26 37"),
    ),
    (3, {26: 15, 32: 18}, _insert_midsides(_list_prism_faces(3), "01 12 20 34 45 53 03 14 25")),
    (3, {27: 13, 37: 19}, _insert_midsides(_PYRAMID, "01 12 23 30 04 14 24 34")),
    (3, {31: 12}, _insert_midsides(_list_prism_faces(3), "01 12 20 34 45 53")),
)
_FIXED_FACETS = {cell_type: facets for _, counts, facets in _CELL_TYPES if facets for cell_type in counts}

# The arrays below are indexed by VTK type.
DIMENSIONS = np.full(256, -1, np.int8)  # -1 if the type is not supported
POINT_COUNTS = np.full(256, -1, np.int8)  # 0 if it varies, -1 if there is no such type
for _dimension, _counts, _ in _CELL_TYPES:
    DIMENSIONS[list(_counts)] = _dimension
    POINT_COUNTS[list(_counts)] = list(_counts.values())

MIN_POINT_COUNTS = np.where(DIMENSIONS > 0, DIMENSIONS + 1, 0)  # the points that the facets refer to
MIN_POINT_COUNTS[list(_FIXED_FACETS)] = [max(map(max, facets)) + 1 for facets in _FIXED_FACETS.values()]

IS_COMPOSITE = np.isin(np.arange(256), (_POLYLINE, STRIP, *_CURVED_LINES))  # is split into simplices
HAS_MIDSIDES = (np.arange(256) >= 21) & (np.arange(256) <= 37)


@cache
def get_local_facets(cell_type: int, point_count: int) -> LocalFacets:
    """Return the facets of a cell that is not composite; none for a polyhedron, which lists its faces."""
    if cell_type == POLYGON:
        return _list_edges(*range(point_count))
    if cell_type == _QUADRATIC_POLYGON:
        corner_count = point_count // 2
        return _list_edges(*(corner + step for corner in range(corner_count) for step in (0, corner_count)))
    return () if cell_type == POLYHEDRON else _FIXED_FACETS[cell_type]


def get_local_simplices(cell_type: int, point_count: int) -> np.ndarray:
    """Return the segments or triangles of a composite cell, as indices into the cell's points."""
    order = np.r_[0, 2:point_count, 1] if cell_type in _CURVED_LINES else np.arange(point_count)
    return np.lib.stride_tricks.sliding_window_view(order, 3 if cell_type == STRIP else 2)
