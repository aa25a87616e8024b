"""Matplotlib figures as PNGs. They contain no user-defined names; the page adds those as HTML text."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from gnocli.report.assessment import History
from gnocli.report.curves import Line
from gnocli.report.rasteriser import RasterView
from gnocli.report.views import ScatterView

BLUE = "#2563a8"
ORANGE = "#d9730d"
GREY = "#6b7480"
_SIDE_COLOURS = {"": BLUE, "upper": BLUE, "lower": ORANGE}
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 5),
    "legend.frameon": False,
    "text.parse_math": False,
}
_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:g}%")


def render_as_png[**Arguments](draw_figure: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw_figure)
    def render_figure(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> bytes:
        with matplotlib.style.context(["default", _STYLE]):
            draw_figure(*arguments, **keywords).savefig(file := io.BytesIO(), format="png", dpi=150)
        return file.getvalue()

    return render_figure


def create_chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.6, 3.1))
    return figure, figure.add_axes((0.16, 0.15, 0.81, 0.79), xlabel=x_label, ylabel=y_label)


@render_as_png
def plot_learning_curves(history: History) -> Figure:
    figure, axes = create_chart("seconds of training", "centred error")
    seconds = [row["seconds"] for row in history]
    for split, colour in (("training", GREY), ("validation", BLUE)):
        axes.plot(
            seconds, [max(row[f"{split}_error"], 1e-9) for row in history], ".-", color=colour, label=split
        )
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    tick_multiples = range(1, 10) if high < 4 * low else (1, 2, 5) if high < 300 * low else (1,)
    axes.yaxis.set(
        major_locator=LogLocator(subs=tick_multiples),
        major_formatter=_PERCENT,
        minor_formatter=NullFormatter(),
    )
    axes.grid(axis="y", alpha=0.25)
    axes.legend()
    return figure


@render_as_png
def plot_parity(true: Sequence[float], predicted: Sequence[float], margins: Sequence[float]) -> Figure:
    figure, axes = create_chart("true", "predicted")
    axes.errorbar(true, predicted, margins or None, fmt="o", markersize=3.5, color=BLUE, ecolor="#b3c8e0")
    axes.axline((true[0], true[0]), slope=1, color=GREY, linewidth=0.8)
    axes.locator_params(nbins=5)
    return figure


@render_as_png
def plot_case_errors(errors: Sequence[float]) -> Figure:
    figure, axes = create_chart("cases, from best to worst", "centred error")
    edges = np.arange(len(errors) + 1) + 0.5
    axes.stairs(sorted(errors), edges, fill=True, color=BLUE, alpha=0.85)
    axes.axhline(float(np.mean(errors)), color=ORANGE, linewidth=1, label="mean")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(_PERCENT)
    axes.legend(loc="upper left")
    return figure


@render_as_png
def plot_comparison(
    view: RasterView | ScatterView, true: np.ndarray, predicted: np.ndarray, error: np.ndarray
) -> Figure:
    """Draw the truth, the prediction on the same scale, and the error. The values are the view's samples."""
    rows, columns = (
        view.pixel_mask.shape if isinstance(view, RasterView) else np.ptp(view.positions, axis=0)[::-1]
    )
    height = float(np.clip(3 * rows / columns, 0.5, 3))
    figure_height = height + 0.95
    figure = Figure((9.6, figure_height))
    low = min(true.min(), predicted.min())
    high = max(true.max(), predicted.max())
    value_scale = ScalarMappable(Normalize(low, high), "viridis")
    max_error = np.abs(error).max() or 1.0
    signed_scale = ScalarMappable(Normalize(-max_error, max_error), "coolwarm")
    error_scale = signed_scale if error.min() < 0 else ScalarMappable(Normalize(0, max_error), "OrRd")
    panels = (
        ("truth", true, value_scale),
        ("prediction", predicted, value_scale),
        ("error", error, error_scale),
    )
    for index, (title, values, scale) in enumerate(panels):
        axes = figure.add_axes(
            ((0.1 + 3.2 * index) / 9.6, 0.65 / figure_height, 3 / 9.6, height / figure_height), title=title
        )
        axes.set_axis_off()
        if isinstance(view, RasterView):
            image = np.zeros((*view.pixel_mask.shape, 4), np.uint8)
            colours = scale.to_rgba(values, bytes=True)
            colours[:, :3] = colours[:, :3] * view.shading[:, None]
            image[view.pixel_mask] = colours
            axes.imshow(image, origin="lower")
        else:
            marker_size = np.clip(20_000 / len(values), 1.5, 16)
            axes.scatter(
                view.positions[:, 0],
                view.positions[:, 1],
                s=marker_size,
                c=scale.to_rgba(values),
                linewidths=0,
            )
            axes.set_aspect("equal")
    for scale, left, width in ((value_scale, 1.2, 4.0), (error_scale, 6.8, 2.4)):
        bar_axes = figure.add_axes((left / 9.6, 0.4 / figure_height, width / 9.6, 0.11 / figure_height))
        figure.colorbar(scale, bar_axes, orientation="horizontal", ticks=MaxNLocator(5)).outline.set_visible(
            False
        )
    return figure


@render_as_png
def plot_curves(
    abscissa_label: str, true: Sequence[Line], predicted: Sequence[Line], error: Sequence[Line]
) -> Figure:
    figure = Figure((9.6, 2.8))
    left, right = figure.subplots(
        1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "bottom": 0.17, "top": 0.84}
    )
    for axes, name, lines, width, alpha in (
        (left, "truth", true, 4, 0.3),
        (left, "prediction", predicted, 1.1, 1),
        (right, "error", error, 1.1, 1),
    ):
        for side, abscissae, values in lines:
            label = f"{name}, {side} side" if side else name
            axes.plot(abscissae, values, color=_SIDE_COLOURS[side], linewidth=width, alpha=alpha, label=label)
    for axes in (left, right):
        axes.set_xlabel(abscissa_label)
        handles = {line.get_label(): line for line in axes.lines}  # one entry for the lines of all components
        axes.legend(handles=list(handles.values()), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure
