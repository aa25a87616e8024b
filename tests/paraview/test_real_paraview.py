"""The plug-in and gno's output files in ParaView itself. One pvpython process serves all the tests."""

import csv
import json
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import pyvista
import yaml

from gnocli import Surrogate, train
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.io.write import write_block_series
from gnocli.optimisation.morph_mesh import MorphMesh
from gnocli.paraview.installation import PLUGIN_FILE, install_plugin
from gnocli.paraview.protocol import read_message
from gnocli.surrogate.batch_inference import predict_files
from gnocli.surrogate.jobs import plan_job
from gnocli.surrogate.surfaces.queries import build_query
from tests.loads import build_grid
from tests.paraview.cases import Case, assert_same_blocks, build_cases
from tests.shape_studies import build_box_surface

pytestmark = [
    pytest.mark.skipif(not shutil.which("pvpython"), reason="not installed: pvpython (python3-paraview)"),
    pytest.mark.filterwarnings("ignore::gnocli.errors.GnoWarning"),
]
LOAD_NAME = """load "α" <b>&'{0}\\"""
LOAD_LABEL = """load "α" &lt;b&gt;&amp;'{0}\\"""
CATEGORIES = """a; b 'ü'""", '<c> & "d"'


def train_tensor_model(directory):
    """Return a case of a POD model with a tensor output, whose names and path need escaping."""
    (directory / "train").mkdir(parents=True)
    rows = [["case", LOAD_NAME, "alloy"]]
    for index in range(12):
        mesh = build_grid()
        mesh["σ 1%"] = np.outer(1 + mesh.points[:, 0], np.arange(1, 7)) * (1 + index + 3 * (index % 2))
        for component, label in enumerate(["XX", "YY", "ZZ", "XY", "YZ", "XZ"]):
            mesh.GetPointData().GetArray(0).SetComponentName(component, label)
        mesh.save(directory / f"train/{index}.vtu")
        rows.append([index, 1 + index, CATEGORIES[index % 2]])
    with (directory / "cases.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    data = {"cases": "train", "table": "cases.csv", "inputs": [LOAD_NAME, "alloy"], "outputs": ["σ 1%"]}
    (directory / "recipe.yaml").write_text(yaml.safe_dump({"data": data}))
    train(directory / "recipe.yaml", ["model.kind=pod", "training.report=false"], out=directory / "run")
    return Case(directory / "run/model.gno", {LOAD_NAME: 10 / 3, "alloy": CATEGORIES[1]}, build_grid())


def save_mesh(mesh, stem):
    suffixes = {"MultiBlock": ".vtm", "PolyData": ".vtp", "ImageData": ".vti", "UnstructuredGrid": ".vtu"}
    mesh.save(path := stem.with_suffix(suffixes[type(mesh).__name__]))
    return path


def write_prediction(case, mesh_path, output_directory):
    """Return the file that `gno predict` writes."""
    model = Surrogate.load(case.model)
    job = plan_job(model, [case.geometry or mesh_path], None, case.values, may_study=False)
    query = build_query(mesh_path if case.geometry else None, case.plane)
    [path] = predict_files(model, job, output_directory, query=query)
    return path


def write_two_block_series(path):
    steps = [convert_to_mesh(build_grid()) for _ in range(2)]
    steps = [
        replace(mesh, time=time, point_fields={"p": np.full(36, time)}) for time, mesh in enumerate(steps, 1)
    ]
    write_block_series({"volume": steps, "wall": steps}, path)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paraview")
    cases = build_cases(directory) | {"tensor": train_tensor_model(directory / "it's <ü> & {0}")}
    names = install_plugin(directory / "plugin", [case.model for case in cases.values()])
    names_by_path = {Path(path): name for name, path in names.items()}
    plan = {"plugin": str(directory / "plugin" / PLUGIN_FILE), "files": {}, "proxies": {}}
    for name, case in cases.items():
        mesh_path = None if case.mesh is None else save_mesh(case.mesh, directory / name)
        plan["files"][f"{name}_file"] = str(write_prediction(case, mesh_path, directory / f"{name}_output"))
        properties = {LOAD_LABEL if key == LOAD_NAME else key: value for key, value in case.values.items()}
        properties |= {"Geometry File": str(case.geometry or ""), "Slice Plane": case.plane or ""}
        proxy_name = names_by_path[case.model] + ("_filter" if mesh_path else "_source")
        if name == "input_field":  # through the filter that has no sliders
            proxy_name = "gno_filter"
            texts = [str(each) for item in case.values.items() for each in item]
            properties = {"Model File": str(case.model), "Other Inputs": texts}
        plan["proxies"][name] = {
            "proxy": proxy_name,
            "input": mesh_path and str(mesh_path),
            "properties": properties,
            "time": 1.0 + case.time_index,
        }
    plan["files"]["block_series"] = str(write_two_block_series(directory / "blocks.pvd"))
    plan["files"]["morph"] = str(directory / "morph.stl")
    solids = pyvista.MultiBlock(
        {"left": build_box_surface(1), "right": build_box_surface(1).translate((2, 0, 0))}
    )
    MorphMesh.from_mesh(convert_to_mesh(solids)).write_stl(directory / "morph.stl")
    (directory / "plan.json").write_text(json.dumps(plan))
    command = ["pvpython", Path(__file__).with_name("run_in_paraview.py"), directory / "plan.json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0 and "ERR" not in process.stderr, process.stderr
    with (directory / "results").open("rb") as file:
        results, data_objects = read_message(file)
    outputs = dict(zip(results["names"], map(pyvista.wrap, data_objects), strict=True))
    return SimpleNamespace(outputs=outputs, cases=cases, results=results, plan=plan, log=process.stderr)


def test_the_plugin_and_the_output_files_have_the_values_of_predict(run, subtests):
    assert {Path(path).suffix for path in run.plan["files"].values()} == {".vtu", ".vtm", ".pvd", ".stl"}
    for name, case in run.cases.items():
        expected = case.predict_blocks()
        for key in (name, f"{name}_file"):
            with subtests.test(key):
                assert_same_blocks(run.outputs[key], expected)


def test_a_slider_does_not_prepare_the_design_again(run):
    assert not [name for name in run.cases if not run.results[name]["is_prepared_once"]]


def test_a_change_upstream_is_predicted(run):
    assert run.outputs["transformed"]["wall"].bounds.y_max == pytest.approx(0.9)
    assert run.results["transformed"]["status"].startswith("UNFAMILIAR DESIGN")


def test_a_series_has_its_times(run):
    assert run.results["animation_times"] == run.results["series_file"]["times"] == [1, 2]


def test_a_series_of_parts_has_its_named_blocks(run):
    blocks = run.outputs["block_series"]
    assert blocks.keys() == ["volume", "wall"]
    assert [set(block["p"]) for block in blocks.flatten()] == [{2}, {2}]


def test_a_morphed_stl_has_its_solids(run):
    surface = run.outputs["morph"]
    assert surface.volume == pytest.approx(2)
    assert np.bincount(surface["STLSolidLabeling"].astype(int)).tolist() == [12, 12]


def test_the_flag_the_quantities_and_the_warnings_are_shown(run):
    assert run.results["surface"]["status"].startswith("Familiar design\nCd = ")
    assert run.results["input_field"]["status"].startswith("UNFAMILIAR DESIGN")
    assert "are outside the domain" in run.log


def test_a_state_file_restores_the_parameters(run):
    assert_same_blocks(run.outputs["restored"], run.cases["tensor"].predict_blocks())


def test_the_child_process_ends_with_paraview(run):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(run.results["process_id"])
        assert not psutil.wait_procs([process], timeout=5)[1] or process.status() == psutil.STATUS_ZOMBIE
