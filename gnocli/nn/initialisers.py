"""ATHENA's initialisers, as its documentation describes them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnocli.errors import InputError, suggest_name
from gnocli.nn.activations import Activation

# Fills its argument in place, as torch.nn.init does, or returns the values.
Initialiser = Callable[[Tensor], Tensor | None]


def _fill_uniform(block: Tensor, variance: float) -> Tensor:
    limit = math.sqrt(3 * variance)
    return block.uniform_(-limit, limit)


def _fill_normal(block: Tensor, variance: float) -> Tensor:
    return block.normal_(0, math.sqrt(variance))


INITIALISERS: dict[str, Callable[[Tensor, int, int], Tensor]] = {
    "glorot_uniform": lambda block, fan_in, fan_out: _fill_uniform(block, 2 / (fan_in + fan_out)),
    "glorot_normal": lambda block, fan_in, fan_out: _fill_normal(block, 2 / (fan_in + fan_out)),
    "he_uniform": lambda block, fan_in, _: _fill_uniform(block, 2 / fan_in),
    "he_normal": lambda block, fan_in, _: _fill_normal(block, 2 / fan_in),
    "lecun_uniform": lambda block, fan_in, _: _fill_uniform(block, 1 / fan_in),
    "lecun_normal": lambda block, fan_in, _: _fill_normal(block, 1 / fan_in),
    "gaussian": lambda block, *_: _fill_normal(block, 1),
    "normal": lambda block, *_: _fill_normal(block, 1),
    "zeros": lambda block, *_: block.zero_(),
    "ones": lambda block, *_: block.fill_(1),
    "ident": lambda block, *_: nn.init.eye_(block.view(len(block), -1)),
}


def choose_initialiser(activation: Activation) -> str:
    """Return the kernel initialiser that suits a layer's output activation."""
    functional = nn.functional
    if activation is functional.selu or isinstance(activation, nn.SELU):
        return "lecun_normal"
    relus = (torch.relu, functional.relu, functional.leaky_relu)
    if activation in relus or isinstance(activation, nn.ReLU | nn.LeakyReLU):
        return "he_normal"
    return "glorot_uniform"


def check_initialiser(initialiser: str | Initialiser) -> str | Initialiser:
    if not callable(initialiser) and initialiser not in INITIALISERS:
        raise InputError(
            f'unknown initialiser "{initialiser}"; {suggest_name(str(initialiser), INITIALISERS)}'
        )
    return initialiser


@torch.no_grad()
def initialise_block(block: Tensor, initialiser: str | Initialiser, fan_in: int, fan_out: int) -> None:
    """Fill a vector, or a matrix of shape [outputs, inputs]."""
    values = block.new_zeros(block.shape)
    if isinstance(initialiser, str):
        INITIALISERS[initialiser](values, fan_in, fan_out)
    elif (returned := initialiser(values)) is not None:
        values = torch.as_tensor(returned)
    block.copy_(values)
