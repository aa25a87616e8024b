"""Discovery and naming of the cases that files, directories and globs contain."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from gnocli.errors import InputError, join_names, warn_user
from gnocli.meshes.io.array_files import (
    DEFAULT_LAYOUT,
    ArrayLayout,
    is_array_file,
    list_array_cases,
    split_selector,
)
from gnocli.meshes.io.collections import find_member_files, find_redundant_collections, get_absolute_path
from gnocli.meshes.io.registry import (
    ADVICE,
    GRAPH_SUFFIX,
    get_format,
    get_suffix,
    import_function,
    is_openfoam_case,
)
from gnocli.meshes.io.snapshots import FindRow, get_run_name, group_snapshots, is_snapshot_pattern
from gnocli.meshes.io.sweeps import list_sweep_cases, split_sweep_case
from gnocli.runtime.ledger import OutputDirectory, read_name_list

_MAX_DEPTHS = 4, 8  # of the directories searched below an argument; the second if the first finds no case
_MTIME_TOLERANCE = 2  # seconds: the resolution of FAT, and the delay between files that are copied together
TRAIN_NAMES = {"train", "training"}
HELD_OUT_NAMES = {"test", "testing", "holdout", "validation"}
_Role = Literal["result", "mesh", "generic"]


def find_cases(
    patterns: Sequence[str | Path],
    find_row: FindRow | None = None,
    test_paths: Collection[Path] = (),
    for_prediction: bool = False,
    layout: ArrayLayout = DEFAULT_LAYOUT,
    splits_sweeps: bool = True,
) -> list[Path]:
    """Expand files, directories and globs, in argument order and each in natural order.

    The snapshots of a run become one pattern, unless `patterns` lists them individually. `find_row` looks
    up a case in the table. Any of `test_paths` in a subdirectory is skipped without a warning. An array
    file stands for the cases that it holds under `layout`, and with `splits_sweeps` so does a COMSOL sweep
    that has no row itself.

    With `for_prediction`, a mesh replaces an older result with the same stem, unless `patterns` lists that
    result individually, and gno's predictions are cases only where a pattern matches no others.
    """
    case_paths: list[Path] = []
    search = _CaseSearch({get_absolute_path(path) for path in test_paths}, layout)
    explicit_files = set()
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if get_stored_path(path).is_file():
            case_paths += (is_array_file(path) and list_array_cases([path], layout)[path]) or [path]
            explicit_files.add(path)
            continue
        matches = expand_pattern(pattern)
        cases = search.search_matches(matches, for_prediction)
        if not cases:
            raise InputError(f"{pattern}: holds no mesh that gno reads; {_get_export_advice(matches)}")
        case_paths += sorted(cases, key=get_natural_sort_key)
    if not case_paths:
        raise InputError("no cases were given; name mesh files, a directory or a quoted glob")
    member_paths = find_member_files(case_paths)
    unique_paths: dict[str, Path] = {}
    for path in [path for path in case_paths if get_absolute_path(path) not in member_paths] or case_paths:
        unique_paths.setdefault(get_absolute_path(path), path)
    for path in find_redundant_collections(unique_paths.values()) - explicit_files:
        del unique_paths[get_absolute_path(path)]
    search.warn_skipped(member_paths | set(unique_paths))
    runs = group_snapshots([path for path in unique_paths.values() if path not in explicit_files], find_row)
    case_paths = [runs.get(path, path) for path in unique_paths.values()]
    if for_prediction:
        case_paths = _replace_outdated_results(case_paths, search.meshes_by_result)
    if splits_sweeps:
        case_paths = [case for path in case_paths for case in _split_sweep(path, find_row)]
    return list(dict.fromkeys(case_paths))


def get_stored_path(path: Path) -> Path:
    """Return the file that holds the case NAME@CASE.SUFFIX, or else `path`."""
    return (split_sweep_case(path) or split_selector(path))[0]


def expand_pattern(pattern: str | Path) -> list[Path]:
    """Return the path `pattern`, or its matches as a glob. Raise an InputError if there are none."""
    path = Path(pattern).expanduser()
    if not (matches := [path] if get_stored_path(path).exists() else _expand_glob(path)):
        raise InputError(f"{pattern}: no such file or directory; check the path")
    return matches


def get_case_names(paths: Sequence[str | Path]) -> list[str]:
    """Name each case by its stem or, if stems are not unique, by the directories that differ."""
    absolute_paths = [Path(get_absolute_path(path)) for path in paths]
    stems = [_get_stem(path) for path in absolute_paths]
    if _are_distinct(stems):
        return stems
    # Drop the leading and trailing directories that all paths have in common.
    directories = [path.parent.parts for path in absolute_paths]
    common_length = len(os.path.commonprefix(directories))
    directories = [directory[common_length:][::-1] for directory in directories]
    common_length = len(os.path.commonprefix(directories))
    directories = [directory[common_length:][::-1] for directory in directories]
    for names in (
        [directory[-1] if directory else stem for directory, stem in zip(directories, stems, strict=True)],
        ["_".join(directory) or stem for directory, stem in zip(directories, stems, strict=True)],
        ["_".join((*directory, stem)) for directory, stem in zip(directories, stems, strict=True)],
        [
            "_".join((*directory, path.name))
            for directory, path in zip(directories, absolute_paths, strict=True)
        ],
    ):
        if _are_distinct(names):
            return names
    duplicate_name = Counter(name.casefold() for name in names).most_common(1)[0][0]
    conflicts = [
        str(path) for path, name in zip(paths, names, strict=True) if name.casefold() == duplicate_name
    ]
    raise InputError(
        f"{conflicts[0]} and {conflicts[1]} would have the same name; rename one, or give it only once"
    )


def _replace_outdated_results(
    paths: Sequence[Path], meshes_by_result: Mapping[Path, list[Path]]
) -> list[Path]:
    """Replace each result by its newest mesh, if that was modified after it."""
    replacements = {}
    for path in filter(meshes_by_result.get, paths):
        mesh = max(meshes_by_result[path], key=os.path.getmtime)
        if mesh.stat().st_mtime > path.stat().st_mtime + _MTIME_TOLERANCE:
            replacements[path] = mesh
    if replacements:
        pairs = [f"{mesh} instead of {result.name}" for result, mesh in replacements.items()]
        warn_user(
            f"using {join_names(pairs)}, because the mesh is newer than the result; "
            "name a result file itself to predict on its mesh"
        )
    return [replacements.get(path, path) for path in paths]


def _split_sweep(path: Path, find_row: FindRow | None) -> list[Path]:
    cases = list_sweep_cases(path)
    return [path] if len(cases) > 1 and find_row and find_row(_get_stem(path), path) is not None else cases


def _are_distinct(names: Sequence[str]) -> bool:
    """Names become file names, and some file systems ignore letter case."""
    return len({name.casefold() for name in names}) == len(names)


def _is_named_by_directory(path: Path) -> bool:
    """LS-DYNA gives every result one name, which has no stem, and so does Ansys by default."""
    return len(path.name) < len(get_suffix(path)) or path.name.casefold() in (
        "file.rst",
        "file.rth",
        "file.rmg",
    )


def _get_stem(path: Path) -> str:
    if is_snapshot_pattern(path):
        return get_run_name(path)
    suffix = get_suffix(path)
    if _get_role(path) is None or path.is_dir():
        return path.name
    if _is_named_by_directory(path):
        return Path(get_absolute_path(path)).parent.name
    stem = path.with_name(path.name[: -len(suffix)])
    return _get_stem(stem) if suffix == ".series" else stem.name


def get_natural_sort_key(path: Path) -> list[list[str | int]]:
    return [
        [
            int(token) if index % 2 else token
            for index, token in enumerate(re.split(r"(\d+)", part.casefold()))
        ]
        for part in (*path.parts, "")
    ]


def _expand_glob(pattern: Path) -> list[Path]:
    """Existing directories are matched literally, even with brackets in their names."""
    root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names)


class _CaseSearch:
    """Walks directories, and records the cases that it skips."""

    def __init__(self, test_paths: set[str], layout: ArrayLayout) -> None:
        self._layout = layout
        self._max_depth = _MAX_DEPTHS[0]
        self._test_paths = test_paths
        self._skipped: dict[str, list[Path]] = {}  # by reason
        self._prediction_paths: set[Path] = set()
        self.meshes_by_result: dict[Path, list[Path]] = {}  # those with the result's directory and stem

    def search_matches(self, matches: Sequence[Path], for_prediction: bool) -> list[Path]:
        """Return the cases of one argument, whose `matches` are files and directories."""
        earlier_skipped = self._skipped
        for max_depth in _MAX_DEPTHS:
            self._max_depth = max_depth
            self._skipped = {reason: list(paths) for reason, paths in earlier_skipped.items()}
            cases = self.select_cases(matches, skips_predictions=True) if for_prediction else []
            if cases := cases or self.select_cases(matches):
                break
        return cases

    def select_cases(
        self, entries: Sequence[Path], depth: int = 0, skips_predictions: bool = False
    ) -> list[Path]:
        """Return the cases among the matches of a glob or, if `depth` > 0, the entries of one directory."""
        if skips_predictions:
            entries = self._remove_predictions(entries)
        directories = [entry for entry in entries if entry.is_dir()]
        files_by_role: dict[_Role | None, list[Path]] = {}
        for file in (entry for entry in entries if entry.is_file()):
            files_by_role.setdefault(_get_role(file), []).append(file)
        results = files_by_role.get("result", [])
        result_stems = {(result.parent, _get_stem(result)) for result in results}
        meshes_by_stem: dict[tuple[Path, str], list[Path]] = {}
        for mesh in files_by_role.get("mesh", []):
            meshes_by_stem.setdefault((mesh.parent, _get_stem(mesh)), []).append(mesh)
        for result in results if meshes_by_stem else ():
            self.meshes_by_result[result] = meshes_by_stem.get((result.parent, _get_stem(result)), [])
        meshes = [mesh for key, group in meshes_by_stem.items() if key not in result_stems for mesh in group]
        is_one_run = len(result_stems) == 1 and (depth > 1 or _is_named_by_directory(results[0]))
        if is_one_run or (depth > 1 and results and len(meshes) == len(files_by_role.get("mesh", []))):
            meshes = []  # no mesh here is named like a result, so they are the run's inputs
        direct_cases = results + meshes
        nested_cases = [
            case
            for directory in directories
            for case in self._search_directory(directory, depth + 1, skips_predictions)
        ]
        if depth and (results or len(meshes) > 1):
            return direct_cases + self._select_nested_cases(direct_cases, nested_cases, is_one_run)
        # A single mesh is the input of the runs in the subdirectories.
        if depth and any(_get_role(case) == "result" or case.is_dir() for case in nested_cases):
            return nested_cases
        return direct_cases + nested_cases or self._probe_files(files_by_role.get("generic", []))

    def warn_skipped(self, used_paths: set[str]) -> None:
        for reason, paths in self._skipped.items():
            directories = list(
                dict.fromkeys(str(path.parent) for path in paths if not _is_used(path, used_paths))
            )
            if directories:
                warn_user(
                    f"{join_names(directories)}: left out, because {reason}; "
                    "name a directory itself to use its cases"
                )

    def _probe_files(self, files: Sequence[Path]) -> list[Path]:
        """Return the cases among `files`, whose suffixes unrelated files have too."""
        cases = [file for file in files if not is_array_file(file) and _passes_probe(file)]
        array_files = list(filter(is_array_file, files))
        if cases or not array_files:
            return cases
        return [case for cases in list_array_cases(array_files, self._layout).values() for case in cases]

    def _remove_predictions(self, entries: Sequence[Path]) -> list[Path]:
        """Return `entries` without the files in a ledger, except graph files. A ledger covers
        subdirectories.
        """
        for directory in {entry.parent for entry in entries}:
            names = _read_written_names(directory)
            self._prediction_paths.update(
                directory / name for name in names if not name.endswith(GRAPH_SUFFIX)
            )
        return [entry for entry in entries if entry not in self._prediction_paths]

    def _search_directory(self, directory: Path, depth: int, skips_predictions: bool) -> list[Path]:
        if is_openfoam_case(directory):
            return [directory]
        if (directory / "model.gno").exists() and (directory / "metrics.json").exists():  # a training run
            return []
        entries = [path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX"))]
        if depth > self._max_depth:
            self._skipped.setdefault(f"only {self._max_depth} levels are searched", []).extend(entries[:1])
            return []
        return self.select_cases(entries, depth, skips_predictions)

    def _select_nested_cases(
        self, direct_cases: Sequence[Path], nested_cases: Sequence[Path], is_one_run: bool
    ) -> list[Path]:
        """Return the `nested_cases` of subdirectories that belong with their parent's `direct_cases`."""
        root = direct_cases[0].parent
        suffixes = {get_suffix(path) for path in direct_cases}
        stems = {_get_stem(path) for path in direct_cases}
        written_names: dict[Path, set[str]] = {}
        selected = []
        for path in nested_cases:
            name, *parts = path.relative_to(root).parts
            subdirectory = root / name
            if subdirectory not in written_names:
                written_names[subdirectory] = _read_written_names(subdirectory)
            is_other_format = get_suffix(path) not in suffixes
            is_derived = is_other_format and (_get_stem(path) in stems or _get_role(path) == "mesh")
            if (
                is_derived
                or get_absolute_path(path) in self._test_paths
                or written_names[subdirectory] & {"/".join(parts)}
            ):
                continue
            if is_one_run:
                reason = "it lies below the result of a run"
            elif name.casefold() in HELD_OUT_NAMES:
                reason = "its name marks held-out cases"
            elif is_other_format:
                reason = "its format is not that of the cases above it"
            else:
                selected.append(path)
                continue
            self._skipped.setdefault(reason, []).append(path)
        return selected


