"""Cases compared with each other, to find those that are unsolved, diverged, constant or cut short."""

# K components

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.data.outliers import encode_covariates, find_outliers
from gnocli.data.variables import Parameters, find_field
from gnocli.errors import ReaderFailureError
from gnocli.meshes.geometry.vectors import compute_extents
from gnocli.meshes.io.snapshots import get_recorded_time
from gnocli.meshes.mesh import Mesh, SolverStatus

_UNIFORM = 1e-9  # the largest standard deviation of a uniform field, relative to its mean
_LARGEST = 1e100  # values are clipped to it, so that their squares are finite
_COMMON_END = 0.75  # the share of the runs that must end at one time for it to be the intended end


@dataclass(frozen=True, eq=False)
class FieldStatistics:
    """Over all the rows and time steps of a field."""

    non_finite_count: int
    mean: np.ndarray  # [K]
    low: np.ndarray  # [K]
    high: np.ndarray  # [K]
    std: float  # the root of the components' summed variances

    @property
    def is_uniform(self) -> bool:
        return self.std <= _UNIFORM * np.abs(self.mean).max()


@dataclass(frozen=True, eq=False)
class CaseStatistics:
    solver_status: SolverStatus
    end_time: float | None
    is_series: bool
    size: float  # of the bounding box
    fields: dict[str, FieldStatistics]  # of those asked for, the ones that the case has
    covariates: Parameters  # what was known before the solve
    has_other_results: bool  # a field that is no input varies

    @property
    def is_finite(self) -> bool:
        return not any(field.non_finite_count for field in self.fields.values())


@dataclass(frozen=True)
class Finding:
    """`reason` follows the name of the case."""

    reason: str
    is_excluded: bool = True

    @classmethod
    def from_error(cls, error: Exception, source: object) -> "Finding":
        state = "cannot be read" if isinstance(error, ReaderFailureError) else "is unsolved or incomplete"
        return cls(f"{state} ({str(error).removeprefix(f'{source}: ')})")


def compute_field_statistics(arrays: Sequence[np.ndarray]) -> FieldStatistics:
    # Reductions along contiguous rows are several times faster than along axis 0.
    columns = np.concatenate([array.reshape(len(array), -1).T for array in arrays], 1, dtype=np.float64)
    columns = np.ascontiguousarray(columns)
    non_finite_count = columns.size - np.count_nonzero(np.isfinite(columns))
    if non_finite_count:
        np.nan_to_num(columns, copy=False)
    columns.clip(-_LARGEST, _LARGEST, out=columns)
    std = math.sqrt(columns.var(1).sum())
    return FieldStatistics(int(non_finite_count), columns.mean(1), columns.min(1), columns.max(1), std)


def compute_case_statistics(
    steps: Sequence[Mesh], names: Iterable[str], covariates: Parameters
) -> CaseStatistics:
    fields = {}
    for name in names:
        arrays = [field[2] for step in steps if (field := find_field(step, name))]
        if len(arrays) == len(steps) and arrays[0].dtype.kind in "biuf" and arrays[0].size:
            fields[name] = compute_field_statistics(arrays)
    last = steps[-1]
    size = float(compute_extents(last.points).max())
    has_other_results = any(
        values.dtype.kind == "f" and values.size and (values != values[0]).any()
        for name, values in (*last.point_fields.items(), *last.cell_fields.items())
        if name not in covariates
    )
    return CaseStatistics(
        last.solver_status,
        get_recorded_time(last),
        len(steps) > 1,
        size,
        fields,
        covariates,
        has_other_results,
    )


def screen_cases(cases: Sequence[CaseStatistics], names: Sequence[str]) -> dict[int, Finding]:
    """Return, by index, what is wrong with cases in the fields `names`. Each check sees what earlier ones
    kept.
    """
    checks: list[Callable[[Mapping[int, CaseStatistics], Sequence[str]], Iterator[tuple[int, Finding]]]] = [
        _find_unsolved,
        _find_non_finite,
        _find_uniform,
        _find_other_units,
        _find_diverged,
        _find_early_ends,
        _find_partly_uniform,
    ]
    findings: dict[int, Finding] = {}
    for check in checks:
        if remaining := {index: case for index, case in enumerate(cases) if index not in findings}:
            findings |= dict(check(remaining, names))
    return dict(sorted(findings.items()))


