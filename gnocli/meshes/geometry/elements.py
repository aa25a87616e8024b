"""Elements: the cells that have a length, area or volume, in one representation for all cell types."""

# E elements

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes import cell_types
from gnocli.meshes.concatenation import compute_offsets
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.vectors import compute_extents
from gnocli.meshes.mesh import Mesh

MAX_INDEX = 2**31 - 1
GHOST_FIELD = "vtkGhostType"
_GHOST_FLAGS = 1 | 8 | 32  # VTK's flags for a duplicate, a refined and a hidden cell


@dataclass(frozen=True, eq=False)
class Elements:
    """Cells of one or more dimensions. Triangle strips and polylines are split into simplices."""

    types: np.ndarray  # [E] uint8
    connectivity: CsrArray  # the points of each element
    cells: np.ndarray  # [E] the index of each element's cell in the mesh
    # Only with polyhedra: the faces of each element, and the points of each face
    faces: tuple[CsrArray, CsrArray] | None = None

    def __len__(self) -> int:
        return len(self.types)

    @cached_property
    def dimensions(self) -> np.ndarray:
        return cell_types.DIMENSIONS.take(self.types)

    def apply_mask(self, mask: np.ndarray) -> Elements:
        """Return the elements for which `mask` is true."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        faces = None
        if self.faces is not None:
            element_faces = self.faces[0].take_rows(rows)
            renumbered = CsrArray.from_sizes(element_faces.sizes, np.arange(len(element_faces.indices)))
            faces = renumbered, self.faces[1].take_rows(element_faces.indices)
        return Elements(self.types[rows], self.connectivity.take_rows(rows), self.cells[rows], faces)

    def remap_points(self, mapping: np.ndarray) -> Elements:
        """Replace each point index i by mapping[i]."""
        faces = self.faces and (self.faces[0], self.faces[1].remap_indices(mapping))
        return Elements(self.types, self.connectivity.remap_indices(mapping), self.cells, faces)

    def get_point_mask(self, point_count: int) -> np.ndarray:
        """Return, for each of `point_count` points, whether it belongs to an element."""
        return np.concatenate([self._point_mask, np.zeros(point_count - len(self._point_mask), bool)])

    @cached_property
    def _point_mask(self) -> np.ndarray:
        mask = np.zeros(self.connectivity.indices.max() + 1, bool)
        mask[self.connectivity.indices] = True
        return mask

    @cached_property
    def facet_tables(self) -> tuple[np.ndarray, ...]:
        """The kernel arguments (offsets, connectivity, shapes, shape_offsets, corner_offsets, corners).

        A shape is a distinct pair of cell type and point count. Element e has the local facets from
        shape_offsets[shapes[e]] to shape_offsets[shapes[e] + 1]. Its local facet f has the points
        connectivity[offsets[e] + corners[k]], for k from corner_offsets[f] to corner_offsets[f + 1].
        """
        codes = self.connectivity.sizes * 256 + self.types
        if codes.min() == codes.max():
            unique_codes = codes[:1]
            shapes = np.zeros(len(self), np.int32)
        else:
            unique_codes = np.flatnonzero(np.bincount(codes))
            shapes = unique_codes.searchsorted(codes).astype(np.int32)
        tables = [cell_types.get_local_facets(code % 256, code // 256) for code in unique_codes.tolist()]
        facet_counts = np.array([len(table) for table in tables])
        local_facets = CsrArray.from_sizes(
            np.array([len(facet) for table in tables for facet in table], np.int64),
            np.array([corner for table in tables for facet in table for corner in facet]),
        )
        connectivity = self.connectivity.indices
        if self.faces is not None:
            # Each polyhedron is a separate shape, whose corners index face points appended to `connectivity`.
            element_faces, faces = self.faces
            sizes = faces.sizes[element_faces.indices]
            element_offsets = self.connectivity.offsets[element_faces.rows].repeat(sizes)
            corners = faces.get_positions(element_faces.indices) + len(connectivity) - element_offsets
            is_polyhedron = self.types == cell_types.POLYHEDRON
            shapes[is_polyhedron] = len(facet_counts) + np.flatnonzero(is_polyhedron)
            facet_counts = np.concatenate([facet_counts, element_faces.sizes])
            local_facets = local_facets.append_rows(CsrArray.from_sizes(sizes, corners))
            connectivity = np.concatenate([connectivity, faces.indices])
        return self.connectivity.offsets, connectivity, shapes, compute_offsets(facet_counts), *local_facets

    @cached_property
    def facet_offsets(self) -> np.ndarray:
        """[E + 1] the index of each element's first facet; facets are numbered element by element."""
        shapes, shape_offsets = self.facet_tables[2:4]
        return compute_offsets(np.diff(shape_offsets).take(shapes))

    def get_facets(self, facet_indices: np.ndarray) -> tuple[np.ndarray, CsrArray]:
        """Return the element and the points of each facet in `facet_indices`."""
        offsets, connectivity, shapes, shape_offsets, corner_offsets, corners = self.facet_tables
        owners = self.facet_offsets.searchsorted(facet_indices, "right") - 1
        local = CsrArray(corner_offsets, corners).take_rows(
            shape_offsets[shapes[owners]] + facet_indices - self.facet_offsets[owners]
        )
        return owners, CsrArray(
            local.offsets, connectivity[local.indices + offsets[owners].repeat(local.sizes)]
        )


def validate_points(mesh: Mesh) -> np.ndarray:
    """Return a float64 copy of the coordinates. Raise InputError if they are empty, non-finite or equal."""
    points = np.array(mesh.points, np.float64, order="C")
    if not len(points):
        raise InputError(f"{mesh.source}: has no points; export the mesh with its fields")
    if not np.isfinite(points).all():
        count = np.count_nonzero(~np.isfinite(points).all(axis=1))
        raise InputError(f"{mesh.source}: {count:,} points have NaN or infinite coordinates; export it again")
    if not compute_extents(points).any():
        raise InputError(f"{mesh.source}: all its points coincide; check its coordinates")
    return points


