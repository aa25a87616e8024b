"""Fourier modes evaluated at a mesh's nodes: a Fourier transform by quadrature, which needs no grid."""

# N nodes, d coordinates, K modes

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def compute_lowest_wavevectors(lattice: Sequence[Sequence[float]], count: int) -> Tensor:
    """Return [d, count]: the shortest integer combinations of the rows of `lattice`, one of each pair ±k."""
    generators = np.array(lattice)
    dimension = len(generators)
    indices = np.zeros((1, dimension), int)
    increments = np.vstack([np.eye(dimension, dtype=int), -np.eye(dimension, dtype=int), indices])
    while True:
        candidates = np.unique((indices[:, None] + increments).reshape(-1, dimension), axis=0)
        candidates = candidates[[tuple(index) >= (0,) * dimension for index in candidates]]
        lengths = np.linalg.norm(candidates @ generators, axis=1).round(6)
        candidates = candidates[np.argsort(lengths, kind="stable")[: count + 1]]
        if np.array_equal(candidates, indices):
            return torch.from_numpy(indices[1:] @ generators).float().T.contiguous()
        indices = candidates


def evaluate_fourier_modes(points: Tensor, wavevectors: Tensor) -> Tensor:
    """Return [N, 2 K] for points [N, d] and wavevectors [d, K]: the cosines, then the sines."""
    phases = points @ wavevectors
    return torch.cat([phases.cos(), phases.sin()], 1)


@dataclass(frozen=True, eq=False)
class FourierBasis:
    """The Fourier modes at the nodes of a batch."""

    values: Tensor  # [N, 2 K]
    weighted_values: Tensor  # [N, 2 K], multiplied by the quadrature weights
    offsets: Sequence[int]  # case b has the nodes starts[b] to starts[b + 1]


def compute_fourier_basis(
    points: Tensor, weights: Tensor, offsets: Sequence[int], wavevectors: Tensor
) -> FourierBasis:
    values = evaluate_fourier_modes(points, wavevectors)
    return FourierBasis(values, values * weights[:, None], offsets)
