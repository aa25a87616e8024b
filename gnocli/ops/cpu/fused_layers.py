"""The layers of nn/residual.py as parts of a program. Each returns its output and its backward function.

A residual layer updates its features in place, and its backward function their gradient.
"""

# C channels, H hidden units or kernel features, K tokens, W channels of a bottleneck

from collections.abc import Callable

from torch import Tensor

from gnocli.graphs import Graph
from gnocli.ops.cpu import local_kernels, matrix_kernels, node_kernels
from gnocli.ops.cpu.program import Matrix, ProgramBuilder
from gnocli.ops.cpu.records import Scope, Space

# Emits the calls that map the output's gradient to the input's, and that add to the parameters' gradients.
Backward = Callable[[Matrix], Matrix]


def emit_lift(builder: ProgramBuilder, features: Matrix, weight: Matrix) -> tuple[Matrix, Backward]:
    """features weight. The gradient of `features` is not computed."""

    def backward(grad: Matrix) -> Matrix:
        builder.emit_product(features.T, grad, builder.get_gradient(weight), accumulate=True)
        return grad

    return _emit_linear(builder, features, weight)[0], backward


def emit_norm_linear(builder: ProgramBuilder, x: Matrix, weight: Matrix) -> tuple[Matrix, Backward]:
    normed, norm_backward = _emit_norm(builder, x)
    out, linear_backward = _emit_linear(builder, normed, weight, has_bias=True)

    def backward(grad: Matrix) -> Matrix:
        return norm_backward(linear_backward(grad), builder.emit_copy(0, builder.allocate_rows(x.columns)))

    return out, backward


def emit_swiglu(builder: ProgramBuilder, x: Matrix, up: Matrix, down: Matrix) -> tuple[Matrix, Backward]:
    normed, norm_backward = _emit_norm(builder, x)
    gate_value, up_backward = _emit_linear(builder, normed, up, has_bias=True)
    hidden = builder.allocate_rows(down.rows)
    builder.emit_call(node_kernels.apply_swiglu, *gate_value.split_columns(2), hidden, builder.has_backward)
    _, down_backward = _emit_linear(builder, hidden, down, residual=x)

    def backward(grad: Matrix) -> Matrix:
        grad_hidden = down_backward(grad)
        grad_gate_value = builder.allocate_rows(up.columns)
        operands = *gate_value.split_columns(2), grad_hidden, *grad_gate_value.split_columns(2)
        builder.emit_call(node_kernels.swiglu_backward, *operands)
        return norm_backward(up_backward(grad_gate_value), grad)

    return x, backward


def emit_global_integral(
    builder: ProgramBuilder, x: Matrix, factors: Matrix, values: Matrix
) -> tuple[Matrix, Backward]:
    C = x.columns
    K = factors.columns // 2
    heads = values.rows // (C + 1)
    normed, norm_backward = _emit_norm(builder, x)
    logits, factors_backward = _emit_linear(builder, normed, factors, has_bias=True)
    scores = builder.allocate_rows(2 * K)
    sender_logits, receiver_logits = logits.split_columns(2)
    senders, receivers = scores.split_columns(2)
    builder.emit_call(node_kernels.exponentiate_logits, sender_logits, builder.get_input("weights"), senders)
    builder.emit_call(node_kernels.exponentiate_logits, receiver_logits, 1, receivers)
    for head in receivers.split_columns(heads):
        builder.emit_call(node_kernels.normalise_scores, head)
    # Transposed, so that the column of ones is one more row and not one more vector.
    sums = _emit_case_sums(builder, normed.T, senders)
    totals = sums.slice_rows(C, C + 1)
    means = builder.allocate_matrix(C + 1, K)
    builder.emit_call(matrix_kernels.divide_columns, sums, totals, means)
    tokens = builder.allocate_matrix(K, C)
    head_operands = list(zip(means.split_columns(heads), values.split_rows(heads), strict=True))
    for (head_means, head_values), target in zip(head_operands, tokens.split_rows(heads), strict=True):
        builder.emit_product(head_means.T, head_values, target)
    builder.emit_product(receivers, tokens, x, accumulate=True)

    def backward(grad: Matrix) -> Matrix:
        # The steps up to the all-reduce are linear, so each segment applies them to its own partial sums.
        grad_tokens = builder.emit_product(receivers.T, grad, builder.allocate_sums(K, C), accumulate=True)
        grad_means = builder.allocate_sums(C + 1, K)
        for (head_means, head_values), head_grad, transposed_grad, target in zip(
            head_operands,
            grad_tokens.split_rows(heads),
            _emit_transpose(builder, grad_tokens).split_columns(heads),
            grad_means.split_columns(heads),
            strict=True,
        ):
            builder.emit_product(head_means, head_grad, builder.get_gradient(head_values), accumulate=True)
            builder.emit_product(head_values, transposed_grad, target)
        grad_sums = builder.emit_all_reduce(grad_means)
        builder.emit_call(matrix_kernels.divide_columns, grad_sums, totals, grad_sums)
        products = builder.emit_elementwise(grad_sums, means, builder.allocate_matrix(C + 1, K))
        builder.emit_product(-1, products, grad_sums.slice_rows(C, C + 1), accumulate=True)
        transposed_grad_sums = _emit_transpose(builder, grad_sums.slice_rows(0, C))
        grad_scores = builder.allocate_rows(2 * K)
        grad_senders, grad_receivers = grad_scores.split_columns(2)
        builder.emit_product(grad, _emit_transpose(builder, tokens), grad_receivers)
        builder.emit_product(normed, grad_sums, grad_senders)
        for pair in zip(receivers.split_columns(heads), grad_receivers.split_columns(heads), strict=True):
            builder.emit_call(node_kernels.centre_gradients, *pair)
        builder.emit_call(node_kernels.exponentiate_backward, logits, scores, grad_scores)
        grad_normed = factors_backward(grad_scores)
        builder.emit_product(senders, transposed_grad_sums, grad_normed, accumulate=True)
        return norm_backward(grad_normed, grad)

    return x, backward


