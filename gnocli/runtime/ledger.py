"""The rule for outputs: a file is replaced only if gno wrote it, from the same source, and it is unchanged.

Each output directory has a ledger with one JSON line for every file written. A line is appended before its
file is renamed into position, so a process that is killed never leaves a file that the ledger does not know.
"""

import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gnocli.errors import InputError
from gnocli.runtime.storage import explain_write_errors, write_atomically

LEDGER_FILE = ".gno-written.jsonl"
_NAME_LIST_FILE = ".gno-written.json"  # version 0.1 recorded names only
_LOCK_FILE = ".gno-written.lock"
_CHUNK_BYTES = 1 << 22
_LISTED_SOURCES = 2
_ADVICE = "choose another --out, or delete it"


class OutputDirectory:
    """Names are POSIX paths relative to the directory. A source is a text from `describe_source`."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: a file, where a directory is needed; choose another --out")
        self.path = path
        self._inputs = list(inputs)
        self._sources: dict[str, dict[str, str]] = {}  # by name, then by checksum
        self._ledger_offset = 0
        self._read_ledger()

    @property
    def recorded_names(self) -> set[str]:
        return set(self._sources)

    def describe_source(self, *paths: Path) -> str:
        """Identify input files relative to this directory, so that both can be moved together."""
        texts = []
        for path in paths:
            resolved = Path(os.path.realpath(path))
            with suppress(ValueError):  # on another drive
                resolved = Path(os.path.relpath(resolved, self._resolved_path))
            texts.append(resolved.as_posix())
        if len(texts) > _LISTED_SOURCES:
            checksum = zlib.crc32(os.fsencode("\n".join(texts)))
            texts[_LISTED_SOURCES:] = [f"{len(texts) - _LISTED_SOURCES:,} more ({checksum:08x})"]
        return " and ".join(texts)

    def check_writable(self, name: str, source: str) -> None:
        """Raise an InputError if writing `name` would lose a file."""
        path = self.path / name
        if not os.path.lexists(path):
            return
        if path.resolve() in self._resolved_inputs:
            raise InputError(f"{path}: is an input, and would be overwritten; choose another --out")
        if name not in self._sources or not path.is_file():
            is_listed = name in read_name_list(self.path)
            cause = "may have changed since gno 0.1 wrote it" if is_listed else "was not written by gno"
            raise InputError(f"{path}: {cause}, and would be overwritten; {_ADVICE}")
        recorded_source = self._sources[name].get(_compute_checksum(path))
        if recorded_source is None:
            raise InputError(f"{path}: has changed since gno wrote it, and would be overwritten; {_ADVICE}")
        if recorded_source != source:
            raise InputError(
                f"{path}: was made from {recorded_source}, and would be overwritten from {source}; {_ADVICE}"
            )

    @contextmanager
    def create_file(self, source: str, path: Path) -> Iterator[Path]:
        """Yield a temporary path, which becomes `path`, a file in this directory, if the block succeeds."""
        name = path.relative_to(self.path).as_posix()
        with ExitStack() as until_renamed, write_atomically(path) as temporary_path:
            yield temporary_path
            checksum = _compute_checksum(temporary_path)
            until_renamed.enter_context(self.acquire_lock())
            self.check_writable(name, source)
            self.append_records([(name, checksum, source)])

    @contextmanager
    def create_directory(self, source: str, name: str) -> Iterator[Path]:
        """Yield an empty temporary directory, which replaces the directory `name` if the block succeeds."""
        path = self.path / name
        self._check_directory(name, source)
        with explain_write_errors(path):
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".gno-directory-", dir=self.path) as scratch:
                draft = Path(scratch, "new")
                draft.mkdir()
                yield draft
                records = [
                    (f"{name}/{file.relative_to(draft).as_posix()}", _compute_checksum(file), source)
                    for file in filter(Path.is_file, draft.rglob("*"))
                ]
                with self.acquire_lock():
                    self._check_directory(name, source)
                    self.append_records(records)
                    with suppress(FileNotFoundError):
                        path.rename(Path(scratch, "old"))
                    draft.rename(path)

    def adopt_files(self, names: Iterable[str], source: str) -> None:
        """Record files as they are, for a directory that gno wrote before it kept checksums."""
        with self.acquire_lock():
            paths = (self.path / name for name in names if (self.path / name).is_file())
            self.append_records((path.name, _compute_checksum(path), source) for path in paths)

    def write_text(self, name: str, source: str, text: str) -> None:
        with self.create_file(source, self.path / name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="")

    def remove_file(self, name: str, source: str) -> None:
        with self.acquire_lock():
            self.check_writable(name, source)
            (self.path / name).unlink(missing_ok=True)

    def get_source(self, name: str, key: str) -> str | None:
        """Return the source recorded under `key`: a checksum, or the name of a table's row."""
        return self._sources.get(name, {}).get(key)

    def append_records(self, records: Iterable[tuple[str, str, str]]) -> None:
        """Record (name, key, source) triples. The caller holds the lock."""
        lines = [json.dumps(record) for record in records if self.get_source(*record[:2]) != record[2]]
        if lines:
            with explain_write_errors(self.path), (self.path / LEDGER_FILE).open("ab") as file:
                # The leading newline ends a line that a killed process left incomplete.
                file.write(("\n" * (file.tell() > self._ledger_offset) + "\n".join(lines) + "\n").encode())
            self._read_ledger()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other processes that write here, and read what they have recorded. Reentrant."""
        with explain_write_errors(self.path):
            self._file_lock.acquire()
        try:
            self._read_ledger()
            yield
        finally:
            self._file_lock.release()

    def _check_directory(self, name: str, source: str) -> None:
        """Raise an InputError if replacing the directory `name` would lose a file or a link."""
        root = self.path / name
        for path in (root, *root.rglob("*")):
            if path.is_symlink() or not path.is_dir():
                self.check_writable(path.relative_to(self.path).as_posix(), source)

    def _read_ledger(self) -> None:
        with suppress(FileNotFoundError), (self.path / LEDGER_FILE).open("rb") as file:
            file.seek(self._ledger_offset)
            complete_lines = file.read().rpartition(b"\n")
            self._ledger_offset += len(complete_lines[0]) + len(complete_lines[1])
            for line in complete_lines[0].splitlines():
                with suppress(ValueError, TypeError):  # the file of a damaged line counts as foreign
                    name, key, source = map(str, json.loads(line))
                    self._sources.setdefault(name, {})[key] = source

    @cached_property
    def _file_lock(self) -> Any:
        from filelock import FileLock  # it imports asyncio, which the file readers do without

        return FileLock(self.path / _LOCK_FILE)

    @cached_property
    def _resolved_path(self) -> Path:
        return self.path.resolve()

    @cached_property
    def _resolved_inputs(self) -> set[Path]:
        return {path.resolve() for path in self._inputs}


def read_name_list(directory: Path) -> set[str]:
    """Return the names that version 0.1 recorded, without checksums."""
    with suppress(OSError, ValueError, TypeError):
        return set(map(str, json.loads((directory / _NAME_LIST_FILE).read_bytes())))
    return set()


def _compute_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return f"{file.tell()}-{checksum:08x}"
