"""The graph integrals as `torch.ops.gnocli` operators, which torch.compile and torch.export can trace.

Each operator's first arguments are the fields of an `Adjacency` and, optionally, of its transpose. The
operators do not validate their arguments; the functions in `operators.py` do. `torch.library.custom_op` is
not used, because its first call imports the compiler, which takes seconds.
"""

# N receivers, M senders, E edges, H kernel features, C input channels, O output channels

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnocli.graphs import Adjacency, Graph
from gnocli.ops.backends import get_backend
from gnocli.ops.derivatives import (
    WRT_G,
    WRT_PHI,
    WRT_X,
    differentiate_composed_integral,
    differentiate_sparse_operator,
    run_sparse_kernel,
)

_ADJACENCY_SCHEMA = (
    "Tensor offsets, Tensor senders, SymInt sender_count, "
    "Tensor? reverse_offsets, Tensor? reverse_senders, Tensor? reverse_edges"
)
_NO_ADJACENCY_GRADIENTS = (None,) * 6
_library = torch.library.Library("gnocli", "DEF")
_adjacency_cache = WeakIdKeyDictionary()  # keyed by the `senders` tensor


def dispatch_sparse_operator(wrt: int, adjacency: Adjacency, first: Tensor, second: Tensor) -> Tensor:
    """Call the registered sparse operator `wrt`; see `derivatives.py`."""
    return _SPARSE_OPERATORS[wrt](*unpack_adjacency(adjacency), first, second)


