"""The graph integral of integral_kernels.py as instructions on a segment."""

from typing import Any

import numpy as np
from numba import carray

from gnocli.ops.cpu.integral_kernels import compute_integral, compute_integral_gradients
from gnocli.ops.cpu.records import View, cast_address, get_row, load_record
from gnocli.runtime.jit import compile_kernel, compile_subroutine


@compile_subroutine
def _load_vector(views: int, index: int, dtype: Any) -> np.ndarray:
    view = load_record(View, views, index)
    return carray(cast_address(view.address, dtype), view.rows)


@compile_subroutine
def _load_matrix(views: int, index: int, first_row: int) -> np.ndarray:
    """Return the contiguous array of which the view is the part from `first_row` on."""
    view = load_record(View, views, index)
    return carray(get_row(view, -first_row), (first_row + view.rows, view.columns))


@compile_subroutine
def _load_stack(views: int, index: int, count: int) -> np.ndarray:
    view = load_record(View, views, index)
    return carray(get_row(view, 0), (count, view.rows // count, view.columns))


@compile_subroutine
def _copy_values(source: np.ndarray, target: View) -> None:
    for index in range(len(source)):
        get_row(target, 0)[index] = source[index]


@compile_kernel
def integrate_segment(views: int) -> None:
    x = load_record(View, views, 4)
    start = x.input_row
    hidden = _load_matrix(views, 5, 0)
    compute_integral(
        start,
        start + x.rows,
        _load_vector(views, 0, np.int64),
        _load_vector(views, 1, np.int32),
        _load_matrix(views, 2, 0),
        _load_vector(views, 3, np.float32),
        _load_matrix(views, 4, start),
        hidden,
        _load_stack(views, 6, hidden.shape[1] + 1),
        _load_matrix(views, 7, start),
    )


@compile_kernel
def integrate_segment_backward(views: int) -> None:
    x = load_record(View, views, 5)
    start = x.input_row
    hidden = _load_matrix(views, 6, 0)
    grad_hidden, grad_mixing = compute_integral_gradients(
        start,
        start + x.rows,
        _load_vector(views, 0, np.int64),
        _load_vector(views, 1, np.int32),
        _load_vector(views, 2, np.int32),
        _load_matrix(views, 3, 0),
        _load_vector(views, 4, np.float32),
        _load_matrix(views, 5, start),
        hidden,
        _load_stack(views, 7, hidden.shape[1] + 1),
        _load_stack(views, 8, x.columns),
        _load_matrix(views, 9, start),
        _load_matrix(views, 10, start),
    )
    _copy_values(grad_hidden, load_record(View, views, 11))
    _copy_values(grad_mixing, load_record(View, views, 12))
