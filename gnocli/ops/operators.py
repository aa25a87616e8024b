"""The graph integrals that layers call, differentiable to any order with respect to every tensor.

Results are float64 if `x` is, and float32 otherwise. Each function raises InputError if a shape or a device
does not match the graph. Eager calls go directly to the backend's kernels, which avoids the dispatcher's
overhead. Traced calls reach the same kernels through the operators in `library.py`. Under `torch.func`,
tensors are wrappers that kernels cannot read, so `reference.py` is used.
"""

# N receivers, M senders, E edges, H kernel features, C input channels, O output channels, d edge features
# Edge e runs from sender j to receiver i.

from typing import cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnocli.errors import InputError
from gnocli.graphs import Adjacency, Graph
from gnocli.ops import reference
from gnocli.ops.backends import Backend
from gnocli.ops.derivatives import (
    WRT_G,
    WRT_PHI,
    IntegralFunction,
    SparseFunction,
    compose_integral,
    run_sparse_kernel,
)
from gnocli.ops.library import dispatch_integral, dispatch_sparse_operator
from gnocli.runtime.torch_internals import is_functorch_active


def aggregate_messages(adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor:
    """Return S[i, h, c] = Σ phi[e, h] x[j, c] over the edges into i, for `phi` [E, H] and `x` [M, C]."""
    _check_sender_features(adjacency, x)
    _check_matrix("edge values", phi, adjacency.senders.shape[0], x)
    x = _to_working_precision(x)
    return _apply_sparse_operator(WRT_G, adjacency, phi.to(x.dtype), x)


def compute_edge_products(adjacency: Adjacency, x: Tensor, y: Tensor) -> Tensor:
    """Return out[e] = Σ x[j, c] y[i, c] over c, for `x` [M, C] and `y` [N, C] or [N, 1]."""
    _check_sender_features(adjacency, x)
    _check_matrix("receivers' features", y, adjacency.num_receivers, x)
    x = _to_working_precision(x)
    g = y.to(x.dtype).expand(-1, x.shape[1])[:, None]
    return _apply_sparse_operator(WRT_PHI, adjacency, x, g).squeeze(1)


def sum_neighbours(adjacency: Adjacency, x: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return out[i] = Σ weights[e] x[j] over the edges into i, for `x` [M, C] and `weights` [E] (default
    1).
    """
    weights = x.new_ones(adjacency.senders.shape[0]) if weights is None else weights
    return aggregate_messages(adjacency, weights[:, None], x).squeeze(1)


def compute_kernel_integral(graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
    """Return out[i] = Σ w[e] x[j] κ(e) over the edges into i, as [N, O], without storing κ.

    κ(e) = Σ_h phi_h(e) mixing[h] + mixing[H] is a C x O matrix, and phi(e) = relu(e hidden[:d] + hidden[d]).

    Args:
        graph: Has edge features e [E, d] and, optionally, weights w [E].
        x: The senders' features, [M, C].
        hidden: The kernel's first layer with its bias in the last row, [d + 1, H].
        mixing: The kernel's second layer with its bias last, [H + 1, C, O].
    """
    features = graph.edge_features
    weights = graph.weights
    _check_sender_features(graph.adjacency, x)
    if features is None or features.shape[1:] != (hidden.shape[0] - 1,):
        actual = "none" if features is None else f"shape {list(features.shape)}"
        raise InputError(
            f"the kernel expects {len(hidden) - 1} features per edge, but the graph has {actual}"
        )
    if mixing.shape[:2] != (hidden.shape[1] + 1, x.shape[1]):
        raise InputError(
            f"mixing must have the shape [{hidden.shape[1] + 1}, {x.shape[1]}, outputs], not "
            f"{list(mixing.shape)}"
        )
    _check_matrix("edge features", features, graph.num_edges, x)
    x = _to_working_precision(x)
    if weights is not None:
        if weights.shape != (graph.num_edges,):
            raise InputError(
                f"the graph has {graph.num_edges} edges, but weights of shape {list(weights.shape)}"
            )
        weights = weights.to(x.dtype)
    graph = Graph(graph.adjacency, features.to(x.dtype), weights)
    hidden = hidden.to(x.dtype)
    mixing = mixing.to(x.dtype)
    edges_require_grad = features.requires_grad or (weights is not None and weights.requires_grad)
    if is_functorch_active() or (edges_require_grad and torch.is_grad_enabled()):
        return compose_integral(_apply_sparse_operator, graph, x, hidden, mixing)
    if is_compiling():
        return dispatch_integral(graph, x, hidden, mixing)
    return IntegralFunction.apply(graph, x, hidden, mixing)


def _apply_sparse_operator(wrt: int, adjacency: Adjacency, first: Tensor, second: Tensor) -> Tensor:
    if is_functorch_active():
        return run_sparse_kernel(cast(Backend, reference), wrt, adjacency, first, second)
    if is_compiling():
        return dispatch_sparse_operator(wrt, adjacency, first, second)
    return SparseFunction.apply(wrt, adjacency, first, second)


def _to_working_precision(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _check_sender_features(adjacency: Adjacency, x: Tensor) -> None:
    _check_matrix("node features", x, adjacency.num_senders, adjacency.senders)


def _check_matrix(name: str, matrix: Tensor, row_count: int, other: Tensor) -> None:
    """Check the row count of `matrix` and that it is on the device of `other`; kernels index raw memory."""
    if matrix.ndim != 2 or matrix.shape[0] != row_count:
        raise InputError(f"the graph needs {name} of shape [{row_count}, channels], not {list(matrix.shape)}")
    if matrix.device != other.device:
        raise InputError(f"{name} are on {matrix.device}, the rest on {other.device}; move them with .to()")
