"""`gno build-graph`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message, show_table
from gnocli.cli.options import Meshes
from gnocli.errors import InputError, prefix_errors
from gnocli.values import parse_number


def build_graph(
    meshes: Meshes,
    out: Annotated[Path, typer.Option(help="The directory for the graph files.")] = Path("graphs"),
    radius: Annotated[
        str | None, typer.Option(metavar="R", help="A length in the mesh's units, or auto.")
    ] = None,
    recipe: Annotated[Path | None, typer.Option(help="Read the meshes as this recipe does.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Also write the edges for ParaView.")] = False,
) -> None:
    """Write a graph file for each mesh. `train` and `predict` accept them in place of the meshes.

    Example: gno build-graph sample_meshes/train --out graphs --view
    """
    from gnocli.data.case_list import get_array_layout
    from gnocli.meshes.io.array_files import DEFAULT_LAYOUT
    from gnocli.meshes.io.discovery import find_cases
    from gnocli.recipe.load import load_recipe

    settings = load_recipe(recipe) if recipe else None
    resolved_radius = _parse_radius(radius) if radius else settings.graph.radius if settings else "auto"
    paths = find_cases(meshes, layout=get_array_layout(settings.data) if settings else DEFAULT_LAYOUT)

    from gnocli.data.graph_export import build_graph_files

    rows = []
    for statistics in build_graph_files(
        paths, out, resolved_radius, settings.data if settings else None, view
    ):
        neighbour_counts = statistics.neighbour_counts
        size_cells = (
            f"{len(neighbour_counts):,}",
            f"{neighbour_counts.sum():,}",
            f"{neighbour_counts.mean():.1f} ({neighbour_counts.min()} to {neighbour_counts.max()})",
        )
        rows.append([statistics.name, *size_cells])
    show_table(
        f"Graphs of radius {statistics.radius:.4g}", ["case", "nodes", "edges", "neighbours per node"], rows
    )
    print_message(
        f"wrote {len(rows)} graph files to {out}" + (f", and their edges to {out / 'views'}" if view else "")
    )


def _parse_radius(text: str) -> float | str:
    if text.strip().casefold() == "auto":
        return "auto"
    with prefix_errors("--radius"):
        length = parse_number(text)
    if length is not None and 0 < length < math.inf:
        return length
    raise InputError(f'--radius "{text}": give a positive length in the mesh\'s units, or auto')
