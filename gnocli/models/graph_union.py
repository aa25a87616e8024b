"""A batch's graphs, without the cached tensors that would disconnect them from autograd."""

from collections.abc import Sequence

import torch

from gnocli.graphs import Batch, Graph


def refresh_graphs(graphs: Sequence[Graph]) -> Sequence[Graph]:
    """Return `graphs`, or copies with empty caches if an edge tensor requires a gradient.

    A cached union or window belongs to the call that computed it, which may have recorded no gradients.
    """
    if not torch.is_grad_enabled() or not any(map(_requires_grad, graphs)):
        return graphs
    return [Graph(graph.adjacency, graph.edge_features, graph.weights) for graph in graphs]


def join_graphs(batch: Batch) -> Graph:
    """Return the disjoint union of the batch's graphs."""
    if batch.padded_graph is not None:
        return batch.padded_graph
    graphs = refresh_graphs(batch.graphs)
    return batch.graph if graphs is batch.graphs else Graph.union(graphs)


def join_windowed_graphs(batch: Batch) -> Graph:
    """Return the disjoint union of the batch's windowed graphs, each of which is cached."""
    if batch.padded_graph is not None:
        return batch.padded_graph.apply_window()
    return Graph.union([graph.windowed for graph in refresh_graphs(batch.graphs)])


def _requires_grad(graph: Graph) -> bool:
    features = graph.edge_features
    weights = graph.weights
    return (features is not None and features.requires_grad) or (
        weights is not None and weights.requires_grad
    )
