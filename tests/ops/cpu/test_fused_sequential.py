from copy import deepcopy
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli.graphs import radius_graph
from gnocli.nn.residual import FeedForward, FourierIntegral, GlobalIntegral, LocalIntegral
from gnocli.ops import reference
from gnocli.ops.cpu.fused_sequential import FusedContext, apply_fused_layers, fuse_norm_linear
from gnocli.ops.fourier_basis import compute_fourier_basis

pytestmark = pytest.mark.usefixtures("three_threads_and_poisoned_outputs")
sizes = st.sampled_from([2, 3, 16, 17, 50, 70])


class NormLinear(torch.nn.Module):
    def __init__(self, channels, outputs):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(channels + 1, outputs))

    def forward(self, features):
        return reference.apply_norm_linear(features, self.weight)

    def fuse_forward(self):
        return fuse_norm_linear(self.weight)


def create_random(*shape):
    torch.manual_seed(sum(shape))
    return torch.randn(shape)


def assert_fused_matches_forward(layer, x, create_context=lambda dtype: {}, scales=None, **nodes):
    """Compare the fused output and every gradient with those of `forward` in float64."""
    with torch.no_grad():
        for index, parameter in enumerate(layer.parameters()):
            parameter.copy_(create_random(*parameter.shape) * (scales[index] if scales else 1))

    def compute_gradients(out, *inputs):
        return torch.autograd.grad(out, inputs, torch.arange(out.numel()).view_as(out).sin().to(out.dtype))

    double_layer = deepcopy(layer).double()
    double_x = x.double().requires_grad_()
    double_out = double_layer(double_x, **create_context(torch.float64))
    fused_layers = [layer.fuse_forward()]
    context = FusedContext(**nodes | create_context(torch.float32))
    out = apply_fused_layers(x.requires_grad_(), fused_layers, context)
    actual_tensors = [out, *compute_gradients(out, x, *layer.parameters())]
    expected_tensors = [double_out, *compute_gradients(double_out, double_x, *double_layer.parameters())]
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        tolerance = 1e-4 * (1 + expected.abs().max().item())
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)
    with torch.no_grad():
        assert torch.equal(apply_fused_layers(x, fused_layers, context), out)


@given(st.integers(1, 200), sizes, sizes)
def test_norm_linear_matches_forward(N, C, F):
    assert_fused_matches_forward(NormLinear(C, F), create_random(N, C))


@given(st.integers(1, 200), sizes, sizes, st.sampled_from([0.3, 20]))
def test_feed_forward_matches_forward(N, C, H, scale):
    assert_fused_matches_forward(FeedForward(C, H), create_random(N, C), scales=(scale, 1))


@given(
    st.lists(st.integers(1, 120), min_size=1, max_size=3),
    sizes,
    st.integers(1, 3),
    sizes,
    st.sampled_from([1, 25]),  # the larger scale makes some logits exceed the limit
)
def test_global_integral_matches_forward(node_counts, C, heads, rank, scale):
    x = create_random(sum(node_counts), C)
    offsets = tuple(accumulate(node_counts, initial=0))
    weights = torch.rand(len(x)) + 0.01
    layer = GlobalIntegral(C, heads, rank)
    assert_fused_matches_forward(
        layer, x, lambda dtype: {"weights": weights.to(dtype), "offsets": offsets}, (scale / C**0.5, 0.2)
    )


@given(st.integers(1, 200), sizes, sizes)
def test_local_integral_matches_forward(N, C, bottleneck_width):
    x = create_random(N, C)
    graph = radius_graph(torch.rand(N, 2), 0.2)
    assert_fused_matches_forward(LocalIntegral(C, bottleneck_width, 2, 5), x, lambda dtype: {"graph": graph})


@given(st.lists(st.integers(1, 200), min_size=1, max_size=3), sizes, sizes, sizes)
def test_fourier_integral_matches_forward(node_counts, C, bottleneck_width, mode_count):
    x = create_random(sum(node_counts), C)
    offsets = tuple(accumulate(node_counts, initial=0))
    points = torch.rand(len(x), 2)
    weights = torch.rand(len(x)) / len(x)
    wavevectors = torch.randn(2, mode_count)

    def create_context(dtype):
        return {
            "basis": compute_fourier_basis(
                points.to(dtype), weights.to(dtype), offsets, wavevectors.to(dtype)
            )
        }

    assert_fused_matches_forward(
        FourierIntegral(C, bottleneck_width, mode_count), x, create_context, weights=weights, offsets=offsets
    )


def test_a_context_of_another_size_is_refused():
    layers = [GlobalIntegral(3, 1, 2).fuse_forward()]
    with pytest.raises(ValueError, match="must all have its 5 nodes"):
        apply_fused_layers(torch.ones(5, 3), layers, FusedContext(torch.ones(4), (0, 5)))


def test_a_retained_graph_gives_the_same_gradients_twice():
    x = create_random(100, 5).requires_grad_()
    modules = FeedForward(5, 7), GlobalIntegral(5, 2, 3), LocalIntegral(5, 4, 2, 3)
    context = FusedContext(torch.rand(100), (0, 30, 100), radius_graph(torch.rand(100, 2), 0.2))
    loss = apply_fused_layers(x, [module.fuse_forward() for module in modules], context).square().sum()
    inputs = [x, *torch.nn.ModuleList(modules).parameters()]
    first, second = (torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))
