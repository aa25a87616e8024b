"""The kind `lr-gno`: a kernel matrix of low rank."""

from gnocli.models.network import Widths
from gnocli.models.stack import GraphStackNetwork, KernelStackSettings
from gnocli.nn.low_rank import LowRankKernel
from gnocli.recipe.kinds import Count, Width


class LowRankSettings(KernelStackSettings):
    rank: Count = 8
    factor_width: Width = 22  # gives approximately the paper's parameter count
    factor_depth: Count = 1


class LowRankNetwork(GraphStackNetwork):
    settings_type = LowRankSettings

    def __init__(self, settings: LowRankSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.kernels.extend(
            LowRankKernel(
                settings.width,
                settings.rank,
                self.embedding.size,
                settings.factor_width,
                settings.factor_depth,
            )
            for _ in range(settings.layers)
        )
