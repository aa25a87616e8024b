"""The stored form of a `ShapeEncoding`."""

from typing import Any

from gnocli.data.scaling_laws import ScalingLaw
from gnocli.data.shape_encoding import ShapeEncoding
from gnocli.data.shape_features import Resolution
from gnocli.meshes.surfaces.surface import DomainSide, SurfaceFrame
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.serialization.scaler_schema import deserialize_scaler, serialize_scaler


def serialize_shape_encoding(shape: ShapeEncoding) -> dict[str, Any]:
    return {
        "frame": _serialize_frame(shape.frame),
        "min_distance": shape.resolution.min_distance,
        "distance_floor": shape.resolution.distance_floor,
        "window_radius": shape.resolution.window_radius,
        "surface_parts": shape.surface_parts,
        "patch_names": shape.patch_names,
        "features": serialize_scaler(shape.feature_scaler),
        "extents": serialize_scaler(shape.extent_scaler),
        "outputs": [
            ({"terms": law.terms, "offsets": law.offsets}, serialize_scaler(scaler))
            for law, scaler in shape.outputs
        ],
    }


def deserialize_shape_encoding(content: Any) -> ShapeEncoding:
    with StoredObject(content) as stored:
        return ShapeEncoding(
            frame=_deserialize_frame(stored.read("frame")),
            resolution=Resolution(
                min_distance=stored.read("min_distance", float),
                distance_floor=stored.read("distance_floor", float),
                window_radius=stored.read("window_radius", float),
            ),
            surface_parts=stored.read("surface_parts", tuple[str, ...]),
            patch_names=stored.read("patch_names", tuple[str, ...]),
            feature_scaler=deserialize_scaler(stored.read("features")),
            extent_scaler=deserialize_scaler(stored.read("extents")),
            outputs=tuple(
                (_deserialize_law(law), deserialize_scaler(scaler))
                for law, scaler in stored.read("outputs", list[tuple[Any, Any]])
            ),
        )


def _serialize_frame(frame: SurfaceFrame) -> dict[str, Any]:
    return {
        "geometry_groups": frame.geometry_groups,
        "input_groups": frame.input_groups,
        "dim": frame.dim,
        "axes": frame.axes,
        "side": frame.side,
        "bounds": frame.bounds,
        "domain_bounds": frame.domain_bounds,
        "length": frame.length,
        "thickness": frame.thickness,
        "mean_normal": frame.mean_normal,
    }


def _deserialize_frame(content: Any) -> SurfaceFrame:
    with StoredObject(content) as stored:
        return SurfaceFrame(
            geometry_groups=stored.read("geometry_groups", tuple[str, ...]),
            input_groups=stored.read("input_groups", tuple[str, ...]),
            dim=stored.read("dim", int),
            axes=stored.read("axes", tuple[int, ...]),
            side=stored.read("side", DomainSide),
            bounds=stored.read("bounds", tuple[tuple[float, ...], ...]),
            domain_bounds=stored.read("domain_bounds", tuple[tuple[float, ...], ...]),
            length=stored.read("length", float),
            thickness=stored.read("thickness", float),
            mean_normal=stored.read("mean_normal", tuple[float, ...]),
        )


def _deserialize_law(content: Any) -> ScalingLaw:
    with StoredObject(content) as stored:
        return ScalingLaw(
            terms=stored.read("terms", tuple[tuple[str, float, float], ...]),
            offsets=stored.read("offsets", tuple[float, ...]),
        )
