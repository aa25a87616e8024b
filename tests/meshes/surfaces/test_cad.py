"""CAD surfaces: their repair, their reduction to a plane, and the errors."""

from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv

from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh, read_mesh
from gnocli.meshes.surfaces.cad import is_surface_mesh, read_surface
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

BOX = make_box()
CAVITY = make_box((0.25,) * 3, (0.75,) * 3)
NEIGHBOUR = make_box((1, 0, 0), (2, 1, 1))
DEGENERATE = np.array([[[0, 0, 0], [0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0.5, 0, 0], [1, 0, 0]]])
# By name: the triangles, and the area and the volume of the material
SOLIDS = {
    "box": ([BOX], 6, 1),
    "duplicates": ([BOX, BOX[:5], DEGENERATE], 6, 1),
    "twice": ([BOX, BOX], 6, 1),
    "gaps": ([shrink_faces(BOX)], 6, 1),
    "t_junctions": ([BOX[:6], make_box(level=2)[54:]], 6, 1),
    "separate": ([BOX, CAVITY + (1, 0, 0)], 7.5, 1.125),
    "cavity": ([BOX, CAVITY], 7.5, 0.875),
    "cavity_with_gaps": ([shrink_faces(BOX), shrink_faces(CAVITY)], 7.5, 0.875),
    "island": ([BOX, CAVITY, make_box((0.4,) * 3, (0.6,) * 3)], 7.74, 0.883),
    "touching": ([BOX, NEIGHBOUR], 10, 2),
    "shared_wall": ([BOX, NEIGHBOUR[2:]], 10, 2),
    "touching_unmatched": ([BOX, make_box((1, 0, 0), (2, 1, 1), level=2)], 10, 2),
    "boss": ([BOX, CAVITY + (0.75, 0, 0)], 7, 1.125),
    "overlapping": ([BOX, CAVITY + (0.5, 0, 0)], 6.5, 1.0625),
    "overlapping_with_gaps": ([shrink_faces(BOX), shrink_faces(CAVITY + (0.5, 0, 0))], 6.5, 1.0625),
    "flush": ([BOX, BOX + (0.5, 0, 0)], 8, 1.5),
}


@pytest.mark.parametrize("name", SOLIDS)
def test_a_solid_has_its_area_and_volume(name):
    triangles, area, volume = SOLIDS[name]
    for seed in range(2):
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0] if seed else np.eye(3)
        surface = read_surface(make_mesh(*(part @ rotation for part in triangles), seed=seed), SOLID)
        assert surface.measures.sum() == pytest.approx(area, rel=5e-3)
        assert surface.compute_enclosed_measure() == pytest.approx(volume, rel=5e-3)


def test_the_normals_point_into_a_body_whose_cavity_is_dropped():
    surface = read_surface(make_mesh(BOX, CAVITY), BODY)
    assert surface.compute_enclosed_measure() == pytest.approx(-1)
    assert surface.groups["body"].all()


@pytest.mark.parametrize(
    "triangles",
    [np.delete(BOX, [8, 9], 0), np.delete(shrink_faces(BOX), [8, 9], 0), BOX, make_box((0, 0, -1))],
)
def test_a_body_ends_on_the_ground(triangles):
    frame = replace(BODY, domain_bounds=((-5, -5, 0), (9, 5, 5)), mean_normal=(0, 0, -0.2))
    surface = read_surface(make_mesh(triangles), frame)
    assert surface.measures.sum() == pytest.approx(5, rel=5e-3)
    assert (np.sum((surface.centres - 0.5) * surface.normals, axis=1) < 0).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sheet_faces_as_the_training_surfaces(sign):
    sheet = get_triangles(pv.Plane(i_size=2, j_size=1))
    sheet[..., 2] = 0.1 * sheet[..., 0] ** 2
    surface = read_surface(make_mesh(sheet), replace(SOLID, side="shell", mean_normal=(0, 0, 0.99 * sign)))
    assert (sign * surface.normals[:, 2] > 0).all()


