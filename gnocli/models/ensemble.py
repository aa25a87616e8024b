"""The mean of several networks that were trained on the same cases, whose errors partly cancel."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gnocli.graphs import Batch
from gnocli.models.network import Network


class Ensemble(Network):
    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.reads_graph = members[0].reads_graph
        self.takes_tiles = members[0].takes_tiles
        self.takes_padding = members[0].takes_padding

    def forward(self, batch: Batch) -> Tensor:
        first, *others = self.members
        return sum((member(batch) for member in others), first(batch)) / len(self.members)


def create_ensemble(members: Sequence[Network]) -> Network:
    """Return the ensemble of `members`, or the member itself if there is only one."""
    return Ensemble(members) if len(members) > 1 else members[0]


def count_members(network: Network) -> int:
    return len(network.members) if isinstance(network, Ensemble) else 1
