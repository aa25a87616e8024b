"""Abaqus and CalculiX input decks: nodes, elements, sets and surfaces."""

# M cells

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.concatenation import take_cells
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.abaqus_assembly import Scope, parse_nodes, split_scopes
from gnocli.meshes.io.formats.abaqus_elements import is_material, parse_elements
from gnocli.meshes.io.formats.abaqus_sections import Section, read_sections
from gnocli.meshes.io.formats.abaqus_sets import Sets, SurfaceBuilder
from gnocli.meshes.io.numbering import Numbering, build_padded_cells
from gnocli.meshes.mesh import Cells, Mesh

_MESH_GENERATORS = (
    *("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY"),
    *("IMPORT", "IMPERFECTION", "SYMMETRICMODELGENERATION"),
)


@dataclass(frozen=True, eq=False)
class Deck:
    mesh: Mesh  # its groups are the node sets
    cell_sets: dict[str, np.ndarray]
    surfaces: dict[str, Cells]  # on the points of `mesh`
    nodes: Numbering
    elements: Numbering
    type_names: np.ndarray  # [M] such as S4R
    scopes: list[Scope]
    sets: Sets


def open_abaqus(path: Path) -> OpenedFile:
    deck = read_deck(path)
    return OpenedFile([], lambda _: build_blocks(deck.mesh, deck.cell_sets, deck.surfaces))


def build_blocks(mesh: Mesh, cell_sets: dict[str, np.ndarray], surfaces: Mapping[str, Cells]) -> list[Block]:
    """Return the block of `mesh`, and a marker block on its points for each surface."""
    markers = [
        Block((name,), replace(mesh, cells=cells, groups={}), is_marker=True)
        for name, cells in surfaces.items()
    ]
    return [Block((), mesh, cell_sets), *markers]


def read_deck(path: Path) -> Deck:
    with prefix_errors(path):
        sections = read_sections(path)
        if generator := next((section for section in sections if section.keyword in _MESH_GENERATORS), None):
            raise InputError(
                f"gno has no reader for *{generator.keyword}; write the deck again from your preprocessor "
                "with explicit nodes and elements"
            )
        return _build_deck(split_scopes(sections))


def _build_deck(scopes: list[Scope]) -> Deck:
    node_blocks = {id(scope): list(parse_nodes(scope)) for scope in scopes}
    element_blocks = {id(scope): _parse_element_sections(scope) for scope in scopes}
    if not element_blocks[id(scopes[-1])]:  # the nodes of an assembly are only reference points
        node_blocks[id(scopes[-1])] = [
            (s, ids[:0], points[:0]) for s, ids, points in node_blocks[id(scopes[-1])]
        ]
    all_nodes = [block for blocks in node_blocks.values() for block in blocks]
    all_elements = [block for blocks in element_blocks.values() for block in blocks]
    if not all_nodes or not all_elements:
        raise ValueError("it has no *NODE or no *ELEMENT section")
    node_ids = np.concatenate([ids for _, ids, _ in all_nodes])
    node_rows = _find_last_definitions(node_ids)
    nodes = Numbering(node_ids[node_rows], "node")
    elements, cells, type_names = _build_cells(all_elements, nodes)
    sets = Sets(scopes)
    for scope in scopes:
        defined_ids = {id(section): ids for section, ids, _ in node_blocks[id(scope)]}
        defined_ids |= {id(section): rows[:, 0] for section, _, rows in element_blocks[id(scope)]}
        for section in scope.sections:
            if section.keyword in ("NODE", "ELEMENT"):
                set_type = "NSET" if section.keyword == "NODE" else "ELSET"
                sets.add_members(set_type, section, scope, defined_ids.get(id(section), node_ids[:0]))
            elif section.keyword == "NSET" and "ELSET" in section.options:
                ids = sets.resolve_entries(
                    "ELSET", [section.options["ELSET"]], sets.get_scope(section, scope)
                )
                point_indices = take_cells(cells, elements.find_members(ids)).connectivity
                sets.add_members("NSET", section, scope, nodes.ids[point_indices])
            elif section.keyword in ("NSET", "ELSET"):
                ids = sets.parse_members(section, sets.get_scope(section, scope))
                sets.add_members(section.keyword, section, scope, ids)
    points = np.concatenate([points for _, _, points in all_nodes])[node_rows]
    mesh = Mesh("", points, cells, groups=sets.find_indices("NSET", nodes))
    deck = Deck(mesh, sets.find_indices("ELSET", elements), {}, nodes, elements, type_names, scopes, sets)
    return replace(deck, surfaces=_build_surfaces(deck))


def _parse_element_sections(scope: Scope) -> list[tuple[Section, int, np.ndarray]]:
    """Return each section of material elements with its VTK cell type, and its rows of unique ids."""
    sections = [s for s in scope.sections if s.keyword == "ELEMENT" and is_material(s.get_option("TYPE"))]
    parsed = zip(sections, map(parse_elements, sections), strict=True)
    return [(section, cell_type, rows + scope.id_offset) for section, (cell_type, rows) in parsed]


def _find_last_definitions(ids: np.ndarray) -> np.ndarray:
    """An id that is defined again takes its last definition, at the index of its first."""
    first_rows = np.unique(ids, return_index=True)[1]
    last_rows = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
    return last_rows[np.argsort(first_rows)]


def _build_cells(
    blocks: list[tuple[Section, int, np.ndarray]], nodes: Numbering
) -> tuple[Numbering, Cells, np.ndarray]:
    """Return the numbering of the elements, their cells and their type names."""
    sections, cell_types, tables = zip(*blocks, strict=True)
    width = max(table.shape[1] for table in tables)
    table = np.concatenate([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables])
    rows = _find_last_definitions(table[:, 0])
    block_indices = np.repeat(np.arange(len(blocks)), list(map(len, tables)))[rows]
    cells = build_padded_cells(np.array(cell_types)[block_indices], table[rows, 1:], nodes)
    type_names = np.array([section.get_option("TYPE") for section in sections])[block_indices]
    return Numbering(table[rows, 0], "element"), cells, type_names


def _build_surfaces(deck: Deck) -> dict[str, Cells]:
    builder = SurfaceBuilder(deck.sets, deck.nodes, deck.elements, deck.mesh.cells, deck.type_names)
    surfaces = {}
    for scope in deck.scopes:
        for section in scope.sections:
            cells = builder.build_surface(section, scope) if section.keyword == "SURFACE" else None
            if cells is not None and "INTERNAL" not in section.options:
                surfaces[scope.qualify_name(section.options.get("NAME", ""))] = cells
    set_names = {name.upper() for name in (*deck.mesh.groups, *deck.cell_sets)}
    named_surfaces = {}
    for full_name, cells in surfaces.items():
        name = deck.sets.get_group_name(full_name)
        name = full_name if name in surfaces else name
        named_surfaces[f"{name}_surface" if name.upper() in set_names else name] = cells
    return named_surfaces
