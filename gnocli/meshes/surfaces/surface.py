"""The geometry of a design as an oriented set of simplices, without connectivity."""

# S simplices

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from gnocli.meshes.geometry.vectors import compute_norms, normalise_rows

# Where the fields are: inside the surface as in a solid or a duct, outside it as around a body, or on it
DomainSide = Literal["inside", "outside", "shell"]
_POINTS_PER_LENGTH = {1: 1024, 2: 128}  # by the surface's dimension; model files depend on these


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles or, in a plane problem, segments in that plane. A segment repeats its last corner."""

    source: str  # the name in messages
    dim: int  # 2 for triangles, 1 for segments
    corners: np.ndarray  # [S, 3, 3] float64
    areas: np.ndarray  # [S, 3] non-zero, and out of the domain; the norm is the area or the length
    groups: dict[str, np.ndarray] = field(default_factory=dict)  # by name, an [S] mask of its simplices
    # By input group, the corners [count, 3, 3] of its triangles, segments or points, on the surface or not
    markers: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def measures(self) -> np.ndarray:
        return compute_norms(self.areas)

    @cached_property
    def normals(self) -> np.ndarray:
        return normalise_rows(self.areas)

    @cached_property
    def centres(self) -> np.ndarray:
        return self.corners[:, : self.dim + 1].mean(1)

    @cached_property
    def bounds(self) -> np.ndarray:
        """[2, 3] the lower and the upper corner of the bounding box"""
        columns = np.ascontiguousarray(self.corners.reshape(-1, 3).T)
        return np.array([columns.min(1), columns.max(1)])

    def compute_enclosed_measure(self) -> float:
        """Return the enclosed volume or area, which is negative if the domain lies outside."""
        centroid = self.measures @ self.centres / self.measures.sum()
        return float(np.vdot(self.centres - centroid, self.areas)) / (self.dim + 1)


@dataclass(frozen=True)
class SurfaceFrame:
    """What the training surfaces have in common. A new surface is read and sampled in this frame."""

    geometry_groups: tuple[str, ...]  # the groups that are the design; empty for the whole boundary
    input_groups: tuple[str, ...]
    dim: int  # of the surfaces
    axes: tuple[int, ...]  # along which the problem extends: (0, 1) for the x-y plane
    side: DomainSide
    bounds: tuple[tuple[float, ...], ...]  # [2, 3] of all the surfaces; equal on the axis normal to a plane
    domain_bounds: tuple[tuple[float, ...], ...]  # [2, 3] of all the meshes
    length: float  # the root of the mean area, or half the mean perimeter
    thickness: float  # of meshes one cell thick, which multiplies their integrals; otherwise 0
    mean_normal: tuple[float, ...]  # Σ areas / Σ |areas|, which is zero for a closed surface

    @property
    def quadrature_spacing(self) -> float:
        """That of the one rule which the network, the quantities and the familiarity share."""
        return self.length / _POINTS_PER_LENGTH[self.dim]
