from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from gnocli.nn.residual import ResidualLayer
from tests.models.batches import BatchFactory, assert_all_close, compute_loss, create_network

FACTORY = BatchFactory()


@pytest.fixture
def network():
    return create_network("local-global")


@pytest.fixture
def batch():
    return FACTORY.build_batch(**FACTORY.copy_tensors())


def is_fused(outputs):
    return "FusedSequential" in outputs.grad_fn.name()


def compute_outputs_and_gradients(network, batch):
    outputs = network(batch)
    return [outputs, *torch.autograd.grad(compute_loss(outputs), list(network.parameters()))]


@pytest.mark.parametrize(
    "method",
    [
        "register_forward_hook",
        "register_forward_pre_hook",
        "register_full_backward_hook",
        "register_full_backward_pre_hook",
    ],
)
def test_a_hook_on_any_layer_is_called_once(network, batch, method):
    expected = compute_outputs_and_gradients(network, batch)
    layers = [module for module in network.modules() if isinstance(module, ResidualLayer)]
    assert len(layers) == 8
    calls = []
    for layer in [*layers, *network.blocks]:
        with getattr(layer, method)(lambda module, *_: calls.append(module)):
            assert_all_close(compute_outputs_and_gradients(network, batch), expected)
        assert calls == [layer]
        calls.clear()
    assert is_fused(network(batch))


def test_a_global_hook_is_called_for_every_layer(network, batch):
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(module)):
        network(batch)
    assert set(calls) == set(network.modules()) - {network.blocks}


def test_a_hook_on_the_network_or_differentiable_inputs_keep_the_fused_path(network, batch):
    network.register_forward_hook(lambda *_: None)
    batch.inputs.requires_grad_()
    assert is_fused(network(batch))


def test_a_replaced_layer_is_called(network, batch):
    with torch.no_grad():
        network.stem.down.zero_()
    expected = network(batch)
    network.stem = nn.Identity()
    assert_all_close([network(batch)], [expected])


def test_a_dispatch_mode_observes_the_layers(batch):
    flop_counts = []
    for layer_count in (1, 2):
        network = create_network("local-global", layers=layer_count, local_layers=0)
        with FlopCounterMode(display=False) as counter:
            network(batch)
        flop_counts.append(counter.get_total_flops())
    assert flop_counts[0] < flop_counts[1]


def test_compiled_network_matches_eager(network):
    """The accelerator's step has a test of the gradients of the parameters alone."""
    differentiable = tuple(FACTORY.tensors)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    results = []
    for function in (compiled, network):
        tensors = FACTORY.copy_tensors(differentiable=differentiable)
        outputs = function(FACTORY.build_batch(**tensors))
        inputs = [*network.parameters(), *(tensors[name] for name in differentiable)]
        results.append([outputs, *torch.autograd.grad(compute_loss(outputs), inputs)])
    assert_all_close(*results)


def test_forward_mode_derivatives_match_reverse_mode(batch):
    network = create_network("local-global", local_layers=0)
    tangent = torch.randn_like(batch.inputs)

    def predict_outputs(inputs):
        return network(replace(batch, inputs=inputs))

    _, expected = torch.autograd.functional.jvp(predict_outputs, batch.inputs, tangent)
    _, transformed = torch.func.jvp(predict_outputs, (batch.inputs,), (tangent,))
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.unpack_dual(predict_outputs(forward_ad.make_dual(batch.inputs, tangent)))
    assert_all_close([transformed, dual.tangent], [expected, expected])
