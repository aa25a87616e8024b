"""CalculiX results, with the sets of the deck beside them."""

import re
from pathlib import Path

import numpy as np
from pyvista_frd import NativeFile

from gnocli.errors import InputError, UnsolvedCaseError, warn_user
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.abaqus import read_deck
from gnocli.meshes.io.formats.calculix_sets import TransferredSets, match_result
from gnocli.meshes.io.formats.frd_index import (
    FrdIndex,
    ResultBlock,
    build_index,
    ends_with_end_record,
    number_frames,
)
from gnocli.meshes.mesh import Cells, Mesh, SolverStatus, create_empty_cells

_FIRST_RECORD = b"    1C"
_STORED_ARRAY = 0  # the library's other kinds of array are derived from the last stored one


def open_frd(path: Path) -> OpenedFile:
    data = path.read_bytes()
    try:
        return _parse_frd(data, path)
    except InputError:
        raise
    except ValueError as error:
        if ends_with_end_record(data) or not data.startswith(_FIRST_RECORD):
            raise
        raise UnsolvedCaseError(
            f"{path}: the file ends early; if ccx was killed, run it again, and otherwise copy the file again"
        ) from error


def _parse_frd(data: bytes, path: Path) -> OpenedFile:
    index = build_index(data)
    if index.node_count is None:
        if not re.fullmatch(rb"(\s*(1[CU][^\n]*\n|9999))+\s*", data):
            raise ValueError("it has no node block")
        raise UnsolvedCaseError(f"{path}: ccx ended before it wrote the mesh; check its log and run it again")
    if index.mesh_count > 1:
        raise InputError(f"{path}: holds {index.mesh_count} meshes; give the .frd file of each run by itself")
    document = NativeFile.from_bytes(number_frames(data, index.frames))
    _check_mesh(document, index, data, path)
    steps, modes = _split_frames(index.frames)
    frame_indices = steps + modes
    cells = create_empty_cells()
    sets = None
    if document.n_cells:
        cells = Cells(document.cell_types, document.cell_offsets, document.cell_connectivity)
        sets = _read_sets(path, document, cells)

    def load_step(step: int) -> list[Block]:
        mesh = Mesh("", document.points, cells)
        if frame_indices:
            _add_fields(mesh, document, frame_indices[step], index.frames[frame_indices[step]])
        return sets.build_blocks(mesh) if sets else [Block((), mesh)]

    values = [index.frames[frame][0].value for frame in frame_indices]
    return OpenedFile(values[: len(steps)], load_step, values[len(steps) :], _get_status(index))


def _read_sets(path: Path, document: NativeFile, cells: Cells) -> TransferredSets | None:
    """Return the sets of the deck with the name of `path`, if there is one and it has the same mesh."""
    deck_path = path.with_suffix(".inp")
    if not deck_path.is_file():
        return None
    try:
        mesh = Mesh("", document.points, cells)
        return match_result(read_deck(deck_path), mesh, document.node_ids, document.cell_ids)
    except (InputError, ValueError, LookupError, OSError) as error:
        warn_user(f"{path}: has no groups, because {deck_path.name} does not give its mesh ({error})")
        return None


def _get_status(index: FrdIndex) -> SolverStatus:
    if all(frame[0].is_buckling_reference for frame in index.frames):
        return "unsolved"
    return "finished" if index.has_end_record else "stopped"


def _check_mesh(document: NativeFile, index: FrdIndex, data: bytes, path: Path) -> None:
    if not index.frames and not index.has_end_record:
        header = re.search(rb" {4}3C +(\d+) +(\d)", data)
        is_terminated = header and (int(header[2]) > 1 or data[-64:].rstrip().endswith(b"\n -3"))
        if not header or not is_terminated or int(header[1]) != document.n_cells:
            raise ValueError("it ends early")
    for diagnostic in document.diagnostics:
        if diagnostic.n_expected is None:
            raise InputError(
                f"{path}: gno has no reader for the .frd element type {diagnostic.element_type}; "
                "convert the file to .vtu"
            )
        raise ValueError(f"the element in line {diagnostic.line} has {diagnostic.n_actual} nodes")
    if document.n_steps != len(index.frames):
        raise ValueError(f"only {document.n_steps} of its {len(index.frames)} steps were parsed")


def _split_frames(frames: list[list[ResultBlock]]) -> tuple[list[int], list[int]]:
    """Return the indices of the time steps and of the modes. A buckling reference state is neither."""
    headers = [(index, frame[0]) for index, frame in enumerate(frames) if not frame[0].is_buckling_reference]
    steps = [index for index, header in headers if not header.is_mode]
    return steps, [index for index, header in headers if header.is_mode]


def _add_fields(mesh: Mesh, document: NativeFile, frame_index: int, blocks: list[ResultBlock]) -> None:
    """Add the fields of one frame to `case`, with NaN where the library fills omitted nodes with zeros."""
    # The library makes no array of a block without records.
    remaining = (block for block in blocks if block.node_ids is None or len(block.node_ids))
    omitted = None
    for array_index, (name, component_count, array_type) in enumerate(document.array_infos(frame_index)):
        if array_type == _STORED_ARRAY:
            block = next(remaining)
            omitted = None if block.node_ids is None else ~np.isin(document.node_ids, block.node_ids)
            if len(block.component_names) == component_count > 1:
                mesh.component_names[name] = block.component_names
        values = document.array(frame_index, array_index)
        if omitted is not None:
            values[omitted] = np.nan
        mesh.point_fields[name] = values
