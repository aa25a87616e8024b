"""Commands overwrite only unmodified files that gno wrote from the same source."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.runtime.ledger import LEDGER_FILE, OutputDirectory
from tests.loads import compute_solution, read_summary, write_load_study, write_mesh, write_series


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


def test_same_source_replaces_its_prediction_and_row(gno, load_run):
    write_mesh("part.vtu")
    for load in (2, 3):
        assert gno("predict", load_run, "part.vtu", "--set", f"load={load}").status == 0
    assert [row["load"] for row in read_summary()] == ["3.0"]


@pytest.mark.parametrize("options", [[], ["--summary-only"]])
def test_other_source_with_the_same_name_is_refused(gno, load_run, options):
    write_mesh("run_3/result.vtu")
    write_mesh("run_4/result.vtu")
    assert gno("predict", load_run, "run_3/result.vtu", "--set", "load=3", *options).status == 0
    before = read_tree("predictions")
    outcome = gno("predict", load_run, "run_4/result.vtu", "--set", "load=4", *options)
    assert outcome.status == 2 and "run_3/result.vtu" in outcome.err
    assert read_tree("predictions") == before


@pytest.mark.parametrize("name", ["part.vtu", "summary.csv"])
def test_modified_output_is_not_overwritten(gno, load_run, name):
    write_mesh("part.vtu")
    gno("predict", load_run, "part.vtu", "--set", "load=2")
    with Path("predictions", name).open("a") as file:
        file.write("\n")
    before = read_tree("predictions")
    outcome = gno("predict", load_run, "part.vtu", "--set", "load=3")
    assert outcome.status == 2 and f"{name}: has changed since" in outcome.err
    assert read_tree("predictions") == before


def test_later_call_preserves_earlier_rows(gno, load_run):
    write_mesh("part.vtu")
    Path("designs.csv").write_text("case,load\n=A1,-1.5\nWärme,2\n", "utf-8")
    gno("predict", load_run, "part.vtu", "--table", "designs.csv", "--summary-only")
    earlier = read_summary()
    gno("predict", load_run, "part.vtu", "--set", "load=3")
    assert read_summary()[1:] == earlier and read_summary()[0]["case"] == "part"
    assert [(row["case"], row["load"]) for row in earlier] == [("'=A1", "-1.5"), ("Wärme", "2.0")]
    assert Path("predictions/summary.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # for Excel


def test_summary_only_warns_of_stale_field_files(gno, load_run):
    write_mesh("part.vtu")
    command = "predict", load_run, "part.vtu", "--table", "designs.csv"
    Path("designs.csv").write_text("case,load\na/b,2\ndeleted,2\nunlisted,2\n")
    assert gno(*command).status == 0
    Path("predictions/deleted.vtu").unlink()
    before = Path("predictions/a_b.vtu").read_bytes()
    Path("designs.csv").write_text("case,load\nnew,3\ndeleted,3\na/b,3\n")
    for _ in range(2):  # the file stays stale when the row no longer changes
        outcome = gno(*command, "--summary-only")
        assert outcome.status == 0
        assert "warning: predictions: --summary-only did not update a_b.vtu, which" in outcome.err
    assert Path("predictions/a_b.vtu").read_bytes() == before
    assert "did not update" not in gno(*command).err


def test_summary_only_does_not_warn_of_inputs_or_failed_cases(gno, load_run):
    write_mesh("a.vtu")
    write_mesh("b.vtu")
    command = "predict", load_run, "a.vtu", "b.vtu", "--set", "load=2"
    outcome = gno(*command, "--summary-only", "--out", ".")
    assert outcome.status == 0 and "did not update" not in outcome.err
    assert gno(*command).status == 0
    Path("a.vtu").write_text("not a mesh")
    outcome = gno(*command, "--summary-only")
    assert outcome.status == 2 and "did not update b.vtu, which" in outcome.err


def test_outputs_are_replaceable_after_moving_the_project(gno, load_run):
    write_mesh("a/part.vtu")
    gno("predict", load_run, "a/part.vtu", "--set", "load=2", "--out", "a/out")
    shutil.move("a", "b")
    assert gno("predict", load_run, "b/part.vtu", "--set", "load=3", "--out", "b/out").status == 0


def test_replacing_a_series_removes_obsolete_steps(gno):
    write_load_study(
        case_count=5,
        write_case=lambda path, load: write_series(
            f"{path}.pvd", {time: {"T": time * compute_solution(load)} for time in (1, 2, 3)}
        ),
    )
    assert gno("train", "recipe.yaml", "data.time=all", "--out", "run").status == 0
    arguments = "predict", "run", "test/test_0.pvd", "--table", "cases.csv", "--out", "run/predictions"
    assert gno(*arguments, "--times", "1,5; 2").status == 0
    assert sorted(path.name for path in Path("run/predictions/test_0").iterdir()) == [
        "test_0_0000.vtu",
        "test_0_0001.vtu",
    ]
    assert "did not update test_0.pvd" in gno(*arguments, "--summary-only").err
    write_mesh("run/predictions/test_0/test_0_0001.vtu")
    assert "has changed since" in gno(*arguments, "--times", "2").err


def test_graph_files_and_reports_from_another_source_are_refused(gno, load_run):
    write_mesh("a/part.vtu")
    write_mesh("b/part.vtu")
    assert [gno("build-graph", path, "--view").status for path in ("a", "a", "b")] == [0, 0, 2]
    arguments = "--table", load_run.parent / "cases.csv", "--report"
    paths = [load_run.parent / f"test/test_{index}.vtu" for index in (0, 1)]
    assert [gno("evaluate", load_run, path, *arguments).status for path in paths] == [0, 2]


def test_resume_preserves_a_replaced_model_and_an_edited_recipe(gno):
    write_load_study(case_count=5)
    command = "train", "recipe.yaml", "model.kind=auto", "training.steps=2", "--out", "run", "--resume"
    assert gno(*command).status == 0
    edited = Path("run/recipe.yaml").read_text() + "# my note\n"
    Path("run/recipe.yaml").write_text(edited)
    assert gno(*command).status == 0 and Path("run/recipe.yaml").read_text() == edited
    Path("run/model.gno").write_text("another model")
    assert gno(*command).status == 2 and Path("run/model.gno").read_text() == "another model"


def test_input_and_unverifiable_file_are_refused(tmp_path):
    (tmp_path / "a.vtu").write_text("a")
    with pytest.raises(InputError, match="is an input"):
        OutputDirectory(tmp_path, [tmp_path / "a.vtu"]).check_writable("a.vtu", "source")
    (tmp_path / ".gno-written.json").write_text('["a.vtu"]')
    with pytest.raises(InputError, match="since gno 0.1 wrote it"):
        OutputDirectory(tmp_path).check_writable("a.vtu", "source")


def test_concurrent_writers_and_a_truncated_ledger_lose_no_record(tmp_path):
    (tmp_path / LEDGER_FILE).write_text('["cut", "12')
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: OutputDirectory(tmp_path).write_text(f"{index}", "s", "x"), range(20)))
    assert OutputDirectory(tmp_path).recorded_names == set(map(str, range(20)))


@given(st.lists(st.tuples(st.sampled_from(["user", "first", "second"]), st.sampled_from("ab")), max_size=8))
def test_file_is_replaced_only_by_its_last_writer(tmp_path_factory, operations):
    directory = tmp_path_factory.mktemp("out")
    last_writers = {}
    for step, (writer, name) in enumerate(operations):
        if writer == "user":
            (directory / name).write_text(str(step))
        elif last_writers.get(name, writer) == writer:
            OutputDirectory(directory).write_text(name, writer, str(step))
        else:
            with pytest.raises(InputError):
                OutputDirectory(directory).write_text(name, writer, str(step))
            assert (directory / name).read_text() != str(step)
            continue
        last_writers[name] = writer
        assert (directory / name).read_text() == str(step)
