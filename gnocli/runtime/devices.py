"""Device selection, and the memory budget, tile size and batch size of a prediction."""

import math

import psutil
import torch

from gnocli.errors import InputError

MIN_TILE_SIZE = 16
_DEFAULT_CPU_BYTES = 500_000_000
_BYTES_PER_NODE = 2_500  # working memory
_EDGE_BYTES_PER_NODE = 8_000  # working memory for a node's edges on a fine mesh
_MAX_CPU_TILE_SIZE = 8192  # nodes; a larger tile would exceed the cache
_MAX_BATCH_NODES = 200_000  # enough to occupy a GPU


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device for "auto", "cpu", "cuda", "cuda:N" or "mps". Raise InputError if there is none.

    "auto" is CUDA where there is such a GPU, and otherwise the CPU.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device_type, _, index = str(name).casefold().partition(":")
    if device_type not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise InputError(f'unknown device "{name}"; use cpu, cuda, cuda:N or mps')
    if device_type == "cpu":
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count() if device_type == "cuda" else int(torch.backends.mps.is_available())
    if int(index or 0) >= gpu_count:
        raise InputError(f'no device "{name}": torch detects {gpu_count} GPUs of that type; use --device cpu')
    return torch.device(device_type, int(index or 0))


def get_widest_float(device: torch.device) -> torch.dtype:
    """Return the most precise floating-point dtype that `device` has."""
    return torch.float32 if device.type == "mps" else torch.float64


def get_free_memory(device: torch.device) -> int:
    """Return the available bytes on `device`."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def get_memory_budget(device: torch.device, gigabytes: float | None = None) -> int:
    """Return the bytes that a forward pass may use: `gigabytes`, or the default for `device`."""
    if gigabytes is None:
        if device.type == "mps":
            return torch.mps.recommended_max_memory() // 3
        return torch.cuda.mem_get_info(device)[1] // 3 if device.type == "cuda" else _DEFAULT_CPU_BYTES
    if not 0 < gigabytes < math.inf:
        raise InputError(f"a memory of {gigabytes:g} GB: give a positive number, such as 0.5")
    return int(min(gigabytes, 1e6) * 1e9)


def choose_tile_size(node_count: int, has_graph: bool, device: torch.device, memory_bytes: int) -> int:
    """Return the number of nodes per tile, or 0 if the whole mesh fits in `memory_bytes`."""
    max_node_count = _count_max_nodes(has_graph, memory_bytes)
    if node_count <= max_node_count:
        return 0
    return min(max_node_count, _MAX_CPU_TILE_SIZE) if device.type == "cpu" else max_node_count


def choose_batch_nodes(has_graph: bool, device: torch.device, memory_bytes: int) -> int:
    """Return the number of nodes up to which several cases share a forward pass; 0 means that none do."""
    return 0 if device.type == "cpu" else min(_count_max_nodes(has_graph, memory_bytes), _MAX_BATCH_NODES)


def _count_max_nodes(has_graph: bool, memory_bytes: int) -> int:
    return max(memory_bytes // (_BYTES_PER_NODE + _EDGE_BYTES_PER_NODE * has_graph), MIN_TILE_SIZE)
