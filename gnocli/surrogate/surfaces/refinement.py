"""The mesh that shows the fields of a CAD surface."""

# S simplices

from dataclasses import replace

import numpy as np

from gnocli.meshes.cell_types import LINE, TRIANGLE
from gnocli.meshes.mesh import Cells, Mesh
from gnocli.meshes.surfaces.cad import CadSurface
from gnocli.meshes.surfaces.quadrature import label_voxels
from gnocli.meshes.surfaces.simplices import subdivide_surface
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

# Lengths are relative to `frame.length`.
_COARSE_LENGTH = 1 / 12
_REFINED_LENGTH = 1 / 64
_MAX_COARSE_FRACTION = 0.05  # of the area
_MAX_ADDED_CELLS = 400_000
_SPAN_SCALE = 2.0**-30  # the fields of a 2D model are constant along an extrusion, which is not subdivided


def refine_surface(surface: CadSurface, frame: SurfaceFrame) -> CadSurface:
    """Return `surface` with the mesh to write: the file's own, unless its cells would hide the fields.

    Coarse cells hide them, and so do the faces of other groups around the geometry, such as a far field.
    """
    simplices = surface.file_simplices
    pieces = simplices.surface
    plane = surface.plane
    is_shown = np.ones(len(pieces.areas), bool)
    if plane and pieces.dim == 2 and frame.side != "inside":
        is_shown = ~plane.find_caps(pieces)
    if plane and (plane.revolution_axis is not None or not is_shown.any()):
        pieces = Surface(surface.source, 1, surface.corners, surface.areas)
        is_shown = np.ones(len(pieces.areas), bool)
    scales = np.where(np.isin(range(3), frame.axes), 1, _SPAN_SCALE)
    corners = pieces.corners * scales
    lengths = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(1) * is_shown
    coarse_measure = pieces.measures[lengths > _COARSE_LENGTH * frame.length].sum()
    if coarse_measure > _MAX_COARSE_FRACTION * pieces.measures[is_shown].sum():
        max_length = _REFINED_LENGTH * frame.length
        while np.square(lengths[lengths > max_length] / max_length).sum() > _MAX_ADDED_CELLS:
            max_length *= 1.25
        shown = Surface(pieces.source, pieces.dim, corners[is_shown], pieces.areas[is_shown])
        pieces = subdivide_surface(shown, max_length)[0]
        pieces = replace(pieces, corners=pieces.corners / scales)
    elif pieces is simplices.surface and np.allclose(
        np.ptp(simplices.mesh.points, axis=0), np.ptp(pieces.bounds, axis=0)
    ):
        return surface
    points = pieces.corners.reshape(-1, 3)
    labels, first_rows = label_voxels(points, 1e-7 * frame.length)
    indices = labels.reshape(-1, 3)
    cells = Cells(
        np.full(len(indices), TRIANGLE if pieces.dim == 2 else LINE, np.uint8),
        (pieces.dim + 1) * np.arange(len(indices) + 1),
        indices[:, : pieces.dim + 1].ravel(),
    )
    mesh = Mesh(surface.source, points[first_rows], cells)
    refined = replace(simplices, mesh=mesh, surface=pieces, cells=np.arange(len(indices)), points=indices)
    return replace(surface, file_simplices=refined)