def test_a_concave_polygon_is_triangulated_inside_its_outline():
    outline = np.array([(0, 0), (2, 0), (2, 1), (1.8, 1), (1.8, 0.2), (0.2, 0.2), (0.2, 1), (0, 1)])
    points = np.block([[outline, np.zeros((8, 1))], [outline, np.ones((8, 1))]])
    sides = [[index, (index + 1) % 8, (index + 1) % 8 + 8, index + 8] for index in range(8)]
    prism = pv.PolyData.from_irregular_faces(points, [list(range(8)), list(range(8, 16)), *sides])
    surface = read_surface(convert_to_mesh(prism), SOLID)
    assert surface.measures.sum() == pytest.approx(2 * 0.72 + 7.6)
    assert surface.compute_enclosed_measure() == pytest.approx(0.72)


def test_the_geometry_groups_select_faces_and_the_others_mark_inputs():
    mesh = make_mesh(Body=BOX, inlet=make_box((-5,) * 3, (5,) * 3)[:2])
    surface = read_surface(mesh, replace(BODY, input_groups=("inlet",)))
    assert surface.compute_enclosed_measure() == pytest.approx(-1)
    assert (surface.markers["inlet"][..., 0] == -5).all()
    assert surface.locate_queries("cells").is_on_geometry.tolist() == [True] * 12 + [False] * 2


def test_a_group_of_points_marks_its_edges_and_points():
    mesh = convert_to_mesh(pv.Box((0, 1, 0, 1, 0, 1)))
    mesh = replace(mesh, groups={"edge": np.flatnonzero(~mesh.points[:, :2].any(1)), "tip": np.array([3])})
    markers = read_surface(mesh, replace(SOLID, input_groups=("edge", "tip"))).markers
    assert sorted(markers["edge"][0, :2].tolist()) == [[0, 0, 0], [0, 0, 1]]
    assert (markers["tip"] == mesh.points[3]).all()


def test_obj_groups_have_exactly_their_faces(tmp_path):
    vertices = "".join(f"v {x} {y} {z}\n" for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1)))
    faces = (
        "o part\ng walls\nf 1 2 6 5\nf 2 3 7 6\ng ends\nf 1 2 3 4\nf 5 6 7 8\ng walls\nf 3 4 8 7\nf 4 1 5 8\n"
    )
    (tmp_path / "a.obj").write_text(vertices + faces)
    surface = read_surface(read_mesh(tmp_path / "a.obj"), SOLID)
    assert {name: surface.measures @ mask for name, mask in surface.groups.items()} == {
        "part": 6,
        "walls": 4,
        "ends": 2,
    }


def test_periodic_faces_are_dropped():
    surface = read_surface(make_mesh(BOX), SOLID, periods=[(1, 0, 0)])
    assert surface.measures.sum() == pytest.approx(4)
    assert not surface.normals[:, 0].any()


def make_cap(points, z):
    return np.stack([points, np.roll(points, -1, axis=0), 0 * points + (0.3, 0, 0)], axis=1) + (0, 0, z)


def make_irregular_extrusion():
    """Rows of points that are staggered along the profile."""
    points = make_airfoil_points(240)
    triangles = np.concatenate([extrude_curve(points[::2], z, z + 0.1) for z in (0, 0.1, 0.2)])
    ranks = np.abs(triangles[:, :, None, :2] - points[:, :2]).sum(3).argmin(2)
    is_shifted = np.isclose(triangles[..., 2], 0.1) & (ranks % 120 > 0)
    triangles[is_shifted, :2] = points[ranks[is_shifted] + 1, :2]
    return triangles


POINTS = make_airfoil_points(120)
PROFILES = {
    "strip": [extrude_curve(POINTS, 0, 0.1)],
    "capped": [extrude_curve(POINTS, -7, 30), make_cap(POINTS, -7), make_cap(POINTS, 30)],
    "irregular": [make_irregular_extrusion()],
    "flat": [make_cap(POINTS, 2)],
    "polyline": [np.stack([POINTS, np.roll(POINTS, -1, axis=0)], axis=1)],
}


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_becomes_segments_in_the_plane(name):
    mesh = make_mesh(*PROFILES[name])
    surface = read_surface(mesh, AIRFOIL)
    assert (surface.dim, len(surface.areas)) == (1, 120)
    assert (surface.corners[..., 2] == 0.05).all()
    assert surface.compute_enclosed_measure() == pytest.approx(-0.08, rel=2e-3)
    for location in ("cells", "points"):
        queries = surface.locate_queries(location)
        positions = queries.positions[queries.is_on_geometry]
        assert positions[:, 2] == pytest.approx(np.full(len(positions), 0.05))
        assert (positions[:, 1] * queries.normals[queries.is_on_geometry, 1] <= 1e-12).all()
    wall_count = 0 if name == "flat" else len(PROFILES[name][0])
    assert np.flatnonzero(surface.locate_queries("cells").is_on_geometry).tolist() == list(range(wall_count))
    is_cap_centre = (mesh.points[:, :2] == (0.3, 0)).all(1)
    assert (surface.locate_queries("points").is_on_geometry == ~is_cap_centre).all()


