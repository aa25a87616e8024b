"""The nonlinear functions of nn/residual.py and their gradients, as instructions on a block of rows."""

# C channels. Each row of `normed` [rows, C] is followed in memory by a 1 and by 1 / rms(x).

from typing import Any

import numpy as np

from gnocli.ops.cpu.records import LANES, View, get_row, load_lanes, load_record, store_lanes
from gnocli.ops.cpu.simd import (
    compute_exp,
    mask_by_gate,
    select_maximum,
    select_minimum,
    splat_scalar,
    sum_lanes,
)
from gnocli.ops.reference import LOGIT_LIMIT, NORM_EPSILON
from gnocli.runtime.jit import compile_kernel, compile_subroutine


@compile_subroutine
def _clamp_logits(logits: Any) -> Any:
    return select_minimum(select_maximum(logits, -LOGIT_LIMIT), LOGIT_LIMIT)


@compile_subroutine
def _compute_row_dot(left: View, right: View, row: int) -> float:
    products = splat_scalar(get_row(left, 0), 0)
    for c in range(0, left.columns, LANES):
        products = products + load_lanes(left, row, c) * load_lanes(right, row, c)
    return sum_lanes(products)


@compile_kernel
def normalise_rows(views: int) -> None:
    x = load_record(View, views, 0)
    normed = load_record(View, views, 1)
    C = x.columns
    for i in range(x.rows):  # a separate loop, so that the latencies of successive rows overlap
        mean_square = _compute_row_dot(x, x, i) * np.float32(1 / C)
        get_row(normed, i)[C + 1] = np.float32(1) / np.sqrt(mean_square + np.float32(NORM_EPSILON))
    for i in range(x.rows):
        scale = get_row(normed, i)[C + 1]
        for c in range(0, C, LANES):
            store_lanes(normed, i, c, load_lanes(x, i, c) * scale)
        get_row(normed, i)[C] = 1


@compile_kernel
def normalise_backward(views: int) -> None:
    """Add to `grad_x`."""
    normed = load_record(View, views, 0)
    grad = load_record(View, views, 1)
    grad_x = load_record(View, views, 2)
    C = normed.columns
    for i in range(normed.rows):
        radial = _compute_row_dot(normed, grad, i) * np.float32(1 / C)
        scale = get_row(normed, i)[C + 1]
        for c in range(0, C, LANES):
            tangential = load_lanes(grad, i, c) - load_lanes(normed, i, c) * radial
            store_lanes(grad_x, i, c, load_lanes(grad_x, i, c) + tangential * scale)


@compile_kernel
def apply_swiglu(views: int) -> None:
    """hidden = silu(gate) value. The inputs are replaced by the derivatives of `hidden` if `keeps_slopes`."""
    gates = load_record(View, views, 0)
    values = load_record(View, views, 1)
    hidden = load_record(View, views, 2)
    keeps_slopes = get_row(load_record(View, views, 3), 0)[0]
    for i in range(hidden.rows):
        for h in range(0, hidden.columns, LANES):
            gate = load_lanes(gates, i, h)
            value = load_lanes(values, i, h)
            sigmoid = 1 / (1 + compute_exp(_clamp_logits(0 - gate)))
            silu = gate * sigmoid
            store_lanes(hidden, i, h, silu * value)
            if keeps_slopes:
                store_lanes(gates, i, h, value * (sigmoid + silu * (1 - sigmoid)))
                store_lanes(values, i, h, silu)


@compile_kernel
def swiglu_backward(views: int) -> None:
    gate_slopes = load_record(View, views, 0)
    value_slopes = load_record(View, views, 1)
    grad_hidden = load_record(View, views, 2)
    grad_gates = load_record(View, views, 3)
    grad_values = load_record(View, views, 4)
    for i in range(grad_hidden.rows):
        for h in range(0, grad_hidden.columns, LANES):
            grad = load_lanes(grad_hidden, i, h)
            store_lanes(grad_gates, i, h, grad * load_lanes(gate_slopes, i, h))
            store_lanes(grad_values, i, h, grad * load_lanes(value_slopes, i, h))


@compile_kernel
def exponentiate_logits(views: int) -> None:
    """scores = weights exp(clamp(logits)), for one weight in each row."""
    logits = load_record(View, views, 0)
    weights = load_record(View, views, 1)
    scores = load_record(View, views, 2)
    for i in range(logits.rows):
        weight = get_row(weights, i)[0]
        for k in range(0, logits.columns, LANES):
            store_lanes(scores, i, k, compute_exp(_clamp_logits(load_lanes(logits, i, k))) * weight)


@compile_kernel
def exponentiate_backward(views: int) -> None:
    """Multiply `grad` by `scores`, or by 0 where a logit is clamped."""
    logits = load_record(View, views, 0)
    scores = load_record(View, views, 1)
    grad = load_record(View, views, 2)
    for i in range(logits.rows):
        for k in range(0, logits.columns, LANES):
            logit = load_lanes(logits, i, k)
            score = load_lanes(scores, i, k)
            slope = score - mask_by_gate(score, logit - _clamp_logits(logit))
            store_lanes(grad, i, k, load_lanes(grad, i, k) * slope)


@compile_kernel
def normalise_scores(views: int) -> None:
    """Divide each row by its sum."""
    scores = load_record(View, views, 0)
    for i in range(scores.rows):
        total = load_lanes(scores, i, 0)
        for k in range(LANES, scores.columns, LANES):
            total = total + load_lanes(scores, i, k)
        scale = np.float32(1) / sum_lanes(total)
        for k in range(0, scores.columns, LANES):
            store_lanes(scores, i, k, load_lanes(scores, i, k) * scale)


@compile_kernel
def centre_gradients(views: int) -> None:
    """Subtract from each row of `grad` its mean under the weights `scores`, as softmax's gradient
    requires.
    """
    scores = load_record(View, views, 0)
    grad = load_record(View, views, 1)
    for i in range(scores.rows):
        mean = _compute_row_dot(scores, grad, i)
        for k in range(0, scores.columns, LANES):
            store_lanes(grad, i, k, load_lanes(grad, i, k) - mean)
