"""ATHENA's activation functions, with its default constants."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gnocli.errors import InputError, suggest_name

Activation = Callable[[Tensor], Tensor]


def identity(x: Tensor) -> Tensor:
    return x


def softmax(x: Tensor) -> Tensor:
    """Normalise the features of each node."""
    return x.softmax(-1)


def gaussian(x: Tensor, sigma: float = 1.5) -> Tensor:
    return torch.exp(-0.5 * (x / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi))


def piecewise(x: Tensor, gradient: float = 0.1, limit: float = 1.0) -> Tensor:
    """Slope 1 for |x| < `limit`, and slope `gradient` elsewhere."""
    return gradient * x + (1 - gradient) * x.clamp(-limit, limit)


ACTIVATIONS: dict[str, Activation] = {
    "none": identity,
    "linear": identity,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "selu": functional.selu,
    "swish": functional.silu,
    "softmax": softmax,
    "gaussian": gaussian,
    "piecewise": piecewise,
}


def resolve_activation(activation: str | Activation) -> Activation:
    if callable(activation):
        return activation
    if activation not in ACTIVATIONS:
        raise InputError(f'unknown activation "{activation}"; {suggest_name(str(activation), ACTIVATIONS)}')
    return ACTIVATIONS[activation]
