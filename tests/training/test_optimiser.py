import pytest
import torch
from torch import nn

from gnocli.training.optimiser import Soap

SHAPES = [(7, 20), (7, 20), (3, 4, 5), (9,), (300, 3), (2, 300)]


def test_the_kernel_matches_the_float64_torch_implementation():
    torch.manual_seed(0)
    initial_weights = [torch.randn(shape) for shape in SHAPES]
    optimisers = [
        Soap([nn.Parameter(tensor.to(dtype, copy=True)) for tensor in initial_weights])
        for dtype in (torch.float32, torch.float64)
    ]
    for _ in range(20):
        shard_gradients = torch.randn(2, len(optimisers[0].weights))
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.01
            optimiser.apply_gradients(shard_gradients.to(optimiser.weights.dtype))
        torch.testing.assert_close(optimisers[0].weights.double(), optimisers[1].weights, rtol=0, atol=1e-5)
        for float32_state, float64_state in zip(
            *(optimiser.get_state().values() for optimiser in optimisers), strict=True
        ):
            float64_state.copy_(float32_state)  # eigenvectors of equal eigenvalues depend on rounding


def test_soap_converges_faster_than_adam_on_ill_conditioned_least_squares():
    torch.manual_seed(0)
    inputs = torch.randn(200, 16) * torch.logspace(0, -2, 16) @ torch.linalg.qr(torch.randn(16, 16)).Q
    true_weights = torch.randn(16, 8)
    soap_weights = nn.Parameter(torch.zeros(16, 8))
    adam_weights = nn.Parameter(torch.zeros(16, 8))
    soap = Soap([soap_weights])
    adam = torch.optim.Adam([adam_weights])
    for step in range(1000):
        for optimiser in (soap, adam):
            optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 1000)
        batch = inputs[torch.randint(200, (8,))]
        loss = sum(
            (batch @ (weights - true_weights)).square().mean() for weights in (soap_weights, adam_weights)
        )
        soap_weights.grad, adam_weights.grad = torch.autograd.grad(loss, (soap_weights, adam_weights))
        soap.step()
        adam.step()
    assert (soap_weights - true_weights).norm() < 0.2 * (adam_weights - true_weights).norm()


def test_state_dict_continues_a_run_under_a_torch_scheduler():
    torch.manual_seed(0)
    gradients = torch.randn(12, 5, 4)

    def run_steps(optimiser, step_gradients):
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
        for gradient in step_gradients:
            optimiser.param_groups[0]["params"][0].grad = gradient.clone()
            optimiser.step()
            scheduler.step()

    reference, interrupted, resumed = (Soap([nn.Parameter(torch.ones(5, 4))], lr=0.1) for _ in range(3))
    run_steps(reference, gradients)
    run_steps(interrupted, gradients[:7])
    resumed.weights.copy_(interrupted.weights)
    resumed.load_state_dict(interrupted.state_dict())
    run_steps(resumed, gradients[7:])
    assert reference.param_groups[0]["lr"] == pytest.approx(0.1 * 0.9**12)
    assert not torch.equal(reference.weights, interrupted.weights)
    torch.testing.assert_close(resumed.weights, reference.weights)
