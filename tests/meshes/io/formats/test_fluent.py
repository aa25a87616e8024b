"""Fluent's legacy and HDF5 files."""

import h5py
import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.formats.fluent_cff import _read_zonal_fields
from gnocli.meshes.io.read import read_mesh


def test_a_fluent_msh_file_is_distinguished_from_gmsh(tmp_path):
    (tmp_path / "a.msh").write_text(
        '(0 "square")\n(2 2)\n(10 (0 1 4 0 2))\n(12 (0 1 1 0))\n(13 (0 1 4 0))\n'
        "(10 (1 1 4 1 2)(\n0 0\n1 0\n1 1\n0 1\n))\n(12 (2 1 1 1 3))\n"
        "(13 (3 1 4 3 2)(\n1 2 1 0\n2 3 1 0\n3 4 1 0\n4 1 1 0\n))\n"
        "(45 (2 fluid air)())\n(45 (3 wall side)())\n"
    )
    mesh = read_mesh(tmp_path / "a.msh")
    assert mesh.cells.types.tolist() == [9] and sorted(mesh.cells.connectivity) == [0, 1, 2, 3]


def test_fluent_fields_of_one_zone_are_nan_elsewhere(tmp_path):
    with h5py.File(tmp_path / "a.dat.h5", "w") as file:
        for name, first, values in (("SV_U", 3, [7.0, 8.0]), ("SV_T", 1, [1.0] * 4)):
            section = file.create_dataset(f"results/1/phase-1/cells/{name}/1", data=values)
            section.attrs.update(minId=np.uint64([first]), maxId=np.uint64([4]))
    np.testing.assert_equal(_read_zonal_fields(tmp_path / "a.cas.h5", 4), {"SV_U": [np.nan, np.nan, 7, 8]})


PLANAR_MESH = """(0 nodes: (10 (id start end type) (x y ...)))\n(2 2)\n(10 (0 1 b 0))\n(12 (0 1 2 0))
(10 (2 a b 2 2) (\n2 0.5\n1 1))\n(10 (1 1 9 1 2)\n(\n0 0\n1 0\n0 1\n9 9 9 9 9 9 9 9 9 9 9 9\n))
(13 (3 1 1 2 2) (\n2 b 1 2\n))\n(13 (a 2 2 a 0) (\n2 3 1 1 0\n))
(13 (4 3 6 3 2) (\n1 2 1 0\n3 b 0 1\n2 a 2 0\nb a 2 0\n))
(12 (7 1 1 1))\n(12 (8 2 2 1 0)(\n1\n))\n(45 (10 velocity-inlet inlet)())\n(39 (7 fluid air 1)(\n))\n"""


def test_a_planar_mesh_has_its_cell_and_boundary_zones_as_groups(tmp_path):
    (tmp_path / "a.msh").write_text(PLANAR_MESH, newline="\r\n")
    mesh = read_mesh(tmp_path / "a.msh")
    assert mesh.cells.types.tolist() == [9, 5] and mesh.cells.connectivity.tolist() == [1, 10, 2, 0, 10, 1, 9]
    groups = {name: rows.tolist() for name, rows in mesh.groups.items()}
    assert groups == {"air": [0, 1, 2, 10], "zone_8": [1, 9, 10], "inlet": [0, 2], "zone_4": [0, 1, 2, 9, 10]}
    assert mesh.patches["inlet"].centres.tolist() == [[0, 0.5, 0]]
    (tmp_path / "a.msh").write_text(PLANAR_MESH.replace("2 a 2 0", "1 a 2 0"))
    with pytest.raises(InputError, match="do not enclose"):
        read_mesh(tmp_path / "a.msh")


def test_a_binary_planar_mesh_has_the_cells_that_vtk_reads(tmp_path, shared):
    path = shared / "meshes/fluent/pro_species.cas"
    (tmp_path / "a.msh").write_bytes(path.read_bytes())
    mesh = read_mesh(tmp_path / "a.msh")
    expected = read_mesh(path)
    np.testing.assert_allclose(mesh.points, expected.points, rtol=1e-6)
    np.testing.assert_array_equal(mesh.cells.connectivity, expected.cells.connectivity)
    assert len(mesh.patches["VI-FUEL"].centres) == 10
