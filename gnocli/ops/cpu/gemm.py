"""The register-blocked small matrix product (GEMM) that every CPU kernel is built from.

The product is compiled once for each dtype. Kernels call it as an external symbol, since optimising a copy in
each kernel takes as long as compiling the kernel itself.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from gnocli.ops.cpu import numba_internals as codegen
from gnocli.ops.cpu.simd import (
    HAS_AVX512,
    INT32,
    REGISTER_COUNT,
    Vector,
    emit_call,
    emit_load,
    emit_splat,
    emit_store,
)
from gnocli.runtime.jit import compile_kernel

# For each width of a block of C, in vectors, the block heights in the order they are applied.
_HEIGHTS_BY_WIDTH = (
    {4: (6, 4, 1), 3: (8, 4, 1), 2: (8, 4, 3, 1), 1: (8, 4, 3, 2, 1)}
    if REGISTER_COUNT == 32
    else {2: (6, 5, 4, 3, 2, 1), 1: (8, 4, 1)}
)
# The same, keyed by (width, whether the last vector is masked). Masks have no cost only with AVX-512.
_BLOCK_HEIGHTS = {
    (width, True): heights if HAS_AVX512 else (4, 1) for width, heights in _HEIGHTS_BY_WIDTH.items()
}
_BLOCK_HEIGHTS |= {(width, False): heights for width, heights in _HEIGHTS_BY_WIDTH.items() if not HAS_AVX512}
_PANEL_DEPTH = 128  # rows of B that remain in the L1 cache while all rows of A are processed


@intrinsic
def gemm(_: Any, shape: Any, a: Any, b: Any, c: Any, accumulate: Any) -> Any:
    """Compute C = A B, or C += A B if `accumulate`, for `shape` (m, n, k), A [m, k] and B [k, n].

        a = (pointer, row stride, column stride[, rows])    row i of A is stored as row rows[i]
        b = (pointer, row stride[, rows])                   likewise
        c = (pointer, row stride)

    `rows`, a pointer to int32, gathers a node's neighbours without copying them.
    """
    dtype = c[0].dtype

    def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        null = context.get_constant_null(types.CPointer(types.int32))
        shape, a, b, c = (codegen.unpack_tuple(builder, argument) for argument in arguments[:4])
        values = [*shape, *[*a, null][:4], *[*b, null][:3], *c, arguments[4]]
        export_symbol = partial(_export_gemm, dtype.name)
        export_symbol()
        codegen.register_load_hook(context, export_symbol)
        emit_call(builder, f"gno_gemm_{dtype.name}", ir.VoidType(), *values)

    return types.void(shape, a, b, c, types.boolean), emit_code


def _export_gemm(dtype_name: str) -> None:
    """Compile the product or load it from the cache, and make its symbol known to the JIT linker."""
    binding.add_symbol(f"gno_gemm_{dtype_name}", _get_gemm_address(np.empty(0, dtype_name)))


@compile_kernel
def _get_gemm_address(like: np.ndarray) -> int:
    return _emit_gemm_address(like)


@intrinsic
def _emit_gemm_address(_: Any, like: Any) -> Any:
    def emit_code(context: Any, builder: Any, *_: Any) -> Any:
        index_type = context.get_value_type(types.intp)
        return builder.ptrtoint(_define_gemm(builder.module, Vector(like.dtype), index_type), index_type)

    return types.intp(like), emit_code


def _define_gemm(module: Any, vector: Vector, index_type: Any) -> Any:
    matrix = [vector.llvm.element.as_pointer(), index_type]
    indices = INT32.as_pointer()
    parameters = [*[index_type] * 3, *matrix, index_type, indices, *matrix, indices, *matrix, ir.IntType(1)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "multiply_matrices")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    (
        m,
        n,
        k,
        a,
        a_row_stride,
        a_column_stride,
        a_rows,
        b,
        b_row_stride,
        b_rows,
        c,
        c_row_stride,
        accumulate,
    ) = function.args
    row_indices = codegen.create_constant_array(INT32, list(range(_PANEL_DEPTH)))
    identity_rows = builder.bitcast(
        codegen.global_constant(module, "gno_identity_rows", row_indices), b_rows.type
    )

    def emit_minimum(left: Any, right: Any) -> Any:
        return builder.select(builder.icmp_signed("<", left, right), left, right)

    def emit_offset(pointer: Any, count: Any, stride: Any) -> Any:
        return builder.gep(pointer, [builder.mul(count, stride)])

    def emit_row_lookup(rows: Any, row: Any) -> Any:
        return builder.sext(builder.load(builder.gep(rows, [row])), index_type)

    def emit_block(first_row: Any, height: int, width: int, is_masked: bool) -> None:
        """Emit `height` rows of C from `first_row`, `width` vectors wide, summed over `depth` rows of B."""
        offsets = [index_type(index * vector.lanes) for index in range(width)]
        counts = [None] * (width - 1) + [builder.sub(column_count, offsets[-1]) if is_masked else None]
        rows = [builder.add(first_row, index_type(index)) for index in range(height)]
        targets = [
            [builder.gep(emit_offset(c_panel, row, c_row_stride), [offset]) for offset in offsets]
            for row in rows
        ]
        accumulators = [
            [codegen.alloca_once_value(builder, vector.llvm(None)) for _ in offsets] for _ in rows
        ]
        source_rows = [codegen.alloca_once_value(builder, row) for row in rows]
        with builder.if_then(codegen.is_not_null(builder, a_rows)):
            for source_row, row in zip(source_rows, rows, strict=True):
                builder.store(emit_row_lookup(a_rows, row), source_row)
        sources = [emit_offset(a_panel, builder.load(source_row), a_row_stride) for source_row in source_rows]
        elements = [
            element
            for row_accumulators, row_targets in zip(accumulators, targets, strict=True)
            for element in zip(row_accumulators, row_targets, counts, strict=True)
        ]
        with codegen.for_range(builder, depth) as loop:
            b_row = emit_offset(b_panel, emit_row_lookup(b_panel_rows, loop.index), b_row_stride)
            b_vectors = [
                emit_load(builder, vector, builder.gep(b_row, [offset]), count)
                for offset, count in zip(offsets, counts, strict=True)
            ]
            name = f"llvm.fmuladd.{vector.suffix}"
            for source, row_accumulators in zip(sources, accumulators, strict=True):
                a_value = builder.load(emit_offset(source, loop.index, a_column_stride))
                a_vector = emit_splat(builder, a_value, vector.lanes)
                for accumulator, b_vector in zip(row_accumulators, b_vectors, strict=True):
                    result = emit_call(
                        builder, name, vector.llvm, a_vector, b_vector, builder.load(accumulator)
                    )
                    builder.store(result, accumulator)
            latch = builder.basic_block
        if REGISTER_COUNT < 32:  # unrolled, LLVM loads two rows of B at once and spills the accumulators
            codegen.disable_unrolling(latch.terminator)
        with builder.if_then(is_accumulating):  # last, so that a long running sum is rounded once per panel
            for accumulator, target, count in elements:
                previous = emit_load(builder, vector, target, count)
                builder.store(builder.fadd(builder.load(accumulator), previous), accumulator)
        for accumulator, target, count in elements:
            emit_store(builder, vector, target, builder.load(accumulator), count)

    is_gathered = codegen.is_not_null(builder, b_rows)
    panel_width = index_type(max(_BLOCK_HEIGHTS)[0] * vector.lanes)
    k_end = builder.select(codegen.is_null(builder, k), index_type(1), k)  # k = 0 must still write zeros
    with codegen.for_range_slice(builder, index_type(0), k_end, index_type(_PANEL_DEPTH)) as (k_start, _):
        depth = emit_minimum(index_type(_PANEL_DEPTH), builder.sub(k, k_start))
        is_accumulating = builder.or_(accumulate, codegen.is_not_null(builder, k_start))
        a_panel = emit_offset(a, k_start, a_column_stride)
        b_panel_rows = builder.select(is_gathered, builder.gep(b_rows, [k_start]), identity_rows)
        b_start = builder.select(is_gathered, b, emit_offset(b, k_start, b_row_stride))
        with codegen.for_range_slice(builder, index_type(0), n, panel_width) as (column, _):
            column_count = emit_minimum(panel_width, builder.sub(n, column))
            b_panel = builder.gep(b_start, [column])
            c_panel = builder.gep(c, [column])
            vector_count = builder.udiv(
                builder.add(column_count, index_type(vector.lanes - 1)), index_type(vector.lanes)
            )
            for (width, is_masked), heights in _BLOCK_HEIGHTS.items():
                is_selected = builder.icmp_signed("==", vector_count, index_type(width))
                if not HAS_AVX512:
                    comparison = "!=" if is_masked else "=="
                    mask_matches = builder.icmp_signed(
                        comparison, column_count, index_type(width * vector.lanes)
                    )
                    is_selected = builder.and_(is_selected, mask_matches)
                with builder.if_then(is_selected):
                    start = index_type(0)
                    for height in heights:
                        stop = builder.sub(m, builder.urem(builder.sub(m, start), index_type(height)))
                        with codegen.for_range_slice(builder, start, stop, index_type(height)) as (
                            first_row,
                            _,
                        ):
                            emit_block(first_row, height, width, is_masked)
                        start = stop
    builder.ret_void()
    return function
