import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import open_file, read_mesh
from tests.meshes.io.formats.abaqus_files import (
    create_header,
    create_increment,
    create_model,
    write_ascii,
    write_binary,
)
from tests.meshes.io.formats.ansys_files import HEX20

CUBE = create_model(HEX20[:8], [("C3D8R", range(1, 9))])
writers = pytest.mark.parametrize("write", [write_ascii, write_binary])


def create_displacements(values):
    return [(101, node_id, *map(float, row)) for node_id, row in enumerate(values, 1)]


def test_shared_cube_obeys_hookes_law(shared):
    mesh = read_mesh(shared / "results/abaqus/hex_C3D8.fil")
    corners = mesh.points[mesh.cells.connectivity]
    signs = np.sign(corners - corners.mean(axis=0))
    gradient = signs.T @ mesh.point_fields["displacement"][mesh.cells.connectivity] / 4 / [[10], [20], [30]]
    strain = (gradient + gradient.T)[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]] / [2, 2, 2, 1, 1, 1]
    np.testing.assert_allclose(mesh.cell_fields["strain"][0], strain, atol=1e-12)
    np.testing.assert_allclose(mesh.cell_fields["stress"][0, 3:], 40_000 * strain[3:], atol=1e-8)
    assert mesh.groups["SET_LOAD"].tolist() == [4, 5, 6, 7]


@writers
def test_increments_and_modes(tmp_path, write):
    values = np.random.default_rng(0).normal(size=(8, 3)) * [1, 1e-120, 1e5]
    modes = [(1980, 1, 4 * np.pi**2), *create_displacements(3 * values)]
    modes += [(1980, 2, 16 * np.pi**2), *create_displacements(4 * values)]
    records = CUBE + create_increment(0.5, create_displacements(values)) + create_increment(0.7, [])
    records += create_increment(1.0, create_displacements(2 * values)) + create_increment(1.0, modes, 41)
    opened_file = open_file(path := write(tmp_path / "a.fil", records))
    assert opened_file.times == [0.5, 1]
    assert opened_file.modes == pytest.approx([1, 2])
    for factor, selection in enumerate([{"time": 0.5}, {}, {"mode": 1}, {"mode": 2}], 1):
        mesh = read_mesh(path, **selection)
        np.testing.assert_allclose(mesh.point_fields["displacement"], factor * values, rtol=1e-15)


@writers
def test_continued_elements_and_sets(tmp_path, write):
    others = [(1900, 4, "C3D20R", *range(1, 16)), (1990, *range(16, 21)), (1933, "*A.I D", 4)]
    others += [(1931, "       1", 1, 2), (1932, 3), (1940, 1, "ASSEMBLY", "_PART-1-", "1_TIP")]
    others += [(1931, "       2", 1), (1940, 2, "ASSEMBLY", "__PICKED", "SET4")]
    records = create_model([*HEX20, [9, 9, 9]], [("B32", [1, 9, 2]), ("MASS", [21])], other_records=others)
    (tmp_path / "a.inp").write_text("*Assembly, name=Assembly\n*Instance, name=Part-1-1, part=Part-1\n")
    mesh = read_mesh(write(tmp_path / "a.fil", records))
    assert mesh.cells.types.tolist() == [21, 25]
    assert mesh.cells.connectivity.tolist() == [0, 1, 8, *range(20)]
    assert {name: len(indices) for name, indices in mesh.groups.items()} == {"TIP": 3, "*A.I D": 20}
    assert mesh.solver_status == "unsolved"


def test_plane_beam_has_a_scalar_rotation(tmp_path):
    records = create_model([[0, 0], [1, 0]], [("B21", [1, 2])], (1, 2, 0, 0, 0, 3))
    output = [*create_displacements([[1, 2, 3], [4, 5, 6]]), (104, 1, 7.0, 8.0, 9.0), (104, 2, 0.0, 0.0, 0.0)]
    output += [create_header(1, direct_count=1, shear_count=0), (11, 5.0)]
    mesh = read_mesh(write_ascii(tmp_path / "a.fil", records + create_increment(1.0, output), "\r\n"))
    assert {name: values.tolist() for name, values in mesh.point_fields.items()} == {
        "displacement": [[1, 2], [4, 5]],
        "rotation": [3, 6],
        "reaction_force": [[7, 8], [0, 0]],
        "reaction_moment": [9, 0],
    }
    assert not mesh.cell_fields


