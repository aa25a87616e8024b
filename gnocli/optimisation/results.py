"""The outcome of a search, as rows and as the files of an output directory."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, warn_user
from gnocli.optimisation.design_space import DesignVariable
from gnocli.optimisation.evaluation import Design, Evaluator
from gnocli.optimisation.selection import format_estimate, format_value, rank_designs, select_next_designs
from gnocli.optimisation.variables import restore_number
from gnocli.report import REPORT_FILE
from gnocli.runtime.ledger import OutputDirectory
from gnocli.runtime.storage import format_csv
from gnocli.surrogate.case_files import CaseFiles
from gnocli.surrogate.output import flatten_estimate
from gnocli.surrogate.summary import SUMMARY_FILE
from gnocli.surrogate.surfaces.loading import Source

HISTORY_FILE = "history.csv"
NEXT_FILE = "next.csv"
FIXED_COLUMNS = ("case", "novelty", "status", "reason")
_INTERRUPTED_DIRECTORY = "interrupted"
_BEST_COUNT = 3  # of designs whose geometry and fields are written
_FRONT_COUNT = 8  # the same, along a Pareto front
_DESIGN_FILE = re.compile(r"design_\d+[./]")
type Row = dict[str, float | str]


@dataclass(frozen=True)
class OptimisationResult:
    """The result of `gnocli.optimize`. A row has the columns of the CSV files.

    Attributes:
        summary: The feasible designs, best first; with two objectives, the Pareto front.
        history: Every evaluation in order, with its `status` and `reason`.
        next_designs: The designs to solve next.
        is_interrupted: Whether Ctrl-C ended the search. Only then can `summary` be empty.
        directory: Where the files were written, or None.
    """

    summary: list[Row]
    history: list[Row]
    next_designs: list[Row]
    is_interrupted: bool
    directory: Path | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    evaluator: Evaluator
    variables: Sequence[DesignVariable]
    designs: Sequence[Design]
    is_interrupted: bool
    original: Source | None  # the user's geometry

    @cached_property
    def ranked_designs(self) -> list[Design]:
        return rank_designs(self.designs)

    @cached_property
    def best_designs(self) -> list[Design]:
        """The first few ranked designs or, on a front, evenly spaced ones."""
        ranked = self.ranked_designs
        if len(self.evaluator.problem.objectives) == 1:
            return ranked[:_BEST_COUNT]
        return [
            ranked[index]
            for index in np.linspace(0, len(ranked) - 1, min(len(ranked), _FRONT_COUNT), dtype=int)
        ]

    @cached_property
    def next_designs(self) -> list[Design]:
        return select_next_designs(self.designs)

    def build_result(self) -> OptimisationResult:
        return OptimisationResult(
            list(map(self._build_row, self.ranked_designs)),
            [self._build_row(each) | {"status": each.status, "reason": each.reason} for each in self.designs],
            list(map(self._build_row, self.next_designs)),
            self.is_interrupted,
        )

    def format_cells(self, design: Design) -> dict[str, str]:
        """Return a design's row as text for a reader, with each interval in its quantity's cell."""
        row = self._build_row(design)
        names = ["case", *design.values, *(objective.text for objective in self.evaluator.problem.objectives)]
        estimates = {
            name: format_estimate(estimate).replace(" ", "\xa0")
            for name, estimate in design.estimates.items()
        }
        return {name: format_value(row[name]) for name in names} | estimates

    def _build_row(self, design: Design) -> Row:
        values = {**design.values, **self.evaluator.fixed_values}
        row: Row = {"case": design.name} | {name: restore_number(value) for name, value in values.items()}
        for name, estimate in design.estimates.items():
            row |= {column: float(value) for column, value in flatten_estimate(name, estimate).items()}
        for objective, value in zip(self.evaluator.problem.objectives, design.objectives, strict=False):
            row.setdefault(objective.text, objective.sign * value)
        if design.familiarity:
            row["novelty"] = round(design.familiarity.score, 3)
        return row


class ResultWriter:
    """Construction refuses a directory in which a file would be lost, before the search spends its time."""

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        self._inputs = inputs
        self._directory = OutputDirectory(path, inputs)
        self._source = f"a search on {self._directory.describe_source(*inputs)}" if inputs else "a search"
        names = [*self._directory.recorded_names, *(each.name for each in path.glob("design_*.*"))]
        self._earlier_names = [
            SUMMARY_FILE,
            NEXT_FILE,
            HISTORY_FILE,
            REPORT_FILE,
            *filter(_DESIGN_FILE.match, names),
        ]
        with self._directory.acquire_lock():  # it fails in a read-only directory
            for name in self._earlier_names:
                self._directory.check_writable(name, self._source)

    def write_outcome(self, outcome: Outcome, result: OptimisationResult) -> Path:
        """Return the directory of the files. An interrupted search does not replace an earlier one."""
        writer = self
        if outcome.is_interrupted and (self._directory.path / HISTORY_FILE).exists():
            writer = ResultWriter(self._directory.path / _INTERRUPTED_DIRECTORY, self._inputs)
        writer._replace_files(outcome, result)
        return writer._directory.path

    def _replace_files(self, outcome: Outcome, result: OptimisationResult) -> None:
        """Replace all files of an earlier search, since its designs had the same names. Tables come first."""
        from gnocli.optimisation.page import render_page  # it imports matplotlib

        directory = self._directory
        for name in self._earlier_names:
            directory.remove_file(name, self._source)
            if "/" in name:  # a block of a .vtm, or a step of a .pvd
                with suppress(OSError):  # the directory has other files
                    (directory.path / name).parent.rmdir()
        tables = {SUMMARY_FILE: result.summary, NEXT_FILE: result.next_designs, HISTORY_FILE: result.history}
        for name, rows in tables.items():
            if rows:
                directory.write_text(name, self._source, format_csv(rows))
        for design in dict.fromkeys([*outcome.best_designs, *outcome.next_designs]):
            self._write_design(outcome.evaluator, design)
        directory.write_text(REPORT_FILE, self._source, render_page(outcome))

    def _write_design(self, evaluator: Evaluator, design: Design) -> None:
        model = evaluator.model
        geometry, prediction = evaluator.predict_design(design)
        if geometry.write_stl:
            with self._directory.create_file(
                self._source, self._directory.path / f"{design.name}.stl"
            ) as path:
                geometry.write_stl(path)
        try:
            output = model.build_output(prediction, dict(design.estimates), has_overrides=True)
        except InputError as error:
            warn_user(f"the fields of {design.name} are not written: {error}")
            return
        CaseFiles(self._directory).write_output(design.name, self._source, output)
