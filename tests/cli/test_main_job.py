import csv
import json
import shutil
import subprocess
import sys

import meshio
import numpy as np
import pytest
import pyvista

from gnocli import Surrogate, train
from tests.studies import QUICK, build_square, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Cases that differ in shape and in a parameter, and a run trained on them."""
    directory = tmp_path_factory.mktemp("study")
    gains = {seed: 1 + seed % 7 / 6 for seed in (*range(20), 100, 101)}
    (directory / "cases.csv").write_text("case,gain\n" + "".join(f"case_{s},{g}\n" for s, g in gains.items()))
    recipe = write_study(
        directory,
        lambda s: build_square(seed=s, gain=gains[s]),
        20,
        table="cases.csv",
        inputs=["gain"],
        outputs=["p", "v", "k"],
    )
    train(recipe, ["training.steps=250", "model.width=32", "model.layers=2"], out=directory / "run")
    return directory


def test_training_converges_and_writes_all_run_files(study):
    run = study / "run"
    assert {path.name for path in run.iterdir()} >= {
        "model.gno",
        "recipe.yaml",
        "metrics.json",
        "history.csv",
    }
    for errors in json.loads((run / "metrics.json").read_text())["test"].values():
        assert errors["relative_l2"] < 0.15 * errors["mean_relative_l2"]


def test_evaluate_and_written_fields_match_the_run_metrics(gno, study):
    outcome = gno("evaluate", study / "run", study / "test", "--table", study / "cases.csv", "--json")
    error = json.loads(outcome.out)["test"]["p"]["relative_l2"]
    assert error == pytest.approx(
        json.loads((study / "run/metrics.json").read_text())["test"]["p"]["relative_l2"]
    )
    meshes = [pyvista.read(path) for path in (study / "run/predictions").glob("*.vtu")]
    assert np.mean(
        [np.linalg.norm(m["p_error"]) / np.linalg.norm(m["p_true"]) for m in meshes]
    ) == pytest.approx(error)


def test_model_file_predicts_on_a_gmsh_mesh_without_fields(gno, study, tmp_path):
    solved = build_square(9, seed=5, gain=1.5)
    meshio.Mesh(solved.points, solved.cells).write(tmp_path / "new.msh", file_format="gmsh22")
    shutil.copy(study / "run/model.gno", tmp_path)
    assert gno("predict", "model.gno", "new.msh", "--set", "gain=1.5").status == 0
    mesh = pyvista.read(tmp_path / "predictions/new.vtu")
    assert np.array_equal(mesh.points, solved.points)
    assert np.array_equal(mesh.cells_dict[5], solved.cells[0].data)
    assert np.abs(mesh.point_data["p"] - solved.point_data["p"]).mean() < 0.1
    assert np.abs(mesh.cell_data["k"] - solved.cell_data["k"][0]).mean() < 0.1
    assert mesh["v"].shape == (81, 3) and not mesh["v"][:, 2].any()
    assert [row["case"] for row in csv.DictReader((tmp_path / "predictions/summary.csv").open())] == ["new"]


def test_python_api_accepts_paths_and_meshes_and_overrides_drop_the_truth(study):
    model = Surrogate.load(study / "run")
    path = study / "test/case_100.vtu"
    meshes = [
        model.predict(source, gain=2) for source in (path, str(path), meshio.read(path), pyvista.read(path))
    ]
    assert all(np.array_equal(mesh["p"], meshes[0]["p"]) for mesh in meshes)
    assert "p_true" not in meshes[0].point_data and "a_original" in meshes[0].point_data


def test_graph_files_train_the_same_model_without_mesh_libraries(gno, tmp_path):
    recipe = write_study(tmp_path, cases=4, inputs=["a"])
    outcome = gno("build-graph", "train", "--view")
    assert "case_3" in outcome.out and "neighbours per node" in outcome.out
    assert set(pyvista.read(tmp_path / "graphs/views/case_0.vtu").celltypes) == {3}
    assert gno("build-graph", "test", "--out", "test_graphs").status == 0
    assert gno("train", recipe, *QUICK, "--out", "meshes").status == 0
    block_imports = (
        "import sys; sys.modules.update(dict.fromkeys(['meshio', 'pyvista', 'vtkmodules', 'matplotlib']))"
    )
    command = [
        sys.executable,
        "-c",
        f"{block_imports}; from gnocli.cli import main; main()",
        "train",
        recipe,
        *QUICK,
    ]
    process = subprocess.run(
        [*command, "data.cases=graphs", "data.test=test_graphs", "--out=from_graphs"], capture_output=True
    )
    assert process.returncode == 0, process.stderr
    assert b"gno predict" in process.stderr
    errors = [
        json.loads((tmp_path / run / "metrics.json").read_text())["test"]["p"]
        for run in ("meshes", "from_graphs")
    ]
    assert errors[0]["relative_l2"] == pytest.approx(errors[1]["relative_l2"], rel=1e-4)
    assert gno("predict", "from_graphs", "test_graphs").status == 0
    assert pyvista.read(tmp_path / "predictions/case_100.vtu").n_cells == 50


def test_graph_cache_is_reused_and_invalidated_by_mesh_or_radius(gno, tmp_path):
    recipe = write_study(tmp_path, cases=3, tests=0, inputs=["a"])
    cache = tmp_path / "runs/.gno-cache"

    def train_and_list_cache(*overrides):
        assert gno("train", recipe, *QUICK, *overrides).status == 0
        return {(path.name, path.stat().st_mtime_ns) for path in cache.iterdir()}

    initial_files = train_and_list_cache("graph.radius=0.4")
    assert len(initial_files) == 3 and train_and_list_cache("graph.radius=0.4") == initial_files
    build_square(seed=9).write(tmp_path / "train/case_1.vtu")
    assert len(train_and_list_cache("graph.radius=0.4")) == 4
    assert len(train_and_list_cache("graph.radius=0.5")) == 7


def write_nan_values(directory):
    mesh = build_square(seed=100)
    mesh.point_data["p"][:3] = np.nan
    mesh.write(directory / "test/case_100.vtu")


def truncate_case(directory):
    path = directory / "train/case_2.vtu"
    path.write_bytes(path.read_bytes()[:-600])


@pytest.mark.parametrize(
    "corrupt_study, override, message",
    [
        (None, "data.cases=absent", "absent: no such file"),
        (None, "data.outputs=pp", 'case_0.vtu: has no field "pp"; did you mean "p"?'),
        (None, "data.inputs=[p]", '"p" is in data.inputs and data.outputs'),
        (None, "training.sed=1", 'training.sed: unknown key; did you mean "seed"?'),
        (None, "graph.radius=100", "larger than the whole mesh"),
        (None, "graph.radius=0.001", "without a neighbour"),
        (None, "data.test=train/case_1.vtu", "this test case is also the training case"),
        (
            write_nan_values,
            "training.seed=0",
            'case_100.vtu has diverged or is incomplete: "p" has 3 NaN or infinite values',
        ),
        (truncate_case, "training.seed=0", "case_2.vtu: "),
    ],
)
def test_invalid_input_is_rejected_before_training(gno, tmp_path, corrupt_study, override, message):
    recipe = write_study(tmp_path, cases=3, tests=1)
    if corrupt_study:
        corrupt_study(tmp_path)
    outcome = gno("train", recipe, *QUICK, override, "--out", "run")
    assert (outcome.status, outcome.err.count("error:")) == (2, 1)
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_duplicate_case_is_reported_and_counted_once(gno, tmp_path):
    recipe = write_study(tmp_path, cases=3, tests=0)
    shutil.copy(tmp_path / "train/case_1.vtu", tmp_path / "train/repeated.vtu")
    outcome = gno("train", recipe, *QUICK, "training.validation=0", "--out", "run")
    assert "repeated.vtu is a duplicate of" in outcome.err and "3 cases to fit" in outcome.err


def test_user_files_are_not_overwritten(gno, study, tmp_path):
    for name in ("train", "test"):
        shutil.copytree(study / name, tmp_path / name)
    shutil.copy(tmp_path / "test/case_100.vtu", tmp_path / "train")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.vtu")}
    command = ["predict", study / "run", "test", "--set", "gain=1", "--out"]
    assert "is an input" in gno(*command, "test").err
    assert "was not written by gno" in gno(*command, "train").err
    assert "already in use" in gno("train", study / "recipe.yaml", "--out", "train").err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.vtu")}
    assert [gno(*command, "fresh").status for _ in range(2)] == [0, 0]


def test_unreadable_file_is_reported_and_other_cases_are_written(gno, study, tmp_path):
    shutil.copytree(study / "train", tmp_path / "train")
    truncate_case(tmp_path)
    outcome = gno("predict", study / "run", "train", "--set", "gain=1")
    assert outcome.status == 2 and "case_2.vtu" in outcome.err
    assert len(list((tmp_path / "predictions").glob("*.vtu"))) == 19


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "needs a value for gain"),
        (["--set", "gian=1"], 'did you mean "gain"?'),
        (["--set", "gain=fast"], "not a number"),
        (["--set", "gain=nan"], "give a finite number"),
        (["--set", "gain=1", "--device", "tpu"], "unknown device"),
    ],
)
def test_predict_rejects_invalid_arguments(gno, study, arguments, message):
    outcome = gno("predict", study / "run", study / "test/case_100.vtu", *arguments)
    assert outcome.status == 2 and message in outcome.err


def test_predictions_are_rejected_as_training_cases(gno, study):
    outcome = gno("train", study / "recipe.yaml", f"data.cases={study / 'run/predictions'}", "data.test=")
    assert outcome.status == 2 and "a prediction by gno" in outcome.err
