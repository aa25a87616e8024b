"""The sparse direct solver of the example problems."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu


def solve_definite(matrix: scipy.sparse.sparray, loads: np.ndarray) -> np.ndarray:
    """Solve a symmetric positive definite system, which needs no pivoting and so fills in far less."""
    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(loads)
