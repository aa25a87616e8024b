"""The surface of a solver's mesh, and the frame of a set of training surfaces."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gnocli.errors import InputError, match_name, suggest_name
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.geometry.features import Geometry
from gnocli.meshes.geometry.vectors import compute_extents
from gnocli.meshes.mesh import Mesh
from gnocli.meshes.surfaces.mesh_facets import MeshFacets, find_mesh_facets, find_shell_facets
from gnocli.meshes.surfaces.simplices import compute_heights, concatenate_surfaces
from gnocli.meshes.surfaces.surface import DomainSide, Surface, SurfaceFrame


def extract_surface(
    mesh: Mesh, geometry: Geometry, geometry_groups: Sequence[str] = (), input_groups: Sequence[str] = ()
) -> Surface:
    """Return the boundary facets of `geometry_groups`, by default all; or a shell's own cells.

    A geometry group that is not on the mesh's boundary comes from the part of that name.

    Raises:
        InputError: The mesh lacks one of the groups, or has no surface.
    """
    return _extract_with_facets(mesh, geometry, geometry_groups, input_groups)[0]


def fit_surface_frame(
    meshes: Iterable[tuple[Mesh, Geometry]], geometry_groups: Sequence[str], input_groups: Sequence[str]
) -> SurfaceFrame:
    """Raise an InputError with the reason if the meshes have no surface that describes them."""
    bounds = []
    domain_bounds = []
    measures = []
    enclosed_measures = []
    net_areas = []
    sources = {}  # by the pair of axes and shell flag
    for mesh, geometry in meshes:
        surface, facets = _extract_with_facets(mesh, geometry, geometry_groups, input_groups)
        is_shell = facets is not None and facets.is_shell
        axes = _find_axes(surface)
        sources[axes, is_shell] = mesh.source
        if len(sources) > 1:
            raise InputError(f"{' and '.join(sources.values())}: differ in their dimension or their plane")
        bounds.append(surface.bounds)
        domain_bounds.append([(column.min(), column.max()) for column in mesh.points.T])
        measures.append(surface.measures.sum())
        enclosed_measures.append(surface.compute_enclosed_measure())
        net_areas.append(surface.areas.sum(0))
    is_in_plane = np.isin(np.arange(3), axes)
    lower = np.where(is_in_plane, np.min(bounds, axis=(0, 1)), bounds[0][0])
    upper = np.where(is_in_plane, np.max(bounds, axis=(0, 1)), bounds[0][0])
    side: DomainSide = "shell" if is_shell else "inside" if np.mean(enclosed_measures) > 0 else "outside"
    return SurfaceFrame(
        geometry_groups=tuple(geometry_groups),
        input_groups=tuple(input_groups),
        dim=surface.dim,
        axes=axes,
        side=side,
        bounds=(tuple(lower.tolist()), tuple(upper.tolist())),
        domain_bounds=(
            tuple(np.min(domain_bounds, axis=(0, 2)).tolist()),
            tuple(np.max(domain_bounds, axis=(0, 2)).tolist()),
        ),
        length=float(np.sqrt(np.mean(measures)) if surface.dim == 2 else np.mean(measures) / 2),
        thickness=geometry.thickness if facets is None else facets.thickness,
        mean_normal=tuple((np.sum(net_areas, 0) / np.sum(measures)).tolist()),
    )


def _find_axes(surface: Surface) -> tuple[int, ...]:
    if surface.dim == 2:
        return 0, 1, 2
    # A straight wall lies in two coordinate planes, but its normal in only one.
    sizes = compute_extents(surface.corners.reshape(-1, 3)) + np.abs(surface.areas).sum(0)
    axes = tuple(np.flatnonzero(sizes > 1e-5 * sizes.max()).tolist())
    if len(axes) != 2:
        raise InputError(f"{surface.source}: lies in a plane that is not normal to x, y or z")
    return axes


def _extract_with_facets(
    mesh: Mesh, geometry: Geometry, geometry_groups: Sequence[str], input_groups: Sequence[str]
) -> tuple[Surface, MeshFacets | None]:
    """The facets are None for a point cloud whose geometry groups are all parts."""
    part_names = {name: key for name in geometry_groups if (key := match_name(name, mesh.parts))}
    if geometry_groups and len(part_names) == len(geometry_groups) and not len(geometry.facet_cells):
        facets = None
        masks = {}
    else:
        facets = find_mesh_facets(mesh, geometry)
        masks = {name: facets.find_group_facets(name) for name in mesh.groups}
    pieces = []
    boundary_groups = []
    for name in geometry_groups:
        part = mesh.parts.get(part_names.get(name, ""))
        facet_count = masks[key].sum() if (key := match_name(name, masks)) else 0
        if part is not None and facet_count < len(part.cells) / 4:
            pieces.append(_extract_part(part, part_names[name], geometry))
        elif not masks.get(key := _resolve_group(mesh, name, "data.geometry"), np.zeros(0)).any():
            raise InputError(
                f'{mesh.source}: the group "{name}" has no face on the boundary; remove it from data.geometry'
            )
        else:
            boundary_groups.append(key)
    if facets is not None and (boundary_groups or not geometry_groups):
        rows, corners, areas = facets.split_into_simplices()
        if boundary_groups:
            is_kept = np.any([masks[name] for name in boundary_groups], axis=0)[rows]
            rows = rows[is_kept]
            corners = corners[is_kept]
            areas = areas[is_kept]
        # A set of all nodes, or the front of a mesh one cell thick, covers every facet but is no boundary.
        groups = {
            name: mask[rows]
            for name, mask in masks.items()
            if name in (*mesh.patches, *boundary_groups)
            or facets.is_shell
            or len(mesh.groups[name]) < len(geometry.vertex_offsets) - 1
        }
        pieces.append(Surface(mesh.source, facets.dim, corners, areas, groups))
    if len({piece.dim for piece in pieces}) > 1:
        raise InputError(f"{mesh.source}: the groups of data.geometry differ in their dimension")
    markers = {
        name: _build_marker(mesh, facets, masks, _resolve_group(mesh, name, "data.inputs"))
        for name in input_groups
    }
    return replace(concatenate_surfaces(pieces), source=mesh.source, markers=markers), facets


def _resolve_group(mesh: Mesh, name: str, recipe_key: str) -> str:
    if (key := match_name(name, mesh.groups)) is None:
        raise InputError(
            f'{mesh.source}: has no group "{name}", which {recipe_key} names; '
            f"{suggest_name(name, mesh.groups)}"
        )
    return key


def _extract_part(part: Mesh, name: str, geometry: Geometry) -> Surface:
    """Orient the part away from the side on which most nodes of the volume are."""
    facets = find_shell_facets(part, flatten=geometry.dim < 3)
    _, corners, areas = facets.split_into_simplices()
    surface = Surface(part.source, facets.dim, corners, areas, {name: np.ones(len(areas), bool)})
    nodes = geometry.positions[:: len(geometry.positions) // 500 + 1]
    nearest = find_nearest_simplex(nodes, corners, surface.normals).simplex
    heights = compute_heights(surface, nodes, nearest)
    return replace(surface, areas=-areas) if np.sign(heights).sum() > 0 else surface


def _build_marker(
    mesh: Mesh, facets: MeshFacets | None, masks: dict[str, np.ndarray], name: str
) -> np.ndarray:
    """Return the corners of the group's facets, and of its edges and points that belong to none of them."""
    if facets is None:
        return mesh.points[mesh.groups[name], None].repeat(3, axis=1).astype(np.float64)
    points = facets.facets.points
    polygons = facets.facets.vertices
    group_facets = facets.facets.apply_mask(masks[name])
    is_member, other_rows = facets.find_group_vertices(name)
    is_isolated = is_member.copy()
    is_isolated[group_facets.vertices.indices] = False
    edges = np.stack([polygons.indices, polygons.indices[polygons.next_positions]], axis=1)
    edges = np.unique(np.sort(edges[is_member[edges].all(1) & is_isolated[edges].any(1)]), axis=0)
    is_isolated[edges] = False
    isolated_points = np.concatenate([points[is_isolated], facets.project_points(mesh.points[other_rows])])
    return np.concatenate(
        [
            replace(facets, facets=group_facets).split_into_simplices()[1],
            points[edges[:, [0, 1, 1]]],
            isolated_points[:, None].repeat(3, axis=1),
        ]
    )
