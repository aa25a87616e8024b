"""The force and moment of a fluid on a wall."""

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.errors import InputError
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.components import Fields, Operand, check_complete, find_operand
from gnocli.surrogate.quantities.domains import Domain, IntegrationRule
from gnocli.surrogate.quantities.functionals import Functional, build_functional
from gnocli.surrogate.quantities.mesh_domain import resolve_domain


def build_load(
    quantity: Quantity, source: LoadedCase | Domain, encoding: Encoding, revision: int
) -> Functional:
    """Return ρ ∫ lever · (τ + (p - p₀) n) dA, with n pointing out of the fluid.

    For the direction d, the lever is d for a force and d × r for a moment.
    """
    axis = encoding.read_options.axis
    direction = np.array(quantity.force or quantity.moment)
    if axis and (quantity.moment or np.delete(direction, "xyz".index(axis)).any()):
        raise InputError(f"a body of revolution has a force only along its axis; write `force: {axis}`")
    direction = direction / np.linalg.norm(direction) * (quantity.density or 1)
    domain = resolve_domain(quantity, source, encoding, revision)

    def compute_weighted_levers(rule: IntegrationRule) -> np.ndarray:
        if not quantity.about:
            return np.outer(rule.weights, direction)
        assert rule.points is not None
        return rule.weights[:, None] * np.cross(direction, rule.points - quantity.about)

    terms = []
    weights = []
    offsets = []
    if quantity.pressure:
        pressure = find_operand(quantity.pressure, encoding)
        if pressure.component_count > 1:
            raise InputError(f'the pressure "{pressure.name}" has several components; name a scalar')
        rule = domain.build_rule(pressure.variables, True)
        terms.append((pressure, rule))
        weights.append((compute_weighted_levers(rule) * rule.normals).sum(1, keepdims=True))
        offsets.append(quantity.reference_pressure or 0.0)
    if quantity.shear:
        shear = _find_shear(quantity.shear, domain, encoding)
        rule = domain.build_rule(shear.variables, True)
        terms.append((shear, rule))
        weights.append(shear.project_vectors(compute_weighted_levers(rule)) * (quantity.shear_sign or 1))
        offsets.append(0.0)

    def integrate_load(fields: Fields) -> np.ndarray:
        loads = [
            np.einsum("rtk,rk->t", operand.stack_values(fields) - offset, operand_weights)
            for (operand, _), operand_weights, offset in zip(terms, weights, offsets, strict=True)
        ]
        return np.sum(loads, axis=0)

    return build_functional(terms, integrate_load, lambda: weights)


def _find_shear(name: str, domain: Domain, encoding: Encoding) -> Operand:
    shear = find_operand(name, encoding)
    if shear.rank != 1:
        raise InputError(f'the shear "{name}" is not a vector; name the wall shear stress vector')
    check_complete(shear, domain.case)
    scalers = dict(encoding.outputs)
    is_constant = not any(any(scalers[variable].std) for variable in shear.variables)
    if shear.location == "cells" and is_constant and not shear.variables[0].part:
        raise InputError(
            f'"{name}" is constant in the cells; learn it on the wall: add PATCH/{name} to data.outputs, '
            "with the wall's name as PATCH, and use it here"
        )
    return shear
