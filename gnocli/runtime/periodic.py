"""The periodic images of a domain, for meshes and graphs."""

from itertools import product

import numpy as np


def compute_image_shifts(periods: np.ndarray) -> np.ndarray:
    """Return the translations [3^K, 3] of a domain with `periods` [K, 3]: zero, then its adjacent images."""
    return np.array(list(product((0, 1, -1), repeat=len(periods)))) @ periods
