"""Encodes the cases of a model that reads the surface as pools of points, and sizes a step's samples."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path

import numpy as np
import torch

from gnocli.data.augmentation import SymmetryGroup, build_duplicate_detector
from gnocli.data.batch import EncodedCase
from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding, compute_loss_weights
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.data.spill_store import LazySequence, SpillStore
from gnocli.data.variables import map_output_to_nodes
from gnocli.training.pools import CasePool, PooledCases
from gnocli.training.quantity_loss import QuantityLoss
from gnocli.training.sample_cache import EncodedSplit

_MEMORY_BUDGET = 500_000_000  # bytes of pools; the rest is spilled
_TOTAL_POOL_ROWS = 2_000_000
_POOL_ROW_RANGE = 8192, 65_536  # of each part of a case
_VALIDATION_SENDERS = 1024
_VALIDATION_QUERIES = 3072  # of each part


def encode_shape_split(
    encoding: Encoding,
    with_graph: bool,
    output_factors: Sequence[float],
    records: tuple[Sequence[CaseRecord], Sequence[CaseRecord], Sequence[CaseRecord]],
    group: SymmetryGroup,
    quantity_loss: QuantityLoss,
    sample_size: int,
    scratch_directory: Path | None,
    refitted: Sequence[CaseRecord],
) -> EncodedSplit:
    """`records` has the cases to fit, validate and test. A step reads `sample_size` points of each.

    `refitted` has the validation cases that a refit trains on.
    """
    assert encoding.shape
    fitted, validation, test = records
    store = SpillStore(scratch_directory, _MEMORY_BUDGET)
    row_limit = int(np.clip(_TOTAL_POOL_ROWS // len(fitted) // (1 + len(group.isometries)), *_POOL_ROW_RANGE))

    def store_pool(record: CaseRecord) -> Callable[[], CasePool]:
        return store.store_value(_build_pool(record, encoding, quantity_loss, output_factors, row_limit))

    def encode_inputs(record: CaseRecord) -> EncodedCase:
        mesh = encoding.encode_mesh(record.case, False, torch.device("cpu"), None, 1)
        return encoding.encode_case(record.case, mesh, record.parameters)

    is_held_out = build_duplicate_detector(
        map(encode_inputs, chain(validation, test) if group.isometries else ())
    )

    def store_augmented(originals: Sequence[CaseRecord]) -> list[Callable[[], CasePool]]:
        copies = (
            group.augment_record(record, k) for record in originals for k in range(len(group.isometries))
        )
        return [store_pool(copy) for copy in copies if not is_held_out(encode_inputs(copy))]

    fitted_pools = [*map(store_pool, fitted), *store_augmented(fitted)]
    validation_pools = {record: store_pool(record) for record in validation}
    pools = [*fitted_pools, *(validation_pools[record] for record in refitted), *store_augmented(refitted)]

    def draw_fixed_samples(fetchers: list[Callable[[], CasePool]]) -> Sequence[EncodedCase]:
        """Return a large sample of each pool, which is the same on every access."""
        counts = dict.fromkeys(encoding.part_names, _VALIDATION_QUERIES)
        cases = PooledCases(LazySequence(call, fetchers), encoding, with_graph, _VALIDATION_SENDERS, counts)
        return LazySequence(partial(cases.draw_sample, phases=[0] * cases.phase_count), range(len(fetchers)))

    validation_cases = list(map(store.store_value, draw_fixed_samples(list(validation_pools.values()))))

    # The senders, each part on the surface and each other part divide the points as 1 : 1 : 3.
    sender_share = 2 if encoding.has_input_fields else 1
    shares = {part: 1 if part in encoding.shape.surface_parts else 3 for part in encoding.part_names}
    unit = sample_size / (sender_share + max(sum(shares.values()), 3))
    query_counts = {
        part: max(round(unit * share * max(3 / sum(shares.values()), 1)), 1) for part, share in shares.items()
    }
    sender_count = max(round(unit * sender_share), 1)
    return EncodedSplit(
        draw_fixed_samples(pools),
        LazySequence(call, validation_cases),
        len(fitted_pools) - len(fitted),
        len(pools) - len(fitted_pools),
        PooledCases(LazySequence(call, pools), encoding, with_graph, sender_count, query_counts),
    )


def _build_pool(
    record: CaseRecord,
    encoding: Encoding,
    quantity_loss: QuantityLoss,
    output_factors: Sequence[float],
    row_limit: int,
) -> CasePool:
    assert encoding.shape
    case = record.case
    shape = EncodedShape.from_case(case, encoding.shape)
    inputs = ShapeInputs(encoding, shape, record.parameters, case)
    scales = inputs.output_scales
    quantity_weights = quantity_loss.compute_node_weights(record)
    loss_weights = np.zeros((len(scales), len(encoding.outputs)), np.float32)
    generator = np.random.default_rng(0)
    queries = {}
    for part in encoding.part_names:
        positions = case.select_part(part).geometry.positions
        nodes = generator.choice(len(positions), min(len(positions), row_limit), replace=False)
        labels = np.zeros((len(nodes), 2 + len(quantity_weights), len(scales)), np.float32)
        for index, ((variable, _), columns) in enumerate(
            zip(encoding.outputs, encoding.output_columns, strict=True)
        ):
            if variable.part != part:
                continue
            values = map_output_to_nodes(case, variable, encoding.times)
            scale = scales[columns]
            labels[:, 0, columns] = (values[nodes] - inputs.output_offsets[columns]) / np.where(
                scale, scale, np.inf
            )
            labels[:, 1, columns] = 1
            loss_weights[columns, index] = len(values) * compute_loss_weights(
                values, variable, np.square(scale)
            )
            for label, weights in enumerate(quantity_weights, 2):
                if variable in weights:
                    labels[:, label, columns] = len(values) * weights[variable][nodes] * scale
        rows = inputs.append_inputs(shape.encode_nodes(positions[nodes], part), positions[nodes])
        queries[part] = np.hstack([rows, labels.reshape(len(nodes), -1)])
    return CasePool(
        record.name, *inputs.senders, queries, loss_weights * np.array(output_factors, np.float32)
    )
