"""`gno init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gnocli.cli.console import print_message
from gnocli.errors import InputError, warn_user


def init(
    cases: Annotated[
        list[Path], typer.Argument(metavar="CASES...", help="The directory of simulation results, or a glob.")
    ],
    outputs: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,...", help="The fields to predict, as FIELD or PATCH/FIELD. Asked for if left out."
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="All the columns, fields and groups to use as inputs."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recipe to write.")] = Path("recipe.yaml"),
) -> None:
    """Write a commented recipe for a directory of results.

    Example: gno init runs --outputs velocity,pressure
    """
    from gnocli.runtime.storage import write_text
    from gnocli.scaffold.geometry_selection import propose_geometry
    from gnocli.scaffold.input_selection import (
        drop_unlisted_test_cases,
        list_possible_inputs,
        parse_names,
        propose_recipe,
        replace_inputs,
    )
    from gnocli.scaffold.output_selection import (
        choose_outputs,
        list_output_choices,
        list_walls,
        propose_outputs,
    )
    from gnocli.scaffold.scan import drop_unsolved_test_cases, scan_cases
    from gnocli.scaffold.template import describe_exclusions, describe_omitted_outputs, format_recipe

    if out.exists() or out.is_symlink():
        raise InputError(f"{out}: exists already, and is left as it is; name a new file with --out")
    scan = drop_unlisted_test_cases(scan_cases(cases))
    print_message(
        f"{len(scan.train_paths):,} cases"
        + (f", {len(scan.test_paths):,} test cases" if scan.test_paths else "")
    )
    print_message(f"table: {', '.join(map(str, scan.table_paths)) or 'none'}")
    for table_error in scan.table_errors:
        print_message(f"warning: not used as the table: {table_error}")
    geometry = propose_geometry(scan)
    walls = list_walls(scan, geometry.body_groups)
    print_message("fields:")
    fields = scan.fields | scan.patch_fields
    for number, name in enumerate(list_output_choices(scan, walls), 1):
        print_message(f"{number:4}  {name}  ({fields[name].description})")
    if outputs is None and (default_outputs := ", ".join(propose_outputs(scan, walls))):
        print_message(f"proposed: {default_outputs}")
        outputs = _prompt_user("Which to predict (names or numbers; Enter for the proposal)", default="")
    elif outputs is None:
        outputs = _prompt_user("Which to predict (names or numbers, with commas between)")
    output_names = choose_outputs(scan, walls, outputs or "")
    scan = drop_unsolved_test_cases(scan, output_names)
    proposal = propose_recipe(scan, output_names, geometry)
    shape_text = "the geometry" if geometry.groups else "the mesh"
    if inputs is not None:
        choices = list_possible_inputs(scan, proposal.outputs)
        error_template = '--inputs: "{}" is an output, or no column, field or group of these cases'
        proposal = replace_inputs(scan, proposal, parse_names(inputs, choices, error_template))
    elif proposal.undecided_columns and sys.stdin and sys.stdin.isatty():
        print_message(f"inputs so far: {', '.join([shape_text, *proposal.inputs])}")
        print_message("These columns vary, and may be settings or results:")
        for number, name in enumerate(proposal.undecided_columns, 1):
            print_message(f"{number:4}  {name}")
        answer = _prompt_user("Which were set before solving (names or numbers; Enter for none)", default="")
        if answer is not None:
            added_columns = parse_names(answer, proposal.undecided_columns, '"{}" is not in the list')
            proposal = replace_inputs(scan, proposal, [*proposal.inputs, *added_columns])
    write_text(out, format_recipe(scan, proposal, out.parent))
    if geometry.groups:
        print_message(f"geometry: {', '.join(geometry.groups)}")
    print_message(f"inputs: {', '.join([shape_text, *proposal.inputs])}")
    for note in describe_omitted_outputs(scan, proposal) + describe_exclusions(proposal):
        print_message(note)
    if unresolved_columns := [*proposal.undecided_columns, *proposal.invalid_columns]:
        warn_user(
            f"these columns are NOT inputs, and may be settings: {', '.join(unresolved_columns)}. A model "
            f"ignores a setting that is left out, so add each to data.inputs in {out}, or name all inputs "
            f"with --inputs"
        )
    if not proposal.cases_differ and len(scan.train_paths) > 1:
        print_message(
            "warning: the cases share one mesh and no input tells them apart, so a model could learn "
            "only their mean; add what was varied to data.inputs"
        )
    print_message(
        f"wrote {out}; check that each input is known before solving, "
        f"then run: gno train {shlex.quote(str(out))}"
    )


def _prompt_user(question: str, default: str | None = None) -> str | None:
    """Return the answer, or None if standard input has ended."""
    try:
        return typer.prompt(question, default=default, show_default=False, err=True)
    except typer.Abort:
        print_message("")
        return None
