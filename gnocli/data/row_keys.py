"""Which rows of a table name a case: by its path, by its name, or by the number in its name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from gnocli.meshes.io.collections import get_absolute_path
from gnocli.meshes.io.spreadsheet import Sheet, format_cell
from gnocli.values import fold_text

type RowKey = tuple[str, str]  # the kind of match, and a text

CASE_COLUMN = "case"
_CASE_WORD = "case|run|experiment|exp|simulation|sim|sample|design[ _-]?point|design|dp|job|trial"
# In order of precedence. Row counters such as "index" are absent, since they need not be the cases' numbers.
_KEY_HEADERS = (
    re.compile(CASE_COLUMN),
    re.compile(rf"(?:({_CASE_WORD})|file|directory|folder)[ _-]?(?:id|name|no\.?|nr\.?|num|number|#)?"),
    re.compile("name"),
    re.compile("id"),
)
_NUMBERED_NAME = re.compile(r"([^\W\d_]*)[-_. ]*(\d+)")
_CASE_NUMBER = re.compile(rf"(?<![a-z])({_CASE_WORD})[-_ ]?(\d+)(?!\.?\d)|^()(\d+)$")
_EXPORT_DIRECTORY_NAMES = {"vtk", "ensight", "export", "meshes", "output", "postprocessing", "results"}


def is_key_header(header: str) -> bool:
    return any(pattern.fullmatch(fold_text(header)) for pattern in _KEY_HEADERS)


def find_key_columns(sheet: Sheet, accepts_any_header: bool = True) -> list[int]:
    """Return the indices of the columns that name the cases.

    With `accepts_any_header`, the last resort is a first column of distinct texts.
    """

    def list_texts(index: int) -> list[str]:
        return [text for row in sheet.rows if (text := format_cell(row[index]))]

    def has_names(index: int) -> bool:
        return all(number is None for number in sheet.parse_numbers(index))

    headers = list(map(fold_text, sheet.header))
    for pattern in _KEY_HEADERS:
        indices = [index for index, header in enumerate(headers) if pattern.fullmatch(header)]
        if pattern.pattern != CASE_COLUMN:  # a column with few labels holds categories
            indices = [index for index in indices if 2 * len(set(list_texts(index))) > len(sheet.rows)]
        if indices:
            return indices
    return [0] if accepts_any_header and len(set(list_texts(0))) == len(sheet.rows) and has_names(0) else []


def get_run_directory(path: Path) -> Path:
    """Return the directory of `path` or, for run_12/VTK/flow.vtm, the one above it."""
    directory = Path(get_absolute_path(path)).parent
    return directory.parent if directory.name.casefold() in _EXPORT_DIRECTORY_NAMES else directory


def build_path_key(path: Path) -> RowKey:
    """Return the key of a row that belongs to the case at `path`, or to those in that directory."""
    return "path", get_absolute_path(path)


def build_row_keys(row_name: str) -> set[RowKey]:
    """Return a row's lookup keys: its name as written, case-folded, and without suffix or parents."""
    if not row_name:
        return set()
    path = PurePosixPath(_normalise_path(row_name))
    keys = {("exact", str(path)), ("folded", str(path).casefold())}
    numbered = _NUMBERED_NAME.fullmatch(re.sub(r"^(\d+)\.0+$", r"\1", row_name).casefold())
    if numbered and row_name[0].isalnum():
        keys.add(_build_number_key(*numbered.groups()))
    if path.suffix[1:2].isalpha():  # run_1.msh also names run_1.vtu, but mach_0.8 has no suffix
        path = path.with_suffix("")
    # test/a must not match train/a, so one directory stays, unless the path may be from another machine.
    part_counts = (1, 2) if path.is_absolute() or ":" in row_name else (2,)
    return keys | {("bare", _normalise_stem("/".join(path.parts[-count:]))) for count in part_counts}


