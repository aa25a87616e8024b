"""The surface of a design from a CAD file, in the frame of a model's training surfaces."""

# S simplices; P points and M cells of the mesh

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from gnocli.errors import InputError, join_names, match_name, warn_user
from gnocli.meshes.geometry.bvh import SimplexTree
from gnocli.meshes.geometry.coincident_points import GRAPHICS_SUFFIXES
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity, validate_points
from gnocli.meshes.geometry.vectors import compute_extents, dot_rows, normalise_rows
from gnocli.meshes.mesh import Location, Mesh
from gnocli.meshes.surfaces.connectivity import WELD_TOLERANCE
from gnocli.meshes.surfaces.frame_checks import check_closure, check_size, clip_to_domain
from gnocli.meshes.surfaces.orientation import orient_surface
from gnocli.meshes.surfaces.profiles import (
    FLATNESS_TOLERANCE,
    MAX_PROFILE_DEVIATION,
    Plane,
    get_plane,
    reduce_to_profile,
)
from gnocli.meshes.surfaces.quadrature import label_voxels, sum_by_label
from gnocli.meshes.surfaces.simplices import compute_areas, select_simplices, triangulate_elements
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

_NAMING_ADVICE = (
    'give its faces that name: "solid NAME" in an ASCII STL file, "g NAME" in an OBJ file, '
    "or a block of a .vtm file"
)


@dataclass(frozen=True, eq=False)
class SurfaceQueries:
    """Where to evaluate a surface field for each cell or point of a mesh; in the plane, for a 2D model."""

    positions: np.ndarray  # [rows, 3]
    normals: np.ndarray  # [rows, 3] out of the domain
    is_on_geometry: np.ndarray  # [rows] false on end caps, buried faces and the faces of other groups


