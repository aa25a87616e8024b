import json

import numpy as np
import pytest
import pyvista

from gnocli.bench.measure import CPU, time_jobs


@pytest.fixture
def single_round(monkeypatch):
    """The suites time each job once, without warm-up."""

    def time_jobs_once(jobs, device=CPU, seconds=0, rounds=1, warm_up=True):
        return time_jobs(jobs, device, seconds=0, rounds=1, warm_up=False)

    modules = (
        "layers",
        "kernels",
        "large_file",
        "neighbours",
        "paper_memory",
        "pipeline",
        "steps",
        "user_recipe",
    )
    for module in modules:
        monkeypatch.setattr(f"gnocli.bench.{module}.time_jobs", time_jobs_once)


@pytest.fixture
def run_bench(gno):
    """Run `gno bench` on the CPU, and return its JSON output."""

    def run_command(*arguments):
        outcome = gno("bench", *arguments, "--json", "--device", "cpu")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run_command


@pytest.fixture
def compute_mean_baseline():
    """The relative L2 test error of predicting the training mean of u everywhere, computed from the files."""

    def compute_error(directory, test_name="test"):
        def read_fields(name):
            return [pyvista.read(path)["u"] for path in (directory / name).glob("*.vt?")]

        mean = np.concatenate(read_fields("train")).mean()
        return np.mean([np.linalg.norm(u - mean) / np.linalg.norm(u) for u in read_fields(test_name)])

    return compute_error
