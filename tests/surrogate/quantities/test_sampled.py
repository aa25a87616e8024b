"""A quantity from quadrature rules equals the same quantity on a solver's mesh."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gnocli.errors import InputError
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.surfaces.extraction import extract_surface, fit_surface_frame
from gnocli.meshes.surfaces.quadrature import Quadrature, build_quadrature
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.sampled import build_sampled_functional
from tests.studies import build_square
from tests.surrogate.quantities.test_domains import build_part_prediction
from tests.surrogate.quantities.test_evaluator import (
    build_box,
    build_exact_prediction,
    build_fluid_shell,
    build_mesh,
    build_sphere,
    evaluate_quantity,
)
from tests.surrogate.quantities.test_forces import build_duct
from tests.surrogate.quantities.test_kinds import ExtendedQuantity

FIELDS = {
    "p": lambda points, _: 2 + points @ [3.0, 1, 0],
    "u": lambda points, _: points * [1, 2, 0] + [3, 1, 0],
}
LOAD = {"pressure": "p", "shear": "u", "shear_sign": -1, "density": 1.5, "reference_pressure": 1}
GROUPS = {"end": lambda x, y, z: x == 2, "top": lambda x, y, z: y == 1}


@cache
def build_problem(name):
    """Return an exact prediction, and the frame and surface rule of its mesh."""
    options = {"axis": "x"} if name in ("disc", "profile") else {}
    angles = np.linspace(0, np.pi, 100)
    arc = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    square = convert_to_mesh(build_square(24))
    mesh = {
        "solid": lambda: build_box((12, 16, 3), **GROUPS),
        "slab": lambda: build_box((12, 16, 1), **GROUPS),
        "disc": lambda: replace(square, groups={"end": np.flatnonzero(square.points[:, 0] == 0)}),
        "fluid": build_fluid_shell,
        "sphere": build_sphere,
        "profile": lambda: build_mesh(arc, 3, np.c_[np.arange(99), np.arange(1, 100)]),
        "sheet": lambda: replace(convert_to_mesh(build_duct(bulge=0.1), "top"), volume_directions=None),
    }[name]()
    prediction = build_exact_prediction(mesh, FIELDS, **options)
    case = prediction.case
    geometry_groups = ["wall"] if name == "fluid" else []
    frame = fit_surface_frame([(case.mesh, case.geometry)], geometry_groups, [])
    surface = extract_surface(case.mesh, case.geometry, geometry_groups)
    return prediction, frame, build_quadrature(surface, 0.04)


def build_volume_rule(frame):
    """Return the midpoint rule of the bounding box, or None in external flow."""
    if frame.side != "inside":
        return None
    lower, upper = np.array(frame.bounds)
    ticks = [(np.arange(12) + 0.5) / 12 if axis in frame.axes else [0] for axis in range(3)]
    points = lower + (upper - lower) * np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3)
    measure = (upper - lower)[list(frame.axes)].prod()
    return Quadrature(points, np.full(len(points), measure / len(points)), np.zeros_like(points))


def build_sampled(name, quantity, **rule_changes):
    prediction, frame, rule = build_problem(name)
    return build_sampled_functional(
        quantity, prediction.encoding, frame, replace(rule, **rule_changes), lambda: build_volume_rule(frame)
    )


def evaluate_sampled(sampled):
    count = len(sampled.points)
    fields = {name: field(sampled.points, None).reshape(count, 1, -1) for name, field in FIELDS.items()}
    return sampled.functional.evaluate(sampled.functional.select_rows(fields)).item()


VOLUME_QUANTITIES = [
    {"integral": "p"},
    {"mean": "u", "component": "magnitude"},
    {"mean": "p", "weighted_by": "p"},
    {"max": "p"},
    {"value": "p", "at": [0.3, 0.4, 0]},
    {"force": "x", "over": "end", **LOAD},
    {"integral": "u", "component": "normal", "over": "end"},
    {"mean": "p", "weighted_by": "u", "over": "e*"},
]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        *((name, keys) for name in ("solid", "slab", "disc") for keys in VOLUME_QUANTITIES),
        ("slab", {"moment": "z", "about": [5, 3], "over": ["end", "top", "t*"], **LOAD}),
        ("solid", {"min": "u", "component": "normal", "over": ["end", "top"]}),
        ("fluid", {"force": [1, 2], "over": "wall", **LOAD}),
        ("fluid", {"integral": "u", "component": "normal", "over": "wall"}),
        ("sphere", {"moment": "z", "about": [0, 3], **LOAD}),
        ("sphere", {"force": "x", "pressure": "p", "fluid_side": "inside"}),
        ("sphere", {"integral": "u", "component": "normal"}),
        ("sphere", {"integral": "u", "component": "normal", "fluid_side": "outside"}),
        ("sphere", {"value": "p", "at": [1, 0, 0]}),
        ("profile", {"force": "x", "pressure": "p"}),
        ("sheet", {"force": "y", "pressure": "p", "fluid_side": "-y"}),
        ("sheet", {"force": "y", "pressure": "p", "fluid_side": "y"}),
    ],
    ids=str,
)
def test_quadrature_agrees_with_the_mesh(name, keys):
    expected = evaluate_quantity(build_problem(name)[0], **keys)
    assert abs(expected) > 0.1
    assert evaluate_sampled(build_sampled(name, Quantity(**keys))) == pytest.approx(expected, rel=0.01)


def test_registered_kind_needs_no_further_code():
    sampled = build_sampled("solid", ExtendedQuantity(rms="u", component="x", over="end"))
    assert evaluate_sampled(sampled) == pytest.approx(5)


def test_only_geometry_group_is_the_whole_surface():
    sampled = build_sampled("fluid", Quantity(force="x", pressure="p", over="WALL"), groups={})
    assert evaluate_sampled(sampled) == pytest.approx(-4 * np.pi, rel=0.01)
    assert sampled.functional.patches == {"wall": slice(0, len(sampled.points))}
    np.testing.assert_allclose(sampled.normals, -sampled.points, atol=0.1)
    np.testing.assert_allclose(sampled.functional.normals, sampled.normals)


def test_part_uses_its_own_group_and_no_patch_map():
    prediction = build_part_prediction()
    case = prediction.case
    frame = fit_surface_frame([(case.mesh, case.geometry)], ["top", "bottom"], [])
    rule = build_quadrature(extract_surface(case.mesh, case.geometry, frame.geometry_groups), 0.5)
    quantity = Quantity(force="y", pressure="bottom/p", over="bottom")
    sampled = build_sampled_functional(quantity, prediction.encoding, frame, rule, lambda: None)
    assert sampled.functional.evaluate({"bottom/p": np.ones((len(sampled.points), 1, 1))}) == pytest.approx(
        [-4]
    )
    assert not sampled.functional.patches
    unnamed_rule = replace(rule, groups={})
    with pytest.raises(InputError, match='needs the group "bottom"'):
        build_sampled_functional(quantity, prediction.encoding, frame, unnamed_rule, lambda: None)


@pytest.mark.parametrize(
    "over, message",
    [
        (None, "does not enclose; predict on"),
        ("outlet", '"outlet"'),
        (["wall", "outlet"], '"outlet"'),
        ("w*", "list such groups"),
    ],
)
def test_quantity_off_the_geometry_is_refused_with_its_cause(over, message):
    with pytest.raises(InputError, match=message):
        build_sampled("fluid", Quantity(mean="p", over=over))


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("sheet", {"force": "y", "pressure": "p"}, "set `fluid_side`"),
        ("sheet", {"force": "y", "pressure": "p", "fluid_side": "front"}, "set `fluid_side`"),
        ("sheet", {"force": "y", "pressure": "p", "fluid_side": "z"}, "does not face"),
        ("sphere", {"value": "p", "at": [2, 0, 0]}, "off the surface"),
        ("solid", {"force": "y", "pressure": "p"}, "needs a wall"),
    ],
)
def test_undefined_quantity_is_rejected(name, keys, message):
    with pytest.raises(InputError, match=message):
        build_sampled(name, Quantity(**keys))
