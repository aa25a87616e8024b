"""Prediction intervals of fields, fitted on one set of cases and calibrated on another."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from gnocli.data.batch import EncodedCase
from gnocli.data.encoding import Encoding
from gnocli.models import Network
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.shape_predictor import build_error_features
from gnocli.surrogate.uncertainty.intervals import (
    COVERAGE,
    IntervalModel,
    build_feature_function,
    predict_log_errors,
    standardise_on_nodes,
)

_HIDDEN_WIDTH = 32
# Counts of feature values, not of nodes, since a time series has many features at each node.
_MAX_FEATURE_VALUES = 12_000_000
_BATCH_FEATURE_VALUES = 24_000
_MAX_SCORES = 20_000  # sampled from each calibration case
_QUANTILE = 0.7  # of the log error: near COVERAGE, but with enough samples above it to fit
PredictionWithWidths = tuple[Prediction, Mapping[str, np.ndarray]]


def fit_interval_model[Item](
    predict: Callable[[Sequence[Item]], Iterable[tuple[Prediction, EncodedCase]]],
    fit_items: Sequence[Item],
    calibration_items: Sequence[Item],
    step_count: int,
) -> IntervalModel:
    """Fit the error regressor on `fit_items` for `step_count` steps, and calibrate it on `calibration_items`.

    `predict` yields the predictions of solved cases. Those of `calibration_items` must be held out.
    """
    generator = torch.Generator().manual_seed(0)
    feature_blocks = []
    error_blocks = []
    for prediction, encoded_case in predict(fit_items):
        case = prediction.case
        encoding = prediction.encoding
        fields = prediction.fields
        truths = {
            variable.name: prediction.read_truth(variable)
            for variable, _ in encoding.outputs
            if variable.name in fields
        }
        compute_features = build_feature_function(case, encoding, encoded_case, fields)
        nodes = torch.randperm(len(encoded_case.inputs), generator=generator)
        nodes = nodes[: _MAX_FEATURE_VALUES // compute_features(nodes[:1]).numel() // len(fit_items) + 1]
        feature_blocks.append(compute_features(nodes))
        error_blocks.append(
            (standardise_on_nodes(case, encoding, fields) - standardise_on_nodes(case, encoding, truths))[
                nodes
            ]
        )
    interval_model = _fit_error_regressor(truths, feature_blocks, error_blocks, step_count, generator)

    held_out = (
        (p, interval_model.compute_half_widths(p.case, p.encoding, encoded_case, p.fields))
        for p, encoded_case in predict(calibration_items)
    )
    return replace(interval_model, factors=_calibrate_factors(held_out))


def fit_part_intervals(
    encoding: Encoding,
    network: Network,
    fit_samples: Sequence[EncodedCase],
    predict_held_out: Callable[[Mapping[str, IntervalModel]], Iterable[PredictionWithWidths]],
    step_count: int,
) -> dict[str, IntervalModel]:
    """Like `fit_interval_model`, for each part of a network that reads the surface.

    `predict_held_out` takes each part's uncalibrated model.
    """
    generator = torch.Generator().manual_seed(0)

    def measure_errors(
        sample: EncodedCase, scaled: Tensor, row_limit: int
    ) -> dict[str, tuple[Tensor, Tensor]]:
        sample = sample.to(scaled.device)
        assert sample.target_weights is not None and sample.targets is not None
        rows = torch.cat([sample.mesh_tensors.points, sample.mesh_tensors.geometry, sample.inputs], 1)
        results = {}
        for part in encoding.part_names:
            columns = encoding.list_part_columns(part)
            queries = sample.target_weights[:, columns[0]].nonzero()[:row_limit, 0]
            features = build_error_features(rows[queries], scaled[queries], encoding, part)
            results[part] = features, (scaled - sample.targets)[queries][:, columns].abs()
        return results

    row_width = sum(encoding.network_widths) + sum(encoding.output_widths)
    row_limit = _MAX_FEATURE_VALUES // row_width // len(fit_samples) + 1
    outputs = NetworkRunner(network).map_cases((sample, sample) for sample in fit_samples)
    fitted = [measure_errors(sample, scaled, row_limit) for sample, scaled in outputs]
    models = {}
    for part in encoding.part_names:
        names = [variable.name for variable, _ in encoding.select_part(part).outputs]
        feature_blocks, error_blocks = zip(*(case[part] for case in fitted), strict=True)
        models[part] = _fit_error_regressor(
            names, feature_blocks, error_blocks, step_count // len(encoding.part_names), generator
        )
    factors = _calibrate_factors(predict_held_out(models))
    return {
        part: replace(model, factors={name: factors[name] for name in model.factors})
        for part, model in models.items()
    }


def _calibrate_factors(held_out: Iterable[PredictionWithWidths]) -> dict[str, float]:
    """Return each output's conformal factor, from predictions and their uncalibrated half-widths.

    The errors are those on the output's own points or cells, which the mapping to the nodes would smooth.
    """
    scores: dict[str, list[np.ndarray]] = {}
    rng = np.random.default_rng(0)
    for prediction, widths in held_out:
        for variable, _ in prediction.encoding.outputs:
            if (width := widths.get(variable.name)) is not None:
                abs_errors = np.abs(prediction.fields[variable.name] - prediction.read_truth(variable))
                ratios = abs_errors[width > 0] / width[width > 0]
                sample = rng.choice(ratios, min(len(ratios), _MAX_SCORES), replace=False)
                scores.setdefault(variable.name, []).append(sample)
    return {name: compute_conformal_factor(case_scores) for name, case_scores in scores.items()}


def _fit_error_regressor(
    names: Iterable[str],
    feature_blocks: Sequence[Tensor],
    error_blocks: Sequence[Tensor],
    step_count: int,
    generator: torch.Generator,
) -> IntervalModel:
    """Return an uncalibrated model for the outputs `names`."""
    features = torch.cat(list(feature_blocks))
    errors = torch.cat(list(error_blocks)).abs()
    layers = _fit_quantile_network(
        features, (errors + 1e-3 * errors.mean(0) + 1e-9).log(), step_count, generator
    )
    return IntervalModel(dict.fromkeys(names, 1.0), layers, torch.stack(features.aminmax(dim=0)).numpy())


def compute_conformal_factor(scores: Sequence[np.ndarray]) -> float:
    """Return the score within which a new case has COVERAGE of its values, on average over cases.

    Errors within a case are correlated, so cases are the exchangeable units and have equal weights. The worst
    case is counted twice, as a finite-sample correction for the new case.
    """
    if not any(map(len, scores)):
        return 0.0
    cases = [*scores, max(scores, key=lambda case_scores: np.quantile(case_scores, COVERAGE))]
    weights = np.concatenate([np.full(len(case_scores), 1 / len(case_scores)) for case_scores in cases])
    return float(np.quantile(np.concatenate(cases), COVERAGE, weights=weights, method="inverted_cdf"))


def _fit_quantile_network(
    features: Tensor, targets: Tensor, step_count: int, generator: torch.Generator
) -> tuple[np.ndarray, ...]:
    """Fit a quantile of `targets` with the pinball loss. Return layers that take unscaled `features`."""
    mean = features.mean(0)
    std = features.std(0, correction=0)
    scale = torch.where(std > 1e-4, 1 / std, 0)
    features = (features - mean) * scale
    layers = [
        torch.randn(in_width + 1, out_width, generator=generator) / math.sqrt(in_width)
        for in_width, out_width in pairwise([features.shape[1], _HIDDEN_WIDTH, _HIDDEN_WIDTH])
    ]
    layers.append(
        torch.cat([torch.zeros(_HIDDEN_WIDTH, targets.shape[1]), targets.median(0, keepdim=True).values])
    )
    first_moments = [torch.zeros_like(layer) for layer in layers]
    second_moments = [torch.zeros_like(layer) for layer in layers]
    step_counters = [torch.zeros(()) for _ in layers]
    parameters = [layer.detach().requires_grad_() for layer in layers]  # they share the layers' memory
    batch_size = min(max(_BATCH_FEATURE_VALUES // features.shape[1], 64), 512)
    for step in range(step_count):
        rows = torch.randint(len(features), (batch_size,), generator=generator)
        residuals = targets.index_select(0, rows) - predict_log_errors(
            parameters, features.index_select(0, rows)
        )
        gradients = torch.autograd.grad(residuals, parameters, _QUANTILE - (residuals < 0).float())
        # The functional form, since the class torch.optim.Adam imports torch._dynamo, which takes seconds.
        adam(
            layers,
            list(gradients),
            first_moments,
            second_moments,
            max_exp_avg_sqs=[],
            state_steps=step_counters,
            lr=0.015 * (1 - step / step_count),
            beta1=0.9,
            beta2=0.99,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
    input_layer = layers[0]
    input_layer[:-1] *= scale[:, None]
    input_layer[-1] -= mean @ input_layer[:-1]
    return tuple(layer.numpy() for layer in layers)
