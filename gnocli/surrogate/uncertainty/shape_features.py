"""Dimensions of a mesh and of its parts, from which a shape parameter can be regressed.

They are measures of the geometry, so that remeshing changes them only by the discretisation error.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.loading import LoadedCase
from gnocli.meshes.csr import label_components
from gnocli.meshes.geometry.vectors import dot_rows
from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.surrogate.uncertainty.mesh_descriptors import compute_bounds, compute_group_bounds
from gnocli.surrogate.uncertainty.outline import Outline

_MAX_PARTS = 6


def compute_shape_features(
    case: LoadedCase,
    outline: Outline,
    frame: CoordinateFrame,
    group_names: Sequence[str],
    distances: np.ndarray,
) -> dict[str, float]:
    """Return the features by name, the simplest first. `distances` are the probes' from the outline."""
    features = dict(_measure_box("mesh", compute_bounds(outline.points), frame.axes))
    for name, bounds in compute_group_bounds(case, group_names).items():
        features.update(_measure_box(f"group {name}", bounds, frame.axes))
    features["mesh measure"] = float(case.geometry.weights.sum())
    rule = Quadrature(outline.centres, outline.measures, outline.areas)
    features.update(_measure_moments("outline", rule, slice(None), frame.axes))
    parts = _find_parts(outline, frame) if outline.is_boundary else []
    boxes = [compute_bounds(outline.points[outline.elements.take_rows(part).indices]) for part in parts]
    measured = [
        [*_measure_box("", box, frame.axes), *_measure_moments("", rule, part, frame.axes)]
        for part, box in zip(parts, boxes, strict=True)
    ]
    for axis in frame.axes:
        for rank, index in enumerate(np.argsort([box[0, axis] for box in boxes])):
            prefix = f"part {rank + 1} of {len(parts)} along {'xyz'[axis]}"
            features.update((prefix + name, value) for name, value in measured[index])
    features.update((f"probe {index}", distance) for index, distance in enumerate(distances.tolist()))
    return features


def compute_surface_features(
    quadrature: Quadrature, bounds: np.ndarray, group_bounds: Mapping[str, np.ndarray], axes: Sequence[int]
) -> dict[str, float]:
    """Return the features by name, the simplest first, of a surface with the bounding box `bounds` [2, 3]."""
    features = dict(_measure_box("surface", bounds, axes))
    for name, box in group_bounds.items():
        features.update(_measure_box(f"group {name}", box, axes))
    features.update(_measure_moments("surface", quadrature, slice(None), axes))
    del features["surface measure"]  # a gap changes it as much as the thickness of a slender body does
    inner = _find_inner_points(quadrature.points, bounds, axes, 5e-3)
    if len(inner) < 0.9 * len(quadrature.points):
        features.update(_measure_moments("inner surface", quadrature, inner, axes))
    return features


def _find_inner_points(
    points: np.ndarray, bounds: np.ndarray, axes: Sequence[int], tolerance: float
) -> np.ndarray:
    """Return the indices of the points that are off the faces of the box, by `tolerance` of its extent."""
    margins = tolerance * np.ptp(bounds, axis=0)
    masks = [np.abs(points[:, axis] - bound) > margins[axis] for axis in axes for bound in bounds[:, axis]]
    return np.flatnonzero(np.all(masks, axis=0))


def _find_parts(outline: Outline, frame: CoordinateFrame) -> list[np.ndarray]:
    """Return the connected sets of elements off the bounding box, such as holes and immersed bodies."""
    inner = _find_inner_points(outline.centres, compute_bounds(outline.points), frame.axes, 1e-6)
    elements = outline.elements.take_rows(inner)
    labels = label_components(elements, len(outline.points))[elements.indices[elements.offsets[:-1]]]
    distinct = np.unique(labels)
    return [inner] if len(distinct) > _MAX_PARTS else [inner[labels == label] for label in distinct]


def _measure_box(prefix: str, bounds: np.ndarray, axes: Sequence[int]) -> Iterator[tuple[str, float]]:
    for axis in axes:
        low, high = bounds[:, axis].tolist()
        values = {"extent": high - low, "centre": (low + high) / 2, "low": low, "high": high}
        yield from ((f"{prefix} {name} {'xyz'[axis]}", value) for name, value in values.items())


def _measure_moments(
    prefix: str, rule: Quadrature, selection: np.ndarray | slice, axes: Sequence[int]
) -> Iterator[tuple[str, float]]:
    """Yield moments of the selected elements and, by the divergence theorem, of the enclosed region."""
    measures = rule.measures[selection]
    total = float(measures.sum()) or 1.0
    centroid = measures @ rule.points[selection] / total
    offsets = rule.points[selection] - centroid
    cones = dot_rows(offsets, rule.areas[selection])
    enclosed = float(cones.sum())
    yield f"{prefix} measure", total
    yield f"{prefix} enclosed measure", abs(enclosed)
    for axis in axes:
        column = offsets[:, axis]
        yield f"{prefix} centroid {'xyz'[axis]}", float(centroid[axis])
        yield f"{prefix} deviation {'xyz'[axis]}", float(np.sqrt(measures @ np.square(column) / total))
        yield f"{prefix} enclosed moment {'xyz'[axis]}", float(cones @ column * np.sign(enclosed))
        yield f"{prefix} projected measure {'xyz'[axis]}", float(np.abs(rule.areas[selection, axis]).sum())
