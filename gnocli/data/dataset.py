"""A recipe's cases: read, screened and fingerprinted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gnocli.data.case_list import (
    CaseList,
    get_array_layout,
    list_cases,
    read_numeric_columns,
    read_parameters,
)
from gnocli.data.case_parameters import add_case_parameters
from gnocli.data.digests import compute_dataset_digest, compute_digest
from gnocli.data.fingerprints import (
    compute_input_fingerprint,
    compute_output_fingerprint,
    compute_parameter_fingerprint,
)
from gnocli.data.loading import CaseGetter, LoadedCase, ReadOptions
from gnocli.data.screening import Finding, compute_case_statistics
from gnocli.data.selection import find_repeated_cases, screen_splits, warn_findings
from gnocli.data.table import read_table
from gnocli.data.variable_resolution import (
    ResolvedVariables,
    check_parts,
    resolve_shared_geometry_groups,
    resolve_variables,
    store_cases,
)
from gnocli.data.variables import PREDICTION_MARK, Parameters, Variable, find_field, get_field_values
from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.io.units import UnitCheck
from gnocli.recipe.schema import DataSettings


@dataclass(frozen=True, eq=False)
class CaseRecord:
    """A case that is fetched on demand, from memory or from a spill store."""

    name: str
    fetch: CaseGetter
    parameters: Parameters
    path: Path = Path()
    columns: Mapping[str, float] = field(default_factory=dict)  # the requested columns of its table row

    @property
    def case(self) -> LoadedCase:
        return self.fetch()


@dataclass(frozen=True, eq=False)
class Dataset:
    read_options: ReadOptions
    inputs: list[Variable]
    outputs: list[Variable]
    cases: list[CaseRecord]
    test: list[CaseRecord]
    fingerprint: str  # a digest of all that training sees
    files: dict[str, str]  # each training case's file, by a digest of its contents
    case_fingerprints: np.ndarray  # [cases, 2, S] of the training cases' meshes, input fields and outputs
    table_columns: tuple[str, ...]
    geometry_groups: tuple[str, ...] = ()  # as the cases spell them; empty for the whole boundary


def load_dataset(
    data: DataSettings,
    resolved: ResolvedVariables | None = None,
    scratch_directory: Path | None = None,
    column_names: Sequence[str] = (),
) -> Dataset:
    """`resolved` gives the recipe's variables, where a trained model has settled them.

    Cases that exceed the memory allowance are spilled to a nameless file in `scratch_directory`.
    `column_names` are the numeric table columns to read into each `CaseRecord.columns`.
    """
    table = read_table(data.table) if data.table else None
    case_list = list_cases(data, table)
    paths = case_list.paths
    layout = get_array_layout(data)
    table = add_case_parameters(table, paths, layout, [*data.inputs, *column_names])
    training_count = case_list.training_count
    read_options, inputs, outputs = resolved or resolve_variables(data, paths[:training_count], table)
    initial_fields = tuple(variable.name for variable in inputs if variable.source != "table")
    read_options = replace(
        read_options, initial_fields=initial_fields, files=data.file_patterns, layout=layout
    )
    rows = read_parameters(table, case_list, inputs, data.categories)
    fields = [variable for variable in (*inputs, *outputs) if variable.source != "table"]
    read_options, fetches = store_cases(paths, training_count, read_options, fields, scratch_directory)
    records = {
        index: CaseRecord(
            case_list.names[index], fetch, {} if isinstance(row, InputError) else row, paths[index]
        )
        for index, (fetch, row) in enumerate(zip(fetches, rows, strict=True))
        if callable(fetch)
    }
    excluded = _screen_records(records, fetches, rows, case_list, inputs, outputs)
    records = {
        index: replace(record, columns=read_numeric_columns(table, record.name, record.path, column_names))
        for index, record in records.items()
        if index not in excluded
    }

    digests = {}
    input_fingerprints = {}
    output_fingerprints = {}
    case_fingerprints = {}
    for index, record in records.items():
        case = record.case
        digests[index] = _compute_case_digest(record, fields, outputs)
        mesh_fingerprint = compute_input_fingerprint(case, inputs)
        input_fingerprints[index] = np.hstack(
            [mesh_fingerprint, compute_parameter_fingerprint(record.parameters)]
        )
        output_fingerprints[index] = compute_output_fingerprint(case, outputs)
        case_fingerprints[index] = np.hstack([mesh_fingerprint, output_fingerprints[index]])
    repeated = find_repeated_cases(
        {index: paths[index] for index in records},
        input_fingerprints,
        output_fingerprints,
        training_count,
        case_list.forced,
    )
    training = [index for index in records if index < training_count and index not in repeated]
    return Dataset(
        read_options,
        inputs,
        outputs,
        [records[index] for index in training],
        [record for index, record in records.items() if index >= training_count and index not in repeated],
        compute_dataset_digest(read_options, (digests[index] for index in training)),
        {digests[index]: str(paths[index]) for index in training},
        np.array([case_fingerprints[index] for index in training]),
        tuple(table.columns) if table else (),
        resolve_shared_geometry_groups(data, (record.case.mesh for record in records.values())),
    )


def _screen_records(
    records: Mapping[int, CaseRecord],
    fetches: Sequence[CaseGetter | UnsolvedCaseError],
    rows: Sequence[Parameters | InputError],
    case_list: CaseList,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
) -> set[int]:
    """Warn of each doubtful case, and return the indices of those to leave out."""
    output_names = [variable.name for variable in outputs]
    statistics = {}
    unit_check = UnitCheck([variable.name for variable in (*inputs, *outputs)])
    for index, record in records.items():
        case = record.case
        if PREDICTION_MARK in case.mesh.field_data:
            raise InputError(
                f"{record.path}: a prediction by gno, not a solver's result; move the predictions out "
                "of that directory, or name the solver's files with a glob"
            )
        check_parts(case, outputs)
        unit_check.check_mesh(case.mesh)
        covariates = {
            variable.name: _summarise_input(case, variable, record.parameters) for variable in inputs
        }
        statistics[index] = compute_case_statistics(case.steps, output_names, covariates)
    findings = screen_splits(statistics, case_list.training_count, output_names)
    findings = {index: finding for index, finding in findings.items() if index not in case_list.forced}
    for index, fetch in enumerate(fetches):
        if isinstance(fetch, UnsolvedCaseError):
            findings[index] = Finding.from_error(fetch, case_list.paths[index])
    excluded = {index for index, finding in findings.items() if finding.is_excluded}
    for index, row in enumerate(rows):
        if isinstance(row, InputError) and index not in excluded:
            raise row
    for start, stop in (0, case_list.training_count), (case_list.training_count, len(rows)):
        indices = sorted(index for index in excluded if start <= index < stop)
        if indices and (len(indices) == stop - start or (start == 0 and 2 * len(indices) > stop)):
            raise InputError(
                f"{case_list.paths[indices[0]]} {findings[indices[0]].reason}. {len(indices):,} of "
                f"{stop - start:,} {'test ' * (start > 0)}cases cannot be used; solve them, or name them in "
                f"data.exclude"
            )
    warn_findings(findings, case_list.paths, "; data.keep overrules that")
    return excluded


def _summarise_input(case: LoadedCase, variable: Variable, parameters: Parameters) -> float | str:
    """Return a parameter, or the largest magnitude of an input field."""
    if variable.source == "table" or not (found := find_field(case.mesh, variable.name, variable.source)):
        return parameters.get(variable.name, 0.0)
    return float(np.abs(np.nan_to_num(found[2])).max()) if found[2].dtype.kind == "f" else 0.0


def _compute_case_digest(record: CaseRecord, fields: Sequence[Variable], outputs: Sequence[Variable]) -> str:
    """This also checks every value that will be used."""
    steps = record.case.steps
    values = [get_field_values(step, v)[1] for v in fields for step in (steps if v in outputs else steps[:1])]
    part_points = [part.points for part in steps[0].parts.values()]
    return compute_digest(record.case.geometry.positions, record.parameters, *values, *part_points)
