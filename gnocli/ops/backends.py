"""Selection of the module whose kernels evaluate the graph integrals for a tensor's device and dtype."""

from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from gnocli.errors import is_out_of_memory, warn_user
from gnocli.graphs import Adjacency, Graph
from gnocli.ops import portable

# The receivers of the test graph have no edge, a part of a tile of edges, and several tiles.
_TEST_DEGREES = (0, 3, 40)
_TEST_SENDER_COUNT = 5
_TEST_WIDTH = 20
_MIN_TOLERANCE = 5e-3  # of the relative error; the caller may have allowed TF32


class Backend(Protocol):
    """The functions of a backend module. They neither validate their arguments nor record gradients.

    `reference.py` specifies the three sparse operators, and `operators.py` the integral.
    """

    def aggregate_messages(self, adjacency: Adjacency, phi: Tensor, x: Tensor) -> Tensor: ...

    def aggregate_transposed(self, adjacency: Adjacency, phi: Tensor, g: Tensor) -> Tensor: ...

    def compute_edge_products(self, adjacency: Adjacency, x: Tensor, g: Tensor) -> Tensor: ...

    def compute_integral(self, graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor) -> Tensor: ...

    def compute_integral_gradients(
        self, graph: Graph, x: Tensor, hidden: Tensor, mixing: Tensor, grad: Tensor
    ) -> Any:
        """Return the gradients of x, hidden and mixing."""


def get_backend(tensor: Tensor) -> Backend:
    """Return the backend for the device and dtype of `tensor`, importing it on first use."""
    if tensor.is_cpu:
        return _import_backend("gnocli.ops.cpu.integrals")
    if tensor.is_cuda and tensor.dtype != torch.float64:
        return _select_cuda_backend(tensor.device, tensor.dtype)
    return portable


@cache
def _import_backend(module_name: str) -> Backend:
    return cast(Backend, import_module(module_name))


@cache
def _select_cuda_backend(device: torch.device, dtype: torch.dtype) -> Backend:
    """Return the Triton kernels if they run on `device` and pass a test; otherwise warn, once."""
    try:
        backend = _import_backend("gnocli.ops.cuda.integrals")
        _check_backend(backend, device, dtype)
    except Exception as error:  # Triton, its C compiler and the driver each raise their own types
        if is_out_of_memory(error):  # the caller may free some and try again
            raise
        cause = str(error).strip().rpartition("\n")[2]
        warn_user(
            f"the Triton kernels cannot be used on {device} ({type(error).__name__}: {cause}), so the graph "
            "integrals run in plain torch, which is slower; they need the package triton and a C compiler"
        )
        return portable
    return backend


@torch.no_grad()
def _check_backend(backend: Backend, device: torch.device, dtype: torch.dtype) -> None:
    """Raise an ArithmeticError unless every function of `backend` agrees with float64 on the CPU."""
    tolerance = max(_MIN_TOLERANCE, 4 * torch.finfo(dtype).eps)
    with torch.autocast(device.type, enabled=False):
        results = _run_test_problem(backend, device, dtype)
    for name, expected in _run_test_problem(portable, torch.device("cpu"), torch.float64).items():
        error = float((results[name].cpu().double() - expected).norm() / expected.norm())
        if not error <= tolerance:
            raise ArithmeticError(f"{name} has a relative error of {error:.2g}")


def _run_test_problem(backend: Backend, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def draw_values(*shape: int) -> Tensor:
        """Multiples of 1/4 are exact in every dtype, so relu's argument has the same sign in each."""
        return (torch.randint(-4, 5, shape, generator=generator, device="cpu") / 4).to(device, dtype)

    edge_count = sum(_TEST_DEGREES)
    senders = torch.arange(edge_count, dtype=torch.int32, device=device) % _TEST_SENDER_COUNT
    offsets = torch.tensor([0, *_TEST_DEGREES], device=device).cumsum(0)
    adjacency = Adjacency(offsets, senders, _TEST_SENDER_COUNT)
    graph = Graph(adjacency, draw_values(edge_count, 2), draw_values(edge_count))
    phi = draw_values(edge_count, _TEST_WIDTH)
    x = draw_values(_TEST_SENDER_COUNT, _TEST_WIDTH)
    g = draw_values(graph.num_nodes, _TEST_WIDTH, _TEST_WIDTH)
    operands = graph, x, draw_values(3, _TEST_WIDTH), draw_values(_TEST_WIDTH + 1, _TEST_WIDTH, _TEST_WIDTH)
    gradients = backend.compute_integral_gradients(*operands, g[:, 0])
    return {
        "aggregate_messages": backend.aggregate_messages(adjacency, phi, x),
        "aggregate_transposed": backend.aggregate_transposed(adjacency, phi, g),
        "compute_edge_products": backend.compute_edge_products(adjacency, x, g),
        "compute_integral": backend.compute_integral(*operands),
        **dict(zip(("x_grad", "hidden_grad", "mixing_grad"), gradients, strict=True)),
    }
