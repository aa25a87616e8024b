"""Concatenation of meshes, and extraction of subsets of their cells and points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gnocli.meshes.mesh import Cells, Mesh, Patch

_Connectivity = tuple[np.ndarray, np.ndarray]  # offsets and indices, both int64 as in `Cells`


def shares_points(first: Mesh, second: Mesh) -> bool:
    """Return whether both meshes refer to the same array of points."""
    return first.points is second.points


def concatenate_meshes(meshes: Sequence[Mesh]) -> tuple[Mesh, np.ndarray]:
    """Return the concatenated mesh, and the index in it of each part's first point.

    If all parts share one array of points, the result shares it too.
    """
    first = meshes[0]
    point_offsets = np.zeros(len(meshes), np.int64)
    if len(meshes) == 1:
        return first, point_offsets
    combined = replace(
        first, point_fields={name: values for mesh in meshes for name, values in mesh.point_fields.items()}
    )
    if not all(shares_points(mesh, first) for mesh in meshes):
        point_counts = [len(mesh.points) for mesh in meshes]
        point_offsets = compute_offsets(point_counts)[:-1]
        partitions = [
            np.zeros(len(mesh.points), np.int32) if mesh.partitions is None else mesh.partitions
            for mesh in meshes
        ]
        partition_offsets = compute_offsets([int(labels.max()) + 1 for labels in partitions])
        combined = replace(
            first,
            points=np.concatenate([mesh.points for mesh in meshes]),
            point_fields=_concatenate_fields([mesh.point_fields for mesh in meshes], point_counts),
            partitions=np.concatenate(
                [labels + int(offset) for labels, offset in zip(partitions, partition_offsets, strict=False)]
            ),
        )
    groups: dict[str, list[np.ndarray]] = {}
    for mesh, offset in zip(meshes, point_offsets, strict=True):
        for name, indices in mesh.groups.items():
            groups.setdefault(name, []).append(indices + offset)
    cell_counts = [len(mesh.cells) for mesh in meshes]
    return replace(
        combined,
        cells=concatenate_cells([mesh.cells for mesh in meshes], point_offsets),
        cell_fields=_concatenate_fields([mesh.cell_fields for mesh in meshes], cell_counts),
        field_data={name: values for mesh in reversed(meshes) for name, values in mesh.field_data.items()},
        component_names={name: names for mesh in meshes for name, names in mesh.component_names.items()},
        groups={name: np.unique(np.concatenate(indices)) for name, indices in groups.items()},
        patches=concatenate_patches([item for mesh in meshes for item in mesh.patches.items()]),
    ), point_offsets


def concatenate_patches(named_parts: Sequence[tuple[str, Patch]]) -> dict[str, Patch]:
    """Concatenate the parts that share a name, such as a patch's pieces in several partitions."""
    parts_by_name: dict[str, list[Patch]] = {}
    for name, part in named_parts:
        parts_by_name.setdefault(name, []).append(part)
    return {
        name: Patch(
            np.concatenate([part.centres for part in parts]),
            _concatenate_fields([part.fields for part in parts], [len(part.centres) for part in parts]),
        )
        for name, parts in parts_by_name.items()
    }


def concatenate_cells(parts: Sequence[Cells], point_offsets: np.ndarray) -> Cells:
    """Concatenate cells, adding point_offsets[k] to the point indices of parts[k]."""
    arrays = [*_concatenate_rows([(part.offsets, part.connectivity) for part in parts], point_offsets)]
    if any(part.face_offsets is not None for part in parts):
        cell_faces, faces = zip(*map(_get_faces, parts), strict=True)
        arrays += _concatenate_rows(
            cell_faces, compute_offsets([len(offsets) - 1 for offsets, _ in faces])[:-1]
        )
        arrays += _concatenate_rows(faces, point_offsets)
    return Cells(np.concatenate([part.types for part in parts]), *arrays)


