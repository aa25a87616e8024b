"""Sensitivities against exact values, and against the model's response to other parameters and surfaces."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

from gnocli import GnoWarning, InputError, Surrogate
from gnocli.surrogate.sensitivity.deformations import fit_deformation_basis
from gnocli.surrogate.uncertainty.shape_parameters import ShapeParameter
from gnocli.surrogate.uncertainty.shape_reference import fit_shape_reference
from tests.formats.make_variants import build_mesh
from tests.shape_studies import build_box_surface, build_cylinder_surface, build_flow_case, build_solid_case

FORMATS = Path(__file__).parents[2] / "formats"
STORED = FORMATS / "model3-graph2-checkpoint1"


def load_model(path, tmp_path, quantities):
    (tmp_path / "quantities.yaml").write_text(quantities)
    return Surrogate.load(path, "cpu", quantities=tmp_path / "quantities.yaml")


@pytest.fixture
def flow(tmp_path):
    """Cd is a regression, and the others come from the fields or from both."""
    quantities = """
    wall_p: {mean: wall/p}
    turned: {force: [cos(speed), sin(speed), 0], pressure: wall/p, over: wall, reference: speed}
    power: {expression: Cd * speed**3}
    """
    return load_model(STORED / "flow.gno", tmp_path, quantities)


def integrate_growth(mesh, name, height):
    """Return ∫ map × the outward movement of the ellipse per unit of its height."""
    x, y, _ = mesh.cell_centers().points.T
    movements = y / height * (y / height**2) / np.hypot(x, y / height**2)
    sizes = mesh.compute_cell_sizes()
    return np.nansum(mesh.cell_data[name] * movements * (sizes["Area"] + sizes["Length"]))


@pytest.mark.parametrize("name", ["Cd", "wall_p", "turned", "power"])
def test_derivatives_match_the_response_to_another_design(flow, name):
    def predict_value(height, speed):
        return flow.predict_quantities(build_cylinder_surface(height), speed=speed)[name]

    mesh = flow.predict(build_cylinder_surface(0.45, has_caps=True), sensitivity=name, speed=1.5)
    assert mesh["shape_modes"] == 1
    by_speed = (predict_value(0.45, 1.51) - predict_value(0.45, 1.49)) / 0.02
    assert mesh[f"d{name}/dspeed"] == pytest.approx(by_speed, rel=0.01, abs=1e-4)
    by_height = (predict_value(0.475, 1.5) - predict_value(0.425, 1.5)) / 0.05
    assert integrate_growth(mesh, f"{name}_sensitivity", 0.45) == pytest.approx(by_height, rel=0.05)


def test_map_on_a_solver_mesh_is_on_its_wall(flow):
    blocks = flow.predict(build_flow_case(0.45, column_count=80), sensitivity="cd", speed=1.5)
    assert "Cd_sensitivity" not in blocks["volume"].array_names
    assert integrate_growth(blocks["wall"], "Cd_sensitivity", 0.45) == pytest.approx(np.pi / 2, rel=0.03)


def test_map_of_a_solid_is_on_the_face_that_moved_in_training():
    """The peak stress is 2 × load × length, and the end faces have the area 1."""
    model = Surrogate.load(STORED / "solid.gno", "cpu")
    mesh = model.predict(build_box_surface(2.5), sensitivity="peak", load=1.5)
    assert mesh["dpeak/dload"] == pytest.approx(5, rel=0.01)
    is_on_end = mesh.cell_centers().points[:, 0] > 2.499
    np.testing.assert_allclose(mesh["peak_sensitivity"], 3 * is_on_end, atol=0.1)
    volume = model.predict(build_solid_case(2.5), sensitivity="peak", load=1.5)
    is_interior = ((volume.points > 0) & (volume.points < (2.5, 1, 1))).all(1)
    np.testing.assert_array_equal(np.isnan(volume.point_data["peak_sensitivity"]), is_interior)


def test_outward_movement_is_independent_of_the_triangulation(flow):
    probes = flow.load_source(build_cylinder_surface(0.45, 200))
    surfaces = (flow.load_source(build_cylinder_surface(0.45, count)) for count in (60, 400))
    bases = (fit_deformation_basis(flow.shape_reference, surface) for surface in surfaces)
    coarse, fine = ((basis.compute_displacements(probes.centres) * probes.normals).sum(2) for basis in bases)
    np.testing.assert_allclose(coarse, fine, atol=0.03 * np.abs(fine).max())


def test_mode_moves_an_input_group_along_the_surface(flow):
    """In training, the ellipse's height and the position of a marker on it vary independently."""

    def build_surface(height, position):
        surface = flow.load_source(build_cylinder_surface(height))
        marker = np.array([[[x, height * np.sqrt(1 - x**2), 0] for x in position + np.array([0, 0.1, 0.1])]])
        return replace(surface, markers={"load": marker})

    rows = np.random.default_rng(0).uniform((0.3, -0.5), (0.6, 0.5), (24, 2))
    frame = replace(flow.shape_reference.frame, input_groups=("load",))
    reference = fit_shape_reference(
        [build_surface(*row) for row in rows], [{"speed": 1}] * 24, frame, flow.encoding
    )
    surface = build_surface(0.45, 0)
    basis = fit_deformation_basis(reference, surface)
    change = reference.compute_modes(build_surface(0.45, 0.05)) - reference.compute_modes(surface)
    moved = basis.deform_surface(surface, change)
    assert moved.markers["load"][0, 0, 0] == pytest.approx(0.05, abs=0.005)
    np.testing.assert_allclose(moved.bounds, surface.bounds, atol=0.005)


