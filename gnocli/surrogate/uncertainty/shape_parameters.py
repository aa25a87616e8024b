"""Parameters that a mesh determines, found by sparse cross-validated regression on its shape features."""

# n distinct meshes, F features

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

_MAX_TERMS = 8
_MAX_ERROR = 0.04  # cross-validated, over the parameter's standard deviation
_EXACT_ERROR = 1e-5  # below which fits count as equal, so that the simplest feature wins
_FALSE_DISCOVERY_RATE = 0.01
_MAX_MESHES = 512
_MIN_TWO_LEVEL_MESHES = 12  # with fewer, a feature may split the meshes as the parameter does by chance
_RESTARTS = 8  # of the greedy selection, from different first terms
_EXTRAPOLATION = 0.3  # of a feature's training range, beyond which the regression is not trusted
_COLLINEAR = 0.98  # the correlation from which two parameters are indistinguishable

type Fit = tuple[list[tuple[int, ...]], np.ndarray]  # terms as feature indices, and their design matrix


@dataclass(frozen=True)
class ShapeParameter:
    """value = intercept + Σ coefficient × Π features of the term, each feature scaled to -1 to 1."""

    name: str
    feature_ranges: dict[str, tuple[float, float]]
    terms: tuple[tuple[str, ...], ...]
    coefficients: tuple[float, ...]  # the intercept first
    tolerance: float
    value_range: float
    has_two_levels: bool  # the regression is then invalid between the two values

    def is_valid(self) -> bool:
        numbers = [*self.coefficients, self.tolerance, self.value_range]
        return (
            len(self.coefficients) == len(self.terms) + 1
            and all(name in self.feature_ranges for term in self.terms for name in term)
            and all(-math.inf < low < high < math.inf for low, high in self.feature_ranges.values())
            and all(map(math.isfinite, numbers))
        )

    def infer_value(self, features: Mapping[str, float]) -> float | None:
        """Return None if a feature is missing, or too far outside its training range."""
        scaled = {
            name: (2 * features.get(name, math.inf) - low - high) / (high - low)
            for name, (low, high) in self.feature_ranges.items()
        }
        if any(abs(value) > 1 + 2 * _EXTRAPOLATION for value in scaled.values()):
            return None
        if self.has_two_levels and any(abs(abs(value) - 1) > 0.02 for value in scaled.values()):
            return None
        products = [1.0, *(math.prod(scaled[name] for name in term) for term in self.terms)]
        return math.sumprod(self.coefficients, products)


def fit_shape_parameters(
    features: Sequence[Mapping[str, float]], mesh_indices: np.ndarray, columns: Mapping[str, np.ndarray]
) -> tuple[ShapeParameter, ...]:
    """`features` has an entry for each distinct mesh; `mesh_indices` and `columns` have one for each case."""
    names = [name for name in features[0] if all(name in mesh_features for mesh_features in features)]
    matrix = np.array([[mesh_features[name] for name in names] for mesh_features in features])
    is_varying = np.ptp(matrix, axis=0) > 1e-4 * np.abs(matrix).max(0) + 1e-9 * np.median(np.abs(matrix))
    names = [name for name, varies in zip(names, is_varying, strict=True) if varies]
    matrix = matrix[:, is_varying]
    rows = np.random.default_rng(0).permutation(len(features))[:_MAX_MESHES]
    parameters = []
    for name, column in columns.items():
        values = np.empty(len(features))
        values[mesh_indices] = column
        if not names or len(np.unique(values[rows])) < (3 if len(rows) < _MIN_TWO_LEVEL_MESHES else 2):
            continue
        if (values[mesh_indices] != column).any():
            continue  # two values on one mesh prove that the mesh does not determine the parameter
        others = (other for key, other in columns.items() if key != name and np.ptp(other))
        is_confounded = any(abs(np.corrcoef(column, other)[0, 1]) > _COLLINEAR for other in others)
        if is_confounded and not _equals_dimension(matrix, values):
            continue
        if parameter := _fit_parameter(name, names, matrix[rows], values[rows]):
            parameters.append(parameter)
    return tuple(parameters)


def _equals_dimension(matrix: np.ndarray, values: np.ndarray) -> bool:
    """Whether the values are a feature itself, or half or twice one, as a radius is half an extent."""
    errors = (np.abs(factor * matrix - values[:, None]).max(0).min() for factor in (0.5, 1, 2))
    return bool(min(errors) < 0.01 * np.ptp(values))


