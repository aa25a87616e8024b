from dataclasses import replace

import meshio
import numpy as np
import pytest
import pyvista as pv

from gnocli import GnoWarning, InputError, Surrogate, train
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.surfaces import design, queries
from gnocli.training import quantity_selection
from tests.shape_studies import (
    build_box_surface,
    build_cylinder_surface,
    build_ellipse,
    build_flow_case,
    build_solid_case,
    write_flow_study,
    write_solid_study,
)
from tests.studies import QUICK, build_square, write_study

pytestmark = pytest.mark.filterwarnings(
    "ignore:quantities.mean_p has no value", "ignore:.*points are outside the domain"
)
HEIGHT = 0.45


@pytest.fixture(scope="module")
def flow(flow_run):
    return Surrogate.load(flow_run)


@pytest.fixture(scope="module")
def solid(solid_run):
    return Surrogate.load(solid_run)


def load_with_quantities(run, directory, text):
    (directory / "more.yaml").write_text(text)
    return Surrogate.load(run, quantities=directory / "more.yaml")


def test_wall_fields_are_on_the_given_triangles_and_match_the_solver_mesh(flow):
    surface = build_cylinder_surface(HEIGHT, 40, has_caps=True)
    result = flow.predict(surface, speed=1.5)
    assert np.array_equal(result.points, surface.points) and result.n_cells == surface.n_cells
    is_cap = np.abs(surface.compute_normals().cell_data["Normals"][:, 2]) > 0.9
    assert np.array_equal(np.isnan(result["p"]), is_cap)
    assert np.array_equal(result["gno_in_domain"], ~is_cap) and (result["p_uncertainty"][~is_cap] > 0).all()
    wall = flow.predict(build_flow_case(HEIGHT), speed=1.5)["wall"]
    nearest = wall.find_closest_cell(result.cell_centers().points[~is_cap] * (1, 1, 0))
    assert np.abs(result["p"][~is_cap] - wall["p"][nearest]).max() < 0.05 * np.ptp(wall["p"])


def test_quantities_from_fields_match_the_solver_mesh(flow_run, tmp_path):
    text = "F: {force: [1, 0, 0], pressure: wall/p, over: wall}\nq: {value: p, at: [0, 2, 0]}"
    model = load_with_quantities(flow_run, tmp_path, text)
    expected = model.predict_quantities(build_flow_case(HEIGHT, column_count=80, row_count=20), speed=1.5)
    for segment_count in 80, 400:
        values = model.predict_quantities(build_cylinder_surface(HEIGHT, segment_count), speed=1.5)
        assert values["F"] == pytest.approx(expected["F"], rel=0.01) and "F_low" not in values
        assert values["F"] == pytest.approx(np.pi * HEIGHT * 1.5**2 / 2, rel=0.15)
        assert values["q"] == pytest.approx(expected["q"], abs=0.03)
        assert values["twice_low"] < 2 * values["Cd"] == values["twice"] < values["twice_high"]


def test_intervals_of_field_quantities_have_their_own_calibration(tmp_path, monkeypatch):
    monkeypatch.setattr(quantity_selection, "_is_regression_better", lambda *_: False)
    train(write_flow_study(tmp_path, 15), [*QUICK, "training.validation=0.6"], out=tmp_path / "run")
    model = Surrogate.load(tmp_path / "run")
    factors = model.quantities.factors
    assert factors["surface"]["Cd"] == pytest.approx(factors["network"]["Cd"], rel=0.3)
    assert "Cd_high" in model.predict_quantities(build_cylinder_surface(HEIGHT), speed=1.5)
    del factors["surface"]
    assert set(model.predict_quantities(build_cylinder_surface(HEIGHT), speed=1.5)) == {"Cd"}


def test_quantities_of_a_solid_match_the_solver_mesh(solid_run, tmp_path):
    model = load_with_quantities(solid_run, tmp_path, "top: {max: stress}\ntotal: {integral: stress}")
    expected = model.predict_quantities(build_solid_case(2.5, counts=(24, 10, 10)), load=1.5)
    assert model.predict_quantities(build_box_surface(2.5), load=1.5) == pytest.approx(expected, rel=0.03)


def test_the_network_serves_a_surface_where_pod_serves_the_mesh(tmp_path):
    recipe = write_solid_study(tmp_path, 0)
    for index in range(12):
        build_solid_case(2.5, 1 + index / 11).save(tmp_path / f"train/case_{index}.vtu")
    (tmp_path / "cases.csv").write_text(
        "case,load\n" + "".join(f"case_{i},{1 + i / 11}\n" for i in range(12))
    )
    model = train(recipe, [*QUICK, "model.senders=surface"], out=tmp_path / "run")
    assert model.predict_case(model.load_case(build_solid_case(2.5)), {"load": 1.5}).method == "pod"
    result = model.predict(build_box_surface(2.5), load=1.5)
    assert result.field_data["gno_familiar"] == 1 and "stress_uncertainty" not in result.array_names


