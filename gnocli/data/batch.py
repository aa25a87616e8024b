"""Encoded cases as tensors, and their collation into a batch."""

# N nodes, d coordinates, G geometry features, A input columns

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gnocli.graphs import Batch, Graph
from gnocli.graphs.tiles import Tiles


@dataclass(frozen=True, eq=False)
class MeshTensors:
    """The tensors common to all cases on one mesh. Rows follow a space-filling curve, for cache locality."""

    order: np.ndarray  # [N] the geometry's node index of each row
    points: Tensor  # [N, d]
    geometry: Tensor  # [N, G]
    weights: Tensor  # [N] quadrature weights
    graph: Graph | None
    tiles: Tiles | None = None  # replaces `graph` in tiled inference

    def to(self, device: torch.device) -> Self:
        """Return the tensors on `device`: this object if they are there already. `tiles` does not move."""
        return self if self.points.device == device else _move_fields(self, device)


@dataclass(frozen=True, eq=False)
class EncodedCase:
    """One case as the network reads it. `targets` and `loss_weights` are None unless it is solved."""

    mesh_tensors: MeshTensors
    inputs: Tensor  # [N, A]
    targets: Tensor | None = None  # [N, output columns], standardised
    # [output columns, outputs] maps summed squared errors to relative errors
    loss_weights: Tensor | None = None
    case_name: str = ""
    target_weights: Tensor | None = None  # [N, output columns] of the squared errors; None means 1
    quantity_weights: Tensor | None = None  # [N, quantities, output columns] of the errors

    def to(self, device: torch.device) -> Self:
        """Return the case on `device`: this object if it is there already."""
        return self if self.inputs.device == device else _move_fields(self, device)


def _move_fields(instance: Any, device: torch.device) -> Any:
    values = {field.name: getattr(instance, field.name) for field in fields(instance)}
    movable = Tensor | Graph | MeshTensors
    return replace(
        instance, **{name: value.to(device) for name, value in values.items() if isinstance(value, movable)}
    )


def collate_cases(encoded_cases: Sequence[EncodedCase]) -> Batch:
    """Concatenate the cases along the node dimension."""
    mesh_tensors = [encoded_case.mesh_tensors for encoded_case in encoded_cases]
    return Batch(
        points=_concatenate_rows([tensors.points for tensors in mesh_tensors]),
        inputs=_concatenate_rows([encoded_case.inputs for encoded_case in encoded_cases]),
        geometry=_concatenate_rows([tensors.geometry for tensors in mesh_tensors]),
        weights=_concatenate_rows([tensors.weights for tensors in mesh_tensors]),
        offsets=tuple(accumulate((len(tensors.order) for tensors in mesh_tensors), initial=0)),
        graphs=tuple(tensors.graph for tensors in mesh_tensors if tensors.graph is not None),
        shared_mesh=all(tensors is mesh_tensors[0] for tensors in mesh_tensors),
        tiles=mesh_tensors[0].tiles,
    )


def _concatenate_rows(tensors: list[Tensor]) -> Tensor:
    """Concatenate along dimension 0, without copying a single tensor."""
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
