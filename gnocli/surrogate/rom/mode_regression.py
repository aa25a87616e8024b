"""Gaussian process regression of POD coefficients, with one covariance for each group of modes."""

# n cases, m queries, D inputs, R modes

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from gnocli.surrogate.rom.covariance import (
    KERNELS,
    MAX_CASES,
    MAX_SEARCH_CASES,
    Covariance,
    build_prior_covariance,
)

_GROUP_STARTS = (0, 2, 4, 8, 16)  # later modes vary faster with the inputs
# The Gaussian kernel overfits more, so its leave-one-out error is the more optimistic.
_ERROR_FACTORS = {"gaussian": 1.3, "matern": 1.0}
_MAX_FOLD_COUNT = 5
_LEADING_MODE_COUNT = 64
_MAX_OUTLIER_FRACTION = 0.02
_MIN_OUTLIER_SCORE = 6.0  # of the 90th percentile of the standardised residuals
_MIN_OUTLIER_ERROR = 0.3  # of the case's error scale


@dataclass(frozen=True, eq=False)
class ModeRegression:
    inputs: np.ndarray  # [n, D]
    covariances: tuple[Covariance, ...]
    weights: tuple[np.ndarray, ...]  # [n, modes of the group], for each covariance

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the coefficients [m, R] at `inputs` [m, D]."""
        groups = zip(self.covariances, self._points, self.weights, strict=True)
        return np.hstack(
            [
                each.compute_matrix(each.scale_inputs(inputs), points) @ weights
                for each, points, weights in groups
            ]
        )

    @property
    def settings(self) -> dict[str, object]:
        return {
            "method": "gaussian_process",
            "kernel": self.covariances[0].kernel,
            "inputs": self.inputs.shape[1],
        }

    def is_valid(self) -> bool:
        return all(covariance.is_valid(self.inputs.shape[-1]) for covariance in self.covariances)

    def truncate_modes(self, mode_count: int) -> "ModeRegression":
        starts = _list_group_starts(mode_count)
        weights = np.split(np.hstack(self.weights)[:, :mode_count], starts[1:], axis=1)
        return ModeRegression(self.inputs, self.covariances[: len(starts)], tuple(weights))

    @cached_property
    def _points(self) -> list[np.ndarray]:
        return [covariance.scale_inputs(self.inputs) for covariance in self.covariances]


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    inputs: np.ndarray  # [n, D]
    coefficients: np.ndarray  # [n, R] centred, the dominant modes first
    error_scales: np.ndarray  # [n] the norm that each case's error is relative to
    included: np.ndarray  # indices of the cases that may be fitted, in random order

    def compute_error(self, residuals: np.ndarray) -> float:
        return float(np.mean(np.linalg.norm(residuals, axis=1) / self.error_scales))

    def fit_covariance(self, kernel: str, modes: slice = slice(None)) -> Covariance:
        searched = self.included[:MAX_SEARCH_CASES]
        prior = build_prior_covariance(self.inputs, kernel)
        return prior.fit_hyperparameters(self.inputs[searched], self.coefficients[searched, modes])

    def solve_weights(
        self, covariance: Covariance, modes: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the conditioned cases' weights and precisions, and all cases' leave-one-out residuals."""
        from scipy.linalg.lapack import dpotrf, dtrtri  # slow to import, and prediction does not need it

        conditioned = self.included[:MAX_CASES]
        points = covariance.scale_inputs(self.inputs)
        matrix = covariance.compute_matrix(points, points[conditioned])
        factor, status = dpotrf(matrix[conditioned] + covariance.noise * np.eye(len(conditioned)), lower=True)
        if status:  # not positive definite after rounding
            return self.solve_weights(replace(covariance, noise=10 * covariance.noise), modes)
        inverse_factor = dtrtri(factor, lower=True)[0]
        weights = inverse_factor.T @ (inverse_factor @ self.coefficients[conditioned, modes])
        precisions = np.square(inverse_factor).sum(0)
        residuals = self.coefficients[:, modes] - matrix @ weights
        residuals[conditioned] = weights / precisions[:, None]
        return weights, precisions, residuals


def exclude_outliers(
    inputs: np.ndarray, coefficients: np.ndarray, error_scales: np.ndarray
) -> RegressionProblem:
    """Return the problem without gross outliers, such as failed runs, which would distort their neighbours.

    They are removed one at a time, since one outlier also inflates the residuals of its neighbours.
    """
    problem = RegressionProblem(
        inputs, coefficients, error_scales, np.random.default_rng(0).permutation(len(inputs))
    )
    covariance = problem.fit_covariance("matern")
    for _ in range(math.ceil(_MAX_OUTLIER_FRACTION * min(len(inputs), MAX_CASES))):
        errors, scores = _score_cases(problem, covariance)
        worst = scores.argmax()
        if errors[worst] <= _MIN_OUTLIER_ERROR:
            break
        # Hyperparameters that were fitted to an outlier would explain it.
        reduced = replace(problem, included=np.delete(problem.included, worst))
        covariance = reduced.fit_covariance("matern")
        threshold = _MIN_OUTLIER_SCORE * np.quantile(_score_cases(reduced, covariance)[1], 0.9)
        if _score_cases(problem, covariance)[1][worst] <= threshold:
            break
        problem = reduced
    return problem


