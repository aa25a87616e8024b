"""MED fields, in the layout that the MED library writes."""

import h5py
import meshio
import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh, read_series


@pytest.fixture
def path(tmp_path):
    """A mesh of one line and three triangles."""
    cells = [("line", [[0, 1]]), ("triangle", [[0, 1, 2], [0, 2, 3], [0, 3, 1]])]
    meshio.Mesh(np.eye(4, 3), cells).write(tmp_path / "a.med")
    return tmp_path / "a.med"


def add_values(path, name, values, step=1, time=0.0, support="MAI.TR3", profile=(), components=()):
    """Store `values` [rows, Gauss points, components] on the rows `profile`, which count from 1."""
    values = np.array(values, float)
    profile_name = f"rows {profile}" if profile else "MED_NO_PROFILE_INTERNAL"
    with h5py.File(path, "a") as file:
        if profile:
            file[f"PROFILS/{profile_name}/PFL"] = profile
        field = file.require_group(f"CHA/{name}")
        field.attrs["NOM"] = np.bytes_("".join(component.ljust(16) for component in components))
        field.require_group(f"{step:020d}").attrs.update(NDT=step, NOR=1, PDT=time)
        group = field.require_group(f"{step:020d}/{support}/{profile_name}")
        group.attrs["NGA"] = values.shape[1]
        group["CO"] = values.transpose(2, 0, 1).ravel()


def test_values_at_element_nodes_are_averaged_within_their_cell(path):
    values = np.random.default_rng(0).normal(size=(3, 3, 6))
    names = ("SIXX", "SIYY", "SIZZ", "SIXY", "SIXZ", "SIYZ")
    add_values(path, "SIGM_ELNO", values, support="NOE.TR3", components=names)
    mesh = read_mesh(path)
    np.testing.assert_allclose(mesh.cell_fields["SIGM_ELNO"], np.r_[[[np.nan] * 6], values.mean(axis=1)])
    assert mesh.component_names == {"SIGM_ELNO": names}


def test_every_profile_is_read(path):
    add_values(path, "S", [[[5]]], profile=(3,))
    add_values(path, "S", [[[1], [3]]], profile=(1,))
    add_values(path, "T", [[[8]], [[9]]], support="NOE", profile=(4, 2))
    mesh = read_mesh(path)
    np.testing.assert_array_equal(mesh.cell_fields["S"], [np.nan, 2, np.nan, 5])
    np.testing.assert_array_equal(mesh.point_fields["T"], [np.nan, 9, np.nan, 8])


def test_close_times_are_distinct_and_a_late_field_holds_only_at_its_time(path):
    times = [1.0000001, 1.0000002, 1.0000003]
    for step, time in enumerate(times):
        add_values(path, "S", np.ones((3, 1, 1)), step, time)
    add_values(path, "density", np.ones((3, 1, 1)), step=-1)
    add_values(path, "damage", np.ones((3, 1, 1)), 1, times[1])
    series = read_series(path)
    assert [mesh.time for mesh in series] == times
    assert [len(mesh.cell_fields) for mesh in series] == [2, 3, 2]


def test_equal_frequencies_are_separate_modes(path):
    for step, frequency in enumerate([50.0, 50.0, 80.0], 1):
        add_values(path, "DEPL", np.full((4, 1, 1), step), step, frequency, "NOE")
    assert open_file(path).modes == [50, 50, 80]
    assert [read_mesh(path, mode=mode).point_fields["DEPL"][0] for mode in (1, 2, 3)] == [1, 2, 3]


def test_several_meshes_and_polyhedra_are_refused_by_name(path):
    with h5py.File(path, "a") as file:
        (step,) = file["ENS_MAA/mesh"].values()
        step.create_group("MAI/POE")
    with pytest.raises(InputError, match="a.med: .* type POE"):
        read_mesh(path)
    with h5py.File(path, "a") as file:
        file.copy("ENS_MAA/mesh", "ENS_MAA/refined")
    with pytest.raises(InputError, match=r"a.med: holds 2 meshes \(mesh, refined\)"):
        read_mesh(path)


def test_each_subpoint_is_a_separate_field(path):
    values = np.random.default_rng(0).normal(size=(3, 2, 3))  # [rows, Gauss points, sub-points]
    add_values(path, "S", values.reshape(3, 6, 1))
    add_values(path, "S", [[[7]]], support="MAI.SE2")
    with h5py.File(path, "a") as file:
        (step,) = file["CHA/S"].values()
        step["MAI.TR3/MED_NO_PROFILE_INTERNAL"].attrs["GAU"] = np.bytes_("shell")
        file["GAUSS/shell/GAU"] = [0.2, 0.6] * 6
        file["GAUSS/shell"].attrs["NBR"] = 6
    fields = read_mesh(path).cell_fields
    np.testing.assert_array_equal(fields["S"], [7, np.nan, np.nan, np.nan])
    for index in range(3):
        np.testing.assert_allclose(fields[f"S_subpoint_{index + 1}"][1:], values[:, :, index].mean(axis=1))


def test_element_node_values_with_undeclared_subpoints_are_nan(path):
    membrane, bending = np.random.default_rng(0).normal(size=(2, 3, 1, 6))
    add_values(path, "SIGM_ELNO", membrane + bending * np.c_[[-1, 0, 1]], support="NOE.TR3")
    assert np.isnan(read_mesh(path).cell_fields["SIGM_ELNO"]).all()
