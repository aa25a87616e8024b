"""The curve of a plane problem, from a polyline, a flat region, an extrusion or a surface of revolution."""

from dataclasses import dataclass, replace

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.geometry.vectors import dot_rows, normalise_rows
from gnocli.meshes.surfaces.connectivity import match_sides, weld_corners
from gnocli.meshes.surfaces.mesh_facets import project_on_plane, rotate_into_plane
from gnocli.meshes.surfaces.simplices import compute_areas, section_triangles, select_simplices
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

FLATNESS_TOLERANCE = 1e-4  # relative to the surface's size
# The largest and the mean distance between two sections of one profile, relative to its size
MAX_PROFILE_DEVIATION = 0.03
_MAX_MEAN_DEVIATION = 0.005
_SECTION_FRACTIONS = (0.4871, 0.0913, 0.9061)  # of the span; no mesher has a row of points there


@dataclass(frozen=True)
class Plane:
    """The plane of a 2D model, and the map of a 3D surface into it."""

    normal_axis: int
    coordinate: float
    revolution_axis: int | None = None  # None for an extrusion
    radial_sign: int = 1

    @property
    def radial_axis(self) -> int:
        return 3 - self.normal_axis - (self.revolution_axis or 0)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        if self.revolution_axis is not None:
            points = rotate_into_plane(
                points, self.revolution_axis, self.radial_sign * np.eye(3)[self.radial_axis]
            )
        return project_on_plane(points, self.normal_axis, self.coordinate)

    def find_caps(self, surface: Surface) -> np.ndarray:
        """Return the mask of the triangles that face along the extrusion, or around the axis."""
        if self.revolution_axis is None:
            return np.abs(surface.normals[:, self.normal_axis]) > 0.7
        azimuthal = normalise_rows(np.cross(surface.centres, np.eye(3)[self.revolution_axis]))
        return np.abs(dot_rows(surface.normals, azimuthal)) > 0.7


def get_plane(frame: SurfaceFrame, axis: str | None = None) -> Plane:
    """`axis` is data.axis, for an axisymmetric model."""
    normal_axis = 3 - sum(frame.axes)
    plane = Plane(normal_axis, frame.bounds[0][normal_axis], None if axis is None else "xyz".index(axis))
    return replace(
        plane, radial_sign=1 if sum(row[plane.radial_axis] for row in frame.domain_bounds) > 0 else -1
    )


def reduce_to_profile(surface: Surface, plane: Plane) -> tuple[Surface, Plane]:
    """Return the segments, whose areas follow their corners, and the map that fits the surface.

    Raises:
        InputError: The surface is no extrusion or revolution of a curve in this plane.
    """
    extrusion = replace(plane, revolution_axis=None)
    if (profile := _find_extruded_profile(surface, extrusion)) is not None:
        return profile, extrusion
    if surface.dim == 2 and plane.revolution_axis is not None:
        if (profile := _find_revolved_profile(surface, plane)) is not None:
            return profile, plane
        raise InputError(
            f"{surface.source}: is not a surface of revolution about the {'xyz'[plane.revolution_axis]} "
            f"axis, and the model is axisymmetric; export the whole body, a wedge of it or its section"
        )
    expected_name = "xyz"[plane.normal_axis]
    for axis in sorted({0, 1, 2} - {plane.normal_axis}):
        if _find_extruded_profile(surface, Plane(axis, 0.0)) is not None:
            raise InputError(
                f"{surface.source}: its profile lies in the plane normal to {'xyz'[axis]}, but the model's "
                f"plane is normal to {expected_name}; rotate it"
            )
    raise InputError(
        f"{surface.source}: its section varies along {expected_name}, but the model is 2D; give a profile in "
        f"the plane normal to {expected_name}, or its extrusion along {expected_name}"
    )


def _build_profile(surface: Surface, plane: Plane, rows: np.ndarray, segments: np.ndarray) -> Surface:
    corners = project_on_plane(segments, plane.normal_axis, plane.coordinate)
    areas = compute_areas(corners, plane.normal_axis)
    return select_simplices(
        replace(select_simplices(surface, rows), dim=1, corners=corners, areas=areas), areas.any(1)
    )


def _find_extruded_profile(surface: Surface, plane: Plane) -> Surface | None:
    sizes = np.ptp(surface.bounds, axis=0)
    span = sizes[plane.normal_axis]
    is_flat = span <= FLATNESS_TOLERANCE * sizes.max()
    if surface.dim == 1:
        return (
            _build_profile(surface, plane, np.arange(len(surface.areas)), surface.corners)
            if is_flat
            else None
        )
    if is_flat and plane.find_caps(surface).any():
        rows, starts = np.nonzero(match_sides(weld_corners(surface)).valences == 1)
        edges = surface.corners[rows[:, None], (starts[:, None] + (0, 1, 1)) % 3]
        return _build_profile(surface, plane, rows, edges) if len(rows) else None
    fractions = (surface.corners[:, :, plane.normal_axis] - surface.bounds[0, plane.normal_axis]) / max(
        span, 1e-300
    )
    fractions[fractions < 1e-5] = 0
    end, middle, *others = (
        _build_profile(surface, plane, *section_triangles(surface.corners, fractions - level))
        for level in (0, *_SECTION_FRACTIONS)
    )
    if not all(_lies_on(other, middle) and _lies_on(middle, other) for other in others):
        return None
    # The points of an end lie on the true curve, while a section through skewed triangles cuts chords.
    return end if _lies_on(end, middle) and _lies_on(middle, end) else middle


def _find_revolved_profile(surface: Surface, plane: Plane) -> Surface | None:
    walls = select_simplices(surface, ~plane.find_caps(surface))
    rows, segments = section_triangles(walls.corners, walls.corners[:, :, plane.normal_axis])
    is_in_half_plane = plane.radial_sign * segments[:, :2, plane.radial_axis].sum(1) > 0
    profile = _build_profile(walls, plane, rows[is_in_half_plane], segments[is_in_half_plane])
    revolved = replace(walls, corners=plane.project_points(walls.centres)[:, None].repeat(3, axis=1))
    return profile if _lies_on(revolved, profile) else None


def _lies_on(surface: Surface, profile: Surface) -> bool:
    """Return whether the centres of `surface` are on `profile`, up to the error of a tessellation."""
    if not len(surface.areas) or not len(profile.areas):
        return False
    distances = find_nearest_simplex(surface.centres, profile.corners).distance
    deviations = distances / np.ptp(profile.bounds, axis=0).max()
    return bool(
        deviations.max() < MAX_PROFILE_DEVIATION
        and np.average(deviations, weights=surface.measures) < _MAX_MEAN_DEVIATION
    )
