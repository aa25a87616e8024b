"""Run a program on tensors: the partition of a batch, the memory, and the interpreter's table of addresses.

The rows of a batch are divided evenly into one task for each thread, and each task into a segment for each
case. The result depends on that partition alone, not on which worker takes which task.

This is the serial part of a step. It follows kernels that have evicted Python and torch from the caches, so
it avoids calls of torch and NumPy, each of which then takes tens of microseconds.
"""

from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnocli.ops.cpu import interpreter
from gnocli.ops.cpu.concurrency import YIELD_FUNCTION, get_thread_entry
from gnocli.ops.cpu.numba_internals import get_kernel_address
from gnocli.ops.cpu.records import BLOCK_ROWS, Run, Segment, Space
from gnocli.runtime.threads import count_workers, run_native_workers

_HEADER_SIZE = len(Run._fields)


class InputSet(NamedTuple):
    table: list[int]  # flat `Input` records
    tensors: Mapping[str, Tensor | np.ndarray | None]  # keeps their memory allocated


@dataclass(frozen=True, eq=False)
class Program:
    tables: Sequence[np.ndarray]  # of stages, loops, instructions and operands
    constants: np.ndarray
    space_sizes: Sequence[int]
    input_names: Sequence[str]
    parameter_size: int
    job_count: int
    backward_stage: int  # the number of stages if there is no backward pass

    @cached_property
    def addresses(self) -> list[int]:
        return [table.ctypes.data for table in (self.constants, *self.tables)]

    def bind_inputs(self, tensors: Mapping[str, Tensor | np.ndarray | None]) -> InputSet:
        """Each tensor must have contiguous rows. No shape or dtype is checked here."""
        table: list[int] = []
        for tensor in map(tensors.get, self.input_names):
            if isinstance(tensor, np.ndarray):
                table += tensor.ctypes.data, len(tensor), tensor.strides[0] // tensor.itemsize
            else:
                table += (
                    (0, 0, 0) if tensor is None else (tensor.data_ptr(), tensor.shape[0], tensor.stride()[0])
                )
        return InputSet(table, tensors)


class Workspace:
    """A program with its contiguous parameters, and with memory that persists from one run to the next."""

    def __init__(self, program: Program, parameters: Sequence[Tensor]) -> None:
        self.program = program
        self._storages = list(map(Tensor.untyped_storage, parameters))  # even if a tensor's data is replaced
        self._parameter_addresses = list(map(Tensor.data_ptr, parameters))
        self._memory = torch.empty(0, dtype=torch.float32, device="cpu")
        self._capacity = 0
        self._task_count = 0
        self._partition: tuple[tuple[int, ...], int, bool] | None = None

    def divide_rows(
        self, offsets: Sequence[int], has_case_inputs: bool = False, cost: int | None = None
    ) -> None:
        """Prepare for a batch in which case b has the rows offsets[b] to offsets[b + 1].

        With `has_case_inputs` each case has a set of inputs; otherwise one set has the rows of all cases.
        `cost` is in multiply-adds, by default one for each row and parameter.
        """
        program = self.program
        task_count = count_workers(offsets[-1] * program.parameter_size if cost is None else cost)
        partition = tuple(offsets), task_count, has_case_inputs
        if partition == self._partition:
            return
        self._tasks, self._segments, block_count = _partition_rows(*partition)
        segment_count = len(self._segments) // len(Segment._fields)
        counts = 0, 1, task_count, task_count, segment_count, 0, block_count, offsets[-1], 0, 0  # by `Space`
        starts = [0, *accumulate(map(mul, program.space_sizes, counts))]
        if starts[-1] > self._capacity or task_count != self._task_count:
            self._allocate_memory(starts[-1], task_count, starts[Space.TASK])
        memories = [
            (self._address + 4 * start, size)
            for start, size in zip(starts, program.space_sizes, strict=False)
        ]
        memories[Space.CONSTANT] = program.addresses[0], 0
        memories[Space.CASE] = memories[Space.SEGMENT]
        memories[Space.NODE] = memories[Space.NODE][0], offsets[-1]
        self._memories = [*chain.from_iterable(memories)]
        self._partition = partition

    def run_stages(
        self, input_sets: Sequence[InputSet], first_stage: int = 0, last_stage: int | None = None
    ) -> None:
        program = self.program
        counters = [0] * (interpreter.FIRST_CLAIM + max(self._task_count, program.job_count))
        parts = [counters, self._memories, self._tasks, self._segments, self._parameter_addresses]
        starts = list(accumulate(map(len, parts), initial=_HEADER_SIZE))
        table = array("q", bytes(8 * _HEADER_SIZE))
        for part in (*parts, *(input_set.table for input_set in input_sets)):
            table.fromlist(part)
        address, _ = table.buffer_info()
        header = Run(
            get_kernel_address(interpreter.run_worker),
            first_stage,
            len(program.tables[0]) if last_stage is None else last_stage,
            self._task_count,
            len(program.input_names),
            *(*program.addresses[1:], YIELD_FUNCTION, *[address + 8 * start for start in starts]),
        )
        table[:_HEADER_SIZE] = array("q", header)
        if self._task_count == 1:
            interpreter.run_worker(address)
        else:
            run_native_workers(get_thread_entry(), address, self._task_count)
        if table[_HEADER_SIZE + interpreter.FAILURE_COUNT]:
            raise MemoryError("a kernel could not allocate its scratch memory")

    def _allocate_memory(self, size: int, task_count: int, task_start: int) -> None:
        self._memory = self._memory.new_empty(size)
        self._address: int = self._memory.data_ptr()
        self._capacity = size
        self._task_count = task_count
        stride = self.program.space_sizes[Space.TASK]
        shape = task_count, min(self.program.parameter_size + 1, stride)
        self.task_sums = self._memory.as_strided(
            shape, (stride, 1), task_start
        )  # the gradients, then the loss


@lru_cache(64)
def _partition_rows(
    offsets: tuple[int, ...], task_count: int, has_case_inputs: bool
) -> tuple[list[int], list[int], int]:
    """Return the flat tables of tasks and of segments, and the number of blocks."""
    task_starts = [offsets[-1] * task // task_count for task in range(task_count + 1)]
    segments: list[int] = []
    segment_starts: list[int] = []
    block_count = 0
    for case, (first, last) in enumerate(pairwise(offsets)):
        inner_starts = task_starts[bisect_left(task_starts, first) : bisect_left(task_starts, last)]
        boundaries = sorted({first, *inner_starts, last})
        case_fields = case * has_case_inputs, len(segment_starts), len(boundaries) - 1
        for start, stop in pairwise(boundaries):
            segments += start, start - first * has_case_inputs, stop - start, block_count, *case_fields
            segment_starts.append(start)
            block_count += -((start - stop) // BLOCK_ROWS)
    tasks = pairwise(map(partial(bisect_left, segment_starts), task_starts))
    return [*chain.from_iterable(tasks)], segments, block_count
