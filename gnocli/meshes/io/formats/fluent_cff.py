"""Fluent's Common Fluids Format: a .cas.h5 file and its .dat.h5 file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from vtkmodules.vtkIOFLUENTCFF import vtkFLUENTCFFReader

from gnocli.meshes.io.blocks import Block, OpenedFile, deduplicate_point_arrays
from gnocli.meshes.io.formats.fluent import drop_empty_fields
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import call_vtk_checked, open_pipeline, set_file_name


def open_fluent_cff(path: Path) -> OpenedFile:
    with h5py.File(path) as file:
        cells = file["meshes/1/cells/zoneTopology"]
        faces = file["meshes/1/faces/zoneTopology"]
        zone_names, patch_names = (
            group["name"][0].decode(errors="replace").split(";") for group in (cells, faces)
        )
        id_ranges = list(zip(cells["minId"][:].tolist(), cells["maxId"][:].tolist(), strict=True))
        interior_names = {
            name for name, zone_type in zip(patch_names, faces["zoneType"], strict=False) if zone_type == 2
        }
    reader = set_file_name(vtkFLUENTCFFReader(), path)
    reader.SetReadFaces(True)
    call_vtk_checked(reader.UpdateInformation)
    reader.EnableAllFaceArrays()

    def convert_output(output: Any) -> list[Block]:
        blocks = [drop_empty_fields(block) for block in extract_vtk_blocks(output)]
        volumes = [block for block in blocks if not block.name]
        if len(volumes) == len(zone_names):
            volumes = [replace(block, name=(name,)) for block, name in zip(volumes, zone_names, strict=True)]
            for name, values in _read_zonal_fields(path, max(last_id for _, last_id in id_ranges)).items():
                for block, (first_id, last_id) in zip(volumes, id_ranges, strict=True):
                    block.mesh.cell_fields[name] = values[first_id - 1 : last_id]
        boundary = [
            _convert_to_patch(block) for block in blocks if block.name and block.label not in interior_names
        ]
        return deduplicate_point_arrays(volumes) + boundary

    return open_pipeline(reader, convert_output)


def _read_zonal_fields(path: Path, cell_count: int) -> dict[str, np.ndarray]:
    """Return the cell fields that are stored zone by zone, which VTK misaligns. They are NaN elsewhere."""
    data_path = path.with_name(path.name[: -len("cas.h5")] + "dat.h5")
    if not data_path.is_file():
        return {}
    fields = {}
    with h5py.File(data_path) as file:
        for phase_name, phase in file["results/1"].items():
            phase_index = int(phase_name.removeprefix("phase-")) - 1 if "cells" in phase else 0
            for name, group in phase.get("cells", {}).items():
                sections = list(group.values()) if isinstance(group, h5py.Group) else []
                if sections and len(sections[0]) < cell_count and sections[0].shape[1:] <= (3,):
                    values = np.full((cell_count, *sections[0].shape[1:]), np.nan)
                    for section in sections:
                        values[section.attrs["minId"].item() - 1 : section.attrs["maxId"].item()] = section
                    fields[f"{name}-phase_{phase_index}" if phase_index else name] = values
    return fields


def _convert_to_patch(block: Block) -> Block:
    """The faces of a 2D Fluent mesh are read as polygons of two points."""
    cells = block.mesh.cells
    cells = replace(cells, types=np.where(np.diff(cells.offsets) == 2, np.uint8(3), cells.types))
    return replace(block, mesh=replace(block.mesh, cells=cells), is_marker=True)
