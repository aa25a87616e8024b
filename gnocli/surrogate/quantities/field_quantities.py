"""The quantities that are computed from fields, each on the part that has its fields."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gnocli.data.dataset import CaseRecord
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.variables import Parameters, Variable
from gnocli.errors import InputError, prefix_errors, warn_user
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.components import Fields, find_operand, find_quantity_part
from gnocli.surrogate.quantities.dependencies import compute_reference
from gnocli.surrogate.quantities.functionals import Functional
from gnocli.surrogate.quantities.mesh_functionals import (
    FunctionalCache,
    compute_time_weights,
    list_patch_variables,
    read_face_values,
    reduce_over_time,
)
from gnocli.surrogate.quantities.patch_values import PatchMap, PatchSample, fit_patch_map, is_exact

# A stored model keeps the rules that it was calibrated with. In revision 1 a face has its cell's value, a
# tensor's magnitude is that of its stored components, and an open surface of unknown side is a body.
REVISION = 2
MAX_PATCH_ERROR = 0.02  # of a quantity, where the patch's values are derived from exact cell values


@dataclass(frozen=True)
class FieldValue:
    value: float
    error_scale: float  # its margin is this times a calibrated factor


class FieldQuantities:
    """Evaluates those of `definitions` that read fields, with the patch maps that they need."""

    def __init__(self, encoding: Encoding, definitions: Mapping[str, Quantity] | None = None) -> None:
        self.encoding = encoding
        self.definitions = dict(definitions or {})
        self.patch_maps: dict[str, dict[str, PatchMap]] = {}  # by patch, then by output
        self.revision = REVISION
        self.added_names: frozenset[str] = frozenset()  # of the quantities that were defined after training
        self.parts: dict[str, str] = {}  # of each quantity that reads fields
        self._variables: dict[str, list[Variable]] = {}
        for name, quantity in self.definitions.items():
            if quantity.fields:
                with prefix_errors(f"quantities.{name}"):
                    self.parts[name] = find_quantity_part(quantity, encoding)
                    operands = [find_operand(field, encoding) for field in quantity.fields]
                self._variables[name] = [variable for operand in operands for variable in operand.variables]
        self._cache = FunctionalCache(encoding)

    def build_functionals(
        self, case: LoadedCase, parameters: Parameters | None = None
    ) -> dict[str, Functional]:
        """Return the functional of each quantity whose part the case has. The last of each is cached.

        Without `parameters`, a quantity whose functional depends on them is left out.

        Raises:
            InputError: A quantity is not defined on this mesh, or for these parameters.
        """
        functionals = {}
        for name in self._list_present(case):
            quantity = self.definitions[name]
            if parameters is not None:
                with prefix_errors(f"{case.mesh.source}: quantities.{name}"):
                    quantity = quantity.substitute_values(parameters)
            if not quantity.model_copy(update={"reference": None}).variable_names:
                functionals[name] = self._build_functional(name, quantity, case)
        self._check_case_patches(case, functionals)
        return functionals

    def build_linear_weights(
        self, case: LoadedCase, parameters: Parameters
    ) -> dict[str, dict[Variable, tuple[np.ndarray, np.ndarray]]]:
        """Return, for each quantity that is affine in the fields, each variable's rows and weights.

        A change d [rows of its part, T K] of the fields changes the quantity by Σ weights · d[rows]. A row
        may occur more than once. Quantities that use a patch map are left out.
        """
        results = {}
        for name, functional in self.build_functionals(case, parameters).items():
            quantity = self.definitions[name]
            time_weights = compute_time_weights(quantity, self.encoding.times)
            if time_weights is None or functional.linear_weights is None or self._find_patch_maps(functional):
                continue
            time_weights /= compute_reference(quantity, parameters)
            results[name] = {
                variable: (functional.rows[variable], np.kron(time_weights[None], weights))
                for variable, weights in functional.linear_weights.items()
            }
        return results

    def compute_field_values(self, prediction: Prediction) -> dict[str, FieldValue]:
        """Leave out a quantity whose part or fields are absent, or that is undefined for the parameters."""
        names = [
            name
            for name in self._list_present(prediction.case)
            if all(variable.name in prediction.fields for variable in self._variables[name])
        ]
        return {
            name: FieldValue(value, self.compute_error_scale(name, prediction.fields, prediction.parameters))
            for name, value in self._compute_values(prediction, names, prediction.fields)
        }

    def compute_field_truths(self, prediction: Prediction) -> dict[str, float]:
        names = self._list_present(prediction.case)
        return dict(self._compute_values(prediction, names, self._read_truths(prediction), is_truth=True))

    def compute_value(
        self,
        quantity: Quantity,
        functional: Functional,
        fields: Fields,
        parameters: Parameters,
        true_face_values: Mapping[tuple[str, Variable], np.ndarray] | None = None,
    ) -> float:
        """Apply the patch maps, the functional, the time and the reference of a substituted `quantity`."""
        values = functional.select_rows(fields)
        face_values = {}
        for (patch, variable), patch_map in self._find_patch_maps(functional).items():
            assert functional.normals is not None
            faces = functional.patches[patch]
            face_values[patch, variable] = patch_map.compute_face_values(
                values[variable.name][faces], functional.normals[faces], parameters
            )
        face_values |= true_face_values or {}
        for (patch, variable), replacement in face_values.items():
            values[variable.name] = values[variable.name].astype(np.float64, copy=False)
            values[variable.name][functional.patches[patch]] = replacement
        value = reduce_over_time(quantity, functional.evaluate(values), self.encoding.times)
        return value / (quantity.reference or 1)

    def compute_error_scale(self, name: str, fields: Fields, parameters: Parameters) -> float:
        """Return the predicted field's standard deviation, which scales with the load as errors do."""
        variable = self._variables[name][0]
        training_variance = np.mean(np.square(dict(self.encoding.outputs)[variable].std))
        scale = math.sqrt(fields[variable.name].var((0, 1)).mean() + 1e-4 * training_variance) or 1.0
        # A constant reference is part of the calibrated factor.
        reference = compute_reference(self.definitions[name], parameters)
        return scale if reference == self.definitions[name].reference else scale / reference

    def fit_patch_maps(self, cases: Sequence[CaseRecord]) -> Self:
        """Return a copy with the maps from cell values to patch values fitted to these solved cases.

        Raises:
            InputError: A quantity is not defined on a case, or exact cell values do not reproduce it.
        """
        fitted = copy.copy(self)
        fitted.patch_maps = {patch: dict(maps) for patch, maps in self.patch_maps.items()}
        samples: dict[tuple[str, Variable], list[PatchSample]] = {}
        for record in cases if self.parts else ():
            for key, sample in fitted._read_samples(record.case, record.parameters).items():
                samples.setdefault(key, []).append(sample)
        inexact = set()
        for (patch, variable), patch_samples in samples.items():
            std = max(dict(self.encoding.outputs)[variable].std)
            if patch_map := fit_patch_map(patch_samples, std):
                fitted.patch_maps.setdefault(patch, {})[variable.name] = patch_map
                residuals = (
                    patch_map.compute_face_values(sample.cell_values, sample.normals, sample.parameters)
                    - sample.face_values
                    for sample in patch_samples
                )
                if not is_exact(residuals, std):
                    inexact.add((patch, variable))
        if inexact:
            fitted._check_patch_errors(cases, inexact)
        return fitted

    def _list_present(self, case: LoadedCase) -> list[str]:
        return [name for name, part in self.parts.items() if not part or part in case.parts]

    def _build_functional(self, name: str, quantity: Quantity, case: LoadedCase) -> Functional:
        revision = REVISION if name in self.added_names else self.revision
        with prefix_errors(f"{case.mesh.source}: quantities.{name}"):
            return self._cache.get_or_build(name, quantity, case, self.parts[name], revision)

    def _check_case_patches(self, case: LoadedCase, functionals: Mapping[str, Functional]) -> None:
        """In a file without patch values, a face has the value of its cell."""
        for name in self.added_names & functionals.keys():
            if self.patch_maps or case.select_part(self.parts[name]).steps[-1].patches:
                with prefix_errors(f"{case.mesh.source}: quantities.{name}"):
                    stored = (each for key, each in functionals.items() if key not in self.added_names)
                    check_patches_fitted(functionals[name], stored)

    def _find_patch_maps(self, functional: Functional) -> dict[tuple[str, Variable], PatchMap]:
        return {
            (patch, variable): self.patch_maps[patch][variable.name]
            for patch, variable in list_patch_variables(functional)
            if variable.name in self.patch_maps.get(patch, ())
        }

    def _read_truths(self, prediction: Prediction) -> Fields:
        names = self._list_present(prediction.case)
        variables = {variable for name in names for variable in self._variables[name]}
        return {variable.name: prediction.read_truth(variable) for variable in variables}

    def _compute_values(
        self, prediction: Prediction, names: Sequence[str], fields: Fields, is_truth: bool = False
    ) -> Iterator[tuple[str, float]]:
        """Evaluate quantities on `fields`. With `is_truth`, the file's patch values replace derived ones."""
        case = prediction.case
        parameters = prediction.parameters
        quantities = {}
        for name in names:
            try:
                quantities[name] = self.definitions[name].substitute_values(parameters)
            except InputError as error:
                warn_undefined(name, error)
        functionals = {name: self._build_functional(name, each, case) for name, each in quantities.items()}
        self._check_case_patches(case, functionals)
        for name, functional in functionals.items():
            face_values = read_face_values(case, functional, self.encoding.times) if is_truth else None
            yield name, self.compute_value(quantities[name], functional, fields, parameters, face_values)

    def _read_samples(
        self, case: LoadedCase, parameters: Parameters
    ) -> dict[tuple[str, Variable], PatchSample]:
        samples = {}
        for functional in self.build_functionals(case, parameters).values():
            face_values = read_face_values(case, functional, self.encoding.times)
            for patch, variable in face_values:
                assert functional.normals is not None
                faces = functional.patches[patch]
                truth = Prediction(case, self.encoding, {}).read_truth(variable)
                samples[patch, variable] = PatchSample(
                    truth[functional.rows[variable][faces]],
                    face_values[patch, variable],
                    functional.normals[faces],
                    parameters,
                )
        return samples

    def _check_patch_errors(self, cases: Sequence[CaseRecord], inexact: set[tuple[str, Variable]]) -> None:
        pairs: dict[tuple[str, str, str], list[tuple[float, float]]] = {}
        for record in cases:
            solution = Prediction(record.case, self.encoding, {}, parameters=record.parameters)
            functionals = self.build_functionals(solution.case, record.parameters)
            derived = dict(self._compute_values(solution, list(functionals), self._read_truths(solution)))
            truths = self.compute_field_truths(solution)
            for name, functional in functionals.items():
                for patch, variable in list_patch_variables(functional):
                    if (patch, variable) in inexact:
                        pairs.setdefault((name, patch, variable.name), []).append(
                            (derived[name], truths[name])
                        )
        for (name, patch, field_name), values in pairs.items():
            estimated, expected = np.transpose(values)
            error = np.linalg.norm(estimated - expected) / max(np.linalg.norm(expected), 1e-300)
            if error > MAX_PATCH_ERROR:
                raise InputError(
                    f'quantities.{name}: the values on the patch "{patch}" do not follow from the adjacent '
                    f"cells and the parameters, and the quantity would be off by {min(error, 10):.0%}; "
                    f"learn the patch itself, with `data.block: {patch}` or {patch}/{field_name} in "
                    f"data.outputs"
                )


def check_patches_fitted(added: Functional, stored: Iterable[Functional]) -> None:
    """A patch's values follow from the cells only by a map, which is fitted for the `stored` quantities."""
    keys = list_patch_variables(added)
    fitted = {key for functional in stored for key in list_patch_variables(functional)} if keys else set()
    for patch, variable in keys:
        if (patch, variable) not in fitted:
            raise InputError(
                f"the model predicts {variable.name} in the cells, and has not learned its values on the "
                f'patch "{patch}"; add the quantity to the recipe, and train again'
            )


def warn_undefined(name: str, cause: object) -> None:
    warn_user(f"quantities.{name} has no value: {cause}")
