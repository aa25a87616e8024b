import numpy as np
import pytest
import pyvista

from gnocli.meshes.surfaces.quadrature import build_quadrature
from gnocli.meshes.surfaces.surface import Surface
from gnocli.meshes.surfaces.windows import COVARIANCE, MEASURE, NORMAL, OFFSET, SurfaceWindows


def convert_to_surface(mesh):
    mesh = mesh.triangulate()
    corners = np.asarray(mesh.points, float)[mesh.regular_faces]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    return Surface("test", 2, corners, areas)


@pytest.mark.parametrize("seed", range(5))
def test_quadrature_is_exact_for_linear_functions_on_any_triangles(seed):
    corners = np.random.default_rng(seed).normal(size=(20, 3, 3)) * [1, 10.0**-seed, 10.0**-seed]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    surface = Surface("test", 2, corners, areas, {"half": np.arange(20) < 10})
    rule = build_quadrature(surface, 0.05)
    mask = rule.groups["half"]
    assert rule.measures @ rule.points == pytest.approx(surface.measures @ surface.centres)
    assert rule.areas[mask].sum(0) == pytest.approx(areas[:10].sum(0))


def test_quadrature_size_follows_the_area_and_not_the_tessellation():
    cubes = [pyvista.Box(level=level) for level in (0, 150)]
    coarse, fine = (len(build_quadrature(convert_to_surface(cube), 0.1).points) for cube in cubes)
    assert 2400 <= min(coarse, fine) <= max(coarse, fine) < 2800


@pytest.mark.parametrize("resolution", [60, 200])
def test_moments_on_a_sphere_match_the_exact_integrals(resolution):
    sphere = convert_to_surface(
        pyvista.Sphere(radius=1, theta_resolution=2 * resolution, phi_resolution=resolution)
    )
    directions = np.random.default_rng(0).normal(size=(50, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    [moments] = SurfaceWindows(build_quadrature(sphere, 0.03), [0.5], 2).compute_moments(directions)
    # A ball about a point of a sphere cuts out the area of a disc, and the mean height is R² / 10.
    assert moments[:, MEASURE] == pytest.approx(1, abs=0.02)
    assert moments[:, NORMAL] == pytest.approx(0.975 * directions, abs=0.02)
    assert moments[:, OFFSET] == pytest.approx(-0.05 * directions, abs=0.01)
    assert moments[:, COVARIANCE][:, :3].sum(1) == pytest.approx(moments[:, MEASURE], abs=1e-5)


def test_moments_vanish_far_from_the_surface():
    windows = SurfaceWindows(build_quadrature(convert_to_surface(pyvista.Box()), 0.1), [0.4], 2)
    assert not windows.compute_moments(np.array([[1e30, 0, 0], [0, -5, 0], [0, 0, 0]])).any()
