import json
import logging
from types import SimpleNamespace

import meshio
import numpy as np
import pytest
import pyvista
import torch

from gnocli import InputError, train
from gnocli.recipe.load import load_recipe
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.studies import QUICK, build_square, write_study

SMALL_OVERRIDES = ["model.width=16", "model.layers=2"]


def load_test_errors(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())["test"]


def have_equal_weights(*models):
    return all(map(torch.equal, *(model.network.state_dict().values() for model in models)))


def test_train_prints_nothing_and_logs_progress_at_info(tmp_path, capfd, caplog):
    with caplog.at_level(logging.INFO, logger="gnocli"):
        train(write_study(tmp_path), QUICK, out=tmp_path / "run")
    assert capfd.readouterr() == ("", "")
    assert {(record.name.split(".")[0], record.levelname) for record in caplog.records} == {
        ("gnocli", "INFO")
    }
    assert caplog.messages[0] == "reading the cases"
    assert any("cases to fit" in message for message in caplog.messages)
    assert sum(", step " in message and ", error " in message for message in caplog.messages) == 4
    assert caplog.messages[-1] == f"wrote {tmp_path / 'run'}"


def test_repeated_and_resumed_runs_are_bitwise_identical(tmp_path, senders_override):
    recipe = write_study(tmp_path, cases=11, inputs=["a"])
    overrides = [*SMALL_OVERRIDES, senders_override, "training.epochs=9", "training.batch_size=4"]
    reference = train(recipe, overrides, out=tmp_path / "reference")
    steps = []
    monitor = TrainingMonitor(on_step=steps.append, should_stop=lambda: len(steps) == 13)
    assert run_training(load_recipe(recipe, overrides), tmp_path / "resumed", monitor=monitor).metrics is None
    with pytest.raises(InputError, match="training.seed was 0, not 1"):
        train(recipe, [*overrides, "training.seed=1"], out=tmp_path / "resumed", resume=True)
    assert have_equal_weights(reference, train(recipe, overrides, out=tmp_path / "resumed", resume=True))
    assert have_equal_weights(reference, train(tmp_path / "reference/recipe.yaml", out=tmp_path / "repeated"))
    assert not have_equal_weights(
        reference, train(recipe, [*overrides, "training.seed=1"], out=tmp_path / "other_seed")
    )


def test_the_model_is_independent_of_the_test_cases(tmp_path, senders_override):
    recipe = write_study(tmp_path, inputs=["a"])
    train(recipe, [*QUICK, senders_override], out=tmp_path / "first")
    build_square(12, scale=3, gain=50).write(tmp_path / "test/case_100.vtu")
    train(recipe, [*QUICK, senders_override], out=tmp_path / "second")
    assert (tmp_path / "first/model.gno").read_bytes() == (tmp_path / "second/model.gno").read_bytes()


def test_units_and_offsets_do_not_change_the_error(tmp_path, senders_override):
    def create_rescaled_mesh(seed):
        mesh = build_square(seed=seed, scale=1000, shift=1e6)
        mesh.point_data["p"] = 101_325 + 3 * mesh.point_data["p"]
        return mesh

    for name, create_mesh in (
        ("metres", lambda seed: build_square(seed=seed)),
        ("millimetres", create_rescaled_mesh),
    ):
        train(
            write_study(tmp_path / name, create_mesh, inputs=["a"]),
            [*SMALL_OVERRIDES, senders_override, "training.steps=60"],
            out=tmp_path / name / "run",
        )
    original_error, rescaled_error = (
        load_test_errors(tmp_path / name / "run")["p"]["centred_l2"] for name in ("metres", "millimetres")
    )
    assert rescaled_error == pytest.approx(original_error, rel=0.05)


def test_constant_fields_and_zero_targets_produce_no_nan(tmp_path, senders_override):
    def create_constant_mesh(seed):
        mesh = build_square(seed=seed)
        mesh.point_data |= {"a": np.ones(36), "c": np.full(36, 5.0), "p": mesh.point_data["p"] * (seed % 2)}
        return mesh

    model = train(
        write_study(tmp_path, create_constant_mesh, inputs=["a"], outputs=["p", "c"]),
        [*QUICK, senders_override],
        out=tmp_path / "run",
    )
    assert (model.predict(create_constant_mesh(7))["c"] == 5).all()
    assert "NaN" not in (tmp_path / "run/metrics.json").read_text()
    assert load_test_errors(tmp_path / "run")["c"]["centred_l2"] is None


def test_material_ids_are_categories(tmp_path, senders_override):
    recipe = write_study(tmp_path, inputs=["material"], outputs=["k"])
    model = train(recipe, [*QUICK, senders_override], out=tmp_path / "run")
    mesh = build_square()
    assert model.predict(mesh).cell_data["k"].shape == (50,)
    mesh.cell_data["material"][0][0] = 3
    with pytest.raises(InputError, match='"material" is "3", which no training case had'):
        model.predict(mesh)


@pytest.mark.parametrize(
    "base_mesh",
    [
        pyvista.Sphere(theta_resolution=8, phi_resolution=8),
        pyvista.ImageData(dimensions=(4, 4, 4)).cast_to_unstructured_grid(),
        pyvista.Plane(direction=(0, 1, 0), i_resolution=5, j_resolution=5),
        pyvista.lines_from_points(np.linspace([0, 0, 0], [1, 0, 0], 20)),
    ],
    ids=["surface", "volume", "x-z plane", "line"],
)
def test_training_converges_for_every_mesh_dimension(tmp_path, base_mesh):
    def create_mesh(seed):
        mesh = base_mesh.cast_to_unstructured_grid().copy()
        mesh.clear_data()
        mesh.points = mesh.points * np.random.default_rng(seed).uniform(1, 1.2)
        mesh["p"] = mesh.points @ [1.0, 2.0, 3.0]
        return pyvista.to_meshio(mesh)

    overrides = [*SMALL_OVERRIDES, "model.local_layers=1", "training.steps=200"]
    train(write_study(tmp_path, create_mesh), overrides, out=tmp_path / "run")
    assert load_test_errors(tmp_path / "run")["p"]["centred_l2"] < 0.1


def test_a_mesh_in_another_plane_is_rejected(tmp_path):
    model = train(write_study(tmp_path), QUICK, out=tmp_path / "run")
    mesh = build_square()
    with pytest.raises(InputError, match="extends along z"):
        model.predict(meshio.Mesh(mesh.points[:, [0, 2, 1]], mesh.cells))


def test_a_diverging_learning_rate_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="non-finite loss.*reduce training.learning_rate"):
        train(
            write_study(tmp_path),
            [*SMALL_OVERRIDES, "training.steps=100", "training.learning_rate=1e30"],
            out=tmp_path / "run",
        )


def test_graphs_whose_total_size_exceeds_memory_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=20_000_000))
    with pytest.raises(InputError, match="the cases' graphs .* more than fit in memory.*radius near"):
        train(
            write_study(tmp_path, lambda seed: build_square(20, seed)),
            [*QUICK, "graph.radius=1", "model.local_layers=1"],
            out=tmp_path / "run",
        )
