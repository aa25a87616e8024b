"""The base class of a recipe's sections."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, model_validator

from gnocli.errors import InputError, suggest_name
from gnocli.values import parse_number


class RecipeKeyError(ValueError):
    """An error in one key of the section that is being validated."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, content: Any) -> Any:
        for key in content if isinstance(content, dict) else ():
            if key not in cls.model_fields:
                raise RecipeKeyError(key, f"unknown key; {suggest_name(key, cls.model_fields)}")
        return content

    @model_validator(mode="before")
    @classmethod
    def _parse_numeric_keys(cls, content: Any) -> Any:
        """Read numbers as tables and options do, so that 2,5 is 2.5."""
        if not isinstance(content, dict):
            return content
        parsed = dict(content)
        for key, field in cls.model_fields.items():
            if key in content and _contains_number_type(field.annotation):
                try:
                    parsed[key] = _parse_numbers(content[key])
                except InputError as error:
                    raise RecipeKeyError(key, str(error)) from None
        return parsed


def _contains_number_type(annotation: Any) -> bool:
    return annotation in (int, float) or any(map(_contains_number_type, get_args(annotation)))


def _parse_numbers(value: Any) -> Any:
    """Replace each text that is a number by Python's spelling of it; the schema then checks and quotes it."""
    if isinstance(value, dict):
        return {key: _parse_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_numbers(item) for item in value]
    if isinstance(value, str) and (number := parse_number(value)) is not None:
        return repr(number).removesuffix(".0")
    return value
