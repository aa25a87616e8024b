"""A study on one mesh with the parameter `load`, which POD learns exactly and at once."""

import csv
from pathlib import Path

import numpy as np
import pyvista

RECIPE = """\
data: {cases: train, test: test, table: cases.csv, inputs: [load], outputs: [T]}
quantities: {peak: {max: T}}
model: {kind: pod}
training: {report: false}
"""
TEST_LOADS = {"test_0": 1.7, "test_1": 4.3}


def compute_solution(load):
    x, y, _ = build_grid().points.T
    return load * np.sin(3 * x) * np.cos(2 * y) + 0.1 * load**2 * x


def build_grid():
    return pyvista.ImageData(dimensions=(6, 6, 1), spacing=(0.2, 0.2, 1)).cast_to_unstructured_grid()


def write_mesh(path, time=None, **fields):
    mesh = build_grid()
    for name, values in fields.items():
        mesh.point_data[name] = np.full(mesh.n_points, values) if np.isscalar(values) else values
    if time is not None:
        mesh.field_data["TimeValue"] = [float(time)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    mesh.save(path)


def write_series(path, fields_by_time):
    path = Path(path)
    entries = ""
    for index, (time, fields) in enumerate(fields_by_time.items()):
        write_mesh(path.parent / path.stem / f"step_{index}.vtu", **fields)
        entries += f'<DataSet timestep="{time}" file="{path.stem}/step_{index}.vtu"/>'
    path.write_text(f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>')


def write_load_study(directory=Path(), case_count=14, write_case=None):
    """Return the loads by case name. `write_case(path_without_suffix, load)` replaces the plain .vtu
    files.
    """
    loads = {f"train_{index}": 1 + 4 * index / (case_count - 1) for index in range(case_count)} | TEST_LOADS
    for name, load in loads.items():
        path = directory / name.partition("_")[0] / name
        if write_case:
            write_case(path, load)
        else:
            write_mesh(f"{path}.vtu", T=compute_solution(load), flux=-compute_solution(load))
    (directory / "cases.csv").write_text("case,load\n" + "".join(f"{n},{v}\n" for n, v in loads.items()))
    (directory / "recipe.yaml").write_text(RECIPE)
    return loads


def read_summary(directory="predictions"):
    with Path(directory, "summary.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
