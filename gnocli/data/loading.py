"""Files to cases with their geometry. This runs in worker processes, so it imports no torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gnocli.data.digests import compute_digest, list_cell_arrays
from gnocli.data.graph_file import StoredGraph, load_graph_file
from gnocli.data.spill_store import SpillStore
from gnocli.errors import InputError, UnsolvedCaseError, match_name
from gnocli.meshes.geometry.features import Geometry, compute_geometry
from gnocli.meshes.geometry.nodes import NodeLocation
from gnocli.meshes.io.array_files import DEFAULT_LAYOUT, ArrayLayout
from gnocli.meshes.io.read import read_expanded_deck, read_first_and_selected, read_mesh, read_series
from gnocli.meshes.io.registry import GRAPH_SUFFIX, get_suffix
from gnocli.meshes.io.run_directories import is_run_directory, read_run_directory
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.mesh import Mesh


@dataclass(frozen=True)
class ReadOptions:
    """Which part of a file is the case, and how it becomes nodes."""

    time: Literal["last", "all"] | float = "last"
    block: str | None = None
    node_location: Literal["points", "cells", "both"] = "points"
    periods: tuple[tuple[float, float, float], ...] = ()
    axis: Literal["x", "y", "z"] | None = None
    groups: tuple[str, ...] = ()
    flatten: bool = True
    # A model that was trained on .frd files sets these two to read other files alike. They are not stored.
    # With the first, shells and beams become solids, as in ccx. With the second, an .frd file has no groups.
    expands_decks: bool = field(default=False, kw_only=True, metadata={"is_derived": True})
    ignores_deck_sets: bool = field(default=False, kw_only=True, metadata={"is_derived": True})
    mode: int | None = None
    initial_fields: tuple[str, ...] = ()  # the input fields, which are read from the first time step
    parts: tuple[tuple[str, NodeLocation], ...] = ()  # the patches or blocks that have outputs of their own
    files: tuple[tuple[str, str], ...] = ()  # data.files: each name, and its pattern in a run's directory
    layout: ArrayLayout = DEFAULT_LAYOUT  # data.arrays

    @property
    def part_names(self) -> list[str]:
        return [name for name, _ in self.parts]

    def select_part(self, name: str) -> "ReadOptions":
        """Return the options under which the part `name` is a case of its own; "" is the main mesh."""
        if name not in self.part_names:
            return self
        return replace(
            self,
            block=name,
            node_location=dict(self.parts)[name],
            periods=(),
            groups=(),
            initial_fields=(),
            parts=(),
            files=(),
        )


@dataclass(frozen=True, eq=False)
class LoadedCase:
    """The time steps of one case, with the geometry of their mesh."""

    steps: tuple[Mesh, ...]  # one, unless the whole series is read; all on one mesh
    geometry: Geometry
    mesh_key: str  # equal for cases on one mesh, with the same parts
    stored_graph: StoredGraph | None = None  # if it was read from a graph file
    parts: dict[str, "LoadedCase"] = field(default_factory=dict)

    @property
    def mesh(self) -> Mesh:
        return self.steps[0]

    def select_part(self, name: str) -> "LoadedCase":
        """Return the part `name`, or this case if it has none of that name."""
        return self.parts.get(name, self)


CaseGetter = Callable[[], LoadedCase]


class GeometryCache:
    """Holds the geometry of the most recent mesh and its parts, since consecutive cases often share them."""

    def __init__(self) -> None:
        self._geometries: dict[tuple[str, ReadOptions], Geometry] = {}
        self.parts: dict[str, GeometryCache] = defaultdict(GeometryCache)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process receives an empty cache."""
        return GeometryCache, ()

    def get_or_compute(self, mesh: Mesh, mesh_key: str, options: ReadOptions) -> Geometry:
        geometry = self._geometries.get((mesh_key, options))
        if geometry is None:
            self._geometries.clear()  # first, so that two geometries are never in memory at once
            geometry = compute_geometry(
                mesh, options.node_location, options.periods, options.axis, options.groups, options.flatten
            )
            self._geometries[mesh_key, options] = geometry
        return geometry


def load_cases(
    paths: Sequence[Path], read_options: ReadOptions, geometry_cache: GeometryCache | None = None
) -> Iterator[LoadedCase | InputError]:
    """Load files in parallel, and yield in order each one's case or InputError.

    Without `geometry_cache`, the cases of this call share a new one. Each worker process has its own.
    """
    load = partial(load_case, read_options=read_options, geometry_cache=geometry_cache or GeometryCache())
    return map_files(load, paths)


def load_single_case(
    path: Path, read_options: ReadOptions, geometry_cache: GeometryCache | None = None
) -> LoadedCase:
    """Load one file, in a worker process if its reader may crash."""
    (result,) = load_cases([path], read_options, geometry_cache)
    if isinstance(result, InputError):
        raise result
    return result


def spill_cases(
    paths: Sequence[Path], read_options: ReadOptions, store: SpillStore, advice: str = ""
) -> list[CaseGetter | UnsolvedCaseError]:
    """Load files into `store`, with one copy of each distinct mesh.

    Raise the InputError of the first damaged file, with `advice` appended to its message.
    """
    first_getters: dict[str, CaseGetter] = {}  # by mesh key
    results: list[CaseGetter | UnsolvedCaseError] = []
    for case in load_cases(paths, read_options):
        if isinstance(case, UnsolvedCaseError):
            results.append(case)
            continue
        if isinstance(case, InputError):
            raise InputError(f"{case}{advice}") from case
        if get_first_case := first_getters.get(case.mesh_key):
            results.append(store.store_value(case, get_first_case, _list_shared_objects))
        else:
            results.append(first_getters.setdefault(case.mesh_key, store.store_value(case)))
        del case  # or a large case would stay in memory while the next is read
    return results


