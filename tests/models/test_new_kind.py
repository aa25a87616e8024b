import subprocess
import sys

import numpy as np
import pytest

from gnocli import InputError, Surrogate, train
from gnocli.recipe.kinds import NETWORKS
from gnocli.recipe.load import load_recipe
from tests.studies import build_square, write_study


@pytest.fixture
def recipe(tmp_path):
    return write_study(tmp_path, lambda seed: build_square(5, gain=1 + seed / 8), 4, 0, inputs=["a"])


def test_a_registered_kind_validates_trains_and_loads(monkeypatch, recipe, tmp_path):
    monkeypatch.setitem(NETWORKS, "pointwise", "tests.models.example_kind:PointwiseNetwork")
    with pytest.raises(InputError, match='did you mean "units"'):
        load_recipe(recipe, ["model.kind=pointwise", "model.unit=3"])
    overrides = ["model.kind=pointwise", "model.units=3", "training.steps=2", "training.report=false"]
    model = train(recipe, overrides, out=tmp_path / "run")
    loaded_model = Surrogate.load(tmp_path / "run")
    assert loaded_model.parts.settings.units == 3
    assert np.array_equal(loaded_model.predict(build_square(6))["p"], model.predict(build_square(6))["p"])


def test_a_default_recipe_validates_without_torch(recipe):
    code = (
        "import sys; from pathlib import Path; from gnocli.recipe.load import load_recipe; "
        "print(load_recipe(Path(sys.argv[1])).model.kind, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, recipe], text=True).split() == [
        "auto",
        "False",
    ]
