"""Files that hold several cases. The path `sweep@3.csv` denotes the third case of `sweep.csv`."""

import re
from contextlib import suppress
from pathlib import Path

from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.registry import import_function
from gnocli.meshes.io.truncation import read_ascii_head

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def split_sweep_case(path: Path) -> tuple[Path, int] | None:
    """Return the file and the case's index, or None if `path` does not denote a case of a sweep."""
    if not (parts := re.fullmatch(r"(.+)@(\d+)", path.stem)) or path.exists():
        return None
    file_path = path.with_stem(parts[1])
    return (file_path, int(parts[2]) - 1) if _has_solution_labels(file_path) else None


def open_sweep_case(path: Path, case_index: int) -> OpenedFile:
    return import_function("comsol:open_comsol")(path, case_index)


def list_sweep_cases(path: Path) -> list[Path]:
    """Return the paths of the cases in the file `path`; only `path` itself, unless it is a sweep."""
    case_count = len(_read_case_parameters(path))
    if case_count < 2:
        return [path]
    return [path.with_stem(f"{path.stem}@{number}") for number in range(1, case_count + 1)]


def read_sweep_parameters(path: Path) -> dict[str, float | str]:
    """Return the parameters that the header of a sweep states for the case `path`, if any."""
    file_path, case_index = split_sweep_case(path) or (path, 0)
    return next(iter(_read_case_parameters(file_path)[case_index:]), {})


def _has_solution_labels(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    head = read_ascii_head(path)
    return " @ " in head and import_function("comsol:is_comsol_export")(head)


def _read_case_parameters(path: Path) -> list[dict[str, float | str]]:
    with suppress(ValueError):  # reading the damaged file as one case reports it
        return import_function("comsol:read_case_parameters")(path) if _has_solution_labels(path) else []
    return []
