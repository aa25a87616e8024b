"""How many cases a given error needs, if the error is proportional to case_count ** -exponent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

ERROR_RATIOS = (0.5, 0.25)  # of a target error to the present one
MIN_GENERALISATION_GAP = 1.3  # the held-out error over the training error; below it, time is the limit
NETWORK_EXPONENT = 0.7
_NETWORK_EXPONENT_RANGE = (0.4, 1.0)
_MAX_CASE_RATIO = 100  # to the present count, beyond which the extrapolation gives no estimate
_MIN_SPLIT_CASES = 16  # the errors of smaller halves are too noisy


def split_halves(case_count: int) -> list[np.ndarray]:
    """Return the indices of two random halves of the cases, or no halves if there are too few cases."""
    if case_count < _MIN_SPLIT_CASES:
        return []
    return np.array_split(np.random.default_rng(0).permutation(case_count), 2)


@dataclass(frozen=True)
class LearningCurve:
    case_count: int
    error: float  # relative, at `case_count`
    exponent: float
    exponent_range: tuple[float, float]
    is_measured: bool  # otherwise the exponent is a typical one
    limit: Literal["cases", "time"] = "cases"

    @classmethod
    def from_halves(cls, errors: Sequence[float], half_errors: Sequence[float]) -> Self | None:
        """Fit the exponent, within one standard error. Return None if either mean error is zero.

        Args:
            errors: Each case's cross-validated error, from all the other cases.
            half_errors: The same cases' errors, in that order, each from the other cases of its half.
        """
        pairs = np.array([errors, half_errors])
        means = pairs.mean(1)
        if not (np.isfinite(means) & (means > 0)).all():
            return None
        case_count = len(errors)
        log_count_ratio = math.log((case_count - 1) / (case_count / 2 - 1))
        exponent = math.log(means[1] / means[0]) / log_count_ratio
        # The delta method for the logarithm of a ratio of paired means
        deviations = pairs[1] / means[1] - pairs[0] / means[0]
        margin = float(deviations.std(ddof=1)) / math.sqrt(case_count) / log_count_ratio
        return cls(case_count, float(means[0]), exponent, (exponent - margin, exponent + margin), True)

    @classmethod
    def from_network(cls, case_count: int, error: float, generalisation_gap: float) -> Self:
        """One run gives one point of the curve, so the exponent is a typical one."""
        limit: Literal["cases", "time"] = "cases" if generalisation_gap > MIN_GENERALISATION_GAP else "time"
        return cls(case_count, error, NETWORK_EXPONENT, _NETWORK_EXPONENT_RANGE, False, limit)

    def estimate_case_counts(self, error_ratio: float) -> list[int | None]:
        """Return the estimate, the lower bound and the upper bound of the cases for `error_ratio * error`.

        A count is None if the error falls too slowly to extrapolate, or if time is the limit.
        """
        min_exponent = -math.log(error_ratio) / math.log(_MAX_CASE_RATIO)
        return [
            math.ceil(float(f"{self.case_count * error_ratio ** (-1 / exponent):.2g}"))
            if exponent >= min_exponent and self.limit == "cases"
            else None
            for exponent in (self.exponent, *reversed(self.exponent_range))
        ]

    def describe_estimates(self) -> dict[str, Any]:
        """Return the curve's entry in metrics.json."""
        estimates = []
        for ratio in ERROR_RATIOS:
            count, *bounds = self.estimate_case_counts(ratio)
            estimates.append({"error": ratio * self.error, "cases": count, "cases_range": bounds})
        return {
            "cases": self.case_count,
            "error": self.error,
            "limit": self.limit,
            "exponent": self.exponent,
            "exponent_range": list(self.exponent_range),
            "exponent_source": "measured" if self.is_measured else "typical",
            "estimates": estimates,
        }
