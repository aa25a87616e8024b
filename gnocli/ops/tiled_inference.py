"""The default network's layers on one large mesh, a tile at a time and without gradients.

The integrals update the features `x`, [N, C], in place.
"""

from torch import Tensor

from gnocli.graphs.tiles import Tiles
from gnocli.ops import operators, reference
from gnocli.ops.cpu.fused_sequential import apply_fused_layers, fuse_norm_linear, has_fused_kernels
from gnocli.ops.fourier_basis import evaluate_fourier_modes
from gnocli.runtime.devices import get_widest_float


def project_tiles(x: Tensor, tiles: Tiles, weight: Tensor) -> Tensor:
    """Return norm(x) weight."""
    if has_fused_kernels(x):
        return tiles.map_tiles(lambda tile: apply_fused_layers(x[tile], [fuse_norm_linear(weight)]))
    return tiles.map_tiles(lambda tile: reference.apply_norm_linear(x[tile], weight))


def add_global_integral(x: Tensor, tiles: Tiles, weights: Tensor, factors: Tensor, values: Tensor) -> None:
    sums = x.new_zeros(factors.shape[1] // 2, len(factors), dtype=get_widest_float(x.device))
    for tile in tiles:
        sums += reference.pool_senders(reference.normalise_rows(x[tile]), weights[tile], factors)
    for tile in tiles:
        x[tile].add_(
            reference.broadcast_pooled_sums(reference.normalise_rows(x[tile]), sums, factors, values)
        )


def add_fourier_integral(
    x: Tensor,
    tiles: Tiles,
    points: Tensor,
    weights: Tensor,
    wavevectors: Tensor,
    down_projection: Tensor,
    gains: Tensor,
    up_projection: Tensor,
) -> None:
    sums = x.new_zeros(gains.flatten(0, 1).shape, dtype=get_widest_float(x.device))
    for tile in tiles:
        weighted_modes = evaluate_fourier_modes(points[tile], wavevectors) * weights[tile, None]
        sums += weighted_modes.T @ reference.apply_norm_linear(x[tile], down_projection)
    coefficients = reference.filter_amplitudes(sums.to(x.dtype), gains) @ up_projection
    for tile in tiles:
        x[tile].addmm_(evaluate_fourier_modes(points[tile], wavevectors), coefficients)


def add_local_integral(
    x: Tensor, tiles: Tiles, down_projection: Tensor, hidden: Tensor, mixing: Tensor, up_projection: Tensor
) -> None:
    bottleneck = project_tiles(x, tiles, down_projection)
    for tile in tiles:
        integral = operators.compute_kernel_integral(
            tiles.build_subgraph(tile).windowed, bottleneck, hidden, mixing
        )
        x[tile].addmm_(integral, up_projection)
