"""How the boundary blocks of a file relate to its volume: their face values, and the volume's side."""

# F faces

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.concatenation import take_cells
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.mesh import Cells, Mesh, Patch

_FOAM_PATCH_HEADER = re.compile(rb"^<!-- patch='", re.MULTILINE)


def compute_centres(points: np.ndarray, cells: Cells) -> np.ndarray:
    """Return the mean of each cell's points in float64."""
    sizes = np.diff(cells.offsets)
    rows = np.arange(len(cells)).repeat(sizes)
    sums = [np.bincount(rows, column[cells.connectivity], len(cells)) for column in points.T]
    return np.stack(sums, axis=1) / sizes.clip(1)[:, None]


def build_patch(faces: Mesh) -> Patch:
    fields = {name: values for name, values in faces.cell_fields.items() if values.dtype.kind == "f"}
    return Patch(compute_centres(faces.points, faces.cells), fields)


def repeats_volume(faces: Mesh, volume: Mesh) -> bool:
    """Whether a patch has a face or two per cell and no independent values, as OpenFOAM's empty patches
    do.
    """
    if len(faces.cells) not in (len(volume.cells), 2 * len(volume.cells)):
        return False
    if len(volume.points) == 4 * (len(volume.cells) + 1):  # so has any wall along a single row of cells
        return False
    return all(
        name in volume.cell_fields
        and values.min() == volume.cell_fields[name].min()
        and values.max() == volume.cell_fields[name].max()
        for name, values in faces.cell_fields.items()
        if values.dtype.kind == "f"
    )


def get_match_tolerance(points: np.ndarray, others: Sequence[np.ndarray]) -> float:
    """A patch and its volume may be stored in different precisions, and then differ by the rounding."""
    is_rounded = any(other.dtype != points.dtype for other in others)
    return float(np.abs(points).max()) * (2e-7 if is_rounded else 1e-13) + 1e-100


def compute_volume_directions(faces: Mesh, volumes: Sequence[Mesh], dimension: int) -> np.ndarray:
    """Return [F, 3]: from each face to the centre of the adjacent cell of this dimension.

    The vector is zero for a face with no adjacent cell, and for one between two cells.
    """
    from scipy.sparse import csr_array
    from scipy.spatial import KDTree

    tree = KDTree(faces.points, balanced_tree=False)

    def build_incidence(cells: Cells, indices: np.ndarray) -> csr_array:
        """Return [cells, points of the faces], with 1 where the cell has the point."""
        columns = indices[cells.connectivity]
        rows = np.arange(len(cells)).repeat(np.diff(cells.offsets))
        is_shared = columns < tree.n
        entries = np.ones(is_shared.sum(), bool), (rows[is_shared], columns[is_shared])
        return csr_array(entries, shape=(len(cells), tree.n)).astype(np.int32)

    face_points = build_incidence(faces.cells, tree.query(faces.points)[1])  # coincident points get one index
    pairs = []
    for volume in volumes:
        tolerance = get_match_tolerance(volume.points, [faces.points])
        indices = tree.query(volume.points, distance_upper_bound=tolerance)[1]
        shared = (face_points @ build_incidence(volume.cells, indices).T).tocoo()
        keep = (shared.data >= dimension) & (DIMENSIONS[volume.cells.types[shared.col]] == dimension)
        centres = compute_centres(volume.points, take_cells(volume.cells, shared.col[keep]))
        pairs.append((shared.row[keep], shared.data[keep], centres))
    rows, counts, centres = map(np.concatenate, zip(*pairs, strict=True))
    # A decomposed polyhedron leaves no cell with all the corners of a face, so take those with the most.
    max_counts = np.zeros(len(faces.cells), int)
    np.maximum.at(max_counts, rows, counts)
    offsets = centres - compute_centres(faces.points, faces.cells)[rows]
    directions = np.zeros((len(faces.cells), 3))
    directions[rows[counts == max_counts[rows]]] = offsets[counts == max_counts[rows]]
    has_all_corners = counts == np.diff(face_points.indptr)[rows]
    differs = np.linalg.norm(offsets - directions[rows], axis=1) > 1e-3 * np.linalg.norm(offsets, axis=1)
    directions[rows[has_all_corners & differs]] = (
        0  # a ghost cell does not differ from the cell that it copies
    )
    return directions


def compute_back_directions(faces: Mesh) -> np.ndarray:
    """Return [F, 3] against the right-hand normal of each polygon: where OpenFOAM has the face's cell."""
    cells = faces.cells
    rows = np.arange(len(cells)).repeat(np.diff(cells.offsets))
    corners = faces.points[cells.connectivity] - compute_centres(faces.points, cells)[rows]
    successors = np.arange(1, len(rows) + 1)
    successors[cells.offsets[1:] - 1] = cells.offsets[:-1]
    return np.add.reduceat(np.cross(corners[successors], corners), cells.offsets[:-1])


def is_openfoam_patch_file(path: Path) -> bool:
    """foamToVTK names the patch in a comment at the start of its .vtp files."""
    return path.suffix.lower() == ".vtp" and bool(_FOAM_PATCH_HEADER.search(read_head(path)))
