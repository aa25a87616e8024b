"""Record calls of kernels on symbolic matrices, and assemble them into the tables of a `Program`."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Self

import numpy as np

from gnocli.ops.cpu import matrix_kernels
from gnocli.ops.cpu.interpreter import VIEW_TABLE_SIZE
from gnocli.ops.cpu.numba_internals import get_kernel_address
from gnocli.ops.cpu.records import (
    BLOCK_ROWS,
    INPUT_STRIDE,
    LANES,
    MAX_OPERANDS,
    NODE_COUNT,
    Instruction,
    Loop,
    Operand,
    Scope,
    Space,
    Stage,
)
from gnocli.ops.cpu.workspace import Program

CACHE_LINE = 16  # float32s


@dataclass(eq=False)
class Buffer:
    space: Space
    size: int = 0  # of one copy; for `Space.NODE`, of one row
    position: int = 0  # the index of a parameter or an input; otherwise the offset in its space


@dataclass(frozen=True)
class Matrix:
    """A strided view of a buffer. A stride of 0 broadcasts."""

    buffer: Buffer
    rows: int
    columns: int
    stride: int
    column_stride: int = 1
    offset: int = 0
    spans_case: bool = False  # whether row i is the buffer's copy of segment i of the case

    @property
    def T(self) -> Self:  # noqa: N802
        return replace(
            self, rows=self.columns, columns=self.rows, stride=self.column_stride, column_stride=self.stride
        )

    def slice_columns(self, start: int, stop: int) -> Self:
        return replace(self, columns=stop - start, offset=self.offset + start * self.column_stride)

    def slice_rows(self, start: int, stop: int) -> Self:
        return self.T.slice_columns(start, stop).T

    def split_columns(self, count: int) -> list[Self]:
        width = self.columns // count
        return [self.slice_columns(index * width, (index + 1) * width) for index in range(count)]

    def split_rows(self, count: int) -> list[Self]:
        return [part.T for part in self.T.split_columns(count)]

    def broadcast_columns(self) -> Self:
        """Return the first column in every column of an elementwise operation."""
        return replace(self, column_stride=0)

    def stack_segments(self) -> Self:
        """Return the copies of this row of `Space.SEGMENT` in all segments of the case."""
        return replace(self, spans_case=True)

    def view_as_matrix(self, rows: int, columns: int) -> Self:
        """Requires contiguous elements."""
        return replace(self, rows=rows, columns=columns, stride=columns)

    def view_as_row(self) -> Self:
        """Return one row with all the elements and the padding between rows."""
        return self.view_as_matrix(1, self.rows * self.stride)


class _Call(NamedTuple):
    kernel: Callable[[int], None]
    operands: Sequence[Matrix]
    scope: Scope


@dataclass
class _Stage:
    calls: list[_Call] = field(default_factory=list)
    jobs: list[list[_Call]] = field(default_factory=list)

    def list_loops(self) -> list[list[_Call]]:
        return self.jobs or [list(calls) for _, calls in groupby(self.calls, lambda call: call.scope)]


class ProgramBuilder:
    """Calls on a matrix of NODE_COUNT rows run for each block, and the others for each segment."""

    def __init__(
        self,
        shapes: Sequence[Sequence[int]],
        buffer_shapes: Sequence[Sequence[int]] = (),
        has_backward: bool = False,
    ) -> None:
        """The parameters have `shapes` and then, without gradients, `buffer_shapes`.

        Each becomes a matrix whose columns are its last axis.
        """
        sizes = list(map(math.prod, shapes))
        self.parameters = [
            Matrix(Buffer(Space.PARAMETER, position=index), math.prod(shape[:-1]), shape[-1], shape[-1])
            for index, shape in enumerate([*shapes, *buffer_shapes])
        ]
        self.named_matrices: dict[str, Matrix] = {}  # the inputs, and computed matrices that replace one
        self._input_names: list[str] = []
        self._gradient_offsets = list(accumulate(sizes, initial=0))
        self._gradients = Buffer(Space.TASK, sum(sizes) + 1)
        self._constants: dict[float, int] = {}
        self._constant_buffer = Buffer(Space.CONSTANT)
        self._stages = [_Stage(), _Stage()]  # the first packs the parameters
        self._calls = self._stages[-1].calls
        self._backward_stage: int | None = None
        self.has_backward = has_backward

    def get_input(self, name: str, columns: int = 1, rows: int = NODE_COUNT) -> Matrix:
        """Return the case's tensor `name`. With `rows=0` it is whole, and has the tensor's row count."""
        if name not in self.named_matrices:
            buffer = Buffer(Space.INPUT, position=len(self._input_names))
            self.named_matrices[name] = Matrix(buffer, rows, columns, INPUT_STRIDE)
            self._input_names.append(name)
        return self.named_matrices[name]

    def get_gradient(self, parameter: Matrix) -> Matrix:
        """Return the task's partial sum of the gradient of `parameter`, which may be a view."""
        offset = self._gradient_offsets[parameter.buffer.position] + parameter.offset
        return replace(parameter, buffer=self._gradients, offset=offset)

    def get_loss(self) -> Matrix:
        """Return the task's partial sum of the loss, which follows its gradients."""
        return Matrix(self._gradients, 1, 1, 1, offset=self._gradient_offsets[-1])

    def allocate_rows(self, columns: int, is_gathered: bool = False) -> Matrix:
        """Return a row for each node. Only with `is_gathered` can a block read the rows of another."""
        if is_gathered:
            return Matrix(Buffer(Space.NODE, columns), NODE_COUNT, columns, columns)
        return replace(self.allocate_matrix(BLOCK_ROWS, columns, Space.BLOCK), rows=NODE_COUNT)

    def allocate_matrix(self, rows: int, columns: int, space: Space = Space.SEGMENT) -> Matrix:
        stride = -(-columns // LANES) * LANES
        if stride % 128 == 0:  # such rows would share a few sets of the L1 cache
            stride += CACHE_LINE
        return Matrix(Buffer(space, rows * stride), rows, columns, stride)

    def allocate_dense(self, rows: int, columns: int, space: Space) -> Matrix:
        return Matrix(Buffer(space, rows * columns), rows, columns, columns)

    def allocate_sums(self, rows: int, columns: int) -> Matrix:
        """Return a matrix of each segment that is zero at the start of the current stage."""
        sums = self.allocate_matrix(rows, columns)
        self._clear_at_stage_start(sums.view_as_row(), Scope.SEGMENT)
        return sums

    def emit_call(self, kernel: Any, *operands: Matrix | float, scope: Scope | None = None) -> None:
        """A number becomes a constant matrix with strides of 0."""
        assert len(operands) <= MAX_OPERANDS
        matrices = [each if isinstance(each, Matrix) else self._get_constant(each) for each in operands]
        if scope is None:
            is_nodewise = any(NODE_COUNT in (matrix.rows, matrix.columns) for matrix in matrices)
            scope = Scope.BLOCK if is_nodewise else Scope.SEGMENT
        self._calls.append(_Call(kernel, matrices, scope))

    def emit_product(
        self, left: Matrix | float, right: Matrix, target: Matrix, accumulate: bool = False
    ) -> Matrix:
        assert right.column_stride == target.column_stride == 1
        self.emit_call(matrix_kernels.multiply_matrices, left, right, target, accumulate)
        return target

    def emit_elementwise(
        self, left: Matrix | float, right: Matrix | float, target: Matrix, keep: float = 0, factor: float = 1
    ) -> Matrix:
        """target = keep target + factor left right."""
        self.emit_call(matrix_kernels.multiply_elements, left, right, target, keep, factor)
        return target

    def emit_copy(self, source: Matrix | float, target: Matrix) -> Matrix:
        if isinstance(source, Matrix) and source.column_stride > 1:
            self.emit_call(matrix_kernels.copy_transposed, source.T, target)
            return target
        return self.emit_elementwise(source, 1, target)

    def emit_all_reduce(self, sums: Matrix) -> Matrix:
        """Return the total of `sums`, of `allocate_sums`, over the segments of the case."""
        self.emit_barrier()
        total = self.allocate_matrix(sums.rows, sums.columns)
        self.emit_product(1, sums.view_as_row().stack_segments(), total.view_as_row())
        return total

    def emit_barrier(self) -> None:
        self._stages.append(_Stage())
        self._calls = self._stages[-1].calls

    def pack_parameter(self, parameter: Matrix, target: Matrix | None = None) -> Matrix:
        """Return an aligned copy of a view of a parameter, which is made once in each run."""
        calls = self._calls
        self.begin_job()
        target = target or self.allocate_matrix(parameter.rows, parameter.columns, Space.SHARED)
        self.emit_copy(parameter, target)
        self._calls = calls
        return target

    def begin_job(self) -> None:
        """Direct the next calls to a new job of the first stage. Workers take the jobs in order."""
        self._calls = []
        self._stages[0].jobs.append(self._calls)

    def begin_backward(self) -> None:
        """Start the stage from which a separate backward run begins, with gradients of zero."""
        self.emit_barrier()
        self._backward_stage = len(self._stages) - 1
        size = self._gradients.size
        self._clear_at_stage_start(Matrix(self._gradients, 1, size, size), Scope.TASK)

    def assemble_program(self) -> Program:
        loops_by_stage = [stage.list_loops() for stage in self._stages]
        sizes = _assign_memory(loops_by_stage, keeps_activations=self.has_backward)
        sizes[Space.SCRATCH] += VIEW_TABLE_SIZE
        stages = []
        loops: list[Loop] = []
        instructions: list[Instruction] = []
        operands: list[Operand] = []
        for stage, stage_loops in zip(self._stages, loops_by_stage, strict=True):
            stages.append(Stage(bool(stage.jobs), len(loops), len(loops) + len(stage_loops)))
            for calls in stage_loops:
                loops.append(Loop(calls[0].scope, len(instructions), len(instructions) + len(calls)))
                for call in calls:
                    address = get_kernel_address(call.kernel)
                    instructions.append(Instruction(address, len(operands), len(call.operands)))
                    operands += map(_encode_operand, call.operands)
        return Program(
            tables=[np.array(table, np.int64) for table in (stages, loops, instructions, operands)],
            constants=np.array(list(self._constants), np.float32),
            space_sizes=sizes,
            input_names=self._input_names,
            parameter_size=self._gradient_offsets[-1],
            job_count=len(self._stages[0].jobs),
            backward_stage=self._backward_stage or len(stages),
        )

    def _get_constant(self, value: float) -> Matrix:
        offset = self._constants.setdefault(value, len(self._constants))
        return Matrix(self._constant_buffer, 1, 1, 0, 0, offset)

    def _clear_at_stage_start(self, target: Matrix, scope: Scope) -> None:
        """A call in between would split the stage's loop over blocks."""
        self.emit_copy(0, target)
        self._calls.insert(0, self._calls.pop()._replace(scope=scope))


def _encode_operand(matrix: Matrix) -> Operand:
    buffer = matrix.buffer
    is_indexed = buffer.space in (Space.NODE, Space.PARAMETER, Space.INPUT)
    return Operand(
        Space.CASE if matrix.spans_case else buffer.space,
        buffer.position,
        matrix.offset + (0 if is_indexed else buffer.position),
        matrix.rows,
        matrix.columns,
        matrix.stride,
        matrix.column_stride,
    )


def _assign_memory(loops_by_stage: list[list[list[_Call]]], keeps_activations: bool) -> list[int]:
    """Set each buffer's position, and return the size of each `Space`.

    A buffer reuses the memory of an earlier one of equal size that is no longer live.
    """
    uses = defaultdict[Buffer, list[tuple[int, int, int]]](list)  # (stage, loop, call)
    for stage_index, loops in enumerate(loops_by_stage):
        for loop_index, calls in enumerate(loops):
            for call_index, call in enumerate(calls):
                for matrix in call.operands:
                    uses[matrix.buffer].append((stage_index, loop_index, call_index))
    sizes = [0] * len(Space)
    occupants: dict[tuple[Space, int], Buffer] = {}
    for buffer, (first_use, *_) in uses.items():
        if buffer.space in (Space.CONSTANT, Space.PARAMETER, Space.INPUT):
            continue
        if buffer.space == Space.BLOCK and first_use[:2] == uses[buffer][-1][:2]:
            buffer.space = Space.SCRATCH
        buffer.position = sizes[buffer.space]
        if buffer.space == Space.SCRATCH or (
            buffer.space in (Space.BLOCK, Space.NODE) and not keeps_activations
        ):
            # Other tasks may read a NODE buffer until the stage ends.
            start = first_use[:1] if buffer.space == Space.NODE else first_use
            for (space, position), other in occupants.items():
                if (space, other.size) == (buffer.space, buffer.size) and uses[other][-1] < start:
                    buffer.position = position
            occupants[buffer.space, buffer.position] = buffer
        if buffer.position == sizes[buffer.space]:
            sizes[buffer.space] += -(-buffer.size // CACHE_LINE) * CACHE_LINE
    return sizes
