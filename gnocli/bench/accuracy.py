"""`gno bench accuracy`: test errors of the default model and the baselines, for equal training time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import torch

from gnocli.bench.baselines.published import BASELINES, Baseline, NetworkSize, ProblemKind
from gnocli.bench.results import Cell, Plot, Row, SuiteResult, Table, describe_hardware
from gnocli.bench.suites import SuiteOptions
from gnocli.bench.training import load_recipe_with_tests
from gnocli.bench.trial_store import TrialStore
from gnocli.bench.trials import (
    TrialConfig,
    TrialResult,
    prepare_baseline_workload,
    run_baseline_trial,
    run_gaussian_process_trial,
    run_gno_trial,
    select_network_size,
)
from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.dataset import Dataset, load_dataset
from gnocli.data.spill_store import LazySequence
from gnocli.errors import InputError
from gnocli.nn.spectral import find_grid
from gnocli.recipe.schema import Recipe, parse_model_settings
from gnocli.samples.dataset import write_samples

logger = logging.getLogger(__name__)

GNO = "gno"
POD = "POD with RBF"
GAUSSIAN_PROCESSES = {"gp": "POD with a Gaussian process", "mmgp": "MMGP"}  # --only name: label
EXTRAS = {"neuralop": "bench", "sklearn": "bench", "physicsnemo": "physicsnemo"}  # by module
TRIAL_DIRECTORY = "accuracy-trials"  # under SuiteOptions.output_directory
PROTOCOLS = {"published": "as published", "ours": "with our training aids"}  # --only suffix: label
DEFAULT_MINUTES = {False: 0.25, True: 2.0}  # by SuiteOptions.full
DEFAULT_SEED_COUNT = {False: 1, True: 3}
SAMPLE_CASE_COUNT = 200
SAMPLE_TEST_COUNT = 40
LEARNING_RATE_FACTORS = (1.0, 0.3)  # searched in the full mode, for a baseline with gno's optimiser

TrialsByModel = dict[str, list[TrialResult]]  # one trial per seed


def run_accuracy_suite(options: SuiteOptions) -> SuiteResult:
    parts = _select_parts(options)
    minutes = DEFAULT_MINUTES[options.full] if options.minutes is None else options.minutes
    if not 0 < minutes < float("inf"):
        raise InputError(f"--minutes {minutes}: expected a positive, finite number")
    with TemporaryDirectory() as scratch_directory:
        recipes = _create_recipes(options, minutes, Path(scratch_directory))
        dataset = load_dataset(recipes[0].data)
        hardware = describe_hardware(options.device)
        store = TrialStore(
            options.output_directory / TRIAL_DIRECTORY,
            dataset,
            hardware,
            recipes[0].model_dump_json(exclude={"data": {"cases", "test", "table"}}),
        )
        runner = _TrialRunner(options, parts, dataset, store, Path(scratch_directory))
        trials, notes = runner.run_trials(recipes)
    if store.loaded_count:
        notes.append(f"Saved trials were read from {store.directory}; delete it to measure them again.")
    dataset_name = options.cases_directory.resolve().name if options.cases_directory else "sample plate"
    note = (
        f'"{dataset_name}": {len(dataset.cases)} cases and {len(dataset.test)} test cases, {minutes:g} '
        f"minutes "
        f"per trial, seeds: {len(recipes)}. A ratio is the centred error over the lowest among the baselines."
    )
    tables = [
        Table(f"Test error: {variable.name}", tabulate_errors(trials, variable.name))
        for variable in dataset.outputs
    ]
    cost_rows = [_summarise_costs(name, results) for name, results in trials.items()]
    tables.append(Table("Trials", cost_rows, "\n".join([note, *notes])))
    curves = {name: results[0].log.validation_curve for name, results in trials.items()}
    plot = Plot(
        dataset_name, "seconds of training", "centred error on the validation cases", curves, "linear"
    )
    return SuiteResult("accuracy", hardware, tables, [plot])


def tabulate_errors(trials: TrialsByModel, output_name: str) -> list[Row]:
    """Return one row per model. Ratios use the centred error, which a constant offset does not reduce."""

    trials = {name: results for name, results in trials.items() if output_name in results[0].errors}

    def list_errors(name: str, metric: str) -> list[float]:
        return [error for trial in trials[name] if (error := trial.errors[output_name][metric]) is not None]

    centred_errors = {name: fmean(errors) for name in trials if (errors := list_errors(name, "centred_l2"))}
    baseline_errors = {name: error for name, error in centred_errors.items() if name != GNO}
    published_errors = {
        name: error for name, error in baseline_errors.items() if not name.endswith(PROTOCOLS["ours"])
    }
    references = {"ratio to best baseline": baseline_errors, "to best as published": published_errors}
    rows: list[Row] = []
    for name in trials:
        relative_l2 = list_errors(name, "relative_l2")
        row: dict[str, Cell] = {
            "model": name,
            "relative L2": fmean(relative_l2) if relative_l2 else None,
            "±": stdev(relative_l2) if len(relative_l2) > 1 else None,
            "centred L2": centred_errors.get(name),
        }
        for column, reference_errors in references.items():
            lowest_error = min(reference_errors.values(), default=0)
            row[column] = (
                centred_errors[name] / lowest_error if lowest_error and name in centred_errors else None
            )
        rows.append(row)
    return rows


def _select_parts(options: SuiteOptions) -> set[str]:
    """Return the selected parts, with each bare baseline name expanded to both protocols."""
    expansions = {key: [f"{key}-{protocol}" for protocol in PROTOCOLS] for key in BASELINES}
    suffixed_names = [part for parts in expansions.values() for part in parts]
    names = options.select_parts(["gno", "pod", *GAUSSIAN_PROCESSES, *BASELINES, *suffixed_names])
    return {part for name in names for part in expansions.get(name, [name])}


def _create_recipes(options: SuiteOptions, minutes: float, scratch_directory: Path) -> list[Recipe]:
    """Return one recipe per seed: the data section of the cases' recipe, and defaults otherwise."""
    cases_directory = options.cases_directory
    if cases_directory is None:
        logger.info("solving %d plates", SAMPLE_CASE_COUNT + SAMPLE_TEST_COUNT)
        cases_directory = scratch_directory / "plate"
        write_samples("plate", cases_directory, SAMPLE_CASE_COUNT, SAMPLE_TEST_COUNT)
    data = load_recipe_with_tests(cases_directory).data
    return [
        Recipe.model_validate({"data": data, "training": {"minutes": minutes, "seed": seed, "report": False}})
        for seed in range(options.seed_count or DEFAULT_SEED_COUNT[options.full])
    ]


