"""Tiles: ranges of spatially close nodes, for a mesh that is too large for one forward pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gnocli.graphs.graph import Adjacency, Graph

SubgraphBuilder = Callable[[int, int], Graph]  # has the parameters and result of `Graph.rows`


@dataclass(frozen=True, eq=False)
class Tiles:
    node_count: int
    tile_size: int  # nodes per tile
    subgraph_builder: SubgraphBuilder | None  # None for a network that uses no graph

    def __iter__(self) -> Iterator[slice]:
        return (
            slice(start, min(start + self.tile_size, self.node_count))
            for start in range(0, self.node_count, self.tile_size)
        )

    def build_subgraph(self, tile: slice) -> Graph:
        """Return the edges into a tile, from senders anywhere in the mesh."""
        assert self.subgraph_builder
        return self.subgraph_builder(tile.start, tile.stop)

    def map_tiles(self, function: Callable[[slice], Tensor]) -> Tensor:
        """Call `function` on every tile, and concatenate the resulting rows."""
        out = None
        for tile in self:
            part = function(tile)
            out = part.new_empty(self.node_count, *part.shape[1:]) if out is None else out
            out[tile] = part
        assert out is not None
        return out

    def map_subgraphs(self, layer: Callable[[Tensor, Graph], Tensor]) -> Tensor:
        """Apply, tile by tile, a layer whose output at a node depends only on that node's senders.

        `layer` receives the indices of a tile's nodes and their senders, and the graph on those nodes.
        """

        def apply_layer(tile: slice) -> Tensor:
            graph = self.build_subgraph(tile)
            indices, senders = graph.senders.unique(return_inverse=True)  # every node has a self loop
            tile_start = int((indices < tile.start).sum())
            rows = torch.arange(len(indices) + 1, device=indices.device) - tile_start
            offsets = graph.adjacency.offsets[rows.clamp(0, graph.num_nodes)]
            subgraph = Graph(
                Adjacency(offsets, senders.int(), len(indices)), graph.edge_features, graph.weights
            )
            return layer(indices.long(), subgraph)[tile_start : tile_start + graph.num_nodes]

        return self.map_tiles(apply_layer)
