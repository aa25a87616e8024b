import numpy as np
import pytest
import pyvista

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh
from gnocli.meshes.io.vtk_conversion import convert_to_vtk
from tests.meshes.io.formats.ansys_files import (
    HEX20,
    HEX_EDGES,
    format_component,
    format_elements,
    format_nodes,
)

BRICK = list(range(1, 21))
CUBE = "/PREP7\nET,1,186\n" + format_nodes(HEX20) + format_elements([(1, BRICK)])


def read_text(directory, text, **options):
    (directory / "a.cdb").write_text(text, newline="")
    return read_mesh(directory / "a.cdb", **options)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_block_and_component_is_read(tmp_path, newline):
    text = "ETBLOCK,2,2\n(2i9,19a9)\n        1      186\n        2      174\n       -1\net,3,SHELL181\n"
    text += format_nodes(HEX20) + format_nodes([[-0.25, 1e-120, 3e5], [9, 9, 9]], 21)
    text += format_elements([(1, BRICK), (2, [1, 2, 3, 4])]) + format_elements([(3, [1, 2, 21, 21])], 3)
    text += format_component("Base", "NODE", [1, -4, 9, 22]) + format_component("SKIN", "ELEM", [2, -3])
    mesh = read_text(tmp_path, text.replace("\n", newline))
    assert mesh.cells.types.tolist() == [25, 5]
    np.testing.assert_allclose(mesh.points, [*HEX20, [-0.25, 1e-120, 3e5]], rtol=1e-15)
    assert {name: indices.tolist() for name, indices in mesh.groups.items()} == {
        "BASE": [0, 1, 2, 3, 8],
        "SKIN": [0, 1, 20],
    }


def test_mechanical_node_format_and_contact_block(tmp_path):
    nodes = "".join(f"{i + 1:9d}{x:20.9E}{y:20.9E}{z:20.9E}\n" for i, (x, y, z) in enumerate(HEX20 * 12.5))
    text = f"nblock,3,,20\n(1i9,3e20.9e3)\n{nodes}-1\net,1,186\n" + format_elements([(1, BRICK)]).lower()
    text += "*set,tid,4\net,tid,174\nkeyo,tid,1,0\neblock,10,,,1\n(15i9)\n        2        4        4\n-1\n"
    mesh = read_text(tmp_path, text)
    assert mesh.cells.types.tolist() == [25]
    np.testing.assert_array_equal(mesh.points, HEX20 * 12.5)


@pytest.mark.parametrize(
    ("corners", "cell_types", "volume"),
    [
        ("01234567", (12, 25), 1),
        ("01224566", (13, 26), 1 / 2),
        ("01234444", (14, 27), 1 / 3),
        ("01224444", (10, 24), 1 / 6),
    ],
)
@pytest.mark.parametrize("is_quadratic", [False, True])
def test_degenerate_bricks_keep_their_volume(tmp_path, corners, cell_types, volume, is_quadratic):
    points = HEX20[list(map(int, corners))]
    points, nodes = np.unique([*points, *points[HEX_EDGES].mean(axis=1)], axis=0, return_inverse=True)
    elements = format_elements([(1, (nodes[: 20 if is_quadratic else 8] + 1).tolist())])
    mesh = read_text(tmp_path, f"ET,1,{185 + is_quadratic}\n" + format_nodes(points) + elements)
    assert mesh.cells.types.tolist() == [cell_types[is_quadratic]]
    assert pyvista.wrap(convert_to_vtk(mesh)).volume == pytest.approx(volume)


def test_dropped_midside_nodes_are_added_to_the_mesh_and_its_groups(tmp_path):
    nodes = [0 if node == 9 else node for node in BRICK[:18]]
    text = "ET,1,186\n" + format_nodes(HEX20) + format_elements([(1, nodes)])
    mesh = read_text(tmp_path, text + format_component("EDGE", "NODE", [1, 2]))
    np.testing.assert_array_equal(mesh.points[mesh.cells.connectivity], HEX20)
    assert mesh.points[mesh.groups["EDGE"], 0].tolist() == [0, 1, 0.5]


@pytest.mark.parametrize(
    ("definition", "nodes", "cell_type"),
    [
        ("ET,1,188", [1, 2, 5], 3),
        ("ET,1,189", [1, 2, 9, 5], 21),
        ("ET,1,183\nKEYOP,1,1,1", [1, 2, 3, 9, 10, 11], 22),
        ("ET,1,281", [1, 2, 3, 3, 9, 10, 3, 11], 22),
        ("ET,1,200,6", [1, 2, 3, 4], 9),
        ("ET,1,187", [1, 2, 4, 5], 10),
    ],
)
def test_element_shapes(tmp_path, definition, nodes, cell_type):
    mesh = read_text(tmp_path, f"{definition}\n" + format_nodes(HEX20) + format_elements([(1, nodes)]))
    assert mesh.cells.types.tolist() == [cell_type]
    assert len(mesh.points) == len(mesh.cells.connectivity)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ET,1,186", "ET,1,272", "element 272"),
        ("ET,1,186", "ET,2,186", "element type 1"),
        ("ET,1,186", "ET,1,174", "no solid, shell"),
        ("19,SOLID", "19,COMPACT", "CDWRITE"),
        ("19,SOLID", "19,", "without the key SOLID"),
        ("1.0000000000000E+00", "1.00000x0000000E+00", "does not match"),
    ],
)
def test_unsupported_archives_are_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, CUBE.replace(old, new))


def test_truncated_archive_is_refused(tmp_path):
    for length in range(1, len(CUBE) - 2, 23):
        with pytest.raises(InputError, match="a.cdb"):
            read_text(tmp_path, CUBE[:length])
