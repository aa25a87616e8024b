"""The surfaces of solvers' meshes."""

from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv
from pyvista.examples import cells as example_cells

from gnocli.errors import InputError
from gnocli.meshes.geometry.features import compute_geometry
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.mesh import Patch
from gnocli.meshes.surfaces.extraction import extract_surface, fit_surface_frame
from tests.meshes.surfaces.shapes import extrude_curve, make_airfoil_points, make_box, make_mesh

LOCATIONS = pytest.mark.parametrize("location", ["points", "cells"])


def make_grid(*counts):
    return convert_to_mesh(pv.ImageData(dimensions=np.add(counts, 1)).cast_to_unstructured_grid())


def extract_with_frame(mesh, location="points", geometry_groups=(), input_groups=(), axis=None):
    geometry = compute_geometry(mesh, location, axis=axis)
    frame = fit_surface_frame([(mesh, geometry)], geometry_groups, input_groups)
    return extract_surface(mesh, geometry, geometry_groups, input_groups), frame


@LOCATIONS
def test_a_shell_is_its_own_surface(location):
    surface, frame = extract_with_frame(make_mesh(make_box(level=2)), location)
    assert (frame.side, frame.dim) == ("shell", 2)
    assert surface.compute_enclosed_measure() == pytest.approx(1)


@LOCATIONS
@pytest.mark.parametrize("thickness", [0, 0.2])
def test_a_curve_or_a_wall_strip_becomes_segments(location, thickness):
    points = make_airfoil_points()
    cells = extrude_curve(points, 0, thickness) if thickness else np.stack([points, np.roll(points, 1, 0)], 1)
    surface, frame = extract_with_frame(make_mesh(cells), location)
    assert (frame.side, frame.axes, frame.thickness, len(surface.areas)) == ("shell", (0, 1), thickness, 60)
    assert (surface.corners[..., 2] == thickness / 2).all()
    assert surface.compute_enclosed_measure() == pytest.approx(0.08, rel=0.01)


@LOCATIONS
def test_a_wedge_becomes_its_section(location):
    mesh = make_grid(3, 2, 1)
    x, radii, layers = (mesh.points + (100, 1, 0)).T
    angles = 0.1 * (layers - 0.5)
    wedge = replace(mesh, points=np.column_stack([x, radii * np.cos(angles), radii * np.sin(angles)]))
    surface, frame = extract_with_frame(wedge, location, axis="x")
    assert (frame.side, frame.axes, frame.thickness) == ("inside", (0, 1), 0)
    assert surface.bounds == pytest.approx(np.array([(100, 1, 0), (103, 3, 0)]))
    assert surface.compute_enclosed_measure() == pytest.approx(6)


def test_a_quadratic_face_passes_through_its_midside_nodes():
    mesh = convert_to_mesh(example_cells.QuadraticTetrahedron())
    mesh.points[4] += (0, -0.1, -0.1)
    corners = extract_with_frame(mesh)[0].corners.reshape(-1, 3)
    assert all((corners == point).all(1).any() for point in mesh.points)


def test_a_patch_has_only_its_own_faces():
    mesh = make_grid(2, 2, 2)
    is_top = mesh.points[:, 2] == 2
    patch = Patch(np.array([(0.5, 0.5, 2), (1.5, 0.5, 2), (1.5, 1.5, 2)]))
    groups = {"top": np.flatnonzero(is_top), "all": np.arange(27)}
    surface = extract_with_frame(replace(mesh, groups=groups, patches={"top": patch}))[0]
    assert {name: surface.measures @ mask for name, mask in surface.groups.items()} == {"top": 3}


def test_groups_of_edges_and_points_are_markers():
    mesh = make_grid(2, 2, 2)
    groups = {"edge": np.flatnonzero(~mesh.points[:, :2].any(1)), "centre": np.array([13])}
    markers = extract_with_frame(replace(mesh, groups=groups), input_groups=["edge", "centre"])[0].markers
    assert markers["edge"][..., 2].tolist() == [[0, 1, 1], [1, 2, 2]]
    assert markers["centre"].tolist() == [[[1, 1, 1]] * 3]


@pytest.mark.parametrize("is_point_cloud", [False, True])
def test_a_geometry_group_off_the_boundary_comes_from_its_part(is_point_cloud):
    volume = make_grid(5, 5, 5)
    volume = convert_to_mesh(pv.PolyData(volume.points)) if is_point_cloud else volume
    mesh = replace(volume, parts={"body": make_mesh(make_box(level=1) + 1.5)})
    surface, frame = extract_with_frame(mesh, geometry_groups=["body"])
    assert frame.side == "outside"
    assert surface.compute_enclosed_measure() == pytest.approx(-1)
    assert surface.groups["body"].all()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (pv.PolyData(pv.Sphere().points), "point cloud"),
        (pv.Line(resolution=5), "straight line"),
        (pv.Plane().merge(pv.Line((0.5, 0.5, 0), (2, 2, 0))), "several dimensions"),
        (pv.Plane(direction=(1, 1, 1)), "not normal to x, y or z"),
    ],
)
def test_a_mesh_without_a_surface_is_refused(dataset, message):
    with pytest.raises(InputError, match=message):
        extract_with_frame(convert_to_mesh(dataset))
