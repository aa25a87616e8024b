"""MeshGraphNet (Pfaff et al., 2021): encode nodes and edges, pass messages, decode.

Its edges are those of the batch's graph, which are slightly longer than the mesh's edges.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from gnocli.graphs import Batch
from gnocli.models import Network, Widths
from gnocli.recipe.kinds import ModelSettings


class MeshGraphNetSettings(ModelSettings):
    """Sized for minutes on a CPU. The paper's model is 128 wide, with 15 layers."""

    kind: str = "meshgraphnet"
    width: PositiveInt = 32
    layers: PositiveInt = 6
    geometry: bool = True  # gno's boundary inputs, instead of the paper's node types


def _create_mlp(in_channels: int, width: int) -> nn.Sequential:
    """The paper's network: two hidden layers with ReLU, and a LayerNorm at the end."""
    hidden = [
        layer for size in (in_channels, width) for layer in (nn.Linear(size, width), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*hidden, nn.Linear(width, width), nn.LayerNorm(width))


class _MessagePassingLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # The edge network's first layer, in three parts, so that two of them run on the nodes.
        self.from_sender = nn.Linear(width, width, bias=False)
        self.from_receiver = nn.Linear(width, width, bias=False)
        edge_mlp = _create_mlp(width, width)
        self.from_edge = edge_mlp[0]
        self.edge = edge_mlp[1:]
        self.node = _create_mlp(2 * width, width)

    def forward(self, h: Tensor, e: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
        node_terms = self.from_sender(h).index_select(0, senders) + self.from_receiver(h).index_select(
            0, receivers
        )
        messages = self.edge(self.from_edge(e) + node_terms)
        incoming = messages.new_zeros(h.shape).index_add_(0, receivers, messages)
        return h + self.node(torch.cat([h, incoming], 1)), e + messages


class MeshGraphNet(Network):
    def __init__(self, settings: MeshGraphNetSettings, widths: Widths) -> None:
        super().__init__()
        self.use_geometry = settings.geometry
        width = settings.width
        self.nodes = _create_mlp(widths.points + widths.inputs + self.use_geometry * widths.geometry, width)
        self.edges = _create_mlp(widths.points + 1, width)
        self.steps = nn.ModuleList(_MessagePassingLayer(width) for _ in range(settings.layers))
        self.decode = nn.Sequential(_create_mlp(width, width)[:-2], nn.Linear(width, widths.outputs))

    def forward(self, batch: Batch) -> Tensor:
        graph = batch.graph
        offsets = graph.edge_features
        senders = graph.senders.long()
        receivers = graph.receivers.long()
        assert offsets is not None
        h = self.nodes(torch.cat([batch.points, batch.inputs, *[batch.geometry] * self.use_geometry], 1))
        e = self.edges(torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1))
        for step in self.steps:
            h, e = step(h, e, senders, receivers)
        return self.decode(h)
