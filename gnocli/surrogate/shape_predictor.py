"""The fields at any point, from a network that reads the design's surface."""

# N points, T times, K components

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnocli.data.batch import EncodedCase
from gnocli.data.constraints import Neighbourhood, clear_half_widths, impose_constraints
from gnocli.data.encoding import Encoding
from gnocli.data.loading import LoadedCase
from gnocli.data.shape_encoding import EncodedShape
from gnocli.data.shape_inputs import ShapeInputs, unpack_rows
from gnocli.data.variables import Parameters
from gnocli.meshes.geometry.features import map_from_nodes
from gnocli.meshes.surfaces.frame_checks import check_size
from gnocli.models import Network
from gnocli.surrogate.network_runner import NetworkRunner
from gnocli.surrogate.predictors import PredictorResult, check_finite
from gnocli.surrogate.surfaces.constraints import SurfaceRegions
from gnocli.surrogate.uncertainty.intervals import IntervalModel

CHUNK_SIZE = 24_576  # queries in one pass, which repeats the senders; larger arrays would be mapped anew
_MAX_SIZE_RATIO = 8
Fields = dict[str, np.ndarray]  # by output: [N, T, K]


class QuerySet(NamedTuple):
    """Points at which one design's outputs on `part` are evaluated."""

    inputs: ShapeInputs
    part: str
    chunks: Iterator[tuple[np.ndarray, np.ndarray]]  # pairs of `EncodedShape.encode_points` and the points
    point_count: int  # of all the chunks
    is_mesh: bool = False  # the nodes of a solver's mesh, on which `Prediction` imposes the constraints


class _Pass(NamedTuple):
    """One chunk of a `QuerySet`, and after it the anchors of its neighbourhoods."""

    set_index: int
    rows: slice  # of the chunk in its set
    queries: Tensor  # the network's input rows
    neighbourhoods: list[Neighbourhood]


