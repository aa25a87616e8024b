"""Exodus II files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from vtkmodules.vtkIOExodus import vtkExodusIIReader

from gnocli.meshes.io.blocks import Block, OpenedFile, deduplicate_point_arrays
from gnocli.meshes.io.component_orders import EXODUS_TENSOR_NAMES, name_components
from gnocli.meshes.io.truncation import require_complete_netcdf
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import call_vtk_checked, open_pipeline, set_file_name


def open_exodus(path: Path) -> OpenedFile:
    require_complete_netcdf(path)
    reader = set_file_name(vtkExodusIIReader(), path)
    call_vtk_checked(reader.UpdateInformation)
    reader.SetApplyDisplacements(False)  # displaced points would leak the target into the input
    reader.SetSqueezePoints(False)  # keep all points, in file order
    reader.SetCacheSize(4096)  # MiB at most; blocks then share their points and fields
    reader.SetGenerateObjectIdCellArray(reader.GetNumberOfObjects(reader.ELEM_BLOCK) > 1)
    for object_type in (reader.NODAL, reader.ELEM_BLOCK, reader.GLOBAL, reader.SIDE_SET):
        reader.SetAllArrayStatus(object_type, 1)
    for object_type in (reader.NODE_SET, reader.SIDE_SET):
        for index in range(reader.GetNumberOfObjects(object_type)):
            reader.SetObjectStatus(object_type, index, 1)

    def normalise_block(block: Block) -> Block:
        object_type = {"Node Sets": "nodeset", "Side Sets": "sideset"}.get(block.name[0], "block")
        name = f"{object_type}_{block.label.split()[3]}" if block.label.startswith("Unnamed") else block.label
        mesh = replace(
            block.mesh,
            point_fields=_split_tensor_rows(block.mesh.point_fields),
            cell_fields=_split_tensor_rows(block.mesh.cell_fields),
        )
        return name_components(
            Block((name,), mesh, is_marker=object_type != "block"), {6: EXODUS_TENSOR_NAMES}
        )

    times = open_pipeline(reader).times
    reader.SetIgnoreFileTime(True)  # select steps by index, since times may repeat
    indexed_file = open_pipeline(
        reader,
        lambda output: deduplicate_point_arrays(
            [normalise_block(block) for block in extract_vtk_blocks(output)]
        ),
    )
    # The format has no flag for modes, which are stored as steps with their frequency as the time.
    names = map(reader.GetGlobalResultArrayName, range(reader.GetNumberOfGlobalResultArrays()))
    if any(re.fullmatch(r"mode_?(number|shape)", name, re.I) for name in names):
        return OpenedFile([], indexed_file.load_blocks, modes=times)
    return OpenedFile(times, indexed_file.load_blocks)


def _split_tensor_rows(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """VTK takes s_xx, s_xy and s_xz for the vector s_x. Split such vectors into the stored variables."""
    row_prefixes = {
        name: name[:-1]
        for name, values in fields.items()
        if values.shape[1:] in ((2,), (3,)) and name.endswith(tuple("xyzXYZ"))
    }
    split_fields = {}
    for name, values in fields.items():
        x, y, z = "XYZ" if name[-1:].isupper() else "xyz"
        prefix = row_prefixes.get(name)
        if prefix is None or not (
            prefix + y + y in fields or prefix + x in row_prefixes and prefix + y in row_prefixes
        ):
            split_fields[name] = values
            continue
        is_planar = (
            prefix + z not in row_prefixes and prefix + y + z not in fields and not values[:, 2:].any()
        )
        for axis, column in zip((x, y) if is_planar else (x, y, z), values.T, strict=False):
            split_fields[name + axis] = column
    return split_fields
