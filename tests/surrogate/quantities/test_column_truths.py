import pytest

from gnocli import Surrogate, train
from gnocli.data.table import read_table
from gnocli.errors import GnoWarning
from gnocli.evaluation.files import evaluate_job
from gnocli.surrogate.jobs import plan_job
from tests.studies import build_square, write_study


def test_column_is_learned_and_measured_where_the_table_has_it(tmp_path):
    recipe = write_study(
        tmp_path, lambda seed: build_square(gain=seed + 1), 10, 0, table="t.csv", inputs=["gain"]
    )
    path = tmp_path / "t.csv"
    path.write_text("case,gain,torque\n" + "".join(f"case_{n},{n + 1},{3 * n}\n" for n in range(10)))
    overrides = ["model.kind=pod", "training.report=false", "quantities.half={column: torque, reference: 2}"]
    train(recipe, overrides, out=tmp_path / "run")
    model = Surrogate.load(tmp_path / "run")

    path.write_text("case,gain,torque\ncase_0,1,\ncase_3,4,9\n")
    paths = [tmp_path / f"train/case_{n}.vtu" for n in (0, 3)]
    with pytest.warns(GnoWarning) as warnings:
        evaluation = evaluate_job(model, plan_job(model, paths, read_table(path), {}, may_study=False))
    assert [result.truths for result in evaluation.training.values()] == [{}, {"half": 4.5}]
    assert evaluation.training[1].estimates["half"].value == pytest.approx(4.5, rel=1e-3)
    assert any('left out of the errors of "torque"' in str(each.message) for each in warnings)
