"""A report's input, and the grades and advice derived from it. None depends on a field's offset."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnocli.evaluation.learning_curve import MIN_GENERALISATION_GAP
from gnocli.evaluation.metrics import Errors
from gnocli.evaluation.scores import CaseResult
from gnocli.surrogate.prediction import Prediction

HISTORY_FILE = "history.csv"
History = Sequence[Mapping[str, float]]
GRADE_LIMITS = {"accurate": 0.05, "fair": 0.2}  # the maximum centred error of each grade
MAX_BASELINE_RATIO = 0.8  # of a model's error to the mean baseline's; above it, the model is no better


@dataclass(frozen=True)
class SplitEvaluation:
    """A model's scores on one split of the cases."""

    title: str
    split: str  # "test", "validation", "training" or "given"
    scores: list[CaseResult]
    predict_case: Callable[
        [int], Prediction
    ]  # repeats the prediction of `scores[index]`; only a few are plotted
    history: History = ()
    learning_curves: Sequence[tuple[str, Mapping[str, Any]]] = ()  # names, and entries of metrics.json
    has_intervals: bool = False  # whether the model has any


def read_history(run_directory: Path) -> History:
    """Return the learning curves of a run directory. A model file alone has none."""
    if not (path := run_directory / HISTORY_FILE).is_file():
        return ()
    with path.open(encoding="utf-8", newline="") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def grade_field(errors: Mapping[str, float | None]) -> str:
    error = errors["centred_l2"]
    baseline = errors["mean_centred_l2"]
    if error is None or baseline is None:
        return "constant"
    if error > MAX_BASELINE_RATIO * baseline:
        return "no better than the mean"
    return next((grade for grade, limit in GRADE_LIMITS.items() if error <= limit), "rough")


def grade_quantity(errors: Mapping[str, float | None]) -> str:
    """A design decision rests on single cases, so the worst error may be at most 3 times a grade's limit."""
    mean = errors["relative_error"]
    worst = errors["worst_relative_error"]
    r2 = errors["r2"]
    if mean is None or worst is None:
        return "constant"
    if r2 is not None and 1 - r2 > MAX_BASELINE_RATIO**2:
        return "no better than the mean"
    return next((grade for grade, limit in GRADE_LIMITS.items() if max(mean, worst / 3) <= limit), "rough")


def average_centred_errors(errors: Errors) -> float | None:
    """Return the mean over the outputs of the centred error, as in training."""
    centred_errors = [
        value for output_errors in errors.values() if (value := output_errors["centred_l2"]) is not None
    ]
    return sum(centred_errors) / len(centred_errors) if centred_errors else None


def _average_network_errors(evaluation: SplitEvaluation, errors: Errors) -> float | None:
    pod_outputs = evaluation.scores[0].pod_outputs
    return average_centred_errors({name: each for name, each in errors.items() if name not in pod_outputs})


def compute_generalisation_gap(evaluation: SplitEvaluation, errors: Errors) -> float | None:
    """Return the network's error in `errors` over its last training error; None if either is missing or 0."""
    held_out_error = _average_network_errors(evaluation, errors)
    training_error = evaluation.history[-1]["training_error"] if evaluation.history else None
    return held_out_error / training_error if held_out_error and training_error else None


def recommend_next_step(evaluation: SplitEvaluation, errors: Errors) -> str:
    """Return whether more cases or more minutes would help, from the generalisation gap."""
    if evaluation.split == "training":
        return (
            "These errors were measured on the cases that the model was fitted to, so new designs will be "
            "worse. Add cases, and hold some out in data.test."
        )
    held_out_error = _average_network_errors(evaluation, errors)
    if len(evaluation.scores[0].pod_outputs) == len(errors):
        return "POD interpolates between the cases, so more cases would help and more minutes would not."
    if not evaluation.history or not held_out_error:
        return ""
    training_error = evaluation.history[-1]["training_error"]
    comparison = (
        f"the error is {format_percent(held_out_error)} on these cases and "
        f"{format_percent(training_error)} on those it was fitted to"
    )
    if held_out_error > 2 * training_error:
        return f"More cases would help most: {comparison}."
    if held_out_error > MIN_GENERALISATION_GAP * training_error:
        return f"Both more cases and more minutes would help: {comparison}."
    if held_out_error > GRADE_LIMITS["fair"]:
        return (
            f"More minutes would help most: {comparison}. If they do not, an input that distinguishes the "
            "cases is missing from data.inputs."
        )
    return f"More minutes would help most: {comparison}."


def format_percent(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{100 * value:,.0f}%" if value >= 0.1 else f"{100 * value:#.2g}%".replace(".%", "%")
