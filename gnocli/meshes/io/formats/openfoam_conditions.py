"""The face values of OpenFOAM's boundary conditions, many of which write no `value` entry."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnocli.meshes.io.formats.openfoam_mesh import Patch, PolyMesh, compute_face_geometry
from gnocli.meshes.io.formats.openfoam_syntax import Dictionary, get_word, match_pattern
from gnocli.meshes.mesh import Mesh

_CONSTRAINT_TYPES = ("empty", "symmetry", "symmetryPlane", "wedge", "cyclic", "cyclicSlip")
_SYMMETRIC_TO_FULL = [0, 1, 2, 1, 3, 4, 2, 4, 5]
_FULL_TO_SYMMETRIC = [0, 1, 2, 4, 5, 8]


def expand_entry(tokens: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return a `uniform`, `constant` or `nonuniform` entry as an array, or None if it has no such value."""
    match tokens:
        case ["nonuniform", *_, np.ndarray() | list() as values]:
            expected_shape = shape
        case ["uniform" | "constant", str() | list() as values] | [str() | list() as values]:
            expected_shape = shape[1:]
        case _:
            return None
    try:
        array = np.asarray(values, np.float64)
        if len(shape) == 1:  # a spherical tensor is one number in parentheses
            array = array.reshape(expected_shape)
    except (TypeError, ValueError):
        return None
    return np.broadcast_to(array, shape) if array.shape == expected_shape else None


@dataclass(frozen=True)
class BoundaryEvaluator:
    """One volume field, with its components in OpenFOAM's order."""

    mesh: PolyMesh
    surfaces: Mapping[str, Mesh]  # the faces of each patch
    cell_values: np.ndarray
    conditions: Dictionary  # the boundaryField entry

    def evaluate_patch(self, patch: Patch) -> np.ndarray:
        """Return a value for each face, which is NaN where the file does not determine it."""
        condition = self._find_condition(patch)
        shape = (patch.faces.stop - patch.faces.start, *self.cell_values.shape[1:])

        def get_entry(*keywords: str, shape: tuple[int, ...] = shape) -> np.ndarray:
            values = expand_entry(next(filter(None, map(condition.get, keywords)), None), shape)
            return np.full(shape, np.nan) if values is None else values

        def get_fraction() -> np.ndarray:
            return self._align_rows(get_entry("valueFraction", shape=shape[:1]))

        match get_word(condition, "type"):
            case "noSlip":
                return np.zeros(shape)
            case "zeroGradient" | "empty":
                return self._get_adjacent_values(patch)
            case "slip" | "symmetry" | "symmetryPlane":
                return self._remove_normal_part(patch)
            case "uniformFixedValue" if expand_entry(condition.get("uniformValue"), shape) is not None:
                return get_entry("uniformValue")
            case _ if "value" in condition:
                return get_entry("value")
            case "fixedGradient" | "uniformFixedGradient":
                return self._extrapolate_values(patch, get_entry("uniformGradient", "gradient"))
            case "mixed":
                extrapolated = self._extrapolate_values(patch, get_entry("refGradient"))
                return get_fraction() * get_entry("refValue") + (1 - get_fraction()) * extrapolated
            case "partialSlip":
                reference = get_entry("refValue") if "refValue" in condition else 0
                return get_fraction() * reference + (1 - get_fraction()) * self._remove_normal_part(patch)
            case "fixedNormalSlip" if shape[1:] == (3,):
                normals = self._compute_normals(patch)
                normal_part = normals * np.vecdot(normals, get_entry("fixedValue"))[:, None]
                return normal_part + self._remove_normal_part(patch)
            case "wedge":
                return self._rotate_to_wedge(patch)
            case "cyclic" | "cyclicSlip" if patch.neighbour_name in self.surfaces:
                return self._interpolate_cyclic(patch)
        return np.full(shape, np.nan)

    def _find_condition(self, patch: Patch) -> Dictionary:
        """OpenFOAM tries the name, then groups, then patterns; among equals, the last entry wins."""
        keywords = list(reversed(self.conditions))
        matches = [key for key in keywords if key == patch.name]
        matches += [key for key in keywords if key in patch.groups]
        if not matches and patch.type in _CONSTRAINT_TYPES:  # as caseDicts/setConstraintTypes does
            return {"type": [patch.type]}
        matches += [key for key in keywords if match_pattern(key, patch.name)]
        condition = self.conditions[matches[0]] if matches else {}
        return condition if isinstance(condition, dict) else {}

    def _get_adjacent_values(self, patch: Patch) -> np.ndarray:
        return self.cell_values[self.mesh.owner[patch.faces]]

    def _align_rows(self, scalars: np.ndarray) -> np.ndarray:
        return scalars if self.cell_values.ndim == 1 else scalars[:, None]

    def _compute_normals(self, patch: Patch) -> np.ndarray:
        surface = self.surfaces[patch.name]
        areas = compute_face_geometry(surface.points[surface.cells.connectivity], surface.cells.offsets)[1]
        if patch.type in ("wedge", "symmetryPlane"):  # planar, so the sum averages out the rounding
            areas = np.broadcast_to(areas.sum(axis=0), areas.shape)
        return areas / np.linalg.norm(areas, axis=1, keepdims=True)

    def _extrapolate_values(self, patch: Patch, gradients: np.ndarray) -> np.ndarray:
        distances = self._align_rows(self.mesh.wall_distances[patch.faces]) if gradients.any() else 0
        return self._get_adjacent_values(patch) + gradients * distances

    def _remove_normal_part(self, patch: Patch) -> np.ndarray:
        values = self._get_adjacent_values(patch)
        if values.ndim == 1:
            return values
        normals = self._compute_normals(patch)
        return (
            values + _transform_values(np.eye(3) - 2 * normals[:, :, None] * normals[:, None], values)
        ) / 2

    def _rotate_to_wedge(self, patch: Patch) -> np.ndarray:
        """Rotate from the wedge's centre plane, which is a coordinate plane, to the patch."""
        values = self._get_adjacent_values(patch)
        if values.ndim == 1:
            return values
        normal = self._compute_normals(patch)[0]
        centre_normal = np.round(normal)
        generator = np.outer(normal, centre_normal) - np.outer(centre_normal, normal)
        rotation = np.eye(3) + generator + generator @ generator / (1 + normal @ centre_normal)
        return _transform_values(rotation, values)

    def _interpolate_cyclic(self, patch: Patch) -> np.ndarray:
        opposite = self.mesh.patches[patch.neighbour_name]
        values = self._get_adjacent_values(patch)
        if values.ndim > 1 and not np.allclose(
            self._compute_normals(patch), -self._compute_normals(opposite), atol=1e-3
        ):
            return np.full(values.shape, np.nan)  # a rotational pair
        distances = self.mesh.wall_distances
        weights = self._align_rows(
            distances[patch.faces] / (distances[patch.faces] + distances[opposite.faces])
        )
        return (1 - weights) * values + weights * self._get_adjacent_values(opposite)


def _transform_values(matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.shape[1] == 3:
        return np.matvec(matrices, values)
    is_symmetric = values.shape[1] == 6
    tensors = (values[:, _SYMMETRIC_TO_FULL] if is_symmetric else values).reshape(-1, 3, 3)
    transformed = (matrices @ tensors @ matrices.mT).reshape(-1, 9)
    return transformed[:, _FULL_TO_SYMMETRIC] if is_symmetric else transformed
