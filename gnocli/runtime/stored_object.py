"""Strict reading of the JSON objects in model, graph and checkpoint files."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self


class StoredObject:
    """A context manager in which each key of a JSON object must be read exactly once.

    A missing key, an invalid value and, at the end of the block, an unread key each raise a ValueError.
    """

    def __init__(self, content: object) -> None:
        if not isinstance(content, dict):
            raise ValueError(f"expected a JSON object, got {type(content).__name__}")
        self._unread = dict(content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None and self._unread:
            raise ValueError(f'unknown key "{next(iter(self._unread))}"')

    def read(self, key: str, annotation: Any = Any) -> Any:
        """Return the value of `key` as `annotation`, which is composed of built-in types and np.ndarray."""
        if key not in self._unread:
            raise ValueError(f'missing key "{key}"')
        value = self._unread.pop(key)
        try:
            return value if annotation is Any else _build_validator(annotation)(value)
        except ValueError:
            raise ValueError(f'invalid value for the key "{key}"') from None

    def read_optional[Result](self, key: str, decode: Callable[[Any], Result]) -> Result | None:
        """Return `decode` of the value of `key`, or None for null. The key itself is required."""
        value = self.read(key)
        return None if value is None else decode(value)


@cache
def _build_validator(annotation: Any) -> Callable[[Any], Any]:
    from pydantic import ConfigDict, TypeAdapter  # slow to import, and worker processes do not need it

    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python
