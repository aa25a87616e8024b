"""Types and constants that recipes and layers share. It imports no pydantic, so that the layers do not."""

from typing import Literal

Weighting = Literal["sum", "mean", "quadrature"]
MAX_FREQUENCY = 8.0  # of the embedding, in radians per unit length: six nodes per period on a 16 x 16 grid
