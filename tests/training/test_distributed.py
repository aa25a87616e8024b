import os
import socket
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import psutil
import pytest
import torch

from gnocli import InputError, Surrogate, train
from gnocli.training.distributed import DistributedContext, _spawn_processes
from tests.studies import build_square, write_study

SMALL_OVERRIDES = ["model.width=16", "model.layers=2", "training.report=false"]


def write_mixed_size_study(directory):
    return write_study(directory, lambda seed: build_square(5 + seed % 4, seed), 10, inputs=["a"])


def test_shards_are_balanced_by_node_count_and_cover_the_batch():
    batch = [SimpleNamespace(inputs=range(node_count)) for node_count in (10, 90, 30, 20, 40)]
    shard_node_counts = [
        [len(case.inputs) for case in DistributedContext(rank, 2).select_shard(batch)] for rank in range(2)
    ]
    assert shard_node_counts == [[90, 10], [40, 30, 20]]


def test_spawned_processes_use_only_loopback_and_the_environment_is_restored(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth0")
    monkeypatch.setenv("NCCL_COMM_ID", "127.0.0.1:1")
    start_process = MagicMock()
    monkeypatch.setattr(subprocess, "Popen", start_process)
    interface = socket.if_indextoname(1)
    expected = {
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": f"={interface}",
        "NCCL_COMM_ID": None,
        "NCCL_NET": "Socket",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
    }
    initial_environment = dict(os.environ)
    with _spawn_processes(2, "cpu", []):
        for environment in (os.environ, start_process.call_args.kwargs["env"]):
            assert {name: environment.get(name) for name in expected} == expected
    assert os.environ == initial_environment


def test_several_processes_on_mps_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(InputError, match="mps is one GPU"):
        train(write_study(tmp_path), device="mps", devices=2)


def test_two_processes_under_torchrun_match_a_single_process(tmp_path, senders_override):
    """The last batch of an epoch has one case, so one rank has an empty shard."""
    recipe = write_mixed_size_study(tmp_path)
    overrides = [*SMALL_OVERRIDES, senders_override, "training.epochs=2", "training.batch_size=4"]
    single_process = train(recipe, overrides, out=tmp_path / "single_process")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = (
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )
    command = [
        sys.executable,
        "-m",
        *launcher,
        "-m",
        "gnocli",
        "train",
        recipe,
        *overrides,
        "--device",
        "cpu",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("wrote runs") == 1
    (run_directory,) = (tmp_path / "runs").glob("[!.]*")
    expected, actual = (
        torch.tensor(model.predict(build_square(9))["p"])
        for model in (single_process, Surrogate.load(run_directory))
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.002 * expected.std())


def test_a_time_budget_terminates_every_process(tmp_path, monkeypatch):
    """The rendezvous file is in the temporary directory, whose name a file:// URL would have to quote."""
    (tmp_path / "mein Büro #1").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "mein Büro #1"))
    train(
        write_mixed_size_study(tmp_path),
        [*SMALL_OVERRIDES, "training.minutes=0.01"],
        out=tmp_path / "run",
        device="cpu",
        devices=2,
    )
    assert '"devices": 2' in (tmp_path / "run/metrics.json").read_text()
    assert not [child for child in psutil.Process().children() if "gnocli" in child.cmdline()]


@pytest.mark.parametrize("killed_rank", [1, 0])
def test_killing_one_rank_terminates_the_other(tmp_path, killed_rank):
    overrides = (
        *SMALL_OVERRIDES,
        "training.minutes=5",
        "training.checkpoint_seconds=0",
        "--devices",
        "2",
        "--device",
        "cpu",
    )
    command = [
        sys.executable,
        "-m",
        "gnocli",
        "train",
        write_mixed_size_study(tmp_path),
        *overrides,
        "--out",
        tmp_path / "run",
    ]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as rank_zero:
        while not (tmp_path / "run/checkpoint.safetensors").exists():
            assert not psutil.wait_procs([rank_zero], 0.05)[0]
        (rank_one,) = rank_zero.children()
        (rank_one if killed_rank == 1 else rank_zero).kill()
        stderr = rank_zero.communicate(timeout=60)[1]
    if killed_rank == 1:
        assert rank_zero.returncode == 1
        assert "another process of this run has ended" in stderr and "Traceback" not in stderr
    else:
        for _ in range(600):  # an orphan stays a zombie where nothing reaps it
            if psutil.wait_procs([rank_one], 0.1)[0] or rank_one.status() == psutil.STATUS_ZOMBIE:
                return
        pytest.fail("rank 1 is still running 60 s after rank 0 was killed")
