"""`gno train`."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gnocli.cli.console import print_message, show_table, stderr_console
from gnocli.cli.evaluate import show_errors
from gnocli.cli.options import Device

if TYPE_CHECKING:
    from gnocli.training.loop import TrainState

_PREDICTOR_LABELS = {"pod": "POD", "network": "network"}


def train(
    context: typer.Context,
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="A YAML recipe.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run directory.  [default: runs/NAME]")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the run's checkpoint.")] = False,
    device: Device = "auto",
    devices: Annotated[
        int, typer.Option(min=1, help="GPUs, or processes on a CPU, to divide each step.")
    ] = 1,
) -> None:
    """Train a model on the cases that a recipe names.

    Example: gno train recipe.yaml training.minutes=3
    """
    from gnocli.recipe.load import load_recipe

    load_recipe(recipe, overrides or ())  # before torch loads, so that a mistake shows at once

    from gnocli.runtime.background_compile import compile_in_background

    stop_compiling = context.with_resource(compile_in_background("train"))

    from gnocli.report import REPORT_FILE
    from gnocli.runtime.jit import retain_freed_memory
    from gnocli.training.api import launch_training
    from gnocli.training.network_stage import TrainingMonitor

    retain_freed_memory()
    with _display_progress() as show_progress, _catch_stop_signals() as should_stop:

        def finish_step(state: "TrainState") -> None:
            stop_compiling()  # the first step has compiled its kernels, and the next ones need every core
            show_progress(state)

        monitor = TrainingMonitor(finish_step, should_stop)
        result = launch_training(recipe, overrides or (), out, device, resume, devices, monitor)
    if not result.is_rank_zero:
        return
    directory = result.directory
    metrics = result.metrics
    if metrics is None:
        print_message(f"stopped early, and wrote the model so far to {directory}")
        print_message(f"to continue, repeat the command with --resume --out {directory}")
        raise typer.Exit(1)
    _show_predictors(metrics["methods"])
    split = next(iter(metrics))
    show_errors(f"Errors ({split} cases: {metrics['cases'][split]:,})", metrics[split], metrics["quantities"])
    print_message(f"wrote {directory}")
    if (directory / REPORT_FILE).exists():
        print_message(f"open {directory / REPORT_FILE} in a browser")
    if first := min((directory / "predictions").glob("*.[vp][tv][ud]"), default=None):
        print_message(f"open {first} in ParaView")


def _show_predictors(comparison: Mapping[str, Any]) -> None:
    """Show which predictor each output takes, if there was a choice."""
    if not all(len(output["centred_l2"]) > 1 for output in comparison.values()):
        return
    rows = (
        [
            name,
            *(f"{output['centred_l2'][predictor] or 0:#.3g}" for predictor in _PREDICTOR_LABELS),
            _PREDICTOR_LABELS[output["chosen"]],
        ]
        for name, output in comparison.items()
    )
    show_table("Centred L2 in validation", ["output", *_PREDICTOR_LABELS.values(), "chosen"], rows)
    if any(output["chosen"] == "pod" for output in comparison.values()):
        print_message("POD serves the training cases' mesh, and the network every other")


@contextmanager
def _display_progress() -> Iterator[Callable[["TrainState"], None]]:
    """A bar on a terminal; elsewhere a plain line at each validation."""
    from rich.progress import BarColumn, Progress, TextColumn

    from gnocli.training.network_stage import log_validation

    if not stderr_console.is_terminal:
        yield log_validation
        return
    bar = Progress(
        "training",
        BarColumn(),
        TextColumn("{task.description}"),
        console=stderr_console,
        refresh_per_second=2,
    )
    task = bar.add_task("", total=1)

    def show_progress(state: "TrainState") -> None:
        bar.start()
        bar.update(task, completed=state.fraction, description=state.describe_progress())

    try:
        yield show_progress
    finally:
        bar.stop()


@contextmanager
def _catch_stop_signals() -> Iterator[Callable[[], bool]]:
    """From the first step on, Ctrl-C or SIGTERM asks the run to save and stop. A second one ends it."""
    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_installed = False
    is_requested = False

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        nonlocal is_requested
        is_requested = True
        restore_handlers()

    def should_stop() -> bool:
        nonlocal is_installed
        if not is_installed:
            is_installed = True
            for number in previous_handlers:
                signal.signal(number, request_stop)
        return is_requested

    try:
        yield should_stop
    finally:
        restore_handlers()
