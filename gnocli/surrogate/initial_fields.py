"""A prediction as cell values from which OpenFOAM can start."""

# M cells, K components

import re
from collections.abc import Mapping

import numpy as np

from gnocli.data.tensors import reorder_components
from gnocli.data.variables import Variable
from gnocli.errors import InputError, join_names, match_name, warn_user
from gnocli.meshes.geometry.features import map_from_nodes, map_to_nodes
from gnocli.meshes.io.component_orders import FULL_TENSOR_NAMES
from gnocli.meshes.io.formats.openfoam_fields import FieldFile
from gnocli.surrogate.prediction import Prediction

_COMPONENT_NAMES = {3: ("X", "Y", "Z"), 6: ("XX", "XY", "XZ", "YY", "YZ", "ZZ"), 9: FULL_TENSOR_NAMES}
# Each may have a phase's suffix, as in k.air.
_POSITIVE_NAME = re.compile(
    r"(k|kl|kt|omega|epsilon|nut|nuTilda|nuSgs|mut|alphat|v2|ReThetat|gammaInt|T|rho)(\..+)?"
)


def compute_initial_fields(
    prediction: Prediction, files: Mapping[str, FieldFile], empty_axes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return [M, K] for each of the case's `files` that the model predicts, and name the other fields."""
    outputs = {variable.name: variable for variable, _ in prediction.encoding.outputs if not variable.part}
    # In OpenFOAM, k and K are different fields.
    other_names = [name for name in files if name not in outputs]
    matches = {name: name if name in files else match_name(name, other_names) for name in outputs}
    fields = {}
    for output_name, name in matches.items():
        if name is not None:
            values = _convert_output(prediction, outputs[output_name], files[name])
            fields[name] = _limit_values(prediction, name, values, empty_axes)
    if not fields:
        raise InputError(
            f"{prediction.source}: has none of the model's volume outputs ({join_names(list(outputs))}) "
            f"among its initial fields ({join_names(list(files))}); train a model with those in data.outputs"
        )
    if absent_names := [name for name, match in matches.items() if match is None]:
        warn_user(
            f"{prediction.source}: has no initial field for the outputs {join_names(absent_names)}, so they "
            "are not written"
        )
    if kept_names := [name for name in files if name not in fields]:
        warn_user(
            f"{prediction.source}: the model does not predict {join_names(kept_names)}, whose initial values "
            "stay the case's; the solver converges sooner if data.outputs has every field that it solves for"
        )
    return fields


def _convert_output(prediction: Prediction, variable: Variable, file: FieldFile) -> np.ndarray:
    """Return [M, K] with the components in OpenFOAM's order."""
    case = prediction.case
    values = prediction.fields[variable.name][:, 0].astype(np.float64)
    if variable.source == "points":
        values = map_from_nodes(
            case.geometry, map_to_nodes(case.mesh, case.geometry, values, "points"), "cells"
        )
    if (values.shape[1], file.component_count) == (2, 3):
        return np.pad(values, ((0, 0), (0, 1)))
    if values.shape[1] != file.component_count:
        raise InputError(
            f'{prediction.source}: its field "{file.name}" has {file.component_count} components, and the '
            f"model's output has {values.shape[1]}; use a model of this solver's fields"
        )
    return reorder_components(values, variable.component_names, _COMPONENT_NAMES.get(values.shape[1], ()))


def _limit_values(
    prediction: Prediction, name: str, values: np.ndarray, empty_axes: np.ndarray
) -> np.ndarray:
    """Remove values that the solver would never correct, or from which it could diverge."""
    if values.shape[1] == 3:
        return np.where(empty_axes, 0, values)
    if name.startswith("alpha."):
        return values.clip(0, 1)
    if values.shape[1] == 1 and _POSITIVE_NAME.fullmatch(name):
        # A floor near zero would make k / omega unbounded, so the case's own value is preferred.
        is_positive = values > 0
        substitute = np.median(values[is_positive]) if is_positive.any() else 0
        initial_values = prediction.case.mesh.cell_fields.get(name, np.array([substitute]))
        return np.where(is_positive, values, initial_values[:, None])
    return values
