import json
from itertools import islice

import numpy as np
import pytest
import pyvista as pv
import torch

from gnocli import GnoWarning, InputError, Surrogate, train
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.evaluation.metrics import average_errors, compute_case_errors
from gnocli.recipe.load import load_recipe
from gnocli.report.assessment import average_centred_errors
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.shape_predictor import ShapePredictor
from gnocli.training.loss import compute_relative_errors
from gnocli.training.misfits import measure_fitted_cases
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from gnocli.training.setup import prepare_training
from tests.shape_studies import (
    build_flow_case,
    build_solid_case,
    compute_flow,
    write_flow_study,
    write_solid_study,
)
from tests.studies import QUICK, build_square, write_study

SMALL = ["model.width=24", "model.layers=2", "training.report=false", "training.batch_size=2"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def flow_recipe(tmp_path_factory):
    return write_flow_study(tmp_path_factory.mktemp("flow"))


@pytest.fixture(scope="module")
def flow_run(flow_recipe):
    train(
        flow_recipe, [*SMALL, "training.steps=500", "training.validation=0.4"], out=flow_recipe.parent / "run"
    )
    return flow_recipe.parent / "run"


def prepare_setup(recipe, *overrides):
    return prepare_training(load_recipe(recipe, [*QUICK, *overrides]), CPU)


def test_one_training_learns_the_volume_and_the_wall(flow_run):
    errors = json.loads((flow_run / "metrics.json").read_text())["validation"]
    assert errors.keys() == {"U", "p", "wall/p"}
    assert all(each["centred_l2"] < 0.08 for each in errors.values())


def test_intervals_cover_new_designs(flow_run):
    model = Surrogate.load(flow_run)
    designs = np.random.default_rng(1).uniform((0.32, 1.1), (0.58, 1.9), (10, 2))
    predictions = (
        model.predict_case(model.load_case(build_flow_case(*row)), {"speed": row[1]}) for row in designs
    )
    errors = average_errors(map(compute_case_errors, predictions))
    assert all(0.8 < each["coverage"] < 0.995 for each in errors.values())


def test_scaling_laws_extrapolate_beyond_the_training_speeds(flow_run):
    model = Surrogate.load(flow_run)
    exponents = [
        {name: exponent for name, _, exponent in law.terms} for law, _ in model.encoding.shape.outputs
    ]
    assert [each["speed"] for each in exponents] == [1, 2, 2]
    with pytest.warns(GnoWarning, match="unfamiliar"):
        wall = model.predict(build_flow_case(0.45), speed=2.3)["wall"]
    assert wall["p"] == pytest.approx(compute_flow(wall.cell_centers().points, 0.45, 2.3)[1], abs=0.3)


def test_wall_pressure_does_not_depend_on_the_mesh(flow_run):
    model = Surrogate.load(flow_run)
    coarse, fine = (
        model.predict(build_flow_case(0.45, column_count=count, row_count=rows), speed=1.5)["wall"]
        for count, rows in ((80, 6), (400, 12))
    )
    assert coarse["p"] == pytest.approx(fine["p"][2::5], abs=0.015 * np.ptp(fine["p"]))
    assert coarse["p_uncertainty"].mean() == pytest.approx(fine["p_uncertainty"].mean(), rel=0.2)
    assert fine.field_data["gno_familiar"] == 1


def test_a_query_does_not_depend_on_the_other_queries(flow_run):
    model = Surrogate.load(flow_run)
    shape = EncodedShape.from_case(model.load_case(build_flow_case(0.45)), model.encoding.shape)
    inputs = ShapeInputs(model.encoding, shape, {"speed": 1.5})
    points = np.random.default_rng(0).uniform((1.1, -2, 0), (3, 2, 0), (200, 3))

    def predict_pressure(queries):
        chunks = iter([(shape.encode_points(queries), queries)])
        return model.shape_predictor.predict_chunks(inputs, "", chunks, len(queries))[0]["p"]

    assert predict_pressure(points[:3]) == pytest.approx(predict_pressure(points)[:3], abs=1e-5)


def test_sample_size_does_not_depend_on_the_mesh_and_its_loss_is_unbiased(tmp_path):
    recipe = write_flow_study(tmp_path, 3, {"peak": {"max": "p"}})
    build_flow_case(0.5, column_count=200, row_count=12).save(tmp_path / "train" / "case_0.vtm")
    setup = prepare_setup(recipe, "training.nodes=100", "training.batch_size=3")
    samples = [sample for batch in islice(setup.sampler.iterate_batches(0), 100) for sample in batch]
    assert {len(sample.inputs) for sample in samples} == {100}
    network = setup.initial_network
    errors = compute_relative_errors(network, [each for each in samples if each.case_name == "case_0"])
    expected = compute_relative_errors(network, setup.sampler.cases[:1])[0]
    assert errors.square().mean(0).sqrt().tolist() == pytest.approx(expected.tolist(), rel=0.05)


def test_loss_holds_the_relative_error_of_the_drag(flow_recipe):
    setup = prepare_setup(flow_recipe)
    sample = setup.validation_cases[0]
    column = setup.encoding.list_part_columns("wall")[0]
    # The mean pressure has no drag, so predicting it is wrong by the whole drag.
    change = sample.quantity_weights[:, 0, column] @ sample.targets[:, column]
    assert abs(change.item()) == pytest.approx(0.03, rel=1e-3)
    assert not sample.quantity_weights[:, 0, :column].any()


def test_a_resumed_run_equals_an_uninterrupted_one(flow_recipe, tmp_path):
    recipe = load_recipe(flow_recipe, [*SMALL, "training.steps=12"])
    steps = []
    run_training(recipe, tmp_path / "a", "cpu", False, TrainingMonitor(steps.append, lambda: len(steps) == 5))
    resumed = run_training(recipe, tmp_path / "a", "cpu", True).model.network
    expected = run_training(recipe, tmp_path / "b", "cpu").model.network
    assert all(map(torch.equal, resumed.parameters(), expected.parameters()))


@pytest.mark.parametrize("override", ["model.kind=pod", "model.senders=surface"])
def test_a_reversed_load_reverses_the_displacement_but_not_the_von_mises_stress(tmp_path, override):
    recipe = write_solid_study(
        tmp_path, outputs=["disp", "von_mises"], quantities={"peak": {"max": "von_mises"}}
    )
    for path in (tmp_path / "train").iterdir():
        solid = pv.read(path)
        solid["von_mises"] = np.abs(solid["stress"])
        solid.save(path)
    model = train(
        recipe,
        ["model.kind=local-global", override, "training.steps=20", "training.report=false"],
        out=tmp_path / "run",
    )
    forward = model.predict(build_solid_case(2.5), load=1.5)
    with pytest.warns(GnoWarning, match="unfamiliar"):
        backward = model.predict(build_solid_case(2.5), load=-1.5)
    assert forward["disp"].sum() * backward["disp"].sum() < 0
    assert backward["von_mises"].mean() == pytest.approx(forward["von_mises"].mean(), rel=0.5)


def test_mirror_symmetry_transforms_the_surface_and_the_parts(tmp_path):
    recipe = write_flow_study(tmp_path, 4, symmetries=[{"mirror": "y"}])
    setup = prepare_setup(recipe, "training.validation=0")
    original, mirrored = setup.sampler.cases[0], setup.sampler.cases[4]
    network = setup.initial_network
    assert len(setup.sampler.cases) == 8
    assert torch.allclose(*compute_relative_errors(network, [original, mirrored]), rtol=1e-3)
    assert torch.allclose(*(each.mesh_tensors.geometry.std(0) for each in (original, mirrored)), atol=0.05)


def test_local_integral_from_the_senders_trains_and_predicts(tmp_path):
    recipe = write_solid_study(tmp_path)
    train(
        recipe,
        [*SMALL, "model.local_layers=1", "training.steps=150", "model.senders=surface"],
        out=tmp_path / "run",
    )
    model = Surrogate.load(tmp_path / "run")
    model.predict(tmp_path / "train" / "case_0.vtu", load=1.5)
    history = np.loadtxt(tmp_path / "run" / "history.csv", delimiter=",", skiprows=1)
    assert model.network.reads_graph
    assert history[-1, -1] < 0.15


def test_an_input_field_reaches_the_queries_and_the_senders(tmp_path):
    def build_case(seed):
        mesh = build_square(seed=seed, gain=np.random.default_rng(seed).uniform(0, 6))
        mesh.point_data["p"] = mesh.point_data["a"] + 3 * mesh.point_data["a"].mean() * mesh.points[:, 0]
        return mesh

    recipe = write_study(tmp_path, build_case, cases=30, tests=4, inputs=["a"])
    train(
        recipe,
        [*SMALL, "model.senders=surface", "training.steps=400", "training.nodes=100"],
        out=tmp_path / "run",
    )
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]["p"]["centred_l2"] < 0.12


