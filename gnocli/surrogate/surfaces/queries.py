"""The meshes that receive the fields of a surface: the surface itself, a slice or the user's points."""

# N rows of a mesh: its points or its cells; T times, K components

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnocli.data.constraints import impose_constraints
from gnocli.data.shape_inputs import ShapeInputs
from gnocli.data.variables import Parameters, Variable, interpolate_in_time
from gnocli.errors import InputError, match_name, warn_user
from gnocli.graphs.node_set import compute_morton_order
from gnocli.meshes.geometry.bvh import NearestResult
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.meshes.geometry.vectors import compute_norms
from gnocli.meshes.io.formats.point_cloud import read_coordinate_axes
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.io.registry import FORMATS, get_format
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.mesh import Location, Mesh, create_empty_cells
from gnocli.meshes.surfaces.cad import CadSurface
from gnocli.meshes.surfaces.domain import compute_domain_mask, get_domain_box
from gnocli.meshes.surfaces.profiles import get_plane
from gnocli.meshes.surfaces.slices import build_slice
from gnocli.runtime.threads import use_thread_count
from gnocli.surrogate.shape_predictor import CHUNK_SIZE, Fields
from gnocli.surrogate.surfaces.design import Chunk, SurfaceDesign, split_into_chunks
from gnocli.surrogate.surfaces.loading import read_bare_mesh, remove_fields
from gnocli.surrogate.surfaces.refinement import refine_surface

DOMAIN_MASK = "gno_in_domain"
_MAX_SERIAL_ROWS = 8 * CHUNK_SIZE
_MAX_WORKERS = 8  # each holds the activations of a chunk
_MAX_WEDGE_ANGLE = 0.1  # from the plane of an axisymmetric model, beyond which its vectors would be wrong
IndexedChunk = tuple[np.ndarray, Chunk]  # rows of the mesh, and their encoding


@dataclass(frozen=True, eq=False)
class Query:
    """Where the volume fields are requested: on `mesh`, or on `plane`, such as "z=0.05"."""

    mesh: Mesh | None = None
    plane: str | None = None
    path: Path | None = None  # of `mesh`

    def check_axes(self, axes: Sequence[int]) -> None:
        """Refuse a point cloud that has no column for one of the model's `axes`."""
        if not (self.mesh and self.path and get_format(self.path) is FORMATS[".csv"]):
            return
        for axis in axes:
            if not self.mesh.points[:, axis].any() and axis not in self._column_axes:
                raise InputError(
                    f"{self.path}: has no column for {'xyz'[axis]}, and the model is {len(axes)}D; give the "
                    f"columns {', '.join('xyz'[each] for each in axes)}"
                )

    @cached_property
    def _column_axes(self) -> list[int]:
        assert self.path
        return read_coordinate_axes(self.path)


def build_query(at: Any, plane: Any) -> Query | None:
    """`at` is a path, a meshio or PyVista mesh, an array [N, 3] or [N, 2], or None."""
    if at is not None and plane is not None:
        raise InputError("--at and --slice are both given; give one of them")
    if at is None:
        return None if plane is None else Query(plane="".join(str(plane).split()).lower())
    if isinstance(at, str | os.PathLike):
        [mesh] = map_files(read_bare_mesh, [Path(at)])
        if isinstance(mesh, InputError):
            raise mesh
        return Query(mesh, path=Path(at))
    if not isinstance(at, np.ndarray) and (hasattr(at, "IsA") or hasattr(at, "cell_sets")):
        return Query(remove_fields(convert_to_mesh(at)))
    try:
        points = np.array(at, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] not in ((2,), (3,)) or not len(points):
        raise InputError(
            "`at` must be a path, a mesh, or an array of numbers with the shape [N, 3] or [N, 2]"
        )
    return Query(remove_fields(Mesh("`at`", points, create_empty_cells())))


class _PointSet:
    """The outputs of one part at one location of the mesh."""

    def __init__(
        self,
        part: str,
        location: Location,
        outputs: Sequence[Variable],
        row_count: int,
        encode_chunks: Callable[[], Iterator[IndexedChunk]],
        is_cached: bool,
    ) -> None:
        self.part = part
        self.location = location
        self.outputs = outputs
        self.row_count = row_count
        self._encode_chunks = encode_chunks
        self._chunks = list(encode_chunks()) if is_cached else None

    def get_chunks(self) -> Iterable[IndexedChunk]:
        return self._encode_chunks() if self._chunks is None else self._chunks


def _map_chunks[Result](
    predict: Callable[[Chunk], Result], point_set: _PointSet
) -> Iterator[tuple[np.ndarray, Result]]:
    """Yield each chunk's rows and result. For many rows, each thread takes whole chunks while the next is
    encoded.
    """
    if point_set.row_count <= _MAX_SERIAL_ROWS:
        yield from ((rows, predict(chunk)) for rows, chunk in point_set.get_chunks())
        return
    worker_count = min(torch.get_num_threads(), _MAX_WORKERS)
    pending: deque[tuple[np.ndarray, Future[Result]]] = deque()
    with use_thread_count(1), ThreadPoolExecutor(worker_count) as executor:
        for rows, chunk in point_set.get_chunks():
            pending.append((rows, executor.submit(predict, chunk)))
            if len(pending) > worker_count:
                rows, future = pending.popleft()
                yield rows, future.result()
        yield from ((rows, future.result()) for rows, future in pending)