def test_overlapping_profiles_are_united():
    square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], float)
    surface = read_surface(
        make_mesh(extrude_curve(square, 0, 1), extrude_curve(square + (0.5, 0.5, 0), 0, 1)), AIRFOIL
    )
    assert surface.compute_enclosed_measure() == pytest.approx(-1.75, rel=5e-3)


def test_a_body_of_revolution_is_sectioned_for_an_axisymmetric_model():
    frame = replace(
        AIRFOIL,
        bounds=((-1, 0, 0), (1, 1, 0)),
        domain_bounds=((-5, 0, -0.2), (5, 5, 0.2)),
        mean_normal=(0, -0.6, 0),
    )
    sphere = get_triangles(pv.Sphere(radius=1, direction=(1, 0, 0), theta_resolution=61, phi_resolution=60))
    surface = read_surface(make_mesh(sphere), frame, axis="x")
    assert surface.areas.sum(0) == pytest.approx([0, -2, 0], abs=0.01)
    assert surface.measures.sum() == pytest.approx(np.pi, rel=0.01)
    assert surface.locate_queries("cells").is_on_geometry.all()
    with pytest.raises(InputError, match="not a surface of revolution about the x axis"):
        read_surface(make_mesh(sphere * (1, 1, 0.7)), frame, axis="x")


@pytest.mark.parametrize(
    ("mesh", "frame", "message"),
    [
        (make_mesh(1000 * BOX), SOLID, "millimetres and they were in metres, divide its coordinates by 1000"),
        (make_mesh(BOX / 25.4), replace(SOLID, length=2.5), "inches .* multiply its coordinates by 25.4"),
        (make_mesh(BOX[2:]), SOLID, "has holes"),
        (make_mesh(BOX[4:]), BODY, "has holes"),
        (make_mesh(BOX + 50), BODY, "outside the training domain"),
        (make_mesh(BOX), replace(SOLID, input_groups=("load",)), 'input group "load".*solid NAME'),
        (make_mesh(body=BOX), replace(BODY, geometry_groups=("body", "wing")), 'geometry group "wing"'),
        (make_mesh(*PROFILES["flat"]), BODY, "the model is 3D"),
        (make_mesh(*PROFILES["polyline"]), BODY, "the model is 3D"),
        (make_mesh(get_triangles(pv.Sphere())), AIRFOIL, "varies along z"),
        (make_mesh(PROFILES["strip"][0][..., [0, 2, 1]]), AIRFOIL, "plane normal to y"),
        (make_mesh(PROFILES["flat"][0][..., [0, 2, 1]]), AIRFOIL, "plane normal to y"),
        (make_mesh(PROFILES["polyline"][0][:90]), AIRFOIL, "has holes"),
        (make_mesh(DEGENERATE.astype(float)), SOLID, "no length or area"),
        (convert_to_mesh(pv.ImageData(dimensions=(2, 2, 2))), SOLID, "is not a surface"),
    ],
)
def test_an_unusable_surface_is_refused(mesh, frame, message):
    with pytest.raises(InputError, match=message):
        read_surface(mesh, frame)


def test_a_surface_is_told_from_a_domain_mesh():
    plane = convert_to_mesh(pv.Plane())
    assert is_surface_mesh(convert_to_mesh(pv.Sphere()), SOLID)
    assert is_surface_mesh(plane, AIRFOIL)
    assert is_surface_mesh(make_mesh(BOX), replace(SOLID, side="shell"))
    assert not is_surface_mesh(convert_to_mesh(pv.Sphere()), replace(SOLID, side="shell"))
    assert not is_surface_mesh(replace(plane, points=12 * plane.points), AIRFOIL)
    assert not is_surface_mesh(convert_to_mesh(pv.ImageData(dimensions=(2, 2, 2))), SOLID)
