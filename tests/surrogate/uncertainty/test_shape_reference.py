import json
from dataclasses import replace

import numpy as np
import pytest

from gnocli.data.encoding import fit_encoding
from gnocli.data.loading import ReadOptions, build_loaded_case
from gnocli.data.variables import Variable
from gnocli.errors import InputError
from gnocli.meshes.surfaces.quadrature import build_quadrature
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.serialization.arrays import extract_arrays, insert_arrays
from gnocli.surrogate.serialization.shape_reference_schema import (
    deserialize_shape_reference,
    serialize_shape_reference,
)
from gnocli.surrogate.uncertainty.ood import rank_by_novelty
from gnocli.surrogate.uncertainty.shape_reference import fit_shape_reference
from gnocli.surrogate.uncertainty.surface_topology import count_components_and_holes
from tests.surrogate.grids import load_mesh, make_grid

CASE = load_mesh(make_grid((4, 4)))
WING = {"thickness": 0.2, "camber": 0.05, "speed": 15.0}


def make_curve(vertices):
    starts = np.column_stack([vertices.real, vertices.imag, 0 * vertices.real])
    ends = np.roll(starts, -1, axis=0)
    return Surface("curve", 1, np.stack([starts, ends, ends], 1), np.cross(ends - starts, [0, 0, 1]))


def make_wing(thickness=0.2, camber=0.05, count=80, jitter=0.0, bump=0.0, **_):
    """A cambered ellipse of chord 2. The bump is 0.03 wide, on the upper side at x = 0.5."""
    steps = np.arange(count) + np.random.default_rng(0).uniform(-jitter, jitter, count)
    x = np.cos(2 * np.pi * steps / count)
    y = np.sin(2 * np.pi * steps / count)
    heights = bump * np.maximum(1 - np.abs(x - 0.5) / 0.015, 0) * (y > 0)
    return make_curve(x + 1j * (thickness * y + camber * y**2 + heights))


def make_triangles(corners):
    return Surface("solid", 2, corners, np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)) / 2)


def make_bracket(radius=10.0, width=60.0, count=6):
    """An L profile with a concave fillet near (20, 20), extruded by 20 and capped by fans."""
    fillet = (20 + radius) * (1 + 1j) + radius * np.exp(1j * np.linspace(1.5 * np.pi, np.pi, count + 1))
    profile = np.r_[0, width, width + 20j, fillet, 20 + 60j, 60j]
    a = make_curve(profile).corners[:, 0]
    b = np.roll(a, -1, axis=0)
    lift = np.array([0, 0, 20.0])
    triangles = [(a, b, b + lift), (a, b + lift, a + lift)]
    triangles += [(0 * a[2:], b[1:-1], a[1:-1]), (0 * a[2:] + lift, a[1:-1] + lift, b[1:-1] + lift)]
    return make_triangles(np.concatenate([np.stack(corners, 1) for corners in triangles]))


def make_torus(count=16):
    u, v = 2 * np.pi * np.indices((count, count)) / count
    a = np.stack([(2 + np.cos(v)) * np.cos(u), (2 + np.cos(v)) * np.sin(u), np.sin(v)], -1)
    b, c, d = (np.roll(a, shift, (0, 1)) for shift in ((-1, 0), (-1, -1), (0, -1)))
    return make_triangles(np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3))


def join_surfaces(first, second):
    return replace(
        first, corners=np.r_[first.corners, second.corners], areas=np.r_[first.areas, second.areas]
    )


def scale_surface(surface, factor, shift=0):
    return replace(
        surface, corners=factor * surface.corners + shift, areas=factor**surface.dim * surface.areas
    )


def fit_reference(surfaces, rows=None, cases=()):
    rows = rows or [{}] * len(surfaces)
    dim = surfaces[0].dim
    corners = np.concatenate([surface.bounds for surface in surfaces])
    bounds = tuple(corners.min(0)), tuple(corners.max(0))
    measure = np.mean([surface.measures.sum() for surface in surfaces])
    length = float(measure / 2 if dim == 1 else np.sqrt(measure))
    axes = tuple(np.flatnonzero(np.ptp(corners, axis=0)).tolist())
    frame = SurfaceFrame(
        (), tuple(surfaces[0].markers), dim, axes, "inside", bounds, bounds, length, 0, (0, 0, 0)
    )
    inputs = [Variable(name, "table") for name in rows[0]] + [Variable("load", "points")] * bool(cases)
    outputs = [Variable("p", "points")]
    encoding = fit_encoding(cases or [CASE] * len(rows), rows, ReadOptions(), "auto", inputs, outputs, [])
    return fit_shape_reference(surfaces, rows, frame, encoding, cases)


