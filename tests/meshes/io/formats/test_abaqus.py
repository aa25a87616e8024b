"""Abaqus and CalculiX decks."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh
from tests.meshes.io.formats.test_meshio_formats import POINTS, get_groups, read_from_text

ASSEMBLY = """*Part, name=Plate\n*Node\n1, 0., 0.\n2, 1., 0.\n3, 1., 1.\n4, 0., 1.
*Element, type=CPE4R\n1, 1, 2, 3, 4\n*End Part
*Assembly, name=Assembly\n*Instance, name=Plate-1, part=Plate\n{}*End Instance
*Node\n1, 5., 5., 0.\n*Nset, nset=Reference\n1,\n*Nset, nset=Fixed, instance=Plate-1\n1, 4\n*End Assembly
"""
DECK = "*NODE\n1,0,0\n2,1,0\n*ELEMENT,TYPE=T2D2\n1,1,2\n"
CUBE = np.concatenate([POINTS, POINTS + [0, 0, 1]])


def format_rows(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def format_nodes(points):
    return "*NODE\n" + format_rows([number, *point] for number, point in enumerate(points, 1))


def test_a_deck_with_includes_several_node_sections_and_sets_of_sets(tmp_path):
    (tmp_path / "nodes.msh").write_text("*NODE, NSET=Low\n10,0,0,0\n** a comment\n20,1,0,0\n")
    deck = """*include, input=nodes.msh\n*Node\n30,1,1,0\n40,0,1,0
*ELEMENT, TYPE=CAX3\n1,10,20,30\n*ELEMENT, TYPE=DC2D3, ELSET=Steel\n2,10,\n30,40\n*ELEMENT, TYPE=MASS\n3,10
*NSET, NSET=Held, GENERATE\n40,40\n*NSET, NSET=HELD\nlow\n*STEP\n*NODE FILE\nU\n*END STEP\n"""
    mesh = read_from_text(tmp_path, "a.inp", deck)
    assert mesh.points.tolist() == POINTS.tolist() and mesh.cells.connectivity.tolist() == [0, 1, 2, 0, 2, 3]
    assert get_groups(mesh) == {"Low": [0, 1], "Held": [0, 1, 3], "Steel": [0, 2, 3]}
    assert len(read_mesh(tmp_path / "a.inp", block="Low").points) == 2


def test_deck_syntax_and_the_node_order_of_beams(tmp_path):
    deck = """*NODE\n1,9,9,9\n2,5.D-1,,,0,0,1\n3,1\n4,0,1,0,\n*NODE\n1,0,0,0\n*TRANSFORM,NSET=A\n0,1,0,1,0,0
