"""The region of a mesh that its plots show: a body and its near field, without the far field."""

from dataclasses import dataclass

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.meshes.geometry.vectors import compute_extents
from gnocli.meshes.surfaces.extraction import extract_surface
from gnocli.meshes.surfaces.surface import SurfaceFrame

MARGIN = 0.5  # of the near field on each side, relative to the body's length
MAX_DENSE_EXTENT = 0.2  # of a cube with half of the nodes, relative to the mesh's length


@dataclass(frozen=True, eq=False)
class Zoom:
    bounds: np.ndarray  # [2, 3] the lower and the upper corner of the visible box
    body_bounds: np.ndarray  # [2, 3]
    section_axis: int  # the normal of a plane through the body
    section_offset: float


def find_zoom(case: LoadedCase, frame: SurfaceFrame | None) -> Zoom | None:
    """Return None if the whole mesh is to be shown. `frame` is that of a model that reads the surface."""
    if frame and frame.side == "outside" and frame.dim == case.geometry.dim - 1:
        points = extract_surface(case.mesh, case.geometry, frame.geometry_groups).corners.reshape(-1, 3)
    else:
        points = _find_dense_points(case)
    if not len(points) or not (extents := compute_extents(points)).any():
        return None
    body_bounds = np.array([points.min(0), points.max(0)])
    # The section contains the domain's longest axis, which is usually that of the flow. It is normal to the
    # body's wider remaining axis, such as the span of a wing. Near ties select x and z respectively.
    flow_axis = int((compute_extents(case.mesh.points) * [1.1, 1, 1]).argmax())
    section_axis = int(np.where(np.arange(3) == flow_axis, -1, extents * [1, 1, 1.1]).argmax())
    return Zoom(
        body_bounds + MARGIN * extents.max() * np.array([[-1], [1]]),
        body_bounds,
        section_axis,
        float(np.median(points[:, section_axis])),
    )


def is_within_bounds(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((bounds[0] <= points) & (points <= bounds[1])).all(1)


def _find_dense_points(case: LoadedCase) -> np.ndarray:
    """Return the boundary points, or else the nodes, where the nodes concentrate; none if they do not."""
    nodes = case.geometry.positions
    centre = np.median(nodes, axis=0)
    distances = np.abs(nodes - centre).max(1)
    radius = np.median(distances)
    if 2 * radius > MAX_DENSE_EXTENT * compute_extents(nodes).max():
        return nodes[:0]
    boundary = case.mesh.points[case.geometry.facet_points]
    is_near = np.abs(boundary - centre).max(1) <= 2 * radius
    return boundary[is_near] if is_near.any() else nodes[distances <= radius]
