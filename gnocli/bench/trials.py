"""A trial: one model trained once on a loaded dataset, and scored on its test cases."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import mkdtemp
from time import perf_counter

import torch

from gnocli.bench.baselines.published import Baseline, NetworkSize
from gnocli.bench.measure import count_parameters, time_jobs
from gnocli.bench.training import (
    TrainingLog,
    Workload,
    create_training_step,
    declare_found_mirrors,
    initialise_workload,
    prepare_workload,
    run_network_stage,
    run_training_loop,
    run_training_pipeline,
)
from gnocli.data.dataset import Dataset
from gnocli.data.encoding import fit_encoding
from gnocli.evaluation.metrics import Errors, average_errors, compute_case_errors
from gnocli.models import Network, Widths
from gnocli.models.ensemble import count_members
from gnocli.models.output_transform import add_sinh_transform
from gnocli.recipe.schema import Recipe, parse_model_settings
from gnocli.surrogate.prediction import Prediction

MIN_CASES_PER_BUDGET = 10_000  # a baseline gets the largest size that processes this many cases in the budget
_ALL_NODES = 2**31  # as training.nodes


@dataclass(frozen=True)
class TrialResult:
    errors: Errors  # on the test cases
    log: TrainingLog
    parameter_count: int
    description: str  # of the settings
    total_seconds: float  # from the loaded dataset to the test errors


@dataclass(frozen=True)
class TrialConfig:
    size: NetworkSize
    as_published: bool  # the authors' optimiser, batch size and inputs, instead of gno's
    learning_rate_factor: float = 1.0  # multiplies gno's default; unused if `as_published`


def run_gno_trial(
    recipe: Recipe, dataset: Dataset, device: torch.device, scratch_directory: Path
) -> TrialResult:
    run_directory = Path(mkdtemp(dir=scratch_directory))
    start_time = perf_counter()
    _, metrics, log = run_training_pipeline(recipe, run_directory, device, dataset)
    methods = ", ".join(dict.fromkeys(method["chosen"] for method in metrics["methods"].values()))
    return TrialResult(
        metrics["test"], log, metrics["run"]["parameters"], methods, perf_counter() - start_time
    )


def prepare_baseline_workload(
    recipe: Recipe,
    dataset: Dataset,
    device: torch.device,
    scratch_directory: Path,
    baseline: Baseline,
    as_published: bool,
) -> Workload:
    """Return the split and the tensors of gno's default network, with graphs if `baseline` reads them.

    Unless `as_published`, it has gno's node sampling, its mirrors and its refit on the validation cases.
    """
    if not as_published:
        recipe = declare_found_mirrors(recipe, device, dataset)
    node_count = _ALL_NODES if as_published or not baseline.takes_samples else None
    training = recipe.training.model_copy(update={"nodes": node_count})
    return prepare_workload(
        recipe.model_copy(update={"model": parse_model_settings({}), "training": training}),
        device,
        dataset,
        scratch_directory,
        lambda widths: baseline.network_factory(widths, True, baseline.sizes[0]),
        allows_refit=not as_published,
    )


def run_gaussian_process_trial(recipe: Recipe, dataset: Dataset, use_shape: bool) -> TrialResult:
    """Raises InputError if the method does not apply. With `use_shape`, it is MMGP."""
    predict_test_cases = resolve_name("gnocli.bench.baselines.gaussian_processes:predict_test_cases")
    encoding = fit_encoding(
        [record.case for record in dataset.cases],
        [record.parameters for record in dataset.cases],
        dataset.read_options,
        recipe.graph.radius,
        dataset.inputs,
        dataset.outputs,
        recipe.data.categories,
    )
    start_time = perf_counter()
    training = recipe.training
    predictions = predict_test_cases(
        dataset, encoding, use_shape, 60 * (training.minutes or 0), training.seed
    )
    log = TrainingLog(0, perf_counter() - start_time, None, [])
    return TrialResult(_compute_errors(predictions), log, 0, "Matérn 5/2", perf_counter() - start_time)


def select_network_size(workload: Workload, baseline: Baseline, as_published: bool) -> NetworkSize:
    """Return the largest size whose timed step allows MIN_CASES_PER_BUDGET cases, or else the smallest."""
    selected_size = baseline.sizes[0]
    budget_seconds = 60 * (workload.recipe.training.minutes or 0)
    for size in baseline.sizes[1:]:
        candidate = _configure_workload(workload, baseline, TrialConfig(size, as_published))
        batch = next(candidate.create_sampler().iterate_batches(0))
        step = create_training_step(candidate, candidate.network, baseline if as_published else None)
        timings = time_jobs({"step": partial(step, batch)}, workload.model.device, budget_seconds / 200)
        if timings["step"].seconds * MIN_CASES_PER_BUDGET > budget_seconds * len(batch):
            break
        selected_size = size
    return selected_size


def run_baseline_trial(workload: Workload, baseline: Baseline, config: TrialConfig) -> TrialResult:
    start_time = perf_counter()
    workload = _configure_workload(workload, baseline, config)
    settings: dict[str, float] = dict(config.size)
    if config.as_published:
        log = run_training_loop(workload, baseline)
    else:
        workload, log = run_network_stage(workload)
        settings["rate"] = workload.recipe.training.learning_rate or 0
        settings["members"] = count_members(workload.network)
    workload.network.eval()
    errors = _compute_errors(
        workload.model.predict_case(record.case, record.parameters) for record in workload.dataset.test
    )
    description = ", ".join(f"{name} {value:g}" for name, value in settings.items())
    return TrialResult(
        errors, log, count_parameters(workload.network), description, perf_counter() - start_time
    )


def _compute_errors(predictions: Iterable[Prediction]) -> Errors:
    return average_errors(map(compute_case_errors, predictions))


def _configure_workload(workload: Workload, baseline: Baseline, config: TrialConfig) -> Workload:
    """Return `workload` with a newly initialised network and the training settings of `config`."""

    def build_network(widths: Widths) -> Network:
        if config.as_published:
            return baseline.network_factory(widths, baseline.uses_geometry, config.size)
        network = baseline.network_factory(widths, True, config.size)
        return add_sinh_transform(network, workload.model.encoding.sinh_transforms)

    initialised = initialise_workload(workload, build_network)
    if config.as_published:
        return initialised.replace_training(batch_size=min(baseline.batch_size, len(workload.sampler.cases)))
    learning_rate = config.learning_rate_factor * (workload.recipe.training.learning_rate or 0)
    return initialised.replace_training(learning_rate=learning_rate)
