"""Dimensions of a case's boundary and groups. Remeshing changes them only by the discretisation error."""

# A axes along which the mesh extends

from dataclasses import dataclass

import numpy as np

UNNAMED_GROUP = ""  # the facets that belong to no group


@dataclass(frozen=True, eq=False)
class RegionSummary:
    """A set of boundary facets."""

    bounds: np.ndarray  # [2, A]
    measure: float
    centroid: np.ndarray  # [A]
    deviation: np.ndarray  # [A] the standard deviation of the position
    net_area: np.ndarray  # [A] ∫ n dA, with n out of the domain
    projected_measure: np.ndarray  # [A] ∫ |n| dA
    enclosed_measure: float  # ∫ (x - centroid) · n dA, which is negative if the domain lies outside
    enclosed_moment: np.ndarray  # [A] the same integral, weighted by x - centroid
    concave_fraction: float  # of the measure, whose tangent planes cut the domain; 0 on a convex hull

    def list_features(self) -> list[float]:
        """Return the numbers on which a shape parameter is regressed, the simplest first."""
        box = np.ptp(self.bounds, axis=0), self.bounds.mean(0), *self.bounds
        moments = self.centroid, self.deviation, self.projected_measure, self.enclosed_moment
        extents = np.maximum(box[0], 1e-6 * box[0].max())
        proportions = [
            extents / np.roll(extents, 1),
            self.enclosed_measure / extents.prod(),
            self.enclosed_moment / extents.prod(),
            self.deviation / extents,
        ]
        return np.hstack([*box, self.measure, self.enclosed_measure, *moments, *proportions]).tolist()


@dataclass(frozen=True, eq=False)
class BoundarySummary:
    axes: tuple[int, ...]
    whole: RegionSummary
    groups: dict[str, RegionSummary]
    components: list[RegionSummary]  # the connected regions off the bounding box, such as holes; ordered
