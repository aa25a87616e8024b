"""Conversion of meshio's meshes to blocks."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.concatenation import compute_offsets, concatenate_cells, take_cells
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.meshio_adapter import VTK_CELL_TYPES
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.mesh import Cells, Mesh, create_empty_cells

# Arrays and sets that meshio adds for its writers
_INTERNAL_NAME = re.compile(r"gmsh:(geometrical|dim_tags|bounding_entities)|su2:tag|obj:.*|(point|cell)_tags")


def require_cells(meshio_mesh: Any) -> Any:
    """Return `meshio_mesh`. Raise a ValueError if it has no cells, as a truncated file may."""
    if not meshio_mesh.cells:
        raise ValueError("it has no cells")
    return meshio_mesh


def build_static_file(meshio_mesh: Any) -> OpenedFile:
    """Return an opened file with one block and no times."""
    block = convert_meshio_block(meshio_mesh)
    return OpenedFile([], lambda _: [block])


def convert_meshio_block(meshio_mesh: Any) -> Block:
    """Convert a meshio mesh, with Gmsh's physical groups as cell sets."""
    return apply_physical_groups(meshio_mesh, convert_meshio_mesh(meshio_mesh))


def apply_physical_groups(meshio_mesh: Any, block: Block) -> Block:
    """Add the physical groups of `meshio_mesh`, if any, to `block`."""
    if "gmsh:physical" not in block.mesh.cell_fields:
        return block
    return _drop_duplicate_cells(block.mesh, _find_physical_groups(meshio_mesh, block.mesh) | block.cell_sets)


def convert_meshio_mesh(meshio_mesh: Any) -> Block:
    """Convert the points, cells, fields and sets of a meshio mesh."""
    points = np.asarray(meshio_mesh.points)
    points = points.astype(np.float32 if points.dtype.str[1:] == "f4" else np.float64, copy=False)
    if points.ndim == 2 and points.shape[1] < 3:
        points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    parts = [_convert_cell_block(block) for block in meshio_mesh.cells]
    cell_counts = [len(part) for part in parts]
    is_gmsh = "gmsh:geometrical" in meshio_mesh.cell_data or "gmsh:physical" in meshio_mesh.cell_data
    mesh = Mesh(
        source="",
        points=points,
        cells=concatenate_cells(parts, np.zeros(len(parts), np.int64)) if parts else create_empty_cells(),
        point_fields={
            name: _flatten_components(values) for name, values in _select_user_items(meshio_mesh.point_data)
        },
        cell_fields={
            name: _concatenate_cell_field(values, cell_counts)
            for name, values in _select_user_items(meshio_mesh.cell_data)
            if parts
        },
        field_data={}
        if is_gmsh
        else {name: np.atleast_1d(values) for name, values in meshio_mesh.field_data.items()},
        groups={
            name: np.unique(nodes).astype(np.int64)
            for name, nodes in _select_user_items(meshio_mesh.point_sets)
            if len(nodes)
        },
    )
    cell_sets = {
        name: _concatenate_cell_set(members, cell_counts)
        for name, members in _select_user_items(meshio_mesh.cell_sets)
    }
    return Block((), mesh, cell_sets)


def _select_user_items(items: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in items.items() if not _INTERNAL_NAME.fullmatch(name)]


def _flatten_components(values: Any) -> np.ndarray:
    values = np.asarray(values)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    component_count = int(np.prod(values.shape[1:]))
    return values.reshape((len(values), component_count) if component_count > 1 else len(values))


def _concatenate_cell_field(parts: list[Any], cell_counts: list[int]) -> np.ndarray:
    """The field is NaN in a block of cells that has no values."""
    shape = next(_flatten_components(part) for part in parts if part is not None).shape[1:]
    pairs = zip(parts, cell_counts, strict=True)
    return np.concatenate(
        [
            np.full((cell_count, *shape), np.nan) if part is None else _flatten_components(part)
            for part, cell_count in pairs
        ]
    )


def _concatenate_cell_set(parts: list[Any], cell_counts: list[int]) -> np.ndarray:
    pairs = zip(parts, compute_offsets(cell_counts), strict=False)
    members = [np.asarray(part, np.int64) + start for part, start in pairs if part is not None]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *members]))


def _convert_cell_block(block: Any) -> Cells:
    cell_type = re.sub(r"(polygon|polyhedron)\d+", r"\1", block.type)
    if cell_type not in VTK_CELL_TYPES:
        raise InputError(
            f"gno has no reader for cells of the type {cell_type}; use linear or quadratic elements"
        )
    if cell_type == "polyhedron":
        types = np.full(len(block.data), VTK_CELL_TYPES[cell_type], np.uint8)
        faces = [face for cell in block.data for face in cell]
        nodes = [np.unique(np.concatenate(cell)) for cell in block.data]
        cell_faces = compute_offsets([len(cell) for cell in block.data]), np.arange(len(faces))
        return Cells(types, *_build_csr_arrays(nodes), *cell_faces, *_build_csr_arrays(faces))
    table = np.asarray(block.data, np.int64)
    return build_uniform_cells(VTK_CELL_TYPES[cell_type], table.reshape(len(table), table.shape[-1]))


def _build_csr_arrays(rows: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    return compute_offsets([len(row) for row in rows]), np.concatenate(rows).astype(np.int64)


def _find_physical_groups(meshio_mesh: Any, mesh: Mesh) -> dict[str, np.ndarray]:
    """Gmsh numbers its groups within each dimension. An unnamed group is named like `surface_3`."""
    names = {tuple(np.ravel(value)): name for name, value in meshio_mesh.field_data.items()}
    tags = mesh.cell_fields["gmsh:physical"]
    dimensions = np.repeat(
        [block.dim for block in meshio_mesh.cells], [len(block) for block in meshio_mesh.cells]
    )
    groups = {}
    for dimension, entity_type in enumerate(("point", "curve", "surface", "volume")):
        for tag in np.unique(tags[(dimensions == dimension) & (tags != 0)]):
            name = names.get((tag, dimension), f"{entity_type}_{tag}")
            groups[name] = np.flatnonzero((dimensions == dimension) & (tags == tag))
    return groups


def _drop_duplicate_cells(mesh: Mesh, cell_sets: dict[str, np.ndarray]) -> Block:
    """Gmsh's format 2 stores a cell once for each group that it is in."""
    cells = mesh.cells
    first_indices = np.arange(len(mesh.cells))
    node_counts = np.diff(cells.offsets)
    for node_count in np.flatnonzero(np.bincount(node_counts)):
        members = np.flatnonzero(node_counts == node_count)
        if np.ptp(mesh.cell_fields["gmsh:physical"][members]):
            rows = take_cells(cells, members).connectivity.view(f"V{8 * node_count}")
            _, index, inverse = np.unique(rows, return_index=True, return_inverse=True)
            first_indices[members] = members[index[inverse]]
    unique_indices = np.flatnonzero(first_indices == np.arange(len(cells)))
    if len(unique_indices) < len(cells):
        fields = {name: values[unique_indices] for name, values in mesh.cell_fields.items()}
        mesh = replace(mesh, cells=take_cells(cells, unique_indices), cell_fields=fields)
        cell_sets = {
            name: np.unique(np.searchsorted(unique_indices, first_indices[members]))
            for name, members in cell_sets.items()
        }
    return Block((), mesh, cell_sets)
