"""A SIMD register of floats as a Numba type.

LLVM's loop vectoriser is slow on rows of 8 to 128 values, and keeps no block of accumulators in registers.
Kernels therefore use explicit vectors, and raw pointers instead of slices, which are reference-counted.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gnocli.ops.cpu import numba_internals as codegen
from gnocli.runtime.jit import compile_subroutine

_CPU_FEATURES = codegen.get_cpu_features()
HAS_AVX512 = "+avx512f" in _CPU_FEATURES
VECTOR_BYTES = 64 if HAS_AVX512 else 32 if "+avx" in _CPU_FEATURES else 16
REGISTER_COUNT = 32 if HAS_AVX512 or "+neon" in _CPU_FEATURES else 16
INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(
        codegen.get_or_insert_function(builder.module, function_type, name), arguments, **flags
    )


def emit_splat(builder: Any, value: Any, lane_count: int) -> Any:
    zero_vector = ir.VectorType(value.type, lane_count)(None)
    first_lane = builder.insert_element(zero_vector, value, INT32(0))
    return builder.shuffle_vector(first_lane, zero_vector, ir.VectorType(INT32, lane_count)(None))


def emit_load(builder: Any, vector: Vector, pointer: Any, count: Any = None) -> Any:
    """Emit a load of a full vector or, with `count`, of `count` values followed by zeros."""
    pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
    if count is None:
        return builder.load(pointer, align=4)
    result = codegen.alloca_once(builder, vector.llvm)

    def emit_masked(mask: Any) -> None:
        name = f"llvm.masked.load.{vector.suffix}.p0"
        builder.store(
            emit_call(builder, name, vector.llvm, pointer, INT32(4), mask, vector.llvm(None)), result
        )

    _emit_memory_access(
        builder,
        vector,
        count,
        emit_masked,
        lambda: builder.store(builder.load(pointer, align=4), result),
    )
    return builder.load(result)


def emit_store(builder: Any, vector: Vector, pointer: Any, value: Any, count: Any = None) -> None:
    pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
    if count is None:
        builder.store(value, pointer, align=4)
        return

    def emit_masked(mask: Any) -> None:
        emit_call(
            builder, f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), value, pointer, INT32(4), mask
        )

    _emit_memory_access(builder, vector, count, emit_masked, lambda: builder.store(value, pointer, align=4))


def _emit_mask(builder: Any, vector: Vector, count: Any) -> Any:
    lane_indices = ir.VectorType(INT32, vector.lanes)([INT32(lane) for lane in range(vector.lanes)])
    return builder.icmp_signed(
        "<", lane_indices, emit_splat(builder, builder.trunc(count, INT32), vector.lanes)
    )


def _emit_memory_access(
    builder: Any, vector: Vector, count: Any, emit_masked: Callable, emit_unmasked: Callable
) -> None:
    if HAS_AVX512:  # masks have no cost here; on other CPUs they are slow, so full vectors bypass them
        emit_masked(_emit_mask(builder, vector, count))
        return
    with builder.if_else(builder.icmp_signed("<", count, count.type(vector.lanes))) as (then, otherwise):
        with then:
            emit_masked(_emit_mask(builder, vector, count))
        with otherwise:
            emit_unmasked()


@intrinsic
def get_pointer(_: Any, memory: Any, offset: Any) -> Any:
    """Return a pointer to element `offset` of `memory`, a contiguous array or a pointer."""

    def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(memory, types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(memory.dtype)(memory, types.intp), emit_code


@intrinsic
def count_lanes(_: Any, memory: Any) -> Any:
    """Return the number of lanes of a vector with the dtype of `memory`, an array or a pointer."""
    count = Vector(memory.dtype).lanes
    return types.intp(memory), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load_vector(_: Any, pointer: Any, count: Any) -> Any:
    """Load min(`count`, lane count) values from `pointer`; the remaining lanes are zero."""
    vector = Vector(pointer.dtype)
    return vector(pointer, types.intp), lambda _, builder, __, values: emit_load(builder, vector, *values)


@intrinsic
def store_vector(_: Any, pointer: Any, count: Any, vector: Any) -> Any:
    """Store the first min(`count`, lane count) lanes of `vector` at `pointer`."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        emit_store(builder, vector, arguments[0], arguments[2], arguments[1])

    return types.void(pointer, types.intp, vector), emit_code


