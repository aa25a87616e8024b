"""The parameter table, with one row per case. It may consist of several files."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from gnocli.data.columns import parse_column
from gnocli.data.row_keys import CASE_COLUMN, RowIndex, build_path_key, build_row_keys, find_key_columns
from gnocli.errors import InputError, suggest_name
from gnocli.meshes.io.collections import get_absolute_path
from gnocli.meshes.io.discovery import HELD_OUT_NAMES, TRAIN_NAMES, expand_pattern, get_natural_sort_key
from gnocli.meshes.io.spreadsheet import Sheet, format_cell, read_sheet
from gnocli.values import fold_text

MAX_BYTES = 50_000_000
type ParsedCell = float | str | InputError


class TablePart:
    """One file of a table. Cells are validated on access, so unused invalid cells raise no error.

    Attributes:
        owners: For a sheet without a key column, the case or the run directory of each row.
        scope: The directory whose cases take their values from this file rather than from another.
    """

    def __init__(self, sheet: Sheet, owners: Sequence[Path] = (), scope: Path | None = None) -> None:
        self.sheet = sheet
        self.owners = owners
        self.scope = get_absolute_path(scope) if scope else None
        self._column_indices: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(sheet.header):
            self._column_indices[fold_text(name)].append(index)
        self._parsed_columns: dict[tuple[int, bool], list[ParsedCell]] = {}
        self.has_case_column = CASE_COLUMN in self._column_indices
        key_indices = [] if owners else find_key_columns(sheet)
        if self.has_case_column and key_indices:
            key_indices = [self._find_column_index(CASE_COLUMN)]
        self.key_headers = [sheet.header[index] for index in key_indices]
        names_by_row = [[format_cell(row[index]) for index in key_indices] for row in sheet.rows]
        self.row_names = [owner.name for owner in owners] or [next(iter(each), "") for each in names_by_row]
        self.keys_by_row = [{build_path_key(owner)} for owner in owners] or [
            set().union(*map(build_row_keys, names)) for names in names_by_row
        ]

    def has_column(self, name: str) -> bool:
        return fold_text(name) not in (CASE_COLUMN, "") and fold_text(name) in self._column_indices

    def parse_column(self, name: str, categorical: bool) -> list[ParsedCell]:
        key = self._find_column_index(name), categorical
        if key not in self._parsed_columns:
            self._parsed_columns[key] = parse_column(self.sheet, *key)
        return self._parsed_columns[key]

    def get_cell(self, row: int, case_name: str, name: str, categorical: bool) -> float | str:
        cell = self.parse_column(name, categorical)[row]
        if isinstance(cell, InputError):
            raise cell
        if cell == "" or (isinstance(cell, float) and not math.isfinite(cell)):
            source = self.owners[row] if self.scope is None and self.owners else self.describe_row(row)
            raise InputError(
                f'{source}: "{name}" of the case "{case_name}" is {"empty" if cell == "" else cell}; '
                "give it a value"
            )
        return cell

    def describe_row(self, row: int) -> str:
        return f"{self.sheet.path}, line {self.sheet.line_numbers[row]}"

    def _find_column_index(self, name: str) -> int:
        indices = self._column_indices[fold_text(name)]
        exact_indices = [index for index in indices if self.sheet.header[index] == name.strip()]  # T beside t
        if len(exact_indices or indices) > 1:
            raise InputError(
                f'{self.sheet.path}: has {len(indices)} columns named "{name}"; rename or remove one'
            )
        return (exact_indices or indices)[0]


class ParameterTable:
    """The rows of `parts` in sequence. A case may have a row in several parts, with other columns in each."""

    def __init__(self, path: Path, parts: Sequence[TablePart]) -> None:
        self.path = path  # the file, or the first pattern
        self.parts = parts
        headers = dict.fromkeys(name for part in parts for name in part.sheet.header)
        self.columns = [name for name in headers if name and fold_text(name) != CASE_COLUMN]
        self.key_headers = list(dict.fromkeys(name for part in parts for name in part.key_headers))
        self.row_names = [name for part in parts for name in part.row_names]
        self._locations = [(part, row) for part in parts for row in range(len(part.row_names))]
        self._index = RowIndex([keys for part in parts for keys in part.keys_by_row], self.key_headers)
        self._parts_by_column: dict[str | None, set[TablePart]] = {None: set(parts)}
        self._scopes_by_column: dict[str | None, set[str | None]] = {}

    def has_column(self, name: str) -> bool:
        return bool(self._get_parts(name))

    def has_case(self, case_name: str, case_path: Path) -> bool:
        """Whether a row names this case."""
        return self.find_row(case_name, case_path) is not None

    def find_row(self, case_name: str, case_path: Path, by_number: bool = True) -> int | None:
        """Return the index of the first row that names this case. With `by_number`, 1 also names run_1."""
        return next(iter(self._find_rows(case_name, case_path, None, by_number)), None)

    def get_texts(self, column: str) -> list[str]:
        """Return a column's cells as written, unchecked."""
        sheets = [part.sheet for part in self.parts if column in part.sheet.header]
        return [format_cell(row[sheet.header.index(column)]) for sheet in sheets for row in sheet.rows]

    def get_case_values(
        self, case_name: str, case_path: Path, column_names: Sequence[str], categories: Collection[str] = ()
    ) -> dict[str, float | str]:
        """Return the named cells of this case's row. The columns in `categories` may hold any label."""
        if not column_names:
            self._locate_row(case_name, case_path, None)
        cells = {}
        locations: dict[frozenset[TablePart], tuple[TablePart, int]] = {}
        for name in column_names:
            parts = frozenset(self._require_parts(name))
            if parts not in locations:
                locations[parts] = self._locate_row(case_name, case_path, name)
            part, row = locations[parts]
            cells[name] = part.get_cell(row, case_name, name, name in categories)
        return cells

    def parse_rows(
        self, column_names: Sequence[str], categories: Collection[str] = ()
    ) -> list[tuple[str, dict[str, float | str]]]:
        """Return every row's name and named cells. Without a `case` column the rows are numbered."""
        (part,) = self.parts
        digit_count = len(str(len(self.row_names)))
        first_lines: dict[str, int] = {}
        for row, (line, row_name) in enumerate(zip(part.sheet.line_numbers, self.row_names, strict=True)):
            name = row_name if part.has_case_column else f"row_{row + 1:0{digit_count}}"
            if not name:
                raise InputError(
                    f'{self.path}, line {line}: the cell in the column "{CASE_COLUMN}" is empty; name it'
                )
            if first_lines.setdefault(name, line) != line:
                raise InputError(
                    f'{self.path}: lines {first_lines[name]} and {line} both name "{name}"; keep one'
                )
        for column in column_names:
            self._require_parts(column)
        return [
            (name, {each: part.get_cell(row, name, each, each in categories) for each in column_names})
            for row, name in enumerate(first_lines)
        ]

    def parse_column(self, name: str, categorical: bool = False) -> list[ParsedCell]:
        """Return every row's value in a column: "" for an empty cell, and an error for an invalid one."""
        parts = self._require_parts(name)
        return [
            cell
            for part in self.parts
            for cell in (
                part.parse_column(name, categorical) if part in parts else [""] * len(part.row_names)
            )
        ]

    def _get_parts(self, column: str | None) -> set[TablePart]:
        if column not in self._parts_by_column:
            self._parts_by_column[column] = {part for part in self.parts if part.has_column(str(column))}
        return self._parts_by_column[column]

    def _require_parts(self, column: str) -> set[TablePart]:
        if not (parts := self._get_parts(column)):
            raise InputError(f'{self.path}: has no column "{column}"; {suggest_name(column, self.columns)}')
        return parts

    def _find_rows(self, name: str, path: Path, column: str | None, by_number: bool = True) -> list[int]:
        """Search the parts with `column` whose scope is the nearest directory above the case, or else all."""
        parts = self._get_parts(column)
        if column not in self._scopes_by_column:
            self._scopes_by_column[column] = {part.scope for part in parts}
        absolute_path = Path(get_absolute_path(path))
        directories = map(str, (absolute_path, *absolute_path.parents))
        scope = next(filter(self._scopes_by_column[column].__contains__, directories), None)

        def accepts_row(row: int) -> bool:
            part = self._locations[row][0]
            return part in parts and scope in (None, part.scope)

        return self._index.find_rows(name, Path(path), accepts_row, by_number)

    def _locate_row(self, name: str, path: Path, column: str | None) -> tuple[TablePart, int]:
        locations = [self._locations[row] for row in self._find_rows(name, path, column)]
        if column is None:  # other files may hold other columns
            locations = [location for location in locations if location[0] is locations[0][0]]
        if len(locations) == 1:
            return locations[0]
        if locations:
            (part, row), (other_part, other_row) = locations[:2]
            lines = f"{part.describe_row(row)} and {other_part.describe_row(other_row)}"
            if part is other_part:
                numbers = part.sheet.line_numbers
                lines = f"{part.sheet.path}: lines {numbers[row]} and {numbers[other_row]}"
            raise InputError(
                f'{lines} both name the case "{name}"; keep one, or write each case\'s full name'
            )
        if not self.key_headers and not any(part.owners for part in self.parts):
            raise InputError(
                f'{self.path}: has no column "{CASE_COLUMN}"; add one that names each case\'s file or '
                f"directory (the header reads: {', '.join(self.parts[0].sheet.header)})"
            )
        advice = "add a file with its values"
        if CASE_COLUMN in map(fold_text, self.key_headers):
            advice = f'add one with that name in the column "{CASE_COLUMN}"'
        elif self.key_headers:
            advice = (
                f'add one with that name in the column "{self.key_headers[0]}", which is the key because the '
                f'table has no column "{CASE_COLUMN}"'
            )
        raise InputError(f'{self.path}: has no row for the case "{name}" ({path}); {advice}')


