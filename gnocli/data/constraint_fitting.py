"""Finds the signs and the fixed values that hold in every training case."""

# N rows, T times, K components

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gnocli.data.constraints import BOUNDARY, PLANES, Constraints, FixedValue, NonNegative, find_region_rows
from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Variable, get_input_values, get_series_values
from gnocli.errors import match_name
from gnocli.meshes.geometry.bvh import find_nearest_point
from gnocli.meshes.geometry.vectors import compute_extents

_TOLERANCE = 1e-5  # of a component's standard deviation; solvers write about six digits
_MIN_FIXED_CASES = 3
_MIN_SIGN_CASES = 8  # after n cases, the next has the smallest minimum with probability 1 / (n + 1)
_MAX_UNDERSHOOT = 0.01  # of a magnitude's L1 norm; a solver's projection to the nodes gives negative values
_INPUT_MARGIN = 0.25  # of an input's training range
_REGION_MARGIN = 0.1  # of the mesh's size, in addition to the region's variation among the training cases
_MAX_BLEND_DISTANCE = 0.2  # of the mesh's size
_BLEND_LEVEL = 0.25  # of the largest deviation from the fixed value, which the blend does not reach
_MAX_BLEND_POINTS = 20_000
# Outputs that are non-negative by definition, whatever the sign of the load
_MAGNITUDE_NAME = re.compile(r"mises|tresca|magnitude|(^|[/_ ])(mag|seqv|peeq|k|nut|tke|speed|mach)$", re.I)


@dataclass
class _Candidate:
    """A region on which an output had `values` [T, K] in the components `is_fixed` [K] of each case so
    far.
    """

    group: str
    face: str
    values: np.ndarray
    is_fixed: np.ndarray
    bounds: list[np.ndarray] = field(default_factory=list)  # [2, 3] of the region in each case


def fit_constraints(encoding: Encoding, records: Sequence[CaseRecord], case_count: int) -> Constraints:
    """`records` are `case_count` solved cases, and their images under any symmetries."""
    tolerances = _compute_tolerances(encoding)
    non_negative = []
    fixed_values: list[FixedValue] = []
    first_case = records[0].case
    candidates = {
        variable: list(_list_candidates(encoding, first_case, variable))
        if case_count >= _MIN_FIXED_CASES
        else []
        for variable in tolerances
    }
    signs = _scan_cases(encoding, records, candidates)
    for variable, is_non_negative in signs.items():
        is_unconditional = _is_magnitude(variable)
        if is_non_negative.any() and (is_unconditional or case_count >= _MIN_SIGN_CASES):
            components = tuple(np.flatnonzero(is_non_negative).tolist())
            non_negative.append(NonNegative(variable.name, components, is_unconditional))
        fixed_values += _build_fixed_values(encoding, first_case, variable, candidates[variable])
    input_ranges = tuple(_fit_input_ranges(encoding, records)) if non_negative else ()
    return Constraints(tuple(non_negative), tuple(fixed_values), input_ranges)


def retain_constraints(encoding: Encoding, records: Sequence[CaseRecord]) -> Constraints:
    """For fine-tuning: return the components of `encoding.constraints` that `records` satisfy as well."""
    constraints = encoding.constraints
    variables = {variable.name: variable for variable, _ in encoding.outputs}
    candidates: dict[Variable, list[_Candidate]] = {variable: [] for variable in variables.values()}
    pairs = []
    for each in constraints.fixed_values:
        variable = variables[each.output]
        values = np.zeros((len(each.values), variable.component_count))
        values[:, each.components] = each.values
        is_fixed = np.isin(range(variable.component_count), each.components)
        candidates[variable].append(_Candidate(each.group, each.face, values, is_fixed))
        pairs.append((each, candidates[variable][-1]))
    signs = _scan_cases(encoding, records, candidates)
    non_negative = [
        replace(
            each, components=tuple(index for index in each.components if signs[variables[each.output]][index])
        )
        for each in constraints.non_negative
    ]
    fixed_values = []
    for each, candidate in pairs:
        if candidate.is_fixed.any():
            bounds = np.array(candidate.bounds)
            limits = tuple(
                (
                    axis,
                    side,
                    min(low, float(bounds[:, side, axis].min())),
                    max(high, float(bounds[:, side, axis].max())),
                )
                for axis, side, low, high in each.limits
            )
            components, fixed = _select_fixed(candidate)
            fixed_values.append(replace(each, components=components, values=fixed, limits=limits))
    new_ranges = {(name, index): limits for name, index, *limits in _fit_input_ranges(encoding, records)}
    input_ranges = tuple(
        (name, index, min(low, new_ranges[name, index][0]), max(high, new_ranges[name, index][1]))
        for name, index, low, high in constraints.input_ranges
    )
    return Constraints(
        tuple(each for each in non_negative if each.components), tuple(fixed_values), input_ranges
    )


def _is_magnitude(variable: Variable) -> bool:
    return variable.component_count == 1 and bool(_MAGNITUDE_NAME.search(variable.name))


def _compute_tolerances(encoding: Encoding) -> dict[Variable, np.ndarray]:
    """Return [K] by output. It is 0 for a constant component, which needs no constraint."""
    return {
        variable: _TOLERANCE * np.reshape(scaler.std, (-1, variable.component_count)).max(0)
        for variable, scaler in encoding.outputs
    }


def _read_output(encoding: Encoding, case: LoadedCase, variable: Variable) -> tuple[np.ndarray, bool]:
    """Return the values [N, T, K], and whether they and their prediction are on the mesh's points."""
    location, values = get_series_values(case.select_part(variable.part), variable, encoding.times)
    return values, location == variable.source == "points"


