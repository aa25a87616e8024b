from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck

from gnocli.graphs import Graph
from gnocli.models import NETWORKS
from gnocli.models.output_transform import add_sinh_transform
from gnocli.nn import edge_kernel
from gnocli.ops import recompute
from tests.models.batches import BatchFactory, assert_all_close, compute_loss, create_network

FACTORY = BatchFactory()
NAMES = list(FACTORY.tensors)
VARIANTS = [
    *((kind, {"grid": 4, "modes": 2} if kind == "fourier-graph" else {}) for kind in NETWORKS),
    ("local-global", {"modes": 0, "local_layers": 0}),
    ("gno", {"variables": 4, "full_kernel": True}),
    ("cp", {"infinite_radius": True}),
]
each_variant = pytest.mark.parametrize(("kind", "settings"), VARIANTS, ids=str)


@pytest.fixture(autouse=True)
def several_edge_ranges(monkeypatch):
    monkeypatch.setattr(edge_kernel, "CPU_RANGE_ELEMENTS", 200 * 64)


def compute_gradients(network, dtype, names, order=1):
    network = deepcopy(network).to(dtype)
    tensors = FACTORY.copy_tensors(dtype, names)
    inputs = [*(tensors[name] for name in names), *network.parameters()]
    loss = compute_loss(network(FACTORY.build_batch(**tensors)))
    if order == 2:
        gradients = grad(loss, inputs, create_graph=True, materialize_grads=True)
        loss = sum(gradient.square().sum() for gradient in gradients)
    return grad(loss, inputs, materialize_grads=True)


@each_variant
def test_float64_derivatives_match_finite_differences(kind, settings):
    network = create_network(kind, **settings).double()
    inputs = tuple(FACTORY.copy_tensors(torch.float64, NAMES).values())

    def predict_outputs(*tensors):
        return network(FACTORY.build_batch(*tensors))

    assert gradcheck(predict_outputs, inputs, fast_mode=True)
    if kind == "local-global" and network.reads_graph:
        with pytest.raises(RuntimeError, match="derivative for .*segment_reduce.* is not implemented"):
            gradgradcheck(predict_outputs, inputs, fast_mode=True)
        inputs = tuple(
            FACTORY.copy_tensors(torch.float64, set(NAMES) - {"edge_features", "edge_weights"}).values()
        )
    assert gradgradcheck(predict_outputs, inputs, fast_mode=True)


@each_variant
def test_each_float32_gradient_matches_float64(kind, settings):
    network = create_network(kind, **settings)
    expected = compute_gradients(network, torch.float64, NAMES)
    for index, name in enumerate(NAMES):
        actual = compute_gradients(network, torch.float32, [name])
        assert_all_close(actual, [expected[index], *expected[len(NAMES) :]])


@each_variant
@pytest.mark.parametrize("names", [[], ["inputs", "geometry"], ["points", "weights"]], ids=str)
def test_float32_second_derivatives_match_float64(kind, settings, names):
    network = create_network(kind, **settings)
    actual = compute_gradients(network, torch.float32, names, order=2)
    assert_all_close(actual, compute_gradients(network, torch.float64, names, order=2))


@pytest.mark.parametrize("names", [[], NAMES], ids=str)
def test_recomputation_preserves_the_default_networks_gradients(monkeypatch, names):
    network = create_network("local-global")
    expected = compute_gradients(network, torch.float64, names)
    monkeypatch.setattr(recompute, "MAX_STORED_NODES", 10)
    assert_all_close(compute_gradients(network, torch.float32, names), expected)


@each_variant
def test_shared_mesh_preserves_each_cases_gradients(kind, settings):
    network = create_network(kind, **settings)
    factory = BatchFactory(sides=(4, 4))
    tensors = factory.copy_tensors(differentiable=["points", "weights"])
    batch = factory.build_batch(**tensors)
    batch = replace(batch, graphs=batch.graphs[:1] * 2)
    inputs = [tensors["points"], tensors["weights"]]
    actual = grad(compute_loss(network(replace(batch, shared_mesh=True))), inputs, materialize_grads=True)
    assert_all_close(actual, grad(compute_loss(network(batch)), inputs, materialize_grads=True))


@pytest.mark.parametrize("kind", ["local-global", "athena", "cp"])
def test_an_earlier_prediction_does_not_disconnect_edge_gradients(kind):
    network = create_network(kind)
    factory = BatchFactory(sides=(4, 4))
    batch = factory.build_batch(**factory.copy_tensors())
    graph = batch.graphs[0]
    weights = graph.weights.clone().requires_grad_()
    batch = replace(batch, graphs=(Graph(graph.adjacency, graph.edge_features, weights),) * 2)
    with torch.no_grad():
        network(batch)
    fresh_batch = replace(batch, graphs=tuple(replace(graph) for graph in batch.graphs))
    expected = grad(compute_loss(network(fresh_batch)), weights)
    for _ in range(2):
        assert_all_close(grad(compute_loss(network(batch)), weights), expected)


def test_sinh_transform_has_first_and_second_derivatives():
    network = add_sinh_transform(
        create_network("local-global"), [(0, 0.5, 2.0, 0.3), (1, 0.0, 1.0, 9.0)]
    ).double()
    batch = FACTORY.build_batch(**FACTORY.copy_tensors(torch.float64))
    inputs = batch.inputs.clone().requires_grad_()

    def predict_outputs(inputs):
        return network(replace(batch, inputs=inputs))

    assert gradcheck(predict_outputs, inputs, fast_mode=True)
    assert gradgradcheck(predict_outputs, inputs, fast_mode=True)