def get_cell_connectivity(mesh: Mesh) -> CsrArray:
    """Return the points of each cell. Raise InputError for invalid indices or unsupported cell types."""
    cells = mesh.cells
    if max(len(mesh.points), len(cells.connectivity)) > MAX_INDEX:
        raise InputError(f"{mesh.source}: its cells list more than {MAX_INDEX:,} points; use a coarser mesh")
    if not len(cells):
        return CsrArray.from_singletons(np.empty(0))
    connectivity = _validate_csr(
        mesh, cells.offsets, cells.connectivity, len(cells), len(mesh.points), "points"
    )
    is_unsupported = cell_types.DIMENSIONS.take(cells.types) < 0
    if is_unsupported.any():
        raise InputError(
            f"{mesh.source}: has cells of the unsupported VTK type {cells.types[is_unsupported.argmax()]}; "
            "convert them with ParaView's Tetrahedralize filter"
        )
    return connectivity


def extract_elements(mesh: Mesh, connectivity: CsrArray) -> Elements:
    """Return the line, surface and solid cells of a mesh, without ghost cells."""
    cells = mesh.cells
    types = cells.types.astype(np.uint8, copy=False)
    is_incomplete = connectivity.sizes < cell_types.MIN_POINT_COUNTS.take(types)
    faces = None
    if (types == cell_types.POLYHEDRON).any():
        if cells.cell_faces is None or cells.face_offsets is None or cells.face_points is None:
            raise InputError(f"{mesh.source}: has polyhedra without faces; export it again")
        face_count = len(cells.face_offsets) - 1
        faces = (
            _validate_csr(mesh, cells.cell_face_offsets, cells.cell_faces, len(cells), face_count, "faces"),
            _validate_csr(
                mesh, cells.face_offsets, cells.face_points, face_count, len(mesh.points), "points"
            ),
        )
        is_incomplete |= (types == cell_types.POLYHEDRON) & (faces[0].sizes < 4)
        is_incomplete[faces[0].rows[faces[1].sizes[faces[0].indices] < 3]] = True
    # A polyline, strip or polygon with too few points has zero measure. Any other such cell is invalid.
    is_invalid = is_incomplete & ~cell_types.IS_COMPOSITE.take(types) & (types != cell_types.POLYGON)
    if is_invalid.any():
        raise InputError(
            f"{mesh.source}: cell {is_invalid.argmax()} has too few points or faces; export it again"
        )
    mask = (cell_types.DIMENSIONS.take(types) > 0) & ~is_incomplete
    if GHOST_FIELD in mesh.cell_fields:
        mask &= mesh.cell_fields[GHOST_FIELD].ravel().astype(np.uint8) & _GHOST_FLAGS == 0
    elements = Elements(types, connectivity, np.arange(len(cells)), faces).apply_mask(mask)
    return _split_composites(elements) if cell_types.IS_COMPOSITE.take(elements.types).any() else elements


def _validate_csr(
    mesh: Mesh, offsets: np.ndarray | None, indices: np.ndarray, row_count: int, index_limit: int, noun: str
) -> CsrArray:
    if (
        offsets is None
        or len(offsets) != row_count + 1
        or offsets[0]
        or offsets[-1] != len(indices)
        or (np.diff(offsets) < 0).any()
    ):
        raise InputError(f"{mesh.source}: the offsets into its cells' {noun} are invalid; export it again")
    if len(indices) and not 0 <= indices.min() <= indices.max() < index_limit:
        raise InputError(
            f"{mesh.source}: its cells refer to {noun} {indices.min()} to {indices.max()}, but it has only "
            f"0 to {index_limit - 1}; export it again"
        )
    return CsrArray(np.require(offsets, np.int64, ["C", "W"]), indices.astype(np.int32))


def _split_composites(elements: Elements) -> Elements:
    """Replace polylines, curved lines and triangle strips by their simplices, after all other elements."""
    is_composite = cell_types.IS_COMPOSITE.take(elements.types)
    simple = elements.apply_mask(~is_composite)
    types = [simple.types]
    sizes = [simple.connectivity.sizes]
    indices = [simple.connectivity.indices]
    cells = [simple.cells]
    codes = np.where(is_composite, elements.connectivity.sizes * 256 + elements.types, 0)
    by_code = CsrArray.from_singletons(codes).transpose(codes.max() + 1)
    for code in np.unique(codes[is_composite]).tolist():
        rows = by_code.indices[by_code.offsets[code] : by_code.offsets[code + 1]]
        local = cell_types.get_local_simplices(code % 256, code // 256)
        simplex_count = len(rows) * len(local)
        simplex_type = cell_types.LINE if local.shape[1] == 2 else cell_types.TRIANGLE
        types.append(np.full(simplex_count, simplex_type, np.uint8))
        sizes.append(np.full(simplex_count, local.shape[1]))
        indices.append(
            elements.connectivity.indices[elements.connectivity.offsets[rows, None] + local.ravel()].ravel()
        )
        cells.append(elements.cells[rows].repeat(len(local)))
    connectivity = CsrArray.from_sizes(np.concatenate(sizes), np.concatenate(indices))
    faces = simple.faces
    if faces is not None:
        offsets = np.pad(faces[0].offsets, (0, len(connectivity.offsets) - len(faces[0].offsets)), "edge")
        faces = CsrArray(offsets, faces[0].indices), faces[1]
    return Elements(np.concatenate(types), connectivity, np.concatenate(cells), faces)