def read_table(patterns: Path | str | Sequence[Path | str]) -> ParameterTable:
    """Read one file, or all the files of several paths or globs."""
    paths = [Path(patterns)] if isinstance(patterns, Path | str) else list(map(Path, patterns))
    if len(paths) == 1 and (paths[0].exists() or not re.search(r"[*?[]", str(paths[0]))):
        return ParameterTable(paths[0], [TablePart(_read_rows(paths[0]))])
    files = [file for path in paths for file in sorted(expand_pattern(path), key=get_natural_sort_key)]
    sheets = [_read_rows(file) for file in dict.fromkeys(files) if not file.name.startswith("~$")]
    name_counts = Counter(_mask_numbers(sheet.path) for sheet in sheets)
    return ParameterTable(
        paths[0], [_build_part(sheet, name_counts[_mask_numbers(sheet.path)] == 1) for sheet in sheets]
    )


def _read_rows(path: Path) -> Sheet:
    sheet = read_sheet(path, CASE_COLUMN, MAX_BYTES)
    if not sheet.rows:
        raise InputError(f"{path}: has a header and no rows; add a row for each case")
    return sheet


def _mask_numbers(path: Path) -> Path:
    return path.with_name(re.sub(r"\d+", "0", path.name))


def _build_part(sheet: Sheet, is_alone: bool) -> TablePart:
    """A single row without a key belongs to its directory if `is_alone`, and else to its file name."""
    directory = sheet.path.parent
    if len(sheet.rows) == 1 and not find_key_columns(sheet, accepts_any_header=False):
        if is_alone:
            return TablePart(sheet, [directory], directory)
        part = TablePart(sheet, [sheet.path], directory)
        numbers = re.findall(r"\d+", sheet.path.stem)
        part.keys_by_row = [
            build_row_keys(sheet.path.stem) | build_row_keys(numbers[0] * (len(numbers) == 1))
        ]
        return part
    # train.csv and params_train.csv describe the directory train beside them.
    subdirectories = (directory / word for word in re.findall(r"[^\W\d_]+", sheet.path.stem))
    return TablePart(sheet, scope=next(filter(_is_split_directory, subdirectories), directory))


def _is_split_directory(path: Path) -> bool:
    return path.name.casefold() in (*TRAIN_NAMES, *HELD_OUT_NAMES) and path.is_dir()
