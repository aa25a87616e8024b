"""Evidence of a column's role in its values: the patterns of sampling plans, and dependence on other
columns.
"""

# n rows, p regressors. A column is [n] floats or [n] texts.

from collections.abc import Sequence

import numpy as np

_MIN_SWEEP_ROWS = 5
_MIN_BALANCED_ROWS = 8
_MIN_HYPERCUBE_ROWS = 15  # fewer random values too often fall one in each stratum
_SIGNIFICANCE = 0.002
_MIN_EXPLAINED_FRACTION = 0.4  # of the variance


def has_sampling_pattern(column: np.ndarray) -> bool:
    """Whether the values are a factor's balanced levels, an even sweep, or a Latin hypercube's strata."""
    levels, counts = np.unique(column, return_counts=True)
    if len(column) >= _MIN_BALANCED_ROWS and counts.min() >= 2 and np.ptp(counts) <= 1:
        return True
    if column.dtype.kind == "U" or len(levels) < 3 or len(column) < _MIN_SWEEP_ROWS:
        return False
    if np.array_equal(column - column[0], np.arange(len(column))) and column[0] in (0, 1):  # a row counter
        return False
    # In units of the spacing: a stratum's half-width, and a margin for the estimated bounds
    tolerance = 0.7 if len(levels) == len(column) >= _MIN_HYPERCUBE_ROWS else 0.01
    scales = [levels, np.log(levels)] if levels[0] > 0 else [levels]
    is_balanced = bool(counts.max() <= 3 * counts.min())
    return is_balanced and any(_measure_unevenness(x) <= tolerance for x in scales)


def is_dependent(column: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    """Whether one of the other columns, or all together, explain this one better than chance would."""
    groups = [[other] for other in others] + [list(others)] * (len(others) > 1)
    for transform in (_encode_values, _encode_logarithms, _encode_ranks):
        target = transform(column)[:, -1]
        for group in groups:
            linear = np.hstack([transform(other) for other in group])
            centred = linear - linear.mean(0)
            if _is_fit_significant(linear, target) or _is_fit_significant(
                np.hstack([centred, centred**2]), target
            ):
                return True
    return any(_is_function_of_levels(column, other) for other in others)


def are_proportional(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether each column is an affine function of the other, so that neither is evidently the cause."""
    return "U" not in (first.dtype.kind, second.dtype.kind) and abs(np.corrcoef(first, second)[0, 1]) > 0.9999


def _measure_unevenness(levels: np.ndarray) -> float:
    steps = np.arange(len(levels))
    spacing, start = np.polyfit(steps, levels, 1)
    return float(np.abs(levels - start - spacing * steps).max() / spacing)


def _encode_values(column: np.ndarray) -> np.ndarray:
    """Return [n, 1] scaled numbers, or indicators of up to 8 categories."""
    if column.dtype.kind == "U":
        return (column[:, None] == np.unique(column)[:8]).astype(float)
    return column[:, None] / (np.abs(column).max() or 1)


def _encode_logarithms(column: np.ndarray) -> np.ndarray:
    return _encode_values(np.log(column) if column.dtype.kind != "U" and column.min() > 0 else column)


def _encode_ranks(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "U" or len(column) < 7:  # so few ranks agree by chance
        return _encode_values(column)
    return _encode_values(np.unique(column, return_inverse=True)[1].astype(float))


def _is_fit_significant(regressors: np.ndarray, target: np.ndarray) -> bool:
    """Apply the F-test to a least-squares fit of `target` [n] on `regressors` [n, p]."""
    from scipy.special import betainc

    regressors = regressors - regressors.mean(0)
    target = target - target.mean()
    coefficients, _, rank, _ = np.linalg.lstsq(regressors, target, rcond=1e-10)
    residual_dof = len(target) - 1 - rank
    if residual_dof < 1 or not rank or not target.any():
        return False
    unexplained = min(np.square(target - regressors @ coefficients).sum() / np.square(target).sum(), 1)
    return (
        unexplained < 1 - _MIN_EXPLAINED_FRACTION
        and betainc(residual_dof / 2, rank / 2, unexplained) < _SIGNIFICANCE
    )


def _is_function_of_levels(column: np.ndarray, factor: np.ndarray) -> bool:
    level_count = len(np.unique(factor))
    pair_count = len(set(zip(factor.tolist(), column.tolist(), strict=True)))
    return pair_count == level_count <= len(column) - 4
