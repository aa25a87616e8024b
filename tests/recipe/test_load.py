from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.recipe.load import MAX_BYTES, dump_recipe, load_recipe, make_relative

MINIMAL_RECIPE = "data:\n  cases: runs/*.vtu\n  outputs: [p]\n"


@pytest.fixture(scope="module")
def load_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "recipe.yaml"

    def write_and_load(text, *overrides, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return load_recipe(path, overrides)

    write_and_load.path = path
    return write_and_load


def test_paths_are_relative_to_the_recipe_and_overrides_to_the_working_directory(load_text):
    recipe = load_text(MINIMAL_RECIPE, "data.test=held/*.vtu")
    assert recipe.data.cases == (str(load_text.path.parent / "runs/*.vtu"),)
    assert recipe.data.test == ("held/*.vtu",)


def test_values_take_the_type_of_their_key(load_text):
    recipe = load_text("data: {cases: a, outputs: [on, 1e3], time: 1e-2}\ntraining: {learning_rate: 1e-3}")
    assert (recipe.data.outputs, recipe.data.time, recipe.training.learning_rate) == (
        ("on", "1e3"),
        0.01,
        0.001,
    )


def test_numbers_are_read_as_in_tables(load_text):
    text = (
        MINIMAL_RECIPE
        + "  time: 0,25\n  block: 2,5\ngraph:\n  radius: 1,5D-2\nquantities:\n  peak: {max: p}\n"
    )
    overrides = ["training.steps=1e3", "training.weights.p=2,5", "quantities.peak.reference=0,5"]
    recipe = load_text(text, *overrides)
    assert (recipe.data.time, recipe.data.block, recipe.graph.radius) == (0.25, "2,5", 0.015)
    assert (recipe.training.steps, recipe.training.weights) == (1000, {"p": 2.5})
    assert recipe.quantities["peak"].reference == 0.5
    with pytest.raises(InputError, match='training.steps: "1,500" may mean'):
        load_text(MINIMAL_RECIPE, "training.steps=1,500")
    with pytest.raises(InputError, match="decimal point"):
        load_text(MINIMAL_RECIPE + "training: {minutes: 2,5}")


@pytest.mark.parametrize(
    ("path", "expected"), [("D:/data/*.vtu", "D:/data/*.vtu"), ("c:/Work/data/*.vtu", "../data/*.vtu")]
)
def test_a_path_on_another_drive_stays_absolute(path, expected):
    assert make_relative(PureWindowsPath(path), PureWindowsPath("C:/work/run")) == expected


def test_an_override_replaces_the_budget(load_text):
    training = load_text(MINIMAL_RECIPE + "training:\n  minutes: 3\n", "training.epochs=2").training
    assert (training.minutes, training.epochs) == (None, 2)
    training = load_text(MINIMAL_RECIPE, "training.steps=8", "training.minutes=null").training
    assert (training.minutes, training.steps) == (None, 8)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_separators_are_accepted(load_text, encoding):
    saved = "Data:\r\n\r\n  Cases: runs\\*.vtu\r\n  outputs: p\r\n  table:\r\nModel:\r\n  kind: Auto\r\n"
    assert load_text(saved, encoding=encoding) == load_text(MINIMAL_RECIPE)


@pytest.mark.parametrize(
    "text, message",
    [
        (MINIMAL_RECIPE + "training:\n  epoch: 3", 'training.epoch: unknown key; did you mean "epochs"?'),
        (MINIMAL_RECIPE + "  outputs: [q]", 'line 4: "outputs" is set twice'),
        (MINIMAL_RECIPE + "model: {kind: tuker}", 'model.kind: unknown kind "tuker"; did you mean "tucker"?'),
        (MINIMAL_RECIPE + "model: {kind: fno, rank: 3}", "model.rank: unknown key"),
        (MINIMAL_RECIPE + "model: cp", "model: needs keys indented below it"),
        (MINIMAL_RECIPE + "graph: {radius: -1}", "graph.radius: should be 'auto' or greater than 0"),
        (MINIMAL_RECIPE + "training: {minutes: 1, epochs: 2}", "training.epochs: the budget is already set"),
        (MINIMAL_RECIPE + "training: {minutes: .inf}", "training.minutes: should be a valid number"),
        ("data:\n  cases: a", "data.outputs: missing"),
        ("data:\n\tcases: a", "line 2: "),
        ("data:\n  cases: *.vtu", "in quotes"),
        ("", "not a recipe"),
        ("[" * 5000, "nested more than 16 deep"),
        ("#" * (MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda text: text[-30:],
)
def test_error_names_the_file_and_the_key(load_text, text, message):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert str(error.value).startswith(str(load_text.path))
    assert message in str(error.value)


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1, unique=True))
def test_recipe_round_trips_through_yaml(load_text, names):
    recipe = load_text(MINIMAL_RECIPE + "model: {kind: cp}")
    recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"outputs": tuple(names)})})
    assert load_text(dump_recipe(recipe, load_text.path.parent)) == recipe


def test_every_shipped_recipe_loads():
    paths = list((Path(__file__).parents[2] / "recipes").rglob("*.yaml"))
    assert paths
    assert all(load_recipe(path).data.outputs for path in paths)
