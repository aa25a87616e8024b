"""Estimates of a model's quantities, from fields, regressions and expressions, with conformal intervals."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from gnocli.data.encoding import Encoding
from gnocli.data.splits import MIN_CALIBRATION_CASES
from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.dependencies import build_formulas, compute_reference
from gnocli.surrogate.quantities.field_quantities import FieldQuantities, FieldValue, warn_undefined
from gnocli.surrogate.quantities.peak_bias import cross_validate_bias, estimate_bias, remove_bias
from gnocli.surrogate.quantities.regression import Design, Regression
from gnocli.surrogate.uncertainty.intervals import COVERAGE


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float | None  # the half-width of its interval
    is_regression: bool = False


@dataclass(frozen=True)
class HeldOutCase:
    """A solved training case, as the calibration needs it. It is a `Design`."""

    held_out_name: str
    parameters: Parameters
    truths: Mapping[str, float]
    field_values: Mapping[str, FieldValue]  # empty if the fields were fitted to this case
    is_familiar: bool = True
    design_vector: None = None


class Quantities(FieldQuantities):
    """A model's quantity definitions, with their regressions and interval calibration.

    Construction raises an InputError if a definition has an unknown name, or depends on itself.
    """

    def __init__(self, encoding: Encoding, definitions: Mapping[str, Quantity] | None = None) -> None:
        super().__init__(encoding, definitions)
        # By the source of the fields, then by quantity. A margin is its factor times an error scale.
        self.factors: dict[str, dict[str, float]] = {}
        self.biases: dict[str, dict[str, float]] = {}  # likewise, of each `max` and `min`, in error scales
        self.regressions: dict[str, Regression] = {}  # where they serve in place of the fields
        self.comparison: dict[str, object] = {}  # of the methods, for metrics.json; not in a model file
        self.learning_curves: dict[str, dict[str, Any]] = {}  # of the regressions; likewise
        self._formulas = build_formulas(self.definitions, encoding)

    @property
    def column_names(self) -> list[str]:
        """The table columns that hold the truths of the `column` quantities."""
        return list(dict.fromkeys(each.column for each in self.definitions.values() if each.column))

    @property
    def fallback_names(self) -> list[str]:
        """The regressed quantities that come from the fields for an unfamiliar design."""
        return [name for name in self.regressions if not self.definitions[name].column]

    def has_intervals(self, name: str) -> bool:
        """Whether the quantity has an interval in a familiar case."""
        if name in self.regressions and self.regressions[name].factor is not None:
            return True
        return any(name in factors for factors in self.factors.values())

    def add_definitions(self, definitions: Mapping[str, Quantity]) -> "Quantities":
        """Return a copy with further quantities.

        One whose definition equals a stored one shares its regression and intervals. Others have neither.

        Raises:
            InputError: A definition is invalid, is a new `column`, or redefines a stored name.
        """
        added = {name: each for name, each in definitions.items() if self.definitions.get(name) != each}
        aliases = {
            name: stored_name
            for name, quantity in added.items()
            for stored_name, stored in reversed(self.definitions.items())
            if quantity == stored
        }

        def add_aliases[T](entries: dict[str, T]) -> dict[str, T]:
            return entries | {alias: entries[name] for alias, name in aliases.items() if name in entries}

        for name, quantity in added.items():
            if name in self.definitions:
                raise InputError(
                    f"quantities.{name}: the model has another definition of it; rename this one"
                )
            if quantity.column and name not in aliases:
                raise InputError(
                    f"quantities.{name}: a `column` is learned from the training cases; add it to the "
                    "recipe, and train again"
                )
        extended = Quantities(self.encoding, self.definitions | added)
        extended.added_names = self.added_names.union(added.keys() - aliases.keys())
        extended.patch_maps = self.patch_maps
        extended.revision = self.revision
        extended.factors = {key: add_aliases(factors) for key, factors in self.factors.items()}
        extended.biases = {key: add_aliases(biases) for key, biases in self.biases.items()}
        extended.regressions = add_aliases(self.regressions)
        # An added name must not capture a name in a stored expression.
        extended._formulas = add_aliases(self._formulas) | {
            name: formula
            for name, formula in extended._formulas.items()
            if name in added and name not in aliases
        }
        return extended

    def compute_truths(self, prediction: Prediction) -> dict[str, float]:
        """Return the true value of each quantity for which the case and `prediction.columns` have one."""
        parameters = prediction.parameters
        truths = self.compute_field_truths(prediction)
        for name, quantity in self.definitions.items():
            if quantity.column and quantity.column in prediction.columns:
                try:
                    truths[name] = prediction.columns[quantity.column] / compute_reference(
                        quantity, parameters
                    )
                except InputError as error:
                    warn_undefined(name, error)
        truths = self._evaluate_formulas(truths, parameters)
        return {name: truths[name] for name in self.definitions if name in truths}

    def compute_estimates(self, prediction: Prediction) -> dict[str, Estimate]:
        field_values = self.compute_field_values(prediction)
        return self.combine_estimates(field_values, prediction, get_calibration_key(prediction))

    def combine_estimates(
        self, field_values: Mapping[str, FieldValue], design: Design, calibration_key: str
    ) -> dict[str, Estimate]:
        """Return the estimates that follow from the regressions and `field_values`; others are left out.

        `calibration_key` names the source of the fields, as `calibrate_cases` was given it.
        """
        if not self.definitions:
            return {}
        factors = self.factors.get(calibration_key, {}) if design.is_familiar else {}
        biases = self.biases.get(calibration_key, {})
        estimates = {
            name: Estimate(
                remove_bias(each, biases.get(name, 0)).value,
                factors[name] * each.error_scale if name in factors else None,
            )
            for name, each in field_values.items()
        }
        regressed = self._apply_regressions(design)
        estimates |= regressed
        values = self._evaluate_formulas(
            {name: each.value for name, each in estimates.items()}, design.parameters
        )
        margins = {name: each.margin for name, each in estimates.items() if each.margin is not None}
        # The factors of expressions were calibrated with every regression in use.
        is_calibrated = len(regressed) == len(self.regressions)
        for name, formula in self._formulas.items():
            if name in values:
                if is_calibrated and name in factors and margins.keys() >= set(formula.operands.values()):
                    margins[name] = factors[name] * formula.propagate_margins(
                        values, margins, design.parameters
                    )
                estimates[name] = Estimate(values[name], margins.get(name))
        return {name: estimates[name] for name in self.definitions if name in estimates}

    def calibrate_cases(self, cases: Sequence[HeldOutCase], calibration_key: str) -> Self:
        """Return a copy with the factors and biases of `calibration_key`. Each quantity uses the cases that
        give it.
        """
        factors: dict[str, float] = {}
        calibrated = copy.copy(self)
        calibrated.factors = self.factors | {calibration_key: factors}
        biases: dict[str, float] = {}
        calibrated.biases = self.biases | {calibration_key: biases}
        for name in [name for name in self.definitions if name not in self._formulas]:
            pairs = [
                (case.field_values[name], case.truths[name]) for case in cases if name in case.field_values
            ]
            if pairs and (self.definitions[name].max or self.definitions[name].min):
                biases[name] = estimate_bias(pairs)
                pairs = cross_validate_bias(pairs)
            factor = compute_factor([(each.value - truth, each.error_scale) for each, truth in pairs])
            if factor is not None:
                factors[name] = factor
        for name in self._formulas:
            factors[name] = 1.0  # the margin is then the error scale
            residuals = []
            for case in cases:
                estimate = calibrated.combine_estimates(case.field_values, case, calibration_key).get(name)
                if estimate and estimate.margin is not None and name in case.truths:
                    residuals.append((estimate.value - case.truths[name], estimate.margin))
            del factors[name]
            if (factor := compute_factor(residuals)) is not None:
                factors[name] = factor
        return calibrated if factors or biases else self

    def _apply_regressions(self, design: Design) -> dict[str, Estimate]:
        """A regression is blind to all but the design vector. Only a `column` has no alternative to it."""
        overridden = [name for name in design.parameters if name not in self.encoding.parameter_names]
        estimates = {}
        for name, regression in self.regressions.items():
            is_column = self.definitions[name].column is not None
            if overridden and is_column:
                warn_undefined(name, f'it does not depend on the input field "{overridden[0]}", which is set')
            is_valid = not overridden and (is_column or design.is_familiar)
            if is_valid and (result := regression.predict_value(design)):
                estimate = Estimate(*result, is_regression=True)
                estimates[name] = estimate if design.is_familiar else replace(estimate, margin=None)
        return estimates

    def _evaluate_formulas(self, operands: Mapping[str, float], parameters: Parameters) -> dict[str, float]:
        """Return `operands`, and each expression that they and the parameters define."""
        values = dict(operands)
        for name, formula in self._formulas.items():
            if values.keys() >= set(formula.operands.values()):
                try:
                    values[name] = formula.compute_value(values, parameters)
                except InputError as error:
                    warn_undefined(name, error)
        return values


def compute_factor(residuals: Sequence[tuple[float, float]]) -> float | None:
    """Return the factor of the error scale that bounds a new error, from held-out (error, scale) pairs.

    Split conformal prediction takes the ⌈0.9 (n + 1)⌉-th of n scores. For n < 9 there is no such score,
    and the factor is that of zero-mean normal errors: a Student t quantile times their root mean square.
    Below MIN_CALIBRATION_CASES there is no factor.
    """
    scores = sorted(abs(error) / scale if scale else math.inf if error else 0.0 for error, scale in residuals)
    rank = math.ceil(COVERAGE * (len(scores) + 1))
    if len(scores) < MIN_CALIBRATION_CASES:
        return None
    if rank <= len(scores):
        factor = scores[rank - 1]
    else:
        from scipy.special import stdtrit  # slow to import, and prediction does not need it

        factor = (
            float(stdtrit(len(scores), (1 + COVERAGE) / 2)) * math.hypot(*scores) / math.sqrt(len(scores))
        )
    return factor if math.isfinite(factor) else None


def get_calibration_key(prediction: Prediction) -> str:
    """POD and the network have different errors, so each is calibrated separately."""
    return "pod" if prediction.pod_outputs else "network"
