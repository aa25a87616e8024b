"""What the connectivity of a surface's simplices gives: its topology, and its faceting error."""

# S simplices

from dataclasses import replace

import numpy as np

from gnocli.meshes.csr import CsrArray, label_components
from gnocli.meshes.geometry.vectors import compute_norms, dot_rows
from gnocli.meshes.surfaces.connectivity import weld_corners
from gnocli.meshes.surfaces.surface import Surface

_MIN_SMOOTH_COSINE = 0.75  # between adjacent normals; a larger angle is an edge of the design
_GAP_FACTORS = {1: 1 / 24, 2: 1 / 12}  # by dimension; the mean gap between a chord and its arc is κ h² / 12


def count_components_and_holes(surface: Surface) -> tuple[int, int] | None:
    """Return the number of components and their total genus, or None unless the surface is watertight."""
    vertices = weld_corners(surface)
    vertex_count = vertices.max() + 1
    vertices = vertices.compress(_find_proper_simplices(vertices), axis=0)
    keys = np.sort(_compute_edge_keys(vertices))
    if not (len(keys) and np.array_equal(keys[::2], keys[1::2]) and np.diff(keys[::2]).all()):
        return None
    simplices = CsrArray.from_sizes(np.full(len(vertices), surface.dim + 1), vertices.ravel())
    is_used = np.bincount(simplices.indices, minlength=vertex_count) > 0
    is_root = label_components(simplices, vertex_count) == np.arange(vertex_count)
    component_count = int((is_root & is_used).sum())
    euler_characteristic = int(is_used.sum()) - len(vertices) // 2
    return component_count, component_count - euler_characteristic // 2 if surface.dim == 2 else 0


def estimate_smooth_surface(surface: Surface) -> tuple[Surface, float]:
    """Shift each simplex by its estimated gap to the curved surface that it approximates.

    Returns:
        The shifted surface, and the mean spacing of the simplices where it is curved, or 0 if it is nowhere.
    """
    keys = _compute_edge_keys(weld_corners(surface))
    order = np.argsort(keys)
    matches = np.flatnonzero(np.diff(keys[order]) == 0)
    first = order[matches] // (surface.dim + 1)
    second = order[matches + 1] // (surface.dim + 1)
    is_smooth = dot_rows(surface.normals[first], surface.normals[second]) > _MIN_SMOOTH_COSINE
    turns = (surface.normals[second] - surface.normals[first]) * is_smooth[:, None]
    steps = surface.centres[second] - surface.centres[first]
    bends = _GAP_FACTORS[surface.dim] * dot_rows(turns, steps)
    gaps = np.bincount(np.r_[first, second], np.r_[bends, bends], len(surface.areas))
    corners = surface.corners + (gaps[:, None] * surface.normals)[:, None]
    # The sum of 1 keeps the rounding errors of flat faces from counting as curvature.
    spacing = np.abs(dot_rows(turns, steps)).sum() / (compute_norms(turns).sum() + 1)
    return replace(surface, corners=corners), float(spacing)


def _find_proper_simplices(vertices: np.ndarray) -> np.ndarray:
    """Return the mask of the simplices whose vertices are distinct."""
    columns = vertices.T
    return np.all([columns[index] != columns[index - 1] for index in range(len(columns))], axis=0)


def _compute_edge_keys(vertices: np.ndarray) -> np.ndarray:
    """Return [S (dim + 1)]: an integer for each edge of a triangle, or each end of a segment."""
    if vertices.shape[1] == 2:
        return vertices.ravel()
    vertex_count = vertices.max(initial=0) + 1
    following = vertices.take([1, 2, 0], axis=1)
    return (np.minimum(vertices, following) * vertex_count + np.maximum(vertices, following)).ravel()
