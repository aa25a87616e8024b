"""The training designs of a model that reads a surface, and how a new design compares with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters
from gnocli.errors import join_names, match_name
from gnocli.meshes.surfaces.quadrature import Quadrature, build_quadrature
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.surrogate.uncertainty.descriptor_reference import (
    Assessment,
    DescriptorReference,
    fit_descriptor_reference,
)
from gnocli.surrogate.uncertainty.descriptors import (
    Descriptors,
    ScalarDescriptor,
    VectorDescriptor,
    build_shape_scalar,
    count_input_descriptors,
    describe_box,
    describe_fields,
    describe_outlier,
    describe_parameters,
)
from gnocli.surrogate.uncertainty.local_features import (
    LocalBounds,
    compute_cell_maxima,
    compute_local_features,
    fit_local_bounds,
)
from gnocli.surrogate.uncertainty.mesh_reference import (
    ImpliedValue,
    MeshComparison,
    collect_parameter_columns,
    list_numeric_parameters,
)
from gnocli.surrogate.uncertainty.ood import OodResult, combine_assessments
from gnocli.surrogate.uncertainty.shape_features import compute_surface_features
from gnocli.surrogate.uncertainty.shape_modes import (
    ShapeModes,
    compute_marker_bounds,
    compute_signature,
    fit_shape_modes,
)
from gnocli.surrogate.uncertainty.shape_parameters import ShapeParameter, fit_shape_parameters
from gnocli.surrogate.uncertainty.surface_topology import count_components_and_holes, estimate_smooth_surface

_MAX_SHAPES = 400
_MAX_READ_SURFACES = 2000  # in search of distinct shapes
_SMOOTHED_SHAPES = 8  # from which the faceting error is estimated
_MIN_MODE_RADIUS = 0.75  # in standard deviations; about a fifth of a uniform range
_UNLIKE_SHAPE = "its shape is unlike any training shape"
_TOPOLOGY_LABELS = ("its number of separate boundaries", "its number of through holes")
_TOPOLOGY_SCORE = 2.0


@dataclass(frozen=True, eq=False)
class ShapeReference:
    """No result depends on how a surface is tessellated. The last surface's results are cached."""

    frame: SurfaceFrame
    encoding: Encoding  # the model's; it is not stored with the reference
    modes: ShapeModes
    shape_ranges: DescriptorReference
    field_ranges: DescriptorReference
    parameter_ranges: DescriptorReference
    topology_ranges: tuple[tuple[int, int], ...]  # for _TOPOLOGY_LABELS; empty unless all are watertight
    local_bounds: LocalBounds
    shape_parameters: tuple[ShapeParameter, ...]

    def is_consistent(self, encoding: Encoding) -> bool:
        scalar_count = 2 + 2 * len(self.frame.axes) * (1 + len(self.frame.input_groups))
        field_counts, parameter_counts = count_input_descriptors(encoding)
        return (
            self.modes.is_consistent(self.frame)
            and self.shape_ranges.has_sizes(scalar_count, [len(self.modes.projection)])
            and self.field_ranges.has_sizes(*field_counts)
            and self.parameter_ranges.has_sizes(*parameter_counts)
            and len(self.topology_ranges) in (0, len(_TOPOLOGY_LABELS))
            and self.local_bounds.is_consistent(self.frame)
            and all(
                parameter.is_valid() and parameter.name in list_numeric_parameters(encoding)
                for parameter in self.shape_parameters
            )
        )

    def prepare_surface(self, surface: Surface, quadrature: Quadrature) -> None:
        """Optionally, before the other methods: reuse a `quadrature` with the spacing of the training set."""
        self._get_analysis(surface, quadrature)

    def compute_modes(self, surface: Surface) -> np.ndarray:
        """Return the coefficients of the shape modes, each of unit variance in training."""
        return self.modes.compute_coefficients(self._get_analysis(surface).signature)

    def infer_parameters(self, surface: Surface) -> dict[str, float]:
        """Return the values of the shape parameters that `surface` implies, if it is a familiar shape."""
        return self._get_analysis(surface).infer_parameters()

    def compare_surface(self, surface: Surface) -> MeshComparison:
        return self._get_analysis(surface).comparison

    def assess_design(
        self, surface: Surface, parameters: Parameters, case: LoadedCase | None = None
    ) -> OodResult:
        """Input fields and patches are assessed only if `case` is given."""
        analysis = self._get_analysis(surface)
        fields = (
            self.field_ranges.assess_descriptors(describe_fields(case, self.encoding, parameters))
            if case
            else self.field_ranges.assess_first_reference()
        )
        inputs = self.parameter_ranges.assess_descriptors(describe_parameters(self.encoding, parameters))
        comparison = analysis.comparison
        if case and (names := self._find_unread_patches(case)):
            reason = f"the model does not read its patch {join_names(names)}, which no training case had"
            score = max(comparison.score, _TOPOLOGY_SCORE)
            comparison = replace(comparison, score=score, reasons=comparison.reasons | {"patch": reason})
        return combine_assessments([analysis.assessment, fields, inputs], comparison, parameters)

    def _find_unread_patches(self, case: LoadedCase) -> list[str]:
        """A new patch outside data.geometry, such as a flap, changes the solution and not the prediction."""
        shape = self.encoding.shape
        if shape is None or not (self.frame.geometry_groups and shape.patch_names):
            return []
        return [name for name in case.mesh.patches if not match_name(name, shape.patch_names)]

    @cached_property
    def _cache(self) -> dict[Surface, "_SurfaceAnalysis"]:
        return {}

    def _get_analysis(self, surface: Surface, quadrature: Quadrature | None = None) -> "_SurfaceAnalysis":
        analysis = self._cache.get(surface)
        if analysis is None:
            self._cache.clear()
            quadrature = quadrature or _build_bounded_quadrature(surface, self.frame)
            analysis = _SurfaceAnalysis(self, surface, quadrature)
            self._cache[surface] = analysis
        return analysis


