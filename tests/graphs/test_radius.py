from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.graphs import Graph, radius_graph


def build_dense_matrix(graph):
    matrix = torch.zeros(graph.num_nodes, graph.adjacency.num_senders, dtype=torch.int64)
    return matrix.index_put_((graph.receivers, graph.senders), torch.tensor(1), accumulate=True)


@given(st.integers(1, 200), st.integers(1, 4), st.floats(1e-9, 3), st.booleans(), st.sampled_from([0, 1e6]))
def test_edges_and_features_match_brute_force(node_count, d, radius, bipartite, shift):
    torch.manual_seed(node_count)
    points = torch.rand(node_count, d, dtype=torch.float64) + shift
    queries = 3 * torch.rand(50, d, dtype=torch.float64) - 1 + shift if bipartite else None
    graph = radius_graph(points, radius, queries)
    offsets = (points if queries is None else queries)[:, None] - points
    assert torch.equal(build_dense_matrix(graph), (offsets.norm(dim=2) <= radius).long())
    assert torch.equal(graph.edge_features, offsets[graph.receivers, graph.senders])


def test_gradients_reach_the_points():
    points = torch.tensor([[0.0], [1.0], [5.0]], requires_grad=True)
    radius_graph(points, 1.0).edge_features.square().sum().backward()
    assert points.grad.tolist() == [[-4.0], [4.0], [0.0]]


def test_a_graph_that_cannot_fit_is_refused_before_it_is_counted():
    with pytest.raises(InputError, match="more than fit in memory"):
        radius_graph(torch.rand(500_000, 2), 10.0)


@pytest.mark.parametrize(
    "points, radius", [([[0.0, torch.nan]], 1), ([0.0, 1.0], 1), ([[0.0]], 0), ([[0.0]], torch.nan)]
)
def test_invalid_points_and_radii_are_refused(points, radius):
    with pytest.raises(InputError):
        radius_graph(torch.tensor(points), radius)


def test_edge_indices_out_of_range_are_refused():
    with pytest.raises(InputError, match="senders run from 0 to 3, outside 0 to 2"):
        Graph.from_edges(torch.tensor([0, 3]), torch.tensor([0, 1]), 3)


def test_a_union_is_block_diagonal():
    parts = [radius_graph(torch.rand(n, 2), 0.5) for n in (5, 1, 9)]
    assert torch.equal(
        build_dense_matrix(Graph.union(parts)), torch.block_diag(*map(build_dense_matrix, parts))
    )


def test_the_cached_transpose_of_a_union_equals_the_direct_one():
    union = Graph.union([radius_graph(torch.rand(n, 2), 0.5, torch.rand(4, 2)) for n in (5, 1, 9)]).adjacency
    transpose, permutation = union.reverse
    expected, expected_permutation = replace(union, parts=()).reverse
    assert torch.equal(permutation, expected_permutation)
    assert torch.equal(transpose.offsets, expected.offsets)
    assert torch.equal(transpose.senders, expected.senders)


def test_the_transpose_lists_the_same_edges_by_sender():
    graph = radius_graph(torch.rand(30, 2), 0.3, torch.rand(20, 2))
    transpose, permutation = graph.adjacency.reverse
    assert torch.equal(permutation.long(), graph.senders.argsort(stable=True))
    assert torch.equal(transpose.receivers, graph.senders[permutation])
    assert torch.equal(transpose.senders, graph.receivers[permutation])
