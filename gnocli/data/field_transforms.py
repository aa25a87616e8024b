"""Isometries, and their action on a case's geometry, fields and parameters."""

# K components

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.data.digests import compute_digest
from gnocli.data.loading import LoadedCase
from gnocli.data.tensors import FULL_TENSOR, build_expansion
from gnocli.data.variables import Parameters, Variable, find_field, get_field_values
from gnocli.errors import InputError
from gnocli.meshes.mesh import Mesh
from gnocli.recipe.symmetries import ENGINEERING, PSEUDO


@dataclass(frozen=True, eq=False)
class Isometry:
    """x -> matrix x + shift, where the matrix is orthogonal."""

    matrix: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix.T + self.shift

    def compose_with(self, other: "Isometry") -> "Isometry":
        """Return the isometry that applies `other` first, then this one."""
        return Isometry(self.matrix @ other.matrix, self(other.shift))


@dataclass(frozen=True)
class FieldTransform:
    """How one quantity transforms. Its components are the concatenated columns of `variables`."""

    variables: tuple[Variable, ...]
    components: tuple[str, ...]  # such as ("x", "y") or ("xx", "yy", "xy"); empty for scalars
    is_pseudo: bool = False  # a reflection also changes the sign
    has_engineering_shear: bool = False  # its shear components are twice the tensor's
    columns: tuple[int, ...] = ()  # the components' column indices, if the variable has other columns too

    def __str__(self) -> str:
        rule = (
            PSEUDO * self.is_pseudo
            + ENGINEERING * self.has_engineering_shear
            + (" ".join(self.components) or "scalar")
        )
        return f"{', '.join(variable.name for variable in self.variables)}: {rule}"

    def compute_matrix(self, isometry: Isometry) -> np.ndarray:
        """Return [K, K]: v -> R v, or T -> R T R^T, on the components that are stored."""
        sign = np.sign(np.linalg.det(isometry.matrix)) if self.is_pseudo else 1.0
        result = np.eye(sum(variable.component_count for variable in self.variables))
        if not self.components:
            return sign * result
        is_tensor = len(self.components[0]) == 2
        names = FULL_TENSOR if is_tensor else tuple("xyz")
        full_matrix = np.kron(isometry.matrix, isometry.matrix) if is_tensor else isometry.matrix
        expansion = build_expansion(self.components)
        rows = full_matrix[[names.index(name) for name in self.components]]
        if np.abs(rows[:, ~expansion.any(1)]).sum() > 1e-9:
            raise InputError(
                f'data.turns: the symmetries mix "{self}" with components that it lacks; name them all '
                'in one key, as in "force_x, force_y: x y"'
            )
        factors = np.array(
            [2 if self.has_engineering_shear and name[0] != name[1] else 1 for name in self.components]
        )
        columns = self.columns or range(len(result))
        result[np.ix_(columns, columns)] = sign * factors[:, None] * (rows @ expansion) / factors
        return np.round(result, 14)


def transform_record(
    record: CaseRecord, isometry: Isometry, transforms: Sequence[FieldTransform]
) -> CaseRecord:
    """Return the case transformed by `isometry`. Its cells and adjacency are shared with the original."""
    parameters = record.parameters
    field_matrices = []
    for transform in transforms:
        if transform.components or transform.is_pseudo:
            matrix = transform.compute_matrix(isometry)
            if transform.variables[0].source == "table":
                parameters = _transform_parameters(parameters, transform.variables, matrix)
            else:
                field_matrices.append((transform.variables, matrix))
    case = _transform_case(record.case, "", isometry, field_matrices)
    return CaseRecord(record.name, lambda: case, parameters)


def _transform_case(
    case: LoadedCase,
    part: str,
    isometry: Isometry,
    field_matrices: Sequence[tuple[Sequence[Variable], np.ndarray]],
) -> LoadedCase:
    transposed_matrix = isometry.matrix.T
    geometry = replace(
        case.geometry,
        positions=isometry(case.geometry.positions),
        normal=case.geometry.normal @ transposed_matrix,
        surface_normal=case.geometry.surface_normal @ transposed_matrix,
        group_normal=case.geometry.group_normal @ transposed_matrix,
        facet_areas=case.geometry.facet_areas @ transposed_matrix,
    )
    parts = {name: _transform_case(each, name, isometry, field_matrices) for name, each in case.parts.items()}
    points = isometry(case.mesh.points)
    directions = case.mesh.volume_directions
    steps = []
    for index, step in enumerate(case.steps):
        step = replace(
            step,
            points=points,
            patches={
                name: replace(patch, centres=isometry(patch.centres)) for name, patch in step.patches.items()
            },
            volume_directions=None if directions is None else directions @ transposed_matrix,
            parts={name: each.steps[index] for name, each in parts.items()},
        )
        for variables, matrix in field_matrices:
            if variables[0].part == part:
                step = _transform_fields(step, variables, matrix)
        steps.append(step)
    mesh_key = compute_digest(case.mesh_key, isometry.matrix, isometry.shift)
    return replace(case, steps=tuple(steps), geometry=geometry, mesh_key=mesh_key, parts=parts)


def _transform_parameters(
    parameters: Parameters, variables: Sequence[Variable], matrix: np.ndarray
) -> Parameters:
    names = [variable.name for variable in variables]
    values = matrix @ np.array([parameters[name] for name in names]) + 0.0  # as a category, -0 is not 0
    return {**parameters, **dict(zip(names, values.tolist(), strict=True))}


def _transform_fields(mesh: Mesh, variables: Sequence[Variable], matrix: np.ndarray) -> Mesh:
    located_fields = [
        located for variable in variables if (located := find_field(mesh, variable.name, variable.source))
    ]
    if len(located_fields) < len(variables):  # a series may hold its inputs at the first time only
        return mesh
    values = np.hstack([get_field_values(mesh, variable)[1] for variable in variables]) @ matrix.T + 0.0
    blocks = np.split(values, np.cumsum([variable.component_count for variable in variables])[:-1], axis=1)
    fields = {"points": dict(mesh.point_fields), "cells": dict(mesh.cell_fields)}
    for (name, location, _), block in zip(located_fields, blocks, strict=True):
        fields[location][name] = block
    # The values are now in the variables' component order, whatever the file's was.
    component_names = mesh.component_names | {
        field[0]: variable.component_names for field, variable in zip(located_fields, variables, strict=True)
    }
    return replace(
        mesh, point_fields=fields["points"], cell_fields=fields["cells"], component_names=component_names
    )
