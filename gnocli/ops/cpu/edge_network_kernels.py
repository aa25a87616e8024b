"""The integral of a GELU network on the edges, in Numba, for float32.

Each kernel processes the receivers `start` to `stop` (exclusive) in blocks, whose activations stay in cache.
"""

# N receivers, M senders, B cases on one mesh, C channels, H the network's width, D its middle layers
# `middle` [D, H + 1, H] and `last` [H + 1, C or C²] have their biases in the last row; `_t` marks a
# transpose. phi is the last hidden layer. A full κ is not formed: `last` multiplies each receiver's moments
# S[h, c] = Σ (phi, 1)[e, h] values[e, c], where values[e] = weights[e] v[j]. An empty `weights` means 1.
# `block` points to the CSR offset of the first of a block's `row_count` receivers.

import numpy as np

from gnocli.ops.cpu.gelu import BUFFER_PADDING, apply_gelu
from gnocli.ops.cpu.gemm import gemm
from gnocli.ops.cpu.simd import (
    allocate_scratch,
    allocate_zeros,
    count_lanes,
    get_pointer,
    load_vector,
    splat_scalar,
    store_vector,
)
from gnocli.runtime.jit import compile_kernel, compile_subroutine

Array = np.ndarray
MAX_BLOCK_ROWS = 48
BLOCK_EDGES = 72
FULL_BLOCK_EDGES = 512  # a full kernel's `last` exceeds the L1 cache, so it must serve more receivers at once


@compile_subroutine
def _count_block_rows(start: int, stop: int, offsets: Array, is_full: bool) -> int:
    """Return the number of receivers in the block that begins at `start`."""
    edge_stop = offsets[start] + (FULL_BLOCK_EDGES if is_full else BLOCK_EDGES)
    row = start + 1
    while row < stop and row - start < MAX_BLOCK_ROWS and offsets[row + 1] <= edge_stop:
        row += 1
    return row - start


@compile_subroutine
def _count_max_block_edges(start: int, stop: int, offsets: Array, is_full: bool) -> int:
    edge_count = FULL_BLOCK_EDGES if is_full else BLOCK_EDGES
    for i in range(start, stop):
        edge_count = max(edge_count, offsets[i + 1] - offsets[i])
    return (edge_count + 15) // 16 * 16  # keeps consecutive buffers aligned


@compile_subroutine
def _add_scaled_row(size: int, base: Array, scale: float, row: Array, out: Array) -> None:
    """out = base + scale row."""
    lane_count = count_lanes(out)
    k = 0
    while k + lane_count <= size:
        term = scale * load_vector(get_pointer(row, k), lane_count)
        store_vector(get_pointer(out, k), lane_count, load_vector(get_pointer(base, k), lane_count) + term)
        k += lane_count
    if k < size:
        term = scale * load_vector(get_pointer(row, k), size - k)
        store_vector(get_pointer(out, k), size - k, load_vector(get_pointer(base, k), size - k) + term)


@compile_subroutine
def _gather_values(
    first_edge: int, edge_count: int, senders: Array, weights: Array, v: Array, b: int, values: Array
) -> None:
    _, B, C = v.shape
    for k in range(edge_count):
        weight = get_pointer(weights, first_edge)[k] if len(weights) else np.float32(1)
        row = get_pointer(v, (get_pointer(senders, first_edge)[k] * B + b) * C)
        for c in range(0, C, count_lanes(v)):
            store_vector(
                get_pointer(values, k * C + c), C - c, load_vector(get_pointer(row, c), C - c) * weight
            )


@compile_subroutine
def _apply_linear(rows: int, H: int, F: int, x: Array, weight: Array, out: Array) -> None:
    """out [rows, F] = (x, 1) weight, for x [rows, H]."""
    for f in range(0, F, count_lanes(out)):
        bias = load_vector(get_pointer(weight, H * F + f), F - f)
        for k in range(rows):
            store_vector(get_pointer(out, k * F + f), F - f, bias)
    gemm((rows, F, H), (x, H, 1), (weight, F), (out, F), True)


@compile_subroutine
def _sum_moments(
    rows: int, H: int, F: int, x: Array, y: Array, one: Array, out: Array, accumulate: bool
) -> None:
    """out [H + 1, F] = (x, 1)ᵀ y, for x [rows, H] and y [rows, F]. `one` points to a 1."""
    gemm((H, F, rows), (x, 1, H), (y, F), (out, F), accumulate)
    gemm((1, F, rows), (one, 0, 0), (y, F), (get_pointer(out, H * F), F), accumulate)


