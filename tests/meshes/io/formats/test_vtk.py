"""VTK's single files and collections."""

import numpy as np
import pytest
import pyvista as pv
from vtkmodules.vtkIOHDF import vtkHDFWriter

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh
from tests.meshes.io.builders import create_box, format_vtu, write_pvd


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.vtu", {"compression": "lz4"}),
        ("a.vtu", {"binary": False}),
        ("a.vtk", {"binary": False}),
        ("a.vtk", {}),
        ("a.vti", {}),
        ("a.vtr", {}),
        ("a.vts", {}),
    ],
)
def test_vtk_suffix_is_case_insensitive_and_truncation_is_refused(tmp_path, capfd, name, options):
    image = pv.ImageData(dimensions=(4, 3, 2), origin=(1e6 + 0.01, 0, 0))
    image.point_data["p"] = np.linspace(0, 1, 24)
    image.cell_data["u"] = np.linspace(1, 2, 18).reshape(6, 3)
    converters = {"i": image.copy, "r": image.cast_to_rectilinear_grid, "s": image.cast_to_structured_grid}
    converters.get(name[-1], image.cast_to_unstructured_grid)().save(tmp_path / name, **options)
    path = (tmp_path / name).rename(tmp_path / name.upper())
    mesh = read_mesh(path)
    np.testing.assert_allclose(mesh.points, image.points, atol=1e-3, rtol=0)
    np.testing.assert_allclose(mesh.point_fields["p"], image["p"])
    np.testing.assert_allclose(mesh.cell_fields["u"], image["u"])
    assert (len(mesh.cells), mesh.time, mesh.partitions, open_file(path).times) == (6, None, None, [])
    content = path.read_bytes()
    for fraction in (0, 0.05, 0.2, 0.5, 0.7, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(InputError, match=path.name):
            read_mesh(path)
    assert capfd.readouterr() == ("", "")


def test_a_legacy_file_keeps_every_array_and_needs_no_final_newline(tmp_path):
    arrays = "".join(f"\nSCALARS {name} float\nLOOKUP_TABLE default\n1 2 3" for name in "ab")
    head = "# vtk DataFile Version 2.0\nx\nASCII\nDATASET POLYDATA\nPOINTS 3 float\n0 0 0 1 0 0 0 1 0\n"
    (tmp_path / "a.vtk").write_text(f"{head}POLYGONS 1 4\n3 0 1 2\nPOINT_DATA 3{arrays}")
    fields = read_mesh(tmp_path / "a.vtk").point_fields
    assert {name: values.tolist() for name, values in fields.items()} == {"a": [1, 2, 3], "b": [1, 2, 3]}


def test_vtkhdf_point_fields_are_read(tmp_path):
    writer = vtkHDFWriter()
    writer.SetInputData(create_box(2))
    writer.SetFileName(str(tmp_path / "a.vtkhdf"))
    writer.Write()
    assert read_mesh(tmp_path / "a.vtkhdf").point_fields["p"].mean() == 3


def test_every_piece_of_a_vtu_is_read_and_numbered(tmp_path):
    (tmp_path / "a.vtu").write_text(format_vtu("0 1 2", "0 2 1"))
    mesh = read_mesh(tmp_path / "a.vtu")
    assert mesh.cells.connectivity.tolist() == [0, 1, 2, 3, 5, 4]
    assert mesh.partitions.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("nodes", ["0 1 3", "0 1 -1", "0 1"])
def test_invalid_connectivity_is_refused(tmp_path, nodes):
    (tmp_path / "a.vtu").write_text(format_vtu(nodes))
    with pytest.raises(InputError, match="a.vtu: cannot be read"):
        read_mesh(tmp_path / "a.vtu")


def test_partitions_keep_their_ghost_cells_and_a_missing_one_is_named(tmp_path):
    left = create_box()
    right = create_box(origin=(1, 0, 0))
    right.cell_data["vtkGhostType"] = np.tile(np.uint8([1, 0]), 4)
    left.save(tmp_path / "a_0.vtu")
    right.save(tmp_path / "a_1.vtu")
    pieces = '<Piece Source="a_0.vtu"/><Piece Source="a_1.vtu"/>'
    (tmp_path / "a.pvtu").write_text(f"<VTKFile><PUnstructuredGrid>{pieces}</PUnstructuredGrid></VTKFile>")
    mesh = read_mesh(tmp_path / "a.pvtu")
    assert np.bincount(mesh.partitions).tolist() == [27, 27]
    assert mesh.cell_fields["vtkGhostType"].tolist() == [0] * 8 + [1, 0] * 4
    (tmp_path / "a_1.vtu").unlink()
    with pytest.raises(InputError, match=r"a.pvtu: lists .*a_1.vtu: no such file"):
        read_mesh(tmp_path / "a.pvtu")


def test_vtu_signed_nan_and_pieces_with_different_fields(tmp_path):
    field = '<PointData><DataArray type="Float32" Name="f" format="ascii">1 -nan 3</DataArray></PointData>'
    field += "<Points>"
    (tmp_path / "a.vtu").write_text(format_vtu("0 1 2").replace("<Points>", field))
    np.testing.assert_array_equal(read_mesh(tmp_path / "a.vtu").point_fields["f"], [1, np.nan, 3])
    (tmp_path / "a.vtu").write_text(format_vtu("0 1 2", "0 2 1").replace("<Points>", field, 1))
    with pytest.raises(InputError, match="only some of its pieces have the field f"):
        read_mesh(tmp_path / "a.vtu")


def test_a_collection_does_not_drop_the_steps_of_a_member(tmp_path):
    create_box().save(tmp_path / "a.vtu")
    write_pvd(tmp_path, [(1, "a.vtu"), (2, "a.vtu")]).rename(tmp_path / "inner.pvd")
    with pytest.raises(InputError, match="inner.pvd, which holds several steps"):
        read_mesh(write_pvd(tmp_path, [(0, "inner.pvd")]))


@pytest.mark.parametrize("dtype", ["Float32", "Float64"])
@pytest.mark.parametrize("text", ["1 -inf 3", "1 2 inf", "1 2 nan", "-Infinity -NaN -inf"])
def test_non_finite_values_in_an_ascii_vtu(tmp_path, dtype, text):
    field = (
        f'<PointData><DataArray type="{dtype}" Name="p inf 1" format="ascii">{text}</DataArray></PointData>'
    )
    (tmp_path / "a.vtu").write_text(format_vtu("0 1 2").replace("<Points>", field + "<Points>"))
    values = read_mesh(tmp_path / "a.vtu").point_fields["p inf 1"]
    np.testing.assert_array_equal(values, np.array(text.split(), float))
    assert values.dtype == dtype.lower()
