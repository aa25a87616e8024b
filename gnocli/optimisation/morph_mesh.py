"""The triangles of a CAD file, with shared vertices that can move, and their STL."""

# V vertices, T triangles

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import TRIANGLE
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity
from gnocli.meshes.geometry.vectors import dot_rows, normalise_rows
from gnocli.meshes.mesh import Cells, Mesh
from gnocli.meshes.surfaces.connectivity import WELD_TOLERANCE, match_sides
from gnocli.meshes.surfaces.quadrature import label_voxels
from gnocli.meshes.surfaces.simplices import compute_areas, triangulate_elements
from gnocli.meshes.surfaces.surface import Surface

_FACET = (
    "facet normal %.6g %.6g %.6g\nouter loop\n" + "vertex %.9g %.9g %.9g\n" * 3 + "endloop\nendfacet"
)  # 9 digits reproduce a float32


@dataclass(frozen=True, eq=False)
class MorphMesh:
    source: str
    vertices: np.ndarray  # [V, 3] float64
    triangles: np.ndarray  # [T, 3]
    labels: np.ndarray  # [T] into `group_names`; a triangle of an STL is in one solid
    group_names: tuple[str, ...]  # the first is "", for the triangles in no group

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> Self:
        """Where groups overlap, a triangle belongs to the smallest."""
        points = mesh.points.astype(np.float64)
        elements = extract_elements(mesh, get_cell_connectivity(mesh))
        indices = triangulate_elements(points, elements.apply_mask(elements.dimensions == 2))[1]
        names = sorted(mesh.groups, key=lambda name: -len(mesh.groups[name]))
        labels = np.zeros(len(indices), int)
        for label, name in enumerate(names, 1):
            labels[np.isin(indices, mesh.groups[name]).all(1)] = label
        vertices, first_rows = label_voxels(points, WELD_TOLERANCE * np.ptp(points, axis=0).max())
        triangles = vertices[indices]
        is_proper = (triangles != np.roll(triangles, 1, 1)).all(1)
        return cls(mesh.source, points[first_rows], triangles[is_proper], labels[is_proper], ("", *names))

    @property
    def surface(self) -> Surface:
        corners = self.vertices[self.triangles]
        return Surface(self.source, 2, corners, compute_areas(corners))

    def select_triangles(self, group_names: list[str]) -> np.ndarray:
        return self.triangles[np.isin(self.labels, list(map(self.group_names.index, group_names)))]

    def move_vertices(self, displacements: np.ndarray, extrusion_axis: int | None) -> Self:
        """Return the mesh in the precision of an STL. Raise an InputError if a triangle turns over.

        The end caps of an extrusion often have long triangles, which a bent profile folds, so those caps are
        triangulated anew.
        """
        moved = replace(self, vertices=(self.vertices + displacements).astype(np.float32).astype(np.float64))
        original = self.surface
        # The direction of a triangle without an area is a rounding error.
        longest_edges = np.ptp(original.corners, axis=1).max(1)
        is_flipped = dot_rows(original.areas, moved.surface.areas) < 0
        is_flipped &= (
            original.measures > WELD_TOLERANCE * longest_edges * np.ptp(original.bounds, axis=0).max()
        )
        if not is_flipped.any():
            return moved
        if extrusion_axis is not None:
            is_cap = (
                np.ptp(original.corners[:, :, extrusion_axis], axis=1) <= WELD_TOLERANCE * longest_edges.max()
            )
            if is_cap[is_flipped].all():
                return moved._triangulate_caps(is_cap, original, extrusion_axis)
        raise InputError("the deformation folds triangles of the surface; export it with a finer mesh")

    def build_mesh(self) -> Mesh:
        """Return what reading the STL gives."""
        points = self.vertices[self.triangles.ravel()]
        count = len(self.triangles)
        cells = Cells(np.full(count, TRIANGLE, np.uint8), 3 * np.arange(count + 1), np.arange(3 * count))
        groups = {
            self.group_names[label]: np.flatnonzero(self.labels.repeat(3) == label)
            for label in np.unique(self.labels[self.labels > 0])
        }
        return Mesh(self.source, points, cells, groups=groups)

    def write_stl(self, path: Path) -> None:
        """Write ASCII, which alone has named solids."""
        surface = self.surface
        rows = np.hstack([normalise_rows(surface.areas), surface.corners.reshape(-1, 9)])
        with path.open("w", encoding="utf-8") as file:
            for label in np.unique(self.labels):
                name = " ".join(self.group_names[label].split())
                header = f"solid {name}"
                np.savetxt(
                    file,
                    rows[self.labels == label],
                    _FACET,
                    header=header,
                    footer=f"end{header}",
                    comments="",
                )

    def _triangulate_caps(self, is_cap: np.ndarray, original: Surface, axis: int) -> Self:
        """Fill the outline of each group's faces on each end, with their original winding."""
        import pyvista
        from vtkmodules.vtkFiltersGeneral import vtkContourTriangulator

        triangles = [self.triangles[~is_cap]]
        labels = [self.labels[~is_cap]]
        keys = 2 * self.labels + (original.centres[:, axis] > original.bounds.mean(0)[axis] + 1e-9)
        for key in np.unique(keys[is_cap]):
            rows = np.flatnonzero(is_cap & (keys == key))
            cap = self.triangles[rows]
            edges = np.stack([cap, np.roll(cap, -1, 1)], 2)[match_sides(cap).valences == 1]
            triangulator = vtkContourTriangulator()
            triangulator.SetInputData(
                pyvista.PolyData(self.vertices, lines=np.pad(edges, ((0, 0), (1, 0)), constant_values=2))
            )
            triangulator.Update()
            if triangulator.GetTriangulationError():
                raise InputError("the deformation folds an end cap of the surface")
            filled = np.array(pyvista.wrap(triangulator.GetOutput()).regular_faces)
            is_reversed = (
                compute_areas(self.vertices[filled])[:, axis].sum() * original.areas[rows, axis].sum() < 0
            )
            triangles.append(filled[:, ::-1] if is_reversed else filled)
            labels.append(np.full(len(filled), key // 2))
        return replace(self, triangles=np.concatenate(triangles), labels=np.concatenate(labels))
