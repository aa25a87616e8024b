"""The kind `gno`: one kernel network on every edge."""

from collections.abc import Callable
from typing import Self

from pydantic import model_validator
from torch import Tensor, nn

from gnocli.models.network import Widths
from gnocli.models.stack import GraphStackNetwork, IntegralTypeSettings
from gnocli.nn.edge_kernel import EdgeKernel
from gnocli.recipe.kinds import Count, Width


class GnoSettings(IntegralTypeSettings):
    kernel_width: Width = 64
    kernel_depth: Count = 2
    full_kernel: bool = False  # a C x C matrix instead of one value per channel
    edgewise: bool = False  # the conventional evaluation order, which is the paper's baseline

    @model_validator(mode="after")
    def _check_full_kernel(self) -> Self:
        if self.full_kernel and not self.times_v:
            raise ValueError("full_kernel is a matrix that multiplies v(y), so it needs times_v")
        return self


class GnoNetwork(GraphStackNetwork):
    settings_type = GnoSettings

    def __init__(self, settings: GnoSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.is_edgewise = settings.edgewise
        self.times_v = settings.times_v
        self.supports_shared_mesh = not settings.edgewise
        self.takes_padding = not settings.edgewise
        self.kernels.extend(
            EdgeKernel(
                settings.width,
                self.embedding.size,
                self.a_width,
                settings.variables,
                settings.kernel_width,
                settings.kernel_depth,
                settings.full_kernel,
            )
            for _ in range(settings.layers)
        )

    def get_kernel_function(self, kernel: nn.Module) -> Callable[..., Tensor]:
        assert isinstance(kernel, EdgeKernel)
        return kernel.integrate_edgewise if self.is_edgewise else kernel
