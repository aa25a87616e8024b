"""Symmetric tensors of a structural result, with the components XX, YY, ZZ, XY, YZ, XZ on the last axis."""

import numpy as np

_MATRIX_COMPONENTS = ((0, 3, 5), (3, 1, 4), (5, 4, 2))


def compute_von_mises(stress: np.ndarray) -> np.ndarray:
    """Reduce `stress` [..., 6] to [...]."""
    xx, yy, zz, xy, yz, xz = np.moveaxis(stress, -1, 0)
    return np.sqrt(((xx - yy) ** 2 + (yy - zz) ** 2 + (zz - xx) ** 2) / 2 + 3 * (xy**2 + yz**2 + xz**2))


def rotate_tensors(tensors: np.ndarray, axes: np.ndarray, has_engineering_shear: bool = False) -> np.ndarray:
    """Convert `tensors` [..., 6] to global components. The rows of `axes` [..., 3, 3] are the local axes."""
    # The components are leading axes, because NumPy is slow along a short contiguous axis.
    shear_factor = 2 if has_engineering_shear else 1
    components = np.moveaxis(tensors, -1, 0).copy()
    components[3:] /= shear_factor
    rows = np.ascontiguousarray(np.moveaxis(axes, (-2, -1), (0, 1)), tensors.dtype)
    products = np.einsum("kl...,lj...->kj...", components[np.array(_MATRIX_COMPONENTS)], rows)
    for component, i, j in zip(components, (0, 1, 2, 0, 1, 0), (0, 1, 2, 1, 2, 2), strict=True):
        np.einsum("k...,k...->...", rows[:, i], products[:, j], out=component)
    components[3:] *= shear_factor
    return np.ascontiguousarray(np.moveaxis(components, 0, -1))
