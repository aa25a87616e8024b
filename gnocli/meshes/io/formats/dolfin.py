"""DOLFIN's legacy XML meshes."""

from pathlib import Path

from gnocli.errors import prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.meshio_adapter import read_unvalidated_mesh
from gnocli.meshes.io.meshio_conversion import build_static_file, require_cells
from gnocli.meshes.io.truncation import read_head


def may_be_dolfin(path: Path) -> bool:
    return b"<mesh " in read_head(path).lower()


def open_dolfin(path: Path) -> OpenedFile:
    with prefix_errors(path):
        meshio_mesh = require_cells(read_unvalidated_mesh(path, "dolfin"))
        # meshio also reads the mesh functions in NAME_*.xml, some of which hold values on facets.
        cell_count = len(meshio_mesh.cells[0])
        meshio_mesh.cell_data = {
            name: parts for name, parts in meshio_mesh.cell_data.items() if len(parts[0]) == cell_count
        }
        return build_static_file(meshio_mesh)