@pytest.mark.parametrize(
    "study, overrides, expected",
    [
        ("solids", [], "surface"),
        ("one solid", [], "mesh"),
        ("one solid", ["model.senders=surface"], "surface"),
        ("planes", [], "mesh"),
        ("solids", ["model.kind=local-global"], "mesh"),
        ("solids", ["data.inputs=[disp]"], "mesh"),
        ("solids", ["graph.radius=0.7"], "mesh"),
    ],
)
def test_auto_reads_the_surface_of_volumes_whose_shapes_vary(tmp_path, study, overrides, expected):
    recipe = (
        write_study(tmp_path) if study == "planes" else write_solid_study(tmp_path, 4, outputs=["stress"])
    )
    for index in range(4 * (study == "one solid")):
        build_solid_case(2, 1 + index / 4).save(tmp_path / "train" / f"case_{index}.vtu")
    setup = prepare_setup(recipe, *overrides)
    assert setup.recipe.model.senders == expected
    assert (setup.encoding.shape is not None) == (expected == "surface")


@pytest.mark.parametrize("override", ["model.senders=mesh", "model.kind=gno", "graph.radius=1"])
def test_a_part_is_refused_for_a_network_that_reads_the_mesh(flow_recipe, override):
    with pytest.raises(InputError, match='"wall/p" on a part needs the network that reads the surface'):
        prepare_training(load_recipe(flow_recipe, [override]), CPU)


