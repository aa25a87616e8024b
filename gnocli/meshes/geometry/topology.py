"""The topology of a mesh: its vertices and elements, their measures, and the facets that they share."""

# P points of the mesh, V vertices (distinct points), E elements, F facets (counted once per element)

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import POLYHEDRON
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.coincident_points import find_representatives
from gnocli.meshes.geometry.elements import Elements
from gnocli.meshes.geometry.extrusion import collapse_extrusion
from gnocli.meshes.geometry.vectors import (
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    get_row,
    set_row,
    subtract_vectors,
)
from gnocli.meshes.mesh import Mesh
from gnocli.runtime.jit import compile_kernel, run_concurrently

MIN_THREADED_ELEMENTS = 50_000  # below this, starting threads costs more than it saves
MAX_THREADED_ELEMENTS = 8_000_000  # above this, concurrent tasks need too much memory


@dataclass(frozen=True, eq=False)
class MeshTopology:
    dim: int
    points: np.ndarray  # [V, 3]
    point_to_vertex: np.ndarray  # [P] indices into `points`; -1 for a point of no element
    elements: Elements  # those of lower dimension are beams or shells that protrude from the rest
    centres: np.ndarray  # [E, 3]
    measures: np.ndarray  # [E] positive
    # [E, 3] a line's edge vector, a polygon's area vector, or a solid's signed volume in the first column
    signed_measures: np.ndarray
    canonical_facets: np.ndarray  # [F] the first facet with the same vertices; -1 for a degenerate facet
    unshared_facets: np.ndarray  # the indices of the facets that belong to one element only
    thickness: float  # of a collapsed mesh one cell thick, or 0


def build_topology(
    mesh: Mesh, points: np.ndarray, elements: Elements, axis: int | None, flatten: bool
) -> MeshTopology:
    """Merge coincident points, drop redundant elements and unused points, and match the facets."""
    dim = int(elements.dimensions.max())
    full_dimensional = elements.apply_mask(elements.dimensions == dim)
    is_used = full_dimensional.get_point_mask(len(points))
    representatives = find_representatives(mesh, points, full_dimensional, is_used)
    if representatives is None:
        representatives = np.arange(len(points), dtype=np.int32)
    else:
        elements = elements.remap_points(representatives)
    if len(full_dimensional) < len(elements):  # drop the boundary cells that are stored with the volume
        elements = elements.apply_mask(
            (elements.dimensions == dim) | ~elements.connectivity.reduce_all(is_used)
        )
    thickness = 0.0
    if flatten and elements.dimensions.min() == 3 and (plane := collapse_extrusion(points, elements, axis)):
        dim = 2
        points = plane.points
        elements = plane.elements
        thickness = plane.thickness
        representatives = plane.representatives[representatives]

    while True:
        (canonical, unshared, is_redundant), (centres, measures, signed_measures) = run_mesh_tasks(
            len(elements),
            partial(_match_facets, elements, dim, len(points)),
            partial(_measure_elements, points, elements),
        )
        # An element of zero measure connects its neighbours in the interior; on the boundary it has no
        # normal.
        boundary_elements = elements.facet_offsets.searchsorted(unshared, "right") - 1
        is_redundant[boundary_elements[measures[boundary_elements] == 0]] = True
        if is_redundant.all() or not measures.any():
            raise InputError(
                f"{mesh.source}: its cells have no length, area or volume; check its coordinates"
            )
        if not is_redundant.any():
            break
        elements = elements.apply_mask(~is_redundant)

    is_used = elements.get_point_mask(len(points))
    if not is_used.all():
        new_indices = np.where(is_used, is_used.cumsum() - 1, -1).astype(np.int32)
        points = points[is_used]
        representatives = new_indices[representatives]
        elements = elements.remap_points(new_indices)
    if elements.dimensions.min() < dim:  # a beam is weighted as if its thickness equalled its length
        measures = measures ** (dim / elements.dimensions)
    if not measures.all():
        measures[measures == 0] = 1e-3 * measures[measures > 0].min()
    return MeshTopology(
        dim,
        points,
        representatives,
        elements,
        centres,
        measures,
        signed_measures,
        canonical,
        unshared,
        thickness,
    )


