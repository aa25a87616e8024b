"""Expressions, and their use in the definition of a quantity."""

import math
import random

import pytest
from pydantic import ValidationError

from gnocli.errors import InputError
from gnocli.recipe.expressions import evaluate_expression, list_names
from gnocli.recipe.load import dump_recipe, load_recipe
from gnocli.recipe.quantities import Quantity

VALUES = {"alpha": 30, "Speed": 4.0, "lambda": 2, "inlet T (K)": 300, "steel": "S235", "Pi": 7}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.05 * speed**2", 0.8),
        ("-2**2 + 1 / 2", -3.5),
        ("SIN(radians(ALPHA))", 0.5),
        ("atan2(1, 1) / pi", 0.25),
        ("Pi", 7),
        ("`inlet T (K)` / lambda", 150),
        (" max(1e-3, 05, .5,\n speed)", 5),
    ],
)
def test_expression_value(text, expected):
    assert evaluate_expression(text, VALUES) == pytest.approx(expected)


def test_names_exclude_functions_and_constants():
    assert list_names("max(b, `a b`) * pi + b * 1e3 + max") == ["b", "a b", "max"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed^2", r"write a power with \*\*"),
        ("2 speed", "invalid syntax"),
        ("", "invalid syntax"),
        ("1, 2", "invalid syntax"),
        ("2(speed)", "invalid syntax"),
        ("max(*speed)", "give it 2 or more"),
        ("speed // 2", "invalid syntax"),
        ("speed.real", "has the character '.'"),
        ("speed # comment", "has the character '#'"),
        ("max(speed", "unbalanced parentheses"),
        ("sped", 'unknown name "sped"; did you mean "Speed"'),
        ("sqr(2)", 'unknown function "sqr"; did you mean "sqrt"'),
        ("atan2(1)", "give it 2"),
        ("steel * 2", 'finite number for "steel"'),
        ("1 / (speed - 4)", "divides by zero at speed = 4"),
        ("(-speed)**0.5", "outside the domain"),
        ("9**9**9**9", "overflows"),
        ("1 / (1e200 * 1e200)", "overflows"),
        ("1+" * 600 + "1", "longer than 1,000"),
        ("-" * 900 + "1", "nested more than 100"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_expression(text, message):
    with pytest.raises(InputError, match=message):
        evaluate_expression(text, VALUES)


def test_random_text_gives_a_finite_number_or_an_input_error():
    generator = random.Random(0)
    tokens = [*"+-*/(),`.0 2", "**", "alpha", "min(", "log(", "1e308", "not", "'"]
    results = []
    for _ in range(3000):
        try:
            results.append(evaluate_expression("".join(generator.choices(tokens, k=4)), VALUES))
        except InputError:
            continue
    assert len(results) > 30
    assert all(isinstance(result, float) and math.isfinite(result) for result in results)


def test_recipe_expressions_survive_a_dump_and_are_substituted(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text(
        "data: {cases: runs, outputs: [p]}\n"
        "quantities:\n"
        "  Cd:\n"
        "    force: [cos(atan2(0, speed)), max(alpha, 1, 2), 2 * 3]\n"
        "    pressure: p\n"
        "    fluid_side: [0, -alpha]\n"
        "    density: 1,5\n"
        "    reference: 0.05 * speed**2\n"
        "  LD: {expression: Cl / Cd, reference: lambda}\n"
        "  torque: {column: torque}\n"
    )
    recipe = load_recipe(path)
    path.write_text(dump_recipe(recipe, tmp_path))
    assert load_recipe(path).quantities == recipe.quantities
    drag, ratio, torque = recipe.quantities.values()
    assert drag.variable_names == ["speed", "alpha"]
    assert drag.model_copy(update=drag.model_dump()).variable_names == ["speed", "alpha"]
    assert drag.substitute_values(VALUES) == Quantity(
        force=[1, 30, 6], pressure="p", fluid_side=[0, -30], density=1.5, reference=0.8
    )
    assert ratio.variable_names == ["lambda", "Cl", "Cd"]
    assert ratio.substitute_values(VALUES) == Quantity(expression="Cl / Cd", reference=2)
    assert ratio.fields == torque.fields == torque.variable_names == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reference": "speed - 4"}, "reference: evaluates to 0.0, which should be greater than 0"),
        ({"force": ["speed - 4"]}, r"force: evaluates to \[0.0, 0.0, 0.0\], which has no length"),
        ({"fluid_side": ["speed - 4"]}, "fluid_side: evaluates to .* no length"),
        ({"density": "rho"}, 'density: the expression "rho" has the unknown name'),
    ],
)
def test_substituted_value_is_validated(keys, message):
    with pytest.raises(InputError, match=message):
        Quantity(**{"force": "x", "pressure": "p"} | keys).substitute_values(VALUES)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expression": "a ^ 2"}, "write a power"),
        ({"expression": "a", "time": "max"}, "has no meaning with `expression`"),
        ({"column": "a", "over": "wall"}, "has no meaning with `column`"),
        ({"max": "p", "reference": "1 - 2"}, "greater than 0"),
        ({"max": "p", "reference": "nan"}, "finite number"),
        ({"force": "x", "shear": "wing/wallShearStress"}, "give -1 if the field"),
    ],
)
def test_invalid_definition(keys, message):
    with pytest.raises(ValidationError, match=message):
        Quantity(**keys)


def test_stored_definition_is_unchanged():
    keys = {"force": [1.0, 0.0, 0.0], "over": "a", "fluid_side": "inside", "pressure": "p", "reference": 2.0}
    assert repr(Quantity(**keys).model_dump(mode="json", exclude_none=True)) == repr(keys)
