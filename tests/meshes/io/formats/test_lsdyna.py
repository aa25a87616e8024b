"""d3plot families, written here word by word, and keyword decks."""

import numpy as np
import pytest
import pyvista as pv

from gnocli.errors import GnoWarning, InputError, UnsolvedCaseError
from gnocli.meshes.io.discovery import find_cases, get_case_names
from gnocli.meshes.io.read import read_mesh, read_series

CUBE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
POINTS = np.r_[CUBE, [[2, 0, 0], [2, 1, 0]]].astype(float)
WORD_INDICES = {"NDIM": 15, "NUMNP": 16, "IU": 20, "IV": 21, "NEL8": 23, "NV3D": 27, "NEL2": 28, "NV1D": 30}
WORD_INDICES |= {"NEL4": 31, "NV2D": 33, "NEIPH": 34, "MAXINT": 36, "NARBS": 39, "IOSHL1": 43, "IOSHL2": 44}
WORD_INDICES |= {"IOSHL4": 46, "NCFDV1": 48, "NADAPT": 50, "NMMAT": 51}
STRESS = np.array([1.0, 2, 3, 4, 5, 6])
VON_MISES = 234**0.5
DECK = """*KEYWORD
*INCLUDE
mesh/nodes.k
*PARAMETER
R gauge          2.5
*SECTION_SHELL_TITLE
sheet
3,2
    &GAUGE
*PART
block
         7
$ a comment between cards

         9         3
*element_solid
     101       7
      11      12      13      14      15      16      17      18
*ELEMENT_BEAM
301,9,19,20,11
*ELEMENT_SHELL_THICKNESS
     201       9      12      19      20      13
             1.5             1.5             1.5             1.5
     202       9      12      19      16

*SET_NODE_LIST_TITLE
fixed
         1
        11        14         0
*SET_SHELL_LIST_GENERATE
4
202,9999999
*SET_PART
5
7
*END
*NODE
99,0,0,0
"""


def write_deck(directory, text=DECK, points=POINTS):
    (directory / "mesh").mkdir(exist_ok=True)
    cards = "".join(f"{k + 11:8d}{x:16.9E}{y:16.9E}{z:16.9E}\r\n" for k, (x, y, z) in enumerate(points))
    (directory / "mesh/nodes.k").write_text(f"*NODE\r\n{cards}*END\r\n")
    (directory / "main.k").write_text(text)
    return directory / "main.k"


def write_family(path, code="<f4", eroded_from=9, has_rigid_shells=False, **control):
    """Write the model of DECK in 3 states. The values of state k are k times those of state 1."""

    def pack_integers(*arrays):
        return np.concatenate([np.ravel(array) for array in arrays]).astype(code.replace("f", "i")).tobytes()

    def pack_reals(*arrays):
        return np.concatenate([np.ravel(array) for array in arrays]).astype(code).tobytes()

    words = np.zeros(64, int)
    words[11] = 1
    defaults = {
        "NDIM": 4 + has_rigid_shells,
        "NUMNP": 10,
        "IU": 1,
        "IV": 1,
        "NEL8": 1,
        "NV3D": 13,
        "NEL2": 1,
        "NV1D": 6,
        "NEL4": 2,
    }
    defaults |= {
        "NV2D": 37,
        "NEIPH": 6,
        "MAXINT": -10003,
        "NARBS": 36,
        "IOSHL1": 1000,
        "IOSHL2": 1000,
        "IOSHL4": 1000,
        "NMMAT": 2,
    }
    for name, value in (defaults | control).items():
        words[WORD_INDICES[name]] = value
    data = pack_integers(words, [2, 2, 1, 20] * has_rigid_shells) + pack_reals(POINTS)
    data += pack_integers(range(1, 9), 1, [9, 10, 1, 0, 0, 2], [2, 9, 10, 3, 2], [2, 9, 6, 6, 2])
    data += pack_integers([-1, 0, 0, 0, 0, 10], [0] * 10, range(11, 21), [101, 301, 201, 202], [7, 9] * 3)
    data += pack_reals(-999999) + pack_integers([90001, 1, 7]) + b"block".ljust(72) + pack_reals(-999999)
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(data + bytes(64))
    layers = [np.r_[factor * STRESS, abs(factor) / 10] for factor in (0.5, -1, 2)]
    shell = np.r_[*layers, 1.5, 0, 0, STRESS / 100, STRESS / 50, 0]
    for k in range(3):
        is_intact = k < eroded_from
        values = np.r_[STRESS, 0.3, STRESS / 10, range(6), *[shell] * (0 if has_rigid_shells else 2)]
        flags = [is_intact, 2, 2, 2]
        state = pack_reals(k / 10, POINTS * (1 + k), POINTS * -k, values * k, flags, -999999)
        path.with_name(f"{path.name}{k + 1:02d}").write_bytes(state + bytes(64))
    return path


