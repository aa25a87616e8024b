"""Surrogate models of simulations on unstructured meshes."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gnocli.errors import GnoWarning, InputError

if TYPE_CHECKING:
    from gnocli.optimisation.api import optimize
    from gnocli.surrogate.initialization import initialize_case
    from gnocli.surrogate.model import Surrogate
    from gnocli.training.api import train

__all__ = ["GnoWarning", "InputError", "Surrogate", "initialize_case", "optimize", "train"]

# Imported on first use: they need torch, which `gno --help` and the file readers do without.
_HOMES = {
    "Surrogate": "gnocli.surrogate.model",
    "initialize_case": "gnocli.surrogate.initialization",
    "optimize": "gnocli.optimisation.api",
    "train": "gnocli.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
