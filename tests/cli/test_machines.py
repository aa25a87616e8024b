"""Legacy console encodings, read-only caches and write errors."""

import io
import sys
from importlib.metadata import version

import pytest

from gnocli.cli import main
from gnocli.runtime.jit import compile_kernel
from tests.studies import build_square


def test_version_option_prints_the_package_version(gno):
    outcome = gno("--version")
    assert (outcome.status, outcome.out) == (0, f"gno {version('gnocli')}\n")


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_unencodable_output_is_escaped(tmp_path, monkeypatch, encoding):
    mesh = build_square()
    mesh.point_data["应力"] = mesh.point_data["p"]
    mesh.write(tmp_path / "part.vtu")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    for arguments in (["inspect", str(tmp_path / "part.vtu")], ["--help"], ["train", "--help"]):
        monkeypatch.setattr(sys, "argv", ["gno", *arguments])
        with pytest.raises(SystemExit, match="0"):
            main()
    stream.flush()
    assert rb"\u5e94\u529b" in stream.buffer.getvalue()


def test_kernel_runs_without_a_writable_cache(monkeypatch):
    def raise_permission_error(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", raise_permission_error)
    assert compile_kernel(lambda x: x + 1)(1) == 2


def test_sample_reports_a_write_error(gno, monkeypatch):
    def raise_write_error(mesh, path):
        raise OSError(f"{path}: cannot be written")

    monkeypatch.setattr("gnocli.samples.dataset.write_mesh", raise_write_error)
    monkeypatch.setattr("gnocli.meshes.io.workers._should_run_in_process", lambda paths: True)
    outcome = gno("sample", "darcy", "--cases", 1, "--resolution", 4)
    assert outcome.status == 1
    assert "darcy_0000.vtu: cannot be written" in outcome.err
