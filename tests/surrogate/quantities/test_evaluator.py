from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import pyvista
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.evaluation.scores import CaseResult, compute_quantity_errors
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.mesh import Cells, Mesh, create_empty_cells
from gnocli.recipe.load import dump_recipe, load_recipe
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import Estimate, HeldOutCase, Quantities
from tests.studies import build_square

VOLUME = 4 * np.pi / 3
AREA = 4 * np.pi


def build_mesh(points, kind, corners, **groups):
    offsets = np.arange(len(corners) + 1) * corners.shape[1]
    cells = Cells(np.full(len(corners), kind, np.uint8), offsets, corners.ravel().astype(np.int64))
    return Mesh("mesh", points, cells, groups=groups)


@cache
def build_sphere():
    """Return a sphere of radius 1, with its triangles wound both ways."""
    k = np.arange(1500) + 0.5
    z = 1 - 2 * k / len(k)
    angle = np.pi * (1 + 5**0.5) * k
    points = np.c_[np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z]
    return build_mesh(points, 5, ConvexHull(points).simplices)


@cache
def build_fluid_shell():
    """Return wedges around the sphere, so thin at the wall that a cell's value is the wall's."""
    points = build_sphere().points
    faces = build_sphere().cells.connectivity.reshape(-1, 3)
    wedges = np.vstack([np.c_[faces, faces + len(points)] + layer * len(points) for layer in range(3)])
    return build_mesh(
        np.vstack([r * points for r in (1, 1.001, 1.5, 2)]), 13, wedges, wall=np.arange(len(points))
    )


def build_box(cells=(8, 4, 4), **groups):
    """Return [0, 2] x [0, 1] x [0, 1], graded along x."""
    x, y, z = (np.linspace(0, 1, n + 1) for n in cells)
    mesh = convert_to_mesh(pyvista.RectilinearGrid(2 * x**2, y, z).cast_to_unstructured_grid())
    return replace(
        mesh, groups={name: np.flatnonzero(predicate(*mesh.points.T)) for name, predicate in groups.items()}
    )


def build_exact_prediction(mesh, fields, on="points", times=(None,), **options):
    """Return an exact prediction. The fields are functions of position and time."""
    positions = mesh.points
    if on == "cells":
        positions = positions[mesh.cells.connectivity.reshape(len(mesh.cells), -1)].mean(1)
    key = "point_fields" if on == "points" else "cell_fields"
    steps = [replace(mesh, time=t, **{key: {n: f(positions, t) for n, f in fields.items()}}) for t in times]
    read_options = ReadOptions("all" if len(times) > 1 else "last", node_location=on, **options)
    case = build_loaded_case(steps, read_options)
    outputs = [Variable(name, on, values[0].size) for name, values in getattr(steps[0], key).items()]
    empty_prediction = Prediction(case, fit_encoding([case], [{}], read_options, 0.5, [], outputs, []), {})
    return replace(
        empty_prediction,
        fields={variable.name: empty_prediction.read_truth(variable) for variable in outputs},
    )


def evaluate_quantity(prediction, **definition):
    return (
        Quantities(prediction.encoding, {"q": Quantity(**definition)})
        .compute_estimates(prediction)["q"]
        .value
    )


LINEAR_FIELDS = {"f": lambda p, t: 1 + p @ [3.0, 2, 0], "u": lambda p, t: p * [1.0, 0, 0] + [3, 4, 0]}


@pytest.mark.parametrize("on", ["points", "cells"])
@pytest.mark.parametrize(
    "make_mesh, region_keys", [(build_sphere, {}), (build_fluid_shell, {"over": "wall"})]
)
def test_loads_on_a_sphere_are_exact(make_mesh, region_keys, on):
    fields = {
        "p": lambda p, t: 1e5 - 2 * p[:, 0],
        "drag": lambda p, t: [3.0, 0, 0] - 3 * p * p[:, :1],
        "spin": lambda p, t: np.cross([0, 0, 1.0], p),
    }
    prediction = build_exact_prediction(make_mesh(), fields, on)

    def assert_value(expected, **definition):
        assert evaluate_quantity(prediction, **region_keys, **definition) == pytest.approx(
            expected, rel=0.015, abs=0.01
        )

    assert_value(2 * VOLUME, force="x", pressure="p")
    assert_value(0, force="y", pressure="p")
    assert_value(-2 * VOLUME * 1.2 / 4, force=[-5, 0, 0], pressure="p", density=1.2, reference=4)
    assert_value(2 * AREA, force="x", shear="drag")
    assert_value(2 * VOLUME - 2 * AREA, force="x", pressure="p", shear="drag", shear_sign=-1)
    assert_value(2 * AREA / 3, moment="z", about=[0, 0, 0], shear="spin")
    assert_value(3 * 2 * VOLUME, moment="z", about=[0, 3, 0], pressure="p", reference_pressure=1e5)


