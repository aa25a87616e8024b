"""Formats that meshio parses, and MED files, on small handwritten or generated meshes."""

import h5py
import meshio
import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh, read_series

POINTS = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
TRIANGLES = [("triangle", np.array([[0, 1, 2], [0, 2, 3]], np.int32))]

GMSH = """$MeshFormat\n2.2 0 8\n$EndMeshFormat
$PhysicalNames\n3\n1 1 "left side"\n2 1 "plate"\n2 2 "upper"\n$EndPhysicalNames
$Nodes\n4\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\n$EndNodes
$Elements\n5\n1 1 2 1 1 1 4\n2 1 2 9 2 2 3\n3 2 2 1 1 1 2 3\n4 2 2 1 1 1 3 4\n5 2 2 2 1 1 3 4\n$EndElements
"""
SU2 = """NDIME= 2\nNELEM= 2\n5 0 1 2 0\n5 0 2 3 1\nNPOIN= 4\n0 0 0\n1 0 1\n1 1 2\n0 1 3
NMARK= 2\nMARKER_TAG= inlet\nMARKER_ELEMS= 1\n3 3 0\nMARKER_TAG= wall\nMARKER_ELEMS= 2\n3 0 1\n3 2 3
"""


def read_from_text(directory, name, text, **options):
    (directory / name).write_text(text)
    return read_mesh(directory / name, **options)


def get_groups(mesh):
    return {name: rows.tolist() for name, rows in mesh.groups.items()}


def test_gmsh_groups_and_a_cell_stored_for_two_of_them(tmp_path):
    mesh = read_from_text(tmp_path, "a.msh", GMSH)
    assert mesh.cells.types.tolist() == [3, 3, 5, 5]
    assert get_groups(mesh) == {
        "left side": [0, 3],
        "curve_9": [1, 2],
        "plate": [0, 1, 2, 3],
        "upper": [0, 2, 3],
    }
    upper = read_mesh(tmp_path / "a.msh", block="upper")
    assert upper.points.tolist() == POINTS[[0, 2, 3]].tolist() and upper.cells.connectivity.tolist() == [
        0,
        1,
        2,
    ]


def test_gmsh_time_steps(tmp_path):
    step = '$NodeData\n1\n"T"\n1\n{0}\n3\n0\n1\n4\n1 {0}\n2 0\n3 0\n4 0\n$EndNodeData\n'
    assert read_from_text(tmp_path, "a.msh", GMSH + step.format(0.5) + step.format(2)).time == 2
    assert [mesh.point_fields["T"][0] for mesh in read_series(tmp_path / "a.msh")] == [0.5, 2]


def test_gmsh_4_with_elements_in_no_group(tmp_path):
    text = """$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n1 5 "edge"\n$EndPhysicalNames
$Entities\n0 1 1 0\n1 0 0 0 1 0 0 1 5 0\n1 0 0 0 1 1 0 0 0\n$EndEntities
$Nodes\n1 3 1 3\n2 1 0 3\n1\n2\n3\n0 0 0\n1 0 0\n0 1 0\n$EndNodes
$Elements\n2 2 1 2\n1 1 1 1\n1 1 2\n2 1 2 1\n2 1 2 3\n$EndElements\n"""
    assert get_groups(read_from_text(tmp_path, "a.msh", text)) == {"edge": [0, 1]}


def test_su2_markers_keep_their_names(tmp_path, capfd):
    assert get_groups(read_from_text(tmp_path, "a.su2", SU2)) == {"inlet": [0, 3], "wall": [0, 1, 2, 3]}
    assert read_mesh(tmp_path / "a.su2", block="wall").cells.connectivity.tolist() == [0, 1, 2, 3]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "text"), [("a.su2", SU2), ("a.msh", GMSH)])
def test_a_file_truncated_after_any_line_is_refused(tmp_path, name, text):
    lines = text.splitlines(keepends=True)
    for count in range(len(lines)):
        with pytest.raises(InputError, match=name):
            read_from_text(tmp_path, name, "".join(lines[:count]))


def test_med_groups_time_steps_and_fields_on_some_cells(tmp_path):
    meshio_mesh = meshio.Mesh(POINTS, [("line", [[0, 3]]), *TRIANGLES], {"T": np.arange(4.0)})
    meshio_mesh.cell_data = {"cell_tags": [np.array([-1]), np.array([0, 0])], "S": [np.ones(1), np.ones(2)]}
    meshio_mesh.cell_tags = {-1: ["left"]}
    meshio_mesh.write(tmp_path / "a.rmed", "med")
    with h5py.File(tmp_path / "a.rmed", "a") as file:
        (key,) = file["CHA/T"]
        file["CHA/T"].copy(key, "9")
        file["CHA/T/9"].attrs["PDT"] = 3.0
        file["CHA/T/9/NOE/MED_NO_PROFILE_INTERNAL/CO"][:] = 7
        del file[f"CHA/S/{key}/MAI.SE2"]
    mesh = read_mesh(tmp_path / "a.rmed")
    assert open_file(tmp_path / "a.rmed").times == [0, 3] and mesh.point_fields["T"].tolist() == [7] * 4
    assert get_groups(mesh) == {"left": [0, 3]}
    np.testing.assert_array_equal(mesh.cell_fields["S"], [np.nan, 1, 1])


