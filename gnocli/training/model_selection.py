"""The stages after training, on cases that were not fitted: POD or the network, and the intervals."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.data.shape_encoding import extract_case_surface
from gnocli.data.splits import MIN_CALIBRATION_CASES
from gnocli.evaluation.metrics import average_errors, compute_case_errors
from gnocli.meshes.surfaces.surface import Surface
from gnocli.models import Network
from gnocli.surrogate.design_vector import build_design_vector
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.predictors import NetworkPredictor, PodPredictor
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.shape_predictor import ShapePredictor
from gnocli.surrogate.uncertainty.intervals import IntervalModel
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference
from gnocli.surrogate.uncertainty.surface_topology import estimate_smooth_surface
from gnocli.training.calibration import fit_interval_model, fit_part_intervals
from gnocli.training.pod import PodFit
from gnocli.training.quantity_selection import select_quantity_methods
from gnocli.training.record_predictor import RecordPredictor
from gnocli.training.setup import TrainingSetup

# Limits on the work of fitting an interval model
_MAX_CASES = 400
_MAX_SHAPE_CASES = 128
_SMOOTHED_CASES = 8
_MAX_NODES = 4_000_000
_MAX_STEPS = 6000
_POD_STEPS = 600
_POD_CALIBRATION_CASES = 9  # at least; three more cases fit the error regressor

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Selection:
    network: Network | None  # before any refit. None where POD gives every output, unless it reads surfaces
    pod_fit: PodFit | None  # of the outputs that POD gives
    held_out_records: list[CaseRecord]  # the validation cases or, for POD alone, all the training cases
    comparison: dict[str, Any]  # by output, as metrics.json has it
    record_predictor: RecordPredictor | None = None  # of `network`


@dataclass(frozen=True, eq=False)
class Calibration:
    quantities: Quantities
    network_intervals: IntervalModel | None = None
    pod_intervals: IntervalModel | None = None
    part_intervals: dict[str, IntervalModel] = field(default_factory=dict)


def select_predictors(
    setup: TrainingSetup, network: Network | None, scratch_directory: Path | None = None
) -> Selection:
    """Keep POD for the outputs that it predicts better than the network."""
    pod_fit = setup.pod_fit
    record_predictor = None if network is None else RecordPredictor(setup, network, scratch_directory)
    errors = {}
    if pod_fit:
        # With no validation cases the network is judged on cases that it has seen, which favours it.
        records = setup.validation_records or setup.fitted_records
        errors[PodPredictor.name] = average_errors(
            compute_case_errors(cross_validate(setup, pod_fit, r)) for r in records
        )
        if record_predictor:
            predictions = record_predictor.predict_records(records)
            errors[NetworkPredictor.name] = average_errors(map(compute_case_errors, predictions))
    comparison: dict[str, Any] = {}
    pod_outputs = []
    for name in (variable.name for variable in setup.dataset.outputs):
        scores = {predictor: by_output[name]["centred_l2"] for predictor, by_output in errors.items()}
        chosen = min(scores, key=lambda predictor: scores[predictor] or 0, default=NetworkPredictor.name)
        comparison[name] = {"chosen": chosen, "centred_l2": scores}
        if pod_fit and chosen == PodPredictor.name:
            comparison[name][chosen] = pod_fit.pod.fields[name].settings
            pod_outputs.append(name)
    selected_fit = pod_fit.select_outputs(pod_outputs) if pod_fit and pod_outputs else None
    if len(pod_outputs) == len(comparison):
        surface_network = network if setup.encoding.shape else None
        return Selection(surface_network, selected_fit, setup.dataset.cases, comparison, record_predictor)
    return Selection(network, selected_fit, setup.validation_records, comparison, record_predictor)


def predict_held_out(setup: TrainingSetup, selection: Selection, record: CaseRecord) -> Prediction:
    """Predict one of `selection.held_out_records`. POD's outputs come from the other cases."""
    pod_fit = selection.pod_fit
    if pod_fit and len(pod_fit.pod.fields) == len(setup.dataset.outputs):
        prediction = cross_validate(setup, pod_fit, record)
    else:
        assert selection.record_predictor
        prediction = selection.record_predictor.predict_record(record)
        pod_fields = pod_fit.predict_held_out(record) if pod_fit else {}
        prediction = replace(
            prediction, fields=prediction.fields | pod_fields, pod_outputs=frozenset(pod_fields)
        )
    return replace(prediction, columns=record.columns, held_out_name=record.name)


