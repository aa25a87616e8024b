"""The geometric inputs of a network: nodes, quadrature weights, adjacency and boundary features."""

# N nodes, G groups, B boundary facets; P points and M cells of the mesh; V vertices, E elements

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import HAS_MIDSIDES
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.boundary import Facets, find_boundary
from gnocli.meshes.geometry.curvature import compute_corner_features
from gnocli.meshes.geometry.distance import (
    build_group_masks,
    compute_distances,
    compute_group_distances,
    renormalise_normals,
)
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity, validate_points
from gnocli.meshes.geometry.nodes import (
    NodeLocation,
    build_node_adjacency,
    build_output_maps,
    compute_node_weights,
    compute_radii,
    list_vertex_points,
)
from gnocli.meshes.geometry.point_cloud import build_point_cloud
from gnocli.meshes.geometry.surface import compute_surface_features
from gnocli.meshes.geometry.topology import build_topology, run_mesh_tasks
from gnocli.meshes.mesh import Location, Mesh


@dataclass(frozen=True, eq=False)
class Geometry:
    """In the file's units. The nodes are vertices (distinct points), cell centres, or both in that order."""

    dim: int
    point_count: int  # the number of nodes that are vertices
    thickness: float  # of a mesh one cell thick that was collapsed to a plane; otherwise 0
    positions: np.ndarray  # [N, 3]
    weights: np.ndarray  # [N] quadrature weights
    adjacency_offsets: np.ndarray  # [N + 1] int64
    adjacency: np.ndarray  # int32 CSR indices of the adjacent nodes; symmetric
    distance: np.ndarray  # [N] to the boundary
    normal: np.ndarray  # [N, 3] outward at the closest boundary point; averaged over ties
    curvature: np.ndarray  # [N] at that point: 1 / R on a disc or ball, -1 / R at a hole
    surface_normal: np.ndarray  # [N, 3]
    surface_curvature: np.ndarray  # [N]
    group_distance: np.ndarray  # [N, G]
    group_normal: np.ndarray  # [N, G, 3]
    group_member: np.ndarray  # [N, G] bool
    # CSR arrays of the nodes whose mean is the value at each point and cell of the mesh
    point_offsets: np.ndarray  # [P + 1]
    point_nodes: np.ndarray
    cell_offsets: np.ndarray  # [M + 1]
    cell_nodes: np.ndarray
    # The mesh points that are merged into each vertex (CSR), and the mesh cell of each element
    vertex_offsets: np.ndarray  # [V + 1]
    vertex_rows: np.ndarray
    element_rows: np.ndarray  # [E]
    # The boundary facets, for integrals over them
    facet_areas: np.ndarray  # [B, 3] outward; times 2πr about an axis, per unit depth in a plane
    facet_cells: np.ndarray  # [B] the mesh cell of each facet
    facet_offsets: np.ndarray  # [B + 1]
    facet_points: np.ndarray  # CSR indices of the mesh points at its corners