def test_an_obj_file_with_colours_and_fewer_normals_than_points(tmp_path):
    mesh = read_from_text(
        tmp_path, "a.obj", "v 0 0 0 1 1 1\nv 1 0 0 1 1 1\nv 1 1 0 1 1 1\nvn 0 0 1\nf 1//1 2//1 3//1\n"
    )
    assert mesh.points.tolist() == POINTS[:3].tolist() and not mesh.point_fields


@pytest.mark.parametrize(
    "suffix", ["mesh", "meshb", "vol", "tec", "post", "off", "avs", "mdpa", "xml", "ply"]
)
def test_other_formats_are_read_and_truncation_is_refused(tmp_path, suffix):
    has_fields = suffix in ("tec", "avs", "ply")
    path = tmp_path / f"a.{suffix}"
    meshio.Mesh(POINTS, TRIANGLES, {"T": np.arange(4.0)} if has_fields else {}).write(path)
    mesh = read_mesh(path)
    assert mesh.points.tolist() == POINTS.tolist() and mesh.cells.connectivity.tolist() == [0, 1, 2, 0, 2, 3]
    assert not has_fields or mesh.point_fields["T"].tolist() == [0, 1, 2, 3]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(InputError, match=path.name):
        read_mesh(path)


KRATOS = "Begin Nodes\n1 0 0 0\n2 1 0 0\n3 1 1 0\n{} 0 1 0\nEnd Nodes\nBegin {}\n1 0 1 2 3 4\nEnd Elements\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.su2", SU2 * 2, "2 zones"),
        ("a.su2", SU2.replace("5 0 1 2 0", "22 0 1 2 0 1 2"), "type 22"),
        ("a.mesh", "MeshVersionFormatted 2\nDimension 3\nTetrahedraP2\n0\n", "TetrahedraP2"),
        ("a.post", "$COOR\n1 0 0 0\n$COOR CYL\n2 1 0 0\n$END\n", "COOR CYL"),
        ("a.post", "$COOR\n1 0 0 0\n$END\n$RESULTS NAME=A\n", "RESULTS"),
        ("a.mdpa", KRATOS.format(9, "Elements Element2D4N"), "renumber"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -3 -2 -1\n", "negative"),
        ("a.off", "OFF\n4 1 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n4 0 1 2 3\n", "triangular"),
    ],
)
def test_unsupported_features_are_refused_by_name(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}") as error:
        read_from_text(tmp_path, name, text)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize(
    ("element", "cell_type"), [("Element2D4N", 9), ("ShellThin3D4N", 9), ("Element3D4N", 10)]
)
def test_kratos_cell_types_follow_the_element_name(tmp_path, element, cell_type):
    mesh = read_from_text(tmp_path, "a.mdpa", KRATOS.format(4, f"Elements {element}"))
    assert mesh.cells.types.tolist() == [cell_type]


def test_kratos_data_blocks_are_fields(tmp_path):
    text = KRATOS.format(4, "Elements Element2D4N").replace("\n1 0 1 2 3 4", "\n9 0 1 2 3 4\n7 0 4 3 2 1")
    text += "Begin NodalData T // kelvin\n2 1 300\n4 0 -1e2\nEnd NodalData\n"
    text += "Begin ElementalData AXIS\n7 [3] (1, 2,3)\nEnd ElementalData\n"
    mesh = read_from_text(tmp_path, "a.mdpa", text)
    np.testing.assert_array_equal(mesh.point_fields["T"], [np.nan, 300, np.nan, -100])
    np.testing.assert_array_equal(mesh.cell_fields["AXIS"], [[np.nan] * 3, [1, 2, 3]])
    with pytest.raises(InputError, match="ends early"):
        read_from_text(tmp_path, "a.mdpa", text.removesuffix("End ElementalData\n"))


def test_flac3d_groups_in_a_mesh_of_several_cell_types(tmp_path):
    text = "".join(f"G {number} {number} {number**2} {number**3}\n" for number in range(1, 9))
    text += 'Z P5 1 1 2 3 4 5\nZ T4 2 1 2 3 6\nZ T4 3 5 6 7 8\nZGROUP "rock" SLOT 1\n2\n'
    assert get_groups(read_from_text(tmp_path, "a.f3grid", text)) == {"zone:rock:1": [0, 1, 2, 5]}


def test_dolfin_facet_functions_are_not_cell_fields(tmp_path):
    meshio.Mesh(POINTS, TRIANGLES).write(tmp_path / "a.xml")
    for name, count in (("region", 2), ("facets", 5)):
        entities = "".join(f'<entity index="{index}" value="1"/>' for index in range(count))
        function = f'<mesh_function type="uint" size="{count}">{entities}</mesh_function>'
        (tmp_path / f"a_{name}.xml").write_text(f"<dolfin>{function}</dolfin>")
    assert list(read_mesh(tmp_path / "a.xml").cell_fields) == ["region"]
