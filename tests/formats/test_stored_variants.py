import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gnocli import Surrogate, train
from gnocli.data.constraints import Constraints
from gnocli.models.ensemble import count_members
from tests.formats.make_variants import RESUMABLE, VARIANTS, predict_outputs, write_inputs

DIRECTORY = Path(__file__).parent / "variants-format1"
EXPECTED = json.loads((DIRECTORY / "predictions.json").read_text())


def assert_predictions_match(model, variant, names, tolerance):
    actual = predict_outputs(model)
    for name in names:
        np.testing.assert_allclose(actual[name], EXPECTED[variant][name], rtol=tolerance, atol=tolerance)


def test_variants_cover_every_kind_an_ensemble_and_a_sinh_output():
    assert {
        "athena",
        "cp",
        "fno",
        "fourier-graph",
        "gno",
        "local-global",
        "lr-gno",
        "pod",
        "tt",
        "tucker",
    } <= set(EXPECTED)
    assert count_members(Surrogate.load(DIRECTORY / "ensemble.gno", "cpu").network) > 1
    assert Surrogate.load(DIRECTORY / "sinh.gno", "cpu").encoding.sinh_transforms


@pytest.mark.parametrize("variant", VARIANTS)
def test_stored_model_predicts_the_stored_values(variant):
    assert_predictions_match(
        Surrogate.load(DIRECTORY / f"{variant}.gno", "cpu"), variant, EXPECTED[variant], 1e-5
    )


@pytest.mark.parametrize("variant", RESUMABLE)
def test_stored_checkpoint_resumes_to_the_stored_model(variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    Path("run").mkdir()
    shutil.copy(DIRECTORY / f"{variant}.safetensors", "run/checkpoint.safetensors")
    shutil.copy(DIRECTORY / "local-global.gno", "start.gno")
    model = train("recipe.yaml", VARIANTS[variant], out="run", device="cpu", resume=True)
    encoding = replace(model.encoding, constraints=Constraints())  # the stored model has none
    assert_predictions_match(
        Surrogate(model.parts._replace(encoding=encoding), model.device), variant, ["p"], 1e-2
    )
