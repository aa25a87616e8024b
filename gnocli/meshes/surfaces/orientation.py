"""Repair of CAD triangulations: duplicate simplices, mixed windings, cavities and buried faces.

A closed component is oriented by its volume. Any other is oriented by rays, so it needs no connectivity
across gaps. Until `orient_surface` returns, the normals point out of the material.
"""

from dataclasses import replace

import numpy as np

from gnocli.meshes.geometry.vectors import dot_rows, normalise_rows
from gnocli.meshes.surfaces.connectivity import label_index_rows, match_sides, weld_corners
from gnocli.meshes.surfaces.rays import RayTree
from gnocli.meshes.surfaces.simplices import concatenate_surfaces, select_simplices, subdivide_surface
from gnocli.meshes.surfaces.surface import Surface, SurfaceFrame

_RAY_COUNT = 4000  # divided among the components by area
_MIN_COMPONENT_RAYS = 16
_MIN_CAVITY_RAYS = 256
_MAX_BOX_COUNT = 32
_UNOBSTRUCTED_WEIGHT = 10  # of a ray that crosses nothing, relative to one with an even number of crossings
_CONTACT_TOLERANCE = 1e-4  # solids that are closer, relative to the surface's size, touch
_MIN_BURIED_FRACTION = 2e-3
_PIECES_PER_LENGTH = 100  # the resolution of the curve in which two solids intersect


def orient_surface(surface: Surface, frame: SurfaceFrame) -> tuple[Surface, float]:
    """Return the exposed simplices with normals out of the domain, and the fraction of rays that leak.

    The areas of `surface` must follow the order of its corners. The fraction is 0 for a closed surface.
    """
    surface, vertices = _remove_duplicates(surface)
    sides = match_sides(vertices)
    components, signs = sides.label_components()
    is_closed = np.bincount(components.repeat(surface.dim + 1), sides.valences.ravel() != 2) == 0
    volumes = np.bincount(
        components, signs * dot_rows(surface.corners[:, 0] - surface.corners[0, 0], surface.areas)
    )
    surface = _flip_simplices(surface, signs * np.where(volumes < 0, -1, 1)[components])
    domain_sign = -1 if frame.side == "outside" else 1
    if is_closed.all() and (frame.side == "shell" or _has_disjoint_boxes(surface, components)):
        return _flip_simplices(surface, np.array([domain_sign])), 0.0
    tree = RayTree(surface)
    if not is_closed.all():
        mean_normal = domain_sign * np.array(frame.mean_normal)
        signs, is_wall = _vote_on_orientations(surface, tree, components, mean_normal)
        surface = _flip_simplices(surface, np.where(is_closed, 1, signs)[components])
        if frame.side == "shell":
            return surface, 0.0
        is_kept = is_closed | ~is_wall | is_wall.all()
        surface = select_simplices(surface, is_kept[components])
        components = (np.cumsum(is_kept) - 1)[components[is_kept[components]]]
        is_closed = is_closed[is_kept]
        tree = tree.refit_surface(surface)
    if is_closed.any():
        surface, components = _orient_cavities(surface, tree, components, is_closed, frame)
        tree = tree.refit_surface(surface)
    if components.any() and (exposed := _remove_buried_faces(surface, tree, components)) is not surface:
        surface = exposed
        tree = RayTree(surface)
    leak_fraction = 0.0 if is_closed.all() else _measure_leaks(surface, tree)
    return _flip_simplices(surface, np.array([domain_sign])), leak_fraction


def _has_disjoint_boxes(surface: Surface, components: np.ndarray) -> bool:
    """Return whether there are few components, and their bounding boxes are apart."""
    count = components.max() + 1
    if not 1 < count <= _MAX_BOX_COUNT:
        return bool(count == 1)
    boxes = np.array([select_simplices(surface, components == index).bounds for index in range(count)])
    gaps = (boxes[:, None, 0] - boxes[None, :, 1]).max(2)
    is_apart = np.maximum(gaps, gaps.T) > 4 * _CONTACT_TOLERANCE * np.ptp(surface.bounds, axis=0).max()
    return bool(is_apart.sum() == count * (count - 1))


def _flip_simplices(surface: Surface, signs: np.ndarray) -> Surface:
    return replace(surface, areas=surface.areas * signs[:, None])


def _remove_duplicates(surface: Surface) -> tuple[Surface, np.ndarray]:
    """Return the distinct simplices that have distinct vertices, and those vertices."""
    vertices = weld_corners(surface)
    lowest = np.minimum.reduce(list(vertices.T))
    highest = np.maximum.reduce(list(vertices.T))
    middle = sum(vertices.T) - lowest - highest
    labels, first_rows = label_index_rows(lowest, middle, highest)
    is_kept = np.zeros(len(labels), bool)
    is_kept[first_rows] = True
    is_kept &= (lowest < highest) if surface.dim == 1 else (lowest < middle) & (middle < highest)
    groups = {name: np.bincount(labels, mask)[labels] > 0 for name, mask in surface.groups.items()}
    return select_simplices(replace(surface, groups=groups), is_kept), vertices[is_kept]


