"""Abaqus results files (`.fil`): the mesh, its sets, and the list of increments and modes."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.cell_types import POINT_COUNTS
from gnocli.meshes.concatenation import compute_offsets, find_used_points, take_points
from gnocli.meshes.io.blocks import Block, OpenedFile, make_times_distinct
from gnocli.meshes.io.formats.abaqus_elements import QUADRATIC_LINE, get_cell_type, is_material
from gnocli.meshes.io.formats.abaqus_fields import FieldReader
from gnocli.meshes.io.formats.abaqus_records import (
    END_OF_INCREMENT,
    Records,
    has_record_signature,
    parse_records,
)
from gnocli.meshes.io.numbering import Numbering
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.mesh import Cells, Mesh

# Record keys. A set's continuation record has the next key.
_ELEMENT = 1900
_NODE = 1901
_SUBSTRUCTURE = 1910
_NODE_SET = 1931
_ELEMENT_SET = 1933
_LABEL = 1940
_MODE = 1980
_ELEMENT_CONTINUATION = 1990
_INCREMENT = 2000

_INSTANCE_NAME = re.compile(rb'\*INSTANCE\b.*?\bNAME *= *"?([^,"\n]+)', re.I)
_ORIENTATION = re.compile(rb"\n\*ORIENTATION", re.I)
_FREQUENCY_PROCEDURE = 41
_BUCKLING_PROCEDURE = 42
# Steady-state dynamics and random response
_FREQUENCY_DOMAIN_PROCEDURES = (93, 94, 95, 98)


def is_abaqus_result(path: Path) -> bool:
    return has_record_signature(read_head(path, 64))


def open_abaqus_result(path: Path) -> OpenedFile:
    if not is_abaqus_result(path):
        raise InputError(f"{path}: is not an Abaqus results file; request one with *NODE FILE and *EL FILE")
    with prefix_errors(path):
        records = parse_records(path.read_bytes())
        if (records.keys == _SUBSTRUCTURE).any():
            raise InputError("gno has no reader for results within substructures; convert the .odb to .vtu")
        block, nodes, elements, type_names = _read_model(records)
        steps, modes = _list_frames(records)
    deck_path = path.with_suffix(".inp")
    deck = deck_path.read_bytes() if deck_path.is_file() else b""
    block = _rename_sets(block, deck)
    reader = FieldReader(
        records, block.mesh.cells, nodes, elements, type_names, bool(_ORIENTATION.search(deck))
    )
    used_points = find_used_points(block.mesh)
    frames = [frame for _, frame in steps + modes] or [slice(0)]

    def load_frame(index: int) -> list[Block]:
        return [replace(block, mesh=take_points(reader.add_fields(block.mesh, frames[index]), used_points))]

    times = make_times_distinct([time for time, _ in steps])
    return OpenedFile(
        times, load_frame, [value for value, _ in modes], "unknown" if steps or modes else "unsolved"
    )


def _rename_sets(block: Block, deck: bytes) -> Block:
    """Name a part's set, INSTANCE_SET in the results file, as the deck's reader does."""
    instances = [name.decode("latin-1").strip().upper() for name in _INSTANCE_NAME.findall(deck)]
    names = {*block.mesh.groups, *block.cell_sets}

    def get_deck_name(name: str) -> str:
        if not (
            instance := max((each for each in instances if name.startswith(f"{each}_")), key=len, default="")
        ):
            return name
        short_name = name[len(instance) + 1 :]
        return short_name if len(instances) == 1 and short_name not in names else f"{instance}.{short_name}"

    groups = {get_deck_name(name): indices for name, indices in block.mesh.groups.items()}
    cell_sets = {get_deck_name(name): indices for name, indices in block.cell_sets.items()}
    return replace(block, mesh=replace(block.mesh, groups=groups), cell_sets=cell_sets)


def _list_frames(records: Records) -> tuple[list[tuple[float, slice]], list[tuple[float, slice]]]:
    """Return the total time and the records of each increment with output, and the same for each mode."""
    steps = []
    modes = []
    boundaries = np.flatnonzero(np.isin(records.keys, (_INCREMENT, _MODE, END_OF_INCREMENT))).tolist()
    procedure = 0
    for start, stop in zip(boundaries, boundaries[1:], strict=False):
        if records.keys[start] == _INCREMENT:
            procedure = int(records.get_integers(start, 4))
        if not (records.keys[start:stop] < 1000).any():
            continue
        if procedure in _FREQUENCY_DOMAIN_PROCEDURES:
            raise InputError(
                "gno has no reader for steady-state or random response; convert the .odb to .vtu"
            )
        if records.keys[start] == _MODE:
            eigenvalue = float(records.get_floats(start, 1))
            frequency = max(eigenvalue, 0) ** 0.5 / (2 * np.pi)
            modes.append((frequency if procedure == _FREQUENCY_PROCEDURE else eigenvalue, slice(start, stop)))
        elif procedure not in (_FREQUENCY_PROCEDURE, _BUCKLING_PROCEDURE):
            steps.append((float(records.get_floats(start, 0)), slice(start, stop)))
    return steps, modes


def _read_model(records: Records) -> tuple[Block, Numbering, Numbering, np.ndarray]:
    """Return the mesh, the numbering of its points and cells, and each cell's element type."""
    node_records = np.flatnonzero(records.keys == _NODE)
    element_records = np.flatnonzero(records.keys == _ELEMENT)
    type_words, type_indices = np.unique(
        records.words[records.starts[element_records] + 1], return_inverse=True
    )
    names = [word.tobytes().decode("latin-1").strip() for word in type_words]
    cell_types = np.array([get_cell_type(name) if is_material(name) else 0 for name in names])[type_indices]
    if not (is_cell := cell_types > 0).any() or not len(node_records):
        raise ValueError("it has no nodes or no elements")
    nodes = Numbering(records.get_integers(node_records, 0), "node")
    elements = Numbering(records.get_integers(element_records[is_cell], 0), "element")
    cells = _read_cells(records, element_records[is_cell], cell_types[is_cell], nodes)
    points = records.get_floats(node_records, np.arange(1, 4))
    mesh = Mesh("", points, cells, groups=_read_sets(records, _NODE_SET, nodes))
    block = Block((), mesh, _read_sets(records, _ELEMENT_SET, elements))
    return block, nodes, elements, np.array(names)[type_indices[is_cell]]


