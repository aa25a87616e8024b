"""A trained network's predictions of the training set, which the stages after training share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gnocli.data.batch import EncodedCase
from gnocli.data.dataset import CaseRecord
from gnocli.data.spill_store import SpillStore
from gnocli.models import Network
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.predictors import NetworkPredictor, PredictorResult
from gnocli.surrogate.shape_predictor import ShapePredictor
from gnocli.surrogate.uncertainty.intervals import IntervalModel
from gnocli.training.setup import TrainingSetup


class RecordPredictor:
    """Predicts in batches, and stores the validation cases' fields, so that each is predicted once."""

    def __init__(self, setup: TrainingSetup, network: Network, scratch_directory: Path | None) -> None:
        self._setup = setup
        self._runner = NetworkRunner(network)
        self._store = SpillStore(scratch_directory)
        self._validation_records = set(setup.validation_records)
        self._fetchers: dict[CaseRecord, Callable[[], PredictorResult]] = {}

    def predict_record(self, record: CaseRecord) -> Prediction:
        """The first validation case that is requested brings all the others."""
        if record in self._validation_records and record not in self._fetchers:
            for _ in self.predict_records(self._setup.validation_records):
                pass
        return next(self.predict_records([record]))

    def predict_records(self, records: Sequence[CaseRecord]) -> Iterator[Prediction]:
        if all(record in self._fetchers for record in records):
            return (self._build_prediction(record, self._fetchers[record]()) for record in records)
        if self._setup.encoding.shape:
            return (prediction for prediction, _ in self.predict_with_widths(records, {}))
        return (prediction for prediction, _ in self.predict_with_inputs(records))

    def predict_with_inputs(self, records: Sequence[CaseRecord]) -> Iterator[tuple[Prediction, EncodedCase]]:
        """For a network that reads the mesh: yield each prediction with the network's input."""
        setup = self._setup
        if all(record in self._fetchers for record in records):
            yield from zip(self.predict_records(records), map(setup.encode_record, records), strict=True)
            return
        predictor = NetworkPredictor(setup.encoding, self._runner)
        for batch in self._split_batches(records):
            cases = [record.case for record in batch]
            encoded_cases = list(map(setup.encode_record, batch))
            results = predictor.predict_cases(cases, encoded_cases)
            yield from zip(map(self._store_result, batch, results), encoded_cases, strict=True)

    def predict_with_widths(
        self, records: Sequence[CaseRecord], part_intervals: Mapping[str, IntervalModel]
    ) -> Iterator[tuple[Prediction, Mapping[str, np.ndarray]]]:
        """For a network that reads the surface: yield each prediction with its intervals' half-widths."""
        predictor = ShapePredictor(self._setup.encoding, self._runner.network, part_intervals)
        for batch in self._split_batches(records):
            cases = [record.case for record in batch]
            rows = [record.parameters for record in batch]
            results = predictor.predict_cases(cases, rows, list(map(predictor.encode_shape, cases)))
            for record, result in zip(batch, results, strict=True):
                yield self._store_result(record, result), result.half_widths

    def _split_batches(self, records: Sequence[CaseRecord]) -> Iterator[list[CaseRecord]]:
        return self._runner.split_batches(records, lambda record: len(record.case.geometry.weights))

    def _store_result(self, record: CaseRecord, result: PredictorResult) -> Prediction:
        if record in self._validation_records and record not in self._fetchers:
            self._fetchers[record] = self._store.store_value(PredictorResult(result.fields))
        return self._build_prediction(record, result)

    def _build_prediction(self, record: CaseRecord, result: PredictorResult) -> Prediction:
        return Prediction(record.case, self._setup.encoding, result.fields, parameters=record.parameters)
