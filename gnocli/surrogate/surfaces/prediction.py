"""The prediction for a surface under one row of parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from gnocli.data.variables import Parameters
from gnocli.surrogate.design_vector import build_design_vector
from gnocli.surrogate.output import MAIN_BLOCK, CaseOutput, build_field_data
from gnocli.surrogate.provenance import Provenance
from gnocli.surrogate.quantities.evaluator import Estimate, Quantities
from gnocli.surrogate.quantities.field_quantities import warn_undefined
from gnocli.surrogate.surfaces.design import CALIBRATION_KEY, SurfaceDesign
from gnocli.surrogate.surfaces.queries import QueryMesh
from gnocli.surrogate.uncertainty.ood import OodResult
from gnocli.surrogate.uncertainty.shape_reference import ShapeReference


@dataclass(frozen=True, eq=False)
class SurfacePrediction:
    """The network runs only when the estimates or the output are requested. It is a `Design`."""

    design: SurfaceDesign
    parameters: Parameters
    reference: ShapeReference | None
    get_query_mesh: Callable[[], QueryMesh]
    method: ClassVar[str] = "network"
    held_out_name: None = None

    @property
    def source(self) -> str:
        return self.design.surface.source

    @cached_property
    def familiarity(self) -> OodResult | None:
        return (
            self.reference.assess_design(self.design.surface, self.parameters, self.design.case)
            if self.reference
            else None
        )

    @property
    def is_familiar(self) -> bool:
        return self.familiarity is None or self.familiarity.familiar

    @cached_property
    def design_vector(self) -> np.ndarray:
        design = self.design
        return build_design_vector(design.encoding, self.parameters, self.reference, lambda: design.surface)

    def compute_estimates(self, quantities: Quantities) -> dict[str, Estimate]:
        """Warn of each quantity that has no value. The fields are not evaluated where a regression serves."""
        served_names = quantities.regressions if self.is_familiar else ()
        names = [name for name in quantities.definitions if name not in served_names]
        result = self.design.compute_field_values(quantities, names, self.parameters)
        for name, cause in result.causes.items():
            warn_undefined(name, cause)
        return quantities.combine_estimates(result.values, self, CALIBRATION_KEY)

    def build_output(
        self, estimates: dict[str, Estimate], provenance: Provenance, times: Sequence[float] = ()
    ) -> CaseOutput:
        steps = self.get_query_mesh().predict_steps(self.parameters, self.is_familiar, times)
        field_data = build_field_data(steps[:1], estimates, self.familiarity, provenance)
        return CaseOutput({MAIN_BLOCK: steps}, field_data, bool(self.design.encoding.times))