def compute_geometry(
    mesh: Mesh,
    node_location: NodeLocation = "points",
    periods: Sequence[Sequence[float]] = (),
    axis: Literal["x", "y", "z"] | None = None,
    groups: Sequence[str] = (),
    flatten: bool = True,
) -> Geometry:
    """Compute the nodes of a mesh and their features.

    Args:
        mesh: the points, cells and groups; a mesh without line, surface or solid cells is a point cloud.
        node_location: whether the nodes are the vertices, the cell centres or both.
        periods: up to three linearly independent translations that map the mesh to itself.
        axis: the coordinate axis of an axisymmetric section.
        groups: the groups for which to compute distances, normals and membership.
        flatten: whether to collapse a mesh one cell thick to its mid-plane.

    Raises:
        InputError: the mesh is invalid, or inconsistent with `periods`, `axis` or `groups`.
    """
    points = validate_points(mesh)
    connectivity = get_cell_connectivity(mesh)
    period_vectors = _validate_periods(mesh, periods)
    axis_index = None if axis is None else "xyz".index(axis)
    elements = extract_elements(mesh, connectivity)
    if not len(elements):
        return _compute_point_cloud_geometry(mesh, points, connectivity, period_vectors, axis_index, groups)

    topology = build_topology(mesh, points, elements, axis_index, flatten)
    vertex_count = len(topology.points)
    point_count = 0 if node_location == "cells" else vertex_count
    radii = None if axis_index is None else compute_radii(mesh, topology.points, topology.dim, axis_index)
    boundary = find_boundary(mesh.source, topology, period_vectors, radii)
    facets = boundary.facets
    incidence = topology.elements.connectivity.transpose(vertex_count)

    def select_nodes(at_vertices: np.ndarray, at_elements: np.ndarray) -> np.ndarray:
        if node_location == "both":
            return np.concatenate([at_vertices, at_elements])
        return at_vertices if point_count else at_elements

    positions = select_nodes(topology.points, topology.centres)
    has_midsides = bool(HAS_MIDSIDES.take(topology.elements.types[facets.owners]).any())
    corner_features = compute_corner_features(topology.points, facets.vertices, facets.normals, has_midsides)
    no_vertices = np.empty(0, np.int64)
    (distance, boundary_features), adjacency, weights, (point_map, cell_map) = run_mesh_tasks(
        len(topology.elements),
        lambda: compute_distances(
            facets, corner_features, no_vertices, positions, point_count, period_vectors
        ),
        lambda: build_node_adjacency(topology, boundary, incidence, node_location),
        lambda: compute_node_weights(topology, incidence, radii),
        lambda: build_output_maps(points, connectivity, topology, incidence, node_location),
    )
    surface_normal = np.zeros((len(positions), 3))
    surface_curvature = np.zeros(len(positions))
    if (surface_features := compute_surface_features(topology)) is not None:
        at_nodes = select_nodes(*surface_features)
        surface_normal = renormalise_normals(at_nodes[:, :3])
        surface_curvature = at_nodes[:, 3].copy()

    group_masks = build_group_masks(mesh, groups, topology.point_to_vertex, vertex_count)
    # An element is inside a group that has all its vertices, and also a member of one that has its facet.
    is_member, is_inside = np.zeros((2, len(positions), len(groups)), bool)
    for index, vertex_mask in enumerate(group_masks):
        element_mask = topology.elements.connectivity.reduce_all(vertex_mask)
        is_inside[:, index] = select_nodes(vertex_mask, element_mask)
        element_mask[facets.owners[facets.vertices.reduce_all(vertex_mask)]] = True
        is_member[:, index] = select_nodes(vertex_mask, element_mask)
    group_distance, group_normal = compute_group_distances(
        facets, corner_features, group_masks, positions, point_count, period_vectors
    )
    group_distance[is_inside] = 0
    vertex_points = list_vertex_points(
        topology.point_to_vertex, elements.get_point_mask(len(points)), vertex_count
    )
    circumferences = 1 if radii is None else 2 * np.pi * facets.vertices.average_indexed(radii)[:, None]
    return Geometry(
        dim=topology.dim,
        point_count=point_count,
        thickness=topology.thickness,
        positions=positions,
        weights=select_nodes(*weights) / (2 if node_location == "both" else 1),
        adjacency_offsets=adjacency.offsets,
        adjacency=adjacency.indices,
        distance=distance,
        normal=renormalise_normals(boundary_features[:, :3]),
        curvature=boundary_features[:, 3].copy(),
        surface_normal=surface_normal,
        surface_curvature=surface_curvature,
        group_distance=group_distance,
        group_normal=group_normal,
        group_member=is_member,
        point_offsets=point_map.offsets,
        point_nodes=point_map.indices,
        cell_offsets=cell_map.offsets,
        cell_nodes=cell_map.indices,
        vertex_offsets=vertex_points.offsets,
        vertex_rows=vertex_points.indices,
        element_rows=topology.elements.cells.astype(np.int32),
        facet_areas=facets.areas * circumferences,
        facet_cells=topology.elements.cells[facets.owners],
        facet_offsets=facets.vertices.offsets,
        facet_points=vertex_points.indices[vertex_points.offsets[facets.vertices.indices]],
    )


