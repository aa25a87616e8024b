"""Named scalars that respond to a mesh's small features, its resolution and the position of its groups.

None depends on the order of the nodes. The names are stored in model files, and appear in messages.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.loading import LoadedCase
from gnocli.errors import match_name
from gnocli.meshes.geometry.features import Geometry
from gnocli.surrogate.uncertainty.outline import Outline

Subject = Literal["resolution", "shape", "group"]
_MEAN_SPACING_TOLERANCE = math.log(1.04)  # at 1.1 times finer, the coverage on plates is down by 0.04
_SPACING_TOLERANCE = math.log(1.15)
_ROUNDING_ANGLE = 2e-3  # radians that rounded coordinates may turn a flat boundary by
_SHARP_ANGLE = 0.6  # radians
_RANK_BANDS = {"finest": (0.0, 0.1), "median": (0.3, 0.7), "coarsest": (0.9, 1.0)}


@dataclass(frozen=True)
class Descriptor:
    subject: Subject
    name: str
    value: float
    tolerance: float  # absolute; of the logarithm if `is_logarithmic`
    is_logarithmic: bool = False  # `value` is then the logarithm of the named measure


def compute_descriptors(
    case: LoadedCase, outline: Outline, frame: CoordinateFrame, group_names: Sequence[str]
) -> list[Descriptor]:
    return [
        *_describe_resolution(case.geometry, outline, frame),
        *_describe_shape(case, outline, frame),
        *_describe_groups(case, outline, frame, group_names),
    ]


def compute_group_bounds(case: LoadedCase, group_names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the bounding box [2, 3] of each of these groups that the case has."""
    mesh = case.mesh
    bounds = {}
    for name in group_names:
        if (key := match_name(name, mesh.groups)) is not None and len(mesh.groups[key]):
            bounds[name] = compute_bounds(mesh.points.take(mesh.groups[key], axis=0, mode="clip"))
    return bounds


def compute_bounds(points: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(points.T, np.float64)  # reductions along rows are several times faster
    return np.array([columns.min(1), columns.max(1)])


def _describe_resolution(
    geometry: Geometry, outline: Outline, frame: CoordinateFrame
) -> Iterator[Descriptor]:
    dim = max(geometry.dim, 1)
    spacing = (geometry.weights.sum() / len(geometry.weights)) ** (1 / dim)
    yield Descriptor("resolution", "mean node spacing", math.log(spacing), _MEAN_SPACING_TOLERANCE, True)
    yield from _describe_bands("node spacing", geometry.weights, 1 / dim)
    if outline.is_boundary and dim > 1:
        yield from _describe_bands("boundary face size", outline.measures, 1 / (dim - 1))
        interior = geometry.distance[geometry.distance > 1e-9 * frame.half_size]
        if len(interior):
            # The nodes nearest to the boundary, as many as a quarter of its vertices, lie in the first layer.
            count = min(len(outline.points) // 4 + 1, len(interior))
            height = np.log(np.partition(interior, count - 1)[:count]).mean()
            yield Descriptor("resolution", "first layer's height", height, _SPACING_TOLERANCE, True)
    # Two meshes with equal spacings still differ if they are refined in different regions.
    for axis in frame.axes:
        coordinates = np.ascontiguousarray(geometry.positions[:, axis])
        extent = np.ptp(coordinates) or 1.0
        coordinates = (coordinates - coordinates @ geometry.weights / geometry.weights.sum()) / extent
        squares = np.square(coordinates)
        excess = math.sqrt(squares.mean()) - math.sqrt(squares @ geometry.weights / geometry.weights.sum())
        yield Descriptor("resolution", f"node density's offset in {'xyz'[axis]}", coordinates.mean(), 0.03)
        yield Descriptor("resolution", f"node density's excess width in {'xyz'[axis]}", excess, 0.03)


def _describe_bands(name: str, measures: np.ndarray, exponent: float) -> Iterator[Descriptor]:
    """Average over bands of rank, since a quantile jumps where a structured mesh has few distinct sizes."""
    logarithms = np.log(np.sort(measures[measures > 0])) * exponent
    for band, (start, stop) in _RANK_BANDS.items():
        selected = logarithms[int(start * len(logarithms)) : math.ceil(stop * len(logarithms))]
        if len(selected):
            yield Descriptor("resolution", f"{band} {name}", selected.mean(), _SPACING_TOLERANCE, True)


def _describe_shape(case: LoadedCase, outline: Outline, frame: CoordinateFrame) -> Iterator[Descriptor]:
    geometry = case.geometry
    if outline.is_boundary and geometry.dim > 1:
        if geometry.dim == 3:  # V - E + F, where two faces share each edge; a bore lowers it by 2
            euler_characteristic = (
                len(outline.points) - len(outline.elements.indices) / 2 + len(outline.measures)
            )
            yield Descriptor(
                "shape", "boundary's Euler characteristic (2 less for each bore)", euler_characteristic, 1
            )
        angles = outline.compute_corner_angles(geometry.dim)
        for name, threshold in (("sharp corners", _SHARP_ANGLE), ("corners and bends", _ROUNDING_ANGLE)):
            total = math.degrees(np.maximum(angles - threshold, 0).sum())
            yield Descriptor("shape", f"total angle of {name}", total, 30 + 0.02 * total)
        measure = math.log(outline.measures.sum())
        yield Descriptor("shape", f"boundary's {('length', 'area')[geometry.dim - 2]}", measure, 0.02, True)
    # A curvature below that of the mesh's bounding sphere counts as flat.
    curvature = geometry.curvature if outline.is_boundary else geometry.surface_curvature
    for name, largest in (("concave", -curvature.min()), ("convex", curvature.max())):
        radius = 1 / max(largest, 1 / frame.half_size)
        tolerance = math.log(1.2) + 2 * radius / frame.half_size  # a gentle bend is no local feature
        yield Descriptor("shape", f"smallest {name} radius", math.log(radius), tolerance, True)


def _describe_groups(
    case: LoadedCase, outline: Outline, frame: CoordinateFrame, group_names: Sequence[str]
) -> Iterator[Descriptor]:
    low, high = compute_bounds(outline.points)
    for name, bounds in compute_group_bounds(case, group_names).items():
        tolerance = 0.05 * np.ptp(bounds[:, frame.axes], axis=0).max() or 0.02 * frame.half_size
        for axis in frame.axes:
            start, end = bounds[:, axis]
            extent = high[axis] - low[axis] or frame.half_size
            centre = (start + end) / 2
            suffix = f'of the group "{name}" in {"xyz"[axis]}'
            yield Descriptor("group", f"centre {suffix}", centre, tolerance)
            yield Descriptor("group", f"extent {suffix}", end - start, 2 * tolerance)
            yield Descriptor(
                "group", f"relative position {suffix}", (centre - low[axis]) / extent, tolerance / extent
            )
