"""FLAC3D grids."""

from pathlib import Path

import numpy as np

from gnocli.errors import prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.meshio_adapter import read_meshio_mesh
from gnocli.meshes.io.meshio_conversion import build_static_file, require_cells


def open_flac3d(path: Path) -> OpenedFile:
    with prefix_errors(path):
        meshio_mesh = require_cells(read_meshio_mesh(path, "flac3d"))
        # This reader's sets index the whole mesh instead of each block.
        meshio_mesh.cell_sets = {
            name: [np.concatenate(parts)] for name, parts in meshio_mesh.cell_sets.items()
        }
        return build_static_file(meshio_mesh)
