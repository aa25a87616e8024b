"""The general instructions of a program. Each kernel reads a table of `View`s at the address `views`."""

import numpy as np

from gnocli.ops.cpu.gemm import gemm
from gnocli.ops.cpu.records import LANES, View, get_row, load_lanes, load_record, store_lanes
from gnocli.ops.cpu.simd import splat_scalar
from gnocli.runtime.jit import compile_kernel

_TILE_SIZE = 8  # of a transposition, so that both matrices are accessed in a few cache lines


@compile_kernel
def multiply_matrices(views: int) -> None:
    """target = left right, or target += left right. Only the strides of `left` are read, not its shape."""
    left = load_record(View, views, 0)
    right = load_record(View, views, 1)
    target = load_record(View, views, 2)
    accumulate = get_row(load_record(View, views, 3), 0)[0] != 0
    gemm(
        (target.rows, target.columns, right.rows),
        (get_row(left, 0), left.stride, left.column_stride),
        (get_row(right, 0), right.stride),
        (get_row(target, 0), target.stride),
        accumulate,
    )


@compile_kernel
def multiply_elements(views: int) -> None:
    """target = keep target + factor left right. With `keep` 0, `target` may be uninitialised."""
    left = load_record(View, views, 0)
    right = load_record(View, views, 1)
    target = load_record(View, views, 2)
    keep = get_row(load_record(View, views, 3), 0)[0]
    factor = get_row(load_record(View, views, 4), 0)[0]
    for i in range(target.rows):
        left_row = get_row(left, i)
        right_row = get_row(right, i)
        for c in range(0, target.columns, LANES):
            value = load_lanes(left, i, c) if left.column_stride else splat_scalar(left_row, left_row[0])
            other = load_lanes(right, i, c) if right.column_stride else splat_scalar(right_row, right_row[0])
            value = value * other * factor
            store_lanes(target, i, c, value + load_lanes(target, i, c) * keep if keep else value)


@compile_kernel
def divide_columns(views: int) -> None:
    """target[i, c] = source[i, c] / divisors[0, c]."""
    source = load_record(View, views, 0)
    divisors = load_record(View, views, 1)
    target = load_record(View, views, 2)
    for i in range(target.rows):
        for c in range(0, target.columns, LANES):
            store_lanes(target, i, c, load_lanes(source, i, c) / load_lanes(divisors, 0, c))


@compile_kernel
def copy_transposed(views: int) -> None:
    source = load_record(View, views, 0)
    target = load_record(View, views, 1)
    for first in range(0, source.rows, _TILE_SIZE):
        for c in range(source.columns):
            row = get_row(target, c)
            for i in range(first, min(first + _TILE_SIZE, source.rows)):
                row[i] = get_row(source, i)[c]


@compile_kernel
def evaluate_modes(views: int) -> None:
    """Write the cosines and the sines of `phases`, to an absolute error of 5e-7."""
    phases = load_record(View, views, 0)
    cosines = load_record(View, views, 1)
    sines = load_record(View, views, 2)
    for i in range(phases.rows):
        for c in range(0, phases.columns, LANES):
            phase = load_lanes(phases, i, c)
            turns = phase * (0.5 / np.pi) + 12582912.0 - 12582912.0  # adding 1.5 * 2^23 rounds to an integer
            h = (phase - turns * 6.28125 - turns * (2 * np.pi - 6.28125)) * 0.5  # within ±π / 2
            s = h * h
            sine = 1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * (1 / 39916800)))
            sine = h * (1 - s * (1 / 6 - s * sine))
            cosine = 1 / 720 - s * (1 / 40320 - s * (1 / 3628800 - s * (1 / 479001600)))
            cosine = 1 - s * (1 / 2 - s * (1 / 24 - s * cosine))
            store_lanes(cosines, i, c, cosine * cosine - sine * sine)
            store_lanes(sines, i, c, 2 * sine * cosine)
