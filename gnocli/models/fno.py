"""The kind `fno`: Fourier layers, for cases on a regular grid."""

import torch
from pydantic import Field
from torch import Tensor

from gnocli.graphs import Batch
from gnocli.models.network import Widths
from gnocli.models.stack import StackNetwork, StackSettings, flatten_cases, split_meshes
from gnocli.nn.spectral import SpectralKernel, find_grid
from gnocli.recipe.kinds import Count


class FourierSettings(StackSettings):
    modes: Count = 8  # the wavenumbers |k| < modes on each axis
    padding: float = Field(0.25, ge=0, le=1)  # 0 for a periodic problem


class FourierStackNetwork(StackNetwork):
    reads_graph = False

    def __init__(self, settings: FourierSettings, widths: Widths) -> None:
        super().__init__(settings, widths)
        self.kernels.extend(
            SpectralKernel(settings.width, widths.points, settings.modes, settings.padding)
            for _ in range(settings.layers)
        )

    def apply_grid_layers(self, h: Tensor, grid_shape: list[int]) -> Tensor:
        """Apply the layers to h [N, B, C], whose nodes are the grid's in row-major order."""
        return self.apply_layers(h.unflatten(0, grid_shape), lambda kernel, v: kernel(v)).flatten(0, -3)


class FourierNetwork(FourierStackNetwork):
    settings_type = FourierSettings

    def forward(self, batch: Batch) -> Tensor:
        outputs = []
        for points, _, features in split_meshes(batch, self.uses_geometry):
            grid_shape, grid_indices = find_grid(points)
            h = self.apply_grid_layers(self.lift(features[grid_indices.argsort()]), grid_shape)
            outputs.append(flatten_cases(self.project(h).index_select(0, grid_indices)))
        return torch.cat(outputs)

    def check_points(self, points: Tensor) -> None:
        find_grid(points)
