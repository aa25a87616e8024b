"""The expected digests were computed by commit 3d66c1e."""

from pathlib import Path

import numpy as np
import pytest

from gnocli.data.digests import (
    compute_dataset_digest,
    compute_digest,
    compute_fine_tuning_digest,
    compute_graph_digest,
)
from gnocli.data.loading import ReadOptions, load_case
from gnocli.data.mesh_graphs import extract_node_set, load_or_build_stored_graph, resolve_graph_scale
from gnocli.graphs.node_set import NodeSet
from gnocli.graphs.scale import GraphScale
from gnocli.surrogate.serialization import load_model

DIRECTORY = Path(__file__).parent


def test_graph_digest_is_unchanged():
    offsets = np.array([0, 1, 3, 4], np.int64)
    nodes = NodeSet(np.eye(3), np.ones(3), offsets, np.array([1, 0, 2, 1], np.int32), 1, np.zeros((0, 3)))
    assert compute_graph_digest(GraphScale(0.5, 0.125), nodes) == "19f9ef069eb21e98ae6d9e9b4992277c"


def test_dataset_digest_is_unchanged():
    read_options = ReadOptions(0.5, "fluid", "cells", ((1.0, 0.0, 0.0),), "x", ("wall",), False)
    assert compute_dataset_digest(read_options, ["a", "b"]) == "de858814a2312f33a008e22fd1f92cd9"


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("sinh", "a58f11ff77aa0b44c993f0c96e9328b1"),
        ("series", "baab0745f3bac858e102fe0130fc8472"),
        ("cp", "3c6d962934184046bab9f89836a0ad8f"),
    ],
)
def test_fine_tuning_digest_is_unchanged(variant, expected):
    encoding = load_model(DIRECTORY / f"variants-format1/{variant}.gno").encoding
    assert compute_fine_tuning_digest("a", encoding) == expected


@pytest.mark.parametrize(
    "value", [GraphScale(1.0), (ReadOptions(),), {"options": ReadOptions()}, Path("a"), (np.ones(2),)]
)
def test_digest_rejects_other_objects(value):
    with pytest.raises(TypeError, match="cannot hash"):
        compute_digest(value)


@pytest.mark.parametrize(
    "path", sorted(DIRECTORY.glob("*/*.gnograph")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_stored_graph_is_reused(path):
    case = load_case(path, ReadOptions())
    nodes = extract_node_set(case, ReadOptions())
    graph = load_or_build_stored_graph(
        case,
        nodes.reorder_nodes(nodes.compute_morton_order()),
        resolve_graph_scale([case], ReadOptions(), "auto"),
    )
    assert graph.arrays is case.stored_graph.arrays
