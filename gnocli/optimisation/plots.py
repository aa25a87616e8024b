"""The figures of a search's report. They contain no user-defined names; the page adds those as HTML text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gnocli.meshes.surfaces.simplices import section_triangles
from gnocli.meshes.surfaces.surface import Surface
from gnocli.report.figures import BLUE, GREY, ORANGE, create_chart, render_as_png
from gnocli.report.rasteriser import build_raster_view

_SHAPE_STYLES = (("before", GREY), ("after", BLUE))
_SECTION_FRACTION = 0.4871  # of an extent: near the middle, where a symmetric part has vertices


@render_as_png
def plot_designs(
    labels: tuple[str, str], points: np.ndarray, is_feasible: np.ndarray, line: np.ndarray, line_label: str
) -> Figure:
    """Draw `points` [n, 2], and `line` [m, 2]: the best values so far, or the front."""
    figure, axes = create_chart(*labels)
    for mask, label, colour, marker in (
        (is_feasible, "feasible", BLUE, "o"),
        (~is_feasible, "infeasible", GREY, "x"),
    ):
        if mask.any():
            axes.scatter(
                points[mask, 0],
                points[mask, 1],
                s=10,
                color=colour,
                marker=marker,
                alpha=0.5,
                linewidths=0.7,
                label=label,
            )
    if len(line):
        axes.plot(*line.T, ".-", markersize=3, linewidth=1, color=ORANGE, label=line_label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=labels[0] == "evaluation"))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.97), ncols=3)
    return figure


@render_as_png
def plot_sections(surfaces: Sequence[Surface], axes_indices: Sequence[int]) -> Figure:
    """Overlay the outlines of plane shapes, or the sections of solids across their two shortest extents."""
    bounds = surfaces[-1].bounds
    extents = np.ptp(bounds, axis=0)
    is_plane = surfaces[0].dim == 1
    normal_axes = [3 - sum(axes_indices)] if is_plane else np.argsort(extents)[:2].tolist()
    plane_axes = [[axis for axis in range(3) if axis != normal_axis] for normal_axis in normal_axes]
    heights = [float(np.clip(8 * extents[up] / extents[right], 1, 3)) for right, up in plane_axes]
    figure = Figure((9.6, sum(heights) + 0.9 * len(heights)), layout="constrained")
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, normal_axis, (right, up) in zip(panels, normal_axes, plane_axes, strict=True):
        for surface, (label, colour) in zip(surfaces, _SHAPE_STYLES, strict=True):
            offset = surface.bounds[:, normal_axis] @ (1 - _SECTION_FRACTION, _SECTION_FRACTION)
            corners = surface.corners
            segments = (
                corners if is_plane else section_triangles(corners, corners[:, :, normal_axis] - offset)[1]
            )
            axes.add_collection(LineCollection(list(segments[:, :2, [right, up]]), color=colour, label=label))
        axes.set(aspect="equal", xlabel="xyz"[right], ylabel="xyz"[up])
    figure.legend(handles=list(panels[0].collections), loc="outside upper center", ncols=2)
    return figure


@render_as_png
def plot_solids(surfaces: Sequence[Surface]) -> Figure:
    """Draw two surfaces side by side, on one scale."""
    corners = np.concatenate([surface.bounds for surface in surfaces])
    figure = Figure((9.6, 3.2), layout="constrained")
    for axes, surface, (label, colour) in zip(figure.subplots(1, 2), surfaces, _SHAPE_STYLES, strict=True):
        # Degenerate triangles at the corners of the common bounding box give both images one camera.
        box = np.stack(np.meshgrid(*np.c_[corners.min(0), corners.max(0)]), -1).reshape(-1, 1, 3)
        points = np.concatenate([surface.corners, box.repeat(3, axis=1)]).reshape(-1, 3)
        triangles = np.arange(len(points)).reshape(-1, 3)
        view = build_raster_view("", points, triangles, triangles[:, 0], np.asarray)
        image = np.ones((*view.pixel_mask.shape, 3))
        image[view.pixel_mask] = view.shading[:, None] ** 2 * (0.4 + 0.6 * np.array(to_rgb(colour)))
        axes.imshow(image, origin="lower")
        axes.set_title(label)
        axes.set_axis_off()
    return figure
