import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from gnocli.bench import layers
from gnocli.bench.baselines import layers as baselines
from gnocli.bench.measure import Roofline
from gnocli.bench.neighbours import SCIPY_METHODS, time_radius_graph
from gnocli.bench.sizes import SIZES, LayerSize


@pytest.fixture
def small_headline(monkeypatch, single_round):
    monkeypatch.setitem(SIZES, "headline", LayerSize(200, 12, 5, mesh="graded"))
    monkeypatch.setattr(layers, "measure_roofline", lambda _: Roofline(1e11, 1e10))


DIFFERENCE = "largest relative difference from a baseline"


def get_summary(result):
    return {row["what"]: row["measured"] for row in result["tables"][-1]["rows"]}


def test_baselines_match_the_gno_layers(run_bench, small_headline, tmp_path):
    summary = get_summary(run_bench("layers", "--only", "headline,tiny,gno,cp,kernels"))
    assert summary[f"GNOLayer: {DIFFERENCE}"] <= 1e-5
    assert summary[f"CP FTDLayer: {DIFFERENCE}"] <= 1e-5
    assert isinstance(summary["GNOLayer: times faster than NNConv"], float) == bool(
        find_spec("torch_geometric")
    )
    assert (tmp_path / "bench-results/layers.png").exists()


def test_an_incorrect_baseline_shows_a_large_difference(run_bench, small_headline, monkeypatch):
    def create_bypass_only(layer, _):
        return baselines.Implementation(lambda features: features @ layer.bypass, [])

    monkeypatch.setattr(baselines, "create_eager_layer", create_bypass_only)
    summary = get_summary(run_bench("layers", "--only", "headline,gno"))
    assert summary[f"GNOLayer: {DIFFERENCE}"] > 0.1


def test_an_uninstalled_baseline_is_reported_as_absent(run_bench, small_headline, monkeypatch):
    monkeypatch.setattr(baselines, "find_spec", lambda _: None)
    summary = get_summary(run_bench("layers", "--only", "headline,gno"))
    assert summary["GNOLayer: times faster than NNConv"] == "absent: needs torch_geometric"


def test_a_baseline_that_exceeds_free_memory_is_skipped():
    _, graph = SIZES["tiny"].generate_graph()
    with pytest.raises(baselines.BaselineUnavailableError, match="skipped: needs about 4,000,000 GB"):
        baselines._require_memory(10**15, graph)


@pytest.mark.parametrize("arguments", [["layer"], ["layers", "--only", "headlines"]])
def test_a_misspelt_name_gets_a_suggestion(gno, arguments):
    outcome = gno("bench", *arguments)
    assert outcome.status == 2
    assert "did you mean" in outcome.err


@pytest.mark.parametrize("name", ["tiny", "k200", "3d", "graded", "shuffled"])
def test_generated_graph_has_the_requested_mean_degree(name):
    size = SIZES[name]
    points, graph = size.generate_graph()
    assert points.shape == torch.Size([size.node_count, size.dimension])
    assert graph.num_edges / size.node_count == pytest.approx(size.mean_degree, rel=0.02)


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_scipy_method_returns_the_same_edges_as_radius_graph(monkeypatch, method):
    monkeypatch.setattr("gnocli.bench.neighbours.SCIPY_METHODS", {method: SCIPY_METHODS[method]})
    assert time_radius_graph(500, 3, rounds=1)[2:] == (method, True)


def test_the_suite_needs_no_mesh_library():
    """A GPU node often has none."""
    absent = ["meshio", "vtkmodules", "pyvista", "skfem", "pydantic"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "import gnocli.cli, gnocli.bench.layers, gnocli.runtime.devices"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
