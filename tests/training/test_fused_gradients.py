from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnocli.data.batch import EncodedCase, MeshTensors
from gnocli.graphs import Graph, radius_graph
from gnocli.models.ensemble import Ensemble
from gnocli.models.output_transform import SinhTransform
from gnocli.runtime import threads
from gnocli.training.batches import BatchSampler
from gnocli.training.fused_gradients import FusedGradients
from gnocli.training.loss import compute_relative_errors
from gnocli.training.optimiser import Soap
from gnocli.training.pools import CasePool, PooledCases
from gnocli.training.step import TrainingStep
from tests.models.batches import assert_all_close, create_network


@pytest.fixture(autouse=True, scope="module")
def split_small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_GRAIN_SIZE", 1)
        yield


def create_case(node_count, is_sample=False, dtype=torch.float32):
    """A sample has weighted targets, two quantities, and tensors that are columns of one matrix."""
    rows = torch.rand(node_count, 14, generator=torch.Generator().manual_seed(node_count))
    graph = radius_graph(rows[:, :2].contiguous(), 0.3)
    graph = Graph(graph.adjacency, graph.edge_features.to(dtype), torch.ones(graph.num_edges, dtype=dtype))
    columns = rows.to(dtype).split([2, 2, 1, 1, 2, 2, 4], 1)
    points, inputs, geometry, weights, targets, target_weights, quantity_weights = columns
    mesh = MeshTensors(np.arange(node_count), points, geometry, weights[:, 0] / node_count + 1e-3, graph)
    case = EncodedCase(mesh, inputs, targets, torch.tensor([[0.5, 0, 1], [0, 2, 1]], dtype=dtype))
    if is_sample:
        return replace(
            case, target_weights=target_weights, quantity_weights=quantity_weights.unflatten(1, (2, 2)) / 50
        )
    return replace(case, inputs=inputs.T.contiguous().T, targets=targets.contiguous())


@settings(max_examples=20)
@given(
    st.lists(st.integers(1, 150), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([[], [(1, 0.3, 2.0, 0.5)], [(0, -1.0, 0.5, 3.0), (1, 0.0, 1.0, 0.1)]]),
    st.sampled_from([{}, {"local_layers": 0, "modes": 0, "width": 17}]),
    st.sampled_from([1, 2, 5]),
)
def test_the_program_matches_float64_autograd(node_counts, is_sample, sinh_columns, overrides, thread_count):
    network = create_network("local-global", **overrides)
    network = SinhTransform(network, sinh_columns) if sinh_columns else network
    reference = deepcopy(network).double()
    cases = [create_case(count, is_sample, torch.float64) for count in node_counts]
    loss = compute_relative_errors(reference, cases).mean(1).sum()
    expected = [*torch.autograd.grad(loss, list(reference.parameters())), loss]
    fused = FusedGradients.from_network(network, list(network.parameters()))
    cases = [create_case(count, is_sample) for count in node_counts]
    with threads.use_thread_count(thread_count):
        first_sums = fused.compute_partial_sums(cases).clone()
        for workspace in fused._workspaces.values():
            workspace._memory.fill_(torch.nan)
        assert torch.equal(fused.compute_partial_sums(cases), first_sums)
    actual = first_sums.sum(0).split([tensor.numel() for tensor in expected])
    assert len(first_sums) == thread_count
    assert_all_close(actual, [tensor.flatten() for tensor in expected])


@pytest.mark.parametrize("quantity_count, thread_count", [(0, 1), (3, 3)])
def test_the_program_draws_the_same_samples_as_python(quantity_count, thread_count):
    generator = np.random.default_rng(0)

    def create_pool(sender_count, wall_count):
        sizes = {"volume": 200, "wall": wall_count}
        queries = {
            part: generator.random((size, 9 + 2 * quantity_count), np.float32) for part, size in sizes.items()
        }
        senders = generator.random((sender_count, 5), np.float32)
        return CasePool("", senders, generator.random(sender_count), queries, np.eye(2, dtype=np.float32))

    shape = SimpleNamespace(frame=SimpleNamespace(axes=(0, 1)), feature_scaler=SimpleNamespace(mean=[0]))
    pools = [create_pool(500, 90), create_pool(20, 7), create_pool(61, 30)]
    pooled = PooledCases(pools, SimpleNamespace(shape=shape), False, 55, {"volume": 130, "wall": 30})
    network = create_network("local-global", local_layers=0, modes=0)
    fused = FusedGradients.from_network(network, list(network.parameters()))
    with threads.use_thread_count(thread_count):
        for batch in BatchSampler(pools, 2, 0, pooled).iterate_epoch():
            actual = fused.compute_sampled_sums(batch, pooled)
            assert torch.equal(actual, fused.compute_partial_sums(batch))


def test_the_weights_do_not_depend_on_the_threads_that_take_the_tasks(monkeypatch):
    cases = [create_case(count) for count in (70, 31, 120)]

    def train_weights():
        network = create_network("local-global")
        step = TrainingStep(network, Soap(network.parameters()))
        with threads.use_thread_count(4):
            for _ in range(5):
                step.train_batch(cases, 0.01)
        return step.optimiser.weights

    expected = train_weights()
    monkeypatch.setattr(threads, "_gomp_parallel", None)  # as where torch has another OpenMP library
    assert torch.equal(train_weights(), expected)
    monkeypatch.setattr(threads, "run_concurrently", lambda jobs: [jobs[0]()])  # only one worker starts
    assert torch.equal(train_weights(), expected)


def test_any_other_network_uses_autograd():
    hooked = create_network("local-global")
    hooked.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)
    default = create_network("local-global")
    for network in (hooked, deepcopy(default).double(), Ensemble([default]), create_network("athena")):
        assert FusedGradients.from_network(network, list(network.parameters())) is None
    assert FusedGradients.from_network(default, [default.readout]) is None
