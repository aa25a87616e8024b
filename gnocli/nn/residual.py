"""The pre-norm residual layers of the default network.

`forward` defines each layer. `fuse_forward` binds the same function for the fused CPU kernels, and
`update_tiles` computes it in place on a mesh that is too large for one pass.
"""

# N nodes, B cases, C channels. Features are [N, C]. norm(x) is the RMS norm of each row with a 1 appended, so
# a matrix of C + 1 rows has its bias in the last.

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from gnocli.graphs import Graph
from gnocli.graphs.padding import pad_cases, unpad_cases
from gnocli.graphs.tiles import Tiles
from gnocli.ops import operators, reference, tiled_inference
from gnocli.ops.cpu import fused_layers
from gnocli.ops.cpu.fused_sequential import (
    EmitFunction,
    FusedContext,
    FusedLayer,
    apply_fused_layers,
    has_fused_kernels,
)
from gnocli.ops.fourier_basis import FourierBasis


def create_weight(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """Return normally distributed weights that scale an input of unit variance by `gain`."""
    return nn.Parameter(torch.randn(shape) * gain / shape[-2] ** 0.5)


class ResidualLayer(nn.Module):
    def _bind_kernel(
        self, emit_function: EmitFunction, fields: Sequence[str], *parameters: Tensor
    ) -> FusedLayer:
        """`fields` of the context are the other arguments of `forward`. `parameters` are in registration
        order.
        """
        return FusedLayer(emit_function, partial(self._call_with_parameters, fields), parameters)

    def _call_with_parameters(
        self, fields: Sequence[str], features: Tensor, context: FusedContext, *parameters: Tensor
    ) -> Tensor:
        names = [name for name, _ in self.named_parameters()]
        arguments = features, *(getattr(context, field) for field in fields)
        return torch.func.functional_call(self, dict(zip(names, parameters, strict=True)), arguments)


class LocalIntegral(ResidualLayer):
    """The exact GNO integral over each node's neighbours, in a bottleneck of `bottleneck_width` channels."""

    def __init__(self, channels: int, bottleneck_width: int, coord_dim: int, kernel_hidden: int) -> None:
        super().__init__()
        self.down_projection = create_weight(channels + 1, bottleneck_width)
        self.hidden = nn.Parameter(
            torch.cat([2 * torch.randn(coord_dim, kernel_hidden), 0.3 * torch.randn(1, kernel_hidden)])
        )
        self.mixing = create_weight(kernel_hidden + 1, bottleneck_width, bottleneck_width)
        self.up_projection = create_weight(bottleneck_width, channels, gain=0.3)

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        """x_i + (Σ w_ij v_j κ(e_ij)) up_projection over the edges j → i, with v = norm(x) down_projection."""
        bottleneck = reference.apply_norm_linear(features, self.down_projection)
        integral = operators.compute_kernel_integral(graph, bottleneck, self.hidden, self.mixing)
        return features + integral @ self.up_projection

    def fuse_forward(self) -> FusedLayer:
        parameters = self.down_projection, self.hidden, self.mixing, self.up_projection
        return self._bind_kernel(fused_layers.emit_local_integral, ("graph",), *parameters)

    def update_tiles(self, features: Tensor, tiles: Tiles) -> None:
        parameters = self.down_projection, self.hidden, self.mixing, self.up_projection
        tiled_inference.add_local_integral(features, tiles, *parameters)


class FourierIntegral(ResidualLayer):
    """A convolution over the whole mesh: a complex gain for each Fourier mode and bottleneck channel."""

    def __init__(self, channels: int, bottleneck_width: int, mode_count: int) -> None:
        super().__init__()
        self.down_projection = create_weight(channels + 1, bottleneck_width)
        self.gains = nn.Parameter(torch.randn(2, mode_count, bottleneck_width))
        self.up_projection = create_weight(bottleneck_width, channels, gain=0.3)

    def forward(self, features: Tensor, basis: FourierBasis) -> Tensor:
        """x + Φ (gains · Φᵀ diag(w) v) up_projection in each case, with v = norm(x) down_projection."""
        bottleneck = reference.apply_norm_linear(features, self.down_projection)
        modes, weighted_modes, v = (
            pad_cases(tensor, basis.offsets) for tensor in (basis.values, basis.weighted_values, bottleneck)
        )
        coefficients = reference.filter_amplitudes(weighted_modes.mT @ v, self.gains)
        return features + unpad_cases(modes @ coefficients, basis.offsets) @ self.up_projection

    def fuse_forward(self) -> FusedLayer:
        parameters = self.down_projection, self.gains, self.up_projection
        return self._bind_kernel(fused_layers.emit_fourier_integral, ("basis",), *parameters)

    def update_tiles(
        self, features: Tensor, tiles: Tiles, points: Tensor, weights: Tensor, wavevectors: Tensor
    ) -> None:
        parameters = self.down_projection, self.gains, self.up_projection
        tiled_inference.add_fourier_integral(features, tiles, points, weights, wavevectors, *parameters)


class GlobalIntegral(ResidualLayer):
    """A CP kernel of infinite radius whose factors depend on the features. It couples all nodes in O(N)."""

    def __init__(self, channels: int, heads: int, rank: int) -> None:
        super().__init__()
        self.factors = create_weight(channels + 1, 2 * heads * rank, gain=0.5)
        self.values = create_weight(heads, channels + 1, channels, gain=0.5)

    def forward(self, features: Tensor, weights: Tensor, offsets: Sequence[int]) -> Tensor:
        """x_i + Σ_r A_r(x_i) Σ_j B_r(x_j) w_j norm(x_j) values[head of r], over the nodes j of i's case.

        The halves of norm(x) factors are the logits of B, normalised over the mesh, and of A, normalised over
        the ranks of each head. `weights` is [N]; case b has the nodes offsets[b] to offsets[b + 1].
        """
        normalised = pad_cases(reference.normalise_rows(features), offsets)
        sums = reference.pool_senders(normalised, pad_cases(weights, offsets), self.factors)
        integrals = reference.broadcast_pooled_sums(normalised, sums, self.factors, self.values)
        return features + unpad_cases(integrals, offsets)

    def fuse_forward(self) -> FusedLayer:
        fields = "weights", "offsets"
        return self._bind_kernel(fused_layers.emit_global_integral, fields, self.factors, self.values)

    def update_tiles(self, features: Tensor, tiles: Tiles, weights: Tensor) -> None:
        tiled_inference.add_global_integral(features, tiles, weights, self.factors, self.values)


class FeedForward(ResidualLayer):
    """A SwiGLU network on each node."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.up = create_weight(channels + 1, 2 * hidden)
        self.down = create_weight(hidden, channels, gain=0.5)

    def forward(self, features: Tensor) -> Tensor:
        """x + (silu(gate) value) down, where gate and value are the halves of norm(x) up."""
        gate, value = reference.apply_norm_linear(features, self.up).chunk(2, dim=1)
        return features + (silu(gate) * value) @ self.down

    def fuse_forward(self) -> FusedLayer:
        return self._bind_kernel(fused_layers.emit_swiglu, (), self.up, self.down)

    def update_tiles(self, features: Tensor, tiles: Tiles) -> None:
        fused = self.fuse_forward()
        for tile in tiles:
            rows = features[tile]
            features[tile] = apply_fused_layers(rows, [fused]) if has_fused_kernels(rows) else self(rows)
