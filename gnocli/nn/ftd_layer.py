"""The layer of FTD-GNO: a graph integral whose kernel is in a tensor format."""

from torch import Tensor, nn

from gnocli.errors import InputError
from gnocli.graphs import Graph
from gnocli.nn.activations import Activation, resolve_activation
from gnocli.nn.factorised import FactorisedKernel
from gnocli.nn.regions import Ball, WholeMesh
from gnocli.nn.validation import check_shape, check_sizes, check_type
from gnocli.nn.variables import Embedding, NodeVariables
from gnocli.recipe.choices import MAX_FREQUENCY, Weighting


class FTDLayer(nn.Module):
    """out(x) = act(W h(x) + b + ∫ κ h(y)), over the graph's edges into x or, with no graph, over all nodes.

    Args:
        channels: Features of a node, C.
        coord_dim: Coordinates of a point, d.
        format: The kernel's tensor format: "cp", "tt" or "tucker".
        rank: The rank of that format.
        variables: 2 for κ(x, y), 3 for κ(x, y, a(y)) and 4 for κ(x, y, a(x), a(y)).
        times_v: If false, the integrand is κ without h(y).
        a_channels: Columns of the input function a, A.
        per_channel: Whether κ has one value per channel instead of one for all. Defaults to `not times_v`.
        factor_width: Width of the hidden layers of each variable's network.
        factor_depth: Number of those hidden layers.
        embedding: Sines and cosines that encode a point, rounded down to a multiple of 2 d; 0 for none.
        max_frequency: Their highest frequency, in radians per unit length.
        weights: "sum" for Σ f, "quadrature" for Σ w f, or "mean" for Σ w f / Σ w.
        activation: The name of an activation, as for `GNOLayer`, or a callable.

    Raises:
        InputError: A size is out of range, or `format` or `activation` is unknown.
    """

    def __init__(
        self,
        channels: int,
        coord_dim: int,
        format: str = "cp",
        rank: int = 8,
        *,
        variables: int = 2,
        times_v: bool = True,
        a_channels: int = 1,
        per_channel: bool | None = None,
        factor_width: int = 64,
        factor_depth: int = 1,
        embedding: int = 128,
        max_frequency: float = MAX_FREQUENCY,
        weights: Weighting = "mean",
        activation: str | Activation = "none",
    ) -> None:
        super().__init__()
        check_sizes(channels=channels, coord_dim=coord_dim)
        self.channels = channels
        self.coord_dim = coord_dim
        self.a_channels = a_channels
        self.variables = variables
        self.times_v = times_v
        self.weights = weights
        self.activation = resolve_activation(activation)
        self.embedding = Embedding(coord_dim, embedding, max_frequency)
        kernel_channels = channels if (not times_v if per_channel is None else per_channel) else 1
        self.kernel = FactorisedKernel(
            format,
            rank,
            self.embedding.size,
            a_channels,
            variables,
            factor_width,
            factor_depth,
            kernel_channels,
        )
        self.bypass = nn.Linear(channels, channels)

    def forward(
        self,
        h: Tensor,
        graph: Graph | None,
        points: Tensor,
        a: Tensor | None = None,
        node_weights: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            h: Node features, [N, C], or [N, B, C] for B cases on one mesh.
            graph: The edges and, optionally, their quadrature weights. None means an infinite radius.
            points: Coordinates, [N, d].
            a: The input function, [N, A] or [N, B, A]. Required if and only if `variables` is 3 or 4.
            node_weights: Quadrature weights, [N]. Allowed only if `graph` is None.

        Returns:
            A tensor of the shape of `h`.

        Raises:
            InputError: An argument is missing, superfluous, or of the wrong type or shape; or the layer's
                `weights` is unknown, or is "quadrature" and there are no weights.
        """
        integral = self.integral(h, graph, points, a, node_weights)
        return self.activation(self.bypass(h) + integral)

    def integral(
        self,
        h: Tensor,
        graph: Graph | None,
        points: Tensor,
        a: Tensor | None = None,
        node_weights: Tensor | None = None,
    ) -> Tensor:
        """Return ∫ κ h(y) alone, in the shape of `h`. Arguments and errors are those of `forward`."""
        if graph is not None:
            check_type("graph", graph, Graph)
        node_count = len(h) if graph is None else graph.num_nodes
        case_axis = h.shape[1:-1][:1]
        check_shape(
            "h, as [nodes, channels] or [nodes, cases, channels],", h, node_count, *case_axis, self.channels
        )
        check_shape("points", points, node_count, self.coord_dim)
        if (a is None) != (self.variables == 2):
            problem = "needs a=..." if a is None else "does not read a; build it with variables=3 or 4"
            raise InputError(f"a layer of {self.variables} variables {problem}")
        if a is not None:
            check_shape("a", a, node_count, *case_axis, self.a_channels)
            a = a if case_axis else a[:, None]
        if node_weights is not None:
            if graph is not None:
                raise InputError("node_weights are for an infinite radius; put a ball's weights in its graph")
            check_shape("node_weights", node_weights, node_count)
        region = (
            WholeMesh.from_offsets((0, node_count), node_weights, self.weights)
            if graph is None
            else Ball.from_graph(graph, self.weights)
        )
        nodes = NodeVariables(self.embedding(points), a)
        v = h if case_axis else h[:, None]
        return self.kernel(region, nodes, nodes, v if self.times_v else None).expand_as(v).reshape(h.shape)