class ShapePredictor:
    """A query reads the senders and never sends, so its value does not depend on the other queries."""

    name: ClassVar[str] = "network"
    intervals = None  # its results have their half-widths

    def __init__(
        self,
        encoding: Encoding,
        network: Network,
        part_intervals: Mapping[str, IntervalModel],
        memory_bytes: int | None = None,
    ) -> None:
        self.encoding = encoding
        self.max_cached_points = 8 * CHUNK_SIZE  # of a part or a query, whose features all rows share
        self.runner = NetworkRunner(network, memory_bytes)
        self._part_intervals = part_intervals
        self._cached: tuple[tuple[str, ...], EncodedShape, dict[str, list[np.ndarray]]] | None = None
        self._cached_regions: tuple[EncodedShape, SurfaceRegions] | None = None

    def encode_shape(self, case: LoadedCase, shape: EncodedShape | None = None) -> EncodedShape:
        """Return the surface of a solver's mesh. Consecutive cases on one mesh share it.

        `shape` is an earlier result for `case`, which then returns to the cache.
        """
        assert self.encoding.shape
        key = case.mesh.source, case.mesh_key, *(part.mesh_key for part in case.parts.values())
        cached = self._cached
        if cached is None or cached[0] != key:
            cached = key, shape or EncodedShape.from_case(case, self.encoding.shape), {}
            self._cached = cached
        return cached[1]

    def encode_checked_shape(self, case: LoadedCase) -> EncodedShape:
        """The quadrature grows with the area, so a far larger surface than in training is refused."""
        shape = self.encode_shape(case)
        frame = shape.encoding.frame
        if np.ptp(shape.surface.bounds, axis=0).max() > _MAX_SIZE_RATIO * np.ptp(frame.bounds, axis=0).max():
            check_size(shape.surface, frame)
        return shape

    def predict_fields(
        self, case: LoadedCase, rows: Sequence[Parameters], encoded_cases: Sequence[EncodedCase] = ()
    ) -> list[PredictorResult]:
        return self.predict_cases([case] * len(rows), rows, [self.encode_shape(case)] * len(rows))

    def predict_cases(
        self, cases: Sequence[LoadedCase], rows: Sequence[Parameters], shapes: Sequence[EncodedShape]
    ) -> list[PredictorResult]:
        """Predict each case, with its own row and shape, at its nodes."""
        results = [PredictorResult({}) for _ in cases]
        query_sets = []
        targets = []
        for case, parameters, shape, result in zip(cases, rows, shapes, results, strict=True):
            inputs = ShapeInputs(self.encoding, shape, parameters, case)
            for part in (part for part in self.encoding.part_names if not part or part in case.parts):
                geometry = case.select_part(part).geometry
                chunks = self._encode_nodes(shape, part, geometry.positions)
                query_sets.append(QuerySet(inputs, part, chunks, len(geometry.positions), is_mesh=True))
                targets.append((part, geometry, result))
        for (part, geometry, result), (values, widths) in zip(
            targets, self.predict_sets(query_sets), strict=True
        ):
            for variable, _ in self.encoding.select_part(part).outputs:
                assert variable.source != "table"
                for source, target in (values, result.fields), (widths, result.half_widths):
                    if variable.name in source:
                        flat = source[variable.name].reshape(len(geometry.positions), -1)
                        on_rows = map_from_nodes(geometry, flat, variable.source)
                        target[variable.name] = on_rows.reshape(len(on_rows), -1, variable.component_count)
        return results

    def predict_chunks(
        self,
        inputs: ShapeInputs,
        part: str,
        chunks: Iterator[tuple[np.ndarray, np.ndarray]],
        point_count: int,
        dtype: type = np.float64,
        with_intervals: bool = True,
    ) -> tuple[Fields, Fields]:
        """Return the result of `predict_sets` for one `QuerySet`."""
        return self.predict_sets([QuerySet(inputs, part, chunks, point_count)], dtype, with_intervals)[0]

    def predict_sets(
        self, query_sets: Sequence[QuerySet], dtype: type = np.float64, with_intervals: bool = True
    ) -> list[tuple[Fields, Fields]]:
        """Return each set's outputs and the half-widths of their intervals, if its part has any."""
        encoding = self.encoding
        results = []
        for query_set in query_sets:
            size = query_set.point_count, len(encoding.times) or 1
            shapes = {
                v.name: (*size, v.component_count) for v, _ in encoding.outputs if v.part == query_set.part
            }
            fields: Fields = {name: np.empty(shape, dtype) for name, shape in shapes.items()}
            has_intervals = with_intervals and query_set.part in self._part_intervals
            results.append((fields, {name: np.empty_like(fields[name]) for name in fields if has_intervals}))
        for (index, rows, queries, neighbourhoods), scaled in self.runner.map_cases(
            self._build_passes(query_sets)
        ):
            query_set = query_sets[index]
            fields, half_widths = results[index]
            values, widths = self._decode_chunk(
                query_set, queries, scaled[len(scaled) - len(queries) :], dtype, bool(half_widths)
            )
            if not query_set.is_mesh:
                signs = encoding.select_signs(None, query_set.inputs.parameters)
                values = impose_constraints(values, signs, neighbourhoods)
                widths = clear_half_widths(widths, neighbourhoods)
            for source, target in (values, fields), (widths, half_widths):
                for name, array in source.items():
                    target[name][rows] = array[: rows.stop - rows.start]
        return results

    def _encode_nodes(
        self, shape: EncodedShape, part: str, positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cached = self._cached
        cache = cached[2] if cached and cached[1] is shape else {}
        chunks = np.split(positions, range(CHUNK_SIZE, len(positions), CHUNK_SIZE))
        encoded = cache.get(part) or (shape.encode_nodes(chunk, part) for chunk in chunks)
        if len(positions) <= self.max_cached_points:
            encoded = cache.setdefault(part, list(encoded))
        return zip(encoded, chunks, strict=True)

    def _get_regions(self, shape: EncodedShape) -> SurfaceRegions:
        cached = self._cached_regions
        if cached is None or cached[0] is not shape:
            cached = self._cached_regions = shape, SurfaceRegions(self.encoding, shape)
        return cached[1]

    def _build_passes(self, query_sets: Sequence[QuerySet]) -> Iterator[tuple[_Pass, EncodedCase]]:
        """Yield each chunk's pass, with the network's input."""
        for index, (inputs, part, chunks, _, is_mesh) in enumerate(query_sets):
            senders, sender_weights = inputs.senders
            regions = None if is_mesh else self._get_regions(inputs.shape)
            start = 0
            for encoded_points, points in chunks:
                blocks = [senders, inputs.append_inputs(encoded_points, points)]
                neighbourhoods = []
                for neighbourhood, anchors in regions.find_neighbourhoods(part, points) if regions else ():
                    neighbourhoods.append(neighbourhood)
                    blocks.append(inputs.append_inputs(inputs.shape.encode_nodes(anchors, part), anchors))
                rows = torch.from_numpy(np.vstack(blocks))
                tensors = unpack_rows(rows, sender_weights, self.encoding, self.runner.network.reads_graph)
                chunk_pass = _Pass(
                    index, slice(start, start + len(points)), rows[len(senders) :], neighbourhoods
                )
                yield chunk_pass, EncodedCase(*tensors)
                start += len(points)

    def _decode_chunk(
        self, query_set: QuerySet, queries: Tensor, scaled: Tensor, dtype: type, with_intervals: bool
    ) -> tuple[Fields, Fields]:
        """Return the fields and their half-widths, from the network's input rows and outputs."""
        encoding = self.encoding
        inputs = query_set.inputs
        outputs = {
            variable.name: columns
            for (variable, _), columns in zip(encoding.outputs, encoding.output_columns, strict=True)
            if variable.part == query_set.part
        }
        if with_intervals:
            intervals = self._part_intervals[query_set.part]
            features = build_error_features(queries, scaled, encoding, query_set.part)
            errors = iter(
                intervals.predict_errors(features).split([c.stop - c.start for c in outputs.values()], 1)
            )
        fields: Fields = {}
        half_widths: Fields = {}
        step_count = len(encoding.times) or 1
        for name, columns in outputs.items():
            scales = inputs.output_scales[columns]
            shape = len(queries), step_count, len(scales) // step_count
            with np.errstate(all="ignore"):
                values = scaled.numpy()[:, columns] * scales + inputs.output_offsets[columns]
                fields[name] = check_finite(inputs.shape.surface.source, values).reshape(shape)
                if with_intervals:
                    widths = next(errors).numpy() * (intervals.factors[name] * np.abs(scales))
                    half_widths[name] = widths.astype(dtype, copy=False).reshape(shape)
        return fields, half_widths


def build_error_features(rows: Tensor, scaled: Tensor, encoding: Encoding, part: str) -> Tensor:
    """Return the inputs of a part's error regressor: the network's inputs and its outputs on that part."""
    return torch.cat([rows, scaled[:, encoding.list_part_columns(part)].asinh()], 1)