def test_a_shell_model_takes_a_cad_file(tmp_path):
    drag = {"force": [1, 0, 0], "pressure": "p"}
    recipe = write_flow_study(
        tmp_path, 6, {"F": drag | {"fluid_side": "outside"}}, block="wall", geometry=[], outputs=["p"]
    )
    model = train(recipe, [*QUICK, "model.senders=surface"], out=tmp_path / "run")
    model.quantities.regressions = {}
    build_cylinder_surface(HEIGHT, 40).save(tmp_path / "body.stl")
    expected = model.predict(build_flow_case(HEIGHT)["wall"], speed=1.5)
    result = model.predict(tmp_path / "body.stl", speed=1.5)
    assert result.field_data["F"] == pytest.approx(expected.field_data["F"], rel=0.05)
    assert result["p"].mean() == pytest.approx(expected["p"].mean(), rel=0.02)
    probes = model.predict(tmp_path / "body.stl", at=[[1, 0], [2, 0]], speed=1.5)
    assert probes["gno_in_domain"].tolist() == [1, 0]


def test_undefined_quantities_are_left_out_with_a_warning(flow_run, tmp_path):
    text = "inside: {value: p, at: [0, 0, 0]}\nwhole: {max: p}\nfaces: {mean: p, over: wall}"
    model = load_with_quantities(flow_run, tmp_path, text)
    with pytest.warns(GnoWarning) as caught:
        values = model.predict_quantities(build_cylinder_surface(HEIGHT), speed=1.5)
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "Cd" in values and not {"inside", "whole", "faces"} & values.keys()
    assert all(cause in messages for cause in ("outside the domain", "does not enclose", "has not learned"))


def test_a_regression_skips_the_network(solid, monkeypatch):
    monkeypatch.setattr(solid.quantities, "regressions", dict.fromkeys(["peak"], ConstantRegression()))
    monkeypatch.setattr(NetworkRunner, "predict_batch", None)
    assert solid.predict_quantities(build_box_surface(2.5), load=1.5) == {"peak": 7.0}


class ConstantRegression:
    def predict_value(self, _):
        return 7.0, None


def test_at_reproduces_the_solver_mesh_and_drops_its_fields(flow):
    case = build_flow_case(HEIGHT)
    case["fluid"]["stale"] = case["fluid"].points[:, 0]
    expected = flow.predict(case, speed=1.5)["volume"]
    for source in case, build_cylinder_surface(HEIGHT, 40):
        result = flow.predict(source, at=case["fluid"], speed=1.5)
        assert set(result.cell_data) == {"U", "U_uncertainty", "p", "p_uncertainty", "gno_in_domain"}
        assert not result.point_data
        assert np.linalg.norm(result["U"] - expected["U"]) < 0.01 * np.linalg.norm(expected["U"])


def test_points_outside_the_domain_are_marked(flow, monkeypatch):
    points = np.random.default_rng(0).uniform(-8, 8, (3000, 2))
    surface = build_cylinder_surface(HEIGHT, 200)
    with pytest.warns(GnoWarning, match="of its 3,000 points are outside the domain"):
        result = flow.predict(surface, at=points, speed=1.5)
    radii = np.hypot(points[:, 0], points[:, 1] / HEIGHT)
    assert np.array_equal(result["gno_in_domain"], (radii > 1) & (np.abs(points).max(1) < 6.002))
    assert np.array_equal(np.isnan(result["U"]).all(1), result["gno_in_domain"] == 0)
    monkeypatch.setattr(design, "CHUNK_SIZE", 500)
    monkeypatch.setattr(queries, "_MAX_SERIAL_ROWS", 0)
    monkeypatch.setattr(flow.shape_predictor, "max_cached_points", 0)
    chunked = flow.predict(surface, at=np.c_[points, np.full(3000, 9.0)], speed=1.5)
    np.testing.assert_allclose(chunked["p"], result["p"], atol=1e-5)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"at": [[1000.0, 500, 500]]}, "check their units"),
        ({"at": [[1.0, 0.5]]}, "the model is 3D"),
        ({"at": [1.0, 2, 3]}, r"\[N, 3\]"),
        ({"at": [[np.nan, 0, 0]]}, "not finite"),
        ({"at": [[1.0, 0.5, 0.5]], "slice": "z=0.5"}, "give one of them"),
        ({"slice": "z=7"}, "misses the domain"),
    ],
)
def test_invalid_queries_are_refused(solid, options, message):
    with pytest.raises(InputError, match=message):
        solid.predict(build_box_surface(2.5), load=1.5, **options)


def test_other_units_are_refused(solid):
    for mesh in build_box_surface(2.5), build_solid_case(2.5):
        with pytest.raises(InputError, match="divide its coordinates by 1000"):
            solid.predict(mesh.scale(1000), load=1.5)


def test_a_coarse_surface_is_refined(solid):
    box = build_box_surface(2.5)
    result = solid.predict(meshio.Mesh(box.points, [("triangle", box.regular_faces)]), load=1.5)
    assert result.n_cells > 5000 and result.area == pytest.approx(box.area)
    expected = solid.predict(box, at=result.points, load=1.5)["stress"]
    np.testing.assert_allclose(result["stress"], expected, atol=1e-3)


