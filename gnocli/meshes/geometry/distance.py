"""The distance from each node to the boundary and to named groups, with the features at the closest point."""

# N nodes, G groups, V vertices, K facet corners, C features. The first `point_count` nodes are vertices.

from collections.abc import Sequence

import numpy as np

from gnocli.errors import InputError, match_name, suggest_name
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.boundary import Facets
from gnocli.meshes.geometry.bvh import NearestResult, find_nearest_simplex
from gnocli.meshes.geometry.vectors import compute_norms
from gnocli.meshes.mesh import Mesh
from gnocli.runtime.periodic import compute_image_shifts


def compute_distances(
    facets: Facets,
    corner_features: np.ndarray,
    isolated_vertices: np.ndarray,
    positions: np.ndarray,
    point_count: int,
    periods: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance [N] to `facets` and `isolated_vertices`, and the features [N, C] there.

    The features are `corner_features` [K, C] interpolated at the closest point; zero at isolated vertices.
    """
    distances = np.zeros(len(positions))
    features = np.zeros((len(positions), corner_features.shape[1]))
    if len(facets) + len(isolated_vertices) == 0:
        return distances, features
    needs_search = np.ones(len(positions), bool)
    if point_count:  # a vertex of a facet takes that facet's normal, never that of a crack's opposite face
        vertex_corners = CsrArray.from_singletons(facets.vertices.indices).transpose(point_count)
        features[:point_count] = vertex_corners.average_indexed(corner_features)
        needs_search[facets.vertices.indices] = False
        needs_search[isolated_vertices] = False
    rows = np.flatnonzero(needs_search)
    queries = positions.take(rows, axis=0)
    result = _search_facets(facets, corner_features, facets.points[isolated_vertices], queries, periods)
    distances[rows] = result.distance
    features[rows] = result.values
    return distances, features


def renormalise_normals(normals: np.ndarray) -> np.ndarray:
    """Return averaged normals as unit vectors, or zero where opposite normals have cancelled."""
    norms = compute_norms(normals)
    return normals / np.where(norms > 1e-4, norms, np.inf)[:, None]


def build_group_masks(
    mesh: Mesh, groups: Sequence[str], point_to_vertex: np.ndarray, vertex_count: int
) -> np.ndarray:
    """Return [G, V]: whether each vertex is in each group."""
    masks = np.zeros((len(groups), vertex_count + 1), bool)  # the last column receives unused points (-1)
    for mask, name in zip(masks, groups, strict=True):
        if (key := match_name(name, mesh.groups)) is None:
            raise InputError(f'{mesh.source}: has no group "{name}"; {suggest_name(name, mesh.groups)}')
        rows = np.asarray(mesh.groups[key], np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(point_to_vertex):
            raise InputError(
                f'{mesh.source}: the group "{name}" has point indices outside 0 to '
                f"{len(point_to_vertex) - 1}; export it again"
            )
        mask[point_to_vertex[rows]] = True
        if not mask[:-1].any():
            raise InputError(
                f'{mesh.source}: the group "{name}" has no point of any cell; remove it from data.inputs'
            )
    return masks[:, :-1]


def compute_group_distances(
    facets: Facets,
    corner_features: np.ndarray,
    group_masks: np.ndarray,
    positions: np.ndarray,
    point_count: int,
    periods: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances [N, G] to each group's facets and other vertices, and the normals [N, G, 3]."""
    distances = np.zeros((len(positions), len(group_masks)))
    normals = np.zeros((len(positions), len(group_masks), 3))
    for index, vertex_mask in enumerate(group_masks):
        facet_mask = facets.vertices.reduce_all(vertex_mask)
        group_facets = facets.apply_mask(facet_mask)
        is_isolated = vertex_mask.copy()
        is_isolated[group_facets.vertices.indices] = False
        corner_normals = corner_features[facet_mask[facets.vertices.rows], :3]
        distances[:, index], mean_normals = compute_distances(
            group_facets, corner_normals, np.flatnonzero(is_isolated), positions, point_count, periods
        )
        normals[:, index] = renormalise_normals(mean_normals)
    return distances, normals


def _search_facets(
    facets: Facets,
    corner_features: np.ndarray,
    isolated_points: np.ndarray,
    queries: np.ndarray,
    periods: np.ndarray,
) -> NearestResult:
    """Search `facets`, `isolated_points`, and the periodic images of both."""
    rows, corners, values = facets.split_into_simplices(corner_features)
    normals = facets.normals[rows]
    if len(isolated_points):
        corners = np.concatenate([corners, isolated_points[:, None].repeat(3, axis=1)])
        normals = np.concatenate([normals, np.zeros((len(isolated_points), 3))])
        values = np.concatenate([values, np.zeros((len(isolated_points), *values.shape[1:]))])
    if len(periods):
        shifts = compute_image_shifts(periods)
        corners = (corners + shifts[:, None, None]).reshape(-1, 3, 3)
        normals = np.tile(normals, (len(shifts), 1))
        values = np.tile(values, (len(shifts), 1, 1))
    return find_nearest_simplex(queries, corners, normals, values)
