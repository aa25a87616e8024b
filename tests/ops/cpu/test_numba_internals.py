import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding, ir

from gnocli.ops.cpu import numba_internals as codegen
from gnocli.ops.cpu.simd import allocate_scratch, allocate_zeros
from gnocli.runtime.jit import compile_kernel


def test_cpu_features_follow_numba_configuration(monkeypatch):
    monkeypatch.setattr(codegen.config, "CPU_FEATURES", "+sse2,-avx")
    assert codegen.get_cpu_features() == ["+sse2", "-avx"]


def test_disable_unrolling_emits_self_referential_loop_metadata():
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)]), "loop")
    builder = ir.IRBuilder(function.append_basic_block())
    with codegen.for_range(builder, function.args[0]):
        latch = builder.basic_block
    codegen.disable_unrolling(latch.terminator)
    builder.ret_void()
    parsed_module = binding.parse_assembly(str(module))
    parsed_module.verify()
    assert "!llvm.loop !0" in str(parsed_module)
    assert "!0 = distinct !{!0, !1}" in str(parsed_module)
    assert '!1 = !{!"llvm.loop.unroll.disable"}' in str(parsed_module)


@compile_kernel
def allocate_arrays(like, size):
    return allocate_scratch(like, size), allocate_zeros(like, size)


@pytest.mark.parametrize("size", [0, 1, 1001])
def test_allocations_are_aligned_to_a_cache_line(size):
    for array in (arrays := allocate_arrays(np.empty((1, 1)), size)):
        assert (array.shape, array.dtype, array.ctypes.data % 64) == ((size,), np.float64, 0)
    assert not arrays[1].any()


def test_cached_kernel_links_the_shared_gemm_in_a_new_process(tmp_path):
    (tmp_path / "product.py").write_text(
        """
import numpy as np
from gnocli.ops.cpu.gemm import gemm
from gnocli.ops.cpu.simd import get_pointer
from gnocli.runtime.jit import compile_kernel, compile_subroutine

@compile_subroutine
def square_element(a, c):
    gemm((1, 1, 1), (a, 1, 1), (a, 1), (c, 1), False)

@compile_kernel
def square_first(x):
    square_element(get_pointer(x, 0), get_pointer(x, 1))

x = np.array([3, 0], np.float32)
square_first(x)
print(x[1], len(square_first.stats.cache_hits))
"""
    )
    outputs = [
        subprocess.check_output([sys.executable, tmp_path / "product.py"], text=True) for _ in range(2)
    ]
    assert outputs == ["9.0 0\n", "9.0 1\n"]
