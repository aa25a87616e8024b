"""Surfaces from cells, and their subsets, sections and subdivisions."""

# S simplices

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.elements import Elements
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows
from gnocli.meshes.surfaces.surface import Surface
from gnocli.runtime.jit import compile_kernel, compile_subroutine


def triangulate_elements(points: np.ndarray, elements: Elements) -> tuple[np.ndarray, np.ndarray]:
    """Return each simplex's cell [S] and points [S, 3], for lines or possibly concave polygons."""
    sizes = elements.connectivity.sizes
    if sizes.max() == elements.dimensions[0] + 1:
        indices = elements.connectivity.indices.reshape(len(elements), -1)
        return elements.cells, indices if indices.shape[1] == 3 else indices[:, [0, 1, 1]]
    edges = elements.get_facets(np.arange(elements.facet_offsets[-1]))[1]
    polygons = CsrArray(elements.facet_offsets, edges.indices[edges.offsets[:-1]])
    corners = points[polygons.indices] - points[polygons.indices[polygons.offsets[polygons.rows]]]
    normals = polygons.average_segments(np.cross(corners, corners[polygons.next_positions]))
    # Each polygon is projected along the largest component of its normal, with a positive area.
    axes = np.abs(normals).argmax(1)
    planar = np.take_along_axis(corners, (axes[polygons.rows, None] + (1, 2)) % 3, axis=1)
    planar[:, 0] *= np.sign(normals[np.arange(len(axes)), axes])[polygons.rows]
    positions = np.empty(((polygons.sizes - 2).sum(), 3), np.int64)
    _clip_ears(polygons.offsets, planar[:, 0] + 1j * planar[:, 1], positions)
    return elements.cells.repeat(polygons.sizes - 2), polygons.indices[positions]


@compile_kernel
def _clip_ears(offsets: np.ndarray, points: np.ndarray, triangles: np.ndarray) -> None:
    """Cut off convex corners that contain no other corner. `points` are complex, in anticlockwise order."""
    successors = np.arange(1, len(points) + 1)
    count = 0
    for polygon in range(len(offsets) - 1):
        a = offsets[polygon + 1] - 1
        successors[a] = offsets[polygon]
        for size in range(offsets[polygon + 1] - offsets[polygon], 2, -1):
            for _ in range(size):
                b = successors[a]
                c = successors[b]
                is_ear = _compute_turn(points[a], points[b], points[c]) > 0
                other = successors[c]
                while is_ear and other != a:
                    point = points[other]
                    is_ear = (
                        point in (points[a], points[b], points[c])
                        or _compute_turn(points[a], points[b], point) < 0
                        or _compute_turn(points[b], points[c], point) < 0
                        or _compute_turn(points[c], points[a], point) < 0
                    )
                    other = successors[other]
                if is_ear:
                    break
                a = b
            triangles[count, 0] = a
            triangles[count, 1] = successors[a]
            successors[a] = successors[successors[a]]
            triangles[count, 2] = successors[a]
            a = successors[a]
            count += 1


@compile_subroutine
def _compute_turn(a: complex, b: complex, c: complex) -> float:
    return ((b - a).conjugate() * (c - a)).imag


def compute_areas(corners: np.ndarray, normal_axis: int | None = None) -> np.ndarray:
    """Return the area vectors of triangles, or those of segments in the plane normal to `normal_axis`."""
    edges = corners[:, 1] - corners[:, 0]
    if normal_axis is None:
        return np.cross(edges, corners[:, 2] - corners[:, 0]) / 2
    return np.cross(edges, np.eye(3)[normal_axis])


def select_simplices(surface: Surface, selection: np.ndarray) -> Surface:
    """`selection` is a mask or an array of indices."""
    if selection.dtype == bool and selection.all():
        return surface
    groups = {name: mask[selection] for name, mask in surface.groups.items()}
    return replace(surface, corners=surface.corners[selection], areas=surface.areas[selection], groups=groups)


