"""The sinh transform of models/output_transform.py and the loss of training/loss.py as parts of a program."""

# O output columns, Q quantities. An absent input has the address 0.

import numpy as np

from gnocli.ops.cpu.fused_layers import Backward
from gnocli.ops.cpu.program import Matrix, ProgramBuilder
from gnocli.ops.cpu.records import View, get_row, load_record
from gnocli.runtime.jit import compile_kernel


def emit_sinh_transform(
    builder: ProgramBuilder, outputs: Matrix, coefficients: Matrix, columns: list[int]
) -> tuple[Matrix, Backward]:
    """`coefficients` has the rows median, unit and limit, with a column for each of the output `columns`."""
    slopes = builder.allocate_rows(len(columns)).split_columns(len(columns))
    for column, *operands in zip(columns, coefficients.split_columns(len(columns)), slopes, strict=True):
        builder.emit_call(_apply_sinh, outputs.slice_columns(column, column + 1), *operands)

    def backward(grad: Matrix) -> Matrix:
        for column, column_slopes in zip(columns, slopes, strict=True):
            target = grad.slice_columns(column, column + 1)
            builder.emit_elementwise(target, column_slopes, target)
        return grad

    return outputs, backward


def emit_loss(builder: ProgramBuilder, outputs: Matrix, output_count: int, quantity_count: int) -> Matrix:
    """Begin the backward pass, add each case's loss to the task's, and return the gradient of `outputs`."""
    O = outputs.columns
    weights = (
        builder.get_input("target_weights", O),
        builder.get_input("quantity_weights", quantity_count * O),
    )
    sums = builder.allocate_sums(1, O + quantity_count)
    builder.emit_call(_sum_residuals, outputs, builder.get_input("targets", O), *weights, sums)
    builder.begin_backward()
    grad_sums = builder.allocate_sums(1, sums.columns)
    loss_weights = builder.get_input("loss_weights", output_count, rows=0)
    builder.emit_call(_compute_loss, sums.stack_segments(), loss_weights, grad_sums, builder.get_loss())
    builder.emit_call(_compute_output_gradients, outputs, *weights, grad_sums)
    return outputs


@compile_kernel
def _apply_sinh(views: int) -> None:
    values = load_record(View, views, 0)
    coefficients = load_record(View, views, 1)
    slopes = load_record(View, views, 2)
    median = get_row(coefficients, 0)[0]
    unit = get_row(coefficients, 1)[0]
    limit = get_row(coefficients, 2)[0]
    for i in range(values.rows):
        z = get_row(values, i)[0]
        clamped = -limit if z < -limit else limit if z > limit else z
        exponential = np.exp(np.float64(clamped))
        slope = unit * (exponential + 1 / exponential) / 2
        get_row(values, i)[0] = median + unit * (exponential - 1 / exponential) / 2 + slope * (z - clamped)
        get_row(slopes, i)[0] = slope


@compile_kernel
def _sum_residuals(views: int) -> None:
    """Subtract the targets. Add to `sums` each column's weighted squares, then each quantity's error."""
    residuals = load_record(View, views, 0)
    targets = load_record(View, views, 1)
    weights = load_record(View, views, 2)
    quantity_weights = load_record(View, views, 3)
    sums = get_row(load_record(View, views, 4), 0)
    O = residuals.columns
    for o in range(O):
        total = np.float32(0)
        for i in range(residuals.rows):
            residual = get_row(residuals, i)[o] - get_row(targets, i)[o]
            get_row(residuals, i)[o] = residual
            total += residual * residual * (get_row(weights, i)[o] if weights.address else np.float32(1))
        sums[o] += total
        for q in range(quantity_weights.columns // O):
            total = np.float32(0)
            for i in range(residuals.rows):
                total += get_row(residuals, i)[o] * get_row(quantity_weights, i)[q * O + o]
            sums[O + q] += total


@compile_kernel
def _compute_loss(views: int) -> None:
    """Add the loss's derivatives by the sums to `grad_sums`. Each segment adds an equal share of the loss."""
    sums = load_record(View, views, 0)
    loss_weights = load_record(View, views, 1)
    grad_sums = get_row(load_record(View, views, 2), 0)
    O = loss_weights.rows
    loss = 0.0
    for output in range(loss_weights.columns):
        square = 1e-16
        for o in range(O):
            for segment in range(sums.rows):
                square += get_row(sums, segment)[o] * get_row(loss_weights, o)[output]
        loss += np.sqrt(square) / loss_weights.columns
        for o in range(O):
            grad_sums[o] += get_row(loss_weights, o)[output] / (2 * np.sqrt(square) * loss_weights.columns)
    for q in range(O, sums.columns):
        error = 0.0
        for segment in range(sums.rows):
            error += get_row(sums, segment)[q]
        loss += abs(error)
        grad_sums[q] = int(error > 0) - int(error < 0)
    get_row(load_record(View, views, 3), 0)[0] += loss / sums.rows


@compile_kernel
def _compute_output_gradients(views: int) -> None:
    """Replace the residuals by their gradients."""
    residuals = load_record(View, views, 0)
    weights = load_record(View, views, 1)
    quantity_weights = load_record(View, views, 2)
    grad_sums = get_row(load_record(View, views, 3), 0)
    O = residuals.columns
    for o in range(O):
        for i in range(residuals.rows):
            weight = get_row(weights, i)[o] if weights.address else np.float32(1)
            get_row(residuals, i)[o] *= np.float32(2) * grad_sums[o] * weight
        for q in range(quantity_weights.columns // O):
            for i in range(residuals.rows):
                get_row(residuals, i)[o] += grad_sums[O + q] * get_row(quantity_weights, i)[q * O + o]
