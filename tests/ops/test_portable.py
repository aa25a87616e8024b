"""The plain-torch backend, and the fallback to it from Triton kernels that fail their test."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gnocli import GnoWarning
from gnocli.graphs import Adjacency, Graph
from gnocli.ops import backends, operators, portable, reference
from gnocli.ops.derivatives import compose_integral, run_sparse_kernel

CPU = torch.device("cpu")
CUDA_MODULE = "gnocli.ops.cuda.integrals"
FUNCTION_NAMES = [name for name in vars(backends.Backend) if not name.startswith("_")]


def build_operands(degrees, is_weighted=True, dtype=torch.float64):
    torch.manual_seed(0)
    receivers = torch.repeat_interleave(torch.tensor(degrees, dtype=torch.long))
    edge_count = len(receivers)
    features = torch.randint(-8, 9, (edge_count, 2)).to(dtype) / 8
    weights = torch.rand(edge_count, dtype=dtype) if is_weighted else None
    graph = Graph.from_edges(torch.randint(4, (edge_count,)), receivers, len(degrees), features, weights, 5)
    hidden = torch.randint(-8, 9, (3, 4)).to(dtype) / 8
    return graph, torch.randn(5, 3, dtype=dtype), hidden, torch.randn(5, 3, 6, dtype=dtype)


@pytest.mark.parametrize("degrees", [[0, 1, 16, 0, 30, 3], [0, 0], []], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("max_values", [1, 70, 2**24])
def test_functions_match_the_reference(degrees, is_weighted, max_values, monkeypatch):
    monkeypatch.setattr(portable, "MAX_RANGE_VALUES", max_values)
    monkeypatch.setattr(portable, "MAX_GROUP_VALUES", max_values)
    graph, *operands = build_operands(degrees, is_weighted)
    arguments = [
        torch.randn(graph.num_edges, 4).double(),
        operands[0],
        torch.randn(len(degrees), 4, 3).double(),
    ]
    for wrt in range(3):
        others = arguments[:wrt] + arguments[wrt + 1 :]
        torch.testing.assert_close(
            *(run_sparse_kernel(module, wrt, graph.adjacency, *others) for module in (portable, reference))
        )
    leaves = [tensor.clone().requires_grad_() for tensor in operands]
    expected = compose_integral(lambda *values: run_sparse_kernel(reference, *values), graph, *leaves)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(portable.compute_integral(graph, *operands), expected)
    torch.testing.assert_close(
        portable.compute_integral_gradients(graph, *operands, grad),
        torch.autograd.grad(expected, leaves, grad),
    )


def test_autocast_does_not_change_the_results():
    operands = build_operands([3, 20], dtype=torch.float32)

    def compute_results():
        out = portable.compute_integral(*operands)
        return out, portable.compute_integral_gradients(*operands, out)

    expected = compute_results()
    with torch.autocast("cpu"):
        torch.testing.assert_close(compute_results(), expected, rtol=0, atol=0)


class AllocationRecorder(TorchDispatchMode):
    max_element_count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if torch.is_tensor(result):
            self.max_element_count = max(self.max_element_count, result.numel())
        return result


def test_a_large_integral_reads_no_value_and_allocates_bounded_tensors():
    """The meta device has no values. phi alone would have 2^28 elements, and S 2^28 too."""
    node_count = 2**18
    edge_count = 2**23
    with torch.device("meta"):
        offsets = torch.empty(node_count + 1, dtype=torch.int64)
        adjacency = Adjacency(offsets, torch.empty(edge_count, dtype=torch.int32), node_count)
        graph = Graph(adjacency, torch.empty(edge_count, 3), torch.empty(edge_count))
        shapes = [(node_count, 8), (4, 31), (32, 8, 8)]
        leaves = [torch.empty(shape, requires_grad=True) for shape in shapes]
    with AllocationRecorder() as recorder:
        gradients = torch.autograd.grad(operators.compute_kernel_integral(graph, *leaves).sum(), leaves)
    assert [gradient.shape for gradient in gradients] == shapes
    assert recorder.max_element_count <= portable.MAX_GROUP_VALUES


@pytest.fixture
def kernels(monkeypatch):
    """A mock of the Triton backend, whose functions are right until a test replaces one."""
    mock = SimpleNamespace(**{name: getattr(portable, name) for name in FUNCTION_NAMES})
    monkeypatch.setitem(sys.modules, CUDA_MODULE, mock)
    caches = backends._import_backend, backends._select_cuda_backend
    for function in caches:
        function.cache_clear()
    yield mock
    for function in caches:
        function.cache_clear()


def select_backend(dtype=torch.float32):
    return backends.get_backend(SimpleNamespace(is_cpu=False, is_cuda=True, device=CPU, dtype=dtype))


def check_fallback(message):
    with pytest.warns(GnoWarning, match=message) as warnings:
        assert [select_backend(), select_backend()] == [portable, portable]
    assert len(warnings) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_right_kernels_are_selected_without_drawing_random_numbers(kernels, dtype):
    random_state = torch.get_rng_state()
    assert select_backend(dtype) is kernels
    assert select_backend(torch.float64) is portable
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
@pytest.mark.parametrize("factor", [1.02, torch.nan])
def test_a_wrong_kernel_falls_back(kernels, name, factor):
    def compute_wrong_result(*arguments):
        result = getattr(portable, name)(*arguments)
        return factor * result if torch.is_tensor(result) else (result[0], factor * result[1], result[2])

    setattr(kernels, name, compute_wrong_result)
    check_fallback("has a relative error of (0.02|nan)")


def test_a_missing_triton_falls_back(kernels, monkeypatch):
    monkeypatch.setitem(sys.modules, CUDA_MODULE, None)
    check_fallback("ModuleNotFoundError")


def test_a_failed_compilation_falls_back_but_out_of_memory_is_raised(kernels):
    errors = [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("Failed to find C compiler")]

    def raise_error(*arguments):
        raise errors.pop(0)

    kernels.compute_integral = raise_error
    with pytest.raises(torch.OutOfMemoryError):
        select_backend()
    check_fallback("Failed to find C compiler")
