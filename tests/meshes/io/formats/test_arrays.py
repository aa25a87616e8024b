"""Meshes as named arrays in .npz and HDF5 files."""

import h5py
import numpy as np
import pytest
import pyvista as pv

from gnocli.errors import InputError
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.read import read_file_parameters, read_mesh, read_series
from tests.meshes.io.builders import TRIANGLES

POINTS = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
VALUES = np.arange(4.0)
STACK = np.arange(20.0).reshape(5, 4)


def write_arrays(path, **arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "mesh_arrays",
    [
        {"mesh_pos": POINTS, "cells": TRIANGLES},
        {"Nodes": POINTS.T, "elements": TRIANGLES + 1.0},
        {"x": POINTS[:, 0], "y": POINTS[:, 1], "mesh/triangles": TRIANGLES.astype(">u2")},
        {"points": POINTS[None], "cells": TRIANGLES[None]},
    ],
)
def test_usual_names_need_no_layout(tmp_path, suffix, mesh_arrays):
    fields = {"field_p": VALUES.astype(np.float16), "U": POINTS, "area": [[0.5], [0.25]], "speed": 3}
    path = write_arrays(tmp_path / f"a{suffix}", **mesh_arrays, **fields)
    mesh = read_mesh(path)
    assert mesh.points[:, :2].tolist() == mesh.point_fields["U"].tolist() == POINTS.tolist()
    assert (mesh.cells.types.tolist(), mesh.cells.connectivity.tolist()) == ([5, 5], [0, 1, 2, 0, 2, 3])
    assert (mesh.point_fields["p"].tolist(), mesh.cell_fields["area"].tolist()) == ([0, 1, 2, 3], [0.5, 0.25])
    assert read_file_parameters(path, ArrayLayout()) == {"speed": 3}


def test_four_points_are_a_quadrilateral_or_a_tetrahedron(tmp_path):
    grid = pv.ImageData(dimensions=(4, 4, 4), spacing=(1, 2, 0.5))
    surface = grid.extract_surface(algorithm="dataset_surface")
    volume = grid.triangulate()
    for points, cells, code in (surface.points, surface.faces, 9), (volume.points, volume.cells, 10):
        path = write_arrays(tmp_path / f"{code}.npz", points=points, cells=cells.reshape(-1, 5)[:, 1:])
        assert set(read_mesh(path).cells.types) == {code}


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_cases_along_the_first_axis_have_paths_of_their_own(tmp_path, suffix):
    arrays = {"u": STACK[:, None] + [[0], [100], [200]], "u0": STACK, "times": [0, 0.5, 2], "test": [4, 1]}
    arrays |= {"params": STACK[:, :2], "param_names": [b"a", b"b"], "load": STACK[:, 3]}
    path = write_arrays(tmp_path / f"set{suffix}", points=POINTS, cells=TRIANGLES, **arrays)
    cases = [path.with_stem(f"set@{index}") for index in range(5)]
    assert find_cases([tmp_path]) == cases
    assert find_cases([path.with_stem("set@test"), path.with_stem("set@2-3")]) == [
        cases[i] for i in (1, 4, 2, 3)
    ]
    steps = read_series(cases[2])
    assert [(step.time, step.point_fields["u"][1]) for step in steps] == [(0, 9), (0.5, 109), (2, 209)]
    assert steps[2].point_fields["u0"].tolist() == STACK[2].tolist()
    assert read_file_parameters(cases[2], ArrayLayout()) == {"a": 8, "b": 9, "load": 11}
    for name in "set", "set@5":
        with pytest.raises(InputError, match="case count is 5"):
            read_mesh(path.with_stem(name))


def test_each_group_of_an_hdf5_file_is_a_case(tmp_path):
    path = write_arrays(tmp_path / "set.h5", points=POINTS, **{f"run{k}/p": VALUES + k for k in (2, 10)})
    with h5py.File(path, "a") as file:
        file["run10"].attrs["speed"] = 7
    cases = find_cases([path])
    assert [read_mesh(case).point_fields["p"][0] for case in cases] == [2, 10]
    assert read_file_parameters(cases[1], ArrayLayout()) == {"speed": 7}


def test_the_layout_names_the_arrays_and_the_first_axis(tmp_path):
    path = write_arrays(tmp_path / "a.npz", X=POINTS, T=TRIANGLES, u=STACK[:2] * 1.0)
    series = read_series(path, layout=ArrayLayout("X", "T", first_axis="times"))
    assert [step.point_fields["u"].tolist() for step in series] == STACK[:2].tolist()
    mesh = read_mesh(path, layout=ArrayLayout("X", first_axis="components"))
    assert mesh.point_fields["u"].tolist() == STACK[:2].T.tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": POINTS}, r"X \(4, 2\) in data.arrays.points"),
        ({"points": POINTS.astype(object)}, "is a pickle"),
        ({"points": POINTS, "U": POINTS.T}, "data.arrays.first_axis"),
        ({"points": POINTS, "cells": [[1, 2], [2, 3], [3, 1]]}, "from 0 or from 1"),
        ({"points": POINTS, "cells": TRIANGLES * 3}, "points that it does not have"),
        ({"points": np.eye(6, 3), "cells": [range(6)]}, "data.arrays.cell_type"),
        ({"x": VALUES, "y": VALUES, "u": STACK[:4]}, "axes of a grid"),
    ],
)
def test_ambiguous_or_invalid_arrays_are_refused(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"a.npz: .*{message}"):
        read_mesh(write_arrays(tmp_path / "a.npz", **arrays))


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = write_arrays(tmp_path / f"a{suffix}", points=POINTS, p=VALUES)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_mesh(path)


def test_arrays_without_coordinates_are_not_cases(tmp_path):
    write_arrays(tmp_path / "statistics.npz", mean=VALUES)
    path = write_arrays(tmp_path / "a.npz", points=POINTS)
    assert find_cases([tmp_path]) == [path]
