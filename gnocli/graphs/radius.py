"""The exact radius graph, by a search in a uniform grid of bins as wide as the radius."""

# N receivers at x, M senders at y, d coordinates

import math

import numpy as np
import psutil
import torch
from torch import Tensor

from gnocli.errors import InputError
from gnocli.graphs.graph import MAX_INDEX, Adjacency, Graph
from gnocli.runtime.jit import compile_kernel, compile_subroutine
from gnocli.runtime.threads import run_row_ranges

Array = np.ndarray
_BITS_PER_AXIS = 21  # of a bin's key, for each of up to three axes
_PROBE_COUNT = 256


def radius_graph(points: Tensor, radius: float, queries: Tensor | None = None) -> Graph:
    """Connect every pair of points within `radius`, including self loops.

    Args:
        points: [M, d] the floating-point coordinates of the senders.
        radius: the largest length of an edge, in the units of `points`.
        queries: [N, d] the coordinates of the receivers; by default `points`.

    Returns:
        A graph on the device of `points`, without weights. The features [E, d] of the edge j → i are
        x_i - x_j, and are differentiable with respect to `points` and `queries`.

    Raises:
        InputError: the radius is not positive and finite, the coordinates are not finite or have another
            shape, or the graph would not fit in memory.
    """
    points = torch.as_tensor(points)
    receiver_points = points if queries is None else torch.as_tensor(queries)
    if not 0 < radius < math.inf:
        raise InputError(f"the radius must be a positive, finite length, not {radius}")
    for tensor in (points, receiver_points):
        if tensor.ndim != 2 or not tensor.numel() or tensor.shape[1] != points.shape[1]:
            raise InputError(f"points must have the shape [nodes, coordinates], not {list(tensor.shape)}")
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise InputError("points must be finite floating-point numbers")
    y, x = (tensor.detach().cpu().double().numpy() for tensor in (points, receiver_points))
    low, high = (corner.numpy() for corner in torch.from_numpy(y).aminmax(dim=0))
    width = max(radius * (1 + 1e-9), (high - low).max() / 2 ** (_BITS_PER_AXIS - 1))
    binned_y = _sort_into_bins(y, low, width)
    binned_x = binned_y if queries is None else _sort_into_bins(x, low, width)
    dtype = torch.float64 if points.dtype == torch.float64 else torch.float32
    features = torch.empty(0, x.shape[1], dtype=dtype)
    senders = torch.empty(0, dtype=torch.int32)
    offsets = torch.zeros(len(x) + 1, dtype=torch.int64)

    def run_search(receivers: tuple[Array, ...], slots: Tensor) -> None:
        row_count = len(receivers[0])
        arguments = *receivers, *binned_y, float(radius), slots, senders, features
        run_row_ranges(_search_bins, row_count, 1000 * row_count, *arguments)

    if len(x) * len(y) > 10**8:  # with a radius in the wrong units, even counting the edges takes hours
        stride = -(-len(x) // _PROBE_COUNT)
        run_search(tuple(array[::stride].copy() for array in binned_x), offsets[1:])
        _check_memory(int(offsets.sum()) * stride // 2, features, radius)
    run_search(binned_x, offsets[1:])
    edge_count = int(offsets.cumsum_(0)[-1])
    _check_memory(edge_count, features, radius)
    # NumPy requests huge pages, which makes the first write to these arrays several times faster.
    senders = torch.from_numpy(np.empty(edge_count, np.int32))
    features = torch.from_numpy(np.empty((edge_count, x.shape[1]), features.numpy().dtype))
    if edge_count:
        run_search(binned_x, offsets)
    graph = Graph(Adjacency(offsets, senders, len(y)), features).to(points.device)
    if points.requires_grad or receiver_points.requires_grad:
        return Graph(graph.adjacency, receiver_points[graph.receivers] - points[graph.senders])
    return graph


def _check_memory(edge_count: int, features: Tensor, radius: float) -> None:
    # 12 bytes of indices per edge include the transposed graph, which training adds.
    byte_count = edge_count * (12 + features.shape[1] * features.element_size())
    if edge_count > MAX_INDEX or byte_count > psutil.virtual_memory().available:
        raise InputError(
            f"a radius of {radius:g} gives at least {edge_count:,} edges ({byte_count / 1e9:,.1f} GB), more "
            "than fit in memory; check its units, or reduce it"
        )


def _sort_into_bins(points: Array, low: Array, width: float) -> tuple[Array, Array, Array]:
    """Return the sorted bin keys, the points in that order, and the permutation."""
    keys = _compute_bin_keys(np.ascontiguousarray(points), low, width)
    order = np.argsort(keys)
    return keys[order], points.take(order, axis=0), order


@compile_kernel
def _compute_bin_keys(points: Array, low: Array, width: float) -> Array:
    keys = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        for axis in range(min(points.shape[1], 3)):
            index = min(max((points[i, axis] - low[axis]) / width + 1, 1.0), 2.0**_BITS_PER_AXIS - 3)
            keys[i] |= int(index) << (_BITS_PER_AXIS * axis)
    return keys


@compile_subroutine
def _find_lower_bound(keys: Array, start: int, key: int) -> int:
    """Exponential search from `start`: a receiver's bins lie just after those of the previous receiver."""
    step = 1
    while start + step <= len(keys) and keys[start + step - 1] < key:
        start += step
        step *= 2
    while step > 1:
        step //= 2
        if start + step <= len(keys) and keys[start + step - 1] < key:
            start += step
    return start


@compile_kernel
def _search_bins(
    start: int,
    stop: int,
    x_keys: Array,
    x: Array,
    x_order: Array,
    y_keys: Array,
    y: Array,
    y_order: Array,
    radius: float,
    slots: Array,
    senders: Array,
    features: Array,
) -> None:
    """If `senders` is empty, count each receiver's edges into `slots`; else write them at those offsets."""
    d = x.shape[1]
    range_count = 3 ** (min(d, 3) - 1)  # three consecutive bins along the first axis are one range of senders
    range_starts = np.zeros(range_count, np.int64)
    range_stops = np.zeros(range_count, np.int64)
    neighbours = np.empty(len(y) + 1, np.int32)
    for i in range(start, stop):
        count = 0
        for index in range(range_count):
            if i == start or x_keys[i] != x_keys[i - 1]:
                key = x_keys[i] + ((index % 3 - 1 << _BITS_PER_AXIS) if d > 1 else 0)
                key += (index // 3 - 1 << 2 * _BITS_PER_AXIS) if d > 2 else 0
                range_starts[index] = _find_lower_bound(y_keys, range_starts[index], key - 1)
                range_stops[index] = _find_lower_bound(y_keys, range_starts[index], key + 2)
            for j in range(np.uint64(range_starts[index]), np.uint64(range_stops[index])):
                squared_distance = (x[i, 0] - y[j, 0]) ** 2
                squared_distance += (x[i, 1] - y[j, 1]) ** 2 if d > 1 else 0.0
                squared_distance += (x[i, 2] - y[j, 2]) ** 2 if d > 2 else 0.0
                for axis in range(3, d):
                    squared_distance += (x[i, axis] - y[j, axis]) ** 2
                # Overwritten unless `count` advances: a branch here would be unpredictable.
                neighbours[np.uint64(count)] = j
                count += squared_distance <= radius * radius
        if not len(senders):
            slots[x_order[i]] = count
            continue
        slot = slots[x_order[i]]
        for k in range(count):
            senders[slot + k] = y_order[neighbours[k]]
        for axis in range(d):
            for k in range(count):
                features[np.uint64(slot + k), axis] = x[i, axis] - y[np.uint64(neighbours[k]), axis]
