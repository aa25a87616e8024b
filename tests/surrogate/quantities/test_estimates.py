"""Quantities with parameters, parts, expressions, columns and regressions."""

import csv
import json
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.errors import GnoWarning, InputError
from gnocli.evaluation.scores import CaseResult, compute_quantity_errors
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.recipe.quantities import Quantity
from gnocli.recipe.quantity_file import load_quantity_file
from gnocli.runtime.ledger import OutputDirectory
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import Estimate, Quantities
from gnocli.surrogate.serialization.quantities_schema import deserialize_quantities, serialize_quantities
from gnocli.surrogate.summary import SUMMARY_FILE, Summary
from gnocli.training.quantity_selection import check_column_quantities, select_quantity_methods
from tests.surrogate.quantities.test_evaluator import (
    LINEAR_FIELDS,
    VOLUME,
    build_box,
    build_exact_prediction,
    build_sphere,
)
from tests.surrogate.quantities.test_forces import build_duct, build_solved_duct, fit_duct_quantities

OUTPUT = Variable("f", "points")


@cache
def build_study():
    """Return the encoding and 40 records. The mean of f is a b², and the column `torque` is a + b."""
    mesh = build_box((2, 1, 1))
    case = build_loaded_case([mesh], ReadOptions())
    records = []
    for index, (a, b) in enumerate(np.random.default_rng(0).uniform(1, 2, (40, 2)).tolist()):
        solved = replace(case, steps=(replace(mesh, point_fields={"f": a * b**2 * mesh.points[:, 0]}),))
        parameters = {"a": a, "b": b, "alloy": "steel"}
        columns = {"torque": a + b}
        records.append(CaseRecord(str(index), lambda solved=solved: solved, parameters, columns=columns))
    inputs = [Variable(name, "table") for name in records[0].parameters]
    cases = [record.case for record in records]
    rows = [record.parameters for record in records]
    return fit_encoding(cases, rows, ReadOptions(), 0.5, inputs, [OUTPUT], []), records


def parse_definitions(**definitions):
    return {name: Quantity(**keys) for name, keys in definitions.items()}


def build_quantities(**definitions):
    return Quantities(build_study()[0], parse_definitions(**definitions))


def get_design_vector(record):
    return np.array([record.parameters["a"], record.parameters["b"]])


def predict_record(record, error=0.0, **changes):
    prediction = Prediction(
        record.case,
        build_study()[0],
        {},
        parameters=record.parameters,
        columns=record.columns,
        compute_design_vector=lambda: get_design_vector(record),
    )
    return replace(prediction, fields={"f": prediction.read_truth(OUTPUT) * (1 + error)}, **changes)


def select_methods(field_error, held_out_count=10, design_width=2):
    quantities = build_quantities(
        ratio={"expression": "mean / torque"}, mean={"mean": "f"}, torque={"column": "torque"}
    )
    records = build_study()[1][:30]
    errors = np.random.default_rng(1).normal(0, field_error, held_out_count)
    predictions = (
        predict_record(record, error, held_out_name=record.name)
        for record, error in zip(records, errors, strict=False)
    )
    vectors = np.array([get_design_vector(record) for record in records])[:, :design_width]
    return select_quantity_methods(quantities, records, vectors, predictions)


def test_expressions_are_evaluated_after_their_operands():
    quantities = build_quantities(
        twice={"expression": "2 * RATIO"},
        ratio={"expression": "mean / torque", "reference": "b"},
        mean={"mean": "f", "reference": "b**2"},
        torque={"column": "torque", "reference": 2},
    )
    prediction = predict_record(build_study()[1][0])
    a, b = prediction.design_vector
    ratio = 2 * a / (a + b) / b
    expected = {"twice": 2 * ratio, "ratio": ratio, "mean": a, "torque": (a + b) / 2}
    assert quantities.compute_truths(prediction) == pytest.approx(expected)
    assert list(quantities.compute_truths(replace(prediction, columns={}))) == ["mean"]


