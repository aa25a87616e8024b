"""Fault tolerance of training. GNO_KILLS sets the number of SIGKILLs; the long test uses 50."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from gnocli import GnoWarning, InputError, Surrogate, train
from gnocli.recipe.load import load_recipe
from gnocli.runtime.storage import load_arrays
from gnocli.training.hyperparameters import Hardware
from gnocli.training.network_stage import TrainingMonitor
from gnocli.training.run import run_training
from tests.studies import QUICK, build_square, write_study

KILL_COUNT = int(os.environ.get("GNO_KILLS", 4))
CHECKPOINT_FILE = "checkpoint.safetensors"


def start_training(recipe, run_directory, *arguments, **options):
    command = [sys.executable, "-m", "gnocli", "train", recipe, "--out", run_directory, *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def wait_for_message(process, message):
    assert any(message in line for line in process.stderr)


def read_checkpoint_step(run_directory):
    path = run_directory / CHECKPOINT_FILE
    return load_arrays(path, "checkpoint")[1]["progress"]["step"] if path.exists() else 0


def test_resuming_after_random_kills_gives_an_identical_model(tmp_path):
    """Every step is checkpointed, so many kills interrupt a write; the last ones follow the final step."""
    recipe = write_study(tmp_path, cases=11, inputs=["a"])
    rng = random.Random(0)
    run_directory = tmp_path / "resumed"
    overrides = (
        *QUICK,
        f"training.epochs={10 * KILL_COUNT}",
        "training.batch_size=4",
        "training.checkpoint_seconds=0",
    )
    checkpoint_steps = [0]
    for kill_index in range(KILL_COUNT):
        with start_training(recipe, run_directory, *overrides, "--resume") as process:
            wait_for_message(process, "cases to fit" if kill_index % 5 else "reading the cases")
            target_step = (
                min(checkpoint_steps[-1] + rng.randint(0, 80), 30 * KILL_COUNT) if kill_index % 5 else 0
            )
            while read_checkpoint_step(run_directory) < target_step and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
        checkpoint_steps.append(read_checkpoint_step(run_directory))
    assert checkpoint_steps == sorted(checkpoint_steps) and checkpoint_steps[-1] > 0
    for output_directory in (run_directory, tmp_path / "reference"):
        with start_training(recipe, output_directory, *overrides, "--resume") as process:
            assert "wrote" in process.communicate()[1]
    assert (run_directory / "model.gno").read_bytes() == (tmp_path / "reference/model.gno").read_bytes()
    assert not list(run_directory.rglob(".gno-draft*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_model_and_a_concurrent_run_is_rejected(tmp_path, signal_number):
    recipe = write_study(tmp_path)
    run_directory = tmp_path / "run"
    overrides = [*QUICK, "training.minutes=5", "training.checkpoint_seconds=0"]
    with start_training(
        recipe, run_directory, *overrides, preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL)
    ) as process:
        while not read_checkpoint_step(run_directory):
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(InputError, match="already in use by a running training"):
            train(recipe, overrides, out=run_directory, resume=True)
        process.send_signal(signal_number)
        assert "--resume" in process.communicate(timeout=60)[1]
    assert Surrogate.load(run_directory).predict(build_square())["p"].shape == (36,)


def test_a_full_disk_preserves_the_last_checkpoint_and_the_run_resumes(tmp_path, monkeypatch):
    recipe = write_study(tmp_path)
    run_directory = tmp_path / "run"
    overrides = [*QUICK, "training.steps=9", "training.checkpoint_seconds=0"]

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def simulate_full_disk(state):
        if state.step == 4:
            monkeypatch.setattr("os.fsync", raise_disk_full)

    with (
        pytest.warns(GnoWarning, match="Training continues"),
        pytest.raises(OSError, match=f"{CHECKPOINT_FILE}: cannot be written.*make room"),
    ):
        run_training(
            load_recipe(recipe, overrides), run_directory, monitor=TrainingMonitor(on_step=simulate_full_disk)
        )
    assert read_checkpoint_step(run_directory) == 3
    monkeypatch.undo()
    train(recipe, overrides, out=run_directory, resume=True)
    train(recipe, overrides, out=tmp_path / "reference")
    assert (run_directory / "model.gno").read_bytes() == (tmp_path / "reference/model.gno").read_bytes()


def test_a_read_only_directory_is_rejected_before_the_cases_are_read(gno, tmp_path, monkeypatch):
    def raise_read_only(dir):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("tempfile.TemporaryFile", raise_read_only)  # permissions would not stop root
    result = gno("train", write_study(tmp_path), "--out", "run")
    assert result.status == 1
    assert result.err.startswith("error: run: cannot be written") and "you may write to" in result.err


def test_out_of_memory_is_reported_as_an_error(gno, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "gnocli.training.step.compute_relative_errors", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    result = gno("train", write_study(tmp_path), *QUICK)
    assert result.status == 1 and "out of memory" in result.err


def test_concurrent_runs_use_one_cache_and_a_corrupt_entry_is_rebuilt(tmp_path):
    recipe = write_study(tmp_path, inputs=["a"])
    overrides = *QUICK, "model.local_layers=1"
    for process in [start_training(recipe, tmp_path / name, *overrides) for name in "ab"]:
        assert "wrote" in process.communicate()[1]
    entries = list((tmp_path / ".gno-cache").iterdir())
    assert len(entries) == 6
    entries[0].write_bytes(entries[0].read_bytes()[:-9])
    assert "wrote" in start_training(recipe, tmp_path / "c", *overrides).communicate()[1]
    assert len({(tmp_path / name / "model.gno").read_bytes() for name in "abc"}) == 1


def test_resuming_inherits_resolved_settings_and_rejects_changes_or_a_missing_checkpoint(
    tmp_path, monkeypatch
):
    recipe = write_study(tmp_path)
    run_directory = tmp_path / "run"
    train(recipe, QUICK, out=run_directory)
    # Simulate a machine with a different default batch size.
    hardware = replace(Hardware.from_device(torch.device("cpu")), batch_nodes=1)
    monkeypatch.setattr(Hardware, "from_device", lambda *_: hardware)
    train(recipe, QUICK, out=run_directory, resume=True)
    with pytest.raises(InputError, match="model.width was 16, not 8"):
        train(recipe, [*QUICK, "model.width=8"], out=run_directory, resume=True)
    build_square(gain=3).write(tmp_path / "train/case_0.vtu")
    with pytest.raises(InputError, match=r"the training cases have changed \(\S*case_0.vtu\)"):
        train(recipe, QUICK, out=run_directory, resume=True)
    (run_directory / CHECKPOINT_FILE).unlink()
    for directory in (run_directory, tmp_path):
        with pytest.raises(InputError, match="holds no checkpoint"):
            train(recipe, QUICK, out=directory, resume=True)