def map_to_nodes(mesh: Mesh, geometry: Geometry, values: np.ndarray, location: Location) -> np.ndarray:
    """Return a point or cell field at the nodes, in float64: exact at nodes of `location`, else averaged."""
    row_count = len(mesh.points) if location == "points" else len(mesh.cells)
    if len(values) != row_count:
        raise InputError(f"{mesh.source}: a field has {len(values):,} rows for {row_count:,} {location}")
    parts = []
    if geometry.point_count and location == "points":
        parts.append(CsrArray(geometry.vertex_offsets, geometry.vertex_rows).average_indexed(values))
    elif geometry.point_count:
        connectivity = (
            get_cell_connectivity(mesh).take_rows(geometry.element_rows).remap_indices(geometry.point_nodes)
        )
        parts.append(
            connectivity.transpose(geometry.point_count).average_indexed(values[geometry.element_rows])
        )
    if geometry.point_count < len(geometry.positions) and location == "points":
        parts.append(get_cell_connectivity(mesh).take_rows(geometry.element_rows).average_indexed(values))
    elif geometry.point_count < len(geometry.positions):
        parts.append(values[geometry.element_rows].astype(np.float64))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def map_from_nodes(geometry: Geometry, values: np.ndarray, location: Location) -> np.ndarray:
    """Return node values at every point or cell of the mesh, in float64."""
    if len(values) != len(geometry.positions):
        raise ValueError(f"{len(values)} values for {len(geometry.positions)} nodes")
    if location == "points":
        return CsrArray(geometry.point_offsets, geometry.point_nodes).average_indexed(values)
    return CsrArray(geometry.cell_offsets, geometry.cell_nodes).average_indexed(values)


def varies_through_thickness(mesh: Mesh, geometry: Geometry, name: str) -> bool:
    """Return whether a point field differs between the layers of a collapsed mesh, as in plate bending."""
    if not geometry.thickness or name not in mesh.point_fields:
        return False
    values = mesh.point_fields[name].astype(np.float64)
    vertex_points = CsrArray(geometry.vertex_offsets, geometry.vertex_rows)
    residuals = values[vertex_points.indices] - vertex_points.average_indexed(values)[vertex_points.rows]
    return bool(np.linalg.norm(residuals) > 1e-3 * np.linalg.norm(values - values.mean(axis=0)))


def _validate_periods(mesh: Mesh, periods: Sequence[Sequence[float]]) -> np.ndarray:
    """Return the periods as rows of three components."""
    vectors = np.zeros((len(periods), 3))
    for vector, period in zip(vectors, periods, strict=True):
        vector[: len(period)] = period[:3]
    if len(periods) and (
        max(map(len, periods)) > 3
        or not np.isfinite(vectors).all()
        or np.linalg.matrix_rank(vectors) < len(vectors)
    ):
        raise InputError(
            f"{mesh.source}: data.periods must be up to three linearly independent vectors, "
            "such as [[2.0, 0, 0]]"
        )
    return vectors


def _compute_point_cloud_geometry(
    mesh: Mesh,
    points: np.ndarray,
    connectivity: CsrArray,
    periods: np.ndarray,
    axis: int | None,
    groups: Sequence[str],
) -> Geometry:
    """The nodes of a point cloud are its points, even for fields that are stored on vertex cells."""
    cloud = build_point_cloud(points, periods)
    node_count = len(cloud.points)
    weights = cloud.weights
    if axis is not None:
        radii = compute_radii(mesh, cloud.points, cloud.dim, axis)
        weights = (
            weights * np.pi * (radii + np.maximum(cloud.adjacency.average_indexed(radii), 1e-9 * radii.max()))
        )
    no_facets = Facets(
        cloud.points, CsrArray.from_singletons(np.empty(0)), np.empty(0, np.int64), np.empty((0, 3))
    )
    group_masks = build_group_masks(mesh, groups, cloud.point_to_vertex, node_count)
    group_distance, group_normal = compute_group_distances(
        no_facets, np.empty((0, 3)), group_masks, cloud.points, node_count, periods
    )
    vertex_points = CsrArray.from_singletons(cloud.point_to_vertex).transpose(node_count)
    return Geometry(
        dim=cloud.dim,
        point_count=node_count,
        thickness=0.0,
        positions=cloud.points,
        weights=weights,
        adjacency_offsets=cloud.adjacency.offsets,
        adjacency=cloud.adjacency.indices,
        distance=np.zeros(node_count),
        normal=np.zeros((node_count, 3)),
        curvature=np.zeros(node_count),
        surface_normal=np.zeros((node_count, 3)),
        surface_curvature=np.zeros(node_count),
        group_distance=group_distance,
        group_normal=group_normal,
        group_member=group_masks.T.copy(),
        point_offsets=np.arange(len(points) + 1),
        point_nodes=cloud.point_to_vertex,
        cell_offsets=connectivity.offsets,
        cell_nodes=cloud.point_to_vertex[connectivity.indices],
        vertex_offsets=vertex_points.offsets,
        vertex_rows=vertex_points.indices,
        element_rows=np.arange(len(mesh.cells)),
        facet_areas=no_facets.areas,
        facet_cells=no_facets.owners,
        facet_offsets=no_facets.vertices.offsets,
        facet_points=no_facets.vertices.indices,
    )
