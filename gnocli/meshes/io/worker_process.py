"""One reader process, and the idle ones that are kept because a start takes a second.

A request is a pickled path, `_Setup` or `_Standby`. The first two are answered with (result, traceback,
warnings). Before that, the worker sends a `_ReadNotice` whenever a reader starts or ends.
"""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from gnocli.errors import GnoWarning, warn_user
from gnocli.meshes.io.watchdog import Watchdog, add_read_listener
from gnocli.runtime.processes import start_process

CRASH_ERRORS = EOFError, pickle.UnpicklingError, BrokenPipeError
_MAX_IDLE_PROCESSES = 2
# By the parent's ID, so that a forked child does not share their pipes
_idle_processes: defaultdict[int, list["WorkerProcess"]] = defaultdict(list)


@dataclass(frozen=True)
class _Setup:
    directory: Path
    pickled_function: bytes


@dataclass(frozen=True)
class _Standby:
    """Import `modules`, and release the function, its open files and the working directory."""

    modules: Sequence[str]


@dataclass(frozen=True)
class _ReadNotice:
    path: Path | None


class WorkerProcess:
    def __init__(self) -> None:
        self._import_path = list(sys.path)
        self._process: Any = start_process(_serve_requests, stream=subprocess.PIPE)
        self._monitored_process = psutil.Process(self._process.pid)
        self.watchdog: Watchdog | None = None  # of the latest request

    @classmethod
    def acquire_process(cls, pickled_function: bytes) -> "WorkerProcess":
        """Return an idle or a new process that applies the function to each path."""
        setup = _Setup(Path.cwd(), pickled_function)
        while process := _pop_idle_process():
            if process._import_path == sys.path and process._try_setup(setup):
                return process
            process.stop_process()
        if not (process := cls())._try_setup(setup):
            process.stop_process()
            raise OSError(f"a worker process could not be started with {sys.executable}")
        return process

    def release_process(self, modules: Sequence[str] = ()) -> None:
        """Keep the process for a later `acquire_process`, and let it import `modules` meanwhile."""
        idle_processes = _idle_processes[os.getpid()]
        if len(idle_processes) >= _MAX_IDLE_PROCESSES:
            self.stop_process()
            return
        with suppress(BrokenPipeError):  # `acquire_process` replaces a process that has ended
            self._send_request(_Standby(modules))
        idle_processes.append(self)

    def run_request(self, request: Path | _Setup) -> Any:
        """Return the reply, or raise one of CRASH_ERRORS if the process ends or its reader times out."""
        self._send_request(request)
        with Watchdog(self._monitored_process) as self.watchdog:
            while isinstance(reply := pickle.load(self._process.stdout), _ReadNotice):
                self.watchdog.set_path(reply.path)
        result, traceback_text, messages = reply
        for message in messages:
            warn_user(message)
        if traceback_text:
            raise RuntimeError(f"a worker process failed:\n{traceback_text}")
        return result

    def wait_for_exit(self) -> int:
        return self._process.wait()

    def kill_process(self) -> None:
        """Interrupt a `run_request` of another thread."""
        self._process.kill()

    def stop_process(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        self.wait_for_exit()

    def _send_request(self, request: object) -> None:
        self._process.stdin.write(pickle.dumps(request))
        self._process.stdin.flush()

    def _try_setup(self, setup: _Setup) -> bool:
        try:
            self.run_request(setup)
        except CRASH_ERRORS:
            return False
        return True


def _pop_idle_process() -> WorkerProcess | None:
    with suppress(IndexError):  # one operation, because threads share the list
        return _idle_processes[os.getpid()].pop()
    return None


@atexit.register
def stop_idle_processes() -> None:
    while process := _pop_idle_process():
        process.stop_process()


def _serve_requests() -> None:
    """The worker's entry point. It returns when its standard input closes, as it does if the parent dies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's output must not reach the pipe

    def send_message(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    def send_reply(result: Any, traceback_text: str | None = None, messages: Sequence[str] = ()) -> None:
        send_message((result, traceback_text, messages))

    add_read_listener(lambda path: send_message(_ReadNotice(path)))
    function: Callable[[Path], Any] = str
    try:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            match request := pickle.load(sys.stdin.buffer):
                case _Setup():
                    os.chdir(request.directory)
                    function = pickle.loads(request.pickled_function)
                    send_reply(None)
                case _Standby():
                    for name in request.modules:
                        import_module(name)
                    function = str
                    os.chdir(os.sep)
                    gc.collect()
                    gc.freeze()  # the next collection skips the libraries' objects
                case _:
                    with warnings.catch_warnings(record=True, action="always", category=GnoWarning) as caught:
                        result = function(request)
                    send_reply(
                        result, None, [str(each.message) for each in caught if each.category is GnoWarning]
                    )
                    del result  # or it would stay in memory while the next file is read
    except Exception:
        send_reply(None, traceback.format_exc())
