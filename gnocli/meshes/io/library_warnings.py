"""Suppression of one library's warnings, without hiding those of the caller's other threads."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def ignore_warnings_from(package: str) -> Iterator[None]:
    """Ignore the warnings that are attributed to a module of `package`.

    `warnings.catch_warnings` replaces and restores the process's whole list of filters, which discards
    changes made by other threads. This adds and removes a single filter.
    """
    filters: Any = warnings.filters
    package_filter = ("ignore", None, Warning, re.compile(rf"{re.escape(package)}(\.|$)"), 0)
    filters.insert(0, package_filter)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has called warnings.resetwarnings
            filters.remove(package_filter)