@compile_subroutine
def _evaluate_hidden_layers(
    start: int,
    stop: int,
    offsets: Array,
    senders: Array,
    left: Array,
    right: Array,
    middle: Array,
    layer_stride: int,
    activations: Array,
    slopes: Array,
    with_slopes: bool,
) -> None:
    """Write the D + 1 hidden layers of a block's edges and, if `with_slopes`, their GELUs' slopes."""
    H = left.shape[1]
    first_edge = offsets[start]
    edge_count = offsets[stop] - first_edge
    for i in range(start, stop):
        for edge in range(offsets[i], offsets[i + 1]):
            sender = get_pointer(right, get_pointer(senders, edge)[0] * H)
            target = get_pointer(activations, (edge - first_edge) * H)
            _add_scaled_row(H, get_pointer(left, i * H), np.float32(1), sender, target)
    for layer in range(len(middle) + 1):
        current = get_pointer(activations, layer * layer_stride)
        if layer > 0:
            weight = get_pointer(middle, (layer - 1) * (H + 1) * H)
            _apply_linear(edge_count, H, H, get_pointer(current, -layer_stride), weight, current)
        apply_gelu(
            edge_count * H, current, get_pointer(slopes, layer * layer_stride * with_slopes), with_slopes
        )


@compile_subroutine
def _sum_block_moments(
    row_count: int, block: Array, H: int, C: int, phi: Array, values: Array, one: Array, moments: Array
) -> None:
    for row in range(row_count):
        first = block[row] - block[0]
        row_phi = get_pointer(phi, first * H)
        row_values = get_pointer(values, first * C)
        target = get_pointer(moments, row * (H + 1) * C)
        _sum_moments(block[row + 1] - block[row], H, C, row_phi, row_values, one, target, False)


@compile_subroutine
def _sum_diagonal_messages(
    row_count: int, block: Array, C: int, kernel: Array, values: Array, out: Array, out_stride: int
) -> None:
    for row in range(row_count):
        for c in range(0, C, count_lanes(out)):
            total = splat_scalar(out, 0)
            for k in range(block[row] - block[0], block[row + 1] - block[0]):
                factor = load_vector(get_pointer(kernel, k * C + c), C - c)
                total = total + factor * load_vector(get_pointer(values, k * C + c), C - c)
            store_vector(get_pointer(out, row * out_stride + c), C - c, total)


@compile_kernel
def sum_messages(
    start: int,
    stop: int,
    offsets: Array,
    senders: Array,
    weights: Array,
    left: Array,
    right: Array,
    v: Array,
    middle: Array,
    last: Array,
    out: Array,
) -> None:
    """Write out[i] = Σ weights[e] κ(e) v[j], [N, B, C]. κ's first layer is left[i] + right[j]."""
    H = left.shape[1]
    _, B, C = v.shape
    is_full = last.shape[1] > C
    capacity = _count_max_block_edges(start, stop, offsets, is_full)
    layer_stride = capacity * H + BUFFER_PADDING
    activations = allocate_zeros(v, (len(middle) + 1) * layer_stride)
    scratch = allocate_scratch(v, layer_stride)
    phi = get_pointer(activations, len(middle) * layer_stride)
    moment_size = (H + 1) * C
    buffer = allocate_scratch(v, 2 * capacity * C + MAX_BLOCK_ROWS * moment_size * is_full + 1)
    buffer[-1] = 1
    while start < stop:  # the pointers are taken inside, since Numba frees `buffer` after its last use
        kernel = get_pointer(buffer, 0)
        values = get_pointer(kernel, capacity * C)
        moments = get_pointer(values, capacity * C)
        one = get_pointer(buffer, len(buffer) - 1)
        block = get_pointer(offsets, start)
        row_count = _count_block_rows(start, stop, offsets, is_full)
        edge_count = block[row_count] - block[0]
        _evaluate_hidden_layers(
            start,
            start + row_count,
            offsets,
            senders,
            left,
            right,
            middle,
            layer_stride,
            activations,
            scratch,
            False,
        )
        if not is_full:
            _apply_linear(edge_count, H, C, phi, get_pointer(last, 0), kernel)
        for b in range(B):
            _gather_values(block[0], edge_count, senders, weights, v, b, values)
            block_out = get_pointer(out, (start * B + b) * C)
            if is_full:
                _sum_block_moments(row_count, block, H, C, phi, values, one, moments)
                gemm(
                    (row_count, C, moment_size),
                    (moments, moment_size, 1),
                    (get_pointer(last, 0), C),
                    (block_out, B * C),
                    False,
                )
            else:
                _sum_diagonal_messages(row_count, block, C, kernel, values, block_out, B * C)
        start += row_count


