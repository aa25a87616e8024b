"""The errors and warnings that users see, and the matching of the names that they type."""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase


class InputError(ValueError):
    """Invalid user input. The message names the file, the cause and what to do."""


class UnsolvedCaseError(InputError):
    """A result file that its solver opened and never filled, so that it holds no mesh to read."""


class ReaderFailureError(UnsolvedCaseError):
    """A file whose reader crashed or timed out. Like an unsolved case, it is named and left out."""


class GnoWarning(UserWarning):
    """The result is valid, and the user should know something about it."""


def warn_user(message: str) -> None:
    """Issue a GnoWarning. The command line prints it as `warning: message`."""
    warnings.warn(message, GnoWarning, stacklevel=2)


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a RuntimeError whose message depends on the device and the system."""
    return isinstance(error, MemoryError) or bool(re.search("(out of|allocate|enough) memory", str(error)))


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix `source`, such as a file's path, to the message of an InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an InputError that names `extra` of pyproject.toml."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'needs the extra "{extra}" ({error}); run `pip install ".[{extra}]"` in gno\'s source directory'
        ) from None


def match_name(name: str, choices: Iterable[str]) -> str | None:
    """Return `name` if it is in `choices`, or else the only choice that differs in letter case or padding."""
    matches = [choice for choice in choices if choice.strip().casefold() == name.strip().casefold()]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def join_names(names: Sequence[str], limit: int = 5) -> str:
    """Return the first `limit` names, and the count of the remaining ones."""
    return ", ".join(names[:limit]) + f" and {len(names) - limit:,} more" * (len(names) > limit)


def match_groups(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the name that equals `pattern`, or else those that match its wildcards, in any letter case."""
    names = list(names)
    if exact_name := match_name(pattern, names):
        return [exact_name]
    return [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return the end of a message about the unknown `name`: the closest of `choices`, or all of them."""
    by_folded_name = {choice.casefold(): choice for choice in choices}
    closest = difflib.get_close_matches(name.casefold(), by_folded_name, n=1)
    if closest:
        return f'did you mean "{by_folded_name[closest[0]]}"?'
    return f"the choices are: {', '.join(by_folded_name.values())}" if by_folded_name else "there are none"