def test_shape_parameter_moves_the_surface(flow):
    """Declare that the speed is 3 times the height; then dCd/dspeed = (π / 2) / 3."""
    parameter = ShapeParameter(
        "speed", {"surface extent y": (0.6, 1.2)}, (("surface extent y",),), (1.35, 0.45), 0.1, 0.9, False
    )
    flow.shape_reference = replace(flow.shape_reference, shape_parameters=(parameter,))
    values = flow.predict_quantities(build_cylinder_surface(0.45), sensitivity="Cd", speed=1.35)
    assert values["dCd/dspeed"] == pytest.approx(np.pi / 6, rel=0.03)


@pytest.mark.parametrize("kind", ["local-global", "pod"])
def test_mesh_model_has_parameter_derivatives_and_no_map(kind, tmp_path):
    model = load_model(FORMATS / f"variants-format1/{kind}.gno", tmp_path, "total: {integral: p}")
    case = build_mesh(1.25)
    with pytest.warns(GnoWarning, match="total_sensitivity is left out"):
        mesh = model.predict(case, sensitivity="total", gain=1.25, alloy="steel")
    upper, lower = (
        model.predict_quantities(case, gain=gain, alloy="steel")["total"] for gain in (1.26, 1.24)
    )
    assert mesh["dtotal/dgain"] == pytest.approx((upper - lower) / 0.02, rel=0.01)
    assert not {"total_sensitivity", "dtotal/dalloy"} & set(mesh.array_names)


def test_command_writes_the_field_and_the_columns(gno):
    build_cylinder_surface(0.45).save("body.stl")
    gno("predict", STORED / "flow.gno", "body.stl", "--set", "speed=1.5", "--sensitivity", "Cd")
    [row] = csv.DictReader(Path("predictions/summary.csv").read_text().splitlines())
    assert (float(row["dCd/dspeed"]), row["shape_modes"]) == (pytest.approx(0, abs=0.01), "1")
    mesh = pv.read("predictions/body.vtu")
    assert integrate_growth(mesh, "Cd_sensitivity", 0.45) == pytest.approx(np.pi / 2, rel=0.03)


def test_design_study_has_derivatives_in_each_row(gno):
    build_cylinder_surface(0.45).save("body.stl")
    Path("rows.csv").write_text("name,speed\nslow,1.2\nfast,1.8\n")
    Path("power.yaml").write_text("power: {expression: Cd * speed**3}")
    options = "--table rows.csv --quantities power.yaml --summary-only --sensitivity power"
    gno("predict", STORED / "flow.gno", "body.stl", *options.split())
    rows = csv.DictReader(Path("predictions/summary.csv").read_text().splitlines())
    expected = 3 * np.pi * 0.45 / 2 * np.array([1.2, 1.8]) ** 2
    assert [float(row["dpower/dspeed"]) for row in rows] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"sensitivity": "Cl"}, 'no quantity "Cl"'),
        ({"sensitivity": "Cd", "slice": "z=0"}, "omit --at and --slice"),
    ],
)
def test_invalid_request_is_refused(flow, keywords, message):
    with pytest.raises(InputError, match=message):
        flow.predict(build_cylinder_surface(0.45), speed=1.5, **keywords)
