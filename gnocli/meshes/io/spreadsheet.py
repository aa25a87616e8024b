"""CSV, TSV and .xlsx files with a header, and columns of numbers or text."""

import csv
import io
import locale
import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from gnocli.errors import InputError
from gnocli.meshes.io.library_warnings import ignore_warnings_from
from gnocli.values import describe_ambiguity, fold_text, is_ambiguous, parse_by_decimal_mark

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_BYTES = 500_000_000
MAX_COLUMNS = 16_384
_CELL_BYTES = 5  # the limit on cells, including the padding of short rows, is max_bytes / _CELL_BYTES
SAMPLED_ROWS = 200  # the separator and the header are detected in this many rows
SEPARATORS = "\t;|,"  # a decimal comma splits rows evenly too, so on a tie the comma loses

Cell = str | float  # a float is a workbook's number, which needs no parsing

_BRACKETED_UNIT = re.compile(
    r"-?|\[.*\]|\((?![\d.,]{2,}\)).*\)"
)  # (980.5) is an accountant's negative number
_BASE_UNIT = r"(?:[µμumckMG]?(?:m|s|g|N|Pa|W|J|V|Hz)|K|°[CF]?|deg[CF]?|rad|rpm|bar|psi|in|ft|min|h|%)"
_PLAIN_UNIT = re.compile(rf"(?:1/)?{_BASE_UNIT}(?:[ */·^()²³\d-]+|{_BASE_UNIT}){{0,8}}+")
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
_SPACED_CELL = re.compile(r'"([^"]*)"|(\S+(?: (?:\([^\d\s]\S*\)|\[[^\]]*\]))?)')
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)  # Excel's directive
_UNICODE_ENCODINGS = ("utf_8", "utf_16", "utf_32")
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The non-empty rows under the header, each padded to the length of the header."""

    path: Path
    header: list[str]  # stripped; "" above a column with no name
    rows: list[list[Cell]]  # stripped; "" in an empty cell
    line_numbers: list[int]  # the line number of each row, from 1
    separator: str  # "" for a workbook; " " for any run of spaces
    units: dict[str, str] = field(default_factory=dict)  # by column name, from a row under the header

    def parse_numbers(self, column: int) -> list[float | InputError | None]:
        """Return a column's numbers: None for text and empty cells, an error for an ambiguous 1,234."""
        candidate_maps = [_parse_candidates(row[column]) for row in self.rows]
        column_marks = _infer_decimal_marks(candidate_maps)
        numbers: list[float | InputError | None] = []
        for line, row, candidates in zip(self.line_numbers, self.rows, candidate_maps, strict=True):
            if not is_ambiguous(candidates):
                numbers.append(next(iter(candidates.values()), None))
                continue
            possible_marks = column_marks or (
                {"."} if self.separator == "," and "." in str(row[column]) else self._sheet_marks
            )
            if not possible_marks and "." in str(row[column]) and self.separator != ";":
                possible_marks = {"."}
            numbers.append(
                candidates[min(possible_marks)]
                if len(possible_marks) == 1
                else self.build_cell_error(line, column, row[column], describe_ambiguity(candidates))
            )
        return numbers

    def build_cell_error(self, line: int, column: int, cell: Cell, cause: str) -> InputError:
        return InputError(
            f'{self.path}, line {line}: "{format_cell(cell)}" in the column "{self.header[column]}" {cause}'
        )

    @cached_property
    def _sheet_marks(self) -> set[str]:
        return _infer_decimal_marks([_parse_candidates(cell) for row in self.rows for cell in row])


def read_sheet(path: Path, key: str | None = None, max_bytes: int = MAX_BYTES) -> Sheet:
    """Read a table. Its header is the row with a cell named `key`, or else the first row of full width."""
    if (suffix := path.suffix.lower()) != ".xlsx":
        separators = SEPARATORS if suffix in TABLE_SUFFIXES else SEPARATORS + " "
        return parse_sheet(path, read_text(path, max_bytes), key, max_bytes, separators)
    with _check_file(path, max_bytes):
        return _build_sheet(path, _read_workbook_rows(path, key, max_bytes), "", key, max_bytes)