@intrinsic
def splat_scalar(_: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane, with the dtype of the array, pointer or vector `like`."""
    vector = Vector(like.dtype)
    return vector(like, like.dtype), lambda _, builder, __, values: emit_splat(
        builder, values[1], vector.lanes
    )


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.{vector.suffix}"
        scalar_type = vector.llvm.element
        return emit_call(builder, name, scalar_type, scalar_type(-0.0), arguments[0], fastmath=("reassoc",))

    return vector.dtype(vector), emit_code


def _define_unary(llvm_name: str) -> Any:
    @intrinsic
    def apply_operation(_: Any, vector: Any) -> Any:
        name = f"{llvm_name}.{vector.suffix}"
        return vector(vector), lambda _, builder, __, values: emit_call(builder, name, vector.llvm, values[0])

    return apply_operation


compute_sqrt = _define_unary("llvm.sqrt")
compute_absolute = _define_unary("llvm.fabs")


@intrinsic
def evaluate_polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Return Σ coefficients[k] x^k for a vector `x` and a tuple of scalars."""

    def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        *terms, result = (
            emit_splat(builder, context.cast(builder, value, coefficients.dtype, x.dtype), x.lanes)
            for value in codegen.unpack_tuple(builder, arguments[1])
        )
        for term in reversed(terms):
            result = emit_call(builder, f"llvm.fmuladd.{x.suffix}", x.llvm, result, arguments[0], term)
        return result

    return x(x, coefficients), emit_code


@intrinsic
def select_if_negative(_: Any, vector: Any, first: Any, second: Any) -> Any:
    """Return `first` in the lanes where `vector` is negative, and `second` elsewhere."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", arguments[0], vector.llvm(None)), *arguments[1:])

    return vector(vector, vector, vector), emit_code


def _emit_operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Convert each scalar among `arguments` to a vector of the signature's return type."""
    vector = signature.return_type
    return [
        value
        if value_type == vector
        else emit_splat(builder, context.cast(builder, value, value_type, vector.dtype), vector.lanes)
        for value, value_type in zip(arguments, signature.args, strict=True)
    ]


def _define_elementwise(emit_operation: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic with two vector operands, either of which may be a scalar."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_operation(builder, *_emit_operands(context, builder, signature, arguments))

    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        return (left if isinstance(left, Vector) else right)(left, right), emit_code

    return apply_operation


def _overload_arithmetic(python_operator: Callable, instruction: str) -> None:
    """Lower an operator directly. `numba.extending.overload` compiles a function for each pair of types."""

    @type_callable(python_operator)
    def create_typer(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: next((each for each in (left, right) if isinstance(each, Vector)), None)

    @lower_builtin(python_operator, Vector, Vector)
    @lower_builtin(python_operator, Vector, types.Number)
    @lower_builtin(python_operator, types.Number, Vector)
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _emit_operands(context, builder, signature, arguments)
        return getattr(builder, instruction)(*operands, flags=("contract",))


_overload_arithmetic(operator.add, "fadd")
_overload_arithmetic(operator.sub, "fsub")
_overload_arithmetic(operator.mul, "fmul")
_overload_arithmetic(operator.truediv, "fdiv")

# Both propagate a NaN in their first argument.
select_maximum = _define_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a)
)
select_minimum = _define_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a)
)
# The first argument where `gate` is not zero, and zero elsewhere.
mask_by_gate = _define_elementwise(
    lambda builder, a, gate: builder.select(
        builder.fcmp_unordered("!=", gate, gate.type(None)), a, a.type(None)
    )
)


@_define_elementwise
def scale_by_power_of_two(builder: Any, value: Any, rounded: Any) -> Any:
    """Return value 2^n in float32, where `rounded` is n + 1.5 * 2^23."""
    integer_type = ir.VectorType(INT32, value.type.count)
    exponent = builder.shl(
        builder.bitcast(rounded, integer_type), emit_splat(builder, INT32(23), integer_type.count)
    )
    return builder.bitcast(builder.add(builder.bitcast(value, integer_type), exponent), value.type)


@compile_subroutine
def compute_exp(x: Any) -> Any:
    """Return e^x for a float32 vector with values within ±80, to a relative error of 2e-7."""
    rounded = x * 1.4426950408889634 + 12582912.0  # adding 1.5 * 2^23 leaves round(x / ln 2) in the low bits
    # r = x - round(x / ln 2) ln 2, with ln 2 split into two terms
    r = x - (rounded - 12582912.0) * 0.693359375 + (rounded - 12582912.0) * 2.1219444005e-4
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return scale_by_power_of_two(series, rounded)


@compile_subroutine
def compute_dot(size: int, left: Any, right: Any) -> float:
    products = splat_scalar(left, 0)
    for k in range(0, size, count_lanes(left)):
        products = products + load_vector(get_pointer(left, k), size - k) * load_vector(
            get_pointer(right, k), size - k
        )
    return sum_lanes(products)


def _define_allocator(is_zeroed: bool) -> Any:
    """Return an intrinsic that allocates `size` elements of the dtype of `like`, aligned to a cache line."""

    @intrinsic
    def allocate_array(_: Any, like: Any, size: Any) -> Any:
        array_type = types.Array(like.dtype, 1, "C")

        def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return codegen.emit_allocation(context, builder, array_type, arguments[1], is_zeroed)

        return array_type(like, types.intp), emit_code

    return allocate_array


allocate_scratch = _define_allocator(is_zeroed=False)
allocate_zeros = _define_allocator(is_zeroed=True)
