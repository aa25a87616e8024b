"""Prediction intervals of fields: a regressor of the log error, scaled by a conformal factor."""

# N nodes, F error features, T times, K components

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.features import map_from_nodes, map_to_nodes

COVERAGE = 0.9
_CHUNK_NODES = 16_384
_CHUNK_VALUES = 1_000_000
Fields = Mapping[str, np.ndarray]  # by output: [rows, T, K]


@dataclass(frozen=True, eq=False)
class IntervalModel:
    factors: dict[str, float]  # by output, in the recipe's order
    layers: tuple[np.ndarray, ...]  # each [inputs + 1, outputs], the last row being the bias
    feature_bounds: np.ndarray  # [2, F] the training range of the error features, to which they are clamped

    def is_consistent(self, encoding: Encoding) -> bool:
        names = [variable.name for variable, _ in encoding.outputs]
        outputs = sum(encoding.output_widths[names.index(name)] for name in self.factors)
        inputs = len(encoding.read_options.groups) + sum(scaling.width for _, scaling in encoding.inputs)
        values = outputs + inputs * encoding.has_input_fields
        column_count = (
            5 * len(encoding.frame.axes)
            + len(encoding.geometry_scaler.mean)
            + 1
            + inputs
            + outputs
            + 6 * values
        )
        return self._has_widths(column_count, outputs)

    def is_consistent_with_part(self, encoding: Encoding, part: str) -> bool:
        """Whether it suits one part of a network that reads the surface."""
        names = [variable.name for variable, _ in encoding.outputs if variable.part == part]
        outputs = len(encoding.list_part_columns(part))
        return (
            bool(encoding.shape)
            and list(self.factors) == names
            and self._has_widths(sum(encoding.network_widths) + outputs, outputs)
        )

    def predict_errors(self, features: Tensor) -> Tensor:
        """Return the typical error of each standardised output, before calibration. Overwrites `features`."""
        bounds, *layers = map(torch.from_numpy, (self.feature_bounds, *self.layers))
        return predict_log_errors(layers, features.clamp_(*bounds)).exp_()

    def _has_widths(self, column_count: int, outputs: int) -> bool:
        widths = [column_count, *(layer.shape[-1] for layer in self.layers[:-1]), outputs]
        shapes = [(2, column_count), *((in_width + 1, out_width) for in_width, out_width in pairwise(widths))]
        actual = [(array.shape, array.dtype) for array in (self.feature_bounds, *self.layers)]
        return actual == [(shape, np.float32) for shape in shapes] and all(
            0 <= factor < np.inf for factor in self.factors.values()
        )

    def compute_half_widths(
        self, case: LoadedCase, encoding: Encoding, encoded_case: EncodedCase, fields: Fields
    ) -> Fields:
        """Return the half-widths [rows, T, K] of the intervals of `fields`, for the outputs in `factors`."""
        interval_fields = {name: fields[name] for name in self.factors}
        compute_features = build_feature_function(case, encoding, encoded_case, interval_fields)
        chunks = torch.arange(len(encoded_case.inputs)).split(_CHUNK_NODES)
        error_scales = torch.cat([self.predict_errors(compute_features(nodes)) for nodes in chunks]).numpy()
        widths = {}
        start = 0
        for variable, scaler in encoding.outputs:
            if variable.name in interval_fields and variable.source != "table":
                scale = self.factors[variable.name] * np.array(scaler.std)
                on_rows = map_from_nodes(
                    case.geometry, error_scales[:, start : start + len(scale)], variable.source
                )
                widths[variable.name] = (on_rows * scale).reshape(interval_fields[variable.name].shape)
                start += len(scale)
        return widths


def predict_log_errors(layers: Sequence[Tensor], features: Tensor) -> Tensor:
    for layer in layers[:-1]:
        features = torch.addmm(layer[-1], features, layer[:-1]).relu_()
    return torch.addmm(layers[-1][-1], features, layers[-1][:-1])


def build_feature_function(
    case: LoadedCase, encoding: Encoding, encoded_case: EncodedCase, fields: Fields
) -> Callable[[Tensor], Tensor]:
    """Return a function from node indices to error features [nodes, F].

    The features are the geometry, the inputs and the prediction, with their roughness and their means. Model
    files depend on the order of the columns.
    """
    mesh = encoded_case.mesh_tensors
    geometry = case.geometry
    rows = torch.empty(len(mesh.order), dtype=torch.int64)
    rows[torch.from_numpy(mesh.order)] = torch.arange(len(rows))
    points, weights, shape, inputs = (
        tensor.cpu() for tensor in (mesh.points, mesh.weights, mesh.geometry, encoded_case.inputs)
    )
    predicted = standardise_on_nodes(case, encoding, fields)
    values = torch.cat([predicted, inputs[rows]], 1) if encoding.has_input_fields else predicted
    local_means, roughness, global_features = _compute_local_statistics(
        values.numpy(), CsrArray(geometry.adjacency_offsets, geometry.adjacency)
    )

    def compute_features(nodes: Tensor) -> Tensor:
        positions, weight, node_geometry, node_inputs = (
            tensor.index_select(0, rows[nodes]) for tensor in (points, weights, shape, inputs)
        )
        phases = torch.cat([3 * positions, 6 * positions], 1)
        columns = [
            positions,
            phases.sin(),
            phases.cos(),
            node_geometry,
            (weight[:, None] + 1e-30).log(),
            node_inputs,
        ]
        columns += [tensor.index_select(0, nodes) for tensor in (predicted, local_means, roughness)]
        return torch.cat([*columns, global_features.expand(len(nodes), -1)], 1)

    return compute_features


def _compute_local_statistics(values: np.ndarray, adjacency: CsrArray) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's neighbourhood mean, three roughness measures and two global statistics."""
    node_count, column_count = values.shape
    average_neighbours = adjacency.average_indexed
    local_means = np.empty_like(values)
    roughness = np.empty((node_count, 3, column_count), np.float32)
    global_features = np.empty((2, column_count))
    step = max(_CHUNK_VALUES // node_count, 1)
    for column_slice in (slice(start, start + step) for start in range(0, column_count, step)):
        # The slope is a small difference of large squares.
        features = values[:, column_slice].astype(np.float64)
        local_means[:, column_slice] = means = average_neighbours(features)
        roughness[:, 0, column_slice] = deviation = np.abs(features - means)
        roughness[:, 1, column_slice] = average_neighbours(deviation)
        roughness[:, 2, column_slice] = slope = np.sqrt(
            np.maximum(average_neighbours(features * features) + features * (features - 2 * means), 0)
        )
        global_features[:, column_slice] = features.mean(0), np.log(slope.mean(0) + 1e-4)
    logarithms = torch.from_numpy(roughness).flatten(1).add_(1e-4).log_()
    return torch.from_numpy(local_means), logarithms, torch.from_numpy(global_features).float().flatten()


def standardise_on_nodes(case: LoadedCase, encoding: Encoding, fields: Fields) -> Tensor:
    """Return the standardised fields on the nodes, concatenated along the columns."""
    columns = []
    for variable, scaler in encoding.outputs:
        if variable.name in fields and variable.source != "table":
            flat = fields[variable.name].reshape(len(fields[variable.name]), -1)
            columns.append(scaler.scale_values(map_to_nodes(case.mesh, case.geometry, flat, variable.source)))
    return torch.from_numpy(np.hstack(columns).astype(np.float32))