class RowIndex:
    """`key_headers` tell which number in a path is meant: `Run` selects the 3 of `sim_1/run_3.vtu`."""

    def __init__(self, keys_by_row: Sequence[set[RowKey]], key_headers: Sequence[str]) -> None:
        self._rows_by_key: dict[RowKey, list[int]] = defaultdict(list)
        for row, keys in enumerate(keys_by_row):
            for key in keys:
                self._rows_by_key[key].append(row)
        matches = (_KEY_HEADERS[1].fullmatch(fold_text(header)) for header in key_headers)
        self._key_words = {match[1] for match in matches if match}

    def find_rows(
        self, name: str, path: Path, accepts_row: Callable[[int], bool], by_number: bool
    ) -> list[int]:
        """Return the rows of the most specific match. Several rows mean that the match is ambiguous."""

        def look_up(keys: Sequence[RowKey]) -> list[int]:
            return sorted({row for key in keys for row in self._rows_by_key.get(key, ()) if accepts_row(row)})

        for keys in _generate_case_keys(name, path):
            if rows := look_up(keys):
                return rows
        if not by_number:
            return []
        texts = name.casefold(), get_run_directory(path).name.casefold()
        labelled = [
            (match[1] or "", match[2] or match[4]) for text in texts for match in _CASE_NUMBER.finditer(text)
        ]
        numbered = [match.groups() for text in texts if (match := _NUMBERED_NAME.fullmatch(text))]
        if rows := look_up([_build_number_key(*pair) for pair in (*labelled, *numbered) if pair[0]]):
            return rows
        if named := [number for word, number in labelled if word in self._key_words]:
            return look_up([_build_number_key("", number) for number in named])
        labelled_keys = [_build_number_key("", number) for _, number in labelled]
        if labelled and not look_up(labelled_keys):  # the 500 of run_3/flow_500.vtu is no substitute
            return []
        numbers = re.findall(r"\d+", name)
        return look_up(
            labelled_keys + [_build_number_key("", number) for number in numbers if len(numbers) == 1]
        )


def _build_number_key(word: str, number: str) -> RowKey:
    return "number", word + (number.lstrip("0") or "0")


def _normalise_path(name: str) -> str:
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).as_posix()


def _generate_case_keys(name: str, path: Path) -> Iterator[list[RowKey]]:
    """Yield lists of lookup keys for a case, from the most specific to the least."""
    absolute_path = Path(get_absolute_path(path))
    for owner in absolute_path, *absolute_path.parents[:2]:
        yield [build_path_key(owner)]
    name = _normalise_path(name)
    *directories, file_name = PurePosixPath(_normalise_path(str(absolute_path))).parts
    stem = file_name if path.is_dir() else PurePosixPath(file_name).stem

    def list_path_tails(parts: Sequence[str]) -> list[str]:
        return [str(PurePosixPath(*parts[start:])) for start in range(len(parts))]

    # Cases with equal file names are named by their directories; the file name alone then matches no row.
    is_named_by_file = name == stem or not directories
    paths = list_path_tails([*directories, file_name])[:-1] + list_path_tails([*directories, stem])[:-1]
    texts = [*paths, name, *[file_name] * is_named_by_file]
    yield [("exact", text) for text in texts + ([] if is_named_by_file else list_path_tails(directories))]
    yield [("folded", text.casefold()) for text in texts]
    yield [("bare", _normalise_stem("/".join([*directories[-1:], stem])))]
    yield [("bare", _normalise_stem(name))]
    yield [("folded", text.casefold()) for text in list_path_tails(directories)]
    if directories and directories[-1].casefold() in _EXPORT_DIRECTORY_NAMES:  # run_12/VTK/flow_500.vtm
        yield [("folded", text.casefold()) for text in list_path_tails(directories[:-1])]


def _normalise_stem(name: str) -> str:
    return name.lstrip("0") if name.isdecimal() else name.casefold()  # a spreadsheet converts 007 to 7
