"""Magnitudes that lie far from those of the other cases, and that the cases' inputs do not explain."""

# n cases, P covariates

import math
from collections.abc import Mapping, Sequence

import numpy as np

# The smallest ratios to the other cases. A response may vanish where loads cancel, so the low side needs
# more.
_HIGH_RATIO = 10
_LOW_RATIO = 100
_FEW_CASES_MARGIN = 8  # divided by the number of other cases, and added to the logarithm of those ratios
_MAX_EXPONENT = 4  # of a power law, by which an extreme input may explain an extreme response
_MAX_FRACTION = 0.3  # of the cases, that may be outliers on one side


def encode_covariates(rows: Sequence[Mapping[str, float | str]]) -> np.ndarray:
    """Return [n, P]: the logarithm of each number's magnitude, and a column for each category."""
    columns = [np.zeros((len(rows), 0))]
    for name in rows[0]:
        if any(isinstance(row[name], str) for row in rows):
            labels = np.array([str(row[name]) for row in rows])
            values = (labels[:, None] == np.unique(labels)).astype(float)
        else:
            values = np.abs([[row[name]] for row in rows], dtype=float)
        floor = 1e-6 * values[values > 0].min(initial=1)
        columns.append(np.log(values + floor))
    return np.hstack(columns)


def find_outliers(magnitudes: np.ndarray, covariates: np.ndarray, has_low_side: bool) -> dict[int, float]:
    """Return, by index, each outlier's ratio to the magnitude expected. `magnitudes` [n] are positive."""
    logarithms = np.log(magnitudes)
    is_suspect = _find_gaps(logarithms, has_low_side)
    if _can_regress(covariates):
        is_suspect |= _find_gaps(
            logarithms - _fit_power_law(logarithms, covariates, ~is_suspect), has_low_side
        )
    if not is_suspect.any() or is_suspect.mean() >= 0.5:
        return {}
    residuals = logarithms - _fit_power_law(logarithms, covariates, ~is_suspect)
    others = covariates[~is_suspect]
    extrapolation = np.abs(covariates - covariates.clip(others.min(0), others.max(0))).sum(1)
    limits = np.log(np.where(residuals > 0, _HIGH_RATIO, _LOW_RATIO)) + _MAX_EXPONENT * extrapolation
    indices = np.flatnonzero(is_suspect & (np.abs(residuals) > limits))
    return {int(index): math.exp(min(residuals[index], 700)) for index in indices}


def _find_gaps(values: np.ndarray, has_low_side: bool) -> np.ndarray:
    """Mark the values beyond a gap that is wide relative to the range of the rest."""
    is_beyond = np.zeros(len(values), bool)
    max_count = max(int(_MAX_FRACTION * len(values)), len(values) > 2)
    for sign, ratio in [(1, _HIGH_RATIO), (-1, _LOW_RATIO)][: 1 + has_low_side]:
        ordered = np.sort(sign * values)
        for count in range(max_count, 0, -1):
            rest = ordered[:-count]
            half_range = rest[-1] - rest[len(rest) // 2]  # outliers on the other side must not widen it
            if ordered[-count] - rest[-1] > math.log(ratio) + half_range + _FEW_CASES_MARGIN / len(rest):
                is_beyond |= sign * values > rest[-1]
                break
    return is_beyond


def _can_regress(covariates: np.ndarray) -> bool:
    return covariates.size > 0 and 2 * (covariates.shape[1] + 1) <= len(covariates)


def _fit_power_law(logarithms: np.ndarray, covariates: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return the fitted logarithms, by least absolute deviations on the cases used."""
    if not _can_regress(covariates[is_used]):
        return np.full(len(logarithms), np.median(logarithms[is_used]))
    design = np.column_stack([np.ones(len(logarithms)), covariates - covariates[is_used].mean(0)])
    weights = is_used.astype(float)
    for _ in range(10):
        fitted = design @ np.linalg.lstsq(design * weights[:, None], logarithms * weights, rcond=1e-8)[0]
        weights = is_used / np.sqrt(np.abs(logarithms - fitted) + 0.05)
    return fitted
