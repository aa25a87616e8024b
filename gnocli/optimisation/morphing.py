"""The design space of --morph: deformations of one CAD surface within the training set's shape modes."""

# N points, V vertices, M modes

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import newton

from gnocli.data.loading import GeometryCache
from gnocli.data.variables import Parameters
from gnocli.errors import (
    InputError,
    join_names,
    match_groups,
    match_name,
    prefix_errors,
    suggest_name,
    warn_user,
)
from gnocli.meshes.geometry.bvh import SimplexTree
from gnocli.meshes.geometry.vectors import normalise_rows
from gnocli.meshes.surfaces.cad import CadSurface
from gnocli.meshes.surfaces.intersections import has_self_intersections
from gnocli.meshes.surfaces.quadrature import build_quadrature
from gnocli.meshes.surfaces.surface import Surface
from gnocli.optimisation.design_space import DesignGeometry, DesignVariable
from gnocli.optimisation.measures import compute_volume
from gnocli.optimisation.morph_mesh import MorphMesh
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.sensitivity.deformations import DeformationBasis, fit_deformation_basis
from gnocli.surrogate.surfaces.loading import Source, build_source
from gnocli.values import parse_number

_VOLUME_RATIO = "volume_ratio"
_VARIABLE_NAME = re.compile(rf"mode_\d+|{_VOLUME_RATIO}")
_RANGE_CONSTRAINT = "shape modes within their training range"
_BLEND_LENGTH = 0.25  # of `SurfaceFrame.length`; over this distance from a fixed group, the movement fades in
_MAX_STEP = 0.8  # in standard deviations of the modes, after which the fields are fitted to the shape again
_FIXED_RANGE_FRACTIONS = (1, 0.5, 0.25, 0.125)  # of a mode's range, which fixed groups may shorten
_VOLUME_STEP = 0.01  # in standard deviations of a mode
_MIN_VOLUME_SLOPE = 1e-3  # relative, per standard deviation


@dataclass(frozen=True, eq=False)
class _Shape:
    displacements: np.ndarray  # [V, 3] of the given file's vertices
    mesh: MorphMesh
    surface: CadSurface  # as a prediction from the STL of `mesh` would read it


