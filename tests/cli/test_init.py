import io

import numpy as np
import pyvista as pv

from gnocli.meshes.io.discovery import find_cases
from gnocli.recipe.load import load_recipe


def write_cases(directory, names, **fields):
    """Each field is a function of the points' x and the case's number."""
    for number, name in enumerate(names):
        mesh = pv.ImageData(dimensions=(6, 6, 1)).cast_to_unstructured_grid()
        for field, function in {"pressure": lambda x, k: np.arange(36.0) * (k + 1), **fields}.items():
            mesh.point_data[field] = function(mesh.points[:, 0], number)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        mesh.save(directory / name)


def compute_step_field(x, number):
    return (x > number).astype(int) + 1


def test_no_result_is_proposed_as_an_input(gno, tmp_path):
    fields = {
        "Material": compute_step_field,
        "flag": compute_step_field,
        "yielded": compute_step_field,
        "conductivity": lambda x, k: np.arange(36.0),
    }
    write_cases(tmp_path, [f"study/train/r{k}.vtu" for k in range(4)] + ["study/test/t.vtu"], **fields)
    rows = [
        f"{name};{k},5;{k};{'ab'[k % 2]};{k};{k};{k};{k};7;note {k}\n"
        for k, name in enumerate(["r0", "r1", "r2", "r3", "t"])
    ]
    header = "Case;Inlet pressure;mu1;fluid;C_d;maxPressure;Drag [N];run;density;remark\n"
    (tmp_path / "study/doe.csv").write_text(header + "".join(rows))
    assert gno("init", "study", "--outputs", "pressure", "--out", "recipes/a.yaml").status == 0
    data = load_recipe(tmp_path / "recipes/a.yaml").data
    assert data.inputs == ("Inlet pressure", "mu1", "fluid", "Material")
    assert (data.outputs, data.categories) == (("pressure",), ("Material",))
    assert (len(find_cases(data.cases)), len(find_cases(data.test))) == (4, 1)
    assert (tmp_path / "study/doe.csv").samefile(data.table)


def test_only_varying_field_is_proposed(gno, tmp_path):
    write_cases(tmp_path, [f"runs/{k}/flow.vtu" for k in range(3)], a=compute_step_field)
    assert gno("init", "runs", "--outputs", "pressure").status == 0
    data = load_recipe(tmp_path / "recipe.yaml").data
    assert data.inputs == ("a",)
    assert len(find_cases(data.cases)) == 3


def test_indistinguishable_cases_give_a_warning(gno, tmp_path):
    write_cases(tmp_path, ["runs/a.vtu", "runs/b.vtu"], speed=lambda x, k: np.arange(36.0) + k)
    (tmp_path / "runs/doe.csv").write_text("v,u\n5,1\n7,2\n")
    outcome = gno("init", "runs", "--outputs", "pressure")
    assert "no input tells them apart" in outcome.err
    assert 'doe.csv: has no column "case"' in outcome.err
    assert load_recipe(tmp_path / "recipe.yaml").data.inputs == ()


def test_prompted_output_names_round_trip_through_yaml(gno, tmp_path, monkeypatch):
    names = ["p [Pa], 'wall': #1", "Température", "no", "1e3"]
    write_cases(tmp_path, ["my runs [2]/a.vtu"], **dict.fromkeys(names, compute_step_field))
    monkeypatch.setattr("sys.stdin", io.StringIO("2, Température,4,5\n"))
    assert gno("init", "my runs [2]").status == 0
    data = load_recipe(tmp_path / "recipe.yaml").data
    assert list(data.outputs) == names
    assert len(find_cases(data.cases)) == 1


def propose_columns(gno, directory, columns, *options):
    """Run init on a table of these columns. Only its first three rows have cases."""
    write_cases(directory, [f"runs/r{k}.vtu" for k in range(3)], pressure=lambda x, k: x * x + k)
    rows = [[f"r{index}", *row] for index, row in enumerate(zip(*columns.values(), strict=True))]
    lines = [",".join(map(str, row)) for row in [["case", *columns], *rows]]
    (directory / "runs/cases.csv").write_text("\n".join(lines))
    outcome = gno("init", "runs", "--outputs", "pressure", *options)
    assert outcome.status == 0, outcome.err
    return load_recipe(directory / "recipe.yaml").data, outcome.err


def test_results_with_unknown_names_are_excluded_with_a_warning(gno, tmp_path):
    rng = np.random.default_rng(0)
    speed, chord, noise = rng.uniform(1, 3, (3, 40)).round(3)
    results = {
        "torque": speed**2 * chord,
        "wake_length": np.exp(noise),
        "Nu": (speed * chord) ** 0.8,
        "inlet_pressure": speed**2 / chord,
        "stalled": np.where(speed > np.median(speed), "yes", "no"),
        "force_x": noise**3,
    }
    data, messages = propose_columns(gno, tmp_path, {"speed": speed, "chord": chord, **results})
    assert data.inputs == ("speed", "chord")
    assert f"warning: these columns are NOT inputs, and may be settings: {', '.join(results)}." in messages


def test_inputs_option_replaces_the_proposal(gno, tmp_path):
    columns = {"length": [1, 2, 4], "foo": [3, 1, 7], "bar": [2, 9, 4]}
    data, messages = propose_columns(gno, tmp_path, columns, "--inputs", "FOO")
    assert data.inputs == ("foo",)
    assert "warning" not in messages
    outcome = gno("init", "runs", "--outputs", "pressure", "--inputs", "fooo", "--out", "other.yaml")
    assert outcome.status == 2
    assert 'did you mean "foo"' in outcome.err


def test_undecided_columns_are_prompted_for_on_a_terminal(gno, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("2\n"))
    terminal.isatty = lambda: True
    data, messages = propose_columns(gno, tmp_path, {"length": [1, 2, 4], "foo": [3, 1, 7], "bar": [2, 9, 4]})
    assert data.inputs == ("length", "bar")
    assert "warning" not in messages


def test_a_few_cases_and_the_test_cases_may_lack_rows(gno, tmp_path):
    write_cases(tmp_path, [f"study/train/r{k}.vtu" for k in range(5)] + ["study/test/t.vtu"])
    (tmp_path / "study/train/cases.csv").write_text("case,length\nr0,1\nr1,2\nr2,5\nr3,3\n")
    messages = gno("init", "study", "--outputs", "pressure").err
    data = load_recipe(tmp_path / "recipe.yaml").data
    assert (data.inputs, data.test) == (("length",), ())
    assert 'no row for the case "r4"' in messages
    assert "has no data.test" in messages


def test_invalid_arguments_exit_with_status_2(gno, tmp_path, monkeypatch):
    write_cases(tmp_path, ["runs/a.vtu", "runs/b.vtu"])
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def run_rejected(*arguments):
        outcome = gno("init", *arguments)
        assert outcome.status == 2
        return outcome.err

    assert "--outputs" in run_rejected("runs")
    assert 'did you mean "pressure"' in run_rejected("runs", "--outputs", "presure")
    assert "not a directory" in run_rejected("nowhere")
    (tmp_path / "runs/cases.csv").write_text("case,u\na,1\n")
    assert 'no row for the case "b"' in run_rejected("runs", "--outputs", "pressure")
    (tmp_path / "recipe.yaml").write_text("mine")
    assert "exists already" in run_rejected("runs", "--outputs", "pressure")
    assert (tmp_path / "recipe.yaml").read_text() == "mine"
