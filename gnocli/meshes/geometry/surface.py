"""Normals and curvature of a mesh that is itself a surface curved in space, or a curve in a plane."""

# E elements, V vertices

from dataclasses import dataclass

import numpy as np

from gnocli.meshes.cell_types import HAS_MIDSIDES
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.curvature import compute_corner_features
from gnocli.meshes.geometry.topology import MeshTopology, list_element_facets
from gnocli.meshes.geometry.vectors import compute_extents, compute_norms, dot_rows, normalise_rows
from gnocli.runtime.jit import compile_kernel

FLATNESS_TOLERANCE = 1e-5  # relative to the mesh's size
# A component whose mean normal is longer than this faces along a positive axis, not away from its centroid.
OPEN_SURFACE_THRESHOLD = 0.6


@dataclass(frozen=True, eq=False)
class SurfaceComponents:
    """The connected components of a surface, each consistently oriented."""

    indices: np.ndarray  # [E] the component of each element
    areas: np.ndarray  # [E, 3]
    facet_origins: np.ndarray  # the first vertex of each facet

    @property
    def measures(self) -> np.ndarray:
        return np.maximum(np.bincount(self.indices, compute_norms(self.areas)), 1e-300)

    def sum_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the sum of `rows` [E, C] over each component."""
        return np.stack([np.bincount(self.indices, column) for column in rows.T], axis=1)

    def compute_enclosed_volumes(self, topology: MeshTopology) -> np.ndarray:
        """Return ∫ (x - centroid) · n dA for each component, which is positive if it faces outward."""
        offsets = topology.centres - topology.centres[0]
        centroids = self.sum_rows(offsets * compute_norms(self.areas)[:, None]) / self.measures[:, None]
        return np.bincount(self.indices, dot_rows(offsets - centroids[self.indices], self.areas))


def compute_surface_features(topology: MeshTopology) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the normal and curvature at the vertices [V, 4] and elements [E, 4]; None for other meshes."""
    if topology.dim == 3:
        return None
    plane_normals = find_flat_directions(topology.points)
    if len(plane_normals) != 2 - topology.dim:
        return None
    elements = topology.elements
    vertex_count = len(topology.points)
    surface = find_surface_components(topology, plane_normals[0] if topology.dim == 1 else None)
    areas = _orient_outward(topology, surface)
    rows = np.flatnonzero(areas.any(axis=1))
    polygons = CsrArray(elements.facet_offsets, surface.facet_origins).take_rows(rows)
    has_midsides = bool(HAS_MIDSIDES.take(elements.types).any())
    at_corners = compute_corner_features(topology.points, polygons, normalise_rows(areas[rows]), has_midsides)
    at_elements = np.zeros((len(elements), 4))
    at_elements[rows] = polygons.average_segments(at_corners)
    vertex_corners = CsrArray.from_singletons(polygons.indices).transpose(vertex_count)
    at_vertices = vertex_corners.average_indexed(at_corners)
    interior = np.flatnonzero(vertex_corners.sizes == 0)  # such as the centre of a nine-point quadrilateral
    at_vertices[interior] = (
        elements.connectivity.transpose(vertex_count).take_rows(interior).average_indexed(at_elements)
    )
    return at_vertices, at_elements


def find_flat_directions(points: np.ndarray) -> np.ndarray:
    """Return the unit vectors [0 to 3, 3] along which the points have no extent."""
    sizes = compute_extents(points)
    is_flat = sizes <= FLATNESS_TOLERANCE * sizes.max()
    if is_flat.sum() == 1 and len(points) > 2:
        return np.eye(3)[is_flat]
    offsets = points - points.mean(axis=0)
    principal_axes = np.linalg.eigh(offsets.T @ offsets)[1].T
    return principal_axes[compute_extents(offsets @ principal_axes.T) <= FLATNESS_TOLERANCE * sizes.max()]


def find_surface_components(topology: MeshTopology, plane_normal: np.ndarray | None) -> SurfaceComponents:
    """Orient the area vectors consistently within each component. A curve needs its `plane_normal`."""
    owners, facet_vertices = topology.elements.get_facets(np.arange(len(topology.canonical_facets)))
    origins = facet_vertices.indices[facet_vertices.offsets[:-1]]
    if plane_normal is None:
        areas = topology.signed_measures
        is_forward = origins < facet_vertices.indices[facet_vertices.offsets[1:] - 1]
    else:
        areas = np.cross(topology.signed_measures, plane_normal)
        is_forward = np.arange(len(origins)) % 2 == 0
    facets = list_element_facets(topology)
    occurrences = CsrArray.from_singletons(facets.indices).transpose(len(owners))
    signs = np.zeros(len(areas))
    labels = np.zeros(len(areas), np.int64)
    _propagate_orientation(*facets, *occurrences, owners, is_forward, signs, labels)
    has_full_dimension = topology.elements.dimensions == topology.dim
    return SurfaceComponents(labels, areas * (signs * has_full_dimension)[:, None], origins)


def _orient_outward(topology: MeshTopology, surface: SurfaceComponents) -> np.ndarray:
    """Return the area vectors for the network's inputs. For an open surface the side is a convention."""
    net_areas = surface.sum_rows(surface.areas)
    is_open = compute_norms(net_areas) > OPEN_SURFACE_THRESHOLD * surface.measures
    orientations = np.where(is_open, net_areas @ (1.0, 1.1, 1.3), surface.compute_enclosed_volumes(topology))
    return surface.areas * np.where(orientations < 0, -1.0, 1.0)[surface.indices, None]


@compile_kernel
def _propagate_orientation(
    facet_offsets: np.ndarray,
    facets: np.ndarray,
    occurrence_offsets: np.ndarray,
    occurrences: np.ndarray,
    owners: np.ndarray,
    is_forward: np.ndarray,
    signs: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Search depth-first across facets of exactly two elements, which must traverse them oppositely."""
    stack = np.empty(len(signs), np.int64)
    component_count = 0
    for seed in range(len(signs)):
        if signs[seed]:
            continue
        signs[seed] = 1.0
        stack[0] = seed
        depth = 1
        while depth:
            depth -= 1
            element = stack[depth]
            labels[element] = component_count
            for facet in range(facet_offsets[element], facet_offsets[element + 1]):
                start = occurrence_offsets[facets[facet]]
                if occurrence_offsets[facets[facet] + 1] - start == 2:
                    opposite = occurrences[start] + occurrences[start + 1] - facet
                    neighbour = owners[opposite]
                    if not signs[neighbour]:
                        is_flipped = is_forward[opposite] == is_forward[facet]
                        signs[neighbour] = -signs[element] if is_flipped else signs[element]
                        stack[depth] = neighbour
                        depth += 1
        component_count += 1
