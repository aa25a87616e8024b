"""The dimension, quadrature weights and adjacency of points without cells, from their nearest neighbours."""

# P points of the mesh, V vertices (distinct points)

from dataclasses import dataclass

import numpy as np

from gnocli.meshes.csr import CsrArray, build_edge_adjacency
from gnocli.runtime.periodic import compute_image_shifts

NEIGHBOUR_COUNT = 12
DIMENSION_SAMPLE_SIZE = 2_000  # neighbourhoods from which the dimension is estimated
_UNIT_BALL_MEASURES = {1: 2.0, 2: np.pi, 3: 4 * np.pi / 3}


@dataclass(frozen=True, eq=False)
class PointCloud:
    dim: int
    points: np.ndarray  # [V, 3] distinct and sorted
    point_to_vertex: np.ndarray  # [P] indices into `points`
    weights: np.ndarray  # [V]
    adjacency: CsrArray


def build_point_cloud(points: np.ndarray, periods: np.ndarray) -> PointCloud:
    from scipy.spatial import KDTree  # slow to import, and not needed for meshes with cells

    points, point_to_vertex = np.unique(points + 0.0, axis=0, return_inverse=True)  # -0.0 + 0.0 is 0.0
    images = (points + compute_image_shifts(periods)[:, None]).reshape(-1, 3) if len(periods) else points
    neighbour_count = min(NEIGHBOUR_COUNT, len(images) - 1)
    distances, neighbours = KDTree(images).query(points, min(neighbour_count + 8, len(images)), workers=-1)
    radii = distances[:, neighbour_count]
    is_neighbour = distances <= radii[:, None] * (1 + 1e-6)  # includes the ties of a regular grid

    sample = images[neighbours[:: max(1, len(points) // DIMENSION_SAMPLE_SIZE)]]
    sample -= sample.mean(axis=1, keepdims=True)
    singular_values = np.linalg.svd(sample, compute_uv=False)
    dim = max(1, int(np.median((singular_values > 0.3 * singular_values[:, :1]).sum(axis=1))))

    edges = np.stack([is_neighbour.nonzero()[0], neighbours[is_neighbour] % len(points)], axis=1)
    weights = _UNIT_BALL_MEASURES[dim] * radii**dim / neighbour_count
    adjacency = build_edge_adjacency(edges, len(points))
    return PointCloud(dim, points, point_to_vertex.ravel().astype(np.int32), weights, adjacency)
