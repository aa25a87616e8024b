"""The input values that a user sets by name, with --set or as keywords."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, match_name, suggest_name
from gnocli.values import describe_non_number, find_category, parse_number


def parse_parameters(encoding: Encoding, values: Parameters) -> dict[str, float | str]:
    """Return values that the user set, under the model's names, and as numbers where they are."""
    variables = {variable.name: variable for variable, _ in encoding.inputs}
    categories = {variable.name: scaling.categories for variable, scaling in encoding.inputs}
    parsed: dict[str, float | str] = {}
    for key, value in values.items():
        if (name := match_name(key, variables)) is None:
            raise InputError(f'the model has no input "{key}"; {suggest_name(key, variables)}')
        if name in parsed:
            raise InputError(f'"{name}" is given twice, the second time as "{key}"; give it once')
        if variables[name].component_count > 1:
            raise InputError(
                f'"{name}" has several components, so one value cannot set it; put it in the mesh'
            )
        labels = categories[name]
        parsed[name] = _parse_category(name, value, labels) if labels else _parse_amount(name, value)
    return parsed


def select_case_parameters(encoding: Encoding, stored: Parameters, names: Sequence[str]) -> Parameters:
    """Return those of the inputs `names` that are among the `stored` parameters of a case."""
    return parse_parameters(
        encoding, {name: stored[key] for name in names if (key := match_name(name, stored))}
    )


def _parse_category(name: str, value: Any, categories: tuple[str, ...]) -> str:
    label = str(value).strip()
    index = find_category(label, categories)
    if index is None and (number := _convert_to_float(value)) is not None:  # True for 1, or a tensor
        index = find_category(f"{number:.15g}", categories)
    if index is None:
        raise InputError(
            f'"{name}" is "{label}", which no training case had; {suggest_name(label, categories)}'
        )
    return categories[index]


def _parse_amount(name: str, value: Any) -> float:
    try:
        number = parse_number(value) if isinstance(value, str) else _convert_to_float(value)
    except InputError as error:
        raise InputError(f'"{name}": {error}') from None
    if number is None:
        raise InputError(f'"{name}" is "{value}", which {describe_non_number(str(value))}')
    if not math.isfinite(number):
        raise InputError(f'"{name}" is {value}; give a finite number')
    return number


def _convert_to_float(value: Any) -> float | None:
    """Return the value of a real scalar of Python, NumPy or torch; None for anything else."""
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not isinstance(value, str | bytes | np.complexfloating):
            return float(value)
    return None
