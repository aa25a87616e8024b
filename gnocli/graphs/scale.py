"""The radius of a mesh's graph. Choosing it needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError
from gnocli.graphs import connected_search
from gnocli.graphs.node_set import NodeSet

# By the mesh's dimension: the number of neighbours of the median node of the training meshes
TARGET_DEGREES = {1: 8, 2: 16, 3: 28}
MAX_DEGREE_FACTOR = 4.5  # a node has at most about this many times the target degree
_PROBE_COUNT = 2048


@dataclass(frozen=True)
class GraphScale:
    """The parameters that determine a mesh's graph."""

    radius: float
    # The smallest quadrature weight of a sender; None for the exact radius graph
    min_sender_weight: float | None = None


def choose_scale(node_sets: Sequence[NodeSet]) -> GraphScale:
    """Return the scale at which the median node of `node_sets` has the target degree."""
    sampled_sets = node_sets[:: -(-len(node_sets) // 32)]
    neighbourhoods = []
    for nodes in sampled_sets:
        order = nodes.compute_morton_order()
        probes = order[:: -(-len(order) * len(sampled_sets) // _PROBE_COUNT)].copy()
        neighbourhoods.append(
            connected_search.measure_neighbourhoods(
                nodes.search_arrays, nodes.weights, probes, TARGET_DEGREES[nodes.dim]
            )
        )
    non_empty = [row for row in np.concatenate(neighbourhoods) if row[0] > 0]
    if not non_empty:
        raise InputError("no two nodes are adjacent, so the mesh has no spacing; use a mesh with cells")
    radius, weight = np.median(non_empty, axis=0)
    # The factor 0.99 avoids the distance ties of a regular grid.
    return GraphScale(0.99 * float(radius), float(weight) / MAX_DEGREE_FACTOR)
