"""Descriptors of a case: scalars for range checks, and vectors for nearest-neighbour checks.

All are integrals or extremes, so they do not depend on the order of the nodes, and hardly on their number.
"""

# N nodes, K components, W cosine modes

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.scaling import InputScaling
from gnocli.data.variables import Parameters, Variable, get_field_values, get_input_values
from gnocli.meshes.csr import CsrArray, label_components
from gnocli.meshes.geometry.features import Geometry, map_to_nodes
from gnocli.surrogate.rom.pod import build_parameter_vector

_MODES_PER_AXIS = {1: 12, 2: 6, 3: 4}  # by the number of axes
_CHUNK_SIZE = 65_536


@dataclass(frozen=True)
class ScalarDescriptor:
    subject: str
    value: float
    describe: Callable[[float, float], str]  # returns the reason, from the bounds of the training range
    tolerance: float  # absolute; of the logarithm if `is_logarithmic`
    is_logarithmic: bool = False


@dataclass(frozen=True, eq=False)
class VectorDescriptor:
    subject: str
    values: np.ndarray
    reason: str
    tolerance: float


type Descriptors = tuple[list[ScalarDescriptor], list[VectorDescriptor]]
type DescriptorSizes = tuple[int, list[int]]  # the number of scalars, and the length of each vector


def describe_case(case: LoadedCase, encoding: Encoding, parameters: Parameters) -> Descriptors:
    """Return the descriptors of a case. Model files depend on their order."""
    return _join_descriptors(
        [
            _describe_mesh(case.geometry, encoding.frame),
            describe_fields(case, encoding, parameters),
            describe_parameters(encoding, parameters),
        ]
    )


def describe_fields(case: LoadedCase, encoding: Encoding, parameters: Parameters) -> Descriptors:
    fields = tuple(
        (variable, scaling, parameters.get(variable.name))
        for variable, scaling in encoding.inputs
        if variable.source != "table"
    )
    return _describe_fields(case, encoding.frame, fields)


def describe_parameters(encoding: Encoding, parameters: Parameters) -> Descriptors:
    scalars = []
    vectors = []
    for variable, scaling in encoding.inputs:
        if variable.source == "table" and not scaling.categories:
            name = variable.name
            value = float(parameters[name])
            is_logarithmic = scaling.log_floor is not None
            tolerance = 1e-6 * abs(scaling.scaler.mean[0]) * (not scaling.scaler.std[0])
            describe = partial(describe_outlier, name, value)
            scalars.append(ScalarDescriptor(f"parameter {name}", value, describe, tolerance))
            if is_logarithmic:  # a twentieth of the range 1 to 1,000 would reach below zero
                scalars.append(ScalarDescriptor(f"parameter {name}", value, describe, 0, True))
    if encoding.parameter_names:
        parameter_vector = build_parameter_vector(encoding, parameters).astype(np.float32)
        vectors.append(
            VectorDescriptor(
                "parameter", parameter_vector, "no training case has parameters near these", 0.25
            )
        )
    return scalars, vectors


def describe_box(
    bounds: np.ndarray, axes: Sequence[int], position_tolerance: float
) -> list[ScalarDescriptor]:
    """Return the size, then the extent and the middle along each of `axes`, of `bounds` [2, len(axes)]."""
    size = float(np.ptp(bounds, axis=0).max())
    scalars = [ScalarDescriptor("shape", size, partial(_describe_size_outlier, size), 0.01, True)]
    for axis, (start, end) in zip(axes, bounds.T.tolist(), strict=True):
        scalars.append(build_shape_scalar(f"its extent along {'xyz'[axis]}", end - start, 0.01, True))
        scalars.append(
            build_shape_scalar(f"its middle in {'xyz'[axis]}", (start + end) / 2, position_tolerance)
        )
    return scalars


def build_shape_scalar(
    label: str, value: float, tolerance: float, is_logarithmic: bool = False
) -> ScalarDescriptor:
    return ScalarDescriptor(
        "shape", value, partial(describe_outlier, label, value), tolerance, is_logarithmic
    )


def count_descriptors(encoding: Encoding) -> DescriptorSizes:
    """Return the sizes of the result of `describe_case`."""
    axes = len(encoding.frame.axes)
    fields, parameters = count_input_descriptors(encoding)
    vector_lengths = [_MODES_PER_AXIS[axes] ** axes] * 2 + fields[1] + parameters[1]
    return 4 + 2 * axes + fields[0] + parameters[0], vector_lengths


def count_input_descriptors(encoding: Encoding) -> tuple[DescriptorSizes, DescriptorSizes]:
    """Return the sizes of the results of `describe_fields` and of `describe_parameters`."""
    axes = len(encoding.frame.axes)
    field_scalar_count = 0
    field_lengths = []
    parameter_scalar_count = 0
    parameter_width = 0
    for variable, scaling in encoding.inputs:
        if variable.source == "table":
            parameter_scalar_count += 0 if scaling.categories else scaling.width
            parameter_width += scaling.width
        else:
            field_scalar_count += 0 if scaling.categories else 2 * variable.component_count
            field_lengths.append(_MODES_PER_AXIS[axes] ** axes * scaling.width)
    parameter_lengths = [parameter_width] * bool(parameter_width)
    return (field_scalar_count, field_lengths), (parameter_scalar_count, parameter_lengths)


def estimate_neighbour_radius(references: np.ndarray) -> float:
    """Return the 97th percentile of the nearest-neighbour distances in `references` [n, S], with a margin."""
    if len(references) < 2:
        return 0.0
    centred = references - references.mean(0, dtype=np.float64)
    squares = np.square(centred).sum(1)
    squared_distances = (
        squares[:, None] + squares - 2 * centred @ centred.T + np.diag(np.full(len(references), np.inf))
    )
    return float((1.25 + 3 / len(references)) * np.sqrt(max(np.quantile(squared_distances.min(1), 0.97), 0)))