def test_misfit_errors_are_comparable_with_held_out_errors(flow_recipe):
    setup = prepare_setup(flow_recipe)
    record = setup.fitted_records[0]
    [result] = ShapePredictor(setup.encoding, setup.initial_network, {}).predict_fields(
        record.case, [record.parameters]
    )
    errors = compute_case_errors(Prediction(record.case, setup.encoding, result.fields))
    fitted_errors = measure_fitted_cases(setup, setup.initial_network)
    assert fitted_errors[record.name] == pytest.approx(average_centred_errors(errors), rel=1e-3)


def test_a_geometry_wildcard_must_match_the_same_groups_in_every_case(tmp_path):
    recipe = write_flow_study(tmp_path, 3, geometry=["wall*"])
    case = build_flow_case(0.5)
    case["wall_flap"] = case["wall"].extract_cells(range(5))
    case.save(tmp_path / "train" / "case_2.vtm")
    with pytest.raises(
        InputError, match=r"case_2.vtm: data.geometry matches wall_flap, which .*case_0.vtm lacks"
    ):
        prepare_setup(recipe)


def test_a_point_on_or_just_beyond_the_wall_has_the_value_of_the_first_cells(flow_run):
    model = Surrogate.load(flow_run)
    shape = EncodedShape.from_case(model.load_case(build_flow_case(0.45)), model.encoding.shape)
    resolution = model.encoding.shape.resolution
    floor = max(resolution.distance_floor, resolution.min_distance / 2)
    points = shape.surface.centres[7] - np.outer([-1e-3, 0, floor], shape.surface.normals[7])
    beyond, on_wall, expected = shape.encode_points(points)
    assert resolution.distance_floor > 0
    assert np.array([beyond, on_wall]) == pytest.approx(np.array([expected, expected]), abs=1e-3)


def test_a_new_patch_outside_the_geometry_is_unfamiliar(flow_run):
    model = Surrogate.load(flow_run)
    case = build_flow_case(0.45)
    assert model.familiarity(case, speed=1.5).familiar
    rim = case["fluid"].extract_feature_edges(feature_edges=False, manifold_edges=False)
    case["flap"] = rim.extract_cells(np.flatnonzero(rim.cell_centers().points[:, 0] > 5))
    [reason] = model.familiarity(case, speed=1.5).reasons
    assert "patch flap" in reason
    assert not model.familiarity(case, at=[[2, 0, 0]], speed=1.5).familiar
