"""The covariance of a Gaussian process, with a length scale and a warp for each input.

A standardised input x becomes z = (x + warp (√(4 + x²) - 2)) / length, which is monotonic and can approximate
a logarithm or a power. The covariance is k(|z - z'|) + trend z·z' + 1 + noise δ, up to a factor that has a
closed-form estimate.
"""

# n cases, m queries, D inputs, R targets

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MAX_CASES = 1000  # on which a process is conditioned
MAX_SEARCH_CASES = 200  # to which the hyperparameters are fitted
_MAX_SEARCH_TARGETS = 32
_MAX_EFFECTIVE_TARGETS = 8
_LOG_LENGTH_BOUNDS = (-3.0, 9.0)
_WARP_BOUNDS = (-0.99, 0.99)
_LOG_TREND_BOUNDS = (-8.0, 8.0)
_LOG_NOISE_BOUNDS = (-21.0, 2.0)
_LOG_NOISE_PRIOR = (-9.0, 4.0)  # mean and standard deviation
_LOG_TREND_STD = 2.0
_LOG_LENGTH_STD = 1.5
_WARP_STD = 0.3


def _evaluate_gaussian(squared_distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = np.exp(-0.5 * squared_distances)
    return values, values


def _evaluate_matern(squared_distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    r = np.sqrt(5 * squared_distances)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay


# From r² to k and -2 dk/d(r²)
KERNELS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "gaussian": _evaluate_gaussian,
    "matern": _evaluate_matern,
}


@dataclass(frozen=True, eq=False)
class Covariance:
    kernel: str
    centres: np.ndarray  # [D]; with `scales` [D] they standardise the inputs
    scales: np.ndarray
    lengths: np.ndarray  # [D]
    warps: np.ndarray  # [D]
    trend: float
    noise: float

    def is_valid(self, input_count: int) -> bool:
        """Return whether the attributes, as read from a model file, define a covariance."""
        per_input = self.centres, self.scales, self.lengths, self.warps
        if self.kernel not in KERNELS or any(values.shape != (input_count,) for values in per_input):
            return False
        positive_values = np.r_[self.scales, self.lengths, self.trend, self.noise]
        return bool(np.isfinite(np.r_[*per_input, positive_values]).all() and (positive_values > 0).all())

    def scale_inputs(self, inputs: np.ndarray) -> np.ndarray:
        standardised = (inputs - self.centres) / self.scales
        return (standardised + self.warps * _compute_bends(standardised)) / self.lengths

    def compute_matrix(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the covariances [m, n], without noise, of two results of `scale_inputs`."""
        products, squared_distances = _compute_products(points, others)
        return KERNELS[self.kernel](squared_distances)[0] + self.trend * products + 1

    def fit_hyperparameters(self, inputs: np.ndarray, residuals: np.ndarray) -> Self:
        """Return a copy that maximises the posterior density, starting from these hyperparameters.

        `residuals` [n, R] are centred targets at `inputs` [n, D], the dominant ones first.
        """
        from scipy.optimize import minimize  # slow to import, and prediction does not need it

        residuals = residuals[:, :_MAX_SEARCH_TARGETS]
        ranges = np.ptp(residuals, axis=0)
        if not ranges.any():
            return self
        residuals = residuals[:, ranges > 1e-9 * ranges.max()]
        input_count = len(self.lengths)
        variables = minimize(
            _compute_objective,
            np.r_[np.log(self.lengths), self.warps, np.log([self.trend, self.noise])],
            ((inputs - self.centres) / self.scales, residuals / residuals.std(), self.kernel),
            method="L-BFGS-B",
            jac=True,
            bounds=[
                *[_LOG_LENGTH_BOUNDS] * input_count,
                *[_WARP_BOUNDS] * input_count,
                _LOG_TREND_BOUNDS,
                _LOG_NOISE_BOUNDS,
            ],
            options={"maxfun": 100, "ftol": 1e-5, "gtol": 0.05},
        ).x
        lengths, warps, trend, noise = _unpack_variables(variables)
        return replace(self, lengths=lengths, warps=warps, trend=trend, noise=noise)


def build_prior_covariance(inputs: np.ndarray, kernel: str) -> Covariance:
    """Return the starting point of the hyperparameter search for `inputs` [n, D]."""
    input_count = inputs.shape[1]
    return Covariance(
        kernel,
        centres=inputs.mean(0),
        scales=np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), 1.0),
        lengths=np.full(input_count, np.exp(_get_prior_log_length(input_count))),
        warps=np.zeros(input_count),
        trend=1.0,
        noise=1e-3,
    )


def _get_prior_log_length(input_count: int) -> float:
    """Distances between standardised cases grow with the square root of the dimension."""
    return 1 + 0.5 * np.log(input_count)


def _compute_bends(inputs: np.ndarray) -> np.ndarray:
    return np.sqrt(4 + np.square(inputs)) - 2


def _compute_products(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inner products [m, n] and the squared distances [m, n]."""
    products = points @ others.T
    squared_distances = np.square(points).sum(1)[:, None] + np.square(others).sum(1) - 2 * products
    return products, np.maximum(squared_distances, 0)


def _unpack_variables(variables: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The optimiser's variables are the log lengths [D], the warps [D], the log trend and the log noise."""
    log_lengths, warps = variables[:-2].reshape(2, -1)
    return np.exp(log_lengths), warps, math.exp(variables[-2]), math.exp(variables[-1])


def _compute_objective(
    variables: np.ndarray, inputs: np.ndarray, residuals: np.ndarray, kernel: str
) -> tuple[float, np.ndarray]:
    """Return the negative log posterior density of the optimiser's `variables`, and its gradient.

    Each column of `residuals` [n, R] has its own variance, and a weight in proportion to its norm.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    case_count, input_count = inputs.shape
    lengths, warps, trend, noise = _unpack_variables(variables)
    bends = _compute_bends(inputs) / lengths
    points = inputs / lengths + warps * bends
    products, squared_distances = _compute_products(points, points)
    values, slopes = KERNELS[kernel](squared_distances)
    factor, status = dpotrf(values + trend * products + 1 + noise * np.eye(case_count), lower=True)
    if status:  # not positive definite after rounding; the line search backs off
        return 1e6, np.zeros_like(variables)
    inverse_factor = dtrtri(factor, lower=True)[0]
    whitened = inverse_factor @ residuals
    weights = inverse_factor.T @ whitened
    variances = np.square(whitened).mean(0)
    shares = np.linalg.norm(residuals, axis=0)
    shares /= shares.sum()
    target_count = min(1 / np.square(shares).sum(), _MAX_EFFECTIVE_TARGETS)
    objective = target_count * (case_count / 2 * shares @ np.log(variances) + np.log(factor.diagonal()).sum())

    # d objective = Σ sensitivities ⊙ d covariance / 2
    sensitivities = target_count * (
        inverse_factor.T @ inverse_factor - weights * (shares / variances) @ weights.T
    )
    weighted_slopes = sensitivities * slopes
    trend_gradients = trend * sensitivities @ points
    point_gradients = trend_gradients + weighted_slopes @ points - weighted_slopes.sum(1)[:, None] * points
    gradient = np.r_[
        -(point_gradients * points).sum(0),
        (point_gradients * bends).sum(0),
        (trend_gradients * points).sum() / 2,
        noise * sensitivities.trace() / 2,
    ]

    counts = [input_count, input_count, 1, 1]
    prior_means = np.repeat([_get_prior_log_length(input_count), 0, 0, _LOG_NOISE_PRIOR[0]], counts)
    prior_stds = np.repeat([_LOG_LENGTH_STD, _WARP_STD, _LOG_TREND_STD, _LOG_NOISE_PRIOR[1]], counts)
    deviations = (variables - prior_means) / prior_stds
    # Student's t with 3 degrees of freedom, whose tails let the length of an irrelevant input grow
    objective += 2 * np.log1p(np.square(deviations) / 3).sum()
    return objective, gradient + 4 * deviations / (3 + np.square(deviations)) / prior_stds
