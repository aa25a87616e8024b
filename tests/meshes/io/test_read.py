"""Selection of time steps and blocks, conversion of meshes in memory, and lazy imports."""

import json
import subprocess
import sys

import meshio
import numpy as np
import pytest
import pyvista as pv

from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh, open_file, read_mesh, read_series
from tests.meshes.io.builders import create_box, write_pvd


def create_patch(x):
    patch = pv.ImageData(dimensions=(1, 3, 3), origin=(x, 0, 0)).cast_to_unstructured_grid()
    patch.cell_data["shear"] = np.full(4, 7.0)
    return patch


@pytest.mark.parametrize("kind", ["pvd", "series"])
def test_the_last_step_is_the_default(tmp_path, kind):
    entries = [(10.0, "c.vtu"), (0.1, "a.vtu"), (2.0, "b.vtu")]
    for time, name in entries:
        create_box(time).save(tmp_path / name)
    path = write_pvd(tmp_path, entries)
    if kind == "series":
        path = tmp_path / "run.vtu.series"
        path.write_text(json.dumps({"files": [{"name": name, "time": time} for time, name in entries]}))
    assert open_file(path).times == [0.1, 2, 10]
    assert (read_mesh(path).time, read_mesh(path).point_fields["p"][0]) == (10, 10)
    assert read_mesh(path, time=float(np.float32(0.1))).point_fields["p"][0] == 0.1
    steps = read_series(path)
    assert [step.point_fields["p"][0] for step in steps] == [step.time for step in steps] == [0.1, 2, 10]
    assert steps[0].cells is steps[2].cells and steps[0].points is steps[2].points
    with pytest.raises(InputError, match="no step at time 3; .* the nearest is 2"):
        read_mesh(path, time=3)


def test_a_mesh_without_times_matches_any_time(tmp_path):
    create_box().save(tmp_path / "a.vtk")
    assert len(read_mesh(tmp_path / "a.vtk", time=0.5).points) == 27


def test_boundary_blocks_become_groups_or_the_mesh(tmp_path):
    patches = pv.MultiBlock({"inlet": create_patch(0), "outlet": create_patch(2)})
    pv.MultiBlock({"boundary": patches, "internal": create_box()}).save(tmp_path / "a.vtm")
    mesh = read_mesh(tmp_path / "a.vtm")
    np.testing.assert_array_equal(mesh.points, create_box().points)
    assert {name: rows.tolist() for name, rows in mesh.groups.items()} == {
        "inlet": list(range(0, 27, 3)),
        "outlet": list(range(2, 27, 3)),
    }
    outlet = read_mesh(tmp_path / "a.vtm", block="outlet")
    assert set(outlet.points[:, 0]) == {2} and outlet.cell_fields["shear"].tolist() == [7] * 4
    assert len(read_mesh(tmp_path / "a.vtm", block="boundary").cells) == 8
    with pytest.raises(InputError, match='"outlt"; did you mean "outlet"'):
        read_mesh(tmp_path / "a.vtm", block="outlt")


def test_concatenation_keeps_polyhedra_and_fills_missing_fields_with_nan():
    faces = [4, 3, 0, 1, 2, 3, 0, 1, 3, 3, 0, 2, 3, 3, 1, 2, 3]
    corners = np.vstack([np.zeros(3), np.eye(3)]) + 5
    solid = pv.UnstructuredGrid([len(faces), *faces], [pv.CellType.POLYHEDRON], corners)
    mesh = convert_to_mesh(pv.MultiBlock({"fluid": create_box(), "solid": solid}))
    assert mesh.groups["solid"].tolist() == [27, 28, 29, 30] == sorted(set(mesh.cells.face_points))
    assert mesh.cells.cell_face_offsets.tolist() == [0] * 9 + [4]
    assert np.isnan(mesh.point_fields["p"]).tolist() == [False] * 27 + [True] * 4


def test_meshio_and_pyvista_meshes_are_converted():
    stress = np.arange(27.0).reshape(3, 3, 3)
    meshio_mesh = meshio.Mesh(
        [[0, 0], [1, 0], [0, 1]], [("triangle", [[0, 1, 2]])], {"s": stress}, {"m": [[4]]}
    )
    mesh = convert_to_mesh(meshio_mesh)
    assert mesh.points.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert mesh.point_fields["s"].shape == (3, 9) and mesh.cell_fields["m"].tolist() == [4]
    assert len(convert_to_mesh(pv.PointSet(np.eye(3))).points) == 3
    assert set(convert_to_mesh(pv.Sphere()).cells.types) == {5}
    with pytest.raises(InputError, match="not a mesh"):
        convert_to_mesh(np.eye(3))


@pytest.mark.parametrize(
    ("name", "message"), [("a.odb", "odb2vtk"), ("a.xyz", "export it as VTK"), ("a.dat.h5", "cas.h5")]
)
def test_an_unsupported_suffix_raises_with_export_advice(tmp_path, name, message):
    (tmp_path / name).write_text("x")
    with pytest.raises(InputError, match=message):
        read_mesh(tmp_path / name)


def test_libraries_load_only_when_a_file_needs_them(tmp_path):
    create_box().save(tmp_path / "a.vtu")
    script = """
import sys
from gnocli.meshes.io import discovery, read, workers, write
assert not {"vtkmodules", "meshio", "pyvista"} & set(sys.modules)
write.write_series(read.read_series(discovery.find_cases(["."])[0]), "b.pvd")
assert not {"meshio", "pyvista", "h5py", "matplotlib", "scipy", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
