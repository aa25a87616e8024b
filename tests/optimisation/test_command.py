import json
import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from gnocli import InputError
from gnocli.optimisation.command import CommandSpace, GeometryCommand
from gnocli.optimisation.design_space import DesignVariable

READER = SimpleNamespace(load_source=Path.read_text)
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs sh and process groups")


def build_space(directory, arguments, timeout=60, job_count=1):
    command = GeometryCommand.parse_text(arguments, timeout)
    return CommandSpace(READER, command, [DesignVariable("x")], {}, directory, job_count)


def wait_until_ended(pid_path):
    try:
        process = psutil.Process(int(pid_path.read_text()))
        while process.status() != psutil.STATUS_ZOMBIE:
            assert process.create_time() + 20 > time.time(), "the process is still running"
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        return


def test_values_are_passed_as_text(tmp_path):
    code = "import json, sys; json.dump(sys.argv[2:], open(sys.argv[1], 'w'))"
    command = GeometryCommand.parse_text(
        [sys.executable, "-S", "-c", code, "{out}", "{a b}", "n={N}", "{{x}}"], 60
    )
    assert command.list_names(["n"]) == ["a b", "n"]
    command.write_stl({"a b": "$HOME; {N} *", "n": 3.0}, tmp_path / "a.stl", threading.Event())
    assert json.loads((tmp_path / "a.stl").read_text()) == ["$HOME; {N} *", "n=3", "{x}"]


@needs_posix
def test_timeout_kills_the_children_too(tmp_path):
    script = f"sleep 60 & echo $! > {tmp_path}/pid; wait"
    [error] = build_space(tmp_path, ["sh", "-c", script, "{out}"], timeout=0.5).build_geometries([{"x": 1}])
    assert "exceeded the --timeout of 0.5 s" in str(error)
    wait_until_ended(tmp_path / "pid")


@needs_posix
def test_commands_overlap_and_end_with_the_iteration(tmp_path):
    """The first command ends only once the second has started."""
    pid_path = tmp_path / "pid"
    first = f"until [ -s {pid_path} ]; do sleep 0.01; done; echo ok > $0"
    script = f"if [ {{x}} = 1 ]; then {first}; else echo $$ > {pid_path}; sleep 60; fi"
    geometries = build_space(tmp_path, ["sh", "-c", script, "{out}"], job_count=2).build_geometries(
        [{"x": 1}, {"x": 2}]
    )
    assert next(geometries).source == "ok\n"
    geometries.close()
    wait_until_ended(pid_path)


@needs_posix
def test_missing_file_is_a_failure(tmp_path):
    [error] = build_space(tmp_path, "echo {out} {x}\\ done").build_geometries([{"x": 1}])
    assert "did not write {out}: {out} 1 done" in str(error)


@pytest.mark.parametrize(
    "text, message",
    [
        ("cad {x}", "lacks {out}"),
        ("", "lacks {out}"),
        ("cad {x} > {out}", "no shell runs it"),
        ("cad '{out}", "balance its quotes"),
        ("no-such-cad {out}", "not an executable program"),
    ],
)
def test_invalid_command_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        GeometryCommand.parse_text(text, 60)
