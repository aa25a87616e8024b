"""The sets that a CalculiX result takes from its deck, and the expansion of shells and beams."""

import subprocess

import numpy as np
import pytest

from gnocli import train
from gnocli.errors import GnoWarning, InputError
from gnocli.meshes.io.read import read_expanded_deck, read_mesh
from tests.meshes.io.formats.test_abaqus import format_nodes, format_rows
from tests.meshes.io.formats.test_frd import requires_ccx, write_frd
from tests.meshes.io.formats.test_meshio_formats import get_groups
from tests.studies import QUICK

TETRAHEDRON = """*NODE\n9,5,5,5\n4,0,0,0\n3,0,0,1\n2,0,1,0\n1,1,0,0
*ELEMENT,TYPE=C3D4,ELSET=ALL\n1,1,2,3,4\n*NSET,NSET=FIX\n1,9\n*SURFACE,NAME=PAD\n1,S3\n"""
# The nodes of each element of a 3 x 3 block of grid points
SHELLS = {
    "S3": [(0, 6, 8), (0, 8, 2)],
    "S4": [(0, 6, 8, 2)],
    "S6": [(0, 6, 8, 3, 7, 4), (0, 8, 2, 4, 5, 1)],
    "S8R": [(0, 6, 8, 2, 3, 7, 5, 1)],
}


def format_deck(shell_type="S4", beam_type="", shape="RECT", offset=0.0, force=1.0):
    """A curved strip with a fold and two thicknesses, which a curved beam may continue."""
    x, y = np.mgrid[:13, :3].reshape(2, -1) * 1.0
    deck = format_nodes(np.column_stack([x, y, 0.01 * x**2 + np.abs(x - 4) * (x < 4)]))
    elements = [np.add(nodes, 6 * block + 1) for block in range(4) for nodes in SHELLS[shell_type]]
    rows = [[20 - index, *nodes] for index, nodes in enumerate(elements)]
    for name, members, thickness in (("THIN", rows[:-1], 0.1), ("THICK", rows[-1:], 0.2)):
        deck += f"*ELEMENT,TYPE={shell_type},ELSET={name}\n{format_rows(members)}"
        deck += f"*SHELL SECTION,ELSET={name},MATERIAL=STEEL,OFFSET={offset}\n{thickness}\n"
    if beam_type:
        beams = "1,25,31\n2,31,37\n" if beam_type == "B31" else "1,25,28,31\n2,31,34,37\n"
        deck += f"*ELEMENT,TYPE={beam_type},ELSET=ARM\n{beams}"
        deck += f"*BEAM SECTION,ELSET=ARM,MATERIAL=STEEL,SECTION={shape},OFFSET2={offset}\n.2,.3\n0,1,.2\n"
    deck += "*NSET,NSET=FIX\n1,3\n*MATERIAL,NAME=STEEL\n*ELASTIC\n210000,.3\n*BOUNDARY\nFIX,1,6\n"
    return deck + f"*STEP\n*STATIC\n*CLOAD\n27,3,{force}\n*NODE FILE\nU\n*END STEP\n"


def solve_deck(path, text):
    path.write_text(text)
    subprocess.run(["ccx", path.stem], cwd=path.parent, capture_output=True, timeout=120, check=True)
    return path.with_suffix(".frd")


def test_sets_are_matched_by_id_and_surfaces_have_the_results(tmp_path):
    path = write_frd(tmp_path / "a.frd", [(1, 0, [1, 2, 3, 4], 5)])
    assert not read_mesh(path).groups
    (tmp_path / "a.inp").write_text(TETRAHEDRON)
    assert get_groups(read_mesh(path)) == {"FIX": [0], "ALL": [0, 1, 2, 3], "PAD": [1, 2, 3]}
    assert read_mesh(path, block="PAD").point_fields["NDTEMP"].tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3,0,0,1", "3,0,0,1.001"),
        ("1,1,2,3,4", "1,2,3,1,4"),
        ("1,1,2,3,4", "2,1,2,3,4"),
        ("C3D4", "S4"),
        ("*NODE", ""),
    ],
)
def test_a_deck_of_another_mesh_gives_no_groups(tmp_path, old, new):
    (tmp_path / "a.inp").write_text(TETRAHEDRON.replace(old, new))
    with pytest.warns(GnoWarning, match="a.inp does not give its mesh"):
        assert not read_mesh(write_frd(tmp_path / "a.frd", [(1, 0, [1, 2, 3, 4], 5)])).groups


@requires_ccx
@pytest.mark.parametrize(
    "options",
    [("S3",), ("S4", "B31"), ("S6", "B32", "CIRC"), ("S8R", "B32R", "RECT", 0.5)],
    ids=str,
)
def test_a_deck_expands_to_the_mesh_and_groups_of_its_result(tmp_path, options):
    expected = read_mesh(solve_deck(tmp_path / "a.inp", format_deck(*options)))
    mesh = read_expanded_deck(tmp_path / "a.inp")
    np.testing.assert_array_equal(mesh.cells.connectivity, expected.cells.connectivity)
    np.testing.assert_allclose(mesh.points, expected.points, atol=1e-4)
    assert get_groups(mesh) == get_groups(expected)
    assert np.abs(mesh.points[mesh.groups["FIX"], 0]).max() < 0.1


def test_a_deck_is_expanded_only_as_ccx_would(tmp_path):
    path = tmp_path / "a.inp"
    path.write_text(format_deck().replace("*NODE FILE", "*NODE FILE,OUTPUT=2D"))
    assert read_expanded_deck(path).dimension == 2
    path.write_text(format_deck("S8R", "B32R", "PIPE"))
    with pytest.raises(InputError, match="PIPE.*OUTPUT=2D"):
        read_expanded_deck(path)


@requires_ccx
def test_a_model_of_shell_results_predicts_from_a_deck(tmp_path):
    for force in range(1, 5):
        result_path = solve_deck(tmp_path / f"run_{force}.inp", format_deck(force=force))
    (tmp_path / "cases.csv").write_text("case,force\n" + "".join(f"run_{n},{n}\n" for n in range(1, 5)))
    recipe = "data: {cases: '*.frd', table: cases.csv, inputs: [force, FIX], outputs: [DISP]}\n"
    (tmp_path / "recipe.yaml").write_text(recipe)
    model = train(tmp_path / "recipe.yaml", QUICK, out=tmp_path / "out")
    expected, actual = (
        model.predict(path, force=2.5).point_data["DISP"] for path in (result_path, tmp_path / "run_4.inp")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
