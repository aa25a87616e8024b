"""Proper orthogonal decomposition: fields on one mesh as sums of modes, weighted by the parameters."""

# n cases, P parameters, D values in a snapshot, R modes, S shape modes

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from gnocli.data.digests import compute_digest, list_cell_arrays
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters, get_field_values, get_input_values
from gnocli.meshes.geometry.features import map_from_nodes
from gnocli.meshes.mesh import Location
from gnocli.surrogate.rom.mesh_matching import Correspondence, Topology, extract_topology, match_mesh
from gnocli.surrogate.rom.mode_regression import ModeRegression
from gnocli.surrogate.rom.rbf import Interpolant

ROUNDING_TOLERANCE = 1e-5  # relative: the precision of values that are written with six digits


@dataclass(frozen=True, eq=False)
class Expansion:
    """An array as a function of the parameters, followed by the coefficients of any shape modes."""

    mean: np.ndarray
    modes: np.ndarray  # [R, D] float32
    coefficients: Interpolant | ModeRegression
    is_squared: bool = False  # the modes are those of the array's square

    def __call__(self, parameter_vector: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # callers reject non-finite values
            return self.combine_modes(self.coefficients(parameter_vector[None])[0])

    @property
    def settings(self) -> dict[str, object]:
        return {"modes": len(self.modes), "squared": self.is_squared, **self.coefficients.settings}

    def combine_modes(self, coefficients: np.ndarray) -> np.ndarray:
        values = self.mean + (coefficients.astype(np.float32) @ self.modes).reshape(self.mean.shape)
        return np.sqrt(np.maximum(values, 0)) if self.is_squared else values


@dataclass(frozen=True, eq=False)
class SharedMesh:
    """The data that `hash_layout` hashes, in a form that can be compared under any numbering."""

    topology: Topology
    fixed_fields: tuple[tuple[Location, np.ndarray], ...]  # groups and input fields, on the topology's rows

    def has_fixed_fields(
        self, case: LoadedCase, encoding: Encoding, parameters: Parameters, correspondence: Correspondence
    ) -> bool:
        fields = _list_fixed_fields(case, encoding, parameters)
        for (location, expected), (actual_location, actual) in zip(self.fixed_fields, fields, strict=True):
            if len(actual) > 1:  # a single row is the value of the whole field
                if location != actual_location:
                    return False
                actual = actual[correspondence.target[location]]
            if not np.abs(actual - expected).max() <= ROUNDING_TOLERANCE * np.abs(expected).max():
                return False
        return True


@dataclass(frozen=True)
class PodMatch:
    rejection_reason: str | None = None  # why POD does not apply to the case
    correspondence: Correspondence | None = None  # from the modes' rows to the case's, where they differ
    shape_coefficients: np.ndarray = field(default_factory=lambda: np.empty(0))  # [S]


@dataclass(frozen=True, eq=False)
class Pod:
    layout_hash: str  # see `hash_layout`
    points: Expansion
    tolerance: float  # the maximum deviation of a point from its interpolated position
    fields: dict[str, Expansion]  # each [rows, T, K]
    shared_mesh: SharedMesh | None = None  # older model files have none, and support one numbering only
    shape_modes: np.ndarray | None = (
        None  # [S, points, 3] orthonormal, if the parameters do not give the points
    )

    def is_consistent(self, encoding: Encoding) -> bool:
        """Return whether the stored arrays are valid and have the shapes that `encoding` implies."""
        parameter_vector = np.zeros(
            sum(scaling.width for variable, scaling in encoding.inputs if variable.source == "table")
        )
        shape_count = 0 if self.shape_modes is None else len(self.shape_modes)
        inputs = np.r_[parameter_vector, np.zeros(shape_count)]
        shapes = {
            variable.name: (len(encoding.times) or 1, variable.component_count)
            for variable, _ in encoding.outputs
        }
        if self.shared_mesh and not self._is_shared_mesh_compatible(self.shared_mesh, encoding):
            return False
        return (
            all(expansion.coefficients.is_valid() for expansion in (self.points, *self.fields.values()))
            and self.points(parameter_vector).shape[1:] == (3,)
            and (self.shape_modes is None or self.shape_modes.shape[1:] == self.points.mean.shape)
            and all(expansion(inputs).shape[1:] == shapes[name] for name, expansion in self.fields.items())
        )

    def match_case(
        self, case: LoadedCase, encoding: Encoding, parameters: Parameters, parameter_vector: np.ndarray
    ) -> PodMatch:
        points = case.mesh.points
        expected_points = self.points(parameter_vector) if len(self.points.modes) else self.points.mean
        deviation = None
        if hash_layout(case, encoding, parameters) == self.layout_hash and len(expected_points) == len(
            points
        ):
            deviation, coefficients = self._project_offsets(points - expected_points)
            if deviation <= self.tolerance:
                return PodMatch(shape_coefficients=coefficients)
        if (
            self.shared_mesh
            and (correspondence := self._find_correspondence(self.shared_mesh, case, expected_points))
            and self.shared_mesh.has_fixed_fields(case, encoding, parameters, correspondence)
        ):
            rows = correspondence.source["points"]
            offsets = np.zeros(expected_points.shape)
            offsets[rows] = points[correspondence.target["points"]] - expected_points[rows]
            deviation, coefficients = self._project_offsets(offsets)
            if deviation <= self.tolerance:
                return PodMatch(correspondence=correspondence, shape_coefficients=coefficients)
        if deviation is None:
            return PodMatch("its cells, groups or input fields are not those of the training cases")
        if self.shape_modes is not None:
            return PodMatch(
                f"its points lie up to {deviation:.3g} from any combination of the training shapes"
            )
        return PodMatch(
            f"its points lie up to {deviation:.3g} from where the training cases have them for these "
            f"parameters"
        )

    def _project_offsets(self, offsets: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the largest of `offsets` [points, 3] outside the shape modes, and their coefficients [S]."""
        if self.shape_modes is None:
            return np.abs(offsets).max(), np.empty(0)
        coefficients = np.tensordot(self.shape_modes, offsets)
        return np.abs(offsets - np.tensordot(coefficients, self.shape_modes, 1)).max(), coefficients

    def _find_correspondence(
        self, shared_mesh: SharedMesh, case: LoadedCase, expected_points: np.ndarray
    ) -> Correspondence | None:
        """The last result is cached, since the rows of a design study share their mesh."""
        if case.mesh_key not in self._cache:
            is_bounded = np.abs(expected_points).max() < 1e100  # extrapolation may overflow
            points = expected_points if is_bounded else self.points.mean
            self._cache.clear()
            self._cache[case.mesh_key] = match_mesh(shared_mesh.topology, points, case)
        return self._cache[case.mesh_key]

    @cached_property
    def _cache(self) -> dict[str, Correspondence | None]:
        return {}

    def _is_shared_mesh_compatible(self, shared_mesh: SharedMesh, encoding: Encoding) -> bool:
        topology = shared_mesh.topology
        widths = [1] * len(encoding.read_options.groups) + [
            variable.component_count for variable, _ in encoding.inputs if variable.source != "table"
        ]
        return (
            topology.is_valid(len(self.points.mean))
            and all(
                values.shape == (len(topology.get_rows(location)), width)
                for (location, values), width in zip(shared_mesh.fixed_fields, widths, strict=True)
            )
            and all(
                (topology.get_rows(variable.source) < len(self.fields[variable.name].mean)).all()
                for variable, _ in encoding.outputs
                if variable.name in self.fields and variable.source != "table"
            )
        )


def transfer_fields(
    fields: dict[str, np.ndarray],
    correspondence: Correspondence | None,
    target: LoadedCase,
    encoding: Encoding,
) -> dict[str, np.ndarray]:
    """Return outputs in the numbering of `target`."""
    if correspondence is None:
        return fields
    return {
        variable.name: correspondence.transfer_field(fields[variable.name], variable.source, target)
        for variable, _ in encoding.outputs
        if variable.name in fields and variable.source != "table"
    }


def extract_shared_mesh(case: LoadedCase, encoding: Encoding, parameters: Parameters) -> SharedMesh:
    topology = extract_topology(case)
    fields = _list_fixed_fields(case, encoding, parameters)
    return SharedMesh(
        topology,
        tuple(
            (location, values[topology.get_rows(location)].astype(np.float32)) for location, values in fields
        ),
    )


def _list_fixed_fields(
    case: LoadedCase, encoding: Encoding, parameters: Parameters
) -> list[tuple[Location, np.ndarray]]:
    location: Location = "cells" if encoding.read_options.node_location == "cells" else "points"
    fields = [
        (location, map_from_nodes(case.geometry, member[:, None], location))
        for member in case.geometry.group_member.T
    ]
    for variable, _ in encoding.inputs:
        if variable.source != "table":
            if variable.name in parameters:
                fields.append((variable.source, get_input_values(case, variable, parameters)))
            else:
                fields.append(get_field_values(case.mesh, variable))
    return fields


def hash_layout(case: LoadedCase, encoding: Encoding, parameters: Parameters) -> str:
    """Return a hash of what all cases must have in common: connectivity, groups and input fields."""
    fields = (
        get_input_values(case, variable, parameters)
        for variable, _ in encoding.inputs
        if variable.source != "table"
    )
    return compute_digest(
        _hash_connectivity(case, encoding.read_options.groups),
        *(field.astype(np.float32) for field in fields),
    )


def build_parameter_vector(encoding: Encoding, parameters: Parameters) -> np.ndarray:
    """Return the parameters as [P] numbers: a column for each category, and logarithms over decades."""
    table_inputs = (
        (variable.name, scaling) for variable, scaling in encoding.inputs if variable.source == "table"
    )
    return np.concatenate(
        [scaling.encode_values(np.array([[parameters[name]]]))[0] for name, scaling in table_inputs]
    )


def decompose_snapshots(
    snapshots: np.ndarray, lost_energy: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean [D], orthonormal modes [R, D] and coefficients [n, R] of snapshots [n, D]."""
    mean = snapshots.mean(0)
    centred = snapshots - mean
    is_tall = len(centred) > centred.shape[1]
    energies, vectors = np.linalg.eigh(centred.T @ centred if is_tall else centred @ centred.T)
    is_retained = np.cumsum(np.maximum(energies, 0)) > lost_energy * energies.sum()
    vectors = vectors[:, is_retained][:, ::-1]
    singular_values = np.sqrt(energies[is_retained][::-1])
    if is_tall:
        return mean, vectors.T, centred @ vectors
    return mean, (vectors / singular_values).T @ centred, vectors * singular_values


@lru_cache(maxsize=1)  # the rows of a design study share their mesh
def _hash_connectivity(case: LoadedCase, groups: tuple[str, ...]) -> str:
    mesh = case.mesh
    return compute_digest(len(mesh.points), *list_cell_arrays(mesh.cells), groups, case.geometry.group_member)
