from gnocli.bench import paper_memory
from gnocli.bench.measure import CPU
from gnocli.bench.paper_memory import EDGEWISE, GridStep, measure_or_estimate_mb, measure_peak_mb
from gnocli.bench.suites import SuiteOptions


def test_cp_memory_is_independent_of_the_radius_and_far_below_edgewise_gno():
    small_radius_mb, large_radius_mb = (
        measure_peak_mb(GridStep(32, radius), CPU, "cp") for radius in (0.08, 0.16)
    )
    assert large_radius_mb < 1.05 * small_radius_mb
    edgewise_mb, is_estimate = measure_or_estimate_mb(GridStep(32, 0.16), SuiteOptions(CPU), EDGEWISE)
    assert is_estimate and edgewise_mb > 58 * large_radius_mb


def test_edgewise_estimate_is_within_ten_percent(monkeypatch):
    step = GridStep(24, 0.1, case_count=3)
    measured_mb, is_estimate = measure_or_estimate_mb(step, SuiteOptions(CPU), EDGEWISE)
    assert not is_estimate
    monkeypatch.setattr(paper_memory, "SHORT_MODE_MAX_BYTES", 0)
    estimated_mb, is_estimate = measure_or_estimate_mb(step, SuiteOptions(CPU), EDGEWISE)
    assert is_estimate and 0.9 < estimated_mb / measured_mb < 1.1


def test_gno_stores_no_edge_activations():
    small_radius_mb, large_radius_mb = (
        measure_peak_mb(GridStep(16, radius, case_count=2), CPU, "gno", layers=2) for radius in (0.2, 0.5)
    )
    assert large_radius_mb < 1.2 * small_radius_mb
