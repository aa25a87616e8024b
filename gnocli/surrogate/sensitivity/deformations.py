"""The training set's shape modes as smooth displacement fields on any surface.

A model stores its modes as changes of a signature, not as shapes. The displacement of a mode is the smoothest
polynomial vector field that changes the surface's signature in that way. Since it is smooth in space, both
sides of a sharp edge move together. A penalty on the rotation of normals keeps a part's faces flat, and would
bias an airfoil's camber, so the marginal likelihood selects its weight.
"""

# N points, d axes, B polynomials, M modes, S values in a signature

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre

from gnocli.meshes.geometry.vectors import compute_norms, dot_rows
from gnocli.meshes.surfaces.quadrature import Quadrature, build_quadrature
from gnocli.meshes.surfaces.simplices import compute_areas
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.surrogate.uncertainty.shape_modes import compute_marker_bounds, compute_signature
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference

_DEGREES = {1: 8, 2: 7}  # total, by the surface's dimension
_COARSENING = 3  # of the model's quadrature spacing
# Against the signature's squared error: weights of the normals' rotation, and of the polynomials' curvature
_PENALTY_WEIGHTS = tuple(itertools.product((1e-1, 1e-3, 1e-5), (1e-7, 1e-8, 1e-9)))
_AFFINE_WEIGHT = 1e-9  # only keeps the system regular
_JACOBIAN_STEP = 3e-4  # of the box's half extent; the signature has float32 rounding errors
_MIN_HALF_EXTENT = 0.01  # of `SurfaceFrame.length`
_CHUNK_SIZE = 8192


@dataclass(frozen=True, eq=False)
class _Polynomials:
    """Products of Legendre polynomials on a box. Outside it they have the value at its nearest point."""

    axes: list[int]
    centre: np.ndarray  # [d]
    half_extents: np.ndarray  # [d]
    degrees: np.ndarray  # [B, d]

    def compute_values(self, points: np.ndarray, derivative_axis: int | None = None) -> np.ndarray:
        """Return [B, N]; with `derivative_axis`, an index into `axes`, the derivatives along it."""
        coordinates = ((points[:, self.axes] - self.centre) / self.half_extents).clip(-1, 1)
        degree = self.degrees.max()
        values = np.ones((len(self.degrees), len(points)))
        for index, column in enumerate(coordinates.T):
            factors = legendre.legvander(column, degree).T
            if index == derivative_axis:
                factors = legendre.legder(np.eye(degree + 1)).T @ factors[:-1] / self.half_extents[index]
            values *= factors[self.degrees[:, index]]
        return values


@dataclass(frozen=True, eq=False)
class DeformationBasis:
    """A unit of each field changes one mode by its standard deviation in training, and no other mode."""

    polynomials: _Polynomials
    weights: np.ndarray  # [M, 3, B]
    penalty_weights: tuple[float, float]

    @property
    def mode_count(self) -> int:
        return len(self.weights)

    def compute_displacements(self, points: np.ndarray) -> np.ndarray:
        """Return [M, N, 3] at `points` [N, 3]."""
        chunks = np.split(points, range(_CHUNK_SIZE, len(points), _CHUNK_SIZE))
        values = [self.weights @ self.polynomials.compute_values(chunk) for chunk in chunks]
        return np.concatenate(values, 2).swapaxes(1, 2)

    def deform_surface(self, surface: Surface, amplitudes: np.ndarray) -> Surface:
        """Return `surface` with its corners and markers displaced by `amplitudes` [M] of the fields."""
        field = replace(self, weights=np.tensordot(amplitudes, self.weights, 1)[None])

        def displace_corners(corners: np.ndarray) -> np.ndarray:
            return corners + field.compute_displacements(corners.reshape(-1, 3)).reshape(corners.shape)

        normal_axis = 3 - sum(self.polynomials.axes) if surface.dim == 1 else None
        corners = displace_corners(surface.corners)
        signs = np.where(dot_rows(compute_areas(surface.corners, normal_axis), surface.areas) < 0, -1, 1)
        return replace(
            surface,
            corners=corners,
            areas=signs[:, None] * compute_areas(corners, normal_axis),
            markers={name: displace_corners(marker) for name, marker in surface.markers.items()},
        )


