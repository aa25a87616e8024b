"""Recipes whose cases have several parts, in one file or in the files of a run directory."""

import numpy as np
import pytest
import pyvista as pv

from gnocli.data.dataset import load_dataset
from gnocli.data.graph_export import build_graph_files
from gnocli.data.loading import ReadOptions, load_case
from gnocli.data.selection import find_cases_and_table
from gnocli.errors import InputError
from gnocli.meshes.io.collections import find_member_files
from gnocli.recipe.load import dump_recipe, load_recipe
from gnocli.recipe.schema import DataSettings
from tests.meshes.io.builders import create_box, write_pvd

FILES = {"volume": "volume_*.vtu", "Body": "boundary_*.vtu"}
pytestmark = pytest.mark.filterwarnings("ignore:.*same mesh and inputs")


@pytest.fixture(autouse=True)
def read_in_process(monkeypatch):
    """A directory is otherwise read in a worker process, which takes seconds to start."""
    monkeypatch.setattr("gnocli.meshes.io.workers._needs_isolation", lambda path: False)


def create_meshes(value):
    """Return a volume, and its boundary in single precision with a field of its own."""
    volume = create_box(value)
    volume.points = volume.points.astype(float) / 3 + 0.1
    volume["u [m/s]"] = volume.points[:, 1] + value
    wall = volume.extract_surface(algorithm="dataset_surface").cast_to_unstructured_grid()
    wall.clear_data()
    wall.points = wall.points.astype(np.float32)
    wall.cell_data["tau [N/m2]"] = wall.cell_data["shear"] = np.arange(wall.n_cells) + float(value)
    return volume, wall


def load_blocks(directory, **settings):
    for index in range(3):
        if not (directory / f"run_{index}.vtm").exists():
            volume, wall = create_meshes(index)
            pv.MultiBlock({"fluid": volume, "Wall": wall}).save(directory / f"run_{index}.vtm")
    return load_dataset(DataSettings(cases=[str(directory / "*.vtm")], **settings))


def write_runs(directory, count=3):
    for index in range(count):
        (directory / f"run_{index}").mkdir()
        for name, mesh in zip(("volume", "boundary"), create_meshes(index), strict=True):
            mesh.save(directory / f"run_{index}/{name}_{index}.vtu")
    return directory / "run_0"


def load_run(directory, **options):
    return load_case(
        directory, ReadOptions(parts=(("Body", "cells"),), files=tuple(FILES.items()), **options)
    )


def test_outputs_resolve_to_stored_names_and_parts_share_their_geometry(tmp_path):
    dataset = load_blocks(tmp_path, outputs=["u [m/s]", "wall/SHEAR", "WALL/tau [N/m2]"], geometry=["w*"])
    assert [(v.name, v.part) for v in dataset.outputs] == [
        ("u [m/s]", ""),
        ("Wall/shear", "Wall"),
        ("Wall/tau [N/m2]", "Wall"),
    ]
    assert dataset.read_options.parts == (("Wall", "cells"),) and dataset.geometry_groups == ("Wall",)
    first, second, _ = (record.case.parts["Wall"] for record in dataset.cases)
    assert first.geometry is second.geometry and first.mesh.points is second.mesh.points
    assert second.mesh.cell_fields["Wall/shear"][0] == 1
    assert load_blocks(tmp_path, outputs=["u [m/s]"]).read_options.parts == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outputs": ["wal/shear"]}, 'no patch, block or group "wal" .* did you mean "Wall"'),
        ({"outputs": ["wall/sheer"]}, 'no field "wall/sheer"; did you mean "wall/shear"'),
        ({"outputs": ["v [m/s]"]}, r'no field "v \[m/s\]"; did you mean "u \[m/s\]"'),
        ({"outputs": ["shear"]}, 'write it as "Wall/shear"'),
        ({"outputs": ["p"], "inputs": ["wall/shear"]}, "can only be an output"),
        ({"outputs": ["wall/p"], "inputs": ["wall/shear"]}, "can only be an output"),
        ({"outputs": ["p"], "geometry": ["wal"]}, 'data.geometry names; did you mean "Wall"'),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load_blocks(tmp_path, **settings)


def test_a_missing_part_is_an_error_only_in_training(tmp_path):
    pv.MultiBlock({"fluid": create_meshes(1)[0]}).save(tmp_path / "run_1.vtm")
    with pytest.raises(
        InputError, match=r'(?s)run_1\.vtm: has no patch, block or group "Wall".*data\.exclude'
    ):
        load_blocks(tmp_path, outputs=["p", "wall/shear"])
    assert load_case(tmp_path / "run_1.vtm", ReadOptions(parts=(("Wall", "cells"),))).parts == {}


def test_graph_files_refuse_parts(tmp_path):
    paths = [record.path for record in load_blocks(tmp_path, outputs=["p"]).cases]
    data = DataSettings(cases=["unused"], outputs=["wall/shear"])
    with pytest.raises(InputError, match="a graph file holds one mesh"):
        list(build_graph_files(paths, tmp_path / "graphs", "auto", data, False))


