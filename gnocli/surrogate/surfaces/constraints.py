"""A model's constraints at the queries of a surface, which have no groups of their own."""

# S simplices

from collections.abc import Iterator

import numpy as np

from gnocli.data.constraints import (
    BOUNDARY,
    PLANES,
    POSITION_TOLERANCE,
    FixedValue,
    Neighbourhood,
    compute_blend_weights,
)
from gnocli.data.encoding import Encoding
from gnocli.data.shape_encoding import EncodedShape
from gnocli.errors import match_name
from gnocli.meshes.geometry.bvh import SimplexTree


class SurfaceRegions:
    """The regions with fixed values that the groups and the bounding box of one surface locate."""

    def __init__(self, encoding: Encoding, shape: EncodedShape) -> None:
        parts = {variable.name: variable.part for variable, _ in encoding.outputs}
        self._tolerance = POSITION_TOLERANCE * np.ptp(shape.surface.bounds, axis=0).max()
        self._regions: dict[str, list[tuple[FixedValue, np.ndarray, SimplexTree]]] = {}
        for constraint in encoding.constraints.fixed_values:
            part = parts[constraint.output]
            corners = self._find_corners(shape, constraint, part)
            if constraint.accepts_region(points := corners.reshape(-1, 3)):
                bounds = np.array([points.min(0), points.max(0)])
                self._regions.setdefault(part, []).append(
                    (constraint, bounds, SimplexTree(corners, values=corners))
                )

    def find_neighbourhoods(
        self, part: str, points: np.ndarray
    ) -> Iterator[tuple[Neighbourhood, np.ndarray]]:
        """Yield each neighbourhood with its anchor points, whose rows follow `points` in the same order."""
        start = len(points)
        for constraint, bounds, tree in self._regions.get(part, ()):
            rows, weights, nearest = compute_blend_weights(
                points, bounds, constraint.blend_distance, self._tolerance, tree.find_nearest
            )
            is_kept = weights > 0
            if anchor_count := int(is_kept.sum()):
                anchor_rows = start + np.arange(anchor_count)
                yield (
                    Neighbourhood(constraint, rows[is_kept], weights[is_kept], anchor_rows),
                    nearest.values[is_kept],
                )
                start += anchor_count

    def _find_corners(self, shape: EncodedShape, constraint: FixedValue, part: str) -> np.ndarray:
        """Return [S, 3, 3], which is empty if the surface does not locate the region."""
        surface = shape.surface
        frame = shape.encoding.frame
        corners = surface.corners
        name = constraint.group and match_name(constraint.group, {**surface.groups, **surface.markers})
        if name and not constraint.face:
            return surface.markers[name] if name in surface.markers else corners[surface.groups[name]]
        # The surface has the mesh's bounding box only if it is the whole boundary, or a shell.
        if name or not constraint.face or part or frame.geometry_groups or frame.side == "outside":
            return corners[:0]
        if constraint.face == BOUNDARY:
            return corners[:0] if frame.side == "shell" else corners
        axis, side = PLANES[constraint.face]
        is_on_plane = np.abs(corners[:, :, axis] - surface.bounds[side, axis]) <= self._tolerance
        # A simplex that touches the plane is reduced to its edge or corner there.
        first_corners = corners[np.arange(len(corners)), is_on_plane.argmax(1)]
        return np.where(is_on_plane[:, :, None], corners, first_corners[:, None])[is_on_plane.any(1)]