@pytest.mark.parametrize(
    "definition, message",
    [
        ({"expression": "other + 1"}, "depends on itself"),
        ({"expression": "othe"}, 'did you mean "other"'),
        ({"expression": "alloy"}, "is a category"),
        ({"mean": "f", "reference": "other"}, "is not a table column"),
        ({"column": "A"}, "is in data.inputs"),
    ],
)
def test_invalid_names_are_rejected(definition, message):
    with pytest.raises(InputError, match=f"quantities.q: .*{message}"):
        build_quantities(q=definition, other={"expression": "q"})


@pytest.mark.parametrize("definition", [{"expression": "sqrt(-a)"}, {"mean": "f", "reference": "a - a"}])
def test_undefined_value_is_left_out_with_a_warning(definition):
    quantities = build_quantities(q=definition, dependent={"expression": "q"}, peak={"max": "f"})
    with pytest.warns(GnoWarning, match="quantities.q has no value"):
        assert list(quantities.compute_estimates(predict_record(build_study()[1][0]))) == ["peak"]


def test_functional_is_rebuilt_only_if_its_parameters_change():
    exact = build_exact_prediction(build_sphere(), {"p": lambda points, _: -points[:, 0]})
    encoding = replace(exact.encoding, inputs=build_study()[0].inputs)
    definitions = parse_definitions(
        drag={"force": ["cos(a)", "sin(a)"], "pressure": "p", "reference": "b"},
        peak={"max": "p", "reference": "b"},
    )
    quantities = Quantities(encoding, definitions)
    first = quantities.build_functionals(exact.case, {"a": 0.0, "b": 1.0})
    assert quantities.build_functionals(exact.case, {"a": 0.0, "b": 2.0}) == first
    assert quantities.build_functionals(exact.case) == {"peak": first["peak"]}
    estimates = quantities.compute_estimates(replace(exact, parameters={"a": 1.0, "b": 2.0}))
    assert estimates["drag"].value == pytest.approx(VOLUME * np.cos(1) / 2, rel=0.01)


def test_quantities_are_routed_to_their_parts():
    duct = build_duct(1)
    duct["fluid"].cell_data["T"] = np.full(24, 2.0)
    duct["top"].cell_data["T"] = np.full(8, 5.0)
    options = ReadOptions(node_location="cells")
    volume = build_loaded_case([convert_to_mesh(duct)], options)
    outputs = [Variable("T", "cells"), Variable("top/T", "cells", part="top")]
    encoding = fit_encoding([volume], [{}], options, "auto", [], outputs[:1], [])
    options = replace(options, parts=(("top", "cells"),))
    case = build_loaded_case([convert_to_mesh(duct, None, options.part_names)], options)
    scaler = encoding.outputs[0][1]
    encoding = replace(encoding, read_options=options, outputs=tuple((each, scaler) for each in outputs))
    quantities = Quantities(
        encoding,
        parse_definitions(bulk={"mean": "T"}, wall={"mean": "top/T"}, rise={"expression": "wall - bulk"}),
    )
    prediction = Prediction(case, encoding, {})
    assert quantities.compute_truths(prediction) == pytest.approx({"bulk": 2, "wall": 5, "rise": 3})
    fields = {variable.name: prediction.read_truth(variable) for variable in outputs}
    assert list(quantities.compute_estimates(Prediction(volume, encoding, fields))) == ["bulk"]
    assert list(quantities.compute_estimates(Prediction(case, encoding, {"top/T": fields["top/T"]}))) == [
        "wall"
    ]


@pytest.mark.parametrize("times", [(None,), (0.0, 1.0, 3.0)])
def test_linear_weights_reproduce_the_quantities(times):
    fields = {"u": lambda points, time: LINEAR_FIELDS["u"](points, time) * (1 + (time or 0) ** 2)}
    prediction = build_exact_prediction(build_box(), fields, times=times)
    definitions = parse_definitions(
        mean={"mean": "u", "component": "x", "reference": 4, "time": "mean" if times[1:] else "last"},
        peak={"max": "u", "component": "x"},
    )
    quantities = Quantities(prediction.encoding, definitions)
    [(name, by_variable)] = quantities.build_linear_weights(prediction.case, {}).items()
    [(rows, weights)] = by_variable.values()
    actual = np.sum(weights * prediction.fields["u"][rows].reshape(len(rows), -1))
    assert actual == pytest.approx(quantities.compute_truths(prediction)[name])


