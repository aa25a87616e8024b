"""The node tree of a CGNS file, in either of its containers: HDF5 or ADF. Arrays are read on request."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from gnocli.meshes.io.truncation import read_head

_ADF_BLOCK_BYTES = 4096
_ADF_DTYPES = {"I4": "i4", "I8": "i8", "U4": "u4", "U8": "u8", "R4": "f4", "R8": "f8", "C1": "i1", "B1": "i1"}
# name, label, child count, child table, data type, rank, dimensions, chunk count, data
_ADF_NODE = struct.Struct("4x32s32s8s8x12s32s2s96s4s12s4x")


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    label: str
    read_children: "Callable[[], list[Node]]"
    read_array: Callable[[], np.ndarray]  # in C order, which reverses CGNS's dimensions

    @cached_property
    def children(self) -> "list[Node]":
        return self.read_children()

    def find_all(self, *labels: str) -> "list[Node]":
        return [child for child in self.children if child.label in labels]

    def find_child(self, *names: str) -> "Node | None":
        return next((child for child in self.children if child.name in names), None)

    def read_child_array(self, name: str) -> np.ndarray:
        if (child := self.find_child(name)) is None:
            raise ValueError(f"the node {self.name} has no {name}")
        return child.read_array()

    def read_child_text(self, name: str, default: str = "") -> str:
        child = self.find_child(name)
        return default if child is None else decode_text(child.read_array().tobytes())


def decode_text(content: bytes) -> str:
    return content.partition(b"\0")[0].decode(errors="replace").strip()


def open_tree(path: Path) -> Node:
    if read_head(path, 16)[4:] == b"ADF Database":
        return _AdfFile(path).read_root()
    return _wrap_hdf5_group("", h5py.File(path))  # it closes with its last node


def read_global_scalars(path: Path) -> dict[str, float | str]:
    """Return the numbers and texts in the base `Global`, which holds the scalars of a PLAID sample."""
    base = open_tree(path).find_child("Global")
    scalars: dict[str, float | str] = {}
    for node in base.find_all("DataArray_t") if base else ():
        values = node.read_array()
        if values.dtype.itemsize == 1:
            scalars[node.name] = decode_text(values.tobytes())
        elif values.size == 1:
            scalars[node.name] = float(values.item())
    return scalars


def _wrap_hdf5_group(name: str, group: h5py.Group) -> Node:
    if " link" in group:
        group = group[" link"]
    return Node(
        name,
        decode_text(bytes(group.attrs.get("label", b""))),
        lambda: [_wrap_hdf5_group(key, group[key]) for key in group if not key.startswith(" ")],
        lambda: group[" data"][()],
    )


class _AdfFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.content = np.memmap(path, mode="r")
        self.is_hexadecimal = self.content[25] == ord("A")  # version B stores binary offsets and dimensions
        self.byte_order = "<" if self.content[100] == ord("L") else ">"

    def read_root(self) -> Node:
        return self._read_node(self._read_bytes(134, 12))

    def _read_bytes(self, offset: int, size: int) -> bytes:
        if offset + size > len(self.content):
            raise ValueError("it ends early")
        return self.content[offset : offset + size].tobytes()

    def _decode_integer(self, content: bytes) -> int:
        if self.is_hexadecimal:
            return int(content, 16)
        return int.from_bytes(content, "little" if self.byte_order == "<" else "big")

    def _decode_pointer(self, pointer: bytes) -> int:
        return self._decode_integer(pointer[:8]) * _ADF_BLOCK_BYTES + self._decode_integer(pointer[8:12])

    def _read_table(self, pointer: bytes, row_count: int, row_size: int) -> list[bytes]:
        """A table or a data chunk starts with a tag of 4 bytes and a pointer to its end."""
        start = self._decode_pointer(pointer) + 16
        return [self._read_bytes(start + row * row_size, row_size) for row in range(row_count)]

    def _read_node(self, pointer: bytes) -> Node:
        header = _ADF_NODE.unpack(self._read_bytes(self._decode_pointer(pointer), _ADF_NODE.size))
        name, label, child_count, child_table, data_type, rank, dimensions, chunk_count, data = header
        shape = [self._decode_integer(dimensions[8 * axis : 8 * axis + 8]) for axis in range(int(rank, 16))]

        def read_children() -> list[Node]:
            return [
                self._read_node(row[32:]) for row in self._read_table(child_table, int(child_count, 16), 44)
            ]

        def read_array() -> np.ndarray:
            chunks = [data] if int(chunk_count, 16) == 1 else self._read_table(data, int(chunk_count, 16), 24)
            content = b""
            for start in map(self._decode_pointer, chunks):
                end = self._decode_pointer(self._read_bytes(start + 4, 12))
                content += self._read_bytes(start + 16, end - start - 16)
            dtype = np.dtype(_ADF_DTYPES.get(decode_text(data_type), "i1"))
            values = np.frombuffer(content, self.byte_order + dtype.str[1:], int(np.prod(shape)))
            return values.astype(dtype).reshape(shape[::-1])

        if decode_text(data_type) != "LK":
            return Node(decode_text(name), decode_text(label), read_children, read_array)
        file_name, _, target_path = decode_text(read_array().tobytes()).rpartition(">")
        target: Node | None = open_tree(self.path.parent / file_name) if file_name else self.read_root()
        for part in filter(None, target_path.split("/")):
            target = target and target.find_child(part)
        if target is None:
            raise ValueError(f"its link to {target_path} has no target")
        return Node(decode_text(name), target.label, target.read_children, target.read_array)
