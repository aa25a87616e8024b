"""Which of a recipe's cases are used: data.exclude, screening, data.keep, duplicates and table rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from gnocli.data.fingerprints import find_first_matches
from gnocli.data.loading import ReadOptions
from gnocli.data.screening import CaseStatistics, Finding, screen_cases
from gnocli.data.table import ParameterTable, read_table
from gnocli.errors import InputError, join_names, suggest_name, warn_user
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.run_directories import find_run_directories, has_run_files
from gnocli.meshes.io.snapshots import get_snapshot_pattern

_NAMED_CASES = 20
_CONFLICT_TOLERANCES = 300  # outputs this many tolerances apart differ by several percent


def find_cases_and_table(
    patterns: Sequence[str], table_path: Path | None, options: ReadOptions, for_prediction: bool = False
) -> tuple[list[Path], ParameterTable | None]:
    """With a model's `options.files`, a pattern whose directories hold such files gives run directories."""
    files = options.files
    table = read_table(table_path) if table_path else None
    run_patterns = {
        pattern: None
        for pattern in patterns
        if files and any(has_run_files(run, files) for run in find_run_directories([pattern], files))
    }
    paths = find_run_directories(list(run_patterns), files)
    other_patterns = [pattern for pattern in patterns if pattern not in run_patterns]
    if other_patterns or not paths:
        paths += find_cases(
            other_patterns, table.find_row if table else None, (), for_prediction, options.layout
        )
    return paths, table


def match_cases(key: str, patterns: Sequence[str], names: Sequence[str], paths: Sequence[Path]) -> set[int]:
    """Return the indices of the cases whose name, file or directory one of the patterns gives."""
    indices: set[int] = set()
    for pattern in patterns:
        text = pattern.replace("\\", "/").removeprefix("./").rstrip("/").casefold()
        matched = {
            index
            for index, (name, path) in enumerate(zip(names, paths, strict=True))
            if any(text == form or fnmatchcase(form, text) for form in _list_spellings(name, path, text))
        }
        if not matched:
            raise InputError(
                f'{key}: no case is called "{pattern}"; {suggest_name(pattern, names[:_NAMED_CASES])}'
            )
        indices |= matched
    return indices


def check_rows_distinct(table: ParameterTable, names: Sequence[str], paths: Sequence[Path]) -> None:
    owners: dict[int, Path] = {}
    for name, path in zip(names, paths, strict=True):
        row = table.find_row(name, path)
        if row is not None and (owner := owners.setdefault(row, path)).resolve() != path.resolve():
            raise InputError(
                f'{table.path}: the row "{table.row_names[row]}" names both {owner} and {path}; give each '
                f"case "
                f"a row with its directory and file, such as {path.absolute().parent.name}/{path.name}"
            )


def warn_unused_rows(table: ParameterTable, names: Sequence[str], paths: Sequence[Path]) -> None:
    rows = (table.find_row(name, path) for name, path in zip(names, paths, strict=True))
    used = {table.row_names[row] for row in rows if row is not None}
    if unused := [name for name in dict.fromkeys(table.row_names) if name and name not in used]:
        warn_user(f"{table.path}: no case was found for {len(unused):,} of its rows: {join_names(unused)}")


def screen_splits(
    statistics: Mapping[int, CaseStatistics], training_count: int, outputs: Sequence[str]
) -> dict[int, Finding]:
    """Indices from `training_count` on are test cases, which must not decide on a training case."""

    def screen_subset(indices: Sequence[int]) -> dict[int, Finding]:
        findings = screen_cases([statistics[index] for index in indices], outputs)
        return {indices[position]: finding for position, finding in findings.items()}

    findings = screen_subset([index for index in statistics if index < training_count])
    if max(statistics, default=0) >= training_count:
        joint = screen_subset([index for index in statistics if index not in findings])
        findings |= {index: finding for index, finding in joint.items() if index >= training_count}
    return findings


