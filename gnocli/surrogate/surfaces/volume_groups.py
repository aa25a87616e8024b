"""Which groups on a surface are regions of the volume, such as materials, and not parts of its boundary."""

from collections.abc import Sequence

import numpy as np

from gnocli.data.loading import LoadedCase
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.geometry.elements import get_cell_connectivity
from gnocli.meshes.mesh import Mesh
from gnocli.meshes.surfaces.cad import CadSurface
from gnocli.meshes.surfaces.connectivity import match_sides, weld_corners
from gnocli.meshes.surfaces.simplices import select_simplices


def find_volume_groups(source: LoadedCase | CadSurface, names: Sequence[str]) -> list[str]:
    if isinstance(source, LoadedCase):
        return [name for name in names if _contains_cells(source.mesh, name)]
    return [name for name in names if _is_solid(source, name)]


def _contains_cells(mesh: Mesh, name: str) -> bool:
    if name in mesh.patches or name not in mesh.groups:
        return False
    is_member = np.zeros(len(mesh.points), bool)
    is_member[mesh.groups[name]] = True
    is_volume_cell = DIMENSIONS[mesh.cells.types] == mesh.dimension
    return bool((get_cell_connectivity(mesh).reduce_all(is_member) & is_volume_cell).any())


def _is_solid(surface: CadSurface, name: str) -> bool:
    """A group of a CAD file may be a volume if it is closed or, for a 2D model, a region of the plane."""
    file_surface = surface.file_simplices.surface
    if file_surface.dim == 1 or name not in file_surface.groups:
        return False
    group = select_simplices(file_surface, file_surface.groups[name])
    if surface.plane and surface.plane.find_caps(group).any():
        return True
    return bool((match_sides(weld_corners(group)).valences % 2 == 0).all())
