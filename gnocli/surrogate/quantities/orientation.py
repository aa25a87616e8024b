"""Which side of a surface mesh the fluid is on."""

# E elements

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.errors import InputError
from gnocli.meshes.geometry.surface import (
    compute_surface_features,
    find_flat_directions,
    find_surface_components,
)
from gnocli.meshes.geometry.topology import MeshTopology
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows, normalise_rows
from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities import regions

_MAX_HOLE_FRACTION = 0.01  # of the area of a surface that still counts as closed
_MIN_SIDE_INDICATOR = 0.01  # relative; a sheet's enclosed volume or projected area below this is ambiguous
_FLUID_SIDE_HINT = (
    "add `fluid_side`: outside, inside, a direction such as -y, or front or back of the faces' right-hand "
    "normals; or learn the wall from the solver's whole case, with PATCH/FIELD in data.outputs"
)


def is_surface(case: LoadedCase) -> bool:
    """Whether the mesh is a wall, as opposed to a region of fluid: a patch, or curved in space or a plane."""
    return case.mesh.volume_directions is not None or bool(case.geometry.surface_normal.any())


def orient_surface(
    case: LoadedCase,
    read_options: ReadOptions,
    groups: Sequence[regions.Group],
    quantity: Quantity,
    revision: int,
) -> regions.Region | None:
    """Return the cells of a surface, with normals out of the fluid; None if the mesh or a group is not one.

    For `component: normal`, a closed surface of unstated side has its normals outward.
    """
    if regions.is_point_cloud(case) or case.geometry.dim == 3 or case.geometry.thickness:
        if quantity.fluid_side is not None:
            raise InputError("`fluid_side` is for a mesh that is a surface, and this is the fluid; remove it")
        return None
    body = regions.build_body(case, read_options)
    region = regions.build_elements(case, read_options, body)
    masks = [regions.compute_cell_mask(case, region, group) for group in groups]
    masks = [
        mask & (body.elements.dimensions == body.dim) for mask in masks or [np.ones(len(region.cells), bool)]
    ]
    if not all(mask.any() for mask in masks):
        return None
    mask = np.any(masks, axis=0)
    directions = case.mesh.volume_directions
    if quantity.fluid_side is not None:
        normals = -_compute_stated_normals(body, quantity.fluid_side, mask)
    elif directions is not None and directions[region.cells[mask]].any(axis=1).all():
        normals = -_compute_normals_toward(body, directions[region.cells])
    elif (shapes := compute_surface_features(body)) is not None and (
        revision < 2 or _is_closed(case, read_options, body)
    ):
        # The smoothed normals give only the side. The element normals sum to zero on a closed surface.
        normals = _compute_normals_toward(body, np.ascontiguousarray(shapes[1][:, :3]))
        normals *= 1 if quantity.component == "normal" else -1
    elif shapes is None and directions is None and case.mesh.groups:
        return None  # a plane fluid, which needs `over`
    else:
        raise InputError(
            f"the surface is open, and the file does not specify which side the fluid is on; "
            f"{_FLUID_SIDE_HINT}"
        )
    return replace(region, normals=normals).select_by_mask(mask)


def _is_closed(case: LoadedCase, read_options: ReadOptions, body: MeshTopology) -> bool:
    """A rim of length L bounds an area of at most L² / 4π."""
    rim_length = compute_norms(case.geometry.facet_areas).sum()
    max_hole_area = _MAX_HOLE_FRACTION * body.measures.sum() if body.dim == 2 else 0
    return not read_options.periods and rim_length**2 / (4 * np.pi) <= max_hole_area


def _compute_normals_toward(body: MeshTopology, directions: np.ndarray) -> np.ndarray:
    """Return [E, 3]: each element's unit normal on the side that its direction points to."""
    orientations = normalise_rows(body.signed_measures)
    projections = orientations * dot_rows(orientations, directions)[:, None]
    return normalise_rows(projections if body.dim == 2 else directions - projections)


def _compute_stated_normals(
    body: MeshTopology, side: str | tuple[float, ...], mask: np.ndarray
) -> np.ndarray:
    """Return [E, 3]: unit normals into the fluid. Each connected sheet is oriented as a whole."""
    plane_normal = None if body.dim == 2 else _get_plane_normal(body)
    if side in ("front", "back"):
        if plane_normal is not None:
            raise InputError(f"a curve has no {side}; give `fluid_side` as outside, inside or a direction")
        return normalise_rows(body.signed_measures) * (1 if side == "front" else -1)
    sheets = find_surface_components(body, plane_normal)
    net_areas = sheets.sum_rows(sheets.areas)
    volumes = sheets.compute_enclosed_volumes(body)
    indicators = _compute_side_indicators(side, body.dim, sheets.measures, net_areas, volumes)[sheets.indices]
    _check_side_indicators(side, indicators[mask])
    return normalise_rows(sheets.areas) * np.sign(indicators)[:, None]


def find_quadrature_sign(
    quantity: Quantity, read_options: ReadOptions, frame: SurfaceFrame, rule: Quadrature, mask: np.ndarray
) -> float:
    """Return the factor, 1 or -1, that orients the rule's normals as `orient_surface` orients a mesh's.

    `mask` selects the points of the surface that has the fields.
    """
    side: str | tuple[float, ...] | None = quantity.fluid_side
    if side is None and (frame.side != "shell" or not (quantity.is_load or quantity.component == "normal")):
        return 1  # the sign of a flux cancels in a weighted mean
    areas = rule.areas[mask]
    measure = rule.measures[mask].sum(keepdims=True)
    net_area = areas.sum(0)
    if read_options.axis and side is None:  # the radial part cancels over the revolution
        net_area *= np.eye(3)["xyz".index(read_options.axis)]
    is_open = np.linalg.norm(net_area) > _MAX_HOLE_FRACTION * measure[0] or read_options.periods
    if side in ("front", "back") or (side is None and (is_open or read_options.block)):
        raise InputError(
            "the geometry does not specify which side the fluid is on; set `fluid_side` to outside, inside "
            "or a direction such as -y"
        )
    if side is None:
        return -1 if quantity.is_load else 1
    offsets = rule.points[mask] - rule.measures[mask] @ rule.points[mask] / measure
    indicators = _compute_side_indicators(
        side, frame.dim, measure, net_area[None], np.array([np.vdot(offsets, areas)])
    )
    _check_side_indicators(side, indicators)
    return -float(np.sign(indicators[0]))


def _compute_side_indicators(
    side: str | tuple[float, ...], dim: int, measures: np.ndarray, net_areas: np.ndarray, volumes: np.ndarray
) -> np.ndarray:
    """Return a dimensionless number for each sheet, which is positive if its normals point into the fluid."""
    if isinstance(side, str):
        return volumes / measures ** (1 + 1 / dim) * (1 if side == "outside" else -1)
    return net_areas @ side / np.linalg.norm(side) / measures


def _check_side_indicators(side: str | tuple[float, ...], indicators: np.ndarray) -> None:
    if (np.abs(indicators) < _MIN_SIDE_INDICATOR).any():
        cause = "is too flat to have an inside" if isinstance(side, str) else f"does not face {list(side)}"
        raise InputError(f"the surface {cause}; change `fluid_side`")


def _get_plane_normal(body: MeshTopology) -> np.ndarray:
    """A straight line is taken to lie in a plane of constant z."""
    directions = find_flat_directions(body.points)
    if not len(directions):
        raise InputError("the mesh is a curve in space, which has no sides; use a surface")
    return directions[0] if len(directions) == 1 else np.array([0.0, 0, 1])
