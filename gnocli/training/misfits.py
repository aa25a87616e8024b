"""Training cases that a finished model fits far worse than the others."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gnocli.data.batch import EncodedCase
from gnocli.errors import warn_user
from gnocli.evaluation.scores import CaseResult
from gnocli.models import Network
from gnocli.report.assessment import average_centred_errors
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.training.loss import compare_with_labels, get_labels
from gnocli.training.setup import TrainingSetup

_MEDIAN_RATIO = 4  # to the median of the other cases' errors
_DECILE_RATIO = 2  # to their 90th percentile
_SMALLEST_ERROR = 0.1
_NAMED_CASES = 5


def warn_misfits(setup: TrainingSetup, network: Network | None, held_out: list[CaseResult]) -> list[str]:
    """Name the cases, and return their names. `held_out` has the validation or cross-validation scores."""
    errors = {each.name: average_centred_errors(each.errors) or 0.0 for each in held_out}
    fitted_errors = (
        measure_fitted_cases(setup, network) if network and len(errors) < len(setup.dataset.cases) else {}
    )
    misfits = find_misfits(fitted_errors, {}) | find_misfits(errors, fitted_errors)
    names = sorted(misfits, key=lambda name: -misfits[name][0])
    for name in names[:_NAMED_CASES]:
        error, median = misfits[name]
        warn_user(
            f"the model fits {name} far worse than the other cases (an error of {error:.3g} against "
            f"{median:.3g}); check its solution and its table row, and add it to data.exclude if either is "
            f"wrong"
        )
    return names


def find_misfits(
    errors: Mapping[str, float], baseline: Mapping[str, float]
) -> dict[str, tuple[float, float]]:
    """Return the error and the others' median by name. `baseline` stands in where `errors` has few cases."""
    misfits = {}
    for name in sorted(errors, key=lambda name: -errors[name])[: len(errors) // 10 + 1]:
        others = [error for other, error in errors.items() if other != name]
        others = others if len(others) >= 3 else [*others, *(2 * error for error in baseline.values())]
        if len(others) >= 3:
            median, decile = np.quantile(others, [0.5, 0.9], method="lower")
            if errors[name] > max(_MEDIAN_RATIO * median, _DECILE_RATIO * decile, _SMALLEST_ERROR):
                misfits[name] = errors[name], float(median)
    return misfits


def measure_fitted_cases(setup: TrainingSetup, network: Network) -> dict[str, float]:
    """Like the held-out errors, these omit the quantities' loss terms. A large case gives one sample."""
    outputs = NetworkRunner(network).map_cases((case, case) for case in _iterate_fitted_cases(setup))
    return {
        case.case_name: compare_with_labels(scaled, get_labels(case.to(scaled.device))).mean().item()
        for case, scaled in outputs
    }


def _iterate_fitted_cases(setup: TrainingSetup) -> Iterator[EncodedCase]:
    names: set[str] = set()
    for case in setup.sampler.cases:
        if case.case_name and case.case_name not in names:
            names.add(case.case_name)
            yield replace(case, quantity_weights=None)
        if len(names) == len(setup.fitted_records):
            return