def sample_wing_rows(seed, count):
    values = np.random.default_rng(seed).uniform([0.15, 0, 10], [0.25, 0.1, 20], (count, 3))
    return [dict(zip(WING, row, strict=True)) for row in values.tolist()]


@pytest.fixture(scope="module")
def wings():
    rows = sample_wing_rows(0, 80)
    return fit_reference(
        [make_wing(**row, count=76 + 4 * (index % 3)) for index, row in enumerate(rows)], rows
    )


@pytest.fixture(scope="module")
def brackets():
    dimensions = np.random.default_rng(0).uniform([6, 50], [16, 70], (20, 2))
    return fit_reference([make_bracket(*row) for row in dimensions])


def test_modes_are_standardised_and_nearly_linear_in_the_design_parameters(wings):
    rows = sample_wing_rows(1, 40)
    modes = np.array([wings.compute_modes(make_wing(**row)) for row in rows])
    design = np.array([[1, row["thickness"], row["camber"]] for row in rows])
    assert modes.shape == (40, 2)
    assert modes.std(0) == pytest.approx([1, 1], abs=0.25)
    assert (modes - design @ np.linalg.lstsq(design, modes)[0]).std() < 0.15


def add_gaps(surface):
    corners = surface.corners + 0.002 * (surface.centres[:, None] - surface.corners)
    return replace(
        surface, corners=corners.astype(np.float32).astype(float), areas=0.998**surface.dim * surface.areas
    )


@pytest.mark.parametrize(
    "surface",
    [make_wing(count=120), make_wing(count=5000), make_wing(count=150, jitter=0.45), add_gaps(make_wing())],
)
def test_another_tessellation_has_the_same_modes_and_score(wings, surface):
    result = wings.assess_design(surface, WING)
    assert result.reasons == ()
    assert result.score == pytest.approx(wings.assess_design(make_wing(), WING).score, abs=0.1)
    assert wings.compute_modes(surface) == pytest.approx(wings.compute_modes(make_wing()), abs=0.02)


def test_a_prepared_quadrature_is_used(wings):
    surface = make_wing()
    other = make_wing(camber=0.08)
    wings.prepare_surface(surface, build_quadrature(other, wings.frame.length / 1024))
    assert wings.compute_modes(surface) == pytest.approx(wings.compute_modes(other))


def test_few_designs_of_the_training_distribution_are_flagged(wings):
    rows = sample_wing_rows(2, 60)
    assert sum(not wings.assess_design(make_wing(**row, count=300), row).familiar for row in rows) <= 3


@pytest.mark.parametrize(
    "surface, reason",
    [
        (make_wing(count=4000, bump=0.015), r"feature near (0."),
        (make_wing(count=8), "sharper convex"),
        (make_wing(camber=0.3), "is outside"),
        (scale_surface(make_wing(), 1000), "1,000 times larger"),
        (scale_surface(make_wing(), 0.001), "1,000 times smaller"),
        (scale_surface(make_wing(), 1, [0.3, 0, 0]), "its middle in x"),
        (join_surfaces(make_wing(), scale_surface(make_wing(), 0.02)), "separate boundaries is 2"),
        (replace(make_wing(), corners=make_wing().corners[:-12], areas=make_wing().areas[:-12]), "unlike"),
    ],
)
def test_unfamiliar_shapes_are_flagged_with_their_reason(wings, surface, reason):
    result = wings.assess_design(surface, WING)
    assert result.score > 1
    assert reason in "; ".join(result.reasons)


def read_position(reason):
    return np.array(reason[reason.index("(") + 1 : reason.index(")")].split(","), float)


def test_a_notch_is_located(wings):
    (reason,) = wings.assess_design(make_wing(count=4000, bump=-0.015), WING).reasons
    assert read_position(reason) == pytest.approx([0.5, 0.21], abs=0.03)


def test_a_sharper_fillet_is_located(brackets):
    (reason,) = (r for r in brackets.assess_design(make_bracket(2), {}).reasons if "sharper concave" in r)
    assert read_position(reason)[:2] == pytest.approx([20.6, 20.6], abs=2)


@pytest.mark.parametrize(
    "surface", [make_bracket(7, count=40), make_bracket(7, count=4), add_gaps(make_bracket(7))]
)
def test_a_familiar_fillet_is_familiar_on_any_tessellation(brackets, surface):
    assert brackets.assess_design(surface, {}).reasons == ()


