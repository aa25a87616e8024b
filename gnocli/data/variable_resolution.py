"""What each of a recipe's names is, a field, a group or a column, and so how its cases are read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.data.case_list import get_array_layout
from gnocli.data.loading import CaseGetter, LoadedCase, ReadOptions, load_single_case, spill_cases
from gnocli.data.spill_store import SpillStore
from gnocli.data.table import ParameterTable
from gnocli.data.variables import Variable, build_missing_field_error, find_field
from gnocli.errors import InputError, UnsolvedCaseError, join_names, match_groups, match_name, suggest_name
from gnocli.meshes.geometry.features import varies_through_thickness
from gnocli.meshes.geometry.nodes import NodeLocation
from gnocli.meshes.io.registry import GRAPH_SUFFIX, get_suffix
from gnocli.meshes.mesh import Mesh
from gnocli.recipe.schema import DataSettings

_SAMPLED_CASES = 8  # searched for a solved one
_EXCLUDE_ADVICE = "\nTo train without this case, name it in data.exclude."
ResolvedVariables = tuple[ReadOptions, list[Variable], list[Variable]]  # with the inputs and the outputs


def resolve_variables(
    data: DataSettings, paths: Sequence[Path], table: ParameterTable | None
) -> ResolvedVariables:
    """Look each name up in a solved case and in the table."""
    columns = table.columns if table else []
    read_options = ReadOptions(
        data.time,
        data.block,
        periods=data.periods,
        axis=data.axis,
        mode=data.mode,
        initial_fields=tuple(name for name in data.inputs if name not in columns),
        parts=tuple({prefix: "cells" for name in data.outputs for prefix in _list_prefixes(name)}.items()),  # type: ignore[arg-type]
        files=data.file_patterns,
        layout=get_array_layout(data),
    )
    case = _load_solved_case(paths, read_options, data.outputs)
    for name in data.outputs:
        _check_volume_output(case.steps[-1], name)
    outputs = [_resolve_output(case.mesh, name, data) for name in data.outputs]
    resolve_geometry_groups(data, case.mesh)  # reports an unknown name before all cases are read
    mesh = replace(case.mesh, parts={})
    inputs = []
    groups = []
    for name in data.inputs:
        is_field = find_field(mesh, name) is not None
        group = match_name(name, mesh.groups)
        if table and table.has_column(name) and not (is_field and name not in columns):
            inputs.append(Variable(name, "table"))
        elif group and not is_field:
            groups.append(group)
        elif not is_field and any(
            match_name(prefix, [*mesh.groups, *case.mesh.parts]) for prefix in _list_prefixes(name)
        ):
            raise InputError(
                f'data.inputs: "{name}" is a field of a part, which can only be an output; name a field of '
                "the main mesh, a group or a column of data.table"
            )
        elif is_field or table:
            inputs.append(_resolve_field(mesh, name, [*mesh.groups, *columns]))
        else:
            error = build_missing_field_error(mesh, name, mesh.groups)
            raise InputError(f"{error}\nIf it is a parameter of each case, name its table in data.table.")
    if data.time != "all" and (both := {v.name for v in outputs} & {v.name for v in inputs}):
        raise InputError(f'"{both.pop()}" is in data.inputs and data.outputs; keep it in one of them')
    part_names = dict.fromkeys(variable.part for variable in outputs if variable.part)
    read_options = replace(
        read_options,
        node_location=_choose_node_location(outputs, ""),
        parts=tuple((name, _choose_node_location(outputs, name)) for name in part_names),
        groups=tuple(groups),
        initial_fields=tuple(variable.name for variable in inputs if variable.source != "table"),
    )
    return read_options, inputs, outputs


def resolve_geometry_groups(data: DataSettings, mesh: Mesh) -> tuple[str, ...]:
    """Return the groups of `mesh`, and the names in data.files, that data.geometry matches, as stored."""
    available_names = list(dict.fromkeys([*mesh.groups, *filter(data.files.__contains__, mesh.parts)]))
    names = []
    for pattern in data.geometry:
        if data.block and match_name(pattern, [data.block]):  # the whole mesh is that group
            return ()
        if not (matches := match_groups(pattern, available_names)):
            raise InputError(
                f'{mesh.source}: has no group "{pattern}", which data.geometry names; '
                f"{suggest_name(pattern, available_names)}"
            )
        names += matches
    return tuple(dict.fromkeys(names))


def resolve_shared_geometry_groups(data: DataSettings, meshes: Iterable[Mesh]) -> tuple[str, ...]:
    """Return the first mesh's geometry groups. Raise an InputError if a wildcard matches more in another."""
    if not data.geometry:
        return ()
    meshes = iter(meshes)
    first_mesh = next(meshes)
    names = resolve_geometry_groups(data, first_mesh)
    for mesh in meshes:
        if extra_names := [
            name for name in resolve_geometry_groups(data, mesh) if not match_name(name, names)
        ]:
            raise InputError(
                f"{mesh.source}: data.geometry matches {join_names(extra_names)}, which {first_mesh.source} "
                "lacks; give the design the same groups in every case, for example by merging its patches"
            )
    return names


def check_parts(case: LoadedCase, outputs: Sequence[Variable]) -> None:
    """Raise an InputError if a solved case lacks the part of one of `outputs`."""
    for variable in outputs:
        if variable.part and variable.part not in case.parts and case.steps[-1].solver_status != "unsolved":
            raise InputError(
                f"{_describe_missing_part(case.mesh, variable.part, variable.name)}{_EXCLUDE_ADVICE}"
            )


