from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from gnocli.bench import accuracy, trials
from gnocli.bench.baselines.published import BASELINES
from gnocli.bench.measure import CPU, Timing
from gnocli.bench.training import TrainingLog, load_recipe_with_tests
from gnocli.bench.trial_store import TrialStore
from gnocli.bench.trials import TrialResult
from gnocli.data.dataset import load_dataset
from gnocli.samples.dataset import write_samples
from gnocli.training.hyperparameters import Hardware
from tests.shape_studies import write_flow_study

STEP_COUNT = 12


@pytest.fixture(scope="module")
def darcy_directory(tmp_path_factory):
    return write_samples("darcy", tmp_path_factory.mktemp("accuracy") / "cases", 6, 2, resolution=8).parent


@pytest.fixture
def step_budget(monkeypatch):
    """Each trial takes STEP_COUNT steps at the smallest size, so its errors do not depend on the clock."""
    create_recipes = accuracy._create_recipes

    def create_step_recipes(*arguments):
        (recipe,) = create_recipes(*arguments)
        training = recipe.training.model_copy(update={"minutes": None, "steps": STEP_COUNT})
        return [recipe.model_copy(update={"training": training})]

    monkeypatch.setattr(accuracy, "_create_recipes", create_step_recipes)
    for key, baseline in BASELINES.items():
        monkeypatch.setitem(BASELINES, key, replace(baseline, sizes=baseline.sizes[:1], overrides={}))


@pytest.mark.parametrize(
    ("key", "options"), [("transolver", {}), ("flare", {"pct_start": 0.1, "div_factor": 1e4})]
)
def test_schedule_matches_torch_one_cycle(key, options):
    optimiser = torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=1000, **options)
    baseline = BASELINES[key]
    for step in range(999):
        group = optimiser.param_groups[0]
        assert baseline.learning_rate_schedule(step, step / 1000) == pytest.approx(group["lr"], abs=2e-5)
        assert baseline.beta1_schedule(step, step / 1000) == pytest.approx(group["betas"][0], abs=2e-3)
        optimiser.step()
        scheduler.step()


def test_ratios_use_the_best_baseline_and_exclude_gno():
    errors_by_model = {"gno": [1, 3], "A, as published": [8, 8], "A, with our training aids": [4, 4]}
    log = TrainingLog(0, 0, None, [])
    results = {
        name: [
            TrialResult({"u": {"relative_l2": error / 10, "centred_l2": error}}, log, 1, "", 0)
            for error in errors
        ]
        for name, errors in errors_by_model.items()
    }
    gno_row = accuracy.tabulate_errors(results, "u")[0]
    assert list(gno_row.values())[1:] == pytest.approx([0.2, 0.02**0.5, 2, 0.5, 0.25])


def test_real_reparametrisation_preserves_the_output():
    library = pytest.importorskip("neuralop.models")
    from gnocli.bench.baselines.neural_operators import _reparametrise_as_real_matrices

    torch.manual_seed(0)
    network = library.FNO((4, 4), 2, 1, 8)
    inputs = torch.randn(2, 2, 8, 8)
    expected = network(inputs)
    _reparametrise_as_real_matrices(network)
    assert not any(parameter.is_complex() for parameter in network.parameters())
    torch.testing.assert_close(network(inputs), expected)


def test_trials_beat_the_mean_baseline_and_report_consistent_ratios(
    run_bench, step_budget, darcy_directory, compute_mean_baseline
):
    pytest.importorskip("neuralop")
    parts = "gno,pod,gp,mmgp,meshgraphnet-ours,fno,gino-published"
    result = run_bench("accuracy", "--cases", darcy_directory, "--only", parts)
    error_table, cost_table = result["tables"]
    errors = {row["model"]: row for row in error_table["rows"]}
    costs = {row["model"]: row for row in cost_table["rows"]}
    mean_baseline = compute_mean_baseline(darcy_directory)
    assert len(errors) == 6 and errors.keys() == costs.keys() == result["plots"][0]["lines"].keys()
    assert len({row["relative L2"] for row in errors.values()}) == 6
    assert "pod does not apply" in cost_table["note"]
    assert "names no column of a table" in cost_table["note"]
    assert all(0 < row["relative L2"] < mean_baseline for row in errors.values())
    assert errors["gno"]["relative L2"] < 0.9 * mean_baseline

    best_baseline = min(row["centred L2"] for name, row in errors.items() if name != "gno")
    best_published = min(
        row["centred L2"] for name, row in errors.items() if name != "gno" and not name.endswith("aids")
    )
    for name, row in errors.items():
        assert row["ratio to best baseline"] == pytest.approx(row["centred L2"] / best_baseline)
        assert row["to best as published"] == pytest.approx(row["centred L2"] / best_published)
        assert costs[name]["steps"] == (0 if name == "MMGP" else STEP_COUNT)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_physicsnemo_baselines_train_with_both_protocols(run_bench, step_budget, darcy_directory):
    pytest.importorskip("physicsnemo", reason="needs the extra `physicsnemo`")
    result = run_bench("accuracy", "--cases", darcy_directory, "--only", "transolver,flare,geotransolver")
    error_table, cost_table = result["tables"]
    assert len({row["relative L2"] for row in error_table["rows"]}) == 6
    assert all(len(curve) and curve[-1][1] < 1.5 for curve in result["plots"][0]["lines"].values())

    # gno's boundary inputs widen only the first layer of Transolver, which has 64 outputs.
    published_count, aided_count = (row["parameters"] for row in cost_table["rows"][:2])
    assert aided_count > published_count and (aided_count - published_count) % 64 == 0


