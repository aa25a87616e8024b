import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.nn.spectral import SpectralKernel, find_grid


def create_grid(*shape):
    return torch.stack(torch.meshgrid([torch.arange(n) / n for n in shape], indexing="ij"), -1)


@pytest.mark.parametrize("shape", [(6, 7), (16, 12), (33, 32)])
@pytest.mark.parametrize("wavevector", [(-2, 1), (1, 2)])
def test_a_fourier_mode_is_multiplied_by_its_matrix_at_any_resolution(shape, wavevector):
    torch.manual_seed(0)
    kernel = SpectralKernel(3, 2, modes=5, padding=0)
    amplitude = torch.randn(2, 3, dtype=torch.complex64)
    phase = torch.exp(2j * math.pi * (create_grid(*shape) @ torch.tensor(wavevector).float()))[
        ..., None, None
    ]
    matrix = torch.view_as_complex(kernel.weight)[4 + wavevector[0], wavevector[1]]
    torch.testing.assert_close(kernel((phase * amplitude).real), (phase * amplitude @ matrix).real)


def test_higher_modes_are_truncated():
    v = torch.cos(2 * math.pi * 3 * create_grid(16, 16)[..., :1, None])
    assert SpectralKernel(1, 2, modes=3, padding=0)(v).abs().max() < 1e-5


@given(st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_grid_is_detected_in_any_node_order(shape):
    torch.manual_seed(0)
    points = create_grid(*shape).flatten(0, -2) * 1.7 - 1
    order = torch.randperm(len(points))
    detected_shape, indices = find_grid(points[order])
    assert detected_shape == shape and indices.equal(order)
    v = torch.randn(*shape, 2, 3)
    assert SpectralKernel(3, len(shape), 2, 0.25)(v).shape == v.shape


@pytest.mark.parametrize(
    "perturb_points",
    [
        lambda points: points[1:],
        lambda points: points**1.2,
        lambda points: torch.cat([points[:-1], points[:1]]),
        lambda points: points @ torch.tensor([[0.8, 0.6], [-0.6, 0.8]]),
    ],
    ids=["hole", "graded", "repeated", "rotated"],
)
def test_irregular_points_raise_input_error(perturb_points):
    with pytest.raises(InputError, match="fourier-graph"):
        find_grid(perturb_points(create_grid(6, 5).flatten(0, 1)))
