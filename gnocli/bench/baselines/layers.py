"""Baseline implementations of gno's layers. Graph preprocessing is excluded from the timing."""

# N nodes, E edges, C channels, H kernel features, R rank

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gnocli.graphs import Graph
from gnocli.nn import FTDLayer, GNOLayer
from gnocli.nn.variables import NodeVariables
from gnocli.runtime.devices import get_free_memory


class BaselineUnavailableError(Exception):
    """A baseline cannot run on this machine; the message gives the reason."""


@dataclass(frozen=True)
class Implementation:
    forward: Callable[[Tensor], Tensor]
    parameters: list[nn.Parameter]
    is_equivalent: bool = True  # it computes the same function as gno's layer


def create_nnconv(layer: GNOLayer, graph: Graph) -> Implementation:
    """PyTorch Geometric's layer, which forms a C x C matrix on every edge."""
    _require_modules("torch_geometric")
    in_channels, out_channels = layer.bypass.shape
    _require_memory(3 * graph.num_edges * in_channels * out_channels, graph)
    # Importing torch_geometric calls torch.jit.script on two pooling classes, and torch 2.16 lacks it.
    with mock.patch.object(torch.jit, "script", lambda original: original, create=True):
        from torch_geometric.nn import NNConv

    first = nn.Linear(layer.coord_dim, layer.kernel_hidden)
    last = nn.Linear(layer.kernel_hidden, in_channels * out_channels)
    conv = NNConv(in_channels, out_channels, nn.Sequential(first, nn.ReLU(), last)).to(layer.bypass.device)
    with torch.no_grad():
        for linear, weight_and_bias in (
            (first, layer.hidden),
            (last, layer.mixing.view(-1, in_channels * out_channels)),
        ):
            linear.weight.copy_(weight_and_bias[:-1].T)
            linear.bias.copy_(weight_and_bias[-1])
        conv.lin.weight.copy_(layer.bypass.T)
        conv.bias.copy_(layer.bias)
    edges = torch.stack([graph.senders, graph.receivers]).long()
    return Implementation(lambda h: conv(h, edges, graph.edge_features), list(conv.parameters()))


