"""The solids to which ccx expands a deck's shells and beams, numbered as in its .frd file.

Each node becomes a row of points along a shell's normal, or a ring of points around a beam's axis. Elements
share these points where their sections are equal and their directions differ by less than 20 degrees.
"""

# M cells; K corners, each a node of one element; G groups of corners that share their points

import re
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.cell_types import DIMENSIONS, POINT_COUNTS
from gnocli.meshes.concatenation import compute_offsets, take_cells
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.formats.abaqus import Deck, build_blocks, read_deck
from gnocli.meshes.io.formats.abaqus_sections import Section
from gnocli.meshes.io.formats.calculix_sets import EXPANSIONS, transfer_sets
from gnocli.meshes.mesh import Cells, Mesh

_MIN_COSINE = np.cos(np.radians(20))
# A node's points, in multiples of the two thicknesses: 3 through a shell, then 8 around a beam
_POINT_OFFSETS = 0.5 * np.array(
    [(-1, 0), (0, 0), (1, 0), (-1, 1), (-1, -1), (1, -1), (1, 1), (-1, 0), (0, -1), (1, 0), (0, 1)]
)
_BEAM_CORNERS = slice(3, 7)
_LINEAR_BEAM = (3, 3, 4, 4, 6, 6, 5, 5)
# By the VTK type of an element: the row of `_POINT_OFFSETS` for each point of its solid
_POINT_ROWS = {
    3: _LINEAR_BEAM,
    21: (*_LINEAR_BEAM, 3, 7, 4, 7, 6, 9, 5, 9, 10, 10, 8, 8),
    5: (0,) * 3 + (2,) * 3,
    22: ((0,) * 3 + (2,) * 3) * 2 + (1,) * 3,
    9: (0,) * 4 + (2,) * 4,
    23: ((0,) * 4 + (2,) * 4) * 2 + (1,) * 4,
}
# By VTK type: the natural coordinates of the nodes, and the exponents of the shape functions' monomials
_SHAPE_FUNCTIONS = {
    3: ("00 20", "00 10"),
    21: ("00 20 10", "00 10 20"),
    5: ("00 20 02", "00 10 01"),
    22: ("00 20 02 10 11 01", "00 10 01 20 11 02"),
    9: ("00 20 22 02", "00 10 01 11"),
    23: ("00 20 22 02 10 21 12 01", "00 10 01 20 11 02 21 12"),
}
# The columns of a section's properties
_THICKNESSES = slice(0, 2)
_OFFSETS = slice(2, 4)
_IS_ELLIPTIC = 4
_DIRECTION = slice(5, 8)


def open_expanded_deck(path: Path) -> OpenedFile:
    """Open the deck as the mesh of the .frd file that ccx would write for it."""
    deck = read_deck(path)
    sections = deck.scopes[-1].sections
    outputs = {section.get_option("OUTPUT") for section in sections}
    has_sections = any(section.keyword in ("SHELLSECTION", "BEAMSECTION") for section in sections)
    blocks = build_blocks(deck.mesh, deck.cell_sets, deck.surfaces)
    if (
        "2D" not in outputs
        and (has_sections or "3D" in outputs)
        and (DIMENSIONS[deck.mesh.cells.types] < 3).any()
    ):
        with prefix_errors(path):
            mesh, node_origins, cell_origins = _expand_mesh(deck, _read_properties(deck))
        blocks = transfer_sets(deck, node_origins, cell_origins).build_blocks(mesh)
    return OpenedFile([], lambda _: blocks)


def _create_expansion_error(feature: str) -> InputError:
    return InputError(
        f"the model was trained on solids, to which ccx expands shells and beams, and gno cannot expand "
        f"{feature}; write the results with *NODE FILE, OUTPUT=2D and train again"
    )


