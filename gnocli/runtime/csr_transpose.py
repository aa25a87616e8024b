"""The transpose of a sparsity pattern in compressed sparse row (CSR) form, for meshes and graphs."""

import numpy as np

from gnocli.runtime.jit import compile_kernel


def transpose_csr(
    offsets: np.ndarray, indices: np.ndarray, column_count: int, permutation: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets (int64) and indices (int32, ascending in each row) of the transpose.

    `permutation`, if passed, receives the position in `indices` of each entry of the transpose.
    """
    cursors = np.zeros(column_count + 2, np.int64)
    rows = np.empty(len(indices), np.int32)
    _sort_by_column(offsets, indices, cursors, rows, permutation)
    return cursors[:-1], rows


@compile_kernel
def _sort_by_column(
    offsets: np.ndarray,
    indices: np.ndarray,
    cursors: np.ndarray,
    rows: np.ndarray,
    permutation: np.ndarray | None,
) -> None:
    """A counting sort. cursors[c + 1] advances from the start of column c to its end."""
    for column in indices:
        cursors[column + 2] += 1
    for index in range(2, len(cursors)):
        cursors[index] += cursors[index - 1]
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            cursor = indices[position] + 1
            slot = cursors[cursor]
            cursors[cursor] = slot + 1
            rows[slot] = row
            if permutation is not None:  # resolved at compile time
                permutation[slot] = position
