"""Detection of run directories that hold a volume and its surfaces in separate files, for data.files."""

import glob
import os
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gnocli.meshes.io.collections import FilePatterns, match_run_files
from gnocli.meshes.io.registry import get_format, get_suffix
from gnocli.meshes.io.run_directories import find_run_directories
from gnocli.scaffold.column_names import is_artificial_boundary, split_words

_SURFACE_WORDS = {"boundary", "surf", "surface", "wall", "walls"}
_SECTION_WORDS = {
    "contour",
    "cut",
    "cutting",
    "iso",
    "isosurface",
    "line",
    "plane",
    "slice",
    "slices",
    "streamlines",
}
_MIN_RUN_FRACTION = 0.7  # of the directories, which must have a file for it to be proposed


def remove_auxiliary_files(directory: Path, paths: list[Path]) -> list[Path]:
    """Drop what accompanies runs in directories of their own: slices, input meshes and validation runs."""
    result_directories = {path.parent for path in paths if not _is_mesh_only(path)}
    file_counts = Counter(path.parent for path in paths)

    def is_auxiliary(path: Path) -> bool:
        *parents, _ = path.relative_to(directory).parts or ("",)
        is_section = any(split_words(name) & _SECTION_WORDS for name in (*parents[1:], path.stem))
        is_input = path.parent not in result_directories and file_counts[path.parent] > 1
        return is_input or (is_section and bool(parents)) or parents[:1] == ["validation"]

    runs = [path for path in paths if not is_auxiliary(path)]
    return runs if len({path.parent for path in runs}) > 1 else paths


def build_globs(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield patterns that match all of `paths`, the simplest first; none if their depths differ."""
    if len({len(path.parts) for path in paths}) > 1:
        return
    for wildcard in "*", "[0-9]*":
        parts = []
        for names in zip(*(path.parts for path in paths), strict=True):
            prefix = os.path.commonprefix(names).rstrip(string.digits)
            ends = [name[len(prefix) :][::-1] for name in names]
            suffix = os.path.commonprefix(ends).rstrip(string.digits)[::-1]
            parts.append(
                names[0] if len(set(names)) == 1 else glob.escape(prefix) + wildcard + glob.escape(suffix)
            )
        yield Path(*parts)


def propose_file_patterns(case_paths: Sequence[Path]) -> FilePatterns:
    """Return the volume's name and pattern, then each surface's; nothing unless there are both.

    Several volumes in one directory are separate cases, such as load cases.
    """
    directories = {path.parent for path in case_paths}
    paths = [path for path in case_paths if path.is_file()]
    counts = Counter((path.parent, mask_name(path)) for path in paths)
    run_counts = Counter(pattern for (_, pattern), count in counts.items() if count == 1)
    examples = {
        pattern: path
        for path in paths
        if run_counts[pattern := mask_name(path)] > _MIN_RUN_FRACTION * len(directories)
        and not split_words(pattern) & _SECTION_WORDS
    }
    surfaces = [pattern for pattern, path in examples.items() if _is_surface_file(path)]
    volumes = [pattern for pattern in examples if pattern not in surfaces]
    if len(directories) < 2 or len(volumes) != 1 or not surfaces:
        return ()
    files = {"volume": volumes[0]}
    for pattern in [each for each in surfaces if not is_artificial_boundary(each)] or surfaces:
        name = "_".join(re.findall(r"[^\W\d_]+", Path(pattern).stem)) or "surface"
        files[f"{name}_{len(files)}" if name.casefold() in map(str.casefold, files) else name] = pattern
    return tuple(files.items())


def list_complete_runs(case_paths: Sequence[Path], files: FilePatterns) -> list[Path]:
    """Return the directories of `case_paths` in which each of `files` matches exactly one file."""
    return [
        directory
        for directory in dict.fromkeys(path.parent for path in case_paths)
        if all(len(match_run_files(directory, pattern)) == 1 for _, pattern in files)
    ]


def find_run_pattern(
    directory: Path, runs: Sequence[Path], files: FilePatterns
) -> tuple[list[Path], list[Path]]:
    """Return the value of data.cases for `runs`, and the other directories that it matches."""
    if any(run.parent != directory for run in runs):
        return list(runs), []
    prefix = os.path.commonprefix([run.name for run in runs]).rstrip("0123456789")
    pattern = directory / f"{glob.escape(prefix)}*"
    others = sorted(set(find_run_directories([pattern], files)) - set(runs))
    is_split = bool(list_complete_runs([other / "*" for other in others], files))
    return (list(runs), []) if is_split else ([pattern], others)


def mask_name(path: Path) -> str:
    """Return a pattern for the file's name, with wildcards for numbers and for its directory's name."""
    stem = path.name[: len(path.name) - len(get_suffix(path))]
    pieces = stem.split(path.parent.name, 1) if stem.startswith(f"{path.parent.name}_") else [stem]
    return re.sub(r"[\d*]+", "*", "*".join(map(glob.escape, pieces))) + path.name[len(stem) :]


def _is_mesh_only(path: Path) -> bool:
    file_format = get_format(path)
    return bool(file_format and file_format.mesh_only)


def _is_surface_file(path: Path) -> bool:
    return get_suffix(path) == ".vtp" or bool(split_words(path.stem) & _SURFACE_WORDS)