def _find_unsolved(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    # Some solvers, such as potentialFoam, write their results at the initial time.
    is_rare = 2 * sum(case.solver_status == "unsolved" for case in cases.values()) <= len(cases)
    has_end_times = 2 * sum((case.end_time or 0) > 0 for case in cases.values()) > len(cases)
    for index, case in cases.items():
        missing = [name for name in names if name not in case.fields]
        is_uniform = all(field.is_uniform for field in case.fields.values())
        if (case.solver_status == "unsolved" and (is_rare or is_uniform)) or (
            has_end_times and case.end_time == 0
        ):
            yield index, Finding("is unsolved: it holds no result after its initial state")
        elif missing:
            yield index, Finding(f'is unsolved or incomplete: it has no field "{missing[0]}"')


def _find_non_finite(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    for index, case in cases.items():
        if name := next((name for name in names if case.fields[name].non_finite_count), None):
            count = case.fields[name].non_finite_count
            yield (
                index,
                Finding(f'has diverged or is incomplete: "{name}" has {count:,} NaN or infinite values'),
            )


def _find_uniform(cases: Mapping[int, CaseStatistics], names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
    """Many cases with a uniform output beside other results are physics, as a plastic strain below yield
    is.
    """
    uniform = [index for index, case in cases.items() if all(case.fields[name].is_uniform for name in names)]
    is_rare = len(uniform) <= max(len(cases) / 4, len(cases) > 2)
    for index in uniform if names and len(uniform) < len(cases) else ():
        is_excluded = is_rare or (not cases[index].has_other_results and 2 * len(uniform) <= len(cases))
        yield index, Finding(f'is constant in "{names[0]}", which varies in other cases', is_excluded)


def _find_partly_uniform(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    for name in names:
        uniform = [index for index, case in cases.items() if case.fields[name].is_uniform]
        for index in uniform if len(uniform) <= len(cases) / 4 else ():
            yield index, Finding(f'is constant in "{name}", which varies in other cases', is_excluded=False)


def _find_other_units(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    for index, ratio in _compare_magnitudes(cases, lambda case: case.size, has_low_side=True):
        yield (
            index,
            Finding(
                f"has a mesh {float(f'{ratio:.3g}'):,g} times the size of the other cases': other units?"
            ),
        )


def _find_diverged(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    for name in names:
        varying = {index: case for index, case in cases.items() if not case.fields[name].is_uniform}
        if len({case.fields[name].mean.shape for case in varying.values()}) == 1:
            for index, ratio in _compare_field(varying, name):
                cause = "has diverged, or is in other units" if ratio > 1 else "may be in other units"
                yield index, Finding(f'{cause}: "{name}" is {ratio:.3g} times that of the other cases')


def _compare_field(cases: Mapping[int, CaseStatistics], name: str) -> Iterator[tuple[int, float]]:
    centre = np.median([case.fields[name].mean for case in cases.values()], axis=0)

    def compute_peak(case: CaseStatistics) -> float:
        """This also sees an offset, and a few cells that have blown up."""
        return float(np.maximum(case.fields[name].high - centre, centre - case.fields[name].low).max())

    yield from _compare_magnitudes(cases, compute_peak, has_low_side=False)
    yield from _compare_magnitudes(cases, lambda case: case.fields[name].std, has_low_side=True)


def _compare_magnitudes(
    cases: Mapping[int, CaseStatistics], get_magnitude: Callable[[CaseStatistics], float], has_low_side: bool
) -> Iterator[tuple[int, float]]:
    magnitudes = np.maximum([get_magnitude(case) for case in cases.values()], 1e-300)
    covariates = encode_covariates([case.covariates for case in cases.values()])
    indices = list(cases)
    for position, ratio in find_outliers(magnitudes, covariates, has_low_side).items():
        yield indices[position], ratio


def _find_early_ends(
    cases: Mapping[int, CaseStatistics], names: Sequence[str]
) -> Iterator[tuple[int, Finding]]:
    """Whole numbers may count the iterations of steady runs, which converge when they do."""
    ends = {
        index: float(f"{case.end_time:.5g}") for index, case in cases.items() if case.end_time is not None
    }
    if len(ends) < 3:
        return
    [(common_end, common_count)] = Counter(ends.values()).most_common(1)
    is_common = common_count >= min(_COMMON_END * len(ends), len(ends) - 1)
    usual_end = common_end if is_common else float(np.median(list(ends.values())))
    is_physical = not all(end.is_integer() for end in ends.values()) or (is_common and usual_end <= 10)
    is_stop_rare = 2 * sum(case.solver_status == "stopped" for case in cases.values()) < len(cases)
    for index, end in ends.items():
        case = cases[index]
        reason = f"ends at time {end:g}, and most cases at {usual_end:g}{' or later' * (not is_common)}"
        if case.solver_status == "stopped" and (is_stop_rare or end < usual_end / 3):
            yield index, Finding(f"crashed or was stopped: it {reason}")
        elif end < 0.99 * usual_end and is_common and (case.is_series or is_physical):
            yield index, Finding(reason)
        elif end < usual_end / (1 if is_common else 3) and case.solver_status != "finished":
            yield index, Finding(f"{reason}; unless it converged, add it to data.exclude", is_excluded=False)
