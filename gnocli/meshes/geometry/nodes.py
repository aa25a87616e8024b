"""Vertices and elements as nodes: their weights, their adjacency, and the maps back to the mesh's rows.

`incidence` lists the elements of each vertex.
"""

from typing import Literal

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.csr import CsrArray, build_adjacency, build_edge_adjacency
from gnocli.meshes.geometry.boundary import Boundary
from gnocli.meshes.geometry.bvh import find_nearest_point
from gnocli.meshes.geometry.surface import find_flat_directions
from gnocli.meshes.geometry.topology import MeshTopology, list_element_facets
from gnocli.meshes.geometry.vectors import compute_norms
from gnocli.meshes.mesh import Mesh

NodeLocation = Literal["points", "cells", "both"]


def compute_radii(mesh: Mesh, points: np.ndarray, dim: int, axis: int) -> np.ndarray:
    """Return each point's distance from `axis`. Raise InputError unless all lie in a half-plane of it."""
    radial = points.copy()
    radial[:, axis] = 0
    if dim < 3 and len(normals := find_flat_directions(points)) == 1 and abs(normals[0, axis]) < 1e-4:
        radial -= np.outer(radial @ normals[0], normals[0])  # the plane may have any offset along its normal
    radii = compute_norms(radial)
    farthest = radial[radii.argmax()]
    if (
        dim == 3
        or not radii.any()
        or (radii * radii.max() - radial @ farthest).max() > 1e-4 * radii.max() ** 2
    ):
        raise InputError(
            f"{mesh.source}: data.axis is {'xyz'[axis]}, but the mesh is not a plane section or a thin "
            "wedge on one side of that axis; name another axis, or remove the key"
        )
    return radii


def compute_node_weights(
    topology: MeshTopology, incidence: CsrArray, radii: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of vertices and of elements. A measure is lumped equally onto the vertices."""
    sizes = topology.elements.connectivity.sizes
    lumped = topology.measures / sizes
    if radii is None:
        return incidence.average_indexed(lumped) * incidence.sizes, topology.measures
    # On a simplex of n vertices, ∫ r φ of a vertex's hat function φ is lumped (r + n r_centre) / (n + 1).
    centre_radii = np.maximum(topology.elements.connectivity.average_indexed(radii), 1e-9 * radii.max())
    lumped = lumped / (sizes + 1)
    mean_moments = radii * incidence.average_indexed(lumped) + incidence.average_indexed(
        lumped * sizes * centre_radii
    )
    return 2 * np.pi * (mean_moments * incidence.sizes), 2 * np.pi * centre_radii * topology.measures


def build_node_adjacency(
    topology: MeshTopology, boundary: Boundary, incidence: CsrArray, location: NodeLocation
) -> CsrArray:
    """Connect vertices that share an element, elements that share a facet, and elements to their vertices."""
    connectivity = topology.elements.connectivity
    parts = []
    if location != "cells":
        parts.append(_add_edges(build_adjacency(incidence, connectivity), boundary.vertex_pairs))
    if location != "points":
        facets = list_element_facets(topology)
        adjacency = build_adjacency(facets, facets.transpose(len(topology.canonical_facets)))
        adjacency = _add_edges(adjacency, boundary.element_pairs)
        # A beam or shell is adjacent to every element with which it shares a vertex.
        lower_dimensional = np.flatnonzero(topology.elements.dimensions < topology.dim)
        if len(lower_dimensional):
            vertices = connectivity.take_rows(lower_dimensional)
            neighbours = incidence.take_rows(vertices.indices)
            edges = np.stack([lower_dimensional[vertices.rows[neighbours.rows]], neighbours.indices], axis=1)
            adjacency = _add_edges(adjacency, edges)
        parts.append(adjacency)
    if location != "both":
        return parts[0]
    vertex_count = np.int32(len(topology.points))
    combined = parts[0].append_rows(CsrArray(parts[1].offsets, parts[1].indices + vertex_count))
    return _add_edges(combined, np.stack([connectivity.indices, connectivity.rows + vertex_count], axis=1))


def _add_edges(adjacency: CsrArray, edges: np.ndarray) -> CsrArray:
    if not len(edges):
        return adjacency
    rows = adjacency.rows
    is_upper = rows < adjacency.indices
    edges = np.concatenate([np.stack([rows[is_upper], adjacency.indices[is_upper]], axis=1), edges])
    return build_edge_adjacency(edges, len(adjacency.offsets) - 1)


def list_vertex_points(point_to_vertex: np.ndarray, is_used: np.ndarray, vertex_count: int) -> CsrArray:
    """Return the mesh points of each vertex, without unused and ghost points, whose values may be stale."""
    rows = np.flatnonzero(is_used & (point_to_vertex >= 0))
    return CsrArray.from_pairs(point_to_vertex[rows], rows, vertex_count)


def build_output_maps(
    points: np.ndarray,
    connectivity: CsrArray,
    topology: MeshTopology,
    incidence: CsrArray,
    location: NodeLocation,
) -> tuple[CsrArray, CsrArray]:
    """Return the nodes to average for each point and each cell. An unused point takes the nearest vertex."""
    point_to_vertex = topology.point_to_vertex.copy()
    unused = np.flatnonzero(point_to_vertex < 0)
    if len(unused):
        point_to_vertex[unused] = find_nearest_point(points[unused], topology.points).simplex
    point_map = (
        incidence.take_rows(point_to_vertex)
        if location == "cells"
        else CsrArray.from_singletons(point_to_vertex)
    )
    is_identity = np.array_equal(point_to_vertex, np.arange(len(points)))
    cell_map = connectivity if is_identity else connectivity.remap_indices(point_to_vertex)
    if location != "points":
        cell_count = len(connectivity.offsets) - 1
        element_cells = topology.elements.cells
        element_count = len(element_cells)
        # A ghost or boundary cell takes the elements that share most of its vertices: the original of the
        # ghost, or the element behind the boundary.
        omitted = np.flatnonzero(np.bincount(element_cells, minlength=cell_count) == 0)
        vertices = cell_map.take_rows(omitted)
        candidates = incidence.take_rows(vertices.indices)
        pairs, shared_counts = np.unique(
            omitted[vertices.rows[candidates.rows]] * element_count + candidates.indices, return_counts=True
        )
        rows = pairs // element_count
        max_counts = np.zeros(cell_count, np.int64)
        np.maximum.at(max_counts, rows, shared_counts)
        is_best = shared_counts == max_counts[rows]
        nodes = np.concatenate([np.arange(element_count), pairs[is_best] % element_count])
        nodes += len(topology.points) if location == "both" else 0
        cell_map = CsrArray.from_pairs(np.concatenate([element_cells, rows[is_best]]), nodes, cell_count)
    return point_map, cell_map
