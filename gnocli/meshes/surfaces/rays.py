"""Intersections of rays with a surface. For segments, the rays lie in their plane."""

# R rays

from copy import copy
from dataclasses import dataclass

import numpy as np

from gnocli.meshes.geometry.bvh import SimplexTree
from gnocli.meshes.geometry.vectors import (
    Vector,
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    get_row,
    subtract_vectors,
)
from gnocli.meshes.surfaces.surface import Surface
from gnocli.runtime.jit import compile_kernel, compile_subroutine


@dataclass(frozen=True, eq=False)
class Crossings:
    counts: np.ndarray  # [R]
    # [R] crossings along the normal less those against it: the winding number, for a closed surface
    signed_counts: np.ndarray


class RayTree(SimplexTree):
    """A ray ignores the simplices that pass through its origin."""

    def __init__(self, surface: Surface) -> None:
        super().__init__(surface.corners, surface.normals)
        self._margin = 1e-10 * float(np.abs(surface.bounds).max())
        self._padding = self._margin  # of the boxes

    def refit_surface(self, surface: Surface, max_displacement: float = 0.0) -> "RayTree":
        """Return a tree for rays through `surface`: these simplices flipped or displaced, or a subset."""
        if len(surface.areas) != len(self._order):
            return RayTree(surface)
        tree = copy(self)
        corners = surface.corners.take(self._order, 0).reshape(-1, 3)
        tree._arrays = corners, surface.normals.take(self._order, 0), *self._arrays[2:]
        tree._padding = self._margin + max_displacement
        return tree

    def count_crossings(self, origins: np.ndarray, directions: np.ndarray) -> Crossings:
        return Crossings(*self._cast_rays(origins, directions, False))

    def find_first_sides(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return 1 for a ray whose first crossing is along the normal, -1 if it is against it, or 0."""
        return self._cast_rays(origins, directions, True)[1]

    def _cast_rays(self, origins: np.ndarray, directions: np.ndarray, is_first_only: bool) -> np.ndarray:
        corners, normals, _, nodes, bounds = self._arrays
        out = np.zeros((2, len(origins)), np.int64)
        rays = np.ascontiguousarray(origins), np.ascontiguousarray(directions)
        _traverse_tree(
            corners, normals, nodes, bounds, *rays, self._margin, self._padding, is_first_only, *out
        )
        return out


@compile_subroutine
def _intersect_box(low: Vector, high: Vector, inverse: Vector, margin: float) -> float:
    """Return the distance at which a ray from the origin enters the box, or infinity."""
    start = 0.0
    stop = np.inf
    for axis in range(3):
        first = (low[axis] - margin) * inverse[axis]
        second = (high[axis] + margin) * inverse[axis]
        start = max(start, min(first, second))
        stop = min(stop, max(first, second))
    return start if start <= stop else np.inf


@compile_subroutine
def _contains_point(offset: Vector, ab: Vector, ac: Vector) -> bool:
    """Return whether the simplex (0, ab, ac) contains `offset`, which lies in its plane or on its line."""
    if ab == ac:
        return 0 <= compute_dot_product(offset, ab) < compute_dot_product(ab, ab)
    normal = compute_cross_product(ab, ac)
    u = compute_dot_product(compute_cross_product(offset, ac), normal)
    v = compute_dot_product(compute_cross_product(ab, offset), normal)
    return u >= 0 and v >= 0 and u + v < compute_dot_product(normal, normal)


@compile_kernel
def _traverse_tree(
    corners: np.ndarray,
    normals: np.ndarray,
    nodes: np.ndarray,
    bounds: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    margin: float,
    padding: float,
    is_first_only: bool,
    counts: np.ndarray,
    signed_counts: np.ndarray,
) -> None:
    """Traverse depth-first, nearer child first."""
    stack = np.empty(len(nodes), np.int64)
    entries = np.empty(len(nodes))
    for ray in range(len(origins)):
        origin = get_row(origins, ray)
        direction = get_row(directions, ray)
        inverse = 1 / (direction[0] + 1e-100), 1 / (direction[1] + 1e-100), 1 / (direction[2] + 1e-100)
        limit = np.inf
        stack[0] = 0
        entries[0] = 0.0
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if entries[depth] >= limit:
                continue
            first_child = nodes[node, 2]
            if first_child:
                for slot in range(2):
                    low = subtract_vectors(get_row(bounds, 5 * (first_child + slot)), origin)
                    high = subtract_vectors(get_row(bounds, 5 * (first_child + slot) + 1), origin)
                    entries[depth + slot] = _intersect_box(low, high, inverse, padding)
                    stack[depth + slot] = first_child + slot
                if entries[depth] < entries[depth + 1]:
                    entries[depth], entries[depth + 1] = entries[depth + 1], entries[depth]
                    stack[depth], stack[depth + 1] = stack[depth + 1], stack[depth]
                depth += 2
                continue
            for simplex in range(nodes[node, 0], nodes[node, 1]):
                a = get_row(corners, 3 * simplex)
                offset = subtract_vectors(origin, a)
                height = compute_dot_product(offset, get_row(normals, simplex))
                slope = compute_dot_product(direction, get_row(normals, simplex))
                if abs(height) <= margin or not 0 < -height / slope < limit:
                    continue
                ab = subtract_vectors(get_row(corners, 3 * simplex + 1), a)
                ac = subtract_vectors(get_row(corners, 3 * simplex + 2), a)
                if _contains_point(add_scaled(offset, -height / slope, direction), ab, ac):
                    if is_first_only:
                        limit = -height / slope
                        signed_counts[ray] = 0
                    counts[ray] += 1
                    signed_counts[ray] += 1 if slope > 0 else -1