def list_graph_inputs(graph: Graph, has_backward: bool) -> dict[str, Tensor | None]:
    """Return the inputs that `emit_local_integral` reads."""
    inputs = {
        "edge_offsets": graph.adjacency.offsets,
        "senders": graph.senders,
        "edge_features": graph.edge_features,
        "edge_weights": graph.weights,
    }
    if has_backward:
        reverse, edges = graph.adjacency.reverse
        inputs |= {"reverse_offsets": reverse.offsets, "receivers": reverse.senders, "reverse_edges": edges}
    return {name: tensor if tensor is None else tensor.contiguous() for name, tensor in inputs.items()}


def emit_local_integral(
    builder: ProgramBuilder, x: Matrix, down: Matrix, hidden: Matrix, mixing: Matrix, up: Matrix
) -> tuple[Matrix, Backward]:
    W = down.columns
    H = hidden.columns

    def get_graph_operands(*index_names: str) -> list[Matrix]:
        indices = [builder.get_input(name, rows=0) for name in index_names]
        features = builder.get_input("edge_features", hidden.rows - 1, rows=0)
        return [*indices, features, builder.get_input("edge_weights", rows=0)]

    def integrate_bottleneck(bottleneck: Matrix) -> tuple[Matrix, Backward]:
        v = _emit_gathered_copy(builder, bottleneck)
        out = builder.allocate_rows(W, is_gathered=True)
        packed = builder.pack_parameter(mixing, builder.allocate_dense(mixing.rows, W, Space.SHARED))
        operands = *get_graph_operands("edge_offsets", "senders"), v, hidden, packed, out
        builder.emit_call(local_kernels.integrate_segment, *operands, scope=Scope.SEGMENT)

        def backward(grad: Matrix) -> Matrix:
            grad_out = _emit_gathered_copy(builder, grad)
            mixing_hoc = builder.allocate_dense(mixing.rows, W, Space.SHARED)
            for matrix, target in zip(mixing.split_rows(H + 1), mixing_hoc.split_rows(H + 1), strict=True):
                builder.pack_parameter(matrix.T, target)
            mixing_coh = builder.allocate_dense(W * W, H, Space.SHARED)
            builder.pack_parameter(mixing.view_as_matrix(H, W * W).T, mixing_coh)
            grad_v = builder.allocate_rows(W, is_gathered=True)
            grad_hidden = builder.allocate_dense(hidden.rows, H, Space.SEGMENT)
            grad_mixing = builder.allocate_dense(W, mixing.rows, Space.SEGMENT)
            builder.emit_call(
                local_kernels.integrate_segment_backward,
                *get_graph_operands("reverse_offsets", "receivers", "reverse_edges"),
                *(v, hidden, mixing_hoc, mixing_coh, grad_out, grad_v, grad_hidden, grad_mixing),
                scope=Scope.SEGMENT,
            )
            for part, parameter in zip(
                (grad_hidden, *grad_mixing.split_columns(H + 1)),
                (hidden, *mixing.split_rows(H + 1)),
                strict=True,
            ):
                builder.emit_elementwise(part, 1, builder.get_gradient(parameter), keep=1)
            return grad_v

        return out, backward

    return _emit_bottleneck(builder, x, down, up, integrate_bottleneck)


def emit_fourier_modes(
    builder: ProgramBuilder, points: Matrix, wavevectors: Matrix, target: Matrix
) -> Matrix:
    phases = builder.emit_product(points, wavevectors, builder.allocate_rows(wavevectors.columns))
    builder.emit_call(matrix_kernels.evaluate_modes, phases, *target.split_columns(2))
    return target


