"""Nastran bulk data."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gnocli.errors import InputError
from gnocli.meshes.io.formats.nastran import read_bulk_data
from gnocli.meshes.io.read import read_mesh

GRIDS = "".join(f"GRID,{number},,{number}.,0.,0.\n" for number in range(1, 21))
ROD = "CROD,1,1,1,2\n"


def read_cards(directory, cards):
    (directory / "a.bdf").write_text(f"SOL 101\nCEND\nBEGIN  BULK $ mesh\n{cards}ENDDATA\n")
    return read_mesh(directory / "a.bdf")


def format_card(layout, name, *fields):
    is_large = "large" in layout
    field_count = 4 if is_large else 8
    continuation = "*" if is_large else "" if "blank" in layout else "+"
    lines = []
    for start in range(0, len(fields), field_count):
        head = continuation if start else name + "*" * is_large
        row = list(map(str, fields[start : start + field_count]))
        if "free" in layout:
            lines.append(",".join([head, *row]))
        elif layout == "tabs":
            lines.append("\t".join([head, *row]))
        else:
            lines.append(f"{head:8}" + "".join(field.rjust(64 // field_count) for field in row))
    return " $ comment, with a comma\n".join(lines) + "\n"


@pytest.mark.parametrize("layout", ["small", "blank", "tabs", "large", "free", "free blank", "free large"])
def test_every_layout_gives_the_same_mesh(tmp_path, layout):
    cards = "".join(format_card(layout, "GRID", n, "", f"{n}.-1", "", "-1.5D+1") for n in range(1, 21))
    cards += format_card(layout, "CHEXA", 1, 7, *range(1, 21))
    cards += format_card(layout, "CPENTA", 2, 7, *range(1, 16))
    cards += format_card(layout, "CQUAD4", 3, "", 1, 2, 3, 4, "30.", ".1")
    cards += format_card(layout, "CTRIAX6", 4, 8, *range(1, 7))
    cards += format_card(layout, "CONROD", 5, 3, 4, 1, "1.")
    cards += format_card(layout, "CELAS1", 6, 2, 1, 3, 2, 3)
    mesh = read_cards(tmp_path, cards)
    np.testing.assert_allclose(mesh.points, [[n / 10, 0, -15] for n in range(1, 21)])
    assert mesh.cells.types.tolist() == [25, 26, 9, 22, 3]
    assert mesh.cell_fields["nastran:ref"].tolist() == [7, 7, 3, 8, 0]
    assert mesh.cells.connectivity.tolist() == [
        *(*range(12), 16, 17, 18, 19, 12, 13, 14, 15),
        *(*range(9), 12, 13, 14, 9, 10, 11),
        *(0, 1, 2, 3, 0, 2, 4, 1, 3, 5, 2, 3),
    ]


def test_includes_long_lines_and_a_continuation_away_from_its_card(tmp_path):
    (tmp_path / "grids.inc").write_text(GRIDS)
    cards = (
        "INCLUDE 'gri\n  ds.inc' $ nodes\nCTETRA,1,1,1,2,3,4,5,6,+A\nCHEXA,2,1,1,2,3,4,5,6,7,8\n+A,7,8,9,10\n"
    )
    assert read_cards(tmp_path, cards).cells.types.tolist() == [24, 12]


@pytest.mark.parametrize("seed", range(3))
def test_nested_coordinate_systems_and_the_grdset_default(tmp_path, seed):
    generator = np.random.default_rng(seed)
    axes = Rotation.random(rng=generator).as_matrix()
    origin = generator.normal(size=3)
    definition = np.r_[origin, origin + 2 * axes[2], origin + axes[0] + axes[2]]
    cards = format_card("free", "CORD2R", 1, 0, *definition) + "GRDSET,,2\n"
    cards += "CORD2C,2,1,0.,0.,5.,0.,0.,6.\n,1.,0.,5.\nCORD1S,3,5,6,7\n"
    cards += "GRID,1,,2.,90.,1.\nGRID,2,3,2.,90.,180.\nGRID,3,1,1.,2.,3.\n"
    cards += "GRID,5,1,0.,0.,0.\nGRID,6,1,0.,0.,1.\nGRID,7,1,0.,1.,0.\nGRID,8,0,4.,5.,6.\n"
    points = read_cards(tmp_path, cards + ROD).points
    np.testing.assert_allclose(points[:3], origin + np.array([[0, 2, 6], [0, -2, 0], [1, 2, 3]]) @ axes)
    assert points[-1].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ("CRAC3D,2,1,1,2,3,4\n", "CRAC3D"),
        ("BEGIN MODULE=2\nGRID,30\n", "BEGIN MODULE=2"),
        ("CROD,2,1,1,2\n= *1 = *1 *1\n", "replication"),
        ("SEBULK,2,MIRROR,1\n", "SEBULK"),
        ("GRID,30,9\n", "system 9"),
        ("GRID,30,9\nCORD2R,9,9\n", "circular"),
        ("GRID,30,9\nCORD3G,9\n", "CORD3G"),
        ("GRID,1,,5.\n", "GRID 1 is defined twice"),
        ("GRID 30 0 1. 2. 3.\n", "neither aligned"),
    ],
)
def test_unsupported_cards_are_refused_by_name(tmp_path, cards, cause):
    with pytest.raises(InputError, match=f"a.bdf.*{cause}") as error:
        read_cards(tmp_path, GRIDS + ROD + "PROD,1\n" + cards)
    assert "damaged" not in str(error.value)


def test_a_truncated_deck_is_refused(tmp_path):
    (tmp_path / "a.bdf").write_text(f"BEGIN BULK\n{GRIDS}{ROD}")
    with pytest.raises(InputError, match="no ENDDATA"):
        read_mesh(tmp_path / "a.bdf")


def test_replication_of_fields_cards_and_continuations(tmp_path):
    cards = "GRID,1,,1.,2.,3.\n=,*1,=,*(.5),==\n=(17)\nGRID    *1      =       9.      =       *-1.\n"
    cards += "FORCE,1,1\n=,*1,%(3)\n=2\nCHEXA,1,1,1,2,3,4,5,6\n,7,8\n=,*1,=,*4,*4,*4,*4,*4,*4\n,*4,*4\n=2\n"
    mesh = read_cards(tmp_path, cards + "DEQATN  1       F(A,B)=A*2+\n        COS(MAX(A,B))\n")
    assert mesh.points.tolist() == [*([1 + n / 2, 2, 3] for n in range(19)), [9, 2, 2]]
    assert mesh.cells.connectivity.tolist() == [4 * cell + n for cell in range(4) for n in range(8)]


@pytest.mark.parametrize("seed", range(3))
def test_lines_with_continuation_markers_may_be_in_any_order(tmp_path, seed):
    lines = ["CHEXA,1,1,1,2,3,4,5,6,+A", "+A,7,8,9,10,11,12,13,14,+B", "+B,15,16,17,18,19,20"]
    lines += [f"{'GRID*':8}{21:16}{'':16}{'1.':>16}{'2.':>16}*G", f"{'*G':8}{'3.':>16}", *GRIDS.split()]
    mesh = read_cards(tmp_path, "\n".join(np.random.default_rng(seed).permutation(lines)) + "\n")
    assert [1, 2, 3] in mesh.points.tolist()
    expected = [*range(1, 13), 17, 18, 19, 20, 13, 14, 15, 16]
    assert mesh.points[mesh.cells.connectivity, 0].tolist() == expected


def test_an_element_with_some_midside_points_makes_all_elements_linear(tmp_path):
    mesh = read_cards(tmp_path, GRIDS + "CTETRA,1,1,1,2,3,4,,6\nCTETRA,2,1,1,2,\n3,5,6,7,8,9,10,11\n")
    assert mesh.cells.connectivity.tolist() == [0, 1, 2, 3, 0, 1, 2, 4]


def test_only_the_includes_of_the_bulk_data_must_exist(tmp_path):
    (tmp_path / "mesh").mkdir()
    (tmp_path / "mesh/all.bdf").write_text("include 'grids.bdf'\n" + ROD)
    (tmp_path / "mesh/grids.bdf").write_text(GRIDS)
    text = "INCLUDE 'alter.v9'\nCEND\nBEGIN BULK\nINCLUDE 'mesh\\all.bdf'\nENDDATA\nINCLUDE 'old.bdf'\n"
    (tmp_path / "a.bdf").write_text(text)
    assert len(read_mesh(tmp_path / "a.bdf").points) == 20
    (tmp_path / "mesh/grids.bdf").write_text("ENDDATA\n" + GRIDS)
    with pytest.raises(InputError, match="ENDDATA of an included file"):
        read_mesh(tmp_path / "a.bdf")


def test_part_superelements_have_their_own_ids_and_output_systems(tmp_path):
    part = "GRDSET,,,,,,4\nCORD2C,4,,0.,0.,1.,0.,0.,2.\n,1.\nGRID,2,,0.,1.\nGRID,1,,0.,2.,,0\nCROD,9,1,1,2\n"
    mesh = read_cards(tmp_path, f"{GRIDS}{ROD}BEGIN SUPER=2\n{part}")
    assert mesh.cells.connectivity.tolist() == [0, 1, 21, 20]
    _, bulk_data = read_bulk_data(tmp_path / "a.bdf")
    assert (bulk_data.node_ids.tolist(), bulk_data.element_ids.tolist()) == ([2, 1], [9])
    assert bulk_data.output_system_ids.tolist() == [4, 0]
    assert bulk_data.systems.resolve_system(4).origin.tolist() == [0, 0, 1]
