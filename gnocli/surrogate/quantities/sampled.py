"""Quantities from quadrature rules on a geometry, for a prediction that has no solver mesh."""

# R query points, N points of the surface rule

from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import ReadOptions
from gnocli.errors import InputError, match_groups, match_name
from gnocli.meshes.geometry.vectors import compute_norms, normalise_rows
from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.components import find_quantity_part
from gnocli.surrogate.quantities.domains import Domain, IntegrationRule, is_whole_block
from gnocli.surrogate.quantities.functionals import Functional
from gnocli.surrogate.quantities.orientation import find_quadrature_sign

_REVISION = 2  # no model of an earlier revision predicts from a geometry
_MAX_PROBE_DISTANCE = 2  # from a surface, in units of its rule's spacing


@dataclass(frozen=True, eq=False)
class SampledFunctional:
    points: np.ndarray  # [R, 3] where the fields are needed
    normals: np.ndarray | None  # [R, 3] of the surface rule; None unless every point is on the surface
    functional: Functional  # its rows index `points`
    trailing_normals: np.ndarray | None = None  # if only the last points are on the surface, theirs


def build_sampled_functional(
    quantity: Quantity,
    encoding: Encoding,
    frame: SurfaceFrame,
    surface_rule: Quadrature,
    get_volume_rule: Callable[[], Quadrature | None],
) -> SampledFunctional:
    """Return the functional of a quantity that reads fields, and whose expressions are substituted.

    The caller checks that the point of a `value` in the volume lies inside the domain.

    Raises:
        InputError: The quantity is not defined on this geometry, or needs a group that is not on it or a
            volume that has no rule.
    """
    part = find_quantity_part(quantity, encoding)
    encoding = encoding.select_part(part)
    is_on_surface = bool(part) or frame.side == "shell"
    masks = _collect_groups(frame, surface_rule)
    field_mask = np.ones(len(surface_rule.points), bool)
    if part:
        if (part_name := match_name(part, masks)) is None:
            raise _build_group_error(part)
        field_mask = masks[part_name]
    trailing_normals = None
    if quantity.at:
        rule, normals = _build_probe(quantity.at, frame, surface_rule, field_mask if is_on_surface else None)
    elif is_on_surface or quantity.groups:
        groups = _select_groups(quantity, encoding.read_options, frame, masks, field_mask)
        indices = np.concatenate(list(groups.values()))
        stops = np.cumsum([len(group_indices) for group_indices in groups.values()]).tolist()
        patches = {
            name: slice(stop - len(groups[name]), stop) for name, stop in zip(groups, stops, strict=True)
        }
        points = surface_rule.points[indices]
        measures = surface_rule.measures[indices]
        normals = normalise_rows(surface_rule.areas[indices])
        weights = measures * compute_depths(points, frame, encoding.read_options)
        mean_normals = surface_rule.areas[indices] / measures[:, None]
        rule = IntegrationRule(
            np.arange(len(points)), weights, mean_normals, points, {} if is_on_surface else patches
        )
    else:
        if (volume_rule := get_volume_rule()) is None:
            raise InputError(
                "it needs the volume of the domain, which the surface does not enclose; predict on the "
                "solver's mesh"
            )
        rule = _build_volume_rule(quantity, encoding.read_options, frame, surface_rule, volume_rule)
        normals = None
        if len(rule.rows) > len(volume_rule.points):
            trailing_normals = surface_rule.normals

    def build_rule(_: object, needs_normals: bool) -> IntegrationRule:
        if not needs_normals or rule.normals is None:
            return rule
        sign = find_quadrature_sign(quantity, encoding.read_options, frame, surface_rule, field_mask)
        return replace(rule, normals=sign * rule.normals)

    domain = Domain(frame.dim if is_on_surface else frame.dim + 1, build_rule)
    functional = resolve_name(quantity.kind_spec.builder)(quantity, domain, encoding, _REVISION)
    assert rule.points is not None
    return SampledFunctional(rule.points, normals, functional, trailing_normals)


