import numpy as np
import pytest
import torch

from gnocli import InputError, train
from gnocli.recipe.load import load_recipe
from gnocli.training import mirror_search
from gnocli.training.loss import compute_relative_errors
from gnocli.training.mirrored_cases import add_mirrored_cases, remove_flag_weights
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from gnocli.training.setup import prepare_training
from tests.studies import build_square, write_study

SMALL = ["model.width=16", "model.layers=1", "training.batch_size=2", "training.report=false"]


def build_case(seed):
    """The map from a to p is symmetric in x and not in y. The field `tilted` is symmetric in neither."""
    mesh = build_square(6)
    x, y, _ = mesh.points.T
    source = np.random.default_rng(seed).normal(size=3) @ [x - 0.5, y - 0.5, np.ones_like(x)]
    mesh.point_data = {"a": source, "p": source * (0.2 + y), "tilted": source * (0.2 + y) * (0.7 + x)}
    return mesh


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("mirrors"), build_case, 20, inputs=["a"])


@pytest.fixture(autouse=True)
def search_on_any_budget(monkeypatch):
    monkeypatch.setattr(mirror_search, "MIN_CASE_VISITS", 0)


def prepare_setup(recipe_path, *overrides):
    return prepare_training(
        load_recipe(recipe_path, [*SMALL, *overrides]), torch.device("cpu"), allows_refit=True
    )


def test_an_axis_must_suit_every_output(recipe_path):
    assert mirror_search.find_mirrors(prepare_setup(recipe_path, "data.outputs=[p, tilted]")) == ()


def test_the_symmetric_axis_is_recorded_and_the_run_resumes(recipe_path, tmp_path):
    recipe = load_recipe(recipe_path, [*SMALL, "training.steps=12"])
    states = []
    run_training(
        recipe, tmp_path / "a", "cpu", False, TrainingMonitor(states.append, lambda: len(states) == 5)
    )
    stored_recipe = load_recipe(tmp_path / "a/recipe.yaml")
    assert stored_recipe.training.mirrors == ("x",)
    resumed = run_training(recipe, tmp_path / "a", "cpu", True).model.network
    expected = run_training(stored_recipe, tmp_path / "b", "cpu").model.network
    assert all(map(torch.equal, resumed.parameters(), expected.parameters()))
    train(tmp_path / "b/recipe.yaml", [f"training.start_from={tmp_path / 'b'}"], out=tmp_path / "tuned")
    assert load_recipe(tmp_path / "tuned/recipe.yaml").training.mirrors == ()


def test_removing_the_flags_keeps_the_predictions_of_real_cases(recipe_path):
    setup = prepare_setup(recipe_path, "training.mirrors=[y, x]")
    flagged = add_mirrored_cases(setup)
    assert (len(flagged.sampler.cases), flagged.sampler.refit_count) == (80, 20)
    assert len({tuple(case.inputs[0, -3:].tolist()) for case in flagged.sampler.cases}) == 4
    network = flagged.initial_network
    torch.nn.init.normal_(network.readout)
    actual = compute_relative_errors(remove_flag_weights(network, flagged), setup.validation_cases)
    torch.testing.assert_close(actual, compute_relative_errors(network, flagged.validation_cases))


def test_a_false_mirror_does_not_bias_the_model_as_a_false_declaration_does(recipe_path, tmp_path):
    overrides = "training.mirrors=[y]", "data.symmetries={mirror: y, through: [0, 0.5, 0]}"
    recipes = [load_recipe(recipe_path, [*SMALL, "training.steps=1200", override]) for override in overrides]
    flagged_error, declared_error = (
        run_training(recipe, tmp_path / str(index), "cpu").metrics["test"]["p"]["centred_l2"]
        for index, recipe in enumerate(recipes)
    )
    assert flagged_error < 0.3 * declared_error


@pytest.mark.parametrize(
    ("override", "message"),
    [("training.mirrors=[z]", "extend only along x and y"), ("training.nodes=16", "reads whole meshes")],
)
def test_a_mirror_that_cannot_apply_is_refused(recipe_path, override, message):
    with pytest.raises(InputError, match=f"training.mirrors: .*{message}"):
        mirror_search.resolve_mirrors(prepare_setup(recipe_path, "training.mirrors=[x]", override))
