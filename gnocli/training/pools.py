"""Pools of encoded points, from which each step of a model that reads the surface draws a new sample."""

# C output columns, Q quantities in the loss

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.data.encoding import Encoding
from gnocli.data.shape_inputs import unpack_rows
from gnocli.training.loss import Labels


@dataclass(frozen=True, eq=False)
class CasePool:
    """Encoded rows, each followed by C targets, their C weights and Q × C weights of the quantities."""

    name: str
    senders: np.ndarray  # without those further columns
    sender_weights: np.ndarray
    queries: dict[str, np.ndarray]  # by part, in random order
    loss_weights: np.ndarray  # [C, outputs]


@dataclass(frozen=True, eq=False)
class PooledCases:
    """A sample's size does not depend on the mesh, and its loss is an unbiased estimate of the case's."""

    pools: Sequence[CasePool]
    encoding: Encoding
    with_graph: bool
    sender_count: int
    query_counts: Mapping[str, int]  # by part; a smaller pool gives all its rows

    @property
    def phase_count(self) -> int:
        return 1 + len(self.query_counts)

    @property
    def sample_size(self) -> int:
        return self.sender_count + sum(self.query_counts.values())

    def draw_sample(self, index: int, phases: Sequence[int]) -> EncodedCase:
        """Return a sample of pool `index`. `phases` has a random integer for the senders and for each
        part.
        """
        pool = self.pools[index]
        width = pool.senders.shape[1]
        senders = select_sender_rows(np.arange(self.sender_count), phases[0], len(pool.senders))
        counts = [min(self.query_counts[part], len(queries)) for part, queries in pool.queries.items()]
        start = self.sender_count
        rows = np.zeros((start + sum(counts), next(iter(pool.queries.values())).shape[1]), np.float32)
        rows[:start, :width] = pool.senders[senders]
        for count, queries, phase in zip(counts, pool.queries.values(), phases[1:], strict=True):
            block = rows[start : start + count]
            queries.take(select_query_rows(np.arange(count), phase, len(queries)), 0, block, "clip")
            block[:, width + len(pool.loss_weights) :] /= count
            start += count
        encoded, labels = split_labels(torch.from_numpy(rows), torch.from_numpy(pool.loss_weights), width)
        mesh_tensors, inputs = unpack_rows(
            encoded, pool.sender_weights[senders], self.encoding, self.with_graph
        )
        return EncodedCase(mesh_tensors, inputs, case_name=pool.name, **labels._asdict())


def select_sender_rows(positions: Any, phase: Any, row_count: Any) -> Any:
    """Return evenly spaced rows, a stratified sample. `positions` is a range, as an array or a tensor."""
    return (positions * row_count + phase % row_count) // len(positions)


def select_query_rows(positions: Any, phase: Any, row_count: Any) -> Any:
    """Return consecutive rows, which wrap around."""
    return (positions + phase) % row_count


def split_labels(rows: Tensor, loss_weights: Tensor, width: int) -> tuple[Tensor, Labels]:
    """Return the first `width` columns of a pool's `rows`, [..., nodes, columns], and the labels after
    them.
    """
    column_count = loss_weights.shape[-2]
    sizes = [width, column_count, column_count, rows.shape[-1] - width - 2 * column_count]
    encoded, targets, target_weights, remainder = rows.split(sizes, -1)
    quantity_weights = remainder.unflatten(-1, (-1, column_count)) if sizes[-1] else None
    return encoded, Labels(targets, loss_weights, target_weights, quantity_weights)
