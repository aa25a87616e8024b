import csv
import json
from dataclasses import replace

import meshio
import numpy as np
import pytest
import torch

from gnocli import Surrogate, train
from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.io.write import write_series
from gnocli.recipe.load import load_recipe
from gnocli.surrogate.predictors import NetworkPredictor, PredictorResult
from gnocli.surrogate.rom.pod import decompose_snapshots
from gnocli.surrogate.rom.rbf import select_interpolants
from gnocli.training.model_selection import Calibration, predict_held_out, select_predictors
from gnocli.training.references import fit_references
from gnocli.training.run import _build_model
from gnocli.training.setup import prepare_training
from tests.renumbering import renumber_mesh
from tests.studies import QUICK, build_square, write_study

POD = ["model.kind=pod", "training.report=false"]


def compute_gain(seed):
    return 1 + seed / 19 if seed < 100 else 1.31 + (seed - 100) / 5


def make_solved_mesh(gain, x_scale=1.0, n=6, offset=0.0):
    mesh = build_square(n, gain=gain)
    mesh.points[:, 0] *= x_scale
    mesh.point_data["p"] += offset
    return mesh


def write_gain_study(
    directory, make_mesh=lambda seed: make_solved_mesh(compute_gain(seed)), cases=20, **data
):
    recipe = write_study(directory, make_mesh, cases, **{"table": "cases.csv", "inputs": ["gain"], **data})
    rows = (f"case_{seed},{compute_gain(seed)!r}\n" for seed in (*range(cases), 100, 101))
    (directory / "cases.csv").write_text("case,gain\n" + "".join(rows))
    return recipe


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def read_summary_rows(directory):
    return list(csv.DictReader((directory / "summary.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def deformed(tmp_path_factory):
    """A run of kind auto on one mesh, which the parameter stretches."""
    directory = tmp_path_factory.mktemp("deformed")
    train(
        write_gain_study(directory, lambda seed: make_solved_mesh(compute_gain(seed), compute_gain(seed))),
        QUICK,
        out=directory / "run",
    )
    return directory / "run"


def test_auto_selects_pod_with_lower_validation_error(deformed):
    metrics = read_metrics(deformed)
    choice = metrics["methods"]["p"]
    assert choice["chosen"] == "pod" and choice["centred_l2"]["pod"] < choice["centred_l2"]["network"]
    assert metrics["test"]["p"]["centred_l2"] < 1e-4
    assert [row["predicted_by"] for row in read_summary_rows(deformed / "predictions")] == ["pod", "pod"]


def test_saved_recipe_reproduces_run_and_prints_selected_method(deformed, gno, tmp_path):
    result = gno("train", deformed / "recipe.yaml", "--out", "again")
    assert result.status == 0 and "chosen" in result.out and result.out.count("POD") == 2
    assert read_metrics(tmp_path / "again")["test"] == read_metrics(deformed)["test"]


def test_unexpected_shape_falls_back_to_network_and_is_flagged(deformed, gno):
    make_solved_mesh(1.5, 1.502).write("new.vtu")
    result = gno("predict", deformed, "new.vtu", "--set", "gain=1.5", "--out", "out")
    (row,) = read_summary_rows(deformed.cwd() / "out")
    assert (row["predicted_by"], row["familiar"]) == ("network", "false")
    assert "its points lie up to" in result.err


def test_other_mesh_falls_back_to_network_without_pod_intervals(deformed):
    model = Surrogate.load(deformed)
    assert "p_uncertainty" in model.predict(make_solved_mesh(1.5, 1.5), gain=1.5).point_data
    other = model.predict(make_solved_mesh(1.5, 1.5, n=7), gain=1.5)
    assert other["p"].shape == (49,) and "p_uncertainty" not in other.point_data


def test_network_fallback_is_unfamiliar_even_on_a_similar_mesh(deformed):
    mesh = make_solved_mesh(1.5, 1.5)
    mesh.cells[0].data[[12, 37]] = [[14, 20, 21], [14, 21, 15]]  # one quad's other diagonal
    familiarity = Surrogate.load(deformed).familiarity(mesh, gain=1.5)
    assert not familiarity.familiar and "the network replaces POD" in familiarity.reasons[-1]


def test_renumbered_deformed_mesh_gets_pods_fields_and_intervals(deformed):
    model = Surrogate.load(deformed)
    mesh, point_order, _ = renumber_mesh(make_solved_mesh(1.5, 1.5), seed=0)
    expected = model.predict(make_solved_mesh(1.5, 1.5), gain=1.5)
    actual = model.predict(mesh, gain=1.5)
    np.testing.assert_array_equal(actual["p"], expected["p"][point_order])
    np.testing.assert_allclose(actual["p_uncertainty"], expected["p_uncertainty"][point_order], rtol=0.05)


@pytest.mark.parametrize("is_deformed", [False, True])
def test_pod_fits_cases_that_are_each_numbered_differently(tmp_path, is_deformed):
    def make_mesh(gain, seed):
        mesh = make_solved_mesh(gain, gain if is_deformed else 1.0)
        mesh.point_data["a"] = mesh.points[:, 1].copy()
        return renumber_mesh(mesh, seed)[0]

    names = {"inputs": ["gain", "a", "material"], "outputs": ["v", "k"]}
    recipe = write_gain_study(tmp_path, lambda seed: make_mesh(compute_gain(seed), seed), **names)
    model = train(recipe, POD, out=tmp_path / "run")
    assert read_metrics(tmp_path / "run")["validation"]["k"]["centred_l2"] < 1e-4
    mesh = make_mesh(1.4, 500)
    predicted = model.predict(mesh, gain=1.4)
    np.testing.assert_allclose(predicted["v"], mesh.point_data["v"], atol=1e-5)
    np.testing.assert_allclose(predicted.cell_data["k"], mesh.cell_data["k"][0], atol=1e-5)
    mesh.point_data["a"] = mesh.point_data["a"][::-1].copy()
    with pytest.raises(InputError, match="input fields"):
        model.predict(mesh, gain=1.4)


def test_pod_recognises_rounded_coordinates_with_extra_boundary_cells(tmp_path):
    def make_mesh(gain):
        return build_square(gain=gain, scale=np.pi, shift=[100, 0, 0])

    model = train(
        write_gain_study(tmp_path, lambda seed: make_mesh(compute_gain(seed))), POD, out=tmp_path / "run"
    )
    mesh = renumber_mesh(make_mesh(1.4), seed=1)[0]
    points = np.vstack([np.char.mod("%.6g", mesh.points).astype(float), [101, 1, 0]])
    exported = meshio.Mesh(points, [("line", mesh.cells[0].data[:3, :2]), mesh.cells[0]])
    np.testing.assert_allclose(model.predict(exported, gain=1.4)["p"][:-1], mesh.point_data["p"], atol=1e-5)


def test_kind_pod_predicts_points_and_cells_and_rejects_other_meshes(tmp_path):
    train(write_gain_study(tmp_path, outputs=["v", "k"]), POD, out=tmp_path / "run")
    model = Surrogate.load(tmp_path / "run")
    expected = make_solved_mesh(1.4)
    predicted = model.predict(make_solved_mesh(1.0), gain=1.4)
    np.testing.assert_allclose(predicted["v"], expected.point_data["v"], atol=1e-5)
    np.testing.assert_allclose(predicted.cell_data["k"], expected.cell_data["k"][0], atol=1e-5)
    for mesh, cause in (
        (make_solved_mesh(1.4, n=7), "its cells"),
        (make_solved_mesh(1.4, 1.001), "its points"),
    ):
        with pytest.raises(InputError, match=f"POD cannot predict this case, because {cause}"):
            model.predict(mesh, gain=1.4)
    with pytest.raises(InputError, match="overflows"):
        model.predict(expected, gain=1e100)


def test_pod_fits_time_series(tmp_path):
    recipe = write_gain_study(tmp_path, time="all", cases=14)
    for path in list(tmp_path.glob("t*/*.vtu")):
        gain = compute_gain(int(path.stem[5:]))
        steps = [
            replace(convert_to_mesh(make_solved_mesh(gain * time)), time=time) for time in (0.0, 0.5, 1.0)
        ]
        path.unlink()
        write_series(steps, path.with_suffix(".pvd"))
    steps = train(recipe, POD, out=tmp_path / "run").predict(tmp_path / "test/case_100.pvd", gain=1.2)
    np.testing.assert_allclose(steps[1]["p"], make_solved_mesh(0.6).point_data["p"], atol=1e-5)
    assert all((step["p_uncertainty"] >= 0).all() for step in steps)


def test_method_is_selected_per_output(tmp_path, monkeypatch):
    def make_mesh(seed):
        mesh = make_solved_mesh(compute_gain(seed))
        mesh.point_data["noisy"] = mesh.points[:, 0] + np.random.default_rng(seed).normal(size=36) * (
            seed % 2
        )
        return mesh

    setup = prepare_training(
        load_recipe(write_gain_study(tmp_path, make_mesh, outputs=["p", "noisy"])), torch.device("cpu")
    )

    def predict_cases(self, cases, encoded_cases):
        noisy = cases[0].mesh.point_fields["noisy"]
        return [PredictorResult({"p": np.zeros((36, 1, 1)), "noisy": noisy[:, None, None]})]

    monkeypatch.setattr(NetworkPredictor, "predict_cases", predict_cases)
    selection = select_predictors(setup, setup.initial_network)
    chosen = {name: comparison["chosen"] for name, comparison in selection.comparison.items()}
    assert chosen == {"p": "pod", "noisy": "network"}
    predictions = [predict_held_out(setup, selection, record) for record in selection.held_out_records]
    assert [prediction.pod_outputs for prediction in predictions] == [{"p"}] * 2
    model = _build_model(
        setup, selection.network, fit_references(setup), selection, Calibration(setup.quantities)
    )
    record = setup.dataset.test[0]
    assert model.predict_case(record.case, record.parameters).pod_outputs == {"p"}


def test_held_out_prediction_excludes_its_case(tmp_path):
    recipe = write_gain_study(
        tmp_path, lambda seed: make_solved_mesh(compute_gain(seed), offset=10.0 * (seed == 7))
    )
    train(recipe, POD, out=tmp_path / "run")
    setup = prepare_training(load_recipe(recipe, POD), torch.device("cpu"))
    record = next(record for record in setup.dataset.cases if record.name == "case_7")
    outlier = predict_held_out(setup, select_predictors(setup, None), record)
    np.testing.assert_allclose(
        outlier.fields["p"].ravel(), make_solved_mesh(compute_gain(7)).point_data["p"], atol=0.05
    )


def test_pod_settings_are_invariant_to_field_offset(tmp_path):
    metrics = []
    for name, offset in (("gauge", 0.0), ("absolute", 101_325.0)):
        recipe = write_gain_study(
            tmp_path / name,
            lambda seed, offset=offset: make_solved_mesh(compute_gain(seed) ** 4, offset=offset),
        )
        train(recipe, POD, out=tmp_path / name / "run")
        metrics.append(read_metrics(tmp_path / name / "run"))
    assert metrics[0]["methods"]["p"]["pod"] == metrics[1]["methods"]["p"]["pod"]
    assert metrics[0]["test"]["p"]["centred_l2"] == pytest.approx(
        metrics[1]["test"]["p"]["centred_l2"], rel=0.01
    )


@pytest.mark.parametrize(
    "make_mesh, data, cause",
    [
        (
            lambda seed: build_square(seed=seed),
            {},
            "shapes differ in ways that the table's parameters do not give",
        ),
        (lambda seed: make_solved_mesh(compute_gain(seed), n=5 + seed % 2), {}, "differ in cells"),
        (lambda seed: make_solved_mesh(compute_gain(seed)), {"inputs": ["gain", "a"]}, "input fields"),
    ],
)
def test_pod_reports_why_it_does_not_apply(tmp_path, gno, make_mesh, data, cause):
    recipe = write_gain_study(tmp_path, make_mesh, **data)
    pod_result = gno("train", recipe, *POD, "--out", "a")
    auto_result = gno("train", recipe, *QUICK, "--out", "b")
    assert pod_result.status == 2 and cause in pod_result.err and not (tmp_path / "a").exists()
    assert cause in auto_result.err and read_metrics(tmp_path / "b")["methods"]["p"]["chosen"] == "network"


def make_bent_mesh(seed):
    """The stretch and the shear are not in the table."""
    stretch, shear = np.random.default_rng(seed).uniform(0.1, 0.5, 2)
    mesh = make_solved_mesh(compute_gain(seed) * (1 + stretch) + shear, 1 + stretch)
    mesh.points[:, 1] += shear * np.linspace(0, 1, 36) ** 2
    return mesh


def test_shape_modes_are_inputs_where_parameters_do_not_give_the_points(tmp_path):
    train(write_gain_study(tmp_path, make_bent_mesh), POD, out=tmp_path / "run")
    settings = read_metrics(tmp_path / "run")["methods"]["p"]["pod"]
    assert (settings["method"], settings["inputs"]) == ("gaussian_process", 3)
    model = Surrogate.load(tmp_path / "run")
    mesh = make_bent_mesh(100)
    for case in (mesh, renumber_mesh(mesh, seed=0)[0]):
        actual = model.predict(case, gain=compute_gain(100))["p"]
        np.testing.assert_allclose(actual.ravel(), case.point_data["p"], atol=0.01)
    mesh.points[14, 0] += 0.02
    with pytest.raises(InputError, match="from any combination of the training shapes"):
        model.predict(mesh, gain=compute_gain(100))


def test_pod_beats_the_published_baseline(shared, tmp_path):
    data = np.load(shared / "data/unsteady_heat.npz")
    fields = data["field_temperature"].reshape(100, -1).astype(float)
    parameter_vectors = data["params"].astype(float)
    fitted = data["train"]
    test = data["test"]

    def compute_error(predicted):
        return np.mean(
            np.linalg.norm(predicted - fields[test], axis=1) / np.linalg.norm(fields[test], axis=1)
        )

    mean, modes, coefficients = decompose_snapshots(fields[fitted], 1e-13)
    ((interpolant, _),) = select_interpolants(
        parameter_vectors[fitted], [np.ones(2, bool)], [(coefficients, fields[fitted].std(1))]
    )
    assert compute_error(mean + interpolant(parameter_vectors[test]) @ modes) < 0.0085