class _SurfaceAnalysis:
    """The results for one surface. Those that the modes do not need are computed on first use."""

    def __init__(self, reference: ShapeReference, surface: Surface, quadrature: Quadrature) -> None:
        self._reference = reference
        self._surface = surface
        self._quadrature = quadrature
        self.signature = compute_signature(surface, quadrature, reference.frame)
        self._coefficients = reference.modes.compute_coefficients(self.signature)

    @cached_property
    def assessment(self) -> Assessment:
        scalars = _describe_surface(self._surface, self._reference.frame)
        return self._reference.shape_ranges.assess_descriptors(
            _append_modes(scalars, self._coefficients), shape_margin_factor=2
        )

    @cached_property
    def comparison(self) -> MeshComparison:
        reference = self._reference
        frame = reference.frame
        surface = self._surface
        results = []
        counts = reference.topology_ranges and count_components_and_holes(surface)
        for label, count, (low, high) in zip(
            _TOPOLOGY_LABELS, counts or (), reference.topology_ranges, strict=False
        ):
            score = _TOPOLOGY_SCORE * max(low - count, count - high)
            results.append(("topology", score, describe_outlier(label, count, low, high)))
        residual = reference.modes.compute_residuals(self.signature[None]).item()
        results.append(("shape", residual / reference.modes.max_residual, _UNLIKE_SHAPE))
        if self.assessment.scores[0] < 10:  # in other units, the windows cover nothing or everything
            features = compute_local_features(self._quadrature, surface.bounds, frame)
            results.append(("local feature", *reference.local_bounds.compare_features(features, frame)))
        reasons = {subject: reason for subject, score, reason in reversed(results) if score > 1}
        implied_values = {}
        # The regression holds for familiar shapes only.
        if reference.shape_parameters and not (reasons or self.assessment.reasons):
            values = self.infer_parameters()
            implied_values = {
                parameter.name: ImpliedValue(values[parameter.name], parameter.tolerance)
                for parameter in reference.shape_parameters
                if parameter.name in values
            }
        return MeshComparison(max(score for _, score, _ in results), reasons, implied_values)

    def infer_parameters(self) -> dict[str, float]:
        dimensions = _measure_dimensions(self._surface, self._quadrature, self._reference.frame)
        dimensions |= _name_modes(self._coefficients)
        values = {each.name: each.infer_value(dimensions) for each in self._reference.shape_parameters}
        return {name: value for name, value in values.items() if value is not None}


