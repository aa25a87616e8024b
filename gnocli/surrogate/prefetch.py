"""The network's results for several cases, computed in one pass before each case's prediction is built.

The caches of geometry hold one mesh, so everything except the network still runs one case at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING

from gnocli.data.batch import EncodedCase
from gnocli.data.loading import LoadedCase
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.surrogate.predictors import NetworkPredictor, PredictorResult
from gnocli.surrogate.shape_predictor import ShapePredictor

if TYPE_CHECKING:
    from gnocli.surrogate.model import Surrogate


@dataclass(frozen=True, eq=False)
class PrefetchedResult:
    result: PredictorResult
    encoded: EncodedCase | EncodedShape  # what the network read


def prefetch_results[Source](
    model: Surrogate, inputs: Iterable[tuple[Source, Parameters]], is_enabled: bool = True
) -> Iterator[tuple[Source, Parameters, PrefetchedResult | None]]:
    """Yield each input with its result. That is None on the CPU, and for any source but a `LoadedCase`."""
    predictor = model.predictors[-1]
    pod = model.parts.auxiliary_models.pod
    if (
        not is_enabled
        or not isinstance(predictor, NetworkPredictor | ShapePredictor)
        or not predictor.runner.max_batch_nodes
        or (pod and len(pod.fields) == len(model.encoding.outputs))
    ):
        yield from starmap(lambda source, row: (source, row, None), inputs)
        return

    def count_nodes(item: tuple[Source, Parameters]) -> int:
        source, _ = item
        return len(source.geometry.weights) if isinstance(source, LoadedCase) else 1

    for batch in predictor.runner.split_batches(inputs, count_nodes):
        results = {}
        with suppress(InputError):  # the prediction of the case that has the error raises it again
            results = _predict_batch(model, predictor, batch)
        yield from ((source, row, results.get(index)) for index, (source, row) in enumerate(batch))
        del batch, results


def _predict_batch(
    model: Surrogate,
    predictor: NetworkPredictor | ShapePredictor,
    batch: Sequence[tuple[object, Parameters]],
) -> dict[int, PrefetchedResult]:
    cases = {index: source for index, (source, _) in enumerate(batch) if isinstance(source, LoadedCase)}
    if len(cases) < 2:
        return {}
    rows = [batch[index][1] for index in cases]
    for case in cases.values():
        model.encoding.frame.check_case(case)
    encoded: Sequence[EncodedCase] | Sequence[EncodedShape]
    if isinstance(predictor, ShapePredictor):
        encoded = list(map(predictor.encode_checked_shape, cases.values()))
        results = predictor.predict_cases(list(cases.values()), rows, encoded)
    else:
        encoded = list(map(model.encode_case, cases.values(), rows))
        results = predictor.predict_cases(list(cases.values()), encoded)
    return dict(zip(cases, map(PrefetchedResult, results, encoded), strict=True))
