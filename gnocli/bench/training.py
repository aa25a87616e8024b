"""The benchmarks' interface to gnocli.training, which no other benchmark module imports."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from gnocli.bench.baselines.published import Baseline
from gnocli.data.batch import EncodedCase
from gnocli.data.dataset import Dataset
from gnocli.errors import InputError
from gnocli.models import Network, Widths
from gnocli.recipe.kinds import ModelSettings
from gnocli.recipe.load import load_recipe
from gnocli.recipe.schema import Recipe
from gnocli.surrogate.auxiliary_models import AuxiliaryModels
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.serialization import ModelParts
from gnocli.training.batches import BatchSampler
from gnocli.training.distributed import SINGLE_PROCESS
from gnocli.training.loop import TrainState, create_step, iterate_steps
from gnocli.training.loss import compute_relative_errors
from gnocli.training.mirror_search import resolve_mirrors
from gnocli.training.mirrored_cases import list_mirror_symmetries
from gnocli.training.network_stage import NO_MONITOR, train_network
from gnocli.training.optimiser import REFRESH_INTERVAL, Soap
from gnocli.training.run import CACHE_DIRECTORY, run_training
from gnocli.training.setup import TrainingSetup, initialise_network, prepare_training
from gnocli.training.step import TrainingStep

# Steps are timed in blocks of this many: the median of single steps would omit the preconditioner update.
TIMED_STEP_COUNT = REFRESH_INTERVAL
TIMED_LEARNING_RATE = 1e-3

StepFunction = Callable[[Sequence[EncodedCase]], object]  # updates a network on one batch


@dataclass(frozen=True, eq=False)
class Workload:
    """A recipe with every setting resolved, its encoded cases, and a model."""

    recipe: Recipe
    model: Surrogate
    setup: TrainingSetup  # as prepared; `recipe` and `model` supersede its recipe and its network

    @property
    def dataset(self) -> Dataset:
        return self.setup.dataset

    @property
    def sampler(self) -> BatchSampler:
        return self.setup.sampler

    @property
    def validation_cases(self) -> Sequence[EncodedCase]:
        return self.setup.validation_cases

    @property
    def network(self) -> Network:
        return get_network(self.model)

    def create_sampler(self) -> BatchSampler:
        """Return the sampler with the recipe's current batch size and seed."""
        settings = self.recipe.training
        assert settings.batch_size
        return replace(self.sampler, batch_size=settings.batch_size, seed=settings.seed)

    def replace_network(self, network: Network, settings: ModelSettings | None = None) -> Self:
        """Return a copy whose model has `network`, and the model `settings` unless they are None."""
        parts = self.model.parts._replace(network=network, settings=settings or self.model.parts.settings)
        return replace(self, model=Surrogate(parts, self.model.device))

    def replace_training(self, **overrides: Any) -> Self:
        """Return a copy with `overrides` applied to the recipe's training section."""
        training = self.recipe.training.model_copy(update=overrides)
        return replace(self, recipe=self.recipe.model_copy(update={"training": training}))


@dataclass(frozen=True)
class TrainingLog:
    step_count: int
    seconds: float  # of steps and validations
    best_error: float | None  # the lowest validation error
    validation_curve: list[tuple[float, float]]  # (seconds, validation error)


def load_recipe_with_tests(directory: Path) -> Recipe:
    """Load `directory`/recipe.yaml. Raises InputError if it names no test cases."""
    path = directory / "recipe.yaml"
    recipe = load_recipe(path)
    if not recipe.data.test:
        raise InputError(f"{path}: the benchmark measures errors on test cases; add data.test")
    return recipe


def get_network(model: Surrogate) -> Network:
    if model.network is None:
        raise InputError("the benchmark times a network, and model.kind: pod has none; use model.kind: auto")
    return model.network


def prepare_workload(
    recipe: Recipe,
    device: torch.device,
    dataset: Dataset | None = None,
    scratch_directory: Path | None = None,
    network_factory: Callable[[Widths], Network] | None = None,
    allows_refit: bool = False,
) -> Workload:
    """Encode the cases and build an untrained model.

    `dataset` replaces reading the recipe's cases, and graphs are cached under `scratch_directory`. With
    `network_factory`, its network replaces the recipe's. `allows_refit` serves `run_network_stage`.
    """
    cache_directory = scratch_directory / CACHE_DIRECTORY if scratch_directory else None
    setup = prepare_training(
        recipe,
        device,
        cache_directory=cache_directory,
        dataset=dataset,
        network_factory=network_factory,
        allows_refit=allows_refit,
    )
    parts = ModelParts(
        setup.encoding, setup.model_settings, setup.initial_network, AuxiliaryModels(), setup.quantities
    )
    return Workload(setup.recipe, Surrogate(parts, device), setup)


def declare_found_mirrors(recipe: Recipe, device: torch.device, dataset: Dataset) -> Recipe:
    """Return `recipe` with the mirrors that gno's default would find as its data.symmetries."""
    setup = resolve_mirrors(prepare_training(recipe, device, dataset=dataset, allows_refit=True))
    symmetries = recipe.data.symmetries or list_mirror_symmetries(setup, setup.recipe.training.mirrors or ())
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"symmetries": symmetries})})


