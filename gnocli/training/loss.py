"""The loss: each output's error relative to its own variation, and its weight."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase, collate_cases
from gnocli.data.variables import Variable
from gnocli.errors import InputError, match_name, suggest_name
from gnocli.models import Network


class Labels(NamedTuple):
    """The fields of `EncodedCase` that the loss reads. Those of a padded batch have a leading case axis."""

    targets: Tensor
    loss_weights: Tensor
    target_weights: Tensor | None
    quantity_weights: Tensor | None


def compute_relative_errors(network: Network, batch: Sequence[EncodedCase]) -> Tensor:
    """Return [cases, outputs]: ||predicted - true|| / ||true - its mean||, which no offset changes."""
    device = next(network.parameters()).device
    batch = [case.to(device) for case in batch]
    predicted = network(collate_cases(batch))
    parts = (
        predicted.split([len(case.mesh_tensors.order) for case in batch]) if len(batch) > 1 else [predicted]
    )
    errors = [compare_with_labels(part, get_labels(case)) for part, case in zip(parts, batch, strict=True)]
    return torch.cat(errors) if len(errors) > 1 else errors[0]


def get_labels(case: EncodedCase) -> Labels:
    assert case.targets is not None and case.loss_weights is not None
    return Labels(case.targets, case.loss_weights, case.target_weights, case.quantity_weights)


def compare_with_labels(predicted: Tensor, labels: Labels) -> Tensor:
    """Map [..., nodes, columns] to the errors [..., 1, outputs], each plus those of the quantities."""
    residuals = predicted - labels.targets
    squares = residuals.square()
    if labels.target_weights is not None:
        squares = squares * labels.target_weights
    errors = (squares.sum(-2, keepdim=True) @ labels.loss_weights + 1e-16).sqrt()
    if labels.quantity_weights is None:
        return errors
    quantity_errors = (labels.quantity_weights * residuals.unsqueeze(-2)).sum((-3, -1), keepdim=True)
    return errors + quantity_errors.abs().sum(-2)


def compute_output_factors(weights: Mapping[str, float], outputs: Sequence[Variable]) -> list[float]:
    """Return the factors of `loss_weights` that make a case's loss the weighted mean of its outputs'
    errors.
    """
    weights_by_output = {variable.name: 1.0 for variable in outputs}
    for key, weight in weights.items():
        if (name := match_name(key, weights_by_output)) is None:
            raise InputError(
                f'training.weights: "{key}" is not in data.outputs; {suggest_name(key, weights_by_output)}'
            )
        weights_by_output[name] = weight
    total = sum(weights_by_output.values())
    return [(weight * len(outputs) / total) ** 2 for weight in weights_by_output.values()]


def weight_outputs(factors: Sequence[float], case: EncodedCase) -> EncodedCase:
    assert case.loss_weights is not None
    return replace(case, loss_weights=case.loss_weights * case.loss_weights.new_tensor(factors))
