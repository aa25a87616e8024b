"""One surface under rows of parameters: its fields at given points, and its quantities."""

# N points

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gnocli.data.digests import compute_digest
from gnocli.data.loading import LoadedCase
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.data.variables import Parameters, Variable
from gnocli.errors import InputError, match_name
from gnocli.meshes.surfaces.cad import CadSurface
from gnocli.meshes.surfaces.domain import build_volume_quadrature, compute_domain_mask
from gnocli.meshes.surfaces.quadrature import Quadrature
from gnocli.recipe.quantities import Quantity
from gnocli.surrogate.quantities.field_quantities import FieldQuantities, FieldValue, check_patches_fitted
from gnocli.surrogate.quantities.functionals import Functional
from gnocli.surrogate.quantities.sampled import SampledFunctional, build_sampled_functional
from gnocli.surrogate.shape_predictor import CHUNK_SIZE, QuerySet, ShapePredictor
from gnocli.surrogate.surfaces.volume_groups import find_volume_groups

CALIBRATION_KEY = "surface"  # model files store it
_VOLUME_POINT_COUNT = 4096
_CACHED_POINT_SETS = 16
Chunk = tuple[np.ndarray, np.ndarray]  # the result of `EncodedShape.encode_points`, and its points


@dataclass(frozen=True)
class SurfaceValues:
    values: dict[str, FieldValue]
    causes: dict[str, str]  # by quantity, why it has no value


class ValueRequest(NamedTuple):
    design: "SurfaceDesign"
    names: Iterable[str]  # of quantities; those that read no field are ignored
    parameters: Parameters


class _Evaluation(NamedTuple):
    """One quantity of one request, before the network has run."""

    quantity: Quantity
    functional: Functional
    set_index: int


def split_into_chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_SIZE) for start in range(0, count, CHUNK_SIZE))


