"""The `gno` command: the only place that prints or exits.

A command is a function in a separate file, which imports heavy libraries only when it runs.
"""

import atexit
import gc
import sys
from typing import Annotated

import typer

from gnocli.cli.bench import bench
from gnocli.cli.build_graph import build_graph
from gnocli.cli.console import escape_unencodable_output, print_log_messages, print_message, print_warnings
from gnocli.cli.evaluate import evaluate
from gnocli.cli.init import init
from gnocli.cli.inspect import inspect
from gnocli.cli.optimize import optimize
from gnocli.cli.paraview import paraview
from gnocli.cli.predict import predict
from gnocli.cli.sample import sample
from gnocli.cli.train import train
from gnocli.errors import InputError, is_out_of_memory

app = typer.Typer(
    help="Learn a surrogate from a directory of simulation results, and predict their fields on new meshes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"gno {version('gnocli')}")
        except PackageNotFoundError:
            print("gno (run from source, not installed)")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Each option acts through its callback."""


for command in (inspect, init, build_graph, train, predict, optimize, evaluate, paraview, bench, sample):
    app.command()(command)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would report its objects as leaks
        gc.freeze()


def main() -> None:
    # Collecting the objects that torch and Numba import, on the way in and out, takes half a second.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    escape_unencodable_output()
    try:
        with print_log_messages(), print_warnings():
            app(prog_name="gno")
    except InputError as error:
        print_message(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        print_message(f"error: {error}")
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print_message(
            "error: out of memory. To train, lower training.nodes, training.batch_size or model.width; "
            "to predict, lower --memory; or use a machine with more"
        )
        sys.exit(1)
