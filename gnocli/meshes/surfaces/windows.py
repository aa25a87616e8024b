"""Integrals of a surface under a window about each point: its local shape at a physical length."""

# N points, M clusters of quadrature points

from collections.abc import Sequence
from functools import partial

import numpy as np

from gnocli.meshes.surfaces.quadrature import Quadrature, label_voxels, sum_by_label
from gnocli.runtime.jit import (
    compile_kernel,
    compile_reduction,
    compile_subroutine,
    run_concurrently,
    split_rows,
)

# The columns of the moments. With w = (1 - |y - x|² / R²)³, each is ∫ w f dA over its value for f = 1 on a
# plane.
MEASURE = 0  # f = 1
NORMAL = slice(1, 4)  # f = n
OFFSET = slice(4, 7)  # f = (y - x) / R
COVARIANCE = slice(7, 13)  # f = n nᵀ, as xx, yy, zz, xy, yz, zx
_MOMENT_COUNT = 13
_CLUSTERS_PER_RADIUS = {1: 16, 2: 3.5}  # by the surface's dimension
_MAX_CELLS_PER_AXIS = 128
_PADDING = 16  # of the clusters near a cell, so that their loop has no scalar remainder
_POINTS_PER_THREAD = 4000


class SurfaceWindows:
    """`radii` must increase, and the first must be at least three times the spacing of `quadrature`."""

    def __init__(self, quadrature: Quadrature, radii: Sequence[float], dim: int) -> None:
        areas = quadrature.areas
        normals = quadrature.normals
        measures = quadrature.measures[:, None]
        covariances = np.hstack([normals * normals, normals * np.roll(normals, -1, 1)]) * measures
        sums = np.hstack([measures, areas, measures * quadrature.points, covariances])
        points = quadrature.points
        self._grids = []
        for radius in radii:
            labels, first_rows = label_voxels(points, radius / _CLUSTERS_PER_RADIUS[dim])
            sums = sum_by_label(labels, len(first_rows), sums)
            points = sums[:, OFFSET] / sums[:, :1]
            clusters = sums / (np.pi * radius**2 / 4 if dim == 2 else 32 / 35 * radius)
            clusters[:, OFFSET] = points / radius
            self._grids.append((radius, *_sort_into_cells(clusters)))

    def compute_moments(self, points: np.ndarray, radius_count: int | None = None) -> np.ndarray:
        """Return [radii, N, 13] in float32, for the first `radius_count` radii; by default, for all."""
        grids = self._grids[:radius_count]
        moments = np.empty((len(grids), len(points), _MOMENT_COUNT), np.float32)
        points = np.ascontiguousarray(points, np.float64)

        def integrate_rows(rows: slice) -> None:
            for grid, out in zip(grids, moments, strict=True):
                _integrate_windows(points[rows], *grid, out[rows])

        run_concurrently(
            [partial(integrate_rows, rows) for rows in split_rows(len(points), _POINTS_PER_THREAD)]
        )
        return moments


def _sort_into_cells(clusters: np.ndarray) -> tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray]:
    """Return a grid's origin, cell size and shape, each cell's offset, and the sorted `clusters` [M, 13]."""
    centres = clusters[:, OFFSET]
    origin = centres.min(0)
    cell_size = max(1.0, float((centres - origin).max()) / _MAX_CELLS_PER_AXIS)
    cells = ((centres - origin) / cell_size).astype(np.int64)
    shape = cells.max(0) + 1
    keys = np.ravel_multi_index(tuple(cells.T[::-1]), tuple(shape[::-1]))
    offsets = np.concatenate([[0], np.bincount(keys, minlength=shape.prod()).cumsum()])
    return origin, cell_size, shape, offsets, clusters[keys.argsort(kind="stable")]


