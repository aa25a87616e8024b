"""The native loop that runs a program's instructions on each worker thread, without the GIL."""

import numpy as np

from gnocli.ops.cpu.concurrency import (
    add_atomic,
    call_kernel,
    load_atomic,
    raise_atomic,
    set_float_mode,
    yield_processor,
)
from gnocli.ops.cpu.records import (
    BLOCK_ROWS,
    INPUT_STRIDE,
    MAX_OPERANDS,
    NODE_COUNT,
    Input,
    Instruction,
    Loop,
    Memory,
    Operand,
    Run,
    Scope,
    Segment,
    Space,
    Stage,
    Task,
    View,
    cast_address,
    load_record,
    store_record,
)
from gnocli.runtime.jit import compile_kernel, compile_subroutine

# Indices into `Run.counters`. A claim for each task or job follows: the last stage that has taken it, plus 1.
_WORKER_COUNT = 0
_FINISHED_COUNT = 1
FAILURE_COUNT = 2
FIRST_CLAIM = 3
_SPIN_COUNT = 200_000  # polls of a barrier, about 0.1 ms, before a worker yields its processor
VIEW_TABLE_SIZE = 2 * len(View._fields) * MAX_OPERANDS  # float32s at the end of a worker's scratch memory
_FLUSH_DENORMALS = 0x9FC0  # x86's MXCSR. Decaying averages reach denormals, which are many times slower.


@compile_kernel
def run_worker(address: int) -> None:
    """Take the worker's own task and then any other, so that no stage waits for a worker that is absent."""
    run = load_record(Run, address, 0)
    worker = add_atomic(run.counters, _WORKER_COUNT, 1)
    float_mode = set_float_mode(_FLUSH_DENORMALS)
    finished_count = 0
    for stage_index in range(run.first_stage, run.last_stage):
        stage = load_record(Stage, run.stages, stage_index)
        count = stage.last_loop - stage.first_loop if stage.has_jobs else run.task_count
        for turn in range(count):
            task = (worker + turn) % count
            if (
                load_atomic(run.counters, FIRST_CLAIM + task) <= stage_index
                and raise_atomic(run.counters, FIRST_CLAIM + task, stage_index + 1) <= stage_index
            ):
                _run_task(run, stage, task, worker)
                add_atomic(run.counters, _FINISHED_COUNT, 1)
        finished_count += count
        poll_count = 0
        while load_atomic(run.counters, _FINISHED_COUNT) < finished_count:
            poll_count += 1
            if poll_count > _SPIN_COUNT:
                yield_processor(run.yield_function)
    set_float_mode(float_mode)


@compile_subroutine
def _run_task(run: Run, stage: Stage, task: int, worker: int) -> None:
    scratch = load_record(Memory, run.memories, Space.SCRATCH.value)
    views = scratch.address + 4 * ((worker + 1) * scratch.size - VIEW_TABLE_SIZE)
    first_loop = stage.first_loop + task * stage.has_jobs
    last_loop = first_loop + 1 if stage.has_jobs else stage.last_loop
    first_segment, last_segment = Task(0, 0) if stage.has_jobs else load_record(Task, run.tasks, task)
    # A job, or a task without rows, makes one pass with an empty segment.
    for segment_index in range(first_segment, max(last_segment, first_segment + 1)):
        segment = Segment(0, 0, 0, 0, 0, 0, 0)
        if segment_index < last_segment:
            segment = load_record(Segment, run.segments, segment_index)
        for loop_index in range(first_loop, last_loop):
            loop = load_record(Loop, run.loops, loop_index)
            step = BLOCK_ROWS if loop.scope == Scope.BLOCK.value else max(segment.row_count, 1)
            stop = segment.row_count
            if stage.has_jobs or loop.scope == Scope.TASK.value:
                stop = int(segment_index == first_segment)
            for row in range(0, stop, step):
                row_count = min(step, stop - row)
                for instruction_index in range(loop.first_instruction, loop.last_instruction):
                    instruction = load_record(Instruction, run.instructions, instruction_index)
                    for index in range(instruction.operand_count):
                        operand = load_record(Operand, run.operands, instruction.first_operand + index)
                        view = _resolve_operand(
                            run, operand, segment, segment_index, task, worker, row, row_count
                        )
                        store_record(views, index, view)
                    if not call_kernel(instruction.kernel, views):
                        add_atomic(run.counters, FAILURE_COUNT, 1)


@compile_subroutine
def _resolve_operand(
    run: Run,
    operand: Operand,
    segment: Segment,
    segment_index: int,
    task: int,
    worker: int,
    row: int,
    row_count: int,
) -> View:
    """Return the view for the `row_count` rows from `row` of `segment`."""
    space, position, offset, rows, columns, stride, column_stride = operand
    address, size = load_record(Memory, run.memories, space)
    is_nodewise = min(rows, columns) == NODE_COUNT
    if space == Space.SCRATCH.value:
        offset += worker * size
    elif space == Space.TASK.value:
        offset += task * size
    elif space == Space.SEGMENT.value:
        offset += segment_index * size
    elif space == Space.CASE.value:
        offset += segment.case_first_segment * size
        rows = segment.case_segment_count
        stride = size
    elif space == Space.BLOCK.value:
        offset += (segment.first_block + row // BLOCK_ROWS) * size
    elif space == Space.NODE.value:
        offset += position * size + (segment.batch_row + row) * (
            stride if rows == NODE_COUNT else column_stride
        )
    elif space == Space.PARAMETER.value:
        address = cast_address(run.parameters, np.int64)[position]
    elif space == Space.INPUT.value:
        tensor = load_record(Input, run.inputs, segment.input_set * run.input_count + position)
        address = tensor.address
        stride = tensor.stride if stride == INPUT_STRIDE else stride
        column_stride = tensor.stride if column_stride == INPUT_STRIDE else column_stride
        if is_nodewise:
            offset += (segment.input_row + row) * tensor.stride
        else:
            rows = tensor.rows
    return View(
        address + 4 * offset,
        row_count if rows == NODE_COUNT else rows,
        row_count if columns == NODE_COUNT else columns,
        stride,
        column_stride,
        segment.input_row + row,
    )
