"""3-vector arithmetic: on tuples in kernels, where they need no allocation, and on the rows of arrays."""

import numpy as np

from gnocli.runtime.jit import compile_kernel, compile_subroutine

Vector = tuple[float, float, float]

# A unit vector that no mesh is aligned with, so that projections onto it have no ties
GENERIC_DIRECTION = np.array([0.7236067977, 0.5877852523, 0.3618033989])


@compile_subroutine
def get_row(rows: np.ndarray, index: int) -> Vector:
    return rows[index, 0], rows[index, 1], rows[index, 2]


@compile_subroutine
def set_row(rows: np.ndarray, index: int, a: Vector) -> None:
    rows[index, 0], rows[index, 1], rows[index, 2] = a


@compile_subroutine
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compile_subroutine
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    """Return a + factor b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@compile_subroutine
def compute_dot_product(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_subroutine
def compute_cross_product(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_kernel
def normalise_vector(a: Vector) -> Vector:
    """Return a / |a|; zero stays zero."""
    squared_norm = compute_dot_product(a, a)
    return add_scaled((0.0, 0.0, 0.0), 1 / np.sqrt(squared_norm) if squared_norm > 0 else 0.0, a)


def dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def compute_norms(a: np.ndarray) -> np.ndarray:
    return np.sqrt(dot_rows(a, a))


def normalise_rows(a: np.ndarray) -> np.ndarray:
    """Return each row divided by its norm; zero stays zero."""
    return a / np.maximum(compute_norms(a), 1e-300)[:, None]


def compute_extents(points: np.ndarray) -> np.ndarray:
    """Return the side lengths of the bounding box. Per column is several times faster than axis=0."""
    return np.array([column.max() - column.min() for column in points.T])
