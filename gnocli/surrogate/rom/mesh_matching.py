"""The correspondence between two numberings of one mesh, whose points may also have been displaced."""

# P points that the elements use, E elements

from dataclasses import dataclass

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.meshes.csr import CsrArray
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.meshes.geometry.features import map_from_nodes, map_to_nodes
from gnocli.meshes.mesh import Location

_MAX_REFINEMENT_WORK = 1_000_000_000  # connectivity entries visited
_MAX_SYMMETRY_BREAKS = 64
_SEED_CANDIDATES = 4096


@dataclass(frozen=True, eq=False)
class Topology:
    """A mesh's elements and their points, without the boundary cells and unused points that formats add."""

    point_rows: np.ndarray  # [P] in the case's points
    cell_rows: np.ndarray  # [E] in the case's cells
    offsets: np.ndarray  # [E + 1]
    connectivity: np.ndarray  # indices into point_rows

    @property
    def elements(self) -> CsrArray:
        return CsrArray(self.offsets, self.connectivity)

    def get_rows(self, location: Location) -> np.ndarray:
        return self.point_rows if location == "points" else self.cell_rows

    def is_valid(self, point_count: int) -> bool:
        """Return whether all indices are in range, which the kernels do not check."""
        arrays = (self.point_rows, self.cell_rows, self.offsets, self.connectivity)
        return bool(
            all(array.ndim == 1 and array.dtype.kind == "i" and (array >= 0).all() for array in arrays)
            and len(self.offsets) == len(self.cell_rows) + 1
            and (np.diff(self.offsets) >= 0).all()
            and self.offsets[-1] == len(self.connectivity)
            and (self.connectivity < len(self.point_rows)).all()
            and (self.point_rows < point_count).all()
        )


@dataclass(frozen=True, eq=False)
class Correspondence:
    """Row `source[location][i]` of one case is row `target[location][i]` of the other."""

    source: dict[Location, np.ndarray]
    target: dict[Location, np.ndarray]

    def invert_mapping(self) -> "Correspondence":
        return Correspondence(self.target, self.source)

    def transfer_field(self, values: np.ndarray, location: Location, target: LoadedCase) -> np.ndarray:
        """Return a source field on the target's rows. Rows without a counterpart take their neighbours'."""
        row_count = len(target.mesh.points) if location == "points" else len(target.mesh.cells)
        rows = self.target[location]
        transferred = np.zeros((row_count, *values.shape[1:]))
        transferred[rows] = values[self.source[location]]
        if len(rows) < row_count:
            on_nodes = map_to_nodes(target.mesh, target.geometry, transferred, location)
            transferred = map_from_nodes(target.geometry, on_nodes, location)
            transferred[rows] = values[self.source[location]]
        return transferred


def extract_topology(case: LoadedCase) -> Topology:
    point_rows = np.sort(case.geometry.vertex_rows)
    indices = np.zeros(len(case.mesh.points), np.int32)
    indices[point_rows] = np.arange(len(point_rows))
    elements = get_cell_connectivity(case.mesh).take_rows(case.geometry.element_rows).remap_indices(indices)
    return Topology(point_rows, case.geometry.element_rows, elements.offsets, elements.indices)


def match_mesh(reference: Topology, reference_points: np.ndarray, case: LoadedCase) -> Correspondence | None:
    """Return the correspondence from the reference to a case, or None if their elements connect differently.

    `reference_points` need only be near the case's points. Callers compare the coordinates afterwards.
    """
    geometry = case.geometry
    if (len(geometry.vertex_rows), len(geometry.element_rows)) != (
        len(reference.point_rows),
        len(reference.cell_rows),
    ):
        return None
    topology = extract_topology(case)
    if len(topology.connectivity) != len(reference.connectivity):
        return None
    meshes = (reference.elements, topology.elements)
    positions = (
        _normalise_positions(reference_points[reference.point_rows], reference.elements),
        _normalise_positions(case.mesh.points[topology.point_rows], topology.elements),
    )
    for match_points in (_match_by_position, _match_by_connectivity):
        points = match_points(meshes, positions)
        if points is not None and (cells := _match_elements(meshes, points)) is not None:
            return Correspondence(
                {"points": reference.point_rows, "cells": reference.cell_rows},
                {"points": topology.point_rows[points], "cells": topology.cell_rows[cells]},
            )
    return None


