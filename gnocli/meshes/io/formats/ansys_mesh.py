"""The cells and groups of an Ansys Mechanical APDL model, which are the same for its deck and its results."""

# M elements, P nodes, N cells of one batch

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.concatenation import (
    compute_offsets,
    concatenate_cells,
    find_used_points,
    take_cells,
    take_points,
)
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.numbering import Numbering, build_uniform_cells
from gnocli.meshes.mesh import Cells, Mesh

MAX_NODE_COUNT = 20


class _Form(NamedTuple):
    """A shape that an element takes if the nodes in each of `equal_columns` are the same."""

    linear_type: int
    quadratic_type: int
    corner_columns: tuple[int, ...]
    midside_columns: tuple[int, ...]
    edges: str  # the two corners of each midside node
    equal_columns: tuple[tuple[int, int], ...] = ()


_TETRA_EDGES = "01 12 20 03 13 23"
# The first form that matches applies.
_LINE = (_Form(3, 21, (0, 1), (2,), "01"),)
_TRIANGLE = (_Form(5, 22, (0, 1, 2), (3, 4, 5), "01 12 20"),)
_QUAD = (
    _Form(5, 22, (0, 1, 2), (4, 5, 7), "01 12 20", ((2, 3),)),
    _Form(9, 23, (0, 1, 2, 3), (4, 5, 6, 7), "01 12 23 30"),
)
_TETRA = (_Form(10, 24, (0, 1, 2, 3), (4, 5, 6, 7, 8, 9), _TETRA_EDGES),)
_BRICK = (
    _Form(10, 24, (0, 1, 2, 4), (8, 9, 11, 16, 17, 18), _TETRA_EDGES, ((2, 3), (4, 5), (5, 6))),
    _Form(
        14, 27, (0, 1, 2, 3, 4), (8, 9, 10, 11, 16, 17, 18, 19), "01 12 23 30 04 14 24 34", ((4, 5), (5, 6))
    ),
    _Form(
        13,
        26,
        (0, 1, 2, 4, 5, 6),
        (8, 9, 11, 12, 13, 15, 16, 17, 18),
        "01 12 20 34 45 53 03 14 25",
        ((2, 3), (6, 7)),
    ),
    _Form(12, 25, tuple(range(8)), tuple(range(8, 20)), "01 12 23 30 45 56 67 74 04 15 26 37"),
)

# The number in each element's name, by its forms and whether it has midside nodes
_NUMBERS = {
    (_LINE, False): "1 3 4 8 10 16 17 18 20 23 24 32 33 44 51 54 59 60 61 68 116 160 161 167 180 188 208 288",
    (_LINE, True): "189 209 280 289 290",
    (_TRIANGLE, True): "2 35",
    (_QUAD, False): "13 25 28 29 41 42 43 55 57 63 67 75 79 81 106 131 143 157 162 163 181 182 212 222 292",
    (_QUAD, True): "53 77 78 82 83 88 91 93 99 108 121 132 183 213 223 230 233 238 244 281 293",
    (_TETRA, False): "72 285",
    (_TETRA, True): "87 92 98 119 123 168 187 217 221 227 232 237 240 291",
    (_BRICK, False): "5 30 45 46 62 64 65 69 70 80 96 97 107 164 185 190 215 225 278",
    (_BRICK, True): "89 90 95 117 120 122 186 191 216 220 226 231 236 239 279",
}
_SHAPES = {int(number): shape for shape, numbers in _NUMBERS.items() for number in numbers.split()}
_MESH_ONLY = 200
_MESH_ONLY_SHAPES = [  # by KEYOPT(1)
    (forms, has_midsides)
    for forms in (_LINE, _LINE, _TRIANGLE, _QUAD, _TETRA, _BRICK)
    for has_midsides in (False, True)
]
_TRIANGLE_OPTION = (183, 293)  # have six nodes with KEYOPT(1) = 1
_NOT_MATERIAL = {
    *(0, 7, 11, 14, 21, 27, 31, 34, 37, 38, 39, 40, 71, 165, 166, 184, 214, 250),  # springs, masses, joints
    *(12, 26, 48, 49, 52, *range(169, 180)),  # contact and pretension
    *(19, 22, *range(151, 157), 159, 201, 251, 252),  # surface effects and loads
    *(*range(192, 196), *range(202, 206), 263, 264, 265),  # interfaces and reinforcement
    *(9, 47, 110, 111, 129, 130, 257),  # infinite boundaries
    *(36, 94, 124, 125, 126, 136, 138, 139, 218, 241, 242),  # circuits, films and cavities
}