class MorphSpace:
    """Each variable is a change of the shape modes, and 0 in the given surface.

    With `volume_ratios`, those changes keep the volume, and one more variable sets it.
    """

    def __init__(
        self,
        model: Surrogate,
        source: Source | None,
        fixed_groups: Sequence[str],
        volume_ratios: tuple[float, float] | None,
    ) -> None:
        self._surface = surface = _check_surface(model, source)
        assert model.shape_reference
        self._reference = reference = model.shape_reference
        self._encoding = model.encoding
        self._volume_ratios = volume_ratios
        self._mesh = MorphMesh.from_mesh(surface.file_simplices.mesh)
        self._initial_modes = reference.compute_modes(surface)
        self._training_modes = np.vstack([reference.shape_ranges.reference_vectors[0], self._initial_modes])
        self._basis = fit_deformation_basis(reference, surface)
        self._fixed_tree = self._build_fixed_tree(fixed_groups)
        self._vertex_weights = self._compute_vertex_weights()
        self._initial_shape = self._build_shape(np.zeros_like(self._mesh.vertices))
        if _has_intersections(self._initial_shape):
            raise InputError(f"{surface.source}: intersects itself; unite its solids for --morph")
        self._directions, self._volume_direction = self._choose_directions()
        ranges = [
            (-self._find_limit(-direction), self._find_limit(direction)) for direction in self._directions
        ]
        self.variables = [
            DesignVariable(f"mode_{index}", low, high, initial=0.0)
            for index, (low, high) in enumerate(ranges, 1)
            if low < high
        ]
        if volume_ratios and volume_ratios[0] < volume_ratios[1]:
            initial = float(np.clip(1, *volume_ratios))
            self.variables.append(DesignVariable(_VOLUME_RATIO, *volume_ratios, initial=initial))
        if not self.variables:
            raise InputError(
                f"--morph: none of the model's {model.shape_mode_count} shape modes is left to vary; give "
                f"fewer --fix groups, or a wider --volume"
            )

    def build_geometries(self, rows: Sequence[Parameters]) -> Iterator[DesignGeometry | InputError]:
        for row in rows:
            try:
                yield self._build_geometry(row)
            except InputError as error:
                yield error

    def _build_geometry(self, row: Parameters) -> DesignGeometry:
        values = [float(row.get(f"mode_{index}", 0)) for index in range(1, len(self._directions) + 1)]
        ratio = float(row.get(_VOLUME_RATIO, 1))
        shape = self._morph_shape(values @ self._directions, ratio)
        modes = self._reference.compute_modes(shape.surface)
        lower = self._training_modes.min(0)
        upper = self._training_modes.max(0)
        # The margin covers rounding, for a given surface at the end of a range.
        constraints = {
            _RANGE_CONSTRAINT: float((np.maximum(lower - modes, modes - upper) / (upper - lower)).max())
            - 1e-3
        }
        return DesignGeometry(shape.surface, shape.mesh.write_stl, constraints)

    def _morph_shape(self, changes: np.ndarray, volume_ratio: float) -> _Shape:
        """Follow the modes in steps, since one large displacement would leave the training family."""
        direction = self._volume_direction
        if direction is not None:
            changes = changes + math.log(volume_ratio) * direction
        shape = self._initial_shape
        distance = float(np.linalg.norm(changes))
        if not distance:
            return shape
        basis = self._basis
        for start in np.arange(0, distance, _MAX_STEP):
            if start:
                basis = fit_deformation_basis(self._reference, shape.surface, basis.penalty_weights)
            fields = self._compute_vertex_fields(basis, shape.mesh.vertices)
            target = self._initial_modes + min((start + _MAX_STEP) / distance, 1) * changes
            shape = self._move_shape(shape, fields, target - self._reference.compute_modes(shape.surface))
        if direction is None:
            shape = self._move_shape(shape, fields, target - self._reference.compute_modes(shape.surface))
        else:
            shape = self._set_volume(shape, np.tensordot(direction, fields, 1), volume_ratio)
        if _has_intersections(shape):
            raise InputError("the deformed surface intersects itself")
        return shape

    def _move_shape(self, shape: _Shape, fields: np.ndarray, amplitudes: np.ndarray) -> _Shape:
        return self._build_shape(shape.displacements + np.tensordot(amplitudes, fields, 1))

    def _build_shape(self, displacements: np.ndarray) -> _Shape:
        plane = self._surface.plane
        axis = plane.normal_axis if plane and plane.revolution_axis is None else None
        mesh = self._mesh.move_vertices(displacements, axis)
        source = build_source(
            [mesh.build_mesh()], self._encoding.read_options, self._reference.frame, GeometryCache()
        )
        return _Shape(displacements, mesh, cast(CadSurface, source))

    def _compute_volume_ratio(self, surface: Surface) -> float:
        return compute_volume(surface, self._encoding) / compute_volume(self._surface, self._encoding)

    def _set_volume(self, shape: _Shape, field: np.ndarray, ratio: float) -> _Shape:
        """Add the multiple of `field` [V, 3] that gives the volume `ratio`."""

        def move_shape(amplitude: float) -> _Shape:
            return self._build_shape(shape.displacements + amplitude * field)

        try:
            amplitude = newton(
                lambda amplitude: self._compute_volume_ratio(move_shape(amplitude).surface) - ratio,
                0,
                x1=0.01,
                tol=1e-5,
            )
        except RuntimeError:
            raise InputError(f"no deformation gives {ratio:g} times the volume") from None
        return move_shape(amplitude)

    def _build_fixed_tree(self, patterns: Sequence[str]) -> SimplexTree | None:
        mesh = self._mesh
        group_names = [mesh.group_names[label] for label in np.unique(mesh.labels) if label]
        names = []
        for pattern in patterns:
            if not (matches := match_groups(pattern, group_names)):
                advice = (
                    suggest_name(pattern, group_names)
                    if group_names
                    else 'name its faces, as "solid NAME" in an ASCII STL'
                )
                raise InputError(f'--fix: {mesh.source} has no group of faces "{pattern}"; {advice}')
            names += matches
        frame = self._reference.frame
        main_group = mesh.group_names[np.bincount(mesh.labels).argmax()]
        known_names = [main_group, *names, *frame.geometry_groups, *frame.input_groups]
        unread = [name for name in group_names if not match_name(name, known_names)]
        if unread and self._encoding.parameter_names:
            warn_user(
                f"{mesh.source}: the model does not read the groups {join_names(unread)}, and they may move "
                f"with the surface; if one marks a load or a support whose position is a parameter, add "
                f"--fix {unread[-1]}"
            )
        if not names:
            return None
        return SimplexTree(self._project_points(mesh.vertices)[mesh.select_triangles(names)])

    def _project_points(self, points: np.ndarray) -> np.ndarray:
        return self._surface.plane.project_points(points) if self._surface.plane else points

    def _compute_fade_weights(self, points: np.ndarray) -> np.ndarray:
        """Return [N]: 0 on the fixed groups, rising smoothly to 1."""
        if self._fixed_tree is None:
            return np.ones(len(points))
        distances = self._fixed_tree.find_nearest(points).distance
        fractions = (distances / (_BLEND_LENGTH * self._reference.frame.length)).clip(0, 1)
        return fractions**2 * (3 - 2 * fractions)

    def _compute_vertex_weights(self) -> np.ndarray:
        """Faces that the model does not read, such as a far field, move only where they join the others."""
        mesh = self._mesh
        frame = self._reference.frame
        weights = self._compute_fade_weights(self._project_points(mesh.vertices))
        if any(match_name(name, mesh.group_names) for name in frame.geometry_groups):
            keys = [
                match_name(name, mesh.group_names) for name in (*frame.geometry_groups, *frame.input_groups)
            ]
            weights *= np.isin(range(len(weights)), mesh.select_triangles(list(filter(None, keys))))
        return weights

    def _compute_vertex_fields(self, basis: DeformationBasis, vertices: np.ndarray) -> np.ndarray:
        """Return [M, V, 3]."""
        plane = self._surface.plane
        fields = basis.compute_displacements(self._project_points(vertices))
        if plane and plane.revolution_axis is not None:
            is_axial = np.arange(3) == plane.revolution_axis
            radial = plane.radial_sign * fields[:, :, [plane.radial_axis]]
            fields = fields * is_axial + radial * normalise_rows(vertices * ~is_axial)
        return fields * self._vertex_weights[:, None]

    def _choose_directions(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return orthonormal changes [variables, M] of the modes, and the change per unit of log volume.

        They separate the changes that leave the fixed groups alone from those that fixing distorts.
        """
        directions = np.eye(self._basis.mode_count)
        distortion = directions
        if self._fixed_tree:
            rule = build_quadrature(self._surface, self._reference.frame.quadrature_spacing)
            fluxes = np.einsum("mnd,nd->mn", self._basis.compute_displacements(rule.points), rule.areas)
            fluxes *= 1 - self._compute_fade_weights(rule.points)
            distortion = fluxes / rule.measures @ fluxes.T
            distortion += (1e-3 * distortion.trace() or 1) * directions
        volume_direction = None
        if self._volume_ratios:
            fields = self._compute_vertex_fields(self._basis, self._mesh.vertices)
            with prefix_errors(f"--volume: {self._surface.source}"):
                ratios = [
                    self._compute_volume_ratio(self._build_shape(_VOLUME_STEP * each).surface)
                    for each in fields
                ]
                slopes = np.log(ratios) / _VOLUME_STEP
                if np.linalg.norm(slopes) < _MIN_VOLUME_SLOPE:
                    raise InputError("no shape mode changes its volume; omit the option")
            volume_direction = np.linalg.solve(distortion, slopes)
            volume_direction /= volume_direction @ slopes
            directions = null_space(slopes[None]).T
        if self._fixed_tree:
            directions = np.linalg.eigh(directions @ distortion @ directions.T).eigenvectors.T @ directions
        return directions, volume_direction

    def _find_limit(self, direction: np.ndarray) -> float:
        """Return the training range along `direction` or, with fixed groups, the part that stays familiar."""
        extent = float(((self._training_modes - self._initial_modes) @ direction).max())
        if self._fixed_tree is None:
            return extent
        for fraction in _FIXED_RANGE_FRACTIONS:
            with suppress(InputError):
                surface = self._morph_shape(fraction * extent * direction, 1).surface
                distance = (self._reference.compute_modes(surface) - self._initial_modes) @ direction
                if distance > fraction * extent / 2 and not self._reference.compare_surface(surface).reasons:
                    return fraction * extent
        return 0.0


def _has_intersections(shape: _Shape) -> bool:
    """The triangles of a flat file cannot cross each other, but its outline can."""
    return has_self_intersections(shape.mesh.surface) or (
        shape.surface.dim == 1 and has_self_intersections(shape.surface)
    )


def parse_volume_ratios(volume: str | float | Sequence[float] | None) -> tuple[float, float] | None:
    """`volume` is 1, "LOW:HIGH" or (low, high), as multiples of the given surface's volume."""
    if volume is None:
        return None
    texts = str(volume).split(":") if isinstance(volume, str | int | float) else list(map(str, volume))
    ratios = [parse_number(text) or 0 for text in texts]
    if not (set(ratios) == {1} or (len(ratios) == 2 and 0 < ratios[0] < ratios[1] < math.inf)):
        raise InputError(
            f'--volume is "{":".join(texts)}"; give 1 to keep the volume, or a range of multiples of it, '
            f"such as 0.8:0.9"
        )
    return ratios[0], ratios[-1]


def _check_surface(model: Surrogate, source: Source | None) -> CadSurface:
    if model.surface_objection:
        raise InputError(f"--morph: the model {model.surface_objection}")
    if not (model.shape_reference and model.shape_mode_count):
        raise InputError("--morph: the model has no shape modes; train it on cases of several shapes")
    reserved_names = [name for name in model.encoding.parameter_names if _VARIABLE_NAME.fullmatch(name)]
    if reserved_names:
        raise InputError(
            f'--morph: the model\'s parameter "{reserved_names[0]}" has the name of a variable of the '
            f"deformation; rename it, and train again"
        )
    if names := model.shape_parameter_names:
        raise InputError(
            f"--morph: the model reads the shape from {join_names(names)} too, which a deformation would "
            f"contradict; use --geometry-command, or train again without that in data.inputs"
        )
    if not isinstance(source, CadSurface) or source.file_simplices.surface.dim != 2:
        raise InputError("--morph deforms faces; give a CAD surface, such as an STL, after the model")
    if reasons := model.shape_reference.compare_surface(source).reasons:
        raise InputError(
            f"{source.source}: is unfamiliar, since {'; '.join(reasons.values())}; start --morph from a "
            f"shape like the training cases"
        )
    return source
