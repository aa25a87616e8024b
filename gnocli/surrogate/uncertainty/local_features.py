"""Curvature of a surface under windows of fixed physical radii, and its local range in training.

Only upper bounds are kept. Refining a tessellation spreads its kinks, so it does not raise these descriptors.
"""

# n shapes, N points, L window radii, G cells of a grid over a surface's bounding box

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.meshes.geometry.vectors import (
    Vector,
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    get_row,
    subtract_vectors,
)
from gnocli.meshes.surfaces.quadrature import Quadrature, label_voxels, sum_by_label
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.runtime.jit import compile_kernel, compile_subroutine

_RADII = {1: (0.005, 0.015, 0.045), 2: (0.02, 0.04, 0.08)}  # by dimension, of `SurfaceFrame.length`
_POINTS_PER_RADIUS = {1: 6, 2: 2.6}
_CELLS_PER_AXIS = {1: 32, 2: 24, 3: 12}  # by the number of axes
# The descriptors, with their absolute tolerances. A kink of 10° gives 0.025, and a free edge 0.29.
_TOLERANCES = {
    "a sharper convex feature": 0.03,
    "a sharper concave feature": 0.03,
    "an edge or opening": 0.15,
}
_MAX_FALSE_ALARM_RATE = 0.02
_REACHES = (1, 2, 3, 5, 32)  # in cells: how far a feature may be from a similar one in training


@dataclass(frozen=True, eq=False)
class LocalFeatures:
    """For one window radius."""

    points: np.ndarray  # [N, 3]
    cells: np.ndarray  # [N] indices into the grid
    values: np.ndarray  # [N, 3] in the order of _TOLERANCES


@dataclass(frozen=True, eq=False)
class LocalBounds:
    maxima: np.ndarray  # [L, G, 3] float32, of the training shapes near each cell
    margins: tuple[float, ...]  # [L] the fraction by which a familiar value may exceed its maximum

    def is_consistent(self, frame: SurfaceFrame) -> bool:
        level_count = len(_RADII[frame.dim])
        return (
            self.maxima.shape == (level_count, math.prod(_get_grid_shape(frame)), len(_TOLERANCES))
            and bool((self.maxima >= 0).all())
            and len(self.margins) == level_count
            and all(0 <= margin < math.inf for margin in self.margins)
        )

    def compare_features(self, levels: Sequence[LocalFeatures], frame: SurfaceFrame) -> tuple[float, str]:
        """Return the largest score, which is above 1 for an unfamiliar feature, and its reason."""
        results = []
        for level, maxima, margin in zip(levels, self.maxima, self.margins, strict=True):
            scores = _score_values(level.values, maxima.take(level.cells, 0), margin)
            row, column = divmod(int(scores.argmax()), len(_TOLERANCES))
            point = np.round(level.points[row], 3 - math.floor(math.log10(frame.length) + 0.5)) + 0.0
            position = ", ".join(f"{point[axis]:g}" for axis in frame.axes)
            reason = f"it has {list(_TOLERANCES)[column]} near ({position}), unlike any training shape there"
            results.append((float(scores[row, column]), reason))
        return max(results)


def compute_local_features(
    quadrature: Quadrature, bounds: np.ndarray, frame: SurfaceFrame
) -> list[LocalFeatures]:
    """Return the descriptors for each radius, for a surface with the bounding box `bounds` [2, 3]."""
    axes = list(frame.axes)
    shape = _get_grid_shape(frame)
    extents = np.maximum(np.ptp(bounds, axis=0), 0.01 * frame.length)[axes]
    moments = np.column_stack([quadrature.measures, quadrature.areas, quadrature.points])
    moments[:, 4:] *= moments[:, :1]
    points = quadrature.points
    levels: list[LocalFeatures] = []
    for fraction in _RADII[frame.dim]:
        radius = fraction * frame.length
        if levels:  # merging keeps the number of points in a window constant
            labels, first_rows = label_voxels(points, radius / _POINTS_PER_RADIUS[frame.dim])
            moments = sum_by_label(labels, len(first_rows), moments)
            points = moments[:, 4:] / moments[:, :1]
        indices = ((points - bounds[0])[:, axes] * (shape[0] / extents)).astype(np.int64)
        cells = np.ravel_multi_index(tuple(indices.T), shape, mode="clip")
        levels.append(LocalFeatures(points, cells, _describe_windows(points / radius, moments)))
    return levels


def compute_cell_maxima(levels: Sequence[LocalFeatures], frame: SurfaceFrame) -> np.ndarray:
    """Return [L, G, 3]: the largest value in each cell, or -1 where the surface is not."""
    maxima = np.full((len(levels), len(_TOLERANCES), math.prod(_get_grid_shape(frame))), -1.0)
    for level, grids in zip(levels, maxima, strict=True):
        for grid, column in zip(grids, level.values.T, strict=True):
            np.maximum.at(grid, level.cells, column)
    return maxima.transpose(0, 2, 1).astype(np.float32)


def fit_local_bounds(cell_maxima: np.ndarray, spacing: float, frame: SurfaceFrame) -> LocalBounds:
    """Fit `cell_maxima` [n, L, G, 3], with the least reach at which few left-out shapes are flagged.

    `spacing` is that of the training meshes where they are curved. They round off smaller features.
    """
    count = len(cell_maxima)
    margins = tuple(
        0.2 + 3 / max(count, 10) + 0.5 * spacing / (fraction * frame.length) for fraction in _RADII[frame.dim]
    )
    largest = cell_maxima.max(0)
    owners = cell_maxima.argmax(0)
    second = np.partition(cell_maxima, -2, axis=0)[-2] if count > 1 else largest
    for reach in _REACHES:
        alarm_count = 0
        for index, values in enumerate(cell_maxima):
            others = _dilate_maxima(np.where(owners == index, second, largest), reach, frame)
            alarm_count += _score_values(values, others, np.array(margins)[:, None, None]).max() > 1
        if alarm_count <= _MAX_FALSE_ALARM_RATE * count:
            break
    return LocalBounds(_dilate_maxima(largest, reach, frame), margins)


