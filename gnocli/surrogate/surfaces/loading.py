"""A file as a CAD surface or as a solver's mesh. This runs in worker processes, so it imports no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gnocli.data.loading import (
    GeometryCache,
    LoadedCase,
    ReadOptions,
    build_loaded_case,
    load_case,
    read_case_steps,
)
from gnocli.errors import InputError, match_name
from gnocli.meshes.geometry.coincident_points import GRAPHICS_SUFFIXES
from gnocli.meshes.io.read import read_mesh, read_series
from gnocli.meshes.io.registry import GRAPH_SUFFIX, get_suffix
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.mesh import Mesh
from gnocli.meshes.surfaces.cad import CadSurface, is_surface_mesh, read_surface
from gnocli.meshes.surfaces.surface import SurfaceFrame

CAD_SUFFIXES = (*GRAPHICS_SUFFIXES, ".vtp")
Source = LoadedCase | CadSurface


def load_sources(
    paths: Sequence[Path], options: ReadOptions, frame: SurfaceFrame | None, cache: GeometryCache
) -> Iterator[Source | InputError]:
    """Yield each file's contents or its error. Without a `frame`, every file is a solver's mesh."""
    if frame is None:
        yield from map_files(partial(load_case, read_options=options, geometry_cache=cache), paths)
        return
    load = partial(_load_source, options=options, frame=frame, cache=cache)
    yield from map_files(load, paths)


def build_source(
    steps: Sequence[Mesh], options: ReadOptions, frame: SurfaceFrame | None, cache: GeometryCache
) -> Source:
    if frame and is_surface_mesh(steps[0], frame):
        return _build_surface(steps[0], options, frame)
    return build_loaded_case(steps, options, cache)


def build_surface_error(source: object) -> InputError:
    """Return the error for a surface that is given for an evaluation."""
    return InputError(
        f"{source}: is only a surface, which holds no solution in the volume; errors are measured on solved "
        "cases, so give the solver's files, not a CAD file or the prediction on a wall"
    )


def get_source_name(source: Source) -> str:
    return source.mesh.source if isinstance(source, LoadedCase) else source.source


def read_bare_mesh(path: Path) -> Mesh:
    return remove_fields(read_mesh(path))


def remove_fields(mesh: Mesh) -> Mesh:
    """Return only the points and cells."""
    if not np.isfinite(mesh.points).all():
        raise InputError(f"{mesh.source}: has coordinates that are not finite; remove those points")
    return Mesh(mesh.source, mesh.points, mesh.cells)


def _load_source(path: Path, options: ReadOptions, frame: SurfaceFrame, cache: GeometryCache) -> Source:
    suffix = get_suffix(path)
    if path.is_dir() or suffix == GRAPH_SUFFIX:
        return load_case(path, options, cache)
    if suffix in (".inp", ".frd"):
        return build_source(read_case_steps(path, options), options, frame, cache)
    # A CAD file need not have the block and the parts of the training cases.
    is_cad_format = suffix in CAD_SUFFIXES and bool(options.block or options.parts)
    if is_cad_format and is_surface_mesh(mesh := read_mesh(path), frame):
        return _build_surface(mesh, options, frame)
    if options.time == "all":
        steps = read_series(path, options.block, options.part_names, options.layout)
    else:
        steps = [
            read_mesh(path, options.time, options.block, options.mode, options.part_names, options.layout)
        ]
    return build_source(steps, options, frame, cache)


def _build_surface(mesh: Mesh, options: ReadOptions, frame: SurfaceFrame) -> CadSurface:
    if frame.side == "shell" and not frame.geometry_groups and match_name(options.block or "", mesh.groups):
        frame = replace(frame, geometry_groups=(str(options.block),))
    return read_surface(mesh, frame, options.axis, options.periods)
