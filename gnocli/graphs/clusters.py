"""A partition of a mesh into connected clusters of similar size, for sampling one node of each."""

# N nodes, R clusters

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gnocli.graphs.node_set import Array, NodeSet
from gnocli.runtime.csr_transpose import transpose_csr
from gnocli.runtime.jit import compile_kernel


@dataclass(frozen=True, eq=False)
class Clusters:
    nodes: NodeSet
    offsets: Array  # [R + 1]
    node_indices: Array  # [N] CSR indices of the nodes of each cluster
    weights: Array  # [R]
    adjacency_offsets: Array  # [R + 1]
    adjacency: Array  # clusters are adjacent where their nodes are, so never across a wall or a gap

    @classmethod
    def from_nodes(cls, nodes: NodeSet, size: float) -> Clusters:
        """Grow clusters of about `size` nodes from seeds that are evenly spaced along a Morton curve."""
        order = nodes.compute_morton_order()
        seeds = order[np.arange(min(size, len(order)) / 2, len(order), size).astype(np.int64)]
        labels, cluster_count = _grow_clusters(nodes.adjacency_offsets, nodes.adjacency, seeds)
        offsets, indices = transpose_csr(np.arange(len(labels) + 1), labels, cluster_count)
        adjacency = _contract_adjacency(offsets, indices, labels, nodes.adjacency_offsets, nodes.adjacency)
        return cls(nodes, offsets, indices, np.bincount(labels, nodes.weights), *adjacency)

    def sample_nodes(self, rng: np.random.Generator) -> tuple[Array, NodeSet]:
        """Return a random node of each cluster, and those nodes with the clusters' weights and adjacency."""
        indices = self.node_indices[rng.integers(self.offsets[:-1], self.offsets[1:])]
        positions = self.nodes.positions[indices]
        return indices, NodeSet(
            positions,
            self.weights,
            self.adjacency_offsets,
            self.adjacency,
            self.nodes.dim,
            self.nodes.periods,
        )


@compile_kernel
def _grow_clusters(adjacency_offsets: Array, adjacency: Array, seeds: Array) -> tuple[Array, int]:
    """Label nodes by breadth-first search from all seeds. A component with no seed becomes one cluster."""
    node_count = len(adjacency_offsets) - 1
    cluster_count = len(seeds)
    labels = np.full(node_count, -1, np.int32)
    queue = np.empty(node_count, np.int32)
    for cluster in range(cluster_count):
        labels[seeds[cluster]] = cluster
        queue[cluster] = seeds[cluster]
    tail = cluster_count
    unlabelled = 0
    for head in range(node_count):
        if head == tail:
            while labels[unlabelled] >= 0:
                unlabelled += 1
            labels[unlabelled] = cluster_count
            queue[tail] = unlabelled
            tail += 1
            cluster_count += 1
        node = queue[head]
        for edge in range(adjacency_offsets[node], adjacency_offsets[node + 1]):
            neighbour = adjacency[edge]
            if labels[neighbour] < 0:
                labels[neighbour] = labels[node]
                queue[tail] = neighbour
                tail += 1
    return labels, cluster_count


@compile_kernel
def _contract_adjacency(
    offsets: Array, node_indices: Array, labels: Array, adjacency_offsets: Array, adjacency: Array
) -> tuple[Array, Array]:
    """Return the CSR adjacency of the clusters."""
    visited_by = np.full(len(offsets) - 1, -1, np.int32)
    out_offsets = np.zeros(len(offsets), np.int64)
    out = np.empty(len(adjacency), np.int32)
    size = 0
    for cluster in range(len(visited_by)):
        visited_by[cluster] = cluster
        for position in range(offsets[cluster], offsets[cluster + 1]):
            node = node_indices[position]
            for edge in range(adjacency_offsets[node], adjacency_offsets[node + 1]):
                neighbour = labels[adjacency[edge]]
                if visited_by[neighbour] != cluster:
                    visited_by[neighbour] = cluster
                    out[size] = neighbour
                    size += 1
        out_offsets[cluster + 1] = size
    return out_offsets, out[:size].copy()
