"""ATHENA's graph neural operator layer."""

# N nodes, d edge features, H kernel features, C inputs, O outputs

import logging
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter

from gnocli.errors import InputError
from gnocli.graphs import Graph
from gnocli.nn.activations import Activation, resolve_activation
from gnocli.nn.initialisers import Initialiser, check_initialiser, choose_initialiser, initialise_block
from gnocli.nn.validation import check_shape, check_sizes, check_type
from gnocli.ops import compute_kernel_integral

logger = logging.getLogger(__name__)


class GNOLayer(nn.Module):
    """out[i] = act(W h[i] + b + Σ κ(e) h[j]) over the edges j → i, with κ(e) = V relu(U e + b_u) + b_v.

    Terms are multiplied by the graph's weights if it has any. The parameters are ATHENA's, transposed and
    stacked as `compute_kernel_integral` reads them, so that their concatenation is ATHENA's flat vector.

    Args:
        num_outputs: Output features of a node, O.
        coord_dim: Features of an edge, d.
        kernel_hidden: Width of the kernel network, H. Defaults to `num_outputs`.
        num_inputs: Input features of a node, C. By default it is inferred from the first call or load.
        use_bias: Whether b exists.
        activation: A key of `activations.ACTIVATIONS`, or a callable.
        kernel_initialiser: For U, V and W: a key of `initialisers.INITIALISERS`, or a callable that fills its
            argument or returns the values. By default it is chosen for the activation.
        bias_initialiser: The same, for b_u, b_v and b.
        verbose: If not 0, the layer logs its settings once `num_inputs` is known.

    Raises:
        InputError: A size is not a positive integer, or an activation or initialiser is unknown.
    """

    def __init__(
        self,
        num_outputs: int,
        coord_dim: int,
        kernel_hidden: int | None = None,
        num_inputs: int | None = None,
        use_bias: bool = True,
        activation: str | Activation = "none",
        kernel_initialiser: str | Initialiser | None = None,
        bias_initialiser: str | Initialiser = "zeros",
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.num_outputs = num_outputs
        self.coord_dim = coord_dim
        self.verbose = verbose
        self.kernel_hidden = num_outputs if kernel_hidden is None else kernel_hidden
        check_sizes(num_outputs=num_outputs, coord_dim=coord_dim, kernel_hidden=self.kernel_hidden)
        self.activation = resolve_activation(activation)
        self.kernel_initialiser = check_initialiser(kernel_initialiser or choose_initialiser(self.activation))
        self.bias_initialiser = check_initialiser(bias_initialiser)
        self.hidden = nn.Parameter(torch.empty(coord_dim + 1, self.kernel_hidden))  # U, then b_u
        self.mixing = UninitializedParameter()  # [(H + 1) C, O]: V, then b_v
        self.bypass = UninitializedParameter()  # [C, O]: W
        self.bias = nn.Parameter(torch.empty(num_outputs)) if use_bias else None
        if num_inputs is not None:
            self._allocate_parameters(num_inputs)

    @property
    def num_inputs(self) -> int | None:
        return None if isinstance(self.bypass, UninitializedParameter) else len(self.bypass)

    def forward(self, h: Tensor, graph: Graph) -> Tensor:
        """Apply the layer.

        Args:
            h: Node features, [N, C].
            graph: A graph on the N nodes, with edge features [E, d] and, optionally, weights [E].

        Returns:
            Node features, [N, O].

        Raises:
            InputError: The graph has no edge features, or an argument has the wrong type, shape or device.
        """
        check_type("the graph", graph, Graph)
        if graph.edge_features is None:
            raise InputError("the graph has no edge features; pass edge_features to Graph.from_edges")
        check_shape("the graph's edge features", graph.edge_features, graph.num_edges, self.coord_dim)
        check_shape("h", h, graph.num_nodes, self.num_inputs or h.shape[-1])
        check_shape("h", h, graph.adjacency.num_senders, h.shape[-1])
        if self.num_inputs is None:
            self._allocate_parameters(h.shape[1])
        out = compute_kernel_integral(graph, h, self.hidden, self.mixing.view(-1, *self.bypass.shape))
        out = torch.addmm(out.to(h.dtype), h, self.bypass)
        return self.activation(out if self.bias is None else out + self.bias)

    def reset_parameters(self) -> None:
        inputs, outputs = self.bypass.shape
        d = self.coord_dim
        hidden = self.kernel_hidden
        mixing = self.mixing.view(hidden + 1, inputs * outputs)
        for stacked, fans in ((self.hidden, (d, hidden)), (mixing, (hidden, inputs * outputs))):
            initialise_block(stacked[:-1].T, self.kernel_initialiser, *fans)
            initialise_block(stacked[-1], self.bias_initialiser, *fans)
        initialise_block(self.bypass.T, self.kernel_initialiser, inputs + (self.bias is not None), outputs)
        if self.bias is not None:
            initialise_block(self.bias, self.bias_initialiser, inputs + 1, outputs)

    def athena_parameters(self) -> Tensor:
        """Return U, b_u, V, b_v, W and b as one vector, each column-major.

        Raises:
            InputError: `num_inputs` is not known yet.
        """
        if self.num_inputs is None:
            raise InputError("the layer has no parameters yet; pass num_inputs, or call it once")
        return torch.cat([block.detach().flatten() for block in self._get_parameter_blocks()])

    @torch.no_grad()
    def load_athena(self, flat: Tensor | ArrayLike) -> None:
        """Load a vector in the layout of `athena_parameters`.

        Args:
            flat: H d + H + O C (H + 2) values, and O more with a bias. The length determines `num_inputs` if
                that is not known yet.

        Raises:
            InputError: `flat` has another length.
        """
        flat = torch.as_tensor(flat, dtype=self.hidden.dtype)
        fixed_count = self.hidden.numel() + (0 if self.bias is None else self.num_outputs)
        count_per_input = (self.kernel_hidden + 2) * self.num_outputs
        inputs = self.num_inputs or max(1, (flat.numel() - fixed_count) // count_per_input)
        check_shape("the flat parameters", flat, fixed_count + inputs * count_per_input)
        if self.num_inputs is None:
            self._allocate_parameters(inputs)
        blocks = self._get_parameter_blocks()
        for block, values in zip(blocks, flat.split([block.numel() for block in blocks]), strict=True):
            block.copy_(values.view_as(block))

    def extra_repr(self) -> str:
        functions = {
            "activation": self.activation,
            "kernel_initialiser": self.kernel_initialiser,
            "bias_initialiser": self.bias_initialiser,
        }
        return (
            f"num_inputs={self.num_inputs}, num_outputs={self.num_outputs}, coord_dim={self.coord_dim}, "
            f"kernel_hidden={self.kernel_hidden}, use_bias={self.bias is not None}, "
        ) + ", ".join(f"{key}={getattr(value, '__name__', value)}" for key, value in functions.items())

    def _get_parameter_blocks(self) -> list[Tensor]:
        return [block for block in (self.hidden, self.mixing, self.bypass, self.bias) if block is not None]

    def _allocate_parameters(self, num_inputs: int) -> None:
        check_sizes(num_inputs=num_inputs)
        with torch.inference_mode(False):  # a first call for inference must leave trainable parameters
            self.mixing.materialize(((self.kernel_hidden + 1) * num_inputs, self.num_outputs))
            self.bypass.materialize((num_inputs, self.num_outputs))
            self.reset_parameters()
        if self.verbose:
            logger.warning("%r", self)  # the lowest level that is printed if logging is not configured

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars or self.num_inputs is None)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        bypass = state_dict.get(f"{prefix}bypass")
        if isinstance(bypass, UninitializedParameter):
            return  # saved before its first call, so it has no values
        if self.num_inputs is None and bypass is not None:
            self._allocate_parameters(len(bypass))
        super()._load_from_state_dict(state_dict, prefix, *rest)
