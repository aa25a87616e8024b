"""The training meshes' local geometry and resolution, and how a new mesh compares with them."""

# n distinct meshes, P probes

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.surrogate.uncertainty.descriptors import describe_outlier, estimate_neighbour_radius
from gnocli.surrogate.uncertainty.mesh_descriptors import Descriptor, Subject, compute_descriptors
from gnocli.surrogate.uncertainty.outline import build_outline
from gnocli.surrogate.uncertainty.shape_features import compute_shape_features
from gnocli.surrogate.uncertainty.shape_parameters import ShapeParameter, fit_shape_parameters

SHAPE_PARAMETER_ADVICE = "a parameter does not reshape the mesh, so give each shape its own mesh and value"
_PROBE_COUNT = 256
_PROBED_MESHES = 32  # from whose outlines the probes are taken
_STORED_MESHES = 256
_MAX_GROUPS = 16  # in addition to those that are inputs
# Of OodDetector.margin. There are many descriptors, and their tails are longer than a parameter's.
_MARGIN_FACTORS: dict[Subject, float] = {"resolution": 3, "shape": 4, "group": 2}
_PROBE_MARGIN_FACTOR = 10  # the ranges guard where the shape hardly varies, and the profiles elsewhere
_MIN_NEIGHBOUR_RADIUS = 0.15  # root mean square over the probes, each in units of its range


@dataclass(frozen=True)
class ImpliedValue:
    value: float
    tolerance: float


@dataclass(frozen=True)
class MeshComparison:
    score: float  # above 1 is unfamiliar
    reasons: dict[str, str]  # by subject
    implied_values: dict[str, ImpliedValue]  # of the shape parameters that can be inferred for this mesh

    def find_contradiction(self, parameters: Parameters) -> str | None:
        for name, implied in self.implied_values.items():
            value = float(parameters[name])
            if abs(value - implied.value) > implied.tolerance:
                return f"{name} is {value:g}, but the mesh implies {name} = {implied.value:.4g}"
        return None

    def check_parameters(self, parameters: Parameters) -> None:
        if contradiction := self.find_contradiction(parameters):
            raise InputError(f"{contradiction}; {SHAPE_PARAMETER_ADVICE}")


