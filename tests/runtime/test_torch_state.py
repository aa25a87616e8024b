from contextlib import ExitStack

import pytest
import torch

from gnocli import train
from gnocli.runtime.torch_state import use_torch_defaults
from tests.studies import QUICK, write_study


def get_torch_state():
    backends = torch.backends
    return (
        [backend.fp32_precision for backend in (backends, backends.cuda.matmul, backends.mkldnn.matmul)],
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
    )


@pytest.fixture(autouse=True)
def restore_torch_state():
    yield
    torch.set_float32_matmul_precision("highest")
    for backend in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        backend.fp32_precision = "none"
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)


def test_the_callers_settings_do_not_change_training(tmp_path):
    recipe = write_study(tmp_path, cases=3, tests=1)
    expected = train(recipe, QUICK, out=tmp_path / "plain", device="cpu").network.state_dict()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    with ExitStack() as stack:
        for context in (torch.autocast("cpu"), torch.no_grad(), torch.inference_mode()):
            stack.enter_context(context)
        state = get_torch_state()
        weights = train(recipe, QUICK, out=tmp_path / "altered", device="cpu").network.state_dict()
        assert get_torch_state() == state
    assert torch.get_float32_matmul_precision() == "medium"
    assert all(torch.equal(weights[name], expected[name]) for name in expected)


@pytest.mark.parametrize(
    "backend", [torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]
)
def test_the_newer_precision_api_is_restored_after_an_error(backend):
    initial_state = get_torch_state()
    backend.fp32_precision = "tf32"
    state = get_torch_state()
    with pytest.raises(KeyError), use_torch_defaults(), use_torch_defaults():
        assert torch.get_float32_matmul_precision() == "highest"
        raise KeyError
    assert get_torch_state() == state
    backend.fp32_precision = "none"
    assert get_torch_state() == initial_state
