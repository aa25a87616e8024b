"""Parts of a mesh as weighted sums over a field's rows: the mesh, a group, a wall, a point."""

# R elements of a region (cells or boundary facets), P points of the mesh

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.errors import InputError, match_groups, match_name, suggest_name
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity, validate_points
from gnocli.meshes.geometry.topology import MeshTopology, build_topology
from gnocli.meshes.geometry.vectors import compute_norms
from gnocli.surrogate.quantities.domains import IntegrationRule, is_whole_block

_POLYGON_TYPES = (5, 7, 9)  # VTK's triangle, polygon and quad, which list their points around the rim


@dataclass(frozen=True, eq=False)
class Region:
    """A set of cells or of boundary facets, with their quadrature."""

    indices: np.ndarray  # [R] among all the mesh's elements, or all its boundary facets
    points: CsrArray  # the mesh's point indices at the corners of each element
    cells: np.ndarray  # [R] the index of the cell, or of the cell that the facet bounds
    measures: np.ndarray  # [R]
    normals: np.ndarray | None = None  # [R, 3] out of the fluid, if the region is a surface
    is_boundary: bool = False  # the elements are facets of the cells
    follows_patch: bool = False  # the elements are a patch's faces, in its order
    centroids: np.ndarray | None = None  # [R, 3] for a moment; set after the elements are selected

    def build_rule(self, location: str) -> IntegrationRule:
        """For a field on points, each corner of an element has an equal share of its measure."""
        if location == "cells":
            return IntegrationRule(self.cells, self.measures, self.normals, self.centroids)
        elements = self.points.rows
        return IntegrationRule(
            self.points.indices,
            (self.measures / self.points.sizes)[elements],
            None if self.normals is None else self.normals[elements],
            None if self.centroids is None else self.centroids[elements],
        )

    def select_by_mask(self, mask: np.ndarray) -> "Region":
        return self.select_by_index(np.flatnonzero(mask))

    def select_by_index(self, indices: np.ndarray) -> "Region":
        return replace(
            self,
            indices=self.indices[indices],
            points=self.points.take_rows(indices),
            cells=self.cells[indices],
            measures=self.measures[indices],
            normals=None if self.normals is None else self.normals[indices],
        )


@dataclass(frozen=True, eq=False)
class Group:
    name: str  # as the file spells it
    point_mask: np.ndarray  # [P] true for the group's points and their coincident duplicates


def build_body(case: LoadedCase, read_options: ReadOptions) -> MeshTopology:
    """Return the elements that the case's geometry was computed from. The mesh must not be a point cloud."""
    mesh = case.mesh
    axis = None if read_options.axis is None else "xyz".index(read_options.axis)
    return build_topology(
        mesh,
        validate_points(mesh),
        extract_elements(mesh, get_cell_connectivity(mesh)),
        axis,
        read_options.flatten,
    )


def is_point_cloud(case: LoadedCase) -> bool:
    """Return whether the mesh has no cells other than vertex cells."""
    return not (case.mesh.cells.types > 2).any()


def integrate_mesh(case: LoadedCase, read_options: ReadOptions, location: str) -> IntegrationRule:
    geometry = case.geometry
    point_count = case.geometry.point_count
    if is_point_cloud(case):
        nodes = (
            CsrArray(geometry.cell_offsets, geometry.cell_nodes)
            if location == "cells"
            else _get_point_nodes(case)
        )
        return IntegrationRule(
            nodes.rows,
            (geometry.weights / np.bincount(nodes.indices, minlength=point_count).clip(1))[nodes.indices],
        )
    weights = (
        geometry.weights
        * _get_thickness_factor(case, read_options)
        * (2 if read_options.node_location == "both" else 1)
    )
    if location == "cells":
        return IntegrationRule(geometry.element_rows, weights[point_count:])
    vertices = _get_vertex_rows(case)
    return IntegrationRule(vertices.indices, (weights[:point_count] / vertices.sizes)[vertices.rows])


def find_group_names(case: LoadedCase, read_options: ReadOptions, patterns: Sequence[str]) -> list[str]:
    """Return the distinct groups that match; none for the whole mesh, which its block's name also selects."""
    groups = case.mesh.groups
    names = []
    is_whole = False
    for pattern in patterns:
        matches = match_groups(pattern, groups)
        if is_whole_block(pattern, read_options) and not match_name(pattern, groups):
            is_whole = True
        elif not matches:
            raise InputError(f'the mesh has no group "{pattern}"; {suggest_name(pattern, groups)}')
        elif not any(len(groups[name]) for name in matches):
            raise InputError(f'the group "{pattern}" is empty; name another')
        names += [name for name in matches if len(groups[name])]
    return [] if is_whole else list(dict.fromkeys(names))


