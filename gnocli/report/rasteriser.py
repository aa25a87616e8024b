"""Images of triangles. They are rasterised in software, so no display or OpenGL is needed."""

# V vertices, F triangles, H x W pixels

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from gnocli.meshes.geometry.surface import find_flat_directions
from gnocli.meshes.geometry.vectors import compute_extents, normalise_rows
from gnocli.runtime.jit import compile_kernel

IMAGE_SIZE = 560  # pixels on the longer side
FieldSampler = Callable[
    [np.ndarray, str], np.ndarray
]  # maps a field and its location to its values in the view


@dataclass(frozen=True, eq=False)
class RasterView:
    caption: str
    pixel_mask: np.ndarray  # [H, W] bool; `sample_field` returns the values at these pixels
    shading: np.ndarray  # the brightness of each of those pixels
    sample_field: FieldSampler


def compute_camera_axes(points: np.ndarray) -> np.ndarray:
    """Return the directions right, up and toward the viewer: normal to a plane, otherwise oblique."""
    normals = find_flat_directions(points)
    sizes = compute_extents(points)
    if len(normals):
        toward = normals[0] * np.sign(normals[0].sum() or 1)
        right, up = np.delete(np.eye(3), np.abs(toward).argmax(), axis=0)
    else:
        right, up = np.eye(3)[[0 if sizes[0] >= sizes[2] else 2, 1]]
        toward = np.cross(right, up) - 0.55 * right + 0.45 * up  # from upstream of a flow along x
    basis, triangular = np.linalg.qr(np.column_stack([toward, up, right]))
    return (basis * np.sign(triangular.diagonal())).T[::-1]


def build_raster_view(
    caption: str,
    points: np.ndarray,
    triangles: np.ndarray,
    cells: np.ndarray,
    average_to_vertices: Callable[[np.ndarray], np.ndarray],
    bounds: np.ndarray | None = None,
) -> RasterView:
    """`cells` [F] has each triangle's mesh cell. The optional box `bounds` [2, 3] crops the image."""
    used_points = points[np.bincount(triangles.ravel(), minlength=len(points)) > 0]
    camera_axes = compute_camera_axes(used_points)
    if bounds is not None:
        used_points = np.array(list(product(*bounds.clip(used_points.min(0), used_points.max(0)).T)))
    visible = (used_points - points[0]) @ camera_axes.T
    extents = compute_extents(visible)[:2]
    projected = ((points - points[0]) @ camera_axes.T - visible.min(0)) * (IMAGE_SIZE / extents.max())
    shape = tuple((IMAGE_SIZE * extents[::-1] / extents.max()).astype(int) + 1)
    nearest_triangles = np.full(shape, -1)
    barycentric = np.zeros((*shape, 3))
    _rasterise_triangles(
        projected, triangles.astype(np.int32), np.full(shape, -np.inf), nearest_triangles, barycentric
    )
    pixel_mask = nearest_triangles >= 0
    corners = triangles[nearest_triangles[pixel_mask]]
    barycentric = barycentric[pixel_mask]
    cells = cells[nearest_triangles[pixel_mask]]
    a, b, c = projected[corners.T]
    facing = np.abs(normalise_rows(np.cross(b - a, c - a))[:, 2])

    def sample_field(values: np.ndarray, location: str) -> np.ndarray:
        if location == "cells":
            return values[cells]
        return (average_to_vertices(values)[corners] * barycentric).sum(1)

    return RasterView(caption, pixel_mask, (0.62 + 0.45 * facing).clip(max=1), sample_field)


@compile_kernel
def _rasterise_triangles(
    projected: np.ndarray,
    triangles: np.ndarray,
    depth: np.ndarray,
    nearest_triangles: np.ndarray,
    barycentric: np.ndarray,
) -> None:
    """Write the nearest triangle at each pixel's centre, and its barycentric coordinates there."""
    height, width = depth.shape
    for triangle in range(len(triangles)):
        a = triangles[triangle, 0]
        b = triangles[triangle, 1]
        c = triangles[triangle, 2]
        ax = projected[a, 0]
        ay = projected[a, 1]
        bx = projected[b, 0]
        by = projected[b, 1]
        cx = projected[c, 0]
        cy = projected[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-12:
            continue
        for row in range(int(max(min(ay, by, cy) + 0.5, 0)), int(min(max(ay, by, cy) + 0.5, height))):
            for column in range(int(max(min(ax, bx, cx) + 0.5, 0)), int(min(max(ax, bx, cx) + 0.5, width))):
                x = column + 0.5 - ax
                y = row + 0.5 - ay
                v = (x * (cy - ay) - y * (cx - ax)) / area
                w = (y * (bx - ax) - x * (by - ay)) / area
                u = 1 - v - w
                z = u * projected[a, 2] + v * projected[b, 2] + w * projected[c, 2]
                if min(u, v, w) >= -1e-9 and z > depth[row, column]:
                    depth[row, column] = z
                    nearest_triangles[row, column] = triangle
                    barycentric[row, column, 0] = u
                    barycentric[row, column, 1] = v
                    barycentric[row, column, 2] = w
