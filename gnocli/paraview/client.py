"""The `gno` child process, as ParaView sees it. All filters share one, which ends when its input closes."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gnocli.paraview.protocol import Message, read_message, write_message

# ParaView's launchers point these at its own Python and libraries.
_REMOVED_PREFIXES = "PYTHON", "LD_", "DYLD_", "VTK_"
_LOG_LINE_COUNT = 3


class PredictionError(Exception):
    """A request failed. The message is for the user."""


class Client:
    """Starts the process on demand, and again after it has ended."""

    def __init__(self) -> None:
        self.command: list[str] = []
        self.environment: dict[str, str] = {}  # the variables to set
        self._process: Any = None
        self._log: Any = None
        self._owners: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def open_session(self, owner: Any) -> str:
        """Return the ID of the state that the process keeps while `owner` exists. A new process has a new
        ID.
        """
        if self._process is None or self._process.poll() is not None:
            self._start_process()
        return self._owners.setdefault(owner, uuid.uuid4().hex)

    def send_request(
        self, session_id: str, request: dict[str, Any], data_objects: Sequence[Any] = ()
    ) -> Message:
        header = {**request, "session": session_id, "open_sessions": list(self._owners.values())}
        try:
            write_message(self._process.stdin, header, data_objects)
            return read_message(self._process.stdout)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            raise PredictionError(self._describe_exit(self._stop_process())) from None
        except ValueError as error:
            self._stop_process()
            raise PredictionError(f"the exchange with the gno process failed: {error}") from None
        except BaseException:  # such as Ctrl-C; the next request would receive this one's reply
            self._stop_process()
            raise

    def _start_process(self) -> None:
        if self._process is not None:
            self._stop_process()
        if hasattr(signal, "SIGPIPE"):  # embedded Python keeps the default action, which would end ParaView
            signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        self._owners.clear()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith(_REMOVED_PREFIXES)
        }
        try:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment | self.environment,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise PredictionError(
                f"{self.command[0]}: cannot be started ({error.strerror}); run `gno paraview` again, and "
                "restart ParaView"
            ) from None

    def _stop_process(self) -> int:
        process = self._process
        self._process = None
        process.kill()
        with suppress(OSError), process:  # closing flushes the rest of a request
            pass
        return process.wait()

    def _describe_exit(self, status: int) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()[-_LOG_LINE_COUNT:]
        summary = f"the gno process ended with status {status}; change a property to start it again"
        return "\n".join([summary, *lines])