@dataclass(frozen=True, eq=False)
class MeshReference:
    """A probe is a point on a training mesh's outline. Its distance to a mesh's outline has a local range."""

    margin: float
    group_names: tuple[str, ...]
    descriptor_ranges: dict[str, tuple[float, float]]
    probes: np.ndarray  # [P, 3]
    probe_ranges: np.ndarray  # [3, P] the least and the greatest distance, and a tolerance
    profiles: np.ndarray  # [n, P] float32 distances, scaled by `_scale_distances`
    neighbour_radius: float  # the maximum distance of a familiar profile to the nearest stored one
    shape_parameters: tuple[ShapeParameter, ...]

    def is_consistent(self, encoding: Encoding) -> bool:
        count = len(self.probes)
        return (
            (self.probes.shape, self.probe_ranges.shape) == ((count, 3), (3, count))
            and self.probes.dtype == np.float64
            and self.profiles.shape[1:] == (count,)
            and self.profiles.size > 0
            and bool(
                (self.probe_ranges[2] > 0).all() and (self.probe_ranges[1] >= self.probe_ranges[0]).all()
            )
            and all(0 < size < math.inf for size in (self.margin, self.neighbour_radius))
            and all(-math.inf < low <= high < math.inf for low, high in self.descriptor_ranges.values())
            and all(
                parameter.is_valid() and parameter.name in list_numeric_parameters(encoding)
                for parameter in self.shape_parameters
            )
        )

    def compare_mesh(self, case: LoadedCase, encoding: Encoding) -> MeshComparison:
        """The last result is cached, since the rows of a design study share their mesh."""
        comparison = self._cache.get(case.mesh_key)
        if comparison is None:
            self._cache.clear()
            comparison = self._cache[case.mesh_key] = self._compute_comparison(case, encoding)
        return comparison

    @cached_property
    def _cache(self) -> dict[str, MeshComparison]:
        return {}

    def _compute_comparison(self, case: LoadedCase, encoding: Encoding) -> MeshComparison:
        outline = build_outline(case, encoding.frame)
        distances = outline.compute_distances(self.probes)
        scores = [0.0]
        reasons: dict[str, str] = {}
        for descriptor in compute_descriptors(case, outline, encoding.frame, self.group_names):
            if descriptor.name in self.descriptor_ranges:
                scores.append(self._score_descriptor(descriptor))
                if scores[-1] > 1:
                    reasons.setdefault(descriptor.subject, self._describe_outlier(descriptor))
        score, probe_index = self._score_distances(distances)
        if score > 1:
            position = ", ".join(f"{self.probes[probe_index, axis]:.3g}" for axis in encoding.frame.axes)
            reasons.setdefault("shape", f"its shape is unlike that of any training mesh near ({position})")

        implied_values = {}
        if self.shape_parameters and "shape" not in reasons:  # the regression holds for familiar shapes only
            features = compute_shape_features(case, outline, encoding.frame, self.group_names, distances)
            for parameter in self.shape_parameters:
                if (value := parameter.infer_value(features)) is not None:
                    # Another resolution has a discretisation error that cross-validation has not seen.
                    extra_tolerance = 0.25 * parameter.value_range + 0.05 * abs(value) if reasons else 0
                    implied_values[parameter.name] = ImpliedValue(
                        value, parameter.tolerance + extra_tolerance
                    )
        return MeshComparison(max(score, *scores), reasons, implied_values)

    def _score_descriptor(self, descriptor: Descriptor) -> float:
        low, high = self.descriptor_ranges[descriptor.name]
        allowance = _MARGIN_FACTORS[descriptor.subject] * self.margin * (high - low) + descriptor.tolerance
        return float(max(low - descriptor.value, descriptor.value - high) / allowance)

    def _describe_outlier(self, descriptor: Descriptor) -> str:
        numbers = np.array([descriptor.value, *self.descriptor_ranges[descriptor.name]])
        numbers = np.exp(numbers) if descriptor.is_logarithmic else numbers
        article = "the" if descriptor.subject == "group" else "its"
        return describe_outlier(f"{article} {descriptor.name}", *(float(f"{x:.4g}") for x in numbers))

    def _score_distances(self, distances: np.ndarray) -> tuple[float, int]:
        """Return the larger score of the probes' ranges and of the whole profile, and the worst probe."""
        low, high, tolerances = self.probe_ranges
        allowances = _PROBE_MARGIN_FACTOR * self.margin * (high - low) + tolerances
        excesses = np.maximum(low - distances, distances - high) / allowances
        offsets = self.profiles - _scale_distances(distances, self.probe_ranges)
        squares = np.einsum("ij,ij->i", offsets, offsets)
        profile_score = math.sqrt(squares.min()) / self.neighbour_radius
        if excesses.max() > profile_score:
            return float(excesses.max()), int(excesses.argmax())
        return profile_score, int(np.abs(offsets[squares.argmin()]).argmax())


