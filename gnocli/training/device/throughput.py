"""A short measurement of an accelerator's speed, from which the network's size is chosen."""

import math
import time
from functools import cache

import torch

from gnocli.nn.residual import FeedForward

_NODE_COUNT = 2**17  # enough that the device, and not the host, limits the rate
_LAYER_COUNT = 10  # feed-forward layers that cost as much as the network of the middle size
_REPEAT_COUNT = 6


@cache
def measure_node_rate(device: torch.device) -> float:
    """Return the nodes per second of training at the middle size, as a power of two: noise rarely changes
    it.
    """
    with torch.random.fork_rng(devices=[]):
        layer = FeedForward(48, 96).to(device)
    features = torch.ones(_NODE_COUNT, 48, device=device, requires_grad=True)
    durations = []
    for _ in range(_REPEAT_COUNT):
        start_time = time.perf_counter()
        gradient, *_ = torch.autograd.grad(layer(features).sum(), [*layer.parameters(), features])
        gradient[0, 0].item()  # waits for the device
        durations.append(time.perf_counter() - start_time)
    return 2.0 ** round(math.log2(_NODE_COUNT / _LAYER_COUNT / min(durations)))
