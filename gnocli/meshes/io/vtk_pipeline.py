"""Calls to VTK's readers and writers, with their messages converted to exceptions."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vtkmodules import vtkCommonCore as core
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline

from gnocli.errors import InputError
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.truncation import create_unsupported_error
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks

# VTK's readers report some losses of data as mere warnings.
_DATA_LOSS = re.compile(
    r"error|unexpected|premature|mismatch|fail|could ?n.t|can.?not|unable|unsupported|not supported", re.I
)
_UNSUPPORTED = re.compile(r"unsupported|not (yet )?supported|does not (handle|support)|not a mesh", re.I)
_MESSAGE_LOCK = threading.RLock()  # VTK has one output window for all threads


@contextmanager
def capture_vtk_messages() -> Iterator[Any]:
    """Yield a window whose `GetOutput()` returns VTK's errors and warnings, which VTK would only print."""
    with _MESSAGE_LOCK:
        previous_window = core.vtkOutputWindow.GetInstance()
        previous_verbosity = core.vtkLogger.GetCurrentVerbosityCutoff()
        previous_display = core.vtkObject.GetGlobalWarningDisplay()
        window = core.vtkStringOutputWindow()
        core.vtkOutputWindow.SetInstance(window)
        core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
        core.vtkObject.SetGlobalWarningDisplay(1)
        try:
            yield window
        finally:
            core.vtkObject.SetGlobalWarningDisplay(previous_display)
            core.vtkLogger.SetStderrVerbosity(previous_verbosity)
            core.vtkOutputWindow.SetInstance(previous_window)


def call_vtk_checked[Result](action: Callable[[], Result], ignored_pattern: str | None = None) -> Result:
    """Return `action()`. Raise a ValueError for VTK's first error or loss of data.

    Messages that match the regular expression `ignored_pattern` are skipped.
    """
    with capture_vtk_messages() as window:
        result = action()
    if text := window.GetOutput():
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        for severity, message in re.findall(r"^(ERROR|.*Warning): In .*\n(.*)", text, re.M):
            if (severity == "ERROR" or _DATA_LOSS.search(message)) and not (
                ignored_pattern and re.search(ignored_pattern, message)
            ):
                raise ValueError(re.sub(r"^\w+ ?\(\w+\): *", "", message).strip().rstrip("."))
    return result


def open_pipeline(
    reader: Any, convert_output: Callable[[Any], list[Block]] = extract_vtk_blocks, path: Path | None = None
) -> OpenedFile:
    """Wrap a configured VTK reader. Error messages name `path`, by default the reader's file."""
    path = path or Path(reader.GetFileName())
    with _refuse_unsupported(path):
        call_vtk_checked(reader.UpdateInformation)
    times = list(reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS()) or ())
    if times == [0]:  # several readers report this for a file without times
        times = []

    def load_step(step: int) -> list[Block]:
        if times and times.count(times[step]) > 1:  # VTK selects a step by its time
            raise create_unsupported_error(path, f"several of its steps have the time {times[step]:g}")
        with _refuse_unsupported(path):
            call_vtk_checked(lambda: reader.UpdateTimeStep(times[step]) if times else reader.Update())
            return convert_output(reader.GetOutputDataObject(0))

    return OpenedFile(times, load_step)


@contextmanager
def _refuse_unsupported(path: Path) -> Iterator[None]:
    """Report a feature that VTK lacks as unsupported, instead of as damage to the file."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, InputError) or not _UNSUPPORTED.search(str(error)):
            raise
        raise create_unsupported_error(path, f"its reader reports: {error}") from error


def set_file_name(reader: Any, path: Path) -> Any:
    """Set the file of a VTK reader, and return the reader."""
    reader.SetFileName(str(path))
    return reader