def test_each_patch_of_a_list_has_its_own_map():
    flux = {"integral": "U", "component": "x"}
    quantities = fit_duct_quantities(
        both=flux | {"over": ["top", "bottom"]}, bottom=flux | {"over": "bottom"}
    )
    solution = Prediction(build_solved_duct(3.0), quantities.encoding, {}, parameters={"speed": 3.0})
    prediction = replace(solution, fields={"U": solution.read_truth(quantities.encoding.outputs[0][0])})
    expected = quantities.compute_truths(prediction)["bottom"]  # the top is a no-slip wall
    assert quantities.compute_truths(prediction)["both"] == pytest.approx(expected)
    assert quantities.compute_estimates(prediction)["both"].value == pytest.approx(expected)
    assert not quantities.build_linear_weights(prediction.case, prediction.parameters)

    extended = quantities.add_definitions(parse_definitions(top=flux | {"over": "top"}))
    assert extended.compute_estimates(prediction)["top"].value == pytest.approx(0, abs=1e-9)
    extended = quantities.add_definitions(parse_definitions(inlet=flux | {"over": "inlet"}))
    with pytest.raises(InputError, match='has not learned its values on the patch "inlet"'):
        extended.compute_estimates(prediction)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ({"field_error": 0.05}, "regression"),
        ({"field_error": 1e-6}, "fields"),
        ({"field_error": 0.05, "held_out_count": 0}, "fields"),
        ({"field_error": 1.0, "design_width": 1}, "fields"),
    ],
)
def test_validation_selects_the_method(arguments, expected):
    quantities = select_methods(**arguments)
    assert quantities.comparison["mean"]["chosen"] == expected
    assert ("mean" in quantities.regressions) == (expected == "regression")
    assert "torque" in quantities.regressions and "ratio" not in quantities.regressions


@pytest.mark.parametrize("field_error, held_out_count", [(0.05, 3), (1e-6, 30)])
def test_estimates_are_consistent_and_their_intervals_cover(field_error, held_out_count):
    quantities = select_methods(field_error, held_out_count)
    is_covered = []
    for record in build_study()[1][30:]:
        prediction = predict_record(record, field_error)
        estimates = quantities.compute_estimates(prediction)
        assert estimates["ratio"].value == estimates["mean"].value / estimates["torque"].value
        for name, truth in quantities.compute_truths(prediction).items():
            assert estimates[name].margin < 0.02 * truth
            is_covered.append(abs(estimates[name].value - truth) <= estimates[name].margin)
    assert np.mean(is_covered) >= 0.8


def test_stored_regressions_give_the_same_estimates():
    quantities = select_methods(0.05, held_out_count=3)
    stored = json.loads(json.dumps(serialize_quantities(quantities)))
    prediction = predict_record(build_study()[1][35])
    restored = deserialize_quantities(stored, quantities.encoding)
    assert restored.compute_estimates(prediction) == quantities.compute_estimates(prediction)
    stored["regressions"]["torque"]["lengths"].pop()
    with pytest.raises(ValueError, match="regression is inconsistent"):
        deserialize_quantities(stored, quantities.encoding)


