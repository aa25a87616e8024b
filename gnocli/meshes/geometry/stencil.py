"""Moments of each node's stencil of adjacent nodes, on which a solver's discretisation error depends."""

import numpy as np

from gnocli.meshes.geometry.features import Geometry
from gnocli.runtime.jit import compile_kernel


def compute_stencil_moments(geometry: Geometry, rows: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the mean and second moments of the offsets to adjacent nodes, and the log relative weight.

    There is one row for each node in `rows`. Offsets are divided by their RMS length at the node, so the
    result is invariant under uniform refinement.
    """
    out = np.zeros((len(rows), len(axes) * (len(axes) + 3) // 2 + 1))
    _fill_moments(
        geometry.positions,
        geometry.weights,
        geometry.adjacency_offsets,
        geometry.adjacency,
        rows,
        np.array(axes),
        out,
    )
    return out


@compile_kernel
def _fill_moments(
    positions: np.ndarray,
    weights: np.ndarray,
    adjacency_offsets: np.ndarray,
    adjacency: np.ndarray,
    rows: np.ndarray,
    axes: np.ndarray,
    out: np.ndarray,
) -> None:
    dim = len(axes)
    for row, i in enumerate(rows):
        degree = adjacency_offsets[i + 1] - adjacency_offsets[i]
        squared_sum = 0.0
        weight_sum = 0.0
        for edge in range(adjacency_offsets[i], adjacency_offsets[i + 1]):
            j = adjacency[edge]
            column = dim
            weight_sum += weights[j]
            for a in range(dim):
                offset = positions[j, axes[a]] - positions[i, axes[a]]
                out[row, a] += offset
                squared_sum += offset * offset
                for b in range(a, dim):
                    out[row, column] += offset * (positions[j, axes[b]] - positions[i, axes[b]])
                    column += 1
        if squared_sum > 0:
            for column in range(out.shape[1] - 1):
                out[row, column] /= np.sqrt(squared_sum * degree) if column < dim else squared_sum
            out[row, -1] = np.log(weights[i] * degree / weight_sum)
