"""A kernel's variables at each node, their embedding, and the multilayer perceptrons that process them."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from gnocli.errors import InputError

LOWEST_FREQUENCY = 0.25


@dataclass(frozen=True, eq=False)
class NodeVariables:
    """The kernel's variables at the N nodes of a mesh, for B cases on it."""

    position: Tensor  # [N, 1, P], embedded
    a: Tensor | None = None  # [N, B, A], the input function


class Embedding(nn.Module):
    """Sines and cosines of each coordinate, at geometrically spaced frequencies. `size=0` disables it."""

    frequencies: Tensor

    def __init__(self, coord_dim: int, size: int, max_frequency: float) -> None:
        super().__init__()
        frequency_count = size // (2 * coord_dim)
        if size and frequency_count < 1:
            raise InputError(f"embedding must be 0 or at least {2 * coord_dim} in {coord_dim}D, not {size}")
        if not 0 < max_frequency < math.inf:
            raise InputError(f"max_frequency must be a positive number, not {max_frequency}")
        self.size = 2 * coord_dim * frequency_count or coord_dim
        exponents = torch.linspace(math.log(max_frequency), math.log(LOWEST_FREQUENCY), frequency_count)
        self.register_buffer("frequencies", exponents.exp(), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """[N, d] to [N, 1, size]."""
        if not len(self.frequencies):
            return points[:, None]
        angles = (points[:, :, None] * self.frequencies).flatten(1)
        return torch.cat([angles.sin(), angles.cos()], 1)[:, None]


def build_mlp(*widths: int) -> nn.Sequential:
    """Return linear layers with GELU between them, which is smooth and so has second derivatives."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.GELU(), nn.Linear(*pair))]
    return nn.Sequential(*layers[1:])


def get_variable_widths(variables: int, position_width: int, a_width: int) -> tuple[list[int], list[int]]:
    """Return the widths of the receiver's variables (x, optionally a(x)) and the sender's (y, a(y))."""
    if variables not in (2, 3, 4):
        raise InputError(f"variables must be 2 for (x, y), 3 with a(y) or 4 with a(x) too, not {variables!r}")
    if variables > 2 and a_width < 1:
        raise InputError(
            f"a kernel of {variables} variables reads an input function, but there is none; "
            "name one in data.inputs, or use 2 variables"
        )
    widths = [position_width, a_width]
    return widths[: 1 + (variables == 4)], widths[: 1 + (variables > 2)]
