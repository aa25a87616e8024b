"""A directed graph in compressed sparse row (CSR) form, with a row for each receiver."""

# N receivers, M senders (the same nodes, unless the graph is bipartite), E edges

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gnocli.errors import InputError
from gnocli.runtime.csr_transpose import transpose_csr

MAX_INDEX = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Adjacency:
    """The sparsity pattern: receiver i has the edges offsets[i] to offsets[i + 1]."""

    offsets: Tensor  # [N + 1] int64
    senders: Tensor  # [E] int32
    num_senders: int
    parts: tuple[Adjacency, ...] = ()  # the operands, if it is a disjoint union
    stored_reverse: tuple[Adjacency, Tensor] | None = None  # `reverse`, if the caller has it already

    @classmethod
    def union(cls, parts: Sequence[Adjacency]) -> Adjacency:
        """Return the disjoint union, with the nodes of `parts` numbered consecutively."""
        offsets = [parts[0].offsets[:1]]
        senders = []
        edge_count = 0
        sender_count = 0
        for part in parts:
            offsets.append(part.offsets[1:] + edge_count)
            senders.append(part.senders + sender_count)
            edge_count += part.senders.shape[0]
            sender_count += part.num_senders
        return cls(torch.cat(offsets), torch.cat(senders), sender_count, tuple(parts))

    @property
    def num_receivers(self) -> int:
        return self.offsets.shape[0] - 1

    @cached_property
    def receivers(self) -> Tensor:
        """[E] int32: the receiver of each edge."""
        nodes = torch.arange(self.num_receivers, dtype=torch.int32, device=self.offsets.device)
        return nodes.repeat_interleave(self.offsets.diff(), output_size=len(self.senders))

    @cached_property
    def reverse(self) -> tuple[Adjacency, Tensor]:
        """The transpose, and the index in this adjacency of each of its edges ([E] int32)."""
        if self.stored_reverse is not None:
            return self.stored_reverse
        if self.parts:  # their transposes are cached, and concatenating them needs no copy to the host
            transposes, permutations = zip(*(part.reverse for part in self.parts), strict=True)
            shifts = accumulate((indices.shape[0] for indices in permutations), initial=0)
            return Adjacency.union(transposes), torch.cat(
                [indices + shift for indices, shift in zip(permutations, shifts, strict=False)]
            )
        senders = self.senders.cpu().numpy()
        permutation = np.empty_like(senders)
        arrays = (
            *transpose_csr(self.offsets.cpu().numpy(), senders, self.num_senders, permutation),
            permutation,
        )
        offsets, receivers, edges = (torch.from_numpy(array).to(self.offsets.device) for array in arrays)
        return Adjacency(offsets, receivers, self.num_receivers), edges


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges sorted by receiver, with optional features and weights in that order."""

    adjacency: Adjacency
    edge_features: Tensor | None = None  # [E, d]
    weights: Tensor | None = None  # [E]; None means 1

    @classmethod
    def from_edges(
        cls,
        senders: Tensor,
        receivers: Tensor,
        num_nodes: int,
        edge_features: Tensor | None = None,
        weights: Tensor | None = None,
        num_senders: int | None = None,
    ) -> Graph:
        """Build a graph from edges in any order. Gradients reach `edge_features` and `weights`.

        Args:
            senders: [E] the integer index of each edge's source node.
            receivers: [E] the integer index of each edge's target node.
            num_nodes: the number of receiving nodes.
            edge_features: [E, d], optional.
            weights: [E], optional.
            num_senders: the number of sending nodes of a bipartite graph; by default `num_nodes`.

        Raises:
            InputError: an index is not an integer or is out of range, the lengths differ, or there are more
                than 2^31 - 1 nodes or edges.
        """
        senders = torch.as_tensor(senders)
        receivers = torch.as_tensor(receivers)
        num_senders = num_nodes if num_senders is None else num_senders
        check_size(max(num_nodes, num_senders), len(senders))
        for name, indices, count in (("senders", senders, num_senders), ("receivers", receivers, num_nodes)):
            if indices.ndim != 1 or (len(indices) and indices.is_floating_point()):
                raise InputError(
                    f"{name} must be a vector of integers, not {indices.dtype} {list(indices.shape)}"
                )
            if len(indices) and not 0 <= indices.min() <= indices.max() < count:
                raise InputError(
                    f"{name} run from {indices.min()} to {indices.max()}, outside 0 to {count - 1}"
                )
        for name, values in (
            ("receivers", receivers),
            ("edge_features", edge_features),
            ("weights", weights),
        ):
            if values is not None and len(values) != len(senders):
                raise InputError(f"{name} has {len(values)} rows for {len(senders)} senders")
        receivers, order = receivers.long().sort(stable=True)
        offsets = torch.searchsorted(receivers, torch.arange(num_nodes + 1, device=receivers.device))
        return cls(
            Adjacency(offsets, senders[order].int(), num_senders),
            None if edge_features is None else edge_features[order],
            None if weights is None else weights[order],
        )

    @classmethod
    def union(cls, graphs: Sequence[Graph]) -> Graph:
        """Return the disjoint union, with the nodes of `graphs` numbered consecutively."""
        if len(graphs) == 1:
            return graphs[0]
        if any(graph is not graphs[0] for graph in graphs):
            return cls._concatenate_graphs(graphs)
        if len(graphs) not in (cache := graphs[0]._self_unions):
            cache[len(graphs)] = cls._concatenate_graphs(graphs)
        return cache[len(graphs)]

    @cached_property
    def _self_unions(self) -> dict[int, Graph]:
        """Unions of copies of this graph, by their count. Cases on one mesh reuse them at every step."""
        return {}

    @classmethod
    def _concatenate_graphs(cls, graphs: Sequence[Graph]) -> Graph:
        check_size(sum(graph.num_nodes for graph in graphs), sum(graph.num_edges for graph in graphs))
        features = [graph.edge_features for graph in graphs if graph.edge_features is not None]
        weights = [graph.weights for graph in graphs if graph.weights is not None]
        return cls(
            Adjacency.union([graph.adjacency for graph in graphs]),
            torch.cat(features) if features else None,
            torch.cat(weights) if weights else None,
        )

    @property
    def num_nodes(self) -> int:
        return self.adjacency.num_receivers

    @property
    def num_edges(self) -> int:
        return self.adjacency.senders.shape[0]

    @property
    def senders(self) -> Tensor:
        return self.adjacency.senders

    @property
    def receivers(self) -> Tensor:
        return self.adjacency.receivers

    @cached_property
    def windowed(self) -> Graph:
        return self.apply_window()

    def apply_window(self) -> Graph:
        """Return the graph with weights times the window (1 - |feature|²)², normalised to sum 1 per
        receiver.
        """
        assert self.edge_features is not None and self.weights is not None
        squared_norms = self.edge_features.square() @ self.edge_features.new_ones(self.edge_features.shape[1])
        weights = self.weights * (1 - squared_norms).clamp_min(0).square()
        offsets = self.adjacency.offsets
        totals = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)
        return replace(
            self, weights=weights / totals.repeat_interleave(offsets.diff(), output_size=len(weights))
        )

    def rows(self, first: int, last: int) -> Graph:
        """Return the edges into the receivers range(first, last), which alone are renumbered from 0."""
        offsets = self.adjacency.offsets[first : last + 1]
        edges = slice(int(offsets[0]), int(offsets[-1]))
        values = (None if tensor is None else tensor[edges] for tensor in (self.edge_features, self.weights))
        return Graph(
            Adjacency(offsets - offsets[0], self.senders[edges], self.adjacency.num_senders), *values
        )

    def to(self, device: torch.device | str) -> Graph:
        """Return the graph on `device`: this object if it is there already, otherwise a copy."""
        adjacency = self.adjacency
        offsets = adjacency.offsets.to(device)
        if offsets is adjacency.offsets:
            return self
        return Graph(
            Adjacency(offsets, adjacency.senders.to(device), adjacency.num_senders),
            None if self.edge_features is None else self.edge_features.to(device),
            None if self.weights is None else self.weights.to(device),
        )


def check_size(node_count: int, edge_count: int) -> None:
    """Raise InputError if either count overflows an int32 index."""
    if max(node_count, edge_count) > MAX_INDEX:
        raise InputError(
            f"a graph of {node_count:,} nodes and {edge_count:,} edges is past the limit of {MAX_INDEX:,} of "
            f"each; use a smaller radius or batch"
        )
