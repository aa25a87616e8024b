import pytest
import torch

from gnocli.bench import scale
from gnocli.bench.suites import SuiteOptions
from tests.studies import QUICK


def test_command_memory_is_tabulated(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scale, "PREDICTION_NODE_COUNTS", {False: (1000,)})
    monkeypatch.setattr(scale, "MODEL_OVERRIDES", {"shape only": []})
    ((row,),) = (
        table.rows
        for table in scale.run_scale_suite(SuiteOptions(torch.device("cpu"), only=("predict",))).tables
    )
    assert row["nodes"] == 1000 and 0.1 < row["peak GB"] < 4
    assert not list(tmp_path.iterdir())


def test_failed_command_raises_instead_of_being_measured():
    with pytest.raises(OSError, match="status 2"):
        scale.measure_command(SuiteOptions(torch.device("cpu")), "train", "absent.yaml")


def test_surface_prediction_is_tabulated(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scale, "PREDICTION_NODE_COUNTS", {False: (1000,)})
    monkeypatch.setattr(scale, "SURFACE_TRIANGLE_COUNTS", (1200,))
    monkeypatch.setattr(scale, "SURFACE_OVERRIDES", ("model.senders=surface", *QUICK))
    [table] = scale.run_scale_suite(SuiteOptions(torch.device("cpu"), only=("surface",))).tables
    [row] = table.rows
    assert (row["triangles"], row["points"]) == (1200, 1000) and 0.1 < row["peak GB"] < 4
