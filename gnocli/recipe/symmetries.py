"""The recipe keys `data.symmetries` and `data.turns`, and the axes of `training.mirrors`."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gnocli.recipe.section import RecipeKeyError, Section

MAX_COPIES = 48  # of a case, itself included: all the symmetries of a cube
PSEUDO = "pseudo-"
ENGINEERING = "engineering-"  # of a strain whose shear components are twice the tensor's
_TENSOR_AXES = r"[xyz]{2}( [xyz]{2})*"
AXES_PATTERN = rf"[xyz]( [xyz])*|{_TENSOR_AXES}"
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_RULE_PATTERN = re.compile(
    rf"({PSEUDO})?(scalar|vector|tensor|{AXES_PATTERN})|{ENGINEERING}(tensor|{_TENSOR_AXES})"
)


def _parse_direction(value: Any) -> Any:
    if isinstance(value, str) and value.casefold() not in _AXES:
        raise ValueError(f'"{value}" is not a direction; give x, y, z or three numbers, such as [1, 1, 0]')
    return _AXES[value.casefold()] if isinstance(value, str) else value


def _parse_rule(value: str) -> str:
    words = value.casefold().replace(",", " ").split()
    if not _RULE_PATTERN.fullmatch(" ".join(words)) or len(set(words)) < len(words):
        raise ValueError(
            "give scalar, vector, tensor, pseudo-scalar, pseudo-vector, engineering-tensor, "
            'or each component once, such as "xx yy xy"'
        )
    return " ".join(words)


Axis = Literal["x", "y", "z"]
AXIS_NAMES: tuple[Axis, ...] = get_args(Axis)
Vector3 = tuple[float, float, float]
Direction = Annotated[Vector3, BeforeValidator(_parse_direction)]
TransformRule = Annotated[str, AfterValidator(_parse_rule)]  # how a field or parameter transforms


class Symmetry(Section):
    mirror: Direction | None = None  # the plane's normal
    rotate: Direction | None = None  # the axis
    fold: int | None = Field(None, ge=2, le=MAX_COPIES)  # rotations in a full turn
    through: Vector3 = (0, 0, 0)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.mirror is None) == (self.rotate is None):
            raise ValueError("give one of mirror and rotate; start each symmetry with its own dash")
        if not any(self.mirror or self.rotate or ()):
            raise RecipeKeyError("mirror" if self.mirror else "rotate", "has no length; give a direction")
        if (self.fold is None) != (self.rotate is None):
            raise RecipeKeyError("fold", "goes with rotate, and only with it: 4 means quarter turns")
        return self


Symmetries = Annotated[
    tuple[Symmetry, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
]
