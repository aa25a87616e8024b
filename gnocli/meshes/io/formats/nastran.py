"""Nastran bulk data: grid points in the basic coordinate system, and elements."""

# P grid points, M cells

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.concatenation import concatenate_meshes
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.nastran_cards import CardTable
from gnocli.meshes.io.formats.nastran_replication import expand_replications
from gnocli.meshes.io.formats.nastran_systems import CoordinateSystems, parse_system_definitions
from gnocli.meshes.io.includes import read_with_includes
from gnocli.meshes.io.numbering import Numbering, build_padded_cells, split_by_id
from gnocli.meshes.mesh import Mesh

_INCLUDE = re.compile(r"""\n[ \t]*INCLUDE(?:[ \t]+|(?=['"]))('[^']+'|"[^"]+"|[^\s$]+).*""", re.I)
_BEGIN = re.compile(r"\n[ \t]*BEGIN\b[ \t,]*([^$\n]*)", re.I)
_END = re.compile(r"\n[ \t]*(?:ENDDATA|END DATA)", re.I)

# Each card's VTK cell type by its number of grid points
_CARD_GROUPS = {
    "CBAR CBEAM CBEND CELBOW CROD CONROD CTUBE CBUSH CBUSH1D CBUSH2D CGAP": {2: 3},
    "CBEAM3": {2: 3, 3: 21},
    "CTRIA3 CTRIAR CTRAX3 CPLSTN3 CPLSTS3 CTRIA1 CTRIA2 CTRMEM CTRPLT CTRBSC": {3: 5},
    "CTRIA6 CTRIAX CTRIAX6 CTRAX6 CPLSTN6 CPLSTS6 CTPSTN CTRSHL": {3: 5, 6: 22},
    "CQUAD4 CQUADR CSHEAR CQUADX4 CPLSTN4 CPLSTS4 CQUAD1 CQUAD2 CQDMEM CQDMEM1 CQDMEM2 CQDPLT CTWIST": {4: 9},
    "CQUAD8 CQUADX8 CPLSTN8 CPLSTS8 CQPSTN": {4: 9, 8: 23},
    "CQUAD CQUAD9 CQUADX": {4: 9, 8: 23, 9: 28},
    "CTETRA": {4: 10, 10: 24},
    "CPYRAM CPYRA CPYRAMID": {5: 14, 13: 27},
    "CWEDGE CGASK6": {6: 13},
    "CPENTA CPENTCZ": {6: 13, 15: 26},
    "CHEXA1 CHEXA2 CIHEX1 CGASK8": {8: 12},
    "CHEXA CHEXCZ": {8: 12, 20: 25},
}
CELL_TYPES = {name: types for names, types in _CARD_GROUPS.items() for name in names.split()}
VTK_ORDERS = {
    **dict.fromkeys(("CTRIAX6", "CTRSHL"), (0, 2, 4, 1, 3, 5)),
    **dict.fromkeys(("CPENTA", "CPENTCZ"), (*range(9), 12, 13, 14, 9, 10, 11)),
    **dict.fromkeys(("CHEXA", "CHEXCZ"), (*range(12), 16, 17, 18, 19, 12, 13, 14, 15)),
}
_GROUNDED_CARDS = ("CBUSH", "CBUSH1D", "CBUSH2D", "CGAP")  # these may have one grid point
# The name of every element card starts with C. These cards do too, but define no material.
_IGNORED_CARDS = re.compile(
    r"CO(RD|N[CMTV]|H|MB|MP|SM|U)\w*|C(MASS|ELAS|DAMP|AERO|HBDY|NT|RIGD|RBE|Y|SET|SUP|HAC|WELD|INT)\w*"
    r"|C(VISC|FAST|SEAM|REEP|LOAD|SSCHD|BARAO|AMPBLL|MSMETH|END|AABSF|BEAR|JOINT|GAPG|NGRNT|RROD|SPOT|SPR)"
    r"|C(AXISYM|BUTT|CRSFIL|FILLET|FTUBE|WSEAM|ACINF\d|MARK\w+|IF\w+)"
)
_MESH_GENERATORS = ("SELOC", "SEMPLN", "EGRID", "GRIDG", "GRIDB", "INSTNCE", "RELOC")
_MAX_PROPERTY_GROUPS = 1000
_EXPORT_ADVICE = "export the model from your preprocessor with plain GRID and element cards, or as .vtu"


