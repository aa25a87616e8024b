"""The static programs of a step: the gradient of a padded batch, and the update. Each is verified before
use.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnocli.models import Network
from gnocli.runtime.torch_internals import flatten_tensors
from gnocli.training.batches import BatchSampler, SampledBatch
from gnocli.training.device.buckets import Bucket
from gnocli.training.device.tables import FIRST_PHASE_COLUMN, USED_COLUMN, Table, copy_from_host
from gnocli.training.loss import compare_with_labels, compute_relative_errors
from gnocli.training.optimiser import Soap

_WARMUP_COUNT = 3  # calls before a capture, in which kernels compile and libraries allocate their workspaces
_CHECKED_CASE_COUNT = 4
_PERTURBATION = (
    0.05  # of the weights in a check: an untrained readout is zero, and would hide all other layers
)
_TOLERANCES = {False: 0.1, True: 0.3}  # by `is_mixed`: far above rounding, far below a wrong term


@dataclass(frozen=True)
class Mode:
    """How a program runs."""

    backend: str | None = None  # of torch.compile
    is_mixed: bool = False  # the products are in bfloat16
    is_captured: bool = False  # as a CUDA graph

    def __str__(self) -> str:
        features = (
            "compiled" if self.backend else "eager",
            "bfloat16" * self.is_mixed,
            "CUDA graph" * self.is_captured,
        )
        return ", ".join(filter(None, features))


class MismatchError(RuntimeError):
    """A program's result differs from the eager one."""


def compute_padded_loss(network: Network, table: Table, selection: Tensor, is_mixed: bool) -> Tensor:
    """Return the sum over the selected cases of their mean relative errors."""
    batch, labels = table.gather_batch(selection)
    # A cached cast of a weight would be stale in the replay of a CUDA graph.
    with (
        torch.autocast(selection.device.type, torch.bfloat16, cache_enabled=False)
        if is_mixed
        else nullcontext()
    ):
        predicted = network(batch)
    errors = compare_with_labels(predicted.float().unflatten(0, (selection.shape[0], -1)), labels)
    return (errors.mean((1, 2)) * selection[:, USED_COLUMN]).sum()


def compute_totals(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the flat gradient of `loss`, followed by its value."""
    return flatten_tensors([*torch.autograd.grad(loss, parameters, materialize_grads=True), loss.detach()])


class GradientProgram:
    """Adds to `totals` the gradient and the loss of those of a batch's cases that are in one bucket."""

    def __init__(
        self,
        network: Network,
        optimiser: Soap,
        totals: Tensor,
        bucket: Bucket,
        sampler: BatchSampler,
        capacity: int,
        mode: Mode,
    ) -> None:
        """Raises MismatchError, or any error of the compiler or the capture."""
        self._bucket = bucket
        selection = totals.new_zeros(capacity, FIRST_PHASE_COLUMN + sampler.phase_count, dtype=torch.int64)
        self._selection = selection
        compute_loss = _compile_function(compute_padded_loss, mode)

        def add_totals() -> None:
            totals.add_(
                compute_totals(
                    compute_loss(network, bucket.table, selection, mode.is_mixed), optimiser.parameters
                )
            )

        # The capture sees other weights and another selection than the check, so it cannot keep either.
        self._run = _capture_graph(add_totals, totals.device) if mode.is_captured else add_totals
        batch = _find_checked_cases(sampler, bucket)
        with _preserve_tensors([optimiser.weights, totals]):
            optimiser.weights.add_(_draw_noise(optimiser.weights), alpha=_PERTURBATION)
            totals.zero_()
            self.accumulate_batch(batch)
            losses = (compute_relative_errors(network, [case]).mean() for case in batch)
            expected = sum(compute_totals(loss, optimiser.parameters) for loss in losses)
            assert isinstance(expected, Tensor)
            sizes = [*(parameter.numel() for parameter in optimiser.parameters), 1]
            _check_agreement(
                "gradient", totals.split(sizes), expected.split(sizes), _TOLERANCES[mode.is_mixed]
            )

    def accumulate_batch(self, batch: SampledBatch) -> None:
        for selection in self._bucket.iterate_selections(batch, len(self._selection)):
            copy_from_host(self._selection, selection)
            self._run()


def build_update_program(
    optimiser: Soap, gradient: Tensor, step_size: Tensor, mode: Mode
) -> Callable[[], None]:
    """Return the verified update along `gradient`. Raises what `GradientProgram` does."""
    update = _compile_function(Soap.update_weights, mode)

    def update_weights() -> None:
        update(optimiser, gradient, step_size)

    def compute_changes(run: Callable[[], None]) -> list[Tensor]:
        """Start from an arbitrary state, since the initial bases are identities."""
        for tensor in tensors:
            tensor.copy_(_draw_noise(tensor).abs() + 0.5)
        gradient.copy_(_draw_noise(gradient))
        initial_values = [tensor.clone() for tensor in tensors]
        run()
        return [tensor - initial for tensor, initial in zip(tensors, initial_values, strict=True)]

    tensors = [
        step_size,
        *(tensor for tensor in optimiser.get_state().values() if tensor.is_floating_point()),
    ]
    with _preserve_tensors([gradient, *tensors]):
        program = _capture_graph(update_weights, gradient.device) if mode.is_captured else update_weights
        expected = compute_changes(lambda: optimiser.update_weights(gradient, step_size))
        for actual_change, expected_change in zip(compute_changes(program), expected, strict=True):
            _check_agreement("update", [actual_change], [expected_change], _TOLERANCES[False])
    return program


def _compile_function(function: Any, mode: Mode) -> Callable[..., Any]:
    """torch limits the compilations of one code object, so each program gets a copy of the function."""
    if mode.backend is None:
        return function
    copy = FunctionType(function.__code__.replace(), function.__globals__)
    return torch.compile(copy, backend=mode.backend, fullgraph=True, dynamic=False)


class _CapturedProgram(NamedTuple):
    graph: torch.cuda.CUDAGraph
    function: Callable[[], None]  # owns the compiled kernels and the tensors whose addresses the graph holds

    def replay_graph(self) -> None:
        self.graph.replay()


def _capture_graph(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Return a function that replays the kernels of `function`."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_COUNT):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        # NCCL's watchdog thread queries events, which the default mode forbids during a capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    return _CapturedProgram(graph, function).replay_graph


def _find_checked_cases(sampler: BatchSampler, bucket: Bucket) -> SampledBatch:
    """Return the first of the sampler's batches that has cases in `bucket`, cut to a few of those."""
    batches = (batch.select_cases(bucket.slots[batch.indices] >= 0) for batch in sampler.iterate_epoch())
    return next(filter(len, batches)).select_cases(slice(_CHECKED_CASE_COUNT))


def _draw_noise(like: Tensor) -> Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(like.numel())).to(like.device)


@contextmanager
def _preserve_tensors(tensors: Sequence[Tensor]) -> Iterator[None]:
    copies = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.copy_(copy)


def _check_agreement(
    name: str, actual: Iterable[Tensor], expected: Sequence[Tensor], tolerance: float
) -> None:
    """Compare each pair of tensors. One far smaller than the largest may consist of rounding errors."""
    norms = torch.stack([tensor.norm() for tensor in expected])
    errors = torch.stack([(first - second).norm() for first, second in zip(actual, expected, strict=True)])
    ratio = (errors / (norms + 1e-3 * norms.max() + 1e-30)).max().item()
    if not ratio <= tolerance:
        raise MismatchError(f"its {name} differs from the eager one by {ratio:.0%}")
