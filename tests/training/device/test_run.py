"""Whole runs through the accelerator's step, on the CPU."""

import math

import pytest
import torch

from gnocli.recipe.load import load_recipe
from gnocli.training import hyperparameters, loop
from gnocli.training.device import step as step_module
from gnocli.training.device.throughput import measure_node_rate
from gnocli.training.hyperparameters import Hardware
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from gnocli.training.setup import initialise_network, prepare_training
from tests.shape_studies import write_flow_study
from tests.studies import write_study

pytestmark = pytest.mark.filterwarnings("error:the training step")

CPU = torch.device("cpu")
SMALL = [
    "model.width=16",
    "model.layers=1",
    "training.steps=6",
    "training.batch_size=3",
    "training.report=false",
]


@pytest.fixture(scope="module")
def flow_recipe(tmp_path_factory):
    return write_flow_study(tmp_path_factory.mktemp("flow"), 6, {"peak": {"max": "p"}})


def list_errors(result):
    return [row[key] for row in result.state.history for key in ("training_error", "validation_error")]


# 4,000 nodes exceed a pool's rows.
@pytest.mark.parametrize(("node_count", "memory_bytes"), [(100, 10**9), (4000, 10**9), (100, 0)])
def test_samples_drawn_on_the_device_equal_the_hosts_and_a_run_resumes(
    flow_recipe, tmp_path, monkeypatch, node_count, memory_bytes
):
    recipe = load_recipe(flow_recipe, [*SMALL, f"training.nodes={node_count}", "training.weights={p: 3}"])
    expected = run_training(recipe, tmp_path / "host", "cpu")
    monkeypatch.setattr(loop, "is_accelerator", lambda device: True)
    monkeypatch.setattr(step_module, "get_memory_budget", lambda device: memory_bytes)
    states = []
    run_training(
        recipe, tmp_path / "run", "cpu", False, TrainingMonitor(states.append, lambda: len(states) == 3)
    )
    assert list_errors(run_training(recipe, tmp_path / "run", "cpu", True)) == pytest.approx(
        list_errors(expected), rel=1e-3
    )


def test_network_size_follows_the_measured_rate_and_the_amount_of_data(tmp_path, monkeypatch):
    recipe = load_recipe(write_study(tmp_path), ["training.minutes=60", "model.senders=mesh"])
    accelerator = torch.device("meta")

    def resolve_recipe(node_rate):
        monkeypatch.setattr(hyperparameters, "measure_node_rate", lambda device: node_rate)
        hardware = from_device(accelerator)
        monkeypatch.setattr(Hardware, "from_device", lambda *_: hardware)
        return prepare_training(recipe, CPU)

    from_device = Hardware.from_device
    setup = resolve_recipe(2.0**25)
    assert resolve_recipe(2.0**4).recipe.model.width < setup.recipe.model.width <= 64
    assert setup.recipe.training.nodes  # recorded, so that a resumed run keeps it
    spectrum = hyperparameters.SpectralProfile(0, 0, 0)
    large = hyperparameters.resolve_recipe(recipe, setup.encoding, spectrum, 5000, 2000, 2000, setup.hardware)
    network = initialise_network(large, setup.encoding, 0)
    assert 2e6 < sum(parameter.numel() for parameter in network.parameters()) < 1e7
    assert large.model.width % 16 == large.model.hidden % 16 == 0


def test_the_measured_rate_is_a_power_of_two_and_leaves_the_generator_alone(monkeypatch):
    monkeypatch.setattr("gnocli.training.device.throughput._NODE_COUNT", 256)
    state = torch.get_rng_state()
    assert math.log2(measure_node_rate.__wrapped__(CPU)).is_integer()
    assert torch.equal(state, torch.get_rng_state())