def list_element_facets(topology: MeshTopology) -> CsrArray:
    """Return the facets of each element, with one index for all occurrences of a shared facet."""
    canonical = topology.canonical_facets
    indices = np.where(canonical < 0, np.arange(len(canonical), dtype=np.int32), canonical)
    return CsrArray(topology.elements.facet_offsets, indices)


def run_mesh_tasks(element_count: int, *tasks: Callable[[], Any]) -> list[Any]:
    """Return the results of `tasks`, computed on threads if `element_count` is in the threaded range."""
    if MIN_THREADED_ELEMENTS < element_count < MAX_THREADED_ELEMENTS:
        return run_concurrently(tasks)
    return [task() for task in tasks]


def _measure_elements(points: np.ndarray, elements: Elements) -> tuple[np.ndarray, ...]:
    """Return the centres, measures and signed measures."""
    out = np.empty((len(elements), 3)), np.empty(len(elements)), np.empty((len(elements), 3))
    _fill_measures(points, *elements.facet_tables, elements.dimensions, elements.types == POLYHEDRON, *out)
    return out


def _match_facets(elements: Elements, dim: int, point_count: int) -> tuple[np.ndarray, ...]:
    """Return the canonical facets, the unshared facets, and the mask of duplicates of earlier elements."""
    facet_count = elements.facet_offsets[-1]
    facet_keys = np.empty(facet_count, np.int32), np.empty(facet_count, np.uint64)
    element_keys = np.empty(len(elements), np.int32), np.empty(len(elements), np.uint64)
    point_hashes = np.arange(1, point_count + 1, dtype=np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's constants
        point_hashes *= np.uint64(factor)
        point_hashes ^= point_hashes >> np.uint64(31)
    _hash_facets(*elements.facet_tables, elements.dimensions, dim, point_hashes, *facet_keys, *element_keys)
    canonical, is_unshared = _find_first_occurrences(*facet_keys, point_count)
    del facet_keys
    originals = _find_first_occurrences(*element_keys, point_count)[0]
    return canonical, np.flatnonzero(is_unshared), (originals != np.arange(len(elements))) & (originals >= 0)


def _find_first_occurrences(
    min_points: np.ndarray, hashes: np.ndarray, point_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index with each key (min point, hash), and the mask of keys that occur once."""
    first_indices = np.empty(len(min_points), np.int32)
    is_unique = np.zeros(len(min_points), bool)
    bucket_heads = np.full(point_count, -1, np.int32)
    _insert_keys(min_points, hashes, bucket_heads, np.empty_like(first_indices), first_indices, is_unique)
    return first_indices, is_unique


@compile_kernel
def _insert_keys(
    min_points: np.ndarray,
    hashes: np.ndarray,
    bucket_heads: np.ndarray,
    next_in_bucket: np.ndarray,
    first_indices: np.ndarray,
    is_unique: np.ndarray,
) -> None:
    """A chained hash table with a bucket for each point, which preserves the mesh's memory locality."""
    for index in range(len(min_points)):
        first_indices[index] = -1
        bucket = min_points[index]
        if bucket < 0:
            continue
        other = bucket_heads[bucket]
        while other >= 0 and hashes[other] != hashes[index]:
            other = next_in_bucket[other]
        if other < 0:
            next_in_bucket[index] = bucket_heads[bucket]
            bucket_heads[bucket] = index
            first_indices[index] = index
            is_unique[index] = True
        else:
            first_indices[index] = other
            is_unique[other] = False


@compile_kernel
def _hash_facets(
    offsets: np.ndarray,
    connectivity: np.ndarray,
    shapes: np.ndarray,
    shape_offsets: np.ndarray,
    corner_offsets: np.ndarray,
    corners: np.ndarray,
    dimensions: np.ndarray,
    dim: int,
    point_hashes: np.ndarray,
    facet_min_points: np.ndarray,
    facet_hashes: np.ndarray,
    element_min_points: np.ndarray,
    element_hashes: np.ndarray,
) -> None:
    """Key each facet and element by its lowest point index and the sum of its points' 64-bit hashes."""
    facet_index = 0
    for element in range(len(shapes)):
        base = offsets[element]
        element_hash = np.uint64(0)
        element_min = connectivity[base]
        for facet in range(shape_offsets[shapes[element]], shape_offsets[shapes[element] + 1]):
            previous = connectivity[base + corners[corner_offsets[facet + 1] - 1]]
            facet_min = previous
            facet_hash = np.uint64(0)
            distinct_count = 0
            for position in range(corner_offsets[facet], corner_offsets[facet + 1]):
                point = connectivity[base + corners[position]]
                # A wedge may be stored as a hexahedron with repeated points.
                if point != previous or dimensions[element] == 1:
                    facet_min = min(facet_min, point)
                    facet_hash += point_hashes[point]
                    distinct_count += 1
                previous = point
            is_regular = distinct_count >= dim and dimensions[element] == dim
            facet_min_points[facet_index] = facet_min if is_regular else -1
            facet_hashes[facet_index] = facet_hash
            element_hash += facet_hash
            element_min = min(element_min, facet_min)
            facet_index += 1
        element_min_points[element] = element_min
        element_hashes[element] = element_hash


@compile_kernel
def _fill_measures(
    points: np.ndarray,
    offsets: np.ndarray,
    connectivity: np.ndarray,
    shapes: np.ndarray,
    shape_offsets: np.ndarray,
    corner_offsets: np.ndarray,
    corners: np.ndarray,
    dimensions: np.ndarray,
    is_unoriented: np.ndarray,
    centres: np.ndarray,
    measures: np.ndarray,
    signed_measures: np.ndarray,
) -> None:
    """Sum the signed cones from the centre to each facet. A polyhedron's faces may have either winding."""
    zero = (0.0, 0.0, 0.0)
    for element in range(len(shapes)):
        base = offsets[element]
        size = offsets[element + 1] - base
        origin = get_row(points, connectivity[base])
        max_squared = 0.0
        offset_sum = zero
        for position in range(base + 1, base + size):
            offset = subtract_vectors(get_row(points, connectivity[position]), origin)
            offset_sum = add_scaled(offset_sum, 1.0, offset)
            max_squared = max(max_squared, compute_dot_product(offset, offset))
        centre = add_scaled(origin, 1 / size, offset_sum)
        signed_measure = offset_sum if dimensions[element] == 1 else zero
        volume = 0.0
        for facet in range(shape_offsets[shapes[element]], shape_offsets[shapes[element] + 1]):
            start = corner_offsets[facet]
            stop = corner_offsets[facet + 1]
            previous = subtract_vectors(get_row(points, connectivity[base + corners[stop - 1]]), centre)
            if dimensions[element] == 2:
                point = subtract_vectors(get_row(points, connectivity[base + corners[start]]), centre)
                signed_measure = add_scaled(signed_measure, 0.5, compute_cross_product(point, previous))
            elif dimensions[element] == 3:
                area = zero
                point_sum = zero
                for position in range(start, stop):
                    point = subtract_vectors(get_row(points, connectivity[base + corners[position]]), centre)
                    area = add_scaled(area, 1.0, compute_cross_product(previous, point))
                    point_sum = add_scaled(point_sum, 1.0, point)
                    previous = point
                cone = compute_dot_product(area, point_sum) / (6 * (stop - start))
                volume += abs(cone) if is_unoriented[element] else cone
        signed_measure = add_scaled(signed_measure, volume, (1.0, 0.0, 0.0))
        measure = np.sqrt(compute_dot_product(signed_measure, signed_measure))
        set_row(centres, element, centre)
        set_row(signed_measures, element, signed_measure)
        measures[element] = measure if measure > 1e-13 * np.sqrt(max_squared) ** dimensions[element] else 0.0
