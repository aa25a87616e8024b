"""The records of an Ansys result file: an adapter of ansys-mapdl-reader, whose private API it uses.

The library parses the headers, nodes, elements and components. Its result methods are not used: they leave
strains in element coordinates, apply a node's three rotations in reverse order, replace missing values by
zeros and overrun their buffer on layered shells.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gnocli.errors import InputError
from gnocli.meshes.io.formats.ansys_mesh import MAX_NODE_COUNT, ElementType, Model

with np.errstate():  # the import changes NumPy's error handling
    from ansys.mapdl.reader._binary_reader import c_read_record
    from ansys.mapdl.reader._rst_keys import DOF_REF
    from ansys.mapdl.reader.rst import ELEMENT_INDEX_TABLE_KEYS, Result

# A record is its length in 4-byte words, a word with these flags in its highest byte, its data and a footer.
_BIT_SPARSE = 8
_WINDOW_SPARSE = 16
_ZLIB = 32
_DTYPES = tuple(map(np.dtype, ("<f8", "<f4", "<i4", "<i2")))  # by the two highest flags
_HEADER_POINTER = 103
_ELEMENT_HEADER_LENGTH = 10
LAYERED_SHELLS = (181, 281)
RECORD_NAMES: list[str] = ELEMENT_INDEX_TABLE_KEYS
DOF_LABELS: dict[int, str] = DOF_REF


class ResultFile(Result):
    """A result file whose records are checked before they are decoded. Pointers count words."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._words = np.asarray(np.memmap(path, "<i4", "r", shape=path.stat().st_size // 4))
        if self.read_record(_HEADER_POINTER)[22:24].view(np.int64)[0] > len(self._words):
            raise ValueError("it ends early")
        super().__init__(path, read_mesh=False)
        self.header: dict[str, Any] = self._resultheader

    def read_record(self, pointer: int, return_bufsize: bool = False) -> Any:
        """Override the library's method, which needs write access and doubles the length of doubles."""
        pointer = int(pointer)
        (word_count,), (flags,) = self._read_record_headers(np.array([pointer]))
        if flags & (_BIT_SPARSE | _WINDOW_SPARSE):
            values = c_read_record(str(self._path), pointer)
        else:
            values = self._words[pointer + 2 : pointer + 2 + word_count].copy().view(_DTYPES[flags >> 6])
        return (values, int(word_count) + 3) if return_bufsize else values

    def read_records(self, pointers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield indices into `pointers`, and the values [len(indices), length] of those records."""
        word_counts, flags = self._read_record_headers(pointers)
        is_sparse = flags & (_BIT_SPARSE | _WINDOW_SPARSE) > 0
        layouts = np.where(is_sparse, self._words[pointers + 2], word_counts).astype(np.int64) << 8 | flags
        for layout in np.unique(layouts).tolist():
            indices = np.flatnonzero(layouts == layout)
            starts = pointers[indices]
            dtype = _DTYPES[layout >> 6 & 3]
            if layout & _BIT_SPARSE:
                yield indices, self._expand_bit_sparse(starts, word_counts[indices], layout >> 8, dtype)
            elif layout & _WINDOW_SPARSE:
                yield indices, np.array([c_read_record(str(self._path), start) for start in starts.tolist()])
            else:
                yield indices, sliding_window_view(self._words, layout >> 8)[starts + 2].view(dtype)

    def read_set_header(self, set_index: int) -> dict[str, Any]:
        return self._solution_header(set_index)

    def read_model(self) -> tuple[Model, np.ndarray]:
        """Return the model, and the Euler angles [node count, 3] of its nodal coordinate systems."""
        self._store_mesh(parse_vtk=False)
        mesh = self.mesh
        node_counts = np.diff(mesh._elem_off) - _ELEMENT_HEADER_LENGTH
        width = _ELEMENT_HEADER_LENGTH + MAX_NODE_COUNT
        rows = sliding_window_view(np.pad(mesh._elem, (0, width)), width)[mesh._elem_off[:-1]]
        element_nodes = rows[:, _ELEMENT_HEADER_LENGTH:] * (np.arange(MAX_NODE_COUNT) < node_counts[:, None])
        element_types = {}
        for type_id, number in mesh.ekey.tolist():
            options = self._element_table["keyopts"][type_id].tolist()
            # The library doubles this count for some shells.
            node_count = 4 if number in LAYERED_SHELLS else int(self._nodstr[type_id])
            element_types[type_id] = ElementType(number, options[0], options[7], node_count)
        model = Model(
            node_ids=mesh.nnum,
            points=mesh._nodes[:, :3],
            element_ids=rows[:, 8],
            type_ids=rows[:, 1],
            element_nodes=element_nodes,
            element_types=element_types,
            node_components=mesh.node_components,
            element_components=mesh.element_components,
        )
        return model, mesh._nodes[:, 3:]

    def _read_record_headers(self, pointers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the word count and the flags of each record."""
        if not ((pointers >= 0) & (pointers < len(self._words) - 2)).all():
            raise ValueError("it ends early")
        word_counts = self._words[pointers]
        flags = self._words[pointers + 1] >> 24 & 255
        if not ((word_counts >= 0) & (pointers + word_counts + 2 < len(self._words))).all():
            raise ValueError("it ends early")
        if (flags & _ZLIB).any():
            raise InputError("gno has no reader for its compression; solve again with /FCOMP,RST,SPARSE")
        return word_counts, flags

    def _expand_bit_sparse(
        self, pointers: np.ndarray, word_counts: np.ndarray, length: int, dtype: np.dtype
    ) -> np.ndarray:
        """Such a record has its length, a bit mask of its nonzero values, and those values."""
        if not 0 <= length <= 32:
            raise ValueError(f"a sparse record has the length {length}")
        masks = self._words[pointers + 3]
        values = np.zeros((len(pointers), length), dtype)
        is_stored = np.unpackbits(masks.view(np.uint8).reshape(-1, 4), 1, length, "little").view(bool)
        width = max(int(word_counts.max()) - 2, 0)
        stored = self._words.take(pointers[:, None] + np.arange(4, 4 + width), mode="clip").view(dtype)
        values[is_stored] = stored[np.arange(stored.shape[1]) < is_stored.sum(axis=1)[:, None]]
        return values