def test_a_hole_in_a_flat_shell_is_located():
    def make_sheet(width, is_removed=None):
        mesh = make_grid((40, 20), lambda points: points * [width, 1], is_removed)
        return make_triangles(mesh.points[mesh.cells[0].data[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)])

    reference = fit_reference([make_sheet(width) for width in np.linspace(1.8, 2.2, 5)])
    assert reference.assess_design(make_sheet(1.95), {}).familiar
    holed = make_sheet(2, lambda x, y: (abs(x - 0.51) < 0.01) & (abs(y - 0.52) < 0.02))
    (reason,) = reference.assess_design(holed, {}).reasons
    assert read_position(reason) == pytest.approx([1.025, 0.525], abs=0.05)


def test_components_and_holes_are_counted_on_watertight_surfaces():
    assert count_components_and_holes(make_bracket()) == (1, 0)
    assert count_components_and_holes(make_torus()) == (1, 1)
    assert count_components_and_holes(join_surfaces(make_torus(), scale_surface(make_torus(), 1, 10))) == (
        2,
        2,
    )
    assert count_components_and_holes(add_gaps(make_torus())) is None


@pytest.mark.parametrize("counts", [[40], [40] * 5, [24, 28, 32, 36, 40, 44]])
def test_equal_shapes_have_no_modes(counts):
    reference = fit_reference([make_wing(count=count) for count in counts])
    assert reference.is_consistent(reference.encoding)
    assert reference.compute_modes(make_wing()).shape == (0,)
    assert reference.assess_design(make_wing(count=400), {}).reasons == ()
    assert not reference.assess_design(make_wing(thickness=0.24), {}).familiar


def test_a_moving_input_group_is_a_mode_and_has_a_range():
    def mark_wing(x):
        return replace(make_wing(), markers={"load": np.tile([x, 0.0, 0.0], (1, 3, 1))})

    reference = fit_reference([mark_wing(x) for x in np.linspace(0, 0.3, 20)])
    assert np.abs(reference.compute_modes(mark_wing(0.3))) == pytest.approx([1.65], abs=0.01)
    assert reference.assess_design(mark_wing(0.1), {}).familiar
    assert 'the centre of the group "load" in x' in reference.assess_design(mark_wing(-0.5), {}).reasons[0]


def test_a_contradicting_shape_parameter_is_refused(wings):
    surface = make_wing(count=500)
    assert [parameter.name for parameter in wings.shape_parameters] == ["thickness", "camber"]
    assert wings.compare_surface(surface).implied_values["camber"].value == pytest.approx(0.05, abs=1e-3)
    wings.compare_surface(surface).check_parameters(WING)
    with pytest.raises(InputError, match=r"thickness is 0\.22, but the mesh implies thickness = 0\.2"):
        wings.compare_surface(surface).check_parameters(WING | {"thickness": 0.22})
    assert "implies thickness" in wings.assess_design(surface, WING | {"thickness": 0.22}).reasons[0]


def test_parameters_are_assessed_and_ranked(wings):
    results = [wings.assess_design(make_wing(), WING | {"speed": speed}) for speed in (15, 40, 25)]
    assert results[1].reasons[0].startswith("speed 40 is outside")
    assert rank_by_novelty(results) == [3, 1, 2]


def test_input_fields_are_assessed_if_the_case_is_given():
    def make_case(load):
        fields = CASE.mesh.point_fields | {"load": load * CASE.mesh.points[:, 0]}
        return build_loaded_case([replace(CASE.mesh, point_fields=fields)], ReadOptions())

    surface = make_wing()
    reference = fit_reference([surface] * 10, cases=[make_case(load) for load in np.linspace(1, 2, 10)])
    assert reference.is_consistent(reference.encoding)
    results = [reference.assess_design(surface, {}, case) for case in (None, make_case(1.5), make_case(9))]
    assert [result.familiar for result in results] == [True, True, False]
    assert "the largest load" in results[2].reasons[0]
    assert rank_by_novelty(results)[2] == 1


def test_a_stored_reference_gives_the_same_results(wings, brackets):
    arrays = {}
    text = json.dumps(extract_arrays(serialize_shape_reference(wings), arrays))
    content = insert_arrays(json.loads(text), StoredObject(arrays))
    restored = deserialize_shape_reference(content, wings.frame, wings.encoding)
    surface = make_wing(count=4000, bump=0.015)
    assert restored.is_consistent(wings.encoding)
    assert restored.assess_design(surface, WING).score == wings.assess_design(surface, WING).score
    assert restored.shape_parameters == wings.shape_parameters
    assert not restored.is_consistent(brackets.encoding)
    assert not replace(restored, modes=brackets.modes).is_consistent(wings.encoding)
    assert not replace(restored, local_bounds=brackets.local_bounds).is_consistent(wings.encoding)
