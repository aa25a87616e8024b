"""The cases in files of named arrays. `NAME@7.npz` denotes one case of `NAME.npz`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from gnocli.errors import InputError
from gnocli.meshes.io.registry import get_format, import_function


@dataclass(frozen=True)
class ArrayLayout:
    """The recipe's data.arrays. None selects the usual names, or what the shapes imply."""

    points: str | None = None
    cells: str | None = None
    cell_type: str | None = None
    times: str | None = None
    first_axis: Literal["cases", "times", "components"] | None = None


DEFAULT_LAYOUT = ArrayLayout()


def is_array_file(path: Path) -> bool:
    file_format = get_format(path)
    return bool(file_format and file_format.named_arrays)


def split_selector(path: Path) -> tuple[Path, str]:
    """Return the file that stores `path`, and the text after its "@"; that is empty for a whole file."""
    if "@" in path.name and is_array_file(path) and not path.exists():
        stem, _, selector = path.stem.rpartition("@")
        if stem and selector and (file := path.with_stem(stem)).is_file():
            return file, selector
    return path, ""


def add_selector(file: Path, selector: str) -> Path:
    return file.with_stem(f"{file.stem}@{selector}")


def list_array_cases(paths: Sequence[Path], layout: ArrayLayout) -> dict[Path, list[Path]]:
    """Return the cases of each array file: none if it has no coordinates, and itself if it is damaged."""
    from gnocli.meshes.io.workers import map_files

    cases = {}
    for path, result in zip(paths, map_files(partial(_list_cases, layout=layout), paths), strict=True):
        if isinstance(result, InputError) and split_selector(path)[1]:
            raise result
        cases[path] = [path] if isinstance(result, InputError) else result
    return cases


def _list_cases(path: Path, layout: ArrayLayout) -> list[Path]:
    from gnocli.meshes.io.read import guard_reader

    list_cases = import_function("arrays:list_cases")
    with guard_reader(path):
        return list_cases(path, layout)
