"""What a command does before it imports torch, which takes seconds."""

from collections.abc import Sequence

import typer


def start_prediction(context: typer.Context, patterns: Sequence[str]) -> None:
    """Report a wrong path, and start the processes that can prepare during the import."""
    from gnocli.meshes.io.discovery import expand_pattern
    from gnocli.meshes.io.workers import preload_reader

    first_paths = [expand_pattern(pattern)[0] for pattern in patterns]
    preload_reader(first_paths[0], "gnocli.surrogate.surfaces.loading")

    from gnocli.runtime.background_compile import compile_in_background

    context.with_resource(compile_in_background("predict"))
