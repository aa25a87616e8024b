"""A quantity on one mesh: the rows of the fields that it reads, and their reduction at each time."""

# R rows, T times, K components

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gnocli.data.variables import Variable
from gnocli.meshes.geometry.vectors import normalise_rows
from gnocli.surrogate.quantities.components import Fields, Operand
from gnocli.surrogate.quantities.domains import IntegrationRule

LinearWeights = dict[Variable, np.ndarray]  # [R, K]


@dataclass(frozen=True, eq=False)
class Functional:
    rows: dict[Variable, np.ndarray]
    evaluate: Callable[[Fields], np.ndarray]  # from the values in those rows to [T]
    # On the boundary, the rows of a cell field are the cells next to each group's faces, in the patch's
    # order.
    patches: dict[str, slice] = field(default_factory=dict)  # by group, its range in those rows
    normals: np.ndarray | None = None  # [R, 3] of those faces
    compute_linear_weights: Callable[[], LinearWeights] | None = None

    def select_rows(self, fields: Fields) -> dict[str, np.ndarray]:
        return {variable.name: fields[variable.name][rows] for variable, rows in self.rows.items()}

    @cached_property
    def linear_weights(self) -> LinearWeights | None:
        """None unless `evaluate` is affine. A change d of its values then changes it by Σ weights · d."""
        return self.compute_linear_weights() if self.compute_linear_weights else None

    @property
    def boundary_variables(self) -> list[Variable]:
        """The variables whose values on the faces may differ from those in their rows."""
        return [variable for variable in self.rows if self.patches and variable.source == "cells"]


def build_functional(
    terms: Sequence[tuple[Operand, IntegrationRule]],
    evaluate: Callable[[Fields], np.ndarray],
    compute_weights: Callable[[], Sequence[np.ndarray]] | None = None,
) -> Functional:
    """Return the functional that reads each operand in the rows of its rule.

    If `evaluate` is affine, `compute_weights` returns its derivative [R, K] with respect to each operand.
    """

    def compute_linear_weights() -> LinearWeights:
        assert compute_weights
        return {
            variable: columns
            for (operand, _), weights in zip(terms, compute_weights(), strict=True)
            for variable, columns in zip(
                operand.variables, np.hsplit(weights, len(operand.variables)), strict=True
            )
        }

    boundary_rule = next((rule for _, rule in terms if rule.patches), None)
    normals = boundary_rule.normals if boundary_rule else None
    return Functional(
        {variable: rule.rows for operand, rule in terms for variable in operand.variables},
        evaluate,
        boundary_rule.patches if boundary_rule else {},
        None if normals is None else normalise_rows(normals),
        compute_linear_weights if compute_weights else None,
    )
