"""Ragged arrays of indices in compressed sparse row (CSR) form, for connectivity and adjacency."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gnocli.meshes.concatenation import compute_offsets
from gnocli.runtime.csr_transpose import transpose_csr
from gnocli.runtime.jit import compile_kernel


class CsrArray(NamedTuple):
    """Row k is indices[offsets[k]:offsets[k + 1]]. A position is an index into `indices`."""

    offsets: np.ndarray  # int64
    indices: np.ndarray  # int32

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, indices: np.ndarray) -> CsrArray:
        return cls(compute_offsets(sizes), np.ascontiguousarray(indices, np.int32))

    @classmethod
    def from_singletons(cls, indices: np.ndarray) -> CsrArray:
        """Return an array with one row for each of `indices`."""
        return cls(np.arange(len(indices) + 1), np.ascontiguousarray(indices, np.int32))

    @classmethod
    def from_pairs(cls, rows: np.ndarray, indices: np.ndarray, row_count: int) -> CsrArray:
        """Return an array of `row_count` rows, with indices[k] in row rows[k]."""
        positions = cls.from_singletons(rows).transpose(row_count)
        return cls(positions.offsets, indices[positions.indices].astype(np.int32, copy=False))

    @property
    def sizes(self) -> np.ndarray:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> np.ndarray:
        """The row of each position."""
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(self.sizes)

    @property
    def next_positions(self) -> np.ndarray:
        """The cyclic successor of each position within its row. No row may be empty."""
        positions = np.arange(1, len(self.indices) + 1)
        positions[self.offsets[1:] - 1] = self.offsets[:-1]
        return positions

    def get_positions(self, rows: np.ndarray) -> np.ndarray:
        """Return the concatenated positions of `rows`."""
        sizes = self.offsets[rows + 1] - self.offsets[rows]
        return np.arange(sizes.sum()) + (self.offsets[rows] - sizes.cumsum() + sizes).repeat(sizes)

    def take_rows(self, rows: np.ndarray) -> CsrArray:
        return CsrArray.from_sizes(
            self.offsets[rows + 1] - self.offsets[rows], self.indices[self.get_positions(rows)]
        )

    def remap_indices(self, mapping: np.ndarray) -> CsrArray:
        """Replace each index i by mapping[i]."""
        return CsrArray(self.offsets, mapping.astype(np.int32, copy=False)[self.indices])

    def append_rows(self, other: CsrArray) -> CsrArray:
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        return CsrArray(offsets, np.concatenate([self.indices, other.indices]))

    def transpose(self, column_count: int) -> CsrArray:
        """Return, for each index below `column_count`, the rows that contain it."""
        return CsrArray(*transpose_csr(*self, column_count))

    def average_indexed(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of values[indices] over each row: exact if they are equal, 0 for an empty row."""
        table = np.ascontiguousarray(values, np.float64).reshape(len(values), int(np.prod(values.shape[1:])))
        out = np.zeros((len(self.offsets) - 1, table.shape[1]))
        _average_rows(*self, table, out)
        return out.reshape(len(out), *values.shape[1:])

    def average_segments(self, values: np.ndarray) -> np.ndarray:
        """Return the mean over each row of `values`, which is indexed by position."""
        return CsrArray(self.offsets, np.arange(len(values), dtype=np.int32)).average_indexed(values)

    def reduce_all(self, mask: np.ndarray) -> np.ndarray:
        """Return, for each row, whether `mask` is true at all its indices. No row may be empty."""
        return np.logical_and.reduceat(mask[self.indices], self.offsets[:-1])


def build_adjacency(incidence: CsrArray, connectivity: CsrArray) -> CsrArray:
    """Return, for each index, the others in any row of `connectivity` that contains it.

    `incidence` is the transpose of `connectivity`.
    """
    node_count = len(incidence.offsets) - 1
    sizes = connectivity.sizes
    offsets = np.zeros(node_count + 1, np.int64)
    # An upper bound: pages that are never written use no physical memory.
    indices = np.empty(int(sizes @ (sizes - 1)) + 1, np.int32)
    _fill_adjacency(*incidence, *connectivity, np.full(node_count, -1, np.int32), offsets, indices)
    indices.resize(offsets[-1], refcheck=False)
    return CsrArray(offsets, indices)


def build_edge_adjacency(edges: np.ndarray, node_count: int) -> CsrArray:
    """Return the neighbours of each node in the undirected graph with `edges` [K, 2]."""
    connectivity = CsrArray(np.arange(0, edges.size + 1, 2), np.ascontiguousarray(edges, np.int32).ravel())
    return build_adjacency(connectivity.transpose(node_count), connectivity)


def label_components(connectivity: CsrArray, node_count: int) -> np.ndarray:
    """Return the lowest index in each node's connected component. Each row connects its indices."""
    roots = np.arange(node_count, dtype=np.int32)
    _merge_sets(*connectivity, roots)
    return roots


@compile_kernel
def _average_rows(offsets: np.ndarray, indices: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        start = offsets[row]
        stop = offsets[row + 1]
        for column in range(values.shape[1] if stop > start else 0):
            first = values[indices[start], column]
            total = 0.0
            for position in range(start + 1, stop):
                total += values[indices[position], column] - first
            out[row, column] = first + total / (stop - start)


@compile_kernel
def _fill_adjacency(
    incidence_offsets: np.ndarray,
    incidence: np.ndarray,
    connectivity_offsets: np.ndarray,
    connectivity: np.ndarray,
    visited_by: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    size = 0
    for node in range(len(visited_by)):
        visited_by[node] = node
        for slot in range(incidence_offsets[node], incidence_offsets[node + 1]):
            row = incidence[slot]
            for position in range(connectivity_offsets[row], connectivity_offsets[row + 1]):
                neighbour = connectivity[position]
                out[size] = neighbour
                size += visited_by[neighbour] != node  # a branch would be mispredicted half the time
                visited_by[neighbour] = node
        offsets[node + 1] = size


@compile_kernel
def _merge_sets(offsets: np.ndarray, indices: np.ndarray, roots: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        for position in range(offsets[row] + 1, offsets[row + 1]):
            a = indices[position - 1]
            b = indices[position]
            while roots[a] != roots[b]:  # Rem's union-find, with splicing
                if roots[a] < roots[b]:
                    a, b = b, a
                parent = roots[a]
                roots[a] = roots[b]
                a = parent
    for index in range(len(roots)):
        roots[index] = roots[roots[index]]
