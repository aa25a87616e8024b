"""The cases of each step. They follow from the seed and the step's number, so a run can resume at any
step.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, pairwise
from typing import Any

import numpy as np

from gnocli.data.batch import EncodedCase
from gnocli.data.spill_store import prefetch_values
from gnocli.training.pools import PooledCases

_PHASE_LIMIT = 2**40  # far above a pool's row count, so the remainders are uniform
_PHASE_BLOCK_STEPS = 64  # that share a generator, whose construction holds the GIL


@dataclass(frozen=True, eq=False)
class BatchSampler:
    """Shuffles the cases in each epoch."""

    cases: Sequence[EncodedCase]
    batch_size: int
    seed: int
    pooled_cases: PooledCases | None = None  # a step draws new samples from these, instead of reading `cases`
    refit_count: int = 0  # of the last `cases`, which come from validation cases; only a refit draws them

    @property
    def fitted_count(self) -> int:
        return len(self.cases) - self.refit_count

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.cases) / self.batch_size)

    @property
    def phase_count(self) -> int:
        return self.pooled_cases.phase_count if self.pooled_cases else 0

    def iterate_batches(self, first_step: int, is_refitting: bool = False) -> Iterator["SampledBatch"]:
        case_count = len(self.cases) if is_refitting else self.fitted_count
        pairs = pairwise(self._iterate_indices(first_step, case_count))
        for (indices, next_indices), phases in zip(pairs, self._iterate_phases(first_step), strict=False):
            yield SampledBatch(self, indices, phases[: len(indices)], next_indices)

    def iterate_epoch(self) -> Iterator["SampledBatch"]:
        """Yield the batches of the first epoch, which has each case once."""
        return islice(self.iterate_batches(0, is_refitting=True), self.steps_per_epoch)

    def _iterate_phases(self, first_step: int) -> Iterator[np.ndarray]:
        first_block, skipped_steps = divmod(first_step, _PHASE_BLOCK_STEPS)
        shape = _PHASE_BLOCK_STEPS, min(self.batch_size, len(self.cases)), self.phase_count
        for block in count(first_block):
            yield from np.random.default_rng([self.seed, block, 1]).integers(_PHASE_LIMIT, size=shape)[
                skipped_steps:
            ]
            skipped_steps = 0

    def _iterate_indices(self, first_step: int, case_count: int) -> Iterator[np.ndarray]:
        first_epoch, skipped_steps = divmod(first_step, math.ceil(case_count / self.batch_size))
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(case_count)
            for start in range(skipped_steps * self.batch_size, len(order), self.batch_size):
                yield order[start : start + self.batch_size]
            skipped_steps = 0


@dataclass(frozen=True, eq=False)
class SampledBatch(Sequence[EncodedCase]):
    """A step's cases, loaded on first access. A device that holds the data reads only the numbers."""

    sampler: BatchSampler
    indices: np.ndarray  # [cases] into the sampler's cases
    phases: np.ndarray  # [cases, phase_count] the random integers that select each sample's rows
    next_indices: Sequence[int] | np.ndarray = ()  # of the following step, which are read ahead

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self._cases[index]

    def __iter__(self) -> Iterator[EncodedCase]:
        return iter(self._cases)

    def select_cases(self, selection: slice | np.ndarray) -> "SampledBatch":
        """Return a part of the batch without loading it."""
        return SampledBatch(self.sampler, self.indices[selection], self.phases[selection], self.next_indices)

    @cached_property
    def _cases(self) -> list[EncodedCase]:
        if pooled_cases := self.sampler.pooled_cases:
            return list(map(pooled_cases.draw_sample, self.indices.tolist(), self.phases.tolist()))
        prefetch_values(self.sampler.cases, self.next_indices)
        return [self.sampler.cases[index] for index in self.indices.tolist()]
