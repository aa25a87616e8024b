"""Where a quantity is evaluated, in the form that a mesh and a quadrature rule both provide."""

# R rows of a field

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gnocli.data.loading import LoadedCase, ReadOptions
from gnocli.data.variables import Variable
from gnocli.errors import match_groups


@dataclass(frozen=True, eq=False)
class IntegrationRule:
    """∫ f = Σ weights · f[rows]. A row may occur more than once."""

    rows: np.ndarray  # [R]
    weights: np.ndarray  # [R]
    normals: np.ndarray | None = None  # [R, 3] on a surface: the mean unit normal out of the fluid
    points: np.ndarray | None = None  # [R, 3]; a mesh provides them only for a moment
    patches: dict[str, slice] = field(default_factory=dict)  # by boundary group, its range in `rows`


@dataclass(frozen=True, eq=False)
class Domain:
    """The volume, surface or point that one quantity selects."""

    dim: int  # of the mesh that has the fields
    # From the fields, which share one location, and whether a surface's normals must be oriented
    build_rule: Callable[[Sequence[Variable], bool], IntegrationRule]
    case: LoadedCase | None = None  # if the domain is on a mesh


def is_whole_block(pattern: str, read_options: ReadOptions) -> bool:
    """Whether `pattern` selects the part, or the `data.block`, that the mesh consists of."""
    block = read_options.block
    return bool(block and match_groups(pattern, [block, block.rpartition("/")[2]]))
