"""The sizes at which layers are timed, and their synthetic graphs."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gnocli.graphs import Graph, radius_graph


@dataclass(frozen=True)
class LayerSize:
    node_count: int = 4096
    mean_degree: int = 30
    channels: int = 32
    dimension: int = 2
    mesh: Literal["uniform", "graded", "shuffled"] = "uniform"
    with_compile: bool = False  # also time torch.compile, which takes many seconds to compile each size
    with_zero_biases: bool = False  # every ReLU then changes sign, so GNOLayer can fold no hidden unit

    def __str__(self) -> str:
        return (
            f"{self.node_count:,} nodes, {self.mesh} in {self.dimension}D, {self.mean_degree} neighbours, "
            f"C = {self.channels}, H = {self.kernel_features}{', zero biases' * self.with_zero_biases}"
        )

    @property
    def kernel_features(self) -> int:
        """The width of the kernel's hidden layer."""
        return min(self.channels, 32)

    def generate_graph(self) -> tuple[Tensor, Graph]:
        """Return a jittered grid in the unit box, and its graph with edge offsets in units of the radius."""
        generator = torch.Generator().manual_seed(0)
        nodes_per_side = math.ceil(self.node_count ** (1 / self.dimension) - 1e-9)
        grid = torch.stack(
            torch.unravel_index(torch.arange(self.node_count), (nodes_per_side,) * self.dimension), 1
        )
        points = (grid + torch.rand(grid.shape, generator=generator)) / nodes_per_side
        if self.mesh == "graded":  # spacings of 1 to 7 along each axis, so the degree varies widely
            points = torch.expm1(2 * points) / math.expm1(2)
        if self.mesh == "shuffled":
            points = points[torch.randperm(self.node_count, generator=generator)]
        radius = (self.mean_degree / (self.dimension + 1.15) / self.node_count) ** (1 / self.dimension)
        for _ in range(8):
            graph = radius_graph(points, radius)
            degree_ratio = self.mean_degree * self.node_count / graph.num_edges
            if abs(degree_ratio - 1) < 0.01:
                break
            radius *= degree_ratio ** (1 / self.dimension)
        assert graph.edge_features is not None
        return points, Graph(graph.adjacency, graph.edge_features.div_(radius))


SIZES = {
    "headline": LayerSize(with_compile=True),
    "zero-bias": LayerSize(with_zero_biases=True),
    "corner": LayerSize(1000, 16, 16),
    "tiny": LayerSize(256, 8, 8),
    "c8": LayerSize(channels=8),
    "c20": LayerSize(channels=20),
    "c50": LayerSize(2048, channels=50),
    "c128": LayerSize(1024, 16, 128),
    "k8": LayerSize(mean_degree=8),
    "k200": LayerSize(1024, 200),
    "3d": LayerSize(dimension=3),
    "graded": LayerSize(mesh="graded"),
    "shuffled": LayerSize(mesh="shuffled"),
    "n16k": LayerSize(16_384, with_compile=True),
    "n100k": LayerSize(100_000, 16, 16, 3, "shuffled"),
    "n1m": LayerSize(1_000_000, 8, 16),
}
DEFAULT_SIZES = ("headline", "zero-bias", "corner", "c20")