class _TrialRunner:
    def __init__(
        self,
        options: SuiteOptions,
        parts: set[str],
        dataset: Dataset,
        store: TrialStore,
        scratch_directory: Path,
    ) -> None:
        self._options = options
        self._parts = parts
        self._dataset = dataset
        self._store = store
        self._scratch_directory = scratch_directory
        self._main_dataset = replace(dataset, outputs=[each for each in dataset.outputs if not each.part])
        self._problem_kind = _classify_problem(dataset)
        self._best_configs: dict[str, TrialConfig] = {}  # selected with the first seed

    def run_trials(self, recipes: Sequence[Recipe]) -> tuple[TrialsByModel, list[str]]:
        """Return the trials, and the reason for each skipped model.

        The seed is the outer loop, so that a change in system load affects all models alike.
        """
        trials: TrialsByModel = {}
        skip_reasons: dict[str, str] = {}
        for seed, recipe in enumerate(recipes):
            for name, run_trial in self._iterate_trials(recipe):
                if name in skip_reasons:
                    continue
                logger.info("seed %d: %s", seed, name)
                try:
                    result = run_trial()
                except InputError as error:
                    if name == GNO:
                        raise
                    skip_reasons[name] = (
                        f"{name}, from seed {seed}: {error}" if seed else f"{name} is skipped: {error}"
                    )
                else:
                    trials.setdefault(name, []).append(result)
        return trials, list(skip_reasons.values())

    def _iterate_trials(self, recipe: Recipe) -> Iterator[tuple[str, Callable[[], TrialResult]]]:
        """Yield the name and the trial of each selected model."""
        for part, name, kind in (("gno", GNO, "auto"), ("pod", POD, "pod")):
            if part in self._parts:
                kind_recipe = recipe.model_copy(update={"model": parse_model_settings({"kind": kind})})
                run_trial = partial(
                    run_gno_trial, kind_recipe, self._dataset, self._options.device, self._scratch_directory
                )
                yield name, partial(self._load_or_run, name, recipe, run_trial)
        for part, name in GAUSSIAN_PROCESSES.items():
            if part in self._parts:
                yield name, partial(self._run_gaussian_process, name, recipe, part)
        for key, baseline in BASELINES.items():
            for protocol, label in PROTOCOLS.items():
                if f"{key}-{protocol}" in self._parts:
                    name = f"{baseline.title}, {label}"
                    yield name, partial(self._run_best_config, name, recipe, key, protocol == "published")

    def _load_or_run(self, name: str, recipe: Recipe, run_trial: Callable[[], TrialResult]) -> TrialResult:
        return self._store.load_or_compute(f"{name}, seed {recipe.training.seed}", TrialResult, run_trial)

    def _run_gaussian_process(self, name: str, recipe: Recipe, key: str) -> TrialResult:
        self._check_applicable(key, "sklearn")
        run_trial = partial(run_gaussian_process_trial, recipe, self._main_dataset, key == "mmgp")
        return self._load_or_run(name, recipe, run_trial)

    def _run_best_config(self, name: str, recipe: Recipe, key: str, as_published: bool) -> TrialResult:
        baseline = BASELINES[key].select_settings(self._problem_kind)
        self._check_applicable(key, baseline.module)
        options = self._options
        get_workload = cache(  # not called if every result is saved
            lambda: prepare_baseline_workload(
                recipe, self._main_dataset, options.device, self._scratch_directory, baseline, as_published
            )
        )

        def run_config(config: TrialConfig) -> TrialResult:
            return self._load_or_run(
                f"{name}, {config}", recipe, lambda: run_baseline_trial(get_workload(), baseline, config)
            )

        if name in self._best_configs:
            return run_config(self._best_configs[name])
        size = self._store.load_or_compute(
            f"{name}, size", NetworkSize, lambda: select_network_size(get_workload(), baseline, as_published)
        )
        candidates = [
            (run_config(config), config)
            for config in _list_configs(size, baseline, as_published, options.full)
        ]
        result, self._best_configs[name] = min(
            candidates, key=lambda candidate: candidate[0].log.best_error or 0
        )
        return result

    def _check_applicable(self, key: str, module: str | None) -> None:
        """Raise InputError with the reason if the baseline `key`, which imports `module`, cannot run."""
        is_grid = self._problem_kind == "grid"
        if not self._main_dataset.outputs:
            raise InputError("it predicts on the main mesh, and every output is on a part")
        if module and not find_spec(module):
            raise InputError(f"it needs {module}, from the extra `{EXTRAS[module]}`")
        if key == "fno" and not is_grid:
            raise InputError("the meshes are not regular grids")
        if key == "gino" and is_grid and not any(name.startswith(key) for name in self._options.only):
            raise InputError("FNO is the baseline on regular grids")


