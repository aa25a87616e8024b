"""The files that a collection lists: pieces, blocks and time steps."""

import glob
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from gnocli.meshes.io.registry import get_format

FilePatterns = Sequence[tuple[str, str]]  # data.files: each name, and its pattern in a run directory


@dataclass(frozen=True)
class Member:
    path: Path
    name: tuple[str, ...]
    time: float | None


def read_members(path: Path) -> list[Member]:
    if path.suffix.lower() == ".series":
        files = json.loads(path.read_bytes())["files"]
        return [Member(_resolve_member_path(path, file["name"]), (), float(file["time"])) for file in files]
    return list(_walk_members(ElementTree.parse(path).getroot(), (), path))


def match_run_files(directory: Path, pattern: str) -> list[Path]:
    """Return the files in a run directory that one pattern of data.files matches."""
    names = glob.glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207 (skips hidden files)
    return sorted(directory / name for name in names if (directory / name).is_file())


def find_member_files(paths: Iterable[Path], files: FilePatterns = ()) -> set[str]:
    """Return the absolute paths of the members of the collections among `paths`, recursively.

    The members of a run directory are the matches of `files`.
    """
    queue = list(paths)
    member_paths = {
        get_absolute_path(file)
        for path in queue
        for _, pattern in files
        for file in match_run_files(path, pattern)
    }
    queue += map(Path, member_paths)
    while queue:
        path = queue.pop()
        if (file_format := get_format(path)) and file_format.collection:
            # The reader reports a damaged collection later.
            with suppress(OSError, SyntaxError, ValueError, KeyError, TypeError):
                new_paths = {get_absolute_path(member.path) for member in read_members(path)} - member_paths
                member_paths |= new_paths
                queue += map(Path, new_paths)
    return member_paths


def find_redundant_collections(paths: Iterable[Path]) -> set[Path]:
    """Return the collections whose members another one lists too. Of equal ones, the first is retained."""
    members_by_path = {path: members for path in paths if (members := find_member_files([path]))}
    sets_by_member: dict[str, list[set[str]]] = defaultdict(list)
    redundant_paths = set()
    for path, members in sorted(members_by_path.items(), key=lambda item: -len(item[1])):
        candidates = min((sets_by_member[member] for member in members), key=len)
        if any(members <= candidate for candidate in candidates):
            redundant_paths.add(path)
            continue
        for member in members:
            sets_by_member[member].append(members)
    return redundant_paths


def get_absolute_path(path: str | Path) -> str:
    """Unlike `Path.resolve`, this does not follow symbolic links."""
    return os.path.abspath(path)  # noqa: PTH100


def _walk_members(element: ElementTree.Element, name: tuple[str, ...], path: Path) -> Iterator[Member]:
    if label := (element.get("name") or element.get("group") or "").strip():
        name = (*name, label)
    if file := element.get("file") or element.get("Source"):
        time = element.get("timestep")
        yield Member(_resolve_member_path(path, file), name, float(time) if time else None)
    for child in element:
        yield from _walk_members(child, name, path)


def _resolve_member_path(path: Path, file: str) -> Path:
    return path.parent / file.replace("\\", "/")
