"""Selection of the fields, columns and groups that are safe to propose as inputs.

Data cannot prove that a value was known before the solver ran, and an input that was not leaks the answer.
So each needs evidence: a field in its name and its values, a table's column in one of the two.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.scaling import MAX_CATEGORIES
from gnocli.errors import InputError, match_name, suggest_name, warn_user
from gnocli.meshes.io.discovery import get_case_names
from gnocli.scaffold.column_names import (
    FIELD_PROPERTIES,
    KINEMATICS,
    MATERIALS,
    RESULTS,
    STRUCTURAL_FIELDS,
    Role,
    classify_name,
    is_wall_shear,
    split_words,
)
from gnocli.scaffold.column_patterns import are_proportional, has_sampling_pattern, is_dependent
from gnocli.scaffold.geometry_selection import GeometryProposal, find_shape_columns
from gnocli.scaffold.scan import DirectoryScan

MAX_GROUPS = 8
_REASON_UNDECIDED = "nothing shows that these columns were set before solving"
_REASON_DEPENDENT = "these columns follow from other columns, as results do"
_REASON_INVALID = "this column has a fault"
_REASON_LABEL = "these columns only label a case"
_REASON_RESULT = "these columns are named like results"
_REASON_SHAPE = "the shape determines these columns, so a new surface needs no value for them"


@dataclass(frozen=True)
class RecipeProposal:
    outputs: list[str]
    inputs: list[str]
    categories: list[str]
    excluded_by_reason: dict[str, list[str]]  # the names that are not inputs
    cases_differ: bool  # in their meshes or in an input
    undecided_columns: list[str]  # the varying columns that are evidently neither inputs nor results
    invalid_columns: list[str]  # the columns with an invalid cell, which may be inputs
    result_columns: list[str]  # the numeric columns that are evidently results
    geometry: GeometryProposal


def parse_names(answer: str, choices: Sequence[str], error_template: str) -> list[str]:
    """Resolve a comma-separated list of names or 1-based indices into `choices`.

    `error_template` starts the error for an unknown name, which replaces its {}.
    """
    tokens = (
        [answer] if answer in choices else [token.strip() for token in answer.split(",") if token.strip()]
    )
    names = []
    for token in tokens:
        name = match_name(token, choices)
        if name is None and token.isdecimal() and 1 <= int(token) <= len(choices):
            name = choices[int(token) - 1]
        if name is None:
            raise InputError(
                f"{token.join(error_template.rsplit('{}', 1))}; {suggest_name(token, choices)} "
                "(give a name that holds a comma by its number in the list)"
            )
        names.append(name)
    return list(dict.fromkeys(names))


def drop_unlisted_test_cases(scan: DirectoryScan) -> DirectoryScan:
    """Remove the test cases if the table has no row for them, other than a training case's row."""
    table = scan.table
    if not (table and scan.test_paths):
        return scan
    train_rows, test_rows = (
        set(map(table.find_row, get_case_names(paths), paths))
        for paths in (scan.train_paths, scan.test_paths)
    )
    if test_rows - train_rows - {None}:
        return scan
    warn_user(
        f"{table.path} has no row for the cases in {scan.test_directory}, so the recipe has no data.test. "
        "Add their rows, or test the trained model with gno evaluate and --table"
    )
    return replace(scan, test_directory=None, test_paths=[])


def propose_recipe(scan: DirectoryScan, outputs: Sequence[str], geometry: GeometryProposal) -> RecipeProposal:
    """Return the inputs that the evidence supports, and the reason for excluding every other name."""
    fields = scan.fields
    reasons = _find_exclusion_reasons(scan)
    cases_differ = not all(reasons.values()) or _have_different_meshes(scan)
    candidate_columns = [
        name
        for name, reason in reasons.items()
        if reason in ("", _REASON_UNDECIDED, _REASON_DEPENDENT) and not _is_material_name(name)
    ]
    reasons |= dict.fromkeys(find_shape_columns(scan, geometry, candidate_columns), _REASON_SHAPE)
    result_columns = [
        name
        for name, reason in reasons.items()
        if reason in (_REASON_RESULT, _REASON_DEPENDENT) and _is_numeric(scan, name)
    ]
    undecided_columns = [
        name for name, reason in reasons.items() if reason in (_REASON_UNDECIDED, _REASON_DEPENDENT)
    ]
    invalid_columns = [name for name, reason in reasons.items() if reason.startswith(_REASON_INVALID)]

    candidate_fields = [name for name in fields if name not in outputs]
    piecewise_constant = [name for name in candidate_fields if _is_piecewise_constant(scan, name)]
    input_fields = [name for name in piecewise_constant if split_words(name) & FIELD_PROPERTIES]
    varying_fields = [
        name
        for name in piecewise_constant
        if len({sample.fields[name].checksum for sample in scan.samples}) > 1
    ]
    cases_differ = cases_differ or any(name in varying_fields for name in input_fields)
    # If nothing else distinguishes the cases, the only varying field with fixed levels must be the input.
    if not cases_differ and scan.table is None and len(varying_fields) == 1:
        level_sets = {sample.fields[varying_fields[0]].levels for sample in scan.samples}
        if len(level_sets) == 1:
            input_fields = input_fields + varying_fields
            cases_differ = True
    for name in candidate_fields:
        reasons[name] = "" if name in input_fields else "these fields may be results"

    groups = _list_groups(scan)
    if geometry.groups:  # a surface for prediction would have to carry every input group
        groups = [name for name in groups if name in geometry.groups and len(geometry.groups) > 1]
    for name in groups:
        if name not in fields:
            reasons.setdefault(
                name, "" if len(groups) <= MAX_GROUPS else "there are too many groups to use all"
            )
    excluded_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        if name not in outputs:
            excluded_by_reason.setdefault(reason, []).append(name)
    inputs = excluded_by_reason.pop("", [])
    return RecipeProposal(
        list(outputs),
        inputs,
        _find_categories(scan, inputs),
        excluded_by_reason,
        cases_differ,
        undecided_columns,
        invalid_columns,
        result_columns,
        geometry,
    )


