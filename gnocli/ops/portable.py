"""The graph integrals in plain torch, for any device and dtype. `reference.py` specifies them.

All shapes are static and the host reads no value. The functions run below autograd, so the gradients are
explicit. Sums are at least float32, and every product is in place, which autocast does not alter.
"""

# N receivers, M senders, E edges, H kernel features, C input channels, O output channels, d edge features

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from gnocli.graphs import Adjacency, Graph

MAX_RANGE_VALUES = 2**24  # of [edges, H, C], in one range of edges
MAX_GROUP_VALUES = 2**25  # of [nodes, H, C], in one group of the fused integral's kernel features


def aggregate_messages(adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor:
    """S[i, h, c] = Σ phi[e, h] x[j, c] over the edges into i."""
    values = _promote_precision(x)
    sums = values.new_zeros(adjacency.num_receivers, phi.shape[1], x.shape[1])
    for edges, i, j in _split_edges(adjacency, sums):
        sums.index_add_(0, i, phi[edges, :, None] * values.index_select(0, j)[:, None])
    return sums.to(x.dtype)


def aggregate_transposed(adjacency: Adjacency, phi: Tensor, g: Tensor) -> Tensor:
    """x[j, c] = Σ phi[e, h] g[i, h, c] over h and the edges out of j."""
    values = _promote_precision(g)
    sums = values.new_zeros(adjacency.num_senders, g.shape[2])
    for edges, i, j in _split_edges(adjacency, g):
        sums.index_add_(0, j, values.index_select(0, i).mul_(phi[edges, :, None]).sum(1))
    return sums.to(g.dtype)


def compute_edge_products(adjacency: Adjacency, x: Tensor, g: Tensor) -> Tensor:
    """phi[e, h] = Σ x[j, c] g[i, h, c] over c."""
    values = _promote_precision(g)
    products = g.new_empty(adjacency.senders.shape[0], g.shape[1])
    for edges, i, j in _split_edges(adjacency, g):
        products[edges] = values.index_select(0, i).mul_(x.index_select(0, j)[:, None]).sum(2)
    return products


def compute_integral(graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
    """out[i] = Σ_h S[i, h] mixing[h], for one group of kernel features h at a time."""
    values = _promote_precision(x)
    out = values.new_zeros(graph.num_nodes, mixing.shape[2])
    for layer, matrices in _split_features(hidden, mixing, values, graph.num_nodes * x.shape[1]):
        sums = values.new_zeros(graph.num_nodes, *matrices.shape[:2])
        for edges, i, j in _split_edges(graph.adjacency, sums):
            _, phi, _ = _evaluate_edge_basis(graph, edges, layer)
            sums.index_add_(0, i, phi[:, :, None] * values.index_select(0, j)[:, None])
        out.addmm_(sums.flatten(1), matrices.flatten(0, 1))
    return out.to(x.dtype)


def compute_integral_gradients(
    graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of x, hidden and mixing.

    With T[j, h, o] = Σ phi[e, h] grad[i, o] over the edges out of j, the loss is Σ x[j, c] mixing[h, c, o]
    T[j, h, o], and each gradient is the product of the other two factors.
    """
    values = _promote_precision(x)
    grad = grad.to(values.dtype)
    x_grad = values.new_zeros(x.shape)
    hidden_grads = []
    mixing_grads = []
    for layer, matrices in _split_features(hidden, mixing, values, len(x) * grad.shape[1]):
        by_channel = matrices.transpose(0, 1).flatten(1)  # [C, H O]
        sums = values.new_zeros(len(x), len(matrices), grad.shape[1])
        sums_grad = _multiply_matrices(values, by_channel).view_as(sums)
        layer_grad = layer.new_zeros(layer.shape)
        for edges, i, j in _split_edges(graph.adjacency, sums):
            inputs, phi, slopes = _evaluate_edge_basis(graph, edges, layer)
            edge_grad = grad.index_select(0, i)[:, None]
            sums.index_add_(0, j, phi[:, :, None] * edge_grad)
            layer_grad.addmm_(inputs.T, slopes * sums_grad.index_select(0, j).mul_(edge_grad).sum(2))
        x_grad.addmm_(sums.flatten(1), by_channel.T)
        hidden_grads.append(layer_grad)
        mixing_grads.append(_multiply_matrices(values.T, sums.flatten(1)).unflatten(1, sums.shape[1:]))
    hidden_grad = torch.cat(hidden_grads, 1)[:, :-1]
    mixing_grad = torch.cat(mixing_grads, 1).transpose(0, 1)
    return x_grad.to(x.dtype), hidden_grad.to(hidden.dtype), mixing_grad.to(mixing.dtype)


def _split_features(
    hidden: Tensor, mixing: Tensor, like: Tensor, values_per_feature: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield groups of the columns of `hidden`, with their matrices. The bias of `mixing` gets relu(1)."""
    layer = pad(hidden.to(like.dtype), (0, 1))
    layer[-1, -1].fill_(1)
    group_size = max(1, MAX_GROUP_VALUES // max(1, values_per_feature))
    return zip(layer.split(group_size, 1), mixing.to(like.dtype).split(group_size), strict=True)


def _split_edges(adjacency: Adjacency, rows: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield ranges of edges with their receivers and senders. Each edge holds one row of `rows`."""
    range_size = max(1, MAX_RANGE_VALUES // max(1, rows.shape[1:].numel()))
    for start in range(0, adjacency.senders.shape[0], range_size):
        edges = slice(start, start + range_size)
        yield edges, adjacency.receivers[edges], adjacency.senders[edges]


def _evaluate_edge_basis(graph: Graph, edges: slice, layer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the inputs of `layer`, [E, d + 1]; phi; and its derivative with respect to relu's argument."""
    assert graph.edge_features is not None
    inputs = pad(graph.edge_features[edges].to(layer.dtype), (0, 1), value=1)
    arguments = _multiply_matrices(inputs, layer)
    slopes = (arguments > 0).to(layer.dtype)
    if graph.weights is not None:
        slopes *= graph.weights[edges, None]
    return inputs, slopes * arguments, slopes


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    return left.new_zeros(len(left), right.shape[1]).addmm_(left, right)


def _promote_precision(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
