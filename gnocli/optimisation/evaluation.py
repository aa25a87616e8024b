"""From the values of a design's variables to its quantities, objectives and constraints."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gnocli.data.variables import Parameters
from gnocli.errors import InputError
from gnocli.meshes.surfaces.surface import Surface
from gnocli.optimisation.design_space import DesignGeometry, DesignSpace, DesignVariable
from gnocli.optimisation.measures import MEASURES
from gnocli.optimisation.problem import Problem
from gnocli.optimisation.variables import convert_to_number
from gnocli.surrogate.designs import predict_batches
from gnocli.surrogate.model import AnyPrediction, Surrogate
from gnocli.surrogate.parameters import parse_parameters
from gnocli.surrogate.quantities.evaluator import Estimate
from gnocli.surrogate.uncertainty.ood import OodResult


@dataclass(frozen=True, eq=False)
class Design:
    """A design has estimates only if it is familiar: those of others come from another, unmeasured method."""

    values: Parameters  # of the variables
    name: str = ""
    failure: str = ""
    familiarity: OodResult | None = None
    estimates: Mapping[str, Estimate] = field(default_factory=dict)  # the quantities and the measures
    objectives: Sequence[float] = ()  # lower is better
    constraints: Mapping[str, float] = field(default_factory=dict)  # at the intervals' safe ends
    # The same at the other ends of the intervals
    optimistic_objectives: Sequence[float] = ()
    optimistic_constraints: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_predicted(self) -> bool:
        return bool(self.objectives)

    @property
    def violations(self) -> list[str]:
        return [text for text, value in self.constraints.items() if value > 0]

    @property
    def is_feasible(self) -> bool:
        return self.is_predicted and not self.violations

    @property
    def status(self) -> str:
        if not self.is_predicted:
            return "failed" if self.failure else "unfamiliar"
        return "feasible" if self.is_feasible else "infeasible"

    @property
    def reason(self) -> str:
        """Why the design is not feasible."""
        return self.failure or "; ".join(
            self.violations or (self.familiarity.reasons if self.familiarity else ())
        )


@dataclass(frozen=True)
class FixedSpace:
    """The `DesignSpace` of one mesh or surface."""

    geometry: DesignGeometry
    variables: Sequence[DesignVariable] = ()

    def build_geometries(self, rows: Sequence[Parameters]) -> list[DesignGeometry]:
        return [self.geometry] * len(rows)


class Evaluator:
    """A quantity without an interval gets one of `default_margin` times its value, on each side."""

    def __init__(
        self,
        model: Surrogate,
        space: DesignSpace,
        problem: Problem,
        fixed_values: Parameters,
        measure_names: Sequence[str],
        default_margin: float,
    ) -> None:
        self.model = model
        self.space = space
        self.problem = problem
        self.fixed_values = fixed_values
        self.default_margin = default_margin
        self._measure_names = measure_names
        self._input_names = {variable.name for variable, _ in model.encoding.inputs}
        self._prepare_geometry = lru_cache(1)(lambda geometry: model.prepare_design(geometry.source))

    def evaluate_rows(self, rows: Sequence[Parameters]) -> Generator[tuple[int, Design]]:
        """Yield each row's index and design. Rows that differ only in other names share one geometry."""
        groups: dict[tuple[float | str, ...], list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(tuple(self._select_geometry_values(row).values()), []).append(index)
        geometries = self.space.build_geometries(
            [self._select_geometry_values(rows[indices[0]]) for indices in groups.values()]
        )
        try:
            for indices, geometry in zip(groups.values(), geometries, strict=True):
                yield from zip(
                    indices, self._evaluate_geometry(geometry, [rows[i] for i in indices]), strict=True
                )
        finally:
            if isinstance(geometries, Generator):  # it may have processes to kill
                geometries.close()

    def predict_design(self, design: Design) -> tuple[DesignGeometry, AnyPrediction]:
        """Rebuild a design that did not fail; a search keeps no geometry in memory."""
        [geometry] = self.space.build_geometries([self._select_geometry_values(design.values)])
        if isinstance(geometry, InputError):
            raise geometry
        return geometry, self._prepare_geometry(geometry)([self._select_inputs(design.values)], False)[0]

    def list_uncalibrated_names(self, design: Design) -> list[str]:
        """Return the constrained quantities to which the default margin applies."""
        names = dict.fromkeys(name for constraint in self.problem.constraints for name in constraint.names)
        definitions = self.model.quantities.definitions
        return [name for name in names if name in definitions and design.estimates[name].margin is None]

    def _select_geometry_values(self, row: Parameters) -> Parameters:
        return {variable.name: row[variable.name] for variable in self.space.variables}

    def _select_inputs(self, row: Parameters) -> Parameters:
        values = {
            name: value for name, value in {**self.fixed_values, **row}.items() if name in self._input_names
        }
        return parse_parameters(self.model.encoding, values)

    def _evaluate_geometry(
        self, geometry: DesignGeometry | InputError, rows: Sequence[Parameters]
    ) -> Iterator[Design]:
        try:
            if isinstance(geometry, InputError):
                raise geometry
            measures = {}
            for name in self._measure_names:
                assert isinstance(geometry.source, Surface)
                measures[name] = Estimate(MEASURES[name](geometry.source, self.model.encoding), None)
            predict_rows = self._prepare_geometry(geometry)
        except InputError as error:
            yield from [Design(row, failure=str(error)) for row in rows]
            return
        inputs = [self._select_inputs(row) for row in rows]
        predictions = predict_batches(self.model, geometry.source, predict_rows, inputs, checks_shape=False)
        for row, prediction in zip(rows, predictions, strict=True):
            try:
                if isinstance(prediction, InputError):
                    raise prediction
                design = Design(row, familiarity=prediction.familiarity)
                if prediction.is_familiar:
                    estimates = self.model.compute_estimates(prediction) | measures
                    design = self._apply_problem(replace(design, estimates=estimates), geometry.constraints)
            except InputError as error:
                design = Design(row, failure=str(error))
            yield design

    def _apply_problem(self, design: Design, space_constraints: Mapping[str, float]) -> Design:
        parameters = {**self.fixed_values, **design.values}
        values = {}
        margins = {}
        for name in self.problem.names:
            if estimate := design.estimates.get(name):
                values[name] = estimate.value
                if name not in self._measure_names:
                    default = self.default_margin * abs(estimate.value)
                    margins[name] = default if estimate.margin is None else estimate.margin
            elif name in parameters and (number := convert_to_number(parameters[name])) is not None:
                values[name] = number
            else:
                raise InputError(f"{name} has no value")
        objectives = self.problem.objectives
        safe, optimistic = (
            {each.text: each.compute_bound(values, margins, direction) for each in self.problem.constraints}
            | dict(space_constraints)
            for direction in (1, -1)
        )
        return replace(
            design,
            objectives=[each.compute_value(values) for each in objectives],
            constraints=safe,
            optimistic_objectives=[each.compute_bound(values, margins, -1) for each in objectives],
            optimistic_constraints=optimistic,
        )
