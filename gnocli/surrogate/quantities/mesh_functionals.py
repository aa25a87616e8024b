"""The functionals of a model's quantities on the parts of a case, and their evaluation."""

from pkgutil import resolve_name

import numpy as np

from gnocli.data.digests import compute_digest
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Variable, interpolate_in_time
from gnocli.errors import InputError
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.functionals import Functional
from gnocli.surrogate.quantities.patch_values import read_patch_values


class FunctionalCache:
    """Holds each quantity's most recent functional, since consecutive cases often share a mesh."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._entries: dict[str, tuple[object, Functional]] = {}

    def get_or_build(
        self, name: str, quantity: Quantity, case: LoadedCase, part: str, revision: int
    ) -> Functional:
        """`quantity` has no expressions, except in `reference`, on which a functional does not depend."""
        quantity = quantity.model_copy(update={"reference": None})
        case = case.select_part(part)
        mesh = case.steps[-1]
        centres = [patch.centres for patch in mesh.patches.values()]
        digest = compute_digest(case.mesh_key, mesh.volume_directions, *mesh.patches, *centres)
        key = digest, quantity, revision
        entry = self._entries.get(name)
        if entry is None or entry[0] != key:
            _check_time(quantity, self._encoding.times)
            build = resolve_name(quantity.kind_spec.builder)
            entry = key, build(quantity, case, self._encoding.select_part(part), revision)
            self._entries[name] = entry
        return entry[1]


def list_patch_variables(functional: Functional) -> list[tuple[str, Variable]]:
    """Return each patch and variable whose face values may differ from those in the functional's rows."""
    return [(patch, variable) for patch in functional.patches for variable in functional.boundary_variables]


def read_face_values(
    case: LoadedCase, functional: Functional, times: tuple[float, ...]
) -> dict[tuple[str, Variable], np.ndarray]:
    """Return the file's own values on the functional's patches, where it has them."""
    values = {
        (patch, variable): read_patch_values(case.select_part(variable.part), patch, variable, times)
        for patch, variable in list_patch_variables(functional)
    }
    return {key: faces for key, faces in values.items() if faces is not None}


def compute_time_weights(quantity: Quantity, times: tuple[float, ...]) -> np.ndarray | None:
    """Return the weights [T] of `reduce_over_time`, or None if it takes an extreme of a series."""
    if times and _get_time(quantity) in ("min", "max"):
        return None
    return np.array([reduce_over_time(quantity, unit, times) for unit in np.eye(len(times) or 1)])


def reduce_over_time(quantity: Quantity, values: np.ndarray, times: tuple[float, ...]) -> float:
    time = _get_time(quantity)
    if isinstance(time, float):
        return interpolate_in_time(values[None, :, None], times, [time]).item()
    if time == "mean":
        return float(np.trapezoid(values, times) / (times[-1] - times[0]))
    return float(values.min() if time == "min" else values.max() if time == "max" else values[-1])


def _get_time(quantity: Quantity) -> str | float:
    return quantity.kind_spec.default_time if quantity.time is None else quantity.time


def _check_time(quantity: Quantity, times: tuple[float, ...]) -> None:
    if quantity.time not in (None, "last") and not times:
        raise InputError("`time` needs a series; remove it, or set data.time to all")
    if isinstance(quantity.time, float) and not times[0] <= quantity.time <= times[-1]:
        raise InputError(f"the series runs from {times[0]:g} to {times[-1]:g}; give a `time` in that range")
