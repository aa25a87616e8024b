"""The only module that uses Numba's and llvmlite's internals. pyproject.toml bounds their versions for it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import config
from numba.core.cgutils import (
    alloca_once,
    alloca_once_value,
    create_constant_array,
    for_range,
    for_range_slice,
    get_or_insert_function,
    global_constant,
    is_not_null,
    is_null,
    memset,
    unpack_tuple,
)

__all__ = [
    "alloca_once",
    "alloca_once_value",
    "create_constant_array",
    "disable_unrolling",
    "emit_allocation",
    "emit_kernel_call",
    "for_range",
    "for_range_slice",
    "get_cpu_features",
    "get_kernel_address",
    "get_or_insert_function",
    "global_constant",
    "is_not_null",
    "is_null",
    "register_load_hook",
    "unpack_tuple",
]


def get_cpu_features() -> list[str]:
    """Return the LLVM features that Numba compiles for, such as "+avx512f"."""
    return (config.CPU_FEATURES or binding.get_host_cpu_features().flatten()).split(",")


def disable_unrolling(branch: Any) -> None:
    """Attach metadata that disables unrolling to `branch`, the back edge of a loop."""
    module = branch.module
    loop = module.add_metadata([module.add_metadata(["llvm.loop.unroll.disable"])])
    loop.operands = (loop, loop.operands[-1])  # LLVM requires a self-reference as the first operand
    branch.set_metadata("llvm.loop", loop)


def register_load_hook(context: Any, hook: Callable[[], None]) -> None:
    """Have Numba call `hook` before it loads the current function, or a caller of it, from its cache."""
    context.active_code_library._reload_init.add(hook)


def emit_allocation(context: Any, builder: Any, array_type: Any, size: Any, is_zeroed: bool) -> Any:
    """Emit a new 1D array of `size` elements, aligned to a cache line."""
    array = context.make_array(array_type)(context, builder)
    item_size = size.type(array_type.dtype.bitwidth // 8)
    byte_count = builder.mul(size, item_size)
    memory = context.nrt.meminfo_alloc_aligned(builder, byte_count, 64)
    data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
    if is_zeroed:
        memset(builder, data, byte_count, 0)
    context.populate_array(
        array, data=data, shape=[size], strides=[item_size], itemsize=item_size, meminfo=memory
    )
    return array._getvalue()


@cache
def get_kernel_address(kernel: Any) -> int:
    """Return the address of the machine code of `kernel`, which takes one int64 and returns None."""
    kernel.compile((types.int64,))
    result = kernel.overloads[types.int64,]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def emit_kernel_call(context: Any, builder: Any, address: Any, argument: Any) -> Any:
    """Emit a call to an address from `get_kernel_address`. The result is whether it raised no exception."""
    signature = types.none, [types.int64]
    kernel = builder.inttoptr(address, context.call_conv.get_function_type(*signature).as_pointer())
    status, _ = context.call_conv.call_function(builder, kernel, *signature, [argument])
    return status.is_ok