def concatenate_surfaces(pieces: Sequence[Surface]) -> Surface:
    names = dict.fromkeys(name for piece in pieces for name, mask in piece.groups.items() if mask.any())
    return replace(
        pieces[0],
        corners=np.concatenate([piece.corners for piece in pieces]),
        areas=np.concatenate([piece.areas for piece in pieces]),
        groups={
            name: np.concatenate(
                [piece.groups.get(name, np.zeros(len(piece.areas), bool)) for piece in pieces]
            )
            for name in names
        },
    )


def section_triangles(corners: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles in which the linear function `heights` [S, 3] vanishes, and the segments there."""
    is_above = heights > 0
    is_crossing = is_above != np.roll(is_above, -1, axis=1)
    rows, starts = np.nonzero(is_crossing)
    ends = (starts + 1) % 3
    # Interpolating from below gives bitwise equal points in the two triangles of an edge.
    lower = rows, np.where(is_above[rows, starts], ends, starts)
    upper = rows, np.where(is_above[rows, starts], starts, ends)
    fractions = heights[lower] / (heights[lower] - heights[upper])
    points = corners[lower] + fractions[:, None] * (corners[upper] - corners[lower])
    segments = points.reshape(-1, 2, 3)[:, [0, 1, 1]]
    has_length = (segments[:, 0] != segments[:, 1]).any(1)
    return rows[::2][has_length], segments[has_length]


def clip_surface(surface: Surface, axis: int, coordinate: float, sign: int, tolerance: float) -> Surface:
    """Keep the part where sign (x[axis] - coordinate) > 0, and the faces in that plane that bound it."""
    heights = sign * (surface.corners[:, :, axis] - coordinate)
    heights[np.abs(heights) <= tolerance] = 0
    is_kept = (heights > 0).any(1) | (~heights.any(1) & (sign * surface.areas[:, axis] < 0))
    surface = select_simplices(surface, is_kept)
    heights = heights[is_kept]
    # Split at an edge that crosses the plane, until none does.
    while (is_crossing := heights * np.roll(heights, -1, axis=1) < 0).any():
        rows = np.flatnonzero(is_crossing.any(1))
        starts = is_crossing[rows].argmax(1)
        fractions = heights[rows, starts] / (heights[rows, starts] - heights[rows, (starts + 1) % 3])
        surface = _split_edges(surface, rows, starts, fractions)[0]
        heights = sign * (surface.corners[:, :, axis] - coordinate)
        heights[np.abs(heights) <= tolerance] = 0
    return select_simplices(surface, (heights >= 0).all(1))


def subdivide_surface(surface: Surface, max_length: float) -> tuple[Surface, np.ndarray]:
    """Bisect the longest edges down to `max_length`. Return the pieces, and the simplex of each."""
    parents = np.arange(len(surface.areas))
    while True:
        edges = np.roll(surface.corners, -1, axis=1) - surface.corners
        lengths = compute_norms(edges.reshape(-1, 3)).reshape(-1, 3)
        if not len(rows := np.flatnonzero(lengths.max(1) > max_length)):
            return surface, parents
        surface, origins = _split_edges(surface, rows, lengths[rows].argmax(1), np.full(len(rows), 0.5))
        parents = parents[origins]


def _split_edges(
    surface: Surface, rows: np.ndarray, starts: np.ndarray, fractions: np.ndarray
) -> tuple[Surface, np.ndarray]:
    """Split the simplices `rows` on the edges from corner `starts`. Return also each piece's simplex."""
    origins = np.concatenate([np.arange(len(surface.areas)), rows])
    pieces = select_simplices(surface, origins)
    new_rows = np.arange(len(surface.areas), len(origins))
    ends = (starts + 1) % 3
    first_points = surface.corners[rows, starts]
    points = first_points + fractions[:, None] * (surface.corners[rows, ends] - first_points)
    pieces.corners[rows, ends] = points
    pieces.corners[new_rows, starts] = points
    if surface.dim == 1:
        pieces.corners[:, 2] = pieces.corners[:, 1]
    pieces.areas[rows] *= fractions[:, None]
    pieces.areas[new_rows] *= 1 - fractions[:, None]
    return pieces, origins


def compute_heights(surface: Surface, points: np.ndarray, simplices: np.ndarray) -> np.ndarray:
    """Return the signed distance of each point from the plane of its simplex."""
    return dot_rows(points - surface.corners[simplices, 0], surface.normals[simplices])