@dataclass(frozen=True, eq=False)
class BulkData:
    """The main bulk data section, or one part superelement, which has ids of its own."""

    mesh: Mesh
    node_ids: np.ndarray  # [P]
    element_ids: np.ndarray  # [M]
    output_system_ids: np.ndarray  # [P] each point's CD, the system of its displacements
    systems: CoordinateSystems


def open_nastran(path: Path) -> OpenedFile:
    meshes = [bulk_data.mesh for bulk_data in read_bulk_data(path)]
    mesh = concatenate_meshes([mesh for mesh in meshes if len(mesh.points)] or meshes[:1])[0]
    return OpenedFile([], lambda _: [build_block(mesh)])


def build_block(mesh: Mesh) -> Block:
    """Make each property a group, and the shells and solids of a mesh with beams, which have no tensors."""
    property_ids = mesh.cell_fields.get("nastran:ref", np.zeros(0, np.int64))
    cell_sets = {}
    if 1 < len(np.unique(property_ids)) <= _MAX_PROPERTY_GROUPS:  # some models have one for each element
        cell_sets = {f"property_{key}": indices for key, indices in split_by_id(property_ids).items()}
    is_continuum = DIMENSIONS[mesh.cells.types] > 1
    if is_continuum.any() and not is_continuum.all():
        cell_sets["continuum_elements"] = np.flatnonzero(is_continuum)
    return Block((), mesh, cell_sets)


def read_bulk_data(path: Path) -> list[BulkData]:
    """Return the main bulk data section of the deck at `path`, followed by its part superelements."""
    with prefix_errors(path):
        text = read_with_includes(path, _INCLUDE, _select_bulk_data).upper()
        return [_parse_partition(partition) for partition in _split_partitions(text)]


def _select_bulk_data(text: str) -> str:
    """The control sections often include files of the solver's installation, which hold no mesh."""
    text = f"\n{text}"
    begin = _BEGIN.search(text)
    if begin and begin[1].strip().upper() == "BULK":
        text = text[begin.start() :]
    elif executive_end := re.search(r"\n[ \t]*CEND\b", text, re.I):
        text = text[executive_end.start() :]
    return text[: end.end()] if (end := _END.search(text)) else text


def _split_partitions(text: str) -> list[str]:
    bulk_data, *remainder = _END.split(text, maxsplit=1)
    if remainder and re.search(r"\nGRID\b", remainder[0]):
        raise InputError("GRID cards follow the ENDDATA of an included file; delete that ENDDATA")
    preamble, *sections = _BEGIN.split(bulk_data)
    if not remainder and any(header.startswith("BULK") for header in sections[::2]):
        raise ValueError("it has BEGIN BULK but no ENDDATA")
    partitions = {0: "" if sections and sections[0].strip() == "BULK" else preamble}
    for header, section in zip(sections[::2], sections[1::2], strict=True):
        if match := re.fullmatch(r"(?:BULK)?\s*(?:SUPER?\s*=?\s*(\d+))?\s*", header):
            superelement_id = int(match[1] or 0)
            partitions[superelement_id] = partitions.get(superelement_id, "") + section
        elif not re.search("AUXMODEL|MASSID", header):  # these are no part of the structure
            raise InputError(f"gno has no reader for the partition BEGIN {header.strip()}; {_EXPORT_ADVICE}")
    return list(partitions.values())


def _parse_partition(text: str) -> BulkData:
    table = expand_replications(CardTable(text), _defines_mesh)
    names = np.unique(table.names).astype(str).tolist()
    for name in names:
        _check_card(table, name)
    grids = np.flatnonzero(table.names == b"GRID")
    defaults = np.flatnonzero(table.names == b"GRDSET")[:1]
    node_ids = table.get_integers(grids, 0)
    system_ids, output_system_ids = (
        table.get_integers(grids, index, table.get_integers(defaults, index).sum()) for index in (1, 5)
    )
    coordinates = np.column_stack([table.get_reals(grids, index) for index in (2, 3, 4)])
    rows = _find_distinct_rows("GRID", node_ids, np.column_stack([system_ids, coordinates]))
    nodes = Numbering(node_ids[rows], "GRID")
    systems = CoordinateSystems(parse_system_definitions(table), nodes, system_ids[rows], coordinates[rows])
    element_ids, property_ids, cell_types, element_nodes = _parse_elements(table, names)
    points = systems.compute_positions(np.arange(len(rows)))
    mesh = Mesh("", points, build_padded_cells(cell_types, element_nodes, nodes))
    if (property_ids >= 0).any():
        mesh.cell_fields["nastran:ref"] = np.where(property_ids < 0, element_ids, property_ids)
    return BulkData(mesh, nodes.ids, element_ids, output_system_ids[rows], systems)


