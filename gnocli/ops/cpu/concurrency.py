"""Atomic operations and calls by address, with which the interpreter's workers run outside Python."""

import ctypes
import os
import platform
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gnocli.ops.cpu import numba_internals as codegen
from gnocli.ops.cpu.records import INT64, emit_element_pointer
from gnocli.ops.cpu.simd import INT32, emit_call
from gnocli.runtime.jit import compile_kernel
from gnocli.runtime.threads import OpenMpCallback

_yield_thread = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else ctypes.CDLL("kernel32").SwitchToThread
)
YIELD_FUNCTION = ctypes.cast(_yield_thread, ctypes.c_void_p).value or 0
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _define_atomic(operation: str) -> Any:
    """Return an intrinsic (table, index, value) that updates an int64 and returns its previous value."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(builder, INT64, *arguments[:2])
        return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

    @intrinsic
    def update_atomic(_: Any, table: Any, index: Any, value: Any) -> Any:
        return types.int64(types.int64, types.int64, types.int64), emit_code

    return update_atomic


add_atomic = _define_atomic("add")
raise_atomic = _define_atomic("max")


@intrinsic
def load_atomic(_: Any, table: Any, index: Any) -> Any:
    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.load_atomic(emit_element_pointer(builder, INT64, *arguments), "acquire", 8)

    return types.int64(types.int64, types.int64), emit_code


@intrinsic
def yield_processor(_: Any, yield_function: Any) -> Any:
    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], ir.FunctionType(INT32, []).as_pointer()), [])

    return types.void(types.int64), emit_code


@intrinsic
def set_float_mode(_: Any, mode: Any) -> Any:
    """Set the thread's MXCSR register, and return its previous value. Other processors are left unchanged."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        slots = [codegen.alloca_once_value(builder, arguments[0]) for _ in range(2)]
        for name, slot in zip(("stmxcsr", "ldmxcsr") if _IS_X86 else (), slots, strict=False):
            pointer = builder.bitcast(slot, ir.IntType(8).as_pointer())
            emit_call(builder, f"llvm.x86.sse.{name}", ir.VoidType(), pointer)
        return builder.load(slots[0])

    return types.int32(types.int32), emit_code


@intrinsic
def call_kernel(_: Any, address: Any, argument: Any) -> Any:
    """Call the kernel at an address from `get_kernel_address`, and return whether it raised no exception."""

    def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return codegen.emit_kernel_call(context, builder, *arguments)

    return types.boolean(types.int64, types.int64), emit_code


@intrinsic
def _emit_thread_entry(_: Any) -> Any:
    def emit_code(context: Any, builder: Any, *_: Any) -> Any:
        function = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [INT64]), "enter_thread")
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        [table] = function.args
        kernel = inner.load(emit_element_pointer(inner, INT64, table, INT64(0)))
        codegen.emit_kernel_call(context, inner, kernel, table)
        inner.ret_void()
        return builder.ptrtoint(function, INT64)

    return types.int64(), emit_code


@cache
def get_thread_entry() -> Any:
    """Return the C function void f(int64_t *table) that calls the kernel at table[0] on it."""
    return OpenMpCallback(_get_thread_entry())


@compile_kernel
def _get_thread_entry() -> int:
    return _emit_thread_entry()
