from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import torch

from gnocli.errors import InputError
from gnocli.graphs import radius_graph
from gnocli.graphs.adaptive_radius import build_graph
from gnocli.graphs.node_set import NodeSet
from gnocli.graphs.scale import GraphScale, choose_scale
from gnocli.ops import sum_neighbours


def make_grid(xs, ys=None, cut=lambda a, b: False, periodic=False):
    """Return a tensor-product grid without the edges for whose end points `cut` is true."""
    ys = xs if ys is None else ys
    positions = np.stack(np.meshgrid(xs, ys, [0.0], indexing="ij"), -1).reshape(-1, 3)
    index = np.arange(len(positions)).reshape(len(xs), len(ys))
    along_x = np.r_[index, index[:1]] if periodic else index
    a = np.r_[along_x[:-1].ravel(), index[:, :-1].ravel()]
    b = np.r_[along_x[1:].ravel(), index[:, 1:].ravel()]
    edge_mask = ~np.broadcast_to(cut(positions[a], positions[b]), a.shape)
    adjacency = scipy.sparse.csr_array(
        (np.ones(2 * edge_mask.sum()), (np.r_[a[edge_mask], b[edge_mask]], np.r_[b[edge_mask], a[edge_mask]]))
    )
    weights = np.outer(np.gradient(xs), np.gradient(ys)).ravel()
    return NodeSet(
        positions, weights, adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32), 2
    )


def make_uniform_grid(n):
    return make_grid(np.linspace(0, 1, n))


def get_edge_set(graph, index_map=None):
    edges = np.c_[graph.receivers, graph.senders]
    return set(map(tuple, (edges if index_map is None else index_map[edges]).tolist()))


def test_a_uniform_mesh_gives_the_exact_radius_graph():
    nodes = make_uniform_grid(20)
    scale = choose_scale([nodes])
    exact = get_edge_set(radius_graph(torch.from_numpy(nodes.positions), scale.radius))
    corners = {0, 19, 380, 399}  # too few neighbours, so their radius is enlarged
    assert {p for p in get_edge_set(build_graph(nodes, scale)) if p[0] not in corners} == {
        p for p in exact if p[0] not in corners
    }


def test_a_mesh_graded_1000_to_1_has_bounded_degrees():
    nodes = make_grid(np.geomspace(1, 1000, 120).cumsum())
    degrees = build_graph(nodes, choose_scale([nodes])).adjacency.offsets.diff()
    assert degrees.min() >= 6
    assert degrees.max() <= 100


def test_a_finer_mesh_computes_the_same_integral_from_a_bounded_sample():
    scale = choose_scale([make_uniform_grid(16)])
    nodes = make_uniform_grid(160)
    is_interior = (np.abs(nodes.positions[:, :2] - 0.5) < 0.5 - scale.radius).all(1)
    ones = torch.ones(len(nodes.weights), 1)
    graphs = [build_graph(nodes, scale, seed) for seed in range(12)]
    areas = np.array([sum_neighbours(g.adjacency, ones, g.weights)[is_interior, 0] for g in graphs])
    errors = areas / (np.pi * scale.radius**2) - 1
    assert graphs[0].num_edges < 80 * len(ones)
    assert abs(errors.mean()) < 0.01
    assert errors.std() < 0.6 / np.sqrt(72)  # 72 independent samples would give 1 / sqrt(72)
    assert errors.mean(0).std() < 0.5 * errors.std()


def test_the_sample_does_not_depend_on_node_order():
    nodes = make_grid(np.geomspace(1, 50, 40).cumsum(), np.geomspace(1, 70, 41).cumsum())
    order = np.random.default_rng(0).permutation(len(nodes.weights))
    shuffled = nodes.reorder_nodes(order)
    assert choose_scale([shuffled]) == choose_scale([nodes])
    scale = choose_scale([nodes])
    assert get_edge_set(build_graph(shuffled, scale), order) == get_edge_set(build_graph(nodes, scale))


def test_no_edge_crosses_a_gap():
    nodes = make_grid(np.linspace(0, 1, 20), cut=lambda a, b: (a[:, 0] < 0.5) != (b[:, 0] < 0.5))
    graph = build_graph(nodes, choose_scale([nodes]))
    is_left = nodes.positions[:, 0] < 0.5
    assert (is_left[graph.receivers] == is_left[graph.senders]).all()


@pytest.mark.parametrize("min_sender_weight", [None, 1e-9])
def test_edges_wrap_around_a_period(min_sender_weight):
    nodes = replace(make_grid(np.arange(10) / 10, periodic=True), periods=np.array([[1.0, 0, 0]]))
    graph = build_graph(nodes, GraphScale(0.25, min_sender_weight))
    degrees = graph.adjacency.offsets.diff().view(10, 10)
    assert (degrees == degrees[5]).all()
    assert graph.edge_features.norm(dim=1).max() < 1


@pytest.mark.parametrize(
    "radius, cause", [(100, "larger than the whole mesh"), (1e-4, "without a neighbour")]
)
def test_a_radius_in_the_wrong_units_is_refused(radius, cause):
    with pytest.raises(InputError, match=f"{cause}.*spacing of 0.1.*radius near 0.2"):
        build_graph(make_uniform_grid(11), GraphScale(radius))
