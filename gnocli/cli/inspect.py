"""`gno inspect`."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from gnocli.cli.console import escape_control_characters, show_json, show_table
from gnocli.cli.console import stdout_console as terminal
from gnocli.errors import InputError
from gnocli.values import parse_number

FileSummary = dict[str, Any]

_MAX_DETAILED_FILES = 3  # more files than this are shown together
_MAX_LISTED_FILES = 20  # files named for one finding


def inspect(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, directories or quoted globs.")
    ],
    time: Annotated[str, typer.Option(help="The time of the step to show, or last.")] = "last",
    block: Annotated[str | None, typer.Option(help="A block, patch or group instead of the volume.")] = None,
    mode: Annotated[int | None, typer.Option(min=1, help="A mode shape instead of a time step.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, one object per file.")] = False,
) -> None:
    """Show what files hold, how they differ, and which are broken, unsolved, diverged or duplicates.

    Example: gno inspect runs/
    """
    from gnocli.data.inspection import inspect_files

    reports = inspect_files(files, _parse_time(time), block, mode)
    readable = [report for report in reports if "error" not in report]
    broken = [report["error"] for report in reports if "error" in report]
    if as_json:
        show_json(reports)
    elif readable:
        for group in [readable] if len(readable) > _MAX_DETAILED_FILES else [[report] for report in readable]:
            _show_summary(group)
        _show_findings(readable)
    if broken:
        heading = [f"{len(broken)} of {len(reports)} files are broken:"] if len(reports) > 1 else []
        raise InputError("\n".join(heading + broken))


def _parse_time(text: str) -> Any:
    if text == "last":
        return text
    if (time := parse_number(text)) is None or not math.isfinite(time):
        raise InputError(f'--time is "{text}"; give a number, or last')
    return time


def _print_line(text: str) -> None:
    terminal.print(escape_control_characters(text), soft_wrap=True)


def _format_range(values: Iterable[float | None]) -> str:
    defined = [value for value in values if value is not None]
    ends = (min(defined), max(defined)) if defined else ()
    return (
        " to ".join(dict.fromkeys(f"{end:,}" if isinstance(end, int) else f"{end:.6g}" for end in ends))
        or "-"
    )


def _show_summary(reports: Sequence[FileSummary]) -> None:
    """One file, or the ranges over several."""

    def collect_values(key: str) -> list[Any]:
        return [report[key] for report in reports]

    def join_keys(key: str) -> str:
        return ", ".join(dict.fromkeys(name for each in collect_values(key) for name in each))

    blocks = dict.fromkeys(block["name"] or "(piece)" for each in collect_values("blocks") for block in each)
    bounds = [
        _format_range(end for box in collect_values("bounds") for end in box[2 * k : 2 * k + 2])
        for k in range(3)
    ]
    spacings = [spacing for spacing in collect_values("spacing") if spacing]
    repeats = collect_values("unique_points") != collect_values("points")
    facts = {
        "points": _format_range(collect_values("points"))
        + (f" ({_format_range(collect_values('unique_points'))} distinct)" if repeats else ""),
        "cells": f"{_format_range(collect_values('cells'))} {join_keys('cell_types')}".strip(),
        "dimension": _format_range(collect_values("dimension")),
        "bounds": ", ".join(f"{axis} {span}" for axis, span in zip("xyz", bounds, strict=True)),
        "time steps": _format_range(collect_values("time_steps"))
        + (f", shown at {_format_range(collect_values('time'))}" if any(collect_values("time")) else ""),
        "modes": _format_range(map(len, collect_values("modes"))) * any(collect_values("modes")),
        "blocks": ", ".join(blocks),
        "groups": join_keys("groups"),
        "spacing": f"{_format_range(s['median'] for s in spacings)} (median); "
        f"{_format_range(s[end] for s in spacings for end in ('min', 'max'))} in all",
        "radius": f"{_format_range(collect_values('radius'))} suggested",
    }
    _print_line(reports[0]["file"] if len(reports) == 1 else f"{len(reports):,} cases")
    for name, text in facts.items():
        if text:
            _print_line(f"  {name:<11}{text}")
    fields: dict[tuple[str, str], list[FileSummary]] = {}
    for report in reports:
        for location in ("point", "cell"):
            for name, field in report[f"{location}_fields"].items():
                fields.setdefault((name, f"{location}s"), []).append(field)
    patch_fields: dict[tuple[str, str], list[FileSummary]] = {}
    for report in reports:
        for name, field in report["patch_fields"].items():
            patch_fields.setdefault((name, field["location"]), []).append(field)
    if fields:
        rows = [
            (*key, *_format_field(each), _format_range(field["mean"] for field in each))
            for key, each in fields.items()
        ]
        show_table("", ("field", "on", "width", "range", "mean"), rows)
    if patch_fields:  # without the mean, which leaves room for the longer names
        rows = [(*key, *_format_field(each)) for key, each in patch_fields.items()]
        show_table("", ("patch field", "on", "width", "range"), rows)


def _format_field(summaries: Sequence[FileSummary]) -> tuple[str, ...]:
    """Return the ranges of one field's component count and of its values."""
    return (
        _format_range(summary["components"] for summary in summaries),
        _format_range(summary[end] for summary in summaries for end in ("min", "max")),
    )


def _show_findings(reports: Sequence[FileSummary]) -> None:
    findings: dict[str, list[str]] = {}
    for report in reports:
        notes = [report["screening"]] if report["screening"] else list(report["differences"])
        if report["duplicate_of"]:
            notes.append(f"is a duplicate of {report['duplicate_of']}")
        fields = [*report["point_fields"].items(), *report["cell_fields"].items()]
        notes += [
            f'has {f["not_finite"]:,} NaN or infinite values in "{n}"'
            for n, f in fields
            if f["not_finite"] and f'"{n}"' not in (report["screening"] or "")
        ]
        for note in notes:
            findings.setdefault(note, []).append(report["file"])
        if report["geometry_error"]:
            _print_line(report["geometry_error"])
    notes_by_files: dict[tuple[str, ...], list[str]] = {}
    for note, paths in findings.items():
        notes_by_files.setdefault(tuple(paths), []).append(note)
    for files, notes in notes_by_files.items():
        more = f" and {len(files) - _MAX_LISTED_FILES:,} more" if len(files) > _MAX_LISTED_FILES else ""
        _print_line(f"{', '.join(files[:_MAX_LISTED_FILES])}{more}: {'; '.join(notes)}")
    if len(reports) > 1 and not findings:
        _print_line("All have the same fields and groups, and none is a duplicate or an outlier.")