def build_group(case: LoadedCase, name: str) -> Group:
    vertices = _get_vertex_rows(case)
    point_mask = np.zeros(len(case.mesh.points), bool)
    point_mask[case.mesh.groups[name]] = True
    point_mask[vertices.indices] = (vertices.average_indexed(point_mask) > 0)[vertices.rows]
    return Group(name, point_mask)


def concatenate_regions(regions: Sequence[Region]) -> Region:
    """Join regions that are all cells or all boundary facets."""
    sizes = np.concatenate([region.points.sizes for region in regions])
    normals = [region.normals for region in regions if region.normals is not None]
    return Region(
        np.concatenate([region.indices for region in regions]),
        CsrArray(np.append(0, sizes.cumsum()), np.concatenate([region.points.indices for region in regions])),
        np.concatenate([region.cells for region in regions]),
        np.concatenate([region.measures for region in regions]),
        np.concatenate(normals) if normals else None,
        regions[0].is_boundary,
    )


def build_group_region(case: LoadedCase, read_options: ReadOptions, group: Group) -> Region | None:
    """Return a patch's faces, the cells that a group fills or else its part of the boundary.

    Returns None if the group is only points.
    """
    if is_point_cloud(case):
        return None
    boundary = build_boundary_region(case, read_options, group)
    if boundary and boundary.follows_patch:
        return boundary
    cells = build_elements(case, read_options, build_body(case, read_options))
    inner_cells = cells.select_by_mask(compute_cell_mask(case, cells, group))
    marked_corners = cells.points.indices[group.point_mask[cells.points.indices]]
    # A boundary group may hold all corners of a few cells at an edge; only a volume group is covered by them.
    if len(np.unique(inner_cells.points.indices)) == len(np.unique(marked_corners)):
        return inner_cells if len(inner_cells.cells) else None
    return boundary or (inner_cells if len(inner_cells.cells) else None)


def compute_cell_mask(case: LoadedCase, cells: Region, group: Group) -> np.ndarray:
    """Return which cells a group fills: those of its block, not a neighbour that shares its corners."""
    is_inside = cells.points.reduce_all(group.point_mask)
    is_listed = np.zeros(len(group.point_mask), bool)
    is_listed[case.mesh.groups[group.name]] = True
    is_member = is_inside & get_cell_connectivity(case.mesh).take_rows(cells.cells).reduce_all(is_listed)
    point_counts = {
        len(np.unique(cells.select_by_mask(mask).points.indices)) for mask in (is_inside, is_member)
    }
    return is_member if len(point_counts) == 1 else is_inside


def build_boundary_region(case: LoadedCase, read_options: ReadOptions, group: Group) -> Region | None:
    """Return the boundary facets of a patch or, for any other group, those with all corners in the group."""
    geometry = case.geometry
    corners = CsrArray(geometry.facet_offsets, geometry.facet_points.astype(np.int32))
    if not len(geometry.facet_areas) or not (mask := corners.reduce_all(group.point_mask)).any():
        return None
    sizes = compute_norms(geometry.facet_areas)
    normals = geometry.facet_areas / sizes[:, None]
    facets = Region(
        np.arange(len(sizes)),
        corners,
        geometry.facet_cells,
        sizes * _get_thickness_factor(case, read_options),
        normals,
        True,
    ).select_by_mask(mask)
    patch = case.steps[-1].patches.get(group.name)
    if patch is None or (indices := _match_faces(case, facets, patch.centres)) is None:
        return facets
    return replace(facets.select_by_index(indices), follows_patch=True)


def _match_faces(case: LoadedCase, facets: Region, face_centres: np.ndarray) -> np.ndarray | None:
    """Return the index of the facet at each face's centre; None unless each face has exactly one."""
    from scipy.spatial import KDTree

    corners = _compute_corner_positions(case, facets)
    centres = facets.points.average_segments(corners)
    radii = facets.points.average_segments(compute_norms(corners - centres[facets.points.rows]))
    distances, indices = KDTree(centres, balanced_tree=False).query(face_centres, k=2)
    # The triangle at a wedge's axis has its centre a third of this radius from its collapsed edge's.
    is_unique = (distances[:, 0] < 0.4 * radii[indices[:, 0]]) & (distances[:, 0] < 0.5 * distances[:, 1])
    return indices[:, 0] if is_unique.all() else None


