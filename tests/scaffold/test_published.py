"""`gno init` on the layouts of published data sets. Each recipe is checked by loading its cases."""

import json

import numpy as np
import pytest
import pyvista as pv

from gnocli import Surrogate
from gnocli.data.dataset import load_dataset
from gnocli.recipe.load import load_recipe
from tests.cli.test_init import write_cases
from tests.meshes.io.formats.test_cgns import add_condition, add_node, add_solution, add_zone, create_file
from tests.scaffold.flows import build_body, build_flow

pytestmark = pytest.mark.filterwarnings("ignore::gnocli.errors.GnoWarning")


def initialise_dataset(gno, *arguments):
    outcome = gno("init", *arguments)
    assert outcome.status == 0, outcome.err
    data = load_recipe("recipe.yaml").data
    return data, load_dataset(data)


def get_parameters(records, name):
    return [record.parameters[name] for record in records]


def write_car_runs(root, has_root_tables):
    for number in range(1, 5):
        run = root / f"run_{number}"
        (run / "slices").mkdir(parents=True)
        flow = build_flow({"car": build_body(1 + number / 10)}, speed=1 + number / 10)
        body = flow["car"].extract_surface(algorithm="dataset_surface")
        flow["volume"].save(run / f"volume_{number}.vtu")
        for name in f"boundary_{number}.vtp", "slices/xNormal_p01.vtp", "slices/yNormal_p02.vtp":
            body.save(run / name)
        (root / "stl").mkdir(exist_ok=True)
        for directory in run, root / "stl":
            body.triangulate().save(directory / f"ahmed_{number}.stl")
        (run / f"geo_parameters_{number}.csv").write_text(
            f"body-length,Hood_Angle\n{number}.5,{number * 7 % 5}\n"
        )
        (run / f"geo_ref_{number}.csv").write_text(f"lRef,aRef\n{number},{number}\n")
        for name in "force_mom", "force_mom_varref":
            (run / f"{name}_{number}.csv").write_text(f"Cd, Cl, Cs\n{number}, 1, {number}\n")
    if has_root_tables:
        rows = "".join(f"{number}, {number}.5, {number * 7 % 5}\n" for number in range(1, 9))
        (root / "geo_parameters_all.csv").write_text(f"Run, body-length, Hood_Angle\n{rows}")
        for name in "force_mom_all.csv", "force_mom_varref_all.csv":
            (root / name).write_text(f"run, cs, cd\n{rows}")


@pytest.mark.parametrize(
    ("argument", "has_root_tables", "file_names"),
    [("cars", True, ["volume", "boundary"]), ("cars/*/boundary_*.vtp", False, [])],
)
def test_runs_with_a_volume_a_surface_and_tables(gno, tmp_path, argument, has_root_tables, file_names):
    write_car_runs(tmp_path / "cars", has_root_tables)
    data, dataset = initialise_dataset(gno, argument, "--outputs", "p")
    assert (list(data.files), data.inputs[:2]) == (file_names, ("body-length", "Hood_Angle"))
    assert set(data.inputs[2:]) <= {"boundary"}
    assert get_parameters(dataset.cases, "body-length") == [1.5, 2.5, 3.5, 4.5]


def test_a_table_of_forces_gives_no_input(gno, tmp_path):
    write_car_runs(tmp_path / "cars", has_root_tables=True)
    for path in (tmp_path / "cars").rglob("geo_*.csv"):
        path.unlink()
    assert initialise_dataset(gno, "cars/*/volume_*.vtu", "--outputs", "p")[0].inputs == ()


def test_airfrans_names_give_the_operating_point_and_the_manifest_the_split(gno, tmp_path):
    names = [
        "31.2_-4.1_2.1_3.5_11.0",
        "40.0_6.25_0.9_4.0_0.0_9.5",
        "55.5_1.0_2.2_3.1_8.0",
        "35.0_2.0_1.0_5.0_7.0",
    ]
    names = [f"airFoil2D_SST_{name}" for name in names]
    for index, name in enumerate(names):
        (run := tmp_path / "Dataset" / name).mkdir(parents=True)
        flow = build_flow({"wing": build_body(1 + index / 10)}, speed=1 + index / 10)
        flow["volume"].slice("z").cast_to_unstructured_grid().save(run / f"{name}_internal.vtu")
        for block, suffix in ("wing", "aerofoil"), ("outer", "freestream"):
            flow[block].slice("z").save(run / f"{name}_{suffix}.vtp")
    (tmp_path / "Dataset/manifest.json").write_text(
        json.dumps({"full_train": names[:3], "full_test": names[3:]})
    )
    data, dataset = initialise_dataset(gno, "Dataset", "--outputs", "U,aerofoil/p")
    assert data.files == {"volume": "*_internal.vtu", "aerofoil": "*_aerofoil.vtp"}
    assert get_parameters(dataset.cases, "angle_of_attack") == [-4.1, 6.25, 1]
    assert get_parameters(dataset.test, "inlet_velocity") == [35]


