import csv
import json
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

from gnocli import train
from tests.shape_studies import (
    DRAG,
    build_box_surface,
    build_cylinder_surface,
    build_flow_case,
    write_flow_study,
    write_solid_study,
)
from tests.studies import QUICK, build_square, write_study


def read_summary(directory="predictions"):
    with Path(directory, "summary.csv").open(encoding="utf-8-sig") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def test_a_directory_of_surfaces_in_every_format(gno, flow_run):
    Path("cad").mkdir()
    for suffix in "stl", "obj", "ply", "vtp":
        build_cylinder_surface(0.45).save(f"cad/{suffix}_body.{suffix}")
    build_cylinder_surface(0.45).scale(1000).save("cad/large.stl")
    outcome = gno("predict", flow_run, "cad/*", "--set", "speed=1.5")
    assert outcome.status == 2 and "divide its coordinates by 1000" in outcome.err
    assert outcome.err.count("mean_p has no value") <= 1
    rows = read_summary()
    assert len(rows) == 4 and all(row["familiar"] == "true" for row in rows.values())
    drags = [float(row["Cd"]) for row in rows.values()]
    assert drags == pytest.approx([np.pi * 0.45 / 2] * 4, rel=0.02)
    result = pv.read("predictions/stl_body.vtu")
    assert result.n_cells == 128 and result.field_data["Cd"] == float(rows["stl_body"]["Cd"])


def test_surfaces_are_read_without_a_worker_or_a_mesh_geometry(gno, flow_run, monkeypatch):
    monkeypatch.setattr("gnocli.data.loading.compute_geometry", None)
    monkeypatch.setattr("gnocli.meshes.io.workers._Worker", None)
    build_cylinder_surface(0.45).save("body.stl")
    Path("empty.stl").touch()
    outcome = gno("predict", flow_run, "empty.stl", "body.stl", "--set", "speed=1.5")
    assert "empty.stl: the file is empty" in outcome.err and list(read_summary()) == ["body"]


def test_a_design_study_with_further_quantities(gno, flow_run):
    build_cylinder_surface(0.45).save("body.stl")
    Path("speeds.csv").write_text("case,speed\nslow,1.2\nfast,1.8\n")
    Path("more.yaml").write_text("F: {force: [1, 0, 0], pressure: wall/p, over: wall}\nwhole: {max: p}")
    outcome = gno(
        "predict",
        flow_run,
        "body.stl",
        "--table",
        "speeds.csv",
        "--quantities",
        "more.yaml",
        "--summary-only",
    )
    assert outcome.status == 0 and outcome.err.count("whole has no value") == 1
    rows = read_summary()
    assert float(rows["fast"]["F"]) / float(rows["slow"]["F"]) == pytest.approx(2.25, rel=0.1)
    assert rows["fast"]["whole"] == "" and not list(Path("predictions").glob("*.vtu"))
    Path("more.yaml").write_text("novelty: {max: p}")
    assert (
        "more.yaml: quantities.novelty"
        in gno("predict", flow_run, "body.stl", "--quantities", "more.yaml").err
    )


def test_queries_never_replace_each_other_or_their_input(gno, flow_run):
    build_cylinder_surface(0.45).save("body.stl")
    Path("probes.csv").write_text("x,y,p\n-2,0,99\n0,0,99\n")
    command = "predict", flow_run, "body.stl", "--set", "speed=1.5"
    assert gno(*command, "--at", "probes.csv").status == gno(*command, "--at", "probes.csv").status == 0
    for options in (), ("--slice", "z=0"):
        assert "at ../probes.csv, and would be overwritten" in gno(*command, *options).err
    result = pv.read("predictions/body.vtu")
    assert result["gno_in_domain"].tolist() == [1, 0] and abs(result["p"][0]) < 2
    assert "is an input" in gno(*command, "--at", "predictions/body.vtu").err
    assert "1 of its 2 points are outside the domain" in gno(*command, "--at", "probes.csv").err
    outcome = gno(*command, "--slice", "z=0", "--out", "slice")
    assert outcome.status == 0 and "outside the domain" not in outcome.err
    assert np.isfinite(pv.read("slice/body.vtu")["U"]).all()


def test_earlier_results_of_a_refused_case_are_named(gno, flow_run):
    for name in "body", "other":
        build_cylinder_surface(0.45).save(f"{name}.stl")
    Path("speeds.csv").write_text("case,speed\nslow,1.2\nfast,1.8\n")
    commands = {
        "body": ("predict", flow_run, "body.stl", "other.stl", "--set", "speed=1.5"),
        "slow": ("predict", flow_run, "body.stl", "--table", "speeds.csv"),
    }
    assert all("earlier call" not in gno(*command).err for command in commands.values())
    build_cylinder_surface(0.45).scale(1000).save("body.stl")
    for name, command in commands.items():
        outcome = gno(*command)
        assert outcome.status == 2 and "from an earlier call" in outcome.err
        assert f'{name}.vtu, the row "{name}" of summary.csv' in outcome.err
        assert "other.vtu, the row" not in outcome.err


