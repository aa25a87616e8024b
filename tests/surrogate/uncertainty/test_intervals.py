import json
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from gnocli import Surrogate, train
from gnocli.errors import GnoWarning
from gnocli.evaluation.metrics import compute_rank_correlation
from gnocli.training.calibration import compute_conformal_factor
from tests.studies import QUICK, build_square, write_study

SETTINGS = [*QUICK, "training.steps=400", "training.validation=0.5", "training.batch_size=1"]


def make_noisy_mesh(seed):
    """Noise that no model can learn, thirty times stronger at the top than at the bottom."""
    mesh = build_square(9, seed)
    mesh.point_data["p"] += np.random.default_rng(seed).normal(size=81) * 0.03 * 30 ** mesh.points[:, 1]
    return mesh


@pytest.fixture(scope="module")
def run(tmp_path_factory, senders_override):
    directory = tmp_path_factory.mktemp("noisy")
    train(
        write_study(directory, make_noisy_mesh, 40, 20, outputs=["p", "v", "k"]),
        [*SETTINGS, senders_override],
        out=directory / "run",
    )
    return directory / "run"


def test_intervals_reach_nominal_coverage_and_correlate_with_error(run):
    errors = json.loads((run / "metrics.json").read_text())["test"]
    assert 0.85 < errors["p"]["coverage"] < 0.95 and errors["p"]["width_rank_correlation"] > 0.4
    assert all(0.8 < measures["coverage"] < 0.99 for measures in errors.values())


def test_evaluate_metrics_match_predicted_widths(run, gno):
    case = run.parent / "test/case_100.vtu"
    mesh = Surrogate.load(run).predict(case)
    errors = json.loads(gno("evaluate", run, case, "--json").out)["test"]
    abs_errors = np.abs(mesh["p_error"])
    width = mesh["p_uncertainty"]
    assert errors["p"]["coverage"] == pytest.approx(np.mean(abs_errors <= width))
    assert errors["p"]["width_rank_correlation"] == pytest.approx(
        spearmanr(abs_errors, width).statistic, abs=1e-3
    )
    assert "90% interval" in gno("evaluate", run, case).out


def test_widths_are_per_component_and_zero_for_constant_component(run):
    mesh = Surrogate.load(run).predict(build_square(9, 500))
    assert mesh.cell_data["k_uncertainty"].shape == (128,)
    is_interior = (abs(mesh.points[:, :2] - 0.5) < 0.5).all(1)  # components have fixed values on the sides
    assert (mesh["v_uncertainty"][is_interior, :2] > 0).all() and not mesh["v_uncertainty"][:, 2].any()


def test_widths_are_independent_of_truth_and_node_order(run):
    model = Surrogate.load(run)
    mesh = make_noisy_mesh(200)
    other = build_square(9, 200)
    order = np.random.default_rng(0).permutation(81)
    other.points = other.points[order]
    other.point_data = {}
    other.cells[0].data[:] = np.argsort(order)[other.cells[0].data]
    expected = model.predict(mesh)["p_uncertainty"][order]
    np.testing.assert_allclose(model.predict(other)["p_uncertainty"], expected, rtol=1e-2)


def test_finer_mesh_gets_an_interval_only_from_the_network_that_reads_the_surface(run):
    model = Surrogate.load(run)
    reads_surface = model.parts.settings.senders == "surface"
    with nullcontext() if reads_surface else pytest.warns(GnoWarning, match="node spacing"):
        mesh = model.predict(build_square(12, 500))
    assert mesh.field_data["gno_familiar"].item() == ("p_uncertainty" in mesh.point_data) == reads_surface


def test_too_few_cases_log_a_message_and_give_no_intervals(tmp_path, gno):
    result = gno("train", write_study(tmp_path), *QUICK, "--out", "run")
    stale = build_square(seed=3)
    stale.point_data["p_uncertainty"] = np.ones(36)
    assert "no error bars" in result.err
    assert "p_uncertainty" not in Surrogate.load("run").predict(stale).point_data


def test_conformal_factor_has_marginal_coverage_with_correlated_errors():
    rng = np.random.default_rng(0)

    def sample_scores(count):
        return np.abs(rng.normal(size=(count, 50))) * rng.lognormal(0, 0.7, (count, 1))

    coverage = [
        np.mean(sample_scores(20) <= compute_conformal_factor(list(sample_scores(9)))) for _ in range(300)
    ]
    assert 0.89 < np.mean(coverage) < 0.94


def test_conformal_factor_weights_cases_equally():
    assert compute_conformal_factor([np.ones(100_000), *[np.full(10, 5.0)] * 8]) == 5


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2))
def test_rank_correlation_is_spearman_or_none_for_constant_input(pairs):
    first, second = np.transpose(pairs)
    expected = pytest.approx(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else None
    assert compute_rank_correlation(first, second) == expected
