"""Helper processes.

They are new interpreters. A fork would inherit locks that torch's or Numba's threads hold, and
multiprocessing's spawn would run the user's script again.
"""

import os
import subprocess
import sys
from collections.abc import Callable

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_process(function: Callable[..., None], *arguments: int, stream: int) -> subprocess.Popen[bytes]:
    """Call the importable `function` on one thread of a new process, whose standard error is discarded.

    `stream` is its standard input and output: `subprocess.PIPE` or `subprocess.DEVNULL`.
    """
    name = function.__name__
    code = (
        "import sys; sys.path[:] = sys.argv[1:]; "
        f"from {function.__module__} import {name}; {name}(*{arguments})"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, sys.path)],
        stdin=stream,
        stdout=stream,
        stderr=subprocess.DEVNULL,
        env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
    )
