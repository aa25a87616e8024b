"""The stored form of a ShapeReference. Arrays stay in it until `extract_arrays` moves them."""

from typing import Any

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.uncertainty.descriptor_reference import DescriptorReference
from gnocli.surrogate.uncertainty.local_features import LocalBounds
from gnocli.surrogate.uncertainty.shape_modes import ShapeModes
from gnocli.surrogate.uncertainty.shape_parameters import ShapeParameter
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference


def serialize_shape_reference(reference: ShapeReference) -> dict[str, Any]:
    return {
        "mean_signature": reference.modes.mean,
        "projection": reference.modes.projection,
        "expansion": reference.modes.expansion,
        "max_residual": reference.modes.max_residual,
        "shape_ranges": _serialize_descriptor_reference(reference.shape_ranges),
        "field_ranges": _serialize_descriptor_reference(reference.field_ranges),
        "parameter_ranges": _serialize_descriptor_reference(reference.parameter_ranges),
        "topology_ranges": reference.topology_ranges,
        "local_maxima": reference.local_bounds.maxima,
        "local_margins": reference.local_bounds.margins,
        "shape_parameters": list(map(serialize_shape_parameter, reference.shape_parameters)),
    }


def deserialize_shape_reference(content: Any, frame: SurfaceFrame, encoding: Encoding) -> ShapeReference:
    """A model file stores `frame` and `encoding` once, outside `content`."""
    with StoredObject(content) as stored:
        return ShapeReference(
            frame=frame,
            encoding=encoding,
            modes=ShapeModes(
                mean=stored.read("mean_signature", np.ndarray),
                projection=stored.read("projection", np.ndarray),
                expansion=stored.read("expansion", np.ndarray),
                max_residual=stored.read("max_residual", float),
            ),
            shape_ranges=_deserialize_descriptor_reference(stored.read("shape_ranges")),
            field_ranges=_deserialize_descriptor_reference(stored.read("field_ranges")),
            parameter_ranges=_deserialize_descriptor_reference(stored.read("parameter_ranges")),
            topology_ranges=stored.read("topology_ranges", tuple[tuple[int, int], ...]),
            local_bounds=LocalBounds(
                maxima=stored.read("local_maxima", np.ndarray),
                margins=stored.read("local_margins", tuple[float, ...]),
            ),
            shape_parameters=tuple(map(deserialize_shape_parameter, stored.read("shape_parameters", list))),
        )


def _serialize_descriptor_reference(reference: DescriptorReference) -> dict[str, Any]:
    return {
        "lower_bounds": reference.lower_bounds,
        "upper_bounds": reference.upper_bounds,
        "margin": reference.margin,
        "reference_vectors": reference.reference_vectors,
        "neighbour_radii": reference.neighbour_radii,
    }


def _deserialize_descriptor_reference(content: Any) -> DescriptorReference:
    with StoredObject(content) as stored:
        return DescriptorReference(
            lower_bounds=stored.read("lower_bounds", tuple[float, ...]),
            upper_bounds=stored.read("upper_bounds", tuple[float, ...]),
            margin=stored.read("margin", float),
            reference_vectors=stored.read("reference_vectors", tuple[np.ndarray, ...]),
            neighbour_radii=stored.read("neighbour_radii", tuple[float, ...]),
        )


def serialize_shape_parameter(parameter: ShapeParameter) -> dict[str, Any]:
    return {
        "name": parameter.name,
        "feature_ranges": parameter.feature_ranges,
        "terms": parameter.terms,
        "coefficients": parameter.coefficients,
        "tolerance": parameter.tolerance,
        "value_range": parameter.value_range,
        "has_two_levels": parameter.has_two_levels,
    }


def deserialize_shape_parameter(content: Any) -> ShapeParameter:
    with StoredObject(content) as stored:
        return ShapeParameter(
            name=stored.read("name", str),
            feature_ranges=stored.read("feature_ranges", dict[str, tuple[float, float]]),
            terms=stored.read("terms", tuple[tuple[str, ...], ...]),
            coefficients=stored.read("coefficients", tuple[float, ...]),
            tolerance=stored.read("tolerance", float),
            value_range=stored.read("value_range", float),
            has_two_levels=stored.read("has_two_levels", bool),
        )
