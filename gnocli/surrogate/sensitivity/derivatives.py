"""Central differences of the reported quantities, by each parameter and along each shape mode.

Each difference runs the whole prediction, so it holds for regressions, expressions and every kind of model.
"""

# Q quantities, M modes

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.variables import Parameters
from gnocli.errors import InputError, match_name, suggest_name, warn_user
from gnocli.surrogate.design_vector import join_design_vector
from gnocli.surrogate.quantities.evaluator import get_calibration_key
from gnocli.surrogate.quantities.field_quantities import FieldValue
from gnocli.surrogate.sensitivity.deformations import DeformationBasis, fit_deformation_basis
from gnocli.surrogate.surfaces.design import CALIBRATION_KEY, SurfaceDesign
from gnocli.surrogate.surfaces.prediction import SurfacePrediction
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference

if TYPE_CHECKING:
    from gnocli.surrogate.model import AnyPrediction, Surrogate

# Steps are in standard deviations of the training cases. A deformed surface has other quadrature points and
# senders, whose noise a small step would amplify.
_PARAMETER_STEP = 0.01
_MODE_STEP = 0.6
MODE_COUNT_COLUMN = "shape_modes"
FieldValues = Mapping[str, FieldValue]


@dataclass(frozen=True, eq=False)
class Sensitivities:
    parameter_derivatives: dict[tuple[str, str], float]  # by quantity and parameter; NaN where unknown
    mode_derivatives: dict[str, np.ndarray]  # by quantity, [M] along the fields of `basis`
    shape: EncodedShape | None = None  # None, as is `basis`, for a model without shape modes
    basis: DeformationBasis | None = None

    @property
    def columns(self) -> dict[str, float]:
        """dQ/dNAME where it is known, and the number of shape modes of any map."""
        derivatives = self.parameter_derivatives.items()
        columns = {f"d{name}/d{key}": value for (name, key), value in derivatives if math.isfinite(value)}
        if self.basis and self.mode_derivatives:
            columns[MODE_COUNT_COLUMN] = self.basis.mode_count
        return columns


@dataclass(frozen=True, eq=False)
class _Variant:
    """A design near the predicted one. It keeps that one's familiarity, which selects each quantity's
    method.
    """

    parameters: Parameters
    is_familiar: bool
    design_vector: np.ndarray
    held_out_name: None = None


@dataclass(frozen=True, eq=False)
class _DeformedShape:
    shape: EncodedShape
    modes: np.ndarray  # [M]
    parameters: dict[str, float]  # the shape parameters that it implies


def resolve_quantity_names(
    model: Surrogate, names: str | Sequence[str], has_query: bool = False
) -> list[str]:
    """Return `names` in the model's spelling, or raise an InputError. A query's mesh cannot hold a map."""
    if names and has_query:
        raise InputError(
            "--sensitivity writes its field on the surface; omit --at and --slice, or predict twice"
        )
    definitions = model.quantities.definitions
    resolved = []
    for name in [names] if isinstance(names, str) else names:
        if (key := match_name(name, definitions)) is None:
            advice = suggest_name(name, definitions) if definitions else "define it with --quantities FILE"
            raise InputError(f'--sensitivity: the model has no quantity "{name}"; {advice}')
        resolved.append(key)
    return list(dict.fromkeys(resolved))


def compute_sensitivities(
    model: Surrogate, prediction: AnyPrediction, names: Sequence[str], with_maps: bool = True
) -> Sensitivities:
    """Differentiate the quantities `names`, and warn of each derivative that the model cannot give."""
    if not names:
        return Sensitivities({}, {})
    differences = _Differences(model, prediction, names, with_maps or bool(model.shape_parameter_names))
    by_mode = differences.compute_mode_derivatives()
    parameter_derivatives: dict[tuple[str, str], float] = {}
    for key, value in prediction.parameters.items():
        if isinstance(value, str):
            continue
        derivatives = differences.compute_parameter_derivatives(key)
        if key in model.shape_parameter_names:
            derivatives += differences.compute_shape_term(key, by_mode)
        parameter_derivatives |= {
            (name, key): float(each) for name, each in zip(names, derivatives, strict=True)
        }
    for (name, key), derivative in parameter_derivatives.items():
        if math.isnan(derivative) and differences.has_value(name):
            warn_user(f"d{name}/d{key} is left out: {_explain_missing_derivative(model, key)}")
    mode_derivatives = {}
    for name, derivatives in zip(names, by_mode.T, strict=True) if with_maps else ():
        if len(derivatives) and np.isfinite(derivatives).all():
            mode_derivatives[name] = derivatives
        elif differences.has_value(name):
            warn_user(f"{name}_sensitivity is left out: {_explain_missing_map(model, name)}")
    return Sensitivities(parameter_derivatives, mode_derivatives, differences.shape, differences.basis)


