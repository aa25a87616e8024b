"""A prediction as the meshes that the user receives. They hold nothing that belongs to another solution."""

# T times, K components

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gnocli.data.constraints import impose_constraints
from gnocli.data.variables import PREDICTION_MARK, Variable, find_field, interpolate_in_time
from gnocli.errors import InputError, match_name, warn_user
from gnocli.meshes.io.write import convert_to_multiblock, convert_to_pyvista
from gnocli.meshes.mesh import Mesh
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.quantities.evaluator import Estimate
from gnocli.surrogate.uncertainty.ood import OodResult

STALE_SUFFIX = "_original"
MAIN_BLOCK = "volume"
_OUTPUT_SUFFIXES = "", "_true", "_error", "_uncertainty"
_FAMILIAR_MARK = "gno_familiar"
_UNFINISHED_MARK = "gno_unfinished"
_NAMED_CASES = 10
Fields = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class CaseOutput:
    """What the user receives for one case."""

    blocks: Mapping[str, Sequence[Mesh]]  # by block name, the mesh at each time
    field_data: Fields  # of the whole case, from `build_field_data`
    is_series: bool = False

    def list_steps(self) -> list[dict[str, Mesh]]:
        """Return the named meshes at each time, each with the case's field data."""
        return [
            {
                name: replace(mesh, field_data=_merge_fields(self.field_data, mesh.field_data))
                for name, mesh in zip(self.blocks, meshes, strict=True)
            }
            for meshes in zip(*self.blocks.values(), strict=True)
        ]


def convert_output(output: CaseOutput) -> Any:
    """Return a PyVista mesh, or a MultiBlock for several blocks; for a time series, a list of them."""
    steps = [
        convert_to_multiblock(blocks, output.field_data)
        if len(blocks) > 1
        else convert_to_pyvista(*blocks.values())
        for blocks in output.list_steps()
    ]
    return steps if output.is_series else steps[0]


def warn_unfinished(provenance: Provenance) -> None:
    if not provenance.is_finished:
        warn_user(
            "the model is unfinished: its training was stopped early, so its error is unmeasured and it has "
            "no error bars; finish the run with `gno train --resume`"
        )


def warn_unfamiliar(cases: Iterable[tuple[str, OodResult | None]], fallback_names: Sequence[str]) -> None:
    """Name the unfamiliar cases by falling score, and count those that would flood a terminal.

    `fallback_names` is `Quantities.fallback_names`.
    """
    unfamiliar = [(name, result) for name, result in cases if result and not result.familiar]
    unfamiliar.sort(key=lambda case: -case[1].score)
    messages = [f"{name} is unfamiliar: {'; '.join(result.reasons)}" for name, result in unfamiliar]
    if len(messages) > _NAMED_CASES:
        messages[_NAMED_CASES:] = [f"{len(messages) - _NAMED_CASES:,} more cases are unfamiliar"]
    if messages:
        messages[-1] += (
            "\nthe measured errors do not apply there, so no interval is given; check with the solver"
        )
    if messages and fallback_names:
        messages[-1] += (
            f"\nfor an unfamiliar case, the fields replace the regression of {', '.join(fallback_names)}; "
            "those values, and expressions of them, are not comparable with the regressed values of familiar "
            "cases"
        )
    for message in messages:
        warn_user(message)


def build_output(
    prediction: Prediction,
    estimates: Mapping[str, Estimate],
    provenance: Provenance,
    has_overrides: bool,
    times: Sequence[float] = (),
) -> CaseOutput:
    """Return each predicted part, with each output under its own name and any truth beside it.

    `has_overrides` says that the inputs were set by the user, and are not those of the mesh's own solution.
    """
    encoding = prediction.encoding
    has_outputs = any(find_field(prediction.case.mesh, variable.name) for variable, _ in encoding.outputs)
    has_truth = has_outputs and not has_overrides and _holds_solution(prediction, provenance)

    def may_be_result(name: str) -> bool:
        return has_outputs or (has_overrides and name in provenance.field_names)

    part_names = dict.fromkeys(v.part for v, _ in encoding.outputs if v.name in prediction.fields)
    main_name = encoding.read_options.block or MAIN_BLOCK  # so that the model can read its own prediction
    while main_name in part_names:
        main_name += "_"
    blocks = {
        name or main_name: _build_steps(prediction.select_part(name), name, has_truth, may_be_result, times)
        for name in sorted(part_names, key=bool)
    }
    first_steps = [steps[0] for steps in blocks.values()]
    field_data = build_field_data(first_steps, estimates, prediction.familiarity, provenance)
    return CaseOutput(blocks, field_data, bool(encoding.times))


def flatten_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    """Return the value under `name` and, if it has an interval, NAME_low and NAME_high."""
    if estimate.margin is None:
        return {name: estimate.value}
    limits = {
        f"{name}_low": estimate.value - estimate.margin,
        f"{name}_high": estimate.value + estimate.margin,
    }
    return {name: estimate.value} | limits


def build_field_data(
    meshes: Iterable[Mesh],
    estimates: Mapping[str, Estimate],
    familiarity: OodResult | None,
    provenance: Provenance,
) -> Fields:
    """Return the marks and quantities of a prediction whose fields are on `meshes`."""
    field_data: Fields = {PREDICTION_MARK: np.ones(1, np.uint8)}
    if familiarity:
        field_data[_FAMILIAR_MARK] = np.array([familiarity.familiar], np.uint8)
    if not provenance.is_finished:
        field_data[_UNFINISHED_MARK] = np.ones(1, np.uint8)
    field_names = {
        name.removesuffix(STALE_SUFFIX) for mesh in meshes for name in (*mesh.point_fields, *mesh.cell_fields)
    }
    for name, estimate in estimates.items():
        # PyVista would return such a quantity in place of the field.
        key = f"quantity_{name}" if match_name(name, field_names) else name
        field_data |= {each: np.array([value]) for each, value in flatten_estimate(key, estimate).items()}
    return field_data


