"""The time to build a radius graph, with SciPy's methods for the same CSR matrix as baselines."""

from functools import partial

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.spatial import cKDTree

from gnocli.bench.measure import Timing, time_jobs
from gnocli.graphs import radius_graph

MEAN_DEGREE = 30
SELECTION_POINT_COUNT = 50_000  # the fastest method is selected at this size, because the slowest takes long


def _query_pairs(tree: cKDTree, radius: float) -> csr_array:
    first, second = tree.query_pairs(radius, output_type="ndarray").T
    diagonal = np.arange(tree.n)
    rows = np.concatenate((first, second, diagonal), dtype=np.int32)
    columns = np.concatenate((second, first, diagonal), dtype=np.int32)
    return _assemble_csr(rows, columns, tree.n)


def _query_distances(tree: cKDTree, radius: float) -> csr_array:
    pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
    return _assemble_csr(pairs["i"].astype(np.int32), pairs["j"].astype(np.int32), tree.n)


def _query_balls(tree: cKDTree, radius: float) -> csr_array:
    balls = tree.query_ball_point(tree.data, radius, workers=torch.get_num_threads(), return_sorted=False)
    columns = np.concatenate(balls)
    offsets = np.r_[0, np.fromiter(map(len, balls), int).cumsum()]
    return csr_array((np.ones(len(columns), bool), columns, offsets), (tree.n, tree.n))


def _assemble_csr(rows: np.ndarray, columns: np.ndarray, size: int) -> csr_array:
    matrix = coo_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    matrix.has_canonical_format = True  # skips the sort within each row, as radius_graph does
    return matrix.tocsr()


SCIPY_METHODS = {
    "query_pairs": _query_pairs,
    "sparse_distance_matrix": _query_distances,
    "query_ball_point": _query_balls,
}


def time_radius_graph(point_count: int, dimension: int, rounds: int) -> tuple[Timing, Timing, str, bool]:
    """Return gno's timing, that of SciPy's fastest method, its name, and whether their edges are equal.

    The points are uniformly random, in random order.
    """
    points, radius = _generate_points(min(point_count, SELECTION_POINT_COUNT), dimension)
    radius_graph(torch.from_numpy(points), radius)  # compiles the kernels
    scipy_jobs = {name: partial(_build_with_scipy, name, points, radius) for name in SCIPY_METHODS}
    scipy_timings = time_jobs(scipy_jobs, seconds=0, warm_up=False)
    method = min(scipy_timings, key=lambda name: scipy_timings[name].seconds)

    points, radius = _generate_points(point_count, dimension)
    jobs = {
        "gno": partial(radius_graph, torch.from_numpy(points), radius),
        method: partial(_build_with_scipy, method, points, radius),
    }
    adjacency = jobs["gno"]().adjacency
    expected = jobs[method]()
    actual = csr_array(
        (np.ones(len(adjacency.senders), bool), adjacency.senders.numpy(), adjacency.offsets.numpy()),
        expected.shape,
    )
    # Integer sums are exact, so the products do not depend on the order within a row.
    test_vector = np.random.default_rng(1).integers(2**40, size=point_count)
    edges_equal = np.array_equal(actual @ test_vector, expected @ test_vector)
    del adjacency, expected, actual
    timings = time_jobs(jobs, seconds=0, rounds=rounds, warm_up=False)
    return timings["gno"], timings[method], method, edges_equal


def _build_with_scipy(method: str, points: np.ndarray, radius: float) -> csr_array:
    return SCIPY_METHODS[method](cKDTree(points, balanced_tree=False, compact_nodes=False), radius)


def _generate_points(point_count: int, dimension: int) -> tuple[np.ndarray, float]:
    """Return points in the unit box, and the radius that gives MEAN_DEGREE neighbours."""
    unit_ball_volume = {2: np.pi, 3: 4 * np.pi / 3}[dimension]
    points = np.random.default_rng(0).random((point_count, dimension), np.float32)
    return points, (MEAN_DEGREE / unit_ball_volume / point_count) ** (1 / dimension)