def _list_configs(size: NetworkSize, baseline: Baseline, as_published: bool, full: bool) -> list[TrialConfig]:
    """Return `size`; if `full`, also the adjacent sizes and a lower learning rate."""
    if not full:
        return [TrialConfig(size, as_published)]
    index = baseline.sizes.index(size)
    sizes = baseline.sizes[max(index - 1, 0) : index + 2]
    factors = LEARNING_RATE_FACTORS[:1] if as_published else LEARNING_RATE_FACTORS
    return [TrialConfig(each, as_published, factor) for each in sizes for factor in factors]


def _classify_problem(dataset: Dataset) -> ProblemKind:
    cases = LazySequence(lambda record: record.case, [*dataset.cases, *dataset.test])
    frame = CoordinateFrame.from_cases(cases)
    try:
        for case in cases:
            find_grid(torch.from_numpy(frame.normalise_positions(case.geometry)))
    except InputError:
        return "3d" if len(frame.axes) == 3 else "plane"
    return "grid"


def _summarise_costs(name: str, results: Sequence[TrialResult]) -> Row:
    return {
        "model": name,
        "settings": results[0].description,
        "parameters": results[0].parameter_count or None,
        "steps": round(fmean(result.log.step_count for result in results)),
        "seconds training": fmean(result.log.seconds for result in results),
        "in all": fmean(result.total_seconds for result in results),
    }
