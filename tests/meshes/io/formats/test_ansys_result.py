import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.read import open_file, read_mesh
from tests.meshes.io.formats.ansys_files import HEX20, ResultSet, write_result

pytestmark = pytest.mark.skipif(not find_spec("ansys"), reason="the extra 'ansys' is not installed")
ANGLES = [20.0, -35.0, 50.0]
AXES = Rotation.from_euler("ZXY", ANGLES, degrees=True).as_matrix()  # as columns
TENSOR = np.array([[1.0, 4, 6], [4, 2, 5], [6, 5, 3]])
ENGINEERING = [1, 1, 1, 2, 2, 2]


def get_components(matrix):
    return matrix[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]


def write_cube(path, sets, points=HEX20, header=None):
    return write_result(path, points, [(1, range(1, 21))], {1: (186, 8, {})}, sets, header)


def test_shared_beam_obeys_hookes_law(shared):
    mesh = read_mesh(shared / "results/ansys/beam_static_bc.rst")
    stress = mesh.point_fields["stress"]
    strain = mesh.point_fields["elastic_strain"] / ENGINEERING
    stress[:, :3] -= stress[:, :3].mean(axis=1, keepdims=True)
    strain[:, :3] -= strain[:, :3].mean(axis=1, keepdims=True)
    modulus = (stress * strain).sum() / (strain * strain).sum()
    np.testing.assert_allclose(modulus * strain, stress, atol=1e-5 * stress.max())
    assert mesh.component_names["stress"] == ("XX", "YY", "ZZ", "XY", "YZ", "XZ")
    assert {"NODE_COMP", "ECOMP1"} <= set(mesh.groups)


@pytest.mark.filterwarnings("ignore::pyvista.PyVistaDeprecationWarning")
def test_library_example_has_the_librarys_modes_and_its_archives_mesh():
    from ansys.mapdl.reader import examples, read_binary

    expected = read_binary(examples.rstfile)
    mesh = read_mesh(examples.rstfile, mode=3)
    assert open_file(Path(examples.rstfile)).modes == expected.time_values.tolist()
    np.testing.assert_array_equal(mesh.point_fields["displacement"], expected.nodal_solution(2)[1])
    with np.errstate(invalid="ignore"):
        stress = expected.nodal_stress(2)[1]
    is_corner = np.isfinite(stress[:, 0])
    np.testing.assert_allclose(mesh.point_fields["stress"][is_corner], stress[is_corner], atol=1e3)
    archive = read_mesh(examples.hexarchivefile)
    np.testing.assert_array_equal(archive.cells.connectivity, mesh.cells.connectivity)


def test_nodal_and_element_coordinate_systems_become_global(tmp_path):
    local = get_components(AXES.T @ TENSOR @ AXES)
    records = {"ENS": [[local] * 8], "EEL": [[[*local * ENGINEERING, 9]] * 8], "EUL": [ANGLES]}
    points = np.c_[HEX20, [ANGLES] * 20]
    fields = read_mesh(
        write_cube(tmp_path / "a.rst", [ResultSet(1, HEX20 @ AXES, records)], points)
    ).point_fields
    np.testing.assert_allclose(fields["displacement"], HEX20, atol=1e-12)
    np.testing.assert_allclose(fields["stress"], [get_components(TENSOR)] * 20, rtol=1e-5)
    np.testing.assert_allclose(
        fields["elastic_strain"], [get_components(TENSOR) * ENGINEERING] * 20, rtol=1e-5
    )
    np.testing.assert_allclose(fields["von_mises"], np.sqrt(234), rtol=1e-5)


@pytest.mark.parametrize("corners", ["01234567", "01224566", "01234444", "01224444"])
def test_linear_stress_is_exact_on_degenerate_elements_with_dropped_midside_nodes(tmp_path, corners):
    indices = np.array(list(map(int, corners)))
    stress = HEX20[indices] @ np.arange(18).reshape(3, 6)
    elements = [(1, [*indices + 1, 9]), (2, [1, 2, 3, 4])]
    records = {"ENS": [stress, np.full((4, 6), 99)], "EPL": [-56, 0]}
    types = {1: (186, 8, {}), 2: (154, 4, {})}
    mesh = read_mesh(write_result(tmp_path / "a.rst", HEX20, elements, types, [ResultSet(1, HEX20, records)]))
    assert len(mesh.cells) == 1
    np.testing.assert_allclose(mesh.point_fields["stress"], mesh.points @ np.arange(18).reshape(3, 6))
    np.testing.assert_allclose(mesh.point_fields["displacement"], mesh.points)
    assert not mesh.point_fields["plastic_strain"].any()


