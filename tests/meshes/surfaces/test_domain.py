"""The domain of a surface: its mask, its quadrature and its slices."""

from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv

from gnocli.errors import InputError
from gnocli.meshes.surfaces.cad import read_surface
from gnocli.meshes.surfaces.domain import build_volume_quadrature, compute_domain_mask
from gnocli.meshes.surfaces.slices import build_slice
from tests.meshes.surfaces.shapes import (
    AIRFOIL,
    BODY,
    SOLID,
    extrude_curve,
    get_triangles,
    make_airfoil_points,
    make_box,
    make_mesh,
    shrink_faces,
)

HOLLOW_BOX = [make_box(), make_box((0.25,) * 3, (0.75,) * 3)]


@pytest.mark.parametrize("gap", [0, 2e-4])
@pytest.mark.parametrize("frame", [AIRFOIL, replace(BODY, domain_bounds=((-5, -5, 0), (9, 5, 1)))])
def test_the_mask_is_right_at_a_sharp_trailing_edge(frame, gap):
    triangles = extrude_curve(make_airfoil_points(), 0, 1)
    triangles[triangles[..., 1].sum(1) > 0] += (gap, gap, 0)
    surface = read_surface(make_mesh(triangles), frame)
    points = np.random.default_rng(0).uniform((0.8, -0.2, 0), (1.3, 0.2, 1), (20_000, 3))
    heights = np.abs(points[:, 1]) - 0.15 * np.sqrt(points[:, 0]) * (1 - points[:, 0])
    mask = compute_domain_mask(surface, frame, points)
    assert mask[heights > 0].all()
    assert not mask[heights < -2e-3].any()


def test_points_beyond_the_training_domain_are_outside():
    surface = read_surface(make_mesh(make_box()), BODY)
    points = np.array([(0.5, 0.5, 0.5), (1, 0.5, 0.5), (8.9, 0, 0), (9.1, 0, 0)])
    assert compute_domain_mask(surface, BODY, points).tolist() == [False, True, True, False]


def test_a_solid_may_exceed_the_training_domain():
    surface = read_surface(make_mesh(make_box(upper=(3, 1, 1))), SOLID)
    assert compute_domain_mask(surface, SOLID, np.array([(2.9, 0.5, 0.5), (3.02, 0.5, 0.5)])).tolist() == [
        True,
        False,
    ]


def test_the_smooth_surface_is_inside_a_coarse_tessellation():
    surface = read_surface(
        make_mesh(get_triangles(pv.Sphere(radius=1, theta_resolution=20, phi_resolution=11))), SOLID
    )
    points = pv.Sphere(radius=1, theta_resolution=47, phi_resolution=31).points
    assert compute_domain_mask(surface, SOLID, points).all()
    assert not compute_domain_mask(surface, SOLID, 1.05 * points).any()


@pytest.mark.parametrize("gap", [0, 1e-3])
def test_the_volume_quadrature_integrates_moments(gap):
    surface = read_surface(make_mesh(*(shrink_faces(box, gap) for box in HOLLOW_BOX)), SOLID)
    quadrature = build_volume_quadrature(surface, SOLID, 4000)
    assert len(quadrature.points) == 4000
    assert quadrature.measures.sum() == pytest.approx(0.875, rel=5e-3)
    assert quadrature.measures @ quadrature.points == pytest.approx([0.4375] * 3, rel=5e-3)
    assert np.abs(quadrature.points - 0.5).max(1).min() >= 0.249


def compute_slice_area(mesh):
    corners = mesh.points[mesh.cells.connectivity.reshape(-1, 3)]
    return (
        np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1).sum()
        / 2
    )


@pytest.mark.parametrize(("text", "area"), [("y=0.5", 0.75), (" Y = 0", 1)])
def test_a_slice_fills_the_section_of_a_solid(text, area):
    mesh = build_slice(read_surface(make_mesh(*HOLLOW_BOX), SOLID), SOLID, text)
    assert 70_000 < len(mesh.cells) < 140_000
    assert (mesh.points[:, 1] == float(text.partition("=")[2])).all()
    assert compute_slice_area(mesh) == pytest.approx(area, rel=1e-4)


def test_a_slice_of_a_2d_model_is_its_plane_with_the_wake():
    surface = read_surface(make_mesh(extrude_curve(make_airfoil_points(), 0, 1)), AIRFOIL)
    mesh = build_slice(surface, AIRFOIL, "z=7")
    assert mesh.points.max(0)[[0, 2]] == pytest.approx([3.5, 0.05])
    window_area = np.ptp(mesh.points[:, :2], axis=0).prod()
    assert window_area - compute_slice_area(mesh) == pytest.approx(
        -surface.compute_enclosed_measure(), rel=1e-3
    )
    with pytest.raises(InputError, match="the model is 2D"):
        build_slice(surface, AIRFOIL, "x=0")


@pytest.mark.parametrize(
    ("text", "message"),
    [("w=1", "not a plane"), ("z", "not a plane"), ("z=nan", "not a plane"), ("z=2", "from 0 to 1")],
)
def test_an_unusable_slice_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        build_slice(read_surface(make_mesh(make_box()), SOLID), SOLID, text)