def _read_cells(records: Records, indices: np.ndarray, cell_types: np.ndarray, nodes: Numbering) -> Cells:
    node_counts = POINT_COUNTS[cell_types]
    first_counts = records.lengths[indices] - 2
    is_continued = records.keys[indices + 1] == _ELEMENT_CONTINUATION
    if (first_counts + is_continued * records.lengths[indices + 1] < node_counts).any():
        raise ValueError("an element has too few nodes")
    offsets = compute_offsets(node_counts)
    columns = np.arange(offsets[-1]) - offsets[:-1].repeat(node_counts)
    columns[offsets[:-1][cell_types == QUADRATIC_LINE, None] + [1, 2]] = [2, 1]  # VTK lists the middle last
    columns += 2 * (columns >= first_counts.repeat(node_counts))  # the continuation's length and key
    node_ids = records.words[(records.starts[indices] + 2).repeat(node_counts) + columns].astype(np.int32)
    return Cells(cell_types.astype(np.uint8), offsets, nodes.find_indices(node_ids))


def _read_sets(records: Records, key: int, numbering: Numbering) -> dict[str, np.ndarray]:
    """A name of over 8 characters is the number of a label. Abaqus/CAE's internal sets are left out."""
    labels = {
        str(records.get_integers(index, 0)): records.get_text(index, 1, records.lengths[index] - 1)
        for index in np.flatnonzero(records.keys == _LABEL).tolist()
    }
    members: dict[str, list[np.ndarray]] = {}
    for index in np.flatnonzero(np.isin(records.keys, (key, key + 1))).tolist():
        if has_name := records.keys[index] == key:
            name = records.get_text(index, 0)
            parts = members.setdefault(labels.get(name, name).removeprefix("ASSEMBLY_"), [])
        parts.append(records.get_integers(index, np.arange(int(has_name), records.lengths[index])))
    sets = {name: numbering.find_members(np.concatenate(parts)) for name, parts in members.items()}
    return {name: indices for name, indices in sets.items() if len(indices) and not re.search("(^|_)_", name)}
