"""The boundary facets of a mesh, and the adjacency across its periodic faces and hanging nodes."""

# B boundary facets, K facet corners in total, C values at each corner

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import POLYHEDRON
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.bvh import find_nearest_point, find_nearest_simplex
from gnocli.meshes.geometry.topology import MeshTopology
from gnocli.meshes.geometry.vectors import (
    GENERIC_DIRECTION,
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    compute_extents,
    compute_norms,
    dot_rows,
    get_row,
    normalise_rows,
    normalise_vector,
    set_row,
    subtract_vectors,
)
from gnocli.runtime.jit import compile_kernel


@dataclass(frozen=True, eq=False)
class Facets:
    points: np.ndarray  # the coordinates of all vertices of the mesh
    vertices: CsrArray  # of each facet
    owners: np.ndarray  # [B] the element of each facet
    areas: np.ndarray  # [B, 3] outward; the norm is the facet's area, its length, or 1 at the end of a line

    def __len__(self) -> int:
        return len(self.owners)

    @cached_property
    def normals(self) -> np.ndarray:
        return normalise_rows(self.areas)

    @cached_property
    def centres(self) -> np.ndarray:
        return self.vertices.average_indexed(self.points)

    def apply_mask(self, mask: np.ndarray) -> Facets:
        """Return the facets for which `mask` is true."""
        if mask.all():
            return self
        return Facets(
            self.points, self.vertices.take_rows(np.flatnonzero(mask)), self.owners[mask], self.areas[mask]
        )

    def split_into_simplices(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split the facets into simplices: return each one's facet, corners, and `values` [K, C] there.

        The result does not depend on which corner of a facet comes first.
        """
        offsets = self.vertices.offsets
        sizes = self.vertices.sizes
        corners = self.points.take(self.vertices.indices, axis=0)
        rows = [np.flatnonzero(sizes <= 3)]
        positions = [np.minimum(offsets[rows[0], None] + np.arange(3), offsets[rows[0] + 1, None] - 1)]
        if len(quads := np.flatnonzero(sizes == 4)):
            first = offsets[quads, None]
            apex = (corners @ GENERIC_DIRECTION)[first + np.arange(4)].argmin(axis=1)[:, None]
            rows.append(quads.repeat(2))
            positions.append((first + (apex + np.array([0, 1, 2, 0, 2, 3])) % 4).reshape(-1, 3))
        if len(polygons := np.flatnonzero(sizes > 4)):  # a triangle fan about the centre
            edge_starts = self.vertices.get_positions(polygons)
            edge_ends = self.vertices.next_positions[edge_starts]
            rows.append(self.vertices.rows[edge_starts])
            positions.append(np.stack([len(corners) + rows[-1], edge_starts, edge_ends], axis=1))
            corners = np.concatenate([corners, self.centres])
            values = np.concatenate([values, self.vertices.average_segments(values)])
        indices = np.concatenate(positions)
        return np.concatenate(rows), corners.take(indices, axis=0), values.take(indices, axis=0)


@dataclass(frozen=True, eq=False)
class Boundary:
    facets: Facets
    # [pairs, 2] each: the vertices and elements that are adjacent across periodic faces and hanging nodes
    vertex_pairs: np.ndarray
    element_pairs: np.ndarray


def find_boundary(
    source: str, topology: MeshTopology, periods: np.ndarray, radii: np.ndarray | None
) -> Boundary:
    """Return the unshared facets, except those at hanging nodes, on periodic faces and on the axis."""
    points = topology.points
    owners, vertices = topology.elements.get_facets(topology.unshared_facets)
    areas = np.empty((len(owners), 3))
    _compute_outward_areas(
        points,
        *vertices,
        topology.centres[owners],
        topology.signed_measures[owners],
        topology.elements.types[owners] == POLYHEDRON,
        topology.dim,
        areas,
    )
    facets = Facets(points, vertices, owners, areas).apply_mask(dot_rows(areas, areas) > 0)
    vertex_pairs = [np.empty((0, 2), np.int64)]
    element_pairs = [np.empty((0, 2), np.int64)]
    if len(facets) and topology.dim > 1:
        parents = _find_parent_facets(facets)
        children = np.flatnonzero(parents >= 0)
        if len(children):
            element_pairs.append(facets.owners[np.stack([children, parents[children]], axis=1)])
            facets = facets.apply_mask((parents < 0) & ~np.isin(np.arange(len(facets)), parents))
    is_periodic = np.zeros(len(facets), bool)
    for period in periods:
        for shift in (period, -period):
            sources, targets = _match_periodic_facets(source, topology, facets, shift)
            is_periodic[sources] = True
            element_pairs.append(facets.owners[np.stack([sources, targets], axis=1)])
            source_vertices = np.unique(facets.vertices.take_rows(sources).indices)
            target_vertices = np.unique(facets.vertices.take_rows(targets).indices)
            matches = find_nearest_point(points[source_vertices] + shift, points[target_vertices]).simplex
            vertex_pairs.append(np.stack([source_vertices, target_vertices[matches]], axis=1))
    facets = facets.apply_mask(~is_periodic)
    if radii is not None and len(facets):
        facets = facets.apply_mask(~facets.vertices.reduce_all(radii <= 1e-6 * radii.max()))
    return Boundary(facets, np.concatenate(vertex_pairs), np.concatenate(element_pairs))


def _match_periodic_facets(
    source: str, topology: MeshTopology, facets: Facets, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the facets that `shift` translates onto another facet, and those target facets."""
    cosines = facets.normals @ normalise_vector(tuple(shift))
    sources = np.flatnonzero(cosines < -1e-3)
    targets = np.flatnonzero(cosines > 1e-3)
    if len(sources) and len(targets):
        candidates = facets.apply_mask(cosines > 1e-3)
        rows, corners, _ = candidates.split_into_simplices(np.empty((len(candidates.vertices.indices), 0)))
        shifted_centres = facets.centres[sources] + shift
        result = find_nearest_simplex(shifted_centres, corners, candidates.normals[rows])
        targets = targets[rows[result.simplex]]
        heights = topology.measures[facets.owners[sources]] / compute_norms(facets.areas[sources])
        is_opposite = dot_rows(facets.normals[sources], facets.normals[targets]) < -0.9
        is_match = is_opposite & (result.distance < 0.2 * heights)
        if not is_match.any():
            # A periodic grid often omits its last row of points, which equals the first.
            is_outside = dot_rows(shifted_centres - facets.centres[targets], facets.normals[targets]) > 0
            min_distance = result.distance[is_opposite].min(initial=np.inf)
            tolerances = np.minimum(1.001 * min_distance, 2.002 * heights)
            is_match = is_opposite & is_outside & (result.distance < tolerances)
        if is_match.any():
            return sources[is_match], targets[is_match]
    size = " x ".join(f"{side:.9g}" for side in compute_extents(topology.points))
    raise InputError(
        f"{source}: no two boundary faces lie the period {shift.tolist()} apart; the mesh measures "
        f"{size}, so check data.periods and its units"
    )


def _find_parent_facets(facets: Facets) -> np.ndarray:
    """Return, for each facet, the larger opposite facet that it and its siblings cover exactly, or -1."""
    measures = compute_norms(facets.areas)
    parents = np.full(len(facets), -1)
    incidence = facets.vertices.transpose(len(facets.points))
    _assign_parents(
        *facets.vertices, *incidence, facets.centres, facets.normals, measures, facets.points, parents
    )
    children = np.flatnonzero(parents >= 0)
    if len(children):
        coverage = np.bincount(parents[children], measures[children], len(facets)) / measures
        parents[children[np.abs(coverage[parents[children]] - 1) > 0.02]] = -1
    return parents


@compile_kernel
def _assign_parents(
    offsets: np.ndarray,
    vertices: np.ndarray,
    incidence_offsets: np.ndarray,
    incidence: np.ndarray,
    centres: np.ndarray,
    normals: np.ndarray,
    measures: np.ndarray,
    points: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Search breadth-first from each facet over the smaller facets that lie on it with opposite normals."""
    queue = np.empty(len(measures) + 1, np.int64)
    for parent in range(len(measures)):
        centre = get_row(centres, parent)
        normal = get_row(normals, parent)
        start = offsets[parent]
        stop = offsets[parent + 1]
        queue[0] = parent
        head = 0
        tail = 1
        while head < tail:
            for corner in range(offsets[queue[head]], offsets[queue[head] + 1]):
                vertex = vertices[corner]
                for slot in range(incidence_offsets[vertex], incidence_offsets[vertex + 1]):
                    child = incidence[slot]
                    cosine = compute_dot_product(normal, get_row(normals, child))
                    if cosine > -0.99 or measures[child] > 0.9 * measures[parent]:
                        continue
                    # The child's centre must be in the parent's plane, and inside each of its edges.
                    is_inside = parents[child] < 0
                    for position in range(start, stop):
                        point = get_row(points, vertices[position])
                        radial = subtract_vectors(point, centre)
                        next_position = position + 1 if position + 1 < stop else start
                        edge = normalise_vector(
                            subtract_vectors(get_row(points, vertices[next_position]), point)
                        )
                        outward = (
                            add_scaled(radial, -compute_dot_product(radial, edge), edge)
                            if stop - start > 2
                            else radial
                        )
                        offset = subtract_vectors(get_row(centres, child), centre)
                        is_inside &= compute_dot_product(offset, outward) < compute_dot_product(
                            outward, outward
                        )
                        is_inside &= compute_dot_product(offset, normal) ** 2 < 1e-3 * compute_dot_product(
                            radial, radial
                        )
                    if is_inside:
                        parents[child] = parent
                        queue[tail] = child
                        tail += 1
            head += 1


@compile_kernel
def _compute_outward_areas(
    points: np.ndarray,
    offsets: np.ndarray,
    vertices: np.ndarray,
    centres: np.ndarray,
    signed_measures: np.ndarray,
    is_unoriented: np.ndarray,
    dim: int,
    areas: np.ndarray,
) -> None:
    """Fill `areas`. `centres`, `signed_measures` and `is_unoriented` describe each facet's element."""
    zero = (0.0, 0.0, 0.0)
    for facet in range(len(areas)):
        centre = get_row(centres, facet)
        start = offsets[facet]
        previous = subtract_vectors(get_row(points, vertices[offsets[facet + 1] - 1]), centre)
        if dim == 1:
            area = normalise_vector(previous)
        elif dim == 2:
            edge = subtract_vectors(get_row(points, vertices[start + 1]), get_row(points, vertices[start]))
            area = compute_cross_product(edge, normalise_vector(get_row(signed_measures, facet)))
        else:
            area = zero
            point_sum = zero
            for position in range(start, offsets[facet + 1]):
                point = subtract_vectors(get_row(points, vertices[position]), centre)
                area = add_scaled(area, 0.5, compute_cross_product(previous, point))
                point_sum = add_scaled(point_sum, 1.0, point)
                previous = point
            sign = np.sign(
                compute_dot_product(area, point_sum) if is_unoriented[facet] else signed_measures[facet, 0]
            )
            area = add_scaled(zero, sign, area)
        set_row(areas, facet, area)
