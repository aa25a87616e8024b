"""Storage under a memory budget: the arrays that exceed it go to a file, and are memory-mapped on access."""

import io
import mmap
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from gnocli.runtime.storage import explain_write_errors, open_scratch_file

SharedPartsGetter = Callable[[Any], Sequence[object]]
DEFAULT_MEMORY_BUDGET = 48_000_000  # bytes that a `SpillStore` holds in memory


class LazySequence[Value](Sequence[Value]):
    """The sequence of `function(item)` for each of `items`, evaluated on each access and never cached."""

    def __init__(self, function: Callable[[Any], Value], items: Sequence[Any]) -> None:
        self.function = function
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return (
            LazySequence(self.function, self.items[index])
            if isinstance(index, slice)
            else self.function(self.items[index])
        )

    def __iter__(self) -> Any:
        return map(self.function, self.items)


def prefetch_values(values: Sequence[object], indices: Iterable[int]) -> None:
    """Ask the operating system to read ahead those of `values` at `indices` that were spilled to a file."""
    for index in indices if isinstance(values, LazySequence) else ():
        if isinstance(item := values.items[index], _SpilledValue):  # type: ignore[attr-defined]
            item.prefetch_pages()


class SpillStore:
    """Holds values in memory up to `memory_budget` bytes of arrays, and spills the rest to `directory`.

    The file is anonymous, so it is deleted when the process exits. Only data that this process wrote is
    unpickled.
    """

    def __init__(self, directory: Path | None, memory_budget: int | None = None) -> None:
        self._directory = directory
        self._remaining_bytes = DEFAULT_MEMORY_BUDGET if memory_budget is None else memory_budget

    def store_value[Value](
        self,
        value: Value,
        fetch_base: Callable[[], Any] | None = None,
        get_shared_parts: SharedPartsGetter = lambda value: (),
    ) -> Callable[[], Value]:
        """Store `value` and return a function that fetches it.

        The objects `get_shared_parts(value)` are not stored: the fetched value takes them from the earlier
        value that `fetch_base` returns.
        """
        stream = io.BytesIO()
        pickler = _Pickler(stream, get_shared_parts(value))
        pickler.dump(value)
        pickled = stream.getvalue()
        arrays = pickler.arrays
        self._remaining_bytes -= sum(array.nbytes for array in arrays)
        if self._remaining_bytes >= 0:
            resident_value = (
                _unpickle_value(pickled, arrays, get_shared_parts(fetch_base())) if fetch_base else value
            )
            return lambda: resident_value
        file = self._file
        layouts = []
        with explain_write_errors(
            f"{self._directory}, the spill directory for cases that do not fit in memory"
        ):
            start = file.seek(-(-file.tell() // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY)
            for array in arrays:
                device = None if isinstance(array, np.ndarray) else array.device
                host_array = np.asarray(array.cpu() if device else array, order="C")
                offset = file.seek(file.tell() + -file.tell() % 64) - start
                layouts.append((offset, host_array.shape, host_array.dtype, device))
                file.write(host_array.reshape(-1).view(np.uint8).data)
            file.write(b"\0")  # an empty array must lie within the mapping too
            file.flush()
        return _SpilledValue(file, start, file.tell() - start, pickled, layouts, fetch_base, get_shared_parts)

    @cached_property
    def _file(self) -> IO[bytes]:
        return open_scratch_file(self._directory)


class _SpilledValue[Value]:
    """Fetches a spilled value through a copy-on-write mapping.

    `layouts` holds each array's (offset, shape, dtype, device).
    """

    def __init__(
        self,
        file: IO[bytes],
        start: int,
        size: int,
        pickled: bytes,
        layouts: list[tuple],
        fetch_base: Callable[[], Any] | None,
        get_shared_parts: SharedPartsGetter,
    ) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._pickled = pickled
        self._layouts = layouts
        self._fetch_base = fetch_base
        self._get_shared_parts = get_shared_parts
        self._live_reference: Callable[[], Value | None] = lambda: None

    def __call__(self) -> Value:
        if (value := self._live_reference()) is None:
            pages = mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_COPY, offset=self._start)
            arrays = [
                _move_to_device(device, np.ndarray(shape, dtype, pages, offset))
                for offset, shape, dtype, device in self._layouts
            ]
            value = _unpickle_value(
                self._pickled, arrays, self._get_shared_parts(self._fetch_base()) if self._fetch_base else ()
            )
            self._live_reference = weakref.ref(value)
        return value

    def prefetch_pages(self) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file.fileno(), self._start, self._size, os.POSIX_FADV_WILLNEED)
        if isinstance(self._fetch_base, _SpilledValue):
            self._fetch_base.prefetch_pages()


def _move_to_device(device: Any, array: np.ndarray) -> Any:
    return sys.modules["torch"].from_numpy(array).to(device) if device else array


class _Pickler(pickle.Pickler):
    """Replaces arrays and tensors by persistent ids 0, 1, ..., and shared parts by -1, -2, ..."""

    def __init__(self, stream: IO[bytes], shared_parts: Sequence[object]) -> None:
        super().__init__(stream)
        self.arrays: list[Any] = []
        self._persistent_ids = {
            id(part): -1 - index for index, part in enumerate(shared_parts) if part is not None
        }

    def persistent_id(self, item: Any) -> int | None:
        is_array = hasattr(type(item), "__dlpack__") and item.dtype != object
        if is_array and id(item) not in self._persistent_ids:
            self._persistent_ids[id(item)] = len(self.arrays)
            self.arrays.append(item)
        return self._persistent_ids.get(id(item))


def _unpickle_value(pickled: bytes, arrays: Sequence[Any], shared_parts: Sequence[object]) -> Any:
    return _Unpickler(pickled, [*arrays, *reversed(shared_parts)]).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, external_objects: Sequence[object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._external_objects = external_objects

    def persistent_load(self, persistent_id: int) -> object:
        return self._external_objects[persistent_id]