def _is_used(path: Path, used_paths: set[str]) -> bool:
    """Return whether `used_paths` contains `path` or, for a collection, all of its members."""
    if get_absolute_path(path) in used_paths:
        return True
    member_paths = find_member_files([path])
    return bool(member_paths) and member_paths <= used_paths


def _read_written_names(directory: Path) -> set[str]:
    """Return the relative paths of the files that any version of gno wrote into `directory`."""
    return OutputDirectory(directory).recorded_names | read_name_list(directory)


def _get_role(path: Path) -> _Role | None:
    """Classify a file by its format's `mesh_only` and `probe`. Return None if gno cannot read it."""
    file_format = get_format(path)
    if file_format is None:
        return "result" if get_suffix(path) == GRAPH_SUFFIX else None
    if file_format.signature and path.is_file() and not import_function(file_format.signature)(path):
        return None
    return (
        "generic"
        if file_format.probe or file_format.named_arrays
        else "mesh"
        if file_format.mesh_only
        else "result"
    )


def _passes_probe(path: Path) -> bool:
    file_format = get_format(path)
    assert file_format and file_format.probe
    return import_function(file_format.probe)(path)


def _get_export_advice(matches: Sequence[Path]) -> str:
    for match in matches:
        for path in sorted(match.iterdir()) if match.is_dir() else [match]:
            if get_suffix(path) in ADVICE:
                return f"for {path.name}, {ADVICE[get_suffix(path)]}"
    return "export the results as VTK (.vtu), EnSight, CGNS or Exodus"
