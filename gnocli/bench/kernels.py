"""The time of each kernel of `ops`, and its roofline bound."""

# N nodes, E edges, C channels, H kernel features, d edge features

from functools import partial

import torch

from gnocli.bench.measure import Roofline, time_jobs
from gnocli.bench.results import Row
from gnocli.bench.sizes import LayerSize
from gnocli.graphs import Graph
from gnocli.ops.backends import get_backend

CP_RANK = 8


def count_integral_cost(size: LayerSize, edge_count: int) -> tuple[float, float]:
    """Return the FLOPs and the bytes (each operand moved once) of the kernel integral's forward pass.

    The backward pass takes twice the FLOPs.
    """
    n = size.node_count
    c = size.channels
    h = size.kernel_features + 1
    d = size.dimension
    flop_count = 2 * h * (edge_count * (d + c) + n * c * c)
    byte_count = 4 * (edge_count * (1 + d) + 2 * n * c + h * c * c)
    return flop_count, byte_count


def time_kernels(size: LayerSize, graph: Graph, roofline: Roofline, seconds: float) -> list[Row]:
    n = size.node_count
    e = graph.num_edges
    c = size.channels
    h = size.kernel_features
    adjacency = graph.adjacency
    randn = partial(torch.randn, device=graph.senders.device)
    phi = randn(e, h)
    x = randn(n, c)
    sums = randn(n, h, c)
    edge_weights = randn(e, 1)
    cp_features = randn(n, CP_RANK * c)
    hidden = randn(size.dimension + 1, h)
    hidden[-1] = 0  # no unit can be folded, so the kernels do all the counted arithmetic
    operands = (graph, x, hidden, randn(h + 1, c, c))
    ops = get_backend(x)
    flop_count, byte_count = count_integral_cost(size, e)
    sparse_cost = (2 * e * h * c, 4 * e + phi.nbytes + x.nbytes + sums.nbytes)
    kernels = {  # name: (job, (FLOPs, bytes))
        "integrate": (partial(ops.compute_integral, *operands), (flop_count, byte_count)),
        "integrate_backward": (
            partial(ops.compute_integral_gradients, *operands, x),
            (2 * flop_count, byte_count + x.nbytes),
        ),
        "aggregate_messages": (partial(ops.aggregate_messages, adjacency, phi, x), sparse_cost),
        "aggregate_transposed": (partial(ops.aggregate_transposed, adjacency, phi, sums), sparse_cost),
        "compute_edge_products": (partial(ops.compute_edge_products, adjacency, x, sums), sparse_cost),
        f"aggregate_messages, H = 1, {CP_RANK * c} channels": (
            partial(ops.aggregate_messages, adjacency, edge_weights, cp_features),
            (2 * e * CP_RANK * c, 8 * e + 2 * cp_features.nbytes),
        ),
    }
    timings = time_jobs({name: job for name, (job, _) in kernels.items()}, x.device, seconds)
    return [
        {
            "kernel": name,
            **timings[name].to_cells(),
            "roofline ms": 1e3 * roofline.compute_lower_bound(*cost),
            "fraction of roofline": roofline.compute_lower_bound(*cost) / timings[name].seconds,
        }
        for name, (_, cost) in kernels.items()
    ]