def create_eager_layer(layer: GNOLayer, graph: Graph) -> Implementation:
    """GNOLayer's contraction order in plain torch: neighbour rows of equal length, then a batched product.

    Where padding to the largest degree would more than double the work, a node gets several shorter rows.
    """
    assert graph.edge_features is not None and layer.bias is not None
    offsets = graph.adjacency.offsets
    node_count = graph.num_nodes
    bias = layer.bias
    degrees = offsets.diff()
    row_length = int(degrees.max())
    if node_count * row_length > 2 * graph.num_edges:
        row_length = -(-graph.num_edges // node_count)
    row_counts = (-(-degrees // row_length)).clamp(min=1)
    row_nodes = torch.repeat_interleave(row_counts)
    features = layer.kernel_hidden + 1
    channels = len(layer.bypass)
    _require_memory(
        len(row_nodes) * (row_length * (3 * features + 2 * channels) + 3 * features * channels), graph
    )
    row_ranks = (
        torch.arange(len(row_nodes), device=offsets.device) - (row_counts.cumsum(0) - row_counts)[row_nodes]
    )
    edges = (offsets[row_nodes] + row_ranks * row_length)[:, None] + torch.arange(
        row_length, device=offsets.device
    )
    edge_mask = edges < offsets[row_nodes + 1, None]
    edges = edges.clamp_(max=graph.num_edges - 1)
    senders = graph.senders[edges].flatten().long()
    inputs = pad(graph.edge_features, (0, 1), value=1)[edges] * edge_mask[..., None]  # padding gives phi = 0
    constant = pad(inputs.new_ones(1, 1), (0, 0, layer.coord_dim, 0))  # the column that makes phi_H = 1

    def forward(h: Tensor) -> Tensor:
        phi = (inputs @ torch.cat([layer.hidden, constant], 1)).relu()
        sums = (phi.mT @ h.index_select(0, senders).view(-1, row_length, channels)).flatten(1)
        if len(row_nodes) > node_count:
            sums = sums.new_zeros(node_count, sums.shape[1]).index_add(0, row_nodes, sums)
        return torch.addmm(torch.addmm(bias, h, layer.bypass), sums, layer.mixing)

    return Implementation(forward, list(layer.parameters()))


def create_compiled_layer(layer: GNOLayer, graph: Graph) -> Implementation:
    """The eager layer under torch.compile, specialised to these sizes."""
    eager = create_eager_layer(layer, graph)
    torch.compiler.reset()  # otherwise torch reaches its recompilation limit after a few sizes
    forward = torch.compile(eager.forward, dynamic=False, fullgraph=True)
    try:
        forward(layer.bypass.new_ones(graph.num_nodes, len(layer.bypass)).requires_grad_())
    except RuntimeError as error:  # the public base class of torch.compile's errors
        raise BaselineUnavailableError(
            f"absent: torch.compile failed ({str(error).splitlines()[0]})"
        ) from None
    return Implementation(forward, eager.parameters)


def create_integral_transform(
    layer: FTDLayer, graph: Graph, points: Tensor, hidden_width: int
) -> Implementation:
    """neuraloperator's layer, whose kernel network has one hidden layer as wide as the CP factors'."""
    _require_modules("neuralop", "torch_scatter")  # without torch_scatter it loops over the nodes in Python
    _require_memory(graph.num_edges * (3 * hidden_width + 6 * layer.channels), graph)
    from neuralop.layers.integral_transform import IntegralTransform

    widths = [2 * layer.coord_dim, hidden_width, layer.channels]
    transform = IntegralTransform(channel_mlp_layers=widths).to(points.device)
    neighbours = {"neighbors_index": graph.senders.long(), "neighbors_row_splits": graph.adjacency.offsets}
    parameters = [*transform.parameters(), *layer.bypass.parameters()]
    return Implementation(lambda h: layer.bypass(h) + transform(points, neighbours, f_y=h), parameters, False)


def create_csr_product(layer: FTDLayer, graph: Graph, points: Tensor) -> Implementation:
    """A CP layer's factors around torch's CSR product (cuSPARSE on a GPU), with the transpose cached."""
    if points.is_mps:
        raise BaselineUnavailableError("absent: MPS has no CSR product")
    kernel = layer.kernel
    _require_memory(6 * graph.num_nodes * kernel.rank * layer.channels + 4 * graph.num_edges, graph)
    ones = points.new_ones(graph.num_edges)
    shape = (graph.num_nodes, graph.num_nodes)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch warns that CSR is in beta
        matrix, transpose = (
            torch.sparse_csr_tensor(
                adjacency.offsets.int(), adjacency.senders, ones, shape, check_invariants=False
            )
            for adjacency in (graph.adjacency, graph.adjacency.reverse[0])
        )

    def forward(h: Tensor) -> Tensor:
        nodes = NodeVariables(layer.embedding(points))
        left, right = (
            kernel.compute_factors(side, nodes)[0].squeeze(1) for side in (kernel.receiver, kernel.sender)
        )
        sums = _CachedProduct.apply(matrix, transpose, (right * h[:, None]).flatten(1))
        return layer.bypass(h) + (left * sums.view(len(h), kernel.rank, -1)).sum(1)

    return Implementation(forward, list(layer.parameters()))


class _CachedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transpose: Tensor, x: Tensor) -> Tensor:
        ctx.transpose = transpose
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transpose @ grad


def _require_modules(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise BaselineUnavailableError(f"absent: needs {' and '.join(missing)}")


def _require_memory(float_count: int, graph: Graph) -> None:
    device = graph.senders.device
    if device.type == "cuda":
        torch.cuda.empty_cache()
    if 4 * float_count > get_free_memory(device) / 2:
        raise BaselineUnavailableError(
            f"skipped: needs about {4 * float_count / 1e9:,.0f} GB, over half the free memory"
        )
