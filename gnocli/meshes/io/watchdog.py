"""Detection of a reader that hangs in a worker process.

The worker reports which file it is reading, and the parent measures that process. Only readers are timed,
not the geometry or the compilation that follow them in the same request.
"""

import glob
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

BASE_TIMEOUT = 30.0  # seconds
POLL_INTERVAL = 1.0  # seconds
_SECONDS_PER_BYTE = 1e-6  # several times that of the slowest reader

_listeners: list[Callable[[Path | None], None]] = []  # empty outside a worker process
_active_paths: list[Path] = []  # a collection, then the member that it is reading


def add_read_listener(listener: Callable[[Path | None], None]) -> None:
    """Call `listener` with the file that is being read whenever that changes, and with None after a read."""
    _listeners.append(listener)


@contextmanager
def announce_read(path: Path) -> Iterator[None]:
    """Mark the block as a reader's work on `path`."""
    for listener in _listeners:
        _active_paths.append(path)
        listener(path)
    try:
        yield
    finally:
        for listener in _listeners:
            _active_paths.pop()
            listener(_active_paths[-1] if _active_paths else None)


def get_total_size(path: Path) -> int:
    """Return the size in bytes of a file, or of all the files below a directory."""
    return sum(
        file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()
    )


class Watchdog:
    """Kills a process whose reader exceeds a timeout that grows with the size of its data.

    The timeout applies to CPU time, and to the time in which the process does nothing at all. A busy machine
    or a slow disk adds to neither.
    """

    def __init__(self, process: psutil.Process) -> None:
        self.path: Path | None = None  # of the file that is being read
        self.expired_timeout: float | None = None  # in seconds, once the process has been killed
        self._process = process
        self._initial_bytes = 0
        self._read_count = 0
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        with suppress(psutil.Error):
            self._initial_bytes = self._measure_usage()[2] or 0
        threading.Thread(target=self._poll_process, name="gno-watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def set_path(self, path: Path | None) -> None:
        self.path = path
        self._read_count += 1

    def _poll_process(self) -> None:
        read_count = -1
        start_time = 0.0
        idle_time = 0.0
        previous_usage = None
        with suppress(psutil.Error):  # the process has ended
            while not self._stopped.wait(POLL_INTERVAL):
                usage = self._measure_usage()
                cpu_time, memory_bytes, read_bytes = usage
                idle_time = idle_time + POLL_INTERVAL if usage == previous_usage else 0.0
                previous_usage = usage
                path = self.path
                if path is None or read_count != self._read_count:
                    read_count = self._read_count
                    start_time = cpu_time
                    idle_time = 0.0
                    continue
                elapsed = max(cpu_time - start_time, idle_time)
                if elapsed <= BASE_TIMEOUT:
                    continue
                # The bytes read cover included files. A loop that rereads them does not add to the memory.
                loaded_bytes = memory_bytes
                if read_bytes is not None:
                    loaded_bytes = min(read_bytes - self._initial_bytes, memory_bytes)
                timeout = BASE_TIMEOUT + _SECONDS_PER_BYTE * max(_get_family_size(path), loaded_bytes)
                if elapsed > timeout and read_count == self._read_count:
                    self.expired_timeout = timeout
                    self._process.kill()
                    return

    def _measure_usage(self) -> tuple[float, int, int | None]:
        """Return the CPU time, the resident memory and the bytes read, which macOS does not count."""
        process = self._process
        read_bytes = None
        if hasattr(process, "io_counters"):
            with suppress(psutil.AccessDenied, RuntimeError, ValueError):  # a sandbox may hide the counters
                counters = process.io_counters()
                read_bytes = getattr(counters, "read_chars", counters.read_bytes)
        return sum(process.cpu_times()[:2]), process.memory_info().rss, read_bytes


def _get_family_size(path: Path) -> int:
    """Include the files that continue the name, such as d3plot01, which a reader may map and never read."""
    with suppress(OSError):
        return sum(map(get_total_size, path.parent.glob(f"{glob.escape(path.stem)}*")))
    return 0
