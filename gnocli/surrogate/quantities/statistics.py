"""The quantities of one field: its extremes, mean, integral and value at a point."""

# R rows, T times, K components

from collections.abc import Callable
from functools import partial

import numpy as np

from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.errors import InputError
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.components import (
    NONLINEAR_COMPONENTS,
    Fields,
    Operand,
    Selector,
    build_selector,
    check_complete,
    compute_norm,
    find_operand,
)
from gnocli.surrogate.quantities.domains import Domain, IntegrationRule
from gnocli.surrogate.quantities.functionals import Functional, build_functional
from gnocli.surrogate.quantities.mesh_domain import resolve_domain

_MIN_NET_WEIGHT = 1e-6  # of the sum of absolute weights; solvers write about six digits

_sum_weighted_rows = partial(np.einsum, "r,rt->t")


def build_statistic(
    quantity: Quantity,
    source: LoadedCase | Domain,
    encoding: Encoding,
    revision: int,
    *,
    reduce: Callable[[np.ndarray, np.ndarray], np.ndarray],
    normalise_weights: bool = False,
) -> Functional:
    """Return the functional that reduces one scalar of a field over the quantity's domain.

    `reduce` maps quadrature weights [R] and values [R, T] to [T]. With `normalise_weights` the weights sum to
    1.
    """
    operands = [find_operand(quantity.fields[0], encoding, quantity.component_order)]
    operands += [find_operand(quantity.weighted_by, encoding)] if quantity.weighted_by else []
    operand = operands[0]
    if operand.location != operands[-1].location:
        raise InputError(
            f'"{operand.name}" and "{operands[-1].name}" must be both on points or both on cells'
        )
    domain = resolve_domain(quantity, source, encoding, revision)
    needs_normals = quantity.component == "normal" or (len(operands) > 1 and operands[1].rank == 1)
    rule = domain.build_rule([variable for item in operands for variable in item.variables], needs_normals)
    selector: Selector
    if quantity.component == "normal":
        selector = _build_normal_selector("`component: normal`", operand, domain, rule)
    elif revision < 2 and quantity.component == "magnitude":
        selector = compute_norm
    else:
        selector = build_selector(quantity, operand, domain)
    weights = rule.weights / rule.weights.sum() if normalise_weights else rule.weights

    def select_values(fields: Fields) -> np.ndarray:
        return selector(operand.stack_values(fields))

    def compute_linear_weights() -> list[np.ndarray]:
        count = operand.component_count
        return [weights[:, None] * selector(np.broadcast_to(np.eye(count), (len(weights), count, count)))]

    terms = [(item, rule) for item in operands]
    if quantity.weighted_by:
        compute_factors = _build_weighting(operands[1], domain, rule)
        return build_functional(
            terms, lambda fields: reduce(weights, select_values(fields) * compute_factors(fields))
        )
    is_linear = reduce is _sum_weighted_rows and quantity.component not in NONLINEAR_COMPONENTS
    return build_functional(
        terms,
        lambda fields: reduce(weights, select_values(fields)),
        compute_linear_weights if is_linear else None,
    )


def _build_normal_selector(key: str, operand: Operand, domain: Domain, rule: IntegrationRule) -> Selector:
    if rule.normals is None or operand.rank != 1:
        raise InputError(f"{key} needs a vector, and a surface or in `over` a group of the boundary")
    check_complete(operand, domain.case)
    return partial(np.einsum, "rk,rtk->rt", operand.project_vectors(rule.normals))


def _build_weighting(
    operand: Operand, domain: Domain, rule: IntegrationRule
) -> Callable[[Fields], np.ndarray]:
    """Return the function that gives [R, T]: a scalar, or a vector's flux, divided by its mean."""
    select_flux = None
    if operand.component_count > 1 or operand.rank:
        key = f"`weighted_by: {operand.name}`, which is not a scalar,"
        select_flux = _build_normal_selector(key, operand, domain, rule)
    fractions = rule.weights / rule.weights.sum()

    def compute_factors(fields: Fields) -> np.ndarray:
        values = operand.stack_values(fields)
        factors = select_flux(values) if select_flux else values[:, :, 0]
        # A fluid at rest, as at the start of a series, has the unweighted mean.
        factors = np.where(factors.any(axis=0), factors, 1.0)
        means = fractions @ factors
        if (np.abs(means) < _MIN_NET_WEIGHT * (fractions @ np.abs(factors))).any():
            raise InputError(
                f"the weights of `weighted_by: {operand.name}` sum to zero, so the mean is undefined; "
                "list only inlets or only outlets in `over`"
            )
        return factors / means

    return compute_factors


build_minimum = partial(build_statistic, reduce=lambda _, values: values.min(axis=0))
build_maximum = partial(build_statistic, reduce=lambda _, values: values.max(axis=0))
build_mean = partial(build_statistic, reduce=_sum_weighted_rows, normalise_weights=True)
# With `at`, the weights are those of an interpolation, so this also gives the value at a point.
build_integral = partial(build_statistic, reduce=_sum_weighted_rows)
