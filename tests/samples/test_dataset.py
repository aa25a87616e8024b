import csv
from pathlib import Path

import numpy as np
import pytest
import pyvista
import yaml

from gnocli.samples.dataset import PROBLEMS


@pytest.mark.parametrize("name", PROBLEMS)
def test_recipe_names_the_generated_fields_and_columns(gno, name):
    assert gno("sample", name, "--cases", 1, "--resolution", 20, "--seed", 2).status == 0
    directory = Path("samples", name)
    data = yaml.safe_load((directory / "recipe.yaml").read_text())["data"]
    (train,) = directory.glob(data["cases"])
    (test,) = directory.glob(data["test"])
    assert (train.stem[-8:], test.stem[-8:]) == ("_2000000", "_2001000")
    mesh = pyvista.read(test)
    available_names = set(mesh.point_data)
    if "table" in data:
        rows = list(csv.DictReader((directory / data["table"]).read_text().splitlines()))
        assert [row.pop("case") for row in rows] == [train.stem, test.stem]
        available_names |= set(rows[0])
    assert available_names == {*data.get("inputs", []), *data["outputs"]}
    assert all(mesh[output].std() > 0 for output in data["outputs"])


def test_sample_meshes_match_the_generated_cases(gno):
    assert gno("sample", "plate", "--cases", 1, "--out", "new").status == 0
    for name in ("train/plate_0000.vtu", "test/plate_1000.vtu"):
        generated, committed = (
            pyvista.read(root / name) for root in (Path("new"), Path(__file__).parents[2] / "sample_meshes")
        )
        np.testing.assert_allclose(generated.points, committed.points, atol=1e-12)
        np.testing.assert_allclose(generated["von_mises"], committed["von_mises"], atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plates"], 'did you mean "plate"'),
        (["plate", "--cases", 0], "--cases must be from 1"),
        (["bracket", "--resolution", 5000], "must be from 14 to 40"),
        (["plate", "--out", "mine"], "never overwritten"),
    ],
)
def test_invalid_arguments_write_nothing(gno, tmp_path, arguments, message):
    Path("mine").mkdir()
    Path("mine/recipe.yaml").write_text("mine")
    outcome = gno("sample", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "recipe.yaml"]
    assert Path("mine/recipe.yaml").read_text() == "mine"
