"""The choice for each quantity between the predicted fields and a direct regression, and its intervals."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.errors import InputError
from gnocli.evaluation.learning_curve import LearningCurve, split_halves
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import HeldOutCase, Quantities, compute_factor, get_calibration_key
from gnocli.surrogate.quantities.regression import Regression
from gnocli.surrogate.rom.gaussian_process import fit_gaussian_process
from gnocli.surrogate.shape_predictor import ShapePredictor
from gnocli.surrogate.surfaces.design import (
    CALIBRATION_KEY,
    SurfaceDesign,
    ValueRequest,
    compute_surface_values,
)

_MIN_COLUMN_CASES = 4
_MIN_CASES = 10  # for a regression to compete with the fields
_MAX_SHIFTED_CASES = 32
_EXACT_ERROR = 1e-4  # of the quantity's mean absolute deviation
_MAX_UNEXPLAINED = 0.5  # likewise; above it, the design vector omits something that matters


def check_column_quantities(quantities: Quantities, design_width: int, case_count: int) -> None:
    """Refuse a `column` quantity that cannot be regressed. `design_width` is the design vector's length."""
    for name in (name for name, quantity in quantities.definitions.items() if quantity.column):
        if not design_width:
            raise InputError(
                f"quantities.{name}: a `column` is learned from the parameters and the shape, and the model "
                "has neither; add the table's design columns to data.inputs"
            )
        if case_count < _MIN_COLUMN_CASES:
            raise InputError(
                f"quantities.{name}: a `column` needs {_MIN_COLUMN_CASES} training cases, and there are "
                f"{case_count}; add cases"
            )


def select_quantity_methods(
    quantities: Quantities,
    records: Sequence[CaseRecord],
    design_vectors: np.ndarray,
    held_out_predictions: Iterable[Prediction],
    surface_predictor: ShapePredictor | None = None,
    validation_records: Sequence[CaseRecord] = (),
    faceting_shift: np.ndarray | float = 0.0,
) -> Quantities:
    """Return a copy with the regressions that serve, their learning curves, the comparison and the intervals.

    Args:
        quantities: Without regressions.
        records: All the training cases, the held-out ones among them.
        design_vectors: [cases, width] of `records`. The width may be 0.
        held_out_predictions: By one method, each with the `held_out_name` of its record.
        surface_predictor: If the model predicts from a surface, its network.
        validation_records: Those of `records` that this network was not fitted to.
        faceting_shift: [width] the typical change of a design vector from a solver's mesh to the exact
        surface.
    """
    if not quantities.definitions:
        return quantities
    cases = {record.name: _read_case(quantities, record) for record in records}
    key = "network"
    for prediction in held_out_predictions:
        key = get_calibration_key(prediction)
        name = str(prediction.held_out_name)
        cases[name] = replace(cases[name], field_values=quantities.compute_field_values(prediction))
    selected = copy.copy(quantities)
    selected.regressions = {}
    selected.comparison = {}
    selected.learning_curves = {}
    for name, quantity in quantities.definitions.items():
        if quantity.expression:
            continue
        indices = [index for index, record in enumerate(records) if name in cases[record.name].truths]
        truths = {records[index].name: cases[records[index].name].truths[name] for index in indices}
        errors: dict[str, float] = {}
        curve = None
        field_errors = {
            case_name: abs(case.field_values[name].value - case.truths[name])
            for case_name, case in cases.items()
            if name in case.field_values
        }
        if field_errors:
            errors["fields"] = float(np.mean(list(field_errors.values())))
        is_candidate = bool(field_errors) and len(truths) >= _MIN_CASES
        if design_vectors.size and truths and (quantity.column or is_candidate):
            regression = _fit_regression(design_vectors[indices], truths, faceting_shift)
            errors["regression"] = _compute_error(regression, truths, field_errors or truths)
            if quantity.column or _is_regression_better(regression, truths, errors, len(field_errors)):
                selected.regressions[name] = regression
                curve = _measure_curve(regression, design_vectors[indices], truths)
        chosen = "regression" if name in selected.regressions else "fields"
        selected.comparison[name] = {"chosen": chosen, "mean_absolute_error": errors}
        if curve:
            selected.learning_curves[name] = curve.describe_estimates()
    selected = selected.calibrate_cases(list(cases.values()), key)
    if surface_predictor is None:
        return selected
    surface_cases = {name: replace(case, field_values={}) for name, case in cases.items()}

    def build_request(record: CaseRecord) -> ValueRequest:
        case = record.case
        names = [name for name in cases[record.name].truths if name not in selected.regressions]
        design = SurfaceDesign(surface_predictor, surface_predictor.encode_shape(case), case)
        return ValueRequest(design, names, record.parameters)

    results = compute_surface_values(surface_predictor, selected, map(build_request, validation_records))
    for record, result in zip(validation_records, results, strict=True):
        surface_cases[record.name] = replace(cases[record.name], field_values=result.values)
    return selected.calibrate_cases(list(surface_cases.values()), CALIBRATION_KEY)


def _measure_curve(
    regression: Regression, design_vectors: np.ndarray, truths: Mapping[str, float]
) -> LearningCurve | None:
    """Refit the regression to two halves of its cases. Errors are relative to the mean absolute truth."""
    targets = np.array(list(truths.values()))
    halves = split_halves(len(targets))
    if not (halves and np.ptp(targets)):
        return None
    values = np.array([[regression.out_of_fold[name][0] for name in truths]] * 2)
    for half in halves:
        values[1, half] = fit_gaussian_process(design_vectors[half].astype(np.float64), targets[half])[1]
    return LearningCurve.from_halves(*(np.abs(values - targets) / np.abs(targets).mean()).tolist())


def _read_case(quantities: Quantities, record: CaseRecord) -> HeldOutCase:
    solution = Prediction(
        record.case, quantities.encoding, {}, parameters=record.parameters, columns=record.columns
    )
    return HeldOutCase(record.name, record.parameters, quantities.compute_truths(solution), {})


def _fit_regression(
    design_vectors: np.ndarray, truths: Mapping[str, float], faceting_shift: np.ndarray | float
) -> Regression:
    """The intervals hold for the exact surface as well as for the solver's facets."""
    targets = np.array(list(truths.values()))
    process, values, stds = fit_gaussian_process(design_vectors.astype(np.float64), targets)
    vectors = design_vectors[:_MAX_SHIFTED_CASES]
    shifts = process.predict_values(vectors + faceting_shift)[0] - process.predict_values(vectors)[0]
    return Regression(
        process,
        compute_factor(np.c_[np.abs(values - targets) + np.abs(shifts).mean(), stds].tolist()),
        dict(zip(truths, zip(values.tolist(), stds.tolist(), strict=True), strict=True)),
    )


def _compute_error(regression: Regression, truths: Mapping[str, float], case_names: Iterable[str]) -> float:
    return float(np.mean([abs(regression.out_of_fold[name][0] - truths[name]) for name in case_names]))


def _is_regression_better(
    regression: Regression, truths: Mapping[str, float], errors: Mapping[str, float], held_out_count: int
) -> bool:
    """The fields must win by two standard errors; that of the ratio's logarithm is about 1 / √n.

    A regression has intervals from many more cases, and does not depend on the tessellation.
    """
    values = np.array(list(truths.values()))
    deviation = np.abs(values - values.mean()).mean()
    return bool(
        errors["fields"] > _EXACT_ERROR * deviation
        and _compute_error(regression, truths, truths) < _MAX_UNEXPLAINED * deviation
        and errors["regression"] < errors["fields"] * math.exp(2 / math.sqrt(held_out_count))
    )
