"""A model's results on solved cases: the errors of its fields and quantities, and its intervals' coverage."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnocli.evaluation.metrics import Errors, average_errors, compute_case_errors, compute_rank_correlation
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import Estimate, Quantities
from gnocli.surrogate.uncertainty.ood import OodResult


@dataclass(frozen=True)
class CaseResult:
    """The errors and quantities of one solved case."""

    name: str
    errors: Errors
    estimates: dict[str, Estimate]
    truths: dict[str, float]
    pod_outputs: frozenset[str]
    familiarity: OodResult | None = None


def evaluate_prediction(name: str, prediction: Prediction, quantities: Quantities) -> CaseResult:
    return CaseResult(
        name,
        compute_case_errors(prediction),
        quantities.compute_estimates(prediction),
        quantities.compute_truths(prediction),
        prediction.pod_outputs,
        prediction.familiarity,
    )


def compute_field_errors(results: list[CaseResult]) -> Errors:
    return average_errors(result.errors for result in results) if results else {}


def select_results(results: list[CaseResult], quantity_name: str) -> list[CaseResult]:
    """Return the results that have both an estimate and a truth of the quantity."""
    return [each for each in results if quantity_name in each.estimates and quantity_name in each.truths]


def compute_quantity_errors(results: list[CaseResult]) -> Errors:
    """A measure that the cases do not define, such as R² where the truth never varies, is None."""
    errors: dict[str, Any] = {}
    for name in dict.fromkeys(name for result in results for name in result.truths):
        if not (measured := select_results(results, name)):
            continue
        truths = np.array([result.truths[name] for result in measured])
        estimates = np.array([result.estimates[name].value for result in measured])
        # A margin of None becomes NaN.
        margins = np.array([result.estimates[name].margin for result in measured], float)
        has_interval = np.isfinite(margins)
        abs_errors = np.abs(estimates - truths)
        varies = np.ptp(truths) > 1e-13 * np.abs(truths).max()
        errors[name] = {
            "mean_absolute_error": float(abs_errors.mean()),
            "relative_error": float(abs_errors.sum() / np.abs(truths).sum()) if truths.any() else None,
            "r2": float(1 - np.square(abs_errors).mean() / truths.var()) if varies else None,
            "rank_correlation": compute_rank_correlation(estimates, truths) if varies else None,
            "coverage": float(np.mean((abs_errors <= margins)[has_interval])) if has_interval.any() else None,
            "worst_relative_error": float(abs_errors.max() / np.abs(truths).mean()) if truths.any() else None,
            "worst_case": measured[abs_errors.argmax()].name,
        }
    return errors
