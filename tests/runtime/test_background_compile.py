"""The process that compiles kernels during the first command."""

import logging
import subprocess
import sys

import pytest

from gnocli.runtime import background_compile
from gnocli.runtime.background_compile import compile_in_background
from gnocli.runtime.processes import start_process


@pytest.fixture
def processes(tmp_path, monkeypatch):
    """The processes that are started, with an empty cache on two cores."""
    started = []

    def record_process(*arguments, stream):
        started.append(start_process(*arguments, stream=stream))
        return started[-1]

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(background_compile, "count_cores", lambda: 2)
    monkeypatch.setattr(background_compile, "start_process", record_process)
    return started


@pytest.mark.parametrize(
    "tasks, expected_count",
    [(["train", "train", "predict"], 1), (["predict", "predict"], 1), (["predict", "train"], 2)],
)
def test_process_runs_only_during_the_first_use(processes, tasks, expected_count):
    for task in tasks:
        with compile_in_background(task):
            pass
    assert [process.returncode is not None for process in processes] == [True] * expected_count


def test_concurrent_runs_share_one_process(processes):
    with compile_in_background("train"), compile_in_background("train"):
        assert len(processes) == 1


def test_interrupted_run_stops_its_process_and_leaves_the_next_run_first(processes):
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), compile_in_background("train"):
            raise KeyboardInterrupt
    assert [process.returncode is not None for process in processes] == [True, True]


def test_failed_command_leaves_the_next_run_first(processes, gno, tmp_path, caplog):
    caplog.set_level(logging.INFO, background_compile.__name__)
    (tmp_path / "part.vtu").touch()
    for _ in range(2):
        outcome = gno("predict", "missing.gno", "part.vtu")
        assert (outcome.status, outcome.out) == (2, "")
        assert outcome.err.startswith("first run: compiling")


def test_no_process_starts_without_a_writable_cache(processes, monkeypatch):
    def raise_permission_error(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", raise_permission_error)
    with compile_in_background("train"):
        assert not processes


def test_process_ends_with_its_parent():
    code = (
        "import sys, time; from gnocli.runtime import background_compile as module; "
        "module.resolve_name = lambda name: lambda: (print(flush=True), time.sleep(600)); "
        "module._run_warm_up(int(sys.argv[1]))"
    )
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent,
        subprocess.Popen([sys.executable, "-c", code, str(parent.pid)], stdout=subprocess.PIPE) as process,
    ):
        process.stdout.readline()
        assert process.poll() is None
        parent.kill()
        parent.wait()
        assert process.wait(timeout=60) == 0
