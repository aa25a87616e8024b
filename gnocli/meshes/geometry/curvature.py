"""Normals and curvature of a piecewise linear curve or surface.

Both are computed at each corner of each facet, so that they can be discontinuous at a crease. Curvature is
positive where the normals diverge: 1 / R for a circle and, as the mean curvature, for a sphere.
"""

# S facets, K corners in total

import numpy as np

from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.vectors import (
    add_scaled,
    compute_cross_product,
    compute_dot_product,
    get_row,
    normalise_vector,
    set_row,
    subtract_vectors,
)
from gnocli.runtime.jit import compile_kernel

# The cosines of the largest angles between normals that count as smooth: a hexagon may be a coarse circle,
# and a decagonal prism a coarse cylinder. Curves allow more because KINK_RATIO also detects their corners.
SMOOTH_CURVE_COSINE = np.cos(np.radians(62))
SMOOTH_SURFACE_COSINE = np.cos(np.radians(40))
KINK_RATIO = 6.0  # a vertex whose angle is this many times that of any within two segments is a corner


def compute_corner_features(
    points: np.ndarray, facets: CsrArray, normals: np.ndarray, has_midsides: bool
) -> np.ndarray:
    """Return [K, 4]: the unit normal and the curvature. `normals` [S, 3] are the facets' unit normals."""
    corner_facets = facets.rows
    out = np.zeros((len(corner_facets), 4))
    out[:, :3] = normals[corner_facets]
    max_size = facets.sizes.max(initial=0)
    if max_size < 2:
        return out
    incidence = CsrArray.from_singletons(facets.indices).transpose(len(points))  # the corners at each vertex
    if max_size == 2:
        adjacent = np.full(len(out), -1)
        _fit_curve(
            points, facets.indices, normals, *incidence, has_midsides, adjacent, *np.zeros((2, len(out))), out
        )
    else:
        scratch = np.zeros(len(out)), *np.zeros((2, len(normals)))
        _fit_surface(
            points, *facets, corner_facets, facets.next_positions, normals, *incidence, *scratch, out
        )
    return out