def _read_properties(deck: Deck) -> np.ndarray:
    """Return the properties [M, 8] of each element's section; 0 for a solid."""
    properties = np.zeros((len(deck.mesh.cells), 8))
    scope = deck.scopes[-1]
    for section in scope.sections:
        if section.keyword == "NORMAL":
            raise _create_expansion_error("*NORMAL")
        if section.keyword in ("SHELLSECTION", "BEAMSECTION"):
            ids = deck.sets.resolve_entries("ELSET", [section.get_option("ELSET")], scope)
            properties[deck.elements.find_members(ids)] = _parse_properties(section)
    is_expanded = DIMENSIONS[deck.mesh.cells.types] < 3
    for name in np.unique(deck.type_names[is_expanded]).tolist():
        if not re.fullmatch(r"(S[3468]|B3[12])R?", name) or not properties[deck.type_names == name, 0].all():
            raise _create_expansion_error(f"{name} elements without a shell or beam section")
    return properties


def _parse_properties(section: Section) -> list[float]:
    shape = section.get_option("SECTION", "RECT")[:4]
    if unsupported := section.options.keys() & {"COMPOSITE", "NODALTHICKNESS"} | {shape} - {"RECT", "CIRC"}:
        raise _create_expansion_error(f"a section with {min(unsupported)}")
    table = section.parse_table(3)[0]
    if section.keyword == "SHELLSECTION":
        return [table[0, 0], 0, float(section.get_option("OFFSET", "0")), 0, 0, 0, 0, 0]
    offsets = [float(section.get_option(key, "0")) for key in ("OFFSET1", "OFFSET2")]
    direction = table[1] if len(table) > 1 else (0, 0, -1)
    return [table[0, 0], table[0, 1] or table[0, 0], *offsets, shape == "CIRC", *direction]


def _expand_mesh(deck: Deck, properties: np.ndarray) -> tuple[Mesh, np.ndarray, np.ndarray]:
    """Return the solid mesh, and the indices in the deck of each of its points and cells."""
    cell_origins = np.argsort(deck.elements.ids)
    cells = take_cells(deck.mesh.cells, cell_origins)
    sizes = np.diff(cells.offsets)
    corners = np.flatnonzero(np.repeat(DIMENSIONS[cells.types] < 3, sizes))
    corner_cells = np.repeat(np.arange(len(cells)), sizes)[corners]
    nodes = cells.connectivity[corners]
    properties = properties[cell_origins[corner_cells]]
    directions = _compute_directions(deck.mesh.points, cells)[corners]
    is_beam = DIMENSIONS[cells.types[corner_cells]] == 1
    # A beam's second axis is normal to its tangent and to the direction on its section.
    frames = np.stack([directions, directions], axis=1)
    frames[is_beam, 1] = _normalise_vectors(np.cross(directions[is_beam], properties[is_beam, _DIRECTION]))
    keys = np.column_stack([cells.types[corner_cells], properties[:, : _DIRECTION.start]])
    keys[:, 0] = np.where(is_beam, -keys[:, 0], keys[:, 0] > 9)
    leaders, groups = _group_corners(deck.nodes.ids[nodes] * 2 + is_beam, frames, keys)
    positions = _compute_positions(frames, groups, leaders, properties[leaders], is_beam[leaders])
    positions += deck.mesh.points[nodes[leaders], None]

    # Points are labelled as ccx numbers them: the nodes of solids by their ids, then each group's points.
    node_order = np.argsort(deck.nodes.ids)
    labels = np.argsort(node_order)[cells.connectivity]
    labels[corners] = len(node_order) + groups * len(_POINT_OFFSETS)
    solids = _build_solids(cells, labels)
    used_labels, connectivity = np.unique(solids.connectivity, return_inverse=True)
    points = np.concatenate([deck.mesh.points[node_order], positions.reshape(-1, 3)])[used_labels]
    node_origins = np.append(node_order, np.repeat(nodes[leaders], len(_POINT_OFFSETS)))[used_labels]
    return Mesh("", points, Cells(solids.types, solids.offsets, connectivity)), node_origins, cell_origins


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not lengths.all():
        raise InputError(
            "a shell or beam has no area or length, or lies along its section's direction; correct it"
        )
    return vectors / lengths


