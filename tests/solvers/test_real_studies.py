"""The main job on small studies that OpenFOAM and CalculiX solve here, with failed runs among them."""

import csv
import json
import math
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import pyvista

from tests.loads import read_summary
from tests.solvers import make_airfoils, make_arms

SMALL_NETWORK = ["training.steps=150", "model.width=16", "model.layers=2", "training.report=false"]
FORCES = """
quantities:
  Fx: {force: x, pressure: p, shear: wallShearStress, shear_sign: -1}
  Fy: {force: y, pressure: p, shear: wallShearStress, shear_sign: -1}
"""


def require_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def generate_study(generator, *arguments):
    subprocess.run(
        [sys.executable, generator.__file__, *map(str, arguments)], check=True, capture_output=True
    )


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def list_flagged_cases(gno, directory):
    entries = json.loads(gno("inspect", directory, "--json").out)
    return {Path(entry["file"]).stem for entry in entries if entry.get("screening") or "error" in entry}


def train_with_and_without(gno, failed_cases, *overrides):
    """Check that the failed cases are named, and that the model is the one trained without them."""
    outcome = gno("train", "recipe.yaml", *SMALL_NETWORK, *overrides, "--out", "run")
    assert outcome.status == 0, outcome.err
    assert all(name in outcome.err for name in failed_cases) and outcome.err.count("is left out") == len(
        failed_cases
    )
    exclusion = f"data.exclude=[{', '.join(failed_cases)}]"
    assert gno("train", "recipe.yaml", *SMALL_NETWORK, *overrides, exclusion, "--out", "control").status == 0
    actual, expected = (json.loads(Path(name, "metrics.json").read_text()) for name in ("run", "control"))
    assert actual["validation"] == expected["validation"]
    return actual


def add_failed_airfoils(directory):
    """One run never starts, one is killed after a write, and one diverges without pressure relaxation."""
    for name in ("unsolved", "killed", "diverged"):
        make_airfoils.write_case(directory / name, 0.08, 0.04, 3.0, 30.0 + len(name))
        append_text(directory / "cases.csv", f"{name},0.08,0.04,3.0,{30 + len(name)}\n")
        replace_text(directory / name / "system/controlDict", "writeInterval 300", "writeInterval 1")
    replace_text(directory / "diverged/system/fvSolution", "consistent yes", "consistent no")
    with suppress(subprocess.CalledProcessError):
        make_airfoils.solve_case(directory / "diverged")
    with (
        subprocess.Popen(
            ["simpleFoam"],
            cwd=directory / "killed",
            env=make_airfoils.FOAM_ENVIRONMENT,
            stdout=subprocess.PIPE,
        ) as process,
        (directory / "killed/log.simpleFoam").open("wb") as log,
    ):
        for line in process.stdout:
            log.write(line)
            if line.strip() == b"Time = 12":
                process.kill()
                break


@require_programs("simpleFoam")
def test_openfoam_study(gno):
    generate_study(make_airfoils, "study", 10, 0)
    Path("study/forces.csv").rename("forces.csv")
    add_failed_airfoils(Path("study"))
    generate_study(make_airfoils, "new", 1, 3, "--no-solve")
    failed_cases = {"unsolved", "killed", "diverged"}
    assert list_flagged_cases(gno, "study") == failed_cases
    assert gno("init", "study", "--outputs", "p,wallShearStress").status == 0
    assert "has values only on patches" in gno("train", "recipe.yaml").err
    append_text("recipe.yaml", FORCES)
    inputs = "data.inputs=[thickness, camber, alpha, speed]"
    metrics = train_with_and_without(gno, failed_cases, "data.block=airfoil", inputs)
    assert metrics["validation"]["p"]["centred_l2"] < 0.8 * metrics["validation"]["p"]["mean_centred_l2"]

    assert gno("predict", "run", "new/case_0003", "--table", "new/cases.csv").status == 0
    assert (
        gno("predict", "run", "study/case_0003", "--table", "study/cases.csv", "--out", "solved").status == 0
    )
    unsolved, solved = (pyvista.read(f"{name}/case_0003.vtu") for name in ("predictions", "solved"))
    assert "p_true" in solved.array_names and "p_true" not in unsolved.array_names
    assert np.array_equal(unsolved["p"], solved["p"])

    result = gno("evaluate", "run", "study/case_0003", "--table", "study/cases.csv", "--json")
    errors = json.loads(result.out)["training_quantities"]
    [row] = read_summary("solved")
    [coefficients] = [
        r for r in csv.DictReader(Path("forces.csv").read_text().splitlines()) if r["case"] == "case_0003"
    ]
    angle = math.radians(float(row["alpha"]))
    scale = 0.5 * float(row["speed"]) ** 2 * make_airfoils.SPAN
    drag, lift = (scale * float(coefficients[name]) for name in ("Cd", "Cl"))
    expected = {
        "Fx": drag * math.cos(angle) - lift * math.sin(angle),
        "Fy": drag * math.sin(angle) + lift * math.cos(angle),
    }
    for name, force in expected.items():  # gno's error is measured against OpenFOAM's own force
        assert errors[name]["mean_absolute_error"] == pytest.approx(
            abs(float(row[name]) - force), abs=1e-5 * lift
        )


@require_programs("ccx", "gmsh")
def test_calculix_study(gno):
    generate_study(make_arms, "study", 8, 0)
    generate_study(make_arms, "new", 1, 1000, "--unsolved")
    first_row = Path("study/designs.csv").read_text().splitlines()[1]
    # One deck stops on an input error, and one has no support, so that its displacement is unbounded.
    for name, old, new in (
        ("crashed", "MATERIAL=STEEL", "MATERIAL=WOOD"),
        ("unsupported", "FIX, 1, 3", "FIX, 1, 1"),
    ):
        shutil.copy("study/arm_0000.inp", f"study/{name}.inp")
        replace_text(f"study/{name}.inp", old, new)
        subprocess.run(["ccx", name], cwd="study", capture_output=True)
        append_text("study/designs.csv", first_row.replace("arm_0000", name) + "\n")
    failed_cases = {"crashed", "unsupported"}
    assert list_flagged_cases(gno, "study") == failed_cases
    assert gno("init", "study", "--outputs", "DISP,STRESS").status == 0
    append_text("recipe.yaml", "quantities:\n  peak: {max: STRESS, component: von_mises}\n")
    metrics = train_with_and_without(gno, failed_cases)
    assert metrics["validation"]["DISP"]["centred_l2"] < 1

    assert gno("predict", "run", "new/arm_1000.inp", "--table", "new/designs.csv").status == 0
    mesh = pyvista.read("predictions/arm_1000.vtu")
    xx, yy, zz, *shears = mesh["STRESS"].T
    von_mises = np.sqrt(((xx - yy) ** 2 + (yy - zz) ** 2 + (zz - xx) ** 2) / 2 + 3 * np.square(shears).sum(0))
    assert float(read_summary()[0]["peak"]) == pytest.approx(von_mises.max())
    assert mesh.GetPointData().GetArray("STRESS").GetComponentName(5) == "SZX"
