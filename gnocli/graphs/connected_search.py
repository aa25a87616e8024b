"""Neighbour searches that follow a mesh's adjacency, and so never cross a wall, a crack or a gap."""

# i is a receiver, j a sender

import numpy as np

from gnocli.runtime.jit import compile_kernel, compile_subroutine

Array = np.ndarray
NodeArrays = tuple[Array, Array, Array, Array]  # positions, periods, adjacency_offsets, adjacency
SearchArrays = tuple[Array, Array, Array, Array]  # out, visited_by, heap, keys


@compile_subroutine
def _compute_displacement(positions: Array, periods: Array, i: int, j: int) -> tuple[float, float, float]:
    """Return x_i - x_j for the nearest periodic image."""
    x = positions[i, 0] - positions[j, 0]
    y = positions[i, 1] - positions[j, 1]
    z = positions[i, 2] - positions[j, 2]
    for period in range(len(periods)):
        a = periods[period, 0]
        b = periods[period, 1]
        c = periods[period, 2]
        multiple = np.rint((x * a + y * b + z * c) / (a * a + b * b + c * c))
        x -= multiple * a
        y -= multiple * b
        z -= multiple * c
    return x, y, z


def find_receivers(
    start: int, stop: int, nodes: NodeArrays, is_sender: Array, radius: float
) -> tuple[Array, Array]:
    """Search breadth-first within `radius` of each sender from `start` to `stop`.

    Return the number of other nodes that each reaches, and those nodes concatenated.
    """
    counts = np.zeros(stop - start, np.int64)
    visited_by = np.full(len(is_sender), -1, np.int32)
    receivers = _collect_receivers(start, stop, nodes, is_sender, radius, visited_by, counts)
    return counts, receivers[: counts.sum()]


@compile_kernel
def _collect_receivers(
    start: int,
    stop: int,
    nodes: NodeArrays,
    is_sender: Array,
    radius: float,
    visited_by: Array,
    counts: Array,
) -> Array:
    positions, periods, adjacency_offsets, adjacency = nodes
    queue = np.empty(len(positions) + 1, np.int32)
    receivers = np.empty(32 * (stop - start), np.int32)
    size = 0
    for j in range(start, stop):
        if not is_sender[j]:
            continue
        visited_by[j] = j
        queue[0] = j
        head = 0
        tail = 1
        while head < tail:
            for edge in range(adjacency_offsets[queue[head]], adjacency_offsets[queue[head] + 1]):
                i = adjacency[edge]
                if visited_by[i] != j:
                    x, y, z = _compute_displacement(positions, periods, i, j)
                    visited_by[i] = j
                    queue[tail] = i
                    tail += x * x + y * y + z * z < radius * radius
            head += 1
        if size + tail > len(receivers):
            resized = np.empty(2 * (size + tail), np.int32)
            for k in range(size):
                resized[k] = receivers[k]
            receivers = resized
        for k in range(1, tail):
            receivers[size + k - 1] = queue[k]
        counts[j - start] = tail - 1
        size += tail - 1
    return receivers


