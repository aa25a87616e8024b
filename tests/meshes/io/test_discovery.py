import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import GnoWarning, InputError
from gnocli.meshes.io.discovery import find_cases, get_case_names
from gnocli.runtime.ledger import OutputDirectory

TEXTS = {
    "cases.csv": "case,x,y\na,1,2",
    "cloud.csv": "a title\nX (m);Y (m);p\n0;0;1",
    "history.csv": "iteration,residual\n1,2",
    "run.pvd": '<VTKFile><DataSet timestep="0" file="s0.pvtu"/></VTKFile>',
    "copy.pvd": '<VTKFile><DataSet timestep="0" file="s0.pvtu"/></VTKFile>',
    "a.vtm": '<VTKFile><DataSet file="a/internal.vtu"/><DataSet file="a/boundary/wall.vtp"/></VTKFile>',
    "boundary.vtm": '<VTKFile><DataSet file="boundary/wall.vtp"/></VTKFile>',
    "s0.pvtu": '<VTKFile><Piece Source="s0_0.vtu"/></VTKFile>',
}


def write_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(TEXTS.get(Path(name).name, "text"))


@pytest.mark.parametrize(
    ("files", "pattern", "expected"),
    [
        ("d/c10.vtu d/c2.VTU d/._c2.vtu d/cases.csv d/recipe.yaml", "d", "d/c2.VTU d/c10.vtu"),
        ("d/r10/flow.vtu d/r2/flow.vtu d/r2/mesh.su2 d/r2/history.csv", "d", "d/r2/flow.vtu d/r10/flow.vtu"),
        ("d/mesh.su2 d/r1/flow.vtu d/cases.csv", "d", "d/r1/flow.vtu"),
        ("d/a.stl d/b.stl d/predictions/a.vtu", "d", "d/a.stl d/b.stl"),
        ("d/a.frd d/a.inp d/a.dat d/b.msh", "d", "d/a.frd d/b.msh"),
        ("d/a.cas.h5 d/a.dat.h5 d/b.xdmf d/b.h5 d/c.gnograph", "d/*", "d/a.cas.h5 d/b.xdmf d/c.gnograph"),
        ("d/run.pvd d/s0.pvtu d/s0_0.vtu d/other.vtu", "d", "d/other.vtu d/run.pvd"),
        ("d/cloud.csv d/cases.csv d/history.csv d/notes.dat", "d", "d/cloud.csv"),
        ("d/r1/constant/polyMesh/points d/r1/VTK/a.vtk d/r1/case.foam", "d", "d/r1"),
        ("d/r1/a.vtu d/run/model.gno d/run/metrics.json d/run/predictions/a.vtu", "d", "d/r1/a.vtu"),
        (
            "d/a.vtu d/b2/b.vtu d/b2/c.vtu d/b2/more/e.vtu",
            "d",
            "d/a.vtu d/b2/b.vtu d/b2/c.vtu d/b2/more/e.vtu",
        ),
        ("d/a.frd d/b.frd d/converted/a.vtu d/meshes/c.msh", "d", "d/a.frd d/b.frd"),
        ("d/x/a.frd d/x/a.inp d/x/b.frd d/x/c.inp", "d", "d/x/a.frd d/x/b.frd d/x/c.inp"),
        ("d/a.vtu d/model.gno", "d", "d/a.vtu"),
        ("d[1]/a[2].vtu d1/a2.vtu", "d[1]/a[2].vtu", "d[1]/a[2].vtu"),
        ("d[1]/a.vtu d1/b.vtu", "d[1]/*.vtu", "d[1]/a.vtu"),
        ("d/x/y/a.vtu d/b.vtu", "d/**/*.vtu", "d/b.vtu d/x/y/a.vtu"),
    ],
)
def test_find_cases_selects_the_expected_files(tmp_path, files, pattern, expected):
    write_files(tmp_path, files)
    assert find_cases([tmp_path / pattern] * 2) == [tmp_path / name for name in expected.split()]