class ElementType(NamedTuple):
    number: int  # 186 for SOLID186
    first_option: int = 0  # KEYOPT(1)
    layer_option: int = 0  # KEYOPT(8)
    result_node_count: int = 0  # the nodes that have element results

    @property
    def is_material(self) -> bool:
        return self.number not in _NOT_MATERIAL


@dataclass(frozen=True)
class Model:
    node_ids: np.ndarray  # [P]
    points: np.ndarray  # [P, 3]
    element_ids: np.ndarray  # [M]
    type_ids: np.ndarray  # [M] keys of element_types
    element_nodes: np.ndarray  # [M, MAX_NODE_COUNT] node ids, padded with 0
    element_types: Mapping[int, ElementType]
    node_components: Mapping[str, np.ndarray]  # ids by name
    element_components: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class CellBatch:
    """Elements with the same element type and VTK cell type."""

    element_type: ElementType
    cell_type: int
    form: _Form
    element_indices: np.ndarray  # [N]
    nodes: np.ndarray  # [N, points per cell] in VTK's order

    @property
    def corners(self) -> np.ndarray:
        return self.nodes[:, : len(self.form.corner_columns)]

    @property
    def midsides(self) -> np.ndarray:
        return self.nodes[:, len(self.form.corner_columns) :]

    @property
    def edges(self) -> np.ndarray:
        """[midside count, 2] columns of `corners`."""
        pairs = np.array([list(map(int, edge)) for edge in self.form.edges.split()])
        return pairs[: self.midsides.shape[1]]


class AnsysMesh:
    """The mesh of a model. Its points are the model's nodes, and then one for each dropped midside node.

    Attributes:
        nodes: The numbering of the points.
        batches: The cells, with point indices as their nodes.
    """

    def __init__(self, model: Model) -> None:
        batches = list(_split_elements(model))
        if not batches:
            raise InputError("it has no solid, shell, plane or beam elements; write it from a meshed model")
        first_id = int(model.node_ids.max()) + 1
        added_edges = _add_midside_nodes(batches, first_id)
        self.nodes = Numbering(np.r_[model.node_ids, first_id + np.arange(len(added_edges))], "node")
        self.batches = [replace(batch, nodes=self.nodes.find_indices(batch.nodes)) for batch in batches]
        self._added_edges = self.nodes.find_indices(added_edges)
        cells, element_ids = _join_batches(self.batches, model.element_ids)
        groups = {name: self._find_group(ids) for name, ids in model.node_components.items()}
        groups = {name: indices for name, indices in groups.items() if len(indices)}
        self._mesh = Mesh("", self.extend_values(model.points), cells, groups=groups)
        self._used_points = find_used_points(self._mesh)
        elements = Numbering(element_ids, "element")
        cell_sets = {name: elements.find_members(ids) for name, ids in model.element_components.items()}
        self._cell_sets = {name: indices for name, indices in cell_sets.items() if len(indices)}

    def extend_values(self, node_values: np.ndarray) -> np.ndarray:
        """Append the interpolated values of the dropped midside nodes."""
        return np.concatenate([node_values, node_values[self._added_edges].mean(axis=1)])

    def build_block(
        self, point_fields: dict[str, np.ndarray], component_names: Mapping[str, tuple[str, ...]]
    ) -> Block:
        """Return the mesh without the nodes that no cell uses, such as pilot and orientation nodes."""
        mesh = replace(self._mesh, point_fields=point_fields, component_names=dict(component_names))
        return Block((), take_points(mesh, self._used_points), self._cell_sets)

    def _find_group(self, node_ids: np.ndarray) -> np.ndarray:
        members = self.nodes.find_members(node_ids)
        added_members = np.flatnonzero(np.isin(self._added_edges, members).all(axis=1))
        return np.union1d(members, added_members + len(self.nodes.ids) - len(self._added_edges))


