"""The disk cache of compiled kernels: an adapter of Numba's private API, whose version pyproject.toml bounds.

Numba's own cache can return the wrong code. It ignores a change in a subroutine's or a constant's module, and
two processes that compile different signatures can assign both the same numbered file.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from gnocli.runtime.storage import write_atomically

_SOURCE_ROOT = Path(__file__).parents[2]
_LOCK_TIMEOUT_SECONDS = 10
_IMPORT = re.compile(rb"\n(?:from|import) (gnocli[\w.]*)")
_OPTIONS_FILE = Path(__file__).with_name("jit.py")  # its own imports do not affect the machine code


def enable_caching(kernel: Any) -> None:
    """Cache the dispatcher `kernel`, unless no cache directory is writable."""
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):
            kernel._cache = _KernelCache(kernel.py_func)


def find_cache_directory(function: Callable[..., Any]) -> Path | None:
    """Return the cache directory of the module that defines `function`, or None if none is writable."""
    try:
        return Path(FunctionCache(function).cache_path)
    except RuntimeError:
        return None


class _KernelCache(FunctionCache):
    """One file for each signature and processor: the digest of the sources, then the pickled code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._lock = ExitStack()  # held from a cache miss until the kernel is saved
        # Computed on import, because an upgrade may replace the sources while this process runs.
        self._source_digest = _hash_sources(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the kernel, or None if the caller must compile it and call `save_overload`."""
        path = self._get_path(signature, target_context.codegen())
        if (payload := self._read_payload(path)) is None:
            self._wait_for_other_compilation(path)
            if (payload := self._read_payload(path)) is None:
                return None
            self._lock.close()
        # Numba would import every overload here, which takes 0.3 s. Machine code needs only the allocator.
        rtsys.initialize(target_context)
        result = self._impl.rebuild(target_context, payload)
        # A caller that is compiled now must inherit the hooks that load this kernel's external symbols.
        result.library._reload_init.update(result.reload_init or ())
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with self._lock, suppress(OSError):
            if self._impl.check_cachable(result):
                with write_atomically(self._get_path(signature, result.codegen)) as path:
                    path.write_bytes(self._source_digest + dumps(self._impl.reduce(result)))

    def _read_payload(self, path: Path) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if (content := path.read_bytes()).startswith(self._source_digest):
                return pickle.loads(content.removeprefix(self._source_digest))
        return None

    def _wait_for_other_compilation(self, path: Path) -> None:
        """The lock only saves work, when reader processes need the same kernel; a failure is harmless."""
        from filelock import FileLock  # it imports asyncio, which a cache hit does without

        self._lock.close()  # a compilation that raised an error has not released it
        with suppress(OSError, NotImplementedError):
            lock = FileLock(path.with_suffix(".lock"), _LOCK_TIMEOUT_SECONDS, thread_local=False)
            self._lock.enter_context(lock)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(repr(self._index_key(signature, codegen)).encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{key[:16]}.nbc")


@cache
def _hash_sources(path: Path) -> bytes:
    """Hash Numba's and Python's versions, the module at `path`, and the package's modules that it imports."""
    digests = {}
    pending = [path]
    while pending:
        if (source_path := pending.pop()) not in digests:
            digests[source_path], imports = _scan_source(source_path)
            pending += imports if source_path != _OPTIONS_FILE else ()
    return hashlib.sha256(repr((numba.__version__, sys.version, sorted(digests.values()))).encode()).digest()


@cache
def _scan_source(path: Path) -> tuple[bytes, list[Path]]:
    """Return the file's digest and its top-level imports. A package stands for all of its modules."""
    source = path.read_bytes()
    imports: list[Path] = []
    for name in _IMPORT.findall(b"\n" + source):
        target = _SOURCE_ROOT.joinpath(*name.decode().split("."))
        imports += target.glob("*.py") if target.is_dir() else [target.with_suffix(".py")]
    return hashlib.sha256(source).digest(), imports
