"""The low-rank kernel of LR-GNO."""

# N receivers, M senders, B cases on one mesh, C channels, R rank

from torch import Tensor, nn

from gnocli.nn.regions import Ball
from gnocli.nn.variables import NodeVariables, build_mlp


class LowRankKernel(nn.Module):
    """∫ κ v for the C x C matrix κ(x, y) = Σ_r φ_r(x) ψ_r(y)ᵀ. An edge carries only R values per case."""

    def __init__(self, channels: int, rank: int, position_width: int, width: int, depth: int) -> None:
        super().__init__()
        self.rank = rank
        self.phi = build_mlp(position_width, *[width] * depth, rank * channels)
        self.psi = build_mlp(position_width, *[width] * depth, rank * channels)

    def forward(self, ball: Ball, receivers: NodeVariables, senders: NodeVariables, v: Tensor) -> Tensor:
        phi = self.phi(receivers.position[:, 0]).unflatten(1, (self.rank, -1))  # [N, R, C]
        psi = self.psi(senders.position[:, 0]).unflatten(1, (-1, self.rank))  # [M, C, R]
        return ball.scale_sums(ball.sum_senders(v @ psi)) @ phi
