"""The stored form of a model's quantities. A definition has only the keys that its recipe sets."""

from typing import Any

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.recipe.quantities import Quantity
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.quantities.evaluator import Quantities
from gnocli.surrogate.quantities.patch_values import PatchMap
from gnocli.surrogate.quantities.regression import Regression
from gnocli.surrogate.rom.gaussian_process import GaussianProcess


def serialize_quantities(quantities: Quantities) -> dict[str, Any]:
    return {
        "definitions": {
            name: definition.model_dump(mode="json", exclude_none=True)
            for name, definition in quantities.definitions.items()
        },
        "factors": {
            key: {name: factors.get(name) for name in quantities.definitions}
            for key, factors in quantities.factors.items()
        },
        "patch_maps": {
            patch: {name: _serialize_patch_map(patch_map) for name, patch_map in maps.items()}
            for patch, maps in quantities.patch_maps.items()
        },
        "revision": quantities.revision,
        "regressions": {name: _serialize_regression(each) for name, each in quantities.regressions.items()},
        "biases": [
            (key, name, bias) for key, biases in quantities.biases.items() for name, bias in biases.items()
        ],
    }


def deserialize_quantities(content: Any, encoding: Encoding) -> Quantities:
    with StoredObject(content) as stored:
        definitions = stored.read("definitions", dict)
        quantities = Quantities(encoding, {name: Quantity(**keys) for name, keys in definitions.items()})
        stored_factors = stored.read("factors", dict[str, dict[str, float | None]])
        quantities.revision = stored.read("revision", int)
        quantities.patch_maps = {
            patch: {name: _deserialize_patch_map(patch_map) for name, patch_map in maps.items()}
            for patch, maps in stored.read("patch_maps", dict[str, dict]).items()
        }
        quantities.regressions = {
            name: _deserialize_regression(regression)
            for name, regression in stored.read("regressions", dict).items()
        }
        for key, name, bias in stored.read("biases", list[tuple[str, str, float]]):
            if name not in definitions or not np.isfinite(bias):
                raise ValueError(f'its bias of "{name}" is invalid')
            quantities.biases.setdefault(key, {})[name] = bias
    if any(quantities.definitions[name].expression for name in quantities.regressions):
        raise ValueError("it has a regression of an expression")
    if any(factors.keys() != definitions.keys() for factors in stored_factors.values()):
        raise ValueError("its interval factors are for other quantities")
    quantities.factors = {
        key: {name: factor for name, factor in factors.items() if factor is not None}
        for key, factors in stored_factors.items()
    }
    outputs = {variable.name: variable for variable, _ in encoding.outputs}
    for maps in quantities.patch_maps.values():
        for name, patch_map in maps.items():
            patch_map.check_consistency(outputs[name], encoding.parameter_names)
    return quantities


def _serialize_regression(regression: Regression) -> dict[str, Any]:
    process = regression.process
    return {
        "inputs": process.inputs.tolist(),
        "targets": process.targets.tolist(),
        "kernel": process.kernel,
        "is_logarithmic": process.is_logarithmic,
        "centres": process.centres.tolist(),
        "scales": process.scales.tolist(),
        "lengths": process.lengths.tolist(),
        "warps": process.warps.tolist(),
        "trend": process.trend,
        "noise": process.noise,
        "factor": regression.factor,
    }


def _deserialize_regression(content: Any) -> Regression:
    with StoredObject(content) as stored:
        process = GaussianProcess(
            inputs=np.array(stored.read("inputs", list[list[float]])),
            targets=np.array(stored.read("targets", list[float])),
            kernel=stored.read("kernel", str),
            is_logarithmic=stored.read("is_logarithmic", bool),
            centres=np.array(stored.read("centres", list[float])),
            scales=np.array(stored.read("scales", list[float])),
            lengths=np.array(stored.read("lengths", list[float])),
            warps=np.array(stored.read("warps", list[float])),
            trend=stored.read("trend", float),
            noise=stored.read("noise", float),
        )
        process.check_consistency()
        return Regression(process, stored.read("factor", float | None))


def _serialize_patch_map(patch_map: PatchMap) -> dict[str, Any]:
    return {"parameter_names": patch_map.parameter_names, "coefficients": patch_map.coefficients}


def _deserialize_patch_map(content: Any) -> PatchMap:
    with StoredObject(content) as stored:
        return PatchMap(
            parameter_names=stored.read("parameter_names", tuple[str, ...]),
            coefficients=stored.read("coefficients", tuple[tuple[float, ...], ...]),
        )