def warn_findings(findings: Mapping[int, Finding], sources: Sequence[object], advice: str = "") -> None:
    messages = [
        f"{sources[index]} {finding.reason}" + f". It is left out{advice}" * finding.is_excluded
        for index, finding in sorted(findings.items(), key=lambda item: (not item[1].is_excluded, item[0]))
    ]
    for message in messages[:_NAMED_CASES]:
        warn_user(message)
    if len(messages) > _NAMED_CASES:
        warn_user(f"{len(messages) - _NAMED_CASES:,} more cases are flagged; `gno inspect` names them")


def find_repeated_cases(
    paths: Mapping[int, Path],
    inputs: Mapping[int, np.ndarray],
    outputs: Mapping[int, np.ndarray],
    training_count: int,
    forced: Collection[int],
) -> set[int]:
    """Return the duplicates and early snapshots. `inputs` and `outputs` are fingerprints by case index."""
    indices = list(paths)
    repeated = set()
    firsts = find_first_matches([np.hstack([inputs[index], outputs[index]]) for index in indices])
    for index, first in zip(indices, (indices[position] for position in firsts), strict=True):
        if first < training_count <= index:
            cause = f"{paths[index]}: this test case is also the training case {paths[first]}"
            if np.array_equal(outputs[index], outputs[first]):
                raise InputError(f"{cause}, so its error would be no test; take it out of one of the two")
            # Two random designs of a family with one parameter may be this close by chance.
            warn_user(f"{cause}, to rounding. It is left out")
            repeated.add(index)
        if first != index < training_count and index not in forced:
            warn_user(f"{paths[index]} is a duplicate of {paths[first]}, and is left out")
            repeated.add(index)
    groups = defaultdict(list)
    indices = [index for index in indices if index not in repeated]
    for index, first in zip(indices, find_first_matches([inputs[index] for index in indices]), strict=True):
        groups[first].append(index)
    conflicts = [group for group in groups.values() if _differ_widely([outputs[index] for index in group])]
    snapshots = _find_early_snapshots(conflicts, paths) - set(forced)
    if snapshots:
        warn_user(
            f"{len(snapshots):,} files, such as {paths[min(snapshots)]}, have the mesh and inputs of a later "
            f"file beside them, so they are early snapshots of its run, and are left out; data.keep "
            f"overrules that"
        )
    elif conflicts:
        warn_user(
            f"{paths[conflicts[0][0]]} and {paths[conflicts[0][-1]]} have the same mesh and inputs but "
            f"different results, so the model can learn only their mean; add what tells them apart to "
            f"data.inputs"
        )
    return repeated | snapshots


def _list_spellings(name: str, path: Path, pattern: str) -> list[str]:
    """Return the name, and the ends of the path and of its directory that have as many parts as `pattern`."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names)
    part_count = pattern.count("/") + 1
    forms = [path, path.with_name(path.stem)] + [path.parent] * ("*" not in pattern)
    endings = ["/".join(form.as_posix().split("/")[-part_count:]) for form in forms]
    return [text.casefold() for text in (name, *endings)]


def _differ_widely(fingerprints: Sequence[np.ndarray]) -> bool:
    stacked = np.array(fingerprints)
    return bool((np.ptp(stacked[:, 0], axis=0) > _CONFLICT_TOLERANCES * stacked[:, 1].max(0)).any())


def _find_early_snapshots(conflicts: Sequence[Sequence[int]], paths: Mapping[int, Path]) -> set[int]:
    """A run is all the files of one numbered name in one directory, where several directories have such."""
    file_counts = Counter(get_snapshot_pattern(path) for path in paths.values())
    runs = []
    for group in conflicts:
        pattern, *others = {get_snapshot_pattern(paths[index]) for index in group}
        if pattern and not others and file_counts[pattern] == len(group):
            runs.append(group)
    return {index for run in runs for index in run[:-1]} if len(runs) > 1 else set()
