"""An output mapping for fields that span several orders of magnitude."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnocli.graphs import Batch
from gnocli.models.network import Network

SinhColumn = tuple[int, float, float, float]  # an output's column index, median, unit and limit


class SinhTransform(Network):
    """Returns median + unit sinh(z) for the inner network's output z, so each decade has an equal range of z.

    Beyond |z| = limit, which the training cases reach, it continues linearly so that it cannot overflow.
    """

    def __init__(self, inner: Network, sinh_columns: Sequence[SinhColumn]) -> None:
        super().__init__()
        self.inner = inner
        self.reads_graph = inner.reads_graph
        self.takes_tiles = inner.takes_tiles
        self.takes_padding = inner.takes_padding
        table = torch.tensor(sinh_columns).T
        self.columns = nn.Buffer(table[0].long(), persistent=False)
        self.coefficients = nn.Buffer(table[1:].contiguous(), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        outputs = self.inner(batch)
        median, unit, limit = self.coefficients
        z = outputs.index_select(1, self.columns)
        clamped = z.clamp(-limit, limit)
        # The slope is constant wherever z - clamped is not 0, so detaching it changes no derivative.
        slope = unit * clamped.detach().cosh()
        values = torch.addcmul(torch.addcmul(median, unit, clamped.sinh()), slope, z - clamped)
        return outputs.index_copy(1, self.columns, values)

    def check_points(self, points: Tensor) -> None:
        self.inner.check_points(points)


def add_sinh_transform(network: Network, sinh_columns: Sequence[SinhColumn]) -> Network:
    """Wrap `network` in a `SinhTransform`, unless `sinh_columns` is empty."""
    return SinhTransform(network, sinh_columns) if sinh_columns else network
