"""A Tecplot zone, and the cells of each zone type."""

import math
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import POLYGON, POLYHEDRON
from gnocli.meshes.concatenation import compute_offsets
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.mesh import Cells, create_empty_cells

# (node count, VTK cell type)
ELEMENT_TYPES = {
    "LINESEG": (2, 3),
    "TRIANGLE": (3, 5),
    "QUADRILATERAL": (4, 9),
    "TETRAHEDRON": (4, 10),
    "BRICK": (8, 12),
}
FACE_BASED_TYPES = ("POLYGON", "POLYHEDRON")
# The VTK cell type of an ordered zone and the offsets of its corners, by dimension
_ORDERED_CELLS = {
    1: (3, ["0", "1"]),
    2: (9, ["00", "10", "11", "01"]),
    3: (12, ["000", "100", "110", "010", "001", "101", "111", "011"]),
}
EXPORT_ADVICE = "export CGNS or EnSight from the solver, or convert the file to .vtu"
SOLUTION_FILE_CAUSE = "a Tecplot solution file has no mesh; write it again with FILETYPE=FULL"


@dataclass(frozen=True, eq=False)
class Zone:
    title: str
    time: float | None
    strand: int | None
    cells: Cells
    point_values: dict[str, np.ndarray]  # by variable; a shared variable is the same array in each zone
    cell_values: dict[str, np.ndarray]

    def share_variable(self, name: str, source: "Zone") -> None:
        """Refer to the values of `source`, unless the variable `name` is passive there."""
        if name in source.point_values:
            self.point_values[name] = source.point_values[name]
        elif name in source.cell_values:
            self.cell_values[name] = source.cell_values[name]


def check_unique_variables(variables: list[str]) -> None:
    if repeated := [name for name in variables if variables.count(name) > 1]:
        raise InputError(f'two variables are called "{repeated[0]}"; rename one')


def build_ordered_cells(shape: list[int], has_cell_values: bool) -> Cells:
    """A zone with one index is also the format's list of scattered points, which lines must not connect."""
    sizes = [size for size in shape if size > 1]
    if len(sizes) < (1 if has_cell_values else 2):
        return create_empty_cells()
    indices = np.arange(math.prod(sizes)).reshape(sizes, order="F")
    cell_type, corners = _ORDERED_CELLS[len(sizes)]
    corner_offsets = [indices[tuple(map(int, corner))] for corner in corners]
    first_corners = indices[(slice(-1),) * len(sizes)].ravel("F")
    return build_uniform_cells(cell_type, first_corners[:, None] + corner_offsets)


def build_face_based_cells(
    zone_type: str, face_sizes: np.ndarray, face_nodes: np.ndarray, neighbors: np.ndarray, cell_count: int
) -> Cells:
    """Build polygons or polyhedra from a face map, whose indices start at 0.

    `neighbors` has the left cell of every face and then the right cell, or a negative number for none. A
    face's nodes are in counterclockwise order for its left cell, so they are reversed for its right cell.
    """
    sides = np.flatnonzero(neighbors >= 0)
    sides = sides[np.argsort(neighbors[sides], kind="stable")]
    side_cells = neighbors[sides].astype(np.int64)
    side_counts = np.bincount(side_cells, minlength=cell_count)
    if len(side_counts) > cell_count or side_counts.min() < 3 or face_sizes.sum() != len(face_nodes):
        raise ValueError("its faces do not enclose its elements")
    is_right, faces = np.divmod(sides, len(face_sizes))
    sizes = face_sizes[faces]
    side_offsets = compute_offsets(sizes)
    steps = np.arange(side_offsets[-1]) - np.repeat(side_offsets[:-1], sizes)
    first_positions = compute_offsets(face_sizes)[faces] + is_right * (sizes - 1)
    positions = np.repeat(first_positions, sizes) + np.repeat(1 - 2 * is_right, sizes) * steps
    side_nodes = face_nodes[positions].astype(np.int64)
    if side_nodes.min() < 0:
        raise ValueError("its cells refer to points that it does not have")
    node_count = side_nodes.max() + 1
    keys = np.repeat(side_cells, sizes) * node_count + side_nodes  # of (cell, node)
    cell_offsets = compute_offsets(side_counts)
    if zone_type == "POLYGON":
        connectivity = _chain_edges(keys.reshape(-1, 2), cell_offsets) % node_count
        return Cells(np.full(cell_count, POLYGON, np.uint8), cell_offsets, connectivity)
    keys.sort()
    node_cells, connectivity = np.divmod(keys[np.r_[True, keys[1:] != keys[:-1]]], node_count)
    return Cells(
        np.full(cell_count, POLYHEDRON, np.uint8),
        compute_offsets(np.bincount(node_cells)),
        connectivity,
        cell_face_offsets=cell_offsets,
        cell_faces=np.arange(len(sides)),
        face_offsets=side_offsets,
        face_points=side_nodes,
    )


def _chain_edges(edges: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the start keys of `edges` [E, 2], which `offsets` divides into loops, in each loop's order."""
    edges = edges[np.argsort(edges[:, 0])]
    successors = np.searchsorted(edges[:, 0], edges[:, 1]).clip(max=len(edges) - 1)
    order = np.empty(len(edges), np.int64)
    positions = current = offsets[:-1]
    stops = offsets[1:]
    while len(positions):
        order[positions] = current
        is_open = positions + 1 < stops
        positions = positions[is_open] + 1
        current = successors[current[is_open]]
        stops = stops[is_open]
    if (edges[successors, 0] != edges[:, 1]).any() or np.bincount(order).max() > 1:
        raise InputError(f"the edges of a polygon do not form one oriented loop; {EXPORT_ADVICE}")
    return edges[order, 0]
