from dataclasses import replace

import numpy as np
import pytest
import pyvista

from gnocli import Surrogate, train
from gnocli.data.constraint_fitting import fit_constraints, retain_constraints
from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.field_quantities import FieldValue
from gnocli.surrogate.quantities.peak_bias import cross_validate_bias, estimate_bias, remove_bias

OUTPUTS = [Variable("u", "points", 3), Variable("von_mises", "points"), Variable("T", "points")]


def build_beam(load, clamp_offset=0.0, length=2.0):
    """Clamped at x = 0, with a symmetry plane at y = 0, and T = 300 at the other end."""
    beam = pyvista.ImageData(
        dimensions=(21, 4, 4), spacing=(length / 20, 0.1, 0.1)
    ).cast_to_unstructured_grid()
    x, y, z = beam.points.T
    beam["u"] = load * np.c_[x * (z - 0.14) + clamp_offset, x * y, x**2] - 1e-12 * (x == 0)[:, None]
    beam["von_mises"] = abs(load) * (0.1 + x + y + z)
    beam["T"] = 300 + load * (length - x) * (1 + y + z)
    return beam


def build_record(load, group_x=None, **options):
    mesh = convert_to_mesh(build_beam(load, **options))
    if group_x is not None:
        mesh = replace(mesh, groups={"FIX": np.flatnonzero(mesh.points[:, 0] == group_x)})
    case = build_loaded_case([mesh], ReadOptions())
    return CaseRecord(str(load), lambda: case, {"load": load})


def fit_records(records):
    cases = [record.case for record in records]
    rows = [record.parameters for record in records]
    encoding = fit_encoding(cases, rows, ReadOptions(), 0.5, [Variable("load", "table")], OUTPUTS, [])
    return replace(encoding, constraints=fit_constraints(encoding, records, len(records)))


def predict_constant(encoding, record, value=-1.0):
    fields = {v.name: np.full((len(record.case.mesh.points), 1, v.component_count), value) for v in OUTPUTS}
    widths = {name: np.ones_like(array) for name, array in fields.items()}
    return Prediction(
        record.case, encoding, fields, compute_uncertainty=lambda: widths, parameters=record.parameters
    )


@pytest.fixture(scope="module")
def encoding():
    return fit_records([build_record(float(load), group_x=0) for load in range(1, 9)])


@pytest.mark.parametrize("group_x", [0, None])
def test_fixed_values_are_exact_with_zero_width_and_no_jump(encoding, group_x):
    record = build_record(-2.0, group_x)
    x, y, _ = record.case.mesh.points.T
    prediction = predict_constant(encoding, record)
    displacement = prediction.fields["u"][:, 0]
    is_fixed = np.c_[x == 0, (x == 0) | (y == 0), x == 0]
    np.testing.assert_array_equal(displacement == 0, is_fixed)
    np.testing.assert_array_equal(prediction.uncertainty["u"][:, 0] == 0, is_fixed)
    np.testing.assert_array_equal(prediction.fields["T"].ravel() == 300, x == 2)
    np.testing.assert_allclose(displacement[:6, 2], [0, -0.4375, -0.75, -0.9375, -1, -1])


def test_a_group_at_another_location_is_not_fixed(encoding):
    assert (predict_constant(encoding, build_record(-2.0, group_x=2)).fields["u"][:, 0, 2] == -1).all()


@pytest.mark.parametrize(("load", "expected"), [(4.0, 0), (0.1, 0), (-0.1, -1), (50.0, -1)])
def test_only_a_magnitude_is_non_negative_beyond_the_training_inputs(encoding, load, expected):
    fields = predict_constant(encoding, build_record(load)).fields
    assert fields["von_mises"].min() == abs(expected)
    np.testing.assert_array_equal(fields["u"][-1, 0], [-1, expected, expected])