def _split_elements(model: Model) -> Iterator[CellBatch]:
    type_ids: dict[ElementType, list[int]] = {}
    for type_id in np.unique(model.type_ids).tolist():
        if type_id not in model.element_types:
            raise ValueError(f"it refers to element type {type_id}, which it does not define")
        if model.element_types[type_id].is_material:
            type_ids.setdefault(model.element_types[type_id], []).append(type_id)
    # MESH200 is never solved, so it counts only in a file that has nothing else.
    solved_type_ids = {key: ids for key, ids in type_ids.items() if key.number != _MESH_ONLY}
    for element_type, ids in (solved_type_ids or type_ids).items():
        forms, has_midsides = _get_shape(element_type)
        remaining = np.flatnonzero(np.isin(model.type_ids, ids))
        for form in forms:
            is_form = np.ones(len(remaining), bool)
            for first, second in form.equal_columns:
                is_form &= model.element_nodes[remaining, first] == model.element_nodes[remaining, second]
            indices = remaining[is_form]
            remaining = remaining[~is_form]
            corner_count = len(form.corner_columns)
            columns = form.corner_columns + form.midside_columns * has_midsides
            nodes = model.element_nodes[indices].take(columns, axis=1)
            is_quadratic = nodes[:, corner_count:].any(axis=1)
            if (mask := ~is_quadratic).any():
                yield CellBatch(
                    element_type, form.linear_type, form, indices[mask], nodes[mask, :corner_count]
                )
            if (mask := is_quadratic).any():
                yield CellBatch(element_type, form.quadratic_type, form, indices[mask], nodes[mask])


def _get_shape(element_type: ElementType) -> tuple[tuple[_Form, ...], bool]:
    if element_type.number == _MESH_ONLY:
        return _MESH_ONLY_SHAPES[element_type.first_option]
    if element_type.number in _TRIANGLE_OPTION and element_type.first_option == 1:
        return _TRIANGLE, True
    if element_type.number not in _SHAPES:
        raise InputError(
            f"gno has no reader for the Ansys element {element_type.number}; "
            "export .vtu, for example with PyDPF"
        )
    return _SHAPES[element_type.number]


def _add_midside_nodes(batches: list[CellBatch], first_id: int) -> np.ndarray:
    """Replace each dropped midside node, which has the id 0, in place. Return the new nodes' corner ids."""
    dropped = [np.nonzero(batch.midsides == 0) for batch in batches]
    ends = [
        batch.corners[rows[:, None], batch.edges[columns]]
        for batch, (rows, columns) in zip(batches, dropped, strict=True)
    ]
    edges, edge_indices = np.unique(np.sort(np.concatenate(ends)), axis=0, return_inverse=True)
    new_ids = np.split(first_id + edge_indices, compute_offsets(list(map(len, ends)))[1:-1])
    for batch, indices, ids in zip(batches, dropped, new_ids, strict=True):
        batch.midsides[indices] = ids
    return edges


def _join_batches(batches: list[CellBatch], element_ids: np.ndarray) -> tuple[Cells, np.ndarray]:
    """Return the cells and their ids, sorted by id. A result file lists them in the solver's order."""
    parts = [build_uniform_cells(batch.cell_type, batch.nodes) for batch in batches]
    cells = concatenate_cells(parts, np.zeros(len(parts), np.int64))
    ids = element_ids[np.concatenate([batch.element_indices for batch in batches])]
    order = np.argsort(ids, kind="stable")
    return (take_cells(cells, order) if (np.diff(ids) < 0).any() else cells), ids[order]
