"""The graph integrals on CUDA, for float32, bfloat16 and float16. `reference.py` specifies them."""

# N receivers, M senders, E edges, H kernel features, C input channels, O output channels, D edge features

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnocli.graphs import Adjacency, Graph
from gnocli.ops.cuda import integral_kernels as kernels

# One warp per program: a node's tiles are small, and a single warp never waits at a barrier.
LAUNCH_OPTIONS = {"num_warps": 1, "num_stages": 1, "enable_fp_fusion": True}
EDGE_TILE_SIZE = 16  # the smallest dimension that tl.dot accepts
MAX_MESSAGE_CHANNELS = 64  # values per edge that `aggregate_transposed` stores at a time
MAX_CHUNK_VALUES = 2**26  # values of [nodes, H + 1, channels] that the fused integral stores at a time


def aggregate_messages(adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor:
    """S[i, h, c] = Σ phi[e, h] x[j, c] over the edges into i."""
    node_count = adjacency.num_receivers
    feature_count = phi.shape[1]
    channel_count = x.shape[1]
    if feature_count == 1:
        return _sum_rows(adjacency.offsets, adjacency.senders, None, phi, x)[:, None]
    out = x.new_empty(node_count, feature_count, channel_count)
    _launch_kernel(
        kernels.aggregate_messages,
        (node_count, _count_tiles(feature_count), _count_tiles(channel_count)),
        *_make_contiguous(adjacency.offsets, adjacency.senders, phi, x, out),
        H=feature_count, C=channel_count, K=EDGE_TILE_SIZE, TH=_choose_tile_size(feature_count),
        TC=_choose_tile_size(channel_count), PRECISION=_choose_dot_precision(x),
    )  # fmt: skip
    return out


def aggregate_transposed(adjacency: Adjacency, phi: Tensor, g: Tensor) -> Tensor:
    """x[j, c] = Σ phi[e, h] g[i, h, c] over h and the edges out of j."""
    transposed, edges = adjacency.reverse
    if phi.shape[1] == 1:
        return _sum_rows(transposed.offsets, transposed.senders, edges, phi, g[:, 0])
    # Summing over h at the receiver reads each g[i] once; iterating by sender would read it per edge.
    sums = [
        _sum_rows(transposed.offsets, edges, None, None, _multiply_edge_rows(adjacency, None, phi, g_chunk))
        for g_chunk in g.split(MAX_MESSAGE_CHANNELS, 2)
    ]
    return sums[0] if len(sums) == 1 else torch.cat(sums, 1)


def compute_edge_products(adjacency: Adjacency, x: Tensor, g: Tensor) -> Tensor:
    """phi[e, h] = Σ x[j, c] g[i, h, c] over c."""
    return _multiply_edge_rows(adjacency, adjacency.senders, x, g.mT)


def compute_integral(graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor:
    """Compute S with phi evaluated inside the kernel, then out[i] = Σ_h S[i, h] mixing[h]."""
    x = x.contiguous()
    mixing = mixing.to(x.dtype).flatten(0, 1)
    out = x.new_empty(graph.num_nodes, mixing.shape[1])
    for nodes in _split_nodes(graph.num_nodes, len(mixing)):
        sums, _ = _aggregate_edge_basis(graph, graph.adjacency, None, nodes, hidden, x, None)
        torch.mm(sums, mixing, out=out[nodes])
    return out


def compute_integral_gradients(
    graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of x, hidden and mixing, from one pass over the edges by sender.

    With T[j, h, o] = Σ phi[e, h] grad[i, o] over the edges out of j, the loss is Σ x[j, c] mixing[h, c, o]
    T[j, h, o], and each gradient is the product of the other two factors.
    """
    transposed, edges = graph.adjacency.reverse
    grad = grad.to(x.dtype).contiguous()
    mixing_by_channel = mixing.to(x.dtype).transpose(0, 1).flatten(1)  # [C, (H + 1) O]
    x_grad = x.new_empty(x.shape)
    hidden_grad = torch.zeros_like(hidden, dtype=torch.float32)
    mixing_grad = torch.zeros_like(mixing_by_channel, dtype=torch.float32)
    for nodes in _split_nodes(len(x), mixing_by_channel.shape[1]):
        sums, partial_sums = _aggregate_edge_basis(
            graph, transposed, edges, nodes, hidden, grad, x[nodes] @ mixing_by_channel
        )
        torch.mm(sums, mixing_by_channel.T, out=x_grad[nodes])
        mixing_grad += x[nodes].T @ sums
        hidden_grad += partial_sums.sum(0)
    mixing_grad = mixing_grad.unflatten(1, (len(mixing), mixing.shape[2])).transpose(0, 1)
    return x_grad, hidden_grad.to(hidden.dtype), mixing_grad.to(mixing.dtype)


def _aggregate_edge_basis(
    graph: Graph,
    adjacency: Adjacency,
    edges: Tensor | None,
    nodes: slice,
    hidden: Tensor,
    x: Tensor,
    sums_grad: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return the sums of `nodes`, [nodes, (H + 1) C], and partial sums of the gradient of `hidden`."""
    offsets = adjacency.offsets[nodes.start : nodes.stop + 1]
    node_count = len(offsets) - 1
    input_count, feature_count = hidden.shape
    channel_count = x.shape[1]
    sums = x.new_empty(node_count, (feature_count + 1) * channel_count)
    program_count = 0 if sums_grad is None else node_count * _count_tiles(channel_count)
    partial_sums = x.new_empty(program_count, input_count, feature_count, dtype=torch.float32)
    # With the gradient, a tile size of 32 spills registers.
    tile_size = _choose_tile_size(feature_count) if sums_grad is None else 16
    _launch_kernel(
        kernels.aggregate_edge_basis,
        (node_count, max(1, -(-feature_count // tile_size)), _count_tiles(channel_count)),
        *_make_contiguous(offsets, adjacency.senders, edges, graph.edge_features, graph.weights),
        *_make_contiguous(hidden, x), sums, sums_grad, partial_sums,
        D=input_count - 1, H=feature_count, C=channel_count, K=EDGE_TILE_SIZE,
        TD=max(16, _round_to_power_of_two(input_count)), TH=tile_size, TC=_choose_tile_size(channel_count),
        PRECISION=_choose_dot_precision(x),
    )  # fmt: skip
    return sums, partial_sums


def _sum_rows(
    offsets: Tensor, rows: Tensor, edges: Tensor | None, weights: Tensor | None, x: Tensor
) -> Tensor:
    out = x.new_empty(len(offsets) - 1, x.shape[1])
    # A warp reads 128 floats with one 16-byte load per thread.
    tile_size = min(128, _round_to_power_of_two(x.shape[1]))
    _launch_kernel(
        kernels.sum_rows,
        (len(out), -(-x.shape[1] // tile_size)),
        *_make_contiguous(offsets, rows, edges, weights, x, out),
        C=x.shape[1], K=min(32, 512 // tile_size), TC=tile_size,
    )  # fmt: skip
    return out


def _multiply_edge_rows(adjacency: Adjacency, rows: Tensor | None, x: Tensor, matrices: Tensor) -> Tensor:
    node_count, input_count, output_count = matrices.shape
    out = x.new_empty(len(adjacency.senders), output_count, dtype=matrices.dtype)
    _launch_kernel(
        kernels.multiply_edge_rows,
        (node_count, _count_tiles(output_count)),
        *_make_contiguous(adjacency.offsets, rows, x), matrices, out, *matrices.stride(),
        IN=input_count, OUT=output_count, K=EDGE_TILE_SIZE, TI=_choose_tile_size(input_count),
        TO=1 if output_count == 1 else _choose_tile_size(output_count),
        PRECISION=_choose_dot_precision(matrices),
    )  # fmt: skip
    return out


def _launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **constants, **LAUNCH_OPTIONS)


def _choose_dot_precision(values: Tensor) -> str:
    """Return tl.dot's precision: three TF32 products for float32, one for half precision or TF32 mode."""
    needs_float32 = values.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return "tf32x3" if needs_float32 else "tf32"


def _split_nodes(node_count: int, values_per_node: int) -> Iterator[slice]:
    step = max(1, MAX_CHUNK_VALUES // max(1, values_per_node))
    return (slice(start, start + step) for start in range(0, node_count, step))


def _make_contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _choose_tile_size(size: int) -> int:
    return 16 if size <= 16 else 32


def _count_tiles(size: int) -> int:
    return -(-size // _choose_tile_size(size))


def _round_to_power_of_two(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()
