"""Patches, blocks and node sets read as the parts of a case."""

import meshio
import numpy as np
import pytest
import pyvista as pv
from scipy.io import netcdf_file

from gnocli.meshes.io.read import convert_to_mesh, read_mesh, read_series
from tests.meshes.io.builders import create_box, write_foam
from tests.meshes.io.formats.test_cgns import add_condition, add_node, add_solution, add_zone, create_file
from tests.meshes.io.formats.test_exodus import add_exodus_names, write_exodus


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("fluent/room.cas.h5", "wall-4"),
        ("cgns/mesh_wedge_inv.cgns", "lower"),
        ("ensight/cavity.case", "movingWall"),
        ("exodus/case13_out.e", "top"),
        ("vtm/cube.vtm", "wall_top"),
    ],
)
def test_a_part_of_a_real_file_equals_its_block(shared, file, name):
    path = shared / "meshes" / file
    block = read_mesh(path, block=name)
    part = read_mesh(path, parts=[name.upper()]).parts[name.upper()]
    assert part.volume_directions.any(axis=1).all()
    np.testing.assert_array_equal(part.volume_directions, block.volume_directions)
    np.testing.assert_array_equal(
        part.points[part.cells.connectivity], block.points[block.cells.connectivity]
    )
    np.testing.assert_equal(
        part.point_fields | part.cell_fields,
        {f"{name.upper()}/{key}": values for key, values in (block.point_fields | block.cell_fields).items()},
    )


def test_an_openfoam_patch_group_is_a_part_and_a_group(tmp_path):
    write_foam(tmp_path, 3, {5: 10})
    boundary = tmp_path / "constant/polyMesh/boundary"
    boundary.write_text(boundary.read_text().replace("type patch;", "type patch; inGroups 1(ends);"))
    mesh = read_mesh(tmp_path, parts=["ends", "absent"])
    assert list(mesh.parts) == ["ends"]
    assert mesh.groups["ends"].tolist() == [0, 1, 2, 3, 12, 13, 14, 15]
    part = mesh.parts["ends"]
    assert part.cell_fields["ends/p"].tolist() == [-1, -1]
    assert part.volume_directions[:, 0].tolist() == [0.5, -0.5]
    assert part.points[part.groups["outlet"], 0].tolist() == [3] * 4


def test_a_patch_of_a_decomposed_case_has_the_faces_of_every_subdomain(tmp_path):
    write_foam(tmp_path / "processor0", 2, {5: 10, 6: 10}, 0, ("inlet", "procBoundary0to1"))
    write_foam(tmp_path / "processor1", 2, {5: 10, 6: 10}, 2, ("procBoundary1to0", "outlet"))
    first, last = (step.parts["walls"] for step in read_series(tmp_path, parts=["walls"]))
    assert (first.time, last.time) == (5, 6) and first.points is last.points
    assert last.cell_fields["walls/p"].tolist() == [-1] * 8
    assert np.abs(last.volume_directions).tolist() == [[0, 0.5, 0]] * 8


def test_a_region_and_its_patch_are_parts_beside_another_region(tmp_path):
    case_directory = tmp_path / "case"
    for region, first in (("air", 0), ("steel", 2)):
        write_foam(tmp_path / region, 2, {5: 10}, first)
        for name in ("constant", "5"):
            (case_directory / name).mkdir(parents=True, exist_ok=True)
            (tmp_path / region / name).rename(case_directory / name / region)
    (case_directory / "constant/regionProperties").touch()
    mesh = read_mesh(case_directory, block="air", parts=["steel", "steel/inlet", "air/outlet"])
    assert mesh.cell_fields["p"].tolist() == [10, 11]
    assert mesh.parts["steel"].cell_fields["steel/p"].tolist() == [12, 13]
    assert mesh.parts["steel/inlet"].volume_directions[0, 0] > 0
    assert mesh.parts["air/outlet"].volume_directions[0, 0] < 0


