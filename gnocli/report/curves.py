"""Views of a mesh that is a curve, such as the wall of a 2D case: its fields are plotted along it."""

# V vertices, S segments

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnocli.meshes.geometry.vectors import compute_extents, compute_norms

# A coordinate serves as the abscissa if it covers this fraction of each branch's arc length (a circle has
# 0.64), and its total variation exceeds its net change by at most this factor.
_MIN_COVERED_FRACTION = 0.6
_MAX_VARIATION_RATIO = 1.05
Line = tuple[str, np.ndarray, np.ndarray]  # a side, abscissae and values


@dataclass(frozen=True, eq=False)
class Branch:
    """Consecutive vertices of a curve."""

    side: str  # "upper" or "lower" on a closed curve, otherwise empty
    abscissae: np.ndarray  # [n + 1]
    vertices: np.ndarray  # [n + 1]
    cells: np.ndarray  # [n] the mesh cell of each segment


@dataclass(frozen=True, eq=False)
class CurveView:
    abscissa_label: str
    sample_field: Callable[[np.ndarray, str], list[Line]]  # from a field and its location

    @property
    def caption(self) -> str:
        return f"against {self.abscissa_label}"


def build_curve_view(
    points: np.ndarray,
    segments: np.ndarray,
    cells: np.ndarray,
    map_to_vertices: Callable[[np.ndarray], np.ndarray],
) -> CurveView | None:
    """Return None if the curve has junctions. `points` is [V, 3], `segments` [S, 2] and `cells` [S]."""
    if np.bincount(segments.ravel()).max() > 2:
        return None
    paths = [(vertices, cells[indices]) for vertices, indices in _trace_paths(segments)]
    label, branches = _select_abscissa(points, paths)

    def sample_field(values: np.ndarray, location: str) -> list[Line]:
        if location == "cells":
            return [(b.side, (b.abscissae[:-1] + b.abscissae[1:]) / 2, values[b.cells]) for b in branches]
        vertex_values = map_to_vertices(values)
        return [(b.side, b.abscissae, vertex_values[b.vertices]) for b in branches]

    return CurveView(label, sample_field)


def _select_abscissa(
    points: np.ndarray, paths: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[str, list[Branch]]:
    """Return the first suitable coordinate, or else the arc length, with the branches against it."""
    for axis, label in enumerate("xyz"):
        branches = [branch for path in paths for branch in _split_path(points, axis, *path)]
        if all(_is_function_of_abscissa(points, branch) for branch in branches):
            return label, branches
    branches = []
    start = 0.0
    for vertices, cells in paths:
        arc_lengths = start + _compute_arc_lengths(points[vertices])
        branches.append(Branch("", arc_lengths, vertices, cells))
        start = arc_lengths[-1]
    return "arc length", branches


def _trace_paths(segments: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each component's vertices and segment indices in order. A loop repeats its first vertex."""
    neighbours: dict[int, dict[int, int]] = {}  # by vertex, then by segment index
    for index, (first, second) in enumerate(segments.tolist()):
        neighbours.setdefault(first, {})[index] = second
        neighbours.setdefault(second, {})[index] = first
    for start in sorted(neighbours, key=lambda vertex: (len(neighbours[vertex]), vertex)):  # end points first
        vertices = [start]
        indices = []
        while neighbours[vertices[-1]]:
            index, successor = neighbours[vertices[-1]].popitem()
            neighbours[successor].pop(index, None)
            vertices.append(successor)
            indices.append(index)
        if indices:
            yield np.array(vertices), np.array(indices)


def _split_path(points: np.ndarray, axis: int, vertices: np.ndarray, cells: np.ndarray) -> list[Branch]:
    """Split a loop at its extremes along `axis` into an upper and a lower side."""
    if vertices[0] != vertices[-1]:
        return [Branch("", points[vertices, axis], vertices, cells)]
    order = np.roll(np.arange(len(cells)), -points[vertices, axis].argmin())
    vertices = vertices[np.r_[order, order[0]]]
    cells = cells[order]
    abscissae = points[vertices, axis]
    vertical_axis = np.where(np.arange(3) == axis, -1, compute_extents(points[vertices])).argmax()
    is_clockwise = np.trapezoid(points[vertices, vertical_axis], abscissae) > 0
    sides = ("upper", "lower") if is_clockwise else ("lower", "upper")
    limits = pairwise([0, int(abscissae.argmax()), len(cells)])
    return [
        Branch(side, abscissae[start : stop + 1], vertices[start : stop + 1], cells[start:stop])
        for side, (start, stop) in zip(sides, limits, strict=True)
    ]


def _is_function_of_abscissa(points: np.ndarray, branch: Branch) -> bool:
    net_change = abs(branch.abscissae[-1] - branch.abscissae[0])
    return bool(
        net_change > _MIN_COVERED_FRACTION * _compute_arc_lengths(points[branch.vertices])[-1]
        and np.abs(np.diff(branch.abscissae)).sum() <= _MAX_VARIATION_RATIO * net_change
    )


def _compute_arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.r_[0, compute_norms(np.diff(points, axis=0)).cumsum()]