def list_possible_inputs(scan: DirectoryScan, outputs: Sequence[str]) -> list[str]:
    names = [*(scan.table.columns if scan.table else ()), *scan.fields, *_list_groups(scan)]
    return [name for name in dict.fromkeys(names) if name not in outputs]


def replace_inputs(scan: DirectoryScan, proposal: RecipeProposal, inputs: Sequence[str]) -> RecipeProposal:
    """Return the proposal with the inputs that the user chose, which leaves no column undecided."""
    categories = _find_categories(scan, inputs)
    columns = [name for name in inputs if scan.table and name in scan.table.columns]
    for name in columns:
        _read_case_values(scan, name, name in categories)  # raises for an invalid cell
    reasons = {**proposal.excluded_by_reason, "these were not chosen": proposal.inputs}
    excluded_by_reason = {
        reason: [name for name in names if name not in inputs] for reason, names in reasons.items()
    }
    return replace(
        proposal,
        inputs=list(inputs),
        categories=categories,
        excluded_by_reason={reason: names for reason, names in excluded_by_reason.items() if names},
        cases_differ=_have_different_meshes(scan) or bool(set(inputs) - set(_list_groups(scan))),
        undecided_columns=[],
        invalid_columns=[],
        result_columns=[name for name in proposal.result_columns if name not in inputs],
    )


def _have_different_meshes(scan: DirectoryScan) -> bool:
    return len({sample.mesh_checksum for sample in scan.samples}) > 1


def _list_groups(scan: DirectoryScan) -> list[str]:
    return [name for name in scan.samples[0].groups if all(name in sample.groups for sample in scan.samples)]


def _find_categories(scan: DirectoryScan, inputs: Sequence[str]) -> list[str]:
    """Return the inputs that name materials by a number or a designation, such as 1.4460 or 316L."""

    def has_codes(name: str) -> bool:
        if name in scan.fields:
            return scan.fields[name].is_integer
        if scan.table is None or name not in scan.table.columns:
            return False
        labels = {text for text in scan.table.get_texts(name) if text}
        return len(labels) <= MAX_CATEGORIES and any(label[0].isdecimal() for label in labels)

    return [name for name in inputs if _is_material_name(name) and has_codes(name)]


def _is_numeric(scan: DirectoryScan, name: str) -> bool:
    assert scan.table is not None
    return any(isinstance(cell, float) for cell in scan.table.parse_column(name))


def _is_material_name(name: str) -> bool:
    words = split_words(name)
    return bool(words & MATERIALS) and words <= MATERIALS | {"id", "name", "no", "number", "steel", "type"}


def _is_piecewise_constant(scan: DirectoryScan, name: str) -> bool:
    """Whether a field has few distinct values, not all zero, and is not named like a result."""
    levels = [sample.fields[name].levels for sample in scan.samples]
    return (
        all(sample_levels is not None and any(sample_levels) for sample_levels in levels)
        and not split_words(name) & RESULTS
    )


def _read_case_values(scan: DirectoryScan, name: str | None, categorical: bool = False) -> list[float | str]:
    """Return a column's value in the cases. Without a `name`, only check that the cases have rows.

    A few cases may have none, as failed runs often do; training rejects those that it would use.
    """
    assert scan.table is not None
    names = [name] if name else []
    values: list[float | str] = []
    errors = []
    for paths in filter(None, (scan.train_paths, scan.test_paths)):
        for case in zip(get_case_names(paths), paths, strict=True):
            try:
                values += scan.table.get_case_values(*case, names, names if categorical else ()).values()
            except InputError as error:
                errors.append(error)
    if len(errors) > (len(scan.train_paths) + len(scan.test_paths)) / 4:
        raise errors[0]
    if errors and name is None:
        warn_user(f"{errors[0]}. Cases without a unique row: {len(errors):,}")
    return values


