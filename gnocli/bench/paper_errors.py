"""The paper's error tables: its models and ablations, trained on a directory of cases."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from gnocli.bench.measure import count_parameters
from gnocli.bench.paper_memory import (
    BATCH_SIZE,
    EDGEWISE,
    MODELS,
    GridStep,
    measure_peak_mb,
    measure_step_cost,
)
from gnocli.bench.results import Cell, Plot, Row, Table
from gnocli.bench.suites import SuiteOptions
from gnocli.bench.training import (
    Workload,
    get_network,
    load_recipe_with_tests,
    prepare_workload,
    run_training_loop,
)
from gnocli.data.dataset import CaseRecord, load_dataset
from gnocli.errors import InputError
from gnocli.evaluation.metrics import compute_case_errors
from gnocli.models import build_network
from gnocli.nn.spectral import find_grid
from gnocli.recipe.schema import Recipe, parse_model_settings
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.serialization import compute_widths

logger = logging.getLogger(__name__)

FINE_DIRECTORY = "fine"
RADIUS = 0.16
MEASURED_STEP = GridStep(16, RADIUS)
MODEL_SECONDS = {False: 8.0, True: 60.0}  # the training budget, by SuiteOptions.full
ABLATION_SECONDS = {False: 2.0, True: 15.0}

# Darcy 16²: error, error at 32² without retraining, parameters, training seconds on a GPU, peak MB at RADIUS.
PAPER_BY_MODEL: dict[str, tuple[Cell, ...]] = {
    "gno": (0.1872, 0.1838, 95_265, None, None),
    "lr-gno": (0.1946, None, 74_785, None, None),
    "cp": (0.1975, 0.1956, 74_725, 647, 183),
    "tt": (0.1975, 0.1956, 74_725, 534, None),
    "tucker": (0.2157, 0.2214, 72_709, 665, None),
    "fno": (0.1042, None, None, None, None),
    EDGEWISE: (None, None, None, 6542, 1511),
}
# CP of rank 8, by factor width and depth: error, parameters, peak MB.
PAPER_BY_SIZE = {
    (16, 2): (0.2269, 24_293, 153),
    (32, 2): (0.2250, 48_101, 189),
    (64, 2): (0.2259, 108_005, 269),
    (64, 1): (0.2114, 74_725, 197),
    (64, 3): (0.2308, 141_285, 334),
}
PAPER_BY_RANK = {
    "cp": {2: 0.2161, 4: 0.2171, 8: 0.2114, 16: 0.2276},
    "tucker": {2: 0.2177, 4: 0.2104, 8: 0.2257, 16: 0.2134},
}


def compare_models(options: SuiteOptions) -> tuple[list[Table], list[Plot]]:
    assert options.cases_directory
    workload = _prepare_paper_workload(options)
    seconds = MODEL_SECONDS[options.full]
    fine_directory = options.cases_directory / FINE_DIRECTORY
    fine_records = []
    if fine_directory.is_dir():
        data = workload.recipe.data.model_copy(update={"cases": (str(fine_directory),), "test": ()})
        fine_records = load_dataset(data).cases
    meshes = {encoded_case.mesh_tensors for encoded_case in workload.sampler.cases}
    error_rows: list[Row] = []
    cost_rows: list[Row] = []
    for name, published in PAPER_BY_MODEL.items():
        paper_error, paper_fine_error, paper_parameter_count, paper_seconds, paper_mb = published
        peak_mb, step_seconds = measure_step_cost(MEASURED_STEP, options.device, name)
        cost_rows.append(
            {
                "model": name,
                "ms a step": 1000 * step_seconds,
                "peak MB": peak_mb,
                "paper's training seconds": paper_seconds,
                "paper's MB": paper_mb,
            }
        )
        if name == EDGEWISE:  # a slower evaluation of the same function as gno
            continue
        if name == "fno" and not all(_is_grid(mesh.points) for mesh in meshes):
            error_rows.append({"model": name, "error": "not a grid", "paper's error": paper_error})
            continue
        model, epochs = _train_paper_model(workload, seconds, name)
        error_rows.append(
            {
                "model": name,
                "error": _compute_mean_error(model, workload.dataset.test),
                "paper's error": paper_error,
                "finer mesh": _compute_mean_error(model, fine_records),
                "paper's at 32²": paper_fine_error,
                "parameters": count_parameters(get_network(model)),
                "paper's parameters": paper_parameter_count,
                "epochs": epochs,
            }
        )
    note = _describe_setup(options, seconds)
    if not fine_records:
        note += f" Put test cases on a finer mesh in {fine_directory}."
    return [
        Table("Relative L2 error by model", error_rows, note),
        Table(f"Time and memory by model: 16², radius {RADIUS}, batch of {BATCH_SIZE}", cost_rows),
    ], []


def run_ablations(options: SuiteOptions) -> tuple[list[Table], list[Plot]]:
    workload = _prepare_paper_workload(options)
    seconds = ABLATION_SECONDS[options.full]

    def run_ablation(name: str, rank: int, width: int, depth: int, *published: Cell) -> Row:
        overrides = {"rank": rank, "factor_width": width, "factor_depth": depth}
        peak_mb = measure_peak_mb(MEASURED_STEP, options.device, name, **overrides)
        model, _ = _train_paper_model(workload, seconds, name, **overrides)
        measured = {
            "error": _compute_mean_error(model, workload.dataset.test),
            "parameters": count_parameters(get_network(model)),
            "peak MB": peak_mb,
        }
        row: dict[str, Cell] = {"model": name, "rank": rank, "width": width, "depth": depth}
        for column, paper_value in zip(measured, published, strict=False):
            row |= {column: measured[column], f"paper's {column}": paper_value}
        return row

    size_rows = [run_ablation("cp", 8, *size, *published) for size, published in PAPER_BY_SIZE.items()]
    rank_rows = [
        run_ablation(name, rank, 64, 1, paper_error)
        for name, paper_errors in PAPER_BY_RANK.items()
        for rank, paper_error in paper_errors.items()
    ]
    note = _describe_setup(options, seconds)
    return [Table("Width and depth of the factors", size_rows, note), Table("Rank", rank_rows, note)], []


def _prepare_paper_workload(options: SuiteOptions) -> Workload:
    """Encode the cases once for all models. There is no validation split: the final weights are scored."""
    assert options.cases_directory
    user_recipe = load_recipe_with_tests(options.cases_directory)
    recipe = Recipe.model_validate(
        {
            "data": user_recipe.data,
            "graph": {"radius": RADIUS} if user_recipe.graph.radius == "auto" else user_recipe.graph,
            "model": {"kind": "cp"},
            "training": {"batch_size": BATCH_SIZE, "validation": 0, "seed": user_recipe.training.seed},
        }
    )
    return prepare_workload(recipe, options.device)


def _train_paper_model(
    workload: Workload, seconds: float, name: str, **overrides: Any
) -> tuple[Surrogate, float]:
    """Return the model `name` of MODELS after `seconds` of training, and the number of epochs."""
    logger.info(" ".join([f"training {name}", *(f"{key}={value}" for key, value in overrides.items())]))
    settings = parse_model_settings(MODELS[name] | {"geometry": False} | overrides)
    torch.manual_seed(workload.recipe.training.seed)
    network = build_network(settings, compute_widths(workload.model.encoding))
    workload = workload.replace_network(network, settings).replace_training(minutes=seconds / 60)
    log = run_training_loop(workload, restore_best=False)
    return workload.model, log.step_count / math.ceil(len(workload.sampler.cases) / BATCH_SIZE)


def _is_grid(points: torch.Tensor) -> bool:
    try:
        find_grid(points)
    except InputError:
        return False
    return True


def _compute_mean_error(model: Surrogate, records: Sequence[CaseRecord]) -> float | None:
    """Return the relative L2 error, averaged over cases and outputs."""
    errors = [
        error
        for record in records
        for metrics in compute_case_errors(model.predict_case(record.case, record.parameters)).values()
        if (error := metrics["relative_l2"]) is not None
    ]
    return fmean(errors) if errors else None


def _describe_setup(options: SuiteOptions, seconds: float) -> str:
    assert options.cases_directory
    return (
        f'Measured: "{options.cases_directory.resolve().name}", {seconds:g} s of training each, one seed. '
        "Published: the paper's Darcy cases at 16², up to 300 epochs."
    )
