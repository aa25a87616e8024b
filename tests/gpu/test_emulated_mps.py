"""`--device mps` in an emulation. `GNO_TEST_DEVICE=emulated-mps` makes test_kinds.py train every kind in
it.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from gnocli import InputError, Surrogate, train
from gnocli.runtime.devices import choose_device
from tests.formats.make import predict_surface
from tests.formats.make_variants import predict_outputs
from tests.gpu.emulated_mps import emulate_mps
from tests.studies import QUICK, build_square, write_study

FORMATS = Path(__file__).parents[1] / "formats"

pytestmark = pytest.mark.filterwarnings("ignore::gnocli.GnoWarning")


def assert_predictions_match(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-3, err_msg=name)


def test_the_emulation_rejects_what_mps_does():
    with emulate_mps():
        x = torch.ones(2, device="mps", requires_grad=True)
        with pytest.raises(TypeError, match="no torch.float64"):
            x.double()
        with pytest.raises(RuntimeError, match="on the CPU and on MPS"):
            x + torch.ones(2)
        with pytest.raises(RuntimeError, match="numpy"):
            x.detach().numpy()
        with pytest.raises(NotImplementedError, match="no MPS kernel"):
            torch.segment_reduce(x, "sum", lengths=torch.tensor([2], device="mps")).backward()


def test_mps_is_used_only_on_request(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with emulate_mps():
        assert [choose_device(name).type for name in ("auto", "MPS")] == ["cpu", "mps"]
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match='no device "mps"'):
        choose_device("mps")


@pytest.mark.parametrize(
    "variant, memory",
    [("local-global", 3e-4), ("gno", None), ("tucker", 5e-4), ("fno", None), ("fourier-graph", None)],
)
def test_a_stored_model_predicts_as_on_the_cpu(variant, memory):
    path = FORMATS / f"variants-format1/{variant}.gno"
    with emulate_mps():
        actual = predict_outputs(Surrogate.load(path, "mps", memory))
    assert_predictions_match(actual, predict_outputs(Surrogate.load(path, "cpu")))


def test_a_stored_surface_model_predicts_as_on_the_cpu():
    path = FORMATS / "model3-graph2-checkpoint1/solid.gno"
    with emulate_mps():
        actual = predict_surface(Surrogate.load(path, "mps"), "solid")
    assert_predictions_match(actual, predict_surface(Surrogate.load(path, "cpu"), "solid"))


def test_a_model_trains_and_its_file_predicts_the_same_on_the_cpu(tmp_path):
    overrides = [*QUICK, "training.steps=2", "model.local_layers=1"]
    with emulate_mps():
        model = train(write_study(tmp_path, inputs=["a"]), overrides, out=tmp_path / "run", device="mps")
        assert next(model.network.parameters()).is_mps
        actual = model.predict(build_square(7))["p"]
    assert_predictions_match(
        {"p": actual}, {"p": Surrogate.load(tmp_path / "run", "cpu").predict(build_square(7))["p"]}
    )
