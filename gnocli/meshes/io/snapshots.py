"""Numbered files that are the time steps of one run. The path `flow_*.vtu` denotes all of them."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, warn_user
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.registry import get_suffix
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.mesh import Mesh

FindRow = Callable[[str, Path], int | None]  # the table row that names a case, given its name and path
_NUMBERED_STEM = re.compile(r"(.*?)(\d+(?:\.\d+)?(?:[eE][-+]\d+)?)")
_CASE_PREFIX = re.compile(r"(case|run|design|sample|sim|job|dp)?[-_. ]*", re.IGNORECASE)
_TIME_FIELD = "TimeValue"
_SAMPLED_FILES = 6
_SAMPLED_RUNS = 4


def is_snapshot_pattern(path: Path) -> bool:
    return path.name.lower().endswith(f"*{get_suffix(path)}") and not path.exists()


def is_plaid_mesh(path: Path) -> bool:
    """A PLAID sample has one such file for each time step."""
    return bool(re.fullmatch(r"mesh_(\d{9}|\*)\.cgns", path.name)) and path.absolute().parent.name == "meshes"


def list_snapshots(pattern: Path) -> list[Path]:
    """Return the files that `pattern` denotes, sorted by number."""
    paths = (path for path in pattern.parent.iterdir() if get_snapshot_pattern(path) == pattern)
    return sorted(paths, key=_parse_number)


def get_recorded_time(mesh: Mesh) -> float | None:
    """Return `mesh.time`, or else the time in its field data."""
    values = mesh.field_data.get(_TIME_FIELD, np.zeros(0))
    if mesh.time is None and values.size == 1 and values.dtype.kind in "iuf":
        return float(values.item())
    return mesh.time


def open_snapshots(pattern: Path, layout: ArrayLayout) -> OpenedFile:
    """A step's time is its file's TimeValue or, without one, the number in its name."""
    from gnocli.meshes.io.read import open_file

    paths = list_snapshots(pattern)
    times = [_parse_number(path) for path in paths]
    if paths and _has_time_field(paths[-1]):
        times = [_summarise_snapshot(path)[0] or 0.0 for path in paths]

    def load_step(step: int) -> list[Block]:
        opened_file = open_file(paths[step], layout)
        return opened_file.load_blocks(max(len(opened_file.times) - 1, 0))

    return OpenedFile(times, load_step)


def group_snapshots(paths: Sequence[Path], find_row: FindRow | None) -> dict[Path, Path]:
    """Return, for each file that is a snapshot, the path that denotes its run.

    Files are snapshots if they have the same mesh, and either the table gives them one row, or it does not
    distinguish them and their times increase with their numbers.
    """
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        if pattern := get_snapshot_pattern(path):
            groups.setdefault(pattern, []).append(path)
    runs = {pattern: sorted(files, key=_parse_number) for pattern, files in groups.items() if len(files) > 1}
    runs = {pattern: files for pattern, files in runs.items() if not _has_distinct_rows(files, find_row)}
    has_rows = bool(find_row and runs) and all(_has_row(pattern, find_row) for pattern in runs)
    if not has_rows:
        runs = {pattern: files for pattern, files in runs.items() if _has_time_field(files[-1])}
        if len(runs) == 1 and _CASE_PREFIX.fullmatch(next(iter(runs)).name.partition("*")[0]):
            return {}  # steady cases may converge later the higher their number
    if not runs or not all(_is_series(files, not has_rows) for files in list(runs.values())[:_SAMPLED_RUNS]):
        return {}
    # A glob that selects some of a run's snapshots must not bring in a later one.
    replacements: dict[Path, Path] = {}
    for pattern, files in runs.items():
        replacements |= dict.fromkeys(
            files, pattern if list_snapshots(pattern)[-1] == files[-1] else files[-1]
        )
    warn_user(
        f"{len(replacements):,} numbered files are read as the time steps of {len(runs):,} "
        f"run{'s' * (len(runs) > 1)}, such as {next(iter(runs))}; to make each a case, give each a table row"
    )
    return replacements


def get_run_name(pattern: Path) -> str:
    return pattern.name.partition("*")[0].rstrip("-_. ") or pattern.absolute().parent.name


def _split_name(path: Path) -> tuple[str, str, str] | None:
    """Return the prefix, the number and the suffix of a numbered file name."""
    stem_length = len(path.name) - len(get_suffix(path))
    parts = _NUMBERED_STEM.fullmatch(path.name[:stem_length])
    return (parts[1], parts[2], path.name[stem_length:]) if parts and get_suffix(path) else None


def get_snapshot_pattern(path: Path) -> Path | None:
    parts = _split_name(path)
    return path.with_name(f"{parts[0]}*{parts[2]}") if parts and path.is_file() else None


def _parse_number(path: Path) -> float:
    parts = _split_name(path)
    assert parts
    return float(parts[1])


def _has_distinct_rows(files: Sequence[Path], find_row: FindRow | None) -> bool:
    if find_row is None:
        return False
    rows = {find_row(path.name.removesuffix(get_suffix(path)), path) for path in (files[0], files[-1])}
    return len(rows) > 1


def _has_row(pattern: Path, find_row: FindRow | None) -> bool:
    return find_row is not None and find_row(get_run_name(pattern), pattern) is not None


def _has_time_field(path: Path) -> bool:
    return is_plaid_mesh(path) or _TIME_FIELD.encode() in read_head(path)


def _is_series(files: Sequence[Path], needs_times: bool) -> bool:
    from gnocli.meshes.io.workers import map_files

    if is_plaid_mesh(files[0]):
        return True
    indices = np.unique(np.linspace(0, len(files) - 1, _SAMPLED_FILES if needs_times else 2).astype(int))
    results = map_files(_summarise_snapshot, [files[index] for index in indices])
    summaries = [result for result in results if not isinstance(result, InputError)]
    return len(summaries) > 1 and all(
        np.abs(bounds - later_bounds).max() <= 0.1 * np.ptp(bounds, axis=0).max()
        and (not needs_times or (time is not None and later_time is not None and time < later_time))
        for (time, bounds), (later_time, later_bounds) in pairwise(summaries)
    )


def _summarise_snapshot(path: Path) -> tuple[float | None, np.ndarray]:
    """Return the time and the bounding box [2, 3]."""
    from gnocli.meshes.io.read import read_mesh

    mesh = read_mesh(path)
    return get_recorded_time(mesh), np.array([mesh.points.min(0), mesh.points.max(0)])
