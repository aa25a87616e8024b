import io
import json
import re

import numpy as np
import pytest

from gnocli.data.dataset import load_dataset
from gnocli.recipe.load import load_recipe
from tests.scaffold.flows import BODY, build_body, build_flow, write_flows, write_table

WALL_OUTPUTS = ("car/p", "car/wallShearStress")


@pytest.fixture(autouse=True)
def end_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())


def build_study(directory):
    """Write the table, and return the flows."""
    rows = [
        {"length": length, "alpha": alpha, "speed": speed, "drag": length * speed**2}
        for length, alpha, speed in np.random.default_rng(0).uniform(1, 2, (9, 3))
    ]
    directory.mkdir()
    write_table(directory, rows)
    return [
        build_flow({"car": build_body(row["length"])}, speed=row["speed"], point_count=3 + index % 2)
        for index, row in enumerate(rows)
    ]


def test_flow_around_a_body_gets_geometry_wall_outputs_and_forces(gno, tmp_path):
    write_flows(tmp_path / "runs", build_study(tmp_path / "runs"))
    outcome = gno("init", "runs")
    assert outcome.status == 0, outcome.err
    path = tmp_path / "recipe.yaml"
    recipe = load_recipe(path)
    assert (recipe.data.geometry, recipe.data.inputs) == (("car",), ("alpha", "speed"))
    assert recipe.data.outputs == ("U", "p", *WALL_OUTPUTS)
    assert list(recipe.quantities) == ["Fx", "Fy", "Fz"]
    force = recipe.quantities["Fy"]
    assert (force.force, (force.pressure, force.shear), force.shear_sign) == ((0, 1, 0), WALL_OUTPUTS, -1)
    assert load_dataset(recipe.data).geometry_groups == ("car",)

    path.write_text(re.sub(r"# (\w+: \{)", r"\1", path.read_text()).replace("AREA", "0.24"))
    quantities = load_recipe(path).quantities
    assert list(quantities)[3:] == ["Cd", "Cl", "LD", "drag"]
    assert quantities["Cd"].variable_names == ["alpha", "speed"]


def test_named_outputs_are_kept_and_quantities_can_be_appended(gno, tmp_path):
    write_flows(tmp_path / "runs", [build_flow({"car": BODY}, speed=speed) for speed in (1, 2)])
    outcome = gno("init", "runs", "--outputs", "U,outer/p")
    assert f"to the outputs: {', '.join(WALL_OUTPUTS)}" in outcome.err
    with (tmp_path / "recipe.yaml").open("a") as file:
        file.write("quantities:\n  peak: {max: outer/p}\n")
    data = load_recipe(tmp_path / "recipe.yaml").data
    assert (data.outputs, data.geometry) == (("U", "outer/p"), ())
    outcome = gno("init", "runs", "--outputs", "car/pp", "--out", "other.yaml")
    assert outcome.status == 2
    assert 'did you mean "car/p"' in outcome.err


def test_force_on_several_walls_is_their_sum_with_the_sign_of_the_data(gno, tmp_path):
    bodies = [{"car": build_body(length), "front wheel": (2, 3, -1, 0, 0, 1)} for length in (1, 2)]
    write_flows(tmp_path / "runs", [build_flow(each, shear=("Wall Shear", 1)) for each in bodies])
    assert gno("init", "runs").status == 0
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert recipe.data.geometry == recipe.data.inputs == ("car", "front wheel")
    assert recipe.quantities["Fx"].expression == "Fx_car + Fx_front_wheel"
    force = recipe.quantities["Fx_front_wheel"]
    assert (force.shear, force.shear_sign, force.over) == ("front wheel/Wall Shear", 1, "front wheel")


@pytest.mark.parametrize("subdivision_count", [0, 1])
def test_run_directories_get_file_patterns(gno, tmp_path, subdivision_count):
    for index, flow in enumerate(build_study(tmp_path / "runs")):
        (directory := tmp_path / f"runs/run_{index}").mkdir()
        wall = flow["car"].extract_surface(algorithm="dataset_surface")
        if subdivision_count:
            wall = wall.triangulate().subdivide(subdivision_count)
        flow["volume"].save(directory / f"volume_{index}.vtu")
        flow["volume"].slice().save(directory / "slice.vtp")
        wall.save(directory / f"car_{index}.stl")
        if index != 4:
            wall.save(directory / f"boundary_{index}.vtp")
    outcome = gno("init", "runs")
    assert "runs/run_4: listed in data.exclude" in outcome.err
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert recipe.data.files == {"volume": "volume_*.vtu", "boundary": "boundary_*.vtp"}
    assert (recipe.data.geometry, recipe.data.inputs) == (("boundary",), ("alpha", "speed"))
    assert recipe.data.outputs == ("U", "p", "boundary/p", "boundary/wallShearStress")
    assert recipe.quantities["Fx"].over == "boundary"
    assert [record.name for record in load_dataset(recipe.data).cases] == [
        f"run_{k}" for k in range(9) if k != 4
    ]


def test_several_volumes_in_a_directory_remain_cases(gno, tmp_path):
    for name in ("a/bending", "a/torsion", "b/bending", "b/torsion"):
        (path := tmp_path / f"runs/{name}.vtu").parent.mkdir(parents=True, exist_ok=True)
        build_flow({})["volume"].save(path)
    assert "4 cases" in gno("init", "runs", "--outputs", "p").err
    assert load_recipe(tmp_path / "recipe.yaml").data.files == {}


def test_inspect_lists_the_patch_fields_that_are_not_uniform(gno, tmp_path):
    flow = build_flow({"car": BODY})
    flow["car"].point_data["T"] = flow["car"].points[:, 0]
    write_flows(tmp_path, [flow])
    (report,) = json.loads(gno("inspect", "run_0.vtm", "--json").out)
    assert set(report["patch_fields"]) == {"inlet/p", "outer/p", "car/T", *WALL_OUTPUTS}
    field = report["patch_fields"]["car/T"]
    assert (field["location"], field["components"], field["min"], field["max"]) == ("points", 1, -0.5, 0.5)
    assert "car/wallShearStress" in gno("inspect", "run_0.vtm").out
