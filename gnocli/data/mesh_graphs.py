"""A case's graph: from its graph file or the cache directory if the digest matches, otherwise built."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from gnocli.data.digests import compute_graph_digest
from gnocli.data.graph_file import StoredGraph
from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.data.spill_store import LazySequence
from gnocli.errors import InputError, prefix_errors
from gnocli.graphs import Adjacency, Graph
from gnocli.graphs.adaptive_radius import build_graph
from gnocli.graphs.clusters import Clusters
from gnocli.graphs.node_set import NodeSet
from gnocli.graphs.scale import GraphScale, choose_scale
from gnocli.runtime.storage import load_arrays, save_arrays


def extract_node_set(case: LoadedCase, read_options: ReadOptions) -> NodeSet:
    geometry = case.geometry
    periods = np.array(read_options.periods, float).reshape(-1, 3)
    return NodeSet(
        geometry.positions,
        geometry.weights,
        geometry.adjacency_offsets,
        geometry.adjacency,
        geometry.dim,
        periods,
    )


def resolve_graph_scale(
    cases: Sequence[LoadedCase], read_options: ReadOptions, radius: float | str, stride: float = 1
) -> GraphScale:
    """Return the scale with a numeric `radius`; for "auto", the one that all graph files share, or a new one.

    A new scale is chosen for samples of one node in `stride`.
    """
    if not isinstance(radius, str):
        return GraphScale(radius)
    stored_scales = {
        GraphScale(case.stored_graph.radius, case.stored_graph.min_sender_weight)
        if case.stored_graph
        else None
        for case in cases
    }
    if stride == 1 == len(stored_scales) and (scale := stored_scales.pop()):
        return scale

    def sample_case_nodes(case: LoadedCase) -> NodeSet:
        nodes = extract_node_set(case, read_options)
        return (
            nodes
            if stride == 1
            else Clusters.from_nodes(nodes, stride).sample_nodes(np.random.default_rng(0))[1]
        )

    with prefix_errors(cases[0].mesh.source):
        return choose_scale(LazySequence(sample_case_nodes, cases))


def load_or_build_stored_graph(
    case: LoadedCase, nodes: NodeSet, scale: GraphScale, cache_directory: Path | None = None
) -> StoredGraph:
    """Return the graph of `nodes`, which are the nodes of `case` in the order that the graph is to have."""
    key = compute_graph_digest(scale, nodes)
    arrays = case.stored_graph.arrays if case.stored_graph and case.stored_graph.key == key else None
    if arrays is None and cache_directory:
        with suppress(InputError):
            arrays = load_arrays(cache_directory / key, "graph")[0]
    if arrays is None or not _are_graph_arrays_valid(arrays, len(nodes.weights)):
        graph = build_case_graph(case, nodes, scale)
        arrays = {
            "starts": np.asarray(graph.adjacency.offsets),
            "senders": np.asarray(graph.senders),
            "features": np.asarray(graph.edge_features),
            "weights": np.asarray(graph.weights),
        }
        if cache_directory:
            with suppress(OSError):  # a full or read-only cache only costs time
                save_arrays(cache_directory / key, "graph", arrays, {})
    return StoredGraph(key, scale.radius, scale.min_sender_weight, arrays)


def load_or_build_graph(
    case: LoadedCase, nodes: NodeSet, scale: GraphScale, cache_directory: Path | None = None
) -> Graph:
    if not (cache_directory or case.stored_graph):
        return build_case_graph(case, nodes, scale)
    arrays = load_or_build_stored_graph(case, nodes, scale, cache_directory).arrays
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    adjacency = Adjacency(tensors["starts"], tensors["senders"], len(nodes.weights))
    return Graph(adjacency, tensors["features"], tensors["weights"])


def build_case_graph(case: LoadedCase, nodes: NodeSet, scale: GraphScale) -> Graph:
    with prefix_errors(case.mesh.source):
        return build_graph(nodes, scale)


def _are_graph_arrays_valid(arrays: dict[str, np.ndarray], node_count: int) -> bool:
    """The kernels index with these arrays without bounds checks."""
    edge_count = arrays["senders"].size if "senders" in arrays else 0
    expected_layout = {
        "starts": ((node_count + 1,), np.int64),
        "senders": ((edge_count,), np.int32),
        "features": ((edge_count, 3), np.float32),
        "weights": ((edge_count,), np.float32),
    }
    if {name: (array.shape, array.dtype) for name, array in arrays.items()} != expected_layout:
        return False
    offsets = arrays["starts"]
    senders = arrays["senders"]
    is_increasing = offsets[0] == 0 and offsets[-1] == edge_count and (np.diff(offsets) > 0).all()
    is_finite = np.isfinite(arrays["features"]).all() and np.isfinite(arrays["weights"]).all()
    return bool(is_increasing and is_finite and senders.min() >= 0 and senders.max() < node_count)
