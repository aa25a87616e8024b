"""What holds in every training case, and is imposed on predictions: signs, and fixed values on regions."""

# N rows, R region points, T times, K components

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters, Variable, get_input_values
from gnocli.errors import match_name
from gnocli.meshes.geometry.bvh import NearestResult, find_nearest_point
from gnocli.meshes.geometry.vectors import compute_extents

BOUNDARY = "boundary"
# The sides of a mesh's bounding box, each with its axis and its index in (lower, upper)
PLANES = {
    f"{'xyz'[axis]}_{end}": (axis, side) for axis in range(3) for side, end in enumerate(("min", "max"))
}
POSITION_TOLERANCE = 1e-6  # of the longest side of the bounding box
Fields = Mapping[str, np.ndarray]  # by output: [N, T, K]


class ConstrainedFields(dict[str, np.ndarray]):
    """Fields that already satisfy the constraints."""


@dataclass(frozen=True)
class NonNegative:
    output: str
    components: tuple[int, ...]
    is_unconditional: bool  # otherwise it holds only within `Constraints.input_ranges`


@dataclass(frozen=True)
class FixedValue:
    """The region is `group` if `face` is empty. Otherwise it is `face`, in a case that lacks `group`."""

    output: str
    group: str
    face: str  # BOUNDARY, a key of PLANES, or empty
    components: tuple[int, ...]
    values: tuple[tuple[float, ...], ...]  # [T, components]
    blend_distance: float  # within which the correction on the region decays to zero
    # (axis, side, minimum, maximum): the accepted range of each side of the region's bounding box
    limits: tuple[tuple[int, int, float, float], ...]

    def accepts_region(self, points: np.ndarray) -> bool:
        """Whether a region with `points` [R, 3] lies where that of the training cases does."""
        if not len(points):
            return False
        bounds = points.min(0), points.max(0)
        return all(low <= bounds[side][axis] <= high for axis, side, low, high in self.limits)


class SignRule(NamedTuple):
    output: str
    components: tuple[int, ...]
    # A reversed load makes a model's von Mises stress negative, and its absolute value is then right, not
    # zero.
    is_reflected: bool


class Neighbourhood(NamedTuple):
    """The rows on and near the region of `constraint`."""

    constraint: FixedValue
    rows: np.ndarray
    weights: np.ndarray  # of the correction: 1 on the region
    anchor_rows: np.ndarray  # those of the nearest points of the region


@dataclass(frozen=True)
class Constraints:
    non_negative: tuple[NonNegative, ...] = ()
    fixed_values: tuple[FixedValue, ...] = ()
    input_ranges: tuple[tuple[str, int, float, float], ...] = ()  # (input, component, minimum, maximum)

    def check_consistency(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], step_count: int
    ) -> None:
        """Raise a ValueError if the constraints, as read from a model file, do not fit the variables."""
        input_widths = {variable.name: variable.component_count for variable in inputs}
        widths = {variable.name: variable.component_count for variable in outputs}
        constraints: list[NonNegative | FixedValue] = [*self.non_negative, *self.fixed_values]
        if not (
            all(0 <= index < widths.get(each.output, 0) for each in constraints for index in each.components)
            and all(0 <= index < input_widths.get(name, 0) for name, index, _, _ in self.input_ranges)
            and all(
                np.shape(each.values) == (step_count, len(each.components))
                and np.isfinite(each.values).all()
                and each.face in ("", BOUNDARY, *PLANES)
                and 0 < each.blend_distance < np.inf
                and all(axis in range(3) and side in range(2) for axis, side, _, _ in each.limits)
                for each in self.fixed_values
            )
        ):
            raise ValueError("its constraints do not fit its fields")

    def select_signs(
        self, inputs: Sequence[Variable], case: LoadedCase | None, parameters: Parameters
    ) -> list[SignRule]:
        """Return the rules of `non_negative` that hold for these inputs. Input fields are read from
        `case`.
        """
        is_outside = bool(self.non_negative) and not self._contains_inputs(inputs, case, parameters)
        return [
            SignRule(each.output, each.components, is_outside)
            for each in self.non_negative
            if each.is_unconditional or not is_outside
        ]

    def _contains_inputs(
        self, inputs: Sequence[Variable], case: LoadedCase | None, parameters: Parameters
    ) -> bool:
        variables = {variable.name: variable for variable in inputs}
        for name, component, low, high in self.input_ranges:
            if name in parameters:
                values = np.array(parameters[name])
            elif case and variables[name].source != "table":
                values = get_input_values(case, variables[name], parameters)[:, component]
            else:
                return False
            if values.min() < low or values.max() > high:
                return False
        return True

    def find_neighbourhoods(self, case: LoadedCase, outputs: Sequence[Variable]) -> list[Neighbourhood]:
        """Locate `fixed_values` among the points of `case`. Consecutive cases on one mesh share the
        result.
        """
        if not self.fixed_values:
            return []
        key = case.mesh_key, tuple(outputs)
        if (neighbourhoods := self._neighbourhood_cache.get(key)) is None:
            neighbourhoods = list(self._locate_regions(case, outputs))
            self._neighbourhood_cache.clear()
            self._neighbourhood_cache[key] = neighbourhoods
        return neighbourhoods

    @cached_property
    def _neighbourhood_cache(self) -> dict[tuple[str, tuple[Variable, ...]], list[Neighbourhood]]:
        return {}

    def _locate_regions(self, case: LoadedCase, outputs: Sequence[Variable]) -> Iterator[Neighbourhood]:
        parts = {v.name: v.part for v in outputs if not v.part or v.part in case.parts}
        for constraint in (each for each in self.fixed_values if each.output in parts):
            part = case.select_part(parts[constraint.output])
            if constraint.face and constraint.group and match_name(constraint.group, part.mesh.groups):
                continue
            region_rows = find_region_rows(part, constraint.group, constraint.face)
            region = part.mesh.points[region_rows].astype(np.float64)
            if constraint.accepts_region(region):
                find_nearest = partial(find_nearest_point, points=region)
                rows, weights, nearest = compute_blend_weights(
                    part.mesh.points, region, constraint.blend_distance, 0, find_nearest
                )
                anchor_rows = region_rows[nearest.simplex]
                # Of coincident points, as on the two sides of a crack, only the members are fixed.
                is_member = np.isin(rows, region_rows)
                is_kept = is_member | (weights < 1)
                anchor_rows[is_member] = rows[is_member]
                weights[is_member] = 1
                yield Neighbourhood(constraint, rows[is_kept], weights[is_kept], anchor_rows[is_kept])


