"""A scan of a directory of results: its cases, their fields and groups, and their parameter table."""

import os
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from gnocli.data.case_parameters import add_case_parameters
from gnocli.data.table import ParameterTable, read_table
from gnocli.errors import GnoWarning, InputError, ReaderFailureError, UnsolvedCaseError, warn_user
from gnocli.meshes.io.array_files import DEFAULT_LAYOUT
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.collections import FilePatterns, get_absolute_path
from gnocli.meshes.io.discovery import TRAIN_NAMES, expand_pattern, find_cases, get_stored_path
from gnocli.meshes.io.patch_fields import collect_patch_fields
from gnocli.meshes.io.read import read_contents, read_mesh
from gnocli.meshes.io.run_directories import read_run_directory
from gnocli.meshes.io.workers import map_files
from gnocli.scaffold.boundary_summary import BoundarySummary
from gnocli.scaffold.published import read_declared_roles, split_cases
from gnocli.scaffold.run_files import list_complete_runs, propose_file_patterns, remove_auxiliary_files
from gnocli.scaffold.table_selection import find_tables, is_force_table

MAX_SAMPLED_CASES = 16
MAX_LEVELS = 8  # a field with at most this many distinct values is piecewise constant

_DATA_DIRECTORY_NAMES = ("data", "dataset")
_TEST_DIRECTORY_NAMES = ("test", "testing", "holdout")


@dataclass(frozen=True)
class FieldSummary:
    description: str
    levels: frozenset[float] | None  # its distinct values, if at most `MAX_LEVELS`
    is_integer: bool
    checksum: int
    mean: tuple[float, ...] = ()  # of each component
    patch: str = ""


@dataclass(frozen=True)
class SampledCase:
    """The part of one case that `gno init` needs."""

    fields: dict[str, FieldSummary]
    groups: list[str]
    mesh_checksum: int
    is_solved: bool
    path: Path = Path()
    cell_count: int = 0
    patch_fields: dict[str, FieldSummary] = field(default_factory=dict)  # as PATCH/FIELD
    boundary: BoundarySummary | None = None


@dataclass(frozen=True, eq=False)
class DirectoryScan:
    train_directory: Path  # of the training cases
    train_paths: list[Path]
    test_directory: Path | None
    test_paths: list[Path]
    table: ParameterTable | None  # also with the parameters that the cases carry
    table_errors: list[str]  # why each candidate table was rejected, if all were
    samples: list[SampledCase]

    files: FilePatterns = ()  # data.files, with which the paths are run directories
    table_paths: Sequence[Path] = ()  # data.table
    declared_roles: dict[str, bool] = field(default_factory=dict)  # whether a column is an input, if known
    patterns: Sequence[Path] = ()  # the arguments, if they select files

    @cached_property
    def fields(self) -> dict[str, FieldSummary]:
        """The fields that every sampled case has."""
        return _intersect_fields([sample.fields for sample in self.samples])

    @cached_property
    def patch_fields(self) -> dict[str, FieldSummary]:
        return _intersect_fields([sample.patch_fields for sample in self.samples])


def _intersect_fields(samples: Sequence[dict[str, FieldSummary]]) -> dict[str, FieldSummary]:
    return {name: summary for name, summary in samples[0].items() if all(name in each for each in samples)}


def scan_cases(arguments: Sequence[Path]) -> DirectoryScan:
    """Find the cases, the test cases and the table in a directory or globs, and read some of the cases."""
    if len(arguments) == 1 and not (
        get_stored_path(arguments[0]).exists() or re.search(r"[*?[]", str(arguments[0]))
    ):
        raise InputError(
            f"{arguments[0]}: is not a directory; give the directory that holds the simulation results"
        )
    patterns = [Path(get_absolute_path(argument)) for argument in arguments]
    test_directory = None
    if len(patterns) == 1 and patterns[0].is_dir():
        directory, test_directory = _find_split_directories(patterns.pop())
    else:
        matches = (match for pattern in patterns for match in expand_pattern(pattern))
        directory = Path(os.path.commonpath([match.parent for match in matches]))

    with warnings.catch_warnings(action="ignore", category=GnoWarning):  # the table determines the cases
        found_paths = _find_runs(patterns, directory)
        files = propose_file_patterns(found_paths)
        runs = list_complete_runs(found_paths, files) if files else []
        files = files if runs else ()
        tables, table_errors = find_tables(directory, runs or found_paths)
        if test_directory:
            found_paths = _find_runs((), test_directory)
            test_runs = list_complete_runs(found_paths, files) if files else found_paths
            with suppress(InputError):  # the training table may name the test cases too
                tables += (
                    find_tables(test_directory, test_runs, is_test=True)[0] if tables and test_runs else []
                )
    table_paths = list(dict.fromkeys(table.path for table in tables))
    table = read_table(table_paths) if table_paths else None
    test_paths = _find_runs((), test_directory, table) if test_directory else []
    if files:
        test_paths = list_complete_runs(test_paths, files)
    case_paths = runs or [path for path in _find_runs(patterns, directory, table) if path not in table_paths]
    if not test_directory:
        case_paths, test_paths = split_cases(directory, case_paths)
    table = add_case_parameters(table, case_paths + test_paths, DEFAULT_LAYOUT, None)
    forces = (name for each in tables if is_force_table(each) for name in each.columns)
    sample_indices = np.unique(np.linspace(0, len(case_paths) - 1, MAX_SAMPLED_CASES).round().astype(int))
    summarise = partial(summarise_case, files=files, has_table=table is not None)
    samples = _select_solved(list(map_files(summarise, [case_paths[index] for index in sample_indices])))
    scan = DirectoryScan(
        directory,
        case_paths,
        (test_directory or directory) if test_paths else None,
        test_paths,
        table,
        table_errors,
        samples,
        files,
        table_paths,
        read_declared_roles(case_paths[0]) | dict.fromkeys(forces, False),
        patterns,
    )
    if not scan.fields:
        raise InputError(
            f"{directory}: its cases have no field in common, so there is nothing to learn; "
            "give solved cases (gno inspect shows what each holds)"
        )
    return scan


