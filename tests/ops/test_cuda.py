"""The Triton kernels: on a GPU where there is one, in Triton's interpreter, and compiled for an H100."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from gnocli.graphs import Graph, radius_graph
from gnocli.ops import backends, reference

triton = pytest.importorskip("triton")

from gnocli.ops.cuda import integrals as cuda  # noqa: E402

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
requires_gpu = pytest.mark.skipif(IS_INTERPRETED or not torch.cuda.is_available(), reason="needs a GPU")
requires_gpu_or_interpreter = pytest.mark.skipif(
    not (IS_INTERPRETED or torch.cuda.is_available()), reason="run by test_interpreter_run_passes"
)
DEGREES = {"ragged": [0, 1, 16, 17, 0, 50, 3], "no edges": [0, 0], "no nodes": []}
TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Triton's interpreter has no bfloat16 arithmetic.
HALF_DTYPES = [torch.float16] if IS_INTERPRETED else [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """An element that a kernel fails to write stays NaN."""
    torch.manual_seed(0)
    new_empty = torch.Tensor.new_empty

    def allocate_nan(*arguments, **options):
        tensor = new_empty(*arguments, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate_nan)


def make_random_graph(degrees, edge_feature_count=2, is_weighted=True, sender_count=5):
    """Return a graph whose receivers have these degrees, and whose last sender has no edges."""
    receivers = torch.repeat_interleave(torch.tensor(degrees, dtype=torch.long))
    edge_count = len(receivers)
    weights = torch.rand(edge_count) if is_weighted else None
    senders = torch.randint(sender_count - 1, (edge_count,))
    return Graph.from_edges(
        senders,
        receivers,
        len(degrees),
        make_strided_tensor(edge_count, edge_feature_count),
        weights,
        sender_count,
    )


def make_strided_tensor(*shape):
    return torch.randn(*shape, 2)[..., 0]


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual.cpu().double() - expected).norm() <= tolerance * expected.norm()


def check_partial_derivatives(graph, feature_count, channel_count, dtype=torch.float32):
    phi = make_strided_tensor(graph.num_edges, feature_count).to(dtype)
    x = make_strided_tensor(graph.adjacency.num_senders, channel_count).to(dtype)
    g = make_strided_tensor(graph.num_nodes, feature_count, channel_count).to(dtype)
    for function, reference_function, operands in (
        (cuda.aggregate_messages, reference.aggregate_messages, (phi, x)),
        (cuda.aggregate_transposed, reference.aggregate_transposed, (phi, g)),
        (cuda.compute_edge_products, reference.compute_edge_products, (x, g)),
    ):
        actual = function(graph.to(DEVICE).adjacency, *(tensor.to(DEVICE) for tensor in operands))
        expected = reference_function(graph.adjacency, *(tensor.double() for tensor in operands))
        assert actual.dtype == dtype
        assert_close(actual, expected, TOLERANCES[dtype])


def check_integral(graph, feature_count, channel_count, output_count, dtype=torch.float32):
    """Compare with explicit edge matrices. Inputs of relu are multiples of 1/64, so their signs are exact."""
    graph = replace(graph, edge_features=(8 * graph.edge_features).round() / 8)
    x = make_strided_tensor(graph.adjacency.num_senders, channel_count).to(dtype)
    grad = make_strided_tensor(graph.num_nodes, output_count)
    hidden = (8 * make_strided_tensor(graph.edge_features.shape[1] + 1, feature_count)).round() / 8
    mixing = make_strided_tensor(feature_count + 1, channel_count, output_count)
    operands = [graph.to(DEVICE), *(tensor.to(DEVICE) for tensor in (x, hidden, mixing))]
    actual = [
        cuda.compute_integral(*operands),
        *cuda.compute_integral_gradients(*operands, grad.to(DEVICE, dtype)),
    ]
    assert [tensor.dtype for tensor in actual] == [dtype, dtype, torch.float32, torch.float32]

    leaves = [tensor.double().requires_grad_() for tensor in (x, hidden, mixing)]
    x, hidden, mixing = leaves
    phi = reference.compute_edge_basis(graph.edge_features.double(), None, hidden)
    messages = torch.einsum("ec,eco->eo", x[graph.senders], torch.tensordot(phi, mixing[:-1], 1) + mixing[-1])
    if graph.weights is not None:
        messages = messages * graph.weights[:, None]
    out = x.new_zeros(grad.shape).index_add(0, graph.receivers.long(), messages)
    for result, expected in zip(actual, [out, *torch.autograd.grad(out, leaves, grad.double())], strict=True):
        assert_close(result, expected, TOLERANCES[dtype])


@requires_gpu_or_interpreter
@pytest.mark.parametrize("degrees", DEGREES.values(), ids=DEGREES)
@pytest.mark.parametrize(("feature_count", "channel_count"), [(1, 1), (1, 300), (4, 20), (33, 70), (5, 1)])
def test_kernels_match_the_reference_sparse_operators(degrees, feature_count, channel_count):
    check_partial_derivatives(make_random_graph(degrees), feature_count, channel_count)


@requires_gpu_or_interpreter
@pytest.mark.parametrize("degrees", DEGREES.values(), ids=DEGREES)
@pytest.mark.parametrize(
    ("edge_feature_count", "is_weighted", "widths"),
    [(2, True, (32, 32, 32)), (3, False, (33, 50, 37)), (1, True, (1, 1, 1)), (16, True, (4, 3, 20))],
)
def test_kernels_match_the_reference_integral_and_gradients(degrees, edge_feature_count, is_weighted, widths):
    check_integral(make_random_graph(degrees, edge_feature_count, is_weighted), *widths)


@requires_gpu_or_interpreter
def test_kernels_process_nodes_in_chunks(monkeypatch):
    monkeypatch.setattr(cuda, "MAX_CHUNK_VALUES", 2 * 5 * 3)
    check_integral(make_random_graph(DEGREES["ragged"]), 4, 3, 3)


@requires_gpu_or_interpreter
@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
def test_kernels_support_half_precision(dtype):
    graph = make_random_graph(DEGREES["ragged"])
    check_partial_derivatives(graph, 1, 20, dtype)
    check_partial_derivatives(graph, 4, 20, dtype)
    check_integral(graph, 4, 20, 8, dtype)


@requires_gpu_or_interpreter
@pytest.mark.parametrize("dtype", [torch.float32, *HALF_DTYPES], ids=str)
def test_kernels_pass_their_test_at_first_use(dtype):
    assert backends._select_cuda_backend(torch.device(DEVICE), dtype) is cuda


@pytest.mark.skipif(IS_INTERPRETED, reason="already in the interpreter")
def test_interpreter_run_passes():
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a subprocess."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "test_kernels", __file__]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


@pytest.mark.skipif(IS_INTERPRETED, reason="the interpreter compiles nothing")
@pytest.mark.parametrize(
    ("feature_count", "channel_count", "dtype"),
    [(32, 32, torch.float32), (1, 300, torch.float32), (4, 1, torch.bfloat16)],
)
def test_every_launch_compiles_for_sm_90(monkeypatch, feature_count, channel_count, dtype):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    programs = []

    def compile_kernel(kernel, *arguments, grid, warmup, **constants):
        options = {name: constants.pop(name) for name in cuda.LAUNCH_OPTIONS}
        arguments_by_name = dict(zip(kernel.arg_names, arguments, strict=False))
        # As in a real launch, None and the integer 1 become constants.
        constants |= {
            name: value
            for name, value in arguments_by_name.items()
            if not torch.is_tensor(value) and value in (None, 1)
        }
        types = {
            name: "constexpr" if name in constants else mangle_type(arguments_by_name[name])
            for name in kernel.arg_names
        }
        compiled = triton.compile(ASTSource(kernel, types, constants), GPUTarget("cuda", 90, 32), options)
        programs.append((kernel.__name__, compiled.asm["ptx"]))

    monkeypatch.setattr(JITFunction, "run", compile_kernel)
    graph = make_random_graph(DEGREES["ragged"], is_weighted=feature_count > 1)
    phi = torch.ones(graph.num_edges, feature_count, dtype=dtype)
    x = torch.ones(5, channel_count, dtype=dtype)
    g = cuda.aggregate_messages(graph.adjacency, phi, x)
    cuda.aggregate_transposed(graph.adjacency, phi, g)
    cuda.compute_edge_products(graph.adjacency, x, g)
    operands = (
        graph,
        x,
        torch.ones(3, feature_count),
        torch.ones(feature_count + 1, channel_count, channel_count),
    )
    cuda.compute_integral_gradients(*operands, cuda.compute_integral(*operands))

    assert len(programs) >= 5
    for name, ptx in programs:
        assert "atom." not in ptx
        assert "mma." in ptx or name not in ("aggregate_messages", "aggregate_edge_basis")


@requires_gpu
def test_large_graph_results_are_bitwise_reproducible():
    graph = make_random_graph(torch.randint(60, (1500,)).tolist(), sender_count=1500)
    check_partial_derivatives(graph, 8, 50)
    check_integral(graph, 32, 20, 20)
    x, hidden, mixing = (torch.randn(shape, device="cuda") for shape in [(1500, 32), (3, 32), (33, 32, 32)])
    first, second = (
        cuda.compute_integral_gradients(graph.to("cuda"), x, hidden, mixing, x) for _ in range(2)
    )
    assert all(map(torch.equal, first, second))


@requires_gpu
def test_offsets_beyond_the_int32_range():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of GPU memory")
    nodes = torch.arange(2**21 + 5, device="cuda")
    adjacency = Graph.from_edges(nodes, nodes, len(nodes)).adjacency
    phi, x = torch.randn(2, len(nodes), 32, device="cuda")
    sums = cuda.aggregate_messages(adjacency, phi, x)
    assert_close(sums[-1], torch.outer(phi[-1], x[-1]).cpu().double(), 1e-5)
    assert_close(
        cuda.compute_edge_products(adjacency, x, sums)[-1],
        (phi[-1] * x[-1].square().sum()).cpu().double(),
        1e-5,
    )


@requires_gpu
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", ["gno", "cp", "tt", "tucker"])
def test_layers_and_their_derivatives_match_the_cpu(kind, order):
    from gnocli.nn import FTDLayer, GNOLayer

    points = torch.rand(300, 2)
    h = torch.randn(300, 20)
    graph = radius_graph(points, 0.15)
    if kind == "gno":
        layer = GNOLayer(num_outputs=12, coord_dim=2, kernel_hidden=8, num_inputs=20, activation="tanh")
    else:
        layer = FTDLayer(channels=20, coord_dim=2, format=kind, rank=4)

    def compute_derivatives(device):
        device_layer = copy.deepcopy(layer).to(device)
        x = h.to(device, copy=True).requires_grad_()
        out = device_layer(x, graph.to(device), *[points.to(device)] * (kind != "gno"))
        if order == 2:
            (out,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        gradients = torch.autograd.grad(
            out.square().sum(), [x, *device_layer.parameters()], materialize_grads=True
        )
        return [out, *gradients]

    for actual, expected in zip(compute_derivatives("cuda"), compute_derivatives("cpu"), strict=True):
        assert_close(actual, expected.double(), 1e-3)
