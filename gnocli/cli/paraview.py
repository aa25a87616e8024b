"""`gno paraview`."""

from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import escape_control_characters, print_message


def paraview(
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL]...", help="Model files or run directories, to get sliders."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The plug-in's directory.  [default: in the user's configuration]")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", hidden=True)] = False,
) -> None:
    """Install the ParaView plug-in, which predicts live as sliders move, and print its path.

    Example: gno paraview runs/wing
    """
    if serve:
        from gnocli.paraview.server import serve_standard_streams
        from gnocli.runtime.jit import retain_freed_memory

        retain_freed_memory()
        serve_standard_streams()
        return

    from gnocli.paraview.installation import PLUGIN_FILE, install_plugin

    output_directory = (out or Path(typer.get_app_dir("gno"), "paraview")).absolute()
    paths_by_name = install_plugin(output_directory, models or [])
    print(escape_control_characters(str(output_directory / PLUGIN_FILE)))
    print_message(
        "in ParaView, open Tools > Manage Plugins > Load New, select this file and tick Auto Load; if it is "
        "loaded, restart ParaView"
    )
    for name, path in paths_by_name.items():
        print_message(f"Filters > gno > {name}_filter has the sliders of {path}")
    if not paths_by_name:
        print_message("for a filter with a model's parameters as sliders, run: gno paraview MODEL")
