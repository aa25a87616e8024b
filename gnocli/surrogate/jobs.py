"""What to predict: the meshes, and the parameters that --table and --set give each."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import cast

from gnocli.data.case_parameters import read_case_parameters
from gnocli.data.row_keys import is_key_header
from gnocli.data.selection import check_rows_distinct
from gnocli.data.table import ParameterTable
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, join_names, match_name, suggest_name, warn_user
from gnocli.meshes.io.discovery import get_case_names
from gnocli.meshes.io.registry import FORMATS, GRAPH_SUFFIX, get_suffix, is_openfoam_case
from gnocli.surrogate.designs import make_file_stems, predict_designs
from gnocli.surrogate.model import AnyPrediction, Surrogate
from gnocli.surrogate.parameters import parse_parameters, select_case_parameters
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.prefetch import prefetch_results
from gnocli.surrogate.surfaces.queries import Query

_LABEL_COLUMN = re.compile(
    r"(#|no\.?|(design|run|row)?[ _]?(id|index|name|number)?|(note|comment|label)s?|description|date|author)",
    re.I,
)
_NEIGHBOURS = 10_000  # entries of a directory that are looked up in a table


@dataclass(frozen=True)
class Job:
    """Cases to predict, with their parameters checked."""

    paths: Sequence[Path]  # one for each case or, in a design study, one for all
    names: Sequence[str]
    file_stems: Sequence[str]
    parameters: Sequence[Parameters]
    table: Path | None
    is_study: bool
    has_overrides: bool  # a solution in a mesh belongs to other inputs

    def select_case(self, index: int) -> "Job":
        one = slice(index, index + 1)
        return replace(
            self,
            paths=self.paths[one],
            names=self.names[one],
            file_stems=self.file_stems[one],
            parameters=self.parameters[one],
        )


def plan_job(
    model: Surrogate, paths: Sequence[Path], table: ParameterTable | None, values: Parameters, may_study: bool
) -> Job:
    """One mesh, with a table whose rows name no other case, is a design study."""
    names = get_case_names(paths)
    values = parse_parameters(model.encoding, values)
    columns = [name for name in model.encoding.parameter_names if name not in values]
    unlisted = [name for name in columns if not (table and table.has_column(name))]
    stored: list[Parameters] = [{}] * len(paths)
    if unlisted:
        found = read_case_parameters(paths, model.encoding.read_options.layout)
        stored = [select_case_parameters(model.encoding, row, unlisted) for row in found]
        stored_names = {name for row in stored for name in row}
        columns = [name for name in columns if name not in stored_names]
    if table is None:
        if columns:
            raise InputError(
                f"the model needs a value for {', '.join(columns)}; give a --table with a row for each case "
                f"or, to predict, --set {columns[0]}=VALUE"
            )
        return Job(paths, names, names, [{**row, **values} for row in stored], None, False, bool(values))
    if overridden := [name for name in values if table.has_column(name)]:
        warn_user(f"--set replaces the column {join_names(overridden)} of {table.path}")
    field_columns = _find_field_columns(model, table, values, may_study)
    columns += field_columns
    categories = model.encoding.category_names
    is_study = may_study and len(paths) == 1 and _is_design_table(model, table, names[0], paths[0])
    _check_unread_columns(model, table, is_study)
    if is_study and columns:
        names, rows = map(list, zip(*table.parse_rows(columns, categories), strict=True))
        return Job(
            paths,
            names,
            make_file_stems(names, table),
            [{**stored[0], **row, **values} for row in rows],
            table.path,
            True,
            True,
        )
    if columns:
        check_rows_distinct(table, names, paths)
    parameters = [
        {**row, **(table.get_case_values(name, path, columns, categories) if columns else {}), **values}
        for name, path, row in zip(names, paths, stored, strict=True)
    ]
    return Job(paths, names, names, parameters, table.path, False, bool(values or field_columns))


def predict_job(model: Surrogate, job: Job) -> Iterator[Prediction | InputError]:
    """Yield the prediction or the error of each of a job's cases, all read as solvers' meshes."""
    return cast(Iterator[Prediction | InputError], _predict_cases(model, job, None, accepts_surfaces=False))


def predict_sources(model: Surrogate, job: Job, query: Query | None) -> Iterator[AnyPrediction | InputError]:
    """Like `predict_job`, but a case may be a CAD surface, and the job a design study."""
    if not job.is_study:
        yield from _predict_cases(model, job, query, accepts_surfaces=True)
        return
    for name, result in zip(
        job.names, predict_designs(model, job.paths[0], job.parameters, query), strict=True
    ):
        yield InputError(f'{job.table}, "{name}": {result}') if isinstance(result, InputError) else result


def _predict_cases(
    model: Surrogate, job: Job, query: Query | None, accepts_surfaces: bool
) -> Iterator[AnyPrediction | InputError]:
    inputs = zip(model.load_sources(job.paths, accepts_surfaces), job.parameters, strict=True)
    for source, row, prefetched in prefetch_results(model, inputs, is_enabled=query is None):
        try:
            if isinstance(source, InputError):
                raise source
            yield from model.prepare_design(source, query, prefetched)([row], True)
        except InputError as error:
            yield error
        del source, prefetched  # or a large case would stay in memory while the next is read


def _find_field_columns(
    model: Surrogate, table: ParameterTable, values: Parameters, may_override: bool
) -> list[str]:
    """As with --set, a column may give one value for the whole of an input field."""
    recorded_columns = model.provenance.table_columns
    fields = [v for v, _ in model.encoding.inputs if v.source != "table" and table.has_column(v.name)]
    if fields and not may_override:
        warn_user(f'{table.path}: the column "{fields[0].name}" is not read, as each case holds that field')
        return []
    # In training, a field took precedence over a column that differs from it in letter case.
    fields = [v for v in fields if match_name(v.name, table.columns) not in recorded_columns]
    if wide := [variable.name for variable in fields if variable.component_count > 1]:
        raise InputError(
            f'{table.path}: "{wide[0]}" has several components, so a column cannot set it; put it in the mesh'
        )
    return [variable.name for variable in fields if variable.name not in values]


def _is_design_table(model: Surrogate, table: ParameterTable, name: str, path: Path) -> bool:
    """A table with a row for the mesh lists cases if another row names a training case or a mesh nearby."""
    (part, *other_parts) = table.parts
    if other_parts or part.owners:
        return False
    # A column such as "design" or "run" may number new designs, unless it was the training table's key.
    is_training_key = any(match_name(key, model.provenance.table_columns) for key in table.key_headers)
    mesh_row = table.find_row(name, path, is_training_key)
    if mesh_row is None or not (part.has_case_column or is_training_key):
        return True
    if len(table.row_names) == 1:
        return False
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names)
    others = [(other, Path(other)) for other in model.provenance.case_names]
    others += [(other.stem, other) for other in _list_entries(path.parent) if _may_be_case(other)]
    others += [
        (directory.name, directory / path.name)
        for directory in _list_entries(path.parent.parent)
        if os.path.exists(directory / path.name)  # noqa: PTH110 (False where permission is denied)
    ]
    return all(table.find_row(*other, is_training_key) in (None, mesh_row) for other in others)


def _list_entries(directory: Path) -> list[Path]:
    return list(islice(directory.glob("*"), _NEIGHBOURS))


def _may_be_case(path: Path) -> bool:
    return get_suffix(path) in (*FORMATS, GRAPH_SUFFIX) or (
        os.access(path, os.X_OK) and is_openfoam_case(path)
    )


def _check_unread_columns(model: Surrogate, table: ParameterTable, is_study: bool) -> None:
    """A design study that varies something the model does not read would show it to have no effect."""
    inputs = [variable.name for variable, _ in model.encoding.inputs]
    unread = [
        name
        for name in table.columns
        if not (match_name(name, inputs) or _LABEL_COLUMN.fullmatch(name) or is_key_header(name))
    ]
    varying = [name for name in unread if len(set(table.get_texts(name))) > 1]
    if is_study and varying:
        raise InputError(
            f'{table.path}: the column "{varying[0]}" varies, and the model has no such input, so it would '
            "have no effect; remove it, or train with it in data.inputs "
            f"({suggest_name(varying[0], inputs)})"
        )
    recorded_columns = () if is_study else model.provenance.table_columns
    if unexpected := [name for name in unread if not match_name(name, recorded_columns)]:
        warn_user(
            f"{table.path}: the model has no input {join_names(unexpected)}, so that column has no effect"
        )
