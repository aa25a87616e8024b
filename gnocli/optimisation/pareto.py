"""The designs that no other design beats in every objective."""

import numpy as np


def find_front(objectives: np.ndarray) -> np.ndarray:
    """Return the indices of the non-dominated rows of `objectives` [n, 1 or 2], by rising first column."""
    order = np.lexsort(objectives.T[::-1])
    last_column = objectives[order, -1]
    return order[last_column < np.minimum.accumulate(np.r_[np.inf, last_column])[:-1]]
