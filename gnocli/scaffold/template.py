"""The text of a first recipe, as commented YAML."""

import glob
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gnocli.errors import GnoWarning, InputError, join_names, warn_user
from gnocli.meshes.io.array_files import add_selector
from gnocli.meshes.io.discovery import find_cases, get_stored_path
from gnocli.recipe.load import make_relative
from gnocli.scaffold.input_selection import RecipeProposal
from gnocli.scaffold.output_selection import list_walls, propose_loads, propose_wall_outputs
from gnocli.scaffold.quantity_template import format_quantities
from gnocli.scaffold.run_files import build_globs, find_run_pattern
from gnocli.scaffold.scan import DirectoryScan
from gnocli.scaffold.yaml_text import MAX_LISTED_NAMES, format_yaml_list, format_yaml_scalar


def format_recipe(scan: DirectoryScan, proposal: RecipeProposal, recipe_directory: Path) -> str:
    """Return the text of a recipe, with paths relative to `recipe_directory`."""

    find_row = scan.table.find_row if scan.table else None
    incomplete_runs: list[Path] = []

    def format_relative_path(path: Path) -> str:
        return format_yaml_scalar(
            make_relative(path.parent.resolve() / path.name, recipe_directory.resolve())
        )

    def format_paths(paths: Sequence[Path]) -> str:
        text = ", ".join(map(format_relative_path, paths))
        return text if len(paths) == 1 else f"[{text}]"

    def format_case_paths(directory: Path, paths: list[Path]) -> str:
        """Prefer a glob pattern, so that other files saved in `directory` later do not become cases."""
        if scan.files:
            paths, other_directories = find_run_pattern(directory, paths, scan.files)
            incomplete_runs.extend(other_directories)
            return format_paths(paths)
        file = get_stored_path(paths[0])
        candidates = [
            *[file, add_selector(file, "train"), add_selector(file, "test")] * (file != paths[0]),
            *scan.patterns[:1],
            directory / f"*{paths[0].suffix}",
            directory / f"*/{glob.escape(paths[0].name)}",
            directory,
            *build_globs(paths),
        ]
        for pattern in candidates:
            with suppress(InputError), warnings.catch_warnings(action="ignore", category=GnoWarning):
                if find_cases([pattern], find_row) == paths:
                    return format_relative_path(pattern)
        return format_paths(paths)

    lines = [
        "data:",
        f"  cases: {format_case_paths(scan.train_directory, scan.train_paths)}  # {len(scan.train_paths):,} "
        f"found",
    ]
    if scan.test_directory:
        lines.append(
            f"  test: {format_case_paths(scan.test_directory, scan.test_paths)}  # used only for the final "
            f"errors"
        )
    if scan.files:
        entries = (
            f"{format_yaml_scalar(name)}: {format_yaml_scalar(pattern)}" for name, pattern in scan.files
        )
        lines.append(f"  files: {{{', '.join(entries)}}}  # in each run directory")
    if incomplete_runs:
        names = [f"{run.parent.name}/{run.name}" for run in incomplete_runs]
        lines.append(f"  exclude: {format_yaml_list(names)}")
        warn_user(
            f"{join_names(names)}: listed in data.exclude, because a file of data.files is missing or not "
            f"unique"
        )
    if scan.table_paths:
        lines.append(f"  table: {format_paths(scan.table_paths)}")
    lines += _format_geometry(scan, proposal)
    lines.append(f"  outputs: {format_yaml_list(proposal.outputs)}")
    for note in describe_omitted_outputs(scan, proposal):
        lines += _format_comment(note)
    lines += [
        "  # An input must be known before the solver runs. The mesh's shape always is one.",
        f"  inputs: {format_yaml_list(proposal.inputs)}",
    ]
    if proposal.categories:
        lines.append(f"  categories: {format_yaml_list(proposal.categories)}  # labels, not amounts")
    for note in describe_exclusions(proposal):
        lines += _format_comment(note)
    lines += [
        "  # time: last            # or a value, or all",
        "  # periods: [[1, 0, 0]]  # translations between periodic faces",
        "  # axis: x               # for an axisymmetric section",
        *format_quantities(proposal, propose_loads(scan, proposal.geometry.body_groups, proposal.outputs)),
        "graph:",
        "  radius: auto  # or a length in the mesh's units",
        "model:",
        "  kind: auto",
        "training:",
        "  minutes: 10  # or epochs: N",
        "  seed: 0",
    ]
    return "\n".join(lines) + "\n"


def describe_omitted_outputs(scan: DirectoryScan, proposal: RecipeProposal) -> list[str]:
    wall_outputs = propose_wall_outputs(scan, list_walls(scan, proposal.geometry.body_groups))
    names = [name for name in wall_outputs if name not in proposal.outputs]
    return (
        [f"For forces, add the wall's own fields to the outputs: {', '.join(map(format_yaml_scalar, names))}"]
        if names
        else []
    )


def describe_exclusions(proposal: RecipeProposal) -> list[str]:
    notes = []
    for reason, names in proposal.excluded_by_reason.items():
        overflow_text = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
        reason = "".join(character if character.isprintable() else " " for character in reason)
        notes.append(
            f"Not inputs, as {reason}: "
            f"{', '.join(map(format_yaml_scalar, names[:MAX_LISTED_NAMES]))}{overflow_text}"
        )
    return notes


def _format_geometry(scan: DirectoryScan, proposal: RecipeProposal) -> list[str]:
    geometry = proposal.geometry
    if not geometry.groups:
        return []
    input_fields = [name for name in proposal.inputs if name in scan.fields]
    need = (
        "`gno predict` also needs the input fields"
        if input_fields
        else "a surface of these groups is all that `gno predict` needs"
    )
    return [
        f"  # The design. Besides the parameters, {need}.",
        f"  geometry: {format_yaml_list(geometry.groups)}",
    ]


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="  # ", subsequent_indent="  #   ")
