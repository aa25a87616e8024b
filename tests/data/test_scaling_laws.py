import numpy as np
import pytest

from gnocli.data.scaling_laws import fit_scaling_law


def draw_factors(seed, count=40):
    generator = np.random.default_rng(seed)
    bounds = {"speed": (15, 45), "alpha": (-2, 8), "load": (-3000, -1000), "unrelated": (1, 2)}
    return [{name: generator.uniform(*limits) for name, limits in bounds.items()} for _ in range(count)]


def fit_law(factors, compute_norm, offset=0.0, noise=0.03):
    norms = np.array([compute_norm(**row) for row in factors])
    norms *= np.exp(noise * np.random.default_rng(0).normal(size=len(norms)))
    return fit_scaling_law(factors, offset + 0.3 * norms[:, None], norms)


@pytest.mark.parametrize("seed", range(10))
def test_integer_exponents_are_recovered_beside_a_factor_that_changes_sign(seed):
    law = fit_law(draw_factors(seed), lambda speed, alpha, load, **_: -load * speed**2 * np.exp(alpha / 5))
    assert {name: exponent for name, _, exponent in law.terms} == {"speed": 2, "load": 1}
    assert law.offsets == (0,)


def test_fractional_exponent_and_absolute_pressure():
    law = fit_law(draw_factors(0), lambda speed, **_: speed**1.77, offset=101325)
    [(name, _, exponent)] = law.terms
    assert (name, exponent) == ("speed", pytest.approx(1.77, abs=0.05))
    assert law.offsets == pytest.approx([101325], abs=10)


@pytest.mark.parametrize("seed", range(10))
def test_noise_gives_no_law(seed):
    assert not fit_law(draw_factors(seed), lambda **_: 1.0, noise=0.5).terms


@pytest.mark.parametrize("count", [1, 2, 4])
def test_few_cases_give_no_law(count):
    assert not fit_law(draw_factors(0, count), lambda speed, **_: speed).terms


def test_a_uniform_case_gives_no_law():
    factors = draw_factors(0)
    assert not fit_law(factors, lambda speed, **_: speed * (speed != factors[0]["speed"])).terms


def test_a_reversed_load_reverses_a_linear_output():
    law = fit_law(draw_factors(0), lambda load, **_: -load)
    assert law.compute_scale({"load": 2000}) == -law.compute_scale({"load": -2000})
    assert law.compute_scale({"load": 0}) == 0