def _get_grid_shape(frame: SurfaceFrame) -> tuple[int, ...]:
    return (_CELLS_PER_AXIS[len(frame.axes)],) * len(frame.axes)


def _score_values(values: np.ndarray, maxima: np.ndarray, margin: float | np.ndarray) -> np.ndarray:
    return (values - maxima) / (margin * maxima + list(_TOLERANCES.values()))


def _dilate_maxima(maxima: np.ndarray, reach: int, frame: SurfaceFrame) -> np.ndarray:
    """Take the maximum within `reach` cells. Cells that no surface comes near get the overall maximum."""
    from scipy.ndimage import maximum_filter  # slow to import, and prediction does not need it

    grids = maxima.reshape(len(maxima), *_get_grid_shape(frame), -1)
    dilated = maximum_filter(grids, 2 * reach + 1, axes=range(1, grids.ndim - 1)).reshape(maxima.shape)
    return np.where(dilated < 0, maxima.max(1, keepdims=True), dilated)


def _describe_windows(points: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Sort `points`, in units of the radius, into unit cells. `moments` starts with measures and areas."""
    cells = np.floor(points).astype(np.int64) @ [2**40, 2**20, 1]
    order = np.argsort(cells)
    values = np.empty((len(points), len(_TOLERANCES)))
    values[order] = _compute_window_curvatures(cells[order], points.take(order, 0), moments.take(order, 0))
    return values


@compile_kernel
def _compute_window_curvatures(cells: np.ndarray, points: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the extreme eigenvalues of the covariance of normal and position, and the mean offset's norm.

    On a smooth surface those eigenvalues are proportional to the principal curvatures. At a notch or a bump
    that is smaller than the window, they are proportional to its volume.
    """
    count = len(points)
    values = np.empty((count, 3))
    starts = np.empty(9, np.int64)  # of the rows of three cells around a point; they only advance
    for index in range(9):
        starts[index] = 0
    neighbours = np.empty(count + 1, np.int64)
    for row in range(count):
        centre = get_row(points, row)
        neighbour_count = 0
        for index in range(9):
            middle = cells[row] + (index // 3 - 1) * 2**40 + (index % 3 - 1) * 2**20
            while starts[index] < count and cells[starts[index]] < middle - 1:
                starts[index] += 1
            other = starts[index]
            while other < count and cells[other] <= middle + 1:
                step = subtract_vectors(get_row(points, other), centre)
                neighbours[neighbour_count] = other
                neighbour_count += compute_dot_product(step, step) < 1
                other += 1
        total = 0.0
        offset = 0.0, 0.0, 0.0
        normal = 0.0, 0.0, 0.0
        diagonal = 0.0, 0.0, 0.0
        shear = 0.0, 0.0, 0.0
        for index in range(neighbour_count):
            other = neighbours[index]
            step = subtract_vectors(get_row(points, other), centre)
            weight = (1 - compute_dot_product(step, step)) ** 2
            area = moments[other, 1], moments[other, 2], moments[other, 3]
            total += weight * moments[other, 0]
            offset = add_scaled(offset, weight * moments[other, 0], step)
            normal = add_scaled(normal, weight, area)
            diagonal, shear = _add_symmetric_product(diagonal, shear, weight, area, step)
        diagonal, shear = _add_symmetric_product(diagonal, shear, -1 / total, normal, offset)
        lowest, highest = _compute_extreme_eigenvalues(diagonal, shear)
        values[row, 0] = max(highest, 0) / total
        values[row, 1] = max(-lowest, 0) / total
        values[row, 2] = np.sqrt(compute_dot_product(offset, offset)) / total
    return values


@compile_subroutine
def _add_symmetric_product(
    diagonal: Vector, shear: Vector, factor: float, a: Vector, b: Vector
) -> tuple[Vector, Vector]:
    """Add factor (a bᵀ + b aᵀ) / 2 to the matrix with `diagonal` and the entries `shear` (yz, zx, xy)."""
    products = a[1] * b[2] + a[2] * b[1], a[2] * b[0] + a[0] * b[2], a[0] * b[1] + a[1] * b[0]
    squares = a[0] * b[0], a[1] * b[1], a[2] * b[2]
    return add_scaled(diagonal, factor, squares), add_scaled(shear, factor / 2, products)


@compile_subroutine
def _compute_extreme_eigenvalues(diagonal: Vector, shear: Vector) -> tuple[float, float]:
    """Solve the characteristic cubic of a symmetric matrix by the trigonometric formula."""
    mean = (diagonal[0] + diagonal[1] + diagonal[2]) / 3
    x, y, z = subtract_vectors(diagonal, (mean, mean, mean))
    yz, zx, xy = shear
    scale = np.sqrt((x * x + y * y + z * z + 2 * compute_dot_product(shear, shear)) / 6)
    determinant = compute_dot_product((x, xy, zx), compute_cross_product((xy, y, yz), (zx, yz, z)))
    angle = np.arccos(min(max(determinant / (2 * scale**3 + 1e-300), -1.0), 1.0)) / 3
    return mean + 2 * scale * np.cos(angle + 2 * np.pi / 3), mean + 2 * scale * np.cos(angle)
