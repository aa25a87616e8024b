"""The architecture common to the published kinds: lift, layers of a bypass plus an integral, project."""

# N nodes, B cases on one mesh, C channels. Cases on one mesh have the layout [N, B, C], so that whatever
# depends only on the mesh is computed once. Other cases are concatenated along N, with B = 1.

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import gelu

from gnocli.graphs import Batch, Graph
from gnocli.graphs.tiles import Tiles
from gnocli.models.graph_union import join_graphs
from gnocli.models.network import Network, Widths
from gnocli.nn.regions import Ball, WholeMesh
from gnocli.nn.variables import Embedding, NodeVariables, build_mlp
from gnocli.ops.recompute import apply_with_recompute
from gnocli.recipe.choices import MAX_FREQUENCY, Weighting
from gnocli.recipe.kinds import Count, ModelSettings, Width

Integrator = Callable[[nn.Module, Tensor], Tensor]  # maps a layer's kernel and features to its integral


class StackSettings(ModelSettings):
    """The settings common to the published kinds."""

    width: Width = 32
    layers: Count = 4
    geometry: bool = True  # the inputs include geometric features, such as the distance to the boundary


class KernelStackSettings(StackSettings):
    """Graph integrals whose kernels depend on embedded positions."""

    embedding: int = Field(128, ge=0, le=4096)
    max_frequency: PositiveFloat = MAX_FREQUENCY
    weights: Weighting = "mean"


class IntegralTypeSettings(KernelStackSettings):
    """Selects one of the six integral types."""

    variables: int = Field(2, ge=2, le=4)  # κ(x, y), κ(x, y, a(y)) or κ(x, y, a(x), a(y))
    times_v: bool = True


class StackNetwork(Network):
    """h ← gelu(W h + b + ∫ κ h) in each layer. A subclass appends one module per layer to `kernels`."""

    def __init__(self, settings: StackSettings, widths: Widths) -> None:
        super().__init__()
        width = settings.width
        self.uses_geometry = settings.geometry
        self.a_width = widths.inputs + widths.geometry * settings.geometry
        self.lift = nn.Linear(widths.points + self.a_width, width)
        self.bypasses = nn.ModuleList(nn.Linear(width, width) for _ in range(settings.layers))
        self.kernels = nn.ModuleList()
        self.project = build_mlp(width, width, widths.outputs)

    def apply_layers(self, h: Tensor, integrator: Integrator) -> Tensor:
        for index in range(len(self.kernels)):
            h = apply_with_recompute(self.apply_layer, h, index, integrator)
        return h

    def apply_layer(self, h: Tensor, index: int, integrator: Integrator) -> Tensor:
        return gelu(self.bypasses[index](h) + integrator(self.kernels[index], h))


class GraphStackNetwork(StackNetwork):
    """A stack of integrals over the mesh's nodes."""

    supports_shared_mesh = True
    times_v = True
    takes_tiles = True
    takes_padding = True

    def __init__(self, settings: KernelStackSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.weighting = settings.weights
        self.embedding = Embedding(widths.points, settings.embedding, settings.max_frequency)

    def forward(self, batch: Batch) -> Tensor:
        if batch.tiles:
            return self._predict_tiles(batch, batch.tiles)
        is_shared = self.supports_shared_mesh and _can_share_mesh(batch)
        case_count = batch.num_cases if is_shared else 1
        mesh_offsets = batch.offsets[:2] if is_shared else batch.offsets
        node_count = mesh_offsets[-1]
        features = stack_cases(concatenate_node_features(batch, self.uses_geometry), case_count)
        nodes = NodeVariables(
            self.embedding(batch.points[:node_count]), features[..., batch.points.shape[1] :]
        )
        region: Ball | WholeMesh
        if self.reads_graph:
            region = Ball.from_graph(batch.graphs[0] if is_shared else join_graphs(batch), self.weighting)
        else:
            mask = None if batch.node_mask is None else batch.node_mask[:node_count]
            region = WholeMesh.from_offsets(mesh_offsets, batch.weights[:node_count], self.weighting, mask)
        h = self.apply_layers(self.lift(features), partial(self._compute_integral, region, nodes))
        return flatten_cases(self.project(h))

    def get_kernel_function(self, kernel: nn.Module) -> Callable[..., Tensor]:
        return kernel

    def _compute_integral(
        self, region: Ball | WholeMesh, nodes: NodeVariables, kernel: nn.Module, h: Tensor
    ) -> Tensor:
        return self.get_kernel_function(kernel)(region, nodes, nodes, h if self.times_v else None)

    def _predict_tiles(self, batch: Batch, tiles: Tiles) -> Tensor:
        features = concatenate_node_features(batch, self.uses_geometry)[:, None]

        def apply_to_subgraph(index: int, h: Tensor, rows: Tensor, graph: Graph) -> Tensor:
            nodes = NodeVariables(
                self.embedding(batch.points[rows]), features[rows, :, batch.points.shape[1] :]
            )
            ball = Ball.from_graph(graph, self.weighting)
            return self.apply_layer(h[rows], index, partial(self._compute_integral, ball, nodes))

        h = self.lift(features)
        for index in range(len(self.kernels)):
            h = tiles.map_subgraphs(partial(apply_to_subgraph, index, h))
        return tiles.map_tiles(lambda rows: self.project(h[rows, 0]))


def concatenate_node_features(batch: Batch, uses_geometry: bool) -> Tensor:
    """Return the points followed by the input function."""
    return torch.cat([batch.points, batch.inputs, *[batch.geometry] * uses_geometry], 1)


def stack_cases(values: Tensor, case_count: int) -> Tensor:
    """[B N, C] to [N, B, C]."""
    return values.unflatten(0, (case_count, -1)).transpose(0, 1).contiguous()


def flatten_cases(values: Tensor) -> Tensor:
    """[N, B, C] to [B N, C]."""
    return values.transpose(0, 1).flatten(0, 1)


def split_meshes(batch: Batch, uses_geometry: bool) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return for each distinct mesh its points, its quadrature weights and its cases' features, [N, B, C]."""
    features = concatenate_node_features(batch, uses_geometry)
    if _can_share_mesh(batch):
        node_count = batch.offsets[1]
        return [
            (batch.points[:node_count], batch.weights[:node_count], stack_cases(features, batch.num_cases))
        ]
    return [
        (batch.points[start:stop], batch.weights[start:stop], features[start:stop, None])
        for start, stop in pairwise(batch.offsets)
    ]


def _can_share_mesh(batch: Batch) -> bool:
    """Reading only the first case's points and weights would give it the gradients of all the cases."""
    return batch.shared_mesh and not (batch.points.requires_grad or batch.weights.requires_grad)