def dispatch_integral(graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
    """Call the registered fused kernel integral."""
    return _INTEGRAL(
        *unpack_adjacency(graph.adjacency), graph.edge_features, graph.weights, x, hidden, mixing
    )


def unpack_adjacency(adjacency: Adjacency) -> tuple[Any, ...]:
    """Return the first arguments of every operator."""
    transpose: tuple[Tensor | None, ...] = None, None, None
    if adjacency.stored_reverse is not None:
        transposed, edges = adjacency.stored_reverse
        transpose = transposed.offsets, transposed.senders, edges
    return adjacency.offsets, adjacency.senders, adjacency.num_senders, *transpose


def _split_arguments(
    arguments: Sequence[Any], needs_reverse: bool = False
) -> tuple[Adjacency, Sequence[Any]]:
    """Return an operator's adjacency, and its remaining arguments."""
    offsets, senders, sender_count, reverse_offsets, reverse_senders, edges, *operands = arguments
    if edges is not None:
        reverse = Adjacency(reverse_offsets, reverse_senders, offsets.shape[0] - 1), edges
        return Adjacency(offsets, senders, sender_count, stored_reverse=reverse), operands
    return (_get_cached_adjacency if needs_reverse else Adjacency)(offsets, senders, sender_count), operands


def _get_cached_adjacency(offsets: Tensor, senders: Tensor, sender_count: int) -> Adjacency:
    """Return one Adjacency for all calls with these tensors, so that its transpose is computed once.

    The entry holds copies and is compared by value, since compiled code may reuse a tensor for other data.
    """
    adjacency: Adjacency | None = _adjacency_cache.get(senders)
    if (
        adjacency is None
        or adjacency.num_senders != sender_count
        or not torch.equal(adjacency.offsets, offsets)
        or not torch.equal(adjacency.senders, senders)
    ):
        adjacency = Adjacency(offsets.clone(), senders.clone(), sender_count)
        _adjacency_cache[senders] = adjacency
    return adjacency


def _run_sparse_operator(wrt: int, *arguments: Any) -> Tensor:
    adjacency, (first, second) = _split_arguments(arguments, wrt == WRT_X)
    return run_sparse_kernel(get_backend(first), wrt, adjacency, first, second).contiguous()


def _allocate_sparse_output(wrt: int, *arguments: Any) -> Tensor:
    adjacency, (first, second) = _split_arguments(arguments)
    if wrt == WRT_PHI:
        return second.new_empty(adjacency.senders.shape[0], second.shape[1])  # [E, H]
    if wrt == WRT_X:
        return second.new_empty(adjacency.num_senders, second.shape[2])  # [M, C]
    return second.new_empty(adjacency.num_receivers, first.shape[1], second.shape[1])  # [N, H, C]


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    offsets, senders, ctx.sender_count, *tensors = inputs
    ctx.save_for_backward(offsets, senders, *tensors)


def _load_inputs(ctx: Any) -> tuple[Adjacency, Sequence[Tensor]]:
    offsets, senders, *tensors = ctx.saved_tensors
    return _split_arguments([offsets, senders, ctx.sender_count, *tensors])


def _compute_sparse_gradients(wrt: int, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    adjacency, operands = _load_inputs(ctx)
    gradients = differentiate_sparse_operator(
        dispatch_sparse_operator, wrt, adjacency, operands, ctx.needs_input_grad[-2:], grad
    )
    return *_NO_ADJACENCY_GRADIENTS, *gradients


def _run_integral(*arguments: Any) -> Tensor:
    adjacency, (features, weights, *operands) = _split_arguments(arguments)
    return get_backend(features).compute_integral(Graph(adjacency, features, weights), *operands)


def _allocate_integral_output(offsets: Tensor, *arguments: Any) -> Tensor:
    x, _, mixing = arguments[-3:]
    return x.new_empty(offsets.shape[0] - 1, mixing.shape[2])  # [N, O]


def _run_integral_backward(*arguments: Any) -> tuple[Tensor, ...]:
    adjacency, (features, weights, *operands) = _split_arguments(arguments, needs_reverse=True)
    graph = Graph(adjacency, features, weights)
    return tuple(
        gradient.contiguous()
        for gradient in get_backend(features).compute_integral_gradients(graph, *operands)
    )


def _allocate_integral_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    x, hidden, mixing, _ = arguments[-4:]
    return x.new_empty(x.shape), hidden.new_empty(hidden.shape), mixing.new_empty(mixing.shape)


def _compute_integral_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    adjacency, operands = _load_inputs(ctx)
    if torch.is_grad_enabled() or any(
        ctx.needs_input_grad[-5:-3]
    ):  # higher order, or edge features or weights
        gradients = differentiate_composed_integral(dispatch_sparse_operator, adjacency, operands, grad)
    else:
        gradients = [None, None, *_INTEGRAL_BACKWARD(*unpack_adjacency(adjacency), *operands, grad)]
    return *_NO_ADJACENCY_GRADIENTS, *gradients


def _register_operator(
    name: str,
    schema: str,
    run: Callable,
    allocate_outputs: Callable,
    compute_gradients: Callable | None = None,
) -> Any:
    """Define an operator for all devices. `schema` lists the arguments that follow the adjacency's."""
    # Without the transpose an operator computes it on the host, so the compiler must not capture it by
    # itself.
    _library.define(
        f"{name}({_ADJACENCY_SCHEMA}, {schema}",
        tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),
    )
    _library.impl(name, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.gnocli, name).default
    torch.library.register_fake(operator, allocate_outputs, lib=_library)
    if compute_gradients is not None:
        torch.library.register_autograd(operator, compute_gradients, setup_context=_save_inputs, lib=_library)
    return operator


_SPARSE_OPERATORS = {
    wrt: _register_operator(
        name,
        f"{operands}) -> Tensor",
        partial(_run_sparse_operator, wrt),
        partial(_allocate_sparse_output, wrt),
        partial(_compute_sparse_gradients, wrt),
    )
    for wrt, name, operands in (
        (WRT_PHI, "compute_edge_products", "Tensor x, Tensor g"),
        (WRT_X, "aggregate_transposed", "Tensor phi, Tensor g"),
        (WRT_G, "aggregate_messages", "Tensor phi, Tensor x"),
    )
}
_INTEGRAL_OPERANDS = "Tensor edge_features, Tensor? weights, Tensor x, Tensor hidden, Tensor mixing"
_INTEGRAL = _register_operator(
    "integrate_kernel",
    f"{_INTEGRAL_OPERANDS}) -> Tensor",
    _run_integral,
    _allocate_integral_output,
    _compute_integral_gradients,
)
_INTEGRAL_BACKWARD = _register_operator(
    "integrate_kernel_backward",
    f"{_INTEGRAL_OPERANDS}, Tensor grad) -> (Tensor, Tensor, Tensor)",
    _run_integral_backward,
    _allocate_integral_gradients,
)
