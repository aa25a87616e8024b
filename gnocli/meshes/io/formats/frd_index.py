"""The headers of a CalculiX .frd file: its result blocks, their steps and modes, and how the run ended.

pyvista-frd-reader parses the values, but identifies a step by its time alone and reports no header.
"""

import re
from dataclasses import dataclass

import numpy as np

_MESH_HEADER = re.compile(rb"^ {4}2C(?: +(\d+))?", re.M)
_RESULT_MARKER = b"  100C"
_RESULT_HEADER = re.compile(rb"  100C[^\n]*\n -4 +(\S[^\n]{0,7})[^\n]*\n((?: -[56][^\n]*\n)*)")
_INCREMENT = re.compile(rb"1PSTEP +\d+ +(\d+)")
_TIME_COLUMNS = slice(12, 24)
_BINARY_VALUE_SIZES = {2: 4, 3: 8}  # bytes, by format code; the codes 0 and 1 are text
_TRANSIENT = 1
_FREQUENCY = 2
_BUCKLING = 4


@dataclass(frozen=True)
class ResultBlock:
    """One field at one step or mode."""

    name: str
    component_names: tuple[str, ...]
    value: float  # the time, frequency or buckling factor
    analysis_type: int
    counter: bytes  # ccx gives the blocks of one increment or mode the same counter
    is_mode: bool
    offset: int  # of the header
    node_ids: np.ndarray | None  # None if the block has a record for every node

    @property
    def is_buckling_reference(self) -> bool:
        """*BUCKLE writes the static response to its reference load first, with the factor 0."""
        return self.analysis_type == _BUCKLING and self.value == 0


@dataclass(frozen=True)
class FrdIndex:
    node_count: int | None  # as declared; None if the file has no node block
    mesh_count: int
    frames: list[list[ResultBlock]]  # the blocks of each increment or mode, in file order
    has_end_record: bool  # ccx writes 9999 only when every step has completed


def ends_with_end_record(data: bytes) -> bool:
    return data[-64:].rstrip(b"\0 \t\r\n").endswith(b" 9999")


def build_index(data: bytes) -> FrdIndex:
    """Parse the headers in `data`. Raise a ValueError if it ends inside a block."""
    has_end_record = ends_with_end_record(data)
    mesh = _MESH_HEADER.search(data)
    if mesh is None:
        return FrdIndex(None, 0, [], has_end_record)
    node_count = int(mesh[1] or 0)
    mesh_count = 1
    frames: list[list[ResultBlock]] = []
    position = mesh.end()
    while (offset := data.find(_RESULT_MARKER, position)) >= 0:
        if frames:
            mesh_count += bool(_MESH_HEADER.search(data, position, offset))
        parameters = data[max(position, offset - 1024) : offset]
        block, position = _parse_block(data, offset, parameters, node_count)
        if not frames or _starts_frame(block, frames[-1]):
            frames.append([])
        frames[-1].append(block)
    if frames and not has_end_record and data[position:].strip(b"\0 \t\r\n"):
        raise ValueError("it ends early")
    return FrdIndex(node_count, mesh_count, frames, has_end_record)


def number_frames(data: bytes, frames: list[list[ResultBlock]]) -> bytes:
    """Return `data` with the time of each block replaced by the index of its frame."""
    view = memoryview(data)
    parts: list[bytes | memoryview] = []
    position = 0
    for index, frame in enumerate(frames):
        for block in frame:
            parts += [view[position : block.offset + _TIME_COLUMNS.start], b" %9d.0" % index]
            position = block.offset + _TIME_COLUMNS.stop
    return b"".join([*parts, view[position:]])


def _starts_frame(block: ResultBlock, frame: list[ResultBlock]) -> bool:
    first = frame[0]
    if (block.value, block.analysis_type) != (first.value, first.analysis_type):
        return True
    return block.counter != first.counter and any(block.name == other.name for other in frame)


def _parse_block(data: bytes, offset: int, parameters: bytes, node_count: int) -> tuple[ResultBlock, int]:
    """Return the block at `offset` and its end. `parameters` holds the 1P records before it."""
    header = _RESULT_HEADER.match(data, offset)
    if header is None:
        raise ValueError("it ends early, or a result block has no header")
    line = header[0].partition(b"\n")[0]
    # A 1 in column 38 marks a component that the viewer computes, such as ALL.
    components = [row for row in header[2].splitlines() if row.startswith(b" -5") and row[37:38] != b"1"]
    record_count = int(line[24:36])
    analysis_type = int(line[56:58].strip() or 0)
    format_code = int(line[73:75].strip() or 0)
    if format_code in _BINARY_VALUE_SIZES:
        record_size = 4 + len(components) * _BINARY_VALUE_SIZES[format_code]
        node_ids, end = _scan_binary(data, header.end(), record_count, record_size, node_count)
    else:
        node_ids, end = _scan_text(data, header.end(), 10 if format_code else 5, node_count)
    increment = _INCREMENT.search(parameters)
    # *STEADY STATE DYNAMICS labels its excitation frequencies as times, all of the increment 0.
    is_harmonic = analysis_type == _TRANSIENT and increment is not None and int(increment[1]) == 0
    block = ResultBlock(
        name=header[1].decode(errors="replace").strip(),
        component_names=tuple(row[5:13].decode(errors="replace").strip() for row in components),
        value=float(line[_TIME_COLUMNS]),
        analysis_type=analysis_type,
        counter=line[58:63],
        is_mode=analysis_type in (_FREQUENCY, _BUCKLING) or is_harmonic or b"1PMODE" in parameters,
        offset=offset,
        node_ids=node_ids,
    )
    return block, end


def _scan_binary(
    data: bytes, start: int, record_count: int, record_size: int, node_count: int
) -> tuple[np.ndarray | None, int]:
    end = start + record_count * record_size
    if not start <= end <= len(data):
        raise ValueError("it ends early")
    if record_count == node_count:
        return None, end
    return np.ndarray(record_count, "<i4", data, start, (record_size,)).copy(), end


def _scan_text(data: bytes, start: int, id_width: int, node_count: int) -> tuple[np.ndarray | None, int]:
    terminator = b"\n -3"
    # A complete block of equally long records is recognised by its size, if it spans no 100C header.
    end = start + node_count * (data.find(b"\n", start) + 1 - start) - 1
    if data.startswith(terminator, end) and data.find(b"C", start, end) < 0:
        return None, end + len(terminator)
    end = data.find(terminator, start - 1)
    if end < 0:
        raise ValueError("it ends early")
    node_ids = re.compile(rb"\n -1(.{%d})" % id_width).findall(data, start - 1, end)
    return np.array(node_ids).astype(np.int64), end + len(terminator)
