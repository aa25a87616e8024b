"""Predicted fields, laid on the user's own mesh."""

# T times, K components

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gnocli.data.constraints import ConstrainedFields, clear_half_widths
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import PREDICTION_MARK, Parameters, Variable, get_series_values
from gnocli.meshes.geometry.features import map_from_nodes, map_to_nodes
from gnocli.surrogate.uncertainty.ood import OodResult


@dataclass(frozen=True, eq=False)
class Prediction:
    """Construction imposes the encoding's constraints on `fields`, whichever predictor gave them."""

    case: LoadedCase
    encoding: Encoding
    fields: dict[str, np.ndarray]  # [rows, T, K]
    pod_outputs: frozenset[str] = frozenset()  # the outputs that POD gave, in place of the network
    # Computed on demand, as a design study needs no error bars on fields, and calibration neither
    compute_uncertainty: Callable[[], Mapping[str, np.ndarray]] = dict
    assess_familiarity: Callable[[], OodResult | None] = lambda: None
    parameters: Parameters = field(default_factory=dict)
    compute_design_vector: Callable[[], np.ndarray | None] = lambda: None
    columns: Mapping[str, float] = field(default_factory=dict)  # the truths of `column` quantities, by column
    held_out_name: str | None = None  # in training, this case's name; regressions then leave the case out

    def __post_init__(self) -> None:
        if self.fields and not isinstance(self.fields, ConstrainedFields):
            neighbourhoods = self.encoding.find_neighbourhoods(self.case)
            compute_widths = self.compute_uncertainty
            object.__setattr__(
                self, "fields", self.encoding.constrain_fields(self.case, self.parameters, self.fields)
            )
            object.__setattr__(
                self, "compute_uncertainty", lambda: clear_half_widths(compute_widths(), neighbourhoods)
            )

    @property
    def source(self) -> str:
        return self.case.mesh.source

    @property
    def method(self) -> str:
        if len(self.pod_outputs) == len(self.fields):
            return "pod"
        return "pod+network" if self.pod_outputs else "network"

    @cached_property
    def design_vector(self) -> np.ndarray | None:
        """The input of the quantities' regressions: the parameters and any shape modes."""
        return self.compute_design_vector()

    @cached_property
    def uncertainty(self) -> Mapping[str, np.ndarray]:
        """The half-width of each value's 90% interval, for the outputs that have calibrated error bars."""
        return self.compute_uncertainty() if self.is_familiar else {}

    @property
    def is_familiar(self) -> bool:
        """Intervals are calibrated on cases like the training cases, and hold for no others."""
        return self.familiarity is None or self.familiarity.familiar

    @cached_property
    def familiarity(self) -> OodResult | None:
        return self.assess_familiarity()

    def select_part(self, name: str) -> "Prediction":
        """Return the prediction on one part as that of a case of its own; "" is the main mesh."""
        encoding = self.encoding.select_part(name)
        names = [variable.name for variable, _ in encoding.outputs]
        return replace(
            self,
            case=self.case.select_part(name),
            encoding=encoding,
            fields=ConstrainedFields({key: self.fields[key] for key in names if key in self.fields}),
            compute_uncertainty=lambda: {
                key: self.uncertainty[key] for key in names if key in self.uncertainty
            },
            assess_familiarity=lambda: self.familiarity,
            compute_design_vector=lambda: self.design_vector,
        )

    def read_truth(self, variable: Variable) -> np.ndarray:
        """Return the solution that the case holds, laid out as its prediction, or raise an InputError."""
        case = self.case.select_part(variable.part)
        mesh = case.mesh
        geometry = case.geometry
        stored = (
            replace(variable, name=f"{variable.name}_true")
            if PREDICTION_MARK in mesh.field_data
            else variable
        )
        location, values = get_series_values(case, stored, self.encoding.times)
        if variable.source in (location, "table"):
            return values
        on_nodes = map_to_nodes(mesh, geometry, values.reshape(len(values), -1), location)
        return map_from_nodes(geometry, on_nodes, variable.source).reshape(-1, *values.shape[1:])
