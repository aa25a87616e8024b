"""The default validation split, the refit on all the cases, and the intervals that they allow."""

import json
from itertools import islice

import numpy as np
import pytest
import torch

from gnocli.data.splits import count_validation_cases
from gnocli.evaluation.metrics import average_errors, compute_case_errors
from gnocli.recipe.load import load_recipe
from gnocli.runtime import storage
from gnocli.surrogate.quantities.evaluator import compute_factor
from gnocli.training import run
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.record_predictor import RecordPredictor
from gnocli.training.setup import prepare_training
from tests.studies import QUICK, build_square, write_study

CPU = torch.device("cpu")
OVERRIDES = [*QUICK, "training.steps=40", "model.senders=mesh", "quantities.Peak={max: p}"]


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("refit"), cases=20)


@pytest.fixture(scope="module")
def reference_run(recipe_path):
    return run.run_training(load_recipe(recipe_path, OVERRIDES), recipe_path.parent / "reference", CPU)


def train_until(recipe, path, step_count):
    steps = []
    monitor = TrainingMonitor(on_step=steps.append, should_stop=lambda: len(steps) == step_count)
    return run.run_training(recipe, path, CPU, monitor=monitor)


@pytest.mark.parametrize(
    "case_count, expected, expected_without_refit",
    [(4, 0, 0), (19, 2, 2), (20, 5, 2), (30, 7, 3), (60, 9, 6), (200, 20, 20), (1000, 32, 32)],
)
def test_default_validation_count(case_count, expected, expected_without_refit):
    assert count_validation_cases(case_count, None, True) == expected
    assert count_validation_cases(case_count, None, False) == expected_without_refit


@pytest.mark.parametrize("symmetries", [[], ["data.symmetries={mirror: y, through: [0, 0.5, 0]}"]])
@pytest.mark.parametrize(
    "overrides",
    [["model.senders=mesh"], ["model.senders=surface"], ["model.senders=mesh", "training.nodes=64"]],
)
def test_only_the_refit_draws_validation_cases(tmp_path, overrides, symmetries):
    path = write_study(tmp_path, lambda seed: build_square(12, seed), cases=5, tests=0)
    setup = prepare_training(load_recipe(path, [*QUICK, *overrides, *symmetries]), CPU, allows_refit=True)
    sampler = setup.sampler
    assert 5 * sampler.refit_count == len(sampler.cases)
    for is_refitting, records in ((False, setup.fitted_records), (True, setup.dataset.cases)):
        batches = islice(sampler.iterate_batches(0, is_refitting), sampler.steps_per_epoch)
        names = {case.case_name for batch in batches for case in batch}
        assert names & {record.name for record in setup.dataset.cases} == {record.name for record in records}


def test_explicit_validation_cases_are_never_fitted(recipe_path):
    recipe = load_recipe(recipe_path, [*OVERRIDES, "training.validation=0.25"])
    sampler = prepare_training(recipe, CPU, allows_refit=True).sampler
    assert (len(sampler.cases), sampler.refit_count) == (15, 0)


def test_the_report_without_test_cases_does_not_deny_the_intervals(recipe_path, tmp_path):
    overrides = ["data.test=null", "training.report=true", "training.steps=4"]
    run.run_training(load_recipe(recipe_path, [*OVERRIDES, *overrides]), tmp_path / "run", CPU)
    assert "These cases calibrated the error bars" in (tmp_path / "run/report.html").read_text()


def test_twenty_cases_give_intervals_and_a_learning_curve(reference_run):
    metrics = json.loads((reference_run.directory / "metrics.json").read_text())
    assert metrics["cases"]["validation"] == 5
    assert metrics["test"]["p"]["coverage"] > 0.5
    assert reference_run.model.quantities.has_intervals("Peak")
    curve = metrics["learning_curves"]["outputs"]["p"]
    assert (curve["cases"], curve["error"]) == (20, metrics["test"]["p"]["centred_l2"])


def test_validation_errors_are_those_of_the_network_before_the_refit(recipe_path, reference_run, tmp_path):
    recipe = load_recipe(recipe_path, OVERRIDES)
    setup = prepare_training(recipe, CPU, allows_refit=True)

    def compute_error(result):
        predictions = RecordPredictor(setup, result.model.network, None).predict_records(
            setup.validation_records
        )
        return average_errors(map(compute_case_errors, predictions))["p"]["centred_l2"]

    reported = reference_run.metrics["validation"]["p"]["centred_l2"]
    assert compute_error(train_until(recipe, tmp_path, 26)) == pytest.approx(reported, rel=1e-5)
    assert compute_error(reference_run) < reported


@pytest.mark.parametrize("step_count", [25, 26, 31])
def test_resuming_around_the_refit_is_bitwise_identical(recipe_path, reference_run, tmp_path, step_count):
    recipe = load_recipe(recipe_path, OVERRIDES)
    assert train_until(recipe, tmp_path, step_count).state.is_refitting == (step_count >= 26)
    run.run_training(recipe, tmp_path, CPU, resume=True)
    assert (tmp_path / "model.gno").read_bytes() == (reference_run.directory / "model.gno").read_bytes()


def test_a_checkpoint_of_format_1_keeps_its_split(recipe_path, tmp_path, monkeypatch):
    recipe = load_recipe(recipe_path, OVERRIDES)
    path = tmp_path / "checkpoint.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(
            run,
            "prepare_training",
            lambda *args, **kwargs: prepare_training(*args, **kwargs | {"allows_refit": False}),
        )
        train_until(recipe, tmp_path, 10)
        arrays, description = storage.load_arrays(path, "checkpoint")
        del description["progress"]["refit_fraction"], description["progress"]["is_refitting"]
        patch.setitem(storage.FORMAT_VERSIONS, "checkpoint", 1)
        storage.save_arrays(path, "checkpoint", arrays, description)
    result = run.run_training(recipe, tmp_path, CPU, resume=True)
    assert result.metrics["cases"]["validation"] == 2
    assert not result.state.is_refitting


@pytest.mark.parametrize("case_count", [5, 8, 9])
def test_quantity_factor_covers_normal_errors(case_count):
    trials = np.random.default_rng(0).normal(size=(4000, case_count + 1)).tolist()
    hits = [abs(new) <= compute_factor([(error, 1.0) for error in errors]) for new, *errors in trials]
    assert np.mean(hits) == pytest.approx(0.9, abs=0.015)
