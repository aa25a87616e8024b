"""OUTPUT2 files, written here record by record."""

import sys

import numpy as np
import pytest

from gnocli.errors import GnoWarning, InputError, UnsolvedCaseError
from gnocli.meshes.io.read import read_contents, read_mesh

pytest.importorskip("pyyeti", reason="needs the extra nastran")

# A tetrahedron, and a quadrilateral and a triangle in the plane x = 0 whose first edges are along y and z
POINTS = [[0.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 2.0, 2.0], [0.0, 0.0, 2.0], [2.0, 0.0, 0.0]]
OUTPUT_SYSTEMS = [0, 5, 6, 0, 7]
ABOUT_X = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]  # its x, y and z axes are the basic z, -y and x
GEOM1 = [
    [2101, 21, 8, 7, 1, 2, 0, *ABOUT_X],
    [2001, 20, 9, 5, 2, 2, 0, *ABOUT_X],
    [2201, 22, 10, 6, 3, 2, 0, *ABOUT_X],
    [4501, 45, 1] + [w for k in range(5) for w in (k + 1, 0, *POINTS[k], OUTPUT_SYSTEMS[k], 0, 0)],
]
GEOM2 = [
    [5508, 55, 217, 10, 1, 1, 2, 4, 5, *[0] * 6],
    [2958, 51, 177, 20, 2, 1, 2, 3, 4, *[0] * 8],
    [5959, 59, 282, 30, 2, 1, 4, 3, *[0] * 9],
    [3001, 30, 48, 40, 3, 3, 5],
    [1501, 15, 64, 50, *[0] * 12],
]
GEOMETRY = [("GEOM1", GEOM1), ("GEOM2", GEOM2)]
DECK = "\n".join(
    [f"GRID,{k + 1},,{x},{y},{z},{OUTPUT_SYSTEMS[k]}" for k, (x, y, z) in enumerate(POINTS)]
    + [f"CORD2{kind},0,0.,0.,0.,1.,0.,0.\n,0.,0.,1." for kind in ("R,7", "C,5", "S,6")]
    + ["CTETRA,10,1,1,2,4,5", "CQUAD4,20,2,1,2,3,4", "CTRIA3,30,2,1,4,3", "CROD,40,3,3,5"]
)


def write_op2(path, tables, byte_order="<", size=4):
    def frame_bytes(data):
        length = np.array(len(data), f"{byte_order}i4").tobytes()
        return length + data + length

    def pack_words(words):
        kinds = ("f" if isinstance(word, float) else "i" for word in words)
        return b"".join(
            np.array(w, f"{byte_order}{k}{size}").tobytes() for w, k in zip(words, kinds, strict=True)
        )

    def pack_keys(*keys):
        return b"".join(frame_bytes(pack_words([key])) for key in keys)

    data = b""
    for name, records in tables:
        label = pack_keys(2) + frame_bytes(name.ljust(2 * size).encode())
        data += label + pack_keys(-1, 7) + frame_bytes(pack_words([0] * 7)) + pack_keys(-2, 1, 0) + label
        for index, words in enumerate(records):
            data += pack_keys(-3 - index, 1, 0, len(words)) + frame_bytes(pack_words(words))
        data += pack_keys(-3 - len(records), 1, 0, 0)
    path.write_bytes(data + pack_keys(0))
    return path


def build_records(rows, code=1, element_type=0, analysis=1, subcase=1, step=(0, 0), stress_code=0):
    header = [10 * analysis + 1, code, element_type, subcase, *step, 0, 0, 1, len(rows[0]), stress_code]
    return [header + [0] * 135, [word for row in rows for word in row]]


def build_displacements(value=1.0, node_ids=range(1, 6), **header):
    return build_records([[10 * k + 1, 1, value, 2.0, 3.0, 0.0, 0.0, 4.0] for k in node_ids], **header)


