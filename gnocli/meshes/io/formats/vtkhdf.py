"""VTKHDF files."""

from pathlib import Path

from vtkmodules.vtkIOHDF import vtkHDFReader

from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name


def open_vtkhdf(path: Path) -> OpenedFile:
    return open_pipeline(set_file_name(vtkHDFReader(), path))
