"""`gno bench pipeline`: graph construction, the training step and whole commands, on sample plates."""

import logging
import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import torch

from gnocli.bench.commands import (
    GNO_COMMAND,
    IMPORT_COMMAND,
    REWRITE_COMMAND,
    run_python,
    run_with_output_directory,
    write_copies,
)
from gnocli.bench.compilation import time_compilation
from gnocli.bench.large_file import time_large_file
from gnocli.bench.measure import CPU, Job, Timing, time_jobs
from gnocli.bench.neighbours import MEAN_DEGREE, time_radius_graph
from gnocli.bench.results import Plot, Row, SuiteResult, Table, create_summary_row, describe_hardware
from gnocli.bench.steps import (
    create_gno_variant,
    create_transolver_variants,
    measure_step_gil_percent,
    measure_thread_scaling,
    time_steps,
)
from gnocli.bench.suites import SuiteOptions
from gnocli.bench.training import Workload, prepare_workload, run_training_pipeline
from gnocli.bench.user_recipe import create_prediction_jobs
from gnocli.recipe.load import load_recipe
from gnocli.runtime.storage import write_text
from gnocli.samples.dataset import write_samples

logger = logging.getLogger(__name__)

PLATE_COUNT = 40
FILE_COUNT = 1000
POINT_COUNT = 1_000_000
CELL_COUNT = 1_000_000
STEP_MODEL_OVERRIDES = (
    "model.kind=local-global",
    "model.width=48",
    "model.hidden=48",
    "model.layers=4",
    "model.local_layers=4",
)


@dataclass
class _SuiteContext:
    """The cases and the model that the parts share, created on first use, and the parts' results."""

    options: SuiteOptions
    scratch_directory: Path
    time_rows: list[Row] = field(default_factory=list)
    summary_rows: list[Row] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)

    @cached_property
    def recipe_path(self) -> Path:
        return write_samples("plate", self.scratch_directory / "plates", PLATE_COUNT, test_count=1)

    @property
    def run_directory(self) -> Path:
        return self.scratch_directory / "run"

    @cached_property
    def trained_workload(self) -> Workload:
        """A model that reads the mesh, with error bars, saved in `run_directory`.

        Two steps suffice to time predictions.
        """
        overrides = ["model.senders=mesh", "training.validation=0.25", "training.report=false"]
        recipe = load_recipe(self.recipe_path, overrides)
        workload = prepare_workload(recipe, self.options.device).replace_training(minutes=None, steps=2)
        model, _, _ = run_training_pipeline(workload.recipe, self.run_directory, self.options.device)
        return replace(workload, model=model)

    @property
    def case_paths(self) -> list[Path]:
        return [Path(record.case.mesh.source) for record in self.trained_workload.dataset.cases]

    def create_predict_job(self, input_path: Path) -> Job:
        arguments = ("predict", self.run_directory, input_path, "--device", str(self.options.device))
        return partial(run_with_output_directory, self.scratch_directory, *GNO_COMMAND, *arguments)

    def record_timings(self, timings: dict[str, Timing]) -> list[float]:
        """Add a row for each timing, and return their seconds."""
        self.time_rows += [{"what": name, **timing.to_cells()} for name, timing in timings.items()]
        return [timing.seconds for timing in timings.values()]

    def record_summary(self, label: str, value: float | str) -> None:
        self.summary_rows.append(create_summary_row(label, value))


