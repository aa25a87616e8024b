"""Atomic writes, and the safetensors container that models, graphs and checkpoints share."""

import csv
import errno
import io
import json
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from gnocli.errors import InputError
from gnocli.runtime.migrations import MIGRATIONS

FORMAT_VERSIONS = {"model": 4, "graph": 2, "checkpoint": 2}
_TEMPORARY_PREFIX = ".gno-draft-"  # constant across releases, so that an older run's files are removed too
_SIGNED_NUMBER = re.compile(r"[+-]\d+\.?\d*(e[+-]?\d+)?")


@contextmanager
def explain_write_errors(destination: object) -> Iterator[None]:
    """Replace an OSError of the operating system by one that names `destination` and says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "make room on that disk" if is_disk_full else "choose a directory that you may write to"
        raise OSError(f"{destination}: cannot be written ({error.strerror}); {advice}") from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the same suffix, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Remove the temporary files that a process left under `directory` when it was killed during a write."""
    for temporary_path in directory.rglob(f"{_TEMPORARY_PREFIX}*"):
        temporary_path.unlink()


def open_scratch_file(directory: Path | None) -> IO[bytes]:
    """Open an anonymous file in `directory` or, if that does not exist, in its nearest existing ancestor."""
    with explain_write_errors(directory):
        candidates = (directory, *directory.resolve().parents) if directory else ()
        return tempfile.TemporaryFile(dir=next((path for path in candidates if path.exists()), None))


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def escape_csv_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if is_formula and not _SIGNED_NUMBER.fullmatch(str(value)) else value


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return a table with every key as a column. Excel needs a byte order mark to read more than ASCII."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    stream = io.StringIO()
    cells: list[Sequence[object]] = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    csv.writer(stream).writerows(map(escape_csv_cell, row) for row in cells)
    return "\ufeff" * (not stream.getvalue().isascii()) + stream.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    write_text(path, format_csv(rows))


def save_arrays(path: Path, kind: str, arrays: Mapping[str, np.ndarray], description: Any) -> None:
    """Write `arrays` and a JSON `description` in the current format of `kind`, a key of FORMAT_VERSIONS."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    header = {"kind": kind, "version": FORMAT_VERSIONS[kind], "checksum": _compute_checksum(arrays, text)}
    metadata = {"gno": json.dumps({**header, "description": text})}  # one key: safetensors reorders keys
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(safetensors.numpy.save(arrays, metadata))
        if kind != "graph":  # a trained state must survive a power failure; a graph is cheap to rebuild
            file.flush()
            os.fsync(file.fileno())


def load_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], Any]:
    """Return the arrays and the description that `save_arrays` wrote, migrated to the current format.

    Raises:
        InputError: if the file is unreadable, damaged, of another kind or of a newer format.
    """
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads(file.metadata()["gno"])
            text = str(header["description"])
            stored_kind = header["kind"]
            version = int(header["version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_intact = header["checksum"] == _compute_checksum(arrays, text)
        description = json.loads(text) if is_intact else None
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error}); check the path") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise InputError(f"{path}: not a gno {kind} file, or truncated; copy or make it again") from None
    if stored_kind != kind:
        raise InputError(f"{path}: this is a {stored_kind} file; give a {kind} file")
    if version > FORMAT_VERSIONS[kind]:
        raise InputError(f"{path}: written by a newer gno ({kind} format {version}); upgrade gno")
    if not is_intact or version < 1:
        raise InputError(f"{path}: damaged (its checksum does not match); copy or make it again")
    try:
        for source_version in range(version, FORMAT_VERSIONS[kind]):
            MIGRATIONS[kind, source_version](arrays, description)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path}: not a valid {kind} file of format {version} ({error}); make it again"
        ) from None
    return arrays, description


def _compute_checksum(arrays: Mapping[str, np.ndarray], text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