def test_run_directories(gno, tmp_path):
    recipe = write_flow_study(tmp_path, 6, {"Cd": DRAG}, files={"fluid": "fluid.vtu", "wall": "wall.vtu"})
    for path in Path("train").glob("*.vtm"):
        Path("runs", path.stem).mkdir(parents=True)
        for name in "fluid", "wall":
            pv.read(path)[name].save(f"runs/{path.stem}/{name}.vtu")
    train(recipe, [*QUICK, "data.cases=runs/*"], out="run")
    assert gno("predict", "run", "runs/*", "--table", "cases.csv").status == 0
    assert pv.read("predictions/case_0.vtm")["wall"].n_cells == build_flow_case(0.4)["wall"].n_cells
    Path("more.yaml").write_text("peak: {max: wall/p}")
    outcome = gno("evaluate", "run", "runs/*", "--table", "cases.csv", "--quantities", "more.yaml", "--json")
    assert set(json.loads(outcome.out)["training_quantities"]) == {"Cd", "peak"}
    build_cylinder_surface(0.45).save("body.stl")
    assert gno("predict", "run", "body.stl", "--set", "speed=1.5").status == 0


def test_a_series_on_a_plane_region(gno, tmp_path):
    for seed in range(4):
        mesh = pv.from_meshio(build_square(seed=seed))
        Path("train", str(seed)).mkdir(parents=True)
        entries = ""
        for time in range(3):
            mesh["p"] = time + mesh.points[:, 0]
            mesh.save(f"train/{seed}/{time}.vtu")
            entries += f'<DataSet timestep="{time}" file="{seed}/{time}.vtu"/>'
        Path(f"train/case_{seed}.pvd").write_text(
            f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>'
        )
    recipe = write_study(tmp_path, cases=0, tests=0, time="all")
    train(recipe, [*QUICK, "data.cases=train/*.pvd", "model.senders=surface"], out="run")
    pv.Plane(center=(0.5, 0.5, 0), i_resolution=1, j_resolution=1).triangulate().save("plate.stl")
    assert gno("predict", "run", "plate.stl", "--times", "0.5,2").status == 0
    reader = pv.get_reader("predictions/plate.pvd")
    assert reader.time_values == [0.5, 2]
    [first] = reader.read()
    assert first.area == pytest.approx(1) and first.n_cells > 1000 and np.isfinite(first["p"]).all()
    assert first["p"].mean() == pytest.approx(1, abs=0.5)


@pytest.fixture(scope="module")
def wall_recipe(tmp_path_factory):
    """The geometry is the whole boundary, so a mesh without the part `wall` still has a surface."""
    return write_flow_study(tmp_path_factory.mktemp("wall"), 3, {"peak": {"max": "wall/p"}}, geometry=[])


def test_evaluation_refuses_a_surface_and_the_prediction_on_a_wall(gno, wall_recipe):
    train(wall_recipe, [*QUICK, "data.geometry=[wall]", "data.outputs=[wall/p]"], out="run")
    table = wall_recipe.with_name("cases.csv")
    assert gno("predict", "run", wall_recipe.parent / "train/case_0.vtm", "--table", table).status == 0
    build_cylinder_surface(0.45).save("case_0.stl")
    for path in "predictions/case_0.vtu", "case_0.stl":
        outcome = gno("evaluate", "run", path, "--table", table)
        assert outcome.status == 2 and f"{path}: is only a surface" in outcome.err


def test_evaluation_of_a_mesh_model_refuses_a_cad_file(gno, tmp_path):
    train(write_solid_study(tmp_path, 4), [*QUICK, "model.senders=mesh"], out="run")
    build_box_surface(2.5).save("case_0.stl")
    outcome = gno("evaluate", "run", "case_0.stl", "--table", "cases.csv")
    assert outcome.status == 2 and "holds no solution" in outcome.err and "2D mesh" not in outcome.err


def test_a_mesh_without_the_geometry_group_is_refused(gno, flow_run):
    build_flow_case(0.45)["fluid"].save("fluid.vtu")
    outcome = gno("predict", flow_run, "fluid.vtu", "--set", "speed=1.5")
    assert outcome.status == 2 and 'fluid.vtu: has no group "wall", which data.geometry names' in outcome.err


def test_a_missing_part_is_named(gno, wall_recipe):
    build_flow_case(0.45)["fluid"].save("fluid.vtu")
    build_flow_case(0.5).save("whole.vtm")
    Path("speeds.csv").write_text("case,speed\nfluid,1\nwhole,1\n")
    message = "fluid.vtu: has no patch, block or group for the outputs wall/p"
    train(wall_recipe, QUICK, out="run")
    outcome = gno("predict", "run", "fluid.vtu", "--set", "speed=1")
    assert outcome.status == 0 and message in outcome.err
    assert read_summary()["fluid"]["peak"] == "" and "U" in pv.read("predictions/fluid.vtu").cell_data
    outcome = gno("evaluate", "run", "fluid.vtu", "whole.vtm", "--table", "speeds.csv", "--json")
    assert message in outcome.err and set(json.loads(outcome.out)["test"]) == {"U", "p", "wall/p"}
    train(wall_recipe, [*QUICK, "data.outputs=[wall/p]"], out="wall_run")
    outcome = gno("predict", "wall_run", "fluid.vtu", "--set", "speed=1", "--out", "wall")
    assert outcome.status == 2 and f"{message}; name its parts" in outcome.err


def test_a_body_outside_the_geometry_groups_is_named(gno, flow_run):
    wall = build_cylinder_surface(0.45)
    far_field = build_cylinder_surface(1).scale((6, 6, 1))
    pv.MultiBlock({"wall": wall, "far": far_field, "flap": wall.translate((2.5, 0, 0))}).save("body.vtm")
    outcome = gno("predict", flow_run, "body.vtm", "--set", "speed=1.5")
    assert outcome.status == 0 and "the model ignores flap, since its geometry is only wall" in outcome.err