def test_a_cgns_patch_has_the_solution_of_its_subregion(tmp_path):
    with create_file(tmp_path / "a.cgns") as file:
        zone = add_zone(file, is_structured=False)
        add_solution(zone, "Flow", "CellCenter", Pressure=5)
        add_condition(zone, "BCWall", "FaceCenter", "PointList", [[3], [4]])
        region = add_node(zone, "WallSolution", "ZoneSubRegion_t")
        add_node(region, "BCRegionName", "Descriptor_t", "wall")
        add_node(region, "Pressure", "DataArray_t", [1.0, 2.0])
    part = read_mesh(tmp_path / "a.cgns", parts=["wall"]).parts["wall"]
    assert part.cell_fields["wall/Pressure"].tolist() == [1, 2]
    assert part.volume_directions.tolist() == [[0, 0, 0.5]] * 2


def test_exodus_side_sets_have_their_variables_and_node_sets_get_faces(tmp_path):
    write_exodus(tmp_path / "a.e")
    with netcdf_file(tmp_path / "a.e", "a") as file:
        file.createDimension("num_side_sets", 1)
        file.createDimension("num_side_ss1", 2)
        file.createVariable("ss_status", "i", ("num_side_sets",))[:] = 1
        ids = file.createVariable("ss_prop1", "i", ("num_side_sets",))
        ids[:] = 3
        ids.name = "ID"
        file.createVariable("elem_ss1", "i", ("num_side_ss1",))[:] = [1, 1]
        file.createVariable("side_ss1", "i", ("num_side_ss1",))[:] = [1, 2]
        add_exodus_names(file, "sset", ["flux"])
        file.createVariable("sset_var_tab", "i", ("num_side_sets", "num_sset_var"))[:] = 1
        file.createVariable("vals_sset_var1ss1", "d", ("time_step", "num_side_ss1"))[:] = [
            [0, 0],
            [1, 2],
            [3, 4],
        ]
    parts = read_mesh(tmp_path / "a.e", parts=["sideset_3", "nodeset_7"]).parts
    assert parts["sideset_3"].cell_fields["sideset_3/flux"].tolist() == [3, 4]
    assert parts["nodeset_7"].cells.types.tolist() == [3]
    assert parts["nodeset_7"].point_fields["nodeset_7/DISP"][:, 0].tolist() == [20, 20]


def test_a_node_set_becomes_faces_cells_or_points():
    box = create_box()
    x, y, z = box.points.T
    point_sets = {"top": z == 2, "half": x < 2, "edge": (y == 0) & (z == 0)}
    source = meshio.Mesh(
        box.points,
        {"hexahedron": box.cell_connectivity.reshape(-1, 8)[:, [0, 1, 3, 2, 4, 5, 7, 6]]},
        {"p": x},
        point_sets={name: np.flatnonzero(mask) for name, mask in point_sets.items()},
    )
    parts = convert_to_mesh(source, parts=list(point_sets)).parts
    assert [part.cells.types.tolist() for part in parts.values()] == [[9] * 4, [12] * 4, []]
    assert parts["top"].volume_directions.tolist() == [[0, 0, -0.5]] * 4
    for name, part in parts.items():
        assert len(part.points) == point_sets[name].sum()
        np.testing.assert_array_equal(part.point_fields[f"{name}/p"], part.points[:, 0])


def test_a_node_set_on_quadratic_cells_keeps_the_midside_points():
    corners = np.vstack([np.zeros(3), np.eye(3)])
    points = np.vstack([corners, corners[[[0, 1], [1, 2], [0, 2], [0, 3], [1, 3], [2, 3]]].mean(1)])
    point_sets = {"base": np.flatnonzero(points[:, 2] == 0)}
    source = meshio.Mesh(points, {"tetra10": [list(range(10))]}, point_sets=point_sets)
    part = convert_to_mesh(source, parts=["base"]).parts["base"]
    assert part.cells.types.tolist() == [7] and len(part.points) == 6
    face = part.points[part.cells.connectivity]
    assert abs(np.cross(face, np.roll(face, 1, 0)).sum() / 2) == 0.5


def test_a_block_without_fields_gets_the_point_fields_of_the_volume():
    box = create_box(10)
    skin = box.extract_surface(algorithm="dataset_surface")
    skin.clear_data()
    apart = skin.translate((0.25, 0, 0))
    parts = convert_to_mesh(
        pv.MultiBlock({"box": box, "skin": skin, "apart": apart}), parts=["skin", "apart"]
    ).parts
    np.testing.assert_array_equal(parts["skin"].point_fields["skin/p"], skin.points[:, 0] + 10)
    assert not parts["apart"].point_fields
