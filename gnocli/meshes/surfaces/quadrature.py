"""Quadrature rules on a surface whose spacing is a physical length, not that of the tessellation."""

# N quadrature points

from dataclasses import dataclass, field

import numpy as np

from gnocli.meshes.geometry.vectors import (
    add_scaled,
    compute_dot_product,
    get_row,
    normalise_rows,
    set_row,
    subtract_vectors,
)
from gnocli.meshes.surfaces.surface import Surface
from gnocli.runtime.jit import compile_kernel

_VOXEL_PHASE = 0.3183  # keeps the planes at round coordinates away from the voxels' faces
_HASH_FACTOR = 0x61C8864680B583EB  # 2⁶⁴ over the square of the golden ratio; products wrap around
_NORMAL_BINS = 2.5  # per unit of a normal's component; the normals of a merged point differ by under 40°


@dataclass(frozen=True, eq=False)
class Quadrature:
    """∫ f dA = Σ measures f(points), and ∫ f n dA = Σ areas f(points)."""

    points: np.ndarray  # [N, 3]
    measures: np.ndarray  # [N]
    areas: np.ndarray  # [N, 3] out of the domain
    groups: dict[str, np.ndarray] = field(default_factory=dict)  # by name, an [N] mask

    @property
    def normals(self) -> np.ndarray:
        return normalise_rows(self.areas)


def build_quadrature(surface: Surface, spacing: float) -> Quadrature:
    """Split the simplices that are larger than `spacing`, and merge those that are smaller.

    The rule is exact for linear functions. The number of points follows the area, not the tessellation.
    """
    simplices, points, fractions = _split_simplices(surface.corners, surface.dim, spacing)
    keys = np.floor(surface.normals * _NORMAL_BINS + 3.5).astype(np.int64) @ [64, 8, 1]
    for mask in surface.groups.values():
        keys = np.unique(2 * keys + mask, return_inverse=True)[1]
    labels, first_rows = label_voxels(points, spacing, keys[simplices])
    measures = surface.measures[simplices] * fractions
    moments = np.column_stack(
        [measures, measures[:, None] * points, surface.areas[simplices] * fractions[:, None]]
    )
    sums = sum_by_label(labels, len(first_rows), moments)
    groups = {name: mask[simplices[first_rows]] for name, mask in surface.groups.items()}
    return Quadrature(sums[:, 1:4] / sums[:, :1], sums[:, 0].copy(), sums[:, 4:].copy(), groups)


def label_voxels(
    points: np.ndarray, spacing: float, keys: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs of voxel and key. Return each point's label, and each label's first point."""
    voxels = np.floor(points / spacing + _VOXEL_PHASE).astype(np.int64)
    keys = np.zeros(len(points), np.int64) if keys is None else keys
    slots = np.full(1 << (2 * len(points) - 1).bit_length(), -1, np.int32)
    labels = np.empty(len(points), np.int64)
    first_rows = np.empty(len(points), np.int64)
    return labels, first_rows[: _label_rows(voxels, keys, slots, labels, first_rows)]


def sum_by_label(labels: np.ndarray, label_count: int, values: np.ndarray) -> np.ndarray:
    sums = np.zeros((label_count, values.shape[1]))
    _accumulate_rows(labels, values, sums)
    return sums


@compile_kernel
def _accumulate_rows(labels: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(labels)):
        for column in range(values.shape[1]):
            sums[labels[row], column] += values[row, column]


@compile_kernel
def _label_rows(
    voxels: np.ndarray, keys: np.ndarray, slots: np.ndarray, labels: np.ndarray, first_rows: np.ndarray
) -> int:
    """Return the label count. `slots`, a hash table with linear probing, holds the first row of each
    label.
    """
    slot_count = len(slots)
    label_count = 0
    for row in range(len(keys)):
        x, y, z = get_row(voxels, row)
        mixed = ((x * _HASH_FACTOR + y) * _HASH_FACTOR + z) * _HASH_FACTOR + keys[row]
        slot = (mixed * _HASH_FACTOR >> 32) & (slot_count - 1)
        other = slots[slot]
        while other >= 0:
            if (
                voxels[other, 0] == x
                and voxels[other, 1] == y
                and voxels[other, 2] == z
                and keys[other] == keys[row]
            ):
                break
            slot = (slot + 1) & (slot_count - 1)
            other = slots[slot]
        if other < 0:
            slots[slot] = row
            first_rows[label_count] = row
            labels[row] = label_count
            label_count += 1
        else:
            labels[row] = labels[other]
    return label_count


def _split_simplices(
    corners: np.ndarray, dim: int, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each piece's simplex, its centroid and its fraction of the simplex's measure."""
    if dim == 1:
        edges = corners[:, 1] - corners[:, 0]
        counts = np.ceil(np.linalg.norm(edges, axis=1) / spacing).astype(np.int64)
        simplices = np.arange(len(corners)).repeat(counts)
        ranks = np.arange(len(simplices)) - (np.cumsum(counts) - counts)[simplices]
        fractions = 1 / counts[simplices]
        return (
            simplices,
            corners[simplices, 0] + ((ranks + 0.5) * fractions)[:, None] * edges[simplices],
            fractions,
        )
    rows = np.ascontiguousarray(corners).reshape(-1, 3)
    count = _split_triangles(rows, spacing, np.empty(0, np.int64), np.empty((0, 3)), np.empty(0))
    pieces = np.empty(count, np.int64), np.empty((count, 3)), np.empty(count)
    _split_triangles(rows, spacing, *pieces)
    return pieces


@compile_kernel
def _split_triangles(
    corners: np.ndarray, spacing: float, simplices: np.ndarray, centroids: np.ndarray, fractions: np.ndarray
) -> int:
    """Cut strips parallel to the shortest edge, and each strip into trapezoids. Empty outputs only count.

    A long thin triangle thus has one piece for each `spacing` of its length.
    """
    count = 0
    for triangle in range(len(corners) // 3):
        apex = 0
        shortest = np.inf
        longest = 0.0
        for corner in range(3):
            edge = subtract_vectors(
                get_row(corners, 3 * triangle + (corner + 1) % 3),
                get_row(corners, 3 * triangle + (corner + 2) % 3),
            )
            length = np.sqrt(compute_dot_product(edge, edge))
            longest = max(longest, length)
            if length < shortest:
                shortest = length
                apex = corner
        origin = get_row(corners, 3 * triangle + apex)
        side = subtract_vectors(get_row(corners, 3 * triangle + (apex + 1) % 3), origin)
        base = subtract_vectors(
            subtract_vectors(get_row(corners, 3 * triangle + (apex + 2) % 3), origin), side
        )
        strip_count = max(int(np.ceil(longest / spacing)), 1)
        for strip in range(strip_count):
            start = strip / strip_count
            stop = (strip + 1) / strip_count
            piece_count = max(int(np.ceil(stop * shortest / spacing)), 1)
            height = 2 * (stop**3 - start**3) / (3 * (stop**2 - start**2))
            for piece in range(piece_count if len(simplices) else 0):
                offset = add_scaled(side, (piece + 0.5) / piece_count, base)
                set_row(centroids, count + piece, add_scaled(origin, height, offset))
                simplices[count + piece] = triangle
                fractions[count + piece] = (stop**2 - start**2) / piece_count
            count += piece_count
    return count