def take_cells(cells: Cells, cell_indices: np.ndarray) -> Cells:
    """Return the cells at `cell_indices`. Point indices do not change."""
    arrays = [*_take_rows((cells.offsets, cells.connectivity), cell_indices)]
    if cells.face_offsets is not None:
        cell_faces, faces = _get_faces(cells)
        offsets, face_indices = _take_rows(cell_faces, cell_indices)
        if len(face_indices):
            arrays += [offsets, np.arange(len(face_indices)), *_take_rows(faces, face_indices)]
    return Cells(cells.types[cell_indices], *arrays)


def take_points(mesh: Mesh, point_indices: np.ndarray) -> Mesh:
    """Keep the points at `point_indices`, in that order. They must include every point of every cell."""
    if len(point_indices) == len(mesh.points):
        return mesh
    new_index = np.full(len(mesh.points), -1)
    new_index[point_indices] = np.arange(len(point_indices))
    face_points = mesh.cells.face_points
    groups = {name: new_index[indices][new_index[indices] >= 0] for name, indices in mesh.groups.items()}
    return replace(
        mesh,
        points=mesh.points[point_indices],
        cells=replace(
            mesh.cells,
            connectivity=new_index[mesh.cells.connectivity],
            face_points=None if face_points is None else new_index[face_points],
        ),
        point_fields={name: values[point_indices] for name, values in mesh.point_fields.items()},
        groups={name: indices for name, indices in groups.items() if len(indices)},
        partitions=None if mesh.partitions is None else mesh.partitions[point_indices],
    )


def find_used_points(mesh: Mesh) -> np.ndarray:
    """Return the sorted indices of the points that cells use, or of all points of a point cloud."""
    if len(mesh.cells):
        return np.flatnonzero(np.bincount(mesh.cells.connectivity))
    return np.arange(len(mesh.points))


def compute_offsets(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the int64 prefix sums of `sizes`, starting with 0."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def _get_faces(cells: Cells) -> tuple[_Connectivity, _Connectivity]:
    """Return the faces of each cell and the points of each face; empty rows if there are no polyhedra."""
    if (
        cells.cell_face_offsets is None
        or cells.cell_faces is None
        or cells.face_offsets is None
        or cells.face_points is None
    ):
        zeros = np.zeros(len(cells) + 1, np.int64)
        return (zeros, zeros[:0]), (zeros[:1], zeros[:0])
    return (cells.cell_face_offsets, cells.cell_faces), (cells.face_offsets, cells.face_points)


def _concatenate_rows(parts: Sequence[_Connectivity], shifts: np.ndarray) -> _Connectivity:
    sizes = np.concatenate([np.diff(offsets) for offsets, _ in parts])
    shifted = [indices + shift for (_, indices), shift in zip(parts, shifts, strict=True)]
    return compute_offsets(sizes), np.concatenate(shifted)


def _take_rows(connectivity: _Connectivity, rows: np.ndarray) -> _Connectivity:
    offsets, indices = connectivity
    sizes = offsets[rows + 1] - offsets[rows]
    new_offsets = compute_offsets(sizes)
    positions = np.repeat(offsets[rows] - new_offsets[:-1], sizes) + np.arange(new_offsets[-1])
    return new_offsets, indices[positions]


def _concatenate_fields(
    parts: Sequence[Mapping[str, np.ndarray]], row_counts: Sequence[int]
) -> dict[str, np.ndarray]:
    """Fill a field with NaN on the parts that lack it, so that it is not silently dropped or learned."""
    fields = {}
    for name, template in {name: values for part in parts for name, values in part.items()}.items():
        fill_value = (
            "" if template.dtype.kind == "U" else np.uint8(0) if name == "vtkGhostType" else np.float32("nan")
        )
        arrays = [
            part[name] if name in part else np.full((row_count, *template.shape[1:]), fill_value)
            for part, row_count in zip(parts, row_counts, strict=True)
        ]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise ValueError(f'its blocks give "{name}" different numbers of components')
        fields[name] = np.concatenate(arrays)
    return fields