def _defines_mesh(name: str) -> bool:
    return name in CELL_TYPES or name in ("GRID", "GRDSET") or name.startswith("CORD")


def _check_card(table: CardTable, head: str) -> None:
    """Refuse the cards whose first field is `head` if they may add to the mesh and are not read."""
    name = re.split(r"[ *]", head)[0]
    if _defines_mesh(name):
        if name != head:
            raise InputError(f"the fields of a {name} card are neither aligned nor separated by commas")
    elif name == "SEBULK":
        superelement_types = table.get_texts(np.flatnonzero(table.names == b"SEBULK"), 1)
        if np.isin(superelement_types, [b"REPEAT", b"MIRROR"]).any():
            raise InputError(f"gno has no reader for SEBULK of type REPEAT or MIRROR; {_EXPORT_ADVICE}")
    elif name in _MESH_GENERATORS or (re.fullmatch(r"C\w+", name) and not _IGNORED_CARDS.fullmatch(name)):
        raise InputError(f"gno has no reader for the card {name}; {_EXPORT_ADVICE}")


def _find_distinct_rows(name: str, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the first row of each of `ids`. Nastran too ignores a duplicate with equal `values`."""
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    if len(first_rows) < len(ids) and (conflicts := ids[(values != values[first_rows[inverse]]).any(1)]).size:
        raise InputError(f"{name} {conflicts[0]} is defined twice; delete or renumber one")
    return np.sort(first_rows)


def _parse_elements(table: CardTable, names: list[str]) -> tuple[np.ndarray, ...]:
    """Return the ids, property ids (-1 if blank), VTK types and padded node ids, in the order of the deck."""
    names = [name for name in names if name in CELL_TYPES]
    width = max((max(CELL_TYPES[name]) for name in names), default=0)
    blocks = [np.zeros((0, 5 + width), np.int64)]
    blocks += [_parse_element_cards(table, name, width) for name in names]
    rows = np.concatenate(blocks)
    rows = rows[np.argsort(rows[:, 0])]
    _, element_ids, property_ids, linear_types, cell_types = rows[:, :5].T
    # An element with only some midside points joins linear and quadratic ones. Their corners conform.
    return element_ids.copy(), property_ids, cell_types if cell_types.all() else linear_types, rows[:, 5:]


def _parse_element_cards(table: CardTable, name: str, width: int) -> np.ndarray:
    """Return rows of card index, id, property id, linear type, type (0 if none fits) and `width` node ids."""
    cards = np.flatnonzero(table.names == name.encode())
    if name in _GROUNDED_CARDS:
        cards = cards[table.get_integers(cards, 3) != 0]
    types_by_count = CELL_TYPES[name]
    corner_count = min(types_by_count)
    start = 1 if name == "CONROD" else 2
    rows = np.zeros((5 + width, len(cards)), np.int64)
    rows[0] = cards
    rows[1] = table.get_integers(cards, 0)
    rows[2] = 0 if name == "CONROD" else table.get_integers(cards, 1, -1)
    rows[3] = types_by_count[corner_count]
    node_ids = rows[5:]
    for row, index in zip(node_ids, VTK_ORDERS.get(name, range(max(types_by_count))), strict=False):
        row[:] = table.get_integers(cards, start + index)
    if (incomplete := rows[1, ~node_ids[:corner_count].all(0)]).size:
        raise ValueError(f"{name} {incomplete[0]} lacks a corner point")
    for count, cell_type in types_by_count.items():
        rows[4, node_ids[:count].all(0) & ~node_ids[count:].any(0)] = cell_type
    return rows.T[_find_distinct_rows(name, rows[1], rows[2:].T)]
