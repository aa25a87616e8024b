"""Legacy VTK files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from vtkmodules.vtkIOLegacy import vtkDataSetReader

from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.truncation import read_head, read_tail
from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name


def open_vtk_legacy(path: Path) -> OpenedFile:
    reader = set_file_name(vtkDataSetReader(), path)
    if re.search(rb"\n\s*ASCII", read_head(path), re.I) and not read_tail(path, 1).isspace():
        # VTK takes the end of the file inside a number for the end of the data, however much is missing.
        text = path.read_bytes().decode(errors="replace") + "\n"
        reader.SetReadFromInputString(True)
        reader.SetInputString(text)
    for attribute_type in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
        getattr(reader, f"ReadAll{attribute_type}On")()
    opened_file = open_pipeline(reader)

    def load_step(step: int) -> list[Block]:
        """foamToVTK writes into the directory VTK, and stores the time as field data."""
        blocks = opened_file.load_blocks(step)
        if (
            path.absolute().parent.name == "VTK"
            and blocks
            and not np.any(blocks[0].mesh.field_data.get("TimeValue", 1))
        ):
            return [replace(block, mesh=replace(block.mesh, solver_status="unsolved")) for block in blocks]
        return blocks

    return replace(opened_file, load_blocks=load_step)
