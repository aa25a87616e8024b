"""Exact nearest-simplex queries on triangles, segments and points, with a bounding volume hierarchy."""

# S simplices, Q queries, C values at each corner. A segment repeats its last corner, a point its only one.

from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from gnocli.meshes.geometry.vectors import (
    Vector,
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    get_row,
    normalise_vector,
    set_row,
    subtract_vectors,
)
from gnocli.runtime.jit import compile_kernel, compile_subroutine, run_concurrently, split_rows

LEAF_SIZE = 2
TIE_TOLERANCE = 1e-6  # distances with a smaller relative difference are equal
QUERIES_PER_THREAD = 8000


@dataclass(frozen=True, eq=False)
class NearestResult:
    distance: np.ndarray  # [Q]
    simplex: np.ndarray  # [Q] the index of one of the nearest simplices
    values: np.ndarray  # [Q, C] interpolated at the closest point; averaged over ties


class SimplexTree:
    """Simplices with `corners` [S, 3, 3], outward unit `normals` [S, 3] and `values` [S, 3, C]."""

    def __init__(
        self, corners: np.ndarray, normals: np.ndarray | None = None, values: np.ndarray | None = None
    ) -> None:
        simplex_count = len(corners)
        normals = np.zeros((simplex_count, 3)) if normals is None else np.ascontiguousarray(normals)
        values = np.zeros((simplex_count, 3, 0)) if values is None else values
        order = np.arange(simplex_count)
        nodes = np.zeros((2 * simplex_count, 3), np.int64)
        bounds = np.empty((10 * simplex_count, 3))
        corner_rows = np.ascontiguousarray(corners).reshape(-1, 3)
        _build_tree(corner_rows, corners[:, 0] + corners[:, 1] + corners[:, 2], normals, order, nodes, bounds)
        self._order = order
        self._arrays = (
            corners.take(order, 0).reshape(-1, 3),
            normals.take(order, 0),
            values.take(order, 0),
            nodes,
            bounds,
        )
        self._value_count = values.shape[2]

    def attach_values(self, values: np.ndarray) -> Self:
        """Return a tree that shares this one's nodes, and interpolates `values` [S, 3, C]."""
        tree = copy(self)
        corners, normals, _, nodes, bounds = self._arrays
        tree._arrays = corners, normals, values.take(self._order, 0), nodes, bounds
        tree._value_count = values.shape[2]
        return tree

    def find_nearest(self, queries: np.ndarray) -> NearestResult:
        """The two faces of a crack tie; the one with the query on its inner side provides the values."""
        queries = np.ascontiguousarray(queries)
        query_count = len(queries)
        distances = np.empty(query_count)
        simplices = np.empty(query_count, np.int64)
        interpolated = np.zeros((query_count, self._value_count))
        run_concurrently(
            [
                partial(
                    _query_tree,
                    *self._arrays,
                    queries[rows],
                    distances[rows],
                    simplices[rows],
                    interpolated[rows],
                )
                for rows in split_rows(query_count, QUERIES_PER_THREAD)
            ]
        )
        return NearestResult(distances, self._order[simplices], interpolated)


def find_nearest_simplex(
    queries: np.ndarray,
    corners: np.ndarray,
    normals: np.ndarray | None = None,
    values: np.ndarray | None = None,
) -> NearestResult:
    """Build a `SimplexTree` for one search."""
    return SimplexTree(corners, normals, values).find_nearest(queries)


def find_nearest_point(queries: np.ndarray, points: np.ndarray) -> NearestResult:
    return find_nearest_simplex(queries, points[:, None].repeat(3, axis=1))


