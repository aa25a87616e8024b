"""The named arrays of an .npz or HDF5 file: their shapes at once, and their values on request."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from gnocli.errors import InputError


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    kind: str  # as in a NumPy dtype
    read: Callable[[tuple[int, ...]], Any]  # takes the indices along the leading axes

    def read_values(self, *indices: int) -> np.ndarray:
        """Return the values in native byte order, and in single precision at least."""
        values = np.asarray(self.read(indices))
        dtype = np.float32 if values.dtype.str[1:] == "f2" else values.dtype.newbyteorder("=")
        return values.astype(dtype, copy=False)

    def read_texts(self) -> list[str]:
        items = np.ravel(self.read(())).tolist()
        return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


Store = dict[str, StoredArray]  # an array in a group is called GROUP/NAME


@contextmanager
def open_store(path: Path, group: str = "") -> Iterator[Store]:
    """Yield the file's arrays. If `group` is a top-level group of an HDF5 file, the others are omitted."""
    status = path.stat()
    version = status.st_mtime_ns, status.st_size
    if path.suffix.lower() == ".npz":
        yield _list_npz_arrays(path.absolute(), *version)
        return
    import h5py

    with h5py.File(path) as file:
        names = None
        if group and isinstance(file.get(group), h5py.Group):
            names = [*_list_root_datasets(path.absolute(), *version), group]
        store: Store = {}
        _add_hdf5_arrays(store, "", file, names)
        yield store


@lru_cache(maxsize=1)
def _list_root_datasets(path: Path, *version: int) -> list[str]:
    """Without the cache, reading a file with a group for each case would take quadratic time."""
    with open_store(path) as store:
        return [name for name in store if "/" not in name]


@lru_cache(maxsize=1)
def _list_npz_arrays(path: Path, *version: int) -> Store:
    """An array that is read in slices stays in memory, since a slice needs the whole member decompressed."""
    sliced_arrays: dict[str, np.ndarray] = {}

    def describe_member(archive: zipfile.ZipFile, name: str) -> StoredArray:
        def read_array(indices: tuple[int, ...]) -> np.ndarray:
            if dtype.hasobject:
                raise InputError(
                    f"{name} is a pickle, which gno never loads; store it with a numeric or string dtype"
                )
            if name not in sliced_arrays:
                with zipfile.ZipFile(path) as reopened, reopened.open(name) as member:
                    values = npy_format.read_array(member, allow_pickle=False)
                if not indices:
                    return values
                sliced_arrays[name] = values
            return sliced_arrays[name][indices].copy()

        with archive.open(name) as member:
            is_short = npy_format.read_magic(member) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
            shape, _, dtype = read_header(member)
        return StoredArray(shape, dtype.kind, read_array)

    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return {name.removesuffix(".npy"): describe_member(archive, name) for name in names}


def _add_hdf5_arrays(store: Store, prefix: str, group: Any, names: list[str] | None = None) -> None:
    """Attributes are arrays too. Soft and external links are not followed."""
    import h5py

    for name, value in group.attrs.items():
        values = np.asarray(value)
        store[prefix + name] = StoredArray(values.shape, values.dtype.kind, values.__getitem__)
    for name in group if names is None else names:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        node = group[name]
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            store[prefix + name] = StoredArray(node.shape, node.dtype.kind, node.__getitem__)
        elif isinstance(node, h5py.Group):
            _add_hdf5_arrays(store, f"{prefix}{name}/", node)
