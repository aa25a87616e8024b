"""A design under one row of parameters, as rows of senders and queries for the network."""

# N points, S senders, d coordinates, G features, A input columns

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import MeshTensors
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.shape_encoding import EncodedShape, collect_factors
from gnocli.data.shape_features import sample_stratified_rows
from gnocli.data.variables import Parameters
from gnocli.graphs import Graph

_LOCAL_RADIUS = 0.3  # of the local integral, in scaled coordinates


class ShapeInputs:
    """A row is [d + G + A]. Only a model with input fields needs `case`, whose nodes then send too."""

    def __init__(
        self, encoding: Encoding, shape: EncodedShape, parameters: Parameters, case: LoadedCase | None = None
    ) -> None:
        self.shape = shape
        self.parameters = parameters
        self._case = case if encoding.has_input_fields else None
        self._blocks = [*encoding.encode_inputs(shape.surface.source, case, parameters), shape.extent_inputs]
        factors = collect_factors(shape.surface, shape.encoding.frame, parameters)
        scales = []
        offsets = []
        for law, scaler in shape.encoding.outputs:
            scale = law.compute_scale(factors)
            scales.append(scale * np.array(scaler.std))
            offsets.append(scale * np.array(scaler.mean) + law.offsets)
        # physical value = output_offsets + output_scales × the network's output
        self.output_scales = np.concatenate(scales)
        self.output_offsets = np.concatenate(offsets)

    def append_inputs(self, encoded_points: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the rows of `points`. An input field has the value of the nearest node."""
        nodes = self._node_tree.query(points)[1] if self._case else None
        rows = np.empty(
            (len(points), encoded_points.shape[1] + sum(b.shape[1] for b in self._blocks)), np.float32
        )
        blocks = (
            np.broadcast_to(b, (len(points), b.shape[1])) if len(b) == 1 else b[nodes] for b in self._blocks
        )
        with np.errstate(over="ignore"):  # the non-finite prediction is rejected later
            return np.concatenate([encoded_points, *blocks], 1, rows)

    @cached_property
    def senders(self) -> tuple[np.ndarray, np.ndarray]:
        """Their rows and weights. Every k-th of them is a stratified sample."""
        points, encoded_points, weights = self.shape.senders
        rows = self.append_inputs(encoded_points, points)
        if self._case is None or self.shape.encoding.frame.side == "shell":
            return rows, weights
        geometry = self._case.geometry
        positions = geometry.positions[
            sample_stratified_rows(geometry.positions, geometry.weights, len(rows))
        ]
        volume_rows = self.append_inputs(self.shape.encode_nodes(positions, ""), positions)
        return np.vstack([rows, volume_rows]), np.concatenate(
            [weights, np.full_like(weights, weights.mean())]
        )

    @cached_property
    def _node_tree(self) -> Any:
        from scipy.spatial import KDTree

        assert self._case
        return KDTree(self._case.geometry.positions, balanced_tree=False)


def split_columns(rows: Tensor, encoding: Encoding) -> Sequence[Tensor]:
    """Return the points, the features and the inputs of `rows`."""
    assert encoding.shape
    d = len(encoding.shape.frame.axes)
    feature_count = len(encoding.shape.feature_scaler.mean)
    return rows.split([d, feature_count, rows.shape[1] - d - feature_count], 1)


def unpack_rows(
    rows: Tensor, sender_weights: np.ndarray, encoding: Encoding, with_graph: bool
) -> tuple[MeshTensors, Tensor]:
    """Return the tensors and the inputs of `rows`, which start with the senders. A query has the weight 0."""
    points, features, inputs = split_columns(rows, encoding)
    weights = np.zeros(len(rows), np.float32)
    weights[: len(sender_weights)] = sender_weights
    graph = _connect_senders(points.cpu().numpy(), sender_weights).to(rows.device) if with_graph else None
    return MeshTensors(
        np.arange(len(rows)), points, features, torch.from_numpy(weights).to(rows.device), graph
    ), inputs


def _connect_senders(points: np.ndarray, sender_weights: np.ndarray) -> Graph:
    """Return the edges to each point from the senders within _LOCAL_RADIUS, of an evenly spaced subset."""
    from scipy.spatial import KDTree

    stride = -(-len(sender_weights) // 512)
    tree = KDTree(points[: len(sender_weights) : stride])
    pairs = KDTree(points).sparse_distance_matrix(tree, 0.99 * _LOCAL_RADIUS, output_type="ndarray")
    receivers = pairs["i"].copy()
    senders = pairs["j"] * stride
    offsets = (points[receivers] - points[senders]) / np.float32(_LOCAL_RADIUS)
    features = torch.from_numpy(offsets)
    weights = torch.from_numpy(sender_weights[senders])
    return Graph.from_edges(
        torch.from_numpy(senders), torch.from_numpy(receivers), len(points), features, weights
    )
