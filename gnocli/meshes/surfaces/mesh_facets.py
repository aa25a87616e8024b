"""The facets that make up the surface of a solver's mesh: its boundary, or a shell's own cells."""

# B facets, V their vertices, P points of the mesh

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.boundary import Facets
from gnocli.meshes.geometry.bvh import find_nearest_point
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity, validate_points
from gnocli.meshes.geometry.features import Geometry
from gnocli.meshes.geometry.surface import find_flat_directions, find_surface_components
from gnocli.meshes.geometry.topology import build_topology
from gnocli.meshes.geometry.vectors import compute_extents, compute_norms, dot_rows, normalise_rows
from gnocli.meshes.mesh import Mesh

_QUADRATIC_TYPES = (22, 23, 24, 25, 26, 27, 28, 29, 32, 34, 37)  # every edge has a midside node
# By node count, the shape functions of a face's corner and midside nodes at its centre
_CENTRE_WEIGHTS = {6: (-1 / 9, 4 / 9), 8: (-1 / 4, 1 / 2)}


@dataclass(frozen=True, eq=False)
class MeshFacets:
    mesh: Mesh
    dim: int  # 2 for polygons, 1 for segments
    facets: Facets  # with only their own V vertices as points, and mesh cells as owners
    point_rows: np.ndarray  # the mesh points that lie on the facets
    point_vertices: np.ndarray  # the vertex of each of `point_rows`
    project_points: Callable[[np.ndarray], np.ndarray] = np.asarray  # into the plane of a collapsed mesh
    is_shell: bool = False
    thickness: float = 0.0

    def split_into_simplices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the facet, the corners and the area vector of each simplex of non-zero measure."""
        facets = self.facets
        rows, corners, _ = facets.split_into_simplices(np.empty((len(facets.vertices.indices), 0)))
        if self.dim == 1:
            areas = facets.normals[rows] * compute_norms(corners[:, 1] - corners[:, 0])[:, None]
        else:
            is_quadratic = np.isin(self.mesh.cells.types[facets.owners[rows]], _QUADRATIC_TYPES)
            for size, weights in _CENTRE_WEIGHTS.items():  # move the centre of each fan onto the curved face
                fans = np.flatnonzero(is_quadratic & (facets.vertices.sizes[rows] == size))
                nodes = facets.points[facets.vertices.take_rows(rows[fans]).indices].reshape(-1, size, 3)
                corners[fans, 0] = np.tile(weights, size // 2) @ nodes
            areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
            areas *= np.sign(dot_rows(areas, facets.areas[rows]))[:, None]
        is_kept = areas.any(1)
        return rows[is_kept], corners[is_kept], areas[is_kept]

    def find_group_vertices(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask [V] of the group's vertices, and its mesh points that lie on no facet."""
        rows = np.asarray(self.mesh.groups[name], np.int64)
        vertex_mask = np.zeros(len(self.facets.points), bool)
        vertex_mask[self.point_vertices[np.isin(self.point_rows, rows)]] = True
        return vertex_mask, rows[~np.isin(rows, self.point_rows)]

    def find_group_facets(self, name: str) -> np.ndarray:
        """Return the mask [B] of a patch's faces or, for a node set, of the facets that it covers."""
        mask = self.facets.vertices.reduce_all(self.find_group_vertices(name)[0])
        patch = self.mesh.patches.get(name)
        if patch is not None and self.is_shell:  # it consists of edges
            return np.zeros_like(mask)
        if patch is None or not 0 < len(patch.centres) < mask.sum():
            return mask
        candidates = self.facets.apply_mask(mask)
        offsets = (
            candidates.points[candidates.vertices.indices] - candidates.centres[candidates.vertices.rows]
        )
        radii = candidates.vertices.average_segments(compute_norms(offsets))
        distances = find_nearest_point(candidates.centres, self.project_points(patch.centres)).distance
        is_face = distances < 0.2 * radii
        if is_face.sum() > len(patch.centres) / 2:  # or the patch is tessellated differently
            mask[mask] = is_face
        return mask


def find_mesh_facets(mesh: Mesh, geometry: Geometry) -> MeshFacets:
    """Raise an InputError with the reason if the mesh has neither a boundary nor the cells of a shell."""
    dimensions = DIMENSIONS.take(mesh.cells.types.take(geometry.element_rows))
    if not dimensions.any():
        raise InputError(f"{mesh.source}: is a point cloud, which has no surface")
    if dimensions.min() < dimensions.max():
        raise InputError(f"{mesh.source}: mixes cells of several dimensions, so no one surface describes it")
    if geometry.dim < 3 and geometry.surface_normal.any():
        return find_shell_facets(mesh, geometry)
    if geometry.dim == 1:
        raise InputError(f"{mesh.source}: is a straight line or a curve in space, which has no surface")
    if not len(geometry.facet_cells):
        raise InputError(f"{mesh.source}: has no boundary, since all its sides are periodic")
    first_points, indices = np.unique(geometry.facet_points, return_inverse=True)
    project_points = (
        _fit_projection(mesh, geometry, first_points) if dimensions[0] > geometry.dim else np.asarray
    )
    facets = Facets(
        project_points(mesh.points[first_points].astype(np.float64)),
        CsrArray(geometry.facet_offsets, indices.astype(np.int32)),
        geometry.facet_cells,
        geometry.facet_areas,
    )
    point_rows = first_points
    point_vertices = np.arange(len(first_points))
    if len(geometry.vertex_rows) >= len(geometry.vertex_offsets):  # some vertices merge several points
        vertex_points = CsrArray(geometry.vertex_offsets, geometry.vertex_rows)
        all_first_points = vertex_points.indices[vertex_points.offsets[:-1]]
        vertices = np.flatnonzero(np.isin(all_first_points, first_points))
        merged = vertex_points.take_rows(vertices)
        point_rows = merged.indices
        point_vertices = first_points.searchsorted(all_first_points[vertices])[merged.rows]
    return MeshFacets(
        mesh, geometry.dim - 1, facets, point_rows, point_vertices, project_points, False, geometry.thickness
    )


