"""The connectivity of simplices that are given by their corners: shared vertices, edges and components."""

# S simplices, K corners of each. Side K s + k is the edge that starts at corner k, or the end k of a segment.

from dataclasses import dataclass

import numpy as np

from gnocli.meshes.csr import CsrArray, label_components
from gnocli.meshes.surfaces.quadrature import label_voxels
from gnocli.meshes.surfaces.surface import Surface

WELD_TOLERANCE = 1e-6  # relative to the surface's size


@dataclass(frozen=True, eq=False)
class Sides:
    valences: np.ndarray  # [S, K] the number of simplices that share each side
    pairs: np.ndarray  # [pairs, 2] the sides that exactly two simplices share
    is_reversed: np.ndarray  # [pairs] whether the two simplices have opposite windings

    def label_components(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each simplex's component, and the sign that makes the windings in a component agree."""
        simplex_count, corner_count = self.valences.shape
        # The nodes 2 s and 2 s + 1 are the front and the back of simplex s.
        fronts = 2 * (self.pairs // corner_count).astype(np.int32)
        fronts[:, 1] += self.is_reversed
        links = np.concatenate([fronts, fronts ^ 1]).ravel()
        roots = label_components(CsrArray(np.arange(0, len(links) + 1, 2), links), 2 * simplex_count)[::2]
        numbers = np.cumsum(roots // 2 == np.arange(simplex_count)) - 1
        return numbers[roots // 2], 1.0 - 2 * (roots % 2)


def weld_corners(surface: Surface) -> np.ndarray:
    """Return the vertex [S, K] of each corner. Corners closer than the tolerance usually share one."""
    corners = surface.corners[:, : surface.dim + 1]
    spacing = WELD_TOLERANCE * np.ptp(surface.bounds, axis=0).max()
    return label_voxels(corners.reshape(-1, 3), spacing)[0].reshape(corners.shape[:2])


def label_index_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of up to three integer columns. Return the labels and their first rows."""
    rows = np.zeros((len(columns[0]), 3))
    for index, column in enumerate(columns):
        rows[:, index] = column
    return label_voxels(rows, 1.0)


def match_sides(vertices: np.ndarray) -> Sides:
    starts = vertices.ravel()
    if vertices.shape[1] == 2:
        labels, first_sides = label_index_rows(starts)
        is_forward = np.arange(len(starts)) % 2 == 0
    else:
        ends = np.roll(vertices, -1, axis=1).ravel()
        labels, first_sides = label_index_rows(np.minimum(starts, ends), np.maximum(starts, ends))
        is_forward = starts < ends
    valences = np.bincount(labels)[labels]
    is_second = valences == 2
    is_second[first_sides] = False
    seconds = np.flatnonzero(is_second)
    firsts = first_sides[labels[seconds]]
    pairs = np.stack([firsts, seconds], axis=1)
    return Sides(valences.reshape(vertices.shape), pairs, is_forward[firsts] == is_forward[seconds])