def write_plaid_sample(directory, load, has_global_base, is_solved=True):
    (directory / "meshes").mkdir(parents=True)
    with create_file(directory / "meshes/mesh_000000000.cgns") as file:
        if has_global_base:
            base = add_node(file, "Global", "CGNSBase_t", [1, 1])
            for name in "p1", "width":
                add_node(base, name, "DataArray_t", [float(load)])
        else:
            (directory / "scalars.csv").write_text(f"p1,width\n{load:.18e},{load:.18e}\n")
        zone = add_zone(file, is_structured=False)
        add_condition(zone, "Null", "Vertex", "PointList", [[1], [4], [7], [10]])
        if is_solved:
            add_solution(zone, "VertexFields", "Vertex", q=np.arange(12) * load)


@pytest.mark.parametrize("is_current", [True, False])
def test_plaid_scalars_are_inputs_as_its_problem_definition_declares(gno, tmp_path, is_current):
    for index in range(4):
        split = "dataset/samples" if not is_current else "data/train" if index < 3 else "data/test"
        directory = tmp_path / f"plaid/{split}/sample_{index % (3 if is_current else 4):09d}"
        write_plaid_sample(directory, index + 2, is_current, is_solved=is_current or index < 3)
    (definitions := tmp_path / f"plaid/problem_definition{'s' * is_current}").mkdir()
    (definitions / "a.yaml").write_text(
        "input_features: [Global/p1]\noutput_features: [Global/width]\n"
        if is_current
        else "input_scalars: [p1]\noutput_scalars: [width]\n"
    )
    (definitions / "split.csv").write_text("train_2,0,1\ntrain_3,0,1,2\ntest,3\n")
    data, dataset = initialise_dataset(gno, "plaid", "--outputs", "q")
    assert data.inputs == ("p1", "wall")
    assert get_parameters(dataset.cases, "p1") == [2, 3, 4]
    assert get_parameters(dataset.test, "p1") == [5] * is_current


def test_a_model_reads_new_array_files_as_its_recipe_did(gno, tmp_path):
    grid = pv.Plane(i_resolution=4, j_resolution=4)
    arrays = {"X": grid.points[:, :2], "F": grid.regular_faces}
    loads = np.linspace(1, 2, 8)
    np.savez("set.npz", **arrays, load=loads, u=np.outer(loads, grid.points[:, 0] + 2))
    np.savez("new.npz", **arrays, load=1.25)
    data = "{cases: set.npz, arrays: {points: X, cells: F}, inputs: [load], outputs: [u]}"
    (tmp_path / "recipe.yaml").write_text(f"data: {data}\nmodel: {{kind: pod}}\ntraining: {{report: false}}")
    assert gno("train", "recipe.yaml", "--out", "run").status == 0
    assert gno("predict", "run", "new.npz").status == 0
    for prediction in pv.read("predictions/new.vtu"), Surrogate.load("run").predict("new.npz"):
        np.testing.assert_allclose(prediction["u"], 1.25 * (grid.points[:, 0] + 2), rtol=1e-3)


@pytest.mark.parametrize("template", ["{}/cases.csv", "{}.csv"])
def test_each_split_has_a_table_with_the_same_keys(gno, tmp_path, template):
    for split, offset in ("train", 0), ("test", 5):
        names = [f"study/{split}/run_{number}.vtu" for number in (1, 2, 3)]
        write_cases(tmp_path, names, pressure=lambda x, index, offset=offset: x * x + index + offset)
        rows = "".join(f"{number},{number + offset}\n" for number in (3, 2, 1))
        (tmp_path / "study" / template.format(split)).write_text(f"Run,length\n{rows}")
    _, dataset = initialise_dataset(gno, "study", "--outputs", "pressure")
    assert get_parameters(dataset.cases + dataset.test, "length") == [1, 2, 3, 6, 7, 8]
