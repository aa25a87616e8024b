"""Which training cases are held out for validation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gnocli.data.dataset import CaseRecord, Dataset
from gnocli.data.scaling import MAX_CATEGORIES
from gnocli.data.variables import Variable, find_field

MAX_VALIDATION_CASES = 32
MIN_CALIBRATION_CASES = 5  # held-out cases, for a network's intervals
_PREFERRED_VALIDATION_CASES = 9  # the fewest with which a conformal interval reaches 90%


def count_validation_cases(case_count: int, fraction: float | None, allows_refit: bool) -> int:
    """Return how many cases to hold out: by default a tenth, up to MAX_VALIDATION_CASES.

    A refit recovers the held-out cases, so `allows_refit` raises the default to at most a quarter of the
    cases, if that is enough to calibrate intervals.
    """
    if fraction is not None:
        return min(max(round(case_count * fraction), fraction > 0), case_count - 1)
    count = min(round(case_count / 10 + 0.01), MAX_VALIDATION_CASES)
    if allows_refit and case_count // 4 >= MIN_CALIBRATION_CASES:
        return max(count, min(case_count // 4, _PREFERRED_VALIDATION_CASES))
    return count


def split_cases(
    dataset: Dataset,
    fraction: float | None,
    seed: int,
    categories: Sequence[str] = (),
    allows_refit: bool = False,
) -> tuple[list[CaseRecord], list[CaseRecord]]:
    """Return the cases to fit and those to validate on.

    The last case of a category is never held out, since the model must have been fitted to each.
    """
    records = dataset.cases
    count = count_validation_cases(len(records), fraction, allows_refit)
    labels = [_list_labels(record, dataset.inputs, categories) for record in records]
    fitted_counts = Counter(label for case_labels in labels for label in case_labels)
    held_out: set[int] = set()
    for index in np.random.default_rng(seed).permutation(len(records)).tolist():
        if len(held_out) < count and all(fitted_counts[label] > 1 for label in labels[index]):
            fitted_counts.subtract(labels[index])
            held_out.add(index)
    fitted = [record for index, record in enumerate(records) if index not in held_out]
    return fitted, [records[index] for index in sorted(held_out)]


def _list_labels(
    record: CaseRecord, inputs: Sequence[Variable], categories: Sequence[str]
) -> list[tuple[str, object]]:
    """Return the (input, value) pairs that may be learned as categories."""
    labels: list[tuple[str, object]] = [
        (name, value)
        for name, value in record.parameters.items()
        if isinstance(value, str) or name in categories
    ]
    for variable in (variable for variable in inputs if variable.source != "table"):
        field = find_field(record.case.mesh, variable.name, variable.source)
        if field and (variable.name in categories or field[2].dtype.kind in "iu"):
            values = np.unique(field[2]).tolist()
            labels += [(variable.name, value) for value in values if len(values) <= MAX_CATEGORIES]
    return labels
