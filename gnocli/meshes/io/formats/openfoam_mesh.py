"""The parts of a polyMesh that fields need and VTK's reader does not expose. Each is read on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from gnocli.meshes.concatenation import compute_offsets
from gnocli.meshes.io.formats.openfoam_syntax import Dictionary, Parser, find_file, get_number, get_word


@dataclass(frozen=True)
class Patch:
    name: str
    type: str
    groups: tuple[str, ...]
    faces: slice
    neighbour_name: str  # of a cyclic patch


class PolyMesh:
    def __init__(self, directories: Sequence[Path]) -> None:
        """`directories` are the polyMesh directories up to one time, latest first."""
        self.directories = tuple(directories)

    @cached_property
    def patches(self) -> dict[str, Patch]:
        entries = self._open_file("boundary").read_named_dictionaries()
        return {name: _create_patch(name, entry) for name, entry in entries.items()}

    @cached_property
    def cell_zones(self) -> dict[str, np.ndarray]:
        entries = self._open_file("cellZones").read_named_dictionaries()
        return {name: np.asarray(entry["cellLabels"][-1], np.int64) for name, entry in entries.items()}

    @cached_property
    def owner(self) -> np.ndarray:
        return self._open_file("owner").read_array("label")

    @cached_property
    def faces(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and point indices."""
        return self._open_file("faces").read_faces()

    @cached_property
    def wall_distances(self) -> np.ndarray:
        """For each boundary face, the distance from its cell's centroid along its normal; NaN inside."""
        neighbour = self._open_file("neighbour").read_array("label")
        neighbour = neighbour[neighbour >= 0]
        is_boundary_cell = np.zeros(max(self.owner.max(), neighbour.max(initial=0)) + 1, bool)
        is_boundary_cell[self.owner[len(neighbour) :]] = True
        owned = np.flatnonzero(is_boundary_cell[self.owner])
        adjacent = np.flatnonzero(is_boundary_cell[neighbour])
        faces = np.r_[owned, adjacent]
        cells = np.unique(np.r_[self.owner[owned], neighbour[adjacent]], return_inverse=True)[1]
        offsets, indices = self.faces
        sizes = np.diff(offsets)[faces]
        starts = compute_offsets(sizes)
        indices = indices[np.repeat(offsets[faces] - starts[:-1], sizes) + np.arange(starts[-1])]
        points = self._open_file("points").read_array("vector")
        centres, areas = compute_face_geometry(points[indices], starts)
        areas[len(owned) :] *= -1  # outward from the neighbour
        # As in OpenFOAM: pyramids from each face to the mean of the face centres.
        apexes = _average_by_index(centres, cells, np.ones(len(cells)))[cells]
        volumes = np.vecdot(areas, centres - apexes)
        centroids = _average_by_index(0.75 * centres + 0.25 * apexes, cells, volumes)[cells]
        distances = np.full(len(self.owner), np.nan)
        distances[faces] = np.vecdot(areas, centres - centroids) / np.linalg.norm(areas, axis=1)
        distances[: len(neighbour)] = np.nan
        return distances

    def _open_file(self, name: str) -> Parser:
        paths = [directory / name for directory in self.directories]
        return Parser(next(filter(find_file, paths), paths[-1]), self.directories[-1].parents[1])


def compute_face_geometry(corners: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid and area vector of each polygon `corners[offsets[i]:offsets[i + 1]]`."""
    corners = corners.astype(np.float64)
    faces = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    successors = np.arange(1, len(corners) + 1)
    successors[offsets[1:] - 1] = offsets[:-1]
    means = _average_by_index(corners, faces, np.ones(len(faces)))[faces]
    triangle_areas = np.cross(corners - means, corners[successors] - means) / 2
    triangle_centres = (corners + corners[successors] + means) / 3
    weights = np.linalg.norm(triangle_areas, axis=1)
    return _average_by_index(triangle_centres, faces, weights), np.add.reduceat(triangle_areas, offsets[:-1])


def _average_by_index(vectors: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(indices, weights * column) for column in vectors.T])
    return sums / np.bincount(indices, weights)[:, None]


def _create_patch(name: str, entry: Dictionary) -> Patch:
    patch_type = get_word(entry, "type")
    groups = entry.get("inGroups", [[]])[-1]
    start = int(get_number(entry, "startFace"))
    return Patch(
        name=name,
        type=patch_type,
        groups=(*(groups if isinstance(groups, list) else ()), *(["wall"] if patch_type == "wall" else [])),
        faces=slice(start, start + int(get_number(entry, "nFaces"))),
        neighbour_name=get_word(entry, "neighbourPatch"),
    )