def _join_descriptors(parts: Sequence[Descriptors]) -> Descriptors:
    return [scalar for part in parts for scalar in part[0]], [vector for part in parts for vector in part[1]]


@lru_cache(maxsize=1)  # cases often share a mesh
def _describe_mesh(geometry: Geometry, frame: CoordinateFrame) -> Descriptors:
    columns = np.ascontiguousarray(geometry.positions.T)[list(frame.axes)]
    measure = float(geometry.weights.sum())
    spacing = (measure / len(geometry.weights)) ** (1 / max(geometry.dim, 1))
    scalars = describe_box(np.array([columns.min(1), columns.max(1)]), frame.axes, 0.02 * frame.half_size)
    scalars.append(
        build_shape_scalar(f"its {('size', 'length', 'area', 'volume')[geometry.dim]}", measure, 0.01, True)
    )
    scalars.append(build_shape_scalar("its number of separate boundaries", _count_boundaries(geometry), 0.5))
    scalars.append(
        ScalarDescriptor("shape", spacing, partial(_describe_spacing_outlier, spacing), math.log(1.5), True)
    )

    # A small hole barely changes where the material is, but it changes the distance to the boundary widely.
    boundary_distance = geometry.distance / frame.half_size
    volume_moments, distance_moments = _compute_moments(
        geometry, frame, np.column_stack([np.ones_like(boundary_distance), boundary_distance])
    ).T
    reason = "its shape is unlike that of any training mesh"
    tolerance = 0.02 * float(np.linalg.norm(distance_moments)) + 1e-6
    return scalars, [
        VectorDescriptor("shape", volume_moments, reason, 0.02),
        VectorDescriptor("shape", distance_moments, reason, tolerance),
    ]


@lru_cache(maxsize=1)  # the rows of a design study share their fields
def _describe_fields(
    case: LoadedCase,
    frame: CoordinateFrame,
    fields: tuple[tuple[Variable, InputScaling, float | str | None], ...],
) -> Descriptors:
    return _join_descriptors([_describe_field(case, frame, *field) for field in fields])


def _describe_field(
    case: LoadedCase,
    frame: CoordinateFrame,
    variable: Variable,
    scaling: InputScaling,
    parameter_value: float | str | None,
) -> Descriptors:
    name = variable.name
    geometry = case.geometry
    values = get_input_values(case, variable, {} if parameter_value is None else {name: parameter_value})
    scaled = scaling.encode_values(values)
    if parameter_value is None:
        scaled = map_to_nodes(case.mesh, geometry, scaled, get_field_values(case.mesh, variable)[0])
    scaled = np.broadcast_to(scaled, (len(geometry.weights), scaling.width))
    subject = f"field {name}:"
    scalars = []
    for index, column in enumerate(() if scaling.categories else values.T):
        label = f"{name}[{index}]" if variable.component_count > 1 else name
        tolerance = 0.1 * scaling.scaler.std[index] or 1e-6 * abs(scaling.scaler.mean[index])
        for extreme, value in (("largest", float(column.max())), ("smallest", float(column.min()))):
            scalars.append(
                ScalarDescriptor(
                    subject, value, partial(describe_outlier, f"the {extreme} {label}", value), tolerance
                )
            )
    moments = _compute_moments(geometry, frame, scaled).ravel()
    return scalars, [
        VectorDescriptor(subject, moments, f"the field {name} is unlike that of any training case", 0.05)
    ]


def _count_boundaries(geometry: Geometry) -> int:
    """Count the connected components of the boundary: one for a plate, and one more for each hole."""
    facets = CsrArray(geometry.facet_offsets, geometry.facet_points)
    return len(np.unique(label_components(facets, len(geometry.point_offsets))[facets.indices]))


def _compute_moments(geometry: Geometry, frame: CoordinateFrame, values: np.ndarray) -> np.ndarray:
    """Return [W, K]: the integrals of values [N, K] times the lowest cosine modes of the frame's box."""
    angles = (np.pi / 2 * (frame.normalise_positions(geometry) + 1)).T.astype(np.float32)
    weighted = (values * (geometry.weights / frame.measure)[:, None]).astype(np.float32)
    frequencies = np.arange(_MODES_PER_AXIS[len(angles)], dtype=np.float32)[:, None]

    def integrate_chunk(part: slice) -> np.ndarray:
        modes, *others = np.cos(frequencies * angles[:, None, part])
        for other in others:
            modes = (modes[:, None] * other).reshape(-1, other.shape[1])
        return modes @ weighted[part]

    return np.sum(
        [integrate_chunk(slice(start, start + _CHUNK_SIZE)) for start in range(0, len(values), _CHUNK_SIZE)],
        axis=0,
    )


def describe_outlier(label: str, value: float, low: float, high: float) -> str:
    if f"{low:g}" == f"{high:g}":
        return f"{label} is {value:g}, where every training case has {low:g}"
    return f"{label} {value:g} is outside {low:g} to {high:g}"


def _describe_size_outlier(size: float, low: float, high: float) -> str:
    ratio, comparison = (size / high, "larger") if size > high else (low / max(size, 1e-300), "smaller")
    hint = ": other units?" if ratio > 2.5 else ""
    return f"{float(f'{ratio:.3g}'):,g} times {comparison} than any training mesh{hint}"


def _describe_spacing_outlier(spacing: float, low: float, high: float) -> str:
    ratio, comparison = (spacing / high, "coarser") if spacing > high else (low / spacing, "finer")
    return f"its mesh is {ratio:.2g} times {comparison} than any training mesh"
