"""Graph integrals: a reference implementation, CPU kernels and CUDA kernels behind one interface."""

from gnocli.ops.operators import (
    aggregate_messages,
    compute_edge_products,
    compute_kernel_integral,
    sum_neighbours,
)

__all__ = ["aggregate_messages", "compute_edge_products", "compute_kernel_integral", "sum_neighbours"]
