"""The sections of a search's report."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gnocli.meshes.surfaces.surface import Surface
from gnocli.optimisation import plots
from gnocli.optimisation.evaluation import Design
from gnocli.optimisation.loop import describe_default_margin
from gnocli.optimisation.results import HISTORY_FILE, NEXT_FILE, Outcome
from gnocli.optimisation.selection import describe_objectives, describe_values, explain_infeasibility
from gnocli.optimisation.variables import describe_domain
from gnocli.report.markup import Html, render_document, render_figure, render_table, render_tag

_MAX_LISTED_DESIGNS = 10


def render_page(outcome: Outcome) -> str:
    goals = " and ".join(objective.goal for objective in outcome.evaluator.problem.objectives)
    return render_document(
        f"Search to {goals}",
        render_tag("header", *_render_verdict(outcome)),
        *_render_best_designs(outcome),
        *_render_charts(outcome),
        *_render_shapes(outcome),
        *_render_next_designs(outcome),
        *_render_skipped_designs(outcome),
    )


def _render_verdict(outcome: Outcome) -> Iterator[Html]:
    evaluator = outcome.evaluator
    problem = evaluator.problem
    if not (ranked := outcome.ranked_designs):
        verdict = f"Infeasible: {explain_infeasibility(problem, outcome.designs)}."
    elif len(problem.objectives) > 1:
        verdict = f"The Pareto front has {len(ranked):,} designs."
    else:
        objectives = describe_objectives(problem, ranked[0])
        verdict = f"The best design has {objectives}, at {describe_values(ranked[0].values)}."
    yield render_tag(
        "p", render_tag("strong", verdict), " These are predictions; check them with the solver."
    )
    counts = Counter(design.status for design in outcome.designs)
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    statements = {
        "Interrupted after"
        if outcome.is_interrupted
        else "Evaluated": f"{len(outcome.designs):,} designs; {statuses}",
        "Varied": "; ".join(f"{each.name} ({describe_domain(each)})" for each in outcome.variables),
        "Fixed": describe_values(evaluator.fixed_values),
        "At the safe ends of the intervals": "; ".join(each.text for each in problem.constraints),
        "Warning": describe_default_margin(evaluator, ranked[0]) if ranked else "",
    }
    yield from (render_tag("small", f"{label}: {text}.") for label, text in statements.items() if text)


def _render_best_designs(outcome: Outcome) -> Iterator[Html]:
    if outcome.best_designs:
        yield render_tag("h2", "Best designs")
        baseline = _find_baseline(outcome)
        yield _render_designs(outcome, list(dict.fromkeys([*outcome.best_designs, baseline])))
        yield render_tag("small", f"{baseline.name} is the first that was predicted. ± is the 90% interval.")


def _render_charts(outcome: Outcome) -> Iterator[Html]:
    objectives = outcome.evaluator.problem.objectives
    predicted = {index: design for index, design in enumerate(outcome.designs, 1) if design.is_predicted}
    if not predicted:
        return
    signs = np.array([objective.sign for objective in objectives])
    values = np.array([design.objectives for design in predicted.values()])
    is_feasible = np.array([design.is_feasible for design in predicted.values()])
    numbers = np.array(list(predicted))
    best_values = signs * np.minimum.accumulate(values[is_feasible])
    charts = []
    if len(objectives) > 1:
        front = signs * np.reshape([design.objectives for design in outcome.ranked_designs], (-1, 2))
        labels = "first objective", "second objective"
        png = plots.plot_designs(labels, signs * values, is_feasible, front, "front")
        charts.append(render_figure(f"Pareto front: {objectives[1].text} against {objectives[0].text}", png))
    for column, objective in enumerate(objectives):
        points = np.c_[numbers, objective.sign * values[:, column]]
        line = np.c_[numbers[is_feasible], best_values[:, column]]
        png = plots.plot_designs(("evaluation", "objective"), points, is_feasible, line, "best so far")
        charts.append(render_figure(objective.text, png))
    yield render_tag("h2", "History")
    yield render_tag("section", *charts)


def _render_shapes(outcome: Outcome) -> Iterator[Html]:
    evaluator = outcome.evaluator
    if not (outcome.ranked_designs and evaluator.space.variables and evaluator.model.encoding.shape):
        return
    baseline = _find_baseline(outcome)
    best = outcome.next_designs[0]
    before = outcome.original or evaluator.predict_design(baseline)[0].source
    after = evaluator.predict_design(best)[0].source
    if not (isinstance(before, Surface) and isinstance(after, Surface)):
        return
    caption = f"{before.source if outcome.original else baseline.name} and {best.name}"
    yield render_tag("h2", "Shape before and after")
    if after.dim == 2:
        yield render_figure(caption, plots.plot_solids([before, after]))
        caption = "sections through their middles"
    yield render_figure(
        caption, plots.plot_sections([before, after], evaluator.model.encoding.shape.frame.axes)
    )


def _render_next_designs(outcome: Outcome) -> Iterator[Html]:
    if outcome.next_designs:
        yield render_tag("h2", "Designs to solve next")
        yield _render_designs(outcome, outcome.next_designs)
        yield render_tag(
            "small",
            "After the first, each could be nearly as good, and is far from the training cases and from "
            f"those above it. Solve the rows of {NEXT_FILE}, fine-tune the model on them, and search again.",
        )


def _render_skipped_designs(outcome: Outcome) -> Iterator[Html]:
    if skipped := [design for design in outcome.designs if not design.is_predicted]:
        skipped.sort(key=lambda design: not design.failure)
        yield render_tag("h2", "Skipped designs")
        for design in skipped[:_MAX_LISTED_DESIGNS]:
            yield render_tag(
                "small", f"{design.name} ({describe_values(design.values)}), {design.status}: {design.reason}"
            )
        yield render_tag("small", f"{HISTORY_FILE} has all {len(skipped):,}.")


def _find_baseline(outcome: Outcome) -> Design:
    return next(design for design in outcome.designs if design.is_predicted)


def _render_designs(outcome: Outcome, designs: Sequence[Design]) -> Html:
    rows = [outcome.format_cells(design) for design in designs]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return render_table(columns, ([row.get(column, "") for column in columns] for row in rows))
