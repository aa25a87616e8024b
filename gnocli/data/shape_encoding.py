"""The fitted statistics of a model that reads a design's surface. A model file stores them."""

# N points, d coordinates, G features

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.data.scaling import StandardScaler
from gnocli.data.scaling_laws import ScalingLaw
from gnocli.data.shape_features import (
    Resolution,
    ShapeFeatures,
    count_features,
    list_extent_axes,
    measure_extents,
)
from gnocli.data.variables import Parameters
from gnocli.meshes.geometry.bvh import NearestResult
from gnocli.meshes.surfaces.extraction import extract_surface
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

SENDER_COUNTS = {1: 1024, 2: 4096}  # in a prediction, by the surface's dimension; a step reads a subset


@dataclass(frozen=True)
class ShapeEncoding:
    frame: SurfaceFrame
    resolution: Resolution
    surface_parts: tuple[str, ...]  # the parts that lie on the surface; "" is the main mesh, as of a shell
    feature_scaler: StandardScaler
    extent_scaler: StandardScaler  # of the logarithms of the surface's extents, which are inputs
    outputs: tuple[tuple[ScalingLaw, StandardScaler], ...]  # each scaler is of the values over their law
    patch_names: tuple[str, ...]  # of the training meshes, on the geometry or not

    def is_consistent(self, output_widths: Sequence[int], parameter_names: Sequence[str]) -> bool:
        frame = self.frame
        scalers = [self.feature_scaler, self.extent_scaler, *(scaler for _, scaler in self.outputs)]
        widths = [count_features(frame), len(list_extent_axes(frame)), *output_widths]
        terms = [term for law, _ in self.outputs for term in law.terms]
        numbers = [*frame.mean_normal, frame.thickness, *(value for term in terms for value in term[1:])]
        numbers += [value for scaler in scalers for value in (*scaler.mean, *scaler.std)]
        numbers += [value for law, _ in self.outputs for value in law.offsets]
        factor_names = {*parameter_names, *map(_name_extent, list_extent_axes(frame))}
        return bool(
            list(frame.axes) == sorted({0, 1, 2} & set(frame.axes))
            and 1 <= frame.dim <= len(frame.axes)
            and frame.dim in SENDER_COUNTS
            and np.shape([frame.bounds, frame.domain_bounds]) == (2, 2, 3)
            and np.isfinite([frame.bounds, frame.domain_bounds]).all()
            and len(frame.mean_normal) == 3
            and np.isfinite(numbers).all()
            and 0 < frame.length < np.inf
            and 0 <= self.resolution.distance_floor < self.resolution.min_distance < np.inf
            and 0 < self.resolution.window_radius < 1
            and [(len(scaler.mean), len(scaler.std)) for scaler in scalers] == [(w, w) for w in widths]
            and [len(law.offsets) for law, _ in self.outputs] == list(output_widths)
            and all(name in factor_names and reference for name, reference, _ in terms)
        )


class EncodedShape:
    """One surface as the network reads it. The rows of a design study share it."""

    def __init__(self, surface: Surface, encoding: ShapeEncoding) -> None:
        self.surface = surface
        self.encoding = encoding
        self.features = ShapeFeatures(surface, encoding.frame, encoding.resolution)

    @classmethod
    def from_case(cls, case: LoadedCase, encoding: ShapeEncoding) -> "EncodedShape":
        return cls(extract_case_surface(case, encoding.frame), encoding)

    @cached_property
    def senders(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The senders' points [S, 3], their encoding [S, d + G] and their weights"""
        points, normals, weights = self.features.sample_senders(SENDER_COUNTS[self.surface.dim])
        return points, self.encode_points(points, normals), weights.astype(np.float32)

    @cached_property
    def extent_inputs(self) -> np.ndarray:
        """[1, extents]"""
        extents = measure_extents(self.surface, self.encoding.frame)
        return self.encoding.extent_scaler.scale_values(np.log(extents)[None])

    def encode_points(
        self, points: np.ndarray, normals: np.ndarray | None = None, nearest: NearestResult | None = None
    ) -> np.ndarray:
        """Return [N, d + G] in float32. With `normals`, the points are on the surface."""
        rows = self.features.compute_features(points, normals, nearest)
        scaler = self.encoding.feature_scaler
        std = np.array(scaler.std, np.float32)
        features = rows[:, -len(std) :]
        features -= np.array(scaler.mean, np.float32)
        features /= np.where(std > 0, std, np.inf)
        return rows

    def encode_nodes(self, positions: np.ndarray, part: str) -> np.ndarray:
        """Encode nodes of a solver's mesh, or of its part `part`."""
        return self.encode_points(
            *locate_nodes(self.features, positions, part in self.encoding.surface_parts)
        )


def extract_case_surface(case: LoadedCase, frame: SurfaceFrame) -> Surface:
    return extract_surface(case.mesh, case.geometry, frame.geometry_groups, frame.input_groups)


def locate_nodes(
    features: ShapeFeatures, positions: np.ndarray, is_on_surface: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the nodes in the plane of a plane problem or, with their normals, projected onto the surface."""
    frame = features.frame
    points = np.where(np.isin(range(3), frame.axes), positions, features.surface.bounds[0])
    if not is_on_surface:
        return points, None
    values = features.find_nearest(points).values
    return np.ascontiguousarray(values[:, :3]), np.ascontiguousarray(values[:, 3:])


def collect_factors(surface: Surface, frame: SurfaceFrame, parameters: Parameters) -> Mapping[str, float]:
    """Return what a scaling law may depend on: the numeric parameters and the surface's extents."""
    extents = dict(
        zip(map(_name_extent, list_extent_axes(frame)), measure_extents(surface, frame).tolist(), strict=True)
    )
    return extents | {name: value for name, value in parameters.items() if not isinstance(value, str)}


def _name_extent(axis: int) -> str:
    """Model files store this name."""
    return f"(extent along {'xyz'[axis]})"
