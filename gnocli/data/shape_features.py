"""The features of any point that follow from a design's surface alone, whatever its tessellation."""

# N points, d coordinates, G features

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.graphs.node_set import compute_morton_order
from gnocli.meshes.geometry.bvh import NearestResult, SimplexTree
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows, normalise_rows
from gnocli.meshes.surfaces.domain import build_ray_tree
from gnocli.meshes.surfaces.quadrature import Quadrature, build_quadrature
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.meshes.surfaces.windows import COVARIANCE, MEASURE, NORMAL, OFFSET, SurfaceWindows

# Model files depend on these constants, and on the order of the features. Lengths are in `frame.length`.
WINDOW_RADII = 0.03, 0.1, 0.3
_CURVATURE_DENSITY = 8.0  # of the senders, per radian of the normals' deviation under the smallest window
_TENSOR_COLUMNS = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2]])


@dataclass(frozen=True)
class Resolution:
    """What the training meshes resolve. The features hold nothing finer."""

    min_distance: float  # from the surface
    # No volume node is nearer to the surface. Cell centres teach nothing about the wall itself, so a nearer
    # query is moved out among them.
    distance_floor: float
    window_radius: float  # the smallest, in `frame.length`


class ShapeFeatures:
    def __init__(self, surface: Surface, frame: SurfaceFrame, resolution: Resolution) -> None:
        self.surface = surface
        self.frame = frame
        self._resolution = resolution
        self._axes = list(frame.axes)

    @cached_property
    def quadrature(self) -> Quadrature:
        return build_quadrature(self.surface, self.frame.quadrature_spacing)

    @cached_property
    def _windows(self) -> SurfaceWindows:
        smallest = self._resolution.window_radius
        radii = np.maximum(WINDOW_RADII, [smallest, 2 * smallest, 0]) * self.frame.length
        return SurfaceWindows(self.quadrature, radii.tolist(), self.surface.dim)

    @cached_property
    def _tree(self) -> SimplexTree:
        surface = self.surface
        normals = np.broadcast_to(surface.normals[:, None], surface.corners.shape)
        return build_ray_tree(surface).attach_values(np.concatenate([surface.corners, normals], 2))

    @cached_property
    def _marker_trees(self) -> list[SimplexTree]:
        markers = (self.surface.markers[name] for name in self.frame.input_groups)
        return [SimplexTree(corners, values=corners) for corners in markers]

    def find_nearest(self, points: np.ndarray) -> NearestResult:
        """The result's values are the closest point and the normal there."""
        return self._tree.find_nearest(points)

    def compute_features(
        self, points: np.ndarray, normals: np.ndarray | None = None, nearest: NearestResult | None = None
    ) -> np.ndarray:
        """Return [N, d + G]: the scaled position, then the features.

        With `normals`, the points are on the surface.
        """
        frame = self.frame
        axes = self._axes
        closest = points
        distances = np.zeros(len(points))
        if normals is None:
            nearest = nearest or self.find_nearest(points)
            closest = np.ascontiguousarray(nearest.values[:, :3])
            normals = np.ascontiguousarray(nearest.values[:, 3:])
            # A point just beyond the facets of another tessellation is on the surface.
            distances = nearest.distance * (dot_rows(points - closest, normals) <= 0)
            floor = self._resolution.distance_floor
            rows = np.flatnonzero(distances < floor)
            directions = np.where(distances[rows, None] > 0, points[rows] - closest[rows], -normals[rows])
            points = points.copy()
            distances[rows] = max(floor, self._resolution.min_distance / 2)
            points[rows] = closest[rows] + distances[rows, None] * normalise_rows(directions)
        lower, upper = np.array(frame.bounds)[:, axes]
        positions = (points[:, axes] - (lower + upper) / 2) / ((upper - lower).max() / 2)
        softened_distances = (distances + self._resolution.min_distance)[:, None]
        columns = [positions]
        if frame.side != "shell":
            columns.append(np.log(softened_distances / frame.length))
        # Outside a body, the nearest wall shapes the field. Inside, features of the point itself are
        # continuous.
        anchors = points
        if frame.side == "outside":
            anchors = closest
            radii = np.linalg.norm(positions, axis=1, keepdims=True)
            positions *= np.arcsinh(radii) / np.maximum(radii, 1e-300)
            columns.append((points - closest)[:, axes] * (distances[:, None] > 0) / softened_distances)
        lower, upper = self.surface.bounds[:, axes]
        columns.append((anchors[:, axes] - lower) / np.maximum(upper - lower, 1e-3 * frame.length))
        columns.append((anchors[:, axes] - np.array(frame.bounds)[0, axes]) / frame.length)
        moments = self._windows.compute_moments(anchors)
        if frame.side != "inside":
            # ∫ n (1 + n · n₀) dA leaves out the opposite side of a thin body.
            covariances = moments[0][:, COVARIANCE][:, _TENSOR_COLUMNS]
            side_normals = moments[0][:, NORMAL] + np.einsum("nij,nj->ni", covariances, normals)
            columns.append(normalise_rows(side_normals)[:, axes])
        for window in moments:
            columns += [window[:, [MEASURE]], window[:, NORMAL][:, axes], window[:, OFFSET][:, axes]]
        for tree in self._marker_trees:
            marker = tree.find_nearest(points)
            scaled = marker.distance[:, None] / frame.length
            directions = (points - marker.values)[:, axes] / frame.length / (scaled + WINDOW_RADII[0])
            columns += [np.arcsinh(scaled), np.exp(-scaled / WINDOW_RADII[0]), directions]
        return np.concatenate(columns, 1, dtype=np.float32)

    def sample_senders(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return points, their normals, and weights that sum to 1. Every k-th of them is a stratified sample.

        The points are denser where the surface is curved, and their weights keep an integral unbiased.
        """
        rule = self.quadrature
        [moments] = self._windows.compute_moments(rule.points, 1)
        flatness = compute_norms(moments[:, NORMAL].astype(np.float64)) / moments[:, MEASURE]
        densities = 1 + _CURVATURE_DENSITY * np.sqrt(np.maximum(1 - flatness, 0) + 1e-3)
        rows = sample_stratified_rows(rule.points, rule.measures * densities, count)
        weights = 1 / densities[rows]
        return rule.points[rows], normalise_rows(rule.areas[rows]), weights / weights.sum()


def sample_stratified_rows(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` row indices, at equal intervals of cumulative weight along a space-filling curve."""
    order = compute_morton_order(points)
    cumulative = np.cumsum(weights[order])
    return order[cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])]


def count_features(frame: SurfaceFrame) -> int:
    """Return G."""
    d = len(frame.axes)
    side_count = {"inside": 1, "outside": 1 + 2 * d, "shell": d}[frame.side]
    return side_count + 2 * d + len(WINDOW_RADII) * (1 + 2 * d) + len(frame.input_groups) * (2 + d)


def list_extent_axes(frame: SurfaceFrame) -> list[int]:
    """Return the axes along which a design's extent is an input, and a factor of the scaling laws.

    Stiffness and resistance follow powers of a part's dimensions. A body's bounding box mixes thickness with
    camber, and made predictions of the flow at the edge of the training designs worse.
    """
    return [] if frame.side == "outside" else list(frame.axes)


def measure_extents(surface: Surface, frame: SurfaceFrame) -> np.ndarray:
    """Return those sides of the surface's bounding box, relative to `frame.length`."""
    return np.ptp(surface.bounds, axis=0)[list_extent_axes(frame)] / frame.length + 1e-6
