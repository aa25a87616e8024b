from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from gnocli.errors import InputError
from gnocli.graphs import Graph
from gnocli.ops import aggregate_messages, compute_kernel_integral, reference, sum_neighbours
from gnocli.ops.cpu import integrals as cpu
from gnocli.ops.cpu.unit_folding import find_unit_folding

pytestmark = pytest.mark.usefixtures("three_threads_and_poisoned_outputs")
SIZES = st.sampled_from([1, 2, 3, 7, 16, 17, 33, 50, 70, 130])


def make_random_graph(receiver_count, sender_count, edge_count, d=2, is_weighted=True, dtype=torch.float64):
    torch.manual_seed(edge_count)
    return Graph.from_edges(
        torch.randint(sender_count, (edge_count,)),
        torch.randint(receiver_count, (edge_count,)),
        receiver_count,
        torch.randn(edge_count, d, dtype=dtype),
        torch.randn(edge_count, dtype=dtype) if is_weighted else None,
        num_senders=sender_count,
    )


def integrate_per_edge(graph, x, hidden, mixing):
    phi = (graph.edge_features @ hidden[:-1] + hidden[-1]).relu()
    messages = torch.einsum("ec,eco->eo", x[graph.senders], torch.tensordot(phi, mixing[:-1], 1) + mixing[-1])
    if graph.weights is not None:
        messages = messages * graph.weights[:, None]
    return x.new_zeros(graph.num_nodes, mixing.shape[2]).index_add(0, graph.receivers, messages)


def assert_close(actual, expected):
    scale = 1 + (expected.abs().max().item() if expected.numel() else 0)
    torch.testing.assert_close(actual, expected, rtol=0, atol=scale * 100 * torch.finfo(actual.dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(SIZES, SIZES, st.sampled_from([0, 1, 40, 400]), SIZES, SIZES)
def test_sparse_kernels_equal_the_reference(dtype, receiver_count, sender_count, edge_count, H, C):
    adjacency = make_random_graph(receiver_count, sender_count, edge_count).adjacency
    phi, x, g = (
        torch.randn(shape, dtype=dtype)
        for shape in ((edge_count, H), (sender_count, C), (receiver_count, H, C))
    )
    assert_close(cpu.aggregate_messages(adjacency, phi, x), reference.aggregate_messages(adjacency, phi, x))
    assert_close(
        cpu.aggregate_transposed(adjacency, phi, g), reference.aggregate_transposed(adjacency, phi, g)
    )
    assert_close(cpu.compute_edge_products(adjacency, x, g), reference.compute_edge_products(adjacency, x, g))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(
    SIZES,
    SIZES,
    st.sampled_from([0, 1, 40, 400]),
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from([1, 3, 20]),
    st.booleans(),
)
def test_fused_integral_equals_explicit_edge_matrices(
    dtype, receiver_count, sender_count, edge_count, H, C, O, d, is_weighted
):
    graph = make_random_graph(receiver_count, sender_count, edge_count, d, is_weighted, dtype)
    shapes = (sender_count, C), (d + 1, H), (H + 1, C, O)
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    actual = compute_kernel_integral(graph, *inputs)
    expected = integrate_per_edge(graph, *inputs)
    assert_close(actual, expected)
    output_grad = torch.randn_like(expected)
    for gradients in zip(
        *(torch.autograd.grad(out, inputs, output_grad) for out in (actual, expected)), strict=True
    ):
        assert_close(*gradients)


@given(SIZES, st.sampled_from([1, 2, 5]), st.sampled_from([-10, 0, 10]), st.booleans())
def test_folded_units_equal_explicit_edge_matrices(H, d, bias_shift, is_weighted):
    graph = make_random_graph(20, 30, 400, d, is_weighted, torch.float32)
    graph.edge_features[:, 0] *= 1e-4  # its gradient must not be lost among the other features'
    graph.edge_features[-1, -1] = 8  # the largest norm is not among the first edges
    hidden = torch.cat([torch.randn(d, H + 9) / 8, 2 * torch.randn(1, H + 9) + bias_shift])
    hidden[-1, :6] += 20 * torch.tensor([1, -1] * 3)
    inputs = [each.requires_grad_() for each in (torch.randn(30, 5), hidden, torch.randn(H + 10, 5, 3))]
    assert find_unit_folding(*(each.detach().numpy() for each in (graph.edge_features, *inputs[1:])))
    output_grad = torch.randn(20, 3)

    def compute_results(integrate):
        out = integrate(graph, *inputs)
        grad_x, grad_hidden, grad_mixing = torch.autograd.grad(out, inputs, output_grad)
        return out, grad_x, 1e4 * grad_hidden[0], grad_hidden, grad_mixing

    with mock.patch.object(cpu, "_MIN_FOLDING_COST", 0):
        for results in zip(*map(compute_results, (compute_kernel_integral, integrate_per_edge)), strict=True):
            assert_close(*results)


@pytest.mark.parametrize(
    ("feature", "is_folded"), [(0.9, True), (1.1, False), (np.nan, False), (np.inf, False)]
)
def test_units_are_folded_only_if_no_edge_can_change_their_sign(feature, is_folded):
    features = np.zeros((1000, 1), np.float32)
    features[500] = feature
    hidden = np.array([[1, -1, 1], [1, 1, -1]], np.float32)
    assert (find_unit_folding(features, hidden, np.ones((4, 1, 1), np.float32)) is not None) == is_folded


@pytest.mark.parametrize("edges_require_grad", [False, True])
def test_second_derivatives_of_a_layer_applied_twice(edges_require_grad):
    graph = make_random_graph(4, 4, 9)
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 2), (3, 2), (3, 2, 2))
    ]
    edge_data = [tensor.requires_grad_(edges_require_grad) for tensor in (graph.edge_features, graph.weights)]

    def integrate_twice(x, hidden, mixing, features, weights):
        edge_graph = Graph(graph.adjacency, features, weights)
        return compute_kernel_integral(
            edge_graph, compute_kernel_integral(edge_graph, x, hidden, mixing), hidden, mixing
        )

    assert gradcheck(integrate_twice, [*inputs, *edge_data])
    assert gradgradcheck(integrate_twice, [*inputs, *edge_data])
    fused_gradients, composed_gradients = (
        torch.autograd.grad(integrate_twice(*inputs, *edge_data).sum(), inputs, create_graph=create_graph)
        for create_graph in (False, True)
    )
    torch.testing.assert_close(fused_gradients, composed_gradients)


def test_mismatched_shapes_raise_input_error():
    graph = make_random_graph(4, 5, 9)
    with pytest.raises(InputError, match=r"node features of shape \[5, channels\]"):
        sum_neighbours(graph.adjacency, torch.ones(4, 2))
    with pytest.raises(InputError, match="edge values"):
        aggregate_messages(graph.adjacency, torch.ones(8, 1), torch.ones(5, 2))
    with pytest.raises(InputError, match="expects 3 features per edge"):
        compute_kernel_integral(graph, torch.ones(5, 2), torch.ones(4, 1), torch.ones(2, 2, 2))


def test_edge_indices_beyond_float32_precision():
    edge_count = 2**24 + 3
    adjacency = Graph.from_edges(torch.tensor([0]), torch.tensor([0]), 2).adjacency
    senders = torch.zeros(edge_count, dtype=torch.int32)
    senders[-1] = 1
    adjacency = type(adjacency)(torch.tensor([0, edge_count - 1, edge_count]), senders, 2)
    assert sum_neighbours(adjacency, torch.tensor([[0.0], [5.0]])).tolist() == [[0.0], [5.0]]
