"""CalculiX results, on synthetic files and on the output of ccx."""

import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import pyvista as pv
import pyvista_frd

from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.io.read import open_file, read_mesh, read_series

requires_ccx = pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX (ccx) is not installed")

NODES = [(x, y, z) for z in range(3) for y in range(3) for x in range(7)]
IS_TIP = np.array(NODES)[:, 0] == 6
OUTPUT = "*NODE FILE\nU\n*EL FILE\nS\n"
LOAD = "*CLOAD\nTIP,2,10\n"
STATIC = f"*STATIC\n{LOAD}{OUTPUT}"
FREQUENCY = f"*FREQUENCY,STORAGE=YES\n3\n{OUTPUT}"
BUCKLE = f"*BUCKLE\n3\n*CLOAD,OP=NEW\nTIP,1,-10\n{OUTPUT}"


def solve_beam(directory, *steps, step_options="", material=""):
    """Run ccx on a cantilever of square section, whose bending modes come in equal pairs."""
    lines = ["*NODE", *(f"{2 * n},{x},{y},{z}" for n, (x, y, z) in enumerate(NODES, 1))]
    lines.append("*ELEMENT,TYPE=C3D8,ELSET=BEAM")
    for number, (x, y, z) in enumerate(np.ndindex(6, 2, 2), 1):
        corners = [(x + a, y + b, z + c) for c in (0, 1) for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
        lines.append(",".join(map(str, [number, *(2 * NODES.index(corner) + 2 for corner in corners)])))
    for name, x in (("ROOT", 0), ("TIP", 6)):
        lines += [f"*NSET,NSET={name}", *(str(2 * n) for n, node in enumerate(NODES, 1) if node[0] == x)]
    lines.append(f"*MATERIAL,NAME=STEEL\n*ELASTIC\n210000,.3\n{material}*DENSITY\n7.8e-9")
    lines.append("*SOLID SECTION,ELSET=BEAM,MATERIAL=STEEL\n*BOUNDARY\nROOT,1,3")
    lines += [f"*STEP{step_options}\n{step}*END STEP" for step in steps]
    (directory / "beam.inp").write_text("\n".join(lines) + "\n")
    subprocess.run(["ccx", "beam"], cwd=directory, capture_output=True, timeout=120, check=False)
    return directory / "beam.frd"


def write_frd(path, blocks, ending=" 9999\n"):
    """Write a tetrahedron. `blocks` lists (time or frequency, analysis type, node ids, scalar value)."""
    lines = ["    1C", f"    2C{4:30d}{1:38d}"]
    for node_id, point in enumerate(np.eye(4, 3), 1):
        lines.append(f" -1{node_id:10d}" + "".join(f"{value:12.5E}" for value in point))
    lines += [" -3", f"    3C{1:30d}{1:38d}", f" -1{1:10d}    3    0    1"]
    lines += [" -2" + "".join(f"{node_id:10d}" for node_id in range(1, 5)), " -3"]
    for counter, (time, analysis_type, node_ids, value) in enumerate(blocks, 1):
        lines.append(f"  100CL  101{time:12.5E}{len(node_ids):12d}{analysis_type:22d}{counter:5d}{1:12d}")
        lines += [" -4  NDTEMP      1    1", " -5  T           1    1    0    0"]
        lines += [*(f" -1{node_id:10d}{value:12.5E}" for node_id in node_ids), " -3"]
    path.write_text("\n".join(lines) + "\n" + ending)
    return path


@pytest.mark.parametrize("seed", range(10))
def test_every_block_is_a_separate_step_or_mode_with_nan_at_omitted_nodes(tmp_path, seed):
    generator = np.random.default_rng(seed)
    blocks = [
        (generator.integers(1, 3), generator.choice([0, 2, 4]), generator.permutation(4)[:count] + 1, value)
        for value, count in enumerate(generator.integers(1, 5, size=8), 1)
    ]
    opened_file = open_file(write_frd(tmp_path / "a.frd", blocks))
    steps = [block for block in blocks if block[1] == 0]
    modes = [block for block in blocks if block[1] != 0]
    assert (opened_file.times, opened_file.modes) == (
        [block[0] for block in steps],
        [block[0] for block in modes],
    )
    for index, (_, _, node_ids, value) in enumerate(steps + modes):
        expected = np.where(np.isin([1, 2, 3, 4], node_ids), value, np.nan)
        np.testing.assert_array_equal(opened_file.load_blocks(index)[0].mesh.point_fields["NDTEMP"], expected)


def test_solver_status_follows_the_results_and_the_end_record(tmp_path):
    path = tmp_path / "a.frd"
    blocks = [(1, 0, [1, 2, 3, 4], 5)]
    assert read_mesh(write_frd(path, blocks)).solver_status == "finished"
    assert read_mesh(write_frd(path, blocks, ending="")).solver_status == "stopped"
    assert read_mesh(write_frd(path, [])).solver_status == "unsolved"
    assert read_mesh(write_frd(path, [], ending="")).solver_status == "unsolved"
    for text in (" 9999\n", "    1C\n    1UUSER\n"):
        path.write_text(text)
        with pytest.raises(UnsolvedCaseError, match="a.frd"):
            read_mesh(path)


def test_windows_line_endings_and_concatenated_runs(tmp_path):
    path = write_frd(tmp_path / "a.frd", [(1, 0, [1, 2, 3, 4], 5), (2, 0, [2], 7)])
    text = path.read_text()
    path.write_text(text, newline="\r\n")
    np.testing.assert_array_equal(read_mesh(path).point_fields["NDTEMP"], [np.nan, 7, np.nan, np.nan])
    path.write_text(text * 2)
    with pytest.raises(InputError, match="2 meshes"):
        read_mesh(path)


@requires_ccx
@pytest.mark.parametrize("modal_step", [FREQUENCY, BUCKLE])
def test_the_default_is_the_static_step_and_equal_modes_are_distinct(tmp_path, modal_step):
    expected = read_mesh(solve_beam(tmp_path, STATIC))
    path = solve_beam(tmp_path, STATIC, modal_step)
    opened_file = open_file(path)
    assert (opened_file.times, len(opened_file.modes), opened_file.solver_status) == ([1.0], 3, "finished")
    assert opened_file.modes[0] == pytest.approx(opened_file.modes[1])
    np.testing.assert_array_equal(read_mesh(path).point_fields["DISP"], expected.point_fields["DISP"])
    first, second = (read_mesh(path, mode=mode).point_fields for mode in (1, 2))
    assert list(first) == list(second) == list(expected.point_fields)
    assert abs(np.corrcoef(first["DISP"].ravel(), second["DISP"].ravel())[0, 1]) < 0.9


@requires_ccx
def test_excitation_frequencies_follow_the_eigenmodes_and_are_no_times(tmp_path):
    path = solve_beam(tmp_path, FREQUENCY, f"*STEADY STATE DYNAMICS\n1000,2000,2\n{LOAD}{OUTPUT}")
    assert open_file(path).modes[3:] == [1000, 2000]
    assert "DISPI" in read_mesh(path, mode=4).point_fields
    with pytest.raises(InputError, match="data.mode"):
        read_mesh(path)


@requires_ccx
@pytest.mark.parametrize("keywords", [("NODE FILE", "EL FILE"), ("NODE OUTPUT", "ELEMENT OUTPUT")])
def test_output_on_a_node_set_is_nan_elsewhere(tmp_path, keywords):
    expected = read_mesh(solve_beam(tmp_path, STATIC)).point_fields
    output = "*{},NSET=TIP\nU\n*{},NSET=TIP\nS\n".format(*keywords)
    mesh = read_mesh(solve_beam(tmp_path, f"*STATIC\n{LOAD}{output}"))
    for name in ("DISP", "STRESS", "STRESS_Mises", "STRESS_PS1"):
        assert np.isnan(mesh.point_fields[name][~IS_TIP]).all()
        np.testing.assert_allclose(mesh.point_fields[name][IS_TIP], expected[name][IS_TIP], 1e-3, 1e-4)


@requires_ccx
def test_component_names_label_the_columns(tmp_path):
    mesh = read_mesh(solve_beam(tmp_path, f"*STATIC\n*CLOAD\nTIP,3,10\n{OUTPUT}"))
    names = mesh.component_names["STRESS"]
    assert names == ("SXX", "SYY", "SZZ", "SXY", "SYZ", "SZX")
    assert names[np.abs(mesh.point_fields["STRESS"].mean(axis=0)).argmax()] == "SZX"


@requires_ccx
def test_increments_and_steps_keep_their_fields(tmp_path):
    steps = (f"*STATIC,DIRECT\n.5,1\n{LOAD}*NODE FILE\nU\n", "*STATIC\n*NODE FILE\nRF\n")
    series = read_series(solve_beam(tmp_path, *steps, step_options=",NLGEOM"))
    assert [(mesh.time, *mesh.point_fields) for mesh in series] == [(0.5, "DISP"), (1, "DISP"), (2, "FORC")]


@requires_ccx
def test_failed_runs_have_their_status(tmp_path):
    overload = f"*STATIC\n.5,1,.2,.5\n*CLOAD\nTIP,2,2000\n{OUTPUT}"
    assert read_mesh(solve_beam(tmp_path, overload, material="*PLASTIC\n100,0\n")).solver_status == "stopped"
    binary_step = f"*STATIC,DIRECT\n.1,1\n{LOAD}*NODE OUTPUT\nU\n"
    path = solve_beam(tmp_path, binary_step, step_options=",NLGEOM,INC=2")
    assert read_mesh(path).solver_status == "stopped"
    assert read_mesh(solve_beam(tmp_path, f"*STATIC\n{LOAD}")).solver_status == "unsolved"


def test_a_buckling_reference_state_is_never_the_default(tmp_path):
    blocks = [(factor, 4, [1, 2, 3, 4], factor + 1) for factor in range(3)]
    path = write_frd(tmp_path / "a.frd", blocks)
    with pytest.raises(InputError, match="2 modes and no time step.*data.mode"):
        read_mesh(path)
    assert read_mesh(path, mode=1).point_fields["NDTEMP"][0] == 2
    assert read_mesh(write_frd(path, blocks[:2])).point_fields["NDTEMP"][0] == 2
    assert read_mesh(write_frd(path, blocks[:1], ending="")).solver_status == "unsolved"


@pytest.mark.parametrize("binary", [False, True])
def test_ascii_and_binary_files_are_read_and_truncation_is_refused(tmp_path, binary):
    grid = pv.UnstructuredGrid([4, 0, 1, 2, 3], [pv.CellType.TETRA], np.vstack([np.zeros(3), np.eye(3)]))
    grid.point_data["DISP"] = np.full((4, 3), 0.5)
    pyvista_frd.write(tmp_path / "a.frd", grid, binary=binary)
    mesh = read_mesh(tmp_path / "a.frd")
    np.testing.assert_array_equal(mesh.points, grid.points)
    assert list(mesh.point_fields) == ["DISP"] and (mesh.point_fields["DISP"] == 0.5).all()
    (tmp_path / "a.frd").write_bytes((tmp_path / "a.frd").read_bytes()[:-30])
    with pytest.raises(InputError, match="ends early"):
        read_mesh(tmp_path / "a.frd")


def test_every_truncation_is_an_unsolved_or_stopped_run(tmp_path):
    path = write_frd(tmp_path / "a.frd", [(time, 0, [1, 2, 3, 4], 5) for time in (1, 2)])
    data = path.read_bytes()
    for size in range(len("    1C"), len(data) - 1):
        path.write_bytes(data[:size])
        with suppress(UnsolvedCaseError):
            assert read_mesh(path).solver_status in ("unsolved", "stopped")
    path.write_text("not a result")
    with pytest.raises(InputError, match="no node block"):
        read_mesh(path)
