from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli.graphs import Graph
from gnocli.nn.edge_kernel import EdgeKernel
from gnocli.nn.regions import Ball
from gnocli.nn.variables import NodeVariables
from gnocli.ops.cpu.gelu import BUFFER_PADDING, apply_gelu
from gnocli.ops.cpu.simd import get_pointer
from gnocli.runtime.jit import compile_kernel

pytestmark = pytest.mark.usefixtures("three_threads_and_poisoned_outputs")
SIZES = st.sampled_from([1, 3, 16, 19, 70])


@compile_kernel
def run_gelu(values, slopes):
    apply_gelu(len(values) - BUFFER_PADDING, get_pointer(values, 0), get_pointer(slopes, 0), True)


def test_gelu_and_its_slope_have_float32_accuracy():
    x = torch.cat([torch.linspace(-9, 9, 100_001), torch.tensor([-1e30, 1e30, torch.nan])])
    values = np.pad(x.numpy(), (0, BUFFER_PADDING))
    slopes = np.empty_like(values)
    run_gelu(values, slopes)
    x = x.double().requires_grad_()
    expected = torch.nn.functional.gelu(x)
    (expected_slopes,) = torch.autograd.grad(expected.sum(), x)
    np.testing.assert_allclose(values[: len(x)], expected.detach(), rtol=1.2e-7, atol=1.2e-7)
    np.testing.assert_allclose(slopes[: len(x)], expected_slopes, rtol=0, atol=4e-7)


def compute_derivatives(kernel, ball, tensors, times_v, order):
    dtype = kernel.first.weight.dtype
    inputs = [tensor.to(dtype).detach().requires_grad_() for tensor in tensors]
    out = kernel(
        ball, NodeVariables(*inputs[:2]), NodeVariables(*inputs[2:4]), inputs[4] if times_v else None
    )
    inputs += kernel.parameters()
    results = [out]
    for remaining in reversed(range(order)):
        loss = sum(result.square().sum() for result in results)
        results = torch.autograd.grad(loss, inputs, create_graph=remaining > 0, materialize_grads=True)
    return [out, *results]


@given(
    node_counts=st.tuples(SIZES, SIZES),
    edge_count=st.sampled_from([0, 1, 40, 700]),
    widths=st.tuples(st.sampled_from([1, 3, 16, 19]), SIZES),
    depth=st.integers(1, 3),
    case_count=st.sampled_from([1, 3]),
    variables=st.integers(2, 4),
    form=st.sampled_from(["diagonal", "full", "without v"]),
    is_weighted=st.booleans(),
    order=st.sampled_from([1, 1, 2]),
)
def test_fused_derivatives_equal_plain_torch_in_float64(
    node_counts, edge_count, widths, depth, case_count, variables, form, is_weighted, order
):
    torch.manual_seed(edge_count)
    N, M = node_counts
    C, H = widths
    weights = torch.rand(edge_count) if is_weighted else None
    graph = Graph.from_edges(
        torch.randint(M, (edge_count,)), torch.randint(N, (edge_count,)), N, None, weights, M
    )
    ball = Ball.from_graph(graph, "mean")
    shapes = (N, 1, 3), (N, case_count, 2), (M, 1, 3), (M, case_count, 2), (M, case_count, C)
    arguments = (ball, [torch.randn(shape) for shape in shapes], form != "without v", order)
    kernel = EdgeKernel(C, 3, 2, variables, H, depth, form == "full")
    actual_tensors = compute_derivatives(kernel, *arguments)
    expected_tensors = compute_derivatives(deepcopy(kernel).double(), *arguments)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        tolerance = 10 ** (order - 6) * (1 + expected.abs().max().item())
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)
