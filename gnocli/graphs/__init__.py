"""Graph types and graph construction from points. Does not read files."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnocli.graphs.batch import Batch
    from gnocli.graphs.graph import Adjacency, Graph
    from gnocli.graphs.radius import radius_graph

__all__ = ["Adjacency", "Batch", "Graph", "radius_graph"]

# Imported on first use: they need torch, which `gno inspect` does without.
_MODULES = {"Adjacency": "graph", "Batch": "batch", "Graph": "graph", "radius_graph": "radius"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
