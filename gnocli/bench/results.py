"""A suite's result, and its rendering as text, JSON and a plot."""

import json
import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from gnocli.runtime.storage import write_atomically, write_text

Cell = str | bool | int | float | None
Row = Mapping[str, Cell]


@dataclass(frozen=True)
class Table:
    """Each row maps column headings, with their units, to values. A row may omit columns."""

    title: str
    rows: Sequence[Row]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def format_rows(self) -> list[list[str]]:
        return [[_format_cell(row.get(column)) for column in self.columns] for row in self.rows]


@dataclass(frozen=True)
class Plot:
    """One panel, with a line of (x, y) points for each name."""

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    x_scale: str = "log"
    y_scale: str = "log"


@dataclass(frozen=True)
class SuiteResult:
    suite: str
    hardware: str
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()

    def to_json(self) -> dict[str, Any]:
        """Return JSON-compatible data, with None for NaN and infinity."""
        return json.loads(json.dumps(asdict(self)), parse_constant=lambda _: None)

    def write_files(self, directory: Path) -> list[Path]:
        """Write the JSON and the plots under an unused file name, and return their paths."""
        stem = self.suite
        number = 1
        while any((directory / f"{stem}{suffix}").exists() for suffix in (".json", ".png")):
            number += 1
            stem = f"{self.suite}-{number}"
        paths = [directory / f"{stem}.json"]
        write_text(paths[0], json.dumps(self.to_json(), indent=2) + "\n")
        if self.plots and find_spec("matplotlib"):  # a GPU node may lack it
            paths.append(directory / f"{stem}.png")
            self._write_plots(paths[1])
        return paths

    def _write_plots(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure((4.8 * len(self.plots), 4.2), layout="constrained")
        figure.supxlabel(self.hardware, fontsize="small")
        for plot, axes in zip(self.plots, figure.subplots(1, len(self.plots), squeeze=False)[0], strict=True):
            for name, points in plot.lines.items():
                if points:
                    axes.plot(*zip(*sorted(points), strict=True), "o-", label=name)
            axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
            if axes.lines:
                axes.set(xscale=plot.x_scale, yscale=plot.y_scale)
                axes.legend(fontsize="small")
            axes.grid(alpha=0.3)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=130)


def create_summary_row(label: str, value: float | str) -> Row:
    """`value` is a measurement, or the reason that there is none."""
    return {"what": label, "measured": value}


def describe_hardware(device: torch.device) -> str:
    software = f"torch {torch.__version__}"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {software}"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    if device.type == "mps":
        return f"the GPU of {name} (MPS), {software}"
    instruction_set = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({instruction_set}), threads: {torch.get_num_threads()}, {software}"


def _format_cell(value: Cell) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if isinstance(value, int) or (math.isfinite(value) and abs(value) >= 100):
        return f"{round(value):,}"
    return f"{value:.3g}"
