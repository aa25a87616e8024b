"""`gno sample`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message


def sample(
    problem: Annotated[str, typer.Argument(help="plate, darcy, navier-stokes or bracket.")],
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="The directory to write.  [default: samples/PROBLEM]")
    ] = None,
    cases: Annotated[int, typer.Option(help="How many training cases.")] = 120,
    tests: Annotated[
        int | None, typer.Option(help="How many test cases.  [default: a tenth of those]")
    ] = None,
    resolution: Annotated[
        int | None, typer.Option(help="About how many nodes along a side; twice as many halve the spacing.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives other cases.")] = 0,
) -> None:
    """Solve example cases, and write a recipe that trains on them.

    Example: gno sample plate --out plates --cases 200
    """
    from gnocli.samples.dataset import write_samples

    recipe_path = write_samples(problem, out or Path("samples", problem), cases, tests, resolution, seed)
    print_message(f"wrote {recipe_path.parent}; train with: gno train {shlex.quote(str(recipe_path))}")
