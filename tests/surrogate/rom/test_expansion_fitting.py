import numpy as np
import pytest

from gnocli.surrogate.rom.expansion_fitting import Decomposition, select_expansion
from gnocli.surrogate.rom.rbf import select_interpolants
from gnocli.surrogate.serialization.auxiliary_schema import _deserialize_expansion, _serialize_expansion

POSITIONS = np.linspace(0, 1, 50)


def compute_wave(inputs):
    """Only the first two inputs have an effect."""
    return np.sin(3 * POSITIONS + 2 * inputs[:, :1]) * (2 + inputs[:, 1:2] * POSITIONS)


def compute_magnitude(inputs):
    """The norm of a vector that is linear in the second input."""
    return np.hypot(inputs[:, 1:2] - POSITIONS + 0.5, 0.1 * POSITIONS * (2 + inputs[:, :1]))


def draw_inputs(case_count, input_count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (case_count, input_count))


def fit_snapshots(inputs, snapshots):
    decomposition = Decomposition.from_snapshots(snapshots[..., None])
    targets = [(decomposition.coefficients, decomposition.error_scales)]
    (rbf,) = select_interpolants(inputs, [np.ones(inputs.shape[1], bool)], targets)
    return select_expansion(decomposition, inputs, decomposition.build_fit(*rbf))


def compute_error(predictions, expected):
    errors = np.array(list(predictions))[..., 0] - expected
    return np.mean(np.linalg.norm(errors, axis=1) / np.linalg.norm(expected, axis=1))


def test_inputs_without_effect_are_ignored_and_held_out_error_is_representative():
    inputs = draw_inputs(40, 8)
    fit = fit_snapshots(inputs, compute_wave(inputs))
    new_inputs = draw_inputs(200, 8, seed=1)
    error = compute_error(map(fit.expansion, new_inputs), compute_wave(new_inputs))
    held_out = map(fit.expansion.combine_modes, fit.held_out_coefficients)
    assert error < 0.005
    assert error / 3 < compute_error(held_out, compute_wave(inputs)) < 3 * error
    assert fit.outliers == ()


def test_magnitude_is_fitted_as_its_square_and_survives_storage():
    inputs = draw_inputs(25, 2)
    expansion = fit_snapshots(inputs, compute_magnitude(inputs)).expansion
    restored = _deserialize_expansion(_serialize_expansion(expansion))
    new_inputs = draw_inputs(50, 2, seed=1)
    assert restored.is_squared
    assert compute_error(map(restored, new_inputs), compute_magnitude(new_inputs)) < 0.002


@pytest.mark.parametrize("factor", [-1, 3])
def test_gross_outlier_is_omitted(factor):
    inputs = draw_inputs(30, 2)
    snapshots = compute_wave(inputs)
    snapshots[7] *= factor
    fit = fit_snapshots(inputs, snapshots)
    assert fit.outliers == (7,)
    assert compute_error(map(fit.expansion, inputs), compute_wave(inputs)) < 0.005
