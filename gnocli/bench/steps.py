"""The time and memory of whole training steps, for several networks on the same batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from gnocli.bench.baselines.transolver import Transolver, TransolverSettings
from gnocli.bench.gil_share import CAN_MEASURE_GIL_SHARE, measure_gil_share
from gnocli.bench.measure import (
    Job,
    count_parameters,
    measure_busy_fraction,
    measure_peak_memory,
    sum_alternating_times,
    time_jobs,
)
from gnocli.bench.results import Row
from gnocli.bench.training import (
    TIMED_STEP_COUNT,
    StepFunction,
    Workload,
    create_adamw_step,
    create_training_step,
)
from gnocli.data.batch import EncodedCase
from gnocli.models import Network
from gnocli.runtime.jit import run_concurrently
from gnocli.runtime.threads import use_thread_count
from gnocli.surrogate.serialization import compute_widths

_PAIRED_STEP_COUNT = 10  # short enough that both sides of a ratio meet the same system load
_CONTROL_SIZE = 192  # of matrices that stay in a core's cache
_CONTROL_REPEATS = 200


@dataclass(frozen=True)
class StepVariant:
    """A network with an optimiser."""

    create_step: Callable[[], StepFunction]
    parameter_count: int


def create_gno_variant(workload: Workload, network: Network) -> StepVariant:
    return StepVariant(partial(create_training_step, workload, network), count_parameters(network))


def create_adamw_variant(network: Network) -> StepVariant:
    return StepVariant(partial(create_adamw_step, network), count_parameters(network))


def create_transolver_variants(workload: Workload) -> dict[str, StepVariant]:
    """Either variant may be faster: AdamW is cheaper, and gno's trainer uses threads, or compiles for a
    GPU.
    """
    network = Transolver(TransolverSettings(), compute_widths(workload.model.encoding)).to(
        workload.model.device
    )
    return {
        "Transolver, AdamW": create_adamw_variant(network),
        "Transolver, our trainer": create_gno_variant(workload, network),
    }


def measure_step_gil_percent(workload: Workload, seconds: float) -> float | str:
    """Return the percentage of a training step's CPU time, sampling included, that holds the GIL."""
    if not CAN_MEASURE_GIL_SHARE:
        return "needs a profiling timer"
    run_step = create_training_step(workload, workload.network)
    batches = workload.create_sampler().iterate_batches(0)
    return 100 * measure_gil_share(lambda: run_step(next(batches)), seconds).fraction


def measure_thread_scaling(workload: Workload, seconds: float) -> tuple[float, float]:
    """Return the speed-up of two threads over one: of the step, and of independent products, the machine's
    limit.
    """
    batches = _list_full_batches(workload, _PAIRED_STEP_COUNT)
    matrix = np.ones((_CONTROL_SIZE, _CONTROL_SIZE), np.float32)

    def multiply_matrices(repeat_count: int) -> None:
        product = np.empty_like(matrix)
        for _ in range(repeat_count):
            np.matmul(matrix, matrix, out=product)

    def run_steps(step: StepFunction, thread_count: int) -> None:
        with use_thread_count(thread_count):
            _run_batches(step, batches)

    # The products on one thread are next, because torch's threads spin for a while after a step.
    jobs: list[Job] = [
        *(partial(run_steps, create_training_step(workload, workload.network), count) for count in (1, 2)),
        *(
            partial(run_concurrently, [partial(multiply_matrices, _CONTROL_REPEATS // count)] * count)
            for count in (1, 2)
        ),
    ]
    with threadpool_limits(1, "blas"):
        step_one, step_two, control_one, control_two = sum_alternating_times(jobs, seconds)
    return step_one / step_two, control_one / control_two


def time_steps(
    workload: Workload, variants: dict[str, StepVariant], seconds: float, step_count: int = TIMED_STEP_COUNT
) -> list[Row]:
    """Return one row per variant, with its time per step in blocks of `step_count` steps."""
    device = workload.model.device
    batches = _list_full_batches(workload, step_count)
    jobs = {name: partial(_run_batches, variant.create_step(), batches) for name, variant in variants.items()}
    timings = time_jobs(jobs, device, seconds)
    rows: list[Row] = []
    for name, variant in variants.items():
        row: dict[str, str | float | None] = {
            "network": name,
            "parameters": variant.parameter_count,
            **timings[name].divide_by(step_count).to_cells(),
            "cases/s": sum(map(len, batches)) / timings[name].seconds,
            "MB": _measure_step_memory(variant, batches[0], device) / 1e6,
        }
        if device.type == "cuda":
            row["busy %"] = 100 * measure_busy_fraction(jobs[name], timings[name].seconds)
        rows.append(row)
    return rows


def _list_full_batches(workload: Workload, count: int) -> list[Sequence[EncodedCase]]:
    sampler = workload.create_sampler()
    size = min(sampler.batch_size, sampler.fitted_count)
    return list(islice((batch for batch in sampler.iterate_batches(0) if len(batch) == size), count))


def _run_batches(step: StepFunction, batches: Sequence[Sequence[EncodedCase]]) -> None:
    for batch in batches:
        step(batch)


def _measure_step_memory(variant: StepVariant, batch: Sequence[EncodedCase], device: torch.device) -> int:
    """A step keeps its buffers, so this creates a new one, with its copy of the network and its optimiser."""
    with use_thread_count(1):  # the profiler records only the calling thread's tensors
        return measure_peak_memory(lambda: variant.create_step()(batch), device)
