"""The tables that describe a program and a run to the interpreter, and how a kernel reads its operands.

A record is a NamedTuple of int64 fields, and a table an array of records. Offsets and strides count float32s.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gnocli.ops.cpu import numba_internals as codegen
from gnocli.ops.cpu.simd import Vector, emit_load, emit_store

BLOCK_ROWS = 48  # rows that pass through all the instructions of a loop while they are in cache
NODE_COUNT = -1  # as a dimension: the rows of the current block or segment
INPUT_STRIDE = -1  # as a stride: the row stride of the input's tensor
MAX_OPERANDS = 16
LANES = Vector(types.float32).lanes
INT64 = ir.IntType(64)


class Space(IntEnum):
    """The memory that an operand refers to."""

    CONSTANT = 0
    SHARED = 1  # one copy
    SCRATCH = 2  # a copy for each worker, valid within one loop
    TASK = 3  # a copy for each task
    SEGMENT = 4  # a copy for each segment
    CASE = 5  # the copies of all segments of the current case, as the rows of one matrix
    BLOCK = 6  # a copy for each block
    NODE = 7  # the rows of all nodes, contiguous, so that a graph can gather them
    PARAMETER = 8  # a contiguous tensor of the caller
    INPUT = 9  # a tensor of the current case


class Scope(IntEnum):
    """What a loop runs once for."""

    TASK = 0
    SEGMENT = 1
    BLOCK = 2


class Operand(NamedTuple):
    space: int
    position: int  # the index of a parameter or an input, or the summed widths of the earlier NODE buffers
    offset: int
    rows: int
    columns: int
    stride: int
    column_stride: int


class Instruction(NamedTuple):
    kernel: int  # its address
    first_operand: int
    operand_count: int


class Loop(NamedTuple):
    scope: int
    first_instruction: int
    last_instruction: int


class Stage(NamedTuple):
    """Either every task runs all the loops, or each loop is an independent job. A barrier follows."""

    has_jobs: int
    first_loop: int
    last_loop: int


class Task(NamedTuple):
    first_segment: int
    last_segment: int


class Segment(NamedTuple):
    """The rows that one task has of one case."""

    batch_row: int  # the index of its first row in the batch
    input_row: int  # and in its inputs
    row_count: int
    first_block: int
    input_set: int
    case_first_segment: int
    case_segment_count: int


class Input(NamedTuple):
    address: int  # 0 if it is absent
    rows: int
    stride: int


class Memory(NamedTuple):
    """The copies of one `Space`."""

    address: int
    size: int  # of each copy


class Run(NamedTuple):
    """The fields from `stages` on are addresses."""

    worker_kernel: int
    first_stage: int
    last_stage: int
    task_count: int
    input_count: int  # in each set
    stages: int
    loops: int
    instructions: int
    operands: int
    yield_function: int
    counters: int
    memories: int
    tasks: int
    segments: int
    parameters: int
    inputs: int


class View(NamedTuple):
    """An operand as a kernel receives it. A kernel's only argument is the address of a table of views."""

    address: int
    rows: int
    columns: int
    stride: int
    column_stride: int
    input_row: int  # the index of the current block's or segment's first row in the inputs


def emit_element_pointer(builder: Any, element_type: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, element_type.as_pointer()), [index])


@intrinsic
def load_record(_: Any, record_class: Any, table: Any, index: Any) -> Any:
    """Return record `index` of the table at the address `table`."""
    field_count = len(record_class.instance_class._fields)

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.load(emit_element_pointer(builder, ir.ArrayType(INT64, field_count), *arguments[1:]))

    record = types.NamedUniTuple(types.int64, field_count, record_class.instance_class)
    return record(record_class, types.int64, types.int64), emit_code


@intrinsic
def store_record(_: Any, table: Any, index: Any, record: Any) -> Any:
    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        builder.store(arguments[2], emit_element_pointer(builder, arguments[2].type, *arguments[:2]))

    return types.void(types.int64, types.int64, record), emit_code


@intrinsic
def cast_address(_: Any, address: Any, dtype: Any) -> Any:
    """Return `address` as a pointer to `dtype`, a NumPy scalar type."""
    pointer = types.CPointer(dtype.instance_type)
    return pointer(types.int64, dtype), lambda context, builder, _, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(pointer)
    )


def _emit_position(builder: Any, view: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """Return a pointer to the element, and the number of columns from it on."""
    fields = View(*codegen.unpack_tuple(builder, view))
    index = builder.add(builder.mul(row, fields.stride), column)
    pointer = emit_element_pointer(builder, ir.FloatType(), fields.address, index)
    return pointer, builder.sub(fields.columns, column)


@intrinsic
def get_row(_: Any, view: Any, row: Any) -> Any:
    """Return a float32 pointer to a row of `view`."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _emit_position(builder, arguments[0], arguments[1], INT64(0))[0]

    return types.CPointer(types.float32)(view, types.int64), emit_code


@intrinsic
def load_lanes(_: Any, view: Any, row: Any, column: Any) -> Any:
    """Load a vector from a view with a column stride of 1. Lanes beyond its last column are zero."""
    vector = Vector(types.float32)

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return emit_load(builder, vector, *_emit_position(builder, *arguments))

    return vector(view, types.int64, types.int64), emit_code


@intrinsic
def store_lanes(_: Any, view: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store the lanes of `vector` that fit into the row."""

    def emit_code(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer, count = _emit_position(builder, *arguments[:3])
        emit_store(builder, vector, pointer, arguments[3], count)

    return types.void(view, types.int64, types.int64, vector), emit_code
