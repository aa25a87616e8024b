import numpy as np
import pytest
import torch

from gnocli.bench.measure import Roofline, measure_peak_memory, summarise_times, time_jobs


def test_jobs_warm_up_and_then_run_round_robin():
    calls = []
    timings = time_jobs({name: lambda name=name: calls.append(name) for name in "ab"}, seconds=0, rounds=2)
    assert calls == list("ababab")
    assert [timing.sample_count for timing in timings.values()] == [2, 2]


def test_an_outlier_changes_neither_median_nor_iqr():
    timing = summarise_times([1.0, 2.0, 2.0, 2.0, 500.0])
    assert (timing.seconds, timing.relative_iqr) == (2, 0)
    assert summarise_times([3.0]).seconds == 3


def test_peak_memory_counts_simultaneously_live_allocations():
    existing = torch.ones(10**6)

    def add_repeatedly():
        value = existing
        for _ in range(5):
            value = value + 1

    assert measure_peak_memory(add_repeatedly) == pytest.approx(8e6, rel=0.02)
    assert measure_peak_memory(lambda: np.ones(10**6)) == pytest.approx(8e6, rel=0.02)


def test_lower_bound_is_set_by_the_slower_resource():
    roofline = Roofline(flop_rate=100, bandwidth=10)
    assert (roofline.compute_lower_bound(200, 10), roofline.compute_lower_bound(200, 50)) == (2, 5)
