"""Each user input is applied or rejected, and outputs contain no stale fields."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista

from gnocli import GnoWarning, Surrogate, train
from gnocli.recipe.load import load_recipe
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.loads import compute_solution, read_summary, write_load_study, write_mesh

SOLUTION = compute_solution(2.1)


def predict_with_table(gno, run, text, *paths):
    Path("table.csv").write_text(text)
    return gno("predict", run, *paths, "--table", "table.csv")


def test_solution_with_a_matching_row_is_written_as_truth(gno, load_run):
    write_mesh("part.vtu", T=SOLUTION, flux=SOLUTION)
    predict_with_table(gno, load_run, "case,load\npart,2.1\n", "part.vtu")
    mesh = pyvista.read("predictions/part.vtu")
    assert set(mesh.point_data) == {"T", "T_uncertainty", "T_true", "T_error", "flux"}
    assert mesh.field_data["peak"] == pytest.approx(SOLUTION.max(), 1e-5)


@pytest.mark.parametrize(
    ("fields", "row", "expected"),
    [
        ({"T": 300.0, "flux": 0.0}, "part", {"flux_original"}),  # initial conditions
        ({"T": SOLUTION, "flux": SOLUTION, "zone": 3}, "heavy", {"flux_original", "zone"}),
        ({"flux": SOLUTION, "marker": SOLUTION}, "heavy", {"flux_original", "marker"}),
        ({"T": compute_solution(1.0), "flux": SOLUTION}, "part", {"flux_original"}),  # a training case's
        ({"marker": SOLUTION}, "part", {"marker"}),
    ],
)
def test_stale_solution_fields_get_the_original_suffix(gno, load_run, fields, row, expected):
    write_mesh("part.vtu", **fields)
    assert predict_with_table(gno, load_run, f"case,load\n{row},4\n", "part.vtu").status == 0
    assert set(pyvista.read(f"predictions/{row}.vtu").point_data) == {"T", "T_uncertainty"} | expected


def test_design_named_like_the_mesh_does_not_exclude_other_rows(gno, load_run):
    write_mesh("baseline.vtu")
    predict_with_table(gno, load_run, "case,load,notes\nbaseline,2,a\nheavy,4.5,b\n", "baseline.vtu")
    assert [float(row["peak"]) for row in read_summary()] == pytest.approx(
        [compute_solution(load).max() for load in (2, 4.5)], 1e-5
    )


@pytest.mark.parametrize(("path", "neighbour_path"), [("a.vtu", "b.vtu"), ("a/mesh.vtu", "b/mesh.vtu")])
def test_row_of_a_neighbouring_mesh_is_not_a_design(gno, load_run, path, neighbour_path):
    write_mesh(path)
    write_mesh(neighbour_path)
    outcome = predict_with_table(gno, load_run, "case,load\na,2\nb,3\n", path)
    assert [row["load"] for row in read_summary()] == ["2.0"] and "name other cases" in outcome.err


def test_varying_column_that_is_not_an_input_is_refused(gno, load_run):
    write_mesh("part.vtu")
    outcome = predict_with_table(gno, load_run, "load,ambient\n2,300\n2,350\n", "part.vtu")
    assert outcome.status == 2 and '"ambient" varies' in outcome.err
    outcome = predict_with_table(gno, load_run, "load,ambient\n2,300\n3,300\n", "part.vtu")
    assert outcome.status == 0 and "no input ambient" in outcome.err


def test_row_matching_two_meshes_is_refused(gno, load_run):
    write_mesh("run/a.vtu")
    write_mesh("run/b.vtu")
    outcome = predict_with_table(gno, load_run, "case,load\nrun,2\n", "run")
    assert outcome.status == 2 and "names both" in outcome.err


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_repeated_table_option_is_refused(gno, load_run, command):
    write_mesh("part.vtu", T=SOLUTION)
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("case,load\npart,2.1\n")
    outcome = gno(command, load_run, "part.vtu", "--table", "a.csv", "--table", "b.csv")
    assert outcome.status == 2 and "--table is given 2 times" in outcome.err
    assert not Path("predictions").exists()


def test_column_sets_an_input_field_of_each_mesh(gno):
    write_load_study(case_count=5, write_case=lambda p, k: write_mesh(f"{p}.vtu", k=k, T=compute_solution(k)))
    train("recipe.yaml", ["data.table=", "data.inputs=k", "model.kind=auto", "training.steps=2"], out="run")
    predict_with_table(gno, "run", "case,k\ntest_0,2.5\ntest_1,2.5\n", "test")
    first, second = (pyvista.read(f"predictions/test_{index}.vtu") for index in (0, 1))
    assert np.array_equal(first["T"], second["T"]) and set(first["k"]) == {2.5}
    assert "T_true" not in first.point_data


def test_python_warns_and_returns_quantities_without_an_interval_when_unfamiliar(gno, load_run):
    write_mesh("part.vtu")
    model = Surrogate.load(load_run)
    mesh = model.predict("part.vtu", load=2.1)
    assert mesh["peak_low"] <= mesh["peak"] <= mesh["peak_high"]
    with pytest.warns(GnoWarning, match="part.vtu is unfamiliar: load 40 is outside"):
        mesh = model.predict("part.vtu", load=40)
    assert set(mesh.array_names) == {"T", "peak", "gno_familiar", "gno_prediction"}
    gno("predict", load_run, "part.vtu", "--set", "load=40")
    assert read_summary()[0]["peak_low"] == ""


def test_unfinished_flag_is_stored_in_the_model_file(gno):
    write_load_study(case_count=5)
    recipe = load_recipe("recipe.yaml", ["model.kind=auto", "training.steps=100"])
    run_training(recipe, Path("run"), "cpu", monitor=TrainingMonitor(should_stop=lambda: True))
    shutil.copy("run/model.gno", "copy.gno")
    for command in ("predict", "evaluate"):
        assert (
            "warning: the model is unfinished" in gno(command, "copy.gno", "test", "--table", "cases.csv").err
        )
    assert read_summary()[0]["unfinished_model"] == "true"
    with pytest.warns(GnoWarning, match="unfinished"):
        assert Surrogate.load("copy.gno").predict("test/test_0.vtu", load=2)["gno_unfinished"] == 1


def test_evaluate_separates_training_cases_and_skips_unsolved_ones(gno, load_run):
    Path("mixed").mkdir()
    shutil.copy(load_run.parent / "train/train_0.vtu", "mixed/renamed.vtu")
    write_mesh("mixed/new.vtu", T=SOLUTION)
    write_mesh("mixed/unsolved.vtu", T=300.0)
    Path("table.csv").write_text("case,load\nrenamed,1\nnew,2.1\nunsolved,3\n")
    outcome = gno("evaluate", load_run, "mixed", "--table", "table.csv", "--json")
    result = json.loads(outcome.out)
    assert list(result["by_case"]) == ["new"] and list(result["training_by_case"]) == ["renamed"]
    assert result["quantities"]["peak"]["worst_case"] == "new" and "unsolved.vtu is unsolved" in outcome.err
    Path("table.csv").write_text("case,load\nrenamed,3\n")
    outcome = gno("evaluate", load_run, "mixed/renamed.vtu", "--table", "table.csv")
    assert "had other parameters" in outcome.err


def test_verdict_includes_the_worst_case_of_each_quantity(gno, load_run):
    write_mesh("cases/good.vtu", T=SOLUTION)
    write_mesh("cases/spike.vtu", T=np.r_[9, compute_solution(3.1)[1:]])
    Path("table.csv").write_text("case,load\ngood,2.1\nspike,3.1\n")
    gno("evaluate", load_run, "cases", "--table", "table.csv", "--report")
    verdict = Path("evaluation/report.html").read_text("utf-8").partition("</strong>")[0]
    assert "peak is no better than the mean" in verdict and "in the worst case, spike" in verdict
