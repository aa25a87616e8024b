"""The parts of a case: patches, blocks and node sets as meshes of their own, related to the volume."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocli.meshes.concatenation import compute_offsets, find_used_points, take_cells, take_points
from gnocli.meshes.io.blocks import (
    Block,
    add_volume_directions,
    assemble_mesh,
    concatenate_blocks,
    convert_cell_sets_to_groups,
    extract_group,
    match_selector,
    select_blocks,
)
from gnocli.meshes.io.patches import get_match_tolerance
from gnocli.meshes.mesh import Cells, Mesh

_FACE_TYPES = np.array([0, 1, 3, 5, 9, 7], np.uint8)  # VTK's, by corner count; the last is the polygon


def assemble_parts(blocks: Sequence[Block], names: Sequence[str], volume: Mesh) -> dict[str, Mesh]:
    """Return the mesh of each of `names` that is a block or a group, with its fields called NAME/FIELD.

    `volume` is the default mesh of `blocks`. Its groups have already located each patch, so a patch costs
    its own size and one pass over the volume's connectivity.
    """
    selectors = {name: selector for name in names if (selector := match_selector(blocks, name))}
    blocks = [convert_cell_sets_to_groups(block) for block in blocks] if selectors else blocks
    return {
        name: prefix_fields(_assemble_part(blocks, selector, volume), name)
        for name, selector in selectors.items()
    }


def prefix_fields(mesh: Mesh, name: str) -> Mesh:
    """Rename each field of `mesh` to `name`/FIELD."""
    return replace(
        mesh,
        point_fields={f"{name}/{key}": values for key, values in mesh.point_fields.items()},
        cell_fields={f"{name}/{key}": values for key, values in mesh.cell_fields.items()},
        component_names={f"{name}/{key}": labels for key, labels in mesh.component_names.items()},
    )


def take_adjacent_cells(volume: Mesh, point_indices: np.ndarray) -> Mesh:
    """Return the cells of `volume` that use any of `point_indices`, without their cell fields."""
    point_mask = np.zeros(len(volume.points), bool)
    point_mask[point_indices] = True
    positions = np.flatnonzero(point_mask[volume.cells.connectivity])
    cells = take_cells(volume.cells, np.unique(volume.cells.offsets.searchsorted(positions, "right") - 1))
    point_mask[cells.connectivity] = True
    return take_points(replace(volume, cells=cells, cell_fields={}), np.flatnonzero(point_mask))


def inherit_from_volume(part: Mesh, adjacent: Mesh) -> Mesh:
    """Add the groups of the `adjacent` cells to `part`, and their point fields that it lacks."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(adjacent.points, balanced_tree=False).query(part.points)
    is_shared = distances <= get_match_tolerance(adjacent.points, [part.points])
    groups = {
        name: np.flatnonzero(is_shared & np.isin(nearest, indices))
        for name, indices in adjacent.groups.items()
    }
    point_fields = {
        name: values[nearest]
        for name, values in adjacent.point_fields.items()
        if is_shared.all() and name not in (*part.cell_fields, "vtkGhostType")
    }
    inherited_names = point_fields.keys() - part.point_fields.keys()
    return replace(
        part,
        groups={name: indices for name, indices in groups.items() if len(indices)} | part.groups,
        point_fields=point_fields | part.point_fields,
        component_names=part.component_names
        | {name: labels for name, labels in adjacent.component_names.items() if name in inherited_names},
    )


def _assemble_part(blocks: Sequence[Block], selector: str, volume: Mesh) -> Mesh:
    selected = select_blocks(blocks, selector)
    if selected and selected[0].dimension >= volume.dimension:
        return assemble_mesh(blocks, selector, volume.source)
    if selected:
        part = concatenate_blocks(selected, selected)
        part = take_points(part, find_used_points(part))
    else:
        part = extract_group(blocks, selector)
    part = replace(part, source=volume.source)
    labels = {block.label for block in selected} or {selector}
    if not (groups := [volume.groups[label] for label in labels if label in volume.groups]):
        return part
    point_indices = np.unique(np.concatenate(groups))
    adjacent = take_adjacent_cells(volume, point_indices)
    if selected:  # Exodus and CGNS store a node set as a block of points
        is_node_set = part.dimension == 0 and len(point_indices) >= len(part.points)
        is_node_set &= part.point_fields.keys() <= volume.point_fields.keys() and len(labels) == 1
    else:
        is_node_set = not any(selector in block.cell_sets for block in blocks)
    if is_node_set and volume.dimension > 1:
        part = _mesh_node_set(volume, adjacent, labels.pop())
    return add_volume_directions(inherit_from_volume(part, adjacent), selected, [Block((), adjacent)])


def _mesh_node_set(volume: Mesh, adjacent: Mesh, name: str) -> Mesh:
    """Return the cells or the boundary faces within a node set, whichever use more of its points.

    A set with neither remains a point cloud. A quadratic face is the polygon through its points.
    """
    from gnocli.meshes.geometry.features import compute_geometry

    subset = extract_group([Block((), volume)], name)
    covered_count = len(np.unique(subset.cells.connectivity))
    if covered_count == len(subset.points) or not len(adjacent.cells):
        return subset
    geometry = compute_geometry(adjacent, "cells", flatten=False)
    sizes = np.diff(geometry.facet_offsets)
    cells = Cells(
        _FACE_TYPES.take(sizes, mode="clip"), compute_offsets(sizes), geometry.facet_points.astype(np.int64)
    )
    faces = extract_group([Block((), replace(adjacent, cells=cells))], name)
    used_points = np.unique(faces.cells.connectivity)
    return take_points(faces, used_points) if len(used_points) > covered_count else subset
