from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gnocli.bench import commands, pipeline, steps
from gnocli.bench.gil_share import measure_gil_share
from gnocli.bench.measure import CPU, sum_alternating_times
from gnocli.bench.training import prepare_workload
from gnocli.cli import app
from gnocli.recipe.load import load_recipe
from gnocli.runtime.threads import use_thread_count
from tests.shape_studies import write_flow_study


def index_tables(result):
    return {table["title"].split(",")[0]: table["rows"] for table in result["tables"]}


@pytest.fixture(autouse=True)
def shorten_step_blocks(monkeypatch):
    monkeypatch.setattr("gnocli.bench.user_recipe.TIMED_STEP_COUNT", 2)


@pytest.fixture
def small_pipeline(monkeypatch, single_round):
    sizes = {"PLATE_COUNT": 2, "FILE_COUNT": 3, "POINT_COUNT": 5000, "CELL_COUNT": 1000}
    for name, value in sizes.items():
        monkeypatch.setattr(pipeline, name, value)


def test_graph_and_large_file_ratios_follow_from_the_times(run_bench, small_pipeline):
    tables = index_tables(run_bench("pipeline", "--only", "start,graph,large"))
    assert [row["what"] for row in tables["Times"][:2]] == ["gno --help", "gno train, invalid recipe"]
    times = [row["ms"] for row in tables["Times"][2:]]
    small_gno, small_scipy, large_gno, large_scipy = times[:4]
    _, small_preprocessing, small_graph, large_reader, large_preprocessing, large_graph = times[4:]
    expected = [
        small_scipy / small_gno,
        large_scipy / large_gno,
        large_preprocessing / large_reader,
        (large_preprocessing + large_graph) / (small_preprocessing + small_graph),
    ]
    assert [row["measured"] for row in tables["Summary"]] == pytest.approx(expected)
    assert all(list(row) == ["what", "measured"] for row in tables["Summary"])


def test_step_compares_networks_of_similar_size(run_bench, small_pipeline, monkeypatch):
    monkeypatch.setattr(steps, "measure_gil_share", lambda job, seconds: measure_gil_share(job, 0.1))
    monkeypatch.setattr(steps, "sum_alternating_times", lambda jobs, seconds: sum_alternating_times(jobs, 0))
    monkeypatch.setattr(steps, "_PAIRED_STEP_COUNT", 1)
    monkeypatch.setattr(pipeline, "time_steps", partial(steps.time_steps, step_count=2))
    with use_thread_count(2):
        result = run_bench("pipeline", "--only", "step")
    step_table, summary_table = result["tables"]
    gno_row, *transolver_rows = step_table["rows"][:3]
    for row in transolver_rows:
        assert gno_row["parameters"] == pytest.approx(row["parameters"], rel=0.25)
    for row in step_table["rows"]:
        assert step_table["title"] == f"Training step, {row['cases/s'] * row['ms'] / 1000:.0f} cases"
        assert row["MB"] > 4 * row["parameters"] / 1e6  # the float32 gradients alone
    speedup = min(row["ms"] for row in transolver_rows) / gno_row["ms"]
    assert summary_table["rows"][0]["measured"] == pytest.approx(speedup)
    assert [type(row["measured"]) for row in summary_table["rows"]] == [float] * 4


def test_timed_commands_write_every_file(run_bench, small_pipeline, monkeypatch):
    run_python = commands.run_python
    output_counts = []

    def run_and_count_outputs(*arguments):
        if arguments[:2] == commands.GNO_COMMAND:  # in this process, which has imported torch already
            outcome = CliRunner().invoke(app, [str(argument) for argument in arguments[2:]])
            assert outcome.exit_code == 0, outcome.output
        else:
            run_python(*arguments)
        output_counts.append(len(list(Path(arguments[-1]).glob("*.vtu"))))

    monkeypatch.setattr(commands, "run_python", run_and_count_outputs)
    monkeypatch.setattr(pipeline, "IMPORT_COMMAND", ("-c", "pass"))
    tables = index_tables(run_bench("pipeline", "--only", "predict,files"))
    assert output_counts == [1, 3, 3]
    one_file, imports, _, _, all_files, io_only = (row["ms"] for row in tables["Times"])
    expected = [(one_file - imports) / 1000, all_files / io_only]
    assert [row["measured"] for row in tables["Summary"]] == pytest.approx(expected)


def test_recipe_benchmark_includes_baselines_and_writes_no_run(gno, run_bench, single_round):
    assert gno("sample", "darcy", "--cases", 2, "--resolution", 12, "--out", "flow").status == 0
    tables = index_tables(run_bench("flow/recipe.yaml"))
    counts = {row["network"]: row["parameters"] for row in tables["Training step"]}
    assert len(counts) == 4
    assert counts["Transolver, AdamW"] == counts["Transolver, our trainer"] != counts["MeshGraphNet, AdamW"]
    assert len(tables["Times"]) == 3
    assert {path.name for path in Path().iterdir()} == {"flow", "bench-results"}


def test_recipe_benchmark_times_surface_samples_of_the_size_of_a_step(run_bench, single_round, tmp_path):
    recipe_path = write_flow_study(tmp_path, 4)
    workload = prepare_workload(load_recipe(recipe_path, ["training.nodes=100"]), CPU)
    assert {len(case.inputs) for case in next(workload.sampler.iterate_batches(0))} == {100}
    tables = index_tables(run_bench(recipe_path))
    assert len(tables["Times"]) == len(tables["Training step"]) == 3


def test_failed_command_raises_instead_of_being_timed():
    with pytest.raises(OSError, match="status 1:\nbroken"):
        commands.run_python("-c", "raise SystemExit('broken')")
