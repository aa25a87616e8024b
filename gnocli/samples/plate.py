"""A unit square with a random void, clamped at the bottom and pulled at the top, in plane strain.

The set-up follows the Elasticity benchmark of the Geo-FNO paper, with a linear material.
"""

from collections.abc import Callable

import numpy as np
import skfem
from scipy.spatial import Delaunay

from gnocli.samples.elasticity import compute_von_mises, solve_elasticity
from gnocli.samples.solution import Solution

YOUNGS_MODULUS = 1e5
TRACTION = np.array([0, 100.0])


def solve_case(rng: np.random.Generator, resolution: int) -> Solution:
    mesh = _generate_mesh(rng, spacing=0.99 / resolution)
    basis = skfem.Basis(mesh, skfem.ElementTriP2())
    bottom_facets = mesh.facets_satisfying(lambda x: x[1] < 1e-9)
    top_facets = mesh.facets_satisfying(lambda x: x[1] > 1 - 1e-9)
    displacement, stress = solve_elasticity(basis, YOUNGS_MODULUS, bottom_facets, top_facets, TRACTION)
    mises = basis.with_element(skfem.ElementTriP1()).project(compute_von_mises(stress))
    return Solution(mesh.p.T, mesh.t.T, {"von_mises": mises, "displacement": displacement[: mesh.nvertices]})


def _draw_void_radius(rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Return a smooth random function from angle to a radius in (0.15, 0.38)."""
    k = np.arange(0, 7)
    a, b = rng.normal(size=(2, k.size)) * 3.5 / (k**2 + 4.0)

    def compute_radius(angle: np.ndarray) -> np.ndarray:
        phase = np.outer(angle, k)
        return 0.15 + 0.23 / (1 + np.exp(np.cos(phase) @ a + np.sin(phase) @ b))

    return compute_radius


def _generate_mesh(rng: np.random.Generator, spacing: float) -> skfem.MeshTri:
    """Triangulate three rings of points around the void and a jittered grid beyond them."""
    compute_radius = _draw_void_radius(rng)

    def compute_clearance(points: np.ndarray) -> np.ndarray:
        offset = points - 0.5
        return np.hypot(*offset.T) - compute_radius(np.arctan2(offset[:, 1], offset[:, 0]))

    def build_ring(gap: float, ring_point_count: int, shift: float) -> np.ndarray:
        angle = (np.arange(ring_point_count) + shift) * 2 * np.pi / ring_point_count
        return 0.5 + (compute_radius(angle) + gap)[:, None] * np.c_[np.cos(angle), np.sin(angle)]

    axis = np.linspace(0, 1, round(1 / spacing) + 1)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    is_interior = ((grid > 0) & (grid < 1)).all(1)
    grid[is_interior] += rng.uniform(-0.25, 0.25, (is_interior.sum(), 2)) * spacing
    ring_point_count = round(3.2 / spacing)
    rings = [
        build_ring(0, ring_point_count, 0),
        build_ring(0.5 * spacing, ring_point_count, 0.5),
        build_ring(1.1 * spacing, ring_point_count * 3 // 4, 0),
    ]
    points = np.vstack([*rings, grid[compute_clearance(grid) > 1.7 * spacing]])
    cells = Delaunay(points).simplices
    cells = cells[~(cells < ring_point_count).all(1) & (compute_clearance(points[cells].mean(1)) > 0)]
    return skfem.MeshTri(points.T.copy(), cells.T.copy())
