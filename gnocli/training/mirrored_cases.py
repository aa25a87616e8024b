"""Mirrored cases as an auxiliary task, for a symmetry that is found and not declared.

Each mirrored case has a flag among its inputs, so the network can learn whatever asymmetry there is. Real
cases have zeros there, and the flags' weights are removed after training.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from gnocli.data.augmentation import (
    AugmentedCases,
    SymmetryGroup,
    build_duplicate_detector,
    build_symmetry_group,
)
from gnocli.data.batch import EncodedCase
from gnocli.data.dataset import CaseRecord
from gnocli.models import Network, Widths, build_network
from gnocli.models.local_global import LocalGlobalNetwork
from gnocli.models.output_transform import add_sinh_transform
from gnocli.recipe.kinds import LocalGlobal
from gnocli.recipe.symmetries import AXIS_NAMES, Axis, Symmetry
from gnocli.surrogate.serialization import compute_widths
from gnocli.training.loss import compute_output_factors, weight_outputs
from gnocli.training.setup import TrainingSetup, initialise_network


def describe_mirror_objection(setup: TrainingSetup) -> str | None:
    """Return why the run cannot learn from flagged mirror images, or None."""
    recipe = setup.recipe
    if recipe.data.symmetries:
        return "data.symmetries is given too"
    if recipe.training.start_from or not isinstance(setup.model_settings, LocalGlobal):
        return "it serves only a new default network"
    if setup.encoding.shape or setup.sampler.fitted_count != len(setup.fitted_records):
        return "it serves only a network that reads whole meshes"
    return None


def list_mirror_symmetries(setup: TrainingSetup, axes: Sequence[Axis]) -> tuple[Symmetry, ...]:
    """The planes pass through the centre of the training meshes' bounding box."""
    frame = setup.encoding.frame
    centre = dict(zip(frame.axes, frame.centre, strict=True))
    through = [centre.get(axis, 0.0) for axis in range(len(AXIS_NAMES))]
    return tuple(Symmetry.model_validate({"mirror": axis, "through": through}) for axis in axes)


def build_mirror_group(setup: TrainingSetup, axes: Sequence[Axis]) -> SymmetryGroup:
    data = setup.recipe.data.model_copy(update={"symmetries": list_mirror_symmetries(setup, axes)})
    return build_symmetry_group(data, [*setup.dataset.inputs, *setup.dataset.outputs], setup.fitted_records)


def mirror_cases(
    setup: TrainingSetup, group: SymmetryGroup, records: Sequence[CaseRecord], cases: Sequence[EncodedCase]
) -> list[EncodedCase]:
    """Return the images of `records`, encoded as `cases`, except those equal to a validation case."""
    factors = compute_output_factors(setup.recipe.training.weights, setup.dataset.outputs)
    is_held_out = build_duplicate_detector(setup.validation_cases)
    augmented = AugmentedCases(
        group, setup.encoding, records, cases, is_held_out, partial(weight_outputs, factors)
    )
    return augmented[len(cases) :]


def add_mirrored_cases(setup: TrainingSetup) -> TrainingSetup:
    """Return the network stage's setup: with the cases of training.mirrors, and inputs for their flags."""
    if not (axes := setup.recipe.training.mirrors):
        return setup
    group = build_mirror_group(setup, axes)
    flags = torch.eye(len(group.isometries) + 1)[:, 1:]  # a row for the identity, then one for each isometry

    def list_cases(records: Sequence[CaseRecord], originals: Sequence[EncodedCase]) -> list[EncodedCase]:
        images = (
            mirror_cases(setup, replace(group, isometries=[isometry]), records, originals)
            for isometry in group.isometries
        )
        return [
            _append_inputs(case, row)
            for row, cases in zip(flags, (originals, *images), strict=True)
            for case in cases
        ]

    def build_flagged_network(widths: Widths) -> Network:
        network = build_network(setup.model_settings, replace(widths, inputs=widths.inputs + flags.shape[1]))
        return add_sinh_transform(network, setup.encoding.sinh_transforms)

    sampler = setup.sampler
    fitted = list_cases(setup.fitted_records, sampler.cases[: sampler.fitted_count])
    refitted = list_cases(
        setup.validation_records[: sampler.refit_count], sampler.cases[sampler.fitted_count :]
    )
    return replace(
        setup,
        sampler=replace(sampler, cases=fitted + refitted, refit_count=len(refitted)),
        validation_cases=[_append_inputs(case, flags[0]) for case in setup.validation_cases],
        initial_network=initialise_network(setup.recipe, setup.encoding, 0, build_flagged_network).to(
            setup.device
        ),
        network_factory=build_flagged_network,
    )


def remove_flag_weights(network: Network, setup: TrainingSetup) -> Network:
    """Return the function that `network` computes for real cases, as a network without flags."""
    if not (axes := setup.recipe.training.mirrors):
        return network
    flag_count = 2 ** len(axes) - 1
    stop = -1 - compute_widths(setup.encoding).geometry  # the geometry's rows and the bias follow the inputs'
    network = deepcopy(network)
    for module in network.modules():
        if isinstance(module, LocalGlobalNetwork):
            lift = module.lift.detach()
            module.lift = nn.Parameter(torch.cat([lift[: stop - flag_count], lift[stop:]]))
    return network


def _append_inputs(case: EncodedCase, values: torch.Tensor) -> EncodedCase:
    return replace(case, inputs=torch.cat([case.inputs, values.expand(len(case.inputs), -1)], 1))
