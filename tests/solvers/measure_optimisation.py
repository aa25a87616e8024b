"""Run `gno optimize` with a model of a generated study, and check its best design with the solver.

Usage: python -m tests.solvers.measure_optimisation RUN_DIRECTORY STUDY_DIRECTORY [--out DIR] [OPTION...]

The study is the training set, from make_airfoils.py or make_arms.py. Other options go to `gno optimize`.
Airfoils: maximise L/D over the thickness, the camber and the angle of attack.
Arms: minimise the volume under the median force and lever arm, with at most the median part's peak stress.
"""

import argparse
import csv
import math
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gnocli import Surrogate
from gnocli.surrogate.prediction import Prediction
from tests.solvers import make_airfoils, make_arms

ARM_VARIABLES = ("length", "height", "thickness", "hole_radius", "hole_x")


def read_rows(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return [{name: float(text) for name, text in row.items() if name != "case"} for row in rows]


def list_ranges(rows, names):
    return [
        f"--vary={name}={min(row[name] for row in rows)}:{max(row[name] for row in rows)}" for name in names
    ]


def run_search(run_directory, output_directory, options):
    """Return the best design, and print the times of the whole command."""
    command = [sys.executable, "-m", "gnocli", "optimize", run_directory, "--out", output_directory, *options]
    start_cpu_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start_time = time.perf_counter()
    subprocess.run(command, check=True)
    cpu_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_time
    print(f"the search took {time.perf_counter() - start_time:.1f} s, and {cpu_time:.1f} CPU seconds")
    return read_rows(output_directory / "summary.csv")[0]


def measure_airfoils(arguments, options, directory):
    rows = read_rows(arguments.study_directory / "cases.csv")
    script = Path(__file__).with_name("design_airfoil.py")
    command = shlex.join([sys.executable, str(script), "write", "{thickness}", "{camber}", "{out}"])
    options = ["--maximize=LD", "--vary=alpha", *list_ranges(rows, ["thickness", "camber"]), *options]
    options += [f"--set=speed={arguments.speed}", "--geometry-command", command]
    best = run_search(arguments.run_directory, arguments.out or directory / "search", options)
    make_airfoils.write_case(
        directory / "best", **{name: best[name] for name in rows[0]}, tangential_count=80
    )
    forces = make_airfoils.solve_case(directory / "best")
    ratio = forces["Cl"] / forces["Cd"]
    record = max(row["Cl"] / row["Cd"] for row in read_rows(arguments.study_directory / "forces.csv"))
    print(f"L/D in OpenFOAM: {ratio:.2f}, and at most {record:.2f} in training")
    print(f"predicted: {best['LD']:.2f}, an error of {best['LD'] / ratio - 1:+.1%}")


def solve_arm(model, design, directory):
    """Return the volume, and the peak stress in CalculiX."""
    (directory / "arm.inp").write_text(make_arms.format_deck(design, *make_arms.generate_mesh(design)))
    subprocess.run(["ccx", "arm"], cwd=directory, check=True, capture_output=True)
    parameters = {name: design[name] for name in model.encoding.parameter_names}
    solution = Prediction(model.load_case(directory / "arm.frd"), model.encoding, {}, parameters=parameters)
    face_area = design["length"] * design["height"] - math.pi * design["hole_radius"] ** 2
    return face_area * design["thickness"], model.quantities.compute_truths(solution)["peak"]


def measure_arms(arguments, options, directory):
    model = Surrogate.load(arguments.run_directory)
    rows = read_rows(arguments.study_directory / "designs.csv")
    median = {name: statistics.median(row[name] for row in rows) for name in rows[0]}
    median_volume, median_peak = solve_arm(model, median, directory)
    limit = arguments.limit or round(median_peak, 1)
    pad = {
        "pad_start": f"load_x - {make_arms.PAD_WIDTH / 2}",
        "pad_end": f"load_x + {make_arms.PAD_WIDTH / 2}",
    }
    script = make_arms.GEOMETRY_TEMPLATE.format(**{name: name for name in median}, **pad).partition(
        "Physical"
    )[0]
    (directory / "arm.geo").write_text(
        script + "Mesh.MeshSizeFromCurvature = 48;\nMesh.MeshSizeExtendFromBoundary = 0;\n"
    )
    numbers = [word for name in median if name != "force" for word in ("-setnumber", name, f"{{{name}}}")]
    command = shlex.join(["gmsh", "-2", *numbers, str(directory / "arm.geo"), "-o", "{out}"])
    options = [
        "--minimize=volume",
        f"--subject-to=peak <= {limit}",
        *list_ranges(rows, ARM_VARIABLES),
        *options,
    ]
    options += [f"--set={name}={value}" for name, value in median.items() if name not in ARM_VARIABLES]
    output_directory = arguments.out or directory / "search"
    best = run_search(arguments.run_directory, output_directory, [*options, "--geometry-command", command])
    volume, peak = solve_arm(model, {name: best[name] for name in median}, directory)
    print(f"the median part: volume {median_volume:.0f}, peak stress {median_peak:.1f}")
    print(f"the best part: {1 - volume / median_volume:.1%} lighter")
    print(f"its peak stress: {peak:.1f} in CalculiX, predicted as {best['peak']:.1f}, for a limit of {limit}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("study_directory", type=Path)
    parser.add_argument("--out", type=Path, help="keeps the search's results")
    parser.add_argument("--speed", type=float, default=30, help="of the airfoils")
    parser.add_argument("--limit", type=float, help="of the arms' peak stress")
    arguments, options = parser.parse_known_args()
    measure = measure_arms if (arguments.study_directory / "designs.csv").exists() else measure_airfoils
    with tempfile.TemporaryDirectory() as directory:
        measure(arguments, options, Path(directory))


if __name__ == "__main__":
    main()
