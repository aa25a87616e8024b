from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from gnocli.surrogate.rom import covariance, gaussian_process
from gnocli.surrogate.rom.covariance import KERNELS
from gnocli.surrogate.rom.gaussian_process import fit_gaussian_process


def build_samples(count, seed=0, input_count=3):
    """Only the first three inputs matter."""
    inputs = np.random.default_rng(seed).uniform(1, 2, (count, input_count))
    return inputs, inputs[:, 0] ** 3 / inputs[:, 1] * (2 + np.sin(3 * inputs[:, 2]))


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradient_matches_finite_differences(kernel):
    generator = np.random.default_rng(0)
    arguments = generator.normal(size=(15, 3)), generator.normal(size=(15, 2)), kernel
    variables = generator.uniform(-0.8, 0.8, 8)
    expected = approx_fprime(variables, lambda x: covariance._compute_objective(x, *arguments)[0], 1e-7)
    assert covariance._compute_objective(variables, *arguments)[1] == pytest.approx(expected, abs=1e-4)


def test_leave_one_out_matches_removal_of_the_case():
    process = fit_gaussian_process(*build_samples(30))[0]
    reduced = replace(process, inputs=process.inputs[1:], targets=process.targets[1:])
    value, std = np.ravel(reduced.predict_values(process.inputs[:1]))
    values, stds = process.predict_left_out()
    assert values[0] == pytest.approx(value, rel=1e-3)
    assert stds[0] == pytest.approx(std, rel=0.15)


@pytest.mark.parametrize("sign", [1, -1])
def test_irrelevant_inputs_are_ignored_and_intervals_cover(sign):
    inputs, targets = build_samples(70, input_count=10)
    process, values, stds = fit_gaussian_process(inputs, sign * targets)
    factor = np.quantile(np.abs(values - sign * targets) / stds, 0.9)
    new_inputs, expected = build_samples(1000, 1, 10)
    actual, new_stds = process.predict_values(new_inputs)
    errors = np.abs(actual - sign * expected)
    assert errors.mean() < 0.002 * expected.mean()
    assert 0.82 < np.mean(errors <= factor * new_stds) < 0.98


def test_constant_inputs_and_targets_are_reproduced():
    process, values, _ = fit_gaussian_process(np.c_[np.arange(4.0), np.ones(4)], np.full(4, 2.5))
    assert values == pytest.approx(2.5)
    assert process.predict_values(np.array([[9.0, 1]]))[0] == pytest.approx(2.5)


def test_large_sets_are_subsampled_deterministically(monkeypatch):
    monkeypatch.setattr(gaussian_process, "MAX_CASES", 50)
    monkeypatch.setattr(gaussian_process, "MAX_SEARCH_CASES", 30)
    inputs, targets = build_samples(80)
    process, values, _ = fit_gaussian_process(inputs, targets)
    assert len(process.targets) == 50
    assert values == pytest.approx(targets, rel=0.03)
    assert (fit_gaussian_process(inputs, targets)[1] == values).all()
