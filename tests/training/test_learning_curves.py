import numpy as np
import pytest

from gnocli import train
from gnocli.evaluation.learning_curve import LearningCurve, split_halves
from tests.training.test_pod import read_metrics, write_gain_study


def test_halves_recover_the_exponent_of_a_power_law():
    scales = np.random.default_rng(0).uniform(1, 2, 40)
    curve = LearningCurve.from_halves(scales / 39**2, scales / 19**2)
    assert curve.exponent_range == pytest.approx((2, 2))
    assert curve.estimate_case_counts(0.25) == [80, 80, 80]


def test_a_flat_curve_gives_no_estimate():
    errors = np.random.default_rng(0).uniform(1, 2, (2, 40))
    assert LearningCurve.from_halves(*errors).estimate_case_counts(0.5) == [None] * 3
    assert LearningCurve.from_halves([0.0] * 20, [0.0] * 20) is None
    assert split_halves(15) == []


def test_a_network_without_a_generalisation_gap_is_limited_by_time():
    assert LearningCurve.from_network(100, 0.04, 3.0).estimate_case_counts(0.5) == [270, 200, 570]
    description = LearningCurve.from_network(100, 0.04, 1.1).describe_estimates()
    assert description["limit"] == "time"
    assert description["estimates"][0] == {"error": 0.02, "cases": None, "cases_range": [None, None]}


def test_pod_and_regressions_report_measured_curves(tmp_path):
    recipe = write_gain_study(tmp_path)
    header, *rows = (tmp_path / "cases.csv").read_text().splitlines()
    rows = [f"{row},{np.sin(6 * float(row.split(',')[1]))}" for row in rows]
    (tmp_path / "cases.csv").write_text("\n".join([f"{header},response", *rows]))
    train(recipe, ["model.kind=pod", "quantities.Response={column: response}"], out=tmp_path / "run")
    curves = read_metrics(tmp_path / "run")["learning_curves"]
    for curve in (curves["outputs"]["p"], curves["quantities"]["Response"]):
        assert (curve["cases"], curve["exponent_source"]) == (20, "measured")
        assert 20 < curve["estimates"][0]["cases"] < 60
    assert "How many more cases?" in (tmp_path / "run/report.html").read_text()
