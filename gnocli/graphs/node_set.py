"""The nodes of a mesh with their weights and adjacency: the input of graph construction."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gnocli.runtime.jit import compile_kernel

Array = np.ndarray
# The (shift, mask) steps that move bit k of a 21-bit integer to bit 3 k
_INTERLEAVE_STEPS = tuple(
    (2 * run, sum(1 << bit // run * 3 * run + bit % run for bit in range(21))) for run in (16, 8, 4, 2, 1)
)


@dataclass(frozen=True, eq=False)
class NodeSet:
    positions: Array  # [N, 3] float64
    weights: Array  # [N] float64 quadrature weights, which sum to the mesh's length, area or volume
    adjacency_offsets: Array  # [N + 1] int64
    adjacency: Array  # int32 CSR indices of the nodes that are adjacent in the mesh
    dim: int  # 1 for lines, 2 for surfaces, 3 for volumes
    # [K, 3] translations that map the mesh to itself
    periods: Array = field(default_factory=lambda: np.zeros((0, 3)))

    @property
    def search_arrays(self) -> tuple[Array, Array, Array, Array]:
        """The argument `nodes` of the functions in connected_search.py."""
        return self.positions, self.periods, self.adjacency_offsets, self.adjacency

    def compute_morton_order(self) -> Array:
        return compute_morton_order(self.positions)

    def reorder_nodes(self, order: Array) -> NodeSet:
        """Return the node set whose node k is node order[k] of this one."""
        offsets, indices = _permute_adjacency(self.adjacency_offsets, self.adjacency, order)
        positions = self.positions.take(order, axis=0)
        return replace(
            self,
            positions=positions,
            weights=self.weights[order],
            adjacency_offsets=offsets,
            adjacency=indices,
        )


def compute_morton_order(positions: Array) -> Array:
    """Return the indices of `positions` in Morton (Z-curve) order, which keeps neighbours close in memory."""
    low = np.array([column.min(initial=np.inf) for column in positions.T], positions.dtype)
    high = np.array([column.max(initial=-np.inf) for column in positions.T], positions.dtype)
    codes = np.zeros(len(positions), np.int64)
    _fill_morton_codes(positions, low, max(float((high - low).max()), 1e-300), codes)
    return np.argsort(codes, kind="stable")


@compile_kernel
def _fill_morton_codes(positions: Array, low: Array, extent: float, codes: Array) -> None:
    for i in range(len(positions)):
        for axis in range(3):
            bits = int((positions[i, axis] - low[axis]) / extent * (2**21 - 1))
            for shift, mask in _INTERLEAVE_STEPS:
                bits = (bits | bits << shift) & mask
            codes[i] |= bits << axis


@compile_kernel
def _permute_adjacency(offsets: Array, adjacency: Array, order: Array) -> tuple[Array, Array]:
    inverse = np.empty(len(order), np.int32)
    for node in range(len(order)):
        inverse[order[node]] = node
    new_offsets = np.empty(len(offsets), np.int64)
    new_offsets[0] = 0
    new_adjacency = np.empty(len(adjacency), np.int32)
    size = 0
    for node in range(len(order)):
        for edge in range(offsets[order[node]], offsets[order[node] + 1]):
            new_adjacency[size] = inverse[adjacency[edge]]
            size += 1
        new_offsets[node + 1] = size
    return new_offsets, new_adjacency