type MeshPair = tuple[CsrArray, CsrArray]
type ArrayPair = tuple[np.ndarray, np.ndarray]


def _normalise_positions(points: np.ndarray, elements: CsrArray) -> np.ndarray:
    """Scale to the unit box, and move each point towards its elements, which separates coincident points."""
    points = points.astype(np.float64)
    extents = np.ptp(points, axis=0)
    points = (points - points.min(0)) / np.maximum(extents, 1e-3 * extents.max() or 1)
    if not len(elements.indices):
        return points
    return 0.75 * points + 0.25 * elements.transpose(len(points)).average_indexed(
        elements.average_indexed(points)
    )


def _find_nearest(queries: np.ndarray, points: np.ndarray, count: int) -> ArrayPair:
    from scipy.spatial import KDTree  # slow to import, and an identical numbering does not need it

    return KDTree(points, balanced_tree=False).query(queries, count)


def _match_by_position(meshes: MeshPair, positions: ArrayPair) -> np.ndarray | None:
    indices = _find_nearest(*positions, 1)[1]
    return indices if np.bincount(indices).max() == 1 else None


def _match_by_connectivity(meshes: MeshPair, positions: ArrayPair) -> np.ndarray | None:
    """Colour refinement (Weisfeiler-Leman). Positions only choose among points that are symmetric in it."""
    point_count = len(positions[0])
    if not len(meshes[0].indices):
        return None
    elements = meshes[0].append_rows(CsrArray(meshes[1].offsets, meshes[1].indices + np.int32(point_count)))
    incident = elements.transpose(2 * point_count)
    colours = np.zeros(2 * point_count, np.uint64)
    colour_count = 0
    break_count = 0
    for _ in range(_MAX_REFINEMENT_WORK // len(elements.indices)):
        colours = _mix_bits(colours) + _hash_lists(incident, _hash_lists(elements, colours))
        halves = colours.reshape(2, point_count)
        ordered = np.sort(halves)
        if not np.array_equal(*ordered):
            return None
        is_repeated = ordered[0, 1:] == ordered[0, :-1]
        if not is_repeated.any():
            return _pair_equal_keys(*halves)
        if point_count - is_repeated.sum() == colour_count:  # stable
            if (break_count := break_count + 1) > _MAX_SYMMETRY_BREAKS:
                return None
            first, second = (np.flatnonzero(half == ordered[0, 1:][is_repeated][0]) for half in halves)
            first = first[:_SEED_CANDIDATES]
            distances, indices = _find_nearest(positions[0][first], positions[1][second], 2)
            least_ambiguous = np.argmax(distances[:, 1] - distances[:, 0])
            colours[[first[least_ambiguous], point_count + second[indices[least_ambiguous, 0]]]] = break_count
        colour_count = point_count - is_repeated.sum()
    return None


def _match_elements(meshes: MeshPair, points: np.ndarray) -> np.ndarray | None:
    """Elements correspond if they have the same points, in any order."""
    keys = np.arange(len(points), dtype=np.uint64)
    first = _hash_lists(meshes[0], keys[points])
    second = _hash_lists(meshes[1], keys)
    indices = _pair_equal_keys(first, second)
    return indices if np.array_equal(first, second[indices]) else None


def _pair_equal_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    indices = np.empty(len(first), np.int64)
    indices[np.argsort(first)] = np.argsort(second)
    return indices


def _hash_lists(lists: CsrArray, keys: np.ndarray) -> np.ndarray:
    """Return a hash of each list's multiset of keys."""
    sums = np.zeros(len(lists.indices) + 1, np.uint64)
    np.cumsum(_mix_bits(keys)[lists.indices], out=sums[1:])
    return np.diff(sums[lists.offsets])


def _mix_bits(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, in arithmetic modulo 2^64."""
    keys = keys + 0x9E3779B97F4A7C15
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return keys ^ (keys >> 31)
