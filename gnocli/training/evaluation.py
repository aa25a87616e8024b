"""The last stage: a finished model's errors, and the test cases' predictions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gnocli.data.dataset import CaseRecord
from gnocli.errors import InputError, warn_user
from gnocli.evaluation.scores import compute_field_errors, compute_quantity_errors, evaluate_prediction
from gnocli.report import SplitEvaluation
from gnocli.report.assessment import History
from gnocli.surrogate.batch_inference import PredictionWriter
from gnocli.surrogate.jobs import Job
from gnocli.surrogate.model import Surrogate
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.prefetch import prefetch_results
from gnocli.training.learning_curves import estimate_output_curves
from gnocli.training.misfits import warn_misfits
from gnocli.training.model_selection import Selection, predict_held_out
from gnocli.training.setup import TrainingSetup

logger = logging.getLogger(__name__)


def evaluate_model(
    setup: TrainingSetup, selection: Selection, model: Surrogate, history: History, run_directory: Path
) -> tuple[dict[str, Any], SplitEvaluation]:
    """Return the metrics, and the report's subject: the test cases, else the validation or training cases."""
    dataset = setup.dataset

    def predict_records(records: Sequence[CaseRecord]) -> Iterator[Prediction]:
        inputs = prefetch_results(model, ((record.case, record.parameters) for record in records))
        for record, (case, parameters, prefetched) in zip(records, inputs, strict=True):
            yield replace(model.predict_case(case, parameters, prefetched), columns=record.columns)

    def assess_split(
        split: str,
        records: Sequence[CaseRecord],
        predict: Callable[[Sequence[CaseRecord]], Iterator[Prediction]],
        writer: PredictionWriter | None = None,
    ) -> SplitEvaluation:
        scores = []
        for index, (record, prediction) in enumerate(zip(records, predict(records), strict=True)):
            if writer:
                writer.write_steps(index, writer.add_case(index, prediction))
            scores.append(evaluate_prediction(record.name, prediction, model.quantities))
        if writer:
            writer.write_summary()
        return SplitEvaluation(
            run_directory.resolve().name,
            split,
            scores,
            lambda index: next(predict([records[index]])),
            history,
            has_intervals=bool(
                auxiliary.network_intervals or auxiliary.pod_intervals or auxiliary.part_intervals
            ),
        )

    auxiliary = model.parts.auxiliary_models
    splits = {}
    if dataset.test:
        writer = _create_writer(model, dataset.test, run_directory)
        splits["test"] = assess_split("test", dataset.test, predict_records, writer)
    if records := selection.held_out_records:
        splits["validation"] = assess_split(
            "validation", records, partial(map, partial(predict_held_out, setup, selection))
        )
    if not splits:
        splits["training"] = assess_split("training", dataset.cases, predict_records)
    first = next(iter(splits.values()))
    held_out = splits.get("validation") or splits.get("training")
    curves = {
        "outputs": {
            name: curve.describe_estimates()
            for name, curve in estimate_output_curves(setup, selection, first).items()
        },
        "quantities": model.quantities.learning_curves,
    }
    metrics = {split: compute_field_errors(assessment.scores) for split, assessment in splits.items()} | {
        "quantities": compute_quantity_errors(first.scores),
        "cases": {
            "training": len(setup.fitted_records),
            "validation": len(selection.held_out_records),
            "test": len(dataset.test),
        },
        "methods": selection.comparison,
        "quantity_methods": model.quantities.comparison,
        "learning_curves": curves,
        "misfits": warn_misfits(setup, selection.network, held_out.scores if held_out else []),
    }
    return metrics, replace(
        first, learning_curves=[*curves["outputs"].items(), *curves["quantities"].items()]
    )


def _create_writer(
    model: Surrogate, records: Sequence[CaseRecord], run_directory: Path
) -> PredictionWriter | None:
    path = run_directory / "predictions"
    if find_spec("vtkmodules") is None:
        logger.info(
            "VTK is not installed here; for %s, run `gno predict %s CASES` where it is", path, run_directory
        )
        return None
    names = [record.name for record in records]
    paths = [record.path for record in records]
    job = Job(paths, names, names, [record.parameters for record in records], None, False, False)
    try:
        return PredictionWriter(model, job, path)
    except InputError as error:  # a resumed run may find them changed, which must not cost it its metrics
        warn_user(f"the test cases' predictions are not written, because {error}")
        return None
