"""Selection of the boundary groups that are the design, and of the columns that their shape determines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.discovery import get_case_names
from gnocli.scaffold.boundary_summary import UNNAMED_GROUP, BoundarySummary, RegionSummary
from gnocli.scaffold.column_names import is_artificial_boundary, is_flow
from gnocli.scaffold.scan import DirectoryScan
from gnocli.surrogate.uncertainty.shape_parameters import fit_shape_parameters

_REMESHING_TOLERANCE = 0.005  # of a region's size
_DOMAIN_TOLERANCE = 0.05  # of the domain's extent, by which a mesher may move the outer boundary
_FAR_FIELD_RATIO = 10  # of the domain's smallest extent to the body's size
_MAX_BODY_EXTENT = 0.9  # of the domain's, along at least two axes
_MAX_CONVEX_FRACTION = 0.1  # the concave fraction up to which a group is the domain's hull
_MIN_SHAPE_SAMPLES = 8


@dataclass(frozen=True)
class GeometryProposal:
    axes: tuple[int, ...]  # along which the meshes extend; empty if they have no boundary
    body_groups: list[str]  # the walls of a body in a flow, whether or not its shape varies
    groups: list[str]  # data.geometry; empty for the whole boundary
    shape_varies: bool


def propose_geometry(scan: DirectoryScan) -> GeometryProposal:
    """The geometry is a body in a flow if only that body's shape varies, and otherwise the whole boundary."""
    boundaries = _list_boundaries(scan)
    if not boundaries:
        return GeometryProposal((), [], [], False)
    regions = {
        name: [boundary.groups[name] for boundary in boundaries]
        for name in boundaries[0].groups
        if all(name in boundary.groups for boundary in boundaries)
    }
    body_groups = _find_body_groups(boundaries, list(regions)) if is_flow(scan.fields) else []
    axes = boundaries[0].axes
    if any(_has_varying_shape(regions[name]) for name in body_groups):
        is_design = not _varies_outside_body(boundaries[0].whole, regions, body_groups)
        return GeometryProposal(axes, body_groups, body_groups if is_design else [], True)
    return GeometryProposal(
        axes, body_groups, [], any(map(_has_varying_shape, _list_regions(boundaries, [])))
    )


def find_shape_columns(scan: DirectoryScan, geometry: GeometryProposal, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that a cross-validated regression on the geometry's dimensions recovers.

    Where the cases may share their cells, none is returned, because POD interpolates over those columns.
    """
    if not (scan.table and geometry.shape_varies) or len({each.cell_count for each in scan.samples}) == 1:
        return []
    case_names = dict(zip(scan.train_paths, get_case_names(scan.train_paths), strict=True))
    rows = []
    boundaries = []
    for sample, boundary in zip(scan.samples, _list_boundaries(scan), strict=True):
        try:
            rows.append(scan.table.get_case_values(case_names[sample.path], sample.path, columns))
        except InputError:  # a few cases may lack their rows
            continue
        boundaries.append(boundary)
    if len(rows) < _MIN_SHAPE_SAMPLES:
        return []
    regions = _list_regions(boundaries, geometry.groups)
    matrix = np.hstack([[region.list_features() for region in samples] for samples in regions])
    # Cases with one shape count once, so that none validates the regression for another.
    scaled = matrix / np.maximum(np.abs(matrix).max(0), 1e-300)
    _, first_rows, shape_indices = np.unique(scaled.round(6), axis=0, return_index=True, return_inverse=True)
    features = [{str(index): value for index, value in enumerate(matrix[row].tolist())} for row in first_rows]
    values = {
        name: np.array([row[name] for row in rows]) for name in columns if not isinstance(rows[0][name], str)
    }
    return [parameter.name for parameter in fit_shape_parameters(features, shape_indices, values)]


def _list_boundaries(scan: DirectoryScan) -> list[BoundarySummary]:
    """Return each sample's boundary, or nothing unless all have one along the same axes."""
    boundaries = [sample.boundary for sample in scan.samples if sample.boundary]
    is_complete = len(boundaries) == len(scan.samples) and len({each.axes for each in boundaries}) == 1
    return boundaries if is_complete else []


def _list_regions(
    boundaries: Sequence[BoundarySummary], groups: Sequence[str]
) -> list[Sequence[RegionSummary]]:
    """Return the summaries over the cases of each of `groups`, or of the boundary and its components."""
    if groups:
        return [[boundary.groups[name] for boundary in boundaries] for name in groups]
    regions: list[Sequence[RegionSummary]] = [[boundary.whole for boundary in boundaries]]
    if len({len(boundary.components) for boundary in boundaries}) == 1:
        regions += zip(*(boundary.components for boundary in boundaries), strict=True)
    return regions


def _find_body_groups(boundaries: Sequence[BoundarySummary], names: Sequence[str]) -> list[str]:
    """Return the groups that lie inside the domain's convex hull, if the domain is on their outside."""

    def is_immersed(boundary: BoundarySummary, name: str) -> bool:
        region = boundary.groups[name]
        is_short = np.ptp(region.bounds, axis=0) < _MAX_BODY_EXTENT * np.ptp(boundary.whole.bounds, axis=0)
        return region.concave_fraction > 0.5 and int(is_short.sum()) >= 2

    body_groups = [
        name
        for name in names
        if not is_artificial_boundary(name) and all(is_immersed(boundary, name) for boundary in boundaries)
    ]
    if not body_groups or UNNAMED_GROUP in body_groups:
        return []
    regions = [boundaries[0].groups[name] for name in body_groups]
    centroid = np.average([each.centroid for each in regions], 0, [each.measure for each in regions])
    enclosed_measure = sum(
        each.enclosed_measure + (each.centroid - centroid) @ each.net_area for each in regions
    )
    return body_groups if enclosed_measure < 0 else []  # it is positive for a section of a duct


def _varies_outside_body(
    domain: RegionSummary, regions: Mapping[str, Sequence[RegionSummary]], body_groups: Sequence[str]
) -> bool:
    """Whether the shape of another wall varies, or the size of a domain that confines the body."""
    extents = np.ptp(domain.bounds, axis=0)
    body_size = np.ptp(np.vstack([regions[name][0].bounds for name in body_groups]), axis=0).max()
    is_confined = extents.min() < _FAR_FIELD_RATIO * body_size
    for name, samples in regions.items():
        if name in body_groups or is_artificial_boundary(name):
            continue
        if any(each.concave_fraction > _MAX_CONVEX_FRACTION for each in samples) and _has_varying_shape(
            samples
        ):
            return True
        movements = np.ptp([each.bounds for each in samples], axis=0)
        if is_confined and (movements > _DOMAIN_TOLERANCE * extents).any():
            return True
    return False


def _has_varying_shape(samples: Sequence[RegionSummary]) -> bool:
    """Whether a region's dimensions differ between the cases by more than remeshing explains."""
    lengths = np.array([np.hstack([*each.bounds, each.centroid, each.deviation]) for each in samples])
    size = np.ptp(samples[0].bounds, axis=0).max()
    return bool(np.ptp(lengths, axis=0).max() > _REMESHING_TOLERANCE * size)
