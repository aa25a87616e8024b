import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from gnocli.errors import InputError
from gnocli.graphs import Graph, radius_graph
from gnocli.nn import FTDLayer

SMALL_SIZES = {"factor_width": 5, "embedding": 8, "a_channels": 2}
formats = pytest.mark.parametrize("format", ["cp", "tt", "tucker"])
types = pytest.mark.parametrize(("variables", "times_v"), [(d, v) for d in (2, 3, 4) for v in (True, False)])


def create_random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def create_layer(format, variables, **options):
    torch.manual_seed(0)
    layer = FTDLayer(4, 2, format, 3, variables=variables, **SMALL_SIZES, **options).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


def evaluate_kernel(layer, i, j, points, a):
    """[E, 1 or C], from the format's definition."""
    kernel = layer.kernel
    rank = layer.kernel.rank
    position = layer.embedding(points)[:, 0]

    def compute_factors(networks, node_indices):
        values = zip(networks, (position, a), strict=False)
        return [
            network(value[node_indices]).view(len(node_indices), -1, kernel.channels).mT
            for network, value in values
        ]

    (x, *a_x) = compute_factors(kernel.receiver, i)
    (y, *a_y) = compute_factors(kernel.sender, j)
    if kernel.format == "cp":
        return torch.stack([x, y, *a_x, *a_y]).prod(0).sum(-1)
    if kernel.format == "tt":
        row = a_x[0][:, :, None] @ x.unflatten(2, (rank, rank)).mT if a_x else x[:, :, None]
        column = y.unflatten(2, (rank, rank)) @ a_y[0][..., None] if a_y else y[..., None]
        return (row @ column)[..., 0, 0]
    ordered = [*a_x, x, *a_y, y]
    indices = "pqrs"[: len(ordered)]
    formula = f"{indices},{','.join('ek' + index for index in indices)}->ek"
    return torch.einsum(formula, kernel.core.view([rank] * len(ordered)), *ordered)


def integrate_explicitly(layer, h, i, j, weights, points, a):
    terms = evaluate_kernel(layer, i, j, points, a) * (h[j] if layer.times_v else torch.ones_like(h[j]))
    weights = torch.ones_like(weights) if layer.weights == "sum" else weights
    if layer.weights == "mean":
        weights = weights / weights.new_zeros(len(h)).index_add(0, i, weights)[i]
    return torch.zeros_like(h).index_add(0, i, terms * weights[:, None])


def assert_equals_explicit(layer, case_count, infinite, node_count=7):
    h = create_random(node_count, case_count, 4)
    points = create_random(node_count, 2)
    node_weights = create_random(node_count).detach().exp()
    a = create_random(node_count, case_count, 2) if layer.variables > 2 else None
    if infinite:
        i, j = torch.cartesian_prod(torch.arange(node_count), torch.arange(node_count)).T
        actual = layer.integral(h, None, points, a, node_weights)
    else:
        i, j = torch.randint(node_count - 1, (2, 20))  # directed, with repeated edges and an isolated node
        actual = layer.integral(h, Graph.from_edges(j, i, node_count, weights=node_weights[j]), points, a)
    case_arguments = [(h[:, b], None if a is None else a[:, b]) for b in range(case_count)]
    expected = torch.stack(
        [integrate_explicitly(layer, v, i, j, node_weights[j], points, a) for v, a in case_arguments], 1
    )
    torch.testing.assert_close(actual, expected)
    inputs = [points, *layer.kernel.parameters(), *[h] * layer.times_v, *[a] * (a is not None)]
    upstream = torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, upstream) for out in (actual, expected)))


@formats
@types
def test_equals_the_kernel_formed_on_every_edge(format, variables, times_v):
    for per_channel in (False, True):
        layer = create_layer(format, variables, times_v=times_v, per_channel=per_channel)
        for case_count, infinite in [(1, False), (3, False), (1, True), (3, True)]:
            assert_equals_explicit(layer, case_count, infinite)


@given(st.sampled_from(["sum", "mean", "quadrature"]), st.integers(1, 3), st.booleans(), st.integers(2, 9))
def test_each_weighting_equals_its_formula(weights, case_count, infinite, node_count):
    assert_equals_explicit(create_layer("cp", 2, weights=weights), case_count, infinite, node_count)


def test_layer_adds_the_bypass_and_defaults_to_an_unweighted_mean():
    layer = create_layer("cp", 2, activation="tanh")
    h = create_random(9, 4)
    points = create_random(9, 2)
    graph = radius_graph(points, 1.0)
    i = graph.receivers.long()
    j = graph.senders.long()
    integral = integrate_explicitly(layer, h, i, j, torch.ones(len(i)).double(), points, None)
    torch.testing.assert_close(layer(h, graph, points), (layer.bypass(h) + integral).tanh())


@pytest.mark.parametrize(
    ("format", "variables", "case_count"), [("cp", 2, 2), ("tt", 4, 1), ("tucker", 3, 2)]
)
def test_first_and_second_derivatives(format, variables, case_count):
    layer = create_layer(format, variables, max_frequency=2)
    points = create_random(5, 2)
    graph = radius_graph(points.detach(), 1.5)
    parameters = dict(layer.named_parameters())

    def compute_output(h, points, a, *values):
        arguments = (h, graph, points, a if variables > 2 else None)
        return functional_call(layer, dict(zip(parameters, values, strict=True)), arguments)

    inputs = (create_random(5, case_count, 4), points, create_random(5, case_count, 2), *parameters.values())
    assert torch.autograd.gradcheck(compute_output, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_output, inputs, fast_mode=True)


@formats
@types
def test_no_tensor_of_edges_times_channels(format, variables, times_v):
    layer = create_layer(format, variables, times_v=times_v)
    points = create_random(200, 2)
    graph = radius_graph(points.detach(), 100.0)
    for case_count in (1, 2):
        h = create_random(200, case_count, 4)
        a = create_random(200, case_count, 2) if variables > 2 else None
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profiler:
            layer(h, graph, points, a).sum().backward()
        events = profiler.profiler.kineto_results.events()
        assert 0 < max(event.nbytes() for event in events) <= graph.num_edges * h.element_size()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"format": "tuker"}, {}, 'did you mean "tucker"'),
        ({"rank": 0}, {}, "rank must be"),
        ({"variables": 5}, {}, "variables must be"),
        ({"embedding": 3}, {}, "embedding must be"),
        ({"weights": "average"}, {}, "unknown weights"),
        ({"weights": "quadrature"}, {}, "needs a graph with weights"),
        ({"variables": 3}, {}, "needs a="),
        ({"variables": 3}, {"a": torch.ones(5)}, "a must have the shape"),
        ({}, {"a": torch.ones(5, 1)}, "does not read a"),
        ({}, {"node_weights": torch.ones(5)}, "infinite radius"),
        ({}, {"points": torch.ones(5, 3)}, "points must have the shape"),
    ],
)
def test_invalid_arguments_raise_input_error(options, arguments, message):
    points = torch.rand(5, 2)
    call_arguments = {"h": torch.ones(5, 4), "graph": radius_graph(points, 0.5), "points": points} | arguments
    with pytest.raises(InputError, match=message):
        FTDLayer(4, 2, **options)(**call_arguments)
