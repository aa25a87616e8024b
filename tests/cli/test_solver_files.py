"""End-to-end tests on solver output: build-graph, train and predict."""

import json
from pathlib import Path

import numpy as np
import pytest
import pyvista

from gnocli import train
from gnocli.meshes.io.read import read_mesh
from tests.studies import QUICK

MANIFEST = Path(__file__).parents[3] / "shared/meshes/MANIFEST.json"
RECORDS = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else [{"file": "absent"}]


@pytest.mark.parametrize("name", [record["file"] for record in RECORDS])
def test_solver_file_yields_a_prediction_that_vtk_reads(shared, gno, tmp_path, name):
    path = shared / "meshes" / name
    assert gno("build-graph", path).status == 0
    mesh = read_mesh(path)
    float_fields = [
        field
        for field, values in (mesh.point_fields | mesh.cell_fields).items()
        if values.dtype.kind == "f" and np.isfinite(values).all()
    ]
    if not float_fields:
        return
    output_name = float_fields[0]
    (tmp_path / "recipe.yaml").write_text(json.dumps({"data": {"cases": "graphs", "outputs": output_name}}))
    train(tmp_path / "recipe.yaml", [*QUICK, "model.local_layers=1"], out="run")
    assert gno("predict", "run", path).status == 0
    prediction = pyvista.read(next((tmp_path / "predictions").glob("*.vtu")))
    assert np.array_equal(prediction.points, mesh.points)
    on_cells = output_name in mesh.cell_fields
    written = prediction.cell_data if on_cells else prediction.point_data
    stored = mesh.cell_fields if on_cells else mesh.point_fields
    truth = stored[output_name].reshape(len(written[output_name]), -1)
    assert np.isfinite(written[output_name]).all()
    assert np.array_equal(written[f"{output_name}_true"].reshape(len(truth), -1)[:, : truth.shape[1]], truth)
