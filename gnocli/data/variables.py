"""The inputs and outputs that a recipe names, and their values in a case."""

# N nodes, T times, K components

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.data.tensors import reorder_components
from gnocli.errors import InputError, match_name, suggest_name
from gnocli.meshes.geometry.features import map_to_nodes
from gnocli.meshes.mesh import Location, Mesh

Parameters = Mapping[str, float | str]
PREDICTION_MARK = "gno_prediction"  # field-data key that marks a file as a prediction, not a solution


@dataclass(frozen=True)
class Variable:
    """An input or output: a field on points or cells, or a column of the parameter table."""

    name: str
    source: Literal["points", "cells", "table"]
    component_count: int = 1
    component_names: tuple[str, ...] = ()
    part: str = ""  # the patch or block that has it, if not the main mesh; `name` is then PART/FIELD


def find_field(mesh: Mesh, name: str, prefer: str = "cells") -> tuple[str, Location, np.ndarray] | None:
    """Return a field's name, location and values, or None if the mesh has no such field.

    `prefer` selects the location of a field that is on both points and cells. The default is cells, because
    finite-volume codes solve there and interpolate to points.
    """
    if (field_name := match_name(name, {**mesh.point_fields, **mesh.cell_fields})) is None:
        parts = [
            part for key, part in mesh.parts.items() if name.startswith(f"{key}/")
        ] or mesh.parts.values()
        return next(filter(None, (find_field(part, name, prefer) for part in parts)), None)
    if field_name in mesh.cell_fields and (prefer == "cells" or field_name not in mesh.point_fields):
        return field_name, "cells", mesh.cell_fields[field_name]
    return field_name, "points", mesh.point_fields[field_name]


def build_missing_field_error(mesh: Mesh, name: str, other_names: Iterable[str] = ()) -> InputError:
    meshes = mesh, *mesh.parts.values()
    available_names = [key for each in meshes for key in (*each.point_fields, *each.cell_fields)]
    available_names += other_names
    return InputError(f'{mesh.source}: has no field "{name}"; {suggest_name(name, available_names)}')


def get_field_values(mesh: Mesh, variable: Variable) -> tuple[Location, np.ndarray]:
    """Return a field's location, and its validated values as [rows, K] float64."""
    mesh = mesh.parts.get(variable.part, mesh)
    if (located := find_field(mesh, variable.name, variable.source)) is None:
        raise build_missing_field_error(mesh, variable.name)
    name, location, raw_values = located
    error_prefix = f'{mesh.source}: the field "{variable.name}"'
    if raw_values.dtype.kind not in "biuf":
        raise InputError(f"{error_prefix} holds text, not numbers; export it as numbers")
    values = raw_values.reshape(len(raw_values), -1).astype(np.float64)
    if not (is_finite := np.isfinite(values)).all():
        raise InputError(
            f"{error_prefix} has {np.count_nonzero(~is_finite):,} NaN or infinite values; "
            "solve this case again, or leave it out"
        )
    if (values.shape[1], variable.component_count) == (
        2,
        3,
    ):  # formats differ in whether they pad plane vectors
        values = np.pad(values, ((0, 0), (0, 1)))
    elif (values.shape[1], variable.component_count) == (3, 2) and not values[:, 2].any():
        values = values[:, :2]
    if values.shape[1] != variable.component_count:
        raise InputError(
            f"{error_prefix} has {values.shape[1]} components where the training cases have "
            f"{variable.component_count}; export it the same way"
        )
    try:
        return location, reorder_components(
            values, mesh.component_names.get(name, ()), variable.component_names
        )
    except InputError as error:
        raise InputError(f"{error_prefix} {error}") from None


def get_input_values(case: LoadedCase, variable: Variable, parameters: Parameters) -> np.ndarray:
    """Return [rows, K] at the field's location, or [1, 1] for a parameter."""
    if variable.name in parameters or variable.source == "table":
        return get_parameter_values(case.mesh.source, variable, parameters)
    return get_field_values(case.mesh, variable)[1]


def get_parameter_values(source: str, variable: Variable, parameters: Parameters) -> np.ndarray:
    """Return [1, 1]. If `parameters` lacks `variable`, raise an InputError that names `source`."""
    if variable.name not in parameters:
        raise InputError(
            f'{source}: the model needs a value for "{variable.name}"; '
            f"give it with --set {variable.name}=VALUE, or in a --table"
        )
    return np.array([[parameters[variable.name]]])


def get_series_values(
    case: LoadedCase, variable: Variable, times: Sequence[float]
) -> tuple[Location, np.ndarray]:
    """Return an output as [rows, T, K], interpolated to `times`; without times, T is 1."""
    locations, step_values = zip(*(get_field_values(step, variable) for step in case.steps), strict=True)
    values = np.stack(step_values, axis=1)
    if not times:
        return locations[0], values[:, -1:]
    case_times = [step.time or 0.0 for step in case.steps]
    tolerance = 1e-5 * (times[-1] - times[0])
    if case_times[0] > times[0] + tolerance or case_times[-1] < times[-1] - tolerance:
        raise InputError(
            f"{case.mesh.source}: its times run from {case_times[0]:g} to {case_times[-1]:g}, short of "
            f"{times[0]:g} to {times[-1]:g}; solve it to the end, or leave it out"
        )
    return locations[0], interpolate_in_time(values, case_times, times)


def interpolate_in_time(
    values: np.ndarray, times: Sequence[float], target_times: Sequence[float]
) -> np.ndarray:
    """Interpolate `values` [rows, T, K] from `times` to `target_times` with a cubic spline."""
    if len(times) == len(target_times) and np.allclose(
        times, target_times, rtol=0, atol=1e-6 * (times[-1] - times[0])
    ):
        return values
    from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

    return CubicSpline(times, values, axis=1)(target_times)


def map_output_to_nodes(case: LoadedCase, variable: Variable, times: Sequence[float]) -> np.ndarray:
    """Return an output at the nodes of its part as [N, T K]."""
    case = case.select_part(variable.part)
    location, values = get_series_values(case, variable, times)
    return map_to_nodes(case.mesh, case.geometry, values.reshape(len(values), -1), location)
