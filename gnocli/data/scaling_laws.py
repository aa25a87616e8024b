"""Power laws of an output's magnitude in the parameters and the design's size, found from the cases."""

# n cases, F factors

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_MIN_T_STATISTIC = 5.0  # of a factor that enters a law, and of an offset
_CASES_PER_TERM = 5
_MAX_EXPONENT = 6.0  # a larger one is a trend over a narrow range, which would explode beyond it
_ROUNDING_TOLERANCE = 3.0  # standard errors within which an exponent is an integer


@dataclass(frozen=True)
class ScalingLaw:
    """output = offsets + Π (factor / reference)^exponent × what the network learns."""

    terms: tuple[tuple[str, float, float], ...]  # each factor's name, reference value and exponent
    offsets: tuple[float, ...]  # of each column

    def compute_scale(self, factors: Mapping[str, float]) -> float:
        """A load of the opposite sign reverses an output that is an odd power of it."""
        scale = np.float64(1)
        with np.errstate(all="ignore"):  # a non-finite prediction is rejected later
            for name, reference, exponent in self.terms:
                ratio = np.float64(factors[name] / reference)
                scale *= (ratio if exponent.is_integer() else abs(ratio)) ** exponent
        return float(scale)

    def divide_values(self, values: np.ndarray, factors: Mapping[str, float]) -> np.ndarray:
        return (values - self.offsets) / self.compute_scale(factors)

    def __str__(self) -> str:
        return " × ".join(f"{name}^{exponent:.3g}" for name, _, exponent in self.terms)


def fit_scaling_law(
    factors: Sequence[Mapping[str, float]], means: np.ndarray, norms: np.ndarray
) -> ScalingLaw:
    """Regress log `norms` [n] on the logarithms of the factors that keep their sign.

    `means` [n, columns] are the cases' column means, and `norms` their root mean squared deviations. A factor
    that changes sign enters the regression linearly, so that its effect is not taken for noise, but not the
    law.
    """
    terms = []
    if (norms > 1e-6 * norms.max()).all() and factors[0]:
        names = list(factors[0])
        values = np.array([[row[name] for name in names] for row in factors])
        has_one_sign = (values * values[0] > 0).all(0)
        covariates = np.where(has_one_sign, np.log(np.maximum(np.abs(values), 1e-300)), values)
        columns, exponents, errors = _eliminate_covariates(covariates, np.log(norms))
        for column, exponent, error in zip(columns, exponents.tolist(), errors.tolist(), strict=True):
            if has_one_sign[column] and abs(exponent) <= _MAX_EXPONENT:
                is_integer = abs(exponent - round(exponent)) <= _ROUNDING_TOLERANCE * error + 0.01
                reference = np.sign(values[0, column]) * np.exp(covariates[:, column].mean())
                terms.append(
                    (names[column], float(reference), float(round(exponent)) if is_integer else exponent)
                )
    law = ScalingLaw(tuple(term for term in terms if term[2]), (0.0,) * means.shape[1])
    if not law.terms:
        return law
    # Each case's mean is offset + scale × constant, with noise that is proportional to the scale.
    scales = np.array([law.compute_scale(row) for row in factors])
    offsets = []
    for column_means in means.T:
        [offset], [error] = _regress_values(1 / scales[:, None], column_means / scales)
        offsets.append(float(offset) if abs(offset) > _MIN_T_STATISTIC * error else 0.0)
    return ScalingLaw(law.terms, tuple(offsets))


def _eliminate_covariates(
    covariates: np.ndarray, targets: np.ndarray
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return the significant columns of `covariates` [n, F], their slopes and the slopes' standard errors."""
    columns = np.flatnonzero(
        np.ptp(covariates, axis=0) > 1e-3 * np.minimum(np.abs(covariates).max(0), 1)
    ).tolist()
    if len(columns) * 2 + 2 > len(targets):
        correlations = [
            abs(np.cov(covariates[:, c], targets)[0, 1]) / covariates[:, c].std() for c in columns
        ]
        columns = [
            columns[index] for index in np.argsort(correlations)[::-1][: len(targets) // _CASES_PER_TERM]
        ]
    while columns:
        slopes, errors = _regress_values(covariates[:, columns], targets)
        t_statistics = np.abs(slopes) / errors
        if t_statistics.min() >= _MIN_T_STATISTIC and len(columns) * _CASES_PER_TERM <= len(targets):
            return columns, slopes, errors
        del columns[t_statistics.argmin()]
    return [], np.empty(0), np.empty(0)


def _regress_values(covariates: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares slopes, beside an intercept, and their standard errors."""
    centred = covariates - covariates.mean(0)
    gram = centred.T @ centred
    inverse = np.linalg.inv(gram + 1e-12 * np.diag(np.diag(gram)))
    slopes = inverse @ (centred.T @ targets)
    residuals = targets - targets.mean() - centred @ slopes
    variance = (
        residuals @ residuals / max(len(targets) - len(slopes) - 1, 1) + 1e-12 * np.mean(targets**2) + 1e-300
    )
    return slopes, np.sqrt(variance * np.diag(inverse))
