"""The node and element ids of a solver's file, converted to array indices."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.concatenation import compute_offsets
from gnocli.meshes.mesh import Cells


class Numbering:
    """Maps ids to their indices in `ids`. `noun` names the items in error messages."""

    def __init__(self, ids: ArrayLike, noun: str) -> None:
        self.ids = np.asarray(ids, np.int64)
        self._noun = noun
        self._order = np.argsort(self.ids, kind="stable")
        self._sorted_ids = self.ids[self._order]

    def find_indices(self, ids: ArrayLike) -> np.ndarray:
        """Return the index of each id. Raise a ValueError for an undefined one."""
        indices = self.find_optional_indices(ids)
        if (undefined := np.asarray(ids, np.int64)[indices < 0]).size:
            raise ValueError(f"it refers to {self._noun} {undefined[0]}, which it does not define")
        return indices

    def find_members(self, ids: ArrayLike) -> np.ndarray:
        """Return the sorted indices of those ids that are defined."""
        indices = np.sort(self.find_optional_indices(ids), axis=None)
        return indices[np.diff(indices, prepend=-1) > 0]

    def find_optional_indices(self, ids: ArrayLike) -> np.ndarray:
        """Return the index of each id, or -1 for an undefined one."""
        ids = np.asarray(ids, np.int64)
        if not len(self.ids):
            return np.full(ids.shape, -1)
        if (
            self._sorted_ids[0] > 0 and self._sorted_ids[-1] < ids.size
        ):  # a small table is faster than a search
            table = np.full(self._sorted_ids[-1] + 2, -1)
            table[self.ids[::-1]] = np.arange(len(self.ids))[::-1]
            return table.take(ids, mode="clip")
        positions = np.searchsorted(self._sorted_ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self._sorted_ids[positions] == ids, self._order[positions], -1)


def split_by_id(ids: np.ndarray) -> dict[int, np.ndarray]:
    """Return the sorted indices at which each distinct value of `ids` occurs."""
    order = np.argsort(ids, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)
    return {int(ids[indices[0]]): indices for indices in groups if len(indices)}


def build_cells(cell_types: Sequence[int], node_ids: Sequence[Sequence[int]], nodes: Numbering) -> Cells:
    """Build cells from the VTK type of each and its node ids in VTK's order."""
    connectivity = nodes.find_indices(np.fromiter(chain.from_iterable(node_ids), np.int64))
    return Cells(np.array(cell_types, np.uint8), compute_offsets(list(map(len, node_ids))), connectivity)


def build_uniform_cells(cell_type: int, node_indices: np.ndarray) -> Cells:
    """Build cells of one VTK type from `node_indices` [cell_count, nodes_per_cell]."""
    cell_count, nodes_per_cell = node_indices.shape
    offsets = np.arange(cell_count + 1) * nodes_per_cell
    return Cells(
        np.full(cell_count, cell_type, np.uint8), offsets, node_indices.astype(np.int64, copy=False).ravel()
    )


def build_padded_cells(cell_types: np.ndarray, node_ids: np.ndarray, nodes: Numbering) -> Cells:
    """Build cells from `node_ids` [cell_count, width], with padding after each cell's points."""
    point_counts = POINT_COUNTS[cell_types]
    connectivity = nodes.find_indices(node_ids[np.arange(node_ids.shape[1]) < point_counts[:, None]])
    return Cells(cell_types.astype(np.uint8), compute_offsets(point_counts), connectivity)
