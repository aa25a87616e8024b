"""The learning curve of each output of a finished run."""

from collections.abc import Sequence

from gnocli.data.dataset import CaseRecord
from gnocli.errors import InputError
from gnocli.evaluation.learning_curve import LearningCurve, split_halves
from gnocli.evaluation.metrics import compute_case_errors
from gnocli.evaluation.scores import compute_field_errors
from gnocli.report.assessment import SplitEvaluation, compute_generalisation_gap
from gnocli.training.model_selection import Selection, cross_validate
from gnocli.training.pod import PodFit, fit_pod
from gnocli.training.setup import TrainingSetup


def estimate_output_curves(
    setup: TrainingSetup, selection: Selection, evaluation: SplitEvaluation
) -> dict[str, LearningCurve]:
    """`evaluation` has the network's errors. An output without a held-out error has no curve."""
    curves = _measure_pod_curves(setup, selection.pod_fit) if selection.pod_fit else {}
    errors = compute_field_errors(evaluation.scores)
    if evaluation.split == "training" or not (gap := compute_generalisation_gap(evaluation, errors)):
        return curves
    is_refitted = evaluation.split == "test" and setup.sampler.refit_count
    case_count = len(setup.dataset.cases if is_refitted else setup.fitted_records)
    for name, output_errors in errors.items():
        if selection.comparison[name]["chosen"] == "network" and (error := output_errors["centred_l2"]):
            curves[name] = LearningCurve.from_network(case_count, error, gap)
    return curves


def _measure_pod_curves(setup: TrainingSetup, pod_fit: PodFit) -> dict[str, LearningCurve]:
    records = setup.dataset.cases
    halves = [[records[index] for index in half] for half in split_halves(len(records))]
    if not halves:
        return {}

    def compute_errors(fit: PodFit, subset: Sequence[CaseRecord]) -> list[dict[str, float]]:
        case_errors = (compute_case_errors(cross_validate(setup, fit, record)) for record in subset)
        return [
            {name: each[name]["centred_l2"] or 0.0 for name in pod_fit.pod.fields} for each in case_errors
        ]

    try:
        half_errors = [
            row
            for half in halves
            for row in compute_errors(fit_pod(half, setup.encoding, logs_outliers=False), half)
        ]
    except InputError:  # half the cases do not determine the deformation of the mesh
        return {}
    errors = compute_errors(pod_fit, [*halves[0], *halves[1]])
    curves = {
        name: LearningCurve.from_halves([row[name] for row in errors], [row[name] for row in half_errors])
        for name in pod_fit.pod.fields
    }
    return {name: curve for name, curve in curves.items() if curve}