def test_integration_points_are_averaged_and_nodal_averages_stay_at_nodes(tmp_path):
    output = [
        create_header(1, 1),
        (11, *[0.0] * 6),
        create_header(1, 2),
        (11, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0),
    ]
    output += [create_header(1, location=3), (11, 99.0), create_header(2, location=4), (73, 0.5)]
    mesh = read_mesh(write_ascii(tmp_path / "a.fil", CUBE + create_increment(1.0, output)))
    assert mesh.cell_fields["stress"].tolist() == [[1, 2, 3, 4, 6, 5]]
    assert mesh.component_names["stress"] == ("XX", "YY", "ZZ", "XY", "YZ", "XZ")
    np.testing.assert_array_equal(
        mesh.point_fields["equivalent_plastic_strain"], [np.nan, 0.5] + [np.nan] * 6
    )


@pytest.mark.parametrize("has_directions", [False, True])
def test_shell_tensors_need_local_directions(tmp_path, has_directions):
    output = []
    for section_point, value in ((1, -3.0), (5, 1.0)):
        output += [create_header(1, 1, section_point, 0, 2, 1), (11, value, 0.0, 0.0), (21, value, 0.0, 0.5)]
        output += [(85, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0)] * has_directions
    records = create_model(HEX20[:8], [("S4R", [1, 5, 6, 2])], (1, 2, 3, 4, 5, 6))
    mesh = read_mesh(write_ascii(tmp_path / "a.fil", records + create_increment(1.0, output)))
    assert mesh.cell_fields["von_mises"].tolist() == [3]
    assert ("stress" in mesh.cell_fields) == has_directions
    if has_directions:
        for name, value in {"stress_bottom": -3, "stress": -1, "stress_top": 1}.items():
            assert mesh.cell_fields[name].tolist() == [[0, 0, value, 0, 0, 0]]
        strain = dict(zip(mesh.component_names["strain_top"], mesh.cell_fields["strain_top"][0], strict=True))
        assert strain == {"XX": 0, "ZZ": 1, "XY": 0, "YZ": 0, "XZ": 0.5}


def test_oriented_solid_without_directions_has_only_invariants(tmp_path):
    (tmp_path / "a.inp").write_text("*Heading\n*Orientation, name=Fibres\n")
    output = [create_header(1), (11, 2.0, *[0.0] * 5)]
    mesh = read_mesh(write_ascii(tmp_path / "a.fil", CUBE + create_increment(1.0, output)))
    assert {name: values.tolist() for name, values in mesh.cell_fields.items()} == {"von_mises": [2]}


def test_named_internal_set_is_a_group_of_the_deck_and_of_the_result(tmp_path):
    deck = "*Node\n1, 0, 0\n2, 1, 0\n*Element, type=T2D2\n1, 1, 2\n"
    (tmp_path / "a.inp").write_text(deck + "*Nset, nset=TIP, internal\n2\n*Nset, nset=_S1, internal\n1\n")
    records = create_model([[0, 0], [1, 0]], [("T2D2", [1, 2])], (1, 2), [(1931, "TIP", 2), (1931, "_S1", 1)])
    for path in (write_ascii(tmp_path / "a.fil", records), tmp_path / "a.inp"):
        assert {name: indices.tolist() for name, indices in read_mesh(path).groups.items()} == {"TIP": [1]}


@writers
def test_truncated_file_is_refused(tmp_path, write):
    records = CUBE + create_increment(1.0, create_displacements(np.ones((300, 3))))
    data = write(tmp_path / "a.fil", records).read_bytes()
    for length in (100, 3000, 2 * 4104, 3 * 4104, len(data) - 200):
        (tmp_path / "b.fil").write_bytes(data[:length])
        with pytest.raises(InputError, match="ends early"):
            read_mesh(tmp_path / "b.fil")


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (CUBE + create_increment(1.0, [(101, 1, *[0.0] * 6)], 95), "steady-state"),
        (create_model(HEX20, [("U1", [1, 2])]), "element type U1"),
        (create_model(HEX20, [("C3D8", [1, 2])]), "too few nodes"),
    ],
)
def test_unsupported_results_are_refused(tmp_path, records, message):
    with pytest.raises(InputError, match=f"a.fil.*{message}"):
        read_mesh(write_ascii(tmp_path / "a.fil", records))
