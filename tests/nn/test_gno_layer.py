import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

from gnocli.errors import InputError
from gnocli.graphs import Graph, radius_graph
from gnocli.nn import FTDLayer, GNOLayer
from gnocli.nn.activations import ACTIVATIONS
from gnocli.nn.initialisers import INITIALISERS

ATHENA_DIRECTORY = Path(__file__).parent / "athena"
ARGUMENTS = ("num_outputs", "coord_dim", "kernel_hidden", "num_inputs", "use_bias", "activation")


def assert_matches(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected), atol=1e-5, rtol=1e-5)


def create_ring_graph(node_count=5):
    senders = torch.arange(node_count)
    return Graph.from_edges(senders, senders.roll(1), node_count, torch.randn(node_count, 2))


@pytest.mark.parametrize("path", sorted(ATHENA_DIRECTORY.glob("case_*.json")), ids=lambda path: path.stem)
def test_outputs_and_gradients_equal_athenas(path):
    case = json.loads(path.read_text())
    features = torch.tensor(case["node_features"], requires_grad=True)
    offsets = torch.tensor(case["edge_features"], requires_grad=True)
    graph = Graph.from_edges(case["senders"], case["receivers"], len(features), offsets)
    layers = [GNOLayer(**{key: layer[key] for key in ARGUMENTS}) for layer in case["layers"]]
    h = features
    for layer, expected in zip(layers, case["layers"], strict=True):
        layer.load_athena(expected["flat"])
        assert_matches(layer.athena_parameters(), expected["flat"])
        h = layer(h, graph)
    h.backward(torch.tensor(case["upstream_grad"]))

    assert_matches(h, case["output"])
    assert_matches(features.grad, case["grad_node_features"])
    if len(layers) == 1:
        assert_matches(offsets.grad, case["grad_edge_features"])
    for layer, expected in zip(layers, case["layers"], strict=True):
        assert_matches(torch.cat([p.grad.flatten() for p in layer.parameters()]), expected["grad"]["flat"])


def test_activations_equal_athenas():
    reference = json.loads((ATHENA_DIRECTORY / "activations.json").read_text())
    assert set(ACTIVATIONS) == set(reference["activations"])
    for name, expected in reference["activations"].items():
        assert_matches(ACTIVATIONS[name](torch.tensor(reference["input"])), expected["output"])


@given(*[st.integers(1, 6)] * 4, st.booleans())
def test_parameter_count_is_the_formula(outputs, d, hidden, inputs, bias):
    layer = GNOLayer(outputs, d, hidden, inputs, bias)
    count = hidden * d + hidden + outputs * inputs * (hidden + 2) + bias * outputs
    assert sum(p.numel() for p in layer.parameters()) == len(layer.athena_parameters()) == count


@pytest.mark.parametrize(
    ("arguments", "variance", "uniform"),
    [
        ({"activation": "selu"}, 1 / 30, False),
        ({"activation": "relu"}, 2 / 30, False),
        ({"activation": "leaky_relu"}, 2 / 30, False),
        ({"activation": torch.nn.ReLU()}, 2 / 30, False),
        ({"activation": "tanh"}, 2 / 630, True),
        ({"kernel_initialiser": "glorot_normal"}, 2 / 630, False),
        ({"kernel_initialiser": "he_uniform"}, 2 / 30, True),
        ({"kernel_initialiser": "lecun_uniform"}, 1 / 30, True),
        ({"kernel_initialiser": "gaussian"}, 1, False),
        ({"kernel_initialiser": torch.nn.init.kaiming_normal_}, 2 / 30, False),
    ],
)
def test_initial_distribution(arguments, variance, uniform):
    torch.manual_seed(0)
    layer = GNOLayer(30, 2, num_inputs=20, **arguments)
    v, b_v = layer.mixing.detach().split([600, 20])
    assert v.square().mean() == pytest.approx(variance, rel=0.05)
    assert (v.abs().max() <= math.sqrt(3 * variance)) == uniform
    assert not (b_v.any() or layer.hidden[-1].any() or layer.bias.any())


def test_constant_and_callable_initial_values():
    athena_names = json.loads((ATHENA_DIRECTORY / "initialisers.json").read_text())["initialisers"]
    assert set(INITIALISERS) == set(athena_names) - {"data"}
    layer = GNOLayer(3, 2, num_inputs=2, kernel_initialiser="ident", bias_initialiser="ones")
    assert layer.bypass.equal(torch.eye(2, 3)) and layer.bias.equal(torch.ones(3))
    assert GNOLayer(3, 2, num_inputs=2, bias_initialiser=lambda block: block + 7).bias.tolist() == [7] * 3


