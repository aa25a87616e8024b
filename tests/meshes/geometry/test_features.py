import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import pyvista as pv
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from gnocli.errors import InputError
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.geometry.features import (
    compute_geometry,
    map_from_nodes,
    map_to_nodes,
    varies_through_thickness,
)
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.mesh import Cells, Mesh

NODE_LOCATIONS = ["points", "cells", "both"]
PLANE_TYPES = [5, 7, 8, 9, 22, 23, 28, 69, 70]
SOLID_TYPES = [10, 11, 12, 13, 14, 24, 25, 26, 27, 29, 42, 71, 72, 73]


def make_mesh(points, cells, cell_types, **attributes):
    points = np.asarray(points, float)
    offsets = np.cumsum([0, *map(len, cells)])
    types = np.broadcast_to(np.uint8(cell_types), len(cells))
    connectivity = np.array([point for cell in cells for point in cell], np.int64)
    return Mesh(
        "mesh.vtu",
        np.pad(points, ((0, 0), (0, 3 - points.shape[1]))),
        Cells(types, offsets, connectivity),
        **attributes,
    )


def list_cells(mesh):
    return [mesh.cells.connectivity[a:b] for a, b in pairwise(mesh.cells.offsets)]


def make_grid(xs, ys, triangles=False, wrap=False):
    points = np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1).reshape(-1, 2)
    index = np.arange(len(points)).reshape(len(xs), len(ys))
    index = np.c_[index, index[:, 0]] if wrap else index
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1).reshape(-1, 4)
    return (
        make_mesh(points, np.r_[quads[:, :3], quads[:, [0, 2, 3]]], 5)
        if triangles
        else make_mesh(points, quads, 9)
    )


def make_square(n=6, **options):
    return make_grid(np.linspace(0, 1, n + 1), np.linspace(0, 1, n + 1), **options)


def make_annulus(n=48, inner=1.0, outer=3.0, layers=7):
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False)
    mesh = make_grid(
        np.linspace(inner, outer, layers + 1), angles + 0.3 * np.sin(angles), triangles=True, wrap=True
    )
    radius, angle, _ = mesh.points.T
    return replace(mesh, points=radius[:, None] * np.c_[np.cos(angle), np.sin(angle), 0 * angle])


def make_box(*counts, **options):
    return pv.ImageData(dimensions=[count + 1 for count in counts], **options).cast_to_unstructured_grid()


def concatenate_pieces(*meshes, **attributes):
    point_offsets = np.cumsum([0, *(len(mesh.points) for mesh in meshes)])
    cells = [
        cell + start for mesh, start in zip(meshes, point_offsets, strict=False) for cell in list_cells(mesh)
    ]
    cell_types = np.concatenate([mesh.cells.types for mesh in meshes])
    return make_mesh(np.concatenate([mesh.points for mesh in meshes]), cells, cell_types, **attributes)


def concatenate_partitions(*meshes, **attributes):
    return concatenate_pieces(
        *meshes, partitions=np.arange(len(meshes)).repeat([len(mesh.points) for mesh in meshes]), **attributes
    )


def disconnect_cells(mesh):
    point_ranges = [range(a, b) for a, b in pairwise(mesh.cells.offsets)]
    return make_mesh(mesh.points[mesh.cells.connectivity], point_ranges, mesh.cells.types)