def test_two_cases_give_only_the_sign_of_a_magnitude():
    constraints = fit_records([build_record(1.0), build_record(2.0)]).constraints
    assert [each.output for each in constraints.non_negative] == ["von_mises"]
    assert not constraints.fixed_values


@pytest.mark.parametrize(("minimum", "expected"), [(-1.0, ["von_mises"]), (-100.0, [])])
def test_a_magnitude_may_undershoot_but_not_be_signed(minimum, expected):
    record = build_record(1.0)
    record.case.mesh.point_fields["von_mises"][0] = minimum
    assert [each.output for each in fit_records([record]).constraints.non_negative] == expected


def test_a_value_that_differs_between_cases_is_not_fixed():
    constraints = fit_records([build_record(load, clamp_offset=0.01) for load in (1.0, 2.0, 3.0)]).constraints
    assert {(each.output, each.face, each.components) for each in constraints.fixed_values} == {
        ("u", "x_min", (1, 2)),
        ("u", "y_min", (1,)),
        ("T", "x_max", (0,)),
    }


def test_fine_tuning_drops_the_violated_constraints(encoding):
    assert retain_constraints(encoding, [build_record(2.0, 0)]) == encoding.constraints
    constraints = retain_constraints(encoding, [build_record(-2.0, 0, clamp_offset=0.01)])
    assert [each.output for each in constraints.non_negative] == ["von_mises", "T"]
    assert {each.components for each in constraints.fixed_values if each.group == "FIX"} == {(1, 2)}


def test_peak_bias_is_shrunk_cross_validated_and_keeps_the_sign():
    def build_pairs(*errors):
        return [(FieldValue(10 + 2 * error, 2), 10) for error in errors]

    assert estimate_bias(build_pairs(-1, -1, -1)) == -1
    assert estimate_bias(build_pairs(-1, -1)) == 0
    assert estimate_bias(build_pairs(-3, 0, 0)) == pytest.approx(-0.5)
    assert cross_validate_bias(build_pairs(-3, -1, -1, -1))[0][0].value == 6
    assert remove_bias(FieldValue(1, 2), 3).value == 0


@pytest.mark.filterwarnings("ignore::gnocli.errors.GnoWarning")
def test_a_stored_model_constrains_meshes_surfaces_and_queries(tmp_path):
    (tmp_path / "train").mkdir()
    for index in range(9):
        build_beam(1.0 + index, length=2 + index % 4 / 10).save(tmp_path / f"train/beam_{index}.vtu")
    (tmp_path / "cases.csv").write_text("case,load\n" + "".join(f"beam_{i},{1 + i}\n" for i in range(9)))
    (tmp_path / "recipe.yaml").write_text(
        "data: {cases: train, table: cases.csv, inputs: [load], outputs: [u, von_mises]}\n"
        "quantities: {peak: {max: von_mises}}\n"
        "model: {kind: local-global, senders: surface}\n"
        "training: {steps: 2, validation: 0.34, report: false}\n"
    )
    trained = train(tmp_path / "recipe.yaml", out=tmp_path / "run", device="cpu")
    model = Surrogate.load(tmp_path / "run", "cpu")
    assert model.encoding.constraints == trained.encoding.constraints
    assert model.quantities.biases == trained.quantities.biases
    beam = build_beam(3.0, length=2.15)
    surface_path = tmp_path / "beam.stl"
    beam.extract_surface(algorithm=None).triangulate().save(surface_path)
    on_mesh = model.predict(beam, load=3)
    at_points = model.predict(surface_path, at=beam.points, load=3)
    for result in on_mesh, model.predict(surface_path, load=3), at_points:
        assert not result["u"][result.points[:, 0] == 0].any()
        assert result["u"][result.points[:, 0] > 0, 0].all()
        assert result["von_mises"].min() >= 0
    np.testing.assert_allclose(at_points["u"], on_mesh["u"], atol=0.01 * np.abs(on_mesh["u"]).max())
    assert on_mesh.field_data["peak"][0] > on_mesh["von_mises"].max()
