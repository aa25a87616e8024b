"""An interpolant of evaluated designs, which stands in for the geometry and the model between evaluations."""

# n samples, m queries, F features, R responses

from collections.abc import Callable

import numpy as np
from scipy.interpolate import RBFInterpolator

_MIN_VARIANCE_RATIO = 1e-10  # of a direction in which the samples count as distinct
_SMOOTHING = 1e-6  # keeps the system regular where samples nearly coincide


def fit_response_surface(
    features: np.ndarray, responses: np.ndarray, centre: np.ndarray, max_samples: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from [m, F] to [m, R] that interpolates the `max_samples` samples nearest to `centre`.

    The cubic kernel's linear polynomial is singular for samples in a subspace, as are one-hot categories, so
    the interpolant has only the samples' principal directions as inputs.
    """
    nearest = np.argsort(np.linalg.norm(features - centre, axis=1), kind="stable")[:max_samples]
    mean = features[nearest].mean(0)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(features[nearest].T, bias=True)))
    if variances[-1] < 1e-20:
        return lambda queries: np.tile(responses[nearest[0]], (len(queries), 1))
    basis = directions[:, variances > _MIN_VARIANCE_RATIO * variances[-1]] / np.sqrt(variances.sum())
    interpolator = RBFInterpolator(
        (features[nearest] - mean) @ basis, responses[nearest], kernel="cubic", smoothing=_SMOOTHING
    )
    return lambda queries: interpolator((queries - mean) @ basis)