def _list_candidates(encoding: Encoding, case: LoadedCase, variable: Variable) -> Iterator[_Candidate]:
    values, is_on_points = _read_output(encoding, case, variable)
    if not is_on_points:
        return
    part = case.select_part(variable.part)
    tolerance = _compute_tolerances(encoding)[variable]
    faces = [BOUNDARY, *(face for face, (axis, _) in PLANES.items() if axis in encoding.frame.axes)]
    for group, face in [*((name, "") for name in part.mesh.groups), *(("", face) for face in faces)]:
        if 0 < len(rows := find_region_rows(part, group, face)) < len(values):
            reference = values[rows[0]]
            yield _Candidate(
                group, face, np.where(np.abs(reference) > tolerance, reference, 0), tolerance > 0
            )


def _scan_cases(
    encoding: Encoding, records: Sequence[CaseRecord], candidates: dict[Variable, list[_Candidate]]
) -> dict[Variable, np.ndarray]:
    """Update `candidates` in place, and return the mask [K] of each output's non-negative components."""
    tolerances = _compute_tolerances(encoding)
    signs = {variable: tolerance > 0 for variable, tolerance in tolerances.items()}
    for record in records:
        case = record.case
        for variable, tolerance in tolerances.items():
            remaining = [candidate for candidate in candidates[variable] if candidate.is_fixed.any()]
            if not (remaining or signs[variable].any()):
                continue
            part = case.select_part(variable.part)
            values, is_on_points = _read_output(encoding, case, variable)
            if _is_magnitude(variable):
                signs[variable] &= -np.minimum(values, 0).sum() <= _MAX_UNDERSHOOT * np.abs(values).sum()
            else:
                signs[variable] &= values.min((0, 1)) >= -tolerance
            for candidate in remaining:
                rows = find_region_rows(part, candidate.group, candidate.face)
                if is_on_points and len(rows):
                    candidate.is_fixed &= np.abs(values[rows] - candidate.values).max((0, 1)) <= tolerance
                    points = part.mesh.points[rows]
                    candidate.bounds.append(np.array([points.min(0), points.max(0)], np.float64))
                else:
                    candidate.is_fixed[:] = False
    return signs


def _build_fixed_values(
    encoding: Encoding, case: LoadedCase, variable: Variable, candidates: Sequence[_Candidate]
) -> Iterator[FixedValue]:
    """A face within a fixed group serves only where that group is absent, as on an unnamed CAD surface."""
    part = case.select_part(variable.part)
    size = float(compute_extents(part.mesh.points).max())
    regions: list[tuple[_Candidate, np.ndarray]] = []
    for candidate in (each for each in candidates if each.is_fixed.any()):
        rows = find_region_rows(part, candidate.group, candidate.face)
        containers = [
            other
            for other, other_rows in regions
            if candidate.face
            and (other.is_fixed >= candidate.is_fixed).all()
            and np.isin(rows, other_rows).all()
        ]
        if any(other.face for other in containers):
            continue
        regions.append((candidate, rows))
        bounds = np.array(candidate.bounds)
        margins = np.ptp(bounds, axis=0) + _REGION_MARGIN * size
        lower = (bounds.min(0) - margins).tolist()
        upper = (bounds.max(0) + margins).tolist()
        # The network reads where an input group is, so such a group may move.
        is_input = not candidate.face and match_name(candidate.group, encoding.read_options.groups)
        axes = () if is_input else encoding.frame.axes
        yield FixedValue(
            variable.name,
            containers[0].group if containers else candidate.group,
            candidate.face,
            *_select_fixed(candidate),
            min(_measure_layer(encoding, case, variable, candidate, rows), _MAX_BLEND_DISTANCE * size),
            tuple((axis, side, lower[side][axis], upper[side][axis]) for axis in axes for side in range(2)),
        )


def _select_fixed(candidate: _Candidate) -> tuple[tuple[int, ...], tuple[tuple[float, ...], ...]]:
    components = tuple(np.flatnonzero(candidate.is_fixed).tolist())
    return components, tuple(map(tuple, candidate.values[:, components].tolist()))


def _measure_layer(
    encoding: Encoding, case: LoadedCase, variable: Variable, candidate: _Candidate, rows: np.ndarray
) -> float:
    """Return the distance within which the output stays near its fixed value; small in a boundary layer."""
    values, _ = _read_output(encoding, case, variable)
    deviations = np.abs(values - candidate.values)[:, :, candidate.is_fixed].max((1, 2))
    points = case.select_part(variable.part).mesh.points.astype(np.float64)
    outside = points[deviations > _BLEND_LEVEL * deviations.max()]
    distances = find_nearest_point(outside[:: len(outside) // _MAX_BLEND_POINTS + 1], points[rows]).distance
    return float(distances[distances > 0].min(initial=np.inf))


def _fit_input_ranges(
    encoding: Encoding, records: Sequence[CaseRecord]
) -> Iterator[tuple[str, int, float, float]]:
    """Yield each numeric input's range, with a margin that does not change its sign."""
    for variable in (variable for variable, scaling in encoding.inputs if not scaling.categories):
        blocks = (get_input_values(record.case, variable, record.parameters) for record in records)
        extremes = np.array(
            [
                np.broadcast_to([block.min(0), block.max(0)], (2, variable.component_count))
                for block in blocks
            ],
            np.float64,
        )
        for index, (low, high) in enumerate(np.c_[extremes.min((0, 1)), extremes.max((0, 1))].tolist()):
            margin = _INPUT_MARGIN * (high - low) + _TOLERANCE * max(-low, high)
            yield (
                variable.name,
                index,
                low - (min(margin, low) if low >= 0 else margin),
                high + (min(margin, -high) if high <= 0 else margin),
            )
