"""Kratos .mdpa files. meshio parses the mesh; the cell types and fields are determined here."""

import re
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.meshio_adapter import EXPORT_ADVICE, read_kratos_mesh
from gnocli.meshes.io.meshio_conversion import build_static_file, require_cells
from gnocli.meshes.mesh import Mesh

# Kratos's geometries, by (dimension of the cell, node count)
_GEOMETRIES = {
    (0, 1): "Point3D",
    (1, 2): "Line3D2",
    (1, 3): "Line2D3",
    (2, 3): "Triangle3D3",
    (2, 4): "Quadrilateral3D4",
    (2, 6): "Triangle3D6",
    (2, 8): "Quadrilateral3D8",
    (2, 9): "Quadrilateral3D9",
    (3, 4): "Tetrahedra3D4",
    (3, 6): "Prism3D6",
    (3, 8): "Hexahedra3D8",
    (3, 10): "Tetrahedra3D10",
}


def open_kratos(path: Path) -> OpenedFile:
    text = path.read_text(errors="replace")
    node_blocks = re.findall(r"^[ \t]*Begin Nodes.*\n((?:[ \t]*\d.*\n)*)", text, re.M)
    node_ids = [int(line.split()[0]) for block in node_blocks for line in block.splitlines()]
    if len(node_blocks) > 1 or node_ids != list(range(1, len(node_ids) + 1)):
        raise InputError(f"{path}: meshio needs one block of nodes with the ids 1, 2, 3, ...; renumber them")
    if "Begin Geometries" in text:
        raise InputError(f"{path}: gno has no reader for Geometries blocks; {EXPORT_ADVICE}")
    with prefix_errors(path):
        opened_file = build_static_file(require_cells(read_kratos_mesh(path, _select_geometry)))
    _add_fields(opened_file.load_blocks(0)[0].mesh, re.sub("//.*", "", text))
    return opened_file


def _add_fields(mesh: Mesh, text: str) -> None:
    """Add the NodalData, ElementalData and ConditionalData blocks of `text`, which meshio skips."""
    pattern = (
        r"Begin (Elements|Conditions|NodalData|ElementalData|ConditionalData)\b(.*)\n((?s:.*?))(End \1|\Z)"
    )
    blocks = re.findall(pattern, text)
    if not any(block_type.endswith("Data") for block_type, *_ in blocks):
        return
    cell_ids = [
        (block_type.removesuffix("s"), int(cell_id))
        for block_type, _, body, _ in blocks
        if not block_type.endswith("Data")
        for cell_id in re.findall(r"^[ \t]*(\d+)", body, re.M)
    ]
    cell_indices = {key: index for index, key in enumerate(cell_ids)}
    for block_type, name, body, terminator in blocks:
        if not terminator:
            raise ValueError("it ends early")
        if not block_type.endswith("Data"):
            continue
        is_nodal = block_type == "NodalData"
        fields, row_count = (
            (mesh.point_fields, len(mesh.points)) if is_nodal else (mesh.cell_fields, len(mesh.cells))
        )
        name = name.strip()
        for entity_id, value_text in re.findall(r"^[ \t]*(\d+)(.*)", body, re.M):
            # A node's value follows its is_fixed flag. A vector is [3](1,2,3), and a flag has no value.
            words = re.findall(r"[^\s(),]+", value_text.partition("]")[2]) or value_text.split()[-1:] or ["1"]
            if name not in fields:
                fields[name] = np.full((row_count, len(words)) if len(words) > 1 else row_count, np.nan)
            index = (
                int(entity_id) - 1
                if is_nodal
                else cell_indices[block_type.removesuffix("alData"), int(entity_id)]
            )
            fields[name][index : index + 1] = np.array(words, float)


def _select_geometry(header: str, node_count: int) -> str:
    """Return the geometry of the cells in the block whose first line is `header`."""
    name = header.partition("//")[0].split()[-1]
    dimension = (2 if "2D" in name else 3) - header.startswith("Begin Conditions")
    if re.search("Shell|Membrane|Surface|Triangle|Quadrilateral", name):
        dimension = 2
    elif re.search("Beam|Truss|Cable|Line(?!ar)", name):
        dimension = 1
    geometry = _GEOMETRIES.get((min(dimension, node_count - 1), node_count))
    if geometry is None:
        raise InputError(f"gno has no reader for the element type {name}; {EXPORT_ADVICE}")
    return geometry
