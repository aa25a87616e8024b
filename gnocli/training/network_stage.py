"""The stage that trains the network: the loop, with checkpoints and ensembling around it."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from gnocli.errors import InputError, warn_user
from gnocli.models import Network
from gnocli.recipe.kinds import LocalGlobal
from gnocli.report.assessment import HISTORY_FILE
from gnocli.runtime.ledger import OutputDirectory
from gnocli.runtime.storage import format_csv
from gnocli.training.checkpoint import CHECKPOINT_FILE, describe_differences, load_checkpoint, save_checkpoint
from gnocli.training.distributed import DistributedContext
from gnocli.training.ensembling import REFIT_FRACTION, EnsembleSchedule
from gnocli.training.loop import TrainState, create_step, iterate_steps
from gnocli.training.mirrored_cases import add_mirrored_cases, remove_flag_weights
from gnocli.training.optimiser import Soap
from gnocli.training.run_directory import RUN_SOURCE, write_recipe
from gnocli.training.setup import TrainingSetup, initialise_network

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingMonitor:
    """Both functions are called after each step."""

    on_step: Callable[[TrainState], None] = lambda state: None
    should_stop: Callable[[], bool] = lambda: False


NO_MONITOR = TrainingMonitor()


def log_validation(state: TrainState) -> None:
    """Log the progress if the last step ended in a validation."""
    if state.history and state.history[-1]["step"] == state.step:
        logger.info("%s", state.describe_progress())


def train_network(
    setup: TrainingSetup,
    directory: OutputDirectory | None,
    resume: bool,
    monitor: TrainingMonitor,
    context: DistributedContext,
) -> tuple[Network, Network, TrainState]:
    """Train a copy of the initial network. Only rank zero has a `directory`.

    Returns:
        The final network, the network before its refit on the validation cases, and the loop's state.
    """
    setup = add_mirrored_cases(setup)
    assert setup.initial_network is not None
    recipe = setup.recipe
    identity = _describe_run(setup)
    if differences := describe_differences(context.broadcast_object(identity), identity):
        raise InputError(f"rank {context.rank} has different data or settings from rank 0: {differences}")
    network = deepcopy(setup.initial_network)
    optimiser = Soap(network.parameters())
    is_fine_tuning = bool(recipe.training.start_from)
    max_members = recipe.model.members if isinstance(recipe.model, LocalGlobal) and not is_fine_tuning else 1
    ensemble = EnsembleSchedule(
        network,
        optimiser,
        max_members,
        partial(initialise_network, recipe, setup.encoding, factory=setup.network_factory),
    )
    tensors = optimiser.get_state() | {"best": ensemble.best_weights}
    state = TrainState()
    if setup.sampler.refit_count:
        tensors["held_out"] = ensemble.held_out_weights
        state.refit_fraction = REFIT_FRACTION
    if directory:
        if resume and (directory.path / CHECKPOINT_FILE).exists():
            state = load_checkpoint(directory.path / CHECKPOINT_FILE, identity, tensors)
            logger.info("resuming from step %s", f"{state.step:,}")
        elif resume:
            logger.info("%s holds no checkpoint yet, so the run starts from the beginning", directory.path)
        write_recipe(recipe, directory)
    state = context.broadcast_object(state)
    context.broadcast_tensors(tensors.values())

    step = create_step(
        network, optimiser, setup.sampler, setup.validation_cases, recipe.training, state, context
    )
    checkpoint_time = time.monotonic()
    for _ in iterate_steps(
        step, setup.sampler, setup.validation_cases, recipe.training, state, ensemble.best_weights[0]
    ):
        ensemble.advance_phase(state)
        monitor.on_step(state)
        if context.all_reduce_max(monitor.should_stop()):
            break
        if directory and time.monotonic() - checkpoint_time >= recipe.training.checkpoint_seconds:
            try:
                save_checkpoint(directory.path / CHECKPOINT_FILE, identity, tensors, state)
            except OSError as error:
                warn_user(f"{error}. Training continues, and the last checkpoint remains")
            checkpoint_time = time.monotonic()
    if directory:
        save_checkpoint(directory.path / CHECKPOINT_FILE, identity, tensors, state)
        if state.history:
            directory.write_text(HISTORY_FILE, RUN_SOURCE, format_csv(state.history))
    final_network, held_out_network = ensemble.build_ensembles(state)
    return remove_flag_weights(final_network, setup), remove_flag_weights(held_out_network, setup), state


def _describe_run(setup: TrainingSetup) -> dict[str, Any]:
    """Return all that determines the weights, keyed as in the recipe."""
    recipe = setup.recipe
    unrelated = {"start_from", "checkpoint_seconds", "report"}
    if not recipe.training.mirrors:  # as in checkpoints from before this key
        unrelated.add("mirrors")
    identity = recipe.model_dump(
        mode="json", exclude={"data": True, "quantities": True, "training": unrelated}
    )
    if setup.encoding.shape:
        identity["geometry"] = list(setup.dataset.geometry_groups)
        identity["quantities"] = recipe.model_dump(mode="json", exclude_none=True)[
            "quantities"
        ]  # in the loss
    else:  # as in checkpoints from before this key
        identity["model"].pop("senders", None)
    return identity | {
        "data": recipe.data.model_dump(
            mode="json", include={"inputs", "outputs", "categories", "symmetries", "turns"}
        ),
        "fingerprint": setup.dataset.fingerprint,
        "files": setup.dataset.files,
    }