def _fit_parameter(
    name: str, feature_names: Sequence[str], matrix: np.ndarray, values: np.ndarray
) -> ShapeParameter | None:
    low = matrix.min(0)
    high = matrix.max(0)
    scaled = (2 * matrix - low - high) / np.where(high > low, high - low, np.inf)
    has_two_levels = len(np.unique(values)) == 2
    fits = []
    for terms, design in _list_candidate_fits(scaled, values, 1 if has_two_levels else _MAX_TERMS):
        # The best of all sets of k terms fits by chance, this many times better than it would generalise.
        trial_count = math.comb(len(feature_names) + len(terms), len(terms)) / _FALSE_DISCOVERY_RATE
        selection_bias = trial_count ** (1 / (len(values) - len(terms) - 1))
        errors = _cross_validate(design, values, np.arange(len(values)) if has_two_levels else values)
        error = selection_bias * max(math.sqrt(np.mean(np.square(errors))) / values.std(), _EXACT_ERROR)
        fits.append((error, terms, design, np.abs(errors).max()))
        if error < _MAX_ERROR / 10:  # further terms would only fit the discretisation error
            break
    if not fits:
        return None
    error, terms, design, largest_error = min(fits, key=lambda fit: fit[0])
    if not error < _MAX_ERROR:
        return None
    return ShapeParameter(
        name,
        {feature_names[index]: (float(low[index]), float(high[index])) for term in terms for index in term},
        tuple(tuple(feature_names[index] for index in term) for term in terms),
        tuple(np.linalg.lstsq(design, values)[0].tolist()),
        float(max(10 * error * values.std(), 3 * largest_error, 0.02 * np.ptp(values))),
        float(np.ptp(values)),
        has_two_levels,
    )


def _list_candidate_fits(scaled: np.ndarray, values: np.ndarray, max_terms: int) -> Iterator[Fit]:
    """Yield, for each number of terms, the best fit of several greedy selections."""
    centred = scaled - scaled.mean(0)
    explained = np.square(values @ centred) / np.maximum(np.square(centred).sum(0), 1e-12)
    errors = np.maximum(1 - explained / (len(values) * values.var()), _EXACT_ERROR**2)
    # Errors within about 10% of each other count as equal, so that the simplest feature comes first.
    first_features = np.argsort(np.round(10 * np.log(errors)), kind="stable")[:_RESTARTS]
    selections = [_select_terms(scaled, values, int(index)) for index in first_features]
    for fits in islice(zip(*selections, strict=False), min(max_terms, len(values) - 2)):
        yield (
            fits[0]
            if len(fits[0][0]) == 1
            else min(fits, key=lambda fit: np.linalg.lstsq(fit[1], values)[1].sum())
        )


def _select_terms(scaled: np.ndarray, values: np.ndarray, first_feature: int) -> Iterator[Fit]:
    """Yield growing lists of terms, with their design matrix, by orthogonal least squares.

    A term is a feature, or the product of a selected term and a selected feature.
    """
    candidates: list[tuple[int, ...]] = [(index,) for index in range(scaled.shape[1])]
    columns = scaled
    terms: list[tuple[int, ...]] = []
    design = np.ones((len(values), 1))
    best = first_feature
    while True:
        terms = [*terms, candidates[best]]
        design = np.column_stack([design, columns[:, best]])
        yield terms, design
        products = [candidates[best] + term for term in terms if len(candidates[best] + term) <= 3]
        candidates += products
        columns = np.column_stack([columns, *(scaled[:, product].prod(1) for product in products)])
        basis = np.linalg.qr(design).Q
        remainders = columns - basis @ (basis.T @ columns)
        norms = np.square(remainders).sum(0)
        gains = np.square(values @ remainders) / np.where(norms > 1e-8 * len(values), norms, np.inf)
        if not gains.any():
            return
        best = int(gains.argmax())


def _cross_validate(design: np.ndarray, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the errors with each fold left out. Folds by value keep a grid from validating itself."""
    errors = np.empty(len(values))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        coefficients = np.linalg.lstsq(design[~is_held_out], values[~is_held_out])[0]
        errors[is_held_out] = design[is_held_out] @ coefficients - values[is_held_out]
    return errors
