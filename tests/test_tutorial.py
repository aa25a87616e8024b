import csv
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import pyvista
import yaml

from gnocli.cli import app
from gnocli.recipe.quantities import Quantity
from tests.loads import read_summary
from tests.solvers.test_real_studies import require_programs

DOCS = Path(__file__).parents[1] / "docs"
SMALLER = {
    "optimize": ["--evaluations", "1"],
    "sample": ["--cases", "6", "--resolution", "14"],
    "train": ["training.steps=2", "model.width=16", "model.layers=1", "training.report=false"],
}


def read_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def test_solid_tutorial_runs_as_written(gno):
    for language, text in read_code_blocks("tutorial-solid.md"):
        if language == "sh":
            program, *arguments = shlex.split(text.replace("\\\n", ""))
            outcome = gno(*arguments, *SMALLER.get(arguments[0], ()))
            assert program == "gno" and outcome.status == 0, outcome.err
        else:
            with Path({"yaml": "recipe.yaml", "csv": "designs.csv"}[language]).open("a") as file:
                file.write(text)
    assert "overload is unfamiliar" in outcome.err
    assert Path("one/bracket_1000.vtu").exists() and Path("evaluation/report.html").exists()
    rows = list(csv.DictReader(Path("study/summary.csv").read_text().splitlines()))
    assert len(rows) == 4 and {"peak_stress", "deflection", "force_y"} <= rows[0].keys()


@require_programs("simpleFoam", "surfaceMeshExtract")
def test_flow_tutorial_runs_as_written(gno, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("tests").symlink_to(Path(__file__).parent)
    messages = ""
    for language, text in read_code_blocks("tutorial.md"):
        if language == "python":
            exec(text)
            printed_drag = float(capsys.readouterr().out)
        elif language != "sh":
            Path({"yaml": "recipe.yaml", "csv": "designs.csv"}[language]).write_text(text)
        elif (words := shlex.split(text.replace("\\\n", "")))[0] == "gno":
            outcome = gno(*words[1:], *SMALLER.get(words[1], ()))
            assert outcome.status == 0, outcome.err
            messages += outcome.err
        else:
            subprocess.run(["6" if word == "85" else word for word in words], check=True, capture_output=True)
    assert "stall is unfamiliar" in messages
    assert list(Path("airfoils").glob("case_round1_*")) and read_summary("round2")
    assert {"p", "wallShearStress"} <= set(pyvista.read("wall/wing.vtu").array_names)
    assert {"p", "U"} <= set(pyvista.read("flow/wing.vtu").array_names)
    [row] = read_summary("wall")
    assert float(row["Cd"]) == pytest.approx(printed_drag)
    assert float(row["LD"]) == pytest.approx(float(row["Cl"]) / float(row["Cd"]))
    assert len(read_summary("polar")) == 3


def test_documented_quantities_are_valid():
    definitions = yaml.safe_load(read_code_blocks("quantities.md")[0][1])["quantities"].values()
    assert {Quantity(**each).kind for each in definitions} >= {"max", "value", "force", "moment"}


@pytest.mark.parametrize(
    "words, expected", [("gno pre", "predict"), ("gno predict --summ", "--summary-only")]
)
def test_shell_completes_commands_and_options(monkeypatch, words, expected):
    monkeypatch.setenv("_GNO_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", words)
    monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
    shown = subprocess.run([sys.executable, "-m", "gnocli"], capture_output=True, text=True)
    assert shown.stdout.split() == [expected]


@pytest.mark.parametrize(
    "name", [each.callback.__name__.replace("_", "-") for each in app.registered_commands]
)
def test_every_command_has_an_example(gno, name):
    assert f"Example: gno {name} " in gno(name, "--help").out
