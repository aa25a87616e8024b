"""Radial basis function interpolation, whose settings are chosen by leave-one-out cross-validation."""

# n cases, P parameters, M polynomial terms, R values

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np

# Each is positive definite on the complement of the polynomials of the degrees that it is tried with.
_KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda r: -r,
    "thin-plate": lambda r: r * r * np.log(np.maximum(r, 1e-300)),
    "cubic": lambda r: r * r * r,
    "quintic": lambda r: -np.square(r * r) * r,
    "matern": lambda r: (1 + r + r * r / 3) * np.exp(-r),
    "gaussian": lambda r: np.exp(-r * r),
}
_TRIALS = (  # kernel, degree, length as a fraction of the parameter box's diagonal
    ("linear", 0, 1.0),
    *(("thin-plate", degree, 1.0) for degree in (1, 2)),
    *(("cubic", degree, 1.0) for degree in (1, 2)),
    *(("quintic", degree, 1.0) for degree in (2, 3)),
    *(("matern", 0, length) for length in (0.1, 0.4)),
    *(("gaussian", 0, length) for length in (0.25, 0.5, 1.0)),
)
_SMOOTHINGS = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)  # of the largest eigenvalue
_LOAD_WEIGHT = 10.0  # relative to the constant term, since a response vanishes with its loads
_MAX_SEARCH_CASES = 500
_MAX_SEARCH_VALUES = 48
_FIRST_TRIAL = ("matern", 0, 0.4)  # used to detect the linear parameters
_MAX_LINEAR_PARAMETERS = 12