@compile_subroutine
def _backpropagate_diagonal_messages(
    row_count: int,
    block: Array,
    C: int,
    grad: Array,
    grad_stride: int,
    kernel: Array,
    values: Array,
    grad_kernel: Array,
    accumulate: bool,
) -> None:
    """Write or `accumulate` grad_kernel, and replace `values` with their gradient."""
    for row in range(row_count):
        for c in range(0, C, count_lanes(grad)):
            count = C - c
            g = load_vector(get_pointer(grad, row * grad_stride + c), count)
            for k in range(block[row] - block[0], block[row + 1] - block[0]):
                index = k * C + c
                term = g * load_vector(get_pointer(values, index), count)
                if accumulate:
                    term = term + load_vector(get_pointer(grad_kernel, index), count)
                store_vector(get_pointer(grad_kernel, index), count, term)
                grad_value = g * load_vector(get_pointer(kernel, index), count)
                store_vector(get_pointer(values, index), count, grad_value)


@compile_subroutine
def _backpropagate_moments(
    row_count: int,
    block: Array,
    H: int,
    C: int,
    grad_moments: Array,
    phi: Array,
    values: Array,
    grad_phi: Array,
    accumulate: bool,
) -> None:
    """Write or `accumulate` grad_phi, and replace `values` with their gradient.

    `grad_moments` must have space for one more receiver.
    """
    transposed = get_pointer(grad_moments, row_count * (H + 1) * C)
    for row in range(row_count):
        first = block[row] - block[0]
        degree = block[row + 1] - block[row]
        row_grad = get_pointer(grad_moments, row * (H + 1) * C)
        for h in range(H):
            for c in range(C):
                transposed[c * H + h] = row_grad[h * C + c]
        row_values = get_pointer(values, first * C)
        row_grad_phi = get_pointer(grad_phi, first * H)
        gemm((degree, H, C), (row_values, C, 1), (transposed, H), (row_grad_phi, H), accumulate)
        _apply_linear(degree, H, C, get_pointer(phi, first * H), row_grad, row_values)


@compile_subroutine
def _backpropagate_hidden_layers(
    edge_count: int,
    middle_t: Array,
    layer_stride: int,
    activations: Array,
    slopes: Array,
    one: Array,
    grad_middle: Array,
) -> Array:
    """Add to `grad_middle`, and return a pointer to the gradient of the first layer, before its GELU.

    The gradient of phi must follow the D + 1 layers of `activations`, which are overwritten.
    """
    D, H, _ = middle_t.shape
    lane_count = count_lanes(slopes)
    grad = get_pointer(activations, (D + 1) * layer_stride)
    for layer in range(D, -1, -1):
        for k in range(0, edge_count * H, lane_count):
            slope = load_vector(get_pointer(slopes, layer * layer_stride + k), lane_count)
            store_vector(
                get_pointer(grad, k), lane_count, load_vector(get_pointer(grad, k), lane_count) * slope
            )
        if layer > 0:
            inputs = get_pointer(activations, (layer - 1) * layer_stride)
            grad_weight = get_pointer(grad_middle, (layer - 1) * (H + 1) * H)
            _sum_moments(edge_count, H, H, inputs, grad, one, grad_weight, True)
            weight_t = get_pointer(middle_t, (layer - 1) * H * H)
            gemm((edge_count, H, H), (grad, H, 1), (weight_t, H), (inputs, H), False)
            grad = inputs
    return grad


@compile_subroutine
def _number_remote_senders(
    start: int, stop: int, offsets: Array, senders: Array, sender_count: int
) -> tuple[Array, Array]:
    """Return the senders outside [start, stop) of these receivers, and their positions + 1 by sender."""
    positions = allocate_zeros(senders, sender_count)
    remote_senders = allocate_scratch(senders, sender_count)
    count = 0
    for edge in range(offsets[start], offsets[stop]):
        j = get_pointer(senders, edge)[0]
        if not start <= j < stop and positions[j] == 0:
            remote_senders[count] = j
            count += 1
            positions[j] = count
    return remote_senders[:count], positions


@compile_subroutine
def _get_sender_row(j: int, positions: Array, row_size: int, local_rows: Array, remote_rows: Array) -> Array:
    position = get_pointer(positions, j)[0]
    return (
        get_pointer(remote_rows, (position - 1) * row_size)
        if position
        else get_pointer(local_rows, j * row_size)
    )