def build_solid_rows(system_id):
    points = [
        [0, 1.0 * k, 4.0 * k, *[0] * 6, 2.0 * k, 5.0 * k, *[0] * 4, 3.0 * k, 6.0 * k, *[0] * 4]
        for k in (1, 0, 2, 1, 1)
    ]
    return [[101, system_id, 0, 4, *[word for point in points for word in point]]]


def build_shell_rows(element_id):
    return [[10 * element_id + 1, -0.5, 1.0, 2.0, 3.0, *[0] * 4, 0.5, 3.0, 6.0, 9.0, *[0] * 4]]


@pytest.mark.parametrize("byte_order, size", [("<", 4), (">", 4), ("<", 8)])
def test_results_are_in_the_basic_system(tmp_path, byte_order, size):
    stresses = build_records(build_solid_rows(7), 5, 39) + build_records([[401, -2.0, 0, 2.0, 0]], 5, 1)
    stresses += build_records(build_shell_rows(20), 5, 33) + build_records(build_shell_rows(30), 5, 74)
    tables = [*GEOMETRY, ("OUGV1", build_displacements()), ("OES1X1", stresses)]
    mesh = read_mesh(write_op2(tmp_path / "a.op2", tables, byte_order, size))
    assert mesh.points.tolist() == POINTS
    assert mesh.cells.types.tolist() == [10, 9, 5, 3]
    assert mesh.groups["property_2"].tolist() == [0, 1, 2, 3]
    assert np.isfinite(read_mesh(mesh.source, block="continuum_elements").cell_fields["stress"]).all()
    spherical = np.array([0, 1, 1]) / 2**0.5 + [-2, 0, 0] + np.array([0, -3, 3]) / 2**0.5
    expected = [[1, 2, 3], [3, 1, 2], spherical, [1, 2, 3], [3, -2, 1]]
    np.testing.assert_allclose(mesh.point_fields["displacement"], expected, atol=1e-6)
    np.testing.assert_allclose(mesh.point_fields["rotation"][4], [4, 0, 0], atol=1e-6)
    expected = [[3, 2, 1, -5, -4, 6], [0, 2, 4, 0, 6, 0], [0, 4, 2, 0, 6, 0], [np.nan] * 6]
    np.testing.assert_allclose(mesh.cell_fields["stress"], expected, atol=1e-6)
    np.testing.assert_allclose(mesh.cell_fields["stress_top"][1], [0, 3, 6, 0, 9, 0], atol=1e-6)
    np.testing.assert_allclose(mesh.cell_fields["von_mises"] ** 2, [234, 270, 270, 16], 1e-6)
    np.testing.assert_allclose(mesh.cell_fields["von_mises_peak"] ** 2, [4 * 234, 270, 270, 16], 1e-6)
    assert mesh.component_names["stress"] == ("XX", "YY", "ZZ", "XY", "YZ", "XZ")


def test_strains_are_tensors_and_unknown_axes_give_only_invariants(tmp_path):
    strains = build_records(build_solid_rows(0), 5, 39, stress_code=11)
    strains += build_records(build_shell_rows(20), 5, 33, stress_code=11)  # membrane strain and curvature
    strains += build_records(build_shell_rows(30), 5, 74, stress_code=15)
    plies = [[201, ply, value, *[0] * 8] for ply, value in enumerate((-8.0, 7.0), 1)]
    stresses = build_records(build_solid_rows(-1), 5, 39) + build_records(plies, 5, 95)
    tables = [*GEOMETRY, ("OSTR1X", strains), ("OES1X1", stresses), ("BOUGV1", build_displacements(1.0, [2]))]
    mesh = read_mesh(write_op2(tmp_path / "a.op2", tables))
    expected = [[1, 2, 3, 2, 2.5, 3], [0, 1, 2, 0, 1.5, 0], [0, 4, 2, 0, 3, 0]]
    np.testing.assert_allclose(mesh.cell_fields["strain"][:3], expected, atol=1e-6)
    assert np.isnan(mesh.cell_fields["stress"]).all()
    np.testing.assert_allclose(mesh.cell_fields["von_mises"], [234**0.5, 8, np.nan, np.nan], 1e-6)
    np.testing.assert_equal(mesh.point_fields["displacement"][:2], [[np.nan] * 3, [1, 2, 3]])


