"""The varied and the fixed names of a search, and the map from the unit cube to their values."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gnocli.errors import InputError, join_names, match_name, prefix_errors, suggest_name
from gnocli.optimisation.design_space import DesignVariable
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.parameter_ranges import get_parameter_ranges
from gnocli.surrogate.parameters import parse_parameters
from gnocli.values import parse_number

# None for the training range or categories; "LOW:HIGH" or "A,B,C"; a tuple (low, high); or a list of choices
type Domain = str | tuple[float, float] | list[Any] | None

_LOG_RATIO = 1000  # high / low, from which a range is searched on a logarithmic scale
_DIGITS = 5  # of a range that values resolve; more would only lengthen commands and tables


def resolve_variables(
    model: Surrogate, vary: Mapping[str, Domain], settings: Mapping[str, Any], command_names: Collection[str]
) -> tuple[list[DesignVariable], dict[str, float | str]]:
    """Return the variables and the fixed values, under the names of the model or else of the command.

    Raises:
        InputError: A name is unknown, repeated or has no value, or a range is invalid.
    """
    input_names = [variable.name for variable, _ in model.encoding.inputs]
    known_names = [*input_names, *command_names]
    variables: dict[str, DesignVariable] = {}
    fixed: dict[str, float | str] = {}
    for option, entries in ("--vary", vary), ("--set", settings):
        for key, entry in entries.items():
            with prefix_errors(f"{option} {key}"):
                name = match_name(key, input_names) or match_name(key, command_names)
                if name is None:
                    raise InputError(
                        "is neither an input of the model nor in --geometry-command, so it would have no "
                        f"effect; {suggest_name(key, known_names)}"
                    )
                if name in variables or name in fixed:
                    raise InputError("is given twice; either vary it or set it, once")
                if option == "--vary":
                    variables[name] = _build_variable(model, name, entry)
                elif name in input_names:
                    fixed |= parse_parameters(model.encoding, {name: settings[key]})
                else:
                    fixed[name] = format_argument(entry)
    if missing := [
        n for n in (*model.encoding.parameter_names, *command_names) if n not in variables | fixed
    ]:
        raise InputError(
            f"no value is given for {join_names(list(dict.fromkeys(missing)))}; give each with --set "
            f"{missing[0]}=VALUE or --vary {missing[0]}=LOW:HIGH"
        )
    return list(variables.values()), fixed


def decode_coordinate(variable: DesignVariable, coordinate: float) -> float | str:
    """Return the value at `coordinate`, from 0 to 1. Categories have intervals of equal length."""
    if count := len(variable.categories):
        return variable.categories[min(int(coordinate * count), count - 1)]
    low = variable.low
    high = variable.high
    if _is_logarithmic(variable):
        value = scale = low * (high / low) ** coordinate
    else:
        scale = high - low
        value = low + coordinate * scale
    return float(min(max(round(value, _DIGITS - math.ceil(math.log10(scale))), low), high)) + 0.0


def encode_initial_value(variable: DesignVariable) -> float:
    if variable.categories:
        index = 0 if variable.initial is None else variable.categories.index(str(variable.initial))
        return (index + 0.5) / len(variable.categories)
    if variable.initial is None:
        return 0.5
    if _is_logarithmic(variable):
        return math.log(float(variable.initial) / variable.low, variable.high / variable.low)
    return (float(variable.initial) - variable.low) / (variable.high - variable.low)


def convert_to_number(value: float | str) -> float | None:
    try:
        return parse_number(value) if isinstance(value, str) else value
    except InputError:
        return None


def restore_number(value: float | str) -> float | str:
    """Return the number that `format_argument` wrote as `value`. Other text, such as "007", stays."""
    number = convert_to_number(value)
    if number is None or format_argument(number) != value:
        return value
    return int(number) if number.is_integer() else number


def format_argument(value: object) -> str:
    """A whole number has no decimal point, so that a script can read it as an integer."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def describe_domain(variable: DesignVariable) -> str:
    return ", ".join(variable.categories) or f"{variable.low:.4g} to {variable.high:.4g}"


def _is_logarithmic(variable: DesignVariable) -> bool:
    return 0 < _LOG_RATIO * variable.low <= variable.high


def _build_variable(model: Surrogate, name: str, domain: Domain) -> DesignVariable:
    scaling = next((scaling for variable, scaling in model.encoding.inputs if variable.name == name), None)
    categories = scaling.categories if scaling else ()
    if domain is None:
        domain = list(categories) or _get_training_range(model, name)
    elif isinstance(domain, str):
        is_range = not categories and (
            ":" in domain or "," not in domain and convert_to_number(domain) is None
        )
        domain = _parse_range(domain.split(":")) if is_range else [part.strip() for part in domain.split(",")]
    if isinstance(domain, tuple) and not categories:
        low, high = _parse_range(domain)
        if scaling:
            parse_parameters(model.encoding, {name: low})  # it refuses an input of several components
        return DesignVariable(name, low, high)
    choices = [parse_parameters(model.encoding, {name: each})[name] if scaling else each for each in domain]
    labels = list(map(format_argument, choices))
    if len(set(labels)) < 2 or "" in labels:
        raise InputError(
            f"give a range LOW:HIGH or several choices A,B,C; for one value, use --set {name}=VALUE"
        )
    return DesignVariable(name, categories=tuple(dict.fromkeys(labels)))


def _parse_range(ends: Sequence[Any]) -> tuple[float, float]:
    numbers = [number for end in ends if (number := parse_number(str(end))) is not None]
    if not (len(ends) == len(numbers) == 2 and 0 < numbers[1] - numbers[0] < math.inf):
        raise InputError(
            f'"{":".join(map(str, ends))}" is not a range; give two finite numbers, the lower first, as '
            f"LOW:HIGH"
        )
    return numbers[0], numbers[1]


def _get_training_range(model: Surrogate, name: str) -> tuple[float, float]:
    if name not in (ranges := get_parameter_ranges(model)):
        raise InputError(f"the model has no training range for it; give one, as {name}=LOW:HIGH")
    low, high = ranges[name]
    if low == high:
        raise InputError(f"was {low:g} in every training case; give it with --set")
    return low, high
