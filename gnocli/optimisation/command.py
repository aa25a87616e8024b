"""The design space of the user's CAD program, which writes an STL for each set of values."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gnocli.data.variables import Parameters
from gnocli.errors import InputError, match_name
from gnocli.optimisation.design_space import DesignGeometry, DesignVariable
from gnocli.optimisation.variables import format_argument
from gnocli.surrogate.model import Surrogate

_OUTPUT_NAME = "out"
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_SHELL_OPERATORS = frozenset(["|", "||", "&", "&&", ">", ">>", "<", "2>", "2>&1"])
_POLL_SECONDS = 0.005
_LOG_TAIL_BYTES = 300


@dataclass(frozen=True)
class GeometryCommand:
    arguments: tuple[str, ...]  # with the placeholders {NAME} and {out}; {{ and }} are literal braces
    timeout: float  # in seconds

    @classmethod
    def parse_text(cls, command: str | Sequence[str], timeout: float) -> "GeometryCommand":
        """Raise an InputError if `command` needs a shell, lacks {out} or names no program."""
        try:
            words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        except ValueError as error:
            raise InputError(f"--geometry-command: {str(error).lower()}; balance its quotes") from None
        if operators := _SHELL_OPERATORS.intersection(words):
            raise InputError(
                f'--geometry-command has "{min(operators)}", but no shell runs it; put the steps in a script'
            )
        if _OUTPUT_NAME not in _list_placeholders(words):
            raise InputError("--geometry-command lacks {out}, the path of the .stl that it must write")
        if shutil.which(words[0]) is None:
            raise InputError(
                f'--geometry-command: "{words[0]}" is not an executable program; give its path, or start '
                "with the script's interpreter"
            )
        if not timeout > 0:
            raise InputError(f"--timeout is {timeout:g}; give a positive number of seconds")
        return cls(tuple(words), timeout)

    def list_names(self, input_names: Sequence[str]) -> list[str]:
        """Return the placeholders but {out}. One that is in `input_names` has the spelling there."""
        names = [name for name in _list_placeholders(self.arguments) if name != _OUTPUT_NAME]
        return list(dict.fromkeys(match_name(name, input_names) or name for name in names))

    def write_stl(self, values: Parameters, path: Path, cancellation: threading.Event) -> None:
        """Run the command, or raise an InputError with the cause of its failure."""

        def format_placeholder(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0][0]
            value = str(path) if match[1] == _OUTPUT_NAME else values[str(match_name(match[1], values))]
            return format_argument(value)

        arguments = [_PLACEHOLDER.sub(format_placeholder, argument) for argument in self.arguments]
        with path.with_suffix(".log").open("w+b") as log:  # a pipe would stay open in a detached child
            status = self._run_process(arguments, log.fileno(), cancellation)
            if status == 0 and path.is_file():
                return
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        causes = {None: f"exceeded the --timeout of {self.timeout:g} s", 0: "did not write {out}"}
        cause = causes.get(status, f"exited with status {status}")
        raise InputError(f"the geometry command {cause}" + f": {last_line}" * bool(last_line))

    def _run_process(self, arguments: Sequence[str], log: int, cancellation: threading.Event) -> int | None:
        """Return the exit status, or None after killing the process group at the timeout or a
        cancellation.
        """
        try:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"the geometry command cannot start ({error.strerror})") from None
        deadline = time.monotonic() + self.timeout
        while process.poll() is None:
            if cancellation.wait(_POLL_SECONDS) or time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
                process.wait()
                return None
        return process.returncode


@dataclass(frozen=True, eq=False)
class CommandSpace:
    """A `DesignSpace`. The files stay in `directory`, so the command runs once for each set of values."""

    model: Surrogate
    command: GeometryCommand
    variables: Sequence[DesignVariable]
    fixed_values: Parameters
    directory: Path
    job_count: int
    _builds: dict[tuple[float | str, ...], tuple[Path, Future[None]]] = field(default_factory=dict)

    def build_geometries(self, rows: Sequence[Parameters]) -> Iterator[DesignGeometry | InputError]:
        keys = [tuple(row[variable.name] for variable in self.variables) for row in rows]
        cancellation = threading.Event()
        executor = ThreadPoolExecutor(self.job_count, thread_name_prefix="gno-geometry")
        try:
            for key, row in zip(keys, rows, strict=True):
                if key not in self._builds:
                    # A directory for each, since a program may write other files beside {out}
                    path = self.directory / str(len(self._builds)) / "design.stl"
                    path.parent.mkdir()
                    values = {**self.fixed_values, **row}
                    self._builds[key] = (
                        path,
                        executor.submit(self.command.write_stl, values, path, cancellation),
                    )
            yield from (self._load_geometry(*self._builds[key]) for key in keys)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            cancellation.set()
            executor.shutdown()

    def _load_geometry(self, path: Path, build: Future[None]) -> DesignGeometry | InputError:
        try:
            build.result()
            return DesignGeometry(self.model.load_source(path), partial(shutil.copyfile, path))
        except InputError as error:
            return InputError(str(error).replace(str(path), "{out}"))


def _list_placeholders(arguments: Sequence[str]) -> list[str]:
    return [name for argument in arguments for name in _PLACEHOLDER.findall(argument) if name]
