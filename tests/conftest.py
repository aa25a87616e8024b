import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from gnocli.cli import main

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# Which test compiles a kernel depends on their order, so its progress must not reach a test's output.
logging.getLogger("gnocli.runtime.compile_progress").setLevel(logging.WARNING)
logging.getLogger("gnocli.runtime.background_compile").setLevel(logging.WARNING)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party meshes and data, which only developers have."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the shared directory of third-party files is absent")
    return directory


@pytest.fixture(scope="module", params=["surface", "mesh"])
def senders_override(request):
    """Run a test with the network that reads the surface, and with the one that reads the mesh."""
    return f"model.senders={request.param}"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def gno(capsys, monkeypatch, tmp_path):
    """Run the command in this process, with tmp_path as the current directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["gno", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def load_run(tmp_path_factory):
    """The run directory of a POD model of tests/loads.py. Its parent holds the study."""
    from gnocli import train
    from tests.loads import write_load_study

    directory = tmp_path_factory.mktemp("loads")
    write_load_study(directory)
    train(directory / "recipe.yaml", out=directory / "run")
    return directory / "run"
