"""Merging of coincident points into representative vertices.

Coincident points are merged if they lie in different partitions, or if the file duplicates points for every
cell or subdivided cell. Otherwise they belong to the two faces of a crack, a baffle or a contact.
"""

import math
from pathlib import PurePath

import numpy as np

from gnocli.meshes.csr import CsrArray, label_components
from gnocli.meshes.geometry.elements import GHOST_FIELD, Elements
from gnocli.meshes.geometry.vectors import (
    GENERIC_DIRECTION,
    compute_dot_product,
    compute_extents,
    get_row,
    subtract_vectors,
)
from gnocli.meshes.mesh import Mesh
from gnocli.runtime.jit import compile_kernel

# deal.II and MFEM subdivide each element into a block of cells that shares no point with other blocks.
MAX_SUBDIVISIONS = 8  # cells along an edge of such a block
MIN_BLOCK_COUNT = 4
# These formats duplicate points along creases and seams, and do not model cracks.
GRAPHICS_SUFFIXES = (".stl", ".obj", ".ply", ".off")


def find_representatives(
    mesh: Mesh, points: np.ndarray, elements: Elements, is_used: np.ndarray
) -> np.ndarray | None:
    """Return the index of each point's representative, or None if no points are merged.

    `elements` are those of the highest dimension, and `is_used` is the mask of their points.
    """
    connectivity = elements.connectivity
    partitions = mesh.partitions
    is_graphics = PurePath(mesh.source).suffix.lower() in GRAPHICS_SUFFIXES
    merge_all = is_graphics or _has_disconnected_cells(elements, is_used)
    if partitions is None and not merge_all and GHOST_FIELD in mesh.cell_fields:
        partitions = label_components(connectivity, len(points))
    if partitions is None and not merge_all and is_used.all():
        return None
    # The tolerance is far above the rounding error, and below the distance between two points of a cell.
    rounding_bound = (
        1e-6 * compute_extents(points).max()
        + 4 * np.finfo(np.result_type(mesh.points, np.float32)).eps * np.abs(points).max()
    )
    tolerance = min(rounding_bound, 0.02 * _find_min_spacing(points, *connectivity))
    projections = (points - points[0]) @ GENERIC_DIRECTION
    order = projections.argsort()
    clusters = np.arange(len(points), dtype=np.int32)
    _cluster_points(points[order], projections[order], order, tolerance, clusters)
    coincident = np.flatnonzero(np.bincount(clusters)[clusters] > 1)
    if not len(coincident):
        return None
    if merge_all:
        partitions = np.arange(len(points))
    partitions = np.zeros(len(points), np.int64) if partitions is None else partitions.astype(np.int64)
    incident_centres = (
        connectivity.transpose(len(points))
        .take_rows(coincident)
        .average_indexed(connectivity.average_indexed(points))
    )
    targets = np.arange(len(coincident))
    _choose_representatives(
        *CsrArray.from_singletons(clusters[coincident]).transpose(len(points)),
        partitions[coincident],
        is_used[coincident],
        incident_centres,
        targets,
    )
    representatives = np.arange(len(points), dtype=np.int32)
    representatives[coincident] = coincident[targets]
    return representatives


def _has_disconnected_cells(elements: Elements, is_used: np.ndarray) -> bool:
    """Return whether the cells, or equal small blocks of them, share no points."""
    point_count = np.count_nonzero(is_used)
    if point_count == len(elements.connectivity.indices):
        return True
    dim = int(elements.dimensions[0])
    for subdivisions in range(2, MAX_SUBDIVISIONS + 1):
        block_count, remainder = divmod(len(elements), subdivisions**dim)
        # The points of a subdivided cube and of a subdivided simplex
        block_sizes = (subdivisions + 1) ** dim, math.comb(subdivisions + dim, dim)
        if (
            not remainder
            and block_count >= MIN_BLOCK_COUNT
            and point_count in (block_count * size for size in block_sizes)
        ):
            roots = label_components(elements.connectivity, len(is_used))[is_used]
            return bool((np.bincount(roots)[roots] == point_count // block_count).all())
    return False


@compile_kernel
def _find_min_spacing(points: np.ndarray, offsets: np.ndarray, connectivity: np.ndarray) -> float:
    """Return the smallest positive distance from an element's first point to one of its other points."""
    min_squared = np.inf
    for element in range(len(offsets) - 1):
        start = offsets[element]
        for position in range(start + 1, offsets[element + 1]):
            offset = subtract_vectors(
                get_row(points, connectivity[position]), get_row(points, connectivity[start])
            )
            if 0 < compute_dot_product(offset, offset) < min_squared:
                min_squared = compute_dot_product(offset, offset)
    return np.sqrt(min_squared)


@compile_kernel
def _cluster_points(
    points: np.ndarray, projections: np.ndarray, order: np.ndarray, tolerance: float, clusters: np.ndarray
) -> None:
    """Assign each point the cluster of an earlier one within `tolerance`. `projections` are ascending."""
    for index in range(len(order)):
        other = index - 1
        while other >= 0 and projections[index] - projections[other] <= tolerance:
            offset = subtract_vectors(get_row(points, index), get_row(points, other))
            if compute_dot_product(offset, offset) <= tolerance * tolerance:
                clusters[order[index]] = clusters[order[other]]
                break
            other -= 1


@compile_kernel
def _choose_representatives(
    offsets: np.ndarray,
    cluster_points: np.ndarray,
    partitions: np.ndarray,
    is_used: np.ndarray,
    incident_centres: np.ndarray,
    targets: np.ndarray,
) -> None:
    """In each cluster, the representatives are the used points of the partition that has most of them.

    Every other point maps to the representative with the nearest `incident_centres`, the mean centre of a
    point's cells, which distinguishes the faces of a crack.
    """
    for cluster in range(len(offsets) - 1):
        start = offsets[cluster]
        stop = offsets[cluster + 1]
        max_count = 0
        main_partition = 0
        for position in range(start, stop):
            partition = partitions[cluster_points[position]]
            count = 0
            for slot in range(start, stop):
                count += is_used[cluster_points[slot]] and partitions[cluster_points[slot]] == partition
            if count > max_count:
                max_count = count
                main_partition = partition
        for position in range(start, stop):
            point = cluster_points[position]
            if is_used[point] and partitions[point] == main_partition:
                continue
            min_squared = np.inf
            for slot in range(start, stop):
                candidate = cluster_points[slot]
                if is_used[candidate] and partitions[candidate] == main_partition:
                    offset = subtract_vectors(
                        get_row(incident_centres, point), get_row(incident_centres, candidate)
                    )
                    if compute_dot_product(offset, offset) < min_squared:
                        min_squared = compute_dot_product(offset, offset)
                        targets[point] = candidate
