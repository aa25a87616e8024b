"""Whether a surface passes through itself."""

# S simplices, K pairs of them

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gnocli.meshes.geometry.bvh import SimplexTree
from gnocli.meshes.geometry.vectors import normalise_rows
from gnocli.meshes.surfaces.connectivity import WELD_TOLERANCE, weld_corners
from gnocli.meshes.surfaces.simplices import compute_areas
from gnocli.meshes.surfaces.surface import Surface

_CHUNK_SIZE = 4096


class _BoxTree(SimplexTree):
    def list_overlaps(self, tolerance: float) -> Iterator[np.ndarray]:
        """Yield [2, K]: each simplex, with those of every leaf whose box its own box touches."""
        corners, _, _, nodes, bounds = self._arrays
        lower = corners.reshape(-1, 3, 3).min(1) - tolerance
        upper = corners.reshape(-1, 3, 3).max(1) + tolerance
        for start in range(0, len(lower), _CHUNK_SIZE):
            rows = np.arange(start, min(start + _CHUNK_SIZE, len(lower)))
            visited = np.zeros_like(rows)
            while len(rows):
                overlaps = (
                    (lower[rows] <= bounds[5 * visited + 1]) & (upper[rows] >= bounds[5 * visited])
                ).all(1)
                rows = rows[overlaps]
                first, stop, child = nodes[visited[overlaps]].T
                counts = np.where(child == 0, stop - first, 0)
                others = np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)
                yield self._order[[rows.repeat(counts), others]]
                rows = rows[child > 0].repeat(2)
                visited = (child[child > 0, None] + (0, 1)).ravel()


def has_self_intersections(surface: Surface) -> bool:
    """Return whether an edge passes through a triangle. Contact within the weld tolerance does not count."""
    if surface.dim == 1:
        surface = _extrude_segments(surface)
    corners = surface.corners
    normals = surface.normals
    vertices = weld_corners(surface)
    tolerance = WELD_TOLERANCE * np.ptp(surface.bounds, axis=0).max()
    for owners, targets in _BoxTree(corners, normals).list_overlaps(tolerance):
        heights = np.einsum("kcd,kd->kc", corners[owners] - corners[targets, :1], normals[targets])
        heights[np.abs(heights) <= tolerance] = 0
        heights[(vertices[owners, :, None] == vertices[targets, None]).any(2)] = 0
        pairs, starts = np.nonzero(heights * np.roll(heights, -1, 1) < 0)
        origins = corners[owners[pairs], starts]
        directions = corners[owners[pairs], (starts + 1) % 3] - origins
        spokes = corners[targets[pairs]] - origins[:, None]
        # A line passes through a triangle if it has the triangle's three edges on one side.
        sides = np.einsum("kcd,kd->kc", np.cross(spokes, np.roll(spokes, -1, 1)), directions)
        if ((sides >= 0).all(1) | (sides <= 0).all(1)).any():
            return True
    return False


def _extrude_segments(surface: Surface) -> Surface:
    """Return two triangles for each segment."""
    starts = surface.corners[:, 0]
    ends = surface.corners[:, 1]
    shift = np.abs(normalise_rows(np.cross(ends - starts, surface.areas))[0]) * surface.measures.mean()
    corners = np.stack([starts, ends, ends + shift, starts, ends + shift, starts + shift], 1).reshape(
        -1, 3, 3
    )
    return replace(surface, dim=2, corners=corners, areas=compute_areas(corners), groups={})