def fit_deformation_basis(
    reference: ShapeReference, surface: Surface, penalty_weights: tuple[float, float] | None = None
) -> DeformationBasis:
    """Return the model's shape modes on `surface`, with the `penalty_weights` of another basis if given."""
    frame = reference.frame
    modes = reference.modes
    axes = list(frame.axes)
    polynomials = _Polynomials(
        axes,
        surface.bounds.mean(0)[axes],
        np.maximum(np.ptp(surface.bounds, axis=0)[axes] / 2, _MIN_HALF_EXTENT * frame.length),
        _list_degrees(len(axes), _DEGREES[frame.dim]),
    )
    rule = build_quadrature(surface, _COARSENING * frame.quadrature_spacing)
    gradients = np.zeros((len(polynomials.degrees), len(rule.points), 3))
    for index, axis in enumerate(axes):
        gradients[:, :, axis] = polynomials.compute_values(rule.points, index)
    jacobian = _compute_jacobian(surface, rule, frame, polynomials, gradients)
    coefficients = reference.compute_modes(surface)
    steps = np.eye(len(coefficients)) / 2  # a central difference of a quadratic is exact
    tangents = modes.compute_signatures(coefficients + steps) - modes.compute_signatures(coefficients - steps)
    gram = jacobian.T @ jacobian
    rotation = _build_rotation_penalty(rule, polynomials, gradients)
    degrees = polynomials.degrees.sum(1)
    # Lengths along every axis count alike, or points would slide along a slender body.
    metric = np.square(polynomials.half_extents / polynomials.half_extents.min())
    fits = {}
    for pair in [penalty_weights] if penalty_weights else _PENALTY_WEIGHTS:
        curvature = np.where(degrees > 1, pair[1] * (1.0 + degrees) ** 4, _AFFINE_WEIGHT)
        fits[pair] = _solve_penalised(
            jacobian, gram, tangents.T, pair[0] * rotation + np.diag(np.kron(metric, curvature))
        )
    penalty_weights = max(fits, key=lambda pair: fits[pair][1])
    solutions = fits[penalty_weights][0]
    solutions = solutions @ np.linalg.pinv(modes.projection @ jacobian @ solutions)
    weights = np.zeros((len(coefficients), 3, len(polynomials.degrees)))
    weights[:, axes] = solutions.T.reshape(len(weights), len(axes), -1) * polynomials.half_extents[:, None]
    return DeformationBasis(polynomials, weights, penalty_weights)


def _solve_penalised(
    jacobian: np.ndarray, gram: np.ndarray, targets: np.ndarray, penalty: np.ndarray
) -> tuple[np.ndarray, float]:
    """Minimise |J x - t|² + xᵀ P x for each column t. Return also twice the mean log marginal likelihood.

    It is that of Gaussian errors of unknown variance, up to a constant.
    """
    solutions = np.linalg.solve(gram + penalty, jacobian.T @ targets)
    minima = (targets * (targets - jacobian @ solutions)).sum(0)
    log_ratio = np.linalg.slogdet(penalty).logabsdet - np.linalg.slogdet(gram + penalty).logabsdet
    return solutions, float(log_ratio - len(targets) * np.log(minima).mean())


def _list_degrees(axis_count: int, total: int) -> np.ndarray:
    return np.array(
        [row for row in itertools.product(range(total + 1), repeat=axis_count) if sum(row) <= total]
    )


def _compute_jacobian(
    surface: Surface, rule: Quadrature, frame: SurfaceFrame, polynomials: _Polynomials, gradients: np.ndarray
) -> np.ndarray:
    """Return [S, d B]: the signature's derivative by each polynomial along each axis, per half extent."""
    values = polynomials.compute_values(rule.points)
    boxes = compute_marker_bounds(surface, frame)
    box_values = {
        name: _average_on_box_sides(polynomials, surface.markers[name].reshape(-1, 3), box)
        for name, box in boxes.items()
    }
    stretches = rule.measures / compute_norms(rule.areas)  # above 1 where a point merges several normals
    signature = compute_signature(surface, rule, frame)
    columns = []
    for axis, half_extent in zip(polynomials.axes, polynomials.half_extents, strict=True):
        step = _JACOBIAN_STEP * half_extent * np.eye(3)[axis]
        fluxes = rule.areas @ step
        for index, gradient in enumerate(gradients):
            # Nanson's formula: δA = (∇·u) A - (∇u)ᵀ A
            areas = rule.areas * (1 + gradient @ step)[:, None] - gradient * fluxes[:, None]
            moved = Quadrature(
                rule.points + values[index, :, None] * step, stretches * compute_norms(areas), areas
            )
            markers = {name: box + box_values[name][index] * step for name, box in boxes.items()}
            columns.append(compute_signature(replace(surface, markers=markers), moved, frame) - signature)
    return np.transpose(columns) / _JACOBIAN_STEP


def _average_on_box_sides(polynomials: _Polynomials, points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return [B, 2, 3]: the mean over the `points` on each side of their `box`, which is linear unlike a
    maximum.
    """
    is_on_side = np.abs(points[:, None] - box) <= 1e-3 * np.ptp(box, axis=0).max()
    return np.tensordot(polynomials.compute_values(points), is_on_side / np.maximum(is_on_side.sum(0), 1), 1)


def _build_rotation_penalty(rule: Quadrature, polynomials: _Polynomials, gradients: np.ndarray) -> np.ndarray:
    """Return [d B, d B]: the quadratic form of the normals' mean squared rotation.

    A normal rotates by the tangential part of (∇u)ᵀ n. Both are those of the surface scaled to a cube.
    """
    axes = polynomials.axes
    areas = rule.areas[:, axes] * polynomials.half_extents
    measures = np.linalg.norm(areas, axis=1)
    normals = areas / measures[:, None]
    scaled = gradients[:, :, axes] * polynomials.half_extents
    scaled -= np.einsum("bnd,nd->bn", scaled, normals)[:, :, None] * normals
    factors = normals.T * np.sqrt(measures / measures.sum())
    rotations = (factors[:, None, :, None] * scaled).reshape(len(axes) * len(scaled), -1)
    return rotations @ rotations.T
