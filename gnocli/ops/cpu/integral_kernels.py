"""The graph integrals in Numba. Each kernel processes the rows `start` to `stop` (exclusive) of a CSR
graph.
"""

# H kernel features, C input channels, O output channels, d edge features; see reference.py for the sums.
# `edges` maps the edges of a transposed graph to the rows of phi, features and weights.
# In the fused integral, `mixing` has a matrix for each of F basis functions: the H units of `hidden`, then
# the d edge features themselves if F > H + 1 (see unit_folding.py), and last the constant 1.

import numpy as np

from gnocli.ops.cpu.gemm import gemm
from gnocli.ops.cpu.simd import (
    HAS_AVX512,
    allocate_scratch,
    allocate_zeros,
    compute_dot,
    count_lanes,
    get_pointer,
    load_vector,
    mask_by_gate,
    select_maximum,
    splat_scalar,
    store_vector,
)
from gnocli.runtime.jit import compile_kernel, compile_subroutine

Array = np.ndarray
TILE_ROWS = 48  # rows whose sums S remain in cache until the dense product has read them


@compile_kernel
def aggregate_messages(
    start: int, stop: int, offsets: Array, senders: Array, phi: Array, x: Array, out: Array
) -> None:
    H = phi.shape[1]
    C = x.shape[1]
    for i in range(start, stop):
        first_edge = offsets[i]
        degree = offsets[i + 1] - offsets[i]
        neighbours = (get_pointer(x, 0), C, get_pointer(senders, first_edge))
        gemm(
            (H, C, degree),
            (get_pointer(phi, first_edge * H), 1, H),
            neighbours,
            (get_pointer(out, i * H * C), C),
            False,
        )


@compile_kernel
def aggregate_transposed(
    start: int, stop: int, offsets: Array, receivers: Array, edges: Array, phi: Array, g: Array, out: Array
) -> None:
    _, H, C = g.shape
    factors = allocate_scratch(g, _find_max_degree(start, stop, offsets))
    for j in range(start, stop):
        first_edge = offsets[j]
        degree = offsets[j + 1] - offsets[j]
        rows = get_pointer(receivers, first_edge)
        for h in range(H):
            for k in range(degree):
                get_pointer(factors, 0)[k] = get_pointer(phi, h)[get_pointer(edges, first_edge)[k] * H]
            neighbours = (get_pointer(g, h * C), H * C, rows)
            gemm(
                (1, C, degree),
                (get_pointer(factors, 0), 0, 1),
                neighbours,
                (get_pointer(out, j * C), C),
                h > 0,
            )