def drop_unsolved_test_cases(scan: DirectoryScan, outputs: Sequence[str]) -> DirectoryScan:
    """Remove the test cases if the first and the last lack an output, as a benchmark's withheld ones do."""
    if not scan.test_paths:
        return scan
    summarise = partial(summarise_case, files=scan.files, has_table=False)
    for sample in map_files(summarise, list(dict.fromkeys([scan.test_paths[0], scan.test_paths[-1]]))):
        if isinstance(sample, InputError) or all(name in sample.fields or "/" in name for name in outputs):
            return scan
    warn_user(f"{scan.test_paths[0]}: this test case lacks an output, so the recipe has no data.test")
    return replace(scan, test_directory=None, test_paths=[])


def _find_runs(patterns: Sequence[Path], directory: Path, table: ParameterTable | None = None) -> list[Path]:
    return remove_auxiliary_files(
        directory, find_cases(patterns or [directory], table.find_row if table else None)
    )


def _find_split_directories(directory: Path) -> tuple[Path, Path | None]:
    """Return the directory of the training cases, and that of the test cases if it lies beside it."""
    if directory.name.casefold() not in TRAIN_NAMES:
        parents = filter(None, (directory, _find_subdirectory(directory, _DATA_DIRECTORY_NAMES)))
        train_directory = next(
            filter(None, (_find_subdirectory(each, TRAIN_NAMES) for each in parents)), None
        )
        if train_directory is None:
            return directory, None
        directory = train_directory
    return directory, _find_subdirectory(directory.parent, _TEST_DIRECTORY_NAMES)


def _select_solved(results: Sequence[SampledCase | InputError]) -> list[SampledCase]:
    """Exclude the samples that are unsolved, or lack a field that over 70% have. Training reports them."""
    for result in results:
        if isinstance(result, InputError) and not isinstance(result, UnsolvedCaseError):
            raise result
        if isinstance(result, ReaderFailureError):
            warn_user(str(result))
    samples = [result for result in results if isinstance(result, SampledCase)]
    if not samples:
        raise InputError(results[0])
    samples = [sample for sample in samples if sample.is_solved] or samples
    counts = Counter(name for sample in samples for name in sample.fields)
    common_names = {name for name, count in counts.items() if count > 0.7 * len(samples)}
    return [sample for sample in samples if common_names <= sample.fields.keys()] or samples


def summarise_case(path: Path, files: FilePatterns, has_table: bool) -> SampledCase:
    """Without a table or groups, nothing is proposed from the boundary, so it is not measured."""
    if files:
        (mesh,) = read_run_directory(path, files, lambda file: [read_mesh(file)], is_series=False)
        blocks: list[Block] = []
    else:
        mesh, blocks, _ = read_contents(path)
    fields = {
        name: _summarise_field(values, location)
        for location, arrays in (("points", mesh.point_fields), ("cells", mesh.cell_fields))
        for name, values in arrays.items()
        if values.dtype.kind in "biuf" and values.size and not name.startswith("vtk")
    }
    patch_fields = {
        f"{patch}/{name}": _summarise_field(values, location, patch)
        for (patch, location, name), values in collect_patch_fields(mesh, blocks).items()
    }
    groups = [name for name, rows in mesh.groups.items() if 0 < len(rows) < len(mesh.points)]
    boundary = None
    if has_table or groups or files:
        from gnocli.scaffold.boundary_measurement import summarise_boundary  # Numba is slow to import

        boundary = summarise_boundary(mesh)
    return SampledCase(
        fields,
        groups,
        zlib.crc32(mesh.points.tobytes()),
        bool(fields) and mesh.solver_status not in ("unsolved", "stopped"),
        path,
        len(mesh.cells),
        patch_fields,
        boundary,
    )


def _summarise_field(values: np.ndarray, location: str, patch: str = "") -> FieldSummary:
    rows = values.reshape(len(values), -1)
    levels = np.unique(rows[:: len(rows) // 1000 + 1])  # most fields have too many levels in any sample
    if len(levels) <= MAX_LEVELS:
        levels = np.unique(rows)
    component_text = f"{rows.shape[1]} components, " if rows.shape[1] > 1 else ""
    with np.errstate(all="ignore"):  # a diverged run
        mean = tuple(float(column.mean(dtype=float)) for column in rows.T)
    return FieldSummary(
        f"on {location}, {component_text}{np.fmin.reduce(rows, None):.4g} to {rows.max():.4g}",
        frozenset(levels.tolist()) if len(levels) <= min(MAX_LEVELS, len(rows) / 4) else None,
        values.dtype.kind in "iu" and rows.shape[1] == 1,
        zlib.crc32(values.tobytes()),
        mean,
        patch,
    )


def _find_subdirectory(directory: Path, names: Collection[str]) -> Path | None:
    return next(
        (path for path in sorted(directory.iterdir()) if path.name.casefold() in names and path.is_dir()),
        None,
    )
