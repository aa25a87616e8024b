"""Short vectors that are equal, within a tolerance, for cases that differ only by rounding or numbering."""

# S numbers in a fingerprint

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters, Variable, get_field_values
from gnocli.meshes.geometry.features import Geometry, map_to_nodes

# A fingerprint is [2, S]: its values, then their tolerances. Model files store them, so these constants are
# part of that format.
_WAVE_VECTORS = np.array([[2.1, -1.3, 5.3, -6.7], [1.1, 3.7, -4.1, 8.9], [-1.7, 2.3, 6.1, 4.3]], np.float32)
_PHASES = np.array([0.4, 1.1, 2.3, 2.9], np.float32)
_ROUNDING = 1e-5  # of a value written with six digits
_FIELD_TOLERANCE = 1e-4  # of a field's standard deviation
_MESH_TOLERANCE = 3e-5  # of a mesh's size


def compute_mesh_fingerprint(geometry: Geometry) -> np.ndarray:
    return _compute_basis(geometry)[1]


def compute_field_fingerprint(geometry: Geometry, values: np.ndarray) -> np.ndarray:
    """Return the moments of `values` [nodes, columns], with the columns mixed into one."""
    means = values.mean(0)
    weights = 1 + np.sin(1 + np.arange(values.shape[1])) / 2
    deviations = (values - means) @ weights
    std = np.sqrt(np.square(values - means).mean(0) @ np.square(weights))
    moments = [means @ weights, std, *(deviations @ _compute_basis(geometry)[0] / len(values))]
    tolerance = _FIELD_TOLERANCE * std + _ROUNDING * np.abs(means) @ weights
    return np.array([moments, np.full(len(moments), tolerance)])


def compute_input_fingerprint(case: LoadedCase, inputs: Iterable[Variable]) -> np.ndarray:
    """Cover the mesh, the input groups and the input fields."""
    geometry = case.geometry
    parts = [compute_mesh_fingerprint(geometry)]
    parts += [
        compute_field_fingerprint(geometry, member[:, None] * 1.0) for member in geometry.group_member.T
    ]
    parts += [_compute_variable_fingerprint(case, v, 0) for v in inputs if v.source != "table"]
    return np.hstack(parts)


def compute_output_fingerprint(case: LoadedCase, outputs: Iterable[Variable]) -> np.ndarray:
    """Cover the outputs at the last time."""
    return np.hstack([_compute_variable_fingerprint(case, variable, -1) for variable in outputs])


def compute_case_fingerprint(
    case: LoadedCase, inputs: Iterable[Variable], outputs: Iterable[Variable]
) -> np.ndarray:
    return np.hstack([compute_input_fingerprint(case, inputs), compute_output_fingerprint(case, outputs)])


def compute_parameter_fingerprint(parameters: Parameters) -> np.ndarray:
    columns = [
        (zlib.crc32(value.casefold().encode()), 0)
        if isinstance(value, str)
        else (value, _ROUNDING * abs(value))
        for _, value in sorted(parameters.items())
    ]
    return np.array(columns, float).reshape(-1, 2).T


def match_fingerprints(fingerprint: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return which of `others` [n, 2, S] are equal to `fingerprint`."""
    return (np.abs(others[:, 0] - fingerprint[0]) <= np.maximum(others[:, 1], fingerprint[1])).all(1)


def find_first_matches(fingerprints: Sequence[np.ndarray]) -> list[int]:
    """Return for each fingerprint the index of the first that equals it, which may be its own."""
    stacked = np.array(fingerprints)
    # Only neighbours along the most discriminating number can be equal.
    tolerances = stacked[:, 1].max(0)
    bins = np.sort(np.round(stacked[:, 0] / np.where(tolerances > 0, tolerances, 1)), axis=0)
    column = np.count_nonzero(np.diff(bins, axis=0), axis=0).argmax()
    keys = stacked[:, 0, column]
    order = keys.argsort(kind="stable")
    starts = keys[order].searchsorted(keys - tolerances[column], "left")
    stops = keys[order].searchsorted(keys + tolerances[column], "right")
    firsts = np.arange(len(stacked))
    for index in np.flatnonzero(stops - starts > 1):
        candidates = order[starts[index] : stops[index]]
        candidates = candidates[(candidates < index) & (firsts[candidates] == candidates)]
        firsts[index] = candidates[match_fingerprints(stacked[index], stacked[candidates])].min(initial=index)
    return firsts.tolist()


def _compute_variable_fingerprint(case: LoadedCase, variable: Variable, step: int) -> np.ndarray:
    case = case.select_part(variable.part)
    location, values = get_field_values(case.steps[step], variable)
    return compute_field_fingerprint(case.geometry, map_to_nodes(case.mesh, case.geometry, values, location))


@lru_cache(maxsize=1)  # cases often share a mesh
def _compute_basis(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Return a few smooth functions at the nodes, and the mesh's fingerprint."""
    columns = np.ascontiguousarray(geometry.positions.T)
    low = columns.min(1)
    extents = columns.max(1) - low
    size = extents.max()
    basis = np.cos(((geometry.positions - low) / size).astype(np.float32) @ _WAVE_VECTORS + _PHASES)
    values = [len(basis), *low, *extents, *(size * basis.mean(0, dtype=np.float64))]
    tolerance = _MESH_TOLERANCE * size + min(_ROUNDING * np.abs(low).max(), 30 * _MESH_TOLERANCE * size)
    return basis, np.array([values, [0] + [tolerance] * (len(values) - 1)])
