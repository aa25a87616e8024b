"""The views in which a mesh is plotted: a plane, a surface, a section, a curve or scattered nodes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.features import Geometry, map_to_nodes
from gnocli.meshes.geometry.surface import find_flat_directions
from gnocli.meshes.geometry.topology import MeshTopology
from gnocli.meshes.geometry.vectors import compute_extents
from gnocli.meshes.surfaces.surface import SurfaceFrame
from gnocli.report.curves import CurveView, build_curve_view
from gnocli.report.rasteriser import FieldSampler, RasterView, build_raster_view, compute_camera_axes
from gnocli.report.zoom import Zoom, find_zoom, is_within_bounds
from gnocli.surrogate.prediction import Prediction
from gnocli.surrogate.quantities.regions import build_body, is_point_cloud

MAX_SCATTER_POINTS = 20_000
_MIN_STRIP_ELEMENTS = 4
_ZOOM_CAPTION = "close-up"


@dataclass(frozen=True, eq=False)
class ScatterView:
    caption: str
    positions: np.ndarray  # [n, 2] the projected nodes, from back to front
    sample_field: FieldSampler


View = RasterView | ScatterView | CurveView


def build_views(prediction: Prediction, frame: SurfaceFrame | None = None) -> list[View]:
    """Return the views of the prediction's main mesh. A solid gets two: its surface, and a cross-section.

    `frame` is that of a model that reads the surface, and locates the body in an external flow.
    """
    case = prediction.case
    geometry = case.geometry
    if is_point_cloud(case):
        return [_build_scatter_view(case, find_zoom(case, None))]
    topology = build_body(case, prediction.encoding.read_options)
    elements = topology.elements
    vertices = CsrArray(geometry.vertex_offsets, geometry.vertex_rows)
    if topology.dim == 1:
        segments = elements.connectivity.indices.reshape(-1, 2)
        curve_view = build_curve_view(topology.points, segments, elements.cells, vertices.average_indexed)
        return [curve_view or _build_scatter_view(case, None)]
    if topology.dim == 2:
        if curve_view := _build_strip_view(topology, vertices):
            return [curve_view]
        zoom = find_zoom(case, frame) if len(find_flat_directions(topology.points)) else None
        return [_build_sheet_view(topology, vertices, zoom)]
    zoom = find_zoom(case, frame)
    # Around a body, the parts show the surface with its own values.
    surface_views = [] if zoom and case.parts else _build_surface_views(geometry, topology, vertices, zoom)
    return [*surface_views, *_build_section_views(topology, vertices, zoom)]


def _build_sheet_view(topology: MeshTopology, vertices: CsrArray, zoom: Zoom | None) -> RasterView:
    elements = topology.elements
    element_indices, edges = _get_facets(topology, np.flatnonzero(elements.dimensions == 2))
    corners = elements.connectivity.indices[elements.connectivity.offsets[element_indices]]
    return build_raster_view(
        _ZOOM_CAPTION if zoom else "",
        topology.points,
        np.column_stack([corners, edges.indices.reshape(-1, 2)]),
        elements.cells[element_indices],
        vertices.average_indexed,
        zoom.bounds if zoom else None,
    )


def _build_strip_view(topology: MeshTopology, vertices: CsrArray) -> CurveView | None:
    """Return the centre line of a surface that is one cell wide, as is a patch of a 2D OpenFOAM case."""
    elements = topology.elements
    if topology.thickness or len(elements) < _MIN_STRIP_ELEMENTS or elements.dimensions.min() < 2:
        return None
    for coordinates in topology.points.T[::-1]:
        heights = coordinates - (coordinates.min() + coordinates.max()) / 2
        if not _find_cut_elements(topology, heights).all():
            continue
        edge_elements, edges = _get_facets(topology, np.arange(len(elements)))
        ends = np.sort(edges.indices.reshape(-1, 2), axis=1)
        is_crossing = (heights[ends[:, 0]] > 0) != (heights[ends[:, 1]] > 0)
        ends, segments = np.unique(ends[is_crossing], axis=0, return_inverse=True)
        interpolate_to_plane = _create_edge_interpolator(heights, ends[:, 0], ends[:, 1])
        return build_curve_view(
            interpolate_to_plane(topology.points),
            segments.reshape(-1, 2),
            elements.cells[edge_elements[is_crossing][::2]],
            lambda values: interpolate_to_plane(vertices.average_indexed(values)),  # noqa: B023
        )
    return None


def _build_surface_views(
    geometry: Geometry, topology: MeshTopology, vertices: CsrArray, zoom: Zoom | None
) -> list[RasterView]:
    """With `zoom`, only the body's facets are drawn, since the far field's would occlude them."""
    faces = CsrArray(geometry.facet_offsets, topology.point_to_vertex[geometry.facet_points].astype(np.int32))
    triangles = np.column_stack(
        [faces.indices[faces.offsets[faces.rows]], faces.indices, faces.indices[faces.next_positions]]
    )
    cells = geometry.facet_cells[faces.rows]
    if zoom:
        is_visible = is_within_bounds(topology.points, zoom.body_bounds)[triangles].any(1)
        triangles = triangles[is_visible]
        cells = cells[is_visible]
    if not len(triangles):
        return []
    caption = f"boundary, {_ZOOM_CAPTION}" if zoom else "outside"
    return [build_raster_view(caption, topology.points, triangles, cells, vertices.average_indexed)]


def _build_section_views(topology: MeshTopology, vertices: CsrArray, zoom: Zoom | None) -> list[RasterView]:
    """Cut through the body of `zoom`, or else across the thinnest axis.

    Each cut face is a segment, joined to the centroid of its cell's cut.
    """
    axis = zoom.section_axis if zoom else 2 - int(compute_extents(topology.points)[::-1].round(12).argmin())
    offset = zoom.section_offset if zoom else np.median(topology.centres[:, axis])
    heights = topology.points[:, axis] - offset
    is_cut = _find_cut_elements(topology, heights) & (topology.elements.dimensions == 3)
    if not is_cut.any():
        return []
    face_elements, faces = _get_facets(topology, np.flatnonzero(is_cut))
    is_above = heights > 0
    is_crossing = is_above[faces.indices] != is_above[faces.indices[faces.next_positions]]
    interpolate_on_edges = _create_edge_interpolator(
        heights, faces.indices[is_crossing], faces.indices[faces.next_positions][is_crossing]
    )
    elements, polygon_indices = np.unique(face_elements[faces.rows[is_crossing]], return_inverse=True)
    polygons = CsrArray.from_singletons(polygon_indices).transpose(len(elements))

    def interpolate_to_plane(values: np.ndarray) -> np.ndarray:
        edge_values = interpolate_on_edges(values)
        return np.concatenate([edge_values, polygons.average_indexed(edge_values)])

    edge_count = len(polygon_indices)
    displayed_offset = offset if abs(offset) > 1e-7 * np.ptp(heights) else 0  # omits rounding errors
    caption = f"section at {'xyz'[axis]} = {displayed_offset:.3g}"
    return [
        build_raster_view(
            f"{caption}, {_ZOOM_CAPTION}" if zoom else caption,
            interpolate_to_plane(topology.points),
            np.column_stack([edge_count + polygon_indices[::2], np.arange(edge_count).reshape(-1, 2)]),
            topology.elements.cells[elements[polygon_indices[::2]]],
            lambda values: interpolate_to_plane(vertices.average_indexed(values)),
            zoom.bounds if zoom else None,
        )
    ]


def _build_scatter_view(case: LoadedCase, zoom: Zoom | None) -> ScatterView | CurveView:
    mesh = case.mesh
    geometry = case.geometry
    node_indices = np.random.default_rng(0).permutation(geometry.point_count or len(geometry.positions))
    if zoom:
        node_indices = node_indices[is_within_bounds(geometry.positions[node_indices], zoom.bounds)]
    node_indices = node_indices[:MAX_SCATTER_POINTS]
    points = geometry.positions[node_indices]
    is_straight = len(find_flat_directions(points)) >= 2
    axis = int(compute_extents(points).argmax())
    positions = points[:, [axis]] if is_straight else (points - points[0]) @ compute_camera_axes(points).T
    order = positions[:, -1].argsort()

    def sample_field(values: np.ndarray, location: str) -> np.ndarray:
        node_values = map_to_nodes(mesh, geometry, values, "cells" if location == "cells" else "points")
        return node_values[node_indices[order]]

    if is_straight:
        return CurveView(
            "xyz"[axis], lambda values, location: [("", positions[order, 0], sample_field(values, location))]
        )
    return ScatterView(_ZOOM_CAPTION if zoom else "", positions[order, :2], sample_field)


def _get_facets(topology: MeshTopology, element_indices: np.ndarray) -> tuple[np.ndarray, CsrArray]:
    return topology.elements.get_facets(
        CsrArray(topology.elements.facet_offsets, np.empty(0)).get_positions(element_indices)
    )


def _find_cut_elements(topology: MeshTopology, heights: np.ndarray) -> np.ndarray:
    """Return the mask of the elements that cross the plane. `heights` are the vertices' signed distances."""
    members = topology.elements.connectivity
    return ~members.reduce_all(heights > 0) & ~members.reduce_all(heights <= 0)


def _create_edge_interpolator(
    heights: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from values at the vertices to values where each edge has the height zero."""
    fractions = heights[starts] / (heights[starts] - heights[ends])
    return lambda values: values[starts] + ((values[ends] - values[starts]).T * fractions).T
