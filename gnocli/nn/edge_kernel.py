"""The standard GNO kernel: one network, evaluated on every edge."""

# N receivers, M senders, E edges, B cases on one mesh, C channels, H the network's width

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear
from torch.utils.checkpoint import checkpoint

from gnocli.nn.regions import Ball
from gnocli.nn.variables import NodeVariables, get_variable_widths
from gnocli.ops.cpu.edge_network import FusedEdgeNetwork
from gnocli.runtime.torch_internals import can_bypass_forward, is_functorch_active

# Counts of elements in the widest per-edge tensor.
RANGE_ELEMENTS = 2**27  # in a range of edges, on an accelerator or under torch.compile
CPU_RANGE_ELEMENTS = 2**21
MAX_STORED_ELEMENTS = 2**24  # over all edges; above this, the backward pass recomputes the activations


class EdgeKernel(nn.Module):
    """∫ κ v, where κ has one value per channel or, if `full`, is a C x C matrix.

    `forward` and `integrate_edgewise` compute the same function of the same parameters.
    """

    def __init__(
        self,
        channels: int,
        position_width: int,
        a_width: int = 0,
        variables: int = 2,
        width: int = 64,
        depth: int = 2,
        full: bool = False,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.full = full
        self.widths = get_variable_widths(variables, position_width, a_width)
        self.first = nn.Linear(sum(map(sum, self.widths)), width)
        self.last = nn.Linear(width, channels**2 if full else channels)
        self.middle = nn.Sequential(nn.GELU())
        for _ in range(depth - 1):
            self.middle.extend([nn.Linear(width, width), nn.GELU()])
        with torch.no_grad():  # κ starts near the identity
            self.last.bias.copy_(torch.eye(channels).flatten() if full else torch.ones(channels))

    def integrate_edgewise(
        self, ball: Ball, receivers: NodeVariables, senders: NodeVariables, v: Tensor | None
    ) -> Tensor:
        """The conventional order: gather, run the network on all edges, multiply and reduce. B must be 1."""
        i = ball.adjacency.receivers
        j = ball.adjacency.senders
        gathered = [
            variable[:, 0].index_select(0, indices)
            for nodes, widths, indices in zip((receivers, senders), self.widths, (i, j), strict=True)
            for variable in _select_variables(nodes, widths)
        ]
        messages = self.last(self.middle(self.first(torch.cat(gathered, 1))))
        if v is not None:
            sender_values = v[:, 0].index_select(0, j)
            if self.full:
                messages = (sender_values[:, None] @ messages.unflatten(1, (self.channels, -1)))[:, 0]
            else:
                messages = messages * sender_values
        if ball.weights is not None:
            messages = messages * ball.weights.to(messages.dtype)[:, None]
        if find_spec("torch_scatter"):
            sums = import_module("torch_scatter").segment_csr(messages, ball.adjacency.offsets, reduce="sum")
        else:
            sums = messages.new_zeros(ball.adjacency.num_receivers, self.channels).index_add(0, i, messages)
        return ball.scale_sums(sums[:, None])

    def forward(
        self, ball: Ball, receivers: NodeVariables, senders: NodeVariables, v: Tensor | None
    ) -> Tensor:
        """Map v [M, B, C] to [N, B, C], with memory that does not grow with E.

        The first linear layer is the sum of a receiver's term and a sender's, so it runs on nodes. The others
        run on one range of edges at a time, and again in the backward pass.
        """
        left_weight, right_weight = self.first.weight.split([sum(widths) for widths in self.widths], 1)
        left = _project_variables(receivers, self.widths[0], left_weight) + self.first.bias
        right = _project_variables(senders, self.widths[1], right_weight)
        parameters = (*self.middle.parameters(), *self.last.parameters())
        sum_edge_ranges = partial(self._sum_edge_ranges, ball)
        if not self._can_fuse(ball, left, v):
            return ball.scale_sums(sum_edge_ranges(left, right, v, *parameters))
        v = right.new_ones(*right.shape[:2], self.channels) if v is None else v
        case_count = right.shape[1]  # more than 1 only if κ depends on a, and so differs between cases
        cases = [(left, right, v)]
        if case_count > 1:
            cases = list(
                zip(*(each.expand(-1, case_count, -1).split(1, 1) for each in cases[0]), strict=True)
            )
        sums = [
            FusedEdgeNetwork.apply(sum_edge_ranges, ball.adjacency, ball.weights, *case, *parameters)
            for case in cases
        ]
        return ball.scale_sums(torch.cat(sums, 1) if case_count > 1 else sums[0])

    def _can_fuse(self, ball: Ball, left: Tensor, v: Tensor | None) -> bool:
        return (
            left.is_cpu
            and left.dtype == torch.float32
            and (not self.full if v is None else v.dtype == torch.float32)
            and not (ball.weights is not None and ball.weights.requires_grad)
            and can_bypass_forward(self, (nn.Linear, nn.GELU, nn.Sequential))
        )

    def _sum_edge_ranges(
        self, ball: Ball, left: Tensor, right: Tensor, v: Tensor | None, *parameters: Tensor
    ) -> Tensor:
        """Sum over fixed-size ranges of edges. All shapes are static, and the host reads no tensor value."""
        receivers = ball.adjacency.receivers
        senders = ball.adjacency.senders
        edge_count = senders.shape[0]
        kernel_width = right.shape[1] * max(self.last.weight.shape)
        edge_width = max(kernel_width, 0 if v is None else v.shape[1] * v.shape[2])
        if left.is_cpu and not torch.compiler.is_compiling():
            # Each range's gradient covers all M senders, so a range has at least M edges.
            range_size = max(1, CPU_RANGE_ELEMENTS // edge_width, right.shape[0])
        else:
            range_size = max(1, RANGE_ELEMENTS // edge_width)
        is_large = edge_count > range_size or edge_count * edge_width > MAX_STORED_ELEMENTS
        is_recomputed = is_large and torch.is_grad_enabled() and not is_functorch_active()

        def sum_range(start: int) -> Tensor:
            edges = slice(start, start + range_size)
            weights = None if ball.weights is None else ball.weights[edges]
            arguments: tuple[Any, ...] = (
                receivers[edges],
                senders[edges],
                weights,
                left,
                right,
                v,
                *parameters,
            )
            if is_recomputed:
                return checkpoint(self._sum_edges, *arguments, use_reentrant=False, preserve_rng_state=False)
            return self._sum_edges(*arguments)

        return sum(map(sum_range, range(range_size, edge_count, range_size)), sum_range(0))

    def _sum_edges(
        self,
        i: Tensor,
        j: Tensor,
        weights: Tensor | None,
        left: Tensor,
        right: Tensor,
        v: Tensor | None,
        *parameters: Tensor,
    ) -> Tensor:
        messages = left.index_select(0, i) + right.index_select(0, j)
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            messages = linear(gelu(messages), weight, bias)
        if v is not None and self.full:
            matrices = messages.unflatten(2, (self.channels, self.channels))
            messages = torch.einsum("ebc,ebco->ebo", v.index_select(0, j), matrices)
        elif v is not None:
            messages = messages * v.index_select(0, j)
        messages = messages.to(torch.promote_types(messages.dtype, torch.float32))  # under autocast
        if weights is not None:
            messages = messages * weights.to(messages.dtype)[:, None, None]
        return messages.new_zeros(left.shape[0], *messages.shape[1:]).index_add(0, i, messages)


def _select_variables(nodes: NodeVariables, widths: list[int]) -> list[Tensor]:
    return [variable for variable in (nodes.position, nodes.a) if variable is not None][: len(widths)]


def _project_variables(nodes: NodeVariables, widths: list[int], weight: Tensor) -> Tensor:
    first, *rest = map(linear, _select_variables(nodes, widths), weight.split(widths, 1))
    return sum(rest, first)
