"""Gaussian process regression of one scalar."""

# n cases, m queries, D inputs

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnocli.surrogate.rom.covariance import (
    KERNELS,
    MAX_CASES,
    MAX_SEARCH_CASES,
    Covariance,
    build_prior_covariance,
)

_FOLD_COUNT = 6
_MAX_RESELECTED_CASES = 100  # with more, a fold hardly changes the choice of kernel and logarithm
_KERNEL_PENALTIES = {"gaussian": 2.0, "matern": 0.0}  # on the log likelihood; the Gaussian overfits more


@dataclass(frozen=True, eq=False)
class GaussianProcess(Covariance):
    inputs: np.ndarray  # [n, D]
    targets: np.ndarray  # [n]
    is_logarithmic: bool  # the process models log |target|; the targets then have one sign

    def predict_values(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values [m] at `inputs` [m, D], and their standard deviations [m]."""
        mean, residuals = self._centred_targets
        points = self.scale_inputs(inputs)
        projections = self.compute_matrix(points, self._points) @ self._inverse_factor.T
        whitened = self._inverse_factor @ residuals
        prior_variances = 2 + self.trend * np.square(points).sum(1)
        variances = np.maximum(prior_variances - np.square(projections).sum(1), 0) + self.noise
        return self._decode_values(mean + projections @ whitened, variances * np.square(whitened).mean())

    def predict_left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's value [n] and standard deviation [n], given the other cases."""
        mean, residuals = self._centred_targets
        whitened = self._inverse_factor @ residuals
        precisions = np.square(self._inverse_factor).sum(0)
        errors = whitened @ self._inverse_factor / precisions
        return self._decode_values(mean + residuals - errors, np.square(whitened).mean() / precisions)

    def check_consistency(self) -> None:
        """Raise a ValueError if the attributes, as read from a model file, are mutually inconsistent."""
        if not (
            self.is_valid(len(self.centres))
            and len(self.targets) <= MAX_CASES
            and self.inputs.shape == (len(self.targets), len(self.centres))
            and np.isfinite(self.inputs).all()
            and np.isfinite(self.targets).all()
            and (self.targets.all() or not self.is_logarithmic)
        ):
            raise ValueError("a quantity's regression is inconsistent")

    @cached_property
    def _centred_targets(self) -> tuple[float, np.ndarray]:
        values = np.log(np.abs(self.targets)) if self.is_logarithmic else self.targets
        return values.mean(), values - values.mean()

    @cached_property
    def _points(self) -> np.ndarray:
        return self.scale_inputs(self.inputs)

    @cached_property
    def _inverse_factor(self) -> np.ndarray:
        """The inverse of the covariance's Cholesky factor."""
        covariance = self.compute_matrix(self._points, self._points) + self.noise * np.eye(len(self.inputs))
        return np.linalg.inv(np.linalg.cholesky(covariance))

    def _decode_values(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_logarithmic:
            return means, np.sqrt(variances)
        magnitudes = np.exp(np.minimum(means, 700))
        return np.sign(self.targets[0]) * magnitudes, magnitudes * np.sqrt(variances)


def fit_gaussian_process(
    inputs: np.ndarray, targets: np.ndarray
) -> tuple[GaussianProcess, np.ndarray, np.ndarray]:
    """Fit `targets` [n] over `inputs` [n, D]. The marginal likelihood chooses the kernel and the logarithm.

    Returns:
        The process, and each case's out-of-fold value [n] and standard deviation [n]. Neither the
        conditioning nor the hyperparameters behind these have seen that case.
    """
    order = np.random.default_rng(0).permutation(len(targets))
    stored = order[:MAX_CASES]
    searched = order[:MAX_SEARCH_CASES]
    prior = build_prior_covariance(inputs, "matern")
    initial = GaussianProcess(
        **vars(prior), inputs=inputs[searched], targets=targets[searched], is_logarithmic=False
    )
    has_one_sign = (targets > 0).all() or (targets < 0).all()
    starts = [
        replace(initial, kernel=kernel, is_logarithmic=is_logarithmic)
        for is_logarithmic in ((False, True) if has_one_sign else (False,))
        for kernel in KERNELS
    ]
    best = _select_process(starts)
    if len(targets) > _MAX_RESELECTED_CASES:
        starts = [replace(initial, kernel=best.kernel, is_logarithmic=best.is_logarithmic)]
    process = replace(best, inputs=inputs[stored], targets=targets[stored])
    results = np.empty((2, len(targets)))
    results[:, stored] = process.predict_left_out()
    results[:, order[MAX_CASES:]] = process.predict_values(inputs[order[MAX_CASES:]])
    for fold in np.array_split(np.arange(len(searched)), min(_FOLD_COUNT, len(searched))):
        others = np.delete(searched, fold)
        # A start from the optimum of all cases would stay near it, and so leak the fold's targets.
        refitted = _select_process(
            replace(start, inputs=inputs[others], targets=targets[others]) for start in starts
        )
        refitted = replace(refitted, inputs=process.inputs, targets=process.targets)
        results[:, searched[fold]] = np.array(refitted.predict_left_out())[:, fold]
    return process, results[0], results[1]


def _select_process(starts: Iterable[GaussianProcess]) -> GaussianProcess:
    fitted = (start.fit_hyperparameters(start.inputs, start._centred_targets[1][:, None]) for start in starts)
    return max(
        fitted, key=lambda process: _compute_log_likelihood(process) - _KERNEL_PENALTIES[process.kernel]
    )


def _compute_log_likelihood(process: GaussianProcess) -> float:
    """Return the log marginal likelihood of the targets themselves, up to a constant."""
    variance = np.square(process._inverse_factor @ process._centred_targets[1]).mean()
    log_jacobian = -np.log(np.abs(process.targets)).sum() if process.is_logarithmic else 0
    log_determinant = np.log(process._inverse_factor.diagonal()).sum()
    return log_jacobian + log_determinant - len(process.targets) / 2 * np.log(max(variance, 1e-300))