def _find_exclusion_reasons(scan: DirectoryScan) -> dict[str, str]:
    """Return the reason for excluding each of the table's columns from the inputs; "" for an input."""
    if scan.table is None:
        return {}
    _read_case_values(scan, None)
    roles = {name: _get_column_role(scan, name) for name in scan.table.columns}
    reasons = {}
    cells = {}
    for name, role in roles.items():
        if role is Role.LABEL:
            reasons[name] = _REASON_LABEL
            continue
        categorical = bool(_find_categories(scan, [name]))
        if scan.declared_roles.get(name) is False:
            reasons[name] = _REASON_RESULT
            continue
        is_result = role is Role.RESULT or name in scan.fields
        try:
            values = _read_case_values(scan, name, categorical)
        except InputError as error:
            values = []
            reasons[name] = f"{_REASON_INVALID} ({error})"
        if len(set(values)) == 1:
            reasons[name] = "these columns never change"
        elif (
            values and isinstance(values[0], str) and role is Role.UNKNOWN and len(set(values)) == len(values)
        ):
            reasons[name] = _REASON_LABEL
        elif values and (not is_result or split_words(name) <= KINEMATICS):  # which may have been prescribed
            cells[name] = _read_column(scan, name, categorical)
        if is_result:
            # An input such as a yield stress is named like a result, but has a sampling pattern.
            is_swept = len(set(values)) > 1 and has_sampling_pattern(np.array(values))
            reasons[name] = _REASON_UNDECIDED if is_swept else _REASON_RESULT
    reasons = _classify_columns(scan, roles, _stack_complete_rows(cells)) | reasons
    return {name: reasons[name] for name in roles}


def _get_column_role(scan: DirectoryScan, name: str) -> Role:
    if scan.table and name in scan.table.key_headers:
        return Role.LABEL
    return Role.SETTING if scan.declared_roles.get(name) else classify_name(name)


def _read_column(scan: DirectoryScan, name: str, categorical: bool) -> list[float | str | InputError]:
    """Return a cell for each row or, if the table's files have different columns, for each case."""
    assert scan.table is not None
    if len({tuple(part.sheet.header) for part in scan.table.parts}) == 1:
        return scan.table.parse_column(name, categorical)
    cells: list[float | str | InputError] = []
    for case in zip(get_case_names(scan.train_paths), scan.train_paths, strict=True):
        try:
            cells += scan.table.get_case_values(*case, [name], [name] * categorical).values()
        except InputError as error:
            cells.append(error)
    return cells


def _stack_complete_rows(cells: dict[str, list[float | str | InputError]]) -> dict[str, np.ndarray]:
    """Include the rows without a case, since only a complete sampling plan shows its pattern."""

    def is_valid(cell: float | str | InputError) -> bool:
        return bool(np.isfinite(cell)) if isinstance(cell, float) else isinstance(cell, str) and cell != ""

    rows = [row for row in zip(*cells.values(), strict=True) if all(map(is_valid, row))]
    return {name: np.array([row[index] for row in rows]) for index, name in enumerate(cells)}


def _classify_columns(
    scan: DirectoryScan, roles: dict[str, Role], columns: dict[str, np.ndarray]
) -> dict[str, str]:
    """Tables list settings before results, so a column is tested for dependence on those to its left."""
    is_structural = any(
        split_words(field) & STRUCTURAL_FIELDS and not is_wall_shear(field) for field in scan.fields
    )
    conditions = (Role.CONDITION, Role.LOAD) if is_structural else (Role.CONDITION,)
    settings = [name for name in columns if roles[name] is Role.SETTING]
    inputs_by_name = [name for name in columns if name in settings or roles[name] in conditions]
    inputs_by_pattern = [
        name for name in columns if name not in inputs_by_name and has_sampling_pattern(columns[name])
    ]
    reasons = dict.fromkeys(settings, "")
    for index, (name, column) in enumerate(columns.items()):
        if name in settings:
            continue
        regressors = [*list(columns)[:index], *(() if name in inputs_by_name else inputs_by_name)]
        other_patterned = [
            other for other in inputs_by_pattern if other != name and name in inputs_by_pattern
        ]
        if name not in inputs_by_name and name not in inputs_by_pattern:
            reasons[name] = _REASON_UNDECIDED
        elif is_dependent(column, [columns[other] for other in dict.fromkeys(regressors)]):
            reasons[name] = _REASON_DEPENDENT
        else:
            reasons[name] = (
                _REASON_UNDECIDED
                if any(are_proportional(column, columns[other]) for other in other_patterned)
                else ""
            )
    return reasons
