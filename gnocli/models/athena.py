"""The kind `athena`: a sequence of ATHENA's layers."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from gnocli.graphs import Batch, Graph
from gnocli.models.graph_union import join_graphs
from gnocli.models.network import Network, Widths
from gnocli.models.stack import StackSettings, concatenate_node_features
from gnocli.nn import GNOLayer
from gnocli.nn.regions import Ball
from gnocli.recipe.choices import Weighting
from gnocli.recipe.kinds import Width


class AthenaSettings(StackSettings):
    kernel_hidden: Width = 8
    activation: str = "swish"
    use_bias: bool = True
    kernel_initialiser: str | None = None
    bias_initialiser: str = "zeros"
    weights: Weighting = "mean"


class AthenaNetwork(Network):
    """The first layer reads the points and inputs; the last, which has no activation, returns the outputs."""

    settings_type = AthenaSettings
    takes_tiles = True
    takes_padding = True

    def __init__(self, settings: AthenaSettings, widths: Widths) -> None:
        super().__init__()
        self.uses_geometry = settings.geometry
        self.weighting = settings.weights
        input_width = widths.points + widths.inputs + widths.geometry * settings.geometry
        layer_widths = [input_width, *[settings.width] * (settings.layers - 1), widths.outputs]
        self.layers = nn.ModuleList(
            GNOLayer(
                num_outputs,
                widths.points,
                settings.kernel_hidden,
                num_inputs,
                settings.use_bias,
                settings.activation if number < settings.layers else "none",
                settings.kernel_initialiser,
                settings.bias_initialiser,
            )
            for number, (num_inputs, num_outputs) in enumerate(pairwise(layer_widths), 1)
        )

    def forward(self, batch: Batch) -> Tensor:
        h = concatenate_node_features(batch, self.uses_geometry)
        if tiles := batch.tiles:
            for layer in self.layers:
                h = tiles.map_subgraphs(partial(self._apply_to_subgraph, layer, h))
            return h
        # The fused integral stores no kernel that cases could reuse, so one call on the union is fastest.
        graph = self._apply_weighting(join_graphs(batch), h.dtype)
        for layer in self.layers:
            h = layer(h, graph)
        return h

    def _apply_to_subgraph(self, layer: nn.Module, h: Tensor, rows: Tensor, graph: Graph) -> Tensor:
        return layer(h[rows], self._apply_weighting(graph, h.dtype))

    def _apply_weighting(self, graph: Graph, dtype: torch.dtype) -> Graph:
        """Return the graph whose weighted sums are the integrals that `model.weights` defines."""
        ball = Ball.from_graph(graph, self.weighting)
        weights = ball.weights
        if ball.scale is not None:
            scale = ball.scale.to(dtype).index_select(0, ball.adjacency.receivers)
            weights = scale if weights is None else scale * weights
        return Graph(ball.adjacency, graph.edge_features, weights)
