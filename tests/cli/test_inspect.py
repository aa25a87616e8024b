import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv

from gnocli.data.graph_file import StoredGraph, save_graph_file
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.io.write import write_series

SHELL_FILE = "med/static_shell_cantilever_code_aster.rmed"


def build_plate(scale=1.0, **fields):
    grid = pv.ImageData(dimensions=(11, 11, 1), spacing=(0.1 * scale,) * 3).cast_to_unstructured_grid()
    for name, value in fields.items():
        grid.point_data[name] = np.full(121, float(value))
    return grid


def expand_shell_layers(file_name, component_counts):
    """The manifest lists a shell's Gauss-point stress once; the reader returns a field for each layer."""
    expanded = dict(component_counts)
    if file_name == SHELL_FILE and "result__SIEF_ELGA" in expanded:
        component_count = expanded.pop("result__SIEF_ELGA")
        expanded |= {f"result__SIEF_ELGA_subpoint_{layer}": component_count for layer in (1, 2, 3)}
    return expanded


def test_real_files_agree_with_their_manifest(gno, shared):
    directory = shared / "meshes"
    result = gno("inspect", directory, "--json")
    assert result.status == 0, result.err
    reports = {report["file"]: report for report in json.loads(result.out)}
    manifest = json.loads((directory / "MANIFEST.json").read_text())
    assert set(reports) == {str(directory / reference["file"]) for reference in manifest}
    for reference in manifest:
        name = reference["file"]
        report = reports[str(directory / name)]
        # The manifest counts boundary blocks where they are parts of the file with separate points.
        parts = report["blocks"] if reference["kind"] in ("vtm", "ensight", "cgns") else [report]
        assert reference["points"] in (report["points"], sum(part["points"] for part in parts)), name
        assert report["unique_points"] == reference.get("unique_points", reference["points"]), name
        assert sum(part["cells"] for part in parts) == sum(reference["cells"].values()), name
        assert sum((Counter(part["cell_types"]) for part in parts), Counter()) == reference["cells"], name
        tolerance = 1e-5 * np.abs(reference["bounds"]).max()
        assert report["bounds"] == pytest.approx(reference["bounds"], abs=tolerance), name
        assert report["time_steps"] == reference["time_steps"], name
        assert report["time"] == pytest.approx(reference.get("last_time", report["time"])), name
        assert set(report["groups"]) >= set(reference.get("groups", ())), name
        assert report["radius"] > 0 and report["spacing"]["min"] > 0, name
        for location in ("point_fields", "cell_fields"):
            widths = expand_shell_layers(name, reference[location])
            assert {field: report[location][field]["components"] for field in widths} == widths, name
        if probe := reference["probe"]:
            fields = [part[f"{probe['at']}_fields"][probe["field"]] for part in parts]
            counts = [part[f"{probe['at']}s"] for part in parts]
            mean = np.average([field["mean"] for field in fields], weights=counts)
            actual = min(field["min"] for field in fields), max(field["max"] for field in fields), mean
            expected = probe["min"], probe["max"], probe["mean"]
            assert actual == pytest.approx(expected, abs=1e-5 * np.abs(expected).max()), name


def test_directory_report_lists_inconsistent_and_unreadable_files(gno, tmp_path):
    for index in range(3):
        build_plate(p=index, T=1).save(tmp_path / f"good{index}.vtu")
    build_plate(p=5).save(tmp_path / "incomplete.vtu")
    build_plate(1000, p=6, T=1).save(tmp_path / "millimetres.vtu")
    build_plate(p=np.nan, T=1).save(tmp_path / "nan.vtu")
    shutil.copy(tmp_path / "good1.vtu", tmp_path / "repeated.vtu")
    (tmp_path / "truncated.vtu").write_bytes((tmp_path / "good0.vtu").read_bytes()[:500])
    result = gno("inspect", ".")
    assert result.status == 2 and "1 of 8 files are broken:\ntruncated.vtu: cannot be read" in result.err
    assert result.out.splitlines()[-4:] == [
        'incomplete.vtu: lacks the point field "T"',
        "millimetres.vtu: has a mesh 1,000 times the size of the other cases': other units?",
        'nan.vtu: has 121 NaN or infinite values in "p"',
        "repeated.vtu: is a duplicate of good1.vtu",
    ]


def test_report_has_spacing_radius_and_escaped_names(gno, tmp_path):
    build_plate(**{"[red]a\x9b": 1}).save(tmp_path / "a.vtu")
    (report,) = json.loads(gno("inspect", "a.vtu", "--json").out)
    assert report["dimension"] == 2 and report["spacing"]["median"] == pytest.approx(0.1)
    assert 0.15 < report["radius"] < 0.35
    assert r"[red]a\x9b" in gno("inspect", "a.vtu").out


@pytest.mark.parametrize("name", ["a.pvd", "a.gnograph"])
def test_time_option_selects_the_step(gno, tmp_path, name):
    steps = [replace(convert_to_mesh(build_plate(p=time)), time=time) for time in (1.0, 2.0)]
    write_series(steps, tmp_path / "a.pvd")
    save_graph_file(tmp_path / "a.gnograph", steps, StoredGraph("", 0.2, None, {}))
    (report,) = json.loads(gno("inspect", name, "--json", "--time", "1").out)
    assert (report["time_steps"], report["point_fields"]["p"]["mean"]) == (2, 1)
    assert gno("inspect", name, "--time", "first").status == 2
