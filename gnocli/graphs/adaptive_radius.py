"""Mesh graphs with one physical radius, enlarged where nodes are sparse and subsampled where dense."""

from itertools import pairwise

import numpy as np
import torch

from gnocli.errors import InputError
from gnocli.graphs import connected_search
from gnocli.graphs.graph import Adjacency, Graph, check_size
from gnocli.graphs.node_set import NodeSet
from gnocli.graphs.radius import radius_graph
from gnocli.graphs.scale import MAX_DEGREE_FACTOR, TARGET_DEGREES, GraphScale, choose_scale
from gnocli.graphs.tiles import SubgraphBuilder
from gnocli.runtime.periodic import compute_image_shifts
from gnocli.runtime.threads import run_row_ranges

# Numbers of neighbours, by the mesh's dimension
_MIN_DEGREES = {1: 4, 2: 6, 3: 10}  # below this, a node's radius grows until it has twice as many
_SENDER_CHUNK_SIZE = 131_072


def build_graph(nodes: NodeSet, scale: GraphScale, seed: int = 0) -> Graph:
    """Return the graph with the edge features (x_i - x_j) / radius_i and the senders' quadrature weights."""
    if scale.min_sender_weight is None:
        return _build_exact_graph(nodes, scale.radius)
    return _search_neighbours(nodes, scale.radius, scale.min_sender_weight, seed)(0, len(nodes.weights))


def create_subgraph_builder(nodes: NodeSet, scale: GraphScale) -> SubgraphBuilder:
    """Return a function that builds the rows of `build_graph` for a range of receivers.

    Unless the graph is the exact radius graph, it retains only 4 bytes per edge.
    """
    if scale.min_sender_weight is None:
        return _build_exact_graph(nodes, scale.radius).rows
    return _search_neighbours(nodes, scale.radius, scale.min_sender_weight, 0)


def _search_neighbours(nodes: NodeSet, radius: float, min_sender_weight: float, seed: int) -> SubgraphBuilder:
    """Connect each receiver to itself and the senders within `radius`, or a larger one if they are few."""
    arrays = nodes.search_arrays
    node_count = len(nodes.weights)
    min_degree = _MIN_DEGREES[nodes.dim]
    weight_limit = nodes.weights.sum() / (MAX_DEGREE_FACTOR * TARGET_DEGREES[nodes.dim])
    sender_weights = _sample_senders(nodes, min(min_sender_weight, weight_limit), seed)
    is_sender = sender_weights > 0

    def search_range(start: int, stop: int) -> list[tuple]:
        bounds = [*range(start, stop, _SENDER_CHUNK_SIZE), stop]
        return [
            (first, *connected_search.find_receivers(first, last, arrays, is_sender, radius))
            for first, last in pairwise(bounds)
        ]

    # Searching from the senders costs O(1) per edge, however many nodes lie within the radius.
    chunks = [
        chunk for result in run_row_ranges(search_range, node_count, 2000 * node_count) for chunk in result
    ]
    chunks.reverse()
    degrees = np.zeros(node_count, np.int64)
    for chunk in chunks:
        connected_search.count_receivers(chunk[2], degrees)
    sparse_nodes = np.flatnonzero(degrees < min_degree)
    radii = np.full(node_count, radius)
    sparse_degrees, sparse_senders, radii[sparse_nodes] = connected_search.expand_radii(
        arrays, is_sender, sparse_nodes, radius, 2 * min_degree
    )
    degrees[sparse_nodes] = sparse_degrees
    offsets = np.concatenate([[0], (degrees + 1).cumsum()])
    check_size(node_count, int(offsets[-1]))
    senders = np.empty(offsets[-1], np.int32)
    cursors = offsets[:-1] + 1  # each row starts with the self loop
    shifts = (cursors[sparse_nodes] - sparse_degrees.cumsum() + sparse_degrees).repeat(sparse_degrees)
    cursors[sparse_nodes] = -1
    while chunks:  # each chunk is freed as its pages of `senders` are written
        connected_search.scatter_senders(*chunks.pop(), cursors, senders)
    senders[offsets[:-1]] = np.arange(node_count)
    senders[shifts + np.arange(len(shifts))] = sparse_senders
    # The closure must not retain the mesh's adjacency.
    coordinates = nodes.positions, nodes.periods
    node_values = nodes.weights, sender_weights, radii

    def build_subgraph(start: int, stop: int) -> Graph:
        row_offsets = torch.from_numpy(offsets[start : stop + 1] - offsets[start])
        row_senders = torch.from_numpy(senders[offsets[start] : offsets[stop]])
        edge_count = len(row_senders)
        features = torch.empty(edge_count, 3, dtype=torch.float32)
        weights = torch.empty(edge_count, dtype=torch.float32)
        arguments = coordinates, node_values, row_offsets, row_senders, start, features, weights
        run_row_ranges(connected_search.fill_edge_features, row_offsets, 20 * edge_count, *arguments)
        return Graph(Adjacency(row_offsets, row_senders, node_count), features, weights)

    return build_subgraph


def _sample_senders(nodes: NodeSet, min_weight: float, seed: int) -> np.ndarray:
    """Return each node's quadrature weight as a sender; 0 if it is not sampled.

    Nodes with weights below `min_weight` are sampled systematically: along a Morton curve, one is selected
    per `min_weight` of cumulative weight, from a random start. A node is selected with the probability
    weight / min_weight, so assigning it `min_weight` is unbiased, and the sample is spatially uniform.
    """
    weights = nodes.weights.copy()
    if (is_small := weights < min_weight).any():
        order = nodes.compute_morton_order()
        order = order[is_small[order]]
        strata = np.floor(np.cumsum(weights[order]) / min_weight + np.random.default_rng(seed).random())
        weights[order] = np.diff(strata, prepend=0) * min_weight
    return weights


def _build_exact_graph(nodes: NodeSet, radius: float) -> Graph:
    node_count = len(nodes.weights)
    diameter = float(np.linalg.norm(np.ptp(nodes.positions, axis=0)))
    try:
        if radius > diameter:
            raise InputError(f"a radius of {radius:g} is larger than the whole mesh")
        shifts = compute_image_shifts(-nodes.periods)  # the sign only fixes the order of the edges
        images = torch.from_numpy((nodes.positions + shifts[:, None]).reshape(-1, 3))
        graph = radius_graph(images, radius, images[:node_count] if len(nodes.periods) else None)
        if graph.num_edges < 1.5 * node_count:
            raise InputError(f"a radius of {radius:g} leaves most nodes without a neighbour")
    except InputError as error:
        spacing = float(np.median(nodes.weights)) ** (1 / nodes.dim)
        raise InputError(
            f"{error}. The mesh is {diameter:.3g} across with a spacing of {spacing:.3g}, in its units; "
            f'set a radius near {choose_scale([nodes]).radius:.2g}, or "auto"'
        ) from None
    assert graph.edge_features is not None
    senders = graph.senders % node_count
    weights = torch.from_numpy(nodes.weights).float()[senders]
    adjacency = Adjacency(graph.adjacency.offsets, senders, node_count)
    return Graph(adjacency, graph.edge_features.div_(radius).float(), weights)
