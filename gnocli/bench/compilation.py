"""The time that compiling adds to the first `gno train` and `gno predict` after an installation."""

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gnocli.bench.commands import GNO_COMMAND, run_python
from gnocli.bench.measure import Job, time_jobs

if TYPE_CHECKING:
    from gnocli.bench.pipeline import _SuiteContext

_TRAINING_OVERRIDES = ("training.minutes=null", "training.steps=2")


def time_compilation(context: "_SuiteContext") -> None:
    """Run each command with an empty kernel cache, and again with the cache that it filled."""
    case_path = min((context.recipe_path.parent / "test").iterdir())
    for senders in ("mesh", "surface"):
        run_directory = _create_directory(context) / "run"
        commands: dict[str, tuple[str | Path, ...]] = {
            "train": (context.recipe_path, f"model.senders={senders}", *_TRAINING_OVERRIDES),
            "predict": (run_directory, case_path),
        }
        for command, arguments in commands.items():
            label = f"gno {command}, senders: {senders}"
            run_command = partial(
                run_python,
                *(*GNO_COMMAND, command, *arguments, "--device", str(context.options.device), "--out"),
                environment={"NUMBA_CACHE_DIR": str(_create_directory(context))},
            )
            # Separate parent directories, so that the second run does not find the first one's cached cases.
            first_output = run_directory if command == "train" else _create_directory(context)
            jobs: dict[str, Job] = {
                f"{label}, first run": partial(run_command, first_output),
                f"{label}, second run": partial(run_command, _create_directory(context) / "run"),
            }
            first_seconds, second_seconds = context.record_timings(
                time_jobs(jobs, seconds=0, rounds=1, warm_up=False)
            )
            context.record_summary(f"{label}: seconds that compiling adds", first_seconds - second_seconds)


def _create_directory(context: "_SuiteContext") -> Path:
    return Path(tempfile.mkdtemp(dir=context.scratch_directory))
