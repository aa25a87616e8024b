"""Count simpleFoam's iterations until drag and lift stay within 1% of their final values.

Usage: python -m tests.solvers.measure_initialization RUN_DIRECTORY STUDY_DIRECTORY [--count N] [--uniform
FIELD]

The study is one that make_airfoils.py or make_bodies.py solved from uniform fields. Those runs give the
baseline and the final values, and each case is solved again from the copy that `--initialize` writes.
"""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np

from gnocli import Surrogate, initialize_case
from tests.solvers.make_airfoils import solve_case

TOLERANCE = 0.01


def read_force_history(case_directory):
    """Return Cd and Cl after each iteration."""
    lines = (case_directory / "postProcessing/forceCoeffs/0/coefficient.dat").read_text().splitlines()
    names = [line for line in lines if line.startswith("#")][-1][1:].split()
    return np.loadtxt(lines, usecols=[names.index("Cd"), names.index("Cl")], ndmin=2)


def count_iterations(history, final_values):
    """Return the first iteration from which both coefficients stay within TOLERANCE of their final values,
    and the first from which the force vector does.
    """
    errors = history - final_values
    relative_errors = (
        np.abs(errors / final_values).max(axis=1),
        np.linalg.norm(errors, axis=1) / np.linalg.norm(final_values),
    )
    return np.array([np.flatnonzero(each > TOLERANCE).max(initial=-1) + 2 for each in relative_errors])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("study_directory", type=Path)
    parser.add_argument("--count", type=int, default=10, help="of the study's first cases")
    parser.add_argument("--uniform", action="append", default=[], help="a field to keep at the case's value")
    arguments = parser.parse_args()
    model = Surrogate.load(arguments.run_directory)
    rows = list(csv.DictReader((arguments.study_directory / "cases.csv").read_text().splitlines()))
    ratios = []
    print(
        "case; uniform, then initialized: [each within 1%, vector within 1%], last iteration; change of Cd, "
        "Cl"
    )
    for row in rows[: arguments.count]:
        case_directory = arguments.study_directory / row["case"]
        parameters = {name: row[name] for name in model.encoding.parameter_names}
        with tempfile.TemporaryDirectory() as output_directory:
            copy = initialize_case(model, case_directory, output_directory, **parameters)
            for name in arguments.uniform:
                shutil.copy(case_directory / "0" / name, copy / "0")
            solve_case(copy)
            history = read_force_history(copy)
        baseline = read_force_history(case_directory)
        counts = [count_iterations(each, baseline[-1]) for each in (baseline, history)]
        ratios.append(counts[1] / counts[0])
        changes = (f"{change:+.3%}" for change in history[-1] / baseline[-1] - 1)
        print(row["case"], *counts, len(baseline), len(history), *changes)
    print(
        "initialized / uniform: median", np.median(ratios, 0).round(2), "largest", np.max(ratios, 0).round(2)
    )


if __name__ == "__main__":
    main()
