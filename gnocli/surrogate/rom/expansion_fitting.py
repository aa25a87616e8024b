"""The fit of one array's expansion, and the choice between RBF interpolation and Gaussian processes."""

# n cases, P inputs, R modes

from dataclasses import dataclass, replace

import numpy as np

from gnocli.surrogate.rom.mode_regression import (
    ModeRegression,
    exclude_outliers,
    fit_mode_regression,
    select_covariance,
)
from gnocli.surrogate.rom.pod import Expansion, decompose_snapshots
from gnocli.surrogate.rom.rbf import Interpolant

MIN_REGRESSION_CASES = 10
_EXACT_ERROR = 1e-5  # below it, the rounding of the files dominates
_MAX_GROUP_GAIN = 2.0  # the factor by which covariances for groups of modes may lower the error
_MAX_MAGNITUDE_MINIMUM = 0.1  # of the maximum; the square of a field far from zero is almost affine in it


@dataclass(frozen=True, eq=False)
class ExpansionFit:
    expansion: Expansion
    held_out_coefficients: np.ndarray  # [n, R]
    outliers: tuple[int, ...] = ()  # indices of the cases that were not fitted


@dataclass(frozen=True, eq=False)
class Decomposition:
    mean: np.ndarray
    modes: np.ndarray
    coefficients: np.ndarray  # [n, R]
    error_scales: np.ndarray  # [n] the norm of each snapshot about its mean, which is invariant to an offset
    is_magnitude: bool  # non-negative, and somewhere near zero
    is_squared: bool = False

    @classmethod
    def from_snapshots(cls, snapshots: np.ndarray) -> "Decomposition":
        """`snapshots` is [n, ..., components]."""
        flat = snapshots.reshape(len(snapshots), -1)
        mean, modes, coefficients = decompose_snapshots(
            flat - flat[0], 1e-13
        )  # equal cases then give exactly no mode
        error_scales = np.array(
            [
                np.sqrt(snapshot.reshape(-1, snapshot.shape[-1]).var(0).mean() * snapshot.size)
                for snapshot in snapshots
            ]
        )
        error_scales = np.maximum(error_scales, 1e-2 * error_scales.mean() or 1.0)
        return cls(
            snapshots[0] + mean.reshape(snapshots.shape[1:]),
            modes.astype(np.float32),
            coefficients,
            error_scales,
            bool(0 <= flat.min() < _MAX_MAGNITUDE_MINIMUM * flat.max()),
        )

    def count_significant_modes(self, residuals: np.ndarray) -> int:
        """Count the modes, without the trailing ones that sum to under a tenth of the interpolation error."""
        tails = np.sqrt(np.cumsum(np.square(self.coefficients[:, ::-1]), axis=1))
        error = np.mean(np.linalg.norm(residuals, axis=1) / self.error_scales)
        return int(np.count_nonzero((tails / self.error_scales[:, None]).mean(0) > error / 10))

    def build_fit(self, model: Interpolant | ModeRegression, residuals: np.ndarray) -> ExpansionFit:
        """`residuals` [n, R] are the held-out errors of `model`."""
        mode_count = self.count_significant_modes(residuals)
        expansion = Expansion(
            self.mean, self.modes[:mode_count], model.truncate_modes(mode_count), self.is_squared
        )
        return ExpansionFit(expansion, (self.coefficients - residuals)[:, :mode_count])

    def restore_snapshots(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the flattened snapshots of `coefficients` [n, at most R]."""
        values = self.mean.ravel() + coefficients.astype(np.float32) @ self.modes[: coefficients.shape[1]]
        return np.sqrt(np.maximum(values, 0)) if self.is_squared else values


def select_expansion(
    decomposition: Decomposition, inputs: np.ndarray, rbf_fit: ExpansionFit | None
) -> ExpansionFit:
    """Return the fit with the lowest held-out error: `rbf_fit`, or a Gaussian process over `inputs` [n, P].

    A magnitude, such as a speed or a von Mises stress, has a kink where its vector changes sign. Its square
    is smooth, and quadratic in the loads of a linear problem, so that is tried too.
    """
    if rbf_fit and (len(inputs) < MIN_REGRESSION_CASES or not len(decomposition.modes)):
        return rbf_fit
    snapshots = decomposition.restore_snapshots(decomposition.coefficients)

    def compute_error(candidate: Decomposition, coefficients: np.ndarray) -> float:
        errors = np.linalg.norm(candidate.restore_snapshots(coefficients) - snapshots, axis=1)
        return float(np.mean(errors / decomposition.error_scales))

    rbf_error = compute_error(decomposition, rbf_fit.held_out_coefficients) if rbf_fit else np.inf
    if rbf_fit and rbf_error < _EXACT_ERROR:
        return rbf_fit
    candidates = [decomposition]
    if decomposition.is_magnitude:
        squares = np.square(snapshots).reshape(len(inputs), *decomposition.mean.shape)
        candidates.append(replace(Decomposition.from_snapshots(squares), is_squared=True))
        del squares
    plain_problem = exclude_outliers(inputs, decomposition.coefficients, decomposition.error_scales)
    trials = []
    for candidate in candidates:
        problem = replace(
            plain_problem, coefficients=candidate.coefficients, error_scales=candidate.error_scales
        )
        covariance, residuals = select_covariance(problem)
        error = compute_error(candidate, candidate.coefficients - residuals)
        trials.append((error, candidate, problem, covariance))
    error, candidate, problem, covariance = min(trials, key=lambda trial: trial[0])
    if rbf_fit and error > _MAX_GROUP_GAIN * rbf_error:
        return rbf_fit
    fit = candidate.build_fit(*fit_mode_regression(problem, covariance))
    if rbf_fit and rbf_error <= compute_error(candidate, fit.held_out_coefficients):
        return rbf_fit
    return replace(fit, outliers=tuple(np.setdiff1d(np.arange(len(inputs)), problem.included)))
