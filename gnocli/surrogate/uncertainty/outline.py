"""The outline of a mesh, from which descriptors of its shape are computed."""

# V vertices, F elements, P probes

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.loading import LoadedCase
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.boundary import Facets
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows, normalise_rows
from gnocli.runtime.jit import compile_kernel

_MAX_SURFACE_CELLS = 200_000  # beyond which the nodes are dense enough to approximate a surface


@dataclass(frozen=True, eq=False)
class Outline:
    """The boundary facets of a solid, or else the nodes of a curve, a surface or a point cloud."""

    points: np.ndarray  # [V, 3], zero along the axes that the frame lacks
    elements: CsrArray  # the vertices of each element
    areas: np.ndarray  # [F, 3] along the normal, as long as the element's measure
    measures: np.ndarray  # [F]
    is_boundary: bool
    cells: (
        tuple[np.ndarray, CsrArray] | None
    )  # points and polygons to measure distances to; None for `points`

    @cached_property
    def centres(self) -> np.ndarray:
        return self.elements.average_indexed(self.points)

    def compute_distances(self, probes: np.ndarray) -> np.ndarray:
        """Return the distance from each of `probes` [P, 3] to the outline."""
        if self.cells is None:
            squares = np.full(len(probes), np.inf)
            _minimise_squared_distances(self.points, np.ascontiguousarray(probes.T), squares)
            return np.sqrt(squares)
        points, polygons = self.cells
        count = len(polygons.offsets) - 1
        facets = Facets(points, polygons, np.arange(count), np.zeros((count, 3)))
        _, corners, _ = facets.split_into_simplices(np.empty((len(polygons.indices), 0)))
        return find_nearest_simplex(probes, corners).distance

    def compute_corner_angles(self, dim: int) -> np.ndarray:
        """Return each boundary vertex's turning angle in 2D, or its absolute angle defect in 3D."""
        vertices = self.elements.indices
        if dim == 2:
            incident = self.elements.transpose(len(self.points))
            return 2 * np.arccos(
                np.minimum(compute_norms(incident.average_indexed(normalise_rows(self.areas))), 1)
            )
        following = self.elements.next_positions
        edges = normalise_rows(self.points[vertices[following]] - self.points[vertices])
        angles = np.arccos(np.clip(-dot_rows(edges, edges[following]), -1, 1))
        return np.abs(2 * np.pi - np.bincount(vertices[following], angles))


def build_outline(case: LoadedCase, frame: CoordinateFrame) -> Outline:
    geometry = case.geometry
    axis_mask = np.isin(np.arange(3), frame.axes)
    # The cell centres of a strip one cell wide lie in a plane, as those of a 2D solid do.
    is_solid = geometry.dim == len(frame.axes) and np.abs(geometry.surface_normal[:1] * axis_mask).max() < 0.1
    if is_solid and len(geometry.facet_areas):
        rows, vertices = np.unique(geometry.facet_points, return_inverse=True)
        points = case.mesh.points[rows].astype(np.float64) * axis_mask
        elements = CsrArray(geometry.facet_offsets, vertices.astype(np.int32))
        areas = geometry.facet_areas
        return Outline(points, elements, areas, compute_norms(areas), True, (points, elements))
    points = geometry.positions * axis_mask
    cells = None
    if geometry.dim == 1 and len(geometry.adjacency):
        pairs = np.column_stack(
            [CsrArray(geometry.adjacency_offsets, geometry.adjacency).rows, geometry.adjacency]
        )
        cells = points, CsrArray.from_sizes(np.full(len(pairs), 2), pairs.ravel())
    elif not is_solid and 0 < len(geometry.element_rows) <= _MAX_SURFACE_CELLS:
        polygons = get_cell_connectivity(case.mesh).take_rows(geometry.element_rows)
        if polygons.sizes.min() > 1:  # a cloud may have vertex cells
            cells = case.mesh.points.astype(np.float64) * axis_mask, polygons
    areas = geometry.surface_normal * geometry.weights[:, None]
    return Outline(
        points, CsrArray.from_singletons(np.arange(len(points))), areas, geometry.weights, False, cells
    )


@compile_kernel
def _minimise_squared_distances(points: np.ndarray, probes: np.ndarray, squares: np.ndarray) -> None:
    """`probes` is [3, P], so that the inner loop vectorises. That is faster than a tree of the points."""
    for row in range(len(points)):
        x, y, z = points[row]
        for index in range(len(squares)):
            square = (probes[0, index] - x) ** 2 + (probes[1, index] - y) ** 2 + (probes[2, index] - z) ** 2
            squares[index] = square if square < squares[index] else squares[index]
