"""Nastran results: subcases, time steps and modes, in the basic coordinate system."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors, warn_user
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.component_orders import SYMMETRIC_TENSOR_NAMES
from gnocli.meshes.io.formats.nastran import BulkData, build_block
from gnocli.meshes.io.formats.op2_elements import ElementRows, find_parser
from gnocli.meshes.io.formats.op2_geometry import read_model
from gnocli.meshes.io.formats.op2_records import Op2File, ResultRecord
from gnocli.meshes.io.numbering import Numbering

_Frame = list[ResultRecord]  # the records of one step or mode
_Fields = dict[str, np.ndarray]

# Analysis codes
_STATIC = (1, 3, 4, 7)
_TRANSIENT = (6, 10, 11, 12)  # with a time or a load factor
_NORMAL_MODES = 2
_BUCKLING = 8
# Table codes
_NODE_FIELDS = {1: "displacement", 7: "displacement", 10: "velocity", 11: "acceleration"}
_ELEMENT_TABLE = 5
_GRID_POINT = 1
_FIRST_GENERATED_ID = 100_000_000


def open_op2(path: Path) -> OpenedFile:
    file = Op2File(path)
    with prefix_errors(path):
        steps, modes = _split_frames(_select_real_records(file.list_results(), path))
        reader = _FrameReader(file, read_model(file, path))
    frames = steps + modes
    if not frames:
        return OpenedFile([], lambda _: [reader.block], solver_status="unsolved")

    def load_blocks(index: int) -> list[Block]:
        with prefix_errors(path):
            return [reader.read_frame(frames[index])]

    return OpenedFile(_list_times(steps), load_blocks, [_get_mode_value(frame[0]) for frame in modes])


def _select_real_records(records: Sequence[ResultRecord], path: Path) -> list[ResultRecord]:
    records = [record for record in records if record.table_code in (*_NODE_FIELDS, _ELEMENT_TABLE)]
    codes = (*_STATIC, *_TRANSIENT, _NORMAL_MODES, _BUCKLING)
    if any(record.sort_code and record.analysis_code in _TRANSIENT for record in records):
        kind = "results in SORT2 order"
        advice = "request them with SORT1, such as DISPLACEMENT(SORT1,PLOT)=ALL"
    else:
        kind = "complex or random results"
        advice = "export their magnitudes at one frequency as .vtu"
    selected = [record for record in records if record.analysis_code in codes and not record.sort_code]
    if records and not selected:
        raise InputError(f"gno has no reader for its {kind}; {advice}")
    if len(selected) < len(records):
        warn_user(f"{path}: its {kind} are not read; to use them, {advice}")
    return selected


def _split_frames(records: Sequence[ResultRecord]) -> tuple[list[_Frame], list[_Frame]]:
    """Return the steps and the modes, each sorted by subcase."""
    steps: dict[tuple[int, float], _Frame] = {}
    modes: dict[tuple[int, int, int], _Frame] = {}
    for record in records:
        if record.analysis_code in (_NORMAL_MODES, _BUCKLING):
            modes.setdefault((record.subcase, record.analysis_code, record.mode_number), []).append(record)
        else:
            time = record.time if record.analysis_code in _TRANSIENT else 0.0
            steps.setdefault((record.subcase, time), []).append(record)
    return [steps[key] for key in sorted(steps)], [modes[key] for key in sorted(modes)]


def _list_times(steps: Sequence[_Frame]) -> list[float]:
    """Return the subcase ids of static steps, or else the times. Steps without such an order are numbered."""
    heads = [frame[0] for frame in steps]
    times = [head.time if head.analysis_code in _TRANSIENT else float(head.subcase) for head in heads]
    is_mixed = len({head.analysis_code in _TRANSIENT for head in heads}) > 1
    if is_mixed or any(earlier >= later for earlier, later in pairwise(times)):
        return [float(number) for number in range(1, len(steps) + 1)]
    return times


def _get_mode_value(record: ResultRecord) -> float:
    """Return the buckling factor, or the frequency in Hz."""
    if record.analysis_code == _BUCKLING:
        return record.eigenvalue
    return math.sqrt(abs(record.eigenvalue)) / math.tau


class _FrameReader:
    def __init__(self, file: Op2File, model: BulkData) -> None:
        self._file = file
        self._model = model
        self._nodes = Numbering(model.node_ids, "GRID")
        self._elements = Numbering(model.element_ids, "element")
        self.block = build_block(model.mesh)

    def read_frame(self, frame: _Frame) -> Block:
        """A field is NaN where the records omit a node or an element."""
        mesh = self._model.mesh
        point_fields: _Fields = {}
        cell_fields: _Fields = {}
        for record in frame:
            if record.table_code == _ELEMENT_TABLE:
                _scatter_rows(cell_fields, len(mesh.cells), *self._read_elements(record))
            else:
                _scatter_rows(point_fields, len(mesh.points), *self._read_nodes(record))
        names: dict[str, tuple[str, ...]] = {
            name: SYMMETRIC_TENSOR_NAMES for name, values in cell_fields.items() if values.ndim == 2
        }
        cell_fields |= mesh.cell_fields
        mesh = replace(mesh, point_fields=point_fields, cell_fields=cell_fields, component_names=names)
        return replace(self.block, mesh=mesh)

    def _read_rows(self, record: ResultRecord, numbering: Numbering) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the mesh's nodes or elements, and their indices. A row starts with 10 * id."""
        rows = self._file.read_words(record.position).reshape(-1, record.row_width)
        ids = rows[:, 0] // 10
        is_known = np.isin(ids, numbering.ids)
        if not is_known.all():
            is_scalar_point = (rows[:, 1] != _GRID_POINT) & (numbering is self._nodes)
            if (unknown := ids[~is_known & ~is_scalar_point & (ids < _FIRST_GENERATED_ID)]).size:
                raise InputError(
                    f"has results for {'GRID' if numbering is self._nodes else 'element'} {unknown[0]}, "
                    "which its mesh lacks; solve the model as one structure, and keep its own deck beside it"
                )
            rows = rows[is_known]
        return rows, numbering.find_indices(rows[:, 0] // 10)

    def _read_nodes(self, record: ResultRecord) -> tuple[np.ndarray, _Fields]:
        rows, indices = self._read_rows(record, self._nodes)
        vectors = rows.view(self._file.real_type)[:, 2:8].reshape(-1, 2, 3)
        if record.is_thermal or record.table.startswith("T"):
            return indices, {"temperature": vectors[:, 0, 0]} if record.table_code == 1 else {}
        system_ids = self._model.output_system_ids[indices]
        # Tables whose names start with B are in the basic system, and the others in each point's CD.
        if not record.table.startswith("B") and (members := np.flatnonzero(system_ids > 0)).size:
            points = self._model.mesh.points[indices[members]]
            vectors = vectors.copy()
            vectors[members] = vectors[members] @ self._model.systems.compute_directions(
                system_ids[members], points
            )
        fields = {_NODE_FIELDS[record.table_code]: vectors[:, 0]}
        if "displacement" in fields and self._has_rotations:
            fields["rotation"] = vectors[:, 1]
        return indices, fields

    @cached_property
    def _has_rotations(self) -> bool:
        return bool((DIMENSIONS[self._model.mesh.cells.types] < 3).any())

    def _read_elements(self, record: ResultRecord) -> tuple[np.ndarray, _Fields]:
        if (parse_rows := find_parser(record)) is None:
            return np.zeros(0, np.int64), {}
        rows, indices = self._read_rows(record, self._elements)
        if not len(rows):
            return indices, {}
        return indices, parse_rows(
            ElementRows(record, rows, rows.view(self._file.real_type), indices, self._model)
        )


def _scatter_rows(fields: _Fields, row_count: int, indices: np.ndarray, new_values: _Fields) -> None:
    for name, values in new_values.items():
        if name not in fields:
            fields[name] = np.full((row_count, *values.shape[1:]), np.nan, values.dtype.newbyteorder("="))
        fields[name][indices] = values
