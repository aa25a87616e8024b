"""Measure a model's errors when it is given only the STL of each solved case of a generated study.

Usage: python -m tests.solvers.measure_surfaces RUN_DIRECTORY STUDY_DIRECTORY

The study is one that make_airfoils.py, make_bodies.py or make_arms.py wrote. The STLs come from the designs'
parameters or from the solver's own tools, and the fields are queried at the solver's nodes.
"""

import argparse
import csv
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyvista

from gnocli import Surrogate
from gnocli.data.loading import load_cases
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.evaluation.metrics import compute_case_errors
from gnocli.evaluation.scores import CaseResult, compute_field_errors, compute_quantity_errors
from gnocli.meshes.geometry.features import map_from_nodes
from gnocli.surrogate.prediction import Prediction
from tests.solvers import make_airfoils, make_arms


def write_airfoil(path, design, segment_count, generator=None):
    """With `generator`, the segments have random lengths, and the triangles random heights and windings."""
    refinement = 8 if generator else 1
    outline = np.array(
        make_airfoils.build_grid(design["thickness"], design["camber"], refinement * segment_count, 1)[0]
    )
    spans = np.array([0, make_airfoils.SPAN])
    if generator:
        outline = outline[
            refinement * np.arange(segment_count) + np.r_[0, generator.integers(-3, 4, segment_count - 1)]
        ]
        spans = np.linspace(0, make_airfoils.SPAN, 5)
    heights = np.tile(spans[:, None], (1, segment_count))
    if generator:
        heights[1:-1] += generator.uniform(-0.01, 0.01, heights[1:-1].shape)
    points = np.stack(np.broadcast_arrays(outline.real, outline.imag, heights), -1).reshape(-1, 3)
    lower = np.arange(len(points) - segment_count).reshape(-1, segment_count)
    following = np.roll(lower, -1, 1)
    corners = [
        lower,
        following,
        following + segment_count,
        lower,
        following + segment_count,
        lower + segment_count,
    ]
    triangles = np.stack(corners, -1).reshape(-1, 3)
    pyvista.PolyData.from_regular_faces(
        points, generator.permuted(triangles, axis=1) if generator else triangles
    ).save(path)


def write_surfaces(case_path, design, directory):
    """Return the paths of the design's STLs, by label."""
    if "hole_x" in design:
        pad = {
            "pad_start": design["load_x"] - make_arms.PAD_WIDTH / 2,
            "pad_end": design["load_x"] + make_arms.PAD_WIDTH / 2,
        }
        script = make_arms.GEOMETRY_TEMPLATE.format(**design, **pad).partition("Physical")[0]
        (directory / "arm.geo").write_text(
            script + "Mesh.MeshSizeFromCurvature = 48;\nMesh.MeshSizeExtendFromBoundary = 0;\n"
        )
        subprocess.run(
            ["gmsh", "-2", "arm.geo", "-o", "arm.stl"], cwd=directory, check=True, capture_output=True
        )
        return {"Gmsh": directory / "arm.stl"}
    if "diameter" in design:
        return {"CAD": case_path / "constant/triSurface/body.stl"}
    paths = {label: directory / f"{label}.stl" for label in ("OpenFOAM", "120", "500", "irregular")}
    relative_path = (
        paths["OpenFOAM"].resolve().relative_to(case_path.resolve(), walk_up=True)
    )  # as it expects
    command = [
        "surfaceMeshExtract",
        "-case",
        case_path,
        "-latestTime",
        "-patches",
        "(airfoil)",
        relative_path,
    ]
    subprocess.run(command, env=make_airfoils.FOAM_ENVIRONMENT, check=True, capture_output=True)
    write_airfoil(paths["120"], design, 120)
    write_airfoil(paths["500"], design, 500)
    write_airfoil(paths["irregular"], design, 250, np.random.default_rng(0))
    return paths


def evaluate_surface(model, path, solution):
    """Return the result of the STL at `path`, against the solved case of the prediction `solution`."""
    [prediction] = model.prepare_design(model.load_source(path))([solution.parameters], True)
    shape = prediction.design.shape
    inputs = ShapeInputs(model.encoding, shape, solution.parameters)
    fields = {}
    widths = {}
    for part in model.encoding.part_names:
        geometry = solution.case.select_part(part).geometry
        chunks = iter([(shape.encode_nodes(geometry.positions, part), geometry.positions)])
        results = model.shape_predictor.predict_chunks(inputs, part, chunks, len(geometry.positions))
        for variable, _ in model.encoding.select_part(part).outputs:
            for source, target in zip(results, (fields, widths), strict=True):
                if variable.name in source:
                    target[variable.name] = map_from_nodes(
                        geometry, source[variable.name][:, 0], variable.source
                    )[:, None]
    on_nodes = replace(
        solution,
        fields=fields,
        compute_uncertainty=lambda: widths,
        assess_familiarity=lambda: prediction.familiarity,
    )
    truths = model.quantities.compute_truths(solution)
    estimates = model.compute_estimates(prediction)
    return CaseResult(
        path.stem, compute_case_errors(on_nodes), estimates, truths, frozenset(), prediction.familiarity
    )


def print_results(label, results, baselines):
    """`baselines` are the results of the first kind of STL, from which the shifts are measured."""
    print(f"{label}: {sum(result.familiarity.familiar for result in results)} of {len(results)} familiar")
    for name, errors in compute_field_errors(results).items():
        median = np.median([result.errors[name]["centred_l2"] for result in results])
        print(
            f"  {name}: relative {errors['relative_l2']:.4f}, centred {errors['centred_l2']:.4f} (median "
            f"{median:.4f}), coverage {errors['coverage']}"
        )
    for name, errors in compute_quantity_errors(results).items():
        values, expected = (
            np.array([each.estimates[name].value for each in group]) for group in (results, baselines)
        )
        shifts = np.abs(values - expected) / np.abs(expected).mean()
        print(
            f"  {name}: {errors['relative_error']:.2%}, worst {errors['worst_relative_error']:.1%}, coverage "
            f"{errors['coverage']}, shift {shifts.mean():.2%}, largest {shifts.max():.2%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("study_directory", type=Path)
    arguments = parser.parse_args()
    model = Surrogate.load(arguments.run_directory)
    study = arguments.study_directory.resolve()
    table = next(path for name in ("cases.csv", "designs.csv") if (path := study / name).exists())
    rows = list(csv.DictReader(table.read_text().splitlines()))
    paths = [study / (row.pop("case") + ".frd" * ("hole_x" in row)) for row in rows]
    results = {}
    for row, path, case in zip(rows, paths, load_cases(paths, model.encoding.read_options), strict=True):
        design = {name: float(value) for name, value in row.items()}
        parameters = {name: design[name] for name in model.encoding.parameter_names}
        solution = Prediction(case, model.encoding, {}, parameters=parameters)
        with tempfile.TemporaryDirectory() as directory:
            for label, surface_path in write_surfaces(path, design, Path(directory)).items():
                results.setdefault(label, []).append(evaluate_surface(model, surface_path, solution))
    for label, label_results in results.items():
        print_results(label, label_results, next(iter(results.values())))


if __name__ == "__main__":
    main()
