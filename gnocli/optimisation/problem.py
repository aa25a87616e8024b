"""Objectives and constraints: expressions of quantities, parameters and the geometry's measures."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from gnocli.errors import InputError, match_name, prefix_errors, suggest_name
from gnocli.recipe.expressions import evaluate_expression, list_names

MAX_OBJECTIVES = 2
_COMPARISON = re.compile(r"(<=?|>=?|==?)(?=(?:[^`]*`[^`]*`)*[^`]*$)")  # outside backticks


@dataclass(frozen=True)
class Criterion:
    """A value for which lower is better: an objective, or a constraint that holds where it is at most 0."""

    text: str  # as the user wrote it
    expression: str
    names: tuple[str, ...]  # of its operands
    sign: int = 1  # -1 for an objective that is maximised

    @property
    def goal(self) -> str:
        return f"{'minimise' if self.sign > 0 else 'maximise'} {self.text}"

    def compute_value(self, values: Mapping[str, float]) -> float:
        """Raise an InputError if the expression is undefined at `values`."""
        return self.sign * evaluate_expression(self.expression, values)

    def compute_bound(
        self, values: Mapping[str, float], margins: Mapping[str, float], direction: int
    ) -> float:
        """Move each operand to the end of its interval that raises (`direction` 1) or lowers (-1) the
        value.
        """
        moved = dict(values)
        bound = self.compute_value(values)
        for name in filter(margins.__contains__, self.names):
            for end in (values[name] - margins[name], values[name] + margins[name]):
                with suppress(InputError):  # this end is outside the expression's domain
                    value = self.compute_value(moved | {name: end})
                    if direction * (value - bound) > 0:
                        bound = value
                        moved[name] = end
        return bound


@dataclass(frozen=True)
class Problem:
    objectives: tuple[Criterion, ...]
    constraints: tuple[Criterion, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.objectives + self.constraints for name in each.names))


def parse_problem(
    maximize: Sequence[str], minimize: Sequence[str], subject_to: Sequence[str], names: Collection[str]
) -> Problem:
    """Raise an InputError if a text is invalid, or has an operand that is not in `names`."""
    goals = [*((text, -1) for text in maximize), *((text, 1) for text in minimize)]
    if not 1 <= len(goals) <= MAX_OBJECTIVES:
        raise InputError(
            f"{len(goals)} objectives are given; give --maximize or --minimize once, or twice in all for a "
            "Pareto front, and state other goals with --subject-to"
        )
    objectives = []
    for text, sign in goals:
        with prefix_errors("--minimize" if sign > 0 else "--maximize"):
            expression = _parse_side(text, names)
            label = match_name(text, names) or text.strip()
            objectives.append(Criterion(label, expression, _list_operands(expression, names), sign))
    constraints = []
    for text in dict.fromkeys(subject_to):
        with prefix_errors(f'--subject-to "{text}"'):
            constraints += _parse_constraint(text, names)
    return Problem(tuple(objectives), tuple(constraints))


def _parse_constraint(text: str, names: Collection[str]) -> list[Criterion]:
    """A chain such as 0.4 <= Cl <= 0.6 gives a constraint for each comparison."""
    tokens = _COMPARISON.split(text)
    if len(tokens) == 1 or any(operator.startswith("=") for operator in tokens[1::2]):
        raise InputError("write an inequality in quotes, such as 'Cl >= 0.8' or '0.7 <= Cl <= 0.9'")
    constraints = []
    for (left, right), operator in zip(pairwise(tokens[::2]), tokens[1::2], strict=True):
        sides = [_parse_side(side, names) for side in (left, right)]
        expression = "({}) - ({})".format(*(sides if operator.startswith("<") else sides[::-1]))
        label = f"{left.strip()} {operator} {right.strip()}"
        constraints.append(Criterion(label, expression, _list_operands(expression, names)))
    return constraints


def _parse_side(text: str, names: Collection[str]) -> str:
    """Return a valid expression. A name that stands alone needs no backticks."""
    expression = f"`{name}`" if (name := match_name(text, names)) else text
    list_names(expression)
    return expression


def _list_operands(expression: str, names: Collection[str]) -> tuple[str, ...]:
    operands = []
    for spelling in list_names(expression):
        if (name := match_name(spelling, names)) is None:
            raise InputError(
                f'"{spelling}" is neither a quantity nor a numeric parameter; {suggest_name(spelling, names)}'
            )
        operands.append(name)
    if not operands:
        raise InputError("has only numbers; name a quantity or a parameter")
    return tuple(dict.fromkeys(operands))
