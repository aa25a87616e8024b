"""COMSOL's data export in spreadsheet format. The column `T (K) @ t=1, k=2` is a field of one solution."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.point_columns import HEAD_LINES, Columns, build_fields, parse_axis, read_columns
from gnocli.meshes.io.spreadsheet import read_first_lines
from gnocli.meshes.io.units import COORDINATES, TIMES, split_unit
from gnocli.meshes.mesh import Mesh, create_empty_cells
from gnocli.values import parse_complex, parse_number

Parameters = dict[str, float | str]

_COMMENT_LINES = re.compile(r'(?:"?%.*\n|\n)+')
_METADATA = re.compile(r'^"?% ?([^:,;\t\n]+)[:,;\t][\s"]*?([^\s,;"]+)', re.M)
_TIME_NAMES = ("t", "time", "temps", "zeit", "tiempo", "tempo", "时间", "時間")
_MODE_NAMES = ("lambda", "eigenfrequency", "eigenvalue")
_EXPORT_ADVICE = "export it from COMSOL as a .csv file, with the data format Spreadsheet"


@dataclass(frozen=True, eq=False)
class _Case:
    """The solutions that have the same parameters: one, or time steps, or modes."""

    parameters: Parameters
    units: dict[str, str]
    step_name: str  # the variable that distinguishes the solutions, or ""
    solutions: list[tuple[float, dict[str, int]]]  # the value of that variable, and each field's column


@dataclass(frozen=True, eq=False)
class _Export:
    columns: Columns
    axes: list[int]  # of the leading columns
    mesh: Mesh  # without fields
    field_columns: dict[str, int]  # by the column's full name
    cases: list[_Case]


def is_comsol_export(head: str) -> bool:
    """Its tables of derived values have the same first lines, and no dimension."""
    return re.match(r'(?:"?%.*\n)*"?%(?: ?Dimension[:,;\t]|.* @ )', head) is not None


def open_comsol(path: Path, case_index: int | None = None) -> OpenedFile:
    """Open one case. Without `case_index`, a sweep of several has a field for each column."""
    export = _read_export(path)

    def build_blocks(field_columns: dict[str, int], units: dict[str, str]) -> list[Block]:
        fields = build_fields(export.columns, field_columns)
        return [Block((), replace(export.mesh, point_fields=fields, units=export.mesh.units | units))]

    if case_index is None and len(export.cases) != 1:
        return OpenedFile([], lambda _: build_blocks(export.field_columns, {}))
    if not 0 <= (case_index or 0) < len(export.cases):
        raise InputError(f"{path}: holds {len(export.cases)} cases; give a number from 1 to that count")
    case = export.cases[case_index or 0]
    solutions = list(case.solutions)
    if case.step_name in _TIME_NAMES:
        solutions.sort(key=lambda solution: solution[0])
    step_values = [value for value, _ in solutions]
    if case.step_name not in _MODE_NAMES and len(set(step_values)) < len(step_values):
        raise InputError(f"{path}: two solutions have the same time and parameters; export only one of them")
    if (
        case_index is None
        and path.suffix.lower() == ".csv"
        and not any("," in key for key in export.field_columns)
    ):
        # Recipes and models may name a column in full, as in `T (K) @ t=1`.
        solutions[-1] = step_values[-1], solutions[-1][1] | export.field_columns
    return OpenedFile(
        step_values if case.step_name in _TIME_NAMES else [],
        lambda step: build_blocks(solutions[step][1], case.units),
        step_values if case.step_name in _MODE_NAMES else (),
    )


def read_case_parameters(path: Path) -> list[Parameters]:
    """Return the swept parameters of each case in the file."""
    return [case.parameters for case in _read_export(path).cases]


def read_comsol_axes(path: Path) -> list[int]:
    return _read_export(path).axes


def _read_export(path: Path) -> _Export:
    status = path.stat()
    return _parse_export(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)  # each case of a sweep opens the same file
def _parse_export(path: Path, version: tuple[int, ...]) -> _Export:
    text = read_first_lines(path, HEAD_LINES)
    comments = match[0].rstrip("\n") if (match := _COMMENT_LINES.match(text)) else ""
    if re.search(r'^"?% (Grid|Coordinates)\b', comments, re.M):
        raise InputError(f"{path}: has the data format Grid or Sectionwise; {_EXPORT_ADVICE}")
    preamble, _, header = comments.rpartition("\n")
    metadata = dict(_METADATA.findall(preamble))
    first_row = text[len(comments) :].lstrip("\n").partition("\n")[0].strip()
    separator = next((each for each in ";\t" if each in first_row), "")
    separator = separator or ("," if "," in first_row and len(first_row.split()) == 1 else " ")
    names = _split_header(header.replace('"', "").strip("% \t,;"), separator)
    if len(names) != len(first_row.rstrip(separator).split(separator.strip(" ") or None)):
        raise InputError(f"{path}: its {len(names)} column names do not match its rows; {_EXPORT_ADVICE}")
    quoted_header = "\n" * comments.count("\n") + separator.join(f'"{name}"' for name in names)
    columns = read_columns(path, separator, lambda text: quoted_header + text[len(comments) :])
    axes = _find_axes(names, int(metadata.get("Dimension", 0)))
    coordinates = [columns.get_values(index, True) for index in range(len(axes))]
    if len(coordinates[0]) < int(metadata.get("Nodes", 0)):
        raise ValueError(f"it has {len(coordinates[0])} rows for {metadata['Nodes']} nodes")
    points = np.zeros((len(coordinates[0]), 3))
    points[:, axes] = np.transpose(coordinates)
    units = {COORDINATES: metadata["Length unit"].lower()} if "Length unit" in metadata else {}
    field_columns = {name: index for index, name in enumerate(names) if index >= len(axes)}
    mesh = Mesh("", points, create_empty_cells(), units=units)
    return _Export(columns, axes, mesh, field_columns, _group_columns(names, len(axes)))


def _split_header(header: str, separator: str) -> list[str]:
    """Names are not quoted, and hold both commas and spaces. A long one is followed by a single space."""
    if separator == " ":
        name_pattern = r"\S+(?: \(\S*(?:\)| \S+\)(?!\S)))?"
        boundary = rf"(.*?)\s+({name_pattern})"
    else:
        name_pattern = rf"(?:\([^()]*\)|[^{separator}])+"
        boundary = rf"(.*=[^{separator}]*|[^{separator}]*){separator}(.*)"
    first_text, *texts = header.split(" @ ")
    names = re.findall(name_pattern, first_text)
    for text in texts[:-1]:  # a solution's label, then the next column's expression
        if parts := re.fullmatch(boundary, text):
            names[-1:] = f"{names[-1]} @ {parts[1]}", parts[2]
    if texts:
        names[-1] += f" @ {texts[-1]}"
    return [name.strip() for name in names]


def _find_axes(names: list[str], dimension: int) -> list[int]:
    """Return the axes of the leading columns. Those of an axisymmetric model, r and z, are x and y."""
    axes: list[int] = []
    for name in names[:3]:
        if (
            (axis := parse_axis(name)) is None
            or axis in axes
            or (split_unit(name)[1] and len(axes) >= dimension > 0)
        ):
            break
        axes.append(axis)
    return axes if len(axes) >= max(dimension, 1) else list(range(dimension or 2))


def _group_columns(names: list[str], first_index: int) -> list[_Case]:
    solutions: dict[tuple[str, int], dict[str, int]] = {}
    name_counts: Counter[str] = Counter()  # two modes may have the same frequency, and so the same label
    for index, name in list(enumerate(names))[first_index:]:
        expression, _, label = name.partition(" @ ")
        solutions.setdefault((label, name_counts[name] if label else 0), {}).setdefault(expression, index)
        name_counts[name] += 1
    cases: dict[tuple[object, ...], _Case] = {}
    for (label, _), field_columns in solutions.items():
        parameters, units = _parse_label(label)
        step_name = next((key for key in parameters if key.lower() in (*_TIME_NAMES, *_MODE_NAMES)), "")
        step_name = "" if step_name == "T" else step_name
        step_value = float(parameters.pop(step_name, 0))
        units = {TIMES if key == step_name else key: unit for key, unit in units.items()}
        case = _Case(parameters, units, step_name.lower(), [])
        cases.setdefault(tuple(parameters.items()), case).solutions.append((step_value, field_columns))
    return list(cases.values())


def _parse_label(label: str) -> tuple[Parameters, dict[str, str]]:
    """Return the values and units in a label such as `3: t=0.5 s, k=2`."""
    parameters: Parameters = {}
    units = {}
    for assignment in re.split(r", ?(?=[^,=]+=)", re.sub(r"^\d+: ", "", label)) if label else ():
        name, _, text = assignment.rpartition("=")
        name = name.strip() or "solution"
        number_text, _, unit = text.strip().partition(" ")
        number = parse_number(number_text)
        if name.lower() in _MODE_NAMES and (complex_number := parse_complex(number_text)) is not None:
            number = complex_number.real
        parameters[name] = text.strip() if number is None else number
        if unit and number is not None:
            units[name] = unit
    return parameters, units