def _collect_groups(frame: SurfaceFrame, surface_rule: Quadrature) -> dict[str, np.ndarray]:
    """Return the [N] mask of each non-empty group, under its name in the training cases."""
    trained_names = (*frame.geometry_groups, *frame.input_groups)
    masks = {
        match_name(name, dict.fromkeys(trained_names)) or name: mask
        for name, mask in surface_rule.groups.items()
        if mask.any()
    }
    if len(frame.geometry_groups) == 1:
        masks.setdefault(frame.geometry_groups[0], np.ones(len(surface_rule.points), bool))
    return masks


def _select_groups(
    quantity: Quantity,
    read_options: ReadOptions,
    frame: SurfaceFrame,
    masks: dict[str, np.ndarray],
    field_mask: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return disjoint indices of surface points by group. Raise an InputError if a group is missing."""
    known_names = dict.fromkeys([*frame.geometry_groups, *frame.input_groups, *masks])
    is_whole = not quantity.groups
    remaining = field_mask.copy()
    groups = {}
    for pattern in quantity.groups:
        if is_whole_block(pattern, read_options):
            is_whole = True
            continue
        if frame.geometry_groups and not read_options.block and not match_name(pattern, known_names):
            # In the solver's mesh, a wildcard may also match groups off the geometry.
            raise InputError(
                f'"{pattern}" is not the name of a group on the geometry; list such groups in `over`, or '
                f"predict on the solver's mesh"
            )
        names = match_groups(pattern, known_names)
        if not names or not all(name in masks and (masks[name] & field_mask).any() for name in names):
            raise _build_group_error(pattern)
        for name in names:
            if name not in groups:
                groups[name] = np.flatnonzero(masks[name] & remaining)
                remaining &= ~masks[name]
    return {"": np.flatnonzero(field_mask)} if is_whole else groups


def _build_group_error(name: str) -> InputError:
    return InputError(
        f'it needs the group "{name}", which the surface lacks; name that group in the file, or predict on '
        f"the solver's mesh"
    )


def _build_volume_rule(
    quantity: Quantity,
    read_options: ReadOptions,
    frame: SurfaceFrame,
    surface_rule: Quadrature,
    volume_rule: Quadrature,
) -> IntegrationRule:
    if quantity.is_load:
        raise InputError(f"a {quantity.kind} needs a wall; name a group of the geometry in `over`")
    points = volume_rule.points
    weights = volume_rule.measures * compute_depths(points, frame, read_options)
    if quantity.kind in ("min", "max"):  # a solid's extremes are usually on its surface
        points = np.concatenate([points, surface_rule.points])
        weights = np.append(weights, np.zeros(len(surface_rule.points)))
    return IntegrationRule(np.arange(len(points)), weights, points=points)


def _build_probe(
    point: tuple[float, ...], frame: SurfaceFrame, surface_rule: Quadrature, field_mask: np.ndarray | None
) -> tuple[IntegrationRule, np.ndarray | None]:
    """Return the rule of one point, and its normal if the field is on the surface points in `field_mask`."""
    points = np.where(np.isin(range(3), frame.axes), point, frame.bounds[0])[None]
    normals = None
    if field_mask is not None:
        distances = compute_norms(surface_rule.points[field_mask] - points)
        if distances.min() > _MAX_PROBE_DISTANCE * surface_rule.measures.max() ** (1 / frame.dim):
            raise InputError(
                f"the point {list(point)} is {distances.min():.3g} off the surface; check its units and the "
                "surface's"
            )
        normals = normalise_rows(surface_rule.areas[field_mask][[distances.argmin()]])
    return IntegrationRule(np.arange(1), np.ones(1), points=points), normals


def compute_depths(points: np.ndarray, frame: SurfaceFrame, read_options: ReadOptions) -> np.ndarray | float:
    """Return the factor of a plane problem's measures: the circumference, or the mesh's thickness."""
    if read_options.axis:
        return 2 * np.pi * compute_norms(np.delete(points, "xyz".index(read_options.axis), 1))
    return frame.thickness or 1.0
