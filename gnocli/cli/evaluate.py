"""`gno evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message, show_json, show_table
from gnocli.cli.options import Device, Json, Memory, Meshes, Model, QuantityFile, Tables, select_table
from gnocli.cli.start_up import start_prediction

_FIELD_MEASURES = {
    "relative_l2": "relative L2",
    "mean_relative_l2": "predicting the mean",
    "centred_l2": "centred L2",
    "mean_centred_l2": "predicting the mean",
}
_INTERVAL_MEASURES = {
    "coverage": "values in 90% interval",
    "width_rank_correlation": "rank correlation with error",
}
_QUANTITY_MEASURES = {
    "mean_absolute_error": "mean error",
    "relative_error": "relative",
    "worst_relative_error": "worst",
    "r2": "R²",
    "rank_correlation": "rank correlation",
    "coverage": "in 90% interval",
}
Errors = Mapping[str, Mapping[str, float | None]]


def evaluate(
    context: typer.Context,
    model: Model,
    cases: Meshes,
    tables: Tables = None,
    quantities: QuantityFile = None,
    report: Annotated[bool, typer.Option("--report", help="Also write report.html.")] = False,
    out: Annotated[Path, typer.Option(help="The directory for the report.")] = Path("evaluation"),
    as_json: Json = False,
    device: Device = "auto",
    memory: Memory = None,
) -> None:
    """Measure a model's errors on solved cases.

    Example: gno evaluate runs/plate sample_meshes/test --report
    """
    table = select_table(tables)
    start_prediction(context, cases)

    from gnocli.data.selection import find_cases_and_table
    from gnocli.evaluation.files import evaluate_job, predict_case
    from gnocli.evaluation.scores import compute_field_errors, compute_quantity_errors
    from gnocli.report import REPORT_FILE, SplitEvaluation, read_history, write_report
    from gnocli.runtime.ledger import OutputDirectory
    from gnocli.surrogate.jobs import plan_job
    from gnocli.surrogate.model import Surrogate
    from gnocli.surrogate.serialization import MODEL_FILE

    surrogate = Surrogate.load(model, device, memory, quantities)
    paths, rows = find_cases_and_table(cases, table, surrogate.encoding.read_options)
    job = plan_job(surrogate, paths, rows, {}, may_study=False)
    if report:
        directory = OutputDirectory(out, paths)
        source = directory.describe_source(model / MODEL_FILE if model.is_dir() else model, *sorted(paths))
        directory.check_writable(REPORT_FILE, source)
    evaluation = evaluate_job(surrogate, job)
    unseen = list(evaluation.unseen.values())
    training = list(evaluation.training.values())
    if as_json:
        result = {
            "test": compute_field_errors(unseen),
            "quantities": compute_quantity_errors(unseen),
            "by_case": {each.name: each.errors for each in unseen},
        }
        if training:
            result |= {
                "training": compute_field_errors(training),
                "training_quantities": compute_quantity_errors(training),
                "training_by_case": {each.name: each.errors for each in training},
            }
        show_json(result)
    for title, scores in () if as_json else (("training cases", training), ("cases", unseen)):
        if scores:
            show_errors(
                f"Errors ({title}: {len(scores):,})",
                compute_field_errors(scores),
                compute_quantity_errors(scores),
            )
    if report:
        indices = list(evaluation.unseen or evaluation.training)
        findings = SplitEvaluation(
            str(model),
            "given" if unseen else "training",
            unseen or training,
            lambda position: predict_case(surrogate, job, indices[position]),
            read_history(model),
        )
        if write_report(findings, directory, source):
            print_message(f"wrote {out / REPORT_FILE}")


def show_errors(title: str, fields: Errors, quantities: Errors) -> None:
    _show_measures(title, "output", _FIELD_MEASURES, fields)
    if with_intervals := {
        name: measured for name, measured in fields.items() if measured["coverage"] is not None
    }:
        _show_measures("", "error bars of", _INTERVAL_MEASURES, with_intervals)
    if quantities:
        _show_measures("", "quantity", _QUANTITY_MEASURES, quantities)


def _show_measures(title: str, subject: str, measures: Mapping[str, str], errors: Errors) -> None:
    rows = (
        [
            name,
            *(
                "undefined" if measured[measure] is None else f"{measured[measure]:#.3g}"
                for measure in measures
            ),
        ]
        for name, measured in errors.items()
    )
    show_table(title, [subject, *measures.values()], rows)