def find_shell_facets(mesh: Mesh, geometry: Geometry | None = None, flatten: bool = True) -> MeshFacets:
    """Return the cells, oriented as `geometry.surface_normal` or, without it, away from the centroid.

    With `flatten`, a strip one cell wide becomes segments in its mid-plane.
    """
    elements = extract_elements(mesh, get_cell_connectivity(mesh))
    if not len(elements) or elements.dimensions.max() == 3:
        raise InputError(f"{mesh.source}: a geometry group has no surface cells; correct data.geometry")
    topology = build_topology(mesh, validate_points(mesh), elements, None, False)
    plane_normal = None
    if topology.dim == 1:
        if len(flat_directions := find_flat_directions(topology.points)) != 1:
            raise InputError(f"{mesh.source}: is a straight line or a curve in space, which has no surface")
        plane_normal = flat_directions[0]
    components = find_surface_components(topology, plane_normal)
    cells = topology.elements.cells
    if geometry is None:
        orientations = components.compute_enclosed_volumes(topology)
    else:
        cell_nodes = CsrArray(geometry.cell_offsets, geometry.cell_nodes).take_rows(cells)
        alignments = dot_rows(components.areas, cell_nodes.average_indexed(geometry.surface_normal))
        orientations = np.bincount(components.indices, alignments)
    areas = components.areas * np.where(orientations < 0, -1.0, 1.0)[components.indices, None]
    polygons = CsrArray(topology.elements.facet_offsets, components.facet_origins)
    facets = Facets(topology.points, polygons, cells, areas).apply_mask(areas.any(1))
    point_rows = np.flatnonzero(topology.point_to_vertex >= 0)
    shell = MeshFacets(
        mesh, topology.dim, facets, point_rows, topology.point_to_vertex[point_rows], is_shell=True
    )
    return _collapse_strip(shell) if flatten and topology.dim == 2 else shell


def _collapse_strip(shell: MeshFacets) -> MeshFacets:
    """Replace each face by its edge in the lower layer, if all span two coordinate planes at right angles."""
    facets = shell.facets
    for axis, thickness in enumerate(compute_extents(facets.points)):
        middle = facets.points[:, axis].min() + thickness / 2
        heights = facets.points[:, axis] - middle
        if np.abs(heights).min() <= 0.499 * thickness or np.abs(facets.normals[:, axis]).max() > 1e-3:
            continue
        edges = np.stack(
            [facets.vertices.indices, facets.vertices.indices[facets.vertices.next_positions]], 1
        )
        is_lower = (heights[edges] < 0).all(1)
        rows = facets.vertices.rows[is_lower]
        project_points = partial(project_on_plane, axis=axis, coordinate=middle)
        segments = Facets(
            project_points(facets.points),
            CsrArray.from_sizes(np.full(len(rows), 2), edges[is_lower].ravel()),
            facets.owners[rows],
            project_on_plane(facets.areas[rows], axis, 0.0),
        )
        return replace(
            shell, dim=1, facets=segments, project_points=project_points, thickness=float(thickness)
        )
    return shell


def project_on_plane(points: np.ndarray, axis: int, coordinate: float) -> np.ndarray:
    projected = points.astype(np.float64)
    projected[..., axis] = coordinate
    return projected


def rotate_into_plane(points: np.ndarray, axis: int, direction: np.ndarray) -> np.ndarray:
    """Rotate `points` [N, 3] about the coordinate `axis`, into the half-plane of the unit `direction`."""
    radial = project_on_plane(points, axis, 0.0)
    return points - radial + compute_norms(radial)[:, None] * direction


def _fit_projection(mesh: Mesh, geometry: Geometry, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Recover the map that collapsed a mesh one cell thick. `rows` are some of its points."""
    positions = geometry.positions[:: len(geometry.positions) // 1000 + 1]
    if geometry.thickness:
        axis = int(np.abs(geometry.facet_areas).sum(0).argmin())
        return partial(project_on_plane, axis=axis, coordinate=positions[0, axis])
    # The azimuth of a wedge has a constant magnitude about its own axis only.
    azimuths = [normalise_rows(project_on_plane(abs(mesh.points[rows]), axis, 0.0)) for axis in range(3)]
    axis = int(np.argmax([np.linalg.norm(azimuth.sum(0)) / azimuth.any(1).sum() for azimuth in azimuths]))
    direction = project_on_plane(positions.sum(0), axis, 0.0)
    return partial(rotate_into_plane, axis=axis, direction=direction / np.linalg.norm(direction))