@dataclass(frozen=True, eq=False)
class _FileSimplices:
    """The cells of a mesh as simplices, in the file's position and winding."""

    mesh: Mesh
    surface: Surface  # the areas of segments are their edge vectors
    cells: np.ndarray  # [S]
    points: np.ndarray  # [S, 3] indices into the mesh's points

    def apply_mask(self, mask: np.ndarray) -> "_FileSimplices":
        if mask.all():
            return self
        return _FileSimplices(
            self.mesh, select_simplices(self.surface, mask), self.cells[mask], self.points[mask]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CadSurface(Surface):
    """A surface that can be mapped back to the mesh that it was read from."""

    file_simplices: _FileSimplices  # those of the geometry groups
    plane: Plane | None

    def locate_queries(self, location: Location) -> SurfaceQueries:
        """Return the queries for the mesh's cells or points."""
        simplices = self.file_simplices
        mesh = simplices.mesh
        closest_points, normals, is_on_geometry = self._located_simplices
        weights = (simplices.surface.measures * is_on_geometry)[:, None]
        if location == "cells":
            moments = np.hstack([weights, weights * closest_points, weights * normals])
            sums = sum_by_label(simplices.cells, len(mesh.cells), moments)
            positions = sums[:, 1:4] / np.maximum(sums[:, :1], 1e-300)
            return SurfaceQueries(positions, normalise_rows(sums[:, 4:]), sums[:, 0] > 0)
        # A file may repeat a point for each of its cells; the copies get one normal.
        vertices, first_rows = label_voxels(mesh.points.astype(np.float64), WELD_TOLERANCE * self._size)
        moments = np.hstack([weights, weights * normals]).repeat(3, axis=0)
        sums = sum_by_label(vertices[simplices.points.ravel()], len(first_rows), moments)
        positions, nearest_normals, distances = self._find_closest(mesh.points[first_rows].astype(np.float64))
        is_adjacent = sums[:, 0] > 0
        is_on_geometry = (distances <= FLATNESS_TOLERANCE * self._size) | (is_adjacent & (self.dim == 1))
        normals = normalise_rows(np.where(is_adjacent[:, None], sums[:, 1:], nearest_normals))
        return SurfaceQueries(positions[vertices], normals[vertices], is_on_geometry[vertices])

    @cached_property
    def _size(self) -> float:
        return float(np.ptp(self.bounds, axis=0).max())

    @cached_property
    def _tree(self) -> SimplexTree:
        return SimplexTree(self.corners, self.normals, self.corners)

    @cached_property
    def _located_simplices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The closest point, the normal there and whether it is on the geometry, for each file simplex."""
        surface = self.file_simplices.surface
        positions, normals, distances = self._find_closest(surface.centres)
        if self.plane is None or surface.dim == 1:
            return positions, normals, distances <= FLATNESS_TOLERANCE * self._size
        return (
            positions,
            normals,
            (distances <= MAX_PROFILE_DEVIATION * self._size) & ~self.plane.find_caps(surface),
        )

    def _find_closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nearest = self._tree.find_nearest(points if self.plane is None else self.plane.project_points(points))
        return nearest.values, self.normals[nearest.simplex], nearest.distance


def is_surface_mesh(mesh: Mesh, frame: SurfaceFrame) -> bool:
    """Return whether `mesh` is a surface for `read_surface`, and not a mesh like those of the training."""
    dim = mesh.dimension
    if dim in (0, 3):
        return False
    if PurePath(mesh.source).suffix.lower() in GRAPHICS_SUFFIXES and not (
        mesh.point_fields or mesh.cell_fields
    ):
        return True
    if frame.side == "shell":
        return False
    sizes = compute_extents(mesh.points)
    if frame.dim == 2 or dim == 1 or sizes.min() > FLATNESS_TOLERANCE * sizes.max():
        return True
    # A flat mesh of the body is nearer to the size of the geometry than to that of the domain.
    geometry_size, domain_size = np.ptp([frame.bounds, frame.domain_bounds], axis=1)[:, frame.axes].max(1)
    has_boundary_groups = any(match_name(name, mesh.groups) for name in frame.geometry_groups)
    return (
        frame.side == "outside"
        and not has_boundary_groups
        and bool(sizes.max() ** 2 < geometry_size * domain_size)
    )


def read_surface(
    mesh: Mesh, frame: SurfaceFrame, axis: str | None = None, periods: Sequence[Sequence[float]] = ()
) -> CadSurface:
    """Select, repair and orient the geometry in a mesh of polygons or lines.

    Args:
        mesh: a CAD surface; for a 2D model also a polyline, a flat region or an extrusion.
        frame: that of the model.
        axis: the model's data.axis. The mesh may then be a surface of revolution.
        periods: the model's data.periods. Periodic faces are no part of the geometry.

    Raises:
        InputError: The mesh lacks a group, has large holes, or has other units or another dimension.
    """
    simplices = _triangulate_mesh(mesh)
    keys = [match_name(name, simplices.surface.groups) for name in frame.geometry_groups]
    geometry = simplices
    if any(keys):
        masks = [
            _get_group(mesh, simplices.surface.groups, name, "geometry") for name in frame.geometry_groups
        ]
        is_geometry = np.any(masks, axis=0)
        geometry = simplices.apply_mask(is_geometry)
        _warn_ignored_bodies(select_simplices(simplices.surface, ~is_geometry), frame)
    surface = geometry.surface
    if len(keys) == 1 and not any(keys):
        surface = replace(
            surface, groups=surface.groups | {frame.geometry_groups[0]: np.ones(len(surface.areas), bool)}
        )
    plane = None
    if frame.dim == 1:
        surface, plane = reduce_to_profile(surface, get_plane(frame, axis))
    check_size(surface, frame)
    oriented, leak_fraction = orient_surface(surface, frame)
    check_closure(oriented, frame, leak_fraction, axis is not None or len(periods) > 0)
    oriented = _remove_periodic_faces(clip_to_domain(oriented, frame, axis), periods)
    markers = {name: _build_marker(simplices, surface, name, plane) for name in frame.input_groups}
    groups = {name: mask for name, mask in oriented.groups.items() if mask.any()}
    return CadSurface(
        mesh.source,
        frame.dim,
        oriented.corners,
        oriented.areas,
        groups,
        markers,
        file_simplices=geometry,
        plane=plane,
    )


def _warn_ignored_bodies(ignored: Surface, frame: SurfaceFrame) -> None:
    """Name the groups of `ignored` within the domain. Those that reach its bounds are inlets or far
    fields.
    """
    lower, upper = np.array(frame.domain_bounds)[:, frame.axes]
    margin = 0.01 * (upper - lower)
    names = []
    for name, mask in ignored.groups.items():
        corners = ignored.corners[mask][:, :, frame.axes]
        if mask.any() and ((lower + margin < corners) & (corners < upper - margin)).all():
            names.append(name)
    if names:
        warn_user(
            f"{ignored.source}: the model ignores {join_names(names)}, since its geometry is only "
            f"{join_names(list(frame.geometry_groups))}. Give faces of the design one of those names"
        )


def _triangulate_mesh(mesh: Mesh) -> _FileSimplices:
    points = validate_points(mesh)
    elements = extract_elements(mesh, get_cell_connectivity(mesh))
    dim = int(elements.dimensions.max(initial=0))
    if dim not in (1, 2):
        raise InputError(f"{mesh.source}: is not a surface; export the geometry's faces, for example as STL")
    cells, indices = triangulate_elements(points, elements.apply_mask(elements.dimensions == dim))
    corners = points.take(indices, axis=0)
    areas = compute_areas(corners) if dim == 2 else corners[:, 1] - corners[:, 0]
    has_measure = dot_rows(areas, areas) > 0
    if not has_measure.any():
        raise InputError(f"{mesh.source}: its cells have no length or area; check its coordinates")
    groups = {}
    for name, rows in mesh.groups.items():
        point_mask = np.zeros(len(points), bool)
        point_mask[rows] = True
        if (mask := np.logical_and.reduce(list(point_mask[indices.T])) & has_measure).any():
            groups[name] = mask
    surface = Surface(mesh.source, dim, corners, areas, groups)
    return _FileSimplices(mesh, surface, cells, indices).apply_mask(has_measure)


def _get_group(mesh: Mesh, groups: dict[str, np.ndarray], name: str, role: str) -> np.ndarray:
    if (key := match_name(name, groups)) is None:
        raise InputError(
            f'{mesh.source}: lacks the model\'s {role} group "{name}" (it has '
            f"{join_names(list(groups)) or 'no groups'}); "
            f"{_NAMING_ADVICE}"
        )
    return groups[key]


def _build_marker(simplices: _FileSimplices, geometry: Surface, name: str, plane: Plane | None) -> np.ndarray:
    """Return the corners of a group's faces or, if it has none, of its edges or points."""
    mesh = simplices.mesh
    if match_name(name, mesh.groups) is None and (key := match_name(name, geometry.groups)):
        return geometry.corners[geometry.groups[key]]
    rows = _get_group(mesh, mesh.groups, name, "input")
    if key := match_name(name, simplices.surface.groups):
        faces = select_simplices(simplices.surface, simplices.surface.groups[key])
        return faces.corners if plane is None else reduce_to_profile(faces, plane)[0].corners
    edges = np.stack([simplices.points.ravel(), np.roll(simplices.points, -1, axis=1).ravel()], axis=1)
    edges = np.unique(np.sort(edges[np.isin(edges, rows).all(1)]), axis=0)
    indices = np.concatenate([edges[:, [0, 1, 1]], np.setdiff1d(rows, edges)[:, None].repeat(3, axis=1)])
    points = mesh.points[indices.ravel()].astype(np.float64)
    return (points if plane is None else plane.project_points(points)).reshape(-1, 3, 3)


def _remove_periodic_faces(surface: Surface, periods: Sequence[Sequence[float]]) -> Surface:
    if not len(periods):
        return surface
    tree = SimplexTree(surface.corners, surface.normals)
    is_periodic = np.zeros(len(surface.areas), bool)
    for period in periods:
        shift = np.pad(period, (0, 3 - len(period)))
        nearest = tree.find_nearest(surface.centres - np.sign(surface.normals @ shift)[:, None] * shift)
        is_opposite = dot_rows(surface.normals, surface.normals[nearest.simplex]) < -0.9
        is_periodic |= is_opposite & (nearest.distance < 1e-3 * np.linalg.norm(shift))
    return select_simplices(surface, ~is_periodic)
