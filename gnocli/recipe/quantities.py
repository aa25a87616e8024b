"""The `quantities` section of a recipe: scalars that are computed from the predicted fields."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PositiveFloat,
    ValidationError,
    WrapValidator,
    model_validator,
)

from gnocli.errors import InputError, prefix_errors
from gnocli.recipe.expressions import evaluate_expression, list_names
from gnocli.recipe.section import RecipeKeyError, Section
from gnocli.recipe.symmetries import AXES_PATTERN
from gnocli.values import parse_number

_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_SIDES = ("outside", "inside", "front", "back")
_COMPONENT_KEYS = ("component", "component_order", "shear_strain")
_REGION_KEYS = ("over", "fluid_side")
_FIELD_KEYS = (*_COMPONENT_KEYS, *_REGION_KEYS)
_LOAD_KEYS = ("pressure", "shear", "shear_sign", "density", "reference_pressure", *_REGION_KEYS)


@dataclass(frozen=True)
class Kind:
    """Marks a field of `Quantity` as a kind of quantity. With a builder, a string value names an output.

    Attributes:
        builder: "module:function" of a function (quantity, case or Domain, encoding, revision) -> Functional.
        It is imported on first use, so that loading a recipe does not import NumPy. It is empty for a kind
        that reads no field.
        keys: The optional keys, in addition to `reference` and, with a builder, `time`.
        point_key: The key of a point that is required, if any.
        default_time: The reduction of a time series if `time` is not set.
    """

    builder: str
    keys: tuple[str, ...] = _FIELD_KEYS
    point_key: str | None = None
    default_time: Literal["last", "min", "max", "mean"] = "last"


class _Expression(str):
    """An expression of the parameters in place of a number."""

    __slots__ = ()


def _parse_number(value: Any, validate_float: Callable[[Any], float]) -> float | _Expression:
    if not isinstance(value, str) or parse_number(value) is not None:
        return validate_float(value)
    return _Expression(value) if list_names(value) else validate_float(evaluate_expression(value, {}))


def _check_expression(text: str) -> str:
    list_names(text)
    return text


def _parse_point(value: Any) -> Any:
    coordinates: list[Any] = []
    for item in value if isinstance(value, list | tuple) else ():
        # YAML splits the list [atan2(a, b), 0] at every comma.
        previous = re.sub("`.*?`", "", str(coordinates[-1])) if coordinates else ""
        if previous.count("(") > previous.count(")"):
            coordinates[-1] += f", {item}"
        else:
            coordinates.append(item)
    if not 1 <= len(coordinates) <= 3:
        raise ValueError("should be up to three coordinates, such as [1, 0.5, 0]")
    return (*coordinates, 0, 0)[:3]


def _parse_direction(value: Any) -> Any:
    if isinstance(value, str) and value.casefold() not in _AXES:
        raise ValueError(f'should be x, y, z or a vector, such as [-1, 0, 0] (found "{value[:80]}")')
    return _AXES[value.casefold()] if isinstance(value, str) else _parse_point(value)


def _parse_side(value: Any, validate_vector: Callable[[Any], Any]) -> Any:
    if not isinstance(value, str):
        if not any(direction := validate_vector(_parse_point(value))):
            raise ValueError("has no length; give a direction, such as [0, 1, 0]")
        return direction
    keyword = value.casefold()
    if keyword in _SIDES:
        return keyword
    if not re.fullmatch("[-+]?[xyz]", keyword):
        raise ValueError(f"should be {', '.join(_SIDES)}, an axis such as -y, or a vector")
    return validate_vector([-number if keyword[0] == "-" else number for number in _AXES[keyword[-1]]])


def _parse_component_order(value: Any) -> str:
    components = re.findall(r"\w+", str(value).casefold())
    if not re.fullmatch(AXES_PATTERN, " ".join(components)) or len(set(components)) < len(components):
        raise ValueError('should list each component once, such as "xx yy zz xy"')
    return " ".join(components)


def _check_groups(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError('should be a group or a list of groups, such as [wing, "flap*"]')
    return value


def _parse_keyword(value: Any) -> Any:
    return str(value).casefold()


# Until `Quantity.substitute_values` is called, a number may be an `_Expression`.
_AS_IS = PlainSerializer(lambda value: value)
Number = Annotated[float, WrapValidator(_parse_number), _AS_IS]
PositiveNumber = Annotated[PositiveFloat, WrapValidator(_parse_number), _AS_IS]
Point = Annotated[tuple[Number, Number, Number], BeforeValidator(_parse_point)]
Direction = Annotated[tuple[Number, Number, Number], BeforeValidator(_parse_direction)]
# A keyword of `_SIDES` bypasses the validation as a vector.
_Side = Annotated[tuple[Number, Number, Number], WrapValidator(_parse_side), _AS_IS]


_STATISTICS = "gnocli.surrogate.quantities.statistics"
_FORCES = "gnocli.surrogate.quantities.forces"


class Quantity(Section):
    """The definition of one quantity: exactly one field that is marked with a `Kind`, and its options."""

    min: Annotated[str | None, Kind(f"{_STATISTICS}:build_minimum", default_time="min")] = None
    max: Annotated[str | None, Kind(f"{_STATISTICS}:build_maximum", default_time="max")] = None
    mean: Annotated[str | None, Kind(f"{_STATISTICS}:build_mean", (*_FIELD_KEYS, "weighted_by"))] = None
    integral: Annotated[str | None, Kind(f"{_STATISTICS}:build_integral")] = None
    value: Annotated[str | None, Kind(f"{_STATISTICS}:build_integral", _COMPONENT_KEYS, "at")] = None
    force: Annotated[Direction | None, Kind(f"{_FORCES}:build_load", _LOAD_KEYS)] = None
    moment: Annotated[Direction | None, Kind(f"{_FORCES}:build_load", _LOAD_KEYS, "about")] = None
    expression: Annotated[Annotated[str, AfterValidator(_check_expression)] | None, Kind("", ())] = None
    column: Annotated[str | None, Kind("", ())] = None

    component: Annotated[str, BeforeValidator(_parse_keyword)] | None = None
    component_order: Annotated[str, BeforeValidator(_parse_component_order)] | None = None
    shear_strain: Literal["tensor", "engineering"] | None = None
    weighted_by: str | None = None
    over: Annotated[str | tuple[str, ...], BeforeValidator(_check_groups)] | None = None
    fluid_side: _Side | None = None
    at: Point | None = None
    about: Point | None = None
    pressure: str | None = None
    shear: str | None = None
    shear_sign: int | None = None
    density: PositiveNumber | None = None
    reference_pressure: Number | None = None
    reference: PositiveNumber | None = None
    time: Annotated[Literal["last", "min", "max", "mean"] | float, BeforeValidator(_parse_keyword)] | None = (
        None
    )

    @property
    def kind(self) -> str:
        return next(name for name in _collect_kinds(type(self)) if getattr(self, name) is not None)

    @property
    def kind_spec(self) -> Kind:
        return _collect_kinds(type(self))[self.kind]

    @property
    def fields(self) -> list[str]:
        """The names of the outputs that the quantity reads."""
        names = getattr(self, self.kind), self.pressure, self.shear, self.weighted_by
        return [name for name in names if isinstance(name, str) and self.kind_spec.builder]

    @property
    def groups(self) -> tuple[str, ...]:
        """The names or patterns in `over`."""
        return () if self.over is None else _list_items(self.over)

    @property
    def is_load(self) -> bool:
        """Whether the quantity integrates a pressure or a shear stress over a wall."""
        return bool(self.pressure or self.shear)

    @property
    def variable_names(self) -> list[str]:
        """The distinct names in the quantity's expressions: of parameters, or of other quantities."""
        items = [item for _, value in self for item in _list_items(value)]
        texts = [str(item) for item in items if isinstance(item, _Expression)]
        texts += [self.expression] if self.expression else []
        return list(dict.fromkeys(name for text in texts for name in list_names(text)))

    def substitute_values(self, values: Mapping[str, float | str]) -> Self:
        """Return the definition with each expression that stands for a number replaced by its value.

        The text of the kind `expression` is unchanged.

        Raises:
            InputError: An expression is undefined for `values`, or its value is invalid for its key.
        """
        numbers = {}
        for key, value in self:
            if any(isinstance(item, _Expression) for item in _list_items(value)):
                with prefix_errors(key):
                    items = [
                        evaluate_expression(item, values) if isinstance(item, str) else item
                        for item in _list_items(value)
                    ]
                numbers[key] = items if isinstance(value, tuple) else items[0]
        try:
            return self.model_validate(self.model_dump(exclude_none=True) | numbers) if numbers else self
        except ValidationError as error:
            details = error.errors()[0]
            key = str(details["loc"][0]) if details["loc"] else details["ctx"]["error"].key
            cause = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
            raise InputError(f"{key}: evaluates to {numbers[key]}, which {cause}") from None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        keys = self.model_dump(exclude_none=True)
        kinds = _collect_kinds(type(self))
        if sum(name in keys for name in kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(kinds)}, such as `max: von_mises`")
        spec = self.kind_spec
        common_keys = ("reference", "time") if spec.builder else ("reference",)
        for key in keys:
            if key not in (self.kind, *spec.keys, spec.point_key, *common_keys):
                raise RecipeKeyError(key, f"has no meaning with `{self.kind}`; remove it")
        if spec.point_key and spec.point_key not in keys:
            raise RecipeKeyError(spec.point_key, "missing; add the point, such as [1, 0.5, 0]")
        if spec.builder and not self.fields:
            raise RecipeKeyError(
                "pressure", "missing; name the output that holds the pressure, the shear or both"
            )
        if not any(self.force or self.moment or [True]):
            raise RecipeKeyError(self.kind, "has no length; give a direction, such as [1, 0, 0]")
        if self.fluid_side and not (self.is_load or self.weighted_by or self.component == "normal"):
            raise RecipeKeyError(
                "fluid_side", "is only for a force, a moment, `weighted_by` or `component: normal`; remove it"
            )
        if self.shear_sign not in (None, 1, -1):
            raise RecipeKeyError("shear_sign", "should be 1 or -1")
        if self.shear_sign is None and (self.shear or "").rpartition("/")[2].casefold() == "wallshearstress":
            raise RecipeKeyError(
                "shear_sign",
                "missing; give -1 if the field is the stress on the fluid, as OpenFOAM's is, "
                "or 1 if it is the stress on the wall",
            )
        return self


def _list_items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


@cache
def _collect_kinds(model: type[Quantity]) -> dict[str, Kind]:
    return {
        name: marker
        for name, field in model.model_fields.items()
        for marker in field.metadata
        if isinstance(marker, Kind)
    }
