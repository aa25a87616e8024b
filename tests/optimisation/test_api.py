import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import pyvista

import gnocli
from gnocli import GnoWarning, InputError, Surrogate
from gnocli.optimisation.evaluation import Evaluator
from gnocli.optimisation.variables import restore_number
from tests.formats.make_variants import build_mesh
from tests.loads import RECIPE, compute_solution, read_summary, write_mesh
from tests.shape_studies import build_box_surface

MODELS = Path(__file__).parents[1] / "formats/model3-graph2-checkpoint1"
SOLID = MODELS / "solid.gno"  # its peak is 2 × length × load, for lengths of 2 to 3 and loads of 1 to 2
COMMAND = shlex.join(
    [sys.executable, "-S", str(Path(__file__).with_name("write_box.py")), "{length}", "{out}"]
)


def read_column(rows, name):
    return [float(row[name]) for row in rows]


def test_cad_search_keeps_its_constraint_and_skips_failures(gno):
    options = [
        "--maximize",
        "volume",
        "--subject-to",
        "peak <= 8",
        "--vary",
        "length=2:3.4",
        "--set",
        "load=1.5",
    ]
    outcome = gno(
        "optimize", SOLID, *options, "--geometry-command", COMMAND, "--evaluations", 20, "--jobs", 2
    )
    assert outcome.status == 0 and "status 1: the fillet does not fit" in outcome.err
    rows = read_summary("optimisation")
    volumes = read_column(rows, "volume")
    assert volumes == sorted(volumes, reverse=True) == pytest.approx(read_column(rows, "length"))
    assert volumes[0] == pytest.approx(8 / 3, abs=0.02) and max(read_column(rows, "peak_high")) <= 8
    calls = Path("calls.txt").read_text().split()
    assert len(calls) == len(set(calls)) <= 20
    stem = f"optimisation/{rows[0]['case']}"
    assert pyvista.read(f"{stem}.stl").bounds.x_max == pytest.approx(volumes[0])
    fields = pyvista.read(f"{stem}.vtu")
    assert "stress" in fields.array_names and fields["peak"] == float(rows[0]["peak"])
    assert "Shape before and after" in Path("optimisation/report.html").read_text(encoding="utf-8")
    assert Path("optimisation/next.csv").read_text().splitlines()[1].startswith(rows[0]["case"])


def test_each_geometry_is_built_once_and_the_seed_repeats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = {"maximize": "load", "subject_to": "peak <= 7", "vary": {"length": [2.2, 2.6], "load": None}}
    first, second = (
        gnocli.optimize(SOLID, **problem, geometry_command=COMMAND, evaluations=12, jobs=n) for n in (1, 3)
    )
    assert first == second
    assert sorted(Path("calls.txt").read_text().split()) == ["2.2", "2.2", "2.6", "2.6"]
    assert first.summary[0]["length"] == 2.2 and first.summary[0]["load"] == pytest.approx(7 / 4.4, abs=0.02)


def test_unfamiliar_designs_are_never_ranked():
    model = Surrogate.load(SOLID)
    surface = build_box_surface(2.5)
    result = gnocli.optimize(model, surface, maximize="peak", vary={"load": (1, 9)}, evaluations=60)
    unfamiliar = [row for row in result.history if row["status"] == "unfamiliar"]
    assert unfamiliar and not any("peak" in row for row in unfamiliar)
    load = result.summary[0]["load"]
    assert (
        model.familiarity(surface, load=load).familiar
        and not model.familiarity(surface, load=load + 0.03).familiar
    )
    assert result.summary[0]["peak"] == pytest.approx(5 * load, rel=0.01)


def test_two_objectives_give_a_front_and_replace_an_earlier_search(gno, load_run):
    arguments = [
        "optimize",
        load_run,
        load_run.parent / "test/test_0.vtu",
        "--minimize",
        "peak",
        "--maximize",
        "load",
    ]
    assert gno(*arguments, "--evaluations", 24).status == 0
    rows = read_summary("optimisation")
    loads = read_column(rows, "load")
    assert loads == sorted(loads, reverse=True) and (loads[0], loads[-1]) == pytest.approx((5, 1), abs=0.1)
    assert read_column(rows, "peak") == pytest.approx(
        [compute_solution(load).max() for load in loads], rel=0.01
    )
    assert "Pareto front: peak against load" in Path("optimisation/report.html").read_text(encoding="utf-8")
    assert gno(*arguments, "--evaluations", 1).status == 0
    assert [path.name for path in Path("optimisation").glob("design_*")] == ["design_0001.vtu"]
    Path("optimisation/next.csv").write_text("edited")
    assert "has changed since gno wrote it" in gno(*arguments).err


