"""Measurement of time, peak memory and the machine's roofline."""

import gc
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.profiler import ProfilerActivity, profile

Job = Callable[[], object]
CPU = torch.device("cpu")
TIME_SLICE_SECONDS = 0.05  # a fast job repeats for this long in each round


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    relative_iqr: float  # the interquartile range over the median
    sample_count: int

    def divide_by(self, item_count: float) -> "Timing":
        """Return the timing per item, for a job that processed `item_count` items."""
        return replace(self, seconds=self.seconds / item_count)

    def to_cells(self) -> dict[str, float | None]:
        """Return table cells. A single sample has no interquartile range."""
        iqr_percent = round(100 * self.relative_iqr) if self.sample_count > 1 else None
        return {"ms": 1e3 * self.seconds, "± %": iqr_percent}


@dataclass(frozen=True)
class Roofline:
    flop_rate: float  # FLOP/s of a large float32 matrix product
    bandwidth: float  # bytes read and written per second by a large copy

    def compute_lower_bound(self, flop_count: float, byte_count: float) -> float:
        """Return the seconds for `flop_count` operations or `byte_count` bytes, whichever is longer."""
        return max(flop_count / self.flop_rate, byte_count / self.bandwidth)


def time_jobs(
    jobs: Mapping[str, Job],
    device: torch.device = CPU,
    seconds: float = 1.0,
    rounds: int = 3,
    warm_up: bool = True,
) -> dict[str, Timing]:
    """Time `jobs` round-robin, so that a change in system load affects them all alike.

    Timing lasts at least `rounds` rounds and `seconds` in total. If `warm_up`, each job is first called once.
    """
    if warm_up:
        for job in jobs.values():
            _time_call(job, device)
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.perf_counter() + seconds
    completed_rounds = 0
    while completed_rounds < rounds or time.perf_counter() < deadline:
        for name, job in jobs.items():
            slice_end = time.perf_counter() + min(TIME_SLICE_SECONDS, seconds)
            samples[name].append(_time_call(job, device))
            while time.perf_counter() < slice_end:
                samples[name].append(_time_call(job, device))
        completed_rounds += 1
    return {name: summarise_times(times) for name, times in samples.items()}


def sum_alternating_times(jobs: Sequence[Job], seconds: float) -> list[float]:
    """Call `jobs` in turn for `seconds`, and return each one's total time after its first call."""
    rounds = [[_time_call(job, CPU) for job in jobs] for _ in range(2)]
    while sum(map(sum, rounds[1:])) < seconds:
        rounds.append([_time_call(job, CPU) for job in jobs])
    return np.sum(rounds[1:], 0).tolist()


def summarise_times(times: list[float]) -> Timing:
    lower, median, upper = statistics.quantiles(times * 2 if len(times) == 1 else times, method="inclusive")
    return Timing(median, (upper - lower) / median, len(times))


def count_parameters(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def measure_peak_memory(job: Job, device: torch.device = CPU) -> int:
    """Return the peak bytes that one call of `job` allocates. The caller warms `job` up.

    On the CPU this is the peak of the calling thread's tensors plus the peak of all NumPy and Numba arrays.
    """
    gc.collect()
    if device.type != "cpu":
        torch.accelerator.reset_peak_memory_stats(device)
        initial_bytes = torch.accelerator.memory_allocated(device)
        job()
        return torch.accelerator.max_memory_allocated(device) - initial_bytes
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences the profiler's start and stop messages
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        tracemalloc.start()
        try:
            job()
            array_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return array_bytes + max(accumulate(_list_allocations(profiler), initial=0))


def measure_busy_fraction(job: Job, seconds: float) -> float:
    """Return the fraction of `seconds`, the time of `job` without the profiler, in which the GPU runs
    kernels.
    """
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        job()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profiler.key_averages()) / 1e6 / seconds


def _list_allocations(profiler: Any) -> list[int]:
    """Return the bytes of each tensor allocation (positive) and release (negative), in time order.

    This is the only use of torch's undocumented `kineto_results`, which tests/bench/test_measure.py covers.
    The documented `events()` sums the allocations of each operator, and so loses the peak within it.
    """
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


def measure_roofline(device: torch.device = CPU) -> Roofline:
    """Time `sgemm` and a copy larger than the caches, with torch's current thread count and precision."""
    matrix_size = 1024 if device.type == "cpu" else 8192
    copy_length = 2**25 if device.type == "cpu" else 2**28
    a, b, product = torch.randn(3, matrix_size, matrix_size, device=device)
    source, destination = torch.empty(2, copy_length, device=device).fill_(1.5)
    jobs = {"product": lambda: torch.mm(a, b, out=product), "copy": lambda: destination.copy_(source)}
    timings = time_jobs(jobs, device, seconds=0.6)
    product_seconds = timings["product"].seconds
    if device.type == "cpu":  # whether torch's BLAS or NumPy's is faster depends on the processor
        numpy_jobs = {"product": lambda: np.matmul(a.numpy(), b.numpy(), out=product.numpy())}
        with threadpool_limits(torch.get_num_threads(), "blas"):
            product_seconds = min(product_seconds, time_jobs(numpy_jobs, seconds=0.3)["product"].seconds)
    return Roofline(2 * matrix_size**3 / product_seconds, 2 * source.nbytes / timings["copy"].seconds)


def _time_call(job: Job, device: torch.device) -> float:
    _synchronise_device(device)
    start_time = time.perf_counter()
    job()
    _synchronise_device(device)
    return time.perf_counter() - start_time


def _synchronise_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