def fit_shape_reference(
    surfaces: Sequence[Surface],
    parameter_rows: Sequence[Parameters],
    frame: SurfaceFrame,
    encoding: Encoding,
    cases: Sequence[LoadedCase] = (),
) -> ShapeReference:
    """Each sequence has an entry for each training case, and is read at most once.

    `cases` is required, and read, only if `encoding` has input fields.
    """
    shape_indices: dict[int, int] = {}  # by case
    keys: dict[int, int] = {}
    samples: list[_Sample] = []
    smoothed_samples = []
    spacings = []
    scalars = []
    topologies = []
    cell_maxima = []
    for index in np.random.default_rng(0).permutation(len(surfaces))[:_MAX_READ_SURFACES].tolist():
        if len(samples) == _MAX_SHAPES:
            break
        surface = surfaces[index]
        key = hash(tuple(corners.tobytes() for corners in (surface.corners, *surface.markers.values())))
        shape_indices[index] = keys.setdefault(key, len(keys))
        if len(keys) == len(samples):
            continue
        quadrature = _build_bounded_quadrature(surface, frame)
        samples.append(_sample_surface(surface, quadrature, frame))
        scalars.append(_describe_surface(surface, frame))
        topologies.append(count_components_and_holes(surface))
        cell_maxima.append(
            compute_cell_maxima(compute_local_features(quadrature, surface.bounds, frame), frame)
        )
        if len(samples) <= _SMOOTHED_SHAPES:
            smoothed, spacing = estimate_smooth_surface(surface)
            smoothed_samples.append(
                _sample_surface(smoothed, _build_bounded_quadrature(smoothed, frame), frame)
            )
            spacings.append(spacing)

    signatures = np.array([sample.signature for sample in samples])
    shifts = [sample.signature for sample in smoothed_samples] - signatures[:_SMOOTHED_SHAPES]
    modes = fit_shape_modes(signatures, float(np.linalg.norm(shifts, axis=1).mean()))
    fields = [
        describe_fields(cases[index], encoding, row) if encoding.has_input_fields else ([], [])
        for index, row in enumerate(parameter_rows)
    ]
    counts = np.array(topologies).T.tolist() if all(topologies) else []
    columns = collect_parameter_columns([parameter_rows[index] for index in shape_indices], encoding)
    features, smoothed_features = (
        [sample.dimensions | _name_modes(modes.compute_coefficients(sample.signature)) for sample in group]
        for group in (samples, smoothed_samples)
    )
    return ShapeReference(
        frame=frame,
        encoding=encoding,
        modes=modes,
        shape_ranges=fit_descriptor_reference(
            list(map(_append_modes, scalars, modes.compute_coefficients(signatures)))
        ),
        field_ranges=fit_descriptor_reference(fields),
        parameter_ranges=fit_descriptor_reference(
            [describe_parameters(encoding, row) for row in parameter_rows]
        ),
        topology_ranges=tuple((min(column), max(column)) for column in counts),
        local_bounds=fit_local_bounds(np.array(cell_maxima), float(np.mean(spacings)), frame),
        shape_parameters=tuple(
            _widen_tolerance(parameter, features, smoothed_features)
            for parameter in fit_shape_parameters(features, np.array(list(shape_indices.values())), columns)
        ),
    )


@dataclass(frozen=True, eq=False)
class _Sample:
    signature: np.ndarray
    dimensions: dict[str, float]


def _sample_surface(surface: Surface, quadrature: Quadrature, frame: SurfaceFrame) -> _Sample:
    return _Sample(
        compute_signature(surface, quadrature, frame), _measure_dimensions(surface, quadrature, frame)
    )


def _measure_dimensions(surface: Surface, quadrature: Quadrature, frame: SurfaceFrame) -> dict[str, float]:
    return compute_surface_features(
        quadrature, surface.bounds, compute_marker_bounds(surface, frame), frame.axes
    )


def _name_modes(coefficients: np.ndarray) -> dict[str, float]:
    return {f"mode {index}": value for index, value in enumerate(coefficients.tolist())}


def _widen_tolerance(
    parameter: ShapeParameter,
    features: Sequence[dict[str, float]],
    smoothed_features: Sequence[dict[str, float]],
) -> ShapeParameter:
    """Add the error of another tessellation, which cross-validation on the training meshes has not seen."""
    pairs = zip(
        map(parameter.infer_value, features), map(parameter.infer_value, smoothed_features), strict=False
    )
    shifts = [abs(first - second) for first, second in pairs if first is not None and second is not None]
    return replace(parameter, tolerance=parameter.tolerance + 3 * max(shifts, default=0))


def _build_bounded_quadrature(surface: Surface, frame: SurfaceFrame) -> Quadrature:
    """The number of points stays bounded for a surface that is far too large, as in other units."""
    size_ratio = surface.measures.sum() ** (1 / surface.dim) / frame.length
    return build_quadrature(surface, frame.quadrature_spacing * max(1, size_ratio / 4))


def _describe_surface(surface: Surface, frame: SurfaceFrame) -> list[ScalarDescriptor]:
    """The size comes first. Model files depend on the order."""
    size = float(np.ptp(frame.bounds, axis=0).max())
    scalars = describe_box(surface.bounds[:, frame.axes], frame.axes, 0.01 * size)
    measure = float(surface.measures.sum())
    scalars.append(build_shape_scalar(f"its {('length', 'area')[surface.dim - 1]}", measure, 0.03, True))
    for name, bounds in compute_marker_bounds(surface, frame).items():
        tolerance = 0.05 * np.ptp(bounds, axis=0).max() + 0.01 * size
        for axis in frame.axes:
            for label, value in (("centre", bounds[:, axis].mean()), ("extent", np.ptp(bounds[:, axis]))):
                name_in_reason = f'the {label} of the group "{name}" in {"xyz"[axis]}'
                scalars.append(build_shape_scalar(name_in_reason, float(value), tolerance))
    return scalars


def _append_modes(scalars: list[ScalarDescriptor], coefficients: np.ndarray) -> Descriptors:
    return scalars, [VectorDescriptor("shape", coefficients, _UNLIKE_SHAPE, _MIN_MODE_RADIUS)]
