from statistics import fmean

import pytest

from gnocli.bench import paper, paper_errors, paper_memory
from gnocli.bench.paper_memory import EDGEWISE, GridStep
from gnocli.bench.training import run_training_loop
from gnocli.samples.dataset import write_samples

STEP_COUNT = 10


@pytest.fixture(autouse=True)
def small_problem(monkeypatch, single_round):
    """Training takes STEP_COUNT steps on 8² grids, so its errors do not depend on the clock."""

    def run_fixed_steps(workload, **options):
        return run_training_loop(workload.replace_training(minutes=None, steps=STEP_COUNT), **options)

    monkeypatch.setattr(paper, "SAMPLE_CASE_COUNT", 3)
    monkeypatch.setattr(paper, "SAMPLE_TEST_COUNT", 1)
    monkeypatch.setattr(paper, "SAMPLE_RESOLUTION", 8)
    monkeypatch.setattr(paper_errors, "MEASURED_STEP", GridStep(4, 0.6, case_count=2))
    monkeypatch.setattr(paper_errors, "run_training_loop", run_fixed_steps)


def list_rows(result):
    return [table["rows"] for table in result["tables"]]


def test_models_beat_the_mean_baseline_at_the_published_parameter_counts(
    run_bench, monkeypatch, tmp_path, compute_mean_baseline
):
    cases_directory = paper.write_darcy_cases(tmp_path)
    monkeypatch.setattr(paper, "write_darcy_cases", lambda _: cases_directory)
    monkeypatch.setattr(paper_errors, "PAPER_BY_SIZE", {(16, 2): paper_errors.PAPER_BY_SIZE[16, 2]})
    monkeypatch.setattr(paper_errors, "PAPER_BY_RANK", {"tucker": {2: 0.2177}})
    errors, costs, sizes, ranks = list_rows(run_bench("paper", "--only", "models,ablations"))
    mean_baseline = compute_mean_baseline(cases_directory)
    fine_mean_baseline = compute_mean_baseline(cases_directory, "fine")

    assert [row["model"] for row in errors] == ["gno", "lr-gno", "cp", "tt", "tucker", "fno"]
    assert [(row["model"], row["rank"]) for row in ranks] == [("tucker", 2)]
    assert all(0 < row["error"] < mean_baseline for row in (*errors, *sizes, *ranks))
    assert fmean(row["error"] for row in errors) < 0.92 * mean_baseline
    for row in errors:
        assert 0 < row["finer mesh"] < fine_mean_baseline and row["finer mesh"] != row["error"]
        assert row["epochs"] == STEP_COUNT  # the three cases are one batch
    for row in (*errors[:5], *sizes):
        assert row["parameters"] == pytest.approx(row["paper's parameters"], rel=0.05)
    peak_mb = {row["model"]: row["peak MB"] for row in costs}
    assert peak_mb.keys() == paper_memory.MODELS.keys()
    assert peak_mb[EDGEWISE] > peak_mb["gno"] > peak_mb["cp"] > sizes[0]["peak MB"] > 0


def test_fno_is_skipped_on_an_irregular_mesh(run_bench, monkeypatch, tmp_path):
    monkeypatch.setattr(paper_errors, "PAPER_BY_MODEL", {"fno": paper_errors.PAPER_BY_MODEL["fno"]})
    write_samples("plate", tmp_path / "plates", 2, resolution=20)
    errors, _ = list_rows(run_bench("paper", "--only", "models", "--cases", "plates"))
    assert errors[0]["error"] == "not a grid"


def test_memory_tables_show_growth_and_consistent_ratios(run_bench, monkeypatch, tmp_path):
    def create_small_step(resolution, radius, case_count=None, shared_mesh=True):
        return GridStep(resolution // 8, 4 * radius, 2, shared_mesh)

    monkeypatch.setattr(paper_memory, GridStep.__name__, create_small_step)
    monkeypatch.setattr(paper_memory, "PAPER_BY_VARIABLES", {"tt": (183, 217, 252)})
    two_models = {key: paper_memory.PAPER_BY_GRID[key] for key in ((EDGEWISE, None), ("cp", 8))}
    monkeypatch.setattr(paper_memory, "PAPER_BY_GRID", two_models)
    grids, comparison, variables = list_rows(run_bench("paper", "--only", "memory,variables"))

    assert all(row["measured"] for row in grids)
    edgewise_mb, cp_mb = (
        {(row["grid"], row["radius"]): row["peak MB"] for row in grids if row["model"] == name}
        for name in (EDGEWISE, "cp, rank 8")
    )
    for peak_mb in (edgewise_mb, cp_mb):
        assert 0 < peak_mb["16²", 0.16] < peak_mb["32²", 0.16] < peak_mb["64²", 0.16]
    assert edgewise_mb["32²", 0.16] > 1.5 * edgewise_mb["32²", 0.08]
    assert cp_mb["32²", 0.16] < 1.1 * cp_mb["32²", 0.08]
    assert variables[0]["peak MB"] < variables[1]["peak MB"] < variables[2]["peak MB"]

    for row in comparison:
        assert row["times less"] == pytest.approx(row["edge-wise gno MB"] / row["cp MB"])
    _, shared_row, _ = comparison
    assert shared_row["edge-wise gno MB"] == edgewise_mb["32²", 0.16]
    assert shared_row["cp MB"] == cp_mb["32²", 0.16]
    growth = cp_mb["32²", 0.16] / cp_mb["32²", 0.08] - 1
    assert shared_row["growth from radius 0.08, %"] == pytest.approx(100 * growth)
    assert (tmp_path / "bench-results" / "paper.png").stat().st_size
