"""The data sections of Gmsh files."""

import shutil
import subprocess

import meshio
import numpy as np
import pytest
from vtkmodules.vtkCommonDataModel import vtkBiQuadraticQuadraticWedge

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh

MESH = """$MeshFormat\n2.2 0 8\n$EndMeshFormat
$Nodes\n4\n30 0 0 0\n10 1 0 0\n20 1 1 0\n5 0 1 0\n$EndNodes
$Elements\n3\n9 1 0 30 10\n7 2 0 30 10 20\n8 2 0 30 20 5\n$EndElements
"""
PRISMS = """Point(1)={0,0,0}; Extrude{1,0,0}{Point{1};} Extrude{0,1,0}{Curve{1};}
Extrude{0,0,1}{Surface{5}; Layers{2}; Recombine;}
Mesh.MeshSizeMin=.5; Mesh.MeshSizeMax=.5; Mesh.ElementOrder=2; Mesh 3; Save "a.msh";
"""


def format_view(section, name, rows, step=0, time=0):
    return f'${section}\n1\n"{name}"\n1\n{time}\n3\n{step}\n1\n{len(rows)}\n' + "\n".join(
        [*rows, f"$End{section}\n"]
    )


def write_msh(directory, *sections):
    (directory / "a.msh").write_text("".join(sections))
    return directory / "a.msh"


def test_values_follow_their_tags_and_omitted_ones_are_nan(tmp_path):
    path = write_msh(
        tmp_path,
        MESH,
        format_view("NodeData", "T", ["5 1", "10 2", "20 3", "30 4"]),
        format_view("ElementData", "q", ["8 1", "7 2"]),
        MESH,
        format_view("NodeData", "partitioned", ["5 1"]),
        format_view("NodeData", "partitioned", ["10 2"]),
        format_view("ElementNodeData", "S", ["8 3 1 2 6", "9 2 0 1"]),
    )
    mesh = read_mesh(path)
    assert mesh.point_fields["T"].tolist() == [4, 2, 3, 1]
    np.testing.assert_array_equal(mesh.point_fields["partitioned"], [np.nan, 2, np.nan, 1])
    np.testing.assert_array_equal(mesh.cell_fields["q"], [np.nan, 2, 1])
    np.testing.assert_array_equal(mesh.cell_fields["S"], [0.5, np.nan, 3])


def test_steps_with_equal_times_are_modes(tmp_path):
    path = write_msh(tmp_path, MESH, *(format_view("NodeData", "U", [f"30 {n}"], n, 50) for n in (0, 1)))
    assert open_file(path).modes == [50, 50]
    assert [read_mesh(path, mode=mode).point_fields["U"][0] for mode in (1, 2)] == [0, 1]


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        (MESH.replace("1 1 0", "2 2 0"), "several different .Nodes"),
        (format_view("NodeData", "T", ["5 1"]) + format_view("NodeData", "T", ["5 2"]), "two views"),
        (format_view("ElementNodeData", "S", ["8 6 1 2 3 4 5 6"]), "interpolation"),
        ("$PartitionedEntities\n", "PartitionedEntities"),
    ],
)
def test_unsupported_sections_are_refused_by_name(tmp_path, sections, cause):
    with pytest.raises(InputError, match=f"a.msh: .*{cause}") as error:
        read_mesh(write_msh(tmp_path, MESH, sections))
    assert "damaged" not in str(error.value)


@pytest.mark.skipif(not shutil.which("gmsh"), reason="Gmsh is not installed")
@pytest.mark.parametrize(("version", "binary"), [(2.2, 0), (2.2, 1), (4.0, 0), (4.1, 0), (4.1, 1)])
def test_node_order_and_element_tags_in_the_output_of_gmsh(tmp_path, version, binary):
    (tmp_path / "a.geo").write_text(f"Mesh.MshFileVersion={version}; Mesh.Binary={binary};\n{PRISMS}")
    subprocess.run(["gmsh", "a.geo", "-"], cwd=tmp_path, capture_output=True, timeout=120, check=True)
    cell_count = len(read_mesh(tmp_path / "a.msh").cells)
    tags = np.arange(cell_count, 0, -1)
    view = format_view("ElementData", "tag", [f"{tag} {tag}" for tag in tags]).encode()
    if binary:
        header = b"".join(view.splitlines(keepends=True)[:9])
        view = header + np.rec.fromarrays([tags, tags], formats="i4,f8").tobytes() + b"\n$EndElementData\n"
    with (tmp_path / "a.msh").open("ab") as file:
        file.write(view)
    mesh = read_mesh(tmp_path / "a.msh")
    assert mesh.cell_fields["tag"].tolist() == list(range(1, cell_count + 1))
    wedge = vtkBiQuadraticQuadraticWedge()
    parameters = np.c_[np.reshape(wedge.GetParametricCoords(), (18, 3)), np.ones(18)]
    points = mesh.points[mesh.cells.connectivity[-18:]]
    np.testing.assert_allclose(parameters @ np.linalg.lstsq(parameters, points)[0], points, atol=1e-9)


@pytest.mark.parametrize("version", ["2.2", "4.0", "4.1"])
def test_data_written_by_meshio(tmp_path, version):
    cells = [("triangle", [[0, 1, 2], [0, 2, 3]])]
    meshio_mesh = meshio.Mesh(np.eye(4, 3), cells, {"T": np.arange(4.0)}, {"q": [np.array([5.0, 6.0])]})
    meshio.gmsh.write(tmp_path / "a.msh", meshio_mesh, version, binary=True)
    mesh = read_mesh(tmp_path / "a.msh")
    assert mesh.point_fields["T"].tolist() == [0, 1, 2, 3]
    assert mesh.cell_fields["q"].tolist() == [5, 6]
