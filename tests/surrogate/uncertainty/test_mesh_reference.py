from dataclasses import replace

import meshio
import numpy as np
import pytest

from tests.renumbering import renumber_mesh
from tests.surrogate.grids import fit_ood_detector, load_mesh, make_grid, make_ring


def make_block(size=(2.5, 1.25, 0.6), counts=(16, 10, 4), is_removed=None):
    return make_grid(counts, lambda points: points * size, is_removed)


def load_block(mesh, pad_start=0.7):
    x, y, _ = (mesh.points / mesh.points.max(0)).T
    return load_mesh(mesh, {"pad": np.flatnonzero((y > 0.999) & (x >= pad_start) & (x < pad_start + 0.125))})


def sample_block(seed):
    generator = np.random.default_rng(seed)
    return load_block(make_block(generator.uniform([2, 1, 0.5], [3, 1.5, 0.7])), generator.uniform(0.6, 0.8))


def sample_ring(seed):
    generator = np.random.default_rng(seed)
    return load_mesh(make_ring(*generator.uniform([0.15, 0], [0.25, 0.1]), generator.choice([38, 40, 42])))


@pytest.fixture(scope="module")
def blocks():
    return fit_ood_detector([sample_block(seed) for seed in range(20)])


@pytest.fixture(scope="module")
def rings():
    return fit_ood_detector([sample_ring(seed) for seed in range(30)])


def judge_case(reference, case):
    detector, encoding = reference
    return detector.assess_case(case, encoding, {})


def test_few_cases_of_the_training_distribution_are_flagged(blocks, rings):
    for reference, sample_case in ((blocks, sample_block), (rings, sample_ring)):
        assert sum(not judge_case(reference, sample_case(seed)).familiar for seed in range(100, 140)) <= 2


def make_bumped_block():
    mesh = make_block()
    x, y, _ = mesh.points.T
    mesh.points[:, 1] -= 0.12 * np.exp(-(((x - 1.2) / 0.15) ** 2)) * (y == 0) * (mesh.points[:, 2] == 0.3)
    return mesh


@pytest.mark.parametrize(
    "mesh, pad_start, reason",
    [
        (make_block(is_removed=lambda x, y, z: (abs(x - 0.53) < 0.02) & (abs(y - 0.55) < 0.02)), 0.7, "bore"),
        (make_block(is_removed=lambda x, y, z: (abs(x - 0.53) < 0.02) & (y < 0.1)), 0.7, "sharp corners"),
        (make_bumped_block(), 0.7, "corners"),
        (make_block(), 0.2, 'of the group "pad" in x'),
    ],
)
def test_local_feature_of_a_solid_is_flagged(blocks, mesh, pad_start, reason):
    result = judge_case(blocks, load_block(mesh, pad_start))
    assert result.score > 1 and reason in "; ".join(result.reasons)


def test_case_without_a_group_that_is_not_an_input_is_familiar(blocks):
    assert judge_case(blocks, load_mesh(make_block())).familiar


@pytest.mark.parametrize(
    "changes",
    [{"thickness": 0.4}, {"camber": -0.15}, {"column_count": 80}, {"growth": 1.25}, {"growth": 1.35}],
)
def test_small_body_in_a_far_field_and_its_grading_are_flagged(rings, changes):
    assert not judge_case(rings, load_mesh(make_ring(**changes))).familiar


def test_mirrored_grading_is_flagged():
    detector, encoding = fit_ood_detector([load_mesh(make_grid((12, 12), lambda points: points**1.5))] * 3)
    mirrored = load_mesh(make_grid((12, 12), lambda points: 1 - points**1.5))
    assert "node density" in detector.mesh_reference.compare_mesh(mirrored, encoding).reasons["resolution"]


def test_dent_in_a_curve_is_flagged():
    def load_curve(height, dent=0.0):
        angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
        radii = 1 - dent * np.exp(-(((angles - 1.5) / 0.1) ** 2))
        points = np.c_[radii * np.cos(angles), height * radii * np.sin(angles), 0 * angles]
        return load_mesh(meshio.Mesh(points, [("line", np.c_[np.arange(100), np.roll(np.arange(100), -1)])]))

    reference = fit_ood_detector([load_curve(height) for height in np.linspace(0.5, 0.7, 20)])
    assert judge_case(reference, load_curve(0.61)).familiar
    assert "concave radius" in judge_case(reference, load_curve(0.61, 0.05)).reasons[0]


def test_score_does_not_depend_on_the_numbering():
    meshes = [make_ring(thickness) for thickness in (0.15, 0.2, 0.25, 0.33)]
    scores = []
    for numbered in (meshes, [renumber_mesh(mesh, seed)[0] for seed, mesh in enumerate(meshes)]):
        *cases, new_case = map(load_mesh, numbered)
        detector, encoding = fit_ood_detector(cases)
        scores.append(detector.mesh_reference.compare_mesh(new_case, encoding).score)
    assert scores[0] > 0 and scores[1] == pytest.approx(scores[0], rel=1e-4)


def test_model_without_a_mesh_reference_skips_local_descriptors(rings):
    detector, encoding = rings
    assert judge_case((replace(detector, mesh_reference=None), encoding), load_mesh(make_ring(0.4))).familiar
