"""The `quantities` section of a first recipe: forces on a body, and commented examples."""

import re
from collections.abc import Sequence

from gnocli.scaffold.column_names import split_words
from gnocli.scaffold.input_selection import RecipeProposal
from gnocli.scaffold.output_selection import WallLoad
from gnocli.scaffold.yaml_text import MAX_LISTED_NAMES, format_yaml_scalar

_SPEED_WORDS = {"speed", "velocity", "u"}


def format_quantities(proposal: RecipeProposal, loads: Sequence[WallLoad]) -> list[str]:
    """Return the section's lines. Without `loads` all are comments, so that a section can be appended."""
    lines = (
        _format_forces(loads, proposal.geometry.axes) + _format_coefficients(proposal, loads) if loads else []
    )
    if proposal.result_columns:
        lines.append("  # The solver's own results in the table can be learned directly:")
        columns = map(format_yaml_scalar, proposal.result_columns[:MAX_LISTED_NAMES])
        lines += [f"  # {column}: {{column: {column}}}" for column in columns]
    return ["quantities:" if loads else "# quantities:", *lines] if lines else []


def _format_forces(loads: Sequence[WallLoad], axes: Sequence[int]) -> list[str]:
    lines = [
        "  # Add `density: 1.2` if the pressure is kinematic, as in OpenFOAM's incompressible solvers, and",
        "  #   `reference_pressure: 101325` if it is absolute and the wall is not closed.",
    ]
    return lines + [line for index in axes for line in _format_force(f"F{'xyz'[index]}", "xyz"[index], loads)]


def _format_force(name: str, direction: str, loads: Sequence[WallLoad], reference: str = "") -> list[str]:
    """Return a quantity for each wall and, if there are several, their sum."""
    names = [f"{name}_{suffix}" for suffix in _list_suffixes(loads)] if len(loads) > 1 else [name]
    lines = []
    for wall_name, load in zip(names, loads, strict=True):
        keys = {"pressure": load.pressure, "shear": load.shear}
        texts = [f"force: {direction}", *(f"{key}: {format_yaml_scalar(v)}" for key, v in keys.items() if v)]
        texts += [f"shear_sign: {load.shear_sign}"] if load.shear else []
        texts += [
            f"over: {format_yaml_scalar(load.group)}",
            *([f"reference: {reference}"] if reference else []),
        ]
        lines.append(f"  {wall_name}: {{{', '.join(texts)}}}")
    return lines + [f"  {name}: {{expression: {' + '.join(names)}}}"] * (len(loads) > 1)


def _list_suffixes(loads: Sequence[WallLoad]) -> list[str]:
    """Return the groups' names as identifiers, or numbers if those are not distinct."""
    suffixes = [re.sub(r"\W", "_", load.group, flags=re.ASCII) for load in loads]
    are_distinct = len(set(map(str.casefold, suffixes))) == len(loads)
    return suffixes if are_distinct else [str(number) for number in range(1, len(loads) + 1)]


def _format_coefficients(proposal: RecipeProposal, loads: Sequence[WallLoad]) -> list[str]:
    """Drag is a force of its own, since a small difference of two regressed forces would be inaccurate."""
    identifiers = [name for name in proposal.inputs if name.isidentifier()]
    speed = next((name for name in identifiers if split_words(name) & _SPEED_WORDS), None)
    angle = next((name for name in identifiers if name.casefold() in ("alpha", "aoa")), None)
    lift_axis = "z" if proposal.geometry.axes[-1] == 2 else "y"
    directions = {"Cd": "x", "Cl": lift_axis}
    if angle:
        template = "[{}, 0, {}]" if lift_axis == "z" else "[{}, {}, 0]"
        cosine = f"cos(radians({angle}))"
        sine = f"sin(radians({angle}))"
        directions = {"Cd": template.format(cosine, sine), "Cl": template.format(f"-{sine}", cosine)}
    reference = f"0.5 * {speed or 'SPEED'}**2 * AREA"
    forces = (line for name in directions for line in _format_force(name, directions[name], loads, reference))
    return [
        f"  # Coefficients for lift along {lift_axis}{f', with {angle} in degrees' if angle else ''}; "
        "replace the words in capitals by numbers:",
        *(f"  # {line.lstrip()}" for line in forces),
        "  # LD: {expression: Cl / Cd}",
    ]
