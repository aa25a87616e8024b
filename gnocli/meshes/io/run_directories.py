"""A run directory whose files, named by data.files, are the main mesh of a case and its parts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, join_names
from gnocli.meshes.concatenation import find_used_points, take_points
from gnocli.meshes.io.collections import FilePatterns, get_absolute_path, match_run_files
from gnocli.meshes.io.discovery import expand_pattern, get_natural_sort_key
from gnocli.meshes.io.parts import inherit_from_volume, prefix_fields, take_adjacent_cells
from gnocli.meshes.io.patches import build_patch, compute_volume_directions
from gnocli.meshes.io.registry import is_openfoam_case
from gnocli.meshes.mesh import Mesh
from gnocli.runtime.ledger import LEDGER_FILE

_ROUNDING = 1e-5  # of coordinates written with six digits, relative to the largest


def has_run_files(directory: Path, files: FilePatterns) -> bool:
    return any(match_run_files(directory, pattern) for _, pattern in files)


def is_run_directory(path: Path, files: FilePatterns) -> bool:
    """Whether `files` applies to `path`. A model trained with data.files also reads single cases."""
    return bool(files) and path.is_dir() and (has_run_files(path, files) or not is_openfoam_case(path))


def find_run_directories(
    patterns: Sequence[str | Path], files: FilePatterns, test_paths: Collection[Path] = ()
) -> list[Path]:
    """Expand directories and globs to run directories. A directory of runs stands for its subdirectories.

    A directory without any of `files` is listed too, so that reading it reports the missing file, unless
    gno wrote it or it is the parent of `test_paths`.
    """
    test_parents = {get_absolute_path(path.parent) for path in test_paths}
    directories: dict[str, Path] = {}
    for pattern in patterns:
        runs = []
        for match in filter(Path.is_dir, expand_pattern(pattern)):
            children = [] if has_run_files(match, files) else _list_subdirectories(match)
            runs += children if any(has_run_files(child, files) for child in children) else [match]
        for run in sorted(runs, key=get_natural_sort_key):
            key = get_absolute_path(run)
            if has_run_files(run, files) or not ((run / LEDGER_FILE).exists() or key in test_parents):
                directories.setdefault(key, run)
    return list(directories.values())


def read_run_directory(
    directory: Path, files: FilePatterns, read_steps: Callable[[Path], list[Mesh]], is_series: bool
) -> list[Mesh]:
    """Return the steps of the first file of the highest dimension, with the other files as its parts.

    Unless `is_series`, only the last step that `read_steps` returns gets the parts.
    """
    paths = {name: _find_file(directory, name, pattern) for name, pattern in files}
    steps_by_name = {name: read_steps(path) for name, path in paths.items()}
    steps = steps_by_name.pop(max(steps_by_name, key=lambda name: steps_by_name[name][-1].dimension))
    for name, part_steps in steps_by_name.items():
        if not is_series:
            part_steps = part_steps[-1:]
        elif part_steps[-1].time is None:  # such as an STL
            part_steps = part_steps * len(steps)
        first_index = 0 if is_series else len(steps) - 1
        _check_times(steps[first_index:], part_steps)
        for index, part in enumerate(part_steps, first_index):
            steps[index] = _add_part(steps[index], name, part)
    return steps


def _list_subdirectories(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))]


def _find_file(directory: Path, name: str, pattern: str) -> Path:
    paths = match_run_files(directory, pattern)
    if len(paths) == 1:
        return paths[0]
    found = f"{len(paths)} files ({join_names([path.name for path in paths])})" if paths else "no file"
    raise InputError(
        f'{directory}: "{pattern}" of data.files.{name} matches {found}; it must match exactly one in each '
        "run directory"
    )


def _check_times(steps: Sequence[Mesh], part_steps: Sequence[Mesh]) -> None:
    if len(steps) != len(part_steps) or any(
        step.time is not None and part.time is not None and not np.isclose(step.time, part.time, 1e-5, 0)
        for step, part in zip(steps, part_steps, strict=True)
    ):
        raise InputError(
            f"{part_steps[0].source}: its time steps differ from those of {steps[0].source}; export both at "
            "the same times"
        )


def _add_part(volume: Mesh, name: str, part: Mesh) -> Mesh:
    """A part that consists of faces of `volume` also becomes a group and a patch of it."""
    part = replace(part, time=volume.time, solver_status=volume.solver_status, parts={})
    if volume.dimension > 1 and part.dimension == volume.dimension - 1:
        part = take_points(part, find_used_points(part))
        volume, part = _link_surface(volume, name, part)
    return replace(volume, parts=volume.parts | {name: prefix_fields(part, name)})


def _link_surface(volume: Mesh, name: str, surface: Mesh) -> tuple[Mesh, Mesh]:
    """Return both meshes unchanged if `surface` has a tessellation of its own."""
    from scipy.spatial import KDTree

    tolerance = _ROUNDING * float(np.abs(surface.points).max())
    tree = KDTree(surface.points, balanced_tree=False)
    candidates = np.flatnonzero(np.isfinite(tree.query(volume.points, distance_upper_bound=tolerance)[0]))
    candidate_points = volume.points[candidates]
    distances, nearest = KDTree(candidate_points, balanced_tree=False).query(surface.points)
    if (distances > tolerance).any():
        return volume, surface
    snapped = replace(surface, points=candidate_points[nearest])
    # The tolerance may span a boundary layer's first cells, and partitions repeat their shared points.
    point_indices = candidates[KDTree(snapped.points, balanced_tree=False).query(candidate_points)[0] == 0]
    adjacent = take_adjacent_cells(volume, point_indices)
    directions = compute_volume_directions(snapped, [adjacent], volume.dimension)
    is_adjacent = directions.any(axis=1)
    if is_adjacent.mean() < 0.5:  # a coarser surface through some of the volume's points
        return volume, surface
    if surface.volume_directions is not None:  # the side of a baffle
        directions[~is_adjacent] = surface.volume_directions[~is_adjacent]
    part = replace(inherit_from_volume(snapped, adjacent), volume_directions=directions)
    groups = volume.groups | {name: point_indices}
    return replace(volume, groups=groups, patches=volume.patches | {name: build_patch(snapped)}), part
