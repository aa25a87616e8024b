import meshio
import numpy as np
import pytest
import pyvista
import torch

from gnocli import Surrogate, train
from gnocli.data.batch import collate_cases
from gnocli.data.loading import build_loaded_case
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.models import NETWORKS
from tests.studies import build_square, write_study


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return write_study(
        tmp_path_factory.mktemp("study"),
        lambda seed: build_square(8, gain=1 + seed % 9 / 8),
        8,
        0,
        inputs=["a"],
    )


@pytest.fixture(scope="module", params=NETWORKS)
def run(request, recipe):
    run_directory = recipe.parent / request.param
    overrides = [
        f"model.kind={request.param}",
        "model.width=8",
        "model.layers=2",
        "training.steps=80",
        "training.learning_rate=0.02",
    ]
    return train(recipe, overrides, out=run_directory), run_directory


def test_saved_model_predicts_another_resolution(run, gno, tmp_path):
    build_square(15, gain=1.3).write(tmp_path / "fine.vtu")
    assert gno("predict", run[1], "fine.vtu").status == 0
    mesh = pyvista.read(tmp_path / "predictions/fine.vtu")
    assert np.linalg.norm(mesh["p_error"]) < 0.5 * np.linalg.norm(mesh["p_true"] - mesh["p_true"].mean())


def test_loaded_model_predicts_identically(run):
    assert np.array_equal(
        Surrogate.load(run[1]).predict(build_square(9))["p"], run[0].predict(build_square(9))["p"]
    )


def test_prediction_is_equivariant_to_node_order(run):
    mesh = build_square(9)
    order = np.random.default_rng(0).permutation(81)
    cells = [("triangle", np.argsort(order)[mesh.cells[0].data][::-1])]
    shuffled = meshio.Mesh(mesh.points[order], cells, {"a": mesh.point_data["a"][order]})
    np.testing.assert_allclose(run[0].predict(shuffled)["p"], run[0].predict(mesh)["p"][order], atol=1e-4)


@pytest.mark.parametrize("sizes", [(8, 8, 8), (7, 10, 8)])
def test_a_case_does_not_depend_on_its_batch(run, sizes):
    model = run[0]
    cases = [
        build_loaded_case([convert_to_mesh(build_square(n, gain=1 + i))], model.encoding.read_options)
        for i, n in enumerate(sizes)
    ]
    encoded_cases = [
        model.encoding.encode_case(case, model.mesh_encoder.prepare_mesh(case), {}) for case in cases
    ]
    with torch.no_grad():
        expected = torch.cat([model.network(collate_cases([encoded_case])) for encoded_case in encoded_cases])
        torch.testing.assert_close(
            model.network(collate_cases(encoded_cases)), expected, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("n", [9, 25])
def test_tiled_prediction_equals_untiled(run, n):
    tiled = Surrogate.load(run[1], memory=1e-4)
    mesh = build_square(n)
    prediction = tiled.predict(mesh)
    assert bool(tiled.mesh_encoder.prepare_mesh(tiled.load_case(mesh)).tiles) == (
        tiled.parts.settings.kind not in ("fno", "fourier-graph")
    )
    np.testing.assert_allclose(prediction["p"], run[0].predict(mesh)["p"], atol=2e-5)


def test_recomputed_activations_give_the_same_gradients(run, monkeypatch):
    model = run[0]
    case = build_loaded_case([convert_to_mesh(build_square(9))], model.encoding.read_options)
    batch = collate_cases([model.encoding.encode_case(case, model.mesh_encoder.prepare_mesh(case), {})])
    gradients = []
    for limit in (100, 10):
        monkeypatch.setattr("gnocli.ops.recompute.MAX_STORED_NODES", limit)
        loss = model.network(batch).square().sum()
        gradients.append(torch.autograd.grad(loss, list(model.network.parameters()), materialize_grads=True))
    torch.testing.assert_close(*gradients)
