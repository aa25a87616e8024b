"""`PooledCases.draw_sample` as part of a program. In Python it would take 7% of a step, on one thread."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np

from gnocli.ops.cpu.program import ProgramBuilder
from gnocli.ops.cpu.records import LANES, View, cast_address, get_row, load_lanes, load_record, store_lanes
from gnocli.ops.cpu.simd import splat_scalar
from gnocli.runtime.jit import compile_kernel
from gnocli.training.pools import CasePool, PooledCases


def list_pool_inputs(pooled_cases: PooledCases, pool: CasePool) -> dict[str, np.ndarray]:
    """Return the inputs of `emit_sampling` but "phases", and the loss's weights."""
    arrays = {
        "senders": pool.senders,
        "sender_weights": pool.sender_weights,
        "loss_weights": pool.loss_weights,
    }
    arrays |= {f"queries {index}": queries for index, queries in enumerate(pool.queries.values())}
    counts = [min(pooled_cases.query_counts[part], len(queries)) for part, queries in pool.queries.items()]
    inputs = {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()}
    # The rows at which the sample's senders and the queries of each part end.
    return inputs | {"ends": np.cumsum([pooled_cases.sender_count, *counts], dtype=np.int64)}


def emit_sampling(builder: ProgramBuilder, column_counts: Mapping[str, int], part_count: int) -> None:
    """Replace "weights" and the inputs that `column_counts` names, in the order of a pool's columns."""
    phases = builder.get_input("phases", rows=0)
    ends = builder.get_input("ends", rows=0)
    edges = [0, *accumulate(column_counts.values())]
    rows = builder.allocate_rows(edges[-1])
    spans = dict(zip(column_counts, pairwise(edges), strict=True))
    builder.named_matrices |= {name: rows.slice_columns(*span) for name, span in spans.items()}
    weights = builder.named_matrices["weights"] = builder.allocate_rows(1)
    encoded_width, weights_start = spans["targets"]
    senders = builder.get_input("senders", encoded_width, rows=0)
    sender_weights = builder.get_input("sender_weights", rows=0)
    builder.emit_call(_gather_senders, phases, ends, senders, sender_weights, rows, weights)
    for index in range(part_count):
        queries = builder.get_input(f"queries {index}", rows.columns, rows=0)
        builder.emit_call(
            _gather_queries,
            phases,
            ends,
            queries,
            index,
            rows,
            rows.slice_columns(weights_start, rows.columns),
        )


@compile_kernel
def _gather_senders(views: int) -> None:
    """Copy the rows of `select_sender_rows`, with labels of 0. Every other row gets the weight 0."""
    phase = cast_address(load_record(View, views, 0).address, np.int64)[0]
    count = cast_address(load_record(View, views, 1).address, np.int64)[0]
    senders = load_record(View, views, 2)
    sender_weights = load_record(View, views, 3)
    rows = load_record(View, views, 4)
    weights = load_record(View, views, 5)
    for i in range(rows.rows):
        get_row(weights, i)[0] = 0
    for i in range(min(rows.rows, count - rows.input_row)):
        source = ((rows.input_row + i) * senders.rows + phase % senders.rows) // count
        get_row(weights, i)[0] = get_row(sender_weights, source)[0]
        for c in range(0, rows.columns, LANES):
            zeros = splat_scalar(get_row(rows, 0), 0)
            store_lanes(rows, i, c, load_lanes(senders, source, c) if c < senders.columns else zeros)


@compile_kernel
def _gather_queries(views: int) -> None:
    """Copy one part's rows of `select_query_rows`, and divide their columns `label_weights` by their
    count.
    """
    part = int(get_row(load_record(View, views, 3), 0)[0])
    phase = cast_address(load_record(View, views, 0).address, np.int64)[1 + part]
    ends = cast_address(load_record(View, views, 1).address, np.int64)
    queries = load_record(View, views, 2)
    rows = load_record(View, views, 4)
    label_weights = load_record(View, views, 5)
    start = ends[part] - rows.input_row
    count = ends[part + 1] - ends[part]
    first = max(start, 0)
    last = min(start + count, rows.rows)
    for i in range(first, last):
        source = (i - start + phase) % queries.rows
        for c in range(0, rows.columns, LANES):
            store_lanes(rows, i, c, load_lanes(queries, source, c))
    for i in range(first, last):
        for c in range(0, label_weights.columns, LANES):
            store_lanes(label_weights, i, c, load_lanes(label_weights, i, c) / count)