def store_cases(
    paths: Sequence[Path],
    training_count: int,
    read_options: ReadOptions,
    fields: Sequence[Variable],
    scratch_directory: Path | None,
) -> tuple[ReadOptions, list[CaseGetter | UnsolvedCaseError]]:
    """Load the cases. Meshes one cell thick become planes, unless a training field varies through them."""
    fetches = spill_cases(paths, read_options, SpillStore(scratch_directory), _EXCLUDE_ADVICE)
    training_cases = (fetch() for fetch in fetches[:training_count] if callable(fetch))
    if read_options.flatten and any(_varies_through_thickness(case, fields) for case in training_cases):
        return store_cases(
            paths, training_count, replace(read_options, flatten=False), fields, scratch_directory
        )
    return read_options, fetches


def _choose_node_location(outputs: Sequence[Variable], part: str) -> NodeLocation:
    locations = {variable.source for variable in outputs if variable.part == part}
    return "both" if len(locations) > 1 else "cells" if "cells" in locations else "points"


def _resolve_field(mesh: Mesh, name: str, alternatives: Sequence[str]) -> Variable:
    if (field := find_field(mesh, name)) is None:
        raise build_missing_field_error(mesh, name, alternatives)
    stored_name, location, values = field
    return Variable(stored_name, location, values[0].size, mesh.component_names.get(stored_name, ()))


def _list_prefixes(name: str) -> list[str]:
    """Return each possible PART of `name` as PART/FIELD. Both a part and a field may contain "/"."""
    return [name[:index] for index in range(1, len(name)) if name[index] == "/"]


def _resolve_output(mesh: Mesh, name: str, data: DataSettings) -> Variable:
    """A field of the main mesh takes precedence over PART/FIELD."""
    prefixes = _list_prefixes(name)
    if not prefixes or find_field(replace(mesh, parts={}), name):
        return _resolve_field(mesh, name, ())
    keys = [key for prefix in prefixes if (key := match_name(prefix, mesh.parts))]
    if not keys and match_name(prefixes[0], data.files):
        raise InputError(
            f'data.outputs: "{prefixes[0]}" is the main mesh of data.files; write "{name}" as '
            f'"{name.partition("/")[2]}"'
        )
    if not keys and name.count("[") + name.count("(") == 0:  # brackets enclose a unit, as in `u [m/s]`
        raise InputError(_describe_missing_part(mesh, prefixes[-1], name))
    key = next((key for key in keys if find_field(mesh.parts[key], name)), keys[-1] if keys else "")
    variable = _resolve_field(mesh.parts.get(key, mesh), name, ())
    spellings = (other for other in mesh.parts if other.casefold() == key.casefold())
    part = match_name(key, data.files) or match_name(key, mesh.groups) or next(spellings)
    return replace(variable, name=part + variable.name.removeprefix(key), part=part)


def _describe_missing_part(mesh: Mesh, part: str, output_name: str) -> str:
    if get_suffix(Path(mesh.source)) == GRAPH_SUFFIX:
        return f'{mesh.source}: a graph file has no parts, so no "{output_name}"; give the solver\'s files'
    return (
        f'{mesh.source}: has no patch, block or group "{part}" for the output "{output_name}"; '
        f"{suggest_name(part, [*mesh.groups, *mesh.parts])}"
    )


def _load_solved_case(paths: Sequence[Path], read_options: ReadOptions, outputs: Sequence[str]) -> LoadedCase:
    """Return the first of a few cases that has all the outputs or, failing that, the most fields."""
    candidates: list[LoadedCase] = []
    for path in [paths[0], *paths[1 :: max(len(paths) // _SAMPLED_CASES, 1)]]:
        try:
            case = load_single_case(path, read_options)
        except UnsolvedCaseError:
            continue
        except InputError as error:
            raise InputError(f"{error}{_EXCLUDE_ADVICE}") from error
        if case.steps[-1].solver_status != "unsolved" and all(find_field(case.mesh, n) for n in outputs):
            return case
        candidates.append(case)
    if not candidates:
        return load_single_case(paths[0], read_options)
    return max(candidates, key=lambda case: len(case.mesh.point_fields) + len(case.mesh.cell_fields))


def _check_volume_output(mesh: Mesh, name: str) -> None:
    """A solver may store a wall field, such as wallShearStress, with zeros or nothing in the cells."""
    field = find_field(mesh, name)
    if field and (field[2].dtype.kind != "f" or np.nan_to_num(field[2]).any()):
        return
    for patch_name, patch in mesh.patches.items():
        key = match_name(name, patch.fields)
        if key and patch.fields[key].dtype.kind == "f" and np.nan_to_num(patch.fields[key]).any():
            raise InputError(
                f'{mesh.source}: "{name}" has values only on patches, and none in the volume; write it as '
                f'"{patch_name}/{key}" in data.outputs, or take it out'
            )


def _varies_through_thickness(case: LoadedCase, variables: Sequence[Variable]) -> bool:
    for variable in variables:
        part = case.select_part(variable.part)
        field = find_field(part.steps[-1], variable.name, variable.source)
        if field and varies_through_thickness(part.steps[-1], part.geometry, field[0]):
            return True
    return False