def initialise_workload(workload: Workload, network_factory: Callable[[Widths], Network]) -> Workload:
    """Return `workload` with a new network from `network_factory`, which also builds any ensemble members."""
    setup = replace(workload.setup, network_factory=network_factory)
    network = initialise_network(workload.recipe, setup.encoding, 0, network_factory)
    return replace(workload, setup=setup).replace_network(network.to(setup.device))


def run_network_stage(workload: Workload) -> tuple[Workload, TrainingLog]:
    """Train a copy of the network in the stage that `gno train` uses, and return the workload with the
    result.

    The log's `best_error` is that of the whole ensemble, before any refit on the validation cases.
    """
    setup = replace(workload.setup, recipe=workload.recipe, initial_network=workload.network)
    network, held_out_network, state = train_network(setup, None, False, NO_MONITOR, SINGLE_PROCESS)
    with torch.no_grad():
        errors = [
            float(compute_relative_errors(held_out_network, [case]).sum()) for case in setup.validation_cases
        ]
    log = replace(_summarise_state(state), best_error=fmean(errors) if errors else state.best_error)
    return workload.replace_network(network), log


def run_training_pipeline(
    recipe: Recipe, run_directory: Path, device: torch.device, dataset: Dataset | None = None
) -> tuple[Surrogate, dict[str, Any], TrainingLog]:
    """Train as `gno train` does, and return the model, the contents of metrics.json and the log."""
    run = run_training(recipe, run_directory, device, dataset=dataset)
    assert run.metrics
    return run.model, run.metrics, _summarise_state(run.state)


def run_training_loop(
    workload: Workload, published: Baseline | None = None, restore_best: bool = True
) -> TrainingLog:
    """Train the workload's network in place, with gno's optimiser or with that of the baseline `published`.

    The network ends with the weights of the lowest validation error if `restore_best`, else the last weights.
    """
    state = TrainState()
    step = _create_step(workload, workload.network, published, state)
    weights = step.optimiser.weights
    best_weights = weights.clone()
    settings = workload.recipe.training
    sampler = workload.create_sampler()
    for _ in iterate_steps(step, sampler, workload.validation_cases, settings, state, best_weights):
        pass
    if restore_best:
        weights.copy_(best_weights)
    return _summarise_state(state)


def create_training_step(
    workload: Workload, network: Network, published: Baseline | None = None
) -> StepFunction:
    """Return the step of `run_training_loop` for a copy of `network`."""
    step = _create_step(workload, copy.deepcopy(network), published, TrainState())
    return partial(step.train_batch, learning_rate=TIMED_LEARNING_RATE)


def create_adamw_step(network: Network) -> StepFunction:
    """Return a conventional step for a copy of `network`: gradient clipping, then fused AdamW."""
    network = copy.deepcopy(network)
    optimiser = torch.optim.AdamW(network.parameters(), TIMED_LEARNING_RATE, fused=True)

    def run_step(encoded_cases: Sequence[EncodedCase]) -> None:
        compute_relative_errors(network, encoded_cases).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    return run_step


class _PublishedStep(TrainingStep):
    """The baseline's published optimiser and schedule. gno's optimiser only holds the loop's flat weights."""

    def __init__(self, network: Network, baseline: Baseline, state: TrainState) -> None:
        super().__init__(network, Soap(network.parameters()))
        self.baseline = baseline
        self.state = state
        self.rollback_count = 0
        matrices = [each for each in network.parameters() if baseline.uses_muon and each.ndim == 2]
        others = [each for each in network.parameters() if not (baseline.uses_muon and each.ndim == 2)]
        self.adamw = torch.optim.AdamW(others, weight_decay=baseline.weight_decay, fused=True)
        self.optimisers: list[torch.optim.Optimizer] = [self.adamw]
        if matrices:
            self.optimisers.append(
                torch.optim.Muon(matrices, weight_decay=baseline.weight_decay, adjust_lr_fn="match_rms_adamw")
            )

    def train_batch(self, batch: Sequence[EncodedCase], learning_rate: float) -> Tensor:
        baseline = self.baseline
        state = self.state
        for optimiser in self.optimisers:
            if (
                state.rollback_count > self.rollback_count
            ):  # the loop restored the weights after a non-finite loss
                optimiser.state.clear()
            optimiser.param_groups[0]["lr"] = (
                baseline.learning_rate_schedule(state.step, state.fraction) / 3**state.rollback_count
            )
            optimiser.zero_grad()
        self.rollback_count = state.rollback_count
        self.adamw.param_groups[0]["betas"] = baseline.beta1_schedule(state.step, state.fraction), 0.999
        loss = compute_relative_errors(self.network, batch).mean(1).sum()
        loss.backward()
        if math.isfinite(baseline.max_gradient_norm):
            torch.nn.utils.clip_grad_norm_(
                self.network.parameters(), baseline.max_gradient_norm, foreach=True
            )
        for optimiser in self.optimisers:
            optimiser.step()
        return loss.detach()


def _create_step(
    workload: Workload, network: Network, published: Baseline | None, state: TrainState
) -> TrainingStep:
    if published:
        return _PublishedStep(network, published, state)
    optimiser = Soap(network.parameters())
    return create_step(
        network,
        optimiser,
        workload.create_sampler(),
        workload.validation_cases,
        workload.recipe.training,
        state,
    )


def _summarise_state(state: TrainState) -> TrainingLog:
    curve = [(row["seconds"], row["validation_error"]) for row in state.history]
    return TrainingLog(state.step, state.seconds, state.best_error, curve)
