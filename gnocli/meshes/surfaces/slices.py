"""A plane mesh through the domain of a surface, for viewing volume fields."""

# N points

import re

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import TRIANGLE
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.mesh import Cells, Mesh
from gnocli.meshes.surfaces.domain import build_ray_tree, find_interior_points, get_domain_box, sample_box
from gnocli.meshes.surfaces.quadrature import label_voxels
from gnocli.meshes.surfaces.simplices import compute_areas, section_triangles, subdivide_surface
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

_CELL_COUNT = 100_000
# In units of the body's size: the extent of the view around it and behind it, and the distance from it at
# which the cells are twice as large as at the wall
_NEAR_FIELD = 1.0
_WAKE_LENGTH = 2.5
_GRADING_LENGTH = 0.06


def build_slice(surface: Surface, frame: SurfaceFrame, text: str) -> Mesh:
    """Return a conforming triangulation of the domain on the plane `text`, such as "z=0.05".

    Raises:
        InputError: `text` is no plane, or the plane misses the domain.
    """
    from scipy.spatial import Delaunay

    axis, coordinate = _parse_plane(text, surface, frame)
    axes = tuple(index for index in range(3) if index != axis)
    lower, upper = get_domain_box(surface, frame)
    miss_error = InputError(
        f"--slice {text}: the plane misses the domain of {surface.source}, in which {'xyz'[axis]} runs from "
        f"{lower[axis]:.6g} to {upper[axis]:.6g}; choose a value in between"
    )
    if not lower[axis] <= coordinate <= upper[axis]:
        raise miss_error
    size = np.ptp(surface.bounds, axis=0).max()
    window = _choose_window(surface, frame, size)
    # A plane on a face of the domain, such as a symmetry plane, is meshed just inside it.
    inset = 1e-4 * size * (surface.dim == 2)
    window[:, axis] = np.clip(coordinate, lower[axis] + inset, upper[axis] - inset)
    tree = build_ray_tree(surface)
    samples = sample_box(window[0], window[1], axes, 0, 20_000)
    nearest = tree.find_nearest(samples)
    if not (is_inside := find_interior_points(surface, samples, nearest)).any():
        raise miss_error
    # The spacing is growth (distance + offset), and a square of that side holds two triangles.
    offset = _GRADING_LENGTH * size
    area = np.prod(np.ptp(window, axis=0)[list(axes)])
    growth = np.sqrt(2 * area * np.mean(is_inside / (nearest.distance + offset) ** 2) / _CELL_COUNT)
    points = _generate_points(surface, window, axes, growth, offset)
    triangles = Delaunay((points[:, axes] - window[0, axes]) / size).simplices
    centres = points[triangles].mean(1)
    triangles = triangles[find_interior_points(surface, centres, tree.find_nearest(centres))]
    used_rows, connectivity = np.unique(triangles.ravel(), return_inverse=True)
    points[:, axis] = coordinate
    cells = Cells(
        np.full(len(triangles), TRIANGLE, np.uint8), 3 * np.arange(len(triangles) + 1), connectivity
    )
    return Mesh(f"--slice {text}", points[used_rows], cells)


def _parse_plane(text: str, surface: Surface, frame: SurfaceFrame) -> tuple[int, float]:
    match = re.fullmatch(r"\s*([xyz])\s*=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", text.lower())
    if match is None:
        raise InputError(f"--slice {text}: is not a plane; give x, y or z and its value, such as z=0.05")
    if frame.side == "shell":
        raise InputError(f"--slice {text}: the model's fields are on the surface only; omit --slice")
    axis = "xyz".index(match[1])
    if surface.dim == 2:
        return axis, float(match[2])
    if axis in frame.axes:
        name = "xyz"[3 - sum(frame.axes)]
        raise InputError(
            f"--slice {text}: the model is 2D, in a plane normal to {name}; give --slice {name}=0"
        )
    return axis, float(surface.corners[0, 0, axis])


def _choose_window(surface: Surface, frame: SurfaceFrame, size: float) -> np.ndarray:
    """The wake is on the side where the domain extends farthest; where that is close, along +x."""
    box = get_domain_box(surface, frame).copy()
    if frame.side == "inside":
        return box
    clearances = np.abs(box - surface.bounds)
    clearances[1, 0] *= 1.2
    margins = size * np.where(np.arange(6).reshape(2, 3) == clearances.argmax(), _WAKE_LENGTH, _NEAR_FIELD)
    return np.clip(surface.bounds + margins * [[-1], [1]], box[0], box[1])


def _generate_points(
    surface: Surface, window: np.ndarray, axes: tuple[int, ...], growth: float, offset: float
) -> np.ndarray:
    """Return points on the surface's section, and the corners of a quadtree that are clear of them."""
    normal_axis = 3 - sum(axes)
    spacing = growth * offset
    sizes = np.ptp(window, axis=0)
    counts = np.maximum(np.round(sizes / (2 ** np.ceil(np.log2(sizes.max() / spacing / 16)) * spacing)), 1)
    steps = sizes / counts
    corners = window[0] + steps * np.indices(counts.astype(int)).reshape(3, -1).T
    quadrants = np.zeros((4, 3))
    quadrants[:, axes] = [(0, 0), (0, 1), (1, 0), (1, 1)]
    batches = []
    while len(corners):
        distances = build_ray_tree(surface).find_nearest(corners + steps / 2).distance
        is_split = np.sqrt(np.prod(steps[list(axes)]) / 2) > growth * (distances + offset)
        batches.append((corners[~is_split, None] + quadrants * steps).reshape(-1, 3))
        steps = steps / 2
        corners = (corners[is_split, None] + quadrants * steps).reshape(-1, 3)
    points = np.concatenate(batches)
    points = points[label_voxels(points - window[0], spacing / 100)[1]]
    segments = surface.corners
    if surface.dim == 2:
        segments = section_triangles(segments, segments[:, :, normal_axis] - window[0, normal_axis])[1]
    if not len(segments):
        return points
    section = Surface(surface.source, 1, segments, compute_areas(segments, normal_axis))
    wall_points = subdivide_surface(section, spacing)[0].corners[:, :2].reshape(-1, 3)
    wall_points = wall_points[label_voxels(wall_points, spacing / 100)[1]]
    is_in_window = (np.abs(wall_points - window.mean(0)) <= sizes / 2 + spacing / 100).all(1)
    is_clear = find_nearest_simplex(points, segments).distance > 0.6 * spacing
    return np.concatenate([wall_points[is_in_window], points[is_clear]])
