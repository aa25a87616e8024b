"""A steel L-bracket with a fillet and a hole, clamped at the top of its leg and loaded at the end of its arm.

Lengths are in mm, forces in N and stresses in MPa. The leg runs along y and the arm along x.
"""

from dataclasses import dataclass

import numpy as np
import skfem
from scipy.spatial import Delaunay
from skfem.models.poisson import mass

from gnocli.samples.elasticity import compute_von_mises, solve_elasticity
from gnocli.samples.linear import solve_definite
from gnocli.samples.solution import Solution

YOUNGS_MODULUS = 210e3
LOAD_NAMES = ("force_x", "force_y", "force_z")


@dataclass(frozen=True)
class BracketShape:
    length: float
    height: float
    leg_width: float
    arm_width: float
    depth: float
    fillet_radius: float
    hole_radius: float
    hole_x: float

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> "BracketShape":
        length, height, leg_width, arm_width, depth, fillet_radius = rng.uniform(
            [100, 80, 25, 30, 15, 6], [130, 120, 40, 45, 30, 16]
        )
        hole_x = leg_width + rng.uniform(0.4, 0.65) * (length - leg_width)
        return cls(
            length,
            height,
            leg_width,
            arm_width,
            depth,
            fillet_radius,
            rng.uniform(0.16, 0.28) * arm_width,
            hole_x,
        )

    @property
    def fillet_centre(self) -> complex:
        return complex(self.leg_width + self.fillet_radius, self.arm_width + self.fillet_radius)

    @property
    def hole_centre(self) -> complex:
        return complex(self.hole_x, self.arm_width / 2)

    def contains_points(self, z: np.ndarray) -> np.ndarray:
        """Whether points x + iy of the bounding box lie in the profile."""
        offset = z - self.fillet_centre
        notch = np.hypot(offset.real.clip(max=0), offset.imag.clip(max=0)) < self.fillet_radius
        return ~notch & (abs(z - self.hole_centre) > self.hole_radius)

    def compute_relative_spacing(self, z: np.ndarray) -> np.ndarray:
        """Return the target cell size over the coarsest. It is smallest at the fillet and the hole."""
        to_fillet = abs(z - (self.fillet_centre - self.fillet_radius * np.exp(0.25j * np.pi)))
        to_hole = abs(z - self.hole_centre) - self.hole_radius
        return np.minimum(0.17 + to_fillet / 40, 0.28 + to_hole / 30).clip(max=1)

    def sample_outline(self) -> list[np.ndarray]:
        """Return the profile's curves, densely sampled. Each ends where another, or itself, begins."""
        t = np.linspace(0, 1, 400)
        centre = self.fillet_centre
        corners = [
            centre - self.fillet_radius,
            complex(self.leg_width, self.height),
            1j * self.height,
            0,
            self.length,
        ]
        corners += [complex(self.length, self.arm_width), centre - 1j * self.fillet_radius]
        sides = [start + t * (end - start) for start, end in zip(corners, corners[1:], strict=False)]
        fillet = centre + self.fillet_radius * np.exp(-0.5j * np.pi * (1 + t))
        return [*sides, fillet, self.hole_centre + self.hole_radius * np.exp(2j * np.pi * t)]


def solve_case(rng: np.random.Generator, resolution: int) -> Solution:
    """Solve with quadratic tetrahedra, and return each as the eight linear ones on its ten nodes."""
    shape = BracketShape.draw_random(rng)
    force = rng.uniform([-1000, -3000, -300], [1000, -1000, 300])
    mesh = _extrude_triangles(
        *_triangulate_profile(shape, 240 / resolution, rng), shape.depth, max(2, round(resolution / 6))
    )
    basis = skfem.Basis(mesh, skfem.ElementTetP2())
    top_facets = mesh.facets_satisfying(lambda x: x[1] > shape.height - 1e-6)
    end_facets = mesh.facets_satisfying(lambda x: x[0] > shape.length - 1e-6)
    displacement, stress = solve_elasticity(
        basis, YOUNGS_MODULUS, top_facets, end_facets, force / (shape.arm_width * shape.depth)
    )

    moment_form = skfem.LinearForm(lambda v, w: v * w.component)
    moments = np.stack(
        [moment_form.assemble(basis, component=component) for row in stress for component in row], 1
    )
    mises = compute_von_mises(solve_definite(mass.assemble(basis), moments).T.reshape(3, 3, -1))
    refined_mesh = mesh.refined().oriented()  # its vertices are the basis's nodes, in their order
    parameters = dict(zip(LOAD_NAMES, force.tolist(), strict=True))
    return Solution(
        refined_mesh.p.T, refined_mesh.t.T, {"von_mises": mises, "displacement": displacement}, parameters
    )


def _triangulate_profile(
    shape: BracketShape, size: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return graded outline points and Poisson-disk interior points, and their Delaunay triangles."""
    outline_points = []
    for curve in shape.sample_outline():
        cumulative_cell_counts = np.r_[
            0, np.cumsum(abs(np.diff(curve)) / (size * shape.compute_relative_spacing(curve[1:])))
        ]
        cell_positions = np.linspace(
            0, cumulative_cell_counts[-1], int(np.ceil(cumulative_cell_counts[-1])), endpoint=False
        )
        outline_points.append(np.interp(cell_positions, cumulative_cell_counts, curve))
    z = np.concatenate(outline_points)
    candidates = rng.random((round(6e5 / size**2), 2)) @ [shape.length, 1j * shape.height]
    candidates = candidates[shape.contains_points(candidates)]
    for candidate, min_distance in zip(
        candidates, 0.8 * size * shape.compute_relative_spacing(candidates), strict=True
    ):
        if abs(z - candidate).min() > min_distance:
            z = np.append(z, candidate)
    points = np.c_[z.real, z.imag]
    triangles = Delaunay(points).simplices
    a, b, c = z[triangles].T
    is_degenerate = abs(((b - a) * (c - a).conj()).imag) < 1e-6  # three points of one straight side
    return points, triangles[shape.contains_points((a + b + c) / 3) & ~is_degenerate]


def _extrude_triangles(
    points: np.ndarray, triangles: np.ndarray, depth: float, layer_count: int
) -> skfem.MeshTet:
    """Cut each prism into three tetrahedra. Sorting its corners makes neighbours agree on their diagonals."""
    point_count = len(points)
    heights = np.linspace(-depth / 2, depth / 2, layer_count + 1)
    corners = np.sort(triangles)
    prisms = np.hstack([corners, corners + point_count])
    cells = (
        prisms[:, [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]]
        + point_count * np.arange(layer_count)[:, None, None, None]
    )
    vertices = np.c_[np.tile(points, (layer_count + 1, 1)), heights.repeat(point_count)]
    return skfem.MeshTet(vertices.T.copy(), cells.reshape(-1, 4).T.copy())
