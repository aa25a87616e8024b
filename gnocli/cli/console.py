"""The terminal. Markup, emoji codes and highlighting are off, so that users' names stay text."""

import io
import json
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table

from gnocli.errors import GnoWarning

stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escape_unencodable_output() -> None:
    """Print a character that the console's encoding lacks as an escape, as Python does on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def escape_control_characters(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_message(text: str) -> None:
    """Write progress or a message to standard error."""
    stderr_console.print(escape_control_characters(text), soft_wrap=True)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def print_log_messages() -> Iterator[None]:
    """Print the package's progress messages."""
    logger = logging.getLogger("gnocli")
    handler = _MessageHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each distinct GnoWarning once, without Python's source location."""
    show_default = warnings.showwarning
    printed = set[str]()

    def show_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
        if not issubclass(category, GnoWarning):
            show_default(message, category, *location)
        elif str(message) not in printed:
            printed.add(str(message))
            print_message(f"warning: {message}")

    with warnings.catch_warnings(action="always", category=GnoWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def show_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    def escape_cell(text: str) -> str:  # before the layout, so that the columns stay aligned
        return (
            escape_control_characters(text)
            .encode(stdout_console.encoding, "backslashreplace")
            .decode(stdout_console.encoding)
        )

    table = Table(title=escape_cell(title), title_justify="left")
    for index, column in enumerate(columns):
        table.add_column(escape_cell(column), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(escape_cell, row))
    stdout_console.print(table)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
