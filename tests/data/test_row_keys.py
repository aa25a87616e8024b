"""Tables with other key columns than `case`, and tables of several files."""

from pathlib import Path

import pytest

from gnocli.data.table import read_table
from gnocli.errors import InputError


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def get_value(patterns, path, column="u"):
    return read_table(patterns).get_case_values(Path(path).stem, Path(path), [column])[column]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("Run, u\n1, 5\n11, 6\n", "run_1/boundary_1.vtp"),
        ("Run,u\n1,5\n500,6\n", "run_001/VTK/flow_500.vtm"),
        ("run_id,u\n3,5\n1,6\n", "sim_1/run_3.vtu"),
        ("Experiment,u\nDrivAer_F_0001,5\nDrivAer_F_0002,6\n", "DrivAer_F_0001.vtk"),
        ("Name,u\nDP 0,5\nDP 1,6\n", "dp0/result.vtu"),
        ("id,name,u\n1,run_2,5\n2,run_1,6\n", "run_2.vtu"),
        ("design,name,u\nA,a,5\nA,b,6\nA,c,7\n", "a.vtu"),
        ("Geometry,u\nwing_a,5\nwing_b,6\n", "wing_a.vtu"),
        ("case,run,u\n7.0,1,5\n1,7,6\n", "naca0012_run7.vtu"),
    ],
)
def test_key_selects_the_row_of_the_case(text, path):
    write_files({"table.csv": text})
    assert get_value("table.csv", path) == 5


@pytest.mark.parametrize(
    ("text", "path", "message"),
    [
        ("Run,u\n1,5\n01,6\n2,7\n", "run_1.vtu", "lines 2 and 3 both name"),
        ("id,u\n2,5\n7,6\n", "case_2/wing_7.vtu", "both name"),
        ("Run,Design,u\n1,2,5\n2,1,6\n", "a_1.vtu", "both name"),
        ("id,u\n500,5\n1,6\n", "run_3/flow_500.vtu", "no row"),
        ("Run,u\n0,5\n8,6\n", "mach_0.8.vtu", "no row"),
        ("index,u\n0,5\n1,6\n", "run_1.vtu", 'no column "case"'),
    ],
)
def test_ambiguous_key_is_an_error(text, path, message):
    write_files({"table.csv": text})
    with pytest.raises(InputError, match=message):
        get_value("table.csv", path)


@pytest.mark.parametrize("template", ["{}/cases.csv", "params_{}.csv"])
def test_each_split_uses_only_its_own_table(template):
    write_files({"train/run_1.vtu": "", "test/run_1.vtu": ""})
    write_files({template.format("train"): "run,u\n1,5\n2,6\n", template.format("test"): "run,u\n1,7\n"})
    pattern = template.format("*")
    assert [get_value(pattern, f"{split}/run_1.vtu") for split in ("train", "test")] == [5, 7]
    with pytest.raises(InputError, match="no row"):
        get_value(pattern, "test/run_2.vtu")


def test_one_row_files_belong_to_their_run_and_join_other_tables():
    write_files({f"run_{k}/geo_{k}.csv": f"u\n{k}.5\n" for k in (1, 2)} | {"all.csv": "run,cd\n2,8\n1,9\n"})
    write_files({f"flat/params_{k}.csv": f"u,v\n{k},0\n" for k in (1, 2)})
    patterns = ["run_*/geo_*.csv", "all.csv"]
    assert [get_value(patterns, "run_2/volume_2.vtu", column) for column in ("u", "cd")] == [2.5, 8]
    assert get_value("flat/*.csv", "flat/case_2.vtu") == 2
    with pytest.raises(InputError, match="no row"):
        get_value(patterns, "other/run_2/volume_2.vtu")


def test_two_files_with_one_column_of_a_case_are_an_error():
    write_files({"a.csv": "run,u\n1,5\n", "b.csv": "run,u\n1,6\n"})
    with pytest.raises(InputError, match="a.csv, line 2 and b.csv, line 2 both name"):
        get_value("*.csv", "run_1.vtu")