class _Differences:
    """Evaluates the quantities `names` near one prediction. A value that is undefined there is NaN."""

    def __init__(
        self, model: Surrogate, prediction: AnyPrediction, names: Sequence[str], with_modes: bool
    ) -> None:
        self._model = model
        self._prediction = prediction
        self._names = names
        self._modes = np.empty(0)
        self.shape: EncodedShape | None = None
        self.basis: DeformationBasis | None = None
        self._deformed_shapes: list[_DeformedShape] = []  # a step forward and one back, for each mode
        self._case = prediction.design.case if isinstance(prediction, SurfacePrediction) else prediction.case
        reference = model.shape_reference
        if reference and model.shape_predictor and model.shape_mode_count:
            if isinstance(prediction, SurfacePrediction):
                self.shape = prediction.design.shape
            else:
                self.shape = model.shape_predictor.encode_shape(prediction.case)
            self._modes = reference.compute_modes(self.shape.surface)
            if with_modes:
                self.basis, self._deformed_shapes = _deform_shape(self.shape, reference)
        self._is_regressed = np.isfinite(self._combine_values(prediction.parameters, self._modes, {}))
        self._values = self._compute_values(
            prediction.parameters, partial(self._read_field_values, prediction)
        )

    def has_value(self, name: str) -> bool:
        return math.isfinite(self._values[self._names.index(name)])

    def compute_parameter_derivatives(self, key: str) -> np.ndarray:
        """Return [Q] at a constant shape. The difference is one-sided where only one side has a value."""
        parameters = self._prediction.parameters
        scaling = {variable.name: each for variable, each in self._model.encoding.inputs}[key]
        value = float(parameters[key])
        scale = scaling.scaler.std[0]
        step = _PARAMETER_STEP * (min(scale, value) if scaling.log_floor and value > 0 else scale)
        if not step:
            return np.full(len(self._names), np.nan)
        rows = [{**parameters, key: value + sign * step} for sign in (1, -1)]
        upper, lower = (self._compute_values(row, partial(self._predict_field_values, row)) for row in rows)
        slopes = np.ma.masked_invalid([upper - self._values, self._values - lower]) / step
        return slopes.mean(0).filled(np.nan)

    def compute_mode_derivatives(self) -> np.ndarray:
        """Return [M, Q]."""
        parameters = self._prediction.parameters
        values = [
            self._compute_values(parameters, partial(self._predict_on_shape, each.shape), each.modes)
            for each in self._deformed_shapes
        ]
        return _divide_differences(np.reshape(values, (-1, len(self._names))))

    def compute_shape_term(self, key: str, mode_derivatives: np.ndarray) -> np.ndarray:
        """Return [Q]: what the change of shape that goes with the parameter `key` adds to its derivatives.

        That is the smallest change of the modes that leaves the other shape parameters constant.
        """
        if not self.basis:  # a regression on the parameters alone has learned the shape's effect from them
            return np.where(self._is_regressed, 0, np.nan)
        keys = self._model.shape_parameter_names
        implied = [[each.parameters.get(name, np.nan) for name in keys] for each in self._deformed_shapes]
        slopes = _divide_differences(np.array(implied))
        if not np.isfinite(slopes).all():
            return np.full(len(self._names), np.nan)
        scales = np.linalg.norm(slopes, axis=0) + 1e-300
        index = keys.index(key)
        return np.linalg.pinv(slopes / scales, 0.05)[index] / scales[index] @ mode_derivatives

    def _compute_values(
        self,
        parameters: Parameters,
        get_field_values: Callable[[], FieldValues],
        modes: np.ndarray | None = None,
    ) -> np.ndarray:
        field_values = {} if self._is_regressed.all() else get_field_values()
        return self._combine_values(parameters, self._modes if modes is None else modes, field_values)

    def _combine_values(
        self, parameters: Parameters, modes: np.ndarray, field_values: FieldValues
    ) -> np.ndarray:
        vector = join_design_vector(self._model.encoding, parameters, modes)
        variant = _Variant(parameters, self._prediction.is_familiar, vector)
        prediction = self._prediction
        key = (
            CALIBRATION_KEY if isinstance(prediction, SurfacePrediction) else get_calibration_key(prediction)
        )
        estimates = self._model.quantities.combine_estimates(field_values, variant, key)
        return np.array([estimates[name].value if name in estimates else np.nan for name in self._names])

    def _read_field_values(self, prediction: AnyPrediction) -> FieldValues:
        quantities = self._model.quantities
        if isinstance(prediction, SurfacePrediction):
            return prediction.design.compute_field_values(
                quantities, quantities.parts, prediction.parameters
            ).values
        return quantities.compute_field_values(prediction)

    def _predict_field_values(self, parameters: Parameters) -> FieldValues:
        """There are none if another method, such as the network in place of POD, would give them."""
        if isinstance(self._prediction, SurfacePrediction):
            return self._read_field_values(replace(self._prediction, parameters=parameters))
        try:
            prediction = self._model.predict_case(self._prediction.case, parameters)
        except InputError:
            return {}
        return self._read_field_values(prediction) if prediction.method == self._prediction.method else {}

    def _predict_on_shape(self, shape: EncodedShape) -> FieldValues:
        """There are none unless the reported fields are those that the network gives from a surface alone."""
        model = self._model
        if model.surface_objection or self._prediction.method != "network":
            return {}
        assert model.shape_predictor
        design = SurfaceDesign(model.shape_predictor, shape, self._case)
        return design.compute_field_values(
            model.quantities, model.quantities.parts, self._prediction.parameters
        ).values