def fit_mesh_reference(cases: Sequence[tuple[LoadedCase, Parameters]], encoding: Encoding) -> MeshReference:
    mesh_keys, group_sets, rows = zip(
        *((case.mesh_key, set(case.mesh.groups), parameters) for case, parameters in cases), strict=True
    )
    first_cases: dict[str, int] = {}
    first_indices = [first_cases.setdefault(key, index) for index, key in enumerate(mesh_keys)]
    case_indices, mesh_indices = np.unique(first_indices, return_inverse=True)
    shared_groups = sorted(set.intersection(*group_sets) - set(encoding.read_options.groups))
    group_names = (*encoding.read_options.groups, *shared_groups[:_MAX_GROUPS])
    shuffled = np.random.default_rng(0).permutation(len(case_indices))
    probes, tolerances = _sample_probes(cases, case_indices[shuffled[:_PROBED_MESHES]].tolist(), encoding)
    columns = collect_parameter_columns(rows, encoding)

    descriptors = []
    distances = []
    features = []
    for index in case_indices.tolist():
        case = cases[index][0]
        outline = build_outline(case, encoding.frame)
        descriptors += compute_descriptors(case, outline, encoding.frame, group_names)
        distances.append(outline.compute_distances(probes))
        if columns:
            features.append(compute_shape_features(case, outline, encoding.frame, group_names, distances[-1]))
    ranges: dict[str, tuple[float, float]] = {}
    for descriptor in descriptors:
        low, high = ranges.get(descriptor.name, (math.inf, -math.inf))
        ranges[descriptor.name] = min(low, float(descriptor.value)), max(high, float(descriptor.value))
    # A probe that no training mesh moved may still be within range of a feature that moves its neighbours.
    variation = np.ptp(distances, axis=0)
    nearby_variation = (variation - 0.5 * np.linalg.norm(probes[:, None] - probes, axis=2)).max(1)
    tolerances += nearby_variation - variation
    probe_ranges = np.array([np.min(distances, 0), np.max(distances, 0), tolerances])
    profiles = _scale_distances(np.array(distances)[shuffled[:_STORED_MESHES]], probe_ranges)
    return MeshReference(
        margin=0.05 + 3 / len(case_indices),
        group_names=group_names,
        descriptor_ranges=ranges,
        probes=probes,
        probe_ranges=probe_ranges,
        profiles=profiles,
        neighbour_radius=max(
            (1.25 + 5 / len(profiles)) * estimate_neighbour_radius(profiles), _MIN_NEIGHBOUR_RADIUS
        ),
        shape_parameters=fit_shape_parameters(features, mesh_indices, columns) if columns else (),
    )


def collect_parameter_columns(rows: Sequence[Parameters], encoding: Encoding) -> dict[str, np.ndarray]:
    return {name: np.array([float(row[name]) for row in rows]) for name in list_numeric_parameters(encoding)}


def list_numeric_parameters(encoding: Encoding) -> list[str]:
    return [
        variable.name
        for variable, scaling in encoding.inputs
        if variable.source == "table" and not scaling.categories
    ]


def _sample_probes(
    cases: Sequence[tuple[LoadedCase, Parameters]], case_indices: Sequence[int], encoding: Encoding
) -> tuple[np.ndarray, np.ndarray]:
    """Return probes and their tolerances. Outline elements are equally likely, which favours refinement."""
    generator = np.random.default_rng(0)
    probes = []
    tolerances = []
    for index in case_indices:
        outline = build_outline(cases[index][0], encoding.frame)
        order = np.lexsort(np.round(outline.centres / encoding.frame.half_size, 9).T)
        count = min(_PROBE_COUNT // len(case_indices), len(order))
        selected = order[generator.choice(len(order), count, replace=False)]
        probes.append(outline.centres[selected])
        sizes = outline.measures[selected] ** (1 / max(encoding.frame.dim - outline.is_boundary, 1))
        sizes = np.minimum(sizes, encoding.frame.half_size) * (encoding.frame.dim > outline.is_boundary)
        tolerances.append((0.7 if outline.cells is None else 0.15) * sizes + 1e-4 * encoding.frame.half_size)
    return np.concatenate(probes), np.concatenate(tolerances)


def _scale_distances(distances: np.ndarray, probe_ranges: np.ndarray) -> np.ndarray:
    """Scale so that a Euclidean distance is a root mean square over the probes, in units of their ranges."""
    low, high, tolerances = probe_ranges
    scaled = (distances - low) / (high - low + 2 * tolerances) / math.sqrt(len(low))
    return np.clip(scaled, -1e6, 1e6).astype(np.float32)