@dataclass(frozen=True, eq=False)
class Basis:
    """A kernel centred on each case, and the polynomials up to a degree.

    Both are multiplied by a linear function of the `is_linear` parameters, on which they do not otherwise
    depend. That is the exact form of a linear problem's loads, and takes their dimensions out of the
    interpolation.
    """

    kernel: str
    degree: int
    length: float
    midpoint: np.ndarray  # [P]
    scale: np.ndarray  # [P] to a box of side 1; 0 for a parameter that is not used
    is_linear: np.ndarray  # [P] bool
    centres: np.ndarray  # [n, P]

    @classmethod
    def from_cases(
        cls,
        parameter_vectors: np.ndarray,
        column_mask: np.ndarray,
        is_linear: np.ndarray,
        kernel: str,
        degree: int,
        length: float,
    ) -> "Basis":
        low = parameter_vectors.min(0)
        high = parameter_vectors.max(0)
        scale = column_mask / np.where(high > low, high - low, np.inf)
        midpoint = (low + high) / 2
        return cls(kernel, degree, length, midpoint, scale, is_linear, (parameter_vectors - midpoint) * scale)

    def evaluate_terms(self, parameter_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernels [queries, n] and the polynomials [queries, M]."""
        scaled = (parameter_vectors - self.midpoint) * self.scale
        is_nonlinear = (self.scale > 0) & ~self.is_linear
        coordinates = scaled[:, is_nonlinear]
        squares = np.zeros((len(parameter_vectors), len(self.centres)))
        for column, centre_column in zip(coordinates.T, self.centres[:, is_nonlinear].T, strict=True):
            squares += np.square(column[:, None] - centre_column)
        padded = _prepend_ones(coordinates)
        factors = np.array(list(combinations_with_replacement(range(padded.shape[1]), self.degree)), int)
        radii = np.sqrt(squares / max(coordinates.shape[1], 1)) / self.length
        loads, centre_loads = (
            _prepend_ones(_LOAD_WEIGHT * part[:, self.is_linear]) for part in (scaled, self.centres)
        )
        polynomials = padded[:, factors].prod(2)[:, :, None] * loads[:, None]
        kernels = _KERNELS[self.kernel](radii) * (loads @ centre_loads.T)
        return kernels, polynomials.reshape(len(parameter_vectors), -1)


def _prepend_ones(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns)), columns])


@dataclass(frozen=True, eq=False)
class Interpolant:
    basis: Basis
    smoothing: float
    weights: np.ndarray  # [n + M, R]

    def __call__(self, parameter_vectors: np.ndarray) -> np.ndarray:
        return np.hstack(self.basis.evaluate_terms(parameter_vectors)) @ self.weights

    @property
    def settings(self) -> dict[str, object]:
        basis = self.basis
        kernel = {"kernel": basis.kernel, "length": basis.length, "degree": basis.degree}
        return {"method": "rbf", **kernel, "smoothing": self.smoothing, "linear": int(basis.is_linear.sum())}

    def is_valid(self) -> bool:
        return 0 <= self.basis.degree <= 3 and self.basis.length > 0 and self.basis.is_linear.dtype == bool

    def truncate_modes(self, mode_count: int) -> "Interpolant":
        return replace(self, weights=self.weights[:, :mode_count])


class _KernelSystem:
    """(K + s I) w + P c = y with Pᵀ w = 0, diagonalised so that any smoothing s costs only a product.

    With B an eigenbasis of K on the null space of Pᵀ, w = G y for G = B (Λ + s)⁻¹ Bᵀ, and the leave-one-out
    residual of case i is w_i / G_ii (Rippa's formula).
    """

    def __init__(self, basis: Basis, parameter_vectors: np.ndarray) -> None:
        self.basis = basis
        self.kernels, self.polynomials = basis.evaluate_terms(parameter_vectors)
        left_vectors, singular_values, _ = np.linalg.svd(self.polynomials)
        null_space = left_vectors[:, np.count_nonzero(singular_values > 1e-9 * singular_values[0]) :]
        eigenvalues, eigenvectors = np.linalg.eigh(null_space.T @ self.kernels @ null_space)
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.eigenvectors = null_space @ eigenvectors
        self.max_eigenvalue = max(float(self.eigenvalues.max(initial=0)), 1e-12)
        # False if a single case determines a polynomial term.
        self.can_leave_out = np.square(null_space).sum(1).min() > 1e-8

    def solve_weights(self, values: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernels' weights, and the leave-one-out residuals."""
        scaled = self.eigenvectors / (self.eigenvalues + smoothing * self.max_eigenvalue)
        weights = scaled @ (self.eigenvectors.T @ values)
        return weights, weights / np.einsum("ij,ij->i", scaled, self.eigenvectors)[:, None]

    def compute_errors(self, values: np.ndarray, error_scales: np.ndarray) -> list[float]:
        """Return the mean relative leave-one-out error of each smoothing."""
        residuals = (
            self.solve_weights(values[:, :_MAX_SEARCH_VALUES], smoothing)[1] for smoothing in _SMOOTHINGS
        )
        return [float(np.mean(np.linalg.norm(residual, axis=1) / error_scales)) for residual in residuals]

    def fit_interpolant(self, values: np.ndarray, error_scales: np.ndarray) -> tuple[Interpolant, np.ndarray]:
        smoothing = _SMOOTHINGS[int(np.argmin(self.compute_errors(values, error_scales)))]
        weights, residuals = self.solve_weights(values, smoothing)
        polynomial_part = values - self.kernels @ weights - smoothing * self.max_eigenvalue * weights
        terms = np.linalg.lstsq(self.polynomials, polynomial_part, rcond=1e-9)[0]
        return Interpolant(self.basis, smoothing, np.vstack([weights, terms])), residuals


def select_interpolants(
    parameter_vectors: np.ndarray,
    column_masks: Sequence[np.ndarray],
    targets: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Iterator[tuple[Interpolant, np.ndarray]]:
    """Yield each target's best interpolant and its leave-one-out residuals [n, R].

    Args:
        parameter_vectors: [n, P].
        column_masks: Each is [P] bool, and selects a set of columns to try together.
        targets: Pairs of values [n, R], the dominant columns first, and the scale [n] of each case's error.
    """
    subset = np.random.default_rng(0).permutation(len(parameter_vectors))[:_MAX_SEARCH_CASES]

    def score_trial(
        column_mask: np.ndarray, is_linear: np.ndarray, kernel: str, degree: int, length: float
    ) -> np.ndarray:
        terms = comb(int((column_mask & ~is_linear).sum()) + degree, degree) * (1 + is_linear.sum())
        if terms == 1 or 1.5 * terms <= len(subset):
            system = _KernelSystem(
                Basis.from_cases(parameter_vectors[subset], column_mask, is_linear, kernel, degree, length),
                parameter_vectors[subset],
            )
            if system.can_leave_out:
                return np.array(
                    [
                        min(system.compute_errors(values[subset], error_scales[subset]))
                        for values, error_scales in targets
                    ]
                )
        return np.full(len(targets), np.inf)

    trials = []
    for column_mask in column_masks:
        linear_masks = _list_linear_candidates(
            parameter_vectors[subset], column_mask, *(part[subset] for part in targets[-1])
        )
        best_linear = min(
            linear_masks,
            key=lambda is_linear: np.log(score_trial(column_mask, is_linear, *_FIRST_TRIAL) + 1e-300).sum(),
        )
        for is_linear in [np.zeros_like(column_mask)] + [best_linear] * bool(best_linear.any()):
            trials += [(column_mask, is_linear, *trial) for trial in _TRIALS]
    trial_errors = [score_trial(*trial) for trial in trials]
    for target, target_errors in zip(targets, np.transpose(trial_errors), strict=True):
        systems = (
            _KernelSystem(Basis.from_cases(parameter_vectors, *trials[index]), parameter_vectors)
            for index in np.argsort(target_errors)
        )
        yield next(system for system in systems if system.can_leave_out).fit_interpolant(*target)


def _list_linear_candidates(
    parameter_vectors: np.ndarray, column_mask: np.ndarray, values: np.ndarray, error_scales: np.ndarray
) -> list[np.ndarray]:
    """Return nested masks of parameters, added in the order of increasing curvature of an initial fit.

    Loads act as a sum, so they help only together: a search that tries one at a time finds none.
    """
    basis = Basis.from_cases(parameter_vectors, column_mask, np.zeros_like(column_mask), *_FIRST_TRIAL)
    interpolant, _ = _KernelSystem(basis, parameter_vectors).fit_interpolant(
        values[:, :_MAX_SEARCH_VALUES], error_scales
    )
    curvatures = {}
    for column in np.flatnonzero(basis.scale):
        step = np.eye(len(column_mask))[column] / basis.scale[column] / 4
        before = interpolant(parameter_vectors - step)
        current = interpolant(parameter_vectors)
        after = interpolant(parameter_vectors + step)
        curvatures[column] = np.abs(after - 2 * current + before).sum() / (
            np.abs(after - before).sum() + 1e-300
        )
    order = sorted(curvatures, key=lambda column: curvatures[column])[:_MAX_LINEAR_PARAMETERS]
    return [np.isin(np.arange(len(column_mask)), order[:count]) for count in range(len(order) + 1)]
