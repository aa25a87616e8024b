"""Small networks and batches for tests that call a network directly."""

from itertools import accumulate

import torch

from gnocli.graphs import Batch, Graph, radius_graph
from gnocli.models import Widths, build_network
from gnocli.recipe.kinds import KINDS

RADIUS = 1.2
WIDTHS = Widths(2, 2, 1, 2, ((2.5, 0.0), (0.0, 2.5)))
DEFAULT_SETTINGS = {"hidden": 5, "local_layers": 1, "local_width": 3, "modes": 3, "wave_width": 3, "rank": 2}


def create_network(kind, **settings):
    """Return a float32 network in which no parameter is zero."""
    torch.manual_seed(0)
    settings = {"width": 4, "layers": 2, **(DEFAULT_SETTINGS if kind == "local-global" else {}), **settings}
    network = build_network(KINDS[kind](kind=kind, **settings), WIDTHS)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return network


class BatchFactory:
    """One case on a square grid for each of `sides`. `tensors` has the batch's differentiable tensors."""

    def __init__(self, sides=(4, 5)):
        torch.manual_seed(1)
        grids = [torch.cartesian_prod(*[torch.linspace(-0.9, 0.9, side)] * 2) for side in sides]
        graphs = [radius_graph(points, RADIUS * 0.9) for points in grids]
        self.adjacencies = [graph.adjacency for graph in graphs]
        self.edge_counts = [graph.num_edges for graph in graphs]
        self.offsets = tuple(accumulate(map(len, grids), initial=0))
        node_count = self.offsets[-1]
        self.tensors = {
            "points": torch.cat(grids),
            "inputs": torch.randn(node_count, WIDTHS.inputs),
            "geometry": torch.randn(node_count, WIDTHS.geometry),
            "weights": (0.5 + torch.rand(node_count)) / node_count,
            "edge_features": torch.cat([graph.edge_features for graph in graphs]) / RADIUS,
            "edge_weights": 0.5 + torch.rand(sum(self.edge_counts)),
        }

    def copy_tensors(self, dtype=torch.float32, differentiable=()):
        return {
            name: tensor.to(dtype, copy=True).requires_grad_(name in differentiable)
            for name, tensor in self.tensors.items()
        }

    def build_batch(self, points, inputs, geometry, weights, edge_features, edge_weights):
        edge_data = edge_features.split(self.edge_counts), edge_weights.split(self.edge_counts)
        graphs = tuple(map(Graph, self.adjacencies, *edge_data))
        return Batch(points, inputs, geometry, weights, self.offsets, graphs, False)


def compute_loss(outputs):
    """A linear loss with distinct coefficients: its gradient with respect to `outputs` is constant."""
    return (outputs * torch.arange(outputs.numel()).view_as(outputs).sin().to(outputs.dtype)).sum()


def assert_all_close(actual_tensors, expected_tensors):
    """Compare to float32 accuracy, relative to each tensor's largest entry."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        tolerance = 5e-4 * expected.abs().max().item() + 1e-6
        torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance)