def test_missing_library_is_reported_with_its_extra(run_bench, darcy_directory, monkeypatch):
    monkeypatch.setattr(accuracy, "find_spec", lambda module: None)
    cost_table = run_bench("accuracy", "--cases", darcy_directory, "--only", "flare")["tables"][-1]
    assert not cost_table["rows"] and "from the extra `physicsnemo`" in cost_table["note"]


def test_baselines_predict_only_the_outputs_on_the_main_mesh(run_bench, step_budget, tmp_path):
    write_flow_study(tmp_path, 4, test="train/case_3.vtm", cases="train/case_[012].vtm")
    tables = run_bench("accuracy", "--cases", tmp_path, "--only", "meshgraphnet-ours")["tables"][:-1]
    row_counts = {table["title"].removeprefix("Test error: "): len(table["rows"]) for table in tables}
    assert row_counts.pop("wall/p") == 0
    assert set(row_counts.values()) == {1}


def test_rerun_reads_saved_trials_and_repeats_invalid_ones(
    run_bench, step_budget, darcy_directory, monkeypatch
):
    trial_configs = []

    def record_trial(workload, baseline, config):
        trial_configs.append(config)
        return TrialResult(
            {"u": {"relative_l2": 0.5, "centred_l2": None}}, TrainingLog(1, 2, 3, [(4, 5)]), 6, "", 7
        )

    monkeypatch.setattr(accuracy, "run_baseline_trial", record_trial)
    arguments = "accuracy", "--cases", darcy_directory, "--only"
    first = run_bench(*arguments, "meshgraphnet-published")
    second = run_bench(*arguments, "meshgraphnet")
    assert [config.as_published for config in trial_configs] == [True, False]
    assert second["tables"][1]["rows"][:1] == first["tables"][1]["rows"]
    assert "Saved trials" in second["tables"][1]["note"]
    for path in Path("bench-results", accuracy.TRIAL_DIRECTORY).iterdir():
        path.write_text("{")
    run_bench(*arguments, "meshgraphnet-published")
    assert len(trial_configs) == 3


def test_saved_trials_depend_on_the_settings_and_the_test_cases(darcy_directory, tmp_path):
    dataset = load_dataset(load_recipe_with_tests(darcy_directory).data)
    variants = [
        (dataset, "a"),
        (dataset, "b"),
        (replace(dataset, test=dataset.test[:1]), "a"),
        (dataset, "a"),
    ]
    results = [
        TrialStore(tmp_path, *variant).load_or_compute("key", int, partial(int, index))
        for index, variant in enumerate(variants)
    ]
    assert results == [0, 1, 2, 0]


def test_aided_baseline_is_sampled_and_ensembled(darcy_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("gnocli.training.ensembling.is_overfitting", lambda history: len(history) > 0)
    monkeypatch.setattr("gnocli.training.ensembling._MAX_ERROR_RATIO", 1e9)
    hardware = replace(Hardware.from_device(CPU), sample_size_range=(16, 16))
    monkeypatch.setattr(Hardware, "from_device", lambda *_: hardware)
    recipe = load_recipe_with_tests(darcy_directory)
    dataset = load_dataset(recipe.data)
    baseline = BASELINES["meshgraphnet"]
    published, aided = (
        trials.prepare_baseline_workload(recipe, dataset, CPU, tmp_path, baseline, as_published)
        for as_published in (True, False)
    )
    published_count, aided_count = (
        len(next(each.sampler.iterate_batches(0))[0].inputs) for each in (published, aided)
    )
    assert aided_count < published_count == len(dataset.cases[0].case.geometry.weights)
    assert published.sampler.refit_count == 0 < aided.sampler.refit_count
    workload = aided.replace_training(minutes=None, steps=40)
    result = trials.run_baseline_trial(workload, baseline, trials.TrialConfig(baseline.sizes[0], False))
    assert not result.description.endswith("members 1")


def test_size_selection_returns_the_largest_size_within_the_budget(monkeypatch, darcy_directory, tmp_path):
    baseline = BASELINES["meshgraphnet"]
    recipe = load_recipe_with_tests(darcy_directory)
    dataset = load_dataset(recipe.data)
    workload = trials.prepare_baseline_workload(
        recipe, dataset, CPU, tmp_path, baseline, True
    ).replace_training(minutes=1)
    step_seconds = iter([0.011, 0.013])  # 10,000 cases in a minute need 0.012 s per batch of 2

    def time_step(jobs, *_):
        jobs["step"]()
        return {"step": Timing(next(step_seconds), 0, 1)}

    monkeypatch.setattr(trials, "time_jobs", time_step)
    assert trials.select_network_size(workload, baseline, as_published=True) == baseline.sizes[1]


@pytest.mark.parametrize("arguments", [("accuracy", "--minutes", "nan"), ("layers", "--seeds", "2")])
def test_invalid_options_are_rejected(gno, arguments):
    outcome = gno("bench", *arguments)
    assert outcome.status == 2 and arguments[1] in outcome.err
