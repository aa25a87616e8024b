"""SOAP's update, an Adam step in rotated bases, for a stack of matrices: in plain torch and as a CPU program.

`state` is (weights, first moment, second moment, left basis, its transpose, right basis, its transpose). The
moments are stored in the rotated coordinates, and an empty basis means the identity.
"""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gnocli.ops.cpu.program import Matrix, ProgramBuilder
from gnocli.ops.cpu.records import LANES, Space, View, get_row, load_lanes, load_record, store_lanes
from gnocli.ops.cpu.simd import compute_dot, compute_sqrt
from gnocli.ops.cpu.workspace import Program
from gnocli.runtime.jit import compile_kernel

StackShapes = Sequence[Sequence[int]]  # of a stack's `state`, then of its left and right covariances

# Adam's epsilon is an absolute term plus a fraction of the RMS of the matrix's gradient. Without the relative
# term, rounding errors in directions with no gradient so far would become full-size steps.
_ABSOLUTE_EPSILON = 1e-12
_RELATIVE_EPSILON = 1e-4


def compute_reference_direction(
    gradient: Tensor, state: tuple[Tensor, ...], rates: tuple[float, float]
) -> Tensor:
    """Update the moments, and return the flat direction. `rates` is (1 - beta1, 1 - beta2)."""
    _, first_moment, second_moment, left, left_transposed, right, right_transposed = state

    def rotate_matrices(left_factor: Tensor, matrices: Tensor, right_factor: Tensor) -> Tensor:
        matrices = left_factor @ matrices if left_factor.numel() else matrices
        return matrices @ right_factor if right_factor.numel() else matrices

    rotated = rotate_matrices(left_transposed, gradient.view_as(first_moment), right)
    first_moment.lerp_(rotated, rates[0])
    second_moment.lerp_(rotated.square(), rates[1])
    epsilon = _ABSOLUTE_EPSILON + _RELATIVE_EPSILON * rotated.square().mean((1, 2), keepdim=True).sqrt()
    direction = first_moment / (torch.sqrt(second_moment) + epsilon)
    return rotate_matrices(left, direction, right_transposed).flatten()


def build_update_program(stacks: Sequence[StackShapes], covariance_decay: float | None) -> Program:
    """Return a program with a job for each matrix, which sums its gradients and updates its state in place.

    The input "gradients" has a row for each partial sum. The parameters are the flat running average, the
    rates (step size, 1 - beta1, 1 - beta2, the average's rate), and then the tensors of `stacks`. The
    covariances and the average are updated only with a `covariance_decay`.
    """
    size = sum(math.prod(stack[0]) for stack in stacks)
    builder = ProgramBuilder((), [(size,), (4,), *(shape for stack in stacks for shape in stack)])
    average, rates, *tensors = builder.parameters
    gradients = builder.get_input("gradients", size, rows=0)
    remaining = iter(tensors)
    jobs = []
    start = 0
    for stack in stacks:
        count, rows, columns = stack[0]
        job_count = 1 if rows * columns == 1 else count  # scalars are the rows of one job's matrix
        parts = [tensor.split_rows(job_count) for tensor in islice(remaining, len(stack))]
        for state in zip(*parts, strict=True):
            span = start, start + state[0].rows * columns
            start = span[1]
            jobs.append(
                (gradients.slice_columns(*span), average.slice_columns(*span), state, count // job_count)
            )
    for job in sorted(jobs, key=lambda job: -job[0].columns * (1 + job[2][3].rows + job[2][5].rows)):
        builder.begin_job()
        _emit_update(builder, *job, rates, covariance_decay)
    return builder.assemble_program()


def _emit_update(
    builder: ProgramBuilder,
    gradients: Matrix,
    average: Matrix,
    state: Sequence[Matrix],
    matrix_count: int,
    rates: Matrix,
    covariance_decay: float | None,
) -> None:
    weights, first_moment, second_moment, left, left_transposed, right, right_transposed, *covariances = state

    def allocate_like_weights() -> Matrix:
        return builder.allocate_dense(weights.rows, weights.columns, Space.SCRATCH)

    def rotate_matrix(left_factor: Matrix, matrix: Matrix, right_factor: Matrix) -> Matrix:
        if left_factor.rows:
            matrix = builder.emit_product(left_factor, matrix, allocate_like_weights())
        if right_factor.rows:
            matrix = builder.emit_product(matrix, right_factor, allocate_like_weights())
        return matrix

    gradient = allocate_like_weights()
    builder.emit_product(1, gradients, gradient.view_as_row())
    direction = allocate_like_weights()
    operands = rotate_matrix(left_transposed, gradient, right), first_moment, second_moment, direction
    row_size = average.columns // matrix_count
    builder.emit_call(
        _update_moments, *(each.view_as_matrix(matrix_count, row_size) for each in operands), rates
    )
    step_size, _, _, average_rate = (rate.broadcast_columns() for rate in rates.split_columns(4))
    change = rotate_matrix(left, direction, right_transposed)
    builder.emit_elementwise(change.view_as_row(), step_size, weights.view_as_row(), keep=1, factor=-1)
    if covariance_decay is None:
        return
    builder.emit_elementwise(average, average_rate, average, keep=1, factor=-1)
    builder.emit_elementwise(weights.view_as_row(), average_rate, average, keep=1)
    if left.rows or right.rows:
        transposed = builder.allocate_matrix(weights.columns, weights.rows, Space.SCRATCH)
        sides = gradient, builder.emit_copy(gradient.T, transposed)
        for covariance, factors in zip(covariances, (sides, sides[::-1]), strict=True):
            if covariance.rows:
                builder.emit_elementwise(covariance, covariance_decay, covariance)
                builder.emit_product(*factors, covariance, accumulate=True)


@compile_kernel
def _update_moments(views: int) -> None:
    """Take Adam's step for the flattened matrix in each row, and write its direction."""
    gradients = load_record(View, views, 0)
    first_moments = load_record(View, views, 1)
    second_moments = load_record(View, views, 2)
    directions = load_record(View, views, 3)
    rates = get_row(load_record(View, views, 4), 0)
    size = gradients.columns
    for i in range(gradients.rows):
        gradient_rms = np.sqrt(compute_dot(size, get_row(gradients, i), get_row(gradients, i)) / size)
        epsilon = np.float32(_ABSOLUTE_EPSILON + _RELATIVE_EPSILON * gradient_rms)
        for k in range(0, size, LANES):
            value = load_lanes(gradients, i, k)
            first = load_lanes(first_moments, i, k)
            second = load_lanes(second_moments, i, k)
            first = first + (value - first) * rates[1]
            second = second + (value * value - second) * rates[2]
            store_lanes(first_moments, i, k, first)
            store_lanes(second_moments, i, k, second)
            store_lanes(directions, i, k, first / (compute_sqrt(second) + epsilon))
