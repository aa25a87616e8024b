import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

from gnocli.surrogate.rom.pod import decompose_snapshots
from gnocli.surrogate.rom.rbf import Basis, _KernelSystem, select_interpolants


def evaluate_smooth_function(parameter_vectors):
    return np.column_stack(
        [np.sin(3 * parameter_vectors[:, 0]) * parameter_vectors[:, 1], np.exp(parameter_vectors.sum(1))]
    )


def fit_best_interpolant(parameter_vectors, values, column_masks=None):
    column_masks = column_masks or [np.ones(parameter_vectors.shape[1], bool)]
    return next(
        select_interpolants(parameter_vectors, column_masks, [(values, np.ones(len(parameter_vectors)))])
    )


@pytest.mark.parametrize("kernel, degree", [("thin_plate_spline", 1), ("cubic", 2), ("quintic", 2)])
def test_leave_one_out_residuals_match_scipy_refits(kernel, degree):
    parameter_vectors = np.r_[np.random.default_rng(0).random((18, 2)), [[0, 0], [1, 1]]]
    values = evaluate_smooth_function(parameter_vectors)
    kernel_name = kernel.replace("_plate_spline", "-plate")
    _, residuals = _KernelSystem(
        Basis.from_cases(parameter_vectors, np.ones(2, bool), np.zeros(2, bool), kernel_name, degree, 1.0),
        parameter_vectors,
    ).solve_weights(values, 0)
    for index in range(len(parameter_vectors)):
        reference = RBFInterpolator(
            np.delete(parameter_vectors, index, 0), np.delete(values, index, 0), kernel=kernel, degree=degree
        )
        np.testing.assert_allclose(
            residuals[index], values[index] - reference(parameter_vectors[[index]])[0], atol=1e-7
        )


def test_selected_kernel_has_lower_error_than_default_spline():
    parameter_vectors, queries = np.random.default_rng(1).random((2, 60, 2))
    error = np.linalg.norm(
        fit_best_interpolant(parameter_vectors, evaluate_smooth_function(parameter_vectors))[0](queries)
        - evaluate_smooth_function(queries)
    )
    spline_error = np.linalg.norm(
        RBFInterpolator(parameter_vectors, evaluate_smooth_function(parameter_vectors))(queries)
        - evaluate_smooth_function(queries)
    )
    assert error < spline_error / 10 and spline_error < 0.05 * np.linalg.norm(
        evaluate_smooth_function(queries)
    )


def test_linear_parameters_are_detected():
    parameter_vectors = np.random.default_rng(3).uniform(-1, 1, (150, 5))
    values = (
        np.sin(2 * parameter_vectors[:, :1]) * parameter_vectors[:, 2:3]
        + np.exp(parameter_vectors[:, 1:2]) * parameter_vectors[:, 3:4]
        + parameter_vectors[:, :1] * parameter_vectors[:, 4:]
    )
    interpolant, residuals = fit_best_interpolant(parameter_vectors, values)
    assert interpolant.basis.is_linear.tolist() == [False, False, True, True, True]
    assert residuals.std() < 0.01 * values.std()


def test_noise_and_repeated_parameters_are_smoothed():
    rng = np.random.default_rng(2)
    parameter_vectors = np.repeat(np.linspace(0, 1, 40), 2)[:, None]
    interpolant, _ = fit_best_interpolant(
        parameter_vectors, np.sin(4 * parameter_vectors) + 0.1 * rng.normal(size=parameter_vectors.shape)
    )
    assert (interpolant(parameter_vectors) - np.sin(4 * parameter_vectors)).std() < 0.05


def test_column_mask_with_lowest_error_is_selected():
    x = np.geomspace(1, 1000, 15)[:, None]
    interpolant, _ = fit_best_interpolant(
        np.c_[x, np.log(x)], 1 / np.sqrt(x), [np.array([True, False]), np.array([False, True])]
    )
    assert interpolant(np.array([[2, np.log(2)]])).item() == pytest.approx(2**-0.5, rel=1e-3)


def test_residuals_are_finite_with_singleton_category_and_constant_parameter():
    parameter_vectors = np.c_[np.linspace(0, 1, 12), np.eye(12)[0], np.ones(12)]
    assert np.abs(fit_best_interpolant(parameter_vectors, parameter_vectors[:, :1] ** 2)[1]).max() < 1


@given(st.integers(2, 12), st.integers(1, 12), st.floats(-1e5, 1e5))
def test_modes_are_orthonormal_and_reconstruct_snapshots(case_count, size, offset):
    snapshots = np.random.default_rng(case_count).normal(size=(case_count, size)) + offset
    mean, modes, coefficients = decompose_snapshots(snapshots, 1e-12)
    np.testing.assert_allclose(modes @ modes.T, np.eye(min(case_count - 1, size)), atol=1e-7)
    np.testing.assert_allclose(mean + coefficients @ modes, snapshots, rtol=0, atol=1e-7)
