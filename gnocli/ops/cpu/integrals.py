"""The CPU backend: the graph integrals of reference.py on the Numba kernels, without autograd."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from gnocli.graphs import Adjacency, Graph
from gnocli.ops.cpu import integral_kernels as kernels
from gnocli.ops.cpu.unit_folding import UnitFolding, find_unit_folding
from gnocli.runtime.threads import run_row_ranges, to_array

Array = np.ndarray
_MIN_FOLDING_COST = 10_000_000  # multiply-adds; a smaller integral does not repay the overhead


def aggregate_messages(adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor:
    out = x.new_empty(adjacency.num_receivers, phi.shape[1], x.shape[1])
    offsets = adjacency.offsets
    cost = _estimate_sparse_cost(adjacency, out)
    run_row_ranges(kernels.aggregate_messages, offsets, cost, offsets, adjacency.senders, phi, x, out)
    return out


def aggregate_transposed(adjacency: Adjacency, phi: Tensor, g: Tensor) -> Tensor:
    transposed, edges = adjacency.reverse
    out = g.new_empty(adjacency.num_senders, g.shape[2])
    offsets = transposed.offsets
    cost = _estimate_sparse_cost(adjacency, g)
    run_row_ranges(
        kernels.aggregate_transposed, offsets, cost, offsets, transposed.senders, edges, phi, g, out
    )
    return out


def compute_edge_products(adjacency: Adjacency, x: Tensor, g: Tensor) -> Tensor:
    out = x.new_empty(len(adjacency.senders), g.shape[1])
    offsets = adjacency.offsets
    cost = _estimate_sparse_cost(adjacency, g)
    run_row_ranges(kernels.compute_edge_products, offsets, cost, offsets, adjacency.senders, x, g, out)
    return out


def compute_integral(graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
    _, hidden_array, mixing_array = _fold_units(graph, hidden, mixing)
    out = allocate_aligned(graph.num_nodes, mixing.shape[2], mixing_array.dtype)
    offsets = graph.adjacency.offsets
    run_row_ranges(
        kernels.run_integral,
        offsets,
        _estimate_integral_cost(graph, mixing_array),
        *(offsets, graph.senders, *_get_edge_data(graph, out.dtype), x, hidden_array, mixing_array, out),
    )
    return torch.from_numpy(out)


def compute_integral_gradients(
    graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    folding, hidden_array, mixing_array = _fold_units(graph, hidden, mixing)
    transposed, edges = graph.adjacency.reverse
    basis_size, input_count, output_count = mixing_array.shape
    grad_x = allocate_aligned(len(x), input_count, mixing_array.dtype)
    mixing_hoc = mixing_array.transpose(0, 2, 1).copy()
    mixing_coh = mixing_array[: hidden_array.shape[1]].transpose(1, 2, 0).copy()
    partial_sums = run_row_ranges(
        kernels.run_integral_gradients,
        transposed.offsets,
        _estimate_integral_cost(graph, mixing_array),
        *(transposed.offsets, transposed.senders, edges, *_get_edge_data(graph, grad_x.dtype)),
        *(x, hidden_array, mixing_hoc, mixing_coh, grad, grad_x),
    )
    grad_hidden, grad_mixing = add_partial_sums(partial_sums)
    grad_hidden = grad_hidden.reshape(hidden_array.shape)
    grad_mixing = grad_mixing.reshape(input_count, basis_size, output_count).swapaxes(0, 1)
    if folding:
        grad_hidden, grad_mixing = folding.unfold_gradients(grad_hidden, grad_mixing)
    return tuple(map(torch.from_numpy, (grad_x, grad_hidden, grad_mixing)))


def _fold_units(graph: Graph, hidden: Tensor, mixing: Tensor) -> tuple[UnitFolding | None, Array, Array]:
    """Return the folding, if one saves time, and the `hidden` and `mixing` that the kernels are to read."""
    assert graph.edge_features is not None
    parameters = to_array(hidden), to_array(mixing)
    is_large = _estimate_integral_cost(graph, parameters[1]) >= _MIN_FOLDING_COST
    folding = find_unit_folding(to_array(graph.edge_features), *parameters) if is_large else None
    return folding, *(folding.fold_parameters() if folding else parameters)


def allocate_aligned(row_count: int, column_count: int, dtype: DTypeLike = np.float32) -> Array:
    """Allocate an uninitialised matrix aligned to 64 bytes.

    NumPy aligns to 16 bytes, and a vector that spans two cache lines costs two loads.
    """
    memory = np.empty(row_count * column_count + 16, dtype)
    return np.ndarray((row_count, column_count), dtype, memory, -memory.ctypes.data % 64)


def add_partial_sums(partial_sums: list[tuple[Array, ...]]) -> list[Array]:
    """Add the threads' partial sums of each gradient, in a deterministic order."""
    return [sum(others, first) for first, *others in zip(*partial_sums, strict=True)]


def _get_edge_data(graph: Graph, dtype: np.dtype) -> tuple[Tensor | None, Tensor | Array]:
    return graph.edge_features, np.empty(0, dtype) if graph.weights is None else graph.weights


def _estimate_sparse_cost(adjacency: Adjacency, sums: Tensor) -> int:
    """Return the cost in multiply-adds. For small H or C, memory loads dominate, hence the lower bounds."""
    return adjacency.senders.shape[0] * max(sums.shape[1], 4) * max(sums.shape[2], 16)


def _estimate_integral_cost(graph: Graph, mixing: Array) -> int:
    return graph.num_edges * mixing.shape[0] * max(mixing.shape[1], 64) + graph.num_nodes * mixing.size
