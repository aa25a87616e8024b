"""The input of a network: several cases with their nodes concatenated."""

# B cases, N nodes in total, d coordinates

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from gnocli.graphs.graph import Graph
from gnocli.graphs.tiles import Tiles


@dataclass(frozen=True, eq=False)
class Batch:
    """Scaled, float32 and on one device. The order of nodes within a case is arbitrary.

    A case's graph has the edge features (x_i - x_j) / radius_i and, as weights, the senders' quadrature
    weights. Cases on one mesh share one Graph object, and their nodes are in the same order.
    """

    points: Tensor  # [N, d], scaled isotropically, so that the training meshes fill [-1, 1] on one axis
    inputs: Tensor  # [N, A] the input function: fields, groups, then the case's parameters at every node
    geometry: Tensor  # [N, G] geometric features: distance to the boundary, normals, curvature
    weights: Tensor  # [N] quadrature weights; they sum to about 1 over a training case
    offsets: tuple[int, ...]  # [B + 1] case b has the nodes offsets[b] to offsets[b + 1]
    graphs: tuple[Graph, ...]  # one per case; empty for a network that uses no graph
    shared_mesh: bool  # whether all cases have the same mesh
    tiles: Tiles | None = None  # replaces the graph in inference on one large case
    # A padded batch has cases of one size. Padding nodes have the weight 0, and edges only to themselves.
    node_mask: Tensor | None = None  # [N] 0 at padding nodes, and 1 elsewhere
    padded_graph: Graph | None = None  # of all the cases; `graphs` then has only that of a shared mesh

    @property
    def num_cases(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def graph(self) -> Graph:
        return Graph.union(self.graphs)
