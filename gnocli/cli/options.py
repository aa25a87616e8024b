"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from gnocli.errors import InputError

Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps; auto takes CUDA if it is there.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Memory = Annotated[
    float | None, typer.Option(metavar="GB", help="A mesh whose pass would take more goes in tiles.")
]
Meshes = Annotated[list[str], typer.Argument(metavar="MESH...", help="Files, directories or quoted globs.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or its run directory.")]
QuantityFile = Annotated[
    Path | None,
    typer.Option("--quantities", metavar="FILE", help="Further quantities, in YAML as in a recipe."),
]
Tables = Annotated[
    list[Path] | None,
    typer.Option("--table", metavar="PATH", help="Parameters, a row for each case (CSV or .xlsx)."),
]


def select_table(tables: list[Path] | None) -> Path | None:
    """The option is a list, since the parser would otherwise drop all but the last of several."""
    if tables and len(tables) > 1:
        raise InputError(f"--table is given {len(tables)} times; put all the rows into one table")
    return tables[0] if tables else None


def parse_settings(settings: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for setting in settings:
        name, _, value = setting.rpartition("=")
        if not name or not value or name in values:
            raise InputError(f'--set "{setting}": give each input once, as NAME=VALUE')
        values[name] = value
    return values
