"""Whether an OpenFOAM run finished, from its time directories, its controlDict and its logs."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from gnocli.meshes.io.formats.openfoam_syntax import (
    Dictionary,
    Parser,
    find_file,
    get_number,
    get_word,
    read_bytes,
)
from gnocli.meshes.io.truncation import read_tail
from gnocli.meshes.mesh import SolverStatus

_LOG_NAME = re.compile(r"log(\..*|[_A-Z-].*)?|.*\.(log|out|o\d+)")
_LOG_TAIL_BYTES = 1 << 17  # the last time step and a parallel run's stack traces
_TIME_TOLERANCE = 1e-5  # time names have six digits by default


def read_controls(case_directory: Path) -> Dictionary:
    """Return system/controlDict, or an empty dictionary if it is absent or invalid."""
    try:
        return Parser(case_directory / "system/controlDict", case_directory).read_dictionary()
    except (OSError, ValueError):
        return {}


def is_initial_state(time_directory: Path, controls: Dictionary) -> bool:
    """A solver writes uniform/time with each result; potentialFoam writes its result into 0/."""
    time = float(time_directory.name)
    if get_word(controls, "application") == "potentialFoam" and find_file(time_directory / "phi"):
        return False
    start_time = get_number(controls, "startTime")
    if time == 0 and not start_time < 0:
        return True
    return time == start_time and not find_file(time_directory / "uniform/time")


def infer_solver_status(case_directory: Path, last_time: float, controls: Dictionary) -> SolverStatus:
    """Return the status of a run whose last result is at `last_time`."""
    time_step = get_number(controls, "deltaT")
    end_time = get_number(controls, "endTime")
    tolerance = _TIME_TOLERANCE * abs(last_time)
    if last_time + tolerance >= end_time or get_word(controls, "application") == "potentialFoam":
        return "finished"
    logs = [log for log in _read_log_endings(case_directory) if log[0] >= last_time - tolerance]
    if logs:
        return "finished" if any(has_ended for _, has_ended in logs) else "stopped"
    write_control = get_word(controls, "writeControl")
    write_period = get_number(controls, "writeInterval") * (time_step if write_control == "timeStep" else 1)
    if (
        write_control not in ("timeStep", "runTime", "adjustable", "adjustableRunTime")
        or not write_period > 0
    ):
        return "unknown"
    if not _can_end_early(case_directory, controls):
        is_fixed_period = write_control != "timeStep" or "adjustTimeStep" not in controls
        return "stopped" if is_fixed_period and last_time + write_period <= end_time else "unknown"
    # A run that converges writes at once, whereas a run that crashes leaves only its scheduled writes.
    is_unscheduled = time_step == 1 and abs(math.remainder(last_time, write_period)) > tolerance
    return "finished" if is_unscheduled else "unknown"


def _read_log_endings(case_directory: Path) -> Iterator[tuple[float, bool]]:
    """Yield the last time of each solver log, and whether the solver ended normally."""
    for path in (*case_directory.iterdir(), *case_directory.glob("log*/*")):
        if not (_LOG_NAME.fullmatch(path.name) and path.is_file()):
            continue
        tail = read_tail(path, _LOG_TAIL_BYTES)
        # Utilities such as reconstructPar also print times, but solve nothing.
        last_solve = max(tail.rfind(b"Solving for"), tail.rfind(b"\nExecutionTime"))
        times = re.findall(rb"\nTime = (-?\d+\.?\d*(?:e[-+]?\d+)?)", tail[: max(last_solve, 0)])
        if times:
            ending = re.search(
                rb"^End\s*$|solution converged in|FOAM FATAL|sigFpe::", tail[last_solve:], re.M
            )
            yield float(times[-1]), ending is not None and ending[0].startswith((b"End", b"solution"))


def _can_end_early(case_directory: Path, controls: Dictionary) -> bool:
    """Return False only where the settings show that the run had no convergence criterion."""
    system = case_directory / "system"
    files = [*system.glob("fvSolution"), *system.glob("*/fvSolution")]
    if not files or get_word(controls, "stopAt") not in ("", "endTime"):
        return True
    criteria = rb"residualControl|convergence|runTimeControl|abort|stopAt[A-Z]|#include"
    return any(re.search(criteria, read_bytes(file)) for file in (*files, system / "controlDict"))
