"""Measurement of a mesh's boundary, from its topology alone."""

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.csr import label_components
from gnocli.meshes.geometry.boundary import Facets, find_boundary
from gnocli.meshes.geometry.elements import extract_elements, get_cell_connectivity, validate_points
from gnocli.meshes.geometry.topology import build_topology
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows
from gnocli.meshes.mesh import Mesh
from gnocli.scaffold.boundary_summary import UNNAMED_GROUP, BoundarySummary, RegionSummary

_MAX_COMPONENTS = 6
_PART_MARGIN = 0.01  # of the part's size
_MAX_TESTED_FACETS = 256  # on each side of the concavity test
_MIN_CONCAVE_DEPTH = 0.005  # of the domain's size


def summarise_boundary(mesh: Mesh) -> BoundarySummary | None:
    """Return None unless the mesh is a valid surface or volume with a boundary."""
    try:
        elements = extract_elements(mesh, get_cell_connectivity(mesh))
        if elements.dimensions.max(initial=0) < 2:
            return None
        topology = build_topology(mesh, validate_points(mesh), elements, None, flatten=True)
    except InputError:  # training reports it
        return None
    facets = find_boundary(mesh.source, topology, np.empty((0, 3)), None).facets
    if not len(facets):
        return None
    bounds = _compute_bounds(facets)
    extents = np.ptp(bounds, axis=0)
    axes = np.flatnonzero(extents > 1e-6 * extents.max())
    probes = facets.centres[_sample_by_measure(compute_norms(facets.areas))]

    def summarise_region(mask: np.ndarray) -> RegionSummary:
        return _summarise_facets(facets.apply_mask(mask), axes, probes, _MIN_CONCAVE_DEPTH * extents.max())

    masks = {}
    for name in mesh.patches or mesh.groups:
        vertices = topology.point_to_vertex[mesh.groups.get(name, np.empty(0, int))]
        vertex_mask = np.zeros(len(facets.points), bool)
        vertex_mask[vertices[vertices >= 0]] = True
        if (mask := facets.vertices.reduce_all(vertex_mask)).any() and not mask.all():
            masks[name] = mask
    for name, part in mesh.parts.items():
        if (
            name not in mesh.groups
        ):  # it has its own tessellation, and stands for the facets in its bounding box
            margin = _PART_MARGIN * np.ptp(part.points, axis=0).max()
            is_inside = (facets.points > part.points.min(0) - margin) & (
                facets.points < part.points.max(0) + margin
            )
            masks[name] = facets.vertices.reduce_all(is_inside.all(1))
    masks[UNNAMED_GROUP] = ~np.any([np.zeros(len(facets), bool), *masks.values()], axis=0)
    is_inner = (np.abs(facets.centres[:, None] - bounds) > 1e-6 * extents.max())[:, :, axes].all((1, 2))
    components = [summarise_region(mask) for mask in _find_components(facets, is_inner)]
    return BoundarySummary(
        tuple(axes.tolist()),
        summarise_region(np.ones(len(facets), bool)),
        {name: summarise_region(mask) for name, mask in masks.items() if mask.any()},
        sorted(components, key=lambda region: region.centroid[extents[axes].argmax()]),
    )


def _find_components(facets: Facets, mask: np.ndarray) -> list[np.ndarray]:
    """Return a mask for each connected component of the facets in `mask`, or `mask` if there are many."""
    vertex_labels = label_components(facets.apply_mask(mask).vertices, len(facets.points))
    labels = vertex_labels[facets.vertices.indices[facets.vertices.offsets[:-1]]]
    distinct = np.unique(labels[mask])
    return [mask] if len(distinct) > _MAX_COMPONENTS else [mask & (labels == label) for label in distinct]


def _summarise_facets(
    facets: Facets, axes: np.ndarray, probes: np.ndarray, min_depth: float
) -> RegionSummary:
    """A facet is concave if one of `probes` lies more than `min_depth` beyond its plane."""
    measures = compute_norms(facets.areas)
    centroid = np.average(facets.centres, axis=0, weights=measures)
    offsets = facets.centres - centroid
    cones = dot_rows(offsets, facets.areas)
    rows = _sample_by_measure(measures)
    normals = facets.areas[rows] / measures[rows, None]
    depths = np.einsum("fk,pk->fp", normals, probes).max(1) - dot_rows(normals, facets.centres[rows])
    return RegionSummary(
        bounds=_compute_bounds(facets)[:, axes],
        measure=float(measures.sum()),
        centroid=centroid[axes],
        deviation=np.sqrt(np.average(np.square(offsets), axis=0, weights=measures))[axes],
        net_area=facets.areas.sum(0)[axes],
        projected_measure=np.abs(facets.areas).sum(0)[axes],
        enclosed_measure=float(cones.sum()),
        enclosed_moment=(cones @ offsets)[axes],
        concave_fraction=float(np.mean(depths > min_depth)),
    )


def _sample_by_measure(measures: np.ndarray) -> np.ndarray:
    """Return indices drawn with a probability proportional to `measures`."""
    return np.random.default_rng(0).choice(len(measures), _MAX_TESTED_FACETS, p=measures / measures.sum())


def _compute_bounds(facets: Facets) -> np.ndarray:
    columns = facets.points.T.take(facets.vertices.indices, axis=1)
    return np.array([columns.min(1), columns.max(1)])
