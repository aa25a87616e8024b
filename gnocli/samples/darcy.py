"""Darcy flow, -∇·(a ∇u) = 1 on the unit square with u = 0 on its edge, through a random two-phase medium."""

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse

from gnocli.samples.linear import solve_definite
from gnocli.samples.solution import Solution, build_grid_solution

GridFunction = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # maps the axes x and y to values indexed [y, x]
MODE_COUNT = 64
MIN_INTERVALS = 128  # a coarse case samples a fine solution, so a seed is one problem at any resolution


def solve_case(rng: np.random.Generator, resolution: int) -> Solution:
    permeability = draw_permeability(rng)
    stride = math.ceil(MIN_INTERVALS / (resolution - 1))
    u = solve_pressure(permeability, stride * (resolution - 1))[::stride, ::stride]
    axis = np.linspace(0, 1, resolution)
    return build_grid_solution({"a": permeability(axis, axis), "u": u})


def draw_permeability(rng: np.random.Generator) -> GridFunction:
    """Return a field that is 12 where a Gaussian field of covariance (9 - Δ)^-2 and mean zero is positive,
    and 3 elsewhere.
    """
    k = np.pi * np.arange(MODE_COUNT)
    amplitudes = rng.normal(size=(MODE_COUNT, MODE_COUNT)) / (9 + k[:, None] ** 2 + k**2)
    amplitudes[0, 0] = 0

    def evaluate_modes(axis: np.ndarray) -> np.ndarray:
        return np.cos(np.outer(axis, k)) * np.where(k > 0, np.sqrt(2), 1)

    return lambda x, y: np.where(evaluate_modes(y) @ amplitudes @ evaluate_modes(x).T > 0, 12.0, 3.0)


def solve_pressure(permeability: GridFunction, interval_count: int) -> np.ndarray:
    """Solve by five-point differences, with the permeability taken halfway between the nodes."""
    interior_nodes = np.arange(1, interval_count) / interval_count
    midpoints = (np.arange(interval_count) + 0.5) / interval_count
    difference = scipy.sparse.diags_array(
        [1.0, -1.0], offsets=[0, -1], shape=(interval_count, interval_count - 1)
    )
    identity = scipy.sparse.eye_array(interval_count - 1)
    gradient = scipy.sparse.vstack(
        [scipy.sparse.kron(identity, difference), scipy.sparse.kron(difference, identity)]
    )
    a = np.concatenate(
        [permeability(midpoints, interior_nodes), permeability(interior_nodes, midpoints)], axis=None
    )
    matrix = gradient.T @ scipy.sparse.diags_array(a * interval_count**2) @ gradient
    return np.pad(
        solve_definite(matrix, np.ones(interior_nodes.size**2)).reshape(
            interior_nodes.size, interior_nodes.size
        ),
        1,
    )
