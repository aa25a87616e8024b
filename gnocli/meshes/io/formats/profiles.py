"""Named sets of points: the [Name] and [Data] sections of CFD-Post, CFX and Fluent, and Fluent's profiles."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.meshes.cell_types import LINE, POLYGON, TRIANGLE
from gnocli.meshes.concatenation import compute_offsets
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.formats.point_columns import Columns, build_point_cloud, parse_columns
from gnocli.meshes.io.numbering import Numbering
from gnocli.meshes.mesh import Cells

_SECTION = re.compile(r"\n\[(name|data|faces|lines|parameters|spatial fields)\][,; \t]*(?=\n)", re.I)
_FLUENT_HEADER = re.compile(r"\(\s*\(\s*([^\s()]+)\s+(?:[a-z]+\s+)?(\d+)(?:\s+(\d+))?\s*\)")
_FLUENT_FIELD = re.compile(r"\(\s*([^\s()]+)\s([^()]*)\)")
_CELL_TYPES_BY_SIZE = np.array([0, 1, LINE, TRIANGLE, 9, POLYGON], np.uint8)


def is_profile(head: str) -> bool:
    return bool(_FLUENT_HEADER.match(head.lstrip()) or re.search(r"(?im)^\[data\]", head))


def parse_profiles(path: Path, text: str) -> list[Block]:
    """Return a block for each profile or locator."""
    if _FLUENT_HEADER.match(text.lstrip()):
        _, *parts = _FLUENT_HEADER.split(text)
        return [_parse_fluent_profile(path, *parts[start : start + 4]) for start in range(0, len(parts), 4)]
    text = re.sub(r"\n#.*", "\n", f"\n{text}\n")
    headings = list(_SECTION.finditer(text))
    name = ""
    blocks = []
    for heading, stop in zip(headings, [*(each.start() for each in headings[1:]), None], strict=True):
        body = text[heading.end() : stop]
        if (section := heading[1].lower()) == "name":
            name = body.strip(" \t\n,;")
        elif section == "data":
            blank_lines = "\n" * (
                text.count("\n", 0, heading.end()) - 1
            )  # errors give the file's line numbers
            mesh = build_point_cloud(parse_columns(path, blank_lines + body.replace(" null", " nan")))
            blocks.append(Block((name,), mesh))
        elif section in ("faces", "lines") and body.strip():
            mesh = blocks[-1].mesh
            node_ids = mesh.point_fields.get("Node Number", np.arange(len(mesh.points)))
            blocks[-1] = Block((name,), replace(mesh, cells=_parse_cells(body, Numbering(node_ids, "node"))))
    return blocks


def _parse_cells(text: str, nodes: Numbering) -> Cells:
    """Each line lists the nodes of one face or line. A node number of -1 marks its end here."""
    numbers = np.fromstring(
        re.sub(r"\s*\n\s*", " -1 ", text.replace(",", " ").strip() + "\n"), np.int64, sep=" "
    )
    sizes = np.diff(np.flatnonzero(numbers < 0), prepend=-1) - 1
    cell_types = _CELL_TYPES_BY_SIZE.take(sizes, mode="clip")
    return Cells(cell_types, compute_offsets(sizes), nodes.find_indices(numbers[numbers >= 0]))


def _parse_fluent_profile(
    path: Path, name: str, row_count: str, column_count: str | None, body: str
) -> Block:
    fields = [(key, np.fromstring(values, sep=" ")) for key, values in _FLUENT_FIELD.findall(body)]
    point_count = int(row_count) * int(column_count or 1)
    if body.count(")") != len(fields) + 1 or any(len(values) != point_count for _, values in fields):
        raise ValueError(f'the profile "{name}" does not have {point_count} values of each field')
    columns = Columns(path, [key for key, _ in fields], lambda index, _: fields[index][1])
    return Block((name,), build_point_cloud(columns))
