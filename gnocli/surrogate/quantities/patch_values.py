"""A cell field on the faces of a patch: the file's values, and a map to them from the adjacent cells."""

# F faces, T times, K components

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters, Variable, get_series_values
from gnocli.errors import InputError

_EXACT_RESIDUAL = 1e-4  # of the field's standard deviation; solvers write about six digits


@dataclass(frozen=True)
class PatchMap:
    """An affine map to the value on a face, which covers the usual boundary conditions.

    Its features are 1, the parameters, the adjacent cell's value and, for three components, that value's part
    along the face's normal. So it is exact for zero gradient, no slip, slip, symmetry and a fixed value that
    is linear in the parameters.
    """

    parameter_names: tuple[str, ...]
    coefficients: tuple[tuple[float, ...], ...]  # [features, K]

    def compute_face_values(
        self, cell_values: np.ndarray, normals: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        parameter_values = [float(parameters[name]) for name in self.parameter_names]
        return _build_features(cell_values, normals, parameter_values) @ np.array(self.coefficients)

    def check_consistency(self, variable: Variable, parameter_names: Sequence[str]) -> None:
        """Raise a ValueError if the map, as read from a file, does not fit the model."""
        component_count = variable.component_count
        shape = (
            1 + len(self.parameter_names) + component_count * (2 if component_count == 3 else 1),
            component_count,
        )
        is_valid = np.shape(self.coefficients) == shape and np.isfinite(self.coefficients).all()
        if not is_valid or not set(self.parameter_names) <= set(parameter_names):
            raise ValueError("its patch values do not fit its fields")


@dataclass(frozen=True, eq=False)
class PatchSample:
    """One field on one patch of one solved case."""

    cell_values: np.ndarray  # [F, T, K]
    face_values: np.ndarray  # [F, T, K]
    normals: np.ndarray  # [F, 3]
    parameters: Parameters


def read_patch_values(
    case: LoadedCase, patch_name: str, variable: Variable, times: Sequence[float]
) -> np.ndarray | None:
    """Return [F, T, K], or None if the file has no usable values of this field on the patch."""
    if not all(patch_name in step.patches for step in case.steps):
        return None
    steps = tuple(
        replace(step, point_fields={}, cell_fields=step.patches[patch_name].fields, patches={})
        for step in case.steps
    )
    try:
        return get_series_values(replace(case, steps=steps), variable, times)[1]
    except InputError:
        return None


def fit_patch_map(samples: Sequence[PatchSample], std: float) -> PatchMap | None:
    """Return the simplest map that is exact, or else the best; None if faces equal their cells."""
    if is_exact((sample.cell_values - sample.face_values for sample in samples), std):
        return None
    names = [
        name
        for name in samples[0].parameters
        if not any(isinstance(sample.parameters[name], str) for sample in samples)
    ]
    feature_blocks = [
        _build_features(
            sample.cell_values, sample.normals, [float(sample.parameters[name]) for name in names]
        )
        for sample in samples
    ]
    features = np.concatenate([block.reshape(-1, block.shape[2]) for block in feature_blocks])
    targets = np.concatenate(
        [sample.face_values.reshape(-1, sample.face_values.shape[2]) for sample in samples]
    )
    mean = features.mean(axis=0)
    # A column that varies only by rounding, such as the velocity across a plane flow, gets no coefficient.
    scale = np.maximum(features.std(axis=0), 1e-6 * np.abs(mean) + 1e-300)
    scale[1 + len(names) :] = scale[1 + len(names) :].max()
    standardized = (features - mean) / scale
    parameter_columns = np.arange(1, 1 + len(names))
    cell_columns = np.arange(1 + len(names), features.shape[1])
    for columns in (cell_columns[:0], parameter_columns, cell_columns, np.arange(1, features.shape[1])):
        coefficients = np.zeros((features.shape[1], targets.shape[1]))
        solution = np.linalg.lstsq(standardized[:, columns], targets - targets.mean(axis=0), rcond=1e-5)[0]
        coefficients[columns] = solution / scale[columns, None]
        coefficients[0] = targets.mean(axis=0) - mean @ coefficients
        if is_exact([features @ coefficients - targets], std):
            break
    return PatchMap(tuple(names), tuple(map(tuple, coefficients.tolist())))


def is_exact(residuals: Iterable[np.ndarray], std: float) -> bool:
    return all(np.abs(residual).max() <= _EXACT_RESIDUAL * std for residual in residuals)


def _build_features(
    cell_values: np.ndarray, normals: np.ndarray, parameter_values: Sequence[float]
) -> np.ndarray:
    columns = [
        np.broadcast_to([1.0, *parameter_values], (*cell_values.shape[:2], 1 + len(parameter_values))),
        cell_values,
    ]
    if cell_values.shape[2] == 3:
        columns.append(np.einsum("ftk,fk,fj->ftj", cell_values, normals, normals))
    return np.concatenate(columns, axis=2)
