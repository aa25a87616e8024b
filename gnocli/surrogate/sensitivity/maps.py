"""The field Q_sensitivity: the change of a quantity per unit of outward movement and of area.

With v_m the outward movement of mode m, the map is the one combination g of the v_m for which every
∫ g v_m dA is the derivative along that mode. It is the L2 projection of the shape gradient onto the modes.
"""

# N points or cells, M modes

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gnocli.data.shape_encoding import EncodedShape
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.meshes.mesh import Location, Mesh
from gnocli.meshes.surfaces.cad import CadSurface, SurfaceQueries
from gnocli.meshes.surfaces.profiles import FLATNESS_TOLERANCE, get_plane
from gnocli.surrogate.output import CaseOutput
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.sensitivity.derivatives import Sensitivities
from gnocli.surrogate.surfaces.prediction import SurfacePrediction
from gnocli.surrogate.surfaces.refinement import refine_surface

_MIN_EIGENVALUE = 1e-3  # of the largest; a mode that only slides a group along the surface has no map


def add_sensitivities(
    output: CaseOutput, prediction: Prediction | SurfacePrediction, sensitivities: Sensitivities
) -> CaseOutput:
    """Return `output` with the derivatives in its field data, and the maps on the blocks of the surface."""
    field_data = output.field_data | {
        name: np.array([value]) for name, value in sensitivities.columns.items()
    }
    shape = sensitivities.shape
    if not (shape and sensitivities.mode_derivatives):
        return replace(output, field_data=field_data)
    encoding = (prediction.design if isinstance(prediction, SurfacePrediction) else prediction).encoding
    axis = encoding.read_options.axis
    blocks = dict(output.blocks)
    walls = [name for name in blocks if name in shape.encoding.surface_parts]
    for name in walls or [name for name in blocks if name not in encoding.part_names]:
        mesh = blocks[name][0]
        location = _select_location(mesh, shape, is_wall=bool(walls))
        queries = _locate_queries(mesh, location, shape, axis)
        maps = _compute_maps(sensitivities, queries, _compute_depths(mesh, shape, axis))
        blocks[name] = [_add_fields(step, location, maps) for step in blocks[name]]
    return replace(output, blocks=blocks, field_data=field_data)


def _select_location(mesh: Mesh, shape: EncodedShape, is_wall: bool) -> Location:
    """A map jumps at the edges of a surface, so it is on the cells unless they fill the domain or a
    region.
    """
    frame = shape.encoding.frame
    is_extrusion = frame.dim == 1 and mesh.dimension == 2 and _measure_span(mesh, shape) > 0
    return "cells" if is_wall or is_extrusion or mesh.dimension == frame.dim else "points"


def _locate_queries(mesh: Mesh, location: Location, shape: EncodedShape, axis: str | None) -> SurfaceQueries:
    frame = shape.encoding.frame
    surface = shape.surface
    if isinstance(surface, CadSurface) and location == "cells":
        return refine_surface(surface, frame).locate_queries(location)
    points = mesh.points.astype(np.float64)
    if location == "cells":
        points = get_cell_connectivity(mesh).average_indexed(points)
    if frame.dim == 1:
        plane = replace(get_plane(frame, axis), coordinate=surface.bounds[0, 3 - sum(frame.axes)])
        points = plane.project_points(points)
    nearest = shape.features.find_nearest(points)
    is_on_surface = nearest.distance <= FLATNESS_TOLERANCE * frame.length
    return SurfaceQueries(nearest.values[:, :3], nearest.values[:, 3:], is_on_surface | (location == "cells"))


def _measure_span(mesh: Mesh, shape: EncodedShape) -> float:
    """Return the extent of `mesh` along the normal of a 2D model's plane, or 0 if it is flat."""
    frame = shape.encoding.frame
    span = float(np.ptp(mesh.points[:, 3 - sum(frame.axes)]))
    return span if span > FLATNESS_TOLERANCE * frame.length else 0.0


def _compute_depths(mesh: Mesh, shape: EncodedShape, axis: str | None) -> np.ndarray | float:
    """Return the factor from the quadrature's measures to areas: the circumference, or the span of `mesh`."""
    frame = shape.encoding.frame
    if axis:
        return 2 * np.pi * np.abs(shape.features.quadrature.points[:, get_plane(frame, axis).radial_axis])
    return (_measure_span(mesh, shape) if frame.dim == 1 else 0) or 1.0


def _compute_maps(
    sensitivities: Sensitivities, queries: SurfaceQueries, depths: np.ndarray | float
) -> dict[str, np.ndarray]:
    """Return each field [N], which is NaN off the surface."""
    shape = sensitivities.shape
    basis = sensitivities.basis
    assert shape and basis
    sign = -1 if shape.encoding.frame.side == "outside" else 1  # normals point out of the domain

    def compute_movements(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return sign * np.einsum("mnd,nd->mn", basis.compute_displacements(points), normals)

    rule = shape.features.quadrature
    movements = compute_movements(rule.points, rule.normals)
    inverse_gram = np.linalg.pinv(movements * rule.measures * depths @ movements.T, _MIN_EIGENVALUE)
    mask = queries.is_on_geometry
    duals = np.full((basis.mode_count, len(mask)), np.nan)
    duals[:, mask] = inverse_gram @ compute_movements(queries.positions[mask], queries.normals[mask])
    return {f"{name}_sensitivity": each @ duals for name, each in sensitivities.mode_derivatives.items()}


def _add_fields(mesh: Mesh, location: Location, fields: Mapping[str, np.ndarray]) -> Mesh:
    if location == "cells":
        return replace(mesh, cell_fields={**mesh.cell_fields, **fields})
    return replace(mesh, point_fields={**mesh.point_fields, **fields})