@compile_kernel
def _fit_curve(
    points: np.ndarray,
    vertices: np.ndarray,
    normals: np.ndarray,
    incidence_offsets: np.ndarray,
    incidence: np.ndarray,
    has_midsides: bool,
    adjacent: np.ndarray,  # the next segment's corner at the same vertex, if smooth there
    angles: np.ndarray,  # sqrt(1 - cosine), about proportional to the turning angle
    curvatures: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fit the circle through each vertex and its two neighbours. Segment s has the corners 2s and 2s + 1."""
    for corner in range(len(vertices)):
        start = incidence_offsets[vertices[corner]]
        if incidence_offsets[vertices[corner] + 1] - start == 2:
            other = incidence[start] + incidence[start + 1] - corner
            cosine = compute_dot_product(get_row(normals, corner // 2), get_row(normals, other // 2))
            if cosine > SMOOTH_CURVE_COSINE:
                adjacent[corner] = other
                angles[corner] = np.sqrt(max(1 - cosine, 0.0))
    for corner in range(len(vertices)):
        other = adjacent[corner]
        if other < 0:
            continue
        max_angle = 1e-4
        for end in (corner ^ 1, other ^ 1):
            max_angle = max(max_angle, angles[end], angles[adjacent[end] ^ 1] if adjacent[end] >= 0 else 0.0)
        if angles[corner] > KINK_RATIO * max_angle:
            curvatures[corner] = np.nan
            continue
        a = subtract_vectors(get_row(points, vertices[corner ^ 1]), get_row(points, vertices[corner]))
        b = subtract_vectors(get_row(points, vertices[other ^ 1]), get_row(points, vertices[corner]))
        a_norm = np.sqrt(compute_dot_product(a, a))
        b_norm = np.sqrt(compute_dot_product(b, b))
        normal = normalise_vector(
            add_scaled(get_row(normals, corner // 2), a_norm / b_norm, get_row(normals, other // 2))
        )
        set_row(out, corner, normal)
        curvatures[corner] = (
            -2
            * (compute_dot_product(normal, a) / a_norm + compute_dot_product(normal, b) / b_norm)
            / (a_norm + b_norm)
        )
    for corner in range(len(vertices)):
        if adjacent[corner] < 0:
            curvatures[corner] = np.nan
    for corner in range(len(vertices)):
        curvature = curvatures[corner]
        end_curvature = curvatures[corner ^ 1]
        if np.isnan(curvature):
            # An arc keeps its curvature up to a sharp corner: reflect the normal of the other end.
            if not np.isnan(end_curvature):
                end_normal = get_row(out, corner ^ 1)
                chord = normalise_vector(
                    subtract_vectors(get_row(points, vertices[corner ^ 1]), get_row(points, vertices[corner]))
                )
                set_row(
                    out, corner, add_scaled(end_normal, -2 * compute_dot_product(end_normal, chord), chord)
                )
                out[corner, 3] = end_curvature
        elif has_midsides and not np.isnan(end_curvature + curvatures[adjacent[corner] ^ 1]):
            # Straight quadratic edges change direction only at every second vertex.
            out[corner, 3] = curvature / 2 + (end_curvature + curvatures[adjacent[corner] ^ 1]) / 4
        else:
            out[corner, 3] = curvature


@compile_kernel
def _fit_surface(
    points: np.ndarray,
    facet_offsets: np.ndarray,
    vertices: np.ndarray,
    corner_facets: np.ndarray,
    next_corners: np.ndarray,
    normals: np.ndarray,
    incidence_offsets: np.ndarray,
    incidence: np.ndarray,
    weights: np.ndarray,
    areas: np.ndarray,
    divergences: np.ndarray,
    out: np.ndarray,
) -> None:
    """Average normals with Max's weights, which are exact on a sphere; H is half their surface divergence."""
    for corner in range(len(vertices)):
        apex = next_corners[corner]
        a = subtract_vectors(get_row(points, vertices[corner]), get_row(points, vertices[apex]))
        b = subtract_vectors(get_row(points, vertices[next_corners[apex]]), get_row(points, vertices[apex]))
        if compute_dot_product(a, a) > 0 and compute_dot_product(b, b) > 0:
            # A midside point has a straight angle, whose sine of 0 is no usable weight.
            sine = np.sqrt(
                compute_dot_product(compute_cross_product(a, b), compute_cross_product(a, b))
                / (compute_dot_product(a, a) * compute_dot_product(b, b))
            )
            weights[apex] = (1.0 if sine < 0.5 and compute_dot_product(a, b) < 0 else sine) / np.sqrt(
                compute_dot_product(a, a) * compute_dot_product(b, b)
            )
    for corner in range(len(vertices)):
        facet_normal = get_row(normals, corner_facets[corner])
        normal_sum = (0.0, 0.0, 0.0)
        for slot in range(incidence_offsets[vertices[corner]], incidence_offsets[vertices[corner] + 1]):
            normal = get_row(normals, corner_facets[incidence[slot]])
            if compute_dot_product(facet_normal, normal) > SMOOTH_SURFACE_COSINE:
                normal_sum = add_scaled(normal_sum, weights[incidence[slot]], normal)
        if compute_dot_product(normal_sum, normal_sum) > 0:
            set_row(out, corner, normalise_vector(normal_sum))
    for corner in range(len(vertices)):
        facet = corner_facets[corner]
        point = get_row(points, vertices[corner])
        # ∫ div n = ∮ n · outward; the same integral of the position is twice the signed area.
        edge = subtract_vectors(get_row(points, vertices[next_corners[corner]]), point)
        outward = compute_cross_product(edge, get_row(normals, facet))
        normal_sum = add_scaled(get_row(out, corner), 1.0, get_row(out, next_corners[corner]))
        divergences[facet] += compute_dot_product(normal_sum, outward) / 2
        areas[facet] += compute_dot_product(
            subtract_vectors(point, get_row(points, vertices[facet_offsets[facet]])), outward
        )
    for corner in range(len(vertices)):
        facet_normal = get_row(normals, corner_facets[corner])
        divergence = 0.0
        area = 0.0
        for slot in range(incidence_offsets[vertices[corner]], incidence_offsets[vertices[corner] + 1]):
            facet = corner_facets[incidence[slot]]
            if compute_dot_product(facet_normal, get_row(normals, facet)) > SMOOTH_SURFACE_COSINE:
                divergence += divergences[facet] * np.sign(areas[facet])
                area += abs(areas[facet])
        out[corner, 3] = divergence / area if area > 0 else 0.0
