"""A training step that keeps an accelerator busy, and falls back to simpler modes where one fails."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from textwrap import shorten

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.errors import InputError, is_out_of_memory, warn_user
from gnocli.models import Network
from gnocli.runtime.devices import get_free_memory, get_memory_budget
from gnocli.runtime.torch_state import set_matmul_precision
from gnocli.training.batches import BatchSampler, SampledBatch
from gnocli.training.device.buckets import Bucket, build_buckets
from gnocli.training.device.programs import (
    GradientProgram,
    Mode,
    build_update_program,
    compute_padded_loss,
    compute_totals,
)
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.loss import compute_relative_errors
from gnocli.training.optimiser import Soap
from gnocli.training.step import TrainingStep

MIN_COMPILED_SECONDS = 120  # of training, that repay about a minute of compilation
MIN_MIXED_SECONDS = 600  # leaving bfloat16 compiles a second time
_MAX_MIXED_ERROR_CHANGE = 0.01  # of the validation error
_MAX_QUEUED_STEPS = 4  # by which the host may lead the device, since the schedule reads the host's clock

logger = logging.getLogger(__name__)


def list_modes(device: torch.device, seconds: float) -> list[Mode]:
    """Return the modes to try for `seconds` of training, the fastest first."""
    if device.type != "cuda":
        return [Mode()]
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return [
        *[Mode("inductor", True, True)] * (seconds >= MIN_MIXED_SECONDS and has_bfloat16),
        *[Mode("inductor", False, True)] * (seconds >= MIN_COMPILED_SECONDS),
        Mode(None, False, True),
        Mode(),
    ]


class DeviceStep(TrainingStep):
    """Products are in TF32 unless the mode is mixed. With no mode left, batches are unpadded and eager."""

    def __init__(
        self,
        network: Network,
        optimiser: Soap,
        sampler: BatchSampler,
        validation_cases: Sequence[EncodedCase],
        context: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        super().__init__(network, optimiser, context)
        weights = optimiser.weights
        self._device = weights.device
        self._sampler = sampler
        self._totals = weights.new_zeros(len(weights) + 1)  # the gradient, then the loss
        self._step_size = weights.new_zeros(())
        self._max_case_count = -(-sampler.batch_size // context.world_size)  # in one forward pass
        self._validation = BatchSampler(
            validation_cases[context.rank :: context.world_size], self._max_case_count, 0
        )
        self._queued_steps: deque[torch.cuda.Event] = deque()
        self._buckets: list[Bucket] = []
        self._validation_buckets: list[Bucket] = []
        self._modes: list[Mode] = []
        self._programs: list[GradientProgram] | None = None  # None until they are built for the first mode
        self._update: Callable[[], None] = partial(
            optimiser.update_weights, self._totals[:-1], self._step_size
        )
        # The graphs of a surface's samples are built on the host, and their sizes are not known beforehand.
        if network.takes_padding and not (sampler.pooled_cases and network.reads_graph):
            memory_bytes = min(get_memory_budget(self._device), get_free_memory(self._device) // 3)
            self._buckets = build_buckets(sampler, self._device, memory_bytes)
            if self._validation.cases:
                self._validation_buckets = build_buckets(self._validation, self._device, memory_bytes // 4)
        self.use_modes(list_modes(self._device, 0))

    @property
    def mode(self) -> Mode | None:
        return self._modes[0] if self._modes else None

    def use_modes(self, modes: Sequence[Mode]) -> None:
        """Build the programs in the first of `modes` that gives the eager step's results."""
        self._modes = list(modes) if self._buckets else []
        self._programs = None
        if self.mode and self.mode.is_mixed:
            self._measure_validation()
        self._retry_in_halves(self._build_programs)

    def accelerate_step(self, estimate_seconds: Callable[[float], float]) -> None:
        """Compile if it pays. `estimate_seconds` maps the time of one step to that of the remaining
        training.
        """
        if self._device.type == "cuda" and self._modes:
            start_time = time.monotonic()
            self._retry_in_halves(partial(self._accumulate_totals, next(self._sampler.iterate_batches(0))))
            torch.cuda.synchronize(self._device)
            modes = list_modes(self._device, estimate_seconds(time.monotonic() - start_time))
            if compiled_modes := [mode for mode in modes if mode.backend]:
                logger.info("compiling the training step; later runs of this size reuse it")
                self.use_modes([*compiled_modes, *self._modes])
        logger.info("the training step is %s", self.mode or "eager, without padding")

    def train_batch(self, batch: Sequence[EncodedCase], learning_rate: float) -> Tensor:
        assert isinstance(batch, SampledBatch)
        self._retry_in_halves(partial(self._accumulate_totals, batch))
        self.context.all_reduce_sum(self._totals)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self._step_size.fill_(self.optimiser.begin_step())
        with set_matmul_precision("highest"):  # the bases must stay orthogonal
            self._update()
            self.optimiser.update_preconditioner(self._totals[:-1])
        if self._device.type == "cuda":
            self._queued_steps.append(torch.cuda.current_stream(self._device).record_event())
            if len(self._queued_steps) > _MAX_QUEUED_STEPS:
                self._queued_steps.popleft().synchronize()
        return self._totals[-1].clone()

    def compute_mean_error(self, cases: Sequence[EncodedCase]) -> float:
        """`cases` are the constructor's validation cases."""
        total = torch.tensor(self._measure_validation(), dtype=torch.float64)
        return self.context.all_reduce_sum(total).item() / len(cases)

    def _measure_validation(self) -> float:
        """Return this process's summed error, and leave bfloat16 for good once it changes that error."""
        total = self._retry_in_halves(partial(self._sum_validation_errors, False))
        if self.mode and self.mode.is_mixed:
            change = self._retry_in_halves(partial(self._sum_validation_errors, True)) - total
            if not abs(change) < _MAX_MIXED_ERROR_CHANGE * total:
                logger.info("bfloat16 would change the validation error, so training continues without it")
                del self._modes[0]
                self._programs = None
        return total

    @torch.no_grad()
    def _sum_validation_errors(self, is_mixed: bool) -> float:
        total = self._step_size.new_zeros(())
        sampler = self._validation
        for batch in sampler.iterate_epoch():
            if not self._modes:
                total += sum(loss for loss in map(self._compute_unpadded_loss, self._split_batch(batch)))
                continue
            for bucket in self._validation_buckets:
                # A validation sample of a surface is several times a training sample.
                affordable = self._max_case_count * self._buckets[0].size.cost / bucket.size.cost
                capacity = bucket.choose_capacity(min(len(batch), max(int(affordable), 1)))
                for selection in bucket.iterate_selections(batch, capacity):
                    total += compute_padded_loss(
                        self.network, bucket.table, selection.to(self._device), is_mixed
                    )
        return total.item()

    def _accumulate_totals(self, batch: SampledBatch) -> None:
        self._build_programs()
        shard = batch.select_cases(slice(self.context.rank, None, self.context.world_size))
        self._totals.zero_()
        with self._use_tf32():
            for program in self._programs or ():
                program.accumulate_batch(shard)
            for cases in () if self._modes else self._split_batch(shard):
                self._totals += compute_totals(self._compute_unpadded_loss(cases), self.optimiser.parameters)

    def _build_programs(self) -> None:
        while self._programs is None and (mode := self.mode):
            arguments = self.network, self.optimiser, self._totals
            try:
                with set_matmul_precision("highest"):
                    update = build_update_program(self.optimiser, self._totals[:-1], self._step_size, mode)
                with self._use_tf32():
                    self._programs = [
                        GradientProgram(
                            *arguments,
                            bucket,
                            self._sampler,
                            bucket.choose_capacity(self._max_case_count),
                            mode,
                        )
                        for bucket in self._buckets
                    ]
                self._update = update
            except Exception as error:  # a compiler, a driver or a kernel may fail in any way
                if is_out_of_memory(error):
                    raise
                del self._modes[0]
                cause = shorten(str(getattr(error, "inner_exception", error)) or repr(error), 200)
                warn_user(
                    f"the training step ({mode}) cannot be used on {self._device}: {cause}. "
                    f"Trying a slower one ({self.mode or 'eager, without padding'})"
                )

    def _retry_in_halves[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`. While memory runs out, halve the cases of a forward pass; the gradients
        accumulate.
        """
        while True:
            try:
                return function()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self._max_case_count == 1:
                raise InputError(
                    f"{self._device} has too little free memory for one case; reduce training.nodes or "
                    "model.width, or use --device cpu"
                )
            self._max_case_count = -(-self._max_case_count // 2)
            self._programs = None
            logger.info("out of memory: a forward pass now takes %d of a batch's cases", self._max_case_count)

    def _split_batch(self, batch: SampledBatch) -> list[SampledBatch]:
        size = self._max_case_count
        return [batch.select_cases(slice(start, start + size)) for start in range(0, len(batch), size)]

    def _compute_unpadded_loss(self, cases: Sequence[EncodedCase]) -> Tensor:
        return compute_relative_errors(self.network, cases).mean(1).sum()

    def _use_tf32(self) -> AbstractContextManager:
        return set_matmul_precision("high" if self._device.type == "cuda" else "highest")