def test_reference_pressure_affects_force_on_an_open_wall():
    prediction = build_exact_prediction(
        build_box(end=lambda x, y, z: x == 2), {"p": lambda p, t: 7 + 0 * p[:, 0]}
    )
    assert evaluate_quantity(
        prediction, force="x", pressure="p", over="end", reference_pressure=5
    ) == pytest.approx(2)


def test_force_on_plane_curve_and_body_of_revolution():
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = np.c_[np.cos(angle), np.sin(angle), 0 * angle]
    segments = np.c_[np.arange(200), (np.arange(200) + 1) % 200]
    pressure = {"p": lambda p, t: -p[:, 0]}
    prediction = build_exact_prediction(build_mesh(ring, 3, segments), pressure)
    assert evaluate_quantity(prediction, force="x", pressure="p") == pytest.approx(np.pi, rel=1e-3)
    prediction = build_exact_prediction(build_mesh(ring[:101], 3, segments[:100]), pressure, axis="x")
    assert evaluate_quantity(prediction, force="x", pressure="p") == pytest.approx(VOLUME, rel=1e-3)
    with pytest.raises(InputError, match="only along its axis"):
        evaluate_quantity(prediction, force="y", pressure="p")


@pytest.mark.parametrize("on", ["points", "cells"])
@pytest.mark.parametrize("layers", [1, 4])
def test_statistics_are_weighted_by_measure(on, layers):
    mesh = build_box((8, 4, layers), near=lambda x, y, z: x <= 0.5, top=lambda x, y, z: y == 1)
    prediction = build_exact_prediction(mesh, LINEAR_FIELDS, on)
    top = 6 if on == "points" else 5.75
    assert evaluate_quantity(prediction, mean="f") == pytest.approx(5)
    assert evaluate_quantity(prediction, integral="F") == pytest.approx(10)
    assert evaluate_quantity(prediction, integral="f", over="near") == pytest.approx(0.5 * 2.75)
    assert evaluate_quantity(prediction, integral="f", over="top") == pytest.approx(2 * top)
    assert evaluate_quantity(prediction, integral="u", component="normal", over="top") == pytest.approx(8)
    assert evaluate_quantity(prediction, mean="u", component="x") == pytest.approx(4)
    assert evaluate_quantity(prediction, value="f", at=[1.3, 0.4, 0.5]) == pytest.approx(5.7)
    if on == "points":
        assert evaluate_quantity(prediction, max="f", over="near") == pytest.approx(4.5)
        assert evaluate_quantity(prediction, min="u", component="magnitude") == pytest.approx(5)


@given(st.floats(0, 0.8), st.floats(0, 1), st.integers(0, 3))
def test_probe_is_exact_for_a_linear_field(x, y, seed):
    prediction = build_exact_prediction(convert_to_mesh(build_square(seed=seed)), LINEAR_FIELDS)
    assert evaluate_quantity(prediction, value="f", at=[x, y]) == pytest.approx(1 + 3 * x + 2 * y)


def test_mean_and_probe_on_point_cloud():
    prediction = build_exact_prediction(
        Mesh("cloud", build_square(12).points, create_empty_cells()), LINEAR_FIELDS
    )
    assert evaluate_quantity(prediction, mean="f") == pytest.approx(3.5, rel=0.02)
    assert evaluate_quantity(prediction, value="f", at=[0.3, 0.4]) == pytest.approx(2.7)


def test_time_series_reductions():
    prediction = build_exact_prediction(
        build_box(), {"f": lambda p, t: p[:, 0] * t * (3 - t)}, times=(0.0, 1.0, 1.5, 2.5)
    )
    assert evaluate_quantity(prediction, max="f") == pytest.approx(4.5)
    assert evaluate_quantity(prediction, max="f", time="last") == pytest.approx(2.5)
    assert evaluate_quantity(prediction, mean="f") == pytest.approx(1.25)
    assert evaluate_quantity(prediction, mean="f", time=0.5) == pytest.approx(1.25)
    assert evaluate_quantity(prediction, mean="f", time="mean") == pytest.approx((1 + 1.0625 + 1.75) / 2.5)
    with pytest.raises(InputError, match="runs from 0 to 2.5"):
        evaluate_quantity(prediction, mean="f", time=9)


