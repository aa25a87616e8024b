"""The file from which a stopped run resumes. Its keys are listed here, and depend on no name in the code."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import torch
from pydantic import ConfigDict, TypeAdapter, with_config
from torch import Tensor

from gnocli.errors import InputError
from gnocli.runtime.storage import load_arrays, save_arrays
from gnocli.training.ensembling import REFIT_FRACTION
from gnocli.training.loop import HISTORY_COLUMNS, MAX_ROLLBACKS, TrainState

CHECKPOINT_FILE = "checkpoint.safetensors"
_LISTED_DIFFERENCES = 5


@with_config(ConfigDict(extra="forbid"))
class _StoredState(TypedDict):
    step: int
    seconds: float
    fraction: float
    rescues: int
    best_error: float | None
    history: list[dict[str, int | float]]
    loss_sum: float
    loss_cases: int
    members: int
    finished: list[float | None]
    start: float
    end: float
    first_step: int
    refit_fraction: float
    is_refitting: bool


def save_checkpoint(
    path: Path, identity: dict[str, Any], tensors: Mapping[str, Tensor], state: TrainState
) -> None:
    """`identity` describes the data and the settings, which must be the same on resuming."""
    stored: _StoredState = {
        "step": state.step,
        "seconds": state.seconds,
        "fraction": state.fraction,
        "rescues": state.rollback_count,
        "best_error": state.best_error,
        "history": state.history,
        "loss_sum": float(state.loss_sum),
        "loss_cases": state.loss_case_count,
        "members": state.member_count,
        "finished": state.finished_errors,
        "start": state.member_start,
        "end": state.member_end,
        "first_step": state.member_first_step,
        "refit_fraction": state.refit_fraction,
        "is_refitting": state.is_refitting,
    }
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    save_arrays(path, "checkpoint", arrays, {"identity": identity, "progress": stored})


def load_checkpoint(path: Path, identity: dict[str, Any], tensors: Mapping[str, Tensor]) -> TrainState:
    """Overwrite `tensors` with the stored ones, and return the loop's state."""
    arrays, description = load_arrays(path, "checkpoint")
    try:
        if differences := describe_differences(dict(description["identity"]), identity):
            raise InputError(
                f"{path.parent}: cannot be resumed, because {differences}. "
                "Undo that, or start a new run without --resume"
            )
        state = _decode_state(TypeAdapter(_StoredState).validate_python(description["progress"]))
        stored = {name: torch.from_numpy(array) for name, array in arrays.items()}
        is_valid = (
            description.keys() == {"identity", "progress"}
            and _list_layouts(stored) == _list_layouts(tensors)
            and stored["steps"] >= 0
            and bool(state.refit_fraction) == ("held_out" in tensors)
            and _is_reachable(state, len(tensors["best"]))
        )
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise InputError(f"{path}: not a checkpoint of this run; start a new run without --resume")
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])
    return state


def has_refit(path: Path) -> bool:
    """Whether the checkpoint's run refits. A run of format 1 does not, and holds out fewer cases."""
    return "held_out" in load_arrays(path, "checkpoint")[0]


def describe_differences(earlier: dict[str, Any], current: dict[str, Any]) -> str:
    """Return the first few differences between two identities; "" if they are equal."""
    return "; ".join(list(_find_differences(earlier, current, ""))[:_LISTED_DIFFERENCES])


def _decode_state(stored: _StoredState) -> TrainState:
    return TrainState(
        step=stored["step"],
        seconds=stored["seconds"],
        fraction=stored["fraction"],
        rollback_count=stored["rescues"],
        best_error=stored["best_error"],
        history=stored["history"],
        loss_sum=stored["loss_sum"],
        loss_case_count=stored["loss_cases"],
        member_count=stored["members"],
        finished_errors=stored["finished"],
        member_start=stored["start"],
        member_end=stored["end"],
        member_first_step=stored["first_step"],
        refit_fraction=stored["refit_fraction"],
        is_refitting=stored["is_refitting"],
    )


def _list_layouts(tensors: Mapping[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def _is_reachable(state: TrainState, max_members: int) -> bool:
    counts = state.step, state.seconds, state.rollback_count, state.loss_case_count, state.member_first_step
    errors = [error for error in (state.best_error, *state.finished_errors) if error is not None]
    return (
        all(0 <= number < 2**53 for number in (*counts, *errors))
        and 0 <= state.member_start <= state.fraction <= state.member_end <= 1
        and state.member_start < state.member_end
        and 0 <= state.refit_fraction <= REFIT_FRACTION
        and (not state.is_refitting or (state.refit_fraction > 0 and state.best_error is not None))
        and (state.best_error is None or bool(state.history))
        and state.rollback_count <= MAX_ROLLBACKS
        and len(state.finished_errors) < state.member_count <= max_members
        and (state.member_end == 1) == (len(state.finished_errors) + 1 == state.member_count)
        and all(
            row.keys() == set(HISTORY_COLUMNS) and math.isfinite(sum(row.values())) for row in state.history
        )
    )


def _find_differences(earlier: dict[str, Any], current: dict[str, Any], prefix: str) -> Iterator[str]:
    for key in (key for key in {**earlier, **current} if key != "files"):  # files may move
        old = earlier.get(key)
        new = current.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _find_differences(old, new, f"{prefix}{key}.")
        elif old != new and key == "fingerprint":
            old_files = dict(earlier["files"])
            paths = [path for digest, path in old_files.items() if digest not in current["files"]]
            paths += [path for digest, path in current["files"].items() if digest not in old_files]
            listing = f" ({', '.join(list(dict.fromkeys(paths))[:3])})" if paths else ""
            yield f"the training cases have changed{listing}"
        elif old != new:
            old, new = ("unset" if value is None else value for value in (old, new))
            yield f"{prefix}{key} was {old}, not {new}"
