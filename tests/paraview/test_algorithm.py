"""The plug-in's algorithm and its child process, in a plain VTK pipeline."""

import ast
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista

from gnocli.meshes.io.vtk_pipeline import capture_vtk_messages
from gnocli.paraview import algorithm
from gnocli.paraview.client import Client
from tests.paraview.cases import FLOW_MODEL, SOLID_MODEL, VARIANTS, Case, assert_same_blocks, build_cases
from tests.shape_studies import build_cylinder_surface

ROOT = Path(algorithm.__file__).parents[2]


@pytest.fixture(scope="module")
def client():
    client = Client()
    client.command = [sys.executable, "-m", "gnocli", "paraview", "--serve"]
    client.environment = {"PYTHONPATH": str(ROOT)}
    yield client
    if process := client._process:
        process.communicate(timeout=60)  # closes its input, as the end of ParaView does
        assert process.returncode == 0


@pytest.fixture(autouse=True)
def messages(client, monkeypatch):
    monkeypatch.setattr(algorithm, "CLIENT", client)
    with capture_vtk_messages() as window:
        yield window


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return build_cases(tmp_path_factory.mktemp("designs"))


def create_algorithm(case):
    result = algorithm.PredictionSource() if case.mesh is None else algorithm.PredictionFilter()
    if case.mesh is not None:
        result.SetInputDataObject(case.mesh)
    for key, value in {"model": case.model, "geometry": case.geometry, "slice": case.plane}.items():
        result.SetOption(key, value and str(value))
    for name, value in case.values.items():
        result.SetParameter(json.dumps(name), value)
    return result


def update_outputs(prediction, time=0.0):
    prediction.UpdateTimeStep(time)
    status = prediction.GetOutputDataObject(1).GetValue(0, 0).ToString()
    return pyvista.wrap(prediction.GetOutputDataObject(0)), " ".join(status.split())


def test_every_kind_of_model_gives_the_values_of_predict(cases, subtests):
    for name, case in cases.items():
        with subtests.test(name):
            assert_same_blocks(
                update_outputs(create_algorithm(case), 1.0 + case.time_index)[0], case.predict_blocks()
            )


def test_a_slider_updates_the_fields_and_the_flag(cases):
    prediction = create_algorithm(cases["parts"])
    blocks, status = update_outputs(prediction)
    assert blocks.keys() == ["volume", "wall"]
    assert status.startswith(f"Familiar design Cd = {blocks.field_data['Cd'][0]:.5g}")
    prediction.SetParameter('"speed"', 9.0)
    blocks, status = update_outputs(prediction)
    assert_same_blocks(blocks, Case(FLOW_MODEL, {"speed": 9}, cases["parts"].mesh).predict_blocks())
    assert status.startswith("UNFAMILIAR DESIGN") and "speed 9 is outside" in status
    assert blocks.field_data["gno_familiar"] == 0


def test_a_changed_input_or_file_is_read_again(tmp_path):
    shutil.copy(SOLID_MODEL, model := tmp_path / "model.gno")
    build_cylinder_surface(0.4).save(geometry := tmp_path / "body.stl")
    points = pyvista.PolyData([[2.0, 0.1, 0], [3, 1, 0]])
    case = Case(model, {"speed": 1.5}, points, geometry)
    prediction = create_algorithm(case)
    assert update_outputs(prediction)[1].startswith("ERROR")
    for change in (
        lambda: shutil.copy(FLOW_MODEL, model),
        lambda: build_cylinder_surface(0.55, 80).save(geometry),
        lambda: points.translate((1, 0, 0), inplace=True),
    ):
        change()
        prediction.Modified()
        assert_same_blocks(update_outputs(prediction)[0], case.predict_blocks())


def test_a_series_follows_the_time(cases):
    prediction = create_algorithm(cases["series"])
    fields = [np.array(update_outputs(prediction, time)[0][0]["p"]) for time in (0, 1, 1.9, 2, 7)]
    assert [np.array_equal(each, fields[0]) for each in fields] == [True, True, True, False, False]


@pytest.mark.parametrize(
    "method, arguments, message",
    [
        ("SetOption", ("model", None), "Model File is empty"),
        ("SetOption", ("model", "absent.gno"), "absent.gno: cannot be opened"),
        ("SetOption", ("geometry", None), "Geometry File is empty"),
        ("SetOption", ("geometry", "$a$.stl"), r"\$a\$.stl: "),
        ("SetOption", ("slice", "w=1"), "w=1"),
        ("SetOption", ("model", str(VARIANTS / "pod.gno")), "ERROR: "),
        ("SetParameter", ('"speed"', float("nan")), "give a finite number"),
        ("AddOtherInput", ("speed", "2"), '"speed" is given twice'),
    ],
)
def test_bad_input_gives_a_message_and_no_fields(cases, messages, method, arguments, message):
    prediction = create_algorithm(cases["source"])
    assert len(update_outputs(prediction)[0]) == 1
    getattr(prediction, method)(*arguments)
    blocks, status = update_outputs(prediction)
    assert not len(blocks) and not blocks.field_data.keys()
    assert status.startswith("ERROR") and message in status and "process ended" not in status
    assert "gno: " in messages.GetOutput()


def test_an_input_without_its_patches_gives_advice(cases):
    status = update_outputs(create_algorithm(replace(cases["parts"], mesh=cases["parts"].mesh["fluid"])))[1]
    assert 'has no group "wall"' in status and status.endswith("give the design as Geometry File")


def test_a_crash_is_reported_and_the_next_process_receives_the_input(cases, client, monkeypatch):
    prediction = create_algorithm(cases["surface"])
    update_outputs(prediction)
    failing_client = Client()
    code = "import os, sys; sys.exit(str([os.getenv(name) for name in sys.argv[1:]]))"
    failing_client.command = [sys.executable, "-c", code, "PYTHONHOME", "LD_LIBRARY_PATH", "PYTHONPATH"]
    failing_client.environment = {"PYTHONPATH": "recorded"}
    with monkeypatch.context() as patch:
        for name in failing_client.command[3:]:
            patch.setenv(name, "/paraview")
        patch.setattr(algorithm, "CLIENT", failing_client)
        prediction.Modified()
        blocks, status = update_outputs(prediction)
        assert not len(blocks)
        assert "ended with status 1" in status and status.endswith("[None, None, 'recorded']")
        failing_client.command = ["/absent/python"]
        prediction.Modified()
        assert "run `gno paraview` again" in update_outputs(prediction)[1]
    client._owners.clear()  # as for a new process
    prediction.Modified()
    assert_same_blocks(update_outputs(prediction)[0], cases["surface"].predict_blocks())


@pytest.mark.parametrize("name", ["__init__", "algorithm", "client", "protocol"])
def test_paraviews_modules_need_only_python_39_and_vtk(name):
    tree = ast.parse((ROOT / f"gnocli/paraview/{name}.py").read_bytes(), feature_version=(3, 9))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    modules -= {"gnocli.paraview.client", "gnocli.paraview.protocol"}
    assert {module.partition(".")[0] for module in modules} <= {"vtkmodules", *sys.stdlib_module_names}