def _time_graph_construction(context: _SuiteContext) -> None:
    full = context.options.full
    lines: dict[str, list[tuple[float, float]]] = {}
    for dimension in (2, 3) if full else (2,):
        for point_count in (POINT_COUNT // 100, POINT_COUNT):
            gno_timing, scipy_timing, method, edges_equal = time_radius_graph(
                point_count, dimension, 7 if full else 3
            )
            size = f"{point_count:,} points in {dimension}D, {MEAN_DEGREE} neighbours"
            context.record_timings(
                {f"radius_graph, {size}": gno_timing, f"SciPy's {method}, {size}": scipy_timing}
            )
            for name, timing in (("gno", gno_timing), ("SciPy", scipy_timing)):
                lines.setdefault(f"{name}, {dimension}D", []).append((point_count, timing.seconds))
            speedup = scipy_timing.seconds / gno_timing.seconds if edges_equal else "the edges differ"
            context.record_summary(f"radius graph, {size}: times faster than SciPy", speedup)
    context.plots.append(Plot("Radius graph", "points", "seconds", lines))


def _time_training_step(context: _SuiteContext) -> None:
    device = context.options.device
    workload = prepare_workload(load_recipe(context.recipe_path, STEP_MODEL_OVERRIDES), device)
    network = workload.network
    baselines = create_transolver_variants(workload)
    variants = {"local-global": create_gno_variant(workload, network), **baselines}
    seconds = 20 if context.options.full else 8
    rows = time_steps(workload, variants, seconds)
    context.tables.append(Table(f"Training step, {workload.recipe.training.batch_size} cases", rows))
    throughput = {row["network"]: float(row["cases/s"] or 0) for row in rows}
    speedup = throughput["local-global"] / max(throughput[name] for name in baselines)
    context.record_summary("training step: times faster than Transolver", speedup)
    if device.type == "cpu":
        scalings: tuple[float | str, ...] = (
            measure_thread_scaling(workload, 2 * seconds)
            if torch.get_num_threads() > 1
            else ("needs two threads",) * 2
        )
        for name, scaling in zip(("training step", "independent products"), scalings, strict=True):
            context.record_summary(f"{name}: times faster on two cores than on one", scaling)
        gil_percent = measure_step_gil_percent(workload, seconds)
        context.record_summary("training step: % of the time that holds the GIL", gil_percent)


def _time_startup(context: _SuiteContext) -> None:
    recipe_path = context.scratch_directory / "invalid.yaml"
    write_text(recipe_path, "data: {cases: runs, outputs: [pressure]}\ntraining: {epoch: 3}\n")
    jobs: dict[str, Job] = {
        "gno --help": partial(run_python, *GNO_COMMAND, "--help"),
        "gno train, invalid recipe": partial(
            run_python, *GNO_COMMAND, "train", recipe_path, expected_status=2
        ),
    }
    context.record_timings(time_jobs(jobs, seconds=2))


def _time_single_prediction(context: _SuiteContext) -> None:
    jobs: dict[str, Job] = {
        "gno predict, one file": context.create_predict_job(context.case_paths[0]),
        IMPORT_COMMAND[1]: partial(run_python, *IMPORT_COMMAND),
    }
    timings = time_jobs(jobs, seconds=0, rounds=7 if context.options.full else 3)
    predict_seconds, import_seconds = context.record_timings(timings)
    context.record_summary(
        "gno predict, one file: seconds more than the imports", predict_seconds - import_seconds
    )


def _time_batch_prediction(context: _SuiteContext) -> None:
    workload = context.trained_workload
    records = workload.dataset.cases
    input_directory = context.scratch_directory / "copies"
    write_copies(context.case_paths, FILE_COUNT, input_directory)
    model_timings = time_jobs(create_prediction_jobs(workload.model, records), context.options.device)
    context.record_timings(
        {
            f"{name}, {FILE_COUNT:,} cases": timing.divide_by(len(records) / FILE_COUNT)
            for name, timing in model_timings.items()
        }
    )
    label = f"gno predict, {FILE_COUNT:,} files"
    jobs: dict[str, Job] = {
        label: context.create_predict_job(input_directory),
        f"reading and writing {FILE_COUNT:,} files": partial(
            run_with_output_directory, context.scratch_directory, *REWRITE_COMMAND, input_directory
        ),
    }
    timings = time_jobs(jobs, CPU, seconds=0, rounds=3 if context.options.full else 1, warm_up=False)
    predict_seconds, io_seconds = context.record_timings(timings)
    context.record_summary(f"{label}: time over that of reading and writing", predict_seconds / io_seconds)


def _time_large_files(context: _SuiteContext) -> None:
    total_seconds = []
    for cell_count in (CELL_COUNT // 10, CELL_COUNT):
        timings = time_large_file(cell_count, context.scratch_directory)
        reader_seconds, preprocessing_seconds, graph_seconds = context.record_timings(
            {f"{cell_count:,} cells: {name}": timing for name, timing in timings.items()}
        )
        total_seconds.append(preprocessing_seconds + graph_seconds)
    label = f"{CELL_COUNT:,} cells"
    context.record_summary(
        f"{label}: preprocessing time over VTK's reader's", preprocessing_seconds / reader_seconds
    )
    context.record_summary(
        f"{label}: preprocessing and graph time over that of {CELL_COUNT // 10:,} cells",
        total_seconds[1] / total_seconds[0],
    )


PARTS = {
    "start": _time_startup,
    "compile": time_compilation,
    "graph": _time_graph_construction,
    "step": _time_training_step,
    "predict": _time_single_prediction,
    "files": _time_batch_prediction,
    "large": _time_large_files,
}


def run_pipeline_suite(options: SuiteOptions) -> SuiteResult:
    with tempfile.TemporaryDirectory() as scratch_directory:
        context = _SuiteContext(options, Path(scratch_directory))
        for name in options.select_parts(PARTS):
            logger.info("timing: %s", name)
            PARTS[name](context)
    tables = [Table("Times", context.time_rows), *context.tables, Table("Summary", context.summary_rows)]
    hardware = describe_hardware(options.device)
    return SuiteResult("pipeline", hardware, [table for table in tables if table.rows], context.plots)
