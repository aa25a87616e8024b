"""Input that exceeds a documented limit is rejected within a small memory budget."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gnocli import InputError
from gnocli.bench.measure import measure_peak_memory
from gnocli.graphs import Graph, radius_graph
from gnocli.graphs.graph import check_size
from gnocli.nn import GNOLayer
from gnocli.runtime.storage import load_arrays, save_arrays

STORED_DIRECTORY = max(Path(__file__).parent.glob("formats/*/expected.json")).parent
LIMITED_SCRIPT = """
import resource, sys, psutil
from pathlib import Path
from gnocli import InputError
from gnocli.data.table import read_table
from gnocli.recipe.load import load_recipe
from gnocli.surrogate.serialization import load_model
limit = psutil.Process().memory_info().vms + 700_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in sys.argv[1:]:
    try:
        {"yaml": load_recipe, "csv": read_table, "gno": load_model}[name.split(".")[1]](Path(name))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_input_is_rejected_under_a_memory_limit(tmp_path):
    aliases = "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i}, ' * 9}*k{i}]\n" for i in range(12))
    files = {
        "long.yaml": ("#" * 2_000_000, "larger than"),
        "deep.yaml": ("[" * 500_000, "nested more than"),
        "aliases.yaml": ("k0: &k0 x\n" + aliases, "more than 50,000 values"),
        "wide.csv": ("case" + ",a" * 20_000 + "\nx" + ",1" * 20_000, "past the limits"),
        "sparse.csv": (
            "case" + "".join(f",a{i}" for i in range(9000)) + "\nx,1" * 200_000,
            "past the limits",
        ),
        "long.csv": ("case,a\n" + "x,1\n" * 13_000_000, "50"),
    }
    for name, (text, _) in files.items():
        (tmp_path / name).write_text(text)
    arrays, description = load_arrays(STORED_DIRECTORY / "model.gno", "model")
    description["model"] |= {"width": 4096, "hidden": 4096, "layers": 256}
    save_arrays(tmp_path / "oversized.gno", "model", arrays, description)
    causes = {name: cause for name, (_, cause) in files.items()} | {"oversized.gno": "do not fit its weights"}
    result = subprocess.run(
        [sys.executable, "-c", LIMITED_SCRIPT, *causes],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    for line, (name, cause) in zip(result.stdout.splitlines(), causes.items(), strict=True):
        assert line.startswith(name) and cause in line


def test_offsets_stay_exact_past_float32_and_graphs_past_int32_are_rejected():
    edge_count = 2**24 + 3
    receivers = torch.zeros(edge_count, dtype=torch.int32)
    receivers[-2:] = 1
    graph = Graph.from_edges(torch.zeros(edge_count, dtype=torch.int32), receivers, 2)
    assert (
        Graph.union([graph, graph]).adjacency.offsets.tolist()
        == np.cumsum([0, *[edge_count - 2, 2] * 2]).tolist()
    )
    with pytest.raises(InputError, match="past the limit"):
        check_size(1000, 2**31)


def test_layer_memory_does_not_grow_with_edges_times_channels():
    torch.manual_seed(0)
    points = torch.rand(2000, 2)
    x = torch.randn(2000, 32, requires_grad=True)
    layer = GNOLayer(32, 2, 32)
    peaks = []
    for graph in (radius_graph(points, 0.03), radius_graph(points, 0.12)):
        layer(x, graph).sum().backward()
        peaks.append(
            measure_peak_memory(lambda graph=graph: layer(x, graph).sum().backward(), torch.device("cpu"))
        )
    assert peaks[1] < 1.5 * peaks[0] < graph.num_edges * 32 * 4
