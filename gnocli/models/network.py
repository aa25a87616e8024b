"""The interface between a network and the code that trains it or predicts with it."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from gnocli.graphs import Batch
from gnocli.recipe.kinds import ModelSettings


@dataclass(frozen=True)
class Widths:
    """The column counts of a batch's tensors and of the prediction."""

    points: int
    inputs: int
    geometry: int
    outputs: int
    # The reciprocal lattice of the meshes' box: Fourier wavevectors are integer combinations of its rows.
    lattice: tuple[tuple[float, ...], ...] = ()


class Network(nn.Module):
    """The base of every model kind, constructed as `Kind(settings, widths)`.

    Its `state_dict` must contain no complex tensor.
    """

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings  # the keys of the recipe's `model` section
    reads_graph = True  # if false, `batch.graphs` is empty
    takes_tiles = False  # whether `forward` accepts a batch that has `tiles`
    takes_padding = False  # whether it accepts a padded batch, and then traces without reading a value

    def forward(self, batch: Batch) -> Tensor:
        """Return the scaled outputs, [N, widths.outputs], for the N nodes of `batch`."""
        raise NotImplementedError

    def check_points(self, points: Tensor) -> None:
        """Raise InputError if the points, [N, d], are unsupported. The caller adds the file's name."""
