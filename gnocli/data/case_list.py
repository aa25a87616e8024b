"""The files that a recipe names, and their rows in its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gnocli.data.selection import check_rows_distinct, match_cases, warn_unused_rows
from gnocli.data.table import ParameterTable
from gnocli.data.variables import Parameters, Variable
from gnocli.errors import InputError
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.meshes.io.discovery import find_cases, get_case_names
from gnocli.meshes.io.run_directories import find_run_directories
from gnocli.recipe.schema import DataSettings


@dataclass(frozen=True)
class CaseList:
    """The training cases, then the test cases, without those in data.exclude."""

    names: list[str]
    paths: list[Path]
    training_count: int
    forced: set[int]  # the indices of those in data.keep


def get_array_layout(data: DataSettings) -> ArrayLayout:
    return ArrayLayout(**data.arrays.model_dump()) if data.arrays else ArrayLayout()


def list_cases(data: DataSettings, table: ParameterTable | None) -> CaseList:
    test_paths = _find_paths(data.test, data, table) if data.test else []
    training_paths = _find_paths(data.cases, data, table, test_paths)
    names = [*get_case_names(training_paths), *(get_case_names(test_paths) if test_paths else ())]
    paths = training_paths + test_paths
    if table:
        warn_unused_rows(table, names, paths)
    excluded = match_cases("data.exclude", data.exclude, names, paths)
    forced = match_cases("data.keep", data.keep, names, paths)
    if both := excluded & forced:
        raise InputError(f"{paths[min(both)]}: is in data.exclude and data.keep; name it in one of them")
    indices = [index for index in range(len(paths)) if index not in excluded]
    if not indices or indices[0] >= len(training_paths):
        raise InputError("data.exclude: leaves no case to train on; name fewer")
    return CaseList(
        [names[index] for index in indices],
        [paths[index] for index in indices],
        sum(index < len(training_paths) for index in indices),
        {position for position, index in enumerate(indices) if index in forced},
    )


def _find_paths(
    patterns: Sequence[str], data: DataSettings, table: ParameterTable | None, test_paths: Sequence[Path] = ()
) -> list[Path]:
    if not data.files:
        return find_cases(
            patterns, table.find_row if table else None, test_paths, layout=get_array_layout(data)
        )
    if not (directories := find_run_directories(patterns, data.file_patterns, test_paths)):
        raise InputError(f"{patterns[0]}: matches no run directory; with data.files, name directories")
    return directories


def read_parameters(
    table: ParameterTable | None, case_list: CaseList, inputs: Sequence[Variable], categories: Sequence[str]
) -> list[Parameters | InputError]:
    """A few cases may lack their rows until screening shows whether they are solved."""
    columns = [variable.name for variable in inputs if variable.source == "table"]
    if not (table and columns):
        return [{} for _ in case_list.paths]
    check_rows_distinct(table, case_list.names, case_list.paths)
    rows: list[Parameters | InputError] = []
    errors = []
    for name, path in zip(case_list.names, case_list.paths, strict=True):
        try:
            rows.append(table.get_case_values(name, path, columns, categories))
        except InputError as error:
            errors.append(InputError(f"{error}, or name the case in data.exclude"))
            rows.append(errors[-1])
            if len(errors) > len(case_list.paths) / 4:
                raise errors[0] from None
    return rows


def read_numeric_columns(
    table: ParameterTable | None, case_name: str, case_path: Path, column_names: Sequence[str]
) -> dict[str, float]:
    """Return one case's value in each of `column_names`, all of which must hold numbers."""
    if not column_names:
        return {}
    if table is None:
        raise InputError(f'data.table: missing; name the table that has the column "{column_names[0]}"')
    numbers = {}
    for name, value in table.get_case_values(case_name, case_path, column_names).items():
        if isinstance(value, str):
            raise InputError(
                f'{table.path}: "{name}" of the case "{case_name}" is "{value}", not a number; '
                "name a numeric column"
            )
        numbers[name] = value
    return numbers
