import numpy as np
import pytest
import pyvista as pv

from gnocli.meshes.surfaces.intersections import has_self_intersections
from gnocli.meshes.surfaces.simplices import compute_areas
from gnocli.meshes.surfaces.surface import Surface


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("depth, expected", [(0, False), (0.95, False), (1.05, True)])
def test_vertex_pushed_through_a_sphere_intersects_it(seed, depth, expected):
    sphere = pv.Icosphere(nsub=2)
    points = np.array(sphere.points, np.float64)
    points[np.random.default_rng(seed).integers(len(points))] *= 1 - 2 * depth
    corners = points[sphere.regular_faces]
    assert has_self_intersections(Surface("", 2, corners, compute_areas(corners))) is expected


@pytest.mark.parametrize("tail_thickness, expected", [(1e-3, False), (-1e-3, True)])
def test_sides_of_a_sharp_trailing_edge_cross(tail_thickness, expected):
    x = np.linspace(0, 1, 50)
    y = 0.1 * np.sin(np.pi * x)
    y[-2] = tail_thickness
    points = np.c_[np.r_[x, x[-2::-1]], np.r_[y, -y[-2::-1]], np.zeros(99)]
    corners = np.stack([points[:-1], points[1:], points[1:]], 1)
    assert has_self_intersections(Surface("", 1, corners, compute_areas(corners, 2))) is expected
