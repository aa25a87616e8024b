"""Compare, in OpenFOAM, the L/D that --morph gains with what a search over thickness and camber gains.

Usage: python -m tests.solvers.measure_morphing RUN_DIRECTORY OUTPUT_DIRECTORY [--alpha DEGREES]

The run is one on the study of make_airfoils.py. Both searches have the same angle, and the gains are over the
airfoil in the middle of the training ranges. OUTPUT_DIRECTORY must be new; it keeps the searches and the
cases.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyvista
from scipy.optimize import least_squares

from tests.solvers import make_airfoils
from tests.solvers.measure_optimisation import run_search

START = (0.075, 0.05)  # the thickness and the camber
SPEED = 30
GRID_SIZE = (80, 32)


def read_profile(path):
    """Return the section of an extruded STL as a closed, anticlockwise, complex polyline from its tail."""
    section = pyvista.read(path).slice("z").strip(join=True)
    profile = (section.points[section.lines[1:-1], :2] @ (1, 1j)).astype(complex)
    if (profile.conj() * np.roll(profile, -1)).imag.sum() < 0:
        profile = profile[::-1]
    profile = np.roll(profile, -profile.real.argmax())
    return np.append(profile, profile[0])


def measure_arc_fractions(polyline):
    lengths = np.r_[0, np.abs(np.diff(polyline)).cumsum()]
    return lengths / lengths[-1]


def build_profile_grid(profile):
    """Return the O-grid of the nearest Karman-Trefftz airfoil, with its wall moved onto `profile`."""

    def compute_wall_shifts(parameters):
        wall = np.array(make_airfoils.build_grid(*parameters, GRID_SIZE[0], 1)[0])
        fractions = measure_arc_fractions(np.append(wall, wall[0]))[:-1]
        return np.interp(fractions, measure_arc_fractions(profile), profile) - wall

    parameters = least_squares(lambda parameters: compute_wall_shifts(parameters).view(float), START).x
    grid = np.array(make_airfoils.build_grid(*parameters, *GRID_SIZE))
    return grid + compute_wall_shifts(parameters) * np.exp(-np.abs(grid - grid[0]))


def solve_surface(path, alpha, case_directory):
    """Return L/D of any airfoil of about the training cases' size and position."""
    make_airfoils.write_case(case_directory, *START, alpha, SPEED)
    make_airfoils.write_mesh(case_directory, build_profile_grid(read_profile(path)).tolist())
    forces = make_airfoils.solve_case(case_directory)
    return forces["Cl"] / forces["Cd"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--alpha", type=float, default=3)
    arguments = parser.parse_args()
    directory = arguments.output_directory
    directory.mkdir(parents=True)
    command = [sys.executable, str(Path(__file__).with_name("design_airfoil.py")), "write"]
    start_path = directory / "start.stl"
    subprocess.run([*command, *map(str, START), start_path], check=True)
    start_ratio = solve_surface(start_path, arguments.alpha, directory / "start_case")
    print(f"start: L/D {start_ratio:.2f} in OpenFOAM")
    searches = {
        "morph": [start_path, "--morph"],
        "cad": [
            "--vary=thickness=0.03:0.12",
            "--vary=camber=0:0.1",
            f"--geometry-command={shlex.join(command)} {{thickness}} {{camber}} {{out}}",
        ],
    }
    gains = {}
    for name, options in searches.items():
        settings = ["--maximize=LD", f"--set=alpha={arguments.alpha}", f"--set=speed={SPEED}"]
        best = run_search(arguments.run_directory, directory / name, [*options, *settings])
        best_name = (directory / name / "summary.csv").read_text().splitlines()[1].partition(",")[0]
        ratio = solve_surface(
            directory / name / f"{best_name}.stl", arguments.alpha, directory / f"{name}_case"
        )
        print(f"{name}: L/D {ratio:.2f} in OpenFOAM, predicted as {best['LD']:.2f}")
        gains[name] = ratio - start_ratio
    print(
        f"--morph gains {gains['morph'] / gains['cad']:.0%} of what the search over thickness and camber "
        f"gains"
    )


if __name__ == "__main__":
    main()