@pytest.mark.parametrize(
    ("skipped", "reason"),
    [
        ("test/c.vtu", "held-out"),
        ("walls/c.vtp", "its format"),
        ("run/slices/c.vtu", "below the result of a run"),
        ("1/2/3/4/c.vtu", "4 levels"),
    ],
)
def test_skipped_subdirectory_is_named(tmp_path, skipped, reason):
    paths = [tmp_path / name for name in ("a.vtu", "run/b.vtu", skipped)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    with pytest.warns(GnoWarning, match=f"{Path(skipped).parent.name}: left out, because .*{reason}"):
        assert find_cases([tmp_path]) == paths[:2]


def test_a_pattern_without_cases_is_an_error(tmp_path):
    (tmp_path / "job.odb").touch()
    with pytest.raises(InputError, match=r"\*.vtu: no such file"):
        find_cases([tmp_path / "*.vtu"])
    with pytest.raises(InputError, match="holds no mesh.*job.odb, convert"):
        find_cases([tmp_path])


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("a/re0.5.vtu b/room.cas.h5 c/flow.vtu.series d/g.gnograph", "re0.5 room flow g"),
        ("run_1/flow.vtu run_2/flow.vtu", "run_1 run_2"),
        ("run_1/VTK/flow.vtu run_2/VTK/flow.vtu", "run_1 run_2"),
        ("train/1/flow.vtu test/1/flow.vtu test/2/flow.vtu", "train_1 test_1 test_2"),
        ("r1/a.vtu r1/b.vtu r2/a.vtu", "r1_a r1_b r2_a"),
        ("d/a.vtu d/a.vtk", "a.vtu a.vtk"),
    ],
)
def test_case_names_use_the_distinguishing_path_parts(paths, expected):
    assert get_case_names(paths.split()) == expected.split()


@given(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join), min_size=1))
def test_names_are_distinct_and_do_not_depend_on_order(stems):
    paths = [f"{stem}.vtu" for stem in sorted(stems)]
    names = get_case_names(paths)
    assert len(set(names)) == len(paths) and get_case_names(paths[::-1]) == names[::-1]


@pytest.mark.parametrize("pattern", [".", "run", "run/*"])
def test_prediction_prefers_a_deck_that_is_newer_than_its_result(tmp_path, pattern):
    for name, mtime in {"a.frd": 100, "a.inp": 103, "b.frd": 100, "b.inp": 102}.items():
        write_files(tmp_path, f"run/{name}")
        os.utime(tmp_path / "run" / name, (mtime, mtime))
    results = [tmp_path / "run/a.frd", tmp_path / "run/b.frd"]
    with pytest.warns(GnoWarning, match="a.inp instead of a.frd, because"):
        assert find_cases([tmp_path / pattern], for_prediction=True) == [tmp_path / "run/a.inp", results[1]]
    assert find_cases([tmp_path / pattern]) == find_cases(results, for_prediction=True) == results


@pytest.mark.parametrize("pattern", [".", "*"])
@pytest.mark.parametrize(
    ("files", "predictions", "expected"),
    [
        ("a.inp b.stl", "a.vtu c.vtu", "a.inp b.stl"),
        ("a.inp", "a.pvd a/step_0.vtu a/step_1.vtu", "a.inp"),
        ("a.vtu", "b.gnograph", "a.vtu b.gnograph"),
        ("cases.csv", "a.vtu", "a.vtu"),
    ],
)
def test_prediction_skips_earlier_predictions_beside_other_cases(
    tmp_path, pattern, files, predictions, expected
):
    write_files(tmp_path, f"{files} {predictions}")
    OutputDirectory(tmp_path).append_records((name, "checksum", "source") for name in predictions.split())
    paths = find_cases([tmp_path / pattern], for_prediction=True)
    assert paths == [tmp_path / name for name in expected.split()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prefix", ["", "run/VTK/"])
def test_collection_whose_members_another_lists_is_not_a_case(tmp_path, prefix):
    directory = tmp_path / prefix
    write_files(directory, "a.vtm a/internal.vtu a/boundary.vtm a/boundary/wall.vtp")
    paths = [directory / "a.vtm", directory / "a/boundary.vtm"]
    assert find_cases([tmp_path]) == paths[:1]
    assert find_cases(paths) == paths


def test_first_of_two_equal_collections_is_the_case(tmp_path):
    write_files(tmp_path, "copy.pvd run.pvd s0.pvtu s0_0.vtu")
    assert find_cases([tmp_path]) == [tmp_path / "copy.pvd"]
