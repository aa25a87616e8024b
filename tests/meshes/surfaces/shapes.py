"""Triangulations with the defects of CAD exports, and frames for them."""

from dataclasses import replace

import numpy as np
import pyvista as pv

from gnocli.meshes.mesh import Cells, Mesh
from gnocli.meshes.surfaces.surface import SurfaceFrame

SOLID = SurfaceFrame(
    geometry_groups=(),
    input_groups=(),
    dim=2,
    axes=(0, 1, 2),
    side="inside",
    bounds=((0, 0, 0), (2, 1, 1)),
    domain_bounds=((0, 0, 0), (2, 1, 1)),
    length=3.0,
    thickness=0.0,
    mean_normal=(0, 0, 0),
)
BODY = replace(SOLID, geometry_groups=("body",), side="outside", domain_bounds=((-5, -5, -5), (9, 5, 5)))
AIRFOIL = replace(BODY, dim=1, axes=(0, 1), bounds=((0, -0.1, 0.05), (1, 0.1, 0.05)), length=1.0)


def get_triangles(polydata):
    triangulated = polydata.triangulate()
    return triangulated.points.astype(np.float64)[triangulated.regular_faces]


def make_box(lower=(0, 0, 0), upper=(1, 1, 1), level=0):
    """Return corners [S, 3, 3]; the faces come in the order -x, +x, -y, +y, -z, +z."""
    triangles = get_triangles(pv.Box((0, 1, 0, 1, 0, 1), level=level))
    centres = triangles.mean(1)
    axes = np.abs(centres - 0.5).argmax(1)
    order = np.argsort(2 * axes + (centres[np.arange(len(axes)), axes] > 0.5), kind="stable")
    return lower + triangles[order] * np.subtract(upper, lower)


def shrink_faces(box, gap=1e-3):
    """Disconnect the six faces of a box."""
    faces = box.reshape(6, -1, 3)
    return (faces + gap * (faces.mean(1, keepdims=True) - faces)).reshape(-1, 3, 3)


def make_airfoil_points(count=60):
    """A symmetric profile of area 0.08 with a sharp trailing edge."""
    angles = 2 * np.pi * np.arange(count) / count
    x = (1 + np.cos(angles)) / 2
    return np.column_stack([x, 0.15 * np.sign(np.sin(angles)) * np.sqrt(x) * (1 - x), 0 * x])


def extrude_curve(points, start, stop):
    lower = points + (0, 0, start)
    upper = points + (0, 0, stop)
    next_lower = np.roll(lower, -1, axis=0)
    next_upper = np.roll(upper, -1, axis=0)
    return np.concatenate(
        [np.stack([lower, next_lower, upper], 1), np.stack([next_lower, next_upper, upper], 1)]
    )


def make_mesh(*unnamed, seed=0, **solids):
    """Return unconnected simplices with random windings, as in an STL file."""
    corners = np.concatenate([*unnamed, *solids.values()])
    count, size, _ = corners.shape
    is_flipped = np.random.default_rng(seed).random(count) < 0.5
    corners[is_flipped] = corners[is_flipped, ::-1]
    stops = size * (sum(map(len, unnamed)) + np.cumsum([len(solid) for solid in solids.values()], dtype=int))
    groups = {
        name: np.arange(stop - size * len(solids[name]), stop)
        for name, stop in zip(solids, stops, strict=True)
    }
    cells = Cells(
        np.full(count, 5 if size == 3 else 3, np.uint8), size * np.arange(count + 1), np.arange(size * count)
    )
    return Mesh("part.stl", corners.reshape(-1, 3), cells, groups=groups)
