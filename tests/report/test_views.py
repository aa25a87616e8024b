from dataclasses import replace

import numpy as np
import pytest

from gnocli.evaluation.metrics import compute_case_errors
from gnocli.evaluation.scores import CaseResult
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.surfaces.extraction import fit_surface_frame
from gnocli.report import SplitEvaluation
from gnocli.report.curves import build_curve_view
from gnocli.report.page import render_page
from gnocli.report.views import build_views
from gnocli.report.zoom import find_zoom
from gnocli.surrogate.quantities.evaluator import Estimate
from tests.surrogate.grids import load_mesh, make_grid, make_ring
from tests.surrogate.quantities.test_evaluator import build_exact_prediction, build_mesh
from tests.surrogate.walls import build_prediction, load_wall_case

COORDINATES = {"x": lambda p, t: p[:, 0], "y": lambda p, t: p[:, 1]}


def sample_field(view, prediction, name, location="points"):
    return view.sample_field(prediction.fields[name].ravel(), location)


def build_loop(point_count, radius=lambda angles: 1):
    angles = 2 * np.pi * np.arange(point_count) / point_count
    points = np.c_[radius(angles) * np.cos(angles), 0.3 * radius(angles) * np.sin(angles), 0 * angles]
    starts = np.arange(point_count)
    return points, np.c_[starts, np.roll(starts, -1)]


def test_concentrated_nodes_locate_the_body():
    prediction = build_exact_prediction(convert_to_mesh(make_ring()), COORDINATES)
    [view] = build_views(prediction)
    x = sample_field(view, prediction, "x")
    assert (x.min(), x.max()) == pytest.approx((-2, 2), abs=0.02)
    assert 1 - view.pixel_mask.mean() == pytest.approx(0.2 * np.pi / (4 * 2.4), rel=0.05)


def test_a_uniform_mesh_is_shown_whole():
    assert find_zoom(load_mesh(make_grid((8, 8))), None) is None


def test_a_section_passes_through_the_body_of_the_frame():
    def is_in_body(x, y, z):
        return (abs(x - 0.3) < 0.1) & (abs(y - 0.85) < 0.05) & (abs(z - 0.2) < 0.1)

    mesh = convert_to_mesh(make_grid((10, 10, 10), is_removed=is_in_body))
    is_on_body = (np.abs(mesh.points - [0.3, 0.85, 0.2]) < [0.11, 0.06, 0.11]).all(1)
    prediction = build_exact_prediction(
        replace(mesh, groups={"body": np.flatnonzero(is_on_body)}), COORDINATES
    )
    frame = fit_surface_frame([(prediction.case.mesh, prediction.case.geometry)], ["body"], [])
    surface, section = build_views(prediction, frame)
    assert np.abs(sample_field(surface, prediction, "x") - 0.3).max() == pytest.approx(0.1, abs=1e-3)
    assert section.caption == "section at z = 0.2, close-up"
    assert 1 - section.pixel_mask.mean() == pytest.approx(0.2 * 0.1 / (0.4 * 0.3), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_the_sides_of_a_loop_do_not_depend_on_its_numbering(seed):
    generator = np.random.default_rng(seed)
    points, segments = build_loop(30)
    order = generator.permutation(30)
    segments = generator.permuted(generator.permutation(order.argsort()[segments]), axis=1)
    points = points[order]
    view = build_curve_view(points, segments, np.arange(30), lambda values: values)
    assert view.abscissa_label == "x"
    for location, positions in (("points", points), ("cells", points[segments].mean(1))):
        lines = view.sample_field(positions, location)
        assert sorted(side for side, *_ in lines) == ["lower", "upper"]
        for side, abscissae, values in lines:
            np.testing.assert_allclose(abscissae, values[:, 0])
            assert abs(np.sign(np.diff(abscissae)).sum()) == len(abscissae) - 1
            assert (values[1:-1, 1] > 0).tolist() == [side == "upper"] * (len(values) - 2)


def test_a_curve_with_overhangs_is_plotted_against_its_arc_length():
    points, segments = build_loop(200, lambda angles: 1 + 0.6 * np.cos(6 * angles))
    view = build_curve_view(points, segments, np.arange(200), lambda values: values)
    [(_, abscissae, _)] = view.sample_field(points[:, 0], "points")
    assert view.abscissa_label == "arc length"
    assert abscissae[-1] == pytest.approx(np.linalg.norm(np.diff(points[segments], axis=1), axis=2).sum())


def test_a_junction_has_no_curve_view():
    points = np.r_[np.zeros((1, 3)), np.eye(3)]
    assert build_curve_view(points, np.array([[0, 1], [0, 2], [0, 3]]), np.arange(3), np.asarray) is None


@pytest.mark.parametrize("location", ["points", "cells"])
def test_an_extruded_wall_is_a_curve(location):
    points, segments = build_loop(30)
    mesh = build_mesh(
        np.r_[points, points + np.array([0, 0, 0.1])], 9, np.c_[segments, segments[:, ::-1] + 30]
    )
    prediction = build_exact_prediction(mesh, COORDINATES, location)
    [view] = build_views(prediction)
    lines = sample_field(view, prediction, "x", location)
    assert len(lines) == 2
    for _, abscissae, values in lines:
        np.testing.assert_allclose(values, abscissae)


def test_the_page_shows_each_part_and_omits_what_a_case_lacks():
    predictions = [build_prediction(load_wall_case(has_wall)) for has_wall in (False, True)]
    quantities = [({}, {"Cd": 2.0}), ({"Cd": Estimate(1.1, None, is_regression=True)}, {"Cd": 1.0})]
    scores = [
        CaseResult(f"case_{index}", compute_case_errors(prediction), *quantities[index], frozenset())
        for index, prediction in enumerate(predictions)
    ]
    page = render_page(SplitEvaluation("", "test", scores, predictions.__getitem__))
    captions = ("p, close-up", "wall/p, against x", "wall/shear, magnitude, against x", "Cd")
    assert [page.count(f"<figcaption>{caption}<") for caption in captions] == [2, 1, 1, 1]
    assert "<td>Cd</td><td>regression</td>" in page