@lru_cache(maxsize=1)  # the rows of a design study share one shape
def _deform_shape(
    shape: EncodedShape, reference: ShapeReference
) -> tuple[DeformationBasis, list[_DeformedShape]]:
    basis = fit_deformation_basis(reference, shape.surface)
    deformed_shapes = []
    for amplitudes in np.kron(np.eye(basis.mode_count), [[_MODE_STEP], [-_MODE_STEP]]):
        surface = basis.deform_surface(shape.surface, amplitudes)
        deformed = EncodedShape(surface, shape.encoding)
        reference.prepare_surface(surface, deformed.features.quadrature)
        parameters = reference.infer_parameters(surface) if reference.shape_parameters else {}
        deformed_shapes.append(_DeformedShape(deformed, reference.compute_modes(surface), parameters))
    return basis, deformed_shapes


def _divide_differences(values: np.ndarray) -> np.ndarray:
    """Return the derivatives [M, ...] of `values` [2 M, ...] on the deformed shapes."""
    return (values[::2] - values[1::2]) / (2 * _MODE_STEP)


def _explain_missing_derivative(model: Surrogate, key: str) -> str:
    if key not in model.shape_parameter_names:
        return f"{key} was constant in training, or the model has no value next to this one"
    if model.shape_reference:
        return f"{key} changes the shape, and the model cannot follow that change from this design"
    return (
        f"{key} changes the mesh, which this model cannot deform; train it again with model.senders=surface"
    )


def _explain_missing_map(model: Surrogate, name: str) -> str:
    if model.shape_reference is None:
        return "a model that reads the solver's mesh has no shape modes; train with model.senders=surface"
    if not model.shape_mode_count:
        return "the model has no shape modes, since its training cases have one shape"
    return f"{name} needs the solver's mesh, so it has no value on a deformed surface"
