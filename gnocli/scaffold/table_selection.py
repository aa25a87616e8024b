"""Selection of the files that hold the cases' parameters: a table for all, for each split or for each run."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gnocli.data.row_keys import CASE_COLUMN, get_run_directory
from gnocli.data.table import ParameterTable, read_table
from gnocli.errors import InputError
from gnocli.meshes.io.discovery import (
    HELD_OUT_NAMES,
    TRAIN_NAMES,
    expand_pattern,
    get_case_names,
    get_stored_path,
)
from gnocli.meshes.io.snapshots import is_plaid_mesh
from gnocli.meshes.io.spreadsheet import TABLE_SUFFIXES
from gnocli.meshes.io.truncation import read_head
from gnocli.scaffold.column_names import Role, classify_name, split_words
from gnocli.scaffold.run_files import build_globs, mask_name

_FORCE_WORDS = {"coeff", "coefficients", "coeffs", "force", "forces", "mom", "moments"}
_MAX_RUN_TABLE_BYTES = 100_000


def find_tables(
    directory: Path, case_paths: Sequence[Path], is_test: bool = False
) -> tuple[list[ParameterTable], list[str]]:
    """Return the tables for the cases in `directory` or, if there are none, each candidate's error.

    A table of results is returned only if no table has parameters.
    """
    run_tables = _find_run_tables(case_paths)
    run_files = {part.sheet.path for table in run_tables for part in table.parts}
    other_names = TRAIN_NAMES if is_test else HELD_OUT_NAMES
    errors: list[str] = []
    tables: list[ParameterTable] = []
    for parent in directory, directory.parent:
        paths = [path for path in _list_tables(parent, case_paths) if path not in run_files]
        paths = [path for path in paths if not _is_of_split(path, other_names)]
        if tables := _read_matching_tables(paths, case_paths, parent == directory, errors):
            break
    tables = [table for table in tables if table.path.stem.casefold() == "cases"] or tables
    columns = {name for table in tables for name in table.columns}
    tables += [table for table in run_tables if not columns.issuperset(table.columns)]
    for is_preferred in (
        lambda table: table.path.stem.casefold() == "cases" or _has_role(table, Role.SETTING, Role.CONDITION),
        lambda table: not _has_role(table, Role.RESULT),
    ):
        if preferred := list(filter(is_preferred, tables)):
            tables = preferred
            break
    else:
        tables = tables[:1] if all(map(is_force_table, tables)) else tables
    _check_columns_distinct(tables)
    return tables, [] if tables else errors


def is_force_table(table: ParameterTable) -> bool:
    """Whether all the columns are results, whatever their names: `cs` beside `cd` in force_mom.csv."""
    return (
        bool(split_words(table.path.stem) & _FORCE_WORDS)
        and _has_role(table, Role.RESULT)
        and not _has_role(table, Role.SETTING, Role.CONDITION)
    )


def _has_role(table: ParameterTable, *roles: Role) -> bool:
    return any(classify_name(name) in roles for name in table.columns if name not in table.key_headers)


def _is_of_split(path: Path, names: set[str]) -> bool:
    """Whether `path` is named after one of the directories `names` beside it, as test.csv is."""
    return any((path.parent / word).is_dir() for word in split_words(path.stem) & names)


def _check_columns_distinct(tables: Sequence[ParameterTable]) -> None:
    owners: dict[str, ParameterTable] = {}
    for table in tables:
        for name in (name for name in table.columns if name not in table.key_headers):
            if (owner := owners.setdefault(name.casefold(), table)) is not table:
                raise InputError(
                    f'{owner.path} and {table.path.name} both name the cases, and both have "{name}"; call '
                    "the table of parameters, and no other, cases.csv or cases.xlsx"
                )


def _list_tables(directory: Path, case_paths: Sequence[Path]) -> list[Path]:
    """If the cases are CSV files too, only one with `CASE_COLUMN` in its first 1000 bytes may be a table."""
    paths = [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith((".", "~$"))
    ]
    point_clouds = set(paths).intersection(map(get_stored_path, case_paths)) if paths else set()
    return [
        path
        for path in paths
        if path.stem != "summary"
        and (path not in point_clouds or CASE_COLUMN.encode() in read_head(path, 1000).lower())
    ]


def _read_matching_tables(
    paths: Sequence[Path], case_paths: Sequence[Path], is_beside_cases: bool, errors: list[str]
) -> list[ParameterTable]:
    """A table without the column `case` must name most cases, since an unrelated `id` may match a few."""
    cases = list(zip(get_case_names(case_paths), case_paths, strict=True))
    tables = []
    for path in paths:
        is_named = path.stem.casefold() == "cases"
        try:
            table = read_table(path)
            unlisted = [case for case in cases if not table.has_case(*case)]
            max_unlisted = len(cases) - 1 if table.parts[0].has_case_column else len(cases) // 2
            if len(unlisted) > max_unlisted:
                table.get_case_values(*unlisted[0], [])  # raises the reason
            tables.append(table)
        except InputError as error:
            if is_named and is_beside_cases:
                raise  # evidently the parameter table: a recipe without it would lack inputs
            if is_named or is_beside_cases:
                errors.append(str(error))
    return tables


def _find_run_tables(case_paths: Sequence[Path]) -> list[ParameterTable]:
    """Return a table for each file name that most cases have a one-row file of."""
    if is_plaid_mesh(case_paths[0]):  # scalars.csv is part of the case
        return []
    families = defaultdict(list)
    for directory in dict.fromkeys(path if path.is_dir() else get_run_directory(path) for path in case_paths):
        for path in _list_tables(directory, case_paths):
            families[mask_name(path)].append(path)
    tables = []
    for name, files in families.items():
        if len(files) <= max(len(case_paths) / 2, 1) or files[0].stat().st_size > _MAX_RUN_TABLE_BYTES:
            continue
        for pattern in build_globs(files):
            with suppress(InputError):
                matches = expand_pattern(pattern)
                if {name} == set(map(mask_name, matches)) and len(read_table(files[0]).row_names) == 1:
                    tables.append(read_table(pattern))
                    break
    return tables
