"""`gno bench`."""

from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message, show_json, show_table
from gnocli.cli.console import stdout_console as terminal
from gnocli.cli.options import Device, Json


def bench(
    suite: Annotated[
        str, typer.Argument(help="layers, pipeline, accuracy, paper, scale, or a recipe file.")
    ] = "layers",
    full: Annotated[bool, typer.Option("--full", help="Run the long mode, with every size.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PART,...", help="Run only these parts of the suite.")
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Directory of cases, as `gno sample` writes it."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="For accuracy: the budget of each trial.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="For accuracy: trials per model.")] = None,
    device: Device = "auto",
    out: Annotated[Path, typer.Option(file_okay=False, help="Directory for the JSON and the plot.")] = Path(
        "bench-results"
    ),
    as_json: Json = False,
) -> None:
    """Benchmark gno against baselines on this machine.

    Example: gno bench layers --only headline
    """
    from gnocli.bench.suites import SuiteOptions, run_suite
    from gnocli.runtime.devices import choose_device
    from gnocli.runtime.jit import retain_freed_memory

    retain_freed_memory()
    parts = tuple(name.strip() for names in only or () for name in names.split(","))
    result = run_suite(suite, SuiteOptions(choose_device(device), full, parts, cases, minutes, seeds, out))
    if as_json:
        show_json(result.to_json())
    else:
        terminal.print(result.hardware)
        for table in result.tables:
            show_table(table.title, table.columns, table.format_rows())
            if table.note:
                terminal.print(table.note)
    print_message(f"wrote {' and '.join(map(str, result.write_files(out)))}")
