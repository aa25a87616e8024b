import pytest

from gnocli import train
from tests.shape_studies import DRAG, write_flow_study, write_solid_study

OPTIONS = ["model.width=16", "model.layers=1", "training.report=false", "training.validation=0.4"]
FLOW_QUANTITIES = {
    "Cd": DRAG,
    "twice": {"expression": "2 * Cd"},
    "mean_p": {"mean": "p"},
    "probe": {"value": "p", "at": [-2, 0, 0]},
}


@pytest.fixture(scope="session")
def flow_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flow")
    recipe = write_flow_study(directory, 25, FLOW_QUANTITIES)
    train(recipe, ["training.steps=120", *OPTIONS], out=directory / "run")
    return directory / "run"


@pytest.fixture(scope="session")
def solid_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("solid")
    train(write_solid_study(directory, 8), ["training.steps=60", *OPTIONS], out=directory / "run")
    return directory / "run"
