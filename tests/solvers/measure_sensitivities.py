"""Compare a model's sensitivities with the central differences of the real solver.

Usage: python -m tests.solvers.measure_sensitivities RUN_DIRECTORY SOLVER_DIRECTORY

The run is one on the study of make_airfoils.py (lift) or of make_arms.py (tip displacement). The solver runs
twice for each design parameter, and SOLVER_DIRECTORY keeps its results for the next call. The derivative by a
CAD dimension is the integral of the field Q_sensitivity against the outward movement of the CAD surface.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from gnocli import Surrogate
from gnocli.meshes.geometry.bvh import find_nearest_simplex
from gnocli.meshes.surfaces.simplices import compute_heights
from gnocli.surrogate.prediction import Prediction
from tests.solvers import make_airfoils, make_arms
from tests.solvers.measure_surfaces import write_airfoil, write_surfaces

# By design parameter, its value and the solver's step, which is about a tenth of the training range
AIRFOIL = {"thickness": (0.075, 0.01), "camber": (0.05, 0.01), "alpha": (3, 1), "speed": (30, 3)}
ARM = {
    "length": (125, 5),
    "height": (36, 1.2),
    "thickness": (10, 0.4),
    "hole_radius": (9, 0.6),
    "hole_x": (42, 3),
    "load_x": (90, 4),
    "force": (2000, 200),
}
LIFT = {"expression": "Cl * 0.05 * speed**2"}
TIP_DISPLACEMENT = {"max": "DISP", "component": "magnitude"}
CAD_STEP = 0.05  # of the solver's


def solve_design(model, design, directory):
    """Return the solver's value of the quantity Q, from `directory` if it has been solved there."""
    result_path = directory / "result.json"
    if not result_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        if "hole_x" in design:
            (directory / "arm.inp").write_text(
                make_arms.format_deck(design, *make_arms.generate_mesh(design))
            )
            subprocess.run(["ccx", "arm"], cwd=directory, check=True, capture_output=True)
            parameters = {name: design[name] for name in model.encoding.parameter_names}
            solution = Prediction(
                model.load_case(directory / "arm.frd"), model.encoding, {}, parameters=parameters
            )
            value = model.quantities.compute_truths(solution)["Q"]
        else:
            make_airfoils.write_case(directory, **design, tangential_count=80)
            value = make_airfoils.solve_case(directory)["Cl"] * 0.05 * design["speed"] ** 2
        result_path.write_text(json.dumps(value))
    return json.loads(result_path.read_text())


def write_surface(design, directory):
    if "hole_x" in design:
        return write_surfaces(None, design, directory)["Gmsh"]
    write_airfoil(directory / "airfoil.stl", design, 200)
    return directory / "airfoil.stl"


def integrate_map(model, prediction, moved_path):
    """Return the change of Q by its map, for the movement of the surface to the one at `moved_path`."""
    moved = model.load_source(moved_path)
    centres = np.array(prediction.cell_centers().points, np.float64)
    if moved.dim == 1:
        centres[:, 2] = moved.bounds[0, 2]
    heights = compute_heights(moved, centres, find_nearest_simplex(centres, moved.corners).simplex)
    movements = heights if model.encoding.shape.frame.side == "outside" else -heights
    return np.nansum(prediction["Q_sensitivity"] * movements * prediction.compute_cell_sizes()["Area"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("solver_directory", type=Path)
    arguments = parser.parse_args()
    is_arm = "force" in Surrogate.load(arguments.run_directory).encoding.parameter_names
    settings = ARM if is_arm else AIRFOIL
    design = {name: value for name, (value, _) in settings.items()}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "q.yaml").write_text(yaml.safe_dump({"Q": TIP_DISPLACEMENT if is_arm else LIFT}))
        model = Surrogate.load(arguments.run_directory, quantities=directory / "q.yaml")
        parameters = {name: design[name] for name in model.encoding.parameter_names}
        path = write_surface(design, directory)
        for sensitivity in (None, "Q") * 2:  # the first two calls load the kernels
            start = time.process_time()
            prediction = model.predict(path, sensitivity=sensitivity, **parameters)
            print(f"sensitivity={sensitivity}: {time.process_time() - start:.2f} CPU seconds")
        value = prediction["Q"].item()
        print(f"Q = {value:.4g}, with {prediction['shape_modes'].item()} shape modes")
        for name, (centre, step) in settings.items():
            upper, lower = (
                solve_design(model, design | {name: each}, arguments.solver_directory / f"{name}_{each:g}")
                for each in (centre + step, centre - step)
            )
            expected = (upper - lower) / (2 * step)
            if name in parameters:
                derivative = prediction[f"dQ/d{name}"].item()
            else:
                upper, lower = (
                    integrate_map(model, prediction, write_surface(design | {name: each}, directory))
                    for each in (centre + CAD_STEP * step, centre - CAD_STEP * step)
                )
                derivative = (upper - lower) / (2 * CAD_STEP * step)
            print(
                f"{name}: solver {expected:.4g}, model {derivative:.4g}, error "
                f"{derivative / expected - 1:+.1%}; a step of {step:g} changes Q by "
                f"{expected * step / value:+.2%}"
            )


if __name__ == "__main__":
    main()
