"""The sections of the report on a model's accuracy."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from gnocli.errors import join_names
from gnocli.evaluation.metrics import Errors
from gnocli.evaluation.scores import CaseResult, compute_field_errors, compute_quantity_errors, select_results
from gnocli.report import figures
from gnocli.report.assessment import (
    GRADE_LIMITS,
    SplitEvaluation,
    average_centred_errors,
    format_percent,
    grade_field,
    grade_quantity,
    recommend_next_step,
)
from gnocli.report.field_plots import plot_field
from gnocli.report.markup import Html, render_document, render_figure, render_table, render_tag
from gnocli.report.views import View, build_views
from gnocli.surrogate.prediction import Prediction

MAX_FIELD_PLOTS = 4  # per part of a plotted case
MAX_PLOTTED_PARTS = 3
MAX_CHARTS = 8  # per section
MAX_LISTED_CASES = 10


def render_page(evaluation: SplitEvaluation) -> str:
    errors = compute_field_errors(evaluation.scores)
    return render_document(
        f"Report on {evaluation.title}",
        render_tag("header", *_render_verdict(evaluation, errors)),
        *_render_learning_curves(evaluation),
        *_render_case_estimates(evaluation),
        *_render_quantities(evaluation),
        *_render_case_errors(evaluation, errors),
        *_render_coverage(evaluation, errors),
        *_render_field_plots(evaluation),
    )


def _render_verdict(evaluation: SplitEvaluation, errors: Errors) -> Iterator[Html]:
    grades = {name: grade_field(metrics) for name, metrics in errors.items()}
    case_count = len(evaluation.scores)
    summary = "; ".join(f"{name} is {grade}" for name, grade in grades.items())
    for name, metrics in compute_quantity_errors(evaluation.scores).items():
        summary += f"; {name} is {grade_quantity(metrics)}"
        if metrics["relative_error"] is not None:
            mean_error = format_percent(metrics["relative_error"])
            max_error = format_percent(metrics["worst_relative_error"])
            worst_case = metrics["worst_case"]
            summary += (
                f" (off by {mean_error} on average, and by {max_error} in the worst case, {worst_case})"
            )
    yield render_tag(
        "p",
        render_tag(
            "strong", f"On {case_count:,} {evaluation.split} case{'s' * (case_count != 1)}, {summary}."
        ),
    )
    if unfamiliar := [
        score.name for score in evaluation.scores if score.familiarity and not score.familiarity.familiar
    ]:
        yield render_tag("p", f"Unfamiliar, and so without intervals: {join_names(unfamiliar)}.")
    if next_step := recommend_next_step(evaluation, errors):
        yield render_tag("p", next_step)
    metric_names = "centred_l2", "mean_centred_l2", "relative_l2", "mean_relative_l2"
    yield render_table(
        [
            "output",
            "verdict",
            "by",
            "centred error",
            "predicting the mean",
            "relative error",
            "predicting the mean",
        ],
        (
            [
                name,
                render_tag("mark", grade, css_class=grade.split()[0]),
                "POD" if name in evaluation.scores[0].pod_outputs else "network",
                *(format_percent(errors[name][metric_name]) for metric_name in metric_names),
            ]
            for name, grade in grades.items()
        ),
    )
    yield render_tag(
        "small",
        "The centred error is ‖predicted − true‖ / ‖true − its mean‖, as a mean over cases. The verdict "
        f"rests on it: accurate up to {GRADE_LIMITS['accurate']:.0%}, fair up to {GRADE_LIMITS['fair']:.0%}. "
        "The relative error divides by ‖true‖, which understates the error of a field with an offset.",
    )


def _render_learning_curves(evaluation: SplitEvaluation) -> Iterator[Html]:
    if len(evaluation.history) > 1:
        yield render_tag("h2", "Learning curves")
        yield render_tag(
            "section", render_figure("mean of the outputs", figures.plot_learning_curves(evaluation.history))
        )


def _render_case_estimates(evaluation: SplitEvaluation) -> Iterator[Html]:
    if not evaluation.learning_curves:
        return
    yield render_tag("h2", "How many more cases?")
    yield render_table(
        ["output or quantity", "now", "exponent", "target error", "cases in all"],
        (
            [
                name,
                f"{format_percent(curve['error'])} from {curve['cases']:,} cases",
                f"{curve['exponent']:.1f}, {curve['exponent_source']}",
                format_percent(estimate["error"]),
                "more minutes first" if curve["limit"] == "time" else _format_case_count(estimate),
            ]
            for name, curve in evaluation.learning_curves
            for estimate in curve["estimates"]
        ),
    )
    yield render_tag(
        "small",
        "These extrapolate an error that falls as a power of the number of cases. A measured exponent comes "
        "from fits to halves of the cases. A network's is typical of other problems, and assumes that the "
        "minutes grow with the cases. The solver's own noise sets a lower limit that is not estimated.",
    )


def _format_case_count(estimate: Mapping[str, Any]) -> str:
    if estimate["cases"] is None:
        return "no estimate: the error falls too slowly"
    lower, upper = estimate["cases_range"]
    bounds = f"{lower:,} to {upper:,}" if upper else f"{lower:,} or more"
    return f"about {estimate['cases']:,} ({bounds})"


def _render_quantities(evaluation: SplitEvaluation) -> Iterator[Html]:
    if not (errors := compute_quantity_errors(evaluation.scores)):
        return
    yield render_tag("h2", "Quantities")
    yield render_table(
        ["quantity", "by", "mean error", "relative", "R²", "rank correlation", "within the 90% interval"],
        (
            [
                name,
                _describe_methods(evaluation, name),
                _format_number(metrics["mean_absolute_error"]),
                format_percent(metrics["relative_error"]),
                _format_number(metrics["r2"]),
                _format_number(metrics["rank_correlation"]),
                format_percent(metrics["coverage"]),
            ]
            for name, metrics in errors.items()
        ),
    )
    charts = []
    for name in islice(errors, MAX_CHARTS):
        scores = select_results(evaluation.scores, name)
        estimates = [score.estimates[name] for score in scores]
        true = [score.truths[name] for score in scores]
        margins = [estimate.margin or 0.0 for estimate in estimates]
        charts.append(
            render_figure(
                name, figures.plot_parity(true, [estimate.value for estimate in estimates], margins)
            )
        )
    yield render_tag("section", *charts)
    yield render_tag(
        "small", "A rank correlation of 1 puts the designs in their true order. Bars are 90% intervals."
    )


def _describe_methods(evaluation: SplitEvaluation, quantity_name: str) -> str:
    estimates = (score.estimates[quantity_name] for score in select_results(evaluation.scores, quantity_name))
    return " and ".join(sorted({"regression" if each.is_regression else "fields" for each in estimates}))


def _render_case_errors(evaluation: SplitEvaluation, errors: Errors) -> Iterator[Html]:
    yield render_tag("h2", "Errors by case")
    charts = []
    for name in islice(errors, MAX_CHARTS):
        if centred_errors := [
            error for score in evaluation.scores if (error := _get_centred_error(score, name)) is not None
        ]:
            charts.append(render_figure(name, figures.plot_case_errors(centred_errors)))
    yield render_tag("section", *charts)
    worst_scores = [evaluation.scores[index] for index in _rank_cases(evaluation)[::-1][:MAX_LISTED_CASES]]
    yield render_table(
        ["worst cases", *errors],
        (
            [
                score.name,
                *(format_percent(_get_centred_error(score, output_name)) for output_name in errors),
            ]
            for score in worst_scores
        ),
    )


def _render_coverage(evaluation: SplitEvaluation, errors: Errors) -> Iterator[Html]:
    yield render_tag("h2", "Error bars")
    rows = [
        [name, format_percent(metrics["coverage"]), _format_number(metrics["width_rank_correlation"])]
        for name, metrics in errors.items()
        if metrics["coverage"] is not None
    ]
    if rows:
        yield render_table(
            ["output", "true values within the 90% interval", "rank correlation of width and error"], rows
        )
        yield render_tag(
            "small", "Well under 90% means that these cases differ from those that calibrated the bars."
        )
    elif evaluation.has_intervals and evaluation.split == "validation":
        yield render_tag(
            "p", "These cases calibrated the error bars; to measure their coverage, give data.test."
        )
    else:
        yield render_tag(
            "p", "There are none: too few cases were held out to calibrate them, or these are unfamiliar."
        )


def _render_field_plots(evaluation: SplitEvaluation) -> Iterator[Html]:
    yield render_tag("h2", "Truth, prediction and error")
    ranking = _rank_cases(evaluation)
    labels_by_index = {ranking[0]: "Best", ranking[len(ranking) // 2]: "Median", ranking[-1]: "Worst"}
    cached_views: dict[str, tuple[str, list[View]]] = {}
    for index, label in labels_by_index.items():
        score = evaluation.scores[index]
        yield render_tag(
            "h3",
            f"{label} case: {score.name}, with an error of "
            f"{format_percent(average_centred_errors(score.errors))}",
        )
        yield from _render_case_plots(evaluation.predict_case(index), cached_views)


def _render_case_plots(
    prediction: Prediction, cached_views: dict[str, tuple[str, list[View]]]
) -> Iterator[Html]:
    """`cached_views` has, by part, the key of the last mesh and its views."""
    shape = prediction.encoding.shape
    for name in prediction.encoding.part_names[:MAX_PLOTTED_PARTS]:
        part = prediction.select_part(name)
        if not part.fields:
            continue
        mesh_key, views = cached_views.get(name, ("", []))
        if mesh_key != part.case.mesh_key:
            views = build_views(part, shape.frame if shape and not name else None)
            cached_views[name] = part.case.mesh_key, views
        variables = [variable for variable, _ in part.encoding.outputs if variable.name in part.fields]
        plots = (plot for variable in variables for plot in plot_field(part, variable, views))
        yield from (render_figure(*plot) for plot in islice(plots, MAX_FIELD_PLOTS))


def _get_centred_error(score: CaseResult, output_name: str) -> float | None:
    """A case has no errors for a part that it lacks."""
    return score.errors.get(output_name, {}).get("centred_l2")


def _rank_cases(evaluation: SplitEvaluation) -> list[int]:
    """Return the indices of the scores, from the smallest error to the largest."""
    return sorted(
        range(len(evaluation.scores)),
        key=lambda index: average_centred_errors(evaluation.scores[index].errors) or 0,
    )


def _format_number(value: float | None) -> str:
    return "–" if value is None else f"{value:#.3g}".rstrip(".")