@compile_subroutine
def _find_nearest_senders(
    nodes: NodeArrays, is_sender: Array, i: int, search: SearchArrays
) -> tuple[int, float]:
    """Search best-first from i until `out` is full of senders. Return their count and the search radius.

    `heap` and `keys` are a binary min-heap of nodes and their squared distances.
    """
    positions, periods, adjacency_offsets, adjacency = nodes
    out, visited_by, heap, keys = search
    visited_by[i] = i
    node = i
    heap_size = 0
    count = 0
    squared_radius = 0.0
    while count < len(out):
        for edge in range(adjacency_offsets[node], adjacency_offsets[node + 1]):
            j = adjacency[edge]
            if visited_by[j] != i:
                x, y, z = _compute_displacement(positions, periods, i, j)
                visited_by[j] = i
                key = x * x + y * y + z * z
                slot = heap_size
                heap_size += 1
                while slot and keys[(slot - 1) // 2] > key:
                    parent = (slot - 1) // 2
                    heap[slot] = heap[parent]
                    keys[slot] = keys[parent]
                    slot = parent
                heap[slot] = j
                keys[slot] = key
        if not heap_size:
            return count, 1.5 * np.sqrt(squared_radius)  # a small connected component is exhausted
        node = heap[0]
        squared_radius = max(squared_radius, keys[0])
        heap_size -= 1
        slot = 0
        while 2 * slot + 1 < heap_size:
            child = 2 * slot + 1 + (keys[2 * slot + 2] < keys[2 * slot + 1])
            if keys[heap_size] <= keys[child]:
                break
            heap[slot] = heap[child]
            keys[slot] = keys[child]
            slot = child
        heap[slot] = heap[heap_size]
        keys[slot] = keys[heap_size]
        if is_sender[node]:
            out[count] = node
            count += 1
    return count, np.sqrt(squared_radius)


def measure_neighbourhoods(nodes: NodeArrays, weights: Array, probes: Array, degree: int) -> Array:
    """Return, for each node in `probes`, the radius that has `degree` other nodes, and their mean weight."""
    out = np.zeros((len(probes), 2))
    _fill_neighbourhoods(
        nodes, np.ones(len(weights), bool), weights, probes, _create_search(nodes, degree), out
    )
    return out


def _create_search(nodes: NodeArrays, degree: int) -> SearchArrays:
    node_count = len(nodes[0])
    visited_by = np.full(node_count, -1, np.int32)
    return np.empty(degree, np.int32), visited_by, np.empty(node_count, np.int32), np.empty(node_count)


@compile_kernel
def _fill_neighbourhoods(
    nodes: NodeArrays, is_sender: Array, weights: Array, probes: Array, search: SearchArrays, out: Array
) -> None:
    neighbours = search[0]
    for row in range(len(probes)):
        count, out[row, 0] = _find_nearest_senders(nodes, is_sender, probes[row], search)
        for k in range(count):
            out[row, 1] += weights[neighbours[k]] / count


def expand_radii(
    nodes: NodeArrays, is_sender: Array, receivers: Array, min_radius: float, degree: int
) -> tuple[Array, Array, Array]:
    """Grow each receiver's radius to about `degree` senders. Return the counts, senders and radii."""
    counts = np.zeros(len(receivers), np.int64)
    radii = np.empty(len(receivers))
    senders = np.empty(degree * len(receivers), np.int32)
    search = _create_search(nodes, degree)
    size = _fill_expanded_rows(nodes, is_sender, receivers, min_radius, search, counts, senders, radii)
    return counts, senders[:size], radii


@compile_kernel
def _fill_expanded_rows(
    nodes: NodeArrays,
    is_sender: Array,
    receivers: Array,
    min_radius: float,
    search: SearchArrays,
    counts: Array,
    senders: Array,
    radii: Array,
) -> int:
    positions, periods, _, _ = nodes
    candidates = search[0]
    size = 0
    for row in range(len(receivers)):
        i = receivers[row]
        count, radius = _find_nearest_senders(nodes, is_sender, i, search)
        radii[row] = max(min_radius, 0.999 * radius)  # excludes the last sender and all that tie with it
        for k in range(count):
            x, y, z = _compute_displacement(positions, periods, i, candidates[k])
            if x * x + y * y + z * z < radii[row] * radii[row]:
                senders[size] = candidates[k]
                counts[row] += 1
                size += 1
    return size


@compile_kernel
def count_receivers(receivers: Array, degrees: Array) -> None:
    """Increment degrees[i] for each i in `receivers`."""
    for i in receivers:
        degrees[i] += 1


@compile_kernel
def scatter_senders(start: int, counts: Array, receivers: Array, cursors: Array, senders: Array) -> None:
    """Write the result of `find_receivers` to `senders` at each receiver's cursor; -1 skips a receiver."""
    edge = 0
    for row in range(len(counts)):
        for _ in range(counts[row]):
            i = receivers[edge]
            edge += 1
            if cursors[i] >= 0:
                senders[cursors[i]] = start + row
                cursors[i] += 1


@compile_kernel
def fill_edge_features(
    start: int,
    stop: int,
    coordinates: tuple[Array, Array],
    node_values: tuple[Array, Array, Array],
    offsets: Array,
    senders: Array,
    first_receiver: int,
    features: Array,
    edge_weights: Array,
) -> None:
    """Fill `features` and `edge_weights` for the rows `start` to `stop`; row 0 is `first_receiver`.

    `coordinates` are the positions and periods. `node_values` are each node's quadrature weight, its weight
    as a sender, and its radius.
    """
    positions, periods = coordinates
    weights, sender_weights, radii = node_values
    for row in range(start, stop):
        i = first_receiver + row
        radius = radii[i]
        for edge in range(offsets[row], offsets[row + 1]):
            j = senders[edge]
            x, y, z = _compute_displacement(positions, periods, i, j)
            features[edge, 0] = x / radius
            features[edge, 1] = y / radius
            features[edge, 2] = z / radius
            edge_weights[edge] = weights[i] if j == i else sender_weights[j]
