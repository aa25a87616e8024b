"""The training loop."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.errors import InputError
from gnocli.models import Network
from gnocli.recipe.schema import TrainingSettings
from gnocli.training.batches import BatchSampler, SampledBatch
from gnocli.training.device.step import DeviceStep
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.optimiser import Soap
from gnocli.training.step import TrainingStep

VALIDATION_COUNT = 20  # in a run
HISTORY_COLUMNS = "step", "member", "epoch", "seconds", "learning_rate", "training_error", "validation_error"
MAX_ROLLBACKS = 3
_WARMUP_FRACTION = 0.03
_FALLBACK_VALIDATION_CASES = 8  # training cases that stand in where none is held out


@dataclass
class TrainState:
    """With the network and the optimiser, all the state of a run."""

    step: int = 0
    seconds: float = 0.0
    fraction: float = 0.0  # of the budget
    rollback_count: int = 0  # returns to the best weights after a non-finite loss
    best_error: float | None = None
    history: list[dict[str, int | float]] = field(default_factory=list)
    loss_sum: float | Tensor = 0.0  # since the last validation
    loss_case_count: int = 0
    # A run that overfits trains an ensemble's members sequentially, each in one interval of the budget.
    member_count: int = 1
    finished_errors: list[float | None] = field(default_factory=list)  # each finished member's best
    member_start: float = 0.0
    member_end: float = 1.0
    member_first_step: int = 0
    # A member's budget ends with a refit on all the cases, the validation cases among them.
    refit_fraction: float = 0.0  # of the member's budget
    is_refitting: bool = False

    @property
    def phase_end(self) -> float:
        """The fraction of the budget at which the member's refit starts or, during the refit, ends."""
        refit_length = self.refit_fraction * (self.member_end - self.member_start)
        return self.member_end if self.is_refitting else self.member_end - refit_length

    def describe_progress(self) -> str:
        remaining = round(self.seconds * (1 / self.fraction - 1)) if self.fraction else 0
        error = f"error {self.history[-1]['validation_error']:.4f}, " if self.history else ""
        return f"{self.fraction:4.0%}, step {self.step:,}, {error}{remaining // 60}:{remaining % 60:02} left"


def create_step(
    network: Network,
    optimiser: Soap,
    sampler: BatchSampler,
    validation_cases: Sequence[EncodedCase],
    settings: TrainingSettings,
    state: TrainState,
    context: DistributedContext = SINGLE_PROCESS,
) -> TrainingStep:
    """Return the step for the network's device, compiled if the budget that remains after `state` repays
    it.
    """
    if not is_accelerator(optimiser.weights.device):
        return TrainingStep(network, optimiser, context)

    def estimate_seconds(step_seconds: float) -> float:
        total = 60 * (settings.minutes or 0) or step_seconds * _count_budget_steps(settings, sampler)
        return total * (1 - state.fraction)

    step = DeviceStep(
        network, optimiser, sampler, _select_validation_cases(validation_cases, sampler), context
    )
    step.accelerate_step(estimate_seconds)
    context.broadcast_object(None)  # waits for the others' compilation, which may exceed a step's timeout
    return step


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def _select_validation_cases(held_out: Sequence[EncodedCase], sampler: BatchSampler) -> Sequence[EncodedCase]:
    return held_out or sampler.cases[:_FALLBACK_VALIDATION_CASES]


def _count_budget_steps(settings: TrainingSettings, sampler: BatchSampler) -> int:
    """Return 0 for a budget in minutes."""
    return settings.steps or (settings.epochs or 0) * sampler.steps_per_epoch


def iterate_steps(
    step: TrainingStep,
    sampler: BatchSampler,
    validation_cases: Sequence[EncodedCase],
    settings: TrainingSettings,
    state: TrainState,
    best_weights: Tensor,
) -> Iterator[None]:
    """Train to the end of the budget, yielding after each step. Updates `state` and `best_weights`.

    A refit has no held-out cases, so there `best_weights` follows the last finite weights.
    """
    step_budget = _count_budget_steps(settings, sampler)
    validation_cases = _select_validation_cases(validation_cases, sampler)
    start_time = None
    for batch in _iterate_phase_batches(sampler, state):
        learning_rate = _compute_learning_rate(settings, state, step_budget)
        state.loss_sum = state.loss_sum + step.train_batch(batch, learning_rate)
        state.loss_case_count += len(batch)
        state.step += 1
        if start_time is None:  # after the first step, which may compile kernels
            start_time = time.monotonic() - state.seconds
        state.seconds = step.context.all_reduce_max(time.monotonic() - start_time)
        fraction = state.step / step_budget if step_budget else state.seconds / (60 * (settings.minutes or 0))
        is_validation_due = fraction >= state.phase_end or (
            int(fraction * VALIDATION_COUNT) > int(state.fraction * VALIDATION_COUNT)
        )
        state.fraction = min(fraction, 1)
        if is_validation_due:
            error, weights = step.validate_weights(validation_cases)
            loss = float(state.loss_sum) / state.loss_case_count
            state.loss_sum = 0.0
            state.loss_case_count = 0
            if math.isfinite(error + loss):
                if state.is_refitting and state.best_error is not None:
                    error = state.best_error  # the last that was measured on held-out cases
                    best_weights.copy_(weights)
                elif state.best_error is None or error < state.best_error:
                    state.best_error = error
                    best_weights.copy_(weights)
                _append_history(state, state.step / sampler.steps_per_epoch, learning_rate, loss, error)
            else:
                _count_rollback(state, settings)
                step.optimiser.restart_from(best_weights)
        yield


def _iterate_phase_batches(sampler: BatchSampler, state: TrainState) -> Iterator[SampledBatch]:
    """Yield batches until the budget ends, from the cases that `state.is_refitting` selects at each step."""
    while state.fraction < 1:
        is_refitting = state.is_refitting
        batches = sampler.iterate_batches(state.step, is_refitting)
        while state.fraction < 1 and state.is_refitting == is_refitting:
            yield next(batches)


def _compute_learning_rate(settings: TrainingSettings, state: TrainState, step_budget: int) -> float:
    """The rate warms up, then falls linearly to zero at the end of the member's budget."""
    assert settings.learning_rate
    progress = (state.fraction - state.member_start) / (state.member_end - state.member_start)
    member_steps = state.step - state.member_first_step + 1
    warmup = max(progress / _WARMUP_FRACTION, member_steps / 1000, 1 / (step_budget or 1000))
    return settings.learning_rate * min(warmup, 1) * (1 - progress) / 3**state.rollback_count


def _count_rollback(state: TrainState, settings: TrainingSettings) -> None:
    if state.rollback_count == MAX_ROLLBACKS or (state.fraction >= 1 and state.best_error is None):
        raise InputError(
            f"non-finite loss at step {state.step} after {state.rollback_count} rollbacks; "
            f"reduce training.learning_rate (currently {settings.learning_rate:g})"
        )
    state.rollback_count += 1


def _append_history(state: TrainState, epoch: float, learning_rate: float, loss: float, error: float) -> None:
    member = len(state.finished_errors) + 1
    row = state.step, member, round(epoch, 3), round(state.seconds, 3), learning_rate, loss, error
    state.history.append(dict(zip(HISTORY_COLUMNS, row, strict=True)))
