"""The bias of a predicted field's extremes, which a smooth prediction underestimates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.surrogate.quantities.field_quantities import FieldValue

_MIN_CASES = 3


def estimate_bias(pairs: Sequence[tuple[FieldValue, float]]) -> float:
    """Return the mean error of held-out (value, truth) pairs, in units of their error scales.

    The mean m is shrunk by the factor m² / (m² + s²), where s is its standard error.
    """
    errors = np.array([(each.value - truth) / each.error_scale for each, truth in pairs])
    if len(errors) < _MIN_CASES or not (mean := errors.mean()):
        return 0.0
    return float(mean / (1 + (errors / mean).var(ddof=1) / len(errors)))


def remove_bias(field_value: FieldValue, bias: float) -> FieldValue:
    """The correction is at most the value's magnitude, so that it keeps the sign of a non-negative field."""
    limit = abs(field_value.value)
    return replace(
        field_value, value=field_value.value - min(max(bias * field_value.error_scale, -limit), limit)
    )


def cross_validate_bias(pairs: Sequence[tuple[FieldValue, float]]) -> list[tuple[FieldValue, float]]:
    """Return `pairs`, each without the bias that the others give."""
    return [
        (remove_bias(each, estimate_bias([*pairs[:index], *pairs[index + 1 :]])), truth)
        for index, (each, truth) in enumerate(pairs)
    ]
