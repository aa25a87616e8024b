import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli import InputError, Surrogate, train
from gnocli.ops.fourier_basis import compute_lowest_wavevectors, evaluate_fourier_modes
from gnocli.ops.reference import filter_amplitudes
from gnocli.recipe.load import load_recipe
from gnocli.training.setup import prepare_training
from tests.studies import build_square, write_study


@given(st.lists(st.floats(0.3, 3), min_size=1, max_size=3), st.floats(-0.5, 0.5), st.integers(0, 20))
def test_lowest_wavevectors_match_an_exhaustive_search(side_lengths, shear, mode_count):
    lattice = np.diag(side_lengths)
    lattice[-1, 0] += shear * min(side_lengths) * (len(side_lengths) > 1)
    indices = np.array(list(itertools.product(range(-20, 21), repeat=len(side_lengths))))
    expected = np.sort(np.linalg.norm(indices @ lattice, axis=1))[1::2][:mode_count]
    np.testing.assert_allclose(
        compute_lowest_wavevectors(lattice, mode_count).norm(dim=0), expected, atol=1e-4
    )


def test_a_complex_gain_shifts_the_phase_of_one_mode_and_zero_gains_remove_the_rest():
    points = torch.arange(16.0)[:, None] / 16
    basis = evaluate_fourier_modes(points, compute_lowest_wavevectors([[2 * np.pi]], 2))
    angle = 2 * np.pi * points
    gains = torch.zeros(2, 2, 1)
    gains[:, 0, 0] = torch.tensor([np.cos(0.7), np.sin(0.7)])
    filtered = basis @ filter_amplitudes(basis.T @ (angle.sin() + (2 * angle).cos()) / 8, gains)
    torch.testing.assert_close(filtered, (angle - 0.7).sin())


def create_noisy_mesh(seed):
    mesh = build_square(24, gain=1 + seed / 7)
    mesh.point_data["noise"] = np.random.default_rng(seed).random(24 * 24)
    return mesh


@pytest.mark.parametrize(
    ("inputs", "has_modes", "has_local_layers"),
    [([], False, False), (["a"], True, False), (["noise"], False, True), (["a", "noise"], True, True)],
)
def test_smooth_fields_select_fourier_modes_and_rough_fields_local_layers(
    tmp_path, inputs, has_modes, has_local_layers
):
    recipe = load_recipe(write_study(tmp_path, create_noisy_mesh, 3, 0, inputs=inputs))
    model = prepare_training(recipe, torch.device("cpu")).recipe.model
    assert (model.modes > 0, model.local_layers > 0) == (has_modes, has_local_layers)


def test_fourier_modes_are_periodic_and_tiling_preserves_the_prediction(tmp_path):
    recipe = write_study(tmp_path, create_noisy_mesh, 3, 0, inputs=["a"], periods=[[1, 0, 0]])
    overrides = ["model.modes=12", "model.width=8", "training.steps=20", "training.report=false"]
    model = train(recipe, overrides, out=tmp_path / "run")
    cycles_per_period = model.network.wavevectors[0] / model.encoding.frame.half_size / (2 * np.pi)
    assert set(cycles_per_period.round(decimals=4).tolist()) == {0, 1, 2}
    tiled = Surrogate.load(tmp_path / "run", memory=1e-4)
    np.testing.assert_allclose(
        tiled.predict(build_square(30))["p"], model.predict(build_square(30))["p"], atol=1e-4
    )


def test_fourier_modes_above_the_mesh_resolution_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"resolve only \d+ Fourier modes"):
        train(write_study(tmp_path), ["model.modes=200"], out=tmp_path / "run")