@compile_kernel
def sum_messages_backward(
    start: int,
    stop: int,
    offsets: Array,
    senders: Array,
    weights: Array,
    left: Array,
    right: Array,
    v: Array,
    middle: Array,
    last: Array,
    middle_t: Array,
    last_t: Array,
    grad: Array,
    grad_left: Array,
    grad_senders: Array,
) -> tuple[Array, Array, Array, Array]:
    """Recompute `sum_messages`, write grad_left, and add to grad_senders [M, H + B C].

    A row of grad_senders holds the gradients of right and v. So that no two threads write one row, only the
    rows `start` to `stop` are updated. Returns these receivers' partial sums of the gradients of middle and
    last, then the other senders' indices and their rows.
    """
    H = left.shape[1]
    M, B, C = v.shape
    D = len(middle)
    is_full = last.shape[1] > C
    capacity = _count_max_block_edges(start, stop, offsets, is_full)
    layer_stride = capacity * H + BUFFER_PADDING
    activations = allocate_zeros(v, (D + 2) * layer_stride)
    slopes = allocate_scratch(v, (D + 1) * layer_stride)
    phi = get_pointer(activations, D * layer_stride)
    moment_size = (H + 1) * C
    buffer = allocate_scratch(v, 3 * capacity * C + (MAX_BLOCK_ROWS + 1) * moment_size * is_full + 1)
    buffer[-1] = 1
    grad_middle = allocate_zeros(v, middle.size)
    grad_last = allocate_zeros(v, last.size)
    remote_senders, positions = _number_remote_senders(start, stop, offsets, senders, M)
    row_size = H + B * C
    remote_rows = allocate_zeros(v, len(remote_senders) * row_size)
    while start < stop:  # the pointers are taken inside, since Numba frees `buffer` after its last use
        kernel = get_pointer(buffer, 0)
        grad_kernel = get_pointer(kernel, capacity * C)
        values = get_pointer(grad_kernel, capacity * C)
        moments = get_pointer(values, capacity * C)
        one = get_pointer(buffer, len(buffer) - 1)
        grad_phi = get_pointer(phi, layer_stride)
        block = get_pointer(offsets, start)
        block_senders = get_pointer(senders, block[0])
        row_count = _count_block_rows(start, stop, offsets, is_full)
        edge_count = block[row_count] - block[0]
        _evaluate_hidden_layers(
            start,
            start + row_count,
            offsets,
            senders,
            left,
            right,
            middle,
            layer_stride,
            activations,
            slopes,
            True,
        )
        if not is_full:
            _apply_linear(edge_count, H, C, phi, get_pointer(last, 0), kernel)
        for b in range(B):
            _gather_values(block[0], edge_count, senders, weights, v, b, values)
            g = get_pointer(grad, (start * B + b) * C)
            if is_full:
                _sum_block_moments(row_count, block, H, C, phi, values, one, moments)
                grad_mixing = (get_pointer(grad_last, 0), C)
                gemm((moment_size, C, row_count), (moments, 1, moment_size), (g, B * C), grad_mixing, True)
                mixing_t = (get_pointer(last_t, 0), moment_size)
                gemm((row_count, moment_size, C), (g, B * C, 1), mixing_t, (moments, moment_size), False)
                _backpropagate_moments(row_count, block, H, C, moments, phi, values, grad_phi, b > 0)
            else:
                _backpropagate_diagonal_messages(
                    row_count, block, C, g, B * C, kernel, values, grad_kernel, b > 0
                )
            for k in range(edge_count):
                sender_row = _get_sender_row(block_senders[k], positions, row_size, grad_senders, remote_rows)
                grad_v = get_pointer(sender_row, H + b * C)
                weight = get_pointer(weights, block[0])[k] if len(weights) else np.float32(1)
                _add_scaled_row(C, grad_v, weight, get_pointer(values, k * C), grad_v)
        if not is_full:
            _sum_moments(edge_count, H, C, phi, grad_kernel, one, get_pointer(grad_last, 0), True)
            gemm((edge_count, H, C), (grad_kernel, C, 1), (get_pointer(last_t, 0), H), (grad_phi, H), False)
        grad_first = _backpropagate_hidden_layers(
            edge_count, middle_t, layer_stride, activations, slopes, one, grad_middle
        )
        for row in range(row_count):
            edge_rows = (get_pointer(grad_first, (block[row] - block[0]) * H), H)
            left_row = (get_pointer(grad_left, (start + row) * H), H)
            gemm((1, H, block[row + 1] - block[row]), (one, 0, 0), edge_rows, left_row, False)
        for k in range(edge_count):
            grad_right = _get_sender_row(block_senders[k], positions, row_size, grad_senders, remote_rows)
            _add_scaled_row(H, grad_right, np.float32(1), get_pointer(grad_first, k * H), grad_right)
        start += row_count
    return grad_middle, grad_last, remote_senders, remote_rows
