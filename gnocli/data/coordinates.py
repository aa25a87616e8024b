"""The normalised coordinate frame of the training meshes, and the geometry features of each node."""

# d coordinates, G geometry features

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.errors import InputError
from gnocli.meshes.geometry.features import Geometry
from gnocli.meshes.geometry.stencil import compute_stencil_moments

# Factor on the bounding box, so that Fourier modes do not make its opposite sides adjacent
_BOX_PADDING = 1.25


@dataclass(frozen=True)
class CoordinateFrame:
    """Maps the training meshes' bounding box into [-1, 1]^d, with one scale factor for all axes."""

    dim: int  # topological dimension of the meshes
    axes: tuple[int, ...]  # the axes along which the meshes extend: (0, 2) for the x-z plane
    centre: tuple[float, ...]
    half_size: float
    measure: float  # the mean length, area or volume
    lattice: tuple[tuple[float, ...], ...]  # reciprocal basis of the padded bounding box and the periods
    has_stencil_features: bool = False  # whether the geometry features include each node's stencil shape

    @classmethod
    def from_cases(
        cls, cases: Sequence[LoadedCase], periods: Sequence[Sequence[float]] = ()
    ) -> "CoordinateFrame":
        bounds = np.array([_compute_bounds(case.geometry) for case in cases])
        axes = sorted({axis for case_bounds in bounds for axis in _find_extended_axes(case_bounds)})
        if not axes:
            raise InputError(
                f"{cases[0].mesh.source}: all its nodes coincide; give a mesh of non-zero extent"
            )
        lower = bounds[:, 0].min(0)[axes]
        upper = bounds[:, 1].max(0)[axes]
        measure = float(np.mean([case.geometry.weights.sum() for case in cases]))
        centre = tuple(((lower + upper) / 2).tolist())
        half_size = float((upper - lower).max() / 2)
        unit_cell = _build_unit_cell(
            _BOX_PADDING * (upper - lower), [np.array(period)[axes] for period in periods]
        )
        lattice = tuple(map(tuple, (2 * np.pi * half_size * np.linalg.inv(unit_cell).T).tolist()))
        return cls(cases[0].geometry.dim, tuple(axes), centre, half_size, measure, lattice)

    def check_case(self, case: LoadedCase) -> None:
        """Raise an InputError if the case's dimension or axes differ from those of the training meshes."""
        source = case.mesh.source
        geometry = case.geometry
        if geometry.dim != self.dim:
            raise InputError(
                f"{source}: a {geometry.dim}D mesh, where the model's are {self.dim}D; give the same kind"
            )
        if extra_axes := set(_find_extended_axes(_compute_bounds(geometry))) - set(self.axes):
            raise InputError(
                f"{source}: extends along {'xyz'[extra_axes.pop()]}, where the training meshes extend only "
                f"along {' and '.join('xyz'[axis] for axis in self.axes)}; rotate it into their orientation"
            )

    def normalise_positions(self, geometry: Geometry, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the normalised coordinates [rows, d]."""
        return (geometry.positions[rows][:, self.axes] - self.centre) / self.half_size

    def compute_geometry_features(self, geometry: Geometry, radius: float, rows: np.ndarray) -> np.ndarray:
        """Return the dimensionless features [rows, G]. Proximity to a boundary decays over `radius`."""

        def gather_rows(values: np.ndarray) -> np.ndarray:
            return values.take(rows, axis=0).T

        axes = list(self.axes)
        distance = gather_rows(geometry.distance)
        proximity = np.exp(-distance / radius)
        boundary_columns = [
            *gather_rows(geometry.normal)[axes],
            self._compress_curvature(gather_rows(geometry.curvature)),
        ]
        columns = [
            distance / self.half_size,
            proximity,
            *boundary_columns,
            *(proximity * column for column in boundary_columns),
        ]
        if self.dim < len(axes):
            columns += [
                *gather_rows(geometry.surface_normal)[axes],
                self._compress_curvature(gather_rows(geometry.surface_curvature)),
            ]
        groups = zip(
            gather_rows(geometry.group_distance),
            gather_rows(geometry.group_normal).swapaxes(0, 1),
            strict=True,
        )
        for distance, normal in groups:
            columns += [distance / self.half_size, np.exp(-distance / radius), *normal[axes]]
        if self.has_stencil_features:
            columns += [*compute_stencil_moments(geometry, rows, self.axes).T]
        return np.array(columns).T

    def count_features(self, group_count: int) -> int:
        d = len(self.axes)
        boundary_count = 2 * d + 4
        surface_count = (d + 1) * (self.dim < d)
        stencil_count = (d * (d + 3) // 2 + 1) * self.has_stencil_features
        return boundary_count + surface_count + (d + 2) * group_count + stencil_count

    def _compress_curvature(self, curvature: np.ndarray) -> np.ndarray:
        return np.arcsinh(curvature * self.half_size / 4)  # corners would otherwise dominate smooth curves


def _build_unit_cell(extents: np.ndarray, periods: Sequence[np.ndarray]) -> np.ndarray:
    """Return [d, d] row vectors: the independent `periods`, completed to a basis by the box's sides."""
    sides: list[np.ndarray] = []
    for side in (*periods, *np.diag(extents)):
        if np.linalg.matrix_rank(np.array([*sides, side]) / extents, 1e-3) > len(sides):
            sides.append(side)
    return np.array(sides)


def _compute_bounds(geometry: Geometry) -> np.ndarray:
    columns = np.ascontiguousarray(geometry.positions.T)
    return np.array([columns.min(1), columns.max(1)])


def _find_extended_axes(bounds: np.ndarray) -> list[int]:
    extents = bounds[1] - bounds[0]
    return np.flatnonzero(extents > 1e-6 * extents.max()).tolist()
