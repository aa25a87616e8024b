"""Reading in worker processes, so that a crash or a hang fails only one file, and output is discarded."""

import math
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from gnocli.errors import InputError, ReaderFailureError
from gnocli.meshes.io.collections import find_member_files
from gnocli.meshes.io.registry import OPENFOAM, get_format, is_openfoam_case
from gnocli.meshes.io.watchdog import get_total_size
from gnocli.meshes.io.worker_process import CRASH_ERRORS, WorkerProcess
from gnocli.runtime.processes import count_cores

MAX_WORKERS = 16
# A job of this size takes about as long as a worker process takes to start.
_MAX_IN_PROCESS_FILES = 256
_MAX_IN_PROCESS_BYTES = 50_000_000
_MEMORY_PER_FILE_BYTE = 200  # bytes of free memory to leave for each byte of a file, which may be compressed
_MAX_LEAKED_FILES = 100  # a worker is restarted after this many files whose reader leaks handles


def map_files[Result](
    function: Callable[[Path], Result], paths: Sequence[Path], workers: int | None = None
) -> Iterator[Result | InputError]:
    """Yield `function(path)` for each path in order, or the InputError of a file that fails.

    `function` must be importable, or a `functools.partial` of an importable function. Its other exceptions
    are raised here. `workers` limits the process count, by default to the core count or MAX_WORKERS.
    """
    if _should_run_in_process(paths):
        yield from (_call_guarded(function, path) for path in paths)
        return
    pickled_function = pickle.dumps(partial(_call_guarded, function))
    max_file_size = max((get_total_size(path) for path in paths[:: len(paths) // 16 + 1]), default=0)
    max_pending = psutil.virtual_memory().available // (_MEMORY_PER_FILE_BYTE * max_file_size + 1) or 1
    pool = [
        _Worker(pickled_function)
        for _ in range(min(workers or min(count_cores(), MAX_WORKERS), len(paths), max_pending))
    ]
    idle_workers: SimpleQueue[_Worker] = SimpleQueue()
    for worker in pool:
        idle_workers.put(worker)

    def process_file(path: Path) -> Any:
        worker = idle_workers.get()
        try:
            return worker.process_file(path)
        finally:
            idle_workers.put(worker)

    executor = ThreadPoolExecutor(max(len(pool), 1), thread_name_prefix="gno-files")
    pending: deque[Future[Any]] = deque()
    try:
        for path in paths:
            pending.append(executor.submit(process_file, path))
            if len(pending) >= min(2 * len(pool) + 1, max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if max_file_size <= _MAX_IN_PROCESS_BYTES:  # a process may retain the memory of a large file
            for worker in pool:
                worker.release_process()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for worker in pool:
            worker.cancel_work()
        executor.shutdown()
        for worker in pool:
            worker.stop_process()


def preload_reader(path: Path, *modules: str) -> None:
    """If `path` needs a worker, start one that imports its reader and `modules` while the caller
    continues.
    """
    file_format = OPENFOAM if is_openfoam_case(path) else get_format(path)
    if file_format and file_format.isolated:
        reader_module = f"gnocli.meshes.io.formats.{file_format.reader.partition(':')[0]}"
        WorkerProcess().release_process([*modules, reader_module])


def _should_run_in_process(paths: Sequence[Path]) -> bool:
    """Return whether the job is too small to justify workers, and none of its formats is isolated."""
    if len(paths) > _MAX_IN_PROCESS_FILES or any(map(_needs_isolation, paths)):
        return False
    if any(_needs_isolation(Path(member)) for member in find_member_files(paths)):
        return False
    sizes = (path.stat().st_size if path.exists() else math.inf for path in paths)
    return len(paths) == 1 or sum(sizes) <= _MAX_IN_PROCESS_BYTES


def _needs_isolation(path: Path) -> bool:
    file_format = get_format(path)
    return bool(file_format and file_format.isolated) or path.is_dir()


def _call_guarded[Result](function: Callable[[Path], Result], path: Path) -> Result | InputError:
    try:
        return function(path)
    except InputError as error:
        return error
    except MemoryError:
        return InputError(f"{path}: too large for the free memory; use a machine with more")
    except SystemExit as error:
        return _create_crash_error(path, error.code)


def _create_crash_error(path: Path | str, status: object) -> InputError:
    return ReaderFailureError(
        f"{path}: its reader stopped with status {status}, so it is damaged or too large for memory; "
        "copy it again, or export it as .vtu"
    )


def _create_failure_error(path: Path, process: WorkerProcess) -> InputError:
    """Also name the file that was being read, if `path` is a run directory or a collection."""
    watchdog = process.watchdog
    source = f"{path}: {watchdog.path}" if watchdog and watchdog.path not in (None, path) else path
    if watchdog and watchdog.expired_timeout:
        return ReaderFailureError(
            f"{source}: its reader did not finish within the timeout of {watchdog.expired_timeout:.0f} s, so "
            "it is damaged or its storage does not respond; copy it again, or export it as .vtu"
        )
    return _create_crash_error(source, process.wait_for_exit())


class _Worker:
    """One process, acquired on demand and again after a crash."""

    def __init__(self, pickled_function: bytes) -> None:
        self.pickled_function = pickled_function
        self.process: WorkerProcess | None = None
        self.is_cancelled = False
        self.has_failed = False  # a reader that failed may have left its file open
        self.leaked_count = 0

    def process_file(self, path: Path) -> Any:
        file_format = get_format(Path(path))
        self.leaked_count += bool(file_format and file_format.leaks_handles)
        if self.leaked_count > _MAX_LEAKED_FILES:
            self.leaked_count = 1
            self.stop_process()
        process = self.process = self.process or WorkerProcess.acquire_process(self.pickled_function)
        if self.is_cancelled:
            return None
        try:
            result = process.run_request(path)
        except CRASH_ERRORS:
            result = _create_failure_error(path, process)
            self.stop_process()
        self.has_failed |= isinstance(result, InputError)
        return result

    def release_process(self) -> None:
        if self.process and not (self.has_failed or self.leaked_count):
            self.process.release_process()
            self.process = None

    def cancel_work(self) -> None:
        self.is_cancelled = True
        if process := self.process:
            process.kill_process()

    def stop_process(self) -> None:
        if process := self.process:
            self.process = None
            process.stop_process()