@pytest.mark.parametrize(
    "headers, times, modes",
    [
        ([{"subcase": 10}, {"subcase": 20}], [10, 20], []),
        ([{"analysis": 6, "step": (time, 0)} for time in (0.1, 0.2)], [0.1, 0.2], []),
        ([{"analysis": 6, "step": (0.5, 0), "subcase": k} for k in (3, 4)], [1, 2], []),
        ([{"analysis": 2, "code": 7, "step": (k, 4 * np.pi**2)} for k in (1, 2)], [], [1, 1]),
        ([{}, {"analysis": 8, "code": 7, "subcase": 2, "step": (1, 2.5)}], [1], [2.5]),
    ],
)
def test_subcases_times_and_modes(tmp_path, headers, times, modes):
    records = build_displacements(7.0, **headers[0]) + build_displacements(8.0, **headers[1])
    path = write_op2(tmp_path / "a.op2", [*GEOMETRY, ("OUGV1", records)])
    mesh, _, opened_file = read_contents(path, mode=len(modes) or None)
    assert mesh.point_fields["displacement"][0, 0] == 8
    assert opened_file.times == times
    assert opened_file.modes == pytest.approx(modes)


def test_mesh_comes_from_the_deck_if_the_tables_lack_it(tmp_path):
    results = ("OUGV1", build_displacements())
    expected = read_mesh(write_op2(tmp_path / "b.op2", [*GEOMETRY, results]))
    path = write_op2(tmp_path / "a.op2", [results])
    with pytest.raises(InputError, match="a.op2: holds no mesh, and the deck a.bdf is not beside it"):
        read_mesh(path)
    (tmp_path / "a.bdf").write_text(DECK)
    mesh = read_mesh(path)
    assert mesh.cells.connectivity.tolist() == expected.cells.connectivity.tolist()
    assert mesh.groups.keys() == expected.groups.keys() == read_mesh(tmp_path / "a.bdf").groups.keys()
    np.testing.assert_allclose(mesh.point_fields["displacement"], expected.point_fields["displacement"])
    with pytest.raises(InputError, match="results for GRID 9, which its mesh lacks"):
        read_mesh(write_op2(path, [("OUGV1", build_displacements(1.0, [9]))]))


def test_complex_and_sort2_results_are_not_read_as_real_ones(tmp_path):
    path = tmp_path / "a.op2"
    complex_table = ("OUGV1", build_displacements(analysis=5, code=1001))
    with pytest.raises(InputError, match="complex"):
        read_mesh(write_op2(path, [*GEOMETRY, complex_table]))
    with pytest.raises(InputError, match="SORT1"):
        read_mesh(write_op2(path, [*GEOMETRY, ("OUGV2", build_displacements(analysis=6, code=2001))]))
    with pytest.warns(GnoWarning, match="complex"):
        mesh = read_mesh(write_op2(path, [*GEOMETRY, ("OUGV1", build_displacements(7.0)), complex_table]))
    assert mesh.point_fields["displacement"][0, 0] == 7


def test_truncated_file_is_refused(tmp_path):
    path = write_op2(tmp_path / "a.op2", GEOMETRY)
    assert read_mesh(path).solver_status == "unsolved"
    geometry_size = path.stat().st_size
    data = write_op2(path, [*GEOMETRY, ("OUGV1", build_displacements())]).read_bytes()
    for size in range(geometry_size, len(data) - 12, 4):
        path.write_bytes(data[:size])
        with pytest.raises(UnsolvedCaseError, match="ends early"):
            read_mesh(path)


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyyeti.nastran.op2", None)
    with pytest.raises(InputError, match=r"\[nastran\]"):
        read_mesh(write_op2(tmp_path / "a.op2", GEOMETRY))
