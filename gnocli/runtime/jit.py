"""Compilation of CPU kernels with Numba, and their execution on threads.

Kernels are serial and release the GIL. Numba's own thread pool is not used: it changes torch's thread count.
"""

import ctypes
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
from numba.core import event

from gnocli.runtime.compile_progress import CompileProgress
from gnocli.runtime.kernel_cache import enable_caching

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

event.register("numba:compile", CompileProgress())


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use. Cache beside the source, else in the user's cache directory, else not at all."""
    kernel = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    enable_caching(kernel)
    return kernel


def compile_subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    return numba.njit(
        function, error_model="numpy", forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True
    )


def compile_reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `compile_subroutine`, but its sums may be reordered, which lets the compiler vectorise them."""
    flags = {"reassoc", "contract", "nsz"}
    return numba.njit(
        function, error_model="numpy", fastmath=flags, no_cfunc_wrapper=True, no_cpython_wrapper=True
    )


def retain_freed_memory() -> None:
    """Stop glibc from returning freed arrays to the system, which causes page faults in every step or chunk.

    The setting is process-wide and permanent, so only the command line may call this.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def _count_threads() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else os.cpu_count() or 1


def split_rows(row_count: int, rows_per_thread: int) -> list[slice]:
    """Return a range of rows for each thread that has at least `rows_per_thread` of them."""
    count = max(1, min(_count_threads(), 16, row_count // rows_per_thread))
    return [slice(row_count * index // count, row_count * (index + 1) // count) for index in range(count)]


def run_concurrently[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run each job on a separate thread, and return the results in order."""
    if len(jobs) == 1:
        return [jobs[0]()]
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))
