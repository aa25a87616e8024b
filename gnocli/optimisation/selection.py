"""The ranking of evaluated designs, those to solve next, and the cause of an infeasible problem."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.data.variables import Parameters
from gnocli.optimisation.evaluation import Design
from gnocli.optimisation.pareto import find_front
from gnocli.optimisation.problem import Problem
from gnocli.optimisation.search import compute_scales
from gnocli.surrogate.quantities.evaluator import Estimate
from gnocli.surrogate.uncertainty.ood import rank_by_novelty

NEXT_DESIGN_COUNT = 5
_MAX_SHORTFALL = 0.2  # of a promising design, in units of the objectives' and constraints' variation
_MIN_NEXT_DISTANCE = 0.3  # between two designs to solve, as a share of the radius of familiarity


def rank_designs(designs: Sequence[Design]) -> list[Design]:
    """Return the feasible designs, best first. With two objectives, only the front, by the first one."""
    feasible = [design for design in designs if design.is_feasible]
    if feasible and len(feasible[0].objectives) > 1:
        return [feasible[index] for index in find_front(np.array([each.objectives for each in feasible]))]
    return sorted(feasible, key=lambda design: design.objectives[0])


def select_next_designs(designs: Sequence[Design]) -> list[Design]:
    """Return the best design, then promising ones that are far from it, each other and the training cases.

    A design is promising if, at the optimistic ends of its intervals, it is nearly feasible and nearly as
    good as the best. So a wide interval counts in its favour.
    """
    predicted = [design for design in designs if design.is_predicted]
    if not predicted:
        return []
    ranked = rank_designs(predicted) or [_find_closest_design(predicted)]
    best = ranked[len(ranked) // 2 if len(ranked[0].objectives) > 1 else 0]
    objectives = np.array([design.objectives for design in predicted])
    optimistic = np.array([design.optimistic_objectives for design in predicted])
    front = objectives[
        [predicted.index(design) for design in (ranked if objectives.shape[1] > 1 else [best])]
    ]
    scales = compute_scales(objectives)
    shortfalls = np.zeros(len(predicted))
    for row in front if best.is_feasible else ():
        shortfalls = np.maximum(shortfalls, ((optimistic - row) / scales).min(1))
    violations = _sum_violations(predicted, is_optimistic=True)
    shortfalls += violations - violations.min()
    pool = [best] + [
        design
        for design, shortfall in zip(predicted, shortfalls, strict=True)
        if shortfall <= _MAX_SHORTFALL and design is not best
    ]
    results = [design.familiarity for design in pool if design.familiarity]
    if not results:
        return [best]
    results[0] = replace(results[0], distance=math.inf)
    selected: list[int] = []
    for index in np.argsort(rank_by_novelty(results)).tolist():
        distances = (np.linalg.norm(results[index].embedding - results[each].embedding) for each in selected)
        if len(selected) < NEXT_DESIGN_COUNT and all(each >= _MIN_NEXT_DISTANCE for each in distances):
            selected.append(index)
    return [pool[index] for index in selected]


def explain_infeasibility(problem: Problem, designs: Sequence[Design]) -> str:
    """Say why none of `designs` is feasible, and what to do."""
    predicted = [design for design in designs if design.is_predicted]
    if not predicted:
        nearest = min(designs, key=lambda each: each.familiarity.score if each.familiarity else math.inf)
        return (
            f"none of the {len(designs):,} designs is familiar to the model; for the nearest, "
            f"{nearest.name}, {nearest.reason}. Bring --vary, --set and the geometry within the training "
            f"cases' ranges"
        )
    counts = Counter(text for design in predicted for text in design.violations)
    unmet = [text for text, count in counts.items() if count == len(predicted)]
    closest = _find_closest_design(predicted)
    texts = " and ".join(f'"{text}"' for text in unmet or closest.violations)
    cause = f"meets {texts}" if unmet else f"meets {texts} together with the other constraints"
    names = dict.fromkeys(name for each in problem.constraints for name in each.names)
    values = [
        f"{name} = {format_estimate(closest.estimates[name])}" for name in names if name in closest.estimates
    ]
    return (
        f"none of the {len(predicted):,} familiar designs {cause}, at the safe ends of the intervals; the "
        f"closest is {closest.name}, with {', '.join([*values, describe_values(closest.values)])}. Relax "
        f"that constraint, widen --vary or raise --evaluations"
    )


def describe_values(values: Parameters) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())


def describe_objectives(problem: Problem, design: Design) -> str:
    pairs = zip(problem.objectives, design.objectives, strict=True)
    return describe_values({objective.text: objective.sign * value for objective, value in pairs})


def format_value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"


def format_estimate(estimate: Estimate) -> str:
    return format_value(estimate.value) + ("" if estimate.margin is None else f" ± {estimate.margin:.2g}")


def _find_closest_design(predicted: Sequence[Design]) -> Design:
    return predicted[int(_sum_violations(predicted, is_optimistic=False).argmin())]


def _sum_violations(predicted: Sequence[Design], is_optimistic: bool) -> np.ndarray:
    rows = (design.optimistic_constraints if is_optimistic else design.constraints for design in predicted)
    constraints = np.array([list(row.values()) for row in rows])
    return np.maximum(constraints / compute_scales(constraints), 0).sum(1)
