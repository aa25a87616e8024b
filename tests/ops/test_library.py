"""The operators registered with torch.library, and torch.compile of the layers that call them."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from gnocli.graphs import Adjacency, Graph
from gnocli.nn import FTDLayer, GNOLayer
from gnocli.ops import library, reference
from gnocli.ops.library import unpack_adjacency

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]
# 4 receivers, 5 senders, 9 edges, 2 edge features, H = 3, C = 2, O = 6
INTEGRAL_SHAPES = [(9, 2), (9,), (5, 2), (3, 3), (4, 2, 6)]
OPERAND_SHAPES = {
    "aggregate_messages": [(9, 3), (5, 2)],
    "aggregate_transposed": [(9, 3), (4, 3, 2)],
    "compute_edge_products": [(5, 2), (4, 3, 2)],
    "integrate_kernel": INTEGRAL_SHAPES,
}


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_graph(receiver_count, sender_count, edge_count):
    senders = torch.randint(sender_count, (edge_count,))
    receivers = torch.randint(receiver_count, (edge_count,))
    features = torch.randn(edge_count, 2)
    return Graph.from_edges(
        senders, receivers, receiver_count, features, torch.rand(edge_count), sender_count
    )


def make_arguments(shapes, with_transpose=False, **options):
    adjacency = make_graph(4, 5, 9).to(options.get("device", "cpu")).adjacency
    if with_transpose:
        adjacency = replace(adjacency, stored_reverse=adjacency.reverse)
    return [*unpack_adjacency(adjacency), *(torch.randn(shape, **options) for shape in shapes)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPERAND_SHAPES)
def test_operators_pass_opcheck(name, device):
    arguments = make_arguments(OPERAND_SHAPES[name], with_transpose=True, device=device, requires_grad=True)
    results = torch.library.opcheck(getattr(torch.ops.gnocli, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
def test_fused_backward_passes_opcheck(device):
    *arguments, grad = make_arguments([*INTEGRAL_SHAPES, (4, 6)], device=device)
    results = torch.library.opcheck(torch.ops.gnocli.integrate_kernel_backward.default, [*arguments, grad])
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", OPERAND_SHAPES)
def test_operators_have_first_and_second_derivatives(name):
    arguments = make_arguments(OPERAND_SHAPES[name], dtype=torch.float64, requires_grad=True)
    assert gradcheck(getattr(torch.ops.gnocli, name), arguments, fast_mode=True)
    assert gradgradcheck(getattr(torch.ops.gnocli, name), arguments, fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("edges_require_grad", [False, True])
@pytest.mark.parametrize("layer_type", [GNOLayer, FTDLayer])
def test_compiled_layers_match_eager_layers(layer_type, edges_require_grad, device):
    torch.compiler.reset()
    is_gno = layer_type is GNOLayer
    layer = GNOLayer(3, 2, 4, num_inputs=3) if is_gno else FTDLayer(3, 2, rank=2, factor_width=4, embedding=4)
    compiled_layer = torch.compile(layer.to(device), fullgraph=True, backend="aot_eager", dynamic=True)
    for node_count in (7, 11):
        graph = make_graph(node_count, node_count, 3 * node_count).to(device)
        x = torch.randn(node_count, 3, device=device, requires_grad=True)
        points = [] if is_gno else [torch.rand(node_count, 2, device=device, requires_grad=True)]
        variables = [x, *points, *layer.parameters()]
        if edges_require_grad:
            variables += [graph.weights.requires_grad_(), graph.edge_features.requires_grad_()]
        outputs = [function(x, graph, *points) for function in (compiled_layer, layer)]
        torch.testing.assert_close(*outputs)
        gradients = [torch.autograd.grad(out.square().sum(), variables, allow_unused=True) for out in outputs]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_cached_transpose_is_reused_invalidated_and_released():
    offsets, senders, sender_count, *transpose, phi, g = make_arguments(
        OPERAND_SHAPES["aggregate_transposed"]
    )
    entries = []
    for shift in (0, 0, 1):
        senders.copy_((senders + shift) % sender_count)
        actual = torch.ops.gnocli.aggregate_transposed(offsets, senders, sender_count, *transpose, phi, g)
        expected = reference.aggregate_transposed(Adjacency(offsets, senders, sender_count), phi, g)
        torch.testing.assert_close(actual, expected)
        entries.append(library._adjacency_cache[senders])
    assert entries[0] is entries[1] is not entries[2]
    entry = weakref.ref(entries[2])
    del entries, senders
    gc.collect()
    assert entry() is None


def test_eager_calls_do_not_import_the_compiler():
    code = (
        "import sys, torch; from gnocli.graphs import Graph; from gnocli.nn import GNOLayer;"
        "graph = Graph.from_edges([0], [0], 1, torch.ones(1, 2));"
        "GNOLayer(2, 2)(torch.ones(1, 2), graph).sum().backward();"
        "assert 'torch._dynamo' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