def test_a_flat_body_gives_its_outline(flow):
    result = flow.predict(
        pv.PolyData(build_ellipse(HEIGHT, 99), faces=[99, *range(99)]).triangulate(), speed=1.5
    )
    assert result.n_cells == 99 and np.isfinite(result["p"]).all()


def test_an_unfamiliar_design_has_no_intervals(flow):
    surface = build_cylinder_surface(1.0)
    assert not flow.familiarity(surface, speed=1.5).familiar
    with pytest.warns(
        GnoWarning, match="unfamiliar case, the fields replace the regression of Cd.*not comparable"
    ):
        result = flow.predict(surface, speed=1.5)
    assert "Cd" in result.field_data and not {"Cd_low", "p_uncertainty"} & set(result.array_names)


def test_a_volume_group_is_not_integrated_as_a_surface(solid_run, tmp_path):
    model = load_with_quantities(solid_run, tmp_path, "total: {integral: stress, over: steel}")
    with pytest.warns(GnoWarning, match="total has no value"):
        assert "total" not in model.predict_quantities(
            pv.MultiBlock({"steel": build_box_surface(2.5)}), load=1.5
        )
    case = model.load_case(build_solid_case(2.5))
    heights = case.mesh.points[:, 2]
    groups = {"steel": np.flatnonzero(heights < 0.5), "top": np.flatnonzero(heights == 1)}
    case = replace(case, steps=(replace(case.mesh, groups=groups),))
    assert design.find_volume_groups(case, list(groups)) == ["steel"]


@pytest.mark.filterwarnings("ignore::gnocli.GnoWarning")
def test_parameters_called_at_and_slice_keep_their_keywords(tmp_path):
    recipe = write_study(tmp_path, tests=0, table="cases.csv", inputs=["at", "Slice"])
    (tmp_path / "cases.csv").write_text(
        "case,at,Slice\n" + "".join(f"case_{i},{i},{i % 3}\n" for i in range(6))
    )
    model = train(recipe, QUICK, out=tmp_path / "run")
    mesh = build_square(seed=1)
    assert np.array_equal(model.predict(mesh, at=2, slice=1)["p"], model.predict(mesh, AT=2, Slice=1)["p"])


@pytest.mark.filterwarnings("ignore::gnocli.GnoWarning")
@pytest.mark.parametrize(
    "options, cause",
    [
        (["model.senders=mesh"], "reads the solver's mesh"),
        (["model.senders=surface", "data.inputs=[load, disp]", "data.outputs=[stress]"], "input fields"),
    ],
)
def test_models_that_need_the_mesh_say_how_to_retrain(tmp_path, options, cause):
    model = train(write_solid_study(tmp_path, 4), [*QUICK, *options], out=tmp_path / "run")
    for mesh, query in (build_box_surface(2.5), {}), (build_solid_case(2.5), {"slice": "z=0.5"}):
        with pytest.raises(InputError, match=f"{cause}.*model.senders=surface"):
            model.predict(mesh, load=1.5, **query)
    with pytest.raises(InputError, match="needs a value for load"):
        model.predict(build_solid_case(2.5))


@pytest.mark.parametrize("method", ["predict", "predict_quantities", "familiarity"])
def test_a_missing_parameter_is_refused(flow, method):
    for mesh in build_cylinder_surface(HEIGHT), build_flow_case(HEIGHT):
        with pytest.raises(InputError, match="needs a value for speed"):
            getattr(flow, method)(mesh)


@pytest.mark.parametrize("header, missing_axis", [("x,y", "z"), ("x,z", "y")])
def test_a_3d_model_refuses_a_csv_file_with_two_coordinates(solid, tmp_path, header, missing_axis):
    path = tmp_path / "probes.csv"
    path.write_text(f"{header}\n1,0.5\n")
    with pytest.raises(InputError, match=f"has no column for {missing_axis}, and the model is 3D"):
        solid.predict(build_box_surface(2.5), at=path, load=1.5)
    path.write_text(f"{header},{missing_axis}\n1,0.5,0\n")
    assert np.isfinite(solid.predict(build_box_surface(2.5), at=path, load=1.5)["stress"]).all()


def test_a_csv_file_must_have_the_axes_of_a_2d_model(tmp_path):
    recipe = write_study(tmp_path, cases=0, tests=0)
    (tmp_path / "train").mkdir(exist_ok=True)
    for seed in range(4):
        mesh = pv.from_meshio(build_square(seed=seed))
        mesh.points = mesh.points[:, [0, 2, 1]]
        mesh.save(tmp_path / f"train/case_{seed}.vtu")
    model = train(recipe, [*QUICK, "model.senders=surface"], out=tmp_path / "run")
    path = tmp_path / "probes.csv"
    path.write_text("x,z\n0.3,0.6\n")
    assert model.predict(mesh, at=path)["p"] == pytest.approx(model.predict(mesh, at=[[0.3, 0.6]])["p"])
    path.write_text("x,y\n0.3,0.6\n")
    with pytest.raises(InputError, match="has no column for z.*give the columns x, z"):
        model.predict(mesh, at=path)