def test_table_columns_are_read_as_numbers(tmp_path):
    write_runs(tmp_path)
    (tmp_path / "table.csv").write_text("case,torque,steel\nrun_0,1.5,a\nrun_1,2,b\nrun_2,3,a\n")
    data = DataSettings(cases=[str(tmp_path)], files=FILES, table=str(tmp_path / "table.csv"), outputs=["p"])
    records = load_dataset(data, column_names=["Torque"]).cases
    assert [record.columns for record in records] == [{"Torque": 1.5}, {"Torque": 2}, {"Torque": 3}]
    with pytest.raises(InputError, match='"steel" of the case "run_0" is "a", not a number'):
        load_dataset(data, column_names=["steel"])


def test_the_files_of_a_run_are_its_groups_patches_and_parts(tmp_path):
    write_runs(tmp_path)
    (tmp_path / "recipe.yaml").write_text(
        'data: {cases: "r*", files: {Body: "boundary_*.vtu", volume: "volume_*.vtu"}, geometry: body, '
        "outputs: [p, body/shear]}"
    )
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert "Body: boundary_*.vtu" in dump_recipe(recipe, tmp_path)
    dataset = load_dataset(recipe.data)
    assert [record.name for record in dataset.cases] == ["run_0", "run_1", "run_2"]
    assert dataset.geometry_groups == ("Body",) and dataset.outputs[1].name == "Body/shear"
    case = dataset.cases[2].case
    assert case.mesh.groups["Body"].tolist() == [index for index in range(27) if index != 13]
    assert case.mesh.patches["Body"].fields["shear"][0] == 2
    np.testing.assert_allclose(np.abs(case.parts["Body"].mesh.volume_directions).sum(1), 1 / 6)
    with pytest.raises(InputError, match='write "volume/p" as "p"'):
        load_dataset(recipe.data.model_copy(update={"outputs": ("volume/p",)}))


@pytest.mark.parametrize("level", [0, 2])
def test_a_surface_with_its_own_tessellation_is_only_a_part(tmp_path, level):
    run = write_runs(tmp_path, 1)
    surface = pv.Box(create_meshes(0)[0].bounds, level=level, quads=False)
    surface.save(run / "body.stl")
    files = {"volume": "volume_*.vtu", "cad": "*.stl"}
    dataset = load_dataset(DataSettings(cases=[str(run)], files=files, geometry=["cad"], outputs=["p"]))
    case = dataset.cases[0].case
    assert dataset.geometry_groups == ("cad",) and not case.mesh.groups and not case.parts
    assert len(case.mesh.parts["cad"].cells) == surface.n_cells


def test_each_pattern_must_match_one_file(tmp_path):
    run = write_runs(tmp_path, 1)
    (run / "volume_1.vtu").touch()
    with pytest.raises(
        InputError, match=r"data\.files\.volume matches 2 files \(volume_0.vtu, volume_1.vtu\)"
    ):
        load_run(run)
    (run / "volume_1.vtu").unlink()
    (run / "boundary_0.vtu").unlink()
    with pytest.raises(InputError, match=r"run_0: .* data\.files\.Body matches no file"):
        load_run(run)


def test_series_and_initial_fields_of_a_run_directory(tmp_path):
    run = tmp_path / "run"
    for index, name in enumerate(("volume", "wall")):
        (run / name).mkdir(parents=True)
        for time in range(2):
            mesh = create_meshes(time)[index]
            mesh["T"] = np.full(mesh.n_points, float(time))
            mesh.save(run / name / f"{time}.vtu")
        write_pvd(run / name, [(time, f"{time}.vtu") for time in range(2)])
    files = ("volume", "volume/*.pvd"), ("wall", "wall/*.pvd")
    options = {"files": files, "parts": (("wall", "points"),), "initial_fields": ("T",)}
    series = load_case(run, ReadOptions("all", **options)).parts["wall"].steps
    assert [step.point_fields["wall/T"][0] for step in series] == [0, 1]
    case = load_case(run, ReadOptions(**options))
    assert (case.mesh.point_fields["T"][0], case.parts["wall"].mesh.point_fields["wall/T"][0]) == (0, 1)
    assert str(run / "wall/1.vtu") in find_member_files([run], files)
    write_pvd(run / "wall", [(0, "0.vtu"), (2, "1.vtu")])
    with pytest.raises(InputError, match="its time steps differ"):
        load_case(run, ReadOptions("all", **options))


def test_a_model_with_files_accepts_run_directories_and_single_files(tmp_path):
    run = write_runs(tmp_path, 2)
    patterns = [str(tmp_path), str(run / "volume_0.vtu")]
    paths, _ = find_cases_and_table(patterns, None, ReadOptions(files=tuple(FILES.items())))
    assert paths == [run, tmp_path / "run_1", run / "volume_0.vtu"]
    assert [list(load_run(path).parts) for path in paths] == [["Body"], ["Body"], []]
