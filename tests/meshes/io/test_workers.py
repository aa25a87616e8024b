import importlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gnocli.errors import GnoWarning, InputError, ReaderFailureError
from gnocli.meshes.io import watchdog
from gnocli.meshes.io.worker_process import stop_idle_processes
from gnocli.meshes.io.workers import map_files, preload_reader

READER = """
import os, signal, sys, time
from gnocli.errors import InputError, warn_user
from gnocli.meshes.io.watchdog import announce_read

def consume_cpu_time(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

def read_file(path):
    print("noise")
    os.write(1, b"more noise")
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGTERM)
    if path.stem == "exit":
        sys.exit(1)
    if path.stem == "bad":
        raise InputError(f"{path}: is bad")
    if path.stem == "bug":
        raise KeyError("a bug")
    if path.stem == "stale":
        warn_user(f"{path}: has a stale deck")
    if path.stem == "mark":
        path.touch()
    with announce_read(path.with_name("member.e") if path.stem == "loop" else path):
        if path.stem == "loop":
            consume_cpu_time(float("inf"))
        if path.stem == "deadlock":
            time.sleep(1e6)
        if path.stem == "large":
            consume_cpu_time(0.3)
    if path.stem == "geometry":
        consume_cpu_time(0.3)
    return path.stem, os.getpid()
"""


@pytest.fixture
def read_file(tmp_path, monkeypatch):
    (tmp_path / "crashing_reader.py").write_text(READER)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module("crashing_reader").read_file


def test_a_crash_fails_one_file_and_preserves_the_order(read_file, capfd):
    stems = [str(index) for index in range(500)]
    failures = {7: "crash", 8: "exit", 499: "bad"}
    results = list(
        map_files(read_file, [Path(f"{failures.get(index, stem)}.e") for index, stem in enumerate(stems)], 2)
    )
    for index, result in enumerate(results):
        if index in failures:
            assert isinstance(result, InputError) and str(result).startswith(f"{failures[index]}.e: ")
        else:
            assert result[0] == stems[index]
    assert len(results) == 500 and capfd.readouterr() == ("", "")


def test_a_hang_fails_one_file_and_slow_work_does_not(read_file, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "BASE_TIMEOUT", 0.1)
    monkeypatch.setattr(watchdog, "POLL_INTERVAL", 0.02)
    (tmp_path / "large.e01").write_bytes(bytes(2_000_000))
    paths = [tmp_path / f"{stem}.e" for stem in ("loop", "deadlock", "large", "geometry")]
    loop, deadlock, large, geometry = map_files(read_file, paths, 1)
    assert isinstance(loop, ReaderFailureError) and isinstance(deadlock, ReaderFailureError)
    assert str(loop).startswith(f"{paths[0]}: {tmp_path / 'member.e'}: its reader did not finish")
    assert str(deadlock).startswith(f"{paths[1]}: its reader did not finish")
    assert (large[0], geometry[0]) == ("large", "geometry")


def test_a_collection_is_isolated_if_a_member_is(read_file, tmp_path):
    (tmp_path / "crash.pvd").write_text('<VTKFile><DataSet file="a.vtp"/></VTKFile>')
    assert isinstance(next(map_files(read_file, [tmp_path / "crash.pvd"])), ReaderFailureError)


def test_a_single_file_uses_a_worker_only_if_its_format_is_isolated(read_file):
    assert isinstance(next(map_files(read_file, [Path("crash.ply")])), InputError)
    assert next(map_files(read_file, [Path("a.vtu")])) == read_file(Path("a.vtu"))
    assert list(map_files(read_file, [])) == []


def test_an_unexpected_exception_is_not_an_input_error(read_file):
    with pytest.raises(RuntimeError, match="KeyError: 'a bug'"):
        list(map_files(read_file, [Path("a.e"), Path("bug.e")]))


def test_closing_the_iterator_cancels_pending_files(read_file, tmp_path):
    results = map_files(read_file, [Path("a.e")] * 10 + [tmp_path / "mark.e"], 2)
    next(results)
    results.close()
    assert not (tmp_path / "mark.e").exists()


def test_an_unguarded_script_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "from pathlib import Path\nfrom gnocli.meshes.io.workers import map_files\n"
        "open('log', 'a').write('x')\nprint(list(map_files(str, [Path('a'), Path('b')])))"
    )
    run = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.stdout, (tmp_path / "log").read_text()) == ("['a', 'b']\n", "x")


def get_worker_id(read_file, name="a.e"):
    [(_, process_id)] = map_files(read_file, [Path(name)])
    return process_id


def test_a_worker_is_reused_in_the_current_directory(read_file, tmp_path, monkeypatch):
    process_id = get_worker_id(read_file)
    monkeypatch.chdir(tmp_path)
    assert get_worker_id(read_file, "mark.e") == process_id
    assert (tmp_path / "mark.e").exists()


def test_a_worker_that_may_hold_a_file_or_has_ended_is_replaced(read_file):
    leaking_id = get_worker_id(read_file, "a.cas.h5")
    failing_id = get_worker_id(read_file)
    list(map_files(read_file, [Path("bad.e")]))
    assert not psutil.pid_exists(leaking_id) and not psutil.pid_exists(failing_id)
    killed_id = get_worker_id(read_file)
    psutil.Process(killed_id).kill()
    assert get_worker_id(read_file) != killed_id


def test_a_readers_warning_reaches_the_caller(read_file):
    with pytest.warns(GnoWarning, match="stale.e: has a stale deck"):
        list(map_files(read_file, [Path("stale.e")]))


def test_a_preloaded_worker_serves_the_first_file(read_file):
    stop_idle_processes()
    earlier_children = set(psutil.Process().children())
    preload_reader(Path("a.vtu"))
    preload_reader(Path("a.ply"))
    (child,) = set(psutil.Process().children()) - earlier_children
    assert get_worker_id(read_file, "a.ply") == child.pid