@pytest.mark.parametrize("source", ["call", "flat", "state"])
def test_num_inputs_is_inferred(source):
    h = torch.randn(5, 3)
    graph = create_ring_graph()
    sized_layer = GNOLayer(4, 2, num_inputs=3)
    layer = GNOLayer(4, 2)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1)
    if source == "call":
        with torch.inference_mode():
            layer(h, create_ring_graph())
        sized_layer.load_state_dict(layer.state_dict())
    elif source == "flat":
        layer.load_athena(sized_layer.athena_parameters().numpy())
    else:
        layer.load_state_dict(sized_layer.state_dict())
    assert layer.num_inputs == 3 and layer(h, graph).equal(sized_layer(h, graph))
    layer(h, graph).sum().backward()
    optimiser.step()
    assert not layer.bypass.equal(sized_layer.bypass)


def test_first_and_second_derivatives():
    torch.manual_seed(0)
    layer = GNOLayer(2, 2, 3, 2, activation="tanh", bias_initialiser="gaussian").double()
    senders, receivers = torch.randint(5, (2, 12))
    parameters = dict(layer.named_parameters())

    def compute_output(h, points, *values):
        graph = Graph.from_edges(senders, receivers, 5, points[receivers] - points[senders])
        return functional_call(layer, dict(zip(parameters, values, strict=True)), (h, graph))

    h, points = (torch.randn(5, 2, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(compute_output, (h, points, *parameters.values()))
    assert torch.autograd.gradgradcheck(compute_output, (h, points, *parameters.values()))


def test_verbose_describes_the_layer(caplog):
    GNOLayer(4, 2, num_inputs=3)
    assert not caplog.text
    GNOLayer(4, 2, num_inputs=3, activation="selu", verbose=1)
    assert "kernel_hidden=4" in caplog.text and "lecun_normal" in caplog.text


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: GNOLayer(4, 2, activation="rellu"), 'did you mean "relu"'),
        (lambda: GNOLayer(4, 2, kernel_initialiser="he"), "unknown initialiser"),
        (lambda: GNOLayer(4, 2, kernel_hidden=0), "kernel_hidden must be"),
        (lambda: GNOLayer(4, 2).athena_parameters(), "no parameters yet"),
        (lambda: GNOLayer(4, 2, num_inputs=3).load_athena([0.0] * 5), r"\[88\], not \[5\]"),
        (lambda: GNOLayer(4, 3)(torch.ones(5, 3), create_ring_graph()), "edge features must"),
        (lambda: GNOLayer(4, 2)(torch.ones(4, 3), create_ring_graph()), r"\[5, 3\], not \[4, 3\]"),
        (lambda: GNOLayer(4, 2)(torch.ones(5, 3), Graph(create_ring_graph().adjacency)), "no edge features"),
    ],
)
def test_invalid_arguments_raise_input_error(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()


def test_torch_func_agrees_with_the_kernels():
    torch.manual_seed(0)
    points = torch.rand(12, 2)
    h = torch.randn(12, 3)
    graph = radius_graph(points, 0.5)
    gno = GNOLayer(3, 2, num_inputs=3)
    ftd = FTDLayer(3, 2)
    for layer in (lambda x: gno(x, graph), lambda x: ftd(x, graph, points)):
        torch.testing.assert_close(torch.func.jacfwd(layer)(h), torch.autograd.functional.jacobian(layer, h))


def test_compiled_layers_match_eager():
    points = torch.rand(12, 2)
    h = torch.randn(12, 3)
    graph = radius_graph(points, 0.5)
    gno = GNOLayer(3, 2, num_inputs=3)
    ftd = FTDLayer(3, 2)

    def apply_layers(h):
        return ftd(gno(h, graph), graph, points)

    compiled = torch.compile(apply_layers, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(h), apply_layers(h))


def test_a_layer_saves_before_its_first_call_and_runs_in_bfloat16():
    layer = GNOLayer(3, 2)
    layer.load_state_dict(GNOLayer(3, 2).state_dict())
    h = torch.randn(9, 4)
    graph = radius_graph(torch.rand(9, 2), 0.5)
    exact = layer(h, graph)
    torch.testing.assert_close(layer.bfloat16()(h.bfloat16(), graph).float(), exact, atol=0.1, rtol=0.1)


def test_an_edge_index_instead_of_a_graph_raises_input_error():
    with pytest.raises(InputError, match="Graph.from_edges"):
        GNOLayer(3, 2)(torch.randn(2, 3), torch.tensor([[0], [1]]))
