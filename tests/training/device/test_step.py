"""What a CPU can prove of the accelerator's step. With a GPU, the same tests run on it, as CUDA graphs."""

import logging
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gnocli.data.batch import collate_cases
from gnocli.errors import GnoWarning, InputError
from gnocli.training.batches import BatchSampler
from gnocli.training.device import programs
from gnocli.training.device import step as step_module
from gnocli.training.device.buckets import build_buckets
from gnocli.training.device.programs import Mode, compute_padded_loss, compute_totals
from gnocli.training.device.tables import CaseSize, choose_padded_size
from gnocli.training.distributed import SINGLE_PROCESS
from gnocli.training.loss import compute_relative_errors
from gnocli.training.optimiser import Soap
from gnocli.training.step import TrainingStep
from tests.models.batches import create_network
from tests.training.device.cases import create_cases, create_step, train_in_process, train_steps

pytestmark = pytest.mark.filterwarnings("error::gnocli.errors.GnoWarning")  # a fallback would hide a fault

CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
IS_CUDA = DEVICE.type == "cuda"
STACK = {"layers": 1, "embedding": 4}
FACTORS = STACK | {"rank": 2, "factor_width": 4}
NETWORKS = {
    "local-global": ("local-global", {"layers": 1}),
    "athena": ("athena", {}),
    "gno": ("gno", STACK | {"kernel_width": 4}),
    "cp": ("cp", FACTORS),
    "tt": ("tt", FACTORS | {"variables": 3, "weights": "sum"}),
    "tucker": ("tucker", FACTORS | {"variables": 4}),
    "infinite-radius": ("cp", FACTORS | {"infinite_radius": True, "weights": "sum"}),
    "lr-gno": ("lr-gno", FACTORS),
}


def build_network(name="local-global"):
    kind, settings = NETWORKS[name]
    return create_network(kind, **settings)


def train_eagerly(network, sampler, step_count):
    network = deepcopy(network)
    return train_steps(TrainingStep(network, Soap(network.parameters())), sampler, step_count)


