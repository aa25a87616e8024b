"""Ansys archive files (`.cdb`) in the blocked format: nodes, elements and components.

ansys-mapdl-reader skips every NBLOCK and EBLOCK after the first, and the ETBLOCK of current releases.
"""

import re
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.formats.ansys_blocks import parse_block
from gnocli.meshes.io.formats.ansys_mesh import MAX_NODE_COUNT, AnsysMesh, ElementType, Model
from gnocli.meshes.io.truncation import read_head

_COMMAND = re.compile(rb"^[ \t]*([A-Za-z]+)[ \t]*,([^\n!]*).*\n", re.M)
_EXPORT_ADVICE = "write it from Mechanical APDL with CDWRITE,DB, in the default BLOCKED format"
_ELEMENT_HEADER_LENGTH = 11


def is_ansys_archive(path: Path) -> bool:
    """Exclude the binary databases of other programs."""
    return b"\0" not in read_head(path, 512)


def open_ansys_archive(path: Path) -> OpenedFile:
    data = path.read_bytes()
    with prefix_errors(path):
        block = AnsysMesh(_parse_model(data if data.endswith(b"\n") else data + b"\n")).build_block({}, {})
    return OpenedFile([], lambda _: [block])


def _parse_model(data: bytes) -> Model:
    node_blocks = []
    element_blocks = []
    types: dict[int, ElementType] = {}
    components: dict[str, dict[str, np.ndarray]] = {"NODE": {}, "ELEM": {}}
    position = 0
    while match := _COMMAND.search(data, position):
        position = match.end()
        command = match[1].decode().upper()
        first, second, third, *_ = map(str.strip, f"{match[2].decode('latin-1')},,".upper().split(","))
        if command == "NBLOCK":
            # The id precedes two more integers, except in Mechanical's files.
            first_column = (
                1 if re.match(rb"\s*\(1?i\d+,\d*[efg]", data[position : position + 32], re.I) else 3
            )
            rows, position = parse_block(data, position, np.float64)
            node_blocks.append((rows[:, 0].astype(np.int64), rows[:, first_column : first_column + 3]))
        elif command == "EBLOCK":
            rows, position = parse_block(data, position, np.int32)
            if second == "SOLID":
                element_blocks.append(_join_element_lines(rows))
            elif second or any(types[key].is_material for key in types.keys() & rows[:1, 1].tolist()):
                raise InputError(f"gno has no reader for EBLOCK without the key SOLID; {_EXPORT_ADVICE}")
        elif command == "CMBLOCK":
            rows, position = parse_block(data, position, np.int64, int(third))
            components.get(second[:4], {})[first] = _expand_ranges(rows.ravel()[: int(third)])
        elif command == "ETBLOCK":
            rows, position = parse_block(data, position, np.int64)
            types |= {
                type_id: ElementType(number, option) for type_id, number, option in rows[:, :3].tolist()
            }
        elif command == "ET" and first.isdigit():
            types[int(first)] = ElementType(int(re.sub(r"\D", "", second) or 0), int(third or 0))
        elif command.startswith("KEYO") and first.isdigit() and second == "1":
            types[int(first)] = types[int(first)]._replace(first_option=int(third or 0))
    if not node_blocks or not element_blocks:
        raise InputError(f"it has no NBLOCK or no EBLOCK with the key SOLID; {_EXPORT_ADVICE}")
    node_ids, points = map(np.concatenate, zip(*node_blocks, strict=True))
    element_ids, type_ids, nodes = map(np.concatenate, zip(*element_blocks, strict=True))
    return Model(
        node_ids, points, element_ids, type_ids, nodes, types, components["NODE"], components["ELEM"]
    )


def _join_element_lines(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids, type ids and nodes. An element has a second line if its nodes do not fit the first."""
    line_node_count = rows.shape[1] - _ELEMENT_HEADER_LENGTH
    is_first_line = rows[:, MAX_NODE_COUNT - line_node_count] != 0  # a second line ends before this field
    is_continued = is_first_line & (rows[:, 8] > line_node_count)
    if is_continued[-1:].any():
        raise ValueError("an EBLOCK ends within an element")
    first_rows = np.flatnonzero(~np.roll(is_continued, 1))
    nodes = np.zeros((len(first_rows), MAX_NODE_COUNT), np.int32)
    nodes[:, :line_node_count] = rows[first_rows, _ELEMENT_HEADER_LENGTH:]
    mask = is_continued[first_rows]
    nodes[mask, line_node_count:] = rows[first_rows[mask] + 1, : MAX_NODE_COUNT - line_node_count]
    return rows[first_rows, 10], rows[first_rows, 1], nodes


def _expand_ranges(values: np.ndarray) -> np.ndarray:
    """A negative id ends a range that starts after the previous id."""
    if not values.all():
        raise ValueError("a CMBLOCK ends early")
    counts = np.where(values < 0, -values - np.abs(np.roll(values, 1)), 1)
    return np.repeat(np.abs(values) + 1 - counts.cumsum(), counts) + np.arange(counts.sum())
