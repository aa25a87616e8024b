"""`gno optimize`."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message, show_table
from gnocli.cli.options import Device, Memory, Model, QuantityFile, parse_settings
from gnocli.errors import InputError

_SHOWN_DESIGNS = 4  # columns of a front, which fit 80 characters


def optimize(
    model: Model,
    geometry: Annotated[
        Path | None, typer.Argument(metavar="[GEOMETRY]", help="A mesh or a CAD surface.")
    ] = None,
    maximize: Annotated[
        list[str] | None,
        typer.Option(metavar="EXPR", help="A quantity, volume, area, or an expression of them."),
    ] = None,
    minimize: Annotated[
        list[str] | None, typer.Option(metavar="EXPR", help="The same. Two objectives give a Pareto front.")
    ] = None,
    subject_to: Annotated[
        list[str] | None, typer.Option(metavar="'A >= B'", help="A constraint; may be repeated.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=LOW:HIGH]", help="A range, or choices A,B,C; by default those of training."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A fixed value; may be repeated.")
    ] = None,
    geometry_command: Annotated[
        str | None, typer.Option(metavar="'CMD {NAME} {out}'", help="A program that writes the STL {out}.")
    ] = None,
    morph: Annotated[
        bool, typer.Option("--morph", help="Deform GEOMETRY within the training shape modes.")
    ] = False,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="With --morph: faces that do not move; may be repeated."),
    ] = None,
    volume: Annotated[
        str | None,
        typer.Option(
            metavar="1|LOW:HIGH", help="With --morph: the volume, in multiples of that of GEOMETRY."
        ),
    ] = None,
    evaluations: Annotated[
        int | None, typer.Option(metavar="N", help="The number of designs; by default it follows --vary.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The directory for the results.")] = Path("optimisation"),
    margin: Annotated[
        float, typer.Option(metavar="FRACTION", help="The assumed error of a quantity without an interval.")
    ] = 0.1,
    jobs: Annotated[int, typer.Option(metavar="N", help="Geometry commands to run at once.")] = 1,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each geometry command.")] = 600,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same designs.")] = 0,
    quantities: QuantityFile = None,
    device: Device = "auto",
    memory: Memory = None,
) -> None:
    """Search for the design with the best predicted quantity, among those that are familiar to the model.

    Example: gno optimize runs/wing wing.stl --minimize Cd --subject-to 'Cl >= 0.8' --vary alpha --set
    speed=30

    With a CAD script: gno optimize runs/arm --minimize volume --subject-to 'peak <= 90' --vary height=30:42
    --set force=2000 --geometry-command 'python arm.py {height} {out}'
    """
    values = parse_settings(settings or [])
    domains = _parse_domains(vary or [])

    from gnocli.optimisation import api
    from gnocli.optimisation.selection import format_value
    from gnocli.surrogate.model import Surrogate

    with _interrupt_on_termination():
        result = api.optimize(
            Surrogate.load(model, device, memory, quantities),
            geometry,
            maximize=maximize or (),
            minimize=minimize or (),
            subject_to=subject_to or (),
            vary=domains,
            values=values,
            geometry_command=geometry_command,
            morph=morph,
            fix=fix or (),
            volume=volume,
            evaluations=evaluations,
            margin=margin,
            jobs=jobs,
            timeout=timeout,
            seed=seed,
            out=out,
        )
    if rows := result.summary:
        is_front = len([*(maximize or ()), *(minimize or ())]) > 1
        count = min(len(rows), _SHOWN_DESIGNS) if is_front else 1
        shown = [rows[index * (len(rows) - 1) // max(count - 1, 1)] for index in range(count)]
        cells = (
            [name, *(format_value(row.get(name, "")) for row in shown)] for name in rows[0] if name != "case"
        )
        title = f"Pareto front ({len(rows):,} designs)" if is_front else "Best design"
        show_table(title, ["", *(str(row["case"]) for row in shown)], cells)
    assert result.directory
    print_message(f"wrote {result.directory}; open {result.directory / 'report.html'} in a browser")
    if result.is_interrupted:
        raise typer.Exit(1)


def _parse_domains(texts: list[str]) -> dict[str, str | None]:
    domains: dict[str, str | None] = {}
    for text in texts:
        name, separator, domain = text.partition("=")
        if not name or name in domains:
            raise InputError(f'--vary "{text}": give each name once, as NAME, NAME=LOW:HIGH or NAME=A,B,C')
        domains[name] = domain if separator else None
    return domains


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, or they would lose the results and orphan the geometry commands."""
    with ExitStack() as stack:
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
