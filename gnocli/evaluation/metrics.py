"""Error measures of predicted fields."""

from collections.abc import Iterable

import numpy as np

from gnocli.surrogate.prediction import Prediction

Errors = dict[str, dict[str, float | None]]  # by output, then by measure


def compute_case_errors(prediction: Prediction) -> Errors:
    """Return one case's errors, and those of predicting the training cases' mean everywhere.

    A measure that would divide by zero, as for a truth that is all zero, is None. An output whose part the
    case lacks is omitted.
    """
    errors = {}
    for variable, scaler in prediction.encoding.outputs:
        if variable.name not in prediction.fields:
            continue
        truth = prediction.read_truth(variable)
        truth_norm = _compute_norm(truth)
        centred_norm = _compute_norm(truth - truth.mean((0, 1)))
        error_norm = _compute_norm(prediction.fields[variable.name] - truth)
        baseline_norm = _compute_norm(np.reshape(scaler.mean, truth.shape[1:]) - truth)
        varies = centred_norm > 1e-13 * truth_norm
        errors[variable.name] = {
            "relative_l2": error_norm / truth_norm if truth_norm else None,
            "centred_l2": error_norm / centred_norm if varies else None,
            "mean_relative_l2": baseline_norm / truth_norm if truth_norm else None,
            "mean_centred_l2": baseline_norm / centred_norm if varies else None,
            **_compute_interval_measures(prediction, variable.name, truth),
        }
    return errors


def average_errors(cases: Iterable[Errors]) -> Errors:
    """Average each measure over the cases that have it."""
    by_output: dict[str, list[dict[str, float | None]]] = {}
    for case in cases:
        for output, measures in case.items():
            by_output.setdefault(output, []).append(measures)

    def average_measure(output: str, measure: str) -> float | None:
        values = [value for measures in by_output[output] if (value := measures[measure]) is not None]
        return sum(values) / len(values) if values else None

    return {
        output: {measure: average_measure(output, measure) for measure in measures[0]}
        for output, measures in by_output.items()
    }


def compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return Spearman's rank correlation, or None if either array is constant."""
    if not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(_compute_ranks(first), _compute_ranks(second))[0, 1])


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Ties have their mean rank. Importing scipy.stats for this would take 0.7 s."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[inverse]


def _compute_interval_measures(
    prediction: Prediction, name: str, truth: np.ndarray
) -> dict[str, float | None]:
    """Exclude constant components, such as z in a plane: their zero width would inflate both measures."""
    width = prediction.uncertainty.get(name)
    if width is None or not width.any():
        return {"coverage": None, "width_rank_correlation": None}
    abs_errors = np.abs(prediction.fields[name] - truth)
    is_counted = (width > 0) | (abs_errors > 1e-9 * (width.max() + np.abs(truth)))
    abs_errors = abs_errors[is_counted]
    width = width[is_counted]
    return {
        "coverage": float(np.mean(abs_errors <= width)),
        "width_rank_correlation": compute_rank_correlation(width, abs_errors),
    }


def _compute_norm(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).sum()))