class SurfaceDesign:
    """Holds the work that the rows of a design study share. `case`, if any, is the mesh of `shape`."""

    def __init__(
        self, predictor: ShapePredictor, shape: EncodedShape, case: LoadedCase | None = None
    ) -> None:
        self.predictor = predictor
        self.encoding = predictor.encoding
        self.shape = shape
        self.surface = shape.surface
        self.frame = shape.encoding.frame
        self.case = case
        self._encoded_sets: dict[tuple[str, str], list[Chunk]] = {}
        self._expected_rows: Sequence[Parameters] = ()
        self._row_values: dict[tuple[FieldQuantities, tuple[str, ...]], list[SurfaceValues]] = {}

    def list_outputs(self, part: str) -> list[Variable]:
        return [variable for variable, _ in self.encoding.outputs if variable.part == part]

    def encode_chunk(self, part: str, points: np.ndarray, normals: np.ndarray | None) -> Chunk:
        """With `normals` the points are on the surface, where a volume has the values of its first cells."""
        is_in_cells = all(variable.source == "cells" for variable in self.list_outputs(part))
        if normals is not None and is_in_cells and part not in self.shape.encoding.surface_parts:
            points = points - self.shape.encoding.resolution.min_distance * normals
            normals = None
        return self.shape.encode_points(points, normals), points

    def expect_rows(self, rows: Sequence[Parameters]) -> None:
        """On a GPU, the first of `rows` whose quantities are requested then evaluates those of all."""
        self._expected_rows = rows if self.predictor.runner.max_batch_nodes else ()
        self._row_values = {}

    def compute_field_values(
        self, quantities: FieldQuantities, names: Iterable[str], parameters: Parameters
    ) -> SurfaceValues:
        """Evaluate those of `names` that read fields."""
        names = tuple(names)
        rows = self._expected_rows
        if (index := next((i for i, row in enumerate(rows) if row is parameters), None)) is not None:
            try:
                if (quantities, names) not in self._row_values:
                    requests = map(ValueRequest, repeat(self), repeat(names), rows)
                    self._row_values[quantities, names] = list(
                        compute_surface_values(self.predictor, quantities, requests)
                    )
                return self._row_values[quantities, names][index]
            except InputError:  # one bad row must not cost the others
                self.expect_rows(())
        return next(
            compute_surface_values(self.predictor, quantities, [ValueRequest(self, names, parameters)])
        )

    def plan_evaluations(
        self,
        quantities: FieldQuantities,
        names: Iterable[str],
        parameters: Parameters,
        query_sets: list[QuerySet],
    ) -> tuple[dict[str, _Evaluation], dict[str, str]]:
        """Append the quantities' distinct point sets to `query_sets`. Also return why others have no
        value.
        """
        inputs = ShapeInputs(self.encoding, self.shape, parameters)
        evaluations = {}
        causes = {}
        set_indices: dict[tuple[str, str], int] = {}
        for name in filter(quantities.parts.__contains__, names):
            try:
                quantity = quantities.definitions[name].substitute_values(parameters)
                sampled = self._build_functional(quantity)
                if name in quantities.added_names:
                    check_patches_fitted(
                        sampled.functional, self._list_stored_functionals(quantities, parameters)
                    )
            except InputError as error:
                causes[name] = str(error)
                continue
            key = quantities.parts[name], compute_digest(sampled.points, sampled.normals)
            if key not in set_indices:
                set_indices[key] = len(query_sets)
                query_sets.append(
                    QuerySet(inputs, key[0], iter(self._encode_set(key, sampled)), len(sampled.points))
                )
            evaluations[name] = _Evaluation(quantity, sampled.functional, set_indices[key])
        return evaluations, causes

    def _encode_set(self, key: tuple[str, str], sampled: SampledFunctional) -> list[Chunk]:
        if key not in self._encoded_sets:
            if len(self._encoded_sets) == _CACHED_POINT_SETS:  # a probe may move with the parameters
                self._encoded_sets.popitem()
            normals = sampled.trailing_normals if sampled.normals is None else sampled.normals
            volume_count = len(sampled.points) - (0 if normals is None else len(normals))
            # A point with a normal needs no search for the nearest point of the surface.
            pieces = (sampled.points[:volume_count], None), (sampled.points[volume_count:], normals)
            self._encoded_sets[key] = [
                self.encode_chunk(key[0], points[rows], None if normals is None else normals[rows])
                for points, normals in pieces
                for rows in split_into_chunks(len(points))
            ]
        return self._encoded_sets[key]

    def _build_functional(self, quantity: Quantity) -> SampledFunctional:
        """The messages do not name the surface, so that a batch of surfaces gives one warning."""
        rule = self._boundary_rule if quantity.groups else self.shape.features.quadrature
        sampled = build_sampled_functional(quantity, self.encoding, self.frame, rule, self._get_volume_rule)
        is_volume_probe = quantity.at and sampled.normals is None
        if is_volume_probe and not compute_domain_mask(self.surface, self.frame, sampled.points).all():
            raise InputError(f"the point {sampled.points[0].tolist()} is outside the domain; move it")
        return sampled

    def _list_stored_functionals(
        self, quantities: FieldQuantities, parameters: Parameters
    ) -> Iterator[Functional]:
        for name in quantities.parts.keys() - quantities.added_names:
            with suppress(InputError):
                quantity = quantities.definitions[name].substitute_values(parameters)
                yield self._build_functional(quantity).functional

    @cached_property
    def _boundary_rule(self) -> Quadrature:
        """The quadrature without the groups that are volumes, which would be integrated as surfaces."""
        rule = self.shape.features.quadrature
        source = self.case or self.surface
        assert isinstance(source, LoadedCase | CadSurface)
        known_names = [*self.frame.geometry_groups, *self.encoding.part_names]
        names = [name for name in rule.groups if not match_name(name, dict.fromkeys(known_names))]
        volume_names = find_volume_groups(source, names) if self.frame.side != "shell" else []
        return replace(
            rule, groups={name: rule.groups[name] for name in rule.groups if name not in volume_names}
        )

    def _get_volume_rule(self) -> Quadrature | None:
        return self._volume_rule if self.frame.side == "inside" else None

    @cached_property
    def _volume_rule(self) -> Quadrature:
        return build_volume_quadrature(self.surface, self.frame, _VOLUME_POINT_COUNT)


def compute_surface_values(
    predictor: ShapePredictor, quantities: FieldQuantities, requests: Iterable[ValueRequest]
) -> Iterator[SurfaceValues]:
    """Yield each request's values. On a GPU, the point sets of many requests share a network pass."""
    for batch in predictor.runner.split_batches(
        requests, lambda request: len(request.design.shape.features.quadrature.points)
    ):
        query_sets: list[QuerySet] = []
        plans = [design.plan_evaluations(quantities, names, row, query_sets) for design, names, row in batch]
        field_sets = [fields for fields, _ in predictor.predict_sets(query_sets, with_intervals=False)]
        for (_, _, row), (evaluations, causes) in zip(batch, plans, strict=True):
            values = {
                name: FieldValue(
                    quantities.compute_value(quantity, functional, field_sets[index], row),
                    quantities.compute_error_scale(name, field_sets[index], row),
                )
                for name, (quantity, functional, index) in evaluations.items()
            }
            yield SurfaceValues(values, causes)
