"""GELU and its derivative on float32 buffers, with an absolute error under 4e-7 max(1, |x|)."""

# With a = |x| and the normal distribution's tail q(a) = Φ(-a) and density φ:
#     gelu(x) = max(x, 0) - a q(a)        gelu'(-a) = 1 - gelu'(a) = q(a) - a φ(a)
# The polynomials are minimax fits on [0, _TAIL_LIMIT], weighted by their effect on these two values.

import numpy as np

from gnocli.ops.cpu.simd import (
    compute_absolute,
    count_lanes,
    evaluate_polynomial,
    get_pointer,
    load_vector,
    scale_by_power_of_two,
    select_if_negative,
    select_maximum,
    select_minimum,
    store_vector,
)
from gnocli.runtime.jit import compile_subroutine

Array = np.ndarray
BUFFER_PADDING = 16  # elements that may be overwritten after the end of a buffer
_TAIL_LIMIT = 5.75
_LOG2_TAIL = (
    *(-0.999999822, -1.15111496, -0.459120315, -0.052784651),
    *(0.00750824532, -0.000494691927, -3.24826473e-05, 6.11962613e-06),
)
_SLOPE_OVER_TAIL = (
    *(1.0000003, -0.797906474, -0.636370541, -0.110032959),
    *(0.0211288947, -0.00188960412, -8.85185824e-05, 2.50367034e-05),
)
_EXP2 = (1.00000007, 0.693146967, 0.240221196, 0.0555071328, 0.00967554668, 0.00132764872)  # on ±1/2
_ROUNDING_SHIFT = 12582912.0  # adding 1.5 * 2^23 leaves the nearest integer in the low bits


@compile_subroutine
def apply_gelu(size: int, values: Array, scratch: Array, with_slopes: bool) -> None:
    """Replace `size` values with their GELU and, if `with_slopes`, leave its derivative in `scratch`.

    In a single loop, the dependency chain is too long for the processor to overlap the iterations.
    """
    lane_count = count_lanes(values)
    for k in range(0, size, lane_count):
        a = select_minimum(compute_absolute(load_vector(get_pointer(values, k), lane_count)), _TAIL_LIMIT)
        store_vector(get_pointer(scratch, k), lane_count, evaluate_polynomial(a, _LOG2_TAIL))
    for k in range(0, size, lane_count):
        exponent = load_vector(get_pointer(scratch, k), lane_count)
        rounded = exponent + _ROUNDING_SHIFT
        mantissa = evaluate_polynomial(exponent - (rounded - _ROUNDING_SHIFT), _EXP2)
        store_vector(get_pointer(scratch, k), lane_count, scale_by_power_of_two(mantissa, rounded))
    for k in range(0, size, lane_count):
        x = load_vector(get_pointer(values, k), lane_count)
        a = select_minimum(compute_absolute(x), _TAIL_LIMIT)
        tail = load_vector(get_pointer(scratch, k), lane_count)
        store_vector(get_pointer(values, k), lane_count, select_maximum(x, 0) - a * tail)
        if with_slopes:
            slope = tail * evaluate_polynomial(a, _SLOPE_OVER_TAIL)
            store_vector(get_pointer(scratch, k), lane_count, select_if_negative(x, slope, 1 - slope))
