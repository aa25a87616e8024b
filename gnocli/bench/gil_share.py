"""The fraction of a job's CPU time in which it holds the GIL, by statistical sampling.

The kernel's profiling timer interrupts the running thread every few milliseconds of CPU time, and a native
signal handler asks Python whether that thread holds the GIL. Other load on the machine does not change the
result. Time in torch, NumPy and the kernels counts wherever they keep the GIL.
"""

import ctypes
import math
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from gnocli.ops.cpu.records import cast_address
from gnocli.runtime.threads import use_thread_count

CAN_MEASURE_GIL_SHARE = hasattr(signal, "setitimer")  # not on Windows
_INTERVAL_SECONDS = 1e-3  # the kernel rounds it up to its tick


class GilShare(NamedTuple):
    fraction: float
    standard_error: float


def measure_gil_share(job: Callable[[], object], seconds: float = 8) -> GilShare:
    """Call `job` once, then repeat it on one thread for `seconds` of CPU time. Requires the main thread."""
    counts = np.zeros(2, np.int64)  # of the samples without and with the GIL
    address = counts.ctypes.data
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))

    @numba.cfunc("void(intc)")
    def count_sample(_: int) -> None:
        cast_address(address, np.int64)[holds_gil()] += 1

    with use_thread_count(1):
        job()
        previous_handler = signal.signal(signal.SIGPROF, signal.SIG_IGN)
        try:
            ctypes.CDLL(None).signal(signal.SIGPROF, count_sample.ctypes)  # Python's handlers take the GIL
            signal.setitimer(signal.ITIMER_PROF, _INTERVAL_SECONDS, _INTERVAL_SECONDS)
            deadline = time.thread_time() + seconds
            while time.thread_time() < deadline:
                job()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous_handler or signal.SIG_DFL)
    sample_count = max(int(counts.sum()), 1)
    fraction = int(counts[1]) / sample_count
    return GilShare(fraction, math.sqrt(fraction * (1 - fraction) / sample_count))