*ELEMENT, TYPE=B32,\n ELSET=Beam\n1,1,2,3\n*ELEMENT, TYPE=B31,\n2,1,3,4\n3,3,4,1\n4,4,1,2
*NSET, NSET=Ends, ELSET=beam\n*NSET, NSET=Sparse, GENERATE\n3,9\n"""
    mesh = read_from_text(tmp_path, "a.inp", deck)
    assert mesh.points.tolist() == [[0, 0, 0], [0.5, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert mesh.cells.connectivity.tolist() == [0, 2, 1, 0, 2, 2, 3, 3, 0]
    assert get_groups(mesh) == {"Ends": [0, 1, 2], "Sparse": [2, 3], "Beam": [0, 1, 2]}


@pytest.mark.parametrize("seed", range(3))
def test_an_instance_is_translated_and_then_rotated(tmp_path, seed):
    translation, start, axis = np.random.default_rng(seed).normal(size=(3, 3))
    placement = format_rows([translation, [*start, *(start + axis), np.degrees(np.linalg.norm(axis))]])
    mesh = read_from_text(tmp_path, "a.inp", ASSEMBLY.format(placement))
    expected = start + Rotation.from_rotvec(axis).apply(POINTS + translation - start)
    np.testing.assert_allclose(mesh.points, expected)
    assert get_groups(mesh) == {"Fixed": [0, 3]}


def test_each_instance_has_its_own_ids_and_set_names(tmp_path):
    second = "*End Instance\n*Instance, name=B, part=plate\n2., 0., 0.\n"
    sets = (
        "*Nset, nset=Fixed\nB.2, Plate-1.Set-1\n*Elset, elset=_S, internal, instance=B, generate\n1, 1, 1\n"
    )
    sets += '*Surface, type=ELEMENT, name="Load, right"\n_S, S2\n*End Assembly'
    deck = ASSEMBLY.replace("*End Part", "*Nset, nset=Set-1\n3\n*End Part")
    mesh = read_from_text(tmp_path, "a.inp", deck.format(second).replace("*End Assembly", sets))
    assert mesh.points[mesh.cells.connectivity].tolist() == [*POINTS.tolist(), *(POINTS + [2, 0, 0]).tolist()]
    expected = {"Plate-1.Set-1": [2], "B.Set-1": [6], "Fixed": [0, 2, 3, 5], "Load, right": [5, 6]}
    assert get_groups(mesh) == expected
    mesh = read_from_text(tmp_path, "a.inp", deck.format("").replace("Fixed", "Set-1"))
    assert get_groups(mesh) == {"Plate-1.Set-1": [2], "Set-1": [0, 3]}


def test_local_systems_apply_until_the_next_system(tmp_path):
    (tmp_path / "nodes.txt").write_text("** cylindrical\n4, 2., 90., 1.\n")
    deck = "*SYSTEM\n1,2,3\n*NODE\n1,1\n*SYSTEM\n0,0,1,0,5,9\n*NODE\n2,1,2\n"
    deck += "*SYSTEM\n0,0,0,0,0,1\n1,0,1\n*NODE\n3,1,2,3\n"
    deck += "*SYSTEM\n*NODE, SYSTEM=C, INPUT=nodes.txt\n*ELEMENT, TYPE=C3D4\n1,1,2,3,4\n"
    expected = [[2, 2, 3], [-2, 1, 1], [2, 3, 1], [0, 2, 1]]
    np.testing.assert_allclose(read_from_text(tmp_path, "a.inp", deck).points, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("type_name", "node_count", "faces"),
    [
        ("C3D8R", 8, {"S1": "1 2 3 4", "S2": "5 6 7 8", "S3": "1 2 5 6", "S6": "1 4 5 8"}),
        ("C3D20", 20, {"S4": "2 3 6 7 10 14 18 19", "S5": "3 4 7 8 11 15 19 20"}),
        ("C3D10", 10, {"S1": "1 2 3 5 6 7", "S2": "1 2 4 5 8 9", "S3": "2 3 4 6 9 10"}),
        ("C3D15", 15, {"S2": "4 5 6 10 11 12", "S5": "1 3 4 6 9 12 13 15"}),
        ("CPS8", 8, {"S1": "1 2 5", "S4": "1 4 8"}),
        ("S4R", 4, {"SPOS": "1 2 3 4", "S1": "1 2 3 4", "E2": "2 3", "S3": "1 2"}),
    ],
)
def test_a_surface_has_the_nodes_of_its_faces(tmp_path, type_name, node_count, faces):
    deck = format_nodes(np.random.default_rng(0).random((node_count, 3)))
    deck += f"*ELEMENT, TYPE={type_name}\n" + format_rows([[7, *range(1, node_count + 1)]])
    deck += "".join(f"*SURFACE, NAME={label}\n7, {label}\n" for label in faces)
    expected = {label: [int(word) - 1 for word in text.split()] for label, text in faces.items()}
    assert get_groups(read_from_text(tmp_path, "a.inp", deck)) == expected


def test_free_nodal_combined_and_analytical_surfaces(tmp_path):
    deck = format_nodes([*CUBE, *(POINTS + [0, 0, 2])])
    deck += "*ELEMENT, TYPE=C3D8, ELSET=Low\n1,1,2,3,4,5,6,7,8\n*ELEMENT, TYPE=C3D8R\n2,5,6,7,8,9,10,11,12\n"
    deck += "*SURFACE, NAME=Low\nLow,\n*SURFACE, NAME=Tip, TYPE=NODE\n12, 1.\n*SURFACE, NAME=Base\n1, S1\n"
    deck += (
        "*SURFACE, NAME=Both, COMBINE=UNION\nTip, Base\n*SURFACE, NAME=Die, TYPE=SEGMENTS\nSTART, 0., 0.\n"
    )
    mesh = read_from_text(tmp_path, "a.inp", deck)
    assert sorted(mesh.groups) == ["Base", "Both", "Low", "Low_surface", "Tip"]
    assert mesh.groups["Both"].tolist() == [0, 1, 2, 3, 11]
    assert sorted(mesh.patches["Low_surface"].centres[:, 2]) == [0, 0.5, 0.5, 0.5, 0.5]
    assert read_mesh(tmp_path / "a.inp", block="Base").cells.types.tolist() == [9]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DECK + "*ELEMENT,TYPE=U1\n2,1,2\n", "type U1"),
        (DECK + "*ELEMENT,TYPE=CPS3\n2,1,2\n", "element 2 .* 3 nodes"),
        (DECK + "*NODE\n3,1.x,2\n", "not a number"),
        (DECK + "*NODE\n3,<length>\n", "PARAMETER"),
        (DECK.replace("*NODE", "*NODE,SYSTEM=S"), "SYSTEM=S"),
        (DECK + "*IMPERFECTION,FILE=modes\n", "IMPERFECTION"),
        (ASSEMBLY.partition("*End Instance")[0].format(""), "ends inside"),
        (ASSEMBLY.format("").replace("part=Plate", "part=Other"), "undefined"),
    ],
)
def test_unsupported_and_damaged_decks_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"a.inp.*{cause}"):
        read_from_text(tmp_path, "a.inp", text)
