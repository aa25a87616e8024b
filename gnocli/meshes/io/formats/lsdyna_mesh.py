"""The cells and groups of an LS-DYNA model, which are the same for its deck and its results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.concatenation import compute_offsets, concatenate_cells
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.numbering import build_uniform_cells, split_by_id
from gnocli.meshes.mesh import Cells, Mesh

# The kinds of element in the order of the mesh's cells, with the number of nodes that a file lists for each
NODE_COUNTS = {"solid": 8, "tshell": 8, "beam": 2, "shell": 4, "sph": 1}
# By that number: the VTK type, and for each degenerate form its type, equal nodes and distinct nodes.
# A later form overrides an earlier one.
_SHAPES: dict[int, tuple[int, list[tuple[int, tuple[tuple[int, int], ...], tuple[int, ...]]]]] = {
    1: (1, []),
    2: (3, []),
    4: (9, [(5, ((2, 3),), (0, 1, 2))]),
    8: (
        12,
        [
            (13, ((4, 5),), (0, 4, 1, 3, 6, 2)),
            (13, ((2, 3),), (0, 1, 2, 4, 5, 6)),
            (14, ((4, 5), (5, 6)), (0, 1, 2, 3, 4)),
            (10, ((4, 5), (5, 6), (3, 4)), (0, 1, 2, 3)),
            (10, ((4, 5), (5, 6), (2, 3)), (0, 1, 2, 4)),
        ],
    ),
}


@dataclass(frozen=True)
class Elements:
    ids: np.ndarray
    part_ids: np.ndarray
    node_indices: np.ndarray  # [element_count, NODE_COUNTS[kind]]


@dataclass(frozen=True)
class IdSet:
    name: str
    kind: str  # "node", "part", or a key of NODE_COUNTS
    ranges: np.ndarray  # [range_count, 2] the first and last id of each


@dataclass(frozen=True)
class Model:
    node_ids: np.ndarray
    points: np.ndarray
    elements: dict[str, Elements]  # in the order of NODE_COUNTS, without empty ones
    part_titles: dict[int, str] = field(default_factory=dict)


def build_block(model: Model, id_sets: Sequence[IdSet]) -> Block:
    """Return the model's mesh, with a group for each part, set and kind of element."""
    if not model.elements:
        raise ValueError("it holds no elements")
    parts = [_build_cells(each.node_indices) for each in model.elements.values()]
    cells = parts[0] if len(parts) == 1 else concatenate_cells(parts, np.zeros(len(parts), np.int64))
    part_ids = np.concatenate([each.part_ids for each in model.elements.values()])
    mesh = Mesh("", model.points, cells, cell_fields={"part_id": part_ids})
    stops = np.cumsum([len(each.ids) for each in model.elements.values()])
    cells_by_kind = {
        kind: np.arange(stop - len(each.ids), stop)
        for (kind, each), stop in zip(model.elements.items(), stops, strict=True)
    }
    cell_sets = _split_parts(part_ids, model.part_titles) | _name_kinds(cells_by_kind)
    for id_set in id_sets:
        # LS-DYNA numbers each kind of set by itself, and titles need not be unique.
        is_taken = id_set.name in cell_sets or id_set.name in mesh.groups
        name = f"{id_set.name}_{id_set.kind}s" if is_taken else id_set.name
        if id_set.kind == "node":
            mesh.groups[name] = _find_in_ranges(model.node_ids, id_set.ranges)
        elif id_set.kind == "part":
            cell_sets[name] = _find_in_ranges(part_ids, id_set.ranges)
        elif id_set.kind in model.elements:
            members = _find_in_ranges(model.elements[id_set.kind].ids, id_set.ranges)
            cell_sets[name] = cells_by_kind[id_set.kind][members]
    for name in [name for name, indices in mesh.groups.items() if not len(indices)]:
        del mesh.groups[name]
    return Block((), mesh, cell_sets)


def _build_cells(node_indices: np.ndarray) -> Cells:
    """LS-DYNA writes every solid as a hexahedron and every shell as a quadrilateral, with repeated nodes."""
    cell_type, degenerate_forms = _SHAPES[node_indices.shape[1]]
    if not degenerate_forms or not len(rows := np.flatnonzero(node_indices[:, -1] == node_indices[:, -2])):
        return build_uniform_cells(cell_type, node_indices)
    types = np.full(len(node_indices), cell_type, np.uint8)
    repeated = node_indices[rows]
    collapsed = node_indices.copy()
    for cell_type, equal_pairs, columns in degenerate_forms:
        is_form = np.all([repeated[:, a] == repeated[:, b] for a, b in equal_pairs], axis=0)
        types[rows[is_form]] = cell_type
        collapsed[rows[is_form], : len(columns)] = repeated[is_form][:, columns]
    sizes = POINT_COUNTS[types]
    return Cells(types, compute_offsets(sizes), collapsed[np.arange(collapsed.shape[1]) < sizes[:, None]])


def _split_parts(part_ids: np.ndarray, titles: Mapping[int, str]) -> dict[str, np.ndarray]:
    title_counts = Counter(titles.values())
    cell_sets = {}
    for part_id, indices in split_by_id(part_ids).items():
        title = titles.get(part_id)
        cell_sets[title if title and title_counts[title] == 1 else f"part_{part_id}"] = indices
    return cell_sets


def _name_kinds(cells_by_kind: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Beams have no stress tensor, so `data.block` needs a name for all other elements."""
    if len(cells_by_kind) == 1:
        return {}
    cell_sets = {f"{kind}_elements": indices for kind, indices in cells_by_kind.items()}
    if "beam" in cells_by_kind:
        others = [indices for kind, indices in cells_by_kind.items() if kind != "beam"]
        cell_sets["continuum_elements"] = np.concatenate(others)
    return cell_sets


def _find_in_ranges(ids: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """An id is in a range if more ranges start up to it than end before it."""
    starts, ends = np.sort(ranges, axis=0).T
    return np.flatnonzero(starts.searchsorted(ids, "right") > ends.searchsorted(ids))
