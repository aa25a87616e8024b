"""Exodus II files."""

import numpy as np
import pytest
from scipy.io import netcdf_file

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh, read_series
from tests.meshes.io.builders import SQUARE, TRIANGLES, get_component_values


def write_exodus(path):
    """Two blocks of one triangle, a node set, and a displacement of 10 a step."""
    with netcdf_file(path, "w", version=2) as file:
        file.api_version = file.version = np.float32(6.0)
        file.floating_point_word_size = np.int32(8)
        file.file_size = np.int32(1)
        file.title = "square"
        sizes = {"time_step": None, "len_string": 33, "len_name": 33, "len_line": 81, "four": 4, "num_dim": 2}
        sizes |= {"num_nodes": 4, "num_elem": 2, "num_el_blk": 2, "num_node_sets": 1, "num_nod_ns1": 2}
        sizes |= {"num_el_in_blk1": 1, "num_nod_per_el1": 3, "num_el_in_blk2": 1, "num_nod_per_el2": 3}
        for name, size in (sizes | {"num_nod_var": 2}).items():
            file.createDimension(name, size)

        def add_variable(name, type_name, dimensions, values):
            variable = file.createVariable(name, type_name, dimensions.split())
            variable[:] = values
            return variable

        add_variable("time_whole", "d", "time_step", [0.0, 1, 2])
        for prefix, dimension, ids in (("eb", "num_el_blk", [1, 2]), ("ns", "num_node_sets", [7])):
            add_variable(f"{prefix}_status", "i", dimension, 1)
            add_variable(f"{prefix}_prop1", "i", dimension, ids).name = "ID"
        add_variable("node_ns1", "i", "num_nod_ns1", [1, 4])
        add_variable(
            "name_nod_var",
            "c",
            "num_nod_var len_name",
            np.array(["DISPX", "DISPY"], "S33").view("S1").reshape(2, 33),
        )
        for k, axis in enumerate("xy", 1):
            add_variable(f"coord{axis}", "d", "num_nodes", SQUARE[:, k - 1])
            add_variable(
                f"connect{k}", "i", f"num_el_in_blk{k} num_nod_per_el{k}", TRIANGLES[k - 1] + 1
            ).elem_type = "TRI3"
            add_variable(f"vals_nod_var{k}", "d", "time_step num_nodes", np.outer([0, 10, 20], np.ones(4)))


def test_exodus_points_are_undeformed_and_shared_by_its_blocks(tmp_path):
    write_exodus(tmp_path / "a.e")
    mesh = read_mesh(tmp_path / "a.e")
    np.testing.assert_array_equal(mesh.points[:, :2], SQUARE)
    assert mesh.partitions is None and mesh.cells.connectivity.tolist() == TRIANGLES.ravel().tolist()
    groups = {name: rows.tolist() for name, rows in mesh.groups.items()}
    assert groups == {"block_1": [0, 1, 2], "block_2": [0, 2, 3], "nodeset_7": [0, 3]}
    assert [step.point_fields["DISP"][0, 0] for step in read_series(tmp_path / "a.e")] == [0, 10, 20]
    np.testing.assert_array_equal(
        read_mesh(tmp_path / "a.e", block="block_2").points[:, :2], SQUARE[[0, 2, 3]]
    )
    (tmp_path / "a.e").write_bytes((tmp_path / "a.e").read_bytes()[:-20])
    with pytest.raises(InputError, match="ends early"):
        read_mesh(tmp_path / "a.e")


def add_exodus_names(file, kind, names):
    file.createDimension(f"num_{kind}_var", len(names))
    variable = file.createVariable(f"name_{kind}_var", "c", (f"num_{kind}_var", "len_name"))
    variable[:] = np.array(names, "S33").view("S1").reshape(-1, 33)


@pytest.mark.parametrize(
    "order", ["xx yy zz xy xz yz", "xx xy xz yy yz zz", "xx xy yy", "xx xy xz yx yy yz zx zy zz"]
)
def test_exodus_tensor_components_keep_their_names(tmp_path, order):
    expected = {f"s_{label}": index for index, label in enumerate(order.split(), 1)}
    write_exodus(tmp_path / "a.e")
    with netcdf_file(tmp_path / "a.e", "a", version=2) as file:
        add_exodus_names(file, "elem", list(expected))
        for index in expected.values():
            variable = file.createVariable(f"vals_elem_var{index}eb1", "d", ("time_step", "num_el_in_blk1"))
            variable[:] = np.full((3, 1), index)
    mesh = read_mesh(tmp_path / "a.e")
    fields = {name: values for name, values in mesh.cell_fields.items() if name != "ObjectId"}
    assert all(np.isnan(values[1]).all() for values in fields.values())  # the second block lacks them
    if "s_" in fields:
        assert {
            f"s_{key.lower()}": value for key, value in get_component_values(mesh, "s_").items()
        } == expected
    else:
        assert {name: values[0] for name, values in fields.items()} == expected


def test_exodus_steps_and_modes_with_equal_times_are_distinct(tmp_path):
    write_exodus(tmp_path / "a.e")
    with netcdf_file(tmp_path / "a.e", "a", version=2) as file:
        file.variables["time_whole"][:] = [5, 7, 7]
    assert [step.point_fields["DISP"][0, 0] for step in read_series(tmp_path / "a.e")] == [0, 10, 20]
    with netcdf_file(tmp_path / "a.e", "a", version=2) as file:
        add_exodus_names(file, "glo", ["ModeNumber"])
        file.createVariable("vals_glo_var", "d", ("time_step", "num_glo_var"))[:] = [[1], [2], [3]]
    assert [read_mesh(tmp_path / "a.e", mode=mode).point_fields["DISP"][0, 0] for mode in (2, 3)] == [10, 20]
    with pytest.raises(InputError, match="3 modes"):
        read_mesh(tmp_path / "a.e")
