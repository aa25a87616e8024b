"""Fluent's legacy .cas, .dat and .msh files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vtkmodules.vtkIOGeometry import vtkFLUENTReader

from gnocli.meshes.io.blocks import Block, OpenedFile, deduplicate_point_arrays
from gnocli.meshes.io.truncation import create_unsupported_error, require_ending
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name


def open_fluent(path: Path) -> OpenedFile:
    require_ending(path, rb"\)")

    def convert_output(output: Any) -> list[Block]:
        # Blocks are named NAME:TYPE. For a zone of faces the reader returns only the adjacent cells.
        blocks = [drop_empty_fields(block) for block in extract_vtk_blocks(output)]
        zones = [block for block in blocks if block.label.endswith((":fluid", ":solid", ":porous"))]
        if blocks and not zones:
            raise create_unsupported_error(path, "it has no fluid or solid zone")
        return deduplicate_point_arrays(
            [replace(zone, name=(zone.label.rpartition(":")[0],)) for zone in zones]
        )

    return open_pipeline(set_file_name(vtkFLUENTReader(), path), convert_output)


def drop_empty_fields(block: Block) -> Block:
    """A solid zone has no velocity, and VTK gives it an empty array."""
    fields = {name: values for name, values in block.mesh.cell_fields.items() if len(values)}
    return replace(block, mesh=replace(block.mesh, cell_fields=fields))
