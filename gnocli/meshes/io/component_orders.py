"""The names of a tensor's components, in the orders that file formats use."""

from collections.abc import Mapping
from dataclasses import replace

from gnocli.meshes.io.blocks import Block

SYMMETRIC_TENSOR_NAMES = ("XX", "YY", "ZZ", "XY", "YZ", "XZ")  # VTK's order
EXODUS_TENSOR_NAMES = ("XX", "YY", "ZZ", "XY", "XZ", "YZ")
FULL_TENSOR_NAMES = ("XX", "XY", "XZ", "YX", "YY", "YZ", "ZX", "ZY", "ZZ")
VTK_TENSOR_NAMES = {6: SYMMETRIC_TENSOR_NAMES, 9: FULL_TENSOR_NAMES}


def name_components(block: Block, names_by_count: Mapping[int, tuple[str, ...]]) -> Block:
    """Name the components of each field whose component count the format reserves for a tensor."""
    mesh = block.mesh
    names = {
        name: names_by_count[values.shape[1]]
        for name, values in (mesh.point_fields | mesh.cell_fields).items()
        if values.ndim == 2 and values.shape[1] in names_by_count
    }
    return replace(block, mesh=replace(mesh, component_names=names | mesh.component_names))
