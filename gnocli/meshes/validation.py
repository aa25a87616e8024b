"""Validation of a mesh's coordinates, connectivity and field sizes. Kernels do not check bounds."""

import numpy as np

from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.mesh import Mesh


def validate_mesh(mesh: Mesh) -> None:
    """Raise a ValueError that describes the first inconsistency in `mesh`."""
    points = mesh.points
    cells = mesh.cells
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"its coordinates have the shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError(f"{np.count_nonzero(~np.isfinite(points))} coordinates are NaN or infinite")
    sizes = _check_connectivity(cells.offsets, cells.connectivity, len(cells), len(points))
    expected = POINT_COUNTS.take(cells.types)
    if (sizes != expected).any() and (invalid := np.flatnonzero((sizes != expected) & (expected != 0))).size:
        raise ValueError(
            f"cell {invalid[0]} has the VTK type {cells.types[invalid[0]]} and {sizes[invalid[0]]} points"
        )
    if cells.face_offsets is not None:
        face_count = len(cells.face_offsets) - 1
        _check_connectivity(cells.face_offsets, cells.face_points, face_count, len(points))
        _check_connectivity(cells.cell_face_offsets, cells.cell_faces, len(cells), face_count)
    for fields, row_count, location in (
        (mesh.point_fields, len(points), "points"),
        (mesh.cell_fields, len(cells), "cells"),
    ):
        for name, values in fields.items():
            if len(values) != row_count:
                raise ValueError(f'"{name}" has {len(values)} values for {row_count} {location}')


def _check_connectivity(
    offsets: np.ndarray | None, indices: np.ndarray | None, row_count: int, index_limit: int
) -> np.ndarray:
    """Return the row sizes of a CSR array that must have `row_count` rows of indices below `index_limit`."""
    if offsets is None or indices is None or len(offsets) != row_count + 1:
        raise ValueError("its list of cells is incomplete")
    sizes = offsets[1:] - offsets[:-1]
    if offsets[0] != 0 or offsets[-1] != len(indices) or sizes.min(initial=0) < 0:
        raise ValueError("its list of cells is incomplete")
    if len(indices) and indices.view(np.uint64).max() >= index_limit:  # negative indices wrap to large ones
        raise ValueError("its cells refer to points that it does not have")
    return sizes
