"""The columns of a point cloud: their numbers, and which of them are coordinates, vectors and fields."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.spreadsheet import (
    SEPARATORS,
    Sheet,
    format_cell,
    parse_sheet,
    read_first_lines,
    read_sheet,
    read_text,
)
from gnocli.meshes.io.units import get_length_units, split_unit
from gnocli.meshes.mesh import Mesh, create_empty_cells
from gnocli.values import fold_text, parse_complex

HEAD_LINES = 40  # are searched for the header of a file of plain numbers
_SEPARATORS = SEPARATORS + " "
_KEYWORD = r"(?:points?|coord(?:inate)?s?|pos(?:ition)?)"
_UNIT = r" ?(?:\(.*\)|\[.*\])?"
# Of several columns for one axis, the one that matches the earliest pattern is the coordinate.
_COORDINATE_PATTERNS = [
    re.compile(rf"[#% ]*(?:{pattern}){_UNIT}")
    for pattern in (
        r"points[:_]([012])",  # ParaView
        r"([xyz])",
        rf"([xyz])[-_ ]?{_KEYWORD}|{_KEYWORD}[-_ :.\[]?([xyz012])\]?",  # x-coordinate, Position[X]
        r"([xyz])[-_ ]location|centroid[-_ :.\[]?([xyz012])\]?|coord[-.]coor([123])",
    )
]
_RADIUS = re.compile(rf"[#% ]*r{_UNIT}")
_ANGLE = re.compile(rf"(?:theta|phi|θ|φ){_UNIT}")
_FLUENT_INDEX_NAMES = ("nodenumber", "cellnumber")


@dataclass(frozen=True, eq=False)
class Columns:
    path: Path
    names: list[str]
    # Returns the column with the given index. With True as the second argument, each cell must be a number.
    parse_values: Callable[[int, bool], np.ndarray]
    units: dict[str, str] = field(default_factory=dict)  # by name, from a row under the header

    @classmethod
    def from_sheet(cls, sheet: Sheet) -> "Columns":
        return cls(sheet.path, sheet.header, lambda *arguments: _parse_column(sheet, *arguments), sheet.units)

    def get_values(self, index: int, is_coordinate: bool = False) -> np.ndarray:
        return self.parse_values(index, is_coordinate)


def read_columns(path: Path, separators: str = _SEPARATORS, edit_text: Callable[[str], str] = str) -> Columns:
    """Read a workbook or a text file. `edit_text` may rewrite the header, and must keep the line numbers."""
    if path.suffix.lower() == ".xlsx":
        return Columns.from_sheet(read_sheet(path))
    head = edit_text(read_first_lines(path, HEAD_LINES))
    return _load_plain_numbers(path, head, path, separators) or Columns.from_sheet(
        parse_sheet(path, edit_text(read_text(path)), separators=separators)
    )


def parse_columns(path: Path, text: str) -> Columns:
    """Parse one section of the file `path`. Leading empty lines give `text` the file's line numbers."""
    lines = text.split("\n")
    head = "\n".join(lines[: next((index for index, line in enumerate(lines) if line), 0) + HEAD_LINES])
    return _load_plain_numbers(path, head, lines, SEPARATORS) or Columns.from_sheet(parse_sheet(path, text))


def _load_plain_numbers(path: Path, head: str, source: Path | list[str], separators: str) -> Columns | None:
    """Parse the rows of `source` with NumPy. Return None unless they hold only numbers that it reads."""
    with suppress(ValueError):  # the general parser reports the cause
        sheet = parse_sheet(path, head, separators=separators)
        if sheet.rows and sheet.separator in ",\t ":  # among semicolons, 1.500 is ambiguous
            values = np.loadtxt(
                source,
                delimiter=sheet.separator.strip(" ") or None,
                skiprows=sheet.line_numbers[0] - 1,
                comments=None,
                encoding="latin-1",
                ndmin=2,
            )
            if values.shape[1] == len(sheet.header):
                return Columns(path, sheet.header, lambda index, _: values[:, index].copy(), sheet.units)
    return None


def build_point_cloud(columns: Columns) -> Mesh:
    columns_by_axis = find_coordinate_columns(columns)
    coordinates = {axis: columns.get_values(index, True) for axis, index in columns_by_axis.items()}
    points = np.zeros((max(map(len, coordinates.values())), 3))
    for axis, values in coordinates.items():
        points[:, axis] = values
    coordinate_names = [columns.names[index] for index in columns_by_axis.values()]
    first_columns: dict[str, int] = {}
    for index, name in enumerate(columns.names):
        if not name or (first_index := first_columns.setdefault(name, index)) == index:
            continue
        # Solvers write the coordinates again if they are among the selected variables.
        is_fluent_coordinate = columns.names[0] in _FLUENT_INDEX_NAMES and name in coordinate_names
        if not (is_fluent_coordinate or _are_equal(columns, first_index, index)):
            raise InputError(f'{columns.path}: two columns are called "{name}"; rename one')
    fields = build_fields(
        columns, {name: i for name, i in first_columns.items() if name not in coordinate_names}
    )
    with prefix_errors(columns.path):
        length_units = get_length_units(
            [
                f"{name} [{columns.units[name]}]" if name in columns.units else name
                for name in coordinate_names
            ]
        )
    fields = _combine_vectors(fields, "[:_]" if "Points_0" in columns.names else ":")
    return Mesh("", points, create_empty_cells(), fields, units=columns.units | length_units)


