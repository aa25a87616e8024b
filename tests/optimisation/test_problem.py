import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli import InputError
from gnocli.optimisation.problem import parse_problem

NAMES = ["Cl", "Cd", "peak stress", "a<b"]


def parse_constraints(text):
    return parse_problem(["Cl"], [], [text], NAMES).constraints


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Cl >= 0.8", [-0.1]),
        ("cl<0.8", [0.3]),
        ("0.5 <= Cl <= 1", [-0.4, 0.1]),
        ("Cl / Cd >= 10", [1]),
        ("abs(Cl - 1) <= 0.05", [0.05]),
        ("peak stress <= 7", [-2]),
        ("2 * `a<b` > 1", [-5]),
    ],
)
def test_constraint_is_evaluated_at_the_safe_ends(text, expected):
    values = {"Cl": 1.0, "Cd": 0.08, "peak stress": 5.0, "a<b": 3.0}
    bounds = [each.compute_bound(values, {"Cl": 0.1, "Cd": 0.02}, 1) for each in parse_constraints(text)]
    assert bounds == pytest.approx(expected)


@given(*[st.floats(1, 2)] * 2, *[st.floats(-0.5, 0.5)] * 2)
def test_bounds_enclose_every_value_within_the_intervals(lift, drag, lift_error, drag_error):
    [constraint] = parse_constraints("Cl / Cd - Cd >= 1")
    low, high = (
        constraint.compute_bound({"Cl": lift, "Cd": drag}, {"Cl": 0.5, "Cd": 0.5}, sign) for sign in (-1, 1)
    )
    assert low <= constraint.compute_value({"Cl": lift + lift_error, "Cd": drag + drag_error}) <= high


@pytest.mark.parametrize(
    "maximize, constraint, message",
    [
        ([], "Cl > 0", "0 objectives"),
        (["Cl", "Cd", "Cl / Cd"], "Cl > 0", "3 objectives"),
        (["Cll"], "Cl > 0", '"Cll" is neither'),
        (["Cl"], "Cl", "write an inequality"),
        (["Cl"], "Cl == 1", "write an inequality"),
        (["Cl"], "Cl >=", "invalid syntax"),
        (["Cl"], "Cl) + (1 > 0", "invalid syntax"),
        (["Cl"], "1 > 0", "only numbers"),
    ],
)
def test_invalid_problem_is_refused(maximize, constraint, message):
    with pytest.raises(InputError, match=message):
        parse_problem(maximize, [], [constraint], NAMES)
