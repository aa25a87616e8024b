import json
from pathlib import Path

import meshio
import pytest

from gnocli import Surrogate, train
from gnocli.data.encoding import Encoding
from tests.loads import read_summary
from tests.studies import QUICK, build_square, write_study


@pytest.fixture(scope="module", params=["local-global", "pod"])
def run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    recipe = write_study(
        directory, lambda seed: build_square(gain=seed % 99 / 9), 18, 0, table="t.csv", inputs=["gain"]
    )
    (directory / "t.csv").write_text("case,gain\n" + "".join(f"case_{n},{n / 9}\n" for n in range(18)))
    model_overrides = ["model.kind=pod"] if request.param == "pod" else [*QUICK, "model.kind=local-global"]
    common_overrides = ["quantities.Peak={max: p}", "training.validation=0.5", "training.report=false"]
    train(recipe, [*model_overrides, *common_overrides], out=directory / "run")
    return directory / "run"


def predict_designs(gno, run, table_text, *options):
    Path("designs.csv").write_text(table_text)
    return gno("predict", run, run.parent / "train/case_3.vtu", "--table", "designs.csv", *options)


def test_each_row_is_a_design_and_the_mesh_is_encoded_once(gno, run, monkeypatch):
    calls = []
    encode_mesh = Encoding.encode_mesh
    monkeypatch.setattr(Encoding, "encode_mesh", lambda *args: calls.append(1) or encode_mesh(*args))
    assert predict_designs(gno, run, "gain\n0.2\n1.5\n0.7\n").status == 0
    assert len(calls) == 1
    assert [(row["case"], row["gain"]) for row in read_summary()] == [
        ("row_1", "0.2"),
        ("row_2", "1.5"),
        ("row_3", "0.7"),
    ]
    for row in read_summary():
        point_data = meshio.read(f"predictions/{row['case']}.vtu").point_data
        expected = Surrogate.load(run).predict(build_square(), gain=float(row["gain"]))["p"]
        assert point_data["p"] == pytest.approx(expected, abs=1e-4) and "p_true" not in point_data
        is_regression = row.get("Peak_predicted_by") == "regression"
        peak_field = (
            build_square(gain=float(row["gain"])).point_data["p"] if is_regression else point_data["p"]
        )
        assert float(row["Peak"]) == pytest.approx(peak_field.max(), rel=0.02 if is_regression else 1e-6)
        assert float(row["Peak_low"]) < float(row["Peak"]) < float(row["Peak_high"])


def test_table_of_cases_predicts_only_the_matching_row(gno, run):
    assert predict_designs(gno, run, "case,gain\ncase_2,0.1\ncase_3,0.333333\n").status == 0
    assert [(row["case"], row["gain"]) for row in read_summary()] == [("case_3", "0.333333")]
    assert "p_true" in meshio.read("predictions/case_3.vtu").point_data


def test_summary_only_writes_no_fields(gno, run):
    outcome = predict_designs(gno, run, "gain\n1\n50\n", "--summary-only")
    assert [path.name for path in Path("predictions").glob("[!.]*")] == ["summary.csv"]
    assert [row["familiar"] for row in read_summary()] == ["true", "false"] and "row_2" in outcome.err


def test_invalid_row_is_reported_and_other_rows_are_written(gno, run, monkeypatch):
    encode_case = Encoding.encode_case

    def encode_with_invalid_row(encoding, case, mesh_tensors, parameters):
        parameters = {"gain": "two"} if parameters["gain"] == 2 else parameters
        return encode_case(encoding, case, mesh_tensors, parameters)

    monkeypatch.setattr(Encoding, "encode_case", encode_with_invalid_row)
    outcome = predict_designs(gno, run, "gain\n1\n2\n1.5\n")
    assert outcome.status == 2 and 'designs.csv, "row_2"' in outcome.err
    assert [row["case"] for row in read_summary()] == ["row_1", "row_3"]


def test_design_names_are_escaped_in_cells_and_file_names(gno, run):
    assert predict_designs(gno, run, "case,gain\n../up,1\n=A1,1\n<b>[red],1\nnul,1\n").status == 0
    assert [row["case"] for row in read_summary()] == ["../up", "'=A1", "<b>[red]", "nul"]
    assert {path.stem for path in Path().rglob("*.vtu")} == {"_._up", "=A1", "_b_[red]", "_nul"}
    outcome = predict_designs(gno, run, "case,gain\na/b,1\nA:b,2\n")
    assert outcome.status == 2 and "would share the file" in outcome.err


def test_evaluate_reports_quantity_metrics(gno, run):
    outcome = gno("evaluate", run, run.parent / "train", "--table", run.parent / "t.csv", "--json")
    metrics = json.loads(outcome.out)["training_quantities"]["Peak"]
    assert metrics.keys() == json.loads((run / "metrics.json").read_text())["quantities"]["Peak"].keys()
    assert metrics["coverage"] >= 0.5 and metrics["r2"] <= 1


@pytest.mark.parametrize("override, message", [("q={max: pp}", "data.outputs"), ("case={max: p}", "rename")])
def test_invalid_quantity_is_rejected_before_training(gno, tmp_path, override, message):
    outcome = gno("train", write_study(tmp_path), *QUICK, f"quantities.{override}", "--out", "run")
    assert outcome.status == 2 and message in outcome.err and not Path("run").exists()
