import sys

import pytest
import torch

from gnocli.graphs import Graph
from gnocli.nn import edge_kernel
from gnocli.nn.edge_kernel import EdgeKernel
from gnocli.nn.low_rank import LowRankKernel
from gnocli.nn.regions import Ball
from gnocli.nn.variables import NodeVariables

TYPES = [
    (d, times_v, full) for d in (2, 3, 4) for times_v, full in [(True, False), (True, True), (False, False)]
]


def create_random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def create_problem(case_count):
    """Seven senders and nine receivers, the last with no edge."""
    torch.manual_seed(0)
    graph = Graph.from_edges(
        torch.randint(7, (40,)),
        torch.randint(8, (40,)),
        9,
        weights=torch.rand(40).double().requires_grad_(),
        num_senders=7,
    )
    receivers, senders = (
        NodeVariables(create_random(count, 1, 3), create_random(count, case_count, 2)) for count in (9, 7)
    )
    return Ball.from_graph(graph, "mean"), receivers, senders, create_random(7, case_count, 4)


def select_case(nodes, b):
    return NodeVariables(nodes.position, nodes.a[:, b, None])


def integrate_explicitly(ball, matrices, v):
    i = ball.adjacency.receivers
    j = ball.adjacency.senders
    terms = torch.einsum("ebc,eco,e->ebo", v[j], matrices, ball.weights * ball.scale[i])
    return v.new_zeros(9, *v.shape[1:]).index_add(0, i, terms)


@pytest.mark.parametrize(("variables", "times_v", "full"), TYPES)
@pytest.mark.parametrize(("case_count", "range_elements"), [(1, 10_000), (1, 8), (3, 10_000), (3, 8)])
def test_reordered_equals_edgewise(monkeypatch, variables, times_v, full, case_count, range_elements):
    monkeypatch.setattr(edge_kernel, "CPU_RANGE_ELEMENTS", range_elements)
    ball, receivers, senders, v = create_problem(case_count)
    kernel = EdgeKernel(4, 3, 2, variables, width=5, full=full).double()
    actual = kernel(ball, receivers, senders, v if times_v else None).expand(9, case_count, 4)
    case_arguments = [
        (select_case(receivers, b), select_case(senders, b), v[:, b, None] if times_v else None)
        for b in range(case_count)
    ]
    expected = torch.cat([kernel.integrate_edgewise(ball, *case) for case in case_arguments], 1)
    torch.testing.assert_close(actual, expected)
    inputs = [
        ball.weights,
        receivers.position,
        senders.position,
        receivers.a,
        senders.a,
        v,
        *kernel.parameters(),
    ]
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(out, inputs, upstream, retain_graph=True, materialize_grads=True)
            for out in (actual, expected)
        )
    )


@pytest.mark.parametrize("scatter", [False, True])
@pytest.mark.parametrize("full", [False, True])
def test_edgewise_equals_the_formula(monkeypatch, scatter, full):
    calls = []
    if scatter:
        module = pytest.importorskip("torch_scatter")
        segment_csr = module.segment_csr
        monkeypatch.setattr(module, "segment_csr", lambda *a, **k: calls.append(1) or segment_csr(*a, **k))
    else:
        monkeypatch.setitem(sys.modules, "torch_scatter", None)
    ball, receivers, senders, v = create_problem(1)
    kernel = EdgeKernel(4, 3, 2, 4, width=5, full=full).double()
    i = ball.adjacency.receivers
    j = ball.adjacency.senders
    variables = torch.cat([receivers.position[i], receivers.a[i], senders.position[j], senders.a[j]], 2)[:, 0]
    values = kernel.last(kernel.middle(kernel.first(variables)))
    expected = integrate_explicitly(ball, values.view(-1, 4, 4) if full else values.diag_embed(), v)
    torch.testing.assert_close(kernel.integrate_edgewise(ball, receivers, senders, v), expected)
    assert len(calls) == scatter


def test_low_rank_equals_its_matrix_on_every_edge():
    ball, receivers, senders, v = create_problem(3)
    kernel = LowRankKernel(4, 2, 3, 5, 1).double()
    phi = kernel.phi(receivers.position[ball.adjacency.receivers]).view(-1, 2, 4)
    psi = kernel.psi(senders.position[ball.adjacency.senders]).view(-1, 4, 2)
    torch.testing.assert_close(kernel(ball, receivers, senders, v), integrate_explicitly(ball, psi @ phi, v))


def test_edge_ranges_have_second_derivatives(monkeypatch):
    monkeypatch.setattr(edge_kernel, "CPU_RANGE_ELEMENTS", 8)
    ball, receivers, senders, v = create_problem(2)
    kernel = EdgeKernel(4, 3, width=5).double()

    def compute_integral(x, y, v):
        return kernel(ball, NodeVariables(x), NodeVariables(y), v)

    assert torch.autograd.gradgradcheck(
        compute_integral, (receivers.position, senders.position, v), fast_mode=True
    )


@pytest.mark.parametrize(("variables", "times_v", "full"), [(2, True, True), (4, False, False)])
def test_compiles_to_one_graph_and_runs_on_the_meta_device(monkeypatch, variables, times_v, full):
    monkeypatch.setattr(edge_kernel, "RANGE_ELEMENTS", 400)  # two ranges
    ball, receivers, senders, v = create_problem(3)
    kernel = EdgeKernel(4, 3, 2, variables, width=5, full=full).double()
    ball = Ball(ball.adjacency, ball.weights.detach().requires_grad_(), ball.scale.detach())
    arguments = (ball, receivers, senders, v if times_v else None)
    torch.compiler.reset()
    actual = torch.compile(kernel, backend="aot_eager", fullgraph=True)(*arguments)
    expected = kernel(*arguments)
    torch.testing.assert_close(actual, expected)
    inputs = [ball.weights, senders.position, *kernel.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs) for out in (actual, expected))
    )

    ball = Ball.from_graph(Graph(ball.adjacency).to("meta"), "mean")
    nodes = [NodeVariables(each.position.to("meta"), each.a.to("meta")) for each in (receivers, senders)]
    out = kernel.to("meta")(ball, *nodes, v.to("meta") if times_v else None)
    assert out.shape == expected.shape
    assert torch.autograd.grad(out.sum(), kernel.first.weight)[0].shape == kernel.first.weight.shape
