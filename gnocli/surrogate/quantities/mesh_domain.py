"""The domain of a quantity on a solver's mesh."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.data.variables import Variable
from gnocli.errors import InputError, join_names
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities import regions
from gnocli.surrogate.quantities.domains import Domain, IntegrationRule
from gnocli.surrogate.quantities.orientation import is_surface, orient_surface


@dataclass(frozen=True, eq=False)
class _Selection:
    """The union of a quantity's groups."""

    region: regions.Region | None  # None for the whole mesh, or for groups of isolated points
    patches: dict[str, slice] = field(default_factory=dict)  # by boundary group, its elements in `region`


# A design study changes the direction of a load from row to row, but not its wall.
_WALLS: WeakKeyDictionary[LoadedCase, dict[tuple[object, ...], _Selection]] = WeakKeyDictionary()


def resolve_domain(
    quantity: Quantity, source: LoadedCase | Domain, encoding: Encoding, revision: int
) -> Domain:
    """Return the quantity's domain on the case `source`, or `source` itself if it is a domain."""
    if isinstance(source, Domain):
        return source
    build_rule = partial(_build_rule, quantity, source, encoding.read_options, revision)
    return Domain(source.geometry.dim, build_rule, source)


def _build_rule(
    quantity: Quantity,
    case: LoadedCase,
    read_options: ReadOptions,
    revision: int,
    variables: Sequence[Variable],
    needs_normals: bool,
) -> IntegrationRule:
    location = variables[0].source
    if quantity.at:
        return regions.build_probe(case, read_options, location, quantity.at)
    names = regions.find_group_names(case, read_options, quantity.groups)
    if quantity.is_load:
        walls = _WALLS.setdefault(case, {})
        key = (*names, quantity.fluid_side, quantity.kind, read_options, revision)
        if key not in walls:
            walls[key] = _select_wall(quantity, case, read_options, revision, names)
        selection = walls[key]
    else:
        selection = _select_groups(quantity, case, read_options, revision, names, needs_normals)
    has_face_values = location == "cells" and revision >= 2
    if has_face_values:
        _check_face_values(case, [name for name in names if name not in selection.patches], variables)
    if selection.region:
        rule = selection.region.build_rule(location)
        return replace(rule, patches=selection.patches) if has_face_values else rule
    if not names:
        return regions.integrate_mesh(case, read_options, location)
    if quantity.kind == "integral":
        raise InputError(f'the group "{names[0]}" holds no cell and no face of the boundary; name another')
    mask = np.any([regions.build_group(case, name).point_mask for name in names], axis=0)
    rows = np.flatnonzero(
        mask if location == "points" else get_cell_connectivity(case.mesh).average_indexed(mask)
    )
    return IntegrationRule(rows, np.ones(len(rows)))


def _select_wall(
    quantity: Quantity, case: LoadedCase, read_options: ReadOptions, revision: int, names: list[str]
) -> _Selection:
    """Return the surface that a load acts on, with its normals out of the fluid."""
    groups = [regions.build_group(case, name) for name in names]
    if is_surface(case) or quantity.fluid_side is not None or not groups:
        selection = _Selection(orient_surface(case, read_options, groups, quantity, revision))
    else:
        selection = _merge_regions(
            case, {group.name: regions.build_boundary_region(case, read_options, group) for group in groups}
        )
    if (wall := selection.region) is None:
        raise InputError(
            f"a {quantity.kind} needs a mesh that is a surface or, in `over`, a group of faces on the "
            f"boundary (this mesh's groups: {', '.join(case.mesh.groups) or 'none'})"
        )
    centroids = regions.compute_centroids(case, wall) if quantity.about else None
    return replace(selection, region=replace(wall, centroids=centroids))


def _select_groups(
    quantity: Quantity,
    case: LoadedCase,
    read_options: ReadOptions,
    revision: int,
    names: list[str],
    needs_normals: bool,
) -> _Selection:
    groups = [regions.build_group(case, name) for name in names]
    selection = _merge_regions(
        case, {group.name: regions.build_group_region(case, read_options, group) for group in groups}
    )
    is_boundary = selection.region is not None and selection.region.is_boundary
    if needs_normals and not is_boundary and (is_surface(case) or quantity.fluid_side):
        return _Selection(orient_surface(case, read_options, groups, quantity, revision))
    return selection


def _merge_regions(case: LoadedCase, by_group: dict[str, regions.Region | None]) -> _Selection:
    """Return the union of the groups' regions, in which each element counts once."""
    members = {name: region for name, region in by_group.items() if region}
    if len({region and region.is_boundary for region in by_group.values()}) > 1:
        raise InputError(
            f"the groups {join_names(list(by_group))} are not all boundary faces, all cells or all isolated "
            "points; list groups of one kind in `over`"
        )
    pieces = []
    patches = {}
    counted = np.zeros(0, np.int64)
    # Patches come first, because only they have face values.
    for name, region in sorted(members.items(), key=lambda item: not item[1].follows_patch):
        is_new = ~np.isin(region.indices, counted)
        # A patch keeps its repeated faces, at zero weight, so that its rows match the file's face values.
        piece = (
            replace(region, measures=region.measures * is_new)
            if region.follows_patch
            else region.select_by_mask(is_new)
        )
        if region.is_boundary and (region.follows_patch or name not in case.steps[-1].patches):
            patches[name] = slice(len(counted), len(counted) + len(piece.indices))
        counted = np.append(counted, piece.indices)
        pieces.append(piece)
    return _Selection(regions.concatenate_regions(pieces) if pieces else None, patches)


def _check_face_values(case: LoadedCase, names: list[str], variables: Sequence[Variable]) -> None:
    """Raise an InputError if one of these groups, whose face values cannot be used, has any."""
    for name in names:
        patch = case.steps[-1].patches.get(name)
        if patch and (outputs := [f"{name}/{item.name}" for item in variables if item.name in patch.fields]):
            raise InputError(
                f'the patch "{name}" has face values, and lies between cells, on a period or on the axis; '
                f"learn the patch itself: add {join_names(outputs)} to data.outputs, and use it here"
            )