@pytest.mark.parametrize(
    ("layer_option", "surfaces", "middle"),
    [(0, [-3, 1], -1), (1, [-3, 7, 8, 9, 7, 1], -1), (2, [-3, 1, 5], 5), (2, [-3, 5, 7, 8, 1, 9], 5)],
)
def test_shell_surfaces_beside_a_beam(tmp_path, layer_option, surfaces, middle):
    records = {"ENS": [[[[value, 0, 0, 0, 0, 0]] * 4 for value in surfaces], [1.0] * 12]}
    records["EUL"] = [[90, 0, 0] * 4 + [0], 0]
    types = {1: (181, 4, {8: layer_option}), 2: (188, 2, {})}
    elements = [(1, [1, 2, 3, 4]), (2, [1, 5, 6])]
    sets = [ResultSet(1, HEX20, records)]
    fields = read_mesh(write_result(tmp_path / "a.rst", HEX20, elements, types, sets)).point_fields
    for name, value in {"stress_bottom": -3, "stress": middle, "stress_top": 1}.items():
        np.testing.assert_allclose(fields[name], [[0, value, 0, 0, 0, 0]] * 4 + [[np.nan] * 6], atol=1e-5)
    np.testing.assert_allclose(fields["von_mises"][:4], 3, rtol=1e-5)


def test_omitted_and_undefined_values_are_nan(tmp_path):
    result_set = ResultSet(
        1, np.array([[5.0], [2.0**100]]), {"EFX": [[[1, 2, 3]] * 8]}, (20,), node_positions=(3, 1)
    )
    fields = read_mesh(write_cube(tmp_path / "a.rth", [result_set])).point_fields
    np.testing.assert_array_equal(fields["temperature"], [np.nan, np.nan, 5] + [np.nan] * 17)
    np.testing.assert_array_equal(fields["heat_flux"], [[1, 2, 3]] * 20)


def test_unconverged_substep_is_not_a_step(tmp_path):
    sets = [ResultSet(0.25, HEX20), ResultSet(0.5, 2 * HEX20), ResultSet(1, 9 * HEX20, substep=999_999)]
    mesh = read_mesh(write_cube(tmp_path / "a.rst", sets))
    assert (mesh.time, mesh.solver_status) == (0.5, "stopped")
    assert read_mesh(tmp_path / "a.rst", time=0.25).point_fields["displacement"].max() == 1
    with pytest.raises(UnsolvedCaseError, match="no converged results"):
        read_mesh(write_cube(tmp_path / "b.rst", sets[2:]))


def test_steps_with_equal_times_are_numbered(tmp_path):
    assert open_file(write_cube(tmp_path / "a.rst", [ResultSet(0.5, HEX20)] * 2)).times == [1, 2]


def test_harmonic_response_has_a_mode_for_each_frequency(tmp_path):
    sets = [ResultSet(10 * (k // 2 + 1), k * HEX20, is_imaginary=k % 2) for k in range(4)]
    path = write_cube(tmp_path / "a.rst", sets, header={8: 3})
    assert open_file(path).modes == [10, 20]
    fields = read_mesh(path, mode=2).point_fields
    assert (fields["displacement"].max(), fields["displacement_imaginary"].max()) == (2, 3)


def test_cyclic_duplicate_sector_is_refused(tmp_path):
    elements = [(1, range(1, 21))] * 2
    path = write_result(
        tmp_path / "a.rst", HEX20, elements, {1: (186, 8, {})}, [ResultSet(1, HEX20)], {19: 1, 21: 8}
    )
    with pytest.raises(InputError, match="a.rst.*duplicate sector"):
        read_mesh(path)


def test_discovery_finds_only_the_combined_result(tmp_path):
    sets = [ResultSet(1, HEX20)]
    combined = write_cube(tmp_path / "file.rst", sets)
    for name, node_count in (("file0.rst", 40), ("file1.rst", 20)):
        with pytest.raises(InputError, match="COMBINE,RST"):
            read_mesh(write_cube(tmp_path / name, sets, header={49: node_count}))
    (tmp_path / "README.rst").write_text("Title\n=====\n")
    (tmp_path / "notes.fil").write_text("filter\n")
    (tmp_path / "file.cdb").write_text("/PREP7\n")
    assert find_cases([tmp_path]) == [combined]
    with pytest.raises(InputError, match="not an Ansys result"):
        read_mesh(tmp_path / "README.rst")


def test_truncated_or_compressed_file_is_refused(tmp_path):
    data = write_cube(tmp_path / "a.rst", [ResultSet(1, HEX20)]).read_bytes()
    for length in range(20, len(data), 397):
        (tmp_path / "b.rst").write_bytes(data[:length])
        with pytest.raises(InputError, match="ends early"):
            read_mesh(tmp_path / "b.rst")
    (tmp_path / "b.rst").write_bytes(data[:419] + b"\xa0" + data[420:])
    with pytest.raises(InputError, match="FCOMP"):
        read_mesh(tmp_path / "b.rst")


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gnocli.meshes.io.formats.ansys_fields", None)
    with pytest.raises(InputError, match=r'a.rst: needs the extra "ansys"'):
        read_mesh(write_cube(tmp_path / "a.rst", [ResultSet(1, HEX20)]))