def test_regression_serves_only_within_its_inputs():
    quantities = select_methods(0.05)
    record = build_study()[1][0]
    prediction = predict_record(record)
    estimate = quantities.compute_estimates(replace(prediction, held_out_name=record.name))["mean"]
    assert estimate.value == quantities.regressions["mean"].out_of_fold[record.name][0]

    unfamiliar = replace(prediction, assess_familiarity=lambda: SimpleNamespace(familiar=False))
    estimates = quantities.compute_estimates(unfamiliar)
    assert [each.is_regression for each in estimates.values()] == [False, False, True]
    assert all(each.margin is None for each in estimates.values())

    with pytest.warns(GnoWarning, match='torque has no value: .* input field "k"'):
        estimates = quantities.compute_estimates(replace(prediction, parameters=record.parameters | {"k": 1}))
    assert list(estimates) == ["mean"] and not estimates["mean"].is_regression


@pytest.mark.parametrize("width, case_count, message", [(0, 40, "has neither"), (2, 3, "needs 4")])
def test_column_without_a_regression_is_rejected(width, case_count, message):
    with pytest.raises(InputError, match=message):
        check_column_quantities(build_quantities(q={"column": "torque"}), width, case_count)


def test_summary_names_the_method_and_leaves_absent_cells_empty(tmp_path):
    quantities = select_methods(0.05)
    model = SimpleNamespace(quantities=quantities, provenance=SimpleNamespace(is_finished=True))
    summary = Summary(model, OutputDirectory(tmp_path), {"full": "a", "partial": "b"})
    prediction = predict_record(build_study()[1][35])
    summary.add_row("partial", prediction, {"mean": Estimate(1.0, None)})
    summary.add_row("full", prediction, quantities.compute_estimates(prediction))
    summary.write_file()
    partial, full = csv.DictReader((tmp_path / SUMMARY_FILE).read_text().splitlines())
    assert (partial["torque"], partial["mean_low"], partial["mean_predicted_by"]) == ("", "", "fields")
    assert (full["mean_predicted_by"], full["predicted_by"]) == ("regression", "network")
    assert float(full["ratio_low"]) < float(full["ratio"]) and "ratio_predicted_by" not in full


def test_metrics_leave_out_absent_values():
    estimates = {"q": Estimate(3.0, None)}
    results = [
        CaseResult("no truth", {}, estimates, {"unpredicted": 1.0}, frozenset()),
        CaseResult("solved", {}, estimates, {"q": 2.0}, frozenset()),
    ]
    [errors] = compute_quantity_errors(results).values()
    assert (errors["relative_error"], errors["worst_case"]) == (0.5, "solved")


@pytest.mark.parametrize("header", ["", "quantities:\n"])
def test_added_quantities_use_stored_ones_and_have_no_interval(tmp_path, header):
    path = tmp_path / "q.yaml"
    path.write_text(header + "  Twice: {Expression: 2 * mean}\n  mean: {mean: f}\n  peak: {max: f}\n")
    quantities = select_methods(0.05).add_definitions(load_quantity_file(path))
    estimates = quantities.compute_estimates(predict_record(build_study()[1][35]))
    assert estimates["Twice"] == Estimate(2 * estimates["mean"].value, None)
    assert estimates["mean"].margin and estimates["peak"].margin is None


@pytest.mark.parametrize(
    "text, message",
    [
        ("mean: {max: f}", "another definition"),
        ("lift: {column: lift}", "train again"),
        ("q: {maxx: f}", 'q.yaml: quantities.q.maxx: unknown key; did you mean "max"'),
        ("q: [", "q.yaml: line 1"),
        ("", "not a file of quantities"),
    ],
)
def test_invalid_added_quantity_is_rejected(tmp_path, text, message):
    (path := tmp_path / "q.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        build_quantities(mean={"mean": "f"}).add_definitions(load_quantity_file(path))


@pytest.mark.parametrize("field_error", [0.05, 1e-6])
def test_equal_definition_under_another_name_has_the_same_estimate(field_error):
    stored = select_methods(field_error)
    extended = stored.add_definitions({f"{name}2": each for name, each in stored.definitions.items()})
    prediction = predict_record(build_study()[1][35], field_error)
    estimates = extended.compute_estimates(prediction)
    for name, expected in stored.compute_estimates(prediction).items():
        assert expected.margin and estimates[f"{name}2"] == estimates[name] == expected