def find_region_rows(case: LoadedCase, group: str, face: str) -> np.ndarray:
    """Return the indices of the mesh's points on `face` or, if that is empty, in `group`."""
    mesh = case.mesh
    if not face:
        rows = np.asarray(mesh.groups.get(match_name(group, mesh.groups) or "", ()), np.int64)
        return rows[(rows >= 0) & (rows < len(mesh.points))]
    if face == BOUNDARY:
        return np.unique(case.geometry.facet_points)
    axis, side = PLANES[face]
    coordinates = mesh.points[:, axis]
    distances = np.abs(coordinates - (coordinates.max() if side else coordinates.min()))
    return np.flatnonzero(distances <= POSITION_TOLERANCE * compute_extents(mesh.points).max())


def compute_blend_weights(
    points: np.ndarray,
    region: np.ndarray,
    blend_distance: float,
    tolerance: float,
    find_nearest: Callable[[np.ndarray], NearestResult],
) -> tuple[np.ndarray, np.ndarray, NearestResult]:
    """Return the rows of `points` near the bounding box of `region` [R, 3], their weights and nearest points.

    The weight is 1 within `tolerance` of the region, and falls smoothly to 0 at `blend_distance`.
    """
    is_near = (points >= region.min(0) - blend_distance) & (points <= region.max(0) + blend_distance)
    rows = np.flatnonzero(is_near.all(1))
    nearest = find_nearest(points[rows].astype(np.float64))
    fractions = np.minimum(nearest.distance / blend_distance, 1) * (nearest.distance > tolerance)
    return rows, (1 - fractions) ** 2, nearest


def impose_constraints(
    fields: Fields, signs: Sequence[SignRule], neighbourhoods: Sequence[Neighbourhood]
) -> ConstrainedFields:
    """Return `fields` with the error at each anchor subtracted around it, and no negative value under
    `signs`.
    """
    signs = [each for each in signs if each.output in fields]
    neighbourhoods = [each for each in neighbourhoods if each.constraint.output in fields]
    names = {each.output for each in signs} | {each.constraint.output for each in neighbourhoods}
    result = ConstrainedFields(
        {name: array.copy() if name in names else array for name, array in fields.items()}
    )
    for constraint, rows, weights, anchor_rows in neighbourhoods:
        for component, values in zip(constraint.components, np.transpose(constraint.values), strict=True):
            column = result[constraint.output][:, :, component]
            column[rows] -= weights[:, None] * (column[anchor_rows] - values)
    for sign in signs:
        for component in sign.components:
            column = result[sign.output][:, :, component]
            np.maximum(column, -column if sign.is_reflected else 0, out=column)
    for neighbourhood in neighbourhoods:  # last, since one region's correction may reach another
        _assign_region(result, neighbourhood, neighbourhood.constraint.values)
    return result


def clear_half_widths(half_widths: Fields, neighbourhoods: Sequence[Neighbourhood]) -> dict[str, np.ndarray]:
    """Return `half_widths` with zeros where the values are fixed."""
    neighbourhoods = [each for each in neighbourhoods if each.constraint.output in half_widths]
    names = {each.constraint.output for each in neighbourhoods}
    result = {name: array.copy() if name in names else array for name, array in half_widths.items()}
    for neighbourhood in neighbourhoods:
        _assign_region(result, neighbourhood, 0)
    return result


def _assign_region(
    fields: Fields, neighbourhood: Neighbourhood, values: Sequence[Sequence[float]] | float
) -> None:
    constraint, rows, weights, _ = neighbourhood
    array = fields[constraint.output]
    array[np.ix_(rows[weights == 1], np.arange(array.shape[1]), constraint.components)] = values
