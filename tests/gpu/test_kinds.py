"""Every model kind is trained, interrupted, resumed and used on a GPU, and agrees with the CPU.

GNO_TEST_DEVICE selects another device than "cuda", such as "mps", "emulated-mps" or "cpu". Nothing here
imports VTK.
"""

import os
from contextlib import nullcontext
from functools import partial

import meshio
import numpy as np
import pytest
import torch
import yaml

from gnocli import Surrogate
from gnocli.models import NETWORKS
from gnocli.recipe.load import load_recipe
from gnocli.surrogate.surfaces.queries import build_query
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.gpu.emulated_mps import emulate_mps
from tests.studies import build_square
from tests.surrogate.grids import make_grid

IS_EMULATED = os.environ.get("GNO_TEST_DEVICE") == "emulated-mps"
DEVICE = "mps" if IS_EMULATED else os.environ.get("GNO_TEST_DEVICE", "cuda")
STEP_COUNT = 40
STOP_STEP = 10
CASE_COUNT = 23  # the last batch of an epoch is smaller
COMMON_OVERRIDES = [
    "model.width=16",
    "model.layers=2",
    f"training.steps={STEP_COUNT}",
    "training.batch_size=4",
    "training.learning_rate=0.02",
    "training.validation=0.4",
    "training.report=false",
]
# By variant: whether it reads the surface, and its overrides
VARIANTS = {kind: (False, [f"model.kind={kind}"]) for kind in NETWORKS} | {
    "local-and-fourier": (False, ["model.kind=local-global", "model.local_layers=1", "model.modes=4"]),
    "sampled-mesh": (False, ["model.kind=local-global", "model.local_layers=1", "training.nodes=32"]),
    "surface": (True, ["model.senders=surface", "training.nodes=200"]),
    "local-surface": (True, ["model.senders=surface", "training.nodes=200", "model.local_layers=1"]),
}

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def emulation():
    with emulate_mps() if IS_EMULATED else nullcontext():
        yield


def build_plate(size, load):
    mesh = build_square(size, gain=load)
    return meshio.Mesh(mesh.points, mesh.cells, {name: mesh.point_data[name] for name in ("a", "p")})


def build_beam(size, load, length=None):
    mesh = make_grid((size, 3, 3), lambda points: points * (length or size / 4, 1, 1))
    x, _, z = mesh.points.T
    mesh.point_data["p"] = load * (x.max() - x) * (z + 1)
    return mesh


def write_study(directory, build_mesh, inputs):
    """Write Gmsh files of unequal sizes, a table and a recipe, and return the recipe's path."""
    rows = ["case,load"]
    for index, load in enumerate(np.random.default_rng(0).uniform(1, 2, CASE_COUNT + 2)):
        path = directory / ("train" if index < CASE_COUNT else "test") / f"case_{index}.msh"
        path.parent.mkdir(exist_ok=True)
        meshio.write(path, build_mesh(8 + index % 4, load), "gmsh")
        rows.append(f"{path.stem},{load}")
    (directory / "cases.csv").write_text("\n".join(rows))
    data = {"cases": "train", "test": "test", "table": "cases.csv", "inputs": inputs, "outputs": ["p"]}
    recipe = {"data": data, "quantities": {"peak": {"max": "p"}, "average": {"mean": "p"}}}
    (directory / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return directory / "recipe.yaml"


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3 * np.nanmax(np.abs(expected)))


def check_training(recipe, run_directory):
    states = []
    monitor = TrainingMonitor(states.append, lambda: bool(states) and states[-1].step >= STOP_STEP)
    stopped = run_training(recipe, run_directory, DEVICE, False, monitor)
    assert STOP_STEP <= stopped.state.step < STEP_COUNT
    assert stopped.metrics is None
    resumed = run_training(recipe, run_directory, DEVICE, True)
    history = resumed.state.history
    assert resumed.state.step == STEP_COUNT
    assert history[: len(stopped.state.history)] == stopped.state.history
    assert resumed.state.rollback_count == 0
    assert resumed.state.best_error < 0.9 * history[0]["validation_error"]
    assert resumed.metrics["run"]["device"].startswith(DEVICE)
    assert 0 < resumed.metrics["test"]["p"]["centred_l2"] < 1


def check_mesh_predictions(model, cpu_model, mesh):
    rows = [{"load": 1.3}, {"load": 1.6}]
    predictions = model.predict_rows(model.load_case(mesh), rows)
    expected_predictions = cpu_model.predict_rows(cpu_model.load_case(mesh), rows)
    for prediction, expected in zip(predictions, expected_predictions, strict=True):
        assert_close(prediction.fields["p"], expected.fields["p"])
        assert_close(prediction.compute_uncertainty()["p"], expected.compute_uncertainty()["p"])
        for name in ("peak", "average"):
            assert_close(
                model.compute_estimates(prediction)[name].value,
                cpu_model.compute_estimates(expected)[name].value,
            )


def predict_points(model, mesh, points):
    """Return the field at `points`, and the quantities from the surface's quadrature."""
    [prediction] = model.prepare_design(model.load_case(mesh), build_query(points, None))(
        [{"load": 1.5}], False
    )
    estimates = model.compute_estimates(prediction)
    [[queried]] = model.build_output(prediction, estimates, True).blocks.values()
    return queried.point_fields["p"], [estimate.value for estimate in estimates.values()]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_kind_trains_resumes_and_predicts_as_on_the_cpu(variant, tmp_path):
    reads_surface, overrides = VARIANTS[variant]
    build_mesh = build_beam if reads_surface else build_plate
    recipe_path = write_study(tmp_path, build_mesh, ["load"] if reads_surface else ["a", "load"])
    check_training(load_recipe(recipe_path, [*COMMON_OVERRIDES, *overrides]), tmp_path / "run")

    load_model = partial(Surrogate.load, tmp_path / "run")
    cpu_model = load_model("cpu")
    mesh = build_beam(14, 1.5, length=2.4) if reads_surface else build_plate(14, 1.5)
    whole_model = load_model(DEVICE)
    tiled_model = load_model(DEVICE, memory=1e-4)
    assert next(whole_model.network.parameters()).device.type == torch.device(DEVICE).type
    for model in (whole_model, tiled_model):
        check_mesh_predictions(model, cpu_model, mesh)
    if reads_surface:
        points = np.random.default_rng(1).uniform(0.1, 0.9, (50, 3))
        results = (predict_points(model, mesh, points) for model in (whole_model, cpu_model))
        for actual, expected in zip(*results, strict=True):
            assert_close(actual, expected)
    else:
        tiles = tiled_model.mesh_encoder.prepare_mesh(tiled_model.load_case(mesh)).tiles
        assert bool(tiles) == tiled_model.network.takes_tiles
