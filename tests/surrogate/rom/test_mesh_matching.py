import meshio
import numpy as np
import pytest

from gnocli.surrogate.rom.mesh_matching import extract_topology, match_mesh
from tests.renumbering import renumber_mesh
from tests.studies import build_square
from tests.surrogate.grids import load_mesh, make_grid, make_ring


def make_unshared_square():
    mesh = build_square()
    return meshio.Mesh(mesh.points[mesh.cells[0].data.ravel()], [("triangle", np.arange(150).reshape(-1, 3))])


def make_cloud():
    return meshio.Mesh(np.random.default_rng(0).random((50, 3)), [("vertex", np.arange(50)[:, None])])


MESH_PAIRS = {
    "coincident points": (make_unshared_square(), make_unshared_square()),
    "point cloud": (make_cloud(), make_cloud()),
    "displaced by several cells": (make_grid((20, 20)), make_grid((20, 20), lambda points: points**1.7)),
    "displaced hexahedra": (make_grid((6, 6, 6)), make_grid((6, 6, 6), lambda points: points**2)),
    "displaced boundary layer": (make_ring(0.1, 0.0), make_ring(0.3, 0.1)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MESH_PAIRS)
def test_matching_recovers_the_permutation(name, seed):
    reference, displaced = MESH_PAIRS[name]
    mesh, point_order, cell_order = renumber_mesh(displaced, seed)
    case = load_mesh(mesh)
    correspondence = match_mesh(extract_topology(load_mesh(reference)), reference.points, case)
    for location, order in (("points", point_order), ("cells", cell_order)):
        actual = correspondence.transfer_field(np.arange(len(order)), location, case)
        np.testing.assert_array_equal(actual, order)


def test_equal_counts_with_other_connectivity_do_not_match():
    def make_notched(position):
        return make_grid((8, 8), is_removed=lambda x, y: (abs(x - position) < 0.1) & (y < 0.1))

    reference = make_notched(1.5 / 8)
    case = load_mesh(make_notched(3.5 / 8))
    assert match_mesh(extract_topology(load_mesh(reference)), reference.points, case) is None
