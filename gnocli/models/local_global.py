"""The default network: residual blocks of Fourier, local and global integrals and a feed-forward layer."""

from typing import cast

import torch
from torch import Tensor, nn

from gnocli.graphs import Batch, Graph
from gnocli.graphs.tiles import Tiles
from gnocli.models.graph_union import join_windowed_graphs
from gnocli.models.network import Network, Widths
from gnocli.nn.residual import FeedForward, FourierIntegral, GlobalIntegral, LocalIntegral, create_weight
from gnocli.ops import reference
from gnocli.ops.cpu.fused_sequential import (
    FusedContext,
    FusedLayer,
    apply_fused_layers,
    fuse_norm_linear,
    has_fused_kernels,
)
from gnocli.ops.fourier_basis import (
    FourierBasis,
    compute_fourier_basis,
    compute_lowest_wavevectors,
    evaluate_fourier_modes,
)
from gnocli.ops.recompute import apply_with_recompute
from gnocli.ops.tiled_inference import project_tiles
from gnocli.recipe.kinds import LocalGlobal
from gnocli.runtime.torch_internals import can_bypass_forward
from gnocli.runtime.torch_state import suspend_autocast

RANDOM_FEATURE_COUNT = 8  # wavevectors of the random Fourier features of the position
RANDOM_FEATURE_STD = 2.0  # of their components, in radians per unit; higher frequencies generalise worse


class Block(nn.Module):
    """One residual block. `graph` and `basis` are None only if no block has the layer that reads them."""

    def __init__(self, settings: LocalGlobal, coord_dim: int, has_local_integral: bool) -> None:
        super().__init__()
        width = settings.width
        assert width and settings.hidden
        self.local_integral = (
            LocalIntegral(width, settings.local_width, coord_dim, settings.kernel_hidden)
            if has_local_integral
            else None
        )
        self.fourier_integral = (
            FourierIntegral(width, settings.wave_width, settings.modes) if settings.modes else None
        )
        self.global_integral = GlobalIntegral(width, settings.heads, settings.rank)
        self.feed_forward = FeedForward(width, settings.hidden)

    def forward(
        self, features: Tensor, batch: Batch, graph: Graph | None, basis: FourierBasis | None
    ) -> Tensor:
        if self.fourier_integral is not None:
            features = self.fourier_integral(features, basis)
        if self.local_integral is not None:
            features = self.local_integral(features, graph)
        features = self.global_integral(features, batch.weights, batch.offsets)
        return self.feed_forward(features)

    def fuse_forward(self) -> list[FusedLayer]:
        layers = self.fourier_integral, self.local_integral, self.global_integral, self.feed_forward
        return [layer.fuse_forward() for layer in layers if layer is not None]

    def update_tiles(self, features: Tensor, tiles: Tiles, batch: Batch, wavevectors: Tensor) -> None:
        if self.fourier_integral is not None:
            self.fourier_integral.update_tiles(features, tiles, batch.points, batch.weights, wavevectors)
        if self.local_integral is not None:
            self.local_integral.update_tiles(features, tiles)
        self.global_integral.update_tiles(features, tiles, batch.weights)
        self.feed_forward.update_tiles(features, tiles)


# The fused kernels reproduce `forward` for exactly these types, not for a subclass or a replacement.
FUSED_TYPES = frozenset({nn.ModuleList, Block, FourierIntegral, LocalIntegral, GlobalIntegral, FeedForward})


class LocalGlobalNetwork(Network):
    settings_type = LocalGlobal
    takes_tiles = True
    takes_padding = True

    def __init__(self, settings: LocalGlobal, widths: Widths) -> None:
        super().__init__()
        width = settings.width
        local_layers = settings.local_layers or 0
        assert width and settings.hidden and settings.layers
        self.reads_graph = local_layers > 0
        self.has_fourier_modes = bool(settings.modes)
        self.random_wavevectors = nn.Buffer(
            RANDOM_FEATURE_STD * torch.randn(widths.points, RANDOM_FEATURE_COUNT)
        )
        self.wavevectors = nn.Buffer(compute_lowest_wavevectors(widths.lattice, settings.modes or 0))
        input_width = widths.points + 2 * RANDOM_FEATURE_COUNT + widths.inputs + widths.geometry + 1
        self.lift = create_weight(input_width, width)
        self.stem = FeedForward(width, settings.hidden)
        blocks = (Block(settings, widths.points, index < local_layers) for index in range(settings.layers))
        self.blocks = cast("list[Block]", nn.ModuleList(blocks))
        self.readout = create_weight(width + 1, widths.outputs, gain=0)

    def forward(self, batch: Batch) -> Tensor:
        if batch.tiles:
            return self._predict_tiles(batch, batch.tiles)
        with suspend_autocast(batch.points):  # bfloat16 would round the positions to 0.4% of the mesh
            graph = join_windowed_graphs(batch) if self.reads_graph else None
            basis = None
            if self.has_fourier_modes:
                basis = compute_fourier_basis(batch.points, batch.weights, batch.offsets, self.wavevectors)
            features = self._lift_inputs(batch.points, batch.inputs, batch.geometry)
        if self._can_fuse(features, batch, graph, basis):
            context = FusedContext(batch.weights, batch.offsets, graph, basis)
            return apply_fused_layers(features, self.fuse_layers(), context)
        features = apply_with_recompute(self.stem, features)
        for block in self.blocks:
            features = apply_with_recompute(block, features, batch, graph, basis)
        with suspend_autocast(features):
            return reference.apply_norm_linear(features, self.readout)

    def _lift_inputs(self, points: Tensor, inputs: Tensor, geometry: Tensor) -> Tensor:
        ones = points.new_ones(points.shape[0], 1)
        return (
            torch.cat(
                [2 * points, evaluate_fourier_modes(points, self.random_wavevectors), inputs, geometry, ones],
                1,
            )
            @ self.lift
        )

    def _can_fuse(
        self, features: Tensor, batch: Batch, graph: Graph | None, basis: FourierBasis | None
    ) -> bool:
        """The fused kernels call no module, and differentiate only the features and the parameters."""
        return (
            has_fused_kernels(features)
            and can_bypass_forward(self, FUSED_TYPES)
            and not batch.weights.requires_grad
            and not (basis is not None and basis.values.requires_grad)
            # The windowed weights depend on both the edge features and the graph's weights.
            and not (graph is not None and graph.weights is not None and graph.weights.requires_grad)
        )

    def fuse_layers(self) -> list[FusedLayer]:
        """Return the layers that follow `lift`."""
        layers = [self.stem.fuse_forward()]
        for block in self.blocks:
            layers += block.fuse_forward()
        return [*layers, fuse_norm_linear(self.readout)]

    @torch.no_grad()
    def _predict_tiles(self, batch: Batch, tiles: Tiles) -> Tensor:
        """Each layer processes all the tiles, overwriting the features, before the next layer starts."""
        features = tiles.map_tiles(
            lambda tile: self._lift_inputs(batch.points[tile], batch.inputs[tile], batch.geometry[tile])
        )
        self.stem.update_tiles(features, tiles)
        for block in self.blocks:
            block.update_tiles(features, tiles, batch, self.wavevectors)
        return project_tiles(features, tiles, self.readout)
