"""What a search may vary in a design's geometry, and how values become that geometry."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.surrogate.surfaces.loading import Source


@dataclass(frozen=True)
class DesignVariable:
    """A number from `low` to `high` or, with `categories`, one of those labels."""

    name: str
    low: float = 0.0
    high: float = 1.0
    categories: tuple[str, ...] = ()
    initial: float | str | None = None  # in the baseline design; by default the middle or the first category


@dataclass(frozen=True, eq=False)
class DesignGeometry:
    source: Source  # from `Surrogate.load_source`
    write_stl: Callable[[Path], object] | None = None  # None if the geometry is the user's file, unchanged
    # The space's own constraints, by their text in messages. A feasible design has values of at most 0.
    # Each is of order 1 across the space, and every design has the same keys.
    constraints: Mapping[str, float] = field(default_factory=dict)


class DesignSpace(Protocol):
    """The search adds the model's varied parameters to `variables`, and predicts each geometry itself."""

    @property
    def variables(self) -> Sequence[DesignVariable]: ...

    def build_geometries(self, rows: Sequence[Parameters]) -> Iterable[DesignGeometry | InputError]:
        """Yield, in order, each row's geometry or the cause of its failure. A row has each of `variables`."""
