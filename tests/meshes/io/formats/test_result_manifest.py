"""Real solver results, against the contents that other readers report in their manifest."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv

from gnocli.meshes.io.read import read_mesh

MANIFEST = Path(__file__).parents[5] / "shared/results/MANIFEST.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []
# By a file's directory: the field that the manifest describes, its component, and the library that reads it
FIELDS = {
    "abaqus": ("displacement", 1, None),
    "ansys": ("displacement", None, "ansys.mapdl.reader"),
    "d3plot": ("velocity", None, None),
    "op2": ("displacement", None, "pyyeti"),
    "tecplot": ("CoefPressure", None, None),
}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_result_is_inspected_learned_and_predicted(gno, tmp_path, entry):
    name, component, library = FIELDS[entry["file"].partition("/")[0]]
    if library:
        pytest.importorskip(library)
    path = MANIFEST.parent / entry["file"]
    outcome = gno("inspect", path, "--json")
    assert outcome.status == 0, outcome.err
    (report,) = json.loads(outcome.out)
    assert (report["points"], report["cells"]) == (entry["point_count"], entry["cell_count"])
    assert report["bounds"] == pytest.approx(entry["bounds"], rel=1e-5, abs=1e-6)
    location = "point" if name in report["point_fields"] else "cell"
    statistics = report[f"{location}_fields"][name]
    if component is not None:  # the report has only the range of all components
        values = read_mesh(path).point_fields[name][:, component]
        statistics = {"min": values.min(), "max": values.max()}
    for key in ("min", "max"):
        assert statistics[key] == pytest.approx(entry["field"][key], rel=1e-5, abs=1e-9)

    for index in range(3):
        shutil.copytree(path.parent, tmp_path / f"cases/run_{index}")
    recipe = {"data": {"cases": f"cases/*/{path.name}", "outputs": [name]}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    outcome = gno("train", "recipe.yaml", "training.steps=2", "training.report=false", "--out", "run")
    assert outcome.status == 0, outcome.err
    outcome = gno("predict", "run/model.gno", path, "--out", "predictions")
    assert outcome.status == 0, outcome.err
    (prediction_path,) = (tmp_path / "predictions").glob("*.vtu")
    grid = pv.read(prediction_path)
    assert (grid.n_points, grid.n_cells) == (entry["point_count"], entry["cell_count"])
    assert np.isfinite(getattr(grid, f"{location}_data")[name]).all()
