"""Mesh morphing for MMGP (Casenave et al., 2023): coordinates of each case's nodes on one reference shape."""

# N nodes, V vertices of a closed loop, C columns

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import LinearNDInterpolator, RBFInterpolator
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, depth_first_order
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.digests import compute_digest, list_cell_arrays
from gnocli.data.loading import LoadedCase
from gnocli.errors import InputError

_PHASE_COUNT = 4096  # of the search for the point of a loop that corresponds to the reference's first vertex
_MAX_CONTROL_POINTS = 400  # of a loop


@dataclass(frozen=True, eq=False)
class Morphing:
    """Transfers node values between one case and the reference mesh. Without coordinates it is the
    identity.
    """

    coordinates: np.ndarray | None = None  # of the case's nodes: [N, 2] in a region, or [N] along a curve
    reference_coordinates: np.ndarray | None = None

    def map_to_reference(self, values: np.ndarray) -> np.ndarray:
        return _interpolate_values(self.coordinates, values, self.reference_coordinates)

    def map_from_reference(self, values: np.ndarray) -> np.ndarray:
        return _interpolate_values(self.reference_coordinates, values, self.coordinates)


def compute_morphings(
    training_cases: Sequence[LoadedCase], test_cases: Sequence[LoadedCase], frame: CoordinateFrame
) -> list[Morphing]:
    """Return the morphing of each training case and then each test case, onto the finest training mesh.

    Raises:
        InputError: if the connectivities differ and the meshes are not plane regions or closed plane curves
            of one topology.
    """
    cases = [*training_cases, *test_cases]
    if (
        len({compute_digest(*list_cell_arrays(case.mesh.cells), case.geometry.point_nodes) for case in cases})
        == 1
    ):
        return [Morphing()] * len(cases)
    if len(frame.axes) != 2:
        raise InputError("the meshes differ in connectivity, and only meshes in a plane are morphed")
    reference = max(training_cases, key=lambda case: len(case.geometry.positions))
    reference_loops = _extract_loops(reference, frame)
    reference_coordinates = _morph_nodes(reference, reference_loops, frame)
    return [Morphing(_morph_nodes(case, reference_loops, frame), reference_coordinates) for case in cases]


def _morph_nodes(
    case: LoadedCase, reference_loops: Sequence[np.ndarray], frame: CoordinateFrame
) -> np.ndarray:
    """Match the boundaries by arc length, and extend their displacement inwards with a thin-plate spline."""
    loops = _extract_loops(case, frame)
    if len(loops) != len(reference_loops):
        raise InputError(
            f"{case.mesh.source} has {len(loops)} boundary loops and the reference mesh has "
            f"{len(reference_loops)}, so no morphing exists"
        )
    positions = frame.normalise_positions(case.geometry)
    if frame.dim == 1:
        if len(loops) > 1 or case.geometry.point_count < len(positions):
            raise InputError(f"{case.mesh.source}: a curve is morphed only as one loop with point data")
        return _align_arc_lengths(loops[0], reference_loops[0])[KDTree(loops[0]).query(positions)[1]]
    distances = cdist(*([loop.mean(0) for loop in each] for each in (loops, reference_loops)))
    hole_indices = 1 + linear_sum_assignment(distances[1:, 1:])[1]
    sources = []
    targets = []
    for loop, index in zip(loops, [0, *hole_indices], strict=True):
        reference_loop = reference_loops[index]
        stride = -(-len(loop) // _MAX_CONTROL_POINTS)
        arc_lengths = _align_arc_lengths(loop, reference_loop)[::stride]
        sources.append(loop[::stride])
        targets.append(_interpolate_values(_compute_arc_lengths(reference_loop), reference_loop, arc_lengths))
    return RBFInterpolator(np.vstack(sources), np.vstack(targets), smoothing=1e-12)(positions)


def _extract_loops(case: LoadedCase, frame: CoordinateFrame) -> list[np.ndarray]:
    """Return a region's boundary or a curve as anticlockwise loops [V, 2], by descending enclosed area."""
    is_curve = frame.dim == 1
    offsets = case.mesh.cells.offsets if is_curve else case.geometry.facet_offsets
    point_indices = case.mesh.cells.connectivity if is_curve else case.geometry.facet_points
    corners = (case.mesh.points[point_indices][:, frame.axes].astype(float) - frame.centre) / frame.half_size
    vertices, indices = np.unique(corners, axis=0, return_inverse=True)
    if len(offsets) < 4 or (np.diff(offsets) != 2).any() or (np.bincount(indices) != 2).any():
        raise InputError(f"{case.mesh.source}: the morphing needs closed loops of linear segments")
    graph = coo_array(
        (np.ones(len(offsets) - 1), (indices[::2], indices[1::2])), (len(vertices),) * 2
    ).tocsr()
    starts = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
    loops = [vertices[depth_first_order(graph, start, directed=False)[0]] for start in starts]
    loops = [loop if _compute_signed_area(loop) > 0 else loop[::-1] for loop in loops]
    return sorted(loops, key=_compute_signed_area, reverse=True)


def _compute_signed_area(loop: np.ndarray) -> float:
    x, y = loop.T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _scale_to_unit_box(loop: np.ndarray) -> np.ndarray:
    return (loop - loop.min(0)) / np.ptp(loop, axis=0)


def _compute_arc_lengths(loop: np.ndarray) -> np.ndarray:
    """Return [V] in [0, 1), measured in the unit box, so that the corners of rectangles correspond."""
    scaled = _scale_to_unit_box(loop)
    lengths = np.linalg.norm(np.roll(scaled, -1, 0) - scaled, axis=1)
    return (lengths.cumsum() - lengths) / lengths.sum()


def _align_arc_lengths(loop: np.ndarray, reference_loop: np.ndarray) -> np.ndarray:
    """Return the arc lengths of `loop`, with the cyclic shift that brings it closest to `reference_loop`."""
    phases = np.arange(_PHASE_COUNT) / _PHASE_COUNT
    spectrum, reference_spectrum = (
        np.fft.rfft(_interpolate_values(_compute_arc_lengths(each), _scale_to_unit_box(each), phases), axis=0)
        for each in (loop, reference_loop)
    )
    correlation = np.fft.irfft((reference_spectrum * spectrum.conj()).sum(1))
    return (_compute_arc_lengths(loop) + phases[correlation.argmax()]) % 1


def _interpolate_values(
    sources: np.ndarray | None, values: np.ndarray, targets: np.ndarray | None
) -> np.ndarray:
    """Interpolate `values` [N, C] linearly; a target outside the convex hull takes its nearest source's."""
    if sources is None or targets is None:
        return values
    if sources.ndim == 1:
        return np.column_stack([np.interp(targets, sources, column, period=1) for column in values.T])
    result = LinearNDInterpolator(sources, values)(targets)
    is_outside = np.isnan(result[:, 0])
    result[is_outside] = values[KDTree(sources).query(targets[is_outside])[1]]
    return result