class QueryMesh:
    """A mesh with the points at which each output is evaluated. The rows of a design study share it."""

    def __init__(self, design: SurfaceDesign, query: Query | None) -> None:
        self._design = design
        self._point_sets: list[_PointSet] = []
        self._warns_outside = bool(query and query.mesh)
        frame = design.frame
        surface = design.surface
        if query:
            if not design.list_outputs("") or ("" in design.shape.encoding.surface_parts) != (
                frame.side == "shell"
            ):
                raise InputError(
                    "the model has no volume fields; omit --at and --slice, or add such fields to "
                    "data.outputs and train again"
                )
            query.check_axes(frame.axes)
            self._add_volume(query.mesh or build_slice(surface, frame, str(query.plane)))
            return
        assert isinstance(surface, CadSurface)
        surface = refine_surface(surface, frame)
        self.mesh = remove_fields(surface.file_simplices.mesh)
        if parts := self._select_surface_parts():
            self._add_surface(surface, parts)
        elif not design.list_outputs(""):
            raise InputError(
                f"{surface.source}: has none of the groups with outputs "
                f"({', '.join(design.encoding.part_names)}); name them in the file, or predict on the "
                f"solver's mesh"
            )
        elif frame.dim == 1 and frame.side == "inside":  # the file may cover the region itself
            self._add_volume(self.mesh)
        else:
            self._add_surface(surface, {"": None})

    def predict_steps(
        self, parameters: Parameters, with_intervals: bool, times: Sequence[float]
    ) -> list[Mesh]:
        """Return the mesh with its fields at each of `times`; by default, at those of the model."""
        design = self._design
        inputs = ShapeInputs(design.encoding, design.shape, parameters)
        signs = design.encoding.select_signs(None, parameters)
        step_times: Sequence[float | None] = times or design.encoding.times or [None]
        series: dict[Location, Fields] = {"points": {}, "cells": {}}
        masks: dict[Location, Fields] = {"points": {}, "cells": {}}
        component_names = {}

        def predict_chunk(part: str, chunk: Chunk) -> tuple[Fields, Fields]:
            return design.predictor.predict_chunks(
                inputs, part, iter([chunk]), len(chunk[1]), np.float32, with_intervals
            )

        for point_set in self._point_sets:
            fields = series[point_set.location]
            mask = masks[point_set.location].setdefault(DOMAIN_MASK, np.zeros(point_set.row_count, np.uint8))
            for rows, (values, widths) in _map_chunks(partial(predict_chunk, point_set.part), point_set):
                mask[rows] = 1
                for variable in point_set.outputs:
                    for suffix, source in ("", values), ("_uncertainty", widths):
                        if (array := source.get(variable.name)) is None:
                            continue
                        name = self._get_array_name(variable) + suffix
                        if name not in fields:
                            shape = len(step_times), point_set.row_count, variable.component_count
                            fields[name] = np.full(shape, np.nan, np.float32)
                            component_names[name] = variable.component_names
                        if times:
                            array = interpolate_in_time(array, design.encoding.times, times)
                            array = impose_constraints({variable.name + suffix: array}, signs, ())[
                                variable.name + suffix
                            ]
                        # A spline of the widths may dip below zero between two times.
                        fields[name][:, rows] = (np.abs(array) if suffix else array).swapaxes(0, 1)
        if not any(series.values()):
            raise self._build_outside_error()
        if self._warns_outside:
            self._warns_outside = False  # the rows of a design study have the same mask
            self._warn_outside(masks)

        def select_step(location: Location, index: int) -> Fields:
            fields = series[location].items()
            return {n: v[index] if v.shape[2] > 1 else v[index, :, 0] for n, v in fields} | masks[location]

        return [
            replace(
                self.mesh,
                point_fields=select_step("points", index),
                cell_fields=select_step("cells", index),
                component_names={name: labels for name, labels in component_names.items() if labels},
                time=time,
            )
            for index, time in enumerate(step_times)
        ]

    def _get_array_name(self, variable: Variable) -> str:
        """Parts share an array without the prefix PART/, unless their fields differ in width."""
        name = variable.name.removeprefix(f"{variable.part}/")
        outputs = [each for point_set in self._point_sets for each in point_set.outputs]
        widths = {each.component_count for each in outputs if each.name == f"{each.part}/{name}"}
        return name if len(widths) <= 1 else variable.name

    def _select_surface_parts(self) -> dict[str, np.ndarray | None]:
        """Return each part's mask of the surface's simplices, or None if it has them all."""
        groups = self._design.surface.groups
        parts: dict[str, np.ndarray | None] = {}
        for part in self._design.shape.encoding.surface_parts:
            if not part:
                parts[part] = None
            elif name := match_name(part, groups):
                parts[part] = None if groups[name].all() else groups[name]
            else:
                warn_user(f'the fields of "{part}" are left out where the surface has no group of that name')
        return parts

    def _add_surface(self, surface: CadSurface, parts: dict[str, np.ndarray | None]) -> None:
        design = self._design

        def encode_chunks(part: str, location: Location) -> Iterator[IndexedChunk]:
            queries = surface.locate_queries(location)
            indices = np.flatnonzero(queries.is_on_geometry)
            if (mask := parts[part]) is not None:
                indices = indices[
                    mask[design.shape.features.find_nearest(queries.positions[indices]).simplex]
                ]
            for rows in map(indices.__getitem__, split_into_chunks(len(indices))):
                yield rows, design.encode_chunk(part, queries.positions[rows], queries.normals[rows])

        for part in parts:
            self._add_point_sets(part, partial(encode_chunks, part))

    def _add_volume(self, mesh: Mesh) -> None:
        axes = self._design.frame.axes
        if mesh.points.shape[1] == 2:
            if len(axes) == 3:
                raise InputError(
                    f"{mesh.source}: has 2 coordinates, and the model is 3D; give an array [N, 3]"
                )
            points = np.tile(self._design.frame.bounds[0], (len(mesh.points), 1))
            points[:, axes] = mesh.points
            mesh = replace(mesh, points=points)
        self.mesh = mesh
        self._add_point_sets("", self._encode_volume_chunks)

    def _add_point_sets(self, part: str, encode_chunks: Callable[[Location], Iterator[IndexedChunk]]) -> None:
        has_cells = self.mesh.dimension > 0
        outputs: dict[Location, list[Variable]] = {}
        for variable in self._design.list_outputs(part):
            outputs.setdefault("cells" if has_cells and variable.source == "cells" else "points", []).append(
                variable
            )
        for location, variables in outputs.items():
            row_count = len(self.mesh.points if location == "points" else self.mesh.cells)
            is_cached = row_count <= self._design.predictor.max_cached_points
            self._point_sets.append(
                _PointSet(part, location, variables, row_count, partial(encode_chunks, location), is_cached)
            )

    def _encode_volume_chunks(self, location: Location) -> Iterator[IndexedChunk]:
        """Yield the rows in the domain. In Morton order, consecutive searches visit the same tree nodes."""
        design = self._design
        frame = design.frame
        axis = design.encoding.read_options.axis
        positions = self.mesh.points
        if location == "cells":
            positions = get_cell_connectivity(self.mesh).average_indexed(positions)
        order = compute_morton_order(np.ascontiguousarray(positions))
        for rows in map(order.__getitem__, split_into_chunks(len(order))):
            points = positions[rows].astype(np.float64, copy=False)
            is_in_domain = np.ones(len(rows), bool)
            if frame.dim == 1:
                plane = replace(
                    get_plane(frame, axis), coordinate=design.surface.bounds[0, 3 - sum(frame.axes)]
                )
                projected = plane.project_points(points)
                if axis:
                    max_distances = _MAX_WEDGE_ANGLE * np.abs(projected[:, plane.radial_axis])
                    is_in_domain = compute_norms(projected - points) <= max_distances + 1e-6 * frame.length
                points = projected
            nearest = design.shape.features.find_nearest(points)
            is_in_domain &= compute_domain_mask(design.surface, frame, points, nearest)
            if not is_in_domain.any():
                continue
            points = points[is_in_domain]
            nearest = NearestResult(*(array[is_in_domain] for array in vars(nearest).values()))
            normals = np.ascontiguousarray(nearest.values[:, 3:]) if frame.side == "shell" else None
            yield rows[is_in_domain], (design.shape.encode_points(points, normals, nearest), points)

    def _warn_outside(self, masks: dict[Location, Fields]) -> None:
        for point_set in self._point_sets:
            if outside_count := np.count_nonzero(masks[point_set.location][DOMAIN_MASK] == 0):
                warn_user(
                    f"{self.mesh.source}: {outside_count:,} of its {point_set.row_count:,} "
                    f"{point_set.location} are outside the domain of {self._design.surface.source}; there "
                    f"the fields are NaN, and {DOMAIN_MASK} is 0"
                )

    def _build_outside_error(self) -> InputError:
        surface = self._design.surface
        points = self.mesh.points
        boxes = np.array([points.min(0), points.max(0)]), get_domain_box(surface, self._design.frame)
        given, domain = (
            " to ".join(f"({', '.join(f'{value:.4g}' for value in corner)})" for corner in box)
            for box in boxes
        )
        return InputError(
            f"{self.mesh.source}: none of its points is in the domain of {surface.source}. They extend from "
            f"{given}, and the domain from {domain}; check their units and their position"
        )
