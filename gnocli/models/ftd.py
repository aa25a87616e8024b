"""The kinds `cp`, `tt` and `tucker`: FTD-GNO."""

from gnocli.models.network import Widths
from gnocli.models.stack import GraphStackNetwork, IntegralTypeSettings, KernelStackSettings
from gnocli.nn.factorised import FactorisedKernel
from gnocli.recipe.kinds import Count, Width


class FactorSettings(KernelStackSettings):
    rank: Count = 8
    factor_width: Width = 64
    factor_depth: Count = 1
    per_channel: bool | None = None  # None: true only if the integrand has no v(y)


class FtdSettings(FactorSettings, IntegralTypeSettings):
    """A kernel in the tensor format that `kind` names."""

    infinite_radius: bool = False


class TuckerSettings(FtdSettings):
    rank: Count = 4


class FtdNetwork(GraphStackNetwork):
    settings_type = FtdSettings

    def __init__(self, settings: FtdSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.reads_graph = not settings.infinite_radius
        self.times_v = settings.times_v
        self.takes_tiles = self.reads_graph
        per_channel = not settings.times_v if settings.per_channel is None else settings.per_channel
        self.kernels.extend(
            FactorisedKernel(
                settings.kind,
                settings.rank,
                self.embedding.size,
                self.a_width,
                settings.variables,
                settings.factor_width,
                settings.factor_depth,
                settings.width if per_channel else 1,
            )
            for _ in range(settings.layers)
        )


class TuckerNetwork(FtdNetwork):
    settings_type = TuckerSettings
