import csv
import json

import numpy as np
import pytest
import torch

from gnocli import Surrogate, train
from gnocli.recipe.load import load_recipe
from gnocli.training.ensembling import is_overfitting
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.studies import build_square, write_study

SMALL_OVERRIDES = ["model.width=16", "model.layers=1", "training.steps=600", "training.report=false"]


def create_noisy_mesh(seed):
    """Half of the output's variance is noise, which a network can only memorise."""
    mesh = build_square(seed=seed)
    rng = np.random.default_rng(seed)
    mesh.point_data["a"] = rng.normal(size=36)
    mesh.point_data["p"] = mesh.point_data["a"] + rng.normal(size=36)
    return mesh


@pytest.mark.parametrize(
    "validation_errors, training_error, expected",
    [
        ([0.5, 0.3, 0.31, 0.3], 0.1, True),
        ([0.5, 0.3, 0.25, 0.2], 0.1, False),  # the validation error still decreases
        ([0.5, 0.3, 0.31, 0.3], 0.29, False),  # no generalisation gap
        ([0.3, 0.3, 0.3], 0.1, False),  # fewer than 4 validations
    ],
)
def test_overfitting_requires_a_plateau_and_a_generalisation_gap(validation_errors, training_error, expected):
    history = [{"validation_error": error, "training_error": training_error} for error in validation_errors]
    assert is_overfitting(history) == expected


def test_an_overfitting_run_builds_an_ensemble_and_resumes_bitwise_identically(tmp_path):
    recipe = write_study(tmp_path, create_noisy_mesh, cases=8, inputs=["a"])
    overrides = [*SMALL_OVERRIDES, "training.validation=0.4"]
    model = train(recipe, overrides, out=tmp_path / "reference")
    member_count = json.loads((tmp_path / "reference/metrics.json").read_text())["run"]["members"]
    with (tmp_path / "reference/history.csv").open() as file:
        assert 1 < member_count == len({row["member"] for row in csv.DictReader(file)})
    assert not torch.equal(*(member.lift for member in model.network.members[:2]))
    reloaded = Surrogate.load(tmp_path / "reference")
    assert (reloaded.predict(create_noisy_mesh(50))["p"] == model.predict(create_noisy_mesh(50))["p"]).all()

    steps = []
    monitor = TrainingMonitor(on_step=steps.append, should_stop=lambda: len(steps) == 500)
    run_training(load_recipe(recipe, overrides), tmp_path / "resumed", monitor=monitor)
    train(recipe, overrides, out=tmp_path / "resumed", resume=True)
    assert (tmp_path / "resumed/model.gno").read_bytes() == (tmp_path / "reference/model.gno").read_bytes()

    fine_tuned = train(
        recipe,
        ["training.steps=2", f"training.start_from={tmp_path / 'reference'}"],
        out=tmp_path / "fine_tuned",
    )
    assert len(fine_tuned.network.members) == member_count
    assert train(recipe, [*overrides, "model.members=1"], out=tmp_path / "single").network.lift.ndim == 2
