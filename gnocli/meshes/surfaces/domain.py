"""The domain that a surface bounds: which points lie in it, and a quadrature rule over it."""

# N points, S simplices

from functools import lru_cache

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.geometry.bvh import NearestResult
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows
from gnocli.meshes.surfaces.connectivity import match_sides, weld_corners
from gnocli.meshes.surfaces.mesh_facets import project_on_plane
from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.meshes.surfaces.rays import RayTree
from gnocli.meshes.surfaces.simplices import compute_heights
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

_MIN_TOLERANCE = 1e-3  # relative to the surface's size; covers the faceting of a solver's own wall
_MAX_SMOOTH_ANGLE = np.radians(50)  # a larger angle between two simplices is an edge of the design
_MIN_FACING_COSINE = 0.9999  # the plane can mislead at a larger cosine only beside an edge under 0.8°
_MAX_RAYS = 7
_MIN_VOLUME_SAMPLES = 20_000  # inside a surface that is not watertight
_MAX_CANDIDATES = 4_000_000
# The steps of the low-discrepancy sequences R2 and R3: powers of the roots of x³ = x + 1 and x⁴ = x + 1
_SEQUENCE_STEPS = {2: 1.324717957244746 ** -np.arange(1.0, 3), 3: 1.2207440846057596 ** -np.arange(1.0, 4)}


def compute_domain_mask(
    surface: Surface, frame: SurfaceFrame, points: np.ndarray, nearest: NearestResult | None = None
) -> np.ndarray:
    """Return whether each of `points` [N, 3] is in the domain, or within the faceting error of its surface.

    `nearest` is their search result, if the caller has it. For a 2D model, it is that of the points in the
    surface's plane.
    """
    points = np.asarray(points, np.float64)
    if surface.dim == 1:
        normal_axis = 3 - sum(frame.axes)
        points = project_on_plane(points, normal_axis, surface.corners[0, 0, normal_axis])
    nearest = nearest or build_ray_tree(surface).find_nearest(points)
    size = np.ptp(surface.bounds, axis=0).max()
    is_inside = nearest.distance <= _MIN_TOLERANCE * min(size, frame.length)
    if frame.side != "shell":
        is_inside |= find_interior_points(surface, points, nearest)
    if len(rows := np.flatnonzero(~is_inside)):
        is_inside[rows] = nearest.distance[rows] <= _estimate_sagittas(surface)[nearest.simplex[rows]]
    lower, upper = get_domain_box(surface, frame)
    margin = (0.02 if frame.side != "outside" else _MIN_TOLERANCE) * size
    for axis in frame.axes:
        is_inside &= (points[:, axis] >= lower[axis] - margin) & (points[:, axis] <= upper[axis] + margin)
    return is_inside


def get_domain_box(surface: Surface, frame: SurfaceFrame) -> np.ndarray:
    """Return [2, 3] bounds of the domain: the surface's own, where it is the whole boundary."""
    if frame.side == "shell" or (
        frame.side == "inside" and not frame.geometry_groups and not _is_open(frame)
    ):
        return surface.bounds
    box = np.array(frame.domain_bounds)
    if frame.side == "inside":
        box = np.array([np.minimum(box[0], surface.bounds[0]), np.maximum(box[1], surface.bounds[1])])
    return np.where(np.isin(range(3), frame.axes), box, surface.bounds)


def _is_open(frame: SurfaceFrame) -> bool:
    return bool(np.linalg.norm(frame.mean_normal) > 1e-3)


@lru_cache(maxsize=1)  # points arrive in chunks
def build_ray_tree(surface: Surface) -> RayTree:
    return RayTree(surface)


