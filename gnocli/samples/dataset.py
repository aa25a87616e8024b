"""Generation of a directory of solved cases, with a recipe that trains on them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gnocli.errors import InputError, suggest_name
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.io.write import write_mesh
from gnocli.runtime.storage import write_csv, write_text
from gnocli.samples import bracket, darcy, navier_stokes, plate
from gnocli.samples.solution import Solution

logger = logging.getLogger(__name__)

FIRST_TEST_NUMBER = 1000
MAX_CASES = 100_000
SEED_STRIDE = 1_000_000  # so that the sets of two seeds share no case
TABLE_FILE = "cases.csv"
RECIPE_FILE = "recipe.yaml"
PEAK_STRESS = {"peak_stress": {"max": "von_mises"}}


@dataclass(frozen=True)
class SampleProblem:
    solve_case: Callable[[np.random.Generator, int], Solution]
    default_resolution: int
    resolution_range: tuple[
        int, int
    ]  # the minimum that gives a valid mesh, and the maximum that solves in a few GB
    recipe_data: dict[str, Any]  # the recipe's `data` section
    training_minutes: int


PROBLEMS = {
    "plate": SampleProblem(plate.solve_case, 30, (20, 300), {"outputs": ["von_mises", "displacement"]}, 1),
    "darcy": SampleProblem(darcy.solve_case, 32, (4, 1025), {"inputs": ["a"], "outputs": ["u"]}, 3),
    "navier-stokes": SampleProblem(
        navier_stokes.solve_case,
        32,
        (4, 1025),
        {"inputs": ["initial_vorticity"], "outputs": ["vorticity"], "periods": [[1, 0, 0], [0, 1, 0]]},
        3,
    ),
    "bracket": SampleProblem(
        bracket.solve_case,
        20,
        (14, 40),
        {"table": TABLE_FILE, "inputs": list(bracket.LOAD_NAMES), "outputs": ["von_mises", "displacement"]},
        5,
    ),
}


def write_samples(
    name: str,
    output_directory: Path,
    case_count: int = 120,
    test_count: int | None = None,
    resolution: int | None = None,
    seed: int = 0,
) -> Path:
    """Write train/, test/ and a recipe for the problem `name`, and return the recipe's path."""
    if name not in PROBLEMS:
        raise InputError(f'there is no example problem "{name}"; {suggest_name(name, PROBLEMS)}')
    problem = PROBLEMS[name]
    test_count = max(1, case_count // 10) if test_count is None else test_count
    resolution = problem.default_resolution if resolution is None else resolution
    _check_range("--cases", case_count, 1, MAX_CASES)
    _check_range("--tests", test_count, 1, MAX_CASES)
    _check_range(f"--resolution of {name}", resolution, *problem.resolution_range)
    _check_range("--seed", seed, 0, 2**32 - 1)
    for child_name in ("train", "test", TABLE_FILE, RECIPE_FILE):
        target = output_directory / child_name
        if target.exists():
            raise InputError(f"{target}: already exists, and is never overwritten; choose another --out")

    first_number = seed * SEED_STRIDE
    splits = {
        "train": (first_number, case_count),
        "test": (first_number + max(FIRST_TEST_NUMBER, case_count), test_count),
    }
    paths = [
        output_directory / split / f"{name.replace('-', '_')}_{number:04d}.vtu"
        for split, (start, count) in splits.items()
        for number in range(start, start + count)
    ]
    for split in splits:
        (output_directory / split).mkdir(parents=True)
    rows = []
    for index, parameters in enumerate(map_files(partial(_write_sample, problem, resolution), paths)):
        if isinstance(parameters, InputError):
            raise OSError(
                f"{paths[index]}: was not written, because its process crashed; check that the disk has room "
                "or, if memory ran out, lower --resolution"
            )
        if isinstance(parameters, OSError):
            raise parameters
        rows.append({"case": paths[index].stem, **parameters})
        if 5 * len(rows) // len(paths) > 5 * index // len(paths):  # after each fifth of the cases
            logger.info(f"solved {len(rows):,} of {len(paths):,} cases")

    if "table" in problem.recipe_data:
        write_csv(output_directory / TABLE_FILE, rows)
    recipe = {
        "data": {"cases": "train/*.vtu", "test": "test/*.vtu", **problem.recipe_data},
        **({"quantities": PEAK_STRESS} if "von_mises" in problem.recipe_data["outputs"] else {}),
        "training": {"minutes": problem.training_minutes},
    }
    write_text(output_directory / RECIPE_FILE, yaml.safe_dump(recipe, sort_keys=False))
    return output_directory / RECIPE_FILE


def _write_sample(problem: SampleProblem, resolution: int, path: Path) -> dict[str, float] | OSError:
    """Solve and write the case whose seed is the number in `path`. Return its parameters.

    An OSError is returned, not raised, so that it reaches the parent of a worker process.
    """
    solution = problem.solve_case(np.random.default_rng(int(path.stem.rpartition("_")[2])), resolution)
    try:
        write_mesh(solution.to_mesh(str(path)), path)
    except OSError as error:
        return error
    return solution.parameters


def _check_range(option: str, value: int, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{option} must be from {minimum:,} to {maximum:,}, not {value:,}")
