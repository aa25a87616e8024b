"""The model of a Nastran result: from its GEOM1 and GEOM2 tables, or else from the deck beside it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.formats.nastran import CELL_TYPES, VTK_ORDERS, BulkData, read_bulk_data
from gnocli.meshes.io.formats.nastran_systems import CoordinateSystems, SystemDefinitions
from gnocli.meshes.io.formats.op2_records import Op2File
from gnocli.meshes.io.numbering import Numbering, build_padded_cells
from gnocli.meshes.mesh import Mesh

_Records = dict[tuple[int, int], np.ndarray]  # the words of each kind of card, by its first two header words

_DECK_SUFFIXES = (".bdf", ".nas", ".fem", ".dat")
_GRID = 4501
_SYSTEM_CARDS = {
    1701: "CORD1C",
    1801: "CORD1R",
    1901: "CORD1S",
    2001: "CORD2C",
    2101: "CORD2R",
    2201: "CORD2S",
}
# By a record's first word: the card, and its number of words in each version of Nastran
_ELEMENT_CARDS = {
    1601: ("CONROD", (8,)),
    1908: ("CGAP", (9,)),
    2408: ("CBAR", (16,)),
    2608: ("CBUSH", (14,)),
    2958: ("CQUAD4", (14, 15)),
    3001: ("CROD", (4,)),
    3101: ("CSHEAR", (6,)),
    3701: ("CTUBE", (4,)),
    4108: ("CPENTA", (17,)),
    4601: ("CBEND", (13,)),
    4701: ("CQUAD8", (17, 16, 18)),
    4801: ("CTRIA6", (14, 13, 15)),
    5408: ("CBEAM", (18,)),
    5508: ("CTETRA", (12,)),
    5959: ("CTRIA3", (13, 14)),
    7308: ("CHEXA", (22,)),
    8009: ("CQUADR", (14, 15)),
    9200: ("CTRIAR", (13, 14)),
    17200: ("CPYRAM", (16, 15)),
}
# Dampers, springs, masses, welds, thermal boundaries, plot elements, scalar points and the table's end
_IGNORED_RECORDS = {201, 301, 401, 501, 10608, 3901, 601, 701, 801, 901, 1001, 1101, 1201, 1301, 1401, 1501}
_IGNORED_RECORDS |= {9801, 13801, 11701, 13501, 13601, 13701, 8308, 10808, 10908, 12701, 8908, 12801}
_IGNORED_RECORDS |= {4001, 4301, 5201, 5202, 5203, 5551, 5601, 65535}


class _UnreadGeometryError(Exception):
    """The tables lack the mesh, or a part of it. The message is a clause that says why."""


def read_model(file: Op2File, path: Path) -> BulkData:
    try:
        return _parse_tables(file)
    except _UnreadGeometryError as error:
        decks = [
            deck
            for suffix in _DECK_SUFFIXES
            for deck in (path.with_suffix(suffix), path.with_suffix(suffix.upper()))
            if deck.is_file()
        ]
        if not decks:
            raise InputError(
                f"{error}, and the deck {path.stem}.bdf is not beside it; copy the deck there, or solve it "
                "with PARAM,POST,-1 and PARAM,OGEOM,YES"
            ) from None
    model, *superelements = read_bulk_data(decks[0])
    if superelements:
        raise _create_superelement_error()
    return model


def _create_superelement_error() -> InputError:
    return InputError("gno has no reader for the results of superelements; solve the model as one structure")


def _read_records(file: Op2File, table_pattern: str) -> _Records:
    """A file repeats its tables for each superelement or design cycle."""
    tables = []
    for _, positions in file.list_tables(table_pattern):
        records = [words for words in map(file.read_words, positions) if len(words) > 3]
        tables.append({(int(words[0]), int(words[2])): words[3:] for words in records})
    if any(
        table.keys() != tables[0].keys()
        or not all(np.array_equal(table[key], tables[0][key]) for key in table)
        for table in tables[1:]
    ):
        raise InputError(
            "holds several meshes, from superelements or design cycles; solve one design as one structure"
        )
    return tables[0] if tables else {}


def _split_rows(
    words: np.ndarray, widths: Sequence[int], is_valid: Callable[[np.ndarray], bool | np.bool_]
) -> np.ndarray:
    """Return `words` as rows of the first of `widths` that gives valid rows with positive, distinct ids."""
    for width in (width for width in widths if len(words) % width == 0):
        rows = words.reshape(-1, width)
        if rows[:, 0].min() > 0 and np.diff(np.sort(rows[:, 0])).all() and is_valid(rows):
            return rows
    raise _UnreadGeometryError("its geometry tables have an unknown layout")


def _view_reals(file: Op2File, words: np.ndarray, count: int) -> np.ndarray:
    """Return `count` reals from each row of `words`. Some files of 32-bit words have 64-bit coordinates."""
    real_type = file.real_type if words.shape[1] == count else f"{file.real_type.byteorder}f8"
    return np.ascontiguousarray(words).view(real_type).astype(np.float64)


def _parse_tables(file: Op2File) -> BulkData:
    grid_records = _read_records(file, "GEOM1[SN]?")
    element_records = _read_records(file, "GEOM2S?")
    grid_words = next((words for (code, _), words in grid_records.items() if code == _GRID), None)
    if grid_words is None or not element_records:
        raise _UnreadGeometryError("holds no mesh")
    definitions = _parse_systems(file, grid_records)
    grids = _split_rows(grid_words, (8, 11), lambda rows: np.isin(rows[:, 1], [0, *definitions]).all())
    nodes = Numbering(grids[:, 0], "GRID")
    systems = CoordinateSystems(definitions, nodes, grids[:, 1], _view_reals(file, grids[:, 2:-3], 3))
    tables = [
        _parse_elements(code, words, nodes)
        for (code, _), words in element_records.items()
        if code not in _IGNORED_RECORDS
    ]
    if not tables:
        raise _UnreadGeometryError("holds no elements")
    width = max(table.shape[1] for table in tables)
    rows = np.concatenate([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables])
    element_ids, property_ids, linear_types, cell_types = rows[:, :4].T.copy()
    cells = build_padded_cells(cell_types if cell_types.all() else linear_types, rows[:, 4:], nodes)
    points = systems.compute_positions(np.arange(len(grids)))
    mesh = Mesh("", points, cells, cell_fields={"nastran:ref": property_ids})
    return BulkData(mesh, nodes.ids, element_ids, grids[:, -3].astype(np.int64), systems)


def _parse_systems(file: Op2File, records: _Records) -> SystemDefinitions:
    definitions = {}
    for (code, _), words in records.items():
        if name := _SYSTEM_CARDS.get(code):
            is_by_grids = name.startswith("CORD1")
            # Words 2 and 3 are the type of the system and of its definition.
            rows = _split_rows(words, (6,) if is_by_grids else (13, 22), lambda rows: np.ptp(rows[:, 1]) == 0)
            fields = rows[:, 3:].tolist()
            if not is_by_grids:
                coordinates = _view_reals(file, rows[:, 4:], 9).tolist()
                fields = [[row[0], *values] for row, values in zip(fields, coordinates, strict=True)]
            for system_id, values in zip(rows[:, 0].tolist(), fields, strict=True):
                definitions[system_id] = name, list(map(str, values))
    return definitions


def _parse_elements(code: int, words: np.ndarray, nodes: Numbering) -> np.ndarray:
    """Return rows of id, property id, linear type, type (0 if none fits) and node ids in VTK's order."""
    if code not in _ELEMENT_CARDS:
        raise _UnreadGeometryError(f"gno has no reader for the elements in record {code} of its table GEOM2")
    name, widths = _ELEMENT_CARDS[code]
    types_by_count = CELL_TYPES[name]
    corner_count = min(types_by_count)
    start = 1 if name == "CONROD" else 2
    rows = _split_rows(words, widths, lambda rows: np.isin(rows[:, start], nodes.ids).all())
    rows = rows[rows[:, start + 1] > 0]  # a bush or gap may join a point to the ground
    node_ids = rows[:, start:][:, VTK_ORDERS.get(name, range(max(types_by_count)))]
    cell_types = np.zeros(len(rows), np.int64)
    for count, cell_type in types_by_count.items():
        cell_types[node_ids[:, :count].all(axis=1) & ~node_ids[:, count:].any(axis=1)] = cell_type
    linear_types = np.full(len(rows), types_by_count[corner_count])
    return np.column_stack([rows[:, 0], rows[:, 1] * (name != "CONROD"), linear_types, cell_types, node_ids])