def _score_cases(problem: RegressionProblem, covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
    """Return the conditioned cases' leave-one-out errors, over their error scale and over their deviation."""
    conditioned = problem.included[:MAX_CASES]
    _, precisions, residuals = problem.solve_weights(covariance, slice(_LEADING_MODE_COUNT))
    errors = np.linalg.norm(residuals[conditioned], axis=1)
    return errors / problem.error_scales[conditioned], errors * np.sqrt(precisions)


def select_covariance(problem: RegressionProblem) -> tuple[Covariance, np.ndarray]:
    """Return the best covariance for all modes together, and its leave-one-out residuals [n, R]."""
    covariances = [problem.fit_covariance(kernel) for kernel in KERNELS]
    fits = [(covariance, problem.solve_weights(covariance)[2]) for covariance in covariances]
    return min(fits, key=lambda fit: _ERROR_FACTORS[fit[0].kernel] * problem.compute_error(fit[1]))


def fit_mode_regression(problem: RegressionProblem, shared: Covariance) -> tuple[ModeRegression, np.ndarray]:
    """Give a group of modes its own covariance where that has a lower held-out error than the `shared` one.

    Returns:
        The regression, and each case's held-out residuals [n, R]. The conditioning, the hyperparameters and
        the modes behind these have not seen that case.
    """
    mode_count = problem.coefficients.shape[1]
    groups = [slice(start, stop) for start, stop in pairwise([*_list_group_starts(mode_count), mode_count])]
    searched_count = min(len(problem.included), MAX_SEARCH_CASES)
    spare_count = max(len(problem.included) - searched_count, 1)  # these replace a fold's cases in the search
    folds = np.array_split(
        np.arange(searched_count), min(math.ceil(searched_count / spare_count), _MAX_FOLD_COUNT)
    )
    fold_results = [_cross_validate_fold(problem, fold, shared.kernel, groups) for fold in folds]
    errors = sum(
        np.array([np.linalg.norm(residuals[..., modes], axis=2) for modes in groups])
        @ (1 / problem.error_scales[cases])
        for cases, _, residuals in fold_results
    )
    is_separate = np.argmin(errors, axis=1).astype(bool)
    covariances = [
        problem.fit_covariance(shared.kernel, modes) if separate else shared
        for modes, separate in zip(groups, is_separate, strict=True)
    ]
    weights, _, group_residuals = zip(*map(problem.solve_weights, covariances, groups), strict=True)
    held_out = np.hstack(group_residuals)
    for cases, rotation, residuals in fold_results:
        for modes, separate in zip(groups, is_separate, strict=True):
            held_out[cases, modes] = residuals[int(separate), :, modes]
        held_out[cases, :_LEADING_MODE_COUNT] = held_out[cases, :_LEADING_MODE_COUNT] @ rotation.T
    return ModeRegression(problem.inputs[problem.included[:MAX_CASES]], tuple(covariances), weights), held_out


def _cross_validate_fold(
    problem: RegressionProblem, fold: np.ndarray, kernel: str, groups: Sequence[slice]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refit the mean, the leading modes and the hyperparameters without `problem.included[fold]`.

    Returns:
        Those cases' indices; the rotation to the refitted modes; and in these modes, the cases' leave-one-out
        residuals [2, cases, R] with a shared covariance and with one for each group.
    """
    cases = problem.included[fold]
    fitted = np.delete(problem.included, fold)
    coefficients = problem.coefficients - problem.coefficients[fitted].mean(0)
    leading = coefficients[:, :_LEADING_MODE_COUNT]
    rotation = np.linalg.eigh(leading[fitted].T @ leading[fitted])[1][:, ::-1]
    coefficients[:, :_LEADING_MODE_COUNT] = leading @ rotation
    rotated = replace(problem, coefficients=coefficients)
    reduced = replace(rotated, included=fitted)
    shared = rotated.solve_weights(reduced.fit_covariance(kernel))[2]
    separate = [rotated.solve_weights(reduced.fit_covariance(kernel, modes), modes)[2] for modes in groups]
    return cases, rotation, np.array([shared[cases], np.hstack(separate)[cases]])


def _list_group_starts(mode_count: int) -> list[int]:
    return [start for start in _GROUP_STARTS if start < max(mode_count, 1)]