def _build_steps(
    prediction: Prediction,
    part_name: str,
    has_truth: bool,
    may_be_result: Callable[[str], bool],
    times: Sequence[float],
) -> list[Mesh]:
    """Return one part's mesh at each time. Its arrays are named without the prefix PART/."""
    case = prediction.case
    encoding = prediction.encoding

    def remove_prefix(name: str) -> str:
        return name.removeprefix(f"{part_name}/") if part_name else name

    outputs = [variable for variable, _ in encoding.outputs if variable.name in prediction.fields]
    series = _collect_series(prediction, outputs, has_truth, times)
    input_names = [variable.name for variable, _ in encoding.inputs]
    replaced_names = {
        remove_prefix(name) + suffix
        for name in _find_names(case.mesh, outputs)
        for suffix in _OUTPUT_SUFFIXES
    }
    component_names = case.mesh.component_names | {
        variable.name + suffix: variable.component_names
        for variable in outputs
        for suffix in _OUTPUT_SUFFIXES
        if variable.component_names
    }

    def carry_over(fields: Fields, is_current: bool) -> Fields:
        """Return the mesh's other fields. Those that a solver may have written lose their names."""
        carried = {}
        for name, values in zip(map(remove_prefix, fields), fields.values(), strict=True):
            input_name = match_name(name, input_names)
            if name in replaced_names or (
                input_name and isinstance(prediction.parameters.get(input_name), str)
            ):
                continue
            if input_name and input_name in prediction.parameters:
                carried[name] = np.full(values.shape, prediction.parameters[input_name])
            elif may_be_result(name) and not (is_current or input_name or _is_label(name, values)):
                carried[name + STALE_SUFFIX] = values
            else:
                carried[name] = values
        return carried

    steps = []
    for index, time in enumerate(times or encoding.times or [case.mesh.time]):
        base = next((step for step in case.steps if _is_same_time(step.time, time)), None)
        is_current = has_truth and base is not None
        base = base or case.mesh
        added = {
            location: {
                remove_prefix(name): v[:, index] if v.shape[2] > 1 else v[:, index, 0]
                for name, v in fields.items()
            }
            for location, fields in series.items()
        }
        earlier_data = base.field_data if PREDICTION_MARK not in base.field_data else {}
        labels = {f"{n}{STALE_SUFFIX}": v for n, v in base.component_names.items()} | component_names
        steps.append(
            replace(
                base,
                point_fields=_merge_fields(added["points"], carry_over(base.point_fields, is_current)),
                cell_fields=_merge_fields(added["cells"], carry_over(base.cell_fields, is_current)),
                field_data=carry_over(earlier_data, is_current),
                component_names={remove_prefix(name): value for name, value in labels.items()},
                parts={},
                time=time,
            )
        )
    return steps


def _holds_solution(prediction: Prediction, provenance: Provenance) -> bool:
    case = prediction.case
    encoding = prediction.encoding
    parameters = prediction.parameters
    if provenance.explain_missing_solution(case, encoding):
        return False
    indices = provenance.find_training_cases(case, encoding) if parameters else []
    return not provenance.has_other_parameters(indices, parameters)


def _collect_series(
    prediction: Prediction, outputs: Sequence[Variable], has_truth: bool, times: Sequence[float]
) -> dict[str, Fields]:
    """Return, by location, the arrays [rows, T, K] to add."""
    trained_times = prediction.encoding.times
    series: dict[str, Fields] = {"points": {}, "cells": {}}
    for variable in outputs:
        name = variable.name
        fields = {name: prediction.fields[name]}
        if name in prediction.uncertainty:
            fields[f"{name}_uncertainty"] = prediction.uncertainty[name]
        if has_truth and (truth := _find_truth(prediction, variable)) is not None:
            fields |= {f"{name}_true": truth, f"{name}_error": fields[name] - truth}
        if times:
            fields = {
                key: interpolate_in_time(values, trained_times, times) for key, values in fields.items()
            }
            signs = prediction.encoding.select_signs(prediction.case, prediction.parameters)
            fields = impose_constraints(fields, signs, ())
            if name in prediction.uncertainty:  # a spline may dip below zero between two times
                fields[f"{name}_uncertainty"] = np.abs(fields[f"{name}_uncertainty"])
        series[variable.source] |= fields
    return series


def _find_names(mesh: Mesh, variables: Sequence[Variable]) -> set[str]:
    """Return the variables' names, and their spellings in the case."""
    return {v.name for v in variables} | {field[0] for v in variables if (field := find_field(mesh, v.name))}


def _find_truth(prediction: Prediction, variable: Variable) -> np.ndarray | None:
    """A new design may lack an output, or hold only a placeholder of NaN."""
    try:
        return prediction.read_truth(variable)
    except InputError:
        return None


def _is_label(name: str, values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or name == "TimeValue" or name.endswith(STALE_SUFFIX)


def _is_same_time(first: float | None, second: float | None) -> bool:
    return first == second or (
        first is not None and second is not None and math.isclose(first, second, rel_tol=1e-6)
    )


def _merge_fields(added: Fields, carried: Fields) -> Fields:
    """The added fields come first, so that ParaView offers them first."""
    return added | {name: values for name, values in carried.items() if name not in added}
