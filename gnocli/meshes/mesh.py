"""A mesh with its fields at one time, as NumPy arrays that need no mesh library."""

# P points, M cells, F faces of a patch

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gnocli.meshes.cell_types import DIMENSIONS

Location = Literal["points", "cells"]
# The state of the run, as its files record it: "unsolved" holds initial conditions or no results, "stopped"
# crashed or was killed before its end, and "finished" converged or reached its end time.
SolverStatus = Literal["unknown", "unsolved", "stopped", "finished"]


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells in the layout, type codes and node order of a VTK unstructured grid."""

    types: np.ndarray  # [M] uint8
    offsets: np.ndarray  # [M + 1] int64, into connectivity
    connectivity: np.ndarray  # int64 point indices
    # Only for meshes with polyhedra. Cell m has the faces cell_faces[cell_face_offsets[m]:...[m + 1]] (none
    # unless it is a polyhedron), and face f the points face_points[face_offsets[f]:face_offsets[f + 1]].
    cell_face_offsets: np.ndarray | None = None
    cell_faces: np.ndarray | None = None
    face_offsets: np.ndarray | None = None
    face_points: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.types)


@dataclass(frozen=True, eq=False)
class Patch:
    """The faces of a named part of the boundary, and the field values stored on them."""

    centres: np.ndarray  # [F, 3] the mean of each face's points
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # [F] or [F, components]


@dataclass(frozen=True, eq=False)
class Mesh:
    """The points, cells and fields of a file, in its order. Fields are [rows] or [rows, components]."""

    source: str  # the name in messages: the path as the user wrote it
    points: np.ndarray  # [P, 3] in the file's precision
    cells: Cells  # empty for a point cloud
    point_fields: dict[str, np.ndarray] = field(default_factory=dict)
    cell_fields: dict[str, np.ndarray] = field(default_factory=dict)
    field_data: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, np.ndarray] = field(default_factory=dict)  # name to sorted point indices
    partitions: np.ndarray | None = None  # [P] the piece or block of each point, where there are several
    time: float | None = None
    component_names: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by field, if named
    solver_status: SolverStatus = "unknown"
    patches: dict[str, Patch] = field(default_factory=dict)  # by the name of their group
    # [M, 3] if the mesh is a patch of a volume: the direction from each face into that volume, or zero
    volume_directions: np.ndarray | None = None
    # By name, the requested patches or blocks, and a run's other files. Their fields are called NAME/FIELD.
    parts: dict[str, "Mesh"] = field(default_factory=dict)
    # The units that a text header states outside a field's name: by variable, or by a key of io/units.py
    units: dict[str, str] = field(default_factory=dict)

    @property
    def dimension(self) -> int:
        """The highest dimension of its cells; 0 for a point cloud."""
        return int(DIMENSIONS[self.cells.types].max(initial=0))


def create_empty_cells() -> Cells:
    return Cells(np.zeros(0, np.uint8), np.zeros(1, np.int64), np.zeros(0, np.int64))
