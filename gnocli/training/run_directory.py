"""Which directory a run gets. No run ever takes another's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gnocli.errors import InputError
from gnocli.recipe.load import dump_recipe
from gnocli.recipe.schema import Recipe
from gnocli.report import REPORT_FILE
from gnocli.report.assessment import HISTORY_FILE
from gnocli.runtime.ledger import OutputDirectory
from gnocli.runtime.storage import explain_write_errors, open_scratch_file, remove_temporary_files
from gnocli.surrogate.serialization import MODEL_FILE
from gnocli.training.checkpoint import CHECKPOINT_FILE

RECIPE_FILE = "recipe.yaml"
METRICS_FILE = "metrics.json"
RUN_SOURCE = "a training run"  # in the ledger
_LOCK_FILE = ".gno-lock"
_UNFINISHED_FILE = ".gno-unfinished"


def choose_run_directory(path: Path | None, recipe_path: Path, resume: bool) -> Path:
    """Return `path` or, without it, runs/NAME, runs/NAME-2 and so on: the next, or to resume the last."""
    if path is None:
        name = recipe_path.resolve().parent.name if recipe_path.stem == "recipe" else recipe_path.stem
        for number in count(1):
            candidate = Path("runs", name if number == 1 else f"{name}-{number}")
            if not candidate.exists():
                path = path if resume and path else candidate
                break
            path = candidate
    assert path is not None
    _check_available(path, resume)
    open_scratch_file(path).close()  # so that a read-only directory is refused before the cases are read
    return path


@contextmanager
def lock_run_directory(path: Path, resume: bool) -> Iterator[OutputDirectory]:
    """Hold the directory for a run. The system releases the lock however the process ends.

    Resuming over a result that has been changed or replaced is refused here, before any training.
    """
    lock = FileLock(path / _LOCK_FILE, blocking=False)
    with explain_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{path}: already in use by a running training; wait, or choose another --out"
            ) from None
    try:
        _check_available(path, resume)
        remove_temporary_files(path)
        directory = OutputDirectory(path)
        results = MODEL_FILE, METRICS_FILE, HISTORY_FILE, REPORT_FILE
        if not (path / CHECKPOINT_FILE).exists():
            with explain_write_errors(path):
                (path / _UNFINISHED_FILE).touch()
        elif not directory.recorded_names:
            directory.adopt_files([RECIPE_FILE, *results], RUN_SOURCE)
        for name in results:
            directory.check_writable(name, RUN_SOURCE)
        yield directory
    finally:
        lock.release()


def write_recipe(recipe: Recipe, directory: OutputDirectory) -> None:
    """A recipe that the user has edited since is kept: a resumed run has just read it."""
    with suppress(InputError):
        directory.write_text(RECIPE_FILE, RUN_SOURCE, dump_recipe(recipe, directory.path))


def mark_finished(path: Path) -> None:
    (path / _UNFINISHED_FILE).unlink(missing_ok=True)


def _check_available(path: Path, resume: bool) -> None:
    """A run that was killed before its first checkpoint may start again in its directory."""
    is_resumable = any((path / name).exists() for name in (CHECKPOINT_FILE, _UNFINISHED_FILE))
    is_empty = not path.exists() or (
        path.is_dir() and {entry.name for entry in path.iterdir()} <= {_LOCK_FILE}
    )
    if resume and not (is_resumable or is_empty):
        raise InputError(f"{path}: holds no checkpoint to resume; give the run's directory with --out")
    if not (resume or is_empty):
        advice = ", or add --resume to continue that run" * is_resumable
        raise InputError(f"{path}: already in use; choose another --out{advice}")