def assert_same_training(actual, expected):
    """Adam's first steps amplify rounding errors, which on a GPU are those of TF32."""
    torch.testing.assert_close(actual.cpu(), expected, rtol=2e-2 if IS_CUDA else 1e-3, atol=0)


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        tensors = [value for value in tree_leaves(args) if isinstance(value, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{function} reads a host tensor"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NETWORKS)
def test_step_is_one_graph_never_recompiles_and_equals_the_eager_step(name):
    sampler = BatchSampler(create_cases((4, 5, 6, 5, 4)), 2, 0)
    network = build_network(name)
    step = create_step(network, sampler, DEVICE)
    backend = (
        "aot_eager" if name in ("local-global", "gno", "cp") else "eager"
    )  # which traces no backward pass
    step.use_modes([Mode("inductor" if IS_CUDA else backend, is_captured=IS_CUDA)])
    with torch.compiler.set_stance("fail_on_recompile"):
        losses = train_steps(step, sampler, 6)
    assert_same_training(losses, train_eagerly(network, sampler, 6))


@pytest.mark.parametrize("memory_bytes", [10**9, 0], ids=["resident", "streamed"])
@pytest.mark.parametrize("sides", [(3, 4, 9, 10, 4, 3, 5), (5,)], ids=["buckets", "shared-mesh"])
@pytest.mark.parametrize("name", NETWORKS)
def test_padding_changes_neither_training_nor_validation(name, sides, memory_bytes, monkeypatch):
    monkeypatch.setattr(step_module, "get_memory_budget", lambda device: memory_bytes)
    sampler = BatchSampler(create_cases(sides, 1 if len(sides) > 1 else 4), 3, 0)
    network = build_network(name)
    step = create_step(network, sampler, DEVICE)
    expected_error = compute_relative_errors(network, sampler.cases).mean().item()
    assert step.compute_mean_error(sampler.cases) == pytest.approx(expected_error, rel=1e-4)
    assert_same_training(train_steps(step, sampler, 4), train_eagerly(network, sampler, 4))


@pytest.mark.parametrize("name", NETWORKS)
def test_step_reads_no_value_and_its_operator_count_does_not_grow_with_the_batch(name):
    """Reading a value of a meta tensor raises an error."""
    network = build_network(name).to("meta")
    optimiser = Soap(network.parameters())
    [bucket] = build_buckets(BatchSampler(create_cases((4, 5)), 2, 0), torch.device("meta"), 10**9)
    counts = []
    for case_count in (2, 16):
        selection = torch.zeros(case_count, 2, dtype=torch.int64, device="meta")
        with OperatorCounter() as counter:
            loss = compute_padded_loss(network, bucket.table, selection, False)
            totals = compute_totals(loss, optimiser.parameters)
            optimiser.update_weights(totals[:-1], totals.new_zeros(()))
        counts.append(counter.count)
    assert counts[0] == counts[1] > 100


@given(st.lists(st.tuples(st.integers(1, 10**5), st.integers(0, 500)), min_size=1, max_size=6))
def test_padded_size_has_nodes_for_the_padding_edges(nodes_and_degrees):
    sizes = [CaseSize(node_count, node_count * degree) for node_count, degree in nodes_and_degrees]
    padded = choose_padded_size(sizes)
    assert padded.node_count % 16 == 0
    for size in sizes:
        assert 0 <= padded.edge_count - size.edge_count <= 1000 * (padded.node_count - size.node_count)


def test_a_bucket_may_have_only_cases_of_the_refit():
    sampler = BatchSampler(create_cases((3, 4, 10)), 2, 0, refit_count=1)
    network = build_network()
    assert_same_training(
        train_steps(create_step(network, sampler, DEVICE), sampler, 2), train_eagerly(network, sampler, 2)
    )


def test_a_failed_compilation_falls_back_to_the_eager_step():
    def fail_compilation(graph, inputs):
        raise RuntimeError("Failed to find C compiler")

    sampler = BatchSampler(create_cases((4, 5)), 2, 0)
    network = build_network("athena")
    step = create_step(network, sampler, DEVICE)
    with pytest.warns(GnoWarning, match="(?s)compiled.*C compiler.*slower"):
        step.use_modes([Mode(fail_compilation), Mode()])
    assert step.mode == Mode()
    assert_same_training(train_steps(step, sampler, 3), train_eagerly(network, sampler, 3))


def test_a_wrong_gradient_behind_an_untrained_readout_is_detected(monkeypatch):
    def reverse_edge_offsets(network, table, selection, is_mixed):
        def call_network(batch):
            graph = batch.padded_graph
            return network(replace(batch, padded_graph=replace(graph, edge_features=-graph.edge_features)))

        return compute_padded_loss(call_network, table, selection, is_mixed)

    monkeypatch.setattr(programs, "compute_padded_loss", reverse_edge_offsets)
    sampler = BatchSampler(create_cases((4, 5)), 2, 0)
    network = build_network()
    network.readout.detach().zero_()
    with pytest.warns(GnoWarning, match="gradient differs from the eager one"):
        step = create_step(network, sampler, DEVICE)
    assert step.mode is None
    assert_same_training(train_steps(step, sampler, 3), train_eagerly(network, sampler, 3))


def test_a_wrong_update_is_detected(monkeypatch):
    def ignore_step_size(function, mode):
        if function is compute_padded_loss:
            return function
        return lambda optimiser, gradient, step_size: function(optimiser, gradient, 0.0)

    monkeypatch.setattr(programs, "_compile_function", ignore_step_size)
    with pytest.warns(GnoWarning, match="update differs from the eager one"):
        create_step(build_network(), BatchSampler(create_cases((4, 5)), 2, 0), DEVICE)


@pytest.mark.parametrize("takes_padding", [True, False])
def test_out_of_memory_halves_the_batch_and_accumulates(takes_padding, caplog):
    def limit_cases(limit, network, arguments):
        if arguments[0].num_cases > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")

    sampler = BatchSampler(create_cases((4, 5) * 4), 8, 0)
    network = build_network()
    expected = train_eagerly(network, sampler, 3)
    network.takes_padding = takes_padding
    network.register_forward_pre_hook(partial(limit_cases, 3))
    with caplog.at_level(logging.INFO, "gnocli"):
        assert_same_training(train_steps(create_step(network, sampler, DEVICE), sampler, 3), expected)
    assert "now takes 2 of" in caplog.text
    network.register_forward_pre_hook(partial(limit_cases, 0))
    with pytest.raises(InputError, match="too little free memory for one case"):
        train_steps(create_step(network, sampler, DEVICE), sampler, 1)


def test_bfloat16_is_left_once_it_changes_the_validation_error():
    cases = create_cases((4, 5))
    network = build_network("athena")
    modes = [Mode(is_mixed=True), Mode()]
    step = create_step(network, BatchSampler(cases, 2, 0), DEVICE)
    step.use_modes(modes)
    assert step.mode.is_mixed
    with torch.no_grad():
        fitted = [
            replace(case, targets=network(collate_cases([case])) + 1e-4 * case.targets) for case in cases
        ]
    step = create_step(network, BatchSampler(fitted, 2, 0), DEVICE)
    step.use_modes(modes)
    assert step.mode == Mode()


def test_only_a_budget_that_repays_it_is_compiled(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    first_modes = [
        str(step_module.list_modes(torch.device("cuda"), seconds)[0]) for seconds in (30, 300, 3000)
    ]
    assert first_modes == ["eager, CUDA graph", "compiled, CUDA graph", "compiled, bfloat16, CUDA graph"]
    assert step_module.list_modes(torch.device("mps"), 3000) == [Mode()]


def test_two_processes_equal_one(tmp_path):
    command = [sys.executable, "-m", "tests.training.device.cases", str(tmp_path)]
    with subprocess.Popen([*command, "1"]) as other:
        subprocess.run([*command, "0"], check=True, timeout=200)
    assert other.returncode == 0
    expected = train_in_process(SINGLE_PROCESS)
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, rtol=1e-3)
