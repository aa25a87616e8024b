"""The search for mirrors under which the solved cases resemble solutions of the same problem."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.data.splits import MIN_CALIBRATION_CASES
from gnocli.errors import InputError, prefix_errors
from gnocli.models import Network
from gnocli.recipe.symmetries import AXIS_NAMES, Axis
from gnocli.training.distributed import SINGLE_PROCESS, DistributedContext
from gnocli.training.hyperparameters import estimate_case_visits
from gnocli.training.loop import TrainState, iterate_steps
from gnocli.training.loss import compute_relative_errors
from gnocli.training.mirrored_cases import build_mirror_group, describe_mirror_objection, mirror_cases
from gnocli.training.optimiser import Soap
from gnocli.training.setup import TrainingSetup, initialise_network
from gnocli.training.step import TrainingStep

_PROBE_STEP_COUNT = 500
MIN_CASE_VISITS = 20_000  # of a budget that repays the probe
_PROBE_BATCH_SIZE = 2
_PROBE_SIZE = {"width": 32, "hidden": 32, "layers": 3}
_MAX_TRAINING_NODES = 2_000_000  # the mirrored cases stay in memory
_MAX_PROBE_ERROR = 0.4  # a probe that has learned less cannot tell a symmetry from none
_MAX_ERROR_RATIO = 1.4  # of the mirrored validation cases' error to the originals'

logger = logging.getLogger(__name__)


def resolve_mirrors(setup: TrainingSetup, context: DistributedContext = SINGLE_PROCESS) -> TrainingSetup:
    """Return `setup` with training.mirrors set to those that a search finds, unless the recipe gives them."""
    training = setup.recipe.training
    if training.mirrors and training.start_from:  # as in the recipe of the run that is continued
        logger.info("training.mirrors does not apply to fine-tuning")
        return _replace_mirrors(setup, ())
    if training.mirrors:
        with prefix_errors("training.mirrors"):
            if objection := describe_mirror_objection(setup):
                raise InputError(f"{objection}; remove the key")
            build_mirror_group(setup, training.mirrors)  # raises its errors before the run directory exists
    if training.mirrors is not None or not _is_search_useful(setup):
        return setup
    mirrors = context.broadcast_object(find_mirrors(setup) if context.is_rank_zero else ())
    for axis in mirrors:
        logger.info(
            "the cases mirrored in %s about their centre resemble solved cases, so the network learns from "
            "them too; training.mirrors=[] turns that off",
            axis,
        )
    return _replace_mirrors(setup, mirrors)


def _replace_mirrors(setup: TrainingSetup, mirrors: tuple[Axis, ...]) -> TrainingSetup:
    training = setup.recipe.training.model_copy(update={"mirrors": mirrors})
    return replace(setup, recipe=setup.recipe.model_copy(update={"training": training}))


def find_mirrors(setup: TrainingSetup) -> tuple[Axis, ...]:
    """Return the axes for which a small network predicts the mirrored validation cases about as well."""
    candidates: dict[Axis, list[EncodedCase]] = {}
    for axis in setup.encoding.frame.axes:
        name = AXIS_NAMES[axis]
        with suppress(InputError):  # the meshes are not centred on the plane, or a field has no known rule
            group = build_mirror_group(setup, [name])
            # A case that equals its own mirror image is omitted, since it adds nothing.
            candidates[name] = mirror_cases(setup, group, setup.validation_records, setup.validation_cases)
    if not any(candidates.values()):
        return ()
    logger.info("testing for mirror symmetries")
    probe = _train_probe(setup)
    errors = _compute_output_errors(probe, setup.validation_cases)
    if not errors.mean() <= _MAX_PROBE_ERROR:
        return ()
    return tuple(
        axis
        for axis, cases in candidates.items()
        if cases and (_compute_output_errors(probe, cases) <= _MAX_ERROR_RATIO * errors).all()
    )


def _is_search_useful(setup: TrainingSetup) -> bool:
    """Where POD applies, it is usually the more accurate."""
    if setup.pod_fit or describe_mirror_objection(setup):
        return False
    case_count = len(setup.fitted_records)
    node_count = len(setup.sampler.cases[0].inputs)
    return (
        len(setup.validation_records) >= MIN_CALIBRATION_CASES
        and case_count * node_count <= _MAX_TRAINING_NODES
        and estimate_case_visits(setup.recipe.training, case_count, node_count, setup.hardware)
        >= MIN_CASE_VISITS
    )


def _train_probe(setup: TrainingSetup) -> Network:
    recipe = setup.recipe
    model = setup.model_settings.model_copy(update=_PROBE_SIZE)
    network = initialise_network(recipe.model_copy(update={"model": model}), setup.encoding, 0).to(
        setup.device
    )
    step = TrainingStep(network, Soap(network.parameters()))
    sampler = replace(setup.sampler, batch_size=_PROBE_BATCH_SIZE)
    settings = recipe.training.model_copy(update={"steps": _PROBE_STEP_COUNT})
    best_weights = step.optimiser.weights.clone()
    for _ in iterate_steps(step, sampler, setup.validation_cases[:1], settings, TrainState(), best_weights):
        pass
    return network


@torch.no_grad()
def _compute_output_errors(network: Network, cases: Sequence[EncodedCase]) -> Tensor:
    return torch.cat([compute_relative_errors(network, [case]) for case in cases]).mean(0)
