"""The Triton kernels that `integrals.py` launches.

Each program computes one tile of one node's output, and iterates over the node's edges K at a time. Nothing
is written twice, so there are no atomics and sums are deterministic. Offsets are int64 and sums float32.
"""

# H kernel features, C channels, D edge features; K, TH, TC, TD are tile sizes, all powers of two
# Tensors are contiguous unless strides are passed. `weights` may be None, which means 1.

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _load_edge_range(offsets: tensor) -> tuple[tensor, tensor, tensor]:
    """Return this program's node and the start and stop of its edge range."""
    node = tl.program_id(0).to(tl.int64)
    return node, tl.load(offsets + node), tl.load(offsets + node + 1)


@triton.jit
def _look_up_indices(table: tensor, e: tensor, edge_mask: tensor) -> tensor:
    """Return table[e] as int64, or e if `table` is None."""
    if table is not None:
        e = tl.load(table + e, edge_mask, 0).to(tl.int64)
    return e


@triton.jit
def _load_weights(weights: tensor, e: tensor, edge_mask: tensor) -> tensor:
    """Return weights[e], and zero where `edge_mask` is false."""
    w = edge_mask.to(tl.float32)
    if weights is not None:
        w = tl.load(weights + e, edge_mask, 0).to(tl.float32)
    return w


@triton.jit
def _load_tile(matrix: tensor, rows: tensor, row_mask: tensor, columns: tensor, width: constexpr) -> tensor:
    mask = row_mask[:, None] & (columns < width)[None, :]
    return tl.load(matrix + rows[:, None] * width + columns[None, :], mask, 0).to(tl.float32)


@triton.jit
def _store_tile(
    matrix: tensor, rows: tensor, row_mask: tensor, columns: tensor, width: constexpr, tile: tensor
) -> None:
    mask = row_mask[:, None] & (columns < width)[None, :]
    tl.store(matrix + rows[:, None] * width + columns[None, :], tile, mask)


@triton.jit
def sum_rows(
    offsets: tensor, rows: tensor, edges: tensor, weights: tensor, x: tensor, out: tensor,
    C: constexpr, K: constexpr, TC: constexpr,
) -> None:  # fmt: skip
    """out[i] = Σ weights[edges[e]] x[rows[e]]. Memory-bound, so it uses no tensor cores."""
    node, start, stop = _load_edge_range(offsets)
    c = tl.program_id(1) * TC + tl.arange(0, TC)
    accumulator = tl.zeros((K, TC), tl.float32)
    while start < stop:
        e = start + tl.arange(0, K)
        edge_mask = e < stop
        w = _load_weights(weights, _look_up_indices(edges, e, edge_mask), edge_mask)
        accumulator += w[:, None] * _load_tile(x, _look_up_indices(rows, e, edge_mask), edge_mask, c, C)
        start += K
    tl.store(out + node * C + c, tl.sum(accumulator, 0), c < C)