@pytest.mark.parametrize("code", ["<f4", "<f8", ">f4"])
def test_state_has_named_fields_on_the_undeformed_mesh(tmp_path, code):
    path = write_family(tmp_path / "d3plot", code)
    assert [step.time for step in read_series(path)] == [0, 0.1, 0.2]
    mesh = read_mesh(path, 0.1)
    assert mesh.points.tolist() == POINTS.tolist()
    assert mesh.cells.types.tolist() == [12, 3, 9, 5]
    assert mesh.point_fields["displacement"].tolist() == POINTS.tolist()
    assert mesh.point_fields["velocity"].tolist() == (-POINTS).tolist()
    expected = {  # of the solid, the beam and a shell
        "stress": np.outer([1, np.nan, 0.5], STRESS),
        "stress_bottom": np.outer([1, np.nan, -1], STRESS),
        "stress_top": np.outer([1, np.nan, 2], STRESS),
        "strain": np.outer([0.1, np.nan, 0.015], STRESS),
        "strain_top": np.outer([0.1, np.nan, 0.02], STRESS),
        "von_mises": [VON_MISES, np.nan, 2 * VON_MISES],
        "plastic_strain": [0.3, np.nan, 0.2],
        "shell_thickness": [0, 0, 1.5],
        "beam_moment": np.outer([np.nan, 1, np.nan], [3, 4, 5]),
        "part_id": [7, 9, 9],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(mesh.cell_fields[name][:3], values, 1e-6, err_msg=name)
    assert mesh.component_names["stress_top"] == ("XX", "YY", "ZZ", "XY", "YZ", "XZ")
    assert np.isfinite(read_mesh(path, block="continuum_elements").cell_fields["von_mises"]).all()


def test_eroded_element_keeps_only_its_accumulated_values(tmp_path):
    path = write_family(tmp_path / "d3plot", eroded_from=2)
    assert read_mesh(path, 0.1).cell_fields["alive"].all()
    mesh = read_mesh(path)
    assert mesh.cell_fields["alive"].tolist() == [0, 1, 1, 1]
    np.testing.assert_allclose(mesh.cell_fields["von_mises"][[0, 2]], [np.nan, 4 * VON_MISES], 1e-6)
    np.testing.assert_allclose(mesh.cell_fields["plastic_strain"][[0, 2]], [0.3, 0.4], 1e-6)
    is_detached = np.isin(range(10), [0, 3, 4, 6, 7])
    assert (mesh.point_fields["displacement"] == POINTS * (2 - is_detached)[:, None]).all()
    assert (np.isnan(mesh.point_fields["velocity"][:, 0]) == is_detached).all()


def test_rigid_shells_that_states_omit_have_no_stress(tmp_path):
    mesh = read_mesh(write_family(tmp_path / "d3plot", has_rigid_shells=True), 0.1)
    np.testing.assert_allclose(mesh.cell_fields["von_mises"], [VON_MISES, np.nan, 0, 0], 1e-6)


def test_results_and_their_deck_have_one_mesh_and_the_same_groups(tmp_path):
    deck = read_mesh(write_deck(tmp_path))
    result = read_mesh(write_family(tmp_path / "d3plot"))
    for mesh in (deck, result):
        groups = {name: indices.tolist() for name, indices in mesh.groups.items()}
        assert groups["block"] == groups["partset_5"] == groups["solid_elements"] == list(range(8))
        assert groups["part_9"] == [1, 2, 5, 8, 9]
        assert groups["fixed"] == [0, 3]
        assert groups["shellset_4"] == [1, 5, 8]
    assert deck.cell_fields["shell_thickness"].tolist() == [0, 0, 1.5, 2.5]
    assert deck.points.tolist() == result.points.tolist()
    assert deck.cells.connectivity.tolist() == result.cells.connectivity.tolist()
    write_deck(tmp_path, points=POINTS * 2)
    assert "fixed" not in read_mesh(tmp_path / "d3plot").groups


@pytest.mark.parametrize("name", ["d3plot", "d3plot03"])
def test_truncated_file_is_refused(tmp_path, name):
    path = write_family(tmp_path / "d3plot")
    data = (tmp_path / name).read_bytes()
    for size in range(0, 600, 37):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(InputError, match=f"{name}: .*(ends early|is empty)"):
            read_mesh(path)


def test_run_status_and_missing_files(tmp_path):
    path = write_family(tmp_path / "d3plot")
    (tmp_path / "messag").write_text(" E r r o r   t e r m i n a t i o n\n")
    assert read_mesh(path).solver_status == "stopped"
    with pytest.raises(InputError, match="give the first file"):
        read_mesh(tmp_path / "d3plot02")
    with pytest.raises(UnsolvedCaseError, match="no step at time 5"):
        read_mesh(path, 5)
    (tmp_path / "d3plot02").unlink()
    with pytest.warns(GnoWarning, match="d3plot02 is missing"):
        assert read_mesh(path).time == 0.2
    (tmp_path / "d3plot01").rename(tmp_path / "d3plot04")
    with pytest.warns(GnoWarning), pytest.raises(InputError, match="do not increase"):
        read_mesh(path)
    for member in tmp_path.glob("d3plot0*"):
        member.unlink()
    assert read_mesh(path).solver_status == "unsolved"


@pytest.mark.parametrize(
    "control, message",
    [
        ({"NADAPT": 3}, "changes its mesh"),
        ({"NEL8": -1}, "TET10S8"),
        ({"NCFDV1": 1}, "CFD"),
        ({"NDIM": 8}, "DCOMP"),
        ({"NV2D": -99}, "negative size"),
    ],
)
def test_unsupported_output_is_named(tmp_path, control, message):
    with pytest.raises(InputError, match=message):
        read_mesh(write_family(tmp_path / "d3plot", **control))


def test_family_is_one_case_named_after_its_directory(tmp_path):
    for name in ("run_1/d3plot", "run_2/d3plot"):
        write_deck(write_family(tmp_path / name).parent)
    for pattern in (tmp_path, tmp_path / "run_*", tmp_path / "*/d3plot*"):
        assert get_case_names(find_cases([pattern])) == ["run_1", "run_2"]
    assert get_case_names(find_cases([tmp_path / "run_2"])) == ["run_2"]
    assert get_case_names([tmp_path / "run_2/file.rst"]) == ["run_2"]
    path = write_family(tmp_path / "named/crash.d3plot")
    assert get_case_names(find_cases([path.parent])) == ["crash"]
    assert read_mesh(path).time == 0.2


@pytest.mark.parametrize(
    "nodes, cell_type, volume",
    [("12345566", 13, 0.5), ("12335677", 13, 0.5), ("12345555", 14, 1 / 3), ("12355555", 10, 1 / 6)]
    + [("12335555", 10, 1 / 6), ("1235", 10, 1 / 6)],
)
def test_degenerate_solid_has_its_shape_and_a_positive_volume(tmp_path, nodes, cell_type, volume):
    points = CUBE[[0, 1, 2, 3, 4, 7]] if nodes == "12345566" else CUBE
    card = ",".join(str(int(node) + 10) for node in nodes)
    mesh = read_mesh(write_deck(tmp_path, f"*INCLUDE\nmesh/nodes.k\n*ELEMENT_SOLID\n1,1,{card}\n", points))
    assert mesh.cells.types.tolist() == [cell_type]
    grid = pv.UnstructuredGrid({cell_type: mesh.cells.connectivity[None]}, mesh.points)
    assert grid.compute_cell_sizes()["Volume"] == pytest.approx([volume])


@pytest.mark.parametrize(
    "header, sign, id_width, real_width",
    [("", "", 8, 16), (" LONG=Y", "", 20, 20), ("", " +", 20, 20), (" I10=Y", "", 10, 16), ("", "%", 10, 16)],
)
def test_field_widths_follow_the_format(tmp_path, header, sign, id_width, real_width):
    reals = "".join(text.rjust(real_width) for text in ("1.5-3", "", "-2.D1"))
    beam = "".join(text.rjust(id_width) for text in "1112")
    text = f"*KEYWORD{header}\n*NODE{sign}\n{1:{id_width}}{reals}\n2,1.,2.\n*ELEMENT_BEAM{sign}\n{beam}\n"
    assert read_mesh(write_deck(tmp_path, text)).points.tolist() == [[0.0015, 0, -20], [1, 2, 0]]


@pytest.mark.parametrize(
    "cards, message",
    [
        ("*INCLUDE_TRANSFORM\nother.k", "no reader for .INCLUDE_TRANSFORM"),
        ("*ELEMENT_SOLID_H20\n5,1", "no reader for .ELEMENT_SOLID_H20"),
        ("*NODE\n50,&length,0,0", '"&length" of .NODE is not a number'),
        ("*NODE\n11,5,0,0", "node id twice"),
        ("*ELEMENT_SHELL\n5,1,11,12,77", "node 77"),
        ("*INCLUDE\nabsent.k", "absent.k"),
        ("*INCLUDE\nmain.k", "includes itself"),
    ],
)
def test_deck_that_would_be_misread_is_refused(tmp_path, cards, message):
    with pytest.raises(InputError, match=message):
        read_mesh(write_deck(tmp_path, DECK.replace("*END", f"{cards}\n*END")))
