import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gnocli import Surrogate, train
from gnocli.runtime.storage import FORMAT_VERSIONS
from tests.formats.make import predict_bent_mesh, predict_surface, write_inputs

DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def assert_predictions_match(model, directory, names, tolerance):
    for graph, fields in json.loads((directory / "expected.json").read_text()).items():
        mesh = model.predict(directory / graph, gain=1.25)
        assert ("p_uncertainty" in mesh.array_names) == (graph == "3.gnograph")  # the other is unfamiliar
        for name in set(names) - ({"p_uncertainty"} - set(mesh.array_names)):
            np.testing.assert_allclose(mesh[name], fields[name], rtol=tolerance, atol=tolerance)


def test_current_formats_have_stored_files():
    assert "-".join(f"{kind}{n}" for kind, n in FORMAT_VERSIONS.items()) in [
        path.name for path in DIRECTORIES
    ]


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: path.name)
def test_stored_model_predicts_the_stored_values_on_stored_graphs(directory):
    assert_predictions_match(
        Surrogate.load(directory / "model.gno", "cpu"), directory, ["p", "k", "p_uncertainty"], 1e-3
    )


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: path.name)
def test_stored_checkpoint_resumes_to_the_stored_model(directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    (tmp_path / "run").mkdir()
    shutil.copy(directory / "checkpoint.safetensors", "run")
    assert_predictions_match(
        train("recipe.yaml", out="run", device="cpu", resume=True), directory, ["p", "k"], 1e-2
    )


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/surfaces.json")), ids=lambda path: path.parent.name
)
def test_stored_surface_models_predict_the_stored_values(path):
    for name, expected in json.loads(path.read_text()).items():
        actual = predict_surface(Surrogate.load(path.with_name(f"{name}.gno"), "cpu"), name)
        for key, values in expected.items():
            np.testing.assert_allclose(actual[key], values, rtol=1e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/pod.json")), ids=lambda path: path.parent.name
)
def test_stored_pod_model_predicts_the_stored_values(path):
    actual = predict_bent_mesh(Surrogate.load(path.with_suffix(".gno"), "cpu"))
    for name, values in json.loads(path.read_text()).items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-5, err_msg=name)