@pytest.mark.parametrize(
    "definition, message",
    [
        ({"max": "g"}, "not in data.outputs"),
        ({"max": "u"}, "set `component`"),
        ({"max": "f", "over": "tips"}, 'did you mean "tip"'),
        ({"integral": "f", "over": "tip"}, "holds no cell"),
        ({"value": "f", "at": [1000, 0, 0]}, "outside the mesh"),
        ({"force": "x", "pressure": "f"}, "needs a mesh that is a surface"),
        ({"max": "f", "time": 1}, "needs a series"),
    ],
)
def test_quantity_undefined_on_mesh_is_rejected(definition, message):
    with pytest.raises(InputError, match=f"quantities.q: .*{message}"):
        evaluate_quantity(
            build_exact_prediction(build_box(tip=lambda x, y, z: x + y + z == 0), LINEAR_FIELDS), **definition
        )


@pytest.mark.parametrize(
    "text, message",
    [
        ("{max: p, min: p}", "exactly one"),
        ("{maxx: p}", 'did you mean "max"'),
        ("{value: p}", "at: missing"),
        ("{max: p, density: 2}", "density: has no meaning"),
        ("{force: w, pressure: p}", "force: should be x, y, z"),
        ("{force: [0, 0], pressure: p}", "no length"),
        ("{force: x, shear: wallShearStress}", "shear_sign: missing"),
    ],
)
def test_invalid_definition_is_rejected(tmp_path, text, message):
    (path := tmp_path / "r.yaml").write_text(f"data: {{cases: a, outputs: p}}\nquantities:\n  Cd: {text}")
    with pytest.raises(InputError, match=f"quantities.Cd.*{message}"):
        load_recipe(path)


def test_names_keep_their_letter_case(tmp_path):
    text = "data: {cases: a, outputs: p}\nQuantities: {Cd: {Force: X, pressure: p}, CD: {max: p, time: 2}}"
    (path := tmp_path / "r.yaml").write_text(text)
    recipe = load_recipe(path, ["quantities.Cd.Reference=2", "quantities.Tmax={max: p}"])
    assert list(recipe.quantities) == ["Cd", "CD", "Tmax"] and recipe.quantities["Cd"].reference == 2
    path.write_text(dump_recipe(recipe, tmp_path))
    assert load_recipe(path).quantities == recipe.quantities


def test_intervals_reach_nominal_coverage_and_need_nine_cases():
    exact = build_exact_prediction(convert_to_mesh(build_square()), {"f": LINEAR_FIELDS["f"]})
    rng = np.random.default_rng(0)

    def make_noisy_predictions(count):
        return [replace(exact, fields={"f": exact.fields["f"] + offset}) for offset in rng.normal(size=count)]

    uncalibrated = Quantities(exact.encoding, {"q": Quantity(mean="f")})

    def calibrate_quantities(count):
        values = map(uncalibrated.compute_field_values, make_noisy_predictions(count))
        return uncalibrated.calibrate_cases(
            [HeldOutCase("", {}, {"q": 3.5}, each) for each in values], "network"
        )

    assert calibrate_quantities(4).compute_estimates(exact)["q"].margin is None
    is_covered = []
    for _ in range(150):
        quantities = calibrate_quantities(9)
        estimates = [
            quantities.compute_estimates(prediction)["q"] for prediction in make_noisy_predictions(4)
        ]
        is_covered += [abs(estimate.value - 3.5) <= estimate.margin for estimate in estimates]
    assert 0.86 < np.mean(is_covered) < 0.94
    assert not uncalibrated.factors
    assert quantities.compute_estimates(replace(exact, pod_outputs=frozenset("f")))["q"].margin is None


def test_quantity_error_measures():
    pairs = (1, 1), (3, 2), (2, 3), (4, 4)
    scores = [
        CaseResult("", {}, {"q": Estimate(estimate, 0.5)}, {"q": truth}, frozenset())
        for estimate, truth in pairs
    ]
    assert list(compute_quantity_errors(scores)["q"].values()) == pytest.approx(
        [0.5, 0.2, 0.6, 0.8, 0.5, 0.4, ""]
    )
    assert compute_quantity_errors(scores[:1])["q"]["r2"] is None