def parse_sheet(
    path: Path, text: str, key: str | None = None, max_bytes: int = MAX_BYTES, separators: str = SEPARATORS
) -> Sheet:
    """Like `read_sheet`, for `text` from the file `path`, whose separator is one of `separators`."""
    separator, numbered_rows = _split_rows(path, text, key, separators)
    return _build_sheet(path, numbered_rows, separator, key, max_bytes)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Decode a file, and convert its line ends to LF."""
    with _check_file(path, max_bytes):
        return _decode_text(path, path.read_bytes())


def read_first_lines(path: Path, line_count: int) -> str:
    """Like `read_text`, but return at least `line_count` lines. UTF-16 is read whole."""
    with path.open("rb") as file:
        data = b"".join(islice(file, line_count))
    return read_text(path) if b"\0" in data else _decode_text(path, data)


def split_at_spaces(line: str) -> list[str]:
    """Keep whole a quoted cell, and a name with its unit in brackets. A header may be a comment."""
    if re.match(r"\s*[#%]\s*[-+.\d]", line):  # a row that is commented out
        return []
    return [quoted or cell for quoted, cell in _SPACED_CELL.findall(line.lstrip("#% "))]


@contextmanager
def _check_file(path: Path, max_bytes: int) -> Iterator[None]:
    try:
        _check_size(path, path.stat().st_size, max_bytes)
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}); check the path") from None


def _build_sheet(
    path: Path, numbered_rows: list[tuple[int, list[Cell]]], separator: str, key: str | None, max_bytes: int
) -> Sheet:
    if not numbered_rows:
        raise InputError(f"{path}: is empty; it needs a header and a row of values")
    header_index = _find_header_index([row for _, row in numbered_rows[:SAMPLED_ROWS]], key)
    header = [format_cell(cell) for cell in numbered_rows[header_index][1]]
    body = [
        (line, row)
        for line, row in numbered_rows[header_index + 1 :]
        if row != numbered_rows[header_index][1]
    ]
    units = {}
    if body and _is_unit_row(body[0][1], body[1][1] if len(body) > 1 else []):
        texts = [format_cell(cell).strip("[]() ") for cell in body.pop(0)[1]]
        units = {name: text for name, text in zip(header, texts, strict=False) if text not in ("", "-")}
    if len(body) > 1 and fold_text(format_cell(body[-1][1][0])).rstrip(":") in _TOTAL_LABELS:
        del body[-1]
    for line, row in body:
        # Between spaces, an empty cell would shift the rest of its row.
        if separator and len(row) != len(header) and (separator == " " or _count_filled(row[len(header) :])):
            raise InputError(
                f"{path}, line {line}: has {len(row)} cells under a header of {len(header)}; name "
                f"every column, and put quotes around a cell that holds {separator!r}"
            )
    if len(header) > MAX_COLUMNS or len(header) * len(body) > max_bytes // _CELL_BYTES:
        raise InputError(
            f"{path}: has {len(body):,} rows of {len(header):,} columns, past the limits of {MAX_COLUMNS:,} "
            f"columns and {max_bytes // _CELL_BYTES:,} cells; remove those that are not needed"
        )
    rows = [(row + [""] * (len(header) - len(row)))[: len(header)] for _, row in body]
    return Sheet(path, header, rows, [line for line, _ in body], separator, units)


def format_cell(cell: Cell) -> str:
    """Return a cell as a spreadsheet shows it: 7, not 7.0."""
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def _parse_candidates(cell: Cell) -> dict[str, float]:
    """Return the number that a cell means under each decimal mark that fits it."""
    return dict.fromkeys(".,", cell) if isinstance(cell, float) else parse_by_decimal_mark(cell)


def _infer_decimal_marks(candidate_maps: Sequence[dict[str, float]]) -> set[str]:
    return {mark for candidates in candidate_maps if len(candidates) == 1 for mark in candidates}


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path}: holds {size / 1e6:,.0f} MB, past the limit of {limit / 1e6:,.0f} MB for such a table; "
            "check that it is the right file, or remove rows and columns that are not needed"
        )


def _count_filled(row: Sequence[Cell]) -> int:
    return len(row) - row.count("")


def _is_unit_row(row: Sequence[Cell], next_row: Sequence[Cell]) -> bool:
    """A unit without brackets must stand above a number, since `K` or `m` may be a label."""
    return all(
        _BRACKETED_UNIT.fullmatch(text)
        or fold_text(text) in ("unit", "units")
        or (_PLAIN_UNIT.fullmatch(text) and index < len(next_row) and _parse_candidates(next_row[index]))
        for index, text in enumerate(map(format_cell, row))
    )


def _has_key(row: Sequence[Cell], key: str | None) -> bool:
    return key is not None and any(fold_text(format_cell(cell)) == key for cell in row)


def _find_header_index(rows: Sequence[Sequence[Cell]], key: str | None) -> int:
    widths = Counter(_count_filled(row) for row in rows)
    width = max(widths, key=lambda width: (widths[width] * width, width))
    keyed_indices = [index for index, row in enumerate(rows) if _has_key(row, key)]
    if keyed_indices:
        return max(keyed_indices, key=lambda index: _count_filled(rows[index]))
    # A column of row numbers often has no name.
    return next(
        index for index, row in enumerate(rows) if _count_filled(row) + (row[0] == "" and width > 2) >= width
    )


def _decode_text(path: Path, data: bytes) -> str:
    """A few accented letters are too few for detection, so likelier encodings get a bonus."""
    from charset_normalizer import from_bytes

    locale_encoding = locale.getencoding()  # on Windows, the code page in which Excel saves
    bonuses = (
        {"cp1252": 0.1}
        | dict.fromkeys([locale_encoding] * locale_encoding.startswith("cp"), 1)
        | dict.fromkeys(_UNICODE_ENCODINGS, 1e3)
    )
    matches = from_bytes(
        data,
        cp_isolation=[*bonuses, *_CODE_PAGES],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    best_match = min(
        matches,
        key=lambda match: match.chaos - max(bonuses.get(name, 0) for name in match.could_be_from_charset),
        default=None,
    )
    if best_match is None or "\0" in str(best_match):
        raise InputError(f'{path}: is not a text file; save it as "CSV UTF-8" or as .xlsx')
    return str(best_match).replace("\r\n", "\n").replace("\r", "\n")


def _split_rows(
    path: Path, text: str, key: str | None, separators: str
) -> tuple[str, list[tuple[int, list[Cell]]]]:
    if directive := _SEPARATOR_LINE.match(text):
        text = text[directive.end() :]

    def split_rows(separator: str, max_rows: int | None) -> list[tuple[int, list[Cell]]]:
        if separator == " ":
            lines = enumerate(islice(io.StringIO(text), max_rows), 1)
            return [(number, [*cells]) for number, line in lines if (cells := split_at_spaces(line))]
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            return [
                (reader.line_num, [cell.strip() for cell in row])
                for row in islice(reader, max_rows)
                if "".join(row).strip()
            ]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote") from None

    def score_separator(separator: str) -> tuple[bool, bool, int]:
        """Rank a separator: it isolates the key, it splits the header, and rows are equally long."""
        rows = [row for _, row in split_rows(separator, SAMPLED_ROWS)]
        header = rows[_find_header_index(rows, key)] if rows else []
        has_names = len(header) > 1 and not any(_parse_candidates(cell) for cell in header[:2])
        is_header = not all(_parse_candidates(cell) for cell in header)  # 2,5 in a single column is no header
        return _has_key(header, key), has_names, sum(len(row) == len(header) > 1 for row in rows) * is_header

    separator = directive[1] if directive else max(separators, key=score_separator)
    return separator, split_rows(separator, None)


def _read_workbook_rows(path: Path, key: str | None, max_bytes: int) -> list[tuple[int, list[Cell]]]:
    """Return the rows of the one sheet that holds the table."""
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()), max_bytes)
        # openpyxl warns of styles that it drops.
        with ignore_warnings_from("openpyxl"), path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some writers state them wrongly
                rows = (
                    [_convert_workbook_cell(value) for value in row]
                    for row in sheet.iter_rows(values_only=True)
                )
                numbered_rows = []
                cell_count = 0
                for line, row in enumerate(rows, 1):  # a few bytes can place a cell at any row and column
                    numbered_rows += [(line, row)] * bool(_count_filled(row))
                    cell_count += len(row) + _CELL_BYTES
                    if cell_count > max_bytes // _CELL_BYTES:
                        raise InputError(
                            f'{path}: the sheet "{sheet.title}" spans more than {max_bytes // _CELL_BYTES:,} '
                            "cells; delete the rows and columns that are not needed"
                        )
                if numbered_rows and sheet.sheet_state == "visible":
                    sheets[sheet.title] = numbered_rows
    except (InputError, OSError):
        raise
    except Exception:  # openpyxl meets a damaged part with any exception at all
        raise InputError(f"{path}: is not an .xlsx workbook, or is cut short; save it again") from None
    names = [
        name for name, rows in sheets.items() if any(_has_key(row, key) for _, row in rows[:SAMPLED_ROWS])
    ]
    names = names or [name for name, rows in sheets.items() if any(_count_filled(row) > 1 for _, row in rows)]
    names = names or list(sheets)
    if len(names) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(names)} each hold a table; keep one, or hide the others"
        )
    return sheets[names[0]] if names else []


def _convert_workbook_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value).strip()
