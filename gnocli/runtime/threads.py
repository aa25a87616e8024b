"""Run a kernel's rows on as many threads as torch may use."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnocli.runtime.jit import run_concurrently

_GRAIN_SIZE = 2_000_000  # multiply-adds per thread that outweigh the overhead of starting it
_SMALLEST_DENORMAL = 5e-324
OpenMpCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_gomp_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if os.name == "posix" else None


@contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    """Set the number of threads of torch and the kernels to `count`, and restore it on exit."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a CPU tensor as a contiguous array, without a copy if it is contiguous."""
    return tensor.contiguous().numpy(force=tensor.requires_grad)


def count_workers(cost: int) -> int:
    """Return how many of torch's threads a job of `cost` multiply-adds repays."""
    return max(1, min(torch.get_num_threads(), cost // _GRAIN_SIZE))


def run_row_ranges(kernel: Callable[..., Any], rows: int | Tensor, cost: int, *arguments: Any) -> list[Any]:
    """Call kernel(start, stop, *arguments) on ranges that partition the rows, and return their results.

    `rows` is the row count, or a graph's CSR offsets to balance the ranges by edge count. `cost` is the total
    in multiply-adds. Tensors are passed as arrays, and those that the kernel writes must be contiguous.
    """
    arrays = [to_array(value) if isinstance(value, Tensor) else value for value in arguments]
    row_count = rows if isinstance(rows, int) else rows.shape[0] - 1
    range_count = min(count_workers(cost), row_count)
    if range_count <= 1:
        return [kernel(0, row_count, *arrays)]
    if isinstance(rows, int):
        boundaries = [rows * index // range_count for index in range(1, range_count)]
    else:
        offsets = rows.numpy()
        boundaries = np.searchsorted(offsets, offsets[-1] * np.arange(1, range_count) // range_count).tolist()
    return run_on_torch_threads(
        [partial(kernel, *row_range, *arrays) for row_range in pairwise([0, *boundaries, row_count])]
    )


def run_worker_jobs[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run jobs that call torch, each on one thread unless there is only one, with denormals flushed to
    zero.
    """
    worker_count = torch.get_num_threads()
    threads_per_job = worker_count if len(jobs) == 1 else 1

    def run_job(job: Callable[[], Result]) -> Result:
        was_flushing = _SMALLEST_DENORMAL * 1.0 == 0  # torch has no getter for this flag of the thread
        torch.set_flush_denormal(True)  # decaying averages reach denormals, which are many times slower
        try:
            with use_thread_count(threads_per_job):
                return job()
        finally:
            torch.set_flush_denormal(was_flushing)

    with use_thread_count(threads_per_job):  # restores the count after the workers, which set it too
        return run_on_torch_threads([partial(run_job, job) for job in jobs], worker_count)


def run_on_torch_threads[Result](jobs: Sequence[Callable[[], Result]], worker_count: int = 0) -> list[Result]:
    """Run the jobs on torch's OpenMP worker threads, if it has any. The jobs must not use NumPy's BLAS.

    The workers busy-wait for milliseconds after each operation, which takes half a core from any other
    thread. Jobs that run on them avoid that contention and start without latency. Each of the
    `worker_count` workers, by default one for each job, takes the next pending job.
    """
    worker_count = worker_count or len(jobs)
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    pending_jobs = enumerate(jobs)

    def run_pending_jobs(_: object) -> None:
        try:
            for index, job in pending_jobs:
                results[index] = job()
        except BaseException as error:
            errors.append(error)

    if min(worker_count, len(jobs)) == 1:
        return [job() for job in jobs]
    run_native_workers(OpenMpCallback(run_pending_jobs), 0, worker_count)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(jobs))]


def run_native_workers(function: Any, argument: int, worker_count: int) -> None:
    """Call `function`, an `OpenMpCallback`, with `argument` on at most `worker_count` threads."""
    if _gomp_parallel is None:
        run_concurrently([partial(function, argument)] * worker_count)
    else:
        _gomp_parallel(function, ctypes.c_void_p(argument), worker_count, 0)
