"""Reading and writing recipes as YAML."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import yaml
from pydantic import ValidationError

from gnocli.errors import InputError, prefix_errors
from gnocli.recipe.schema import BUDGETS, Recipe
from gnocli.recipe.section import RecipeKeyError

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 16
_PATH_KEYS = (("data", "cases"), ("data", "test"), ("data", "table"), ("training", "start_from"))


class RecipeLoader(yaml.BaseLoader):
    """Every value stays text until the schema types it, so `1e-3` is a number and a field `on` a name."""

    depth = 0
    value_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias counts as all the values of its target, since nested aliases expand exponentially."""
        initial_count = self.value_count
        is_alias = self.check_event(yaml.AliasEvent)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep, which is past the limit for a recipe")
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        self.value_count += getattr(node, "size", MAX_VALUES) if is_alias else 1
        if not is_alias:
            node.size = self.value_count - initial_count
        if self.value_count > MAX_VALUES:
            raise InputError(
                f"holds more than {MAX_VALUES:,} values; name the cases by a directory or a glob"
            )
        return node

    def construct_mapping(self, node: Any, deep: bool = False, folds_case: bool = True) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value in node.value:
            key = str(self.construct_scalar(key_node))
            key = key.casefold() if folds_case else key
            if node.flow_style and key[:1].isdecimal() and value.value == "":  # {minutes: 2,5}
                raise InputError(
                    f'line {key_node.start_mark.line + 1}: the comma before "{key}" ends a value inside '
                    "{ }; write the number with a decimal point, or put an expression in quotes"
                )
            if key in mapping:
                raise yaml.MarkedYAMLError(problem=f'"{key}" is set twice', problem_mark=key_node.start_mark)
            if key in ("quantities", "files") and isinstance(value, yaml.MappingNode):  # the user's names
                mapping[key] = self.construct_mapping(value, deep, folds_case=False)
            else:
                mapping[key] = self.construct_object(value, deep)
        return {key: value for key, value in mapping.items() if value not in ("", "~", "null")}


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a recipe and apply `key=value` overrides. Its paths become relative to the working directory."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give a recipe file, or make one with `gno init`"
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the {MAX_BYTES:,} bytes a recipe may have; is it a recipe?")
    tree = parse_yaml(content, str(path))
    if not isinstance(tree, dict):
        raise InputError(
            f"{path}: not a recipe; it needs `data:` with `cases:` and `outputs:` indented below"
        )
    _map_paths(tree, lambda text: str(path.parent / _expand_home(text.replace("\\", "/"))))
    for override in overrides:
        _apply_override(tree, override)
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{path}: {describe_validation_error(error)}") from None


def dump_recipe(recipe: Recipe, directory: Path) -> str:
    """Return the YAML of a recipe that is to be saved in `directory`."""
    tree = recipe.model_dump(mode="json", exclude_none=True)
    _map_paths(tree, lambda text: make_relative(Path(_expand_home(text)).resolve(), directory.resolve()))
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def make_relative(path: PurePath, directory: PurePath) -> str:
    """Return the absolute `path` relative to `directory`, or unchanged if it is on another Windows drive."""
    with suppress(ValueError):
        path = path.relative_to(directory, walk_up=True)
    return path.as_posix()


def _expand_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path's raises for a ~name that is no user)


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        with prefix_errors(source):
            return yaml.load(text, RecipeLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        advice = 'indent with spaces, and put a value that starts with * or holds ": " in quotes'
        cause = f"{error.problem}; {'keep one' if 'set twice' in str(error.problem) else advice}"
        raise InputError(f"{source}: {line}{cause}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not text in UTF-8; save it as that") from None


def _map_paths(tree: dict[str, Any], convert: Callable[[str], str]) -> None:
    for section, key in _PATH_KEYS:
        if not isinstance(data := tree.get(section), dict):
            continue
        if isinstance(value := data.get(key), str):
            data[key] = convert(value)
        elif isinstance(value, list):
            data[key] = [convert(item) if isinstance(item, str) else item for item in value]


def _apply_override(tree: dict[str, Any], override: str) -> None:
    dotted_key, equals, text = override.partition("=")
    parts = dotted_key.strip().split(".")
    name_depth = 1 if parts[0].casefold() == "quantities" else 2 if parts[1:2] == ["files"] else None
    *sections, key = (part if depth == name_depth else part.casefold() for depth, part in enumerate(parts))
    if not equals or not sections:
        raise InputError(
            f'"{override}" is not an override; write section.key=value, such as training.minutes=5'
        )
    for section in sections:
        tree = tree.setdefault(section, {})
        if not isinstance(tree, dict):
            raise InputError(f'"{override}": {section} holds a value, not keys')
    is_removal = text in ("", "null")
    for replaced_key in BUDGETS if key in BUDGETS and not is_removal else (key,):
        tree.pop(replaced_key, None)
    if not is_removal:
        tree[key] = parse_yaml(text, override) if text[0] in "[{\"'" else text


def describe_validation_error(error: ValidationError) -> str:
    """Return the first error as `dotted.path: cause`."""
    first_error, *other_errors = error.errors()
    key_path = [str(part) for part in first_error["loc"]]
    cause = first_error["msg"].removeprefix("Value error, ")
    if isinstance(key_error := first_error.get("ctx", {}).get("error"), RecipeKeyError):
        key_path.append(key_error.key)
    elif first_error["type"] == "missing":
        cause = "missing; add it"
    elif first_error["type"] == "model_type":
        cause = "needs keys indented below it, as `key: value`"
    else:
        cause = cause.replace("Input should", "should").replace("Tuple", "list").replace("tuple", "list")
        if key_path[-1].startswith("literal[") and other_errors:  # a word or a number
            key_path.pop()
            cause += f" or {other_errors[0]['msg'].removeprefix('Input should be ')}"
        if isinstance(first_error["input"], str):
            cause += f' (found "{first_error["input"][:80]}")'
    return f"{'.'.join(key_path)}: {cause}"