def _integrate_windows(
    points: np.ndarray,
    radius: float,
    origin: np.ndarray,
    cell_size: float,
    shape: np.ndarray,
    offsets: np.ndarray,
    clusters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Lengths are in units of `radius`. The points of a cell share one gathering of the clusters near it."""
    cells = np.empty((len(points), 3), np.int64)
    heads = np.full((shape + 4).prod(), -1, np.int32)
    successors = np.empty(len(points), np.int32)
    _link_points(points, radius, origin, cell_size, shape, cells, heads, successors)
    nearby = np.empty((_MOMENT_COUNT, min(len(clusters), 27 * np.diff(offsets).max()) + _PADDING), np.float32)
    is_first = np.ones(len(points) + 1, bool)
    is_first[successors] = False
    first_rows = np.flatnonzero(is_first[:-1]).astype(np.int32)
    corners = origin + cell_size * cells[first_rows]
    _integrate_cells(
        points, radius, shape, offsets, clusters, cells, first_rows, corners, successors, nearby, out
    )


@compile_kernel
def _link_points(
    points: np.ndarray,
    radius: float,
    origin: np.ndarray,
    cell_size: float,
    shape: np.ndarray,
    cells: np.ndarray,
    heads: np.ndarray,
    successors: np.ndarray,
) -> None:
    """Find each point's cell, and make a linked list of each cell's points."""
    for row in range(len(points)):
        key = 0
        for axis in range(3):
            coordinate = (points[row, axis] / radius - origin[axis]) / cell_size
            cells[row, axis] = int(np.floor(min(max(coordinate, -2.0), shape[axis] + 1.0)))
            key = key * (shape[axis] + 4) + cells[row, axis] + 2
        successors[row] = heads[key]
        heads[key] = row


@compile_kernel
def _integrate_cells(
    points: np.ndarray,
    radius: float,
    shape: np.ndarray,
    offsets: np.ndarray,
    clusters: np.ndarray,
    cells: np.ndarray,
    first_rows: np.ndarray,
    corners: np.ndarray,
    successors: np.ndarray,
    nearby: np.ndarray,
    out: np.ndarray,
) -> None:
    for index in range(len(first_rows)):
        row = first_rows[index]
        corner = corners[index]
        count = _gather_clusters(cells[row], corner, shape, offsets, clusters, nearby)
        while row >= 0:
            x = np.float32(points[row, 0] / radius - corner[0])
            y = np.float32(points[row, 1] / radius - corner[1])
            z = np.float32(points[row, 2] / radius - corner[2])
            _sum_clusters(nearby, count, x, y, z, out[row])
            row = successors[row]


@compile_subroutine
def _gather_clusters(
    cell: np.ndarray,
    corner: np.ndarray,
    shape: np.ndarray,
    offsets: np.ndarray,
    clusters: np.ndarray,
    nearby: np.ndarray,
) -> int:
    """Fill columns of `nearby`, with centres relative to `corner`, and return their count, padded with
    zeros.
    """
    count = 0
    for layer in range(max(cell[2] - 1, 0), min(cell[2] + 2, shape[2])):
        for line in range(max(cell[1] - 1, 0), min(cell[1] + 2, shape[1])):
            first_cell = (layer * shape[1] + line) * shape[0]  # the cells along x are consecutive
            start = offsets[first_cell + min(max(cell[0] - 1, 0), shape[0])]
            for index in range(start, offsets[first_cell + min(cell[0] + 2, shape[0])]):
                for column in range(_MOMENT_COUNT):
                    nearby[column, count] = clusters[index, column]
                for axis in range(3):
                    nearby[4 + axis, count] = clusters[index, 4 + axis] - corner[axis]
                count += 1
    while count % _PADDING:
        for column in range(_MOMENT_COUNT):
            nearby[column, count] = 0
        count += 1
    return count


@compile_reduction
def _sum_clusters(nearby: np.ndarray, count: int, x: float, y: float, z: float, out: np.ndarray) -> None:
    """The sums are scalars, so that the compiler keeps them in vector registers."""
    zero = np.float32(0)
    measure = nx = ny = nz = ox = oy = oz = xx = yy = zz = xy = yz = zx = zero
    for index in range(count):
        dx = nearby[4, index] - x
        dy = nearby[5, index] - y
        dz = nearby[6, index] - z
        weight = max(np.float32(1) - (dx * dx + dy * dy + dz * dz), zero)
        weight = weight * weight * weight
        weighted_measure = weight * nearby[0, index]
        measure += weighted_measure
        nx += weight * nearby[1, index]
        ny += weight * nearby[2, index]
        nz += weight * nearby[3, index]
        ox += weighted_measure * dx
        oy += weighted_measure * dy
        oz += weighted_measure * dz
        xx += weight * nearby[7, index]
        yy += weight * nearby[8, index]
        zz += weight * nearby[9, index]
        xy += weight * nearby[10, index]
        yz += weight * nearby[11, index]
        zx += weight * nearby[12, index]
    for column, total in enumerate((measure, nx, ny, nz, ox, oy, oz, xx, yy, zz, xy, yz, zx)):
        out[column] = total