def build_fields(columns: Columns, indices: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Return the columns at `indices`, by their keys. A complex column becomes two fields."""
    fields: dict[str, np.ndarray] = {}
    for name, index in indices.items():
        values = columns.get_values(index)
        parts = {f"{name}_real": values.real, f"{name}_imag": values.imag} if values.dtype.kind == "c" else {}
        if conflicts := parts.keys() & indices:
            raise InputError(
                f'{columns.path}: the complex column "{name}" needs the name "{min(conflicts)}"; rename one'
            )
        fields |= {part: np.ascontiguousarray(array) for part, array in parts.items()} or {name: values}
    return fields


def parse_axis(name: str) -> int | None:
    """Return the axis of a coordinate's column, or None for another column."""
    return ranked_axis[1] if (ranked_axis := _rank_coordinate(name)) else None


def has_coordinates(names: Sequence[str]) -> bool:
    return {0, 1} <= _list_candidates(names).keys()


def find_coordinate_columns(columns: Columns) -> dict[int, int]:
    """Return the index of each axis's column."""
    candidates = _list_candidates(columns.names)
    is_fluent = columns.names[0] in _FLUENT_INDEX_NAMES
    if len(candidates) < 2 or not all(
        is_fluent or _are_equal(columns, first_index, index)
        for first_index, *indices in candidates.values()
        for index in indices
    ):
        advice = ". In Ansys Mechanical, set File > Options > Export > Include Node Location"
        raise InputError(
            f"{columns.path}: a point cloud needs one column each for x, y and, in 3D, z (or Points:0 to "
            f"Points:2); its columns are: {', '.join(columns.names[:20])}"
            + advice
            * (columns.names[0] == "Node Number")
        )
    return {axis: indices[0] for axis, indices in candidates.items()}


def _rank_coordinate(name: str) -> tuple[int, int] | None:
    """Return the index of the first pattern that `name` matches, and the axis."""
    for rank, pattern in enumerate(_COORDINATE_PATTERNS):
        if match := pattern.fullmatch(fold_text(name)):
            is_one_based = match.lastindex == 3  # Abaqus's COOR1
            return rank, "xyz012".index(match[match.lastindex or 0]) % 3 if not is_one_based else int(
                match[3]
            ) - 1
    return None


def _list_candidates(names: Sequence[str]) -> dict[int, list[int]]:
    """Return, by axis, the columns of the best rank. Without x and y, the columns r and z stand for them."""
    ranked_axes = {index: each for index, name in enumerate(names) if (each := _rank_coordinate(name))}
    ranks = [rank for rank, _ in ranked_axes.values()]
    # Beside two columns of a ParaView export, or of the first three patterns, weaker matches are fields.
    max_rank = next((limit for limit in (0, 2) if sum(rank <= limit for rank in ranks) > 1), 3)
    candidates: dict[int, list[int]] = {}
    for index, (rank, axis) in sorted(ranked_axes.items(), key=lambda item: item[1]):
        if rank <= max_rank and rank == ranked_axes[candidates.get(axis, [index])[0]][0]:
            candidates.setdefault(axis, []).append(index)
    folded_names = [fold_text(name) for name in names]
    radii = [index for index, name in enumerate(folded_names) if _RADIUS.fullmatch(name)]
    if radii and candidates.keys() == {2} and not any(map(_ANGLE.fullmatch, folded_names)):
        return {0: radii, 1: candidates[2]}
    return candidates


def _are_equal(columns: Columns, index: int, other_index: int) -> bool:
    """Whether two columns hold the same numbers, as far as they are rounded, in the same unit."""
    values, other_values = map(columns.get_values, (index, other_index))
    if not values.dtype.kind == other_values.dtype.kind == "f":
        return False
    tolerance = 1e-5 * np.nan_to_num(np.abs(values)).max(initial=0)
    units = {split_unit(columns.names[each])[1] for each in (index, other_index)}
    return len(units) == 1 and np.allclose(values, other_values, 0, tolerance, equal_nan=True)


def _parse_column(sheet: Sheet, column: int, is_coordinate: bool) -> np.ndarray:
    """Return numbers, with NaN for a field's empty cells; or text, if a field holds no number."""
    cells = [row[column] for row in sheet.rows]
    if sheet.separator == "," and "_" not in "".join(cells):  # type: ignore[arg-type]  # NumPy reads 1_2 as 12
        with suppress(ValueError):  # fast path for the usual number format
            return np.array(cells, float)
    numbers = [
        parse_complex(format_cell(cell)) if number is None and not is_coordinate else number
        for cell, number in zip(cells, sheet.parse_numbers(column), strict=True)
    ]
    if not is_coordinate and any(cells) and all(number is None for number in numbers):
        return np.array([format_cell(cell) for cell in cells])
    for line, cell, number in zip(sheet.line_numbers, cells, numbers, strict=True):
        if isinstance(number, InputError):
            raise number
        if number is None and (cell or is_coordinate):
            raise InputError(
                f'{sheet.path}, line {line}: the column "{sheet.header[column]}" holds "{cell}" where a '
                "number belongs; correct it, or remove the row"
            )
    return np.array(numbers, complex if any(isinstance(number, complex) for number in numbers) else float)


def _combine_vectors(columns: dict[str, np.ndarray], separator: str) -> dict[str, np.ndarray]:
    """Combine ParaView's columns U:0, U:1, U:2 into the field U."""
    fields = dict(columns)
    for name in columns:
        if (match := re.fullmatch(rf"(.+)({separator})0", name)) and match[1] not in columns:
            parts: list[np.ndarray] = []
            while (part := f"{match[1]}{match[2]}{len(parts)}") in fields:
                parts.append(fields.pop(part))
            fields[match[1]] = np.column_stack(parts) if len(parts) > 1 else parts[0]
    return fields
