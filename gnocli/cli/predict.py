"""`gno predict`."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message
from gnocli.cli.options import (
    Device,
    Memory,
    Meshes,
    Model,
    QuantityFile,
    Tables,
    parse_settings,
    select_table,
)
from gnocli.cli.start_up import start_prediction
from gnocli.errors import InputError
from gnocli.values import parse_number


def predict(
    context: typer.Context,
    model: Model,
    meshes: Meshes,
    out: Annotated[Path, typer.Option(help="The directory for the predictions.")] = Path("predictions"),
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="One input's value; may be repeated."),
    ] = None,
    tables: Tables = None,
    at: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the volume fields on this mesh or these points."),
    ] = None,
    plane: Annotated[
        str | None, typer.Option("--slice", metavar="z=VALUE", help="Write the volume fields on this plane.")
    ] = None,
    quantities: QuantityFile = None,
    sensitivities: Annotated[
        list[str] | None,
        typer.Option(
            "--sensitivity",
            metavar="Q",
            help="Differentiate this quantity by each parameter and by the shape; may be repeated.",
        ),
    ] = None,
    times: Annotated[
        str | None, typer.Option(metavar="T,...", help="For a series: the times to write.")
    ] = None,
    summary_only: Annotated[
        bool, typer.Option("--summary-only", help="Write summary.csv and no fields.")
    ] = False,
    initialize: Annotated[
        bool,
        typer.Option(
            "--initialize", help="Write a copy of an OpenFOAM case that starts from the prediction."
        ),
    ] = False,
    device: Device = "auto",
    memory: Memory = None,
) -> None:
    """Predict a model's fields on meshes or CAD surfaces, and write them for ParaView.

    Example: gno predict runs/duct new.vtu --set inlet_velocity=12 --out predictions

    From the geometry alone: gno predict runs/wing wing.stl --set alpha=4 --slice z=0.05

    A design study: gno predict runs/duct duct.vtu --table designs.csv --summary-only
    """
    values = parse_settings(settings or [])
    output_times = _parse_times(times)
    if initialize and (at or plane or times or summary_only or sensitivities):
        raise InputError(
            "--initialize writes a whole case; omit --at, --slice, --times, --summary-only and --sensitivity"
        )

    table = select_table(tables)
    start_prediction(context, meshes)

    from gnocli.data.selection import find_cases_and_table
    from gnocli.runtime.jit import retain_freed_memory
    from gnocli.surrogate.batch_inference import predict_files
    from gnocli.surrogate.jobs import plan_job
    from gnocli.surrogate.model import Surrogate
    from gnocli.surrogate.summary import SUMMARY_FILE, warn_stale_field_files
    from gnocli.surrogate.surfaces.queries import build_query

    surrogate = Surrogate.load(model, device, memory, quantities)
    if at is not None or plane is not None:
        surrogate.check_query()
        retain_freed_memory()
    paths, rows = find_cases_and_table(meshes, table, surrogate.encoding.read_options, for_prediction=True)
    job = plan_job(surrogate, paths, rows, values, may_study=True)
    query = build_query(at, plane)
    if job.is_study:
        print_message(f"the {len(job.names):,} rows of {table} are designs on the mesh {paths[0]}")
    elif rows and len(rows.row_names) > len(paths):
        print_message(
            f"{len(rows.row_names) - len(paths):,} rows of {table} name other cases, and are not predicted"
        )
    written = {}  # by case index with --summary-only, where the results come in the job's order
    results = predict_files(surrogate, job, out, output_times, not summary_only, query, sensitivities or ())
    if initialize:
        from gnocli.surrogate.initialization import initialize_cases

        results = initialize_cases(surrogate, job, out)
    for index, result in enumerate(results):
        if isinstance(result, InputError):
            print_message(f"error: {result}")
        else:
            written[index] = result
    count = f"{len(written):,} of {len(job.names):,}"
    if written and summary_only:
        warn_stale_field_files(out, (job.file_stems[index] for index in written))
        print_message(f"wrote {count} rows to {out / SUMMARY_FILE}")
    elif written and initialize:
        first_path = next(iter(written.values()))
        print_message(f"wrote {count} cases to {out}, with {SUMMARY_FILE}; run the solver in {first_path}")
    elif written:
        first_path = next(iter(written.values()))
        print_message(
            f"wrote {count} predictions to {out}, with {SUMMARY_FILE}; open {first_path} in ParaView"
        )
        if sensitivities and surrogate.shape_mode_count:
            print_message(
                f"sensitivity fields are restricted to the training cases' shape modes: "
                f"{surrogate.shape_mode_count}"
            )
    if len(written) < len(job.names):
        raise typer.Exit(2)


def _parse_times(text: str | None) -> list[float]:
    parts = re.split(r"[;\s]+" if ";" in text else r"[,\s]+", text.strip(",; ")) if text else []
    times = [parse_number(part) for part in parts]
    if not all(time is not None and math.isfinite(time) for time in times):
        raise InputError(f'--times "{text}": give numbers with commas between them, such as 0.5,1,1.5')
    return sorted({time for time in times if time is not None})
