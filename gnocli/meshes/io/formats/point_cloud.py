"""Point clouds in text files and workbooks. The first lines, not the suffix, tell the solver's layout."""

import re
from itertools import pairwise
from pathlib import Path

from gnocli.errors import InputError
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.comsol import is_comsol_export, open_comsol, read_comsol_axes
from gnocli.meshes.io.formats.point_columns import (
    build_point_cloud,
    find_coordinate_columns,
    has_coordinates,
    read_columns,
)
from gnocli.meshes.io.formats.profiles import is_profile, parse_profiles
from gnocli.meshes.io.formats.tecplot import may_be_tecplot, open_tecplot
from gnocli.meshes.io.spreadsheet import read_sheet, read_text, split_at_spaces
from gnocli.meshes.io.truncation import read_ascii_head
from gnocli.values import fold_text

_NUMBERS_LINE = re.compile(r'[-+\d.,;|eEdD"\s]*\d[-+\d.,;|eEdD"\s]*')
# An Abaqus report repeats its points for each value of these columns.
_ABAQUS_SELECTIONS = ("Step", "Frame", "Section Point")


def may_be_point_cloud(path: Path) -> bool:
    """Distinguish point clouds from tables and logs. An empty CSV file passes, so that it is reported."""
    if (suffix := path.suffix.lower()) == ".xlsx":
        try:
            return _is_point_cloud_header(read_sheet(path).header)
        except InputError:
            return False
    head = read_ascii_head(path)
    if is_comsol_export(head) or is_profile(head) or _is_tecplot(path):
        return True
    if suffix in (".csv", ".tsv"):
        cells = _split_cells(head)
        if not any(cells) or _is_point_cloud_header(cells):
            return True
    return any(
        _is_point_cloud_header(_split_cells(line)) or _is_point_cloud_header(split_at_spaces(line))
        for line, next_line in pairwise(filter(str.strip, head.splitlines()))
        if _NUMBERS_LINE.fullmatch(next_line[:200])
    )


def open_point_cloud(path: Path) -> OpenedFile:
    head = read_ascii_head(path)
    if _is_tecplot(path):
        return open_tecplot(path)
    if is_comsol_export(head):
        return open_comsol(path)
    blocks = parse_profiles(path, read_text(path)) if is_profile(head) else [_read_single_block(path)]
    return OpenedFile([], lambda _: blocks)


def read_coordinate_axes(path: Path) -> list[int]:
    """Return the axes that have a column; all for a profile or Tecplot. Any other coordinate is read as 0."""
    head = read_ascii_head(path)
    if is_comsol_export(head):
        return read_comsol_axes(path)
    if is_profile(head) or _is_tecplot(path):
        return [0, 1, 2]
    return sorted(find_coordinate_columns(read_columns(path)))


def _is_tecplot(path: Path) -> bool:
    return path.suffix.lower() == ".dat" and may_be_tecplot(path)


def _split_cells(text: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split(r"[,;|\t\r\n]", text)]


def _is_point_cloud_header(names: list[str]) -> bool:
    return "case" not in map(fold_text, names) and has_coordinates(names)


def _read_single_block(path: Path) -> Block:
    columns = read_columns(path)
    for name in _ABAQUS_SELECTIONS if "ODB Name" in columns.names else ():
        if name in columns.names and len(set(columns.get_values(columns.names.index(name)).tolist())) > 1:
            raise InputError(f'{path}: the column "{name}" has several values; report only one of them')
    return Block((), build_point_cloud(columns))
