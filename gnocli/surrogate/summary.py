"""summary.csv: a row for each predicted case."""

import csv
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gnocli.data.encoding import Encoding
from gnocli.errors import InputError, join_names, warn_user
from gnocli.runtime.ledger import OutputDirectory, read_name_list
from gnocli.runtime.storage import escape_csv_cell, format_csv
from gnocli.surrogate.case_files import PREDICTION_SUFFIXES
from gnocli.surrogate.output import flatten_estimate, warn_unfamiliar
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.evaluator import Estimate, Quantities
from gnocli.surrogate.surfaces.prediction import SurfacePrediction
from gnocli.surrogate.uncertainty.ood import OodResult, rank_by_novelty

if TYPE_CHECKING:
    from gnocli.surrogate.model import Surrogate

SUMMARY_FILE = "summary.csv"
_FILE_SOURCE = "predictions"  # the file collects rows, each of which has a source of its own
_METHOD_SUFFIX = "_predicted_by"
_FAMILIARITY_COLUMNS = ("familiar", "novelty", "simulate_next", "unfamiliar_because")
_FIXED_COLUMNS = ("case", "predicted_by", "unfinished_model", *_FAMILIARITY_COLUMNS)


class Summary:
    """Collects rows, and merges them with those of earlier calls. `sources` is by case name."""

    def __init__(self, model: "Surrogate", directory: OutputDirectory, sources: Mapping[str, str]) -> None:
        self._model = model
        self._directory = directory
        self._sources = {_get_row_key(name): source for name, source in sources.items()}
        self._rows: list[dict[str, object]] = []
        self._familiarities: list[OodResult] = []
        self._earlier_keys = {_get_row_key(row["case"]) for row in self._read_earlier_rows()}

    def has_earlier_row(self, name: str) -> bool:
        return _get_row_key(name) in self._earlier_keys

    def add_row(
        self,
        name: str,
        prediction: Prediction | SurfacePrediction,
        estimates: Mapping[str, Estimate],
        derivatives: Mapping[str, float] | None = None,
    ) -> None:
        row: dict[str, object] = {"case": name, **prediction.parameters}
        quantities = self._model.quantities
        for quantity in quantities.definitions:
            cells = _build_cells(estimates[quantity]) if quantity in estimates else {}
            suffixes = ["", *(("_low", "_high") if quantities.has_intervals(quantity) else ())]
            suffixes += [_METHOD_SUFFIX] if quantity in quantities.regressions else []
            row |= {quantity + suffix: cells.get(suffix, "") for suffix in suffixes}
        row |= derivatives or {}
        row["predicted_by"] = prediction.method
        if not self._model.provenance.is_finished:
            row["unfinished_model"] = "true"
        if familiarity := prediction.familiarity:
            self._familiarities.append(familiarity)
        self._rows.append(row)

    def write_file(self) -> None:
        """Name the unfamiliar cases, and write the new rows above the earlier ones."""
        if not self._rows:
            return
        if self._familiarities:
            names = (str(row["case"]) for row in self._rows)
            warn_unfamiliar(
                zip(names, self._familiarities, strict=True), self._model.quantities.fallback_names
            )
            ranks = rank_by_novelty(self._familiarities)
            for row, result, rank in zip(self._rows, self._familiarities, ranks, strict=True):
                cells = str(result.familiar).lower(), round(result.score, 3), rank, "; ".join(result.reasons)
                row |= zip(_FAMILIARITY_COLUMNS, cells, strict=True)
        keys = {_get_row_key(row["case"]) for row in self._rows}
        with self._directory.acquire_lock():
            earlier_rows = [row for row in self._read_earlier_rows() if _get_row_key(row["case"]) not in keys]
            self._directory.append_records((SUMMARY_FILE, key, self._sources[key]) for key in sorted(keys))
            self._directory.write_text(SUMMARY_FILE, _FILE_SOURCE, format_csv([*self._rows, *earlier_rows]))

    def _read_earlier_rows(self) -> list[dict[str, str]]:
        """Refuse a file that is not gno's, or that has one of these cases from another source."""
        path = self._directory.path / SUMMARY_FILE
        if not path.exists():
            return []
        with self._directory.acquire_lock():
            self._directory.check_writable(SUMMARY_FILE, _FILE_SOURCE)
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.DictReader(file))
        for row in rows:
            key = _get_row_key(row["case"])
            recorded_source = self._directory.get_source(SUMMARY_FILE, key)
            if self._sources.get(key, recorded_source) != recorded_source:
                raise InputError(
                    f'{path}: its row "{row["case"]}" was made from {recorded_source}, and would be '
                    f"overwritten from {self._sources[key]}; choose another --out, or give the cases in "
                    "one call"
                )
        return rows


def check_columns(quantities: Quantities, encoding: Encoding) -> None:
    """Refuse a quantity whose column would replace another."""
    others = [*_FIXED_COLUMNS, *(variable.name for variable, _ in encoding.inputs)]
    suffixes = ("", "_low", "_high", _METHOD_SUFFIX)
    columns = [(name, name + suffix) for name in quantities.definitions for suffix in suffixes]
    uses = Counter([*others, *(column for _, column in columns)])
    for name, column in columns:
        if uses[column] > 1:
            raise InputError(f'quantities.{name}: {SUMMARY_FILE} has a column "{column}" already; rename it')


def warn_stale_field_files(directory: Path, file_stems: Iterable[str]) -> None:
    """Name the earlier predictions in `directory` of cases whose rows were written without fields.

    The ledger records neither the parameters nor the model of a file, so each one counts as stale.
    """
    recorded_names = OutputDirectory(directory).recorded_names | read_name_list(directory)
    names = (stem + suffix for stem in file_stems for suffix in PREDICTION_SUFFIXES)
    if stale_names := [name for name in names if name in recorded_names and (directory / name).exists()]:
        warn_user(
            f"{directory}: --summary-only did not update {join_names(stale_names)}, which may be from other "
            f"parameters or another model than the new rows of {SUMMARY_FILE}; predict without "
            "--summary-only to update the fields"
        )


def _build_cells(estimate: Estimate) -> Mapping[str, object]:
    """Return a quantity's cells, by the suffix of their column."""
    return {
        **flatten_estimate("", estimate),
        _METHOD_SUFFIX: "regression" if estimate.is_regression else "fields",
    }


def _get_row_key(name: object) -> str:
    return f"row {escape_csv_cell(name)}"