@compile_kernel
def _build_tree(
    corners: np.ndarray,
    centres: np.ndarray,
    normals: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """Split boxes at the midpoint of their longest axis. nodes[k] is (start, stop, first child or 0).

    A node is bounded by a box and by a flat cylinder about its mean normal, which is tight on a smooth
    surface of any orientation. Its five rows of `bounds` are the box's lower and upper corner, and the
    cylinder's centre, axis and (half height, radius).
    """
    nodes[0, 1] = len(order)
    node = 0
    node_count = 1
    while node < node_count:
        start = nodes[node, 0]
        stop = nodes[node, 1]
        low = high = get_row(corners, 3 * order[start])
        centre_low = centre_high = get_row(centres, order[start])
        axis = (0.0, 0.0, 0.0)
        for position in range(start, stop):
            centre_low, centre_high = _expand_box(centre_low, centre_high, get_row(centres, order[position]))
            axis = add_scaled(axis, 1.0, get_row(normals, order[position]))
            for corner in range(3 * order[position], 3 * order[position] + 3):
                low, high = _expand_box(low, high, get_row(corners, corner))
        centre = add_scaled(low, 0.5, subtract_vectors(high, low))
        axis = normalise_vector(axis)
        min_height = np.inf
        max_height = -np.inf
        squared_radius = 0.0
        for position in range(start, stop):
            for corner in range(3 * order[position], 3 * order[position] + 3):
                offset = subtract_vectors(get_row(corners, corner), centre)
                height = compute_dot_product(offset, axis)
                min_height = min(min_height, height)
                max_height = max(max_height, height)
                squared_radius = max(squared_radius, compute_dot_product(offset, offset) - height * height)
        set_row(bounds, 5 * node, low)
        set_row(bounds, 5 * node + 1, high)
        set_row(bounds, 5 * node + 2, add_scaled(centre, (max_height + min_height) / 2, axis))
        set_row(bounds, 5 * node + 3, axis)
        set_row(bounds, 5 * node + 4, ((max_height - min_height) / 2, np.sqrt(squared_radius), 0.0))
        if stop - start > LEAF_SIZE:
            x, y, z = subtract_vectors(centre_high, centre_low)
            split_axis = 0 if x >= max(y, z) else 1 if y >= z else 2
            pivot = (centre_low[split_axis] + centre_high[split_axis]) / 2
            middle = start
            for position in range(start, stop):
                if centres[order[position], split_axis] < pivot:
                    order[position], order[middle] = order[middle], order[position]
                    middle += 1
            if not start < middle < stop:
                middle = (start + stop) // 2
            nodes[node, 2] = node_count
            nodes[node_count, 0] = start
            nodes[node_count, 1] = middle
            nodes[node_count + 1, 0] = middle
            nodes[node_count + 1, 1] = stop
            node_count += 2
        node += 1


@compile_subroutine
def _expand_box(low: Vector, high: Vector, point: Vector) -> tuple[Vector, Vector]:
    return (
        (min(low[0], point[0]), min(low[1], point[1]), min(low[2], point[2])),
        (max(high[0], point[0]), max(high[1], point[1]), max(high[2], point[2])),
    )


@compile_subroutine
def _compute_box_distance(low: Vector, high: Vector, query: Vector) -> float:
    """Return the squared distance from `query` to the box."""
    below = subtract_vectors(low, query)
    above = subtract_vectors(query, high)
    gap = max(below[0], above[0], 0.0), max(below[1], above[1], 0.0), max(below[2], above[2], 0.0)
    return compute_dot_product(gap, gap)


@compile_subroutine
def _compute_cylinder_distance(offset: Vector, axis: Vector, size: Vector) -> float:
    """Return the squared distance from `offset` to a cylinder at the origin."""
    height = compute_dot_product(offset, axis)
    radius = np.sqrt(max(compute_dot_product(offset, offset) - height * height, 0.0))
    return max(abs(height) - size[0], 0.0) ** 2 + max(radius - size[1], 0.0) ** 2


@compile_subroutine
def _project_on_segment(offset: Vector, edge: Vector) -> tuple[float, float]:
    """Return the squared distance to the segment (0, edge), and t of the closest point t edge."""
    squared_length = compute_dot_product(edge, edge)
    t = min(max(compute_dot_product(offset, edge) / squared_length, 0.0), 1.0) if squared_length > 0 else 0.0
    gap = add_scaled(offset, -t, edge)
    return compute_dot_product(gap, gap), t


@compile_kernel
def _project_on_triangle(offset: Vector, ab: Vector, ac: Vector) -> tuple[float, float, float]:
    """Return the squared distance to the triangle (0, ab, ac), and u, v of the closest point u ab + v ac."""
    normal = compute_cross_product(ab, ac)
    squared_norm = compute_dot_product(normal, normal)
    if squared_norm > 0:
        u = compute_dot_product(compute_cross_product(offset, ac), normal)
        v = compute_dot_product(compute_cross_product(ab, offset), normal)
        if u >= 0 and v >= 0 and u + v <= squared_norm:
            return compute_dot_product(offset, normal) ** 2 / squared_norm, u / squared_norm, v / squared_norm
    to_ab, u = _project_on_segment(offset, ab)
    if ab == ac:
        return to_ab, u, 0.0
    to_ac, v = _project_on_segment(offset, ac)
    to_bc, w = _project_on_segment(subtract_vectors(offset, ab), subtract_vectors(ac, ab))
    if to_ab <= min(to_ac, to_bc):
        return to_ab, u, 0.0
    return (to_ac, 0.0, v) if to_ac <= to_bc else (to_bc, 1 - w, w)


@compile_kernel
def _query_tree(
    corners: np.ndarray,
    normals: np.ndarray,
    values: np.ndarray,
    nodes: np.ndarray,
    bounds: np.ndarray,
    queries: np.ndarray,
    distances: np.ndarray,
    simplices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Traverse depth-first, nearer child first. All local distances and bounds are squared."""
    stack = np.empty(len(nodes), np.int64)
    lower_bounds = np.empty(len(nodes))
    best_simplex = 0
    for index in range(len(queries)):
        query = get_row(queries, index)
        # The previous query's result is usually close, and gives the initial upper bound.
        a = get_row(corners, 3 * best_simplex)
        ab = subtract_vectors(get_row(corners, 3 * best_simplex + 1), a)
        ac = subtract_vectors(get_row(corners, 3 * best_simplex + 2), a)
        distance = _project_on_triangle(subtract_vectors(query, a), ab, ac)[0]
        upper_bound = distance * (1 + 2 * TIE_TOLERANCE) + 1e-20 * compute_dot_product(ab, ab)
        best_distance = np.inf
        total_weight = 0.0
        depth = 1
        stack[0] = 0
        lower_bounds[0] = 0.0
        while depth:
            depth -= 1
            node = stack[depth]
            if lower_bounds[depth] > upper_bound:
                continue
            row = 5 * node
            offset = subtract_vectors(query, get_row(bounds, row + 2))
            if upper_bound > 0 and _compute_cylinder_distance(
                offset, get_row(bounds, row + 3), get_row(bounds, row + 4)
            ) > upper_bound + 1e-12 * compute_dot_product(offset, offset):
                continue
            child = nodes[node, 2]
            if child:
                row = 5 * child
                left = _compute_box_distance(get_row(bounds, row), get_row(bounds, row + 1), query)
                right = _compute_box_distance(get_row(bounds, row + 5), get_row(bounds, row + 6), query)
                nearer = 1 if right < left else 0
                stack[depth] = child + 1 - nearer
                lower_bounds[depth] = max(left, right)
                stack[depth + 1] = child + nearer
                lower_bounds[depth + 1] = min(left, right)
                depth += 2
                continue
            for simplex in range(nodes[node, 0], nodes[node, 1]):
                a = get_row(corners, 3 * simplex)
                offset = subtract_vectors(query, a)
                height = compute_dot_product(offset, get_row(normals, simplex))
                ab = subtract_vectors(get_row(corners, 3 * simplex + 1), a)
                ac = subtract_vectors(get_row(corners, 3 * simplex + 2), a)
                distance, u, v = _project_on_triangle(offset, ab, ac)
                if distance > upper_bound:
                    continue
                if distance * (1 + 2 * TIE_TOLERANCE) < best_distance:
                    total_weight = 0.0
                    for column in range(out.shape[1]):
                        out[index, column] = 0.0
                if distance < best_distance:
                    best_distance = distance
                    best_simplex = simplex
                    upper_bound = distance * (1 + 2 * TIE_TOLERANCE)
                weight = 1.0 if height <= 0 else 1e-12
                total_weight += weight
                for column in range(out.shape[1]):
                    at_a = values[simplex, 0, column]
                    change = u * (values[simplex, 1, column] - at_a) + v * (values[simplex, 2, column] - at_a)
                    out[index, column] += weight * (at_a + change)
        distances[index] = np.sqrt(min(best_distance, upper_bound))
        simplices[index] = best_simplex
        for column in range(out.shape[1] if total_weight > 0 else 0):
            out[index, column] /= total_weight
