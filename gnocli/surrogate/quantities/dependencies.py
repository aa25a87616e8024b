"""The names that quantities use, and the evaluation of `expression` quantities from their operands."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from gnocli.data.encoding import Encoding
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, match_name, prefix_errors, suggest_name
from gnocli.recipe.expressions import evaluate_expression, list_names
from gnocli.recipe.quantities import Quantity


@dataclass(frozen=True)
class Formula:
    """A quantity of the kind `expression`."""

    quantity: Quantity
    operands: dict[str, str]  # the quantities that it uses, by their spelling in the expression

    def compute_value(self, values: Mapping[str, float], parameters: Parameters) -> float:
        """`values` has each operand. Raise an InputError if the expression is undefined."""
        operands = {spelling: values[name] for spelling, name in self.operands.items()}
        value = evaluate_expression(str(self.quantity.expression), {**parameters, **operands})
        return value / compute_reference(self.quantity, parameters)

    def propagate_margins(
        self, values: Mapping[str, float], margins: Mapping[str, float], parameters: Parameters
    ) -> float:
        """Return the root sum of squares of the largest change that each operand's margin causes."""
        value = self.compute_value(values, parameters)
        changes = dict.fromkeys(self.operands.values(), 0.0)
        for name in changes:
            for end in (values[name] - margins[name], values[name] + margins[name]):
                with suppress(InputError):  # this end of the interval is outside the expression's domain
                    change = abs(self.compute_value({**values, name: end}, parameters) - value)
                    changes[name] = max(changes[name], change)
        return math.hypot(*changes.values())


def compute_reference(quantity: Quantity, parameters: Parameters) -> float:
    return quantity.substitute_values(parameters).reference or 1.0


def build_formulas(definitions: Mapping[str, Quantity], encoding: Encoding) -> dict[str, Formula]:
    """Check every definition's names. Return the `expression` quantities, each after those that it uses.

    Raises:
        InputError: A name is unknown or categorical, a column is an input, or expressions form a cycle.
    """
    formulas = {}
    for name, quantity in definitions.items():
        with prefix_errors(f"quantities.{name}"):
            if quantity.column and match_name(quantity.column, encoding.parameter_names):
                raise InputError(
                    f'the column "{quantity.column}" is in data.inputs, so it is given and not predicted; '
                    "remove it from one of the two"
                )
            for spelling in quantity.model_copy(update={"expression": None}).variable_names:
                _resolve_name(spelling, [], encoding)
            if quantity.expression:
                formulas[name] = Formula(
                    quantity, dict(_find_operands(quantity.expression, list(definitions), encoding))
                )
    try:
        graph = {name: formula.operands.values() for name, formula in formulas.items()}
        return {name: formulas[name] for name in TopologicalSorter(graph).static_order() if name in formulas}
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(
            f"quantities.{cycle[0]}: depends on itself ({' uses '.join(cycle)}); change one expression"
        ) from None


def _find_operands(text: str, quantity_names: list[str], encoding: Encoding) -> Iterator[tuple[str, str]]:
    for spelling in list_names(text):
        if (name := _resolve_name(spelling, quantity_names, encoding)) in quantity_names:
            yield spelling, name


def _resolve_name(spelling: str, quantity_names: list[str], encoding: Encoding) -> str:
    choices = [*encoding.parameter_names, *quantity_names]
    if (name := match_name(spelling, choices)) is None:
        kinds = "a quantity or a table column" if quantity_names else "a table column"
        raise InputError(f'"{spelling}" is not {kinds} in data.inputs; {suggest_name(spelling, choices)}')
    if name in encoding.category_names:
        raise InputError(f'"{name}" is a category, and an expression needs numbers; use a numeric column')
    return name
