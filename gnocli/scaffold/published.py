"""What a published data set declares about itself: its split, and which of its scalars are inputs."""

import csv
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from gnocli.errors import InputError
from gnocli.meshes.io.array_files import DEFAULT_LAYOUT, add_selector, list_array_cases, split_selector
from gnocli.meshes.io.snapshots import is_plaid_mesh
from gnocli.meshes.io.sweeps import read_sweep_parameters
from gnocli.scaffold.column_names import split_words

# AirfRANS and DrivAerML list names. PLAID lists the numbers of its samples.
_SPLIT_FILES = (
    "manifest.json",
    "splits/manifest.json",
    "problem_definition/split.json",
    "problem_definition/split.csv",
)


def split_cases(directory: Path, paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the declared training and test cases among `paths`; without a declaration, all and none."""
    files = {file for file, selector in map(split_selector, paths) if selector}
    candidates = [_split_array_cases(files, paths)] if files else []
    for file in (root / name for root in (directory, directory.parent) for name in _SPLIT_FILES):
        splits = _read_splits(file)
        names = [_select_split(splits, word) for word in ("train", "test")]
        candidates.append([[path for path in paths if each.intersection(path.parts)] for each in names])
    for train_paths, test_paths in candidates:
        if train_paths and test_paths and not set(train_paths) & set(test_paths):
            return train_paths, test_paths
    return paths, []


def read_declared_roles(case_path: Path) -> dict[str, bool]:
    """Return whether each name in the problem definitions of a PLAID sample is an input.

    The parameters of a COMSOL sweep are inputs.
    """
    roots = case_path.parents[2:5] if is_plaid_mesh(case_path) else ()
    names: dict[bool, list[str]] = {True: list(read_sweep_parameters(case_path)), False: []}
    for file in (file for root in roots for file in root.glob("problem_definition*/**/*.yaml")):
        for key, items in _load_mapping(file).items():
            if isinstance(items, list) and str(key).startswith(("in", "out")):
                texts = [str(item.get("name") if isinstance(item, dict) else item) for item in items]
                names[key.startswith("in")] += [text.rpartition("/")[2] for text in texts]
    return dict.fromkeys(names[True], True) | dict.fromkeys(names[False], False)


def _split_array_cases(files: set[Path], paths: list[Path]) -> list[list[Path]]:
    """One file lists its split in the arrays `train` and `test`, and several do so in their names."""
    if len(files) == 1:
        selections = [add_selector(min(files), word) for word in ("train", "test")]
        with suppress(InputError):
            cases = list_array_cases(selections, DEFAULT_LAYOUT).values()
            return [list(filter(set(each).__contains__, paths)) for each in cases]
    test_paths = {path for path in paths if "test" in split_words(path.stem)}
    return [[path for path in paths if (path in test_paths) == is_test] for is_test in (False, True)]


def _load_mapping(file: Path) -> dict[Any, Any]:
    """These names are common, so a file with other contents declares nothing."""
    content: Any = None
    with suppress(OSError, ValueError, yaml.YAMLError):
        text = file.read_text(encoding="utf-8")
        if file.suffix == ".csv":
            content = {row[0]: list(map(int, row[1:])) for row in csv.reader(text.splitlines()) if row}
        else:
            content = json.loads(text) if file.suffix == ".json" else yaml.safe_load(text)
    return content if isinstance(content, dict) else {}


def _read_splits(file: Path) -> dict[str, set[str]]:
    return {
        key: {f"sample_{item:09d}" if isinstance(item, int) else str(item) for item in items}
        for key, items in _load_mapping(file).items()
        if isinstance(items, list)
    }


def _select_split(splits: dict[str, set[str]], word: str) -> set[str]:
    """Return the split `word` or `full_word`, or else the largest one such as `word_500`."""
    sized: Sequence[set[str]] = [names for key, names in splits.items() if split_words(key) == {word}]
    return splits.get(word) or splits.get(f"full_{word}") or max(sized, key=len, default=set())