def test_categories_are_searched(tmp_path):
    factors = {"steel": 1.0, "<b>": 0.5, "=brass": 2.0}
    rows = [(material, load) for material in factors for load in np.linspace(1, 5, 6)]
    for index, (material, load) in enumerate(rows):
        write_mesh(tmp_path / f"train/{index}.vtu", T=factors[material] * compute_solution(load))
    lines = (f"{index},{material},{load}\n" for index, (material, load) in enumerate(rows))
    (tmp_path / "cases.csv").write_text("case,material,load\n" + "".join(lines))
    (tmp_path / "recipe.yaml").write_text(
        RECIPE.replace("test: test, ", "").replace("[load]", "[load, material]")
    )
    arguments = gnocli.train(tmp_path / "recipe.yaml", out=tmp_path / "run"), tmp_path / "train/0.vtu"
    result = gnocli.optimize(
        *arguments, minimize="peak", vary=["material"], values={"load": 3}, out=tmp_path / "out"
    )
    assert [row["material"] for row in result.summary] == ["<b>", "steel", "=brass"]
    assert "'=brass" in (tmp_path / "out/summary.csv").read_text()
    assert "<b>" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    best = gnocli.optimize(*arguments, maximize="load", subject_to="peak <= 2", evaluations=60).summary[0]
    assert best["material"] == "<b>" and best["peak_high"] == pytest.approx(2, abs=0.05)


def test_quantity_without_an_interval_keeps_the_margin(tmp_path, load_run):
    (tmp_path / "more.yaml").write_text("quantities: {level: {mean: T}}")
    model = Surrogate.load(load_run, quantities=tmp_path / "more.yaml")
    mesh = load_run.parent / "test/test_0.vtu"
    with pytest.warns(GnoWarning, match="no interval for level, so constraints keep a --margin of 10%"):
        result = gnocli.optimize(model, mesh, maximize="load", subject_to="level <= 1.1", evaluations=40)
    assert 0.98 < result.summary[0]["level"] <= 1


def test_network_that_reads_the_mesh_is_searched():
    model = Surrogate.load(MODELS.with_name("variants-format1") / "local-global.gno")
    mesh = build_mesh(1.5)
    summary = gnocli.optimize(model, mesh, maximize="peak", evaluations=12).summary
    for row in summary[0], summary[-1]:
        expected = model.predict_quantities(mesh, gain=row["gain"], alloy=row["alloy"])["peak"]
        assert row["peak"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"subject_to": ["load > 1", "peak < 1"]}, 'meets "peak < 1", at the safe ends.*with peak = 5'),
        ({"subject_to": ["load > 1.6", "peak < 7"]}, "together with the other constraints"),
        ({"vary": {"load": (20, 30)}}, "is familiar to the model.*is outside"),
        ({"vary": {"lode": None}}, "would have no effect.*load"),
        ({"vary": {"load": (2, 1)}}, "is not a range"),
        ({"vary": {"load": "1.5"}}, "use --set"),
        ({"vary": ["load"], "values": {"LOAD": 1}}, "is given twice"),
        ({"values": {"load": 1}}, "nothing varies"),
        ({"geometry_command": COMMAND}, "no value is given for length"),
        ({"geometry_command": COMMAND, "vary": ["length", "load"]}, "no training range"),
        (
            {"geometry_command": COMMAND, "vary": {"length": (4, 5), "load": None}},
            "all 12 designs failed.*fillet",
        ),
        ({"evaluations": 0}, "--evaluations is 0"),
    ],
)
def test_error_names_its_cause(keywords, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        gnocli.optimize(SOLID, build_box_surface(2.5), minimize="peak", **{"evaluations": 12} | keywords)


def test_model_of_the_mesh_refuses_a_geometry_command_and_the_volume(load_run):
    with pytest.raises(InputError, match="model.senders=surface"):
        gnocli.optimize(load_run, minimize="peak", geometry_command=COMMAND)
    with pytest.raises(InputError, match="constant on one solver's mesh"):
        gnocli.optimize(load_run, load_run.parent / "test/test_0.vtu", minimize="volume")


def test_interrupted_search_keeps_its_results(gno, load_run, monkeypatch):
    evaluate_rows = Evaluator.evaluate_rows

    def evaluate_until_interrupt(evaluator, rows):
        yield from evaluate_rows(evaluator, rows[:3])
        raise KeyboardInterrupt

    monkeypatch.setattr(Evaluator, "evaluate_rows", evaluate_until_interrupt)
    outcome = gno("optimize", load_run, load_run.parent / "test/test_0.vtu", "--minimize", "peak")
    assert outcome.status == 1 and "those of its first 3 designs" in outcome.err
    rows = read_summary("optimisation")
    assert len(rows) == 3 and Path(f"optimisation/{rows[0]['case']}.vtu").exists()
    outcome = gno("optimize", load_run, load_run.parent / "test/test_0.vtu", "--maximize", "peak")
    assert "interrupted/report.html" in outcome.out + outcome.err
    assert read_summary("optimisation") == rows
    assert read_summary("optimisation/interrupted") == rows[::-1]


def test_numeric_choices_are_returned_as_numbers():
    assert list(map(restore_number, ["4", "0.5", "007", "steel", 2.5])) == [4, 0.5, "007", "steel", 2.5]
