"""The cache of compiled kernels, and the progress of a compilation."""

import errno
import importlib.util
import logging
import re
import sys

import pytest

from gnocli.runtime import kernel_cache

KERNEL_SOURCE = """
from gnocli.constants import OFFSET
from gnocli.runtime.jit import compile_kernel

@compile_kernel
def add_offset(value):
    return value + OFFSET
"""


@pytest.fixture
def install_kernel(tmp_path, monkeypatch):
    """Write a package whose kernel reads a constant of another module, and import it as a new process
    does.
    """
    package = tmp_path / "gnocli"
    (package / "runtime").mkdir(parents=True)
    (package / "runtime" / "jit.py").touch()
    (package / "kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(kernel_cache, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def import_module(name):
        specification = importlib.util.spec_from_file_location(f"gnocli.{name}", package / f"{name}.py")
        module = importlib.util.module_from_spec(specification)
        monkeypatch.setitem(sys.modules, specification.name, module)
        exec(compile((package / f"{name}.py").read_text(), specification.origin, "exec"), vars(module))
        return module

    def install_package(offset):
        (package / "constants.py").write_text(f"OFFSET = {offset}")
        kernel_cache._hash_sources.cache_clear()
        kernel_cache._scan_source.cache_clear()
        import_module("constants")
        return import_module("kernels").add_offset

    return install_package


def test_unchanged_kernel_is_loaded_for_each_signature(install_kernel):
    first = install_kernel(1)
    second = install_kernel(1)
    assert (first(1), second(0.5)) == (2, 1.5)
    loaded = install_kernel(1)
    assert (loaded(1), loaded(0.5)) == (2, 1.5)
    assert not loaded.stats.cache_misses


def test_change_in_an_imported_module_recompiles_the_kernel(install_kernel):
    assert install_kernel(1)(1) == 2
    assert install_kernel(5)(1) == 6


def test_process_from_before_an_upgrade_does_not_cache_its_code_as_current(install_kernel):
    old_kernel = install_kernel(1)
    new_kernel = install_kernel(5)
    assert (old_kernel(1), new_kernel(1)) == (2, 6)


def test_truncated_file_is_recompiled(install_kernel, tmp_path):
    install_kernel(1)(1)
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:100])
    assert install_kernel(1)(1) == 2


def test_kernel_runs_if_the_disk_is_full(install_kernel, monkeypatch):
    def raise_disk_full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    kernel = install_kernel(1)
    monkeypatch.setattr("pathlib.Path.write_bytes", raise_disk_full)
    assert kernel(1) == 2


def test_only_a_compilation_logs_progress(install_kernel, caplog, monkeypatch):
    monkeypatch.setattr("gnocli.runtime.compile_progress._INTERVAL_SECONDS", 0)
    caplog.set_level(logging.INFO, "gnocli.runtime.compile_progress")
    for _ in range(2):
        install_kernel(1)(1)
    (message,) = caplog.messages
    assert re.fullmatch(r"compiling CPU kernel \d+, for kernels", message)


def test_kernel_that_another_process_is_compiling_is_loaded(install_kernel, tmp_path, monkeypatch):
    install_kernel(1)(1)
    (path,) = tmp_path.rglob("*.nbc")
    hidden_path = path.rename(tmp_path / "unfinished")
    monkeypatch.setattr("filelock.FileLock.__enter__", lambda lock: hidden_path.rename(path))
    kernel = install_kernel(1)
    assert kernel(1) == 2 and not kernel.stats.cache_misses
