import pytest
import torch

from gnocli.runtime.torch_internals import flatten_tensors, is_functorch_active


def test_flatten_tensors_follows_the_logical_order():
    matrix = torch.arange(6.0).view(2, 3)
    assert flatten_tensors([matrix.T, torch.tensor(9.0)]).tolist() == [0, 3, 1, 4, 2, 5, 9]


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad, torch.func.jacfwd])
def test_functorch_is_active_only_inside_a_transform(transform):
    states = []

    def record_state(x):
        states.append(is_functorch_active())
        return x.sum()

    transform(record_state)(torch.ones(2))
    record_state(torch.ones(2))
    assert states == [True, False]