def load_case(
    path: Path, read_options: ReadOptions, geometry_cache: GeometryCache | None = None
) -> LoadedCase:
    """Load one file in the calling process."""
    file_graph = None
    if get_suffix(path) == GRAPH_SUFFIX:
        steps, file_graph = load_graph_file(path)
        steps = _select_stored_steps(steps, read_options)
    else:
        read_steps = partial(read_case_steps, read_options=read_options)
        is_series = read_options.time == "all"
        if is_run_directory(path, read_options.files):
            steps = read_run_directory(path, read_options.files, read_steps, is_series)
        else:
            steps = read_steps(path)
        if not is_series:
            steps = [_restore_initial_fields(steps[0], steps[-1], read_options)]
    case = build_loaded_case(steps, read_options, geometry_cache)
    return replace(case, stored_graph=file_graph)


def build_loaded_case(
    steps: Sequence[Mesh], read_options: ReadOptions, geometry_cache: GeometryCache | None = None
) -> LoadedCase:
    """Return the case that consists of `steps`. Raise an InputError if their meshes differ."""
    mesh = steps[0]
    mesh_key = _compute_mesh_key(mesh)
    for step in steps[1:]:
        if _compute_mesh_key(step) != mesh_key:
            raise InputError(
                f"{mesh.source}: the mesh changes at time {step.time}, and a series needs one mesh; "
                "export undeformed points, or learn one time"
            )
    geometry_cache = geometry_cache or GeometryCache()
    geometry = geometry_cache.get_or_compute(mesh, mesh_key, read_options)
    parts = {}
    for name in filter(mesh.parts.__contains__, read_options.part_names):
        # A block one cell thick collapses to a plane only if the main mesh does.
        options = replace(read_options.select_part(name), flatten=geometry.dim < mesh.dimension)
        parts[name] = build_loaded_case(
            [step.parts[name] for step in steps], options, geometry_cache.parts[name]
        )
    return LoadedCase(tuple(steps), geometry, mesh_key, parts=parts)


def read_case_steps(path: Path, read_options: ReadOptions) -> list[Mesh]:
    if read_options.expands_decks and get_suffix(path) == ".inp":
        return [read_expanded_deck(path, read_options.block, read_options.part_names)]
    steps = _read_steps(path, read_options)
    if read_options.ignores_deck_sets and get_suffix(path) == ".frd":
        return [replace(step, groups={}, patches={}) for step in steps]
    return steps


def _read_steps(path: Path, read_options: ReadOptions) -> list[Mesh]:
    """Return the series, or the selected step; with input fields, the first step precedes that."""
    time = read_options.time
    if time == "all":
        return read_series(path, read_options.block, read_options.part_names, read_options.layout)
    arguments = (
        path,
        time,
        read_options.block,
        read_options.mode,
        read_options.part_names,
        read_options.layout,
    )
    return read_first_and_selected(*arguments) if read_options.initial_fields else [read_mesh(*arguments)]


def _list_shared_objects(case: LoadedCase) -> tuple[object, ...]:
    """Return what the cases with one `mesh_key` have in common."""
    meshes = case.mesh, *case.mesh.parts.values()
    return (
        *(item for mesh in meshes for item in (mesh.points, mesh.cells)),
        *(part.geometry for part in (case, *case.parts.values())),
        case.stored_graph,
    )


def _compute_mesh_key(mesh: Mesh) -> str:
    ghost_flags = (fields.get("vtkGhostType") for fields in (mesh.point_fields, mesh.cell_fields))
    cell_arrays = list_cell_arrays(mesh.cells)
    part_keys = ((name, _compute_mesh_key(part)) for name, part in mesh.parts.items())
    return compute_digest(
        mesh.points,
        *cell_arrays,
        mesh.partitions,
        *ghost_flags,
        *mesh.groups,
        *mesh.groups.values(),
        *part_keys,
    )


def _restore_initial_fields(first_step: Mesh, step: Mesh, read_options: ReadOptions) -> Mesh:
    """Return `step` with the input fields of `first_step`. Their later values would leak the solution."""
    if first_step is step:
        return step
    point_fields = dict(step.point_fields)
    cell_fields = dict(step.cell_fields)
    for initial_fields, fields, row_count in (
        (first_step.point_fields, point_fields, len(step.points)),
        (first_step.cell_fields, cell_fields, len(step.cells)),
    ):
        for name in filter(None, (match_name(name, initial_fields) for name in read_options.initial_fields)):
            initial_values = initial_fields[name]
            later_values = fields.get(name, initial_values)
            has_changed = initial_values.shape != later_values.shape or (
                initial_values.dtype.kind == "f"
                and not np.allclose(initial_values, later_values, 1e-5, 0, equal_nan=True)
            )
            if len(initial_values) != row_count or (has_changed and (first_step.time or 0) > 0):
                raise InputError(
                    f'{step.source}: the input "{name}" changes during the solve, and the file lacks its '
                    "state at time 0 on this mesh; export that step, or take it out of data.inputs"
                )
            fields[name] = initial_values
    return replace(step, point_fields=point_fields, cell_fields=cell_fields)


def _select_stored_steps(steps: list[Mesh], read_options: ReadOptions) -> list[Mesh]:
    time = read_options.time
    if time == "all":
        return steps
    if time == "last" or steps[-1].time is None:
        return [_restore_initial_fields(steps[0], steps[-1], read_options)]
    for step in steps:
        if step.time is not None and np.isclose(step.time, time, rtol=1e-5, atol=0):
            return [_restore_initial_fields(steps[0], step, read_options)]
    raise InputError(
        f"{steps[0].source}: holds no step at time {time:g}; run `gno build-graph` with this recipe"
    )