@triton.jit
def aggregate_messages(
    offsets: tensor, senders: tensor, phi: tensor, x: tensor, out: tensor,
    H: constexpr, C: constexpr, K: constexpr, TH: constexpr, TC: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """out[i] = phi[edges of i]ᵀ x[senders of i]."""
    node, start, stop = _load_edge_range(offsets)
    h = tl.program_id(1) * TH + tl.arange(0, TH)
    c = tl.program_id(2) * TC + tl.arange(0, TC)
    accumulator = tl.zeros((TH, TC), tl.float32)
    while start < stop:
        e = start + tl.arange(0, K)
        edge_mask = e < stop
        values = _load_tile(x, _look_up_indices(senders, e, edge_mask), edge_mask, c, C)
        accumulator = tl.dot(
            tl.trans(_load_tile(phi, e, edge_mask, h, H)), values, accumulator, input_precision=PRECISION
        )
        start += K
    _store_tile(out, node * H + h, h < H, c, C, accumulator)


@triton.jit
def multiply_edge_rows(
    offsets: tensor, rows: tensor, x: tensor, g: tensor, out: tensor,
    node_stride: tensor, in_stride: tensor, out_stride: tensor,
    IN: constexpr, OUT: constexpr, K: constexpr, TI: constexpr, TO: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """out[e] = x[rows[e]] g[i], where g[i] is a matrix [IN, OUT] with these strides."""
    node, start, stop = _load_edge_range(offsets)
    o = tl.program_id(1).to(tl.int64) * TO + tl.arange(0, TO)
    columns = g + node * node_stride + o[None, :] * out_stride
    while start < stop:
        e = start + tl.arange(0, K)
        edge_mask = e < stop
        sources = _look_up_indices(rows, e, edge_mask)
        accumulator = tl.zeros((K, TO), tl.float32)
        for offset in range(0, IN, TI):
            k = offset + tl.arange(0, TI).to(tl.int64)
            mask = (k < IN)[:, None] & (o < OUT)[None, :]
            matrix = tl.load(columns + k[:, None] * in_stride, mask, 0).to(tl.float32)
            values = _load_tile(x, sources, edge_mask, k, IN)
            if TO == 1:
                accumulator += tl.sum(values * tl.trans(matrix), 1)[:, None]
            else:
                accumulator = tl.dot(values, matrix, accumulator, input_precision=PRECISION)
        _store_tile(out, e, edge_mask, o, OUT, accumulator)
        start += K


@triton.jit
def aggregate_edge_basis(
    offsets: tensor, rows: tensor, edges: tensor, features: tensor, weights: tensor, hidden: tensor,
    x: tensor, out: tensor, out_grad: tensor, hidden_grad: tensor,
    D: constexpr, H: constexpr, C: constexpr,
    K: constexpr, TD: constexpr, TH: constexpr, TC: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """out[i, h] = Σ phi_h(edges[e]) x[rows[e]], with phi evaluated here and phi_H the weight alone.

    With `out_grad`, each program also writes its partial sum of the gradient of `hidden`, into
    hidden_grad[node, tile of channels], which is [D + 1, H].
    """
    node, start, stop = _load_edge_range(offsets)
    h = tl.program_id(1) * TH + tl.arange(0, TH)
    c = tl.program_id(2) * TC + tl.arange(0, TC)
    d = tl.arange(0, TD)
    bias = tl.load(hidden + D * H + h, h < H, 0).to(tl.float32)
    accumulator = tl.zeros((TH, TC), tl.float32)
    bias_accumulator = tl.zeros((TC,), tl.float32)  # separate, since H + 1 rows would often double the tile
    partial_sum = tl.zeros((TD, TH), tl.float32)
    if out_grad is not None:
        out_grad_tile = tl.trans(_load_tile(out_grad, node * (H + 1) + h, h < H, c, C))
    while start < stop:
        csr_index = start + tl.arange(0, K)
        edge_mask = csr_index < stop
        e = _look_up_indices(edges, csr_index, edge_mask)
        w = _load_weights(weights, e, edge_mask)[:, None]
        values = _load_tile(x, _look_up_indices(rows, csr_index, edge_mask), edge_mask, c, C)
        z = tl.zeros((K, TH), tl.float32) + bias[None, :]
        for k in range(D):
            feature = tl.load(features + e * D + k, edge_mask, 0).to(tl.float32)
            z += feature[:, None] * tl.load(hidden + k * H + h, h < H, 0).to(tl.float32)[None, :]
        slope = tl.where(z > 0, w, 0.0)
        accumulator = tl.dot(tl.trans(slope * z), values, accumulator, input_precision=PRECISION)
        bias_accumulator += tl.sum(w * values, 0)
        if out_grad is not None:
            z_grad = slope * tl.dot(values, out_grad_tile, input_precision=PRECISION)
            inputs = tl.where(d[None, :] == D, 1.0, _load_tile(features, e, edge_mask, d, D))
            partial_sum = tl.dot(tl.trans(inputs), z_grad, partial_sum, input_precision=PRECISION)
        start += K
    _store_tile(out, node * (H + 1) + h, h < H, c, C, accumulator)
    if tl.program_id(1) == 0:
        tl.store(out + (node * (H + 1) + H) * C + c, bias_accumulator, c < C)
    if out_grad is not None:
        program = node * tl.num_programs(2) + tl.program_id(2)
        _store_tile(hidden_grad, program * (D + 1) + d, d <= D, h, H, partial_sum)
