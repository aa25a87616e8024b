"""Validation of a layer's arguments. It must precede the kernels, which do not check bounds."""

from numbers import Integral

from torch import Tensor

from gnocli.errors import InputError
from gnocli.graphs import Graph


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise InputError(f"{name} must be an integer of at least 1, not {size!r}")


def check_type(name: str, value: object, expected: type[Tensor | Graph]) -> None:
    if not isinstance(value, expected):
        constructor = "torch.as_tensor" if expected is Tensor else "Graph.from_edges or radius_graph"
        raise InputError(
            f"{name} must be a {expected.__name__}, not {type(value).__name__}; make one with {constructor}"
        )


def check_shape(name: str, values: Tensor, *shape: int) -> None:
    check_type(name, values, Tensor)
    if values.shape != shape:
        raise InputError(f"{name} must have the shape {list(shape)}, not {list(values.shape)}")