@compile_kernel
def compute_edge_products(
    start: int, stop: int, offsets: Array, senders: Array, x: Array, g: Array, out: Array
) -> None:
    _, H, C = g.shape
    if H * (C // count_lanes(g) + 8) < C:  # H is too small to fill a vector, so vectorise over c
        for i in range(start, stop):
            for edge in range(offsets[i], offsets[i + 1]):
                for h in range(H):
                    neighbour = get_pointer(x, get_pointer(senders, edge)[0] * C)
                    get_pointer(out, edge * H)[h] = compute_dot(C, neighbour, get_pointer(g, (i * H + h) * C))
        return
    g_transposed = allocate_scratch(g, C * H)
    for i in range(start, stop):
        for h in range(H):
            for c in range(C):
                g_transposed[c * H + h] = g[i, h, c]
        first_edge = offsets[i]
        degree = offsets[i + 1] - offsets[i]
        neighbours = (get_pointer(x, 0), C, 1, get_pointer(senders, first_edge))
        gemm(
            (degree, H, C),
            neighbours,
            (get_pointer(g_transposed, 0), H),
            (get_pointer(out, first_edge * H), H),
            False,
        )


@compile_subroutine
def _find_max_degree(start: int, stop: int, offsets: Array) -> int:
    max_degree = 0
    for i in range(start, stop):
        max_degree = max(max_degree, offsets[i + 1] - offsets[i])
    return max_degree


@compile_subroutine
def _copy_row(size: int, source: Array, target: Array) -> None:
    for k in range(0, size, count_lanes(source)):
        store_vector(get_pointer(target, k), size - k, load_vector(get_pointer(source, k), size - k))


@compile_subroutine
def _pack_basis(hidden: Array, F: int) -> tuple[Array, int]:
    """Return the rows of `hidden` for all F basis functions, then a row of lower bounds, and the row
    stride.
    """
    d = hidden.shape[0] - 1
    H = hidden.shape[1]
    stride = F + -F % count_lanes(hidden)
    packed = allocate_zeros(hidden, (d + 2) * stride)
    for k in range(d + 1):
        _copy_row(H, get_pointer(hidden, k * H), get_pointer(packed, k * stride))
    for k in range(F - 1 - H):
        packed[k * stride + H + k] = 1
        packed[(d + 1) * stride + H + k] = -np.inf
    packed[d * stride + F - 1] = 1
    return packed, stride


@compile_subroutine
def _fill_edge_basis(
    degree: int,
    d: int,
    features: Array,
    weights: Array,
    weight_step: int,
    stride: int,
    packed: Array,
    phi: Array,
) -> None:
    """Write phi[k] = weights[k weight_step] basis(features[k]) for `degree` edges."""
    lane_count = count_lanes(phi)
    for h in range(0, stride, lane_count):
        column = get_pointer(packed, h)
        bias = load_vector(get_pointer(column, d * stride), lane_count)
        lower_bound = load_vector(get_pointer(column, (d + 1) * stride), lane_count)
        first = load_vector(column, lane_count)
        second = load_vector(get_pointer(column, stride), lane_count)
        for k in range(degree):
            e = get_pointer(features, k * d)
            z = bias + first * e[0]
            if d > 1:  # unrolled, since a loop over two or three coordinates costs more than its body
                z = z + second * e[1]
            if d > 2:
                z = z + load_vector(get_pointer(column, 2 * stride), lane_count) * e[2]
                for axis in range(3, d):
                    z = z + load_vector(get_pointer(column, axis * stride), lane_count) * e[axis]
            value = select_maximum(z, lower_bound) * weights[k * weight_step]
            store_vector(get_pointer(phi, k * stride + h), lane_count, value)


@compile_subroutine
def compute_integral(
    start: int,
    stop: int,
    offsets: Array,
    senders: Array,
    features: Array,
    weights: Array,
    x: Array,
    hidden: Array,
    mixing: Array,
    out: Array,
) -> None:
    """Write the kernel integral into `out`. An empty `weights` means 1 for every edge."""
    d = features.shape[1]
    F, C, O = mixing.shape
    packed, stride = _pack_basis(hidden, F)
    weight_step = 1 if len(weights) else 0
    one = get_pointer(packed, d * stride + F - 1)
    row_size = F * C
    phi = allocate_scratch(x, _find_max_degree(start, stop, offsets) * stride)
    sums = allocate_scratch(x, TILE_ROWS * row_size)
    for tile_start in range(start, stop, TILE_ROWS):
        row_count = min(TILE_ROWS, stop - tile_start)
        for row in range(row_count):
            first_edge = offsets[tile_start + row]
            degree = offsets[tile_start + row + 1] - offsets[tile_start + row]
            e = get_pointer(features, first_edge * d)
            w = get_pointer(weights, first_edge) if weight_step else one
            _fill_edge_basis(
                degree, d, e, w, weight_step, stride, get_pointer(packed, 0), get_pointer(phi, 0)
            )
            neighbours = (get_pointer(x, 0), C, get_pointer(senders, first_edge))
            row_sums = (get_pointer(sums, row * row_size), C)
            gemm((F, C, degree), (get_pointer(phi, 0), 1, stride), neighbours, row_sums, False)
        tile_sums = (get_pointer(sums, 0), row_size, 1)
        tile_out = (get_pointer(out, tile_start * O), O)
        gemm((row_count, O, row_size), tile_sums, (get_pointer(mixing, 0), O), tile_out, False)


@compile_subroutine
def compute_integral_gradients(
    start: int,
    stop: int,
    offsets: Array,
    receivers: Array,
    edges: Array,
    features: Array,
    weights: Array,
    x: Array,
    hidden: Array,
    mixing_hoc: Array,
    mixing_coh: Array,
    grad: Array,
    grad_x: Array,
) -> tuple[Array, Array]:
    """Write grad_x, and return these rows' partial sums of the gradients of hidden and mixing [C, F, O].

    With T_j[h, o] = Σ phi[e, h] grad[i, o] over the edges out of j, grad_x = T mixing and grad_mixing = xᵀ T.
    With Q_j[o, h] = Σ x[j, c] mixing[h, c, o], the gradient of phi[e] is grad[i] Q_j. S is not needed.
    The suffixes of `mixing_hoc` and `mixing_coh` give their axis order.
    """
    d = features.shape[1]
    H = hidden.shape[1]
    F, O, C = mixing_hoc.shape
    lane_count = count_lanes(x)
    packed, stride = _pack_basis(hidden, F)
    P = H if HAS_AVX512 else H + -H % lane_count  # H, padded where masked vectors are slow
    projection_size = O * P + 16  # rows that are a power of two apart would compete for the same cache sets
    projection = allocate_zeros(x, C * projection_size)
    for c in range(C):
        for o in range(O):
            _copy_row(
                H,
                get_pointer(mixing_coh, (c * O + o) * H),
                get_pointer(projection, c * projection_size + o * P),
            )
    max_degree = _find_max_degree(start, stop, offsets)
    row_size = F * O
    phi = allocate_scratch(x, max_degree * stride)
    grad_phi = allocate_zeros(x, max_degree * stride)
    inputs = allocate_scratch(x, max_degree * (d + 1))
    sums = allocate_scratch(x, TILE_ROWS * row_size)  # T
    projected = allocate_scratch(x, TILE_ROWS * projection_size)  # Q
    padded_grad_hidden = allocate_zeros(x, (d + 1) * stride)
    grad_mixing = allocate_zeros(x, C * row_size)
    for tile_start in range(start, stop, TILE_ROWS):
        row_count = min(TILE_ROWS, stop - tile_start)
        tile_x = get_pointer(x, tile_start * C)
        tile_projected = (get_pointer(projected, 0), projection_size)
        gemm(
            (row_count, O * P, C),
            (tile_x, C, 1),
            (get_pointer(projection, 0), projection_size),
            tile_projected,
            False,
        )
        for row in range(row_count):
            first_edge = offsets[tile_start + row]
            degree = offsets[tile_start + row + 1] - offsets[tile_start + row]
            e = get_pointer(inputs, 0)
            w = get_pointer(inputs, degree * d)
            row_edges = get_pointer(edges, first_edge)
            for k in range(degree):
                w[k] = get_pointer(weights, row_edges[k])[0] if len(weights) else np.float32(1)
            for axis in range(d):
                for k in range(degree):
                    e[k * d + axis] = get_pointer(features, row_edges[k] * d)[axis]
            _fill_edge_basis(degree, d, e, w, np.intp(1), stride, get_pointer(packed, 0), get_pointer(phi, 0))
            neighbours = get_pointer(receivers, first_edge)
            row_grad_phi = (get_pointer(grad_phi, 0), stride)
            row_projected = (get_pointer(projected, row * projection_size), P)
            gemm((degree, P, O), (get_pointer(grad, 0), O, 1, neighbours), row_projected, row_grad_phi, False)
            row_sums = (get_pointer(sums, row * row_size), O)
            gemm(
                (F, O, degree),
                (get_pointer(phi, 0), 1, stride),
                (get_pointer(grad, 0), O, neighbours),
                row_sums,
                False,
            )
            for h in range(0, H, lane_count):  # the derivative of weight relu, and its sum for the bias
                total = splat_scalar(x, 0)
                for k in range(degree):
                    gradient = load_vector(get_pointer(grad_phi, k * stride + h), lane_count) * w[k]
                    gradient = mask_by_gate(
                        gradient, load_vector(get_pointer(phi, k * stride + h), lane_count)
                    )
                    store_vector(get_pointer(grad_phi, k * stride + h), lane_count, gradient)
                    total = total + gradient
                grad_bias = get_pointer(padded_grad_hidden, d * stride + h)
                store_vector(grad_bias, lane_count, load_vector(grad_bias, lane_count) + total)
            gemm((d, P, degree), (e, 1, d), row_grad_phi, (get_pointer(padded_grad_hidden, 0), stride), True)
        tile_sums = get_pointer(sums, 0)
        tile_grad_x = (get_pointer(grad_x, tile_start * C), C)
        gemm(
            (row_count, C, row_size),
            (tile_sums, row_size, 1),
            (get_pointer(mixing_hoc, 0), C),
            tile_grad_x,
            False,
        )
        gemm(
            (C, row_size, row_count),
            (tile_x, 1, C),
            (tile_sums, row_size),
            (get_pointer(grad_mixing, 0), row_size),
            True,
        )
    grad_hidden = allocate_scratch(x, (d + 1) * H)
    for k in range(d + 1):
        _copy_row(H, get_pointer(padded_grad_hidden, k * stride), get_pointer(grad_hidden, k * H))
    return grad_hidden, grad_mixing


# The same functions for calls from Python. Other kernels must call the subroutines; see gemm.py.
run_integral = compile_kernel(compute_integral.py_func)  # type: ignore[attr-defined]
run_integral_gradients = compile_kernel(compute_integral_gradients.py_func)  # type: ignore[attr-defined]
