"""Cases of similar size share a bucket: one padded shape, one table and so one compiled program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnocli.graphs.graph import MAX_INDEX
from gnocli.training.batches import BatchSampler, SampledBatch
from gnocli.training.device.tables import (
    USED_COLUMN,
    CaseSize,
    CaseTable,
    PoolTable,
    choose_padded_size,
    measure_case,
)

_MAX_COST_RATIO = 3  # of a bucket's largest case to its smallest
_META = torch.device("meta")  # a table there has sizes and no memory


@dataclass(frozen=True, eq=False)
class Bucket:
    table: CaseTable | PoolTable
    size: CaseSize
    slots: np.ndarray  # of each of the sampler's cases, or -1 if it is in another bucket
    is_streamed: bool  # the table holds one batch at a time, which the host copies to it

    def choose_capacity(self, batch_size: int) -> int:
        """Return how many cases a program takes: this bucket's expected part of a batch."""
        expected_count = math.ceil(batch_size * np.count_nonzero(self.slots >= 0) / len(self.slots))
        return max(1, min(expected_count, MAX_INDEX // max(self.size)))

    def iterate_selections(self, batch: SampledBatch, capacity: int) -> Iterator[Tensor]:
        """Yield host selections of `capacity` rows, which together use each of the batch's cases in this
        bucket.
        """
        batch = batch.select_cases(self.slots[batch.indices] >= 0)
        slots = self.slots[batch.indices]
        if self.is_streamed:
            assert isinstance(self.table, CaseTable)
            slots = np.arange(len(batch))
            for slot, case in enumerate(batch):
                self.table.store_case(slot, case)
        rows = np.column_stack([slots, np.ones_like(slots), batch.phases])
        for start in range(0, len(rows), capacity):
            selection = rows[start] * np.ones((capacity, 1), np.int64)  # an unused row repeats a case
            selection[:, USED_COLUMN] = 0
            selection[: len(rows) - start] = rows[start : start + capacity]
            yield torch.from_numpy(selection)


def build_buckets(sampler: BatchSampler, device: torch.device, memory_bytes: int) -> list[Bucket]:
    """Copy the sampler's cases to `device` if they fit in `memory_bytes`, and otherwise prepare to stream
    them.
    """
    if pooled_cases := sampler.pooled_cases:
        size = CaseSize(pooled_cases.sample_size, 0)
        slots = np.arange(len(sampler.cases))
        if PoolTable(pooled_cases, _META).byte_count <= memory_bytes:
            return [Bucket(PoolTable(pooled_cases, device), size, slots, False)]
        example = pooled_cases.draw_sample(0, [0] * pooled_cases.phase_count)
        return [Bucket(CaseTable(example, size, sampler.batch_size, False, device), size, slots, True)]

    cases = sampler.cases
    first_case = cases[0]
    shared_mesh = all(case.mesh_tensors is first_case.mesh_tensors for case in cases)
    sizes = list(map(measure_case, cases))
    groups = [
        (indices, choose_padded_size([sizes[index] for index in indices])) for indices in _group_sizes(sizes)
    ]
    byte_count = sum(
        CaseTable(cases[indices[0]], size, len(indices), shared_mesh, _META).byte_count
        for indices, size in groups
    )
    is_streamed = byte_count > memory_bytes
    buckets = []
    for indices, size in groups:
        slot_count = min(sampler.batch_size, len(indices)) if is_streamed else len(indices)
        table = CaseTable(cases[indices[0]], size, slot_count, shared_mesh, device)
        for slot, index in enumerate(() if is_streamed else indices):
            table.store_case(slot, cases[index])
        slots = np.full(len(cases), -1)
        slots[indices] = range(len(indices))
        buckets.append(Bucket(table, size, slots, is_streamed))
    return buckets


def _group_sizes(sizes: Sequence[CaseSize]) -> list[list[int]]:
    """Return the indices of each bucket's cases, from the largest down."""
    groups: list[list[int]] = []
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index].cost):
        if not groups or sizes[groups[-1][0]].cost > _MAX_COST_RATIO * sizes[index].cost:
            groups.append([])
        groups[-1].append(index)
    return groups
