"""Transolver (Wu et al., 2024): attention between a few learned slices of the mesh.

It computes the same function as PhysicsNeMo's in less time, so it is the baseline for a step's speed.
"""

# B cases, n nodes of a case, C channels, A heads of D channels, M slices a head

from typing import Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from gnocli.graphs import Batch
from gnocli.graphs.padding import count_case_rows, pad_cases
from gnocli.models import Network, Widths
from gnocli.nn.variables import build_mlp
from gnocli.recipe.kinds import ModelSettings


class TransolverSettings(ModelSettings):
    """Sized for minutes on a CPU. The paper's elasticity model is 128 wide: 8 layers, 8 heads, 64 slices."""

    kind: str = "transolver"
    width: PositiveInt = 64
    layers: PositiveInt = 4
    heads: PositiveInt = 4
    slices: PositiveInt = 32
    expansion: PositiveInt = 1

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class SliceAttention(nn.Module):
    """Assign nodes softly to slices, attend between the slice means, and interpolate back to the nodes.

    Consecutive linear maps are folded into the weights or the slices, which leaves three
    matrix products and a softmax on the nodes, and no transposition into a per-head layout.
    """

    def __init__(self, width: int, heads: int, slices: int) -> None:
        super().__init__()
        self.heads = heads
        head_width = width // heads
        self.slice_projection = nn.Linear(width, width)
        self.values = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.slices = nn.Linear(head_width, slices)
        self.temperature = nn.Parameter(torch.full((heads, 1), 0.5))
        self.qkv = nn.Linear(head_width, 3 * head_width, bias=False)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        head_shape = (self.heads, -1)
        temperature = self.temperature.clamp(0.5, 5)
        weight = (
            self.slices.weight
            @ self.slice_projection.weight.unflatten(0, head_shape)
            / temperature[..., None]
        )
        bias = self.slices(self.slice_projection.bias.view(head_shape)) / temperature
        slice_weights = (
            linear(h, weight.flatten(0, 1), bias.flatten()).unflatten(1, head_shape).softmax(2).flatten(1)
        )
        if batch.node_mask is not None:
            slice_weights = slice_weights * batch.node_mask[:, None]
        if batch.shared_mesh or batch.num_cases == 1 or batch.node_mask is not None:
            return self._attend_slices(pad_cases(slice_weights, batch.offsets), pad_cases(h, batch.offsets))
        sizes = count_case_rows(batch.offsets)
        cases = zip(slice_weights[None].split(sizes, 1), h[None].split(sizes, 1), strict=True)
        return torch.cat([self._attend_slices(*case) for case in cases])

    def _attend_slices(self, slice_weights: Tensor, h: Tensor) -> Tensor:
        """Map slice_weights [B, n, A M] and h [B, n, C] to [B n, C]."""
        head_shape = (self.heads, -1)
        totals = slice_weights.sum(1).view(len(h), self.heads, -1, 1)  # [B, A, M, 1]
        sums = (slice_weights.mT @ h).unflatten(1, head_shape)  # [B, A, M, C]
        tokens = sums @ self.values.weight.unflatten(0, head_shape).mT
        tokens = tokens.addcmul(totals, self.values.bias.view(self.heads, 1, -1)) / (totals + 1e-2)
        tokens = scaled_dot_product_attention(*self.qkv(tokens).chunk(3, -1))
        tokens = tokens @ self.out.weight.T.unflatten(0, head_shape)
        return torch.baddbmm(self.out.bias, slice_weights, tokens.flatten(1, 2)).flatten(0, 1)


class _Block(nn.Module):
    def __init__(self, settings: TransolverSettings) -> None:
        super().__init__()
        width = settings.width
        self.norm = nn.LayerNorm(width)
        self.attention = SliceAttention(width, settings.heads, settings.slices)
        self.mlp = nn.Sequential(nn.LayerNorm(width), build_mlp(width, settings.expansion * width, width))

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        h = h + self.attention(self.norm(h), batch)
        return h + self.mlp(h)


class Transolver(Network):
    reads_graph = False
    takes_padding = True

    def __init__(self, settings: TransolverSettings, widths: Widths) -> None:
        super().__init__()
        width = settings.width
        self.lift = build_mlp(widths.points + widths.inputs + widths.geometry, 2 * width, width)
        self.blocks = nn.ModuleList(_Block(settings) for _ in range(settings.layers))
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, widths.outputs))

    def forward(self, batch: Batch) -> Tensor:
        h = self.lift(torch.cat([batch.points, batch.inputs, batch.geometry], 1))
        for block in self.blocks:
            h = block(h, batch)
        return self.project(h)