def calibrate_intervals(
    setup: TrainingSetup, selection: Selection, reference: ShapeReference | None, step_count: int
) -> Calibration:
    """The work follows the network's `step_count`, not the clock, so that a run repeats exactly."""
    quantities = setup.quantities
    # The network is first, since its calibration needs more of the validation cases than their stored fields.
    calibration = _calibrate_network(setup, selection, step_count, Calibration(quantities))
    if quantities.definitions:
        records = setup.dataset.cases
        design_vectors = np.array([_build_record_vector(setup, reference, record) for record in records])
        predictions = (predict_held_out(setup, selection, record) for record in selection.held_out_records)
        predictor = None
        if selection.network and setup.encoding.shape and not setup.encoding.has_input_fields:
            predictor = ShapePredictor(setup.encoding, selection.network, {})
        quantities = select_quantity_methods(
            quantities,
            records,
            design_vectors,
            predictions,
            predictor,
            setup.validation_records,
            _estimate_faceting_shift(setup, reference),
        )
    pod_intervals = _calibrate_pod(setup, selection.pod_fit) if selection.pod_fit else None
    return replace(calibration, quantities=quantities, pod_intervals=pod_intervals)


def _build_record_vector(
    setup: TrainingSetup, reference: ShapeReference | None, record: CaseRecord
) -> np.ndarray:
    def extract_surface() -> Surface:
        assert reference
        return extract_case_surface(record.case, reference.frame)

    return build_design_vector(setup.encoding, record.parameters, reference, extract_surface)


def _estimate_faceting_shift(setup: TrainingSetup, reference: ShapeReference | None) -> np.ndarray | float:
    """Return the mean change of the design vector from the solver's facets to the smooth surface."""
    if reference is None:
        return 0.0
    shifts = []
    for record in setup.dataset.cases[:_SMOOTHED_CASES]:
        surface = extract_case_surface(record.case, reference.frame)
        modes = reference.compute_modes(surface)
        shifts.append(reference.compute_modes(estimate_smooth_surface(surface)[0]) - modes)
    return np.r_[
        np.zeros(len(build_design_vector(setup.encoding, record.parameters, None, lambda: surface))),
        np.mean(shifts, axis=0),
    ]


def _calibrate_network(
    setup: TrainingSetup, selection: Selection, step_count: int, calibration: Calibration
) -> Calibration:
    network = selection.network
    predictor = selection.record_predictor
    if network is None or predictor is None:
        return calibration
    if len(setup.validation_records) < MIN_CALIBRATION_CASES:
        logger.info(
            f"the network has no error bars: calibrating them takes {MIN_CALIBRATION_CASES} "
            f"validation cases, and there are {len(setup.validation_records)}; add cases, or raise "
            f"training.validation"
        )
        return calibration
    case_count = min(max(step_count // 30, 8), _MAX_CASES)
    fit_steps = min(step_count // 4, _MAX_STEPS)
    if setup.encoding.shape:
        samples = setup.sampler.cases[: min(case_count, _MAX_SHAPE_CASES, setup.sampler.fitted_count)]
        predict_validation = partial(predictor.predict_with_widths, setup.validation_records)
        models = fit_part_intervals(setup.encoding, network, samples, predict_validation, fit_steps)
        return replace(calibration, part_intervals=models)
    case_count = max(min(case_count, _MAX_NODES // len(setup.fitted_records[0].case.geometry.weights)), 4)
    model = fit_interval_model(
        predictor.predict_with_inputs,
        _shuffle_records(setup.fitted_records)[:case_count],
        setup.validation_records,
        fit_steps,
    )
    return replace(calibration, network_intervals=model)


def _calibrate_pod(setup: TrainingSetup, pod_fit: PodFit) -> IntervalModel | None:
    if len(setup.dataset.cases) < _POD_CALIBRATION_CASES + 3:
        logger.info(
            "POD has no error bars: they take at least %d cases; add cases",
            _POD_CALIBRATION_CASES + 3,
        )
        return None
    records = _shuffle_records(setup.dataset.cases)[:_MAX_CASES]
    calibration_count = max(len(records) // 2, _POD_CALIBRATION_CASES)
    return fit_interval_model(
        lambda items: ((cross_validate(setup, pod_fit, each), setup.encode_record(each)) for each in items),
        records[calibration_count:],
        records[:calibration_count],
        _POD_STEPS,
    )


def cross_validate(setup: TrainingSetup, pod_fit: PodFit, record: CaseRecord) -> Prediction:
    fields = pod_fit.predict_held_out(record)
    return Prediction(record.case, setup.encoding, fields, frozenset(fields), parameters=record.parameters)


def _shuffle_records(records: Sequence[CaseRecord]) -> list[CaseRecord]:
    return [records[index] for index in np.random.default_rng(0).permutation(len(records))]
