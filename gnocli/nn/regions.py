"""Regions of integration, a ball or the whole mesh, and the integral of a separable kernel over them."""

# N receivers, M senders, E edges, B cases on one mesh, C channels, S terms of the kernel
# Features are [N, B, C]. The kernel is κ(i, j) = Σ_s left[i, s] right[j, s]; its sides are [N or M, B, S, C],
# with 1 instead of B or C if they are the same for every case or channel.

from dataclasses import dataclass
from typing import Self, get_args

import torch
from torch import Tensor

from gnocli.errors import InputError, suggest_name
from gnocli.graphs import Adjacency, Graph
from gnocli.graphs.padding import pad_cases, unpad_cases
from gnocli.ops import compute_edge_products, sum_neighbours
from gnocli.recipe.choices import Weighting
from gnocli.runtime.devices import get_widest_float


@dataclass(frozen=True, eq=False)
class Ball:
    """∫ f = scale[i] Σ weights[e] f(e) over the edges into i. None means 1."""

    adjacency: Adjacency
    weights: Tensor | None  # [E]
    scale: Tensor | None  # [N]

    @classmethod
    def from_graph(cls, graph: Graph, weighting: Weighting) -> Self:
        adjacency = graph.adjacency
        weights = _select_weights(graph.weights, weighting)
        if weighting != "mean":
            return cls(adjacency, weights, None)
        if weights is None:
            total = adjacency.offsets.diff().to(get_widest_float(adjacency.offsets.device))
        else:
            total = sum_neighbours(adjacency, weights.new_ones(adjacency.num_senders, 1), weights)[:, 0]
        return cls(adjacency, weights, 1 / total.where(total != 0, 1))

    def scale_sums(self, sums: Tensor) -> Tensor:
        """Convert weighted sums over the edges, [N, B, C], to integrals."""
        return sums if self.scale is None else sums * self.scale.to(sums.dtype)[:, None, None]

    def sum_senders(self, values: Tensor, kernel: Tensor | None = None) -> Tensor:
        """Σ weights[e] kernel[e] values[j], for `values` of shape [M, ...]."""
        weights = self.weights
        if kernel is not None:
            weights = kernel if weights is None else kernel * weights
        return sum_neighbours(self.adjacency, values.flatten(1), weights).unflatten(1, values.shape[1:])

    def integrate_kernel(self, left: Tensor, right: Tensor, v: Tensor | None) -> Tensor:
        """∫ κ v, or ∫ κ if `v` is None."""
        if v is None:
            return self.scale_sums((left * self.sum_senders(right)).sum(2))
        if left.shape[1] == right.shape[1] == left.shape[3] == 1:
            # One scalar per edge applies to every case and channel: E (S + B C) operations, not E S B C.
            kernel = compute_edge_products(self.adjacency, right.flatten(1), left.flatten(1))
            return self.scale_sums(self.sum_senders(v, kernel))
        return self.scale_sums((left * self.sum_senders(right * v[:, :, None])).sum(2))


@dataclass(frozen=True, eq=False)
class WholeMesh:
    """An infinite radius: all the nodes of a mesh use one sum over it."""

    offsets: tuple[int, ...]  # mesh k has the nodes offsets[k] to offsets[k + 1]
    weights: Tensor | None  # [N]
    is_mean: bool

    @classmethod
    def from_offsets(
        cls,
        offsets: tuple[int, ...],
        weights: Tensor | None,
        weighting: Weighting,
        mask: Tensor | None = None,
    ) -> Self:
        """`mask` [N] is 0 at the padding nodes, which an unweighted sum must omit."""
        weights = _select_weights(weights, weighting)
        return cls(offsets, mask if weights is None else weights, weighting == "mean")

    def integrate_kernel(self, left: Tensor, right: Tensor, v: Tensor | None) -> Tensor:
        """∫ κ v, or ∫ κ if `v` is None."""
        ones = right.new_ones(len(right))
        weights = ones if self.weights is None else self.weights
        tensors = (left, right, ones[:, None, None] if v is None else v, weights)
        left, right, v, weights = (pad_cases(tensor, self.offsets) for tensor in tensors)
        if self.is_mean:
            weights = weights / weights.sum(1, keepdim=True).where(weights.any(1, keepdim=True), 1)
        moments = torch.einsum("kjbsc,kjbc->kbsc", right * weights.to(right.dtype)[..., None, None, None], v)
        return unpad_cases(torch.einsum("kibsc,kbsc->kibc", left, moments), self.offsets)


def _select_weights(quadrature: Tensor | None, weighting: Weighting) -> Tensor | None:
    if weighting not in get_args(Weighting):
        raise InputError(
            f'unknown weights "{weighting}"; {suggest_name(str(weighting), get_args(Weighting))}'
        )
    if weighting == "quadrature" and quadrature is None:
        raise InputError('weights="quadrature" needs a graph with weights or, with no graph, node_weights')
    return None if weighting == "sum" else quadrature