def shuffle_mesh(mesh, seed):
    """Return the mesh with permuted points, cells, first corners and windings, and the point permutation."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(mesh.points))
    cells = [
        np.roll(order.argsort()[cell], rng.integers(3))[:: rng.choice([1, -1])] for cell in list_cells(mesh)
    ]
    return make_mesh(mesh.points[order], list(rng.permutation(cells)), mesh.cells.types), order


def get_adjacency_matrix(geometry):
    count = len(geometry.weights)
    return csr_array(
        (np.ones(len(geometry.adjacency)), geometry.adjacency, geometry.adjacency_offsets), (count, count)
    )


def count_components(geometry):
    return connected_components(get_adjacency_matrix(geometry))[0]


def measure_boundary(geometry):
    return np.linalg.norm(geometry.facet_areas, axis=1).sum()


def compute_box_distance(positions, size=1):
    return np.minimum(positions, size - positions).min(axis=1)


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
@pytest.mark.parametrize("cell_type", [*PLANE_TYPES, *SOLID_TYPES])
def test_cells_of_every_type_fill_a_box(cell_type, node_location):
    from vtkmodules.vtkFiltersSources import vtkCellTypeSource

    source = vtkCellTypeSource()
    source.SetCellType({7: 9, 8: 9, 11: 12, 42: 12}.get(cell_type, cell_type))
    source.SetBlocksDimensions(3, 3, 3)
    source.SetOutputPrecision(1)
    source.Update()
    dataset = {8: make_box(3, 3, 0), 11: make_box(3, 3, 3)}.get(cell_type) or pv.wrap(source.GetOutput())
    mesh = convert_to_mesh(dataset)
    if cell_type == 42:
        faces = np.array(
            [dataset.get_cell(cell).get_face(face).point_ids for cell in range(27) for face in range(6)]
        )
        faces[::5] = faces[::5, ::-1]
        polyhedra = np.arange(28) * 6, np.arange(162), np.arange(163) * 4, faces.ravel()
        mesh = replace(
            mesh,
            cells=Cells(np.full(27, 42, np.uint8), mesh.cells.offsets, mesh.cells.connectivity, *polyhedra),
        )
    elif cell_type == 7:
        mesh = make_mesh(mesh.points, list_cells(mesh), 7)
    assert set(mesh.cells.types) == {cell_type}
    geometry = compute_geometry(mesh, node_location)
    dim = geometry.dim
    assert dim == (3 if np.ptp(mesh.points[:, 2]) else 2)
    assert geometry.weights.min() > 0
    assert geometry.weights.sum() == pytest.approx(3**dim)
    assert measure_boundary(geometry) == pytest.approx(2 * dim * 3 ** (dim - 1))
    np.testing.assert_allclose(
        geometry.distance, compute_box_distance(geometry.positions[:, :dim], 3), atol=1e-6
    )
    outside = geometry.positions + (geometry.distance[:, None] * 2 + 1e-3) * geometry.normal
    assert (compute_box_distance(outside[:, :dim], 3)[geometry.distance < 1] < 0).all()
    assert np.abs(geometry.curvature).max() < 1e-5
    matrix = get_adjacency_matrix(geometry)
    assert (matrix != matrix.T).nnz == 0
    assert matrix.diagonal().sum() == 0
    assert count_components(geometry) == 1


@pytest.mark.parametrize("cell_type", [15, 16, 30, 31, 32, 33, 34, 37])
def test_measures_of_rare_cell_types_equal_the_convex_hull(cell_type):
    from vtkmodules.vtkCommonDataModel import vtkGenericCell

    generic = vtkGenericCell()
    generic.SetCellType(cell_type)
    cell = generic.GetRepresentativeCell()
    points = np.reshape(cell.GetParametricCoords(), (-1, 3))[:, : cell.GetCellDimension()]
    geometry = compute_geometry(make_mesh(points, [range(len(points))], cell_type), flatten=False)
    hull = ConvexHull(points)
    assert geometry.weights.sum() == pytest.approx(hull.volume, rel=1e-5)
    assert measure_boundary(geometry) == pytest.approx(hull.area, rel=1e-5)


def test_measures_of_strips_polylines_and_mixed_cells():
    strip = make_mesh([(x, y) for x in range(4) for y in (0, 1)], [range(8)], 6)
    assert compute_geometry(strip).weights.sum() == pytest.approx(3)
    assert measure_boundary(compute_geometry(strip)) == pytest.approx(8)
    line = compute_geometry(
        make_mesh([(0, 0), (1, 0), (2, 0), (4, 0), (3, 0)], [(0, 1, 2), (2, 3, 4)], [4, 21])
    )
    assert line.dim == 1
    assert line.weights.tolist() == [0.5, 1, 1, 0.5, 1]
    assert line.distance.tolist() == [0, 1, 2, 0, 1]
    assert line.normal[:, 0].tolist() == [-1, -1, 0, 1, 1]
    mixed = make_mesh(
        [(0, 0), (1, 0), (1, 1), (0, 1), (2, 0)], [(0, 1, 2, 3), (1, 2, 4), (1, 4, 2, 2)], [9, 5, 9]
    )
    assert compute_geometry(mixed).weights.sum() == pytest.approx(1.5)  # the last cell duplicates the second


def test_a_concave_polygon_has_its_true_area_and_outward_normals():
    geometry = compute_geometry(make_mesh([(0, 0), (5, 0), (5, 1), (1, 1), (1, 5), (0, 5)], [range(6)], 7))
    assert geometry.weights.sum() == pytest.approx(9)
    assert geometry.facet_areas[2].tolist() == [0, 4, 0]


def test_inverted_solids_have_the_same_weights_and_normals():
    mesh = convert_to_mesh(make_box(2, 2, 2).triangulate())
    cells = np.array(list_cells(mesh))
    cells[::2] = cells[::2][:, [1, 0, 2, 3]]
    mirrored = compute_geometry(make_mesh(mesh.points, cells, 10))
    expected = compute_geometry(mesh)
    np.testing.assert_allclose(mirrored.weights, expected.weights)
    np.testing.assert_allclose(mirrored.normal, expected.normal, atol=1e-12)


def test_a_hole_has_its_exact_normal_and_curvature():
    geometry = compute_geometry(make_annulus())
    radius = np.linalg.norm(geometry.positions, axis=1)
    outward = geometry.positions / radius[:, None]
    np.testing.assert_allclose(geometry.curvature, np.where(radius < 2, -1, 1 / 3), rtol=1e-9)
    np.testing.assert_allclose(geometry.normal[radius < 2], -outward[radius < 2], atol=1e-9)
    np.testing.assert_allclose(geometry.normal[radius > 2], outward[radius > 2], atol=0.05)
    assert not geometry.surface_normal.any()


def test_distance_and_weights_converge_at_second_order():
    errors = []
    for n in (24, 48, 96):
        geometry = compute_geometry(make_annulus(n, layers=n // 4), "cells")
        radius = np.linalg.norm(geometry.positions, axis=1)
        errors.append(
            [np.abs(geometry.distance - 1 + abs(radius - 2)).max(), abs(geometry.weights.sum() - 8 * np.pi)]
        )
    assert (np.divide(errors[:-1], errors[1:]) > 3.3).all()


def test_curvature_is_exact_at_an_ellipse_tip_and_zero_at_a_chamfer():
    mesh = make_annulus(200)
    assert compute_geometry(replace(mesh, points=mesh.points * (3, 1, 1))).curvature.min() == pytest.approx(
        -3, rel=0.01
    )
    chamfered = make_square(8, triangles=True)
    cells = [cell for cell in list_cells(chamfered) if (chamfered.points[cell] @ (1, -1, 0)).max() < 0.51]
    assert np.abs(compute_geometry(make_mesh(chamfered.points, cells, 5)).curvature).max() < 1e-9


def test_a_cylindrical_bore_has_half_the_curvature_of_its_section():
    mesh = make_annulus(36, layers=4)
    quads = np.array(list_cells(make_grid(range(5), range(36), wrap=True)))
    points = np.concatenate([mesh.points + (0, 0, z) for z in range(0, 9)])
    hexahedra = np.concatenate([np.c_[quads, quads + 180] + 180 * z for z in range(8)])
    geometry = compute_geometry(make_mesh(points, hexahedra, 12))
    is_near_bore = (np.hypot(*points.T[:2]) < 1.6) & (np.abs(points[:, 2] - 4) < 3.5)
    np.testing.assert_allclose(geometry.curvature[is_near_bore], -0.5, rtol=0.02)


@given(st.integers(0, 1000), st.sampled_from(["flat", "square", "curved"]))
def test_geometry_is_invariant_to_point_order_and_winding(seed, shape):
    mesh = {
        "flat": make_annulus(16, layers=4),
        "square": make_square(4, triangles=True),
        "curved": make_annulus(16, layers=3),
    }[shape]
    if shape == "curved":
        mesh.points[:, 2] = 0.1 * mesh.points[:, 0] ** 2
    other, order = shuffle_mesh(mesh, seed)
    a = compute_geometry(mesh)
    b = compute_geometry(other)
    for name in ("weights", "distance", "normal", "curvature", "surface_normal", "surface_curvature"):
        np.testing.assert_allclose(getattr(b, name), getattr(a, name)[order], atol=1e-9, err_msg=name)
    assert (get_adjacency_matrix(a)[order][:, order] != get_adjacency_matrix(b)).nnz == 0


@given(st.integers(0, 1000))
def test_geometry_is_equivariant_to_scaling_translation_and_rotation(seed):
    mesh = disconnect_cells(make_annulus(16, layers=3))
    rotation = Rotation.random(random_state=seed)
    a = compute_geometry(mesh)
    b = compute_geometry(replace(mesh, points=rotation.apply(mesh.points) * 1000 + 1e6))
    assert (b.dim, len(b.weights)) == (2, 64)
    np.testing.assert_allclose(b.weights[b.point_nodes], a.weights[a.point_nodes] * 1e6)
    np.testing.assert_allclose(b.distance[b.point_nodes], a.distance[a.point_nodes] * 1e3, atol=1e-6)
    np.testing.assert_allclose(b.curvature[b.point_nodes], a.curvature[a.point_nodes] / 1e3, atol=1e-9)
    np.testing.assert_allclose(b.normal[b.point_nodes], rotation.apply(a.normal[a.point_nodes]), atol=1e-6)
    assert not b.surface_normal.any()


@given(st.integers(0, 1000), st.sampled_from([1, 2, 3]))
def test_bvh_matches_brute_force(seed, corners):
    rng = np.random.default_rng(seed)
    simplices = (rng.random((40, 1, 3)) + 0.2 * rng.random((40, 3, 3)))[:, np.minimum(range(3), corners - 1)]
    queries = rng.random((30, 3))
    normals = Rotation.random(40, random_state=seed).apply((1, 0, 0))
    brute_force = [find_nearest_simplex(queries, simplex[None]).distance for simplex in simplices]
    result = find_nearest_simplex(queries, simplices, normals, simplices)
    np.testing.assert_allclose(result.distance, np.min(brute_force, axis=0))
    np.testing.assert_allclose(np.linalg.norm(result.values - queries, axis=1), result.distance, rtol=1e-4)


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_sphere_normals_are_outward_for_any_winding(node_location):
    geometry = compute_geometry(
        shuffle_mesh(convert_to_mesh(pv.Icosphere(radius=2, nsub=3)), 0)[0], node_location
    )
    assert geometry.dim == 2
    assert measure_boundary(geometry) == 0
    assert not geometry.distance.any()
    assert geometry.weights.sum() == pytest.approx(16 * np.pi, rel=0.01)
    np.testing.assert_allclose(geometry.surface_normal, geometry.positions / 2, atol=0.02)
    np.testing.assert_allclose(geometry.surface_curvature, 0.5, rtol=0.01)


def test_a_circle_has_its_exact_normal_and_curvature():
    points = make_annulus(20).points[-20:]
    geometry = compute_geometry(
        shuffle_mesh(make_mesh(points, [(k, (k + 1) % 20) for k in range(20)], 3), 1)[0]
    )
    np.testing.assert_allclose(geometry.surface_normal, geometry.positions / 3, atol=1e-9)
    np.testing.assert_allclose(geometry.surface_curvature, 1 / 3)


def make_halves():
    return make_grid([0, 0.25, 0.5], np.linspace(0, 1, 5)), make_grid([0.5, 0.75, 1], np.linspace(0, 1, 5))


def make_with_ghosts(partitions):
    left = make_grid([0, 0.25, 0.5, 0.75], np.linspace(0, 1, 5))
    right = make_grid([0.25, 0.5, 0.75, 1], np.linspace(0, 1, 5))
    ghosts = {"vtkGhostType": np.repeat([0, 0, 1, 1, 0, 0], 4).astype(np.uint8)}
    return (concatenate_partitions if partitions else concatenate_pieces)(left, right, cell_fields=ghosts)


def make_with_boundary_cells():
    edge_points = make_grid([0], np.linspace(0, 1, 5)).points
    return concatenate_pieces(make_square(4), make_mesh(edge_points, list(pairwise(range(5))), 3))


def make_perturbed_duplicates():
    mesh = disconnect_cells(make_square(4))
    return replace(
        mesh, points=mesh.points + np.random.default_rng(0).normal(0, 1e-8, mesh.points.shape) * (1, 1, 0)
    )


MESHES_WITH_DUPLICATES = {
    "per cell": lambda: disconnect_cells(make_square(4)),
    "per cell, with rounding errors": make_perturbed_duplicates,
    "per subdivided cell": lambda: concatenate_pieces(
        *(make_grid(x + np.arange(3) / 4, y + np.arange(3) / 4) for x in (0, 0.5) for y in (0, 0.5))
    ),
    "partitions": lambda: concatenate_partitions(*make_halves()),
    "ghosts": lambda: make_with_ghosts(True),
    "ghosts in one piece": lambda: make_with_ghosts(False),
    "boundary cells": make_with_boundary_cells,
    "graphics": lambda: replace(concatenate_pieces(*make_halves()), source="part.STL"),
    "duplicate cells": lambda: make_mesh(make_square(4).points, list_cells(make_square(4)) * 2, 9),
}


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
@pytest.mark.parametrize("name", MESHES_WITH_DUPLICATES)
def test_duplicates_add_no_boundary_or_weight(name, node_location):
    mesh = MESHES_WITH_DUPLICATES[name]()
    geometry = compute_geometry(mesh, node_location)
    assert len(geometry.weights) == {"points": 25, "cells": 16, "both": 41}[node_location]
    assert geometry.weights.sum() == pytest.approx(1)
    assert measure_boundary(geometry) == pytest.approx(4)
    assert count_components(geometry) == 1
    centres = np.array([mesh.points[cell].mean(axis=0) for cell in list_cells(mesh)])
    if node_location != "cells":
        np.testing.assert_allclose(
            map_from_nodes(geometry, geometry.positions, "points"), mesh.points, atol=1e-7
        )
    # A boundary cell takes the value of the cell behind it.
    expected = centres + np.outer(mesh.cells.types == 3, (0.125, 0, 0)) * (node_location != "points")
    np.testing.assert_allclose(map_from_nodes(geometry, geometry.positions, "cells"), expected, atol=1e-7)


def test_stale_values_on_ghosts_are_not_read():
    mesh = make_with_ghosts(True)
    values = np.ones(len(mesh.points))
    values[15:25] = 99
    geometry = compute_geometry(mesh, "both")
    assert (map_to_nodes(mesh, geometry, values, "points") == 1).all()
    assert (map_to_nodes(mesh, geometry, mesh.cell_fields["vtkGhostType"], "cells") == 0).all()


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_fields_round_trip_through_the_nodes_exactly(node_location):
    mesh = disconnect_cells(make_square(3, triangles=True))
    geometry = compute_geometry(mesh, node_location)
    np.testing.assert_allclose(map_to_nodes(mesh, geometry, mesh.points, "points"), geometry.positions)
    fields = {"points": np.sin(mesh.points)[:, :, None].repeat(2, axis=2), "cells": np.sin(np.arange(18))}
    for location in ["points", "cells"] if node_location == "both" else [node_location]:
        round_trip = map_from_nodes(
            geometry, map_to_nodes(mesh, geometry, fields[location], location), location
        )
        assert np.array_equal(round_trip, fields[location])


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_contact_faces_are_not_merged(node_location):
    geometry = compute_geometry(concatenate_pieces(*make_halves()), node_location)
    assert count_components(geometry) == 2
    assert measure_boundary(geometry) == pytest.approx(6)
    x, y, _ = geometry.positions.T
    is_near_contact = (np.abs(x - 0.5) < 0.2) & (np.abs(y - 0.5) < 0.3)
    side = np.sign(get_adjacency_matrix(geometry) @ (x - 0.5))
    np.testing.assert_allclose(geometry.normal[is_near_contact, 0], -side[is_near_contact])


def test_crack_faces_are_not_merged_across_partitions():
    lower, upper = (
        concatenate_pieces(make_grid([0, 1], ys), make_grid([1, 2], ys)) for ys in ([0, 1, 2], [2, 3, 4])
    )
    geometry = compute_geometry(concatenate_partitions(lower, upper))
    assert count_components(geometry) == 2
    assert measure_boundary(geometry) == pytest.approx(20)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("ratio", [2, 4])
def test_hanging_nodes_add_no_boundary(dim, ratio):
    coarse = make_box(*(2, 2, 2 * (dim == 3)))
    fine = make_box(ratio, 2 * ratio, 2 * ratio * (dim == 3), origin=(2, 0, 0), spacing=[1 / ratio] * 3)
    mesh = disconnect_cells(concatenate_pieces(convert_to_mesh(coarse), convert_to_mesh(fine)))
    for node_location in NODE_LOCATIONS:
        geometry = compute_geometry(mesh, node_location)
        assert measure_boundary(geometry) == pytest.approx(10 if dim == 2 else 32)
        assert count_components(geometry) == 1


def test_unused_points_degenerate_cells_and_beams_keep_the_mesh_connected():
    mesh = make_square(2)
    points = np.r_[mesh.points, [(0.45, 0.45, 0), (2, 1, 0)]]
    geometry = compute_geometry(
        make_mesh(points, [*list_cells(mesh), (0, 1, 2), (4, 4, 4), (8, 10), (9,)], [9] * 4 + [5, 5, 3, 1])
    )
    assert len(geometry.weights) == 10
    assert geometry.weights.min() > 0
    assert measure_boundary(geometry) == pytest.approx(4)
    assert count_components(geometry) == 1
    assert map_from_nodes(geometry, geometry.positions, "points")[9:].tolist() == [[0.5, 0.5, 0], [2, 1, 0]]


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_a_mesh_one_cell_thick_collapses_to_its_mid_plane(node_location):
    mesh = convert_to_mesh(make_box(4, 1, 4, spacing=(0.25, 2, 0.25)))
    geometry = compute_geometry(mesh, node_location)
    assert (geometry.dim, geometry.thickness) == (2, 2)
    assert (geometry.positions[:, 1] == 1).all()
    assert geometry.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(geometry.distance, compute_box_distance(geometry.positions[:, ::2]))
    assert compute_geometry(mesh, node_location, flatten=False).weights.sum() == pytest.approx(2)


def test_a_plate_in_bending_differs_across_its_thickness():
    mesh = convert_to_mesh(make_box(4, 4, 1))
    x, _, z = mesh.points.T
    mesh.point_fields.update(flow=x + 1e5, stress=x * (z - 0.5) + 1e5)
    geometry = compute_geometry(mesh)
    assert varies_through_thickness(mesh, geometry, "stress")
    assert not varies_through_thickness(mesh, geometry, "flow")


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
@pytest.mark.parametrize("period", [1, 7 / 6])  # the second omits the last row of points
def test_periodic_faces_are_adjacent_and_not_boundary(node_location, period):
    geometry = compute_geometry(make_square(), node_location, periods=[(period, 0, 0)])
    np.testing.assert_allclose(
        geometry.distance, compute_box_distance(geometry.positions[:, 1:2]), atol=1e-12
    )
    ends = [geometry.positions[end] for end in get_adjacency_matrix(geometry).nonzero()]
    periodic_edges = np.abs(ends[0] - ends[1])[np.abs(ends[0] - ends[1])[:, 0] > 0.5]
    assert len(periodic_edges) == {"points": 14, "cells": 12, "both": 26}[node_location]
    assert periodic_edges[:, 1].max() < 1e-12
    assert (
        measure_boundary(compute_geometry(make_square(), node_location, periods=[(period, 0), (0, period)]))
        == 0
    )


def test_distance_includes_periodic_images():
    mesh = make_square(8)
    mesh = make_mesh(mesh.points, [cell for index, cell in enumerate(list_cells(mesh)) if index != 12], 9)
    geometry = compute_geometry(mesh, periods=[(1, 0, 0), (0, 1, 0)])
    assert geometry.distance[(geometry.positions == (1, 0.5, 0)).all(axis=1)] == pytest.approx([0.125])


@pytest.mark.parametrize("period", [(1000, 0, 0), (0.9, 0, 0), (0, 0, 1), (0, 0, 0)])
def test_a_wrong_period_is_refused(period):
    with pytest.raises(InputError, match="data.periods"):
        compute_geometry(make_square(), periods=[period])


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_axisymmetric_weights_sum_to_the_volume_of_revolution(node_location):
    geometry = compute_geometry(make_square(triangles=True), node_location, axis="x")
    assert geometry.weights.min() > 0
    assert geometry.weights.sum() == pytest.approx(np.pi)
    assert measure_boundary(geometry) == pytest.approx(4 * np.pi)
    x, r, _ = geometry.positions.T
    np.testing.assert_allclose(
        geometry.distance, np.minimum(compute_box_distance(x[:, None]), 1 - r), atol=1e-12
    )


def test_a_wedge_has_the_weights_of_its_section():
    section = make_square(4)
    x, r, _ = section.points.T
    points = np.concatenate([np.c_[x, r * np.cos(angle), r * np.sin(angle)] for angle in (-0.04, 0.04)])
    quads = np.array(list_cells(section))
    geometry = compute_geometry(
        make_mesh(points, np.c_[quads, np.where(r[quads] > 0, quads + 25, quads)], 12), axis="x"
    )
    assert geometry.dim == 2
    np.testing.assert_allclose(geometry.weights, compute_geometry(section, axis="x").weights)


def test_a_mesh_outside_a_half_plane_of_the_axis_is_refused():
    for mesh, axis in (
        (make_annulus(), "x"),
        (make_square(), "z"),
        (convert_to_mesh(make_box(2, 2, 2)), "x"),
    ):
        with pytest.raises(InputError, match="data.axis"):
            compute_geometry(mesh, axis=axis)


@pytest.mark.parametrize("node_location", NODE_LOCATIONS)
def test_group_distances_normals_and_membership(node_location):
    mesh = make_square(4)
    mesh.groups.update(inlet=np.arange(5), pin=np.array([12]), steel=np.arange(15))
    geometry = compute_geometry(mesh, node_location, groups=["inlet", "pin", "steel"])
    x, y, _ = geometry.positions.T
    np.testing.assert_allclose(geometry.group_distance[:, 0], x)
    np.testing.assert_allclose(geometry.group_normal[:, 0], np.tile((-1, 0, 0), (len(x), 1)))
    assert np.array_equal(geometry.group_member[:, 0], x < 0.2)
    np.testing.assert_allclose(geometry.group_distance[:, 1], np.hypot(x - 0.5, y - 0.5))
    assert np.array_equal(geometry.group_distance[:, 2] == 0, x <= 0.5)
    with pytest.raises(InputError, match='did you mean "inlet"'):
        compute_geometry(mesh, groups=["inlt"])


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_point_cloud_dimension_weights_and_adjacency(dim):
    points = np.random.default_rng(0).random((3000, dim))
    mesh = make_mesh(np.r_[points, points[:5]], [], 1)
    geometry = compute_geometry(mesh)
    assert (geometry.dim, len(geometry.weights)) == (dim, 3000)
    assert geometry.weights.sum() == pytest.approx(1, rel=0.25)
    assert (get_adjacency_matrix(geometry) != get_adjacency_matrix(geometry).T).nnz == 0
    assert np.array_equal(
        map_from_nodes(geometry, map_to_nodes(mesh, geometry, mesh.points, "points"), "points"), mesh.points
    )


def test_a_point_cloud_on_a_sphere_has_dimension_two():
    assert compute_geometry(make_mesh(pv.Icosphere(nsub=3).points, [], 1)).dim == 2


@pytest.mark.parametrize(
    ("points", "cell", "cell_type", "message"),
    [
        ([(0, 0), (1, np.nan), (0, 1)], (0, 1, 2), 5, "1 points have NaN"),
        ([(0, 0), (1, 0), (0, 1)], (0, 1, 3), 5, "points 0 to 3"),
        ([(0, 0), (1, 0), (0, 1)], (0, 1, -1), 5, "points -1 to 1"),
        ([(0, 0), (1, 0), (0, 1)], (0, 1, 2), 12, "too few points"),
        ([(0, 0), (1, 0), (0, 1)], (0, 1, 2), 200, "type 200"),
        ([(0, 0), (1, 0), (0, 1), (1, 1)], (0, 1, 2, 3), 42, "without faces"),
        ([(0, 0), (1, 0), (2, 0)], (0, 1, 2), 5, "no length, area or volume"),
        ([(1, 1), (1, 1), (1, 1)], (0, 1, 2), 5, "points coincide"),
    ],
)
def test_invalid_meshes_are_refused(points, cell, cell_type, message):
    with pytest.raises(InputError, match=f"mesh.vtu.*{message}"):
        compute_geometry(make_mesh(points, [cell], cell_type))


def test_threaded_results_equal_serial_results(monkeypatch):
    serial = compute_geometry(make_annulus(), "both")
    monkeypatch.setattr("gnocli.meshes.geometry.topology.MIN_THREADED_ELEMENTS", 0)
    monkeypatch.setattr("gnocli.meshes.geometry.bvh.QUERIES_PER_THREAD", 10)
    for name, value in vars(compute_geometry(make_annulus(), "both")).items():
        np.testing.assert_allclose(value, getattr(serial, name), atol=1e-12, err_msg=name)


def test_geometry_loads_no_mesh_library():
    libraries = "{'vtkmodules', 'meshio', 'torch', 'scipy.spatial'}"
    script = f"import sys, gnocli.meshes.geometry.features; sys.exit(str({libraries} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "set()\n"
