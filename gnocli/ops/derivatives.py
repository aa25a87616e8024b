"""The derivative formulas of the graph integrals, and the autograd functions that eager calls use.

The three sparse operators are the partial derivatives of the trilinear form Σ phi[e, h] x[j, c] g[i, h, c].
`wrt` selects one by the index of the differentiated argument in (phi, x, g); `first` and `second` are the two
other arguments. Each operator's derivatives are the other two operators, so every order is available.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnocli.graphs import Adjacency, Graph
from gnocli.ops import reference
from gnocli.ops.backends import Backend, get_backend

WRT_PHI = 0
WRT_X = 1
WRT_G = 2

type SparseOperator = Callable[[int, Adjacency, Tensor, Tensor], Tensor]  # (wrt, adjacency, first, second)


def run_sparse_kernel(
    kernels: Backend, wrt: int, adjacency: Adjacency, first: Tensor, second: Tensor
) -> Tensor:
    """Evaluate the sparse operator `wrt` with the backend `kernels`."""
    if wrt == WRT_G:
        return kernels.aggregate_messages(adjacency, first, second)
    if wrt == WRT_X:
        return kernels.aggregate_transposed(adjacency, first, second)
    return kernels.compute_edge_products(adjacency, first, second)


def differentiate_sparse_operator(
    operator: SparseOperator,
    wrt: int,
    adjacency: Adjacency,
    operands: Sequence[Tensor],
    needs_grad: Sequence[bool],
    grad: Tensor,
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients of `operands`: the other partial derivatives, with `grad` as argument `wrt`."""
    arguments = list(operands)
    arguments.insert(wrt, grad)

    def compute_gradient(index: int) -> Tensor:
        return operator(index, adjacency, *arguments[:index], *arguments[index + 1 :])

    return (
        compute_gradient(WRT_X if wrt == WRT_PHI else WRT_PHI) if needs_grad[0] else None,
        compute_gradient(WRT_X if wrt == WRT_G else WRT_G) if needs_grad[1] else None,
    )


def compose_integral(
    operator: SparseOperator, graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor
) -> Tensor:
    """Evaluate the kernel integral from differentiable operations, at the cost of storing phi and S."""
    assert graph.edge_features is not None
    phi = reference.compute_edge_basis(graph.edge_features, graph.weights, hidden)
    out = operator(WRT_G, graph.adjacency, phi, x).flatten(1) @ mixing[:-1].flatten(0, 1)
    weights = x.new_ones(graph.num_edges) if graph.weights is None else graph.weights
    return out + operator(WRT_G, graph.adjacency, weights[:, None], x).squeeze(1) @ mixing[-1]


def differentiate_composed_integral(
    operator: SparseOperator, adjacency: Adjacency, inputs: Sequence[Any], grad: Tensor
) -> list[Tensor | None]:
    """Return the gradients of `inputs`, which are (edge features, weights or None, x, hidden, mixing).

    In grad mode the gradients are differentiable. An input that requires no gradient gets None.
    """
    create_graph = torch.is_grad_enabled()
    needs_grad = [tensor is not None and tensor.requires_grad for tensor in inputs]
    with torch.enable_grad():
        # Differentiating with respect to new aliases gives partial derivatives even if x depends on the
        # parameters, as in a layer that is applied twice.
        aliases = [
            tensor.view_as(tensor) if is_needed else tensor
            for tensor, is_needed in zip(inputs, needs_grad, strict=True)
        ]
        out = compose_integral(operator, Graph(adjacency, aliases[0], aliases[1]), *aliases[2:])
    variables = [alias for alias, is_needed in zip(aliases, needs_grad, strict=True) if is_needed]
    gradients = iter(torch.autograd.grad(out, variables, grad, create_graph=create_graph))
    return [next(gradients) if is_needed else None for is_needed in needs_grad]


class SparseFunction(Function):
    """The sparse operator `wrt`, called without the dispatcher."""

    @staticmethod
    def forward(ctx: Any, wrt: int, adjacency: Adjacency, first: Tensor, second: Tensor) -> Tensor:
        ctx.constants = (wrt, adjacency)
        _, _, first_needs_grad, second_needs_grad = ctx.needs_input_grad
        ctx.save_for_backward(first if second_needs_grad else None, second if first_needs_grad else None)
        return run_sparse_kernel(get_backend(first), wrt, adjacency, first, second)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wrt, adjacency = ctx.constants
        gradients = differentiate_sparse_operator(
            SparseFunction.apply, wrt, adjacency, ctx.saved_tensors, ctx.needs_input_grad[2:], grad
        )
        return None, None, *gradients


class IntegralFunction(Function):
    """The fused kernel integral, called without the dispatcher. The graph's tensors must be constants."""

    @staticmethod
    def forward(ctx: Any, graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
        ctx.constants = (graph,)
        ctx.save_for_backward(x, hidden, mixing)
        return get_backend(x).compute_integral(graph, x, hidden, mixing)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph: Graph = ctx.constants[0]
        x, hidden, mixing = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return None, *get_backend(grad).compute_integral_gradients(graph, x, hidden, mixing, grad)
        inputs = (graph.edge_features, graph.weights, x, hidden, mixing)
        return None, *differentiate_composed_integral(SparseFunction.apply, graph.adjacency, inputs, grad)[2:]
