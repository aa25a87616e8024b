"""Training from Python."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from gnocli.recipe.load import load_recipe
from gnocli.runtime.torch_state import use_torch_defaults
from gnocli.surrogate.model import Surrogate
from gnocli.training.distributed import join_process_group
from gnocli.training.network_stage import TrainingMonitor, log_validation
from gnocli.training.run import RunResult, run_training
from gnocli.training.run_directory import choose_run_directory

logger = logging.getLogger(__name__)


def train(
    recipe: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    resume: bool = False,
    devices: int = 1,
) -> Surrogate:
    """Do what `gno train` does, and return the model. Progress goes to the logger "gnocli", at level INFO.

    Args:
        recipe: The path of a YAML recipe.
        overrides: Changes to it, each "section.key=value".
        out: The run directory. The default is the next unused runs/NAME.
        device: "cpu", "cuda", "cuda:N", "mps", or "auto" for a CUDA GPU where there is one.
        resume: Whether to continue from the checkpoint in the run directory.
        devices: The number of GPUs, or of processes on a CPU, that divide each step.

    Raises:
        InputError: The recipe, a case or the table is invalid, or the run directory is in use.
        OSError: A file cannot be written, or another process of the run has ended.

    Warns:
        GnoWarning: A case is left out, or is fitted far worse than the others.
    """
    override_list = [overrides] if isinstance(overrides, str) else list(overrides)
    output_directory = Path(out) if out else None
    monitor = TrainingMonitor(on_step=log_validation)
    result = launch_training(Path(recipe), override_list, output_directory, device, resume, devices, monitor)
    if result.is_rank_zero:
        logger.info("wrote %s", result.directory)
    return result.model


@use_torch_defaults()
def launch_training(
    recipe_path: Path,
    overrides: Sequence[str],
    output_directory: Path | None,
    device: str,
    resume: bool,
    device_count: int,
    monitor: TrainingMonitor,
) -> RunResult:
    """Start or join the run's processes, choose its directory, and train."""
    recipe = load_recipe(recipe_path, overrides)
    arguments = ["train", "--device", str(device), "--", str(recipe_path), *overrides]
    with join_process_group(device_count, device, arguments) as context:
        directory = (
            choose_run_directory(output_directory, recipe_path, resume) if context.is_rank_zero else None
        )
        directory = context.broadcast_object(directory)
        if not context.is_rank_zero:
            monitor = TrainingMonitor(should_stop=monitor.should_stop)
        logger.info("reading the cases")
        return run_training(recipe, directory, device, resume, monitor, context)