def emit_fourier_integral(
    builder: ProgramBuilder, x: Matrix, down: Matrix, gains: Matrix, up: Matrix
) -> tuple[Matrix, Backward]:
    basis = builder.get_input("basis", gains.rows)
    weights = builder.get_input("weights").broadcast_columns()

    def evaluate_series(coefficients: Matrix, sign: int) -> Matrix:
        filtered = builder.allocate_matrix(gains.rows, gains.columns)
        _emit_complex_product(builder, coefficients, gains, filtered, sign, keep=0)
        return builder.emit_product(basis, filtered, builder.allocate_rows(gains.columns))

    def integrate_bottleneck(v: Matrix) -> tuple[Matrix, Backward]:
        coefficients = _emit_case_sums(builder, basis.T, builder.emit_elementwise(v, weights, v))

        def backward(grad: Matrix) -> Matrix:
            partial_sums = builder.allocate_sums(gains.rows, gains.columns)
            builder.emit_product(basis.T, grad, partial_sums, accumulate=True)
            _emit_complex_product(
                builder, partial_sums, coefficients, builder.get_gradient(gains), -1, keep=1
            )
            grad_v = evaluate_series(builder.emit_all_reduce(partial_sums), -1)
            return builder.emit_elementwise(grad_v, weights, grad_v)

        return evaluate_series(coefficients, 1), backward

    return _emit_bottleneck(builder, x, down, up, integrate_bottleneck)


def _emit_complex_product(
    builder: ProgramBuilder, left: Matrix, right: Matrix, target: Matrix, sign: int, keep: int
) -> None:
    """target = keep target + left right, or left conj(right) if `sign` is -1. Real parts are the upper
    half.
    """
    left_real, left_imaginary = left.split_rows(2)
    right_real, right_imaginary = right.split_rows(2)
    real, imaginary = target.split_rows(2)
    builder.emit_elementwise(left_real, right_real, real, keep)
    builder.emit_elementwise(left_imaginary, right_imaginary, real, 1, -sign)
    builder.emit_elementwise(left_imaginary, right_real, imaginary, keep)
    builder.emit_elementwise(left_real, right_imaginary, imaginary, 1, sign)


def _emit_bottleneck(
    builder: ProgramBuilder,
    x: Matrix,
    down: Matrix,
    up: Matrix,
    inner: Callable[[Matrix], tuple[Matrix, Backward]],
) -> tuple[Matrix, Backward]:
    """x + inner(norm(x) down) up."""
    normed, norm_backward = _emit_norm(builder, x)
    bottleneck, down_backward = _emit_linear(builder, normed, down, has_bias=True)
    integral, inner_backward = inner(bottleneck)
    _, up_backward = _emit_linear(builder, integral, up, residual=x)
    return x, lambda grad: norm_backward(down_backward(inner_backward(up_backward(grad))), grad)


def _emit_norm(builder: ProgramBuilder, x: Matrix) -> tuple[Matrix, Callable[[Matrix, Matrix], Matrix]]:
    """Return norm(x), with its column of ones, and a function that adds its gradient to that of `x`."""
    normed = builder.allocate_rows(x.columns + 2).slice_columns(0, x.columns)
    builder.emit_call(node_kernels.normalise_rows, x, normed)

    def backward(grad_normed: Matrix, grad_x: Matrix) -> Matrix:
        builder.emit_call(node_kernels.normalise_backward, normed, grad_normed, grad_x)
        return grad_x

    return normed.slice_columns(0, x.columns + 1), backward


def _emit_linear(
    builder: ProgramBuilder, x: Matrix, weight: Matrix, has_bias: bool = False, residual: Matrix | None = None
) -> tuple[Matrix, Backward]:
    """x weight, added to `residual` if there is one. With `has_bias`, the last column of `x` is constant."""
    assert x.columns == weight.rows
    out = residual or builder.allocate_rows(weight.columns)
    builder.emit_product(x, builder.pack_parameter(weight), out, accumulate=residual is not None)

    def backward(grad: Matrix) -> Matrix:
        builder.emit_product(x.T, grad, builder.get_gradient(weight), accumulate=True)
        transposed = builder.pack_parameter(weight.slice_rows(0, weight.rows - has_bias).T)
        return builder.emit_product(grad, transposed, builder.allocate_rows(transposed.columns))

    return out, backward


def _emit_case_sums(builder: ProgramBuilder, left: Matrix, right: Matrix) -> Matrix:
    """Return left right, which sums over all the nodes of the case."""
    partial_sums = builder.allocate_sums(left.rows, right.columns)
    return builder.emit_all_reduce(builder.emit_product(left, right, partial_sums, accumulate=True))


def _emit_gathered_copy(builder: ProgramBuilder, rows: Matrix) -> Matrix:
    """Return a copy of which every task can read all rows."""
    copy = builder.emit_copy(rows, builder.allocate_rows(rows.columns, is_gathered=True))
    builder.emit_barrier()
    return copy


def _emit_transpose(builder: ProgramBuilder, matrix: Matrix) -> Matrix:
    return builder.emit_copy(matrix.T, builder.allocate_matrix(matrix.columns, matrix.rows))
