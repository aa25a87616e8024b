"""A model's errors on solved files, with the cases that it was trained on kept apart."""

from dataclasses import dataclass, replace

from gnocli.data.case_list import read_numeric_columns
from gnocli.data.case_parameters import add_case_parameters
from gnocli.data.screening import Finding, compute_case_statistics, screen_cases
from gnocli.data.selection import warn_findings
from gnocli.data.table import ParameterTable, read_table
from gnocli.data.variables import PREDICTION_MARK
from gnocli.errors import InputError, UnsolvedCaseError, join_names, warn_user
from gnocli.evaluation.scores import CaseResult, evaluate_prediction
from gnocli.meshes.io.registry import get_suffix
from gnocli.surrogate.jobs import Job, predict_job
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.output import warn_unfamiliar, warn_unfinished
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.surfaces.loading import build_surface_error


@dataclass(frozen=True)
class Evaluation:
    """Scores by the case's index in the job."""

    unseen: dict[int, CaseResult]
    training: dict[int, CaseResult]


def evaluate_job(model: Surrogate, job: Job) -> Evaluation:
    """Unsolved and diverged cases are named and left out. Any other bad case raises its InputError."""
    encoding = model.encoding
    provenance = model.provenance
    outputs = [variable.name for variable, _ in encoding.outputs]
    warn_unfinished(provenance)
    evaluation = Evaluation({}, {})
    findings: dict[int, Finding] = {}
    statistics = {}
    column_names = model.quantities.column_names
    table = read_table(job.table) if job.table and column_names else None
    table = add_case_parameters(table, job.paths, encoding.read_options.layout, column_names)
    for index, prediction in enumerate(predict_job(model, job)):
        if isinstance(prediction, UnsolvedCaseError):
            findings[index] = Finding.from_error(prediction, job.paths[index])
            continue
        if isinstance(prediction, InputError):
            is_cad_file = get_suffix(job.paths[index]) in (".stl", ".obj")  # these formats have no fields
            raise build_surface_error(job.paths[index]) if is_cad_file else prediction
        case = prediction.case
        if reason := provenance.explain_missing_solution(case, encoding):
            findings[index] = Finding(reason)
            continue
        if table:
            prediction = replace(prediction, columns=_read_columns(table, job, index, column_names))
        try:
            case_score = evaluate_prediction(job.names[index], prediction, model.quantities)
        except InputError as error:
            findings[index] = Finding.from_error(error, job.paths[index])
            continue
        if PREDICTION_MARK not in case.mesh.field_data:
            statistics[index] = compute_case_statistics(case.steps, outputs, prediction.parameters)
        matches = provenance.find_training_cases(case, encoding)
        if provenance.has_other_parameters(matches, prediction.parameters):
            warn_user(
                f"{job.paths[index]} holds the solution of the training case "
                f"{provenance.case_names[matches[0]]}, which had other parameters; check its row in "
                f"{job.table}"
            )
        (evaluation.training if matches else evaluation.unseen)[index] = case_score
    indices = list(statistics)
    for position, finding in screen_cases(list(statistics.values()), outputs).items():
        findings[indices[position]] = finding
    for index in (index for index, finding in findings.items() if finding.is_excluded):
        evaluation.unseen.pop(index, None)
        evaluation.training.pop(index, None)
    if not (evaluation.unseen or evaluation.training):
        raise InputError(f"{job.paths[0]} {findings[0].reason}. No case can be measured; give solved cases")
    warn_findings(findings, job.paths)
    _warn_training_cases(model, evaluation)
    warn_unfamiliar(
        ((each.name, each.familiarity) for each in (evaluation.unseen | evaluation.training).values()),
        model.quantities.fallback_names,
    )
    return evaluation


def predict_case(model: Surrogate, job: Job, index: int) -> Prediction:
    (result,) = predict_job(model, job.select_case(index))
    if isinstance(result, InputError):
        raise result
    return result


def _read_columns(table: ParameterTable, job: Job, index: int, names: list[str]) -> dict[str, float]:
    """Return one case's values in those of the columns `names` that the table has."""
    values: dict[str, float] = {}
    for name in filter(table.has_column, names):
        try:
            values |= read_numeric_columns(table, job.names[index], job.paths[index], [name])
        except InputError as error:
            warn_user(f'{error}. The case is left out of the errors of "{name}"')
    return values


def _warn_training_cases(model: Surrogate, evaluation: Evaluation) -> None:
    if names := [each.name for each in evaluation.training.values()]:
        warn_user(
            f"{len(names):,} of the cases are training cases ({join_names(names)}). They are measured apart, "
            f"as their errors say nothing of new designs"
        )
    elif model.provenance.case_fingerprints is None:
        warn_user("this model does not record its training cases, so any of them count as test cases here")
