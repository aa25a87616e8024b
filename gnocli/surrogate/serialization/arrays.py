"""The arrays of a model file.

`network.I` is tensor I of the network's state_dict. Attribute names are therefore free to change, but the
order in which a network registers its parameters and persistent buffers is part of the format.
`companion.I` is an array of the auxiliary models, to which the description refers as {"": I}.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gnocli.models import Network
from gnocli.runtime.stored_object import StoredObject

_REFERENCE_KEY = ""  # no field has an empty name
_WEIGHTS_MISMATCH = "its settings do not fit its weights"


class _AllocationLimit(TorchFunctionMode):
    """Rejects a network much larger than its file's `stored_size` numbers, before its memory is allocated."""

    def __init__(self, stored_size: int) -> None:
        super().__init__()
        self._remaining_size = 4 * stored_size + 100_000  # an initialiser may allocate temporary tensors

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn):
            # torch.randn on the meta device would import SymPy, which takes 0.3 s.
            self._remaining_size -= torch.empty(*args, **kwargs | {"device": "meta"}).numel()
            if self._remaining_size < 0:
                raise ValueError(_WEIGHTS_MISMATCH)
        return function(*args, **kwargs)


def extract_weights(network: Network) -> dict[str, np.ndarray]:
    tensors = network.state_dict().values()
    return {f"network.{index}": tensor.cpu().numpy() for index, tensor in enumerate(tensors)}


def restore_network(build: Callable[[], Network], arrays: StoredObject, stored_size: int) -> Network:
    """Return `build()` with the weights in `arrays`, in evaluation mode. The random state is unchanged."""
    with torch.random.fork_rng(devices=[]), _AllocationLimit(stored_size):
        network = build()
    state = network.state_dict()
    for index, (name, expected) in enumerate(list(state.items())):
        state[name] = torch.from_numpy(arrays.read(f"network.{index}"))
        if state[name].shape != expected.shape:
            raise ValueError(_WEIGHTS_MISMATCH)
    network.load_state_dict(state)
    return network.eval()


def extract_arrays(content: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Add the arrays in `content` to `arrays`, and return `content` with a reference for each."""
    if isinstance(content, np.ndarray):
        index = len(arrays)
        arrays[f"companion.{index}"] = content
        return {_REFERENCE_KEY: index}
    if isinstance(content, dict):
        return {key: extract_arrays(value, arrays) for key, value in content.items()}
    if isinstance(content, tuple | list):
        return [extract_arrays(item, arrays) for item in content]
    return content


def insert_arrays(content: Any, arrays: StoredObject) -> Any:
    """Return `content` with each reference replaced by its array."""
    if isinstance(content, dict):
        if content.keys() == {_REFERENCE_KEY}:
            return arrays.read(f"companion.{content[_REFERENCE_KEY]}")
        return {key: insert_arrays(value, arrays) for key, value in content.items()}
    if isinstance(content, list):
        return [insert_arrays(item, arrays) for item in content]
    return content