def _compute_directions(points: np.ndarray, cells: Cells) -> np.ndarray:
    """Return a shell's unit normal, or a beam's unit tangent, at each entry of `cells.connectivity`."""
    directions = np.zeros((len(cells.connectivity), 3))
    for cell_type in _SHAPE_FUNCTIONS.keys() & np.unique(cells.types).tolist():
        coordinates, exponents = (
            np.array([list(map(int, word)) for word in text.split()]) for text in _SHAPE_FUNCTIONS[cell_type]
        )
        inverse = np.linalg.inv((coordinates[:, None] ** exponents).prod(2))
        positions = cells.offsets[:-1][cells.types == cell_type, None] + np.arange(len(coordinates))
        first, second = (
            (exponents @ unit * (coordinates[:, None] ** np.maximum(exponents - unit, 0)).prod(2))
            @ inverse
            @ points[cells.connectivity[positions]]
            for unit in np.eye(2, dtype=int)
        )
        directions[positions] = _normalise_vectors(
            first if DIMENSIONS[cell_type] == 1 else np.cross(first, second)
        )
    return directions


def _group_corners(
    node_keys: np.ndarray, frames: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first corner [G] of each group, in the order of `node_keys`, and each corner's group [K].

    A node's first ungrouped corner collects those with equal `keys` and similar `frames` [K, 2, 3].
    """
    order = np.argsort(node_keys, kind="stable")
    leader_ranks = np.empty(len(order), np.int64)
    ranks = np.arange(len(order))
    while len(ranks):
        corners = order[ranks]
        candidates = ranks[np.searchsorted(node_keys[corners], node_keys[corners])]
        is_member = ((frames[corners] * frames[order[candidates]]).sum(2) > _MIN_COSINE).all(1)
        is_member &= (keys[corners] == keys[order[candidates]]).all(1)
        is_member |= ranks == candidates
        leader_ranks[corners[is_member]] = candidates[is_member]
        ranks = ranks[~is_member]
    distinct_ranks, groups = np.unique(leader_ranks, return_inverse=True)
    return order[distinct_ranks], groups


def _compute_positions(
    frames: np.ndarray, groups: np.ndarray, leaders: np.ndarray, properties: np.ndarray, is_beam: np.ndarray
) -> np.ndarray:
    """Return the points [G, 11, 3] of each group, relative to its node."""
    axes = np.zeros((len(leaders), 2, 3))
    np.add.at(axes, groups, frames)
    axes = _normalise_vectors(axes)
    axes[is_beam, 0] = _normalise_vectors(np.cross(axes[is_beam, 1], axes[is_beam, 0]))
    offsets = np.tile(_POINT_OFFSETS, (len(leaders), 1, 1))
    offsets[properties[:, _IS_ELLIPTIC] > 0, _BEAM_CORNERS] /= np.sqrt(2)
    return ((offsets - properties[:, None, _OFFSETS]) * properties[:, None, _THICKNESSES]) @ axes


def _build_solids(cells: Cells, labels: np.ndarray) -> Cells:
    """`labels` replaces `cells.connectivity`. For a shell or beam, it holds each group's first point."""
    types = cells.types.copy()
    for cell_type, (solid_type, _) in EXPANSIONS.items():
        types[cells.types == cell_type] = solid_type
    offsets = compute_offsets(POINT_COUNTS[types])
    connectivity = np.empty(offsets[-1], np.int64)
    for cell_type in np.unique(cells.types).tolist():
        indices = np.flatnonzero(cells.types == cell_type)[:, None]
        columns = np.arange(POINT_COUNTS[types[indices[0, 0]]])
        sources = EXPANSIONS[cell_type][1] if cell_type in EXPANSIONS else columns
        points = labels[cells.offsets[indices] + sources] + _POINT_ROWS.get(cell_type, 0)
        connectivity[offsets[indices] + columns] = points
    return Cells(types, offsets, connectivity)
