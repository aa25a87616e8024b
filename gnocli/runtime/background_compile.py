"""A process that fills the kernel cache while the first command after an installation does its other work.

The command never waits for it: a kernel that is not cached in time is compiled on first use, as always.
"""

import gc
import logging
import os
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

import numba
import psutil
from llvmlite.binding import get_host_cpu_name

from gnocli.runtime.kernel_cache import find_cache_directory
from gnocli.runtime.processes import count_cores, start_process

logger = logging.getLogger(__name__)

Task = Literal["train", "predict"]

_WARM_UP_FUNCTION = "gnocli.training.warm_up:warm_up_kernels"


@contextmanager
def compile_in_background(task: Task) -> Iterator[Callable[[], None]]:
    """Start the process if `task` has not run since the installation. Yield a function that stops it."""
    marker = _create_marker(task) if count_cores() > 1 else None
    if marker is None:
        yield lambda: None
        return
    logger.info("first run: compiling the CPU kernels, which later runs reuse")
    process = start_process(_run_warm_up, os.getpid(), stream=subprocess.DEVNULL)

    def stop_process() -> None:
        process.kill()
        process.wait()

    try:
        yield stop_process
    except BaseException:
        marker.unlink(missing_ok=True)
        raise
    finally:
        stop_process()


def _create_marker(task: Task) -> Path | None:
    """Return the new marker of `task`, or None if it exists or no cache directory is writable."""
    directory = find_cache_directory(_create_marker)
    versions = Path(__file__).stat().st_mtime_ns, sys.version, numba.__version__, get_host_cpu_name()
    stem = f"compiled-{zlib.crc32(repr(versions).encode()):08x}"
    if (
        directory and not (directory / f"{stem}.train").exists()
    ):  # training also compiles prediction's kernels
        with suppress(OSError):
            (marker := directory / f"{stem}.{task}").touch(exist_ok=False)
            return marker
    return None


def _run_warm_up(parent_id: int) -> None:
    """The entry point of the process, which also ends if its parent is killed."""

    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent_id).wait()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.set_threshold(100_000)  # as the command line does
    resolve_name(_WARM_UP_FUNCTION)()