def find_interior_points(surface: Surface, points: np.ndarray, nearest: NearestResult) -> np.ndarray:
    """Return whether each point is on the domain's side of the surface, without any tolerance.

    The nearest simplex decides if the point faces it. At an edge its plane may mislead, so rays vote: each
    is aimed at a simplex, and meets the surface first from the side of the point.
    """
    heights = compute_heights(surface, points, nearest.simplex)
    is_inside = heights <= 0
    rows = np.flatnonzero(np.abs(heights) < _MIN_FACING_COSINE * nearest.distance)
    # A plane that the point nearly faces is one vote.
    cosines = heights[rows] / nearest.distance[rows]
    votes = -np.sign(cosines) * (np.abs(cosines) > 0.9)
    targets = nearest.simplex[rows]
    for _ in range(_MAX_RAYS):
        if not len(rows):
            break
        origins = points[rows]
        directions = surface.centres[targets] - origins
        is_oblique = np.abs(dot_rows(directions, surface.normals[targets])) > 1e-6 * compute_norms(directions)
        votes += is_oblique * build_ray_tree(surface).find_first_sides(origins, directions)
        is_inside[rows] = np.where(votes == 0, is_inside[rows], votes > 0)
        is_undecided = np.abs(votes) < 2
        rows = rows[is_undecided]
        votes = votes[is_undecided]
        targets = (targets[is_undecided] + int(0.381966 * len(surface.areas)) + 1) % len(surface.areas)
    return is_inside


@lru_cache(maxsize=1)
def _estimate_sagittas(surface: Surface) -> np.ndarray:
    """Return [S] bounds on the distance from the smooth surface, by the angles to the adjacent simplices."""
    pairs = match_sides(weld_corners(surface)).pairs
    simplices = pairs // (surface.dim + 1)
    cosines = dot_rows(surface.normals[simplices[:, 0]], surface.normals[simplices[:, 1]])
    angles = np.arccos(cosines.clip(-1, 1))
    widths = surface.measures[simplices].min(1)
    if surface.dim == 2:
        ends = surface.corners[simplices[:, :1], (pairs[:, :1] + np.arange(2)) % 3]
        widths *= 2 / np.maximum(compute_norms(ends[:, 1] - ends[:, 0]), 1e-300)
    # A chord of width w, at the angle θ to the next, has the sagitta w θ / 8 on a circle; twice on a sphere.
    pair_sagittas = np.where(angles < _MAX_SMOOTH_ANGLE, widths * angles / 4, 0)
    sagittas = np.zeros(len(surface.areas))
    np.maximum.at(sagittas, simplices.ravel(), pair_sagittas.repeat(2))
    return sagittas.clip(max=0.02 * np.ptp(surface.bounds, axis=0).max())


def build_volume_quadrature(surface: Surface, frame: SurfaceFrame, point_count: int) -> Quadrature:
    """Return `point_count` evenly spread points of the domain, with equal measures and zero areas.

    In a plane the measures are areas, without the thickness or the circumference.

    Raises:
        InputError: The surface encloses no volume.
    """
    lower, upper = get_domain_box(surface, frame)
    box_measure = np.prod((upper - lower)[list(frame.axes)])
    is_watertight = frame.side == "inside" and (match_sides(weld_corners(surface)).valences % 2 == 0).all()
    required_count = point_count if is_watertight else max(point_count, _MIN_VOLUME_SAMPLES)
    batches = []
    candidate_count = 0
    inside_count = 0
    while inside_count < required_count and candidate_count < _MAX_CANDIDATES:
        estimate = 1.05 * (required_count - inside_count) * (candidate_count + 1) / (inside_count + 1)
        batch_size = int(min(estimate + 16, 500_000))
        points = sample_box(lower, upper, frame.axes, candidate_count, batch_size)
        batches.append(
            points[find_interior_points(surface, points, build_ray_tree(surface).find_nearest(points))]
        )
        candidate_count += batch_size
        inside_count += len(batches[-1])
    if not inside_count:
        raise InputError(f"{surface.source}: encloses no volume; export the closed surface of the part")
    measure = (
        surface.compute_enclosed_measure() if is_watertight else box_measure * inside_count / candidate_count
    )
    points = np.concatenate(batches)[:point_count]
    return Quadrature(points, np.full(len(points), measure / len(points)), np.zeros_like(points))


def sample_box(
    lower: np.ndarray, upper: np.ndarray, axes: tuple[int, ...], start: int, count: int
) -> np.ndarray:
    """Return `count` terms of a low-discrepancy sequence along `axes`; other coordinates are at `lower`."""
    fractions = np.zeros((count, 3))
    fractions[:, axes] = (
        0.5 + np.arange(start + 1, start + count + 1)[:, None] * _SEQUENCE_STEPS[len(axes)]
    ) % 1
    return lower + fractions * (upper - lower)
