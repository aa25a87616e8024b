"""Shape modes: the principal components of a signature that does not depend on the tessellation."""

# n shapes, S values in a signature, M modes, T polynomial terms

import math
from dataclasses import dataclass, replace

import numpy as np

from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.surrogate.uncertainty.mesh_descriptors import compute_bounds

_FREQUENCY_COUNT = 6  # for each axis
_MIN_DEVIATION = 0.01  # of `SurfaceFrame.length`, for an axis along which a surface is flat
_MAX_MODES = 12
# Of the first mode's standard deviation. With few shapes, a small mode cannot be told from a harmonic.
_MIN_MODE_FRACTION = 0.015
_MIN_UNTESTED_MODE_FRACTION = 0.04
_MIN_NOISE = 1e-4  # the quadrature's error
_MIN_INDEPENDENT_FRACTION = 0.5  # of a mode's standard deviation, left by a quadratic in the earlier modes
_FOLD_COUNT = 8
_MIN_RESIDUAL = 0.005


@dataclass(frozen=True, eq=False)
class ShapeModes:
    mean: np.ndarray  # [S]
    projection: np.ndarray  # [M, S] to coefficients of unit variance
    expansion: np.ndarray  # [T, S] float32: the centred signature as a polynomial in the coefficients
    max_residual: float  # of a familiar signature from that polynomial

    def is_consistent(self, frame: SurfaceFrame) -> bool:
        axis_count = len(frame.axes)
        size = 2 * axis_count * (1 + len(frame.input_groups)) + 3 * _FREQUENCY_COUNT**axis_count
        mode_count = len(self.projection)
        return (
            (self.mean.shape, self.projection.shape) == ((size,), (mode_count, size))
            and self.expansion.shape in ((mode_count + 1, size), (math.comb(mode_count + 2, 2), size))
            and 0 < self.max_residual < math.inf
        )

    def compute_coefficients(self, signatures: np.ndarray) -> np.ndarray:
        return (signatures - self.mean) @ self.projection.T

    def compute_residuals(self, signatures: np.ndarray) -> np.ndarray:
        """Return the distance [n] of `signatures` [n, S] from the family of the training shapes."""
        expected = self.compute_signatures(self.compute_coefficients(signatures))
        return np.linalg.norm(signatures - expected, axis=1)

    def compute_signatures(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the signatures [n, S] of the training family's shapes with `coefficients` [n, M]."""
        return self.mean + _build_terms(coefficients)[:, : len(self.expansion)] @ self.expansion


def compute_signature(surface: Surface, quadrature: Quadrature, frame: SurfaceFrame) -> np.ndarray:
    """Return [S]: the centroid, the log deviations, the markers' boxes, and ∫ φ n dA for cosine modes φ.

    The integrals are over the surface standardised along each axis, so a translation or a stretch changes
    only the first entries, and the signature is nearly linear in a design's dimensions.
    """
    axes = list(frame.axes)
    min_deviation = _MIN_DEVIATION * frame.length
    half_extents = np.hypot(np.ptp(frame.bounds, axis=0)[axes] / 2, min_deviation)
    weights = quadrature.measures / quadrature.measures.sum()
    columns = quadrature.points.T[axes]
    centroid = columns @ weights
    columns = columns - centroid[:, None]
    scales = np.ones(3)
    scales[axes] = 2 * np.sqrt(np.square(columns) @ weights + min_deviation**2)
    angles = (np.pi / 2 * (columns / (1.1 * scales[axes, None]) + 1)).astype(np.float32)
    frequencies = np.arange(_FREQUENCY_COUNT, dtype=np.float32)[:, None]
    *cosines, last_cosines = np.cos(frequencies * angles[:, None])
    products = (quadrature.areas * (scales / scales.prod())).T.astype(np.float32, order="C")
    for cosine in cosines:
        products = (products[:, None] * cosine).reshape(-1, len(weights))
    wavenumbers = np.linalg.norm(np.indices((_FREQUENCY_COUNT,) * len(axes)), axis=0).ravel()
    integrals = (products @ last_cosines.T).reshape(3, -1) / (2 ** len(axes) * (1 + wavenumbers))
    boxes = [box[:, axes] / half_extents for box in compute_marker_bounds(surface, frame).values()]
    return np.concatenate([centroid / half_extents, np.log(scales[axes]), *boxes, integrals], axis=None)


def compute_marker_bounds(surface: Surface, frame: SurfaceFrame) -> dict[str, np.ndarray]:
    """Return the bounding box [2, 3] of each input group; that of an empty group is the surface's corner."""
    points = {name: surface.markers[name].reshape(-1, 3) for name in frame.input_groups}
    return {name: compute_bounds(rows if len(rows) else surface.bounds[:1]) for name, rows in points.items()}


def fit_shape_modes(signatures: np.ndarray, faceting_error: float) -> ShapeModes:
    """Fit `signatures` [n, S]. `faceting_error` is the norm by which a finer tessellation changes one."""
    count = len(signatures)
    noise = faceting_error + _MIN_NOISE
    folds = np.array_split(np.arange(count), min(_FOLD_COUNT, count)) if count > 1 else []
    residuals = [
        _fit_modes(np.delete(signatures, fold, 0), noise).compute_residuals(signatures[fold])
        for fold in folds
    ]
    typical_residual = np.quantile(np.concatenate(residuals), 0.97) if residuals else 0
    max_residual = float((2 + 10 / count) * typical_residual + 2 * noise + _MIN_RESIDUAL)
    return replace(_fit_modes(signatures, noise), max_residual=max_residual)


def _fit_modes(signatures: np.ndarray, noise: float) -> ShapeModes:
    """Omit the principal components that others determine, as those of a curved family do."""
    count = len(signatures)
    mean = signatures.mean(0)
    centred = signatures - mean
    variances, vectors = np.linalg.eigh(centred @ centred.T / count)
    deviations = np.sqrt(np.maximum(variances[::-1], 0))
    coefficients = vectors[:, ::-1] * math.sqrt(count)
    kept: list[int] = []
    for index in np.flatnonzero(deviations > max(noise, _MIN_MODE_FRACTION * deviations[0])).tolist():
        terms = _select_terms(coefficients[:, kept])
        is_tested = terms.shape[1] > len(kept) + 1
        min_deviation = (_MIN_MODE_FRACTION if is_tested else _MIN_UNTESTED_MODE_FRACTION) * deviations[0]
        hat = terms @ np.linalg.pinv(terms, 1e-3)
        column = coefficients[:, index]
        errors = (column - hat @ column) / np.maximum(1 - hat.diagonal(), 1e-9)  # leave-one-out
        if min(errors.std(), 1) > max(_MIN_INDEPENDENT_FRACTION, min_deviation / deviations[index]):
            kept.append(index)
        if len(kept) == _MAX_MODES:
            break
    projection = (coefficients[:, kept] / np.square(deviations[kept])).T @ centred / count
    expansion = np.linalg.pinv(_select_terms(coefficients[:, kept]), 1e-3) @ centred
    return ShapeModes(mean, projection, expansion.astype(np.float32), math.inf)


def _select_terms(coefficients: np.ndarray) -> np.ndarray:
    """Return the quadratic terms if the shapes are enough to fit them, and otherwise the linear ones."""
    terms = _build_terms(coefficients)
    return terms if len(terms) >= 1.5 * terms.shape[1] else terms[:, : coefficients.shape[1] + 1]


def _build_terms(coefficients: np.ndarray) -> np.ndarray:
    """Return [n, T]: the constant, the linear and the quadratic terms of `coefficients` [n, M]."""
    extended = np.column_stack([np.ones(len(coefficients)), coefficients])
    first, second = np.triu_indices(extended.shape[1])
    return extended[:, first] * extended[:, second]