def _compute_corner_positions(case: LoadedCase, region: Region) -> np.ndarray:
    """Return a row for each corner of each element; on the mid-plane if the mesh is one cell thick."""
    vertices = _get_vertex_rows(case)
    vertex_indices = np.zeros(len(case.mesh.points), np.int64)
    vertex_indices[vertices.indices] = vertices.rows
    duplicates = vertices.take_rows(vertex_indices[region.points.indices])
    return duplicates.average_segments(case.mesh.points[duplicates.indices])


def compute_centroids(case: LoadedCase, region: Region) -> np.ndarray:
    """Return [R, 3]: the centroid of each line or polygon."""
    corners = _compute_corner_positions(case, region)
    corner_indices = region.points
    centres = corner_indices.average_segments(corners)
    if not region.is_boundary and not np.isin(case.mesh.cells.types[region.cells], _POLYGON_TYPES).all():
        return centres
    offsets = corners - centres[corner_indices.rows]
    areas = compute_norms(np.cross(offsets, offsets[corner_indices.next_positions]))
    shifts = corner_indices.average_segments(
        areas[:, None] * (offsets + offsets[corner_indices.next_positions]) / 3
    )
    return centres + shifts / corner_indices.average_segments(areas).clip(1e-300)[:, None]


def build_elements(case: LoadedCase, read_options: ReadOptions, body: MeshTopology) -> Region:
    vertices = _get_vertex_rows(case)
    measures = body.measures * _get_thickness_factor(case, read_options)
    if read_options.axis:
        measures = (
            measures * 2 * np.pi * compute_norms(np.delete(body.centres, "xyz".index(read_options.axis), 1))
        )
    corners = body.elements.connectivity.remap_indices(vertices.indices[vertices.offsets[:-1]])
    return Region(np.arange(len(measures)), corners, body.elements.cells, measures)


def build_probe(
    case: LoadedCase, read_options: ReadOptions, location: str, point: tuple[float, float, float]
) -> IntegrationRule:
    """Return the value at `point`, extrapolated from the nearest node with a least-squares gradient."""
    geometry = case.geometry
    point_count = case.geometry.point_count
    is_on_points = location == "points" or is_point_cloud(case)
    first, stop = (0, point_count) if is_on_points else (point_count, len(geometry.positions))
    adjacency = CsrArray(geometry.adjacency_offsets, geometry.adjacency)
    offsets = geometry.positions - point
    nearest = first + int(compute_norms(offsets[first:stop]).argmin())
    neighbours = adjacency.take_rows(np.array([nearest])).indices
    neighbours = neighbours[(neighbours >= first) & (neighbours < stop) & (neighbours != nearest)]
    displacements = offsets[neighbours] - offsets[nearest]
    for period in np.array(read_options.periods):
        displacements -= np.round(displacements @ period / (period @ period))[:, None] * period
    distances = compute_norms(displacements)
    nearest_distance = float(np.linalg.norm(offsets[nearest]))
    if nearest_distance > distances.max(initial=0) + geometry.thickness:
        raise InputError(
            f"the point {list(point)} is {nearest_distance:.3g} outside the mesh; check its units and the "
            f"mesh's"
        )
    neighbours = neighbours[distances > 0]
    displacements = displacements[distances > 0]
    distances = distances[distances > 0]
    weights = -offsets[nearest] @ np.linalg.pinv(displacements / distances[:, None], rcond=0.05) / distances
    nodes = np.append(neighbours, nearest)
    weights = np.append(weights, 1 - weights.sum())
    if location == "cells" and not is_on_points:
        return IntegrationRule(geometry.element_rows[nodes - point_count], weights)
    cells = CsrArray(geometry.cell_offsets, geometry.cell_nodes)
    rows = (_get_vertex_rows(case) if location == "points" else cells.transpose(point_count)).take_rows(nodes)
    return IntegrationRule(rows.indices, (weights / rows.sizes.clip(1))[rows.rows])


def _get_vertex_rows(case: LoadedCase) -> CsrArray:
    return CsrArray(case.geometry.vertex_offsets, case.geometry.vertex_rows)


def _get_point_nodes(case: LoadedCase) -> CsrArray:
    return CsrArray(case.geometry.point_offsets, case.geometry.point_nodes)


def _get_thickness_factor(case: LoadedCase, read_options: ReadOptions) -> float:
    """A mesh one cell thick has plane measures, so its integrals are scaled by the thickness."""
    return case.geometry.thickness if case.geometry.thickness and not read_options.axis else 1.0