def _sample_rays(
    surface: Surface, components: np.ndarray, min_counts: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the simplex, origin and direction of rays that are distributed by area in each component."""
    measures = np.bincount(components, surface.measures)
    counts = np.maximum(_RAY_COUNT * measures / measures.sum(), min_counts).astype(np.int64)
    owners = np.arange(len(counts)).repeat(counts)
    quantiles = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners] + 0.5) / counts[owners]
    order = components.argsort(kind="stable")
    positions = np.cumsum(surface.measures[order] / measures[components[order]])
    simplices = order[positions.searchsorted(owners + quantiles)]
    generator = np.random.default_rng(0)
    weights = generator.dirichlet(np.ones(surface.dim + 1), len(simplices))
    origins = surface.corners[simplices, 0] + np.einsum(
        "rk,rkc->rc", weights, surface.corners[simplices, : surface.dim + 1] - surface.corners[simplices, :1]
    )
    return simplices, origins, _sample_directions(surface, simplices, generator)


def _sample_directions(surface: Surface, simplices: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return directions on the side of each normal, in the plane of a curve."""
    offsets = generator.normal(size=(len(simplices), 3))
    if surface.dim == 1:
        offsets *= np.ptp(surface.bounds, axis=0) + np.abs(surface.areas).sum(0) > 0
    return surface.normals[simplices] + 0.95 * normalise_rows(offsets)


def _vote_on_orientations(
    surface: Surface, tree: RayTree, components: np.ndarray, mean_normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's sign, and whether it is a wall with material on both sides."""
    min_count = min(_MIN_COMPONENT_RAYS, 3 + 10 * _RAY_COUNT // (components.max() + 1))
    simplices, origins, directions = _sample_rays(surface, components, min_count)
    fronts = tree.count_crossings(origins, directions).counts
    backs = tree.count_crossings(origins, -directions).counts
    scores = [np.where(counts == 0, _UNOBSTRUCTED_WEIGHT, 1 - counts % 2) for counts in (fronts, backs)]
    # A line that crosses nothing else sees a sheet, whose side only the training surfaces can tell.
    sheet_votes = (fronts + backs == 0) * _UNOBSTRUCTED_WEIGHT * (normalise_rows(directions) @ mean_normal)
    owners = components[simplices]
    votes = np.bincount(owners, scores[0] - scores[1] + 4 * sheet_votes)
    is_wall = np.bincount(owners, np.where(fronts * backs % 2, 1, -np.maximum(*scores))) > 0
    return np.where(votes < 0, -1, 1), is_wall


def _compute_winding_numbers(
    surface: Surface, tree: RayTree, simplices: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """Return the number of solids just in front of `origins`. The median discards a ray through a gap."""
    generator = np.random.default_rng(1)
    directions = [_sample_directions(surface, simplices, generator) for _ in range(3)]
    return np.median([tree.count_crossings(origins, rows).signed_counts for rows in directions], axis=0)


def _orient_cavities(
    surface: Surface, tree: RayTree, components: np.ndarray, is_closed: np.ndarray, frame: SurfaceFrame
) -> tuple[Surface, np.ndarray]:
    """Reverse each closed component that lies in an odd number of others. Return also the components."""
    min_counts = np.where(is_closed, min(_MIN_CAVITY_RAYS, 1 + 10 * _RAY_COUNT // len(is_closed)), 1)
    simplices, origins, _ = _sample_rays(surface, components, min_counts)
    depths = np.full(len(is_closed), np.inf)
    np.minimum.at(depths, components[simplices], _compute_winding_numbers(surface, tree, simplices, origins))
    depths = np.where(is_closed, depths.clip(0), 0)[components]
    is_kept = (depths == 0) | (frame.side != "outside")  # the fluid around a body fills no cavity
    return select_simplices(_flip_simplices(surface, 1 - 2 * (depths % 2)), is_kept), components[is_kept]


def _measure_leaks(surface: Surface, tree: RayTree) -> float:
    """Return the fraction of lines that do not leave the material as often as they enter it."""
    _, origins, directions = _sample_rays(surface, np.zeros(len(surface.areas), np.int64), 1)
    fronts = tree.count_crossings(origins, directions).signed_counts
    backs = tree.count_crossings(origins, -directions).signed_counts
    return float(np.mean(fronts + 1 != backs))  # the origin is one exit


def _remove_buried_faces(surface: Surface, tree: RayTree, components: np.ndarray) -> Surface:
    """Return the boundary of the solids' union. A partly buried simplex is replaced by its exposed pieces."""
    # Another offset for each component buries the faces in contact, and one of two flush faces.
    distances = _CONTACT_TOLERANCE * np.ptp(surface.bounds, axis=0).max() * (1 + 0.618034 * components % 1)
    offsets = distances[:, None] * surface.normals
    inflated = replace(surface, corners=surface.corners + offsets[:, None])
    tree = tree.refit_surface(inflated, distances.max())
    simplices, origins, _ = _sample_rays(inflated, np.zeros_like(components), 1)
    if np.mean(_compute_winding_numbers(inflated, tree, simplices, origins) > 0) < _MIN_BURIED_FRACTION:
        return surface
    total = surface.measures.sum()
    length = np.sqrt(total) if surface.dim == 2 else total / 20
    pieces, parents = subdivide_surface(surface, length / _PIECES_PER_LENGTH)
    origins = pieces.centres + offsets[parents]
    is_exposed = _compute_winding_numbers(inflated, tree, parents, origins) <= 0
    is_whole = np.bincount(parents, ~is_exposed) == 0
    return concatenate_surfaces(
        [select_simplices(surface, is_whole), select_simplices(pieces, is_exposed & ~is_whole[parents])]
    )
