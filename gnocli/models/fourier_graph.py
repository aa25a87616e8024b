"""The kind `fourier-graph`: a graph integral to a latent grid, Fourier layers, and a graph integral back."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import gelu

from gnocli.errors import InputError
from gnocli.graphs import Batch, Graph, radius_graph
from gnocli.models.fno import FourierSettings, FourierStackNetwork
from gnocli.models.ftd import FactorSettings
from gnocli.models.network import Widths
from gnocli.models.stack import flatten_cases, split_meshes
from gnocli.nn.edge_kernel import EdgeKernel
from gnocli.nn.factorised import FactorisedKernel
from gnocli.nn.regions import Ball
from gnocli.nn.variables import Embedding, NodeVariables


class FourierGraphSettings(FactorSettings, FourierSettings):
    kernel: Literal["cp", "tt", "tucker", "gno"] = "cp"
    grid: int = Field(16, ge=2, le=512)  # latent nodes on each axis
    reach: float = Field(1.75, ge=1, le=16)  # the integrals' radius, in latent grid spacings


class FourierGraphNetwork(FourierStackNetwork):
    """The grid covers [-1, 1] on every axis. A skip connection bypasses it at each node."""

    settings_type = FourierGraphSettings
    latent: Tensor

    def __init__(self, settings: FourierGraphSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.grid_shape = [settings.grid] * widths.points
        self.weighting = settings.weights
        self.spacing = 2 / (settings.grid - 1)
        self.radius = settings.reach * self.spacing
        axes = torch.meshgrid([torch.linspace(-1, 1, count) for count in self.grid_shape], indexing="ij")
        self.register_buffer("latent", torch.stack(axes, -1).flatten(0, -2), persistent=False)
        self.embedding = Embedding(widths.points, settings.embedding, settings.max_frequency)
        self.encoder = _build_kernel(settings, self.embedding.size)
        self.decoder = _build_kernel(settings, self.embedding.size)
        self.skip = nn.Linear(settings.width, settings.width)

    def forward(self, batch: Batch) -> Tensor:
        grid = NodeVariables(self.embedding(self.latent))
        latents = []
        decoder_inputs = []
        for points, weights, features in split_meshes(batch, self.uses_geometry):
            nodes = NodeVariables(self.embedding(points))
            h = gelu(self.lift(features))
            to_grid = radius_graph(points, self.radius, queries=self.latent).adjacency
            graph = Graph(to_grid, weights=weights.index_select(0, to_grid.senders))
            latents.append(self.encoder(Ball.from_graph(graph, self.weighting), grid, nodes, h))
            decoder_inputs.append((to_grid.reverse[0], nodes, h))
        case_counts = [latent.shape[1] for latent in latents]
        fields = self.apply_grid_layers(torch.cat(latents, 1), self.grid_shape).split(case_counts, 1)
        outputs = []
        for field, (from_grid, nodes, h) in zip(fields, decoder_inputs, strict=True):
            cell_weights = h.new_full(from_grid.senders.shape, 1 / len(self.latent))
            ball = Ball.from_graph(Graph(from_grid, weights=cell_weights), self.weighting)
            decoded = gelu(self.skip(h) + self.decoder(ball, nodes, grid, field))
            outputs.append(flatten_cases(self.project(decoded)))
        return torch.cat(outputs)

    def check_points(self, points: Tensor) -> None:
        nearest = ((points.clamp(-1, 1) + 1) / self.spacing).round() * self.spacing - 1
        if outside_count := int(((points - nearest).norm(dim=1) > self.radius).sum()):
            raise InputError(
                f"{outside_count:,} nodes lie beyond the latent grid of this fourier-graph model, which "
                f"covers only its training meshes; check the mesh's units and position, or train on meshes "
                f"like it"
            )


def _build_kernel(settings: FourierGraphSettings, position_width: int) -> nn.Module:
    width = settings.factor_width
    depth = settings.factor_depth
    if settings.kernel == "gno":
        return EdgeKernel(settings.width, position_width, width=width, depth=depth)
    channels = settings.width if settings.per_channel else 1
    return FactorisedKernel(
        settings.kernel, settings.rank, position_width, width=width, depth=depth, channels=channels
    )
