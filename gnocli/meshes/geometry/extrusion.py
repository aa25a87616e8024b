"""Solid meshes one cell thick, which finite-volume codes write for plane and axisymmetric problems."""

from dataclasses import dataclass

import numpy as np

from gnocli.meshes.cell_types import POLYGON
from gnocli.meshes.geometry.elements import Elements
from gnocli.meshes.geometry.vectors import compute_extents, compute_norms, normalise_rows

MAX_WEDGE_ANGLE = np.radians(15)


@dataclass(frozen=True, eq=False)
class MidPlane:
    points: np.ndarray  # projected onto the mid-plane
    elements: Elements  # a polygon for each solid
    representatives: np.ndarray  # for each point, itself or the opposite point in the lower layer
    thickness: float  # 0 for a wedge


def collapse_extrusion(points: np.ndarray, solids: Elements, axis: int | None) -> MidPlane | None:
    """Collapse one layer of prisms between two coordinate planes or in a wedge; None for other meshes."""
    is_used = solids.get_point_mask(len(points))
    used_points = points if is_used.all() else points[is_used]
    sizes = compute_extents(used_points)
    for normal_axis in sorted((2, 1, 0), key=lambda index: sizes[index]):
        thickness = sizes[normal_axis]
        middle = used_points[:, normal_axis].min() + thickness / 2
        if thickness > 0 and np.abs(used_points[:, normal_axis] - middle).min() > 0.499 * thickness:
            projected = points.copy()
            projected[:, normal_axis] = middle
            layers = np.sign(points[:, normal_axis] - middle)
            if mid_plane := _merge_layers(projected, solids, layers, thickness):
                return mid_plane
    return None if axis is None else _collapse_wedge(points, solids, is_used, axis)


def _collapse_wedge(points: np.ndarray, solids: Elements, is_used: np.ndarray, axis: int) -> MidPlane | None:
    radial = points.copy()
    radial[:, axis] = 0
    radii = compute_norms(radial)
    is_off_axis = radii > 1e-6 * radii.max()
    bisector = normalise_rows(normalise_rows(radial[is_used & is_off_axis]).sum(axis=0, keepdims=True))[0]
    azimuthal = np.cross(np.eye(3)[axis], bisector)
    angles = np.arctan2(radial @ azimuthal, radial @ bisector) * is_off_axis
    half_angles = np.abs(angles[is_used & is_off_axis])
    if half_angles.max() > MAX_WEDGE_ANGLE / 2 or half_angles.min() < 0.9 * half_angles.max():
        return None
    projected = points - radial + radii[:, None] * np.where(np.abs(bisector) > 1e-6, bisector, 0)
    return _merge_layers(projected, solids, np.sign(angles), 0.0)


def _merge_layers(
    projected: np.ndarray, solids: Elements, layers: np.ndarray, thickness: float
) -> MidPlane | None:
    """`layers` is -1 or 1 for the points of the lower and upper layer, and 0 on a wedge's axis."""
    owners, faces = solids.get_facets(np.arange(solids.facet_offsets[-1]))
    lower_faces = np.flatnonzero(faces.reduce_all(layers <= 0) & ~faces.reduce_all(layers == 0))
    if not np.array_equal(owners[lower_faces], np.arange(len(solids))):
        return None
    # Points are paired by the edges between the layers, so the two faces of a baffle are not merged.
    edge_starts = faces.indices
    edge_ends = faces.indices[faces.next_positions]
    is_crossing = layers[edge_starts] * layers[edge_ends] < 0
    edge_starts = edge_starts[is_crossing]
    edge_ends = edge_ends[is_crossing]
    lower = np.where(layers[edge_starts] < 0, edge_starts, edge_ends)
    upper = np.where(layers[edge_starts] < 0, edge_ends, edge_starts)
    representatives = np.arange(len(projected), dtype=np.int32)
    representatives[upper] = lower
    if (representatives[upper] != lower).any():
        return None
    if (
        compute_norms(projected[edge_starts] - projected[edge_ends]).max()
        > 1e-4 * compute_extents(projected).max()
    ):
        return None
    polygons = Elements(np.full(len(solids), POLYGON, np.uint8), faces.take_rows(lower_faces), solids.cells)
    return MidPlane(projected, polygons, representatives, float(thickness))
