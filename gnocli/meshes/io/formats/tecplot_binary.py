"""The zones of a binary Tecplot file, at the offsets that tecio-python's parser finds.

This is the adapter to that library's private API. Its public reader misplaces the cell-centred values of 2D
ordered zones, skips polyhedra, and accepts truncated files. VTK has no reader for the format.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.formats.tecplot_zones import (
    ELEMENT_TYPES,
    EXPORT_ADVICE,
    FACE_BASED_TYPES,
    SOLUTION_FILE_CAUSE,
    Zone,
    build_face_based_cells,
    build_ordered_cells,
    check_unique_variables,
)
from gnocli.meshes.io.library_warnings import ignore_warnings_from
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.io.registry import ADVICE
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.mesh import Cells

with ignore_warnings_from(
    "tecio"
):  # it warns that Tecplot's own library, which only writing needs, is absent
    from tecio._plt_read import PltReadError, _PltParser

_VERSIONS = ("75", "107", "111", "112", "191")
_PENDING_STRAND = -2  # Tecplot assigns the strand when it loads the file


class _Parser(_PltParser):
    def _parse_data_section(self, file: Any) -> None:
        if self.file_type.name == "SOLUTION":
            raise InputError(SOLUTION_FILE_CAUSE)
        super()._parse_data_section(file)
        expected_size = file.tell()
        if (size := file.seek(0, 2)) != expected_size:
            raise ValueError(f"it has {size:,} bytes instead of {expected_size:,}")

    def _var_value_count(self, header: Any, index: int) -> int:
        if header.zone_type.name == "ORDERED" and _is_cell_centered(header, index):
            return math.prod(_get_padded_shape(header))
        return super()._var_value_count(header, index)

    def _skip_poly_face_map(self, file: Any, header: Any) -> None:
        header.connectivity_offset = file.tell()
        super()._skip_poly_face_map(file, header)


def read_zones(path: Path) -> list[Zone]:
    """Return zones whose values are views of the mapped file, in its byte order."""
    if (version := read_head(path, 8)[5:].decode("latin-1").strip()) not in _VERSIONS:
        raise InputError(f"gno has no reader for version {version} of binary Tecplot; {ADVICE['.szplt']}")
    try:
        parser = _Parser(path)
    except PltReadError as error:
        raise ValueError(str(error)) from None
    variables = [name.strip() for name in parser.var_names]
    check_unique_variables(variables)
    zones: list[Zone] = []
    data = np.memmap(path, mode="r")
    for header in parser.zones:
        title = header.title.strip() or f"zone_{len(zones) + 1}"
        strand = None if header.strand_id == _PENDING_STRAND else header.strand_id + 1
        if header.connectivity_shared_zone >= 0:
            cells = zones[header.connectivity_shared_zone].cells
        else:
            cells = _read_cells(data, header, parser.byte_order)
        zone = Zone(title, header.solution_time, strand, cells, {}, {})
        stored_values = _read_values(data, header, parser.byte_order)
        for index, name in enumerate(variables):
            if index in stored_values:
                fields = zone.cell_values if _is_cell_centered(header, index) else zone.point_values
                fields[name] = stored_values[index]
            elif not header.is_passive[index]:
                zone.share_variable(name, zones[header.shared_zone[index]])
        zones.append(zone)
    return zones


def _is_cell_centered(header: Any, index: int) -> bool:
    return header.value_locations[index].name == "CELL_CENTERED"


def _get_padded_shape(header: Any) -> list[int]:
    """Return the stored shape of cell-centred values: every index but the slowest ends in a ghost value."""
    *sizes, slowest_size = [size for size in (header.i_max, header.j_max, header.k_max) if size > 1] or [2]
    return [*sizes, slowest_size - 1]


def _read_values(data: np.ndarray, header: Any, byte_order: str) -> dict[int, np.ndarray]:
    """Return the values that the zone itself stores, by the index of their variable."""
    if header.is_point_format:
        rows = np.frombuffer(data, header.point_row_dtype, header.point_num_rows, header.point_data_offset)
        return {index: rows[key] for index, key in header.point_field_by_var.items()}
    stored_values = {}
    for index, (offset, count, dtype) in header.var_offsets.items():
        values = np.frombuffer(data, byte_order + dtype, count, offset)
        if header.zone_type.name == "ORDERED" and _is_cell_centered(header, index):
            shape = _get_padded_shape(header)
            values = values.reshape(shape, order="F")[(slice(-1),) * (len(shape) - 1)].ravel("F")
        stored_values[index] = values
    return stored_values


def _read_cells(data: np.ndarray, header: Any, byte_order: str) -> Cells:
    zone_type = header.zone_type.name.removeprefix("FE")
    if zone_type == "ORDERED":
        has_cell_values = any(_is_cell_centered(header, index) for index in range(len(header.is_passive)))
        return build_ordered_cells([header.i_max, header.j_max, header.k_max], has_cell_values)
    if zone_type in ELEMENT_TYPES:
        node_count, cell_type = ELEMENT_TYPES[zone_type]
        nodes = np.frombuffer(data, byte_order + "i4", header.connectivity_count, header.connectivity_offset)
        return build_uniform_cells(
            cell_type, (nodes - 1 if header.connectivity_is_one_based else nodes).reshape(-1, node_count)
        )
    if zone_type not in FACE_BASED_TYPES or header.is_v191:
        raise InputError(f'gno has no reader for FE{zone_type} in the zone "{header.title}"; {EXPORT_ADVICE}')
    offset_count = header.num_faces + 1 if zone_type == "POLYHEDRON" else 0
    bounds = np.cumsum([offset_count, header.total_face_nodes, 2 * header.num_faces])
    face_map = np.frombuffer(data, byte_order + "i4", bounds[-1], header.connectivity_offset)
    offsets, nodes, neighbors = np.split(face_map, bounds[:-1])
    face_sizes = np.diff(offsets) if offset_count else np.full(header.num_faces, 2)
    return build_face_based_cells(zone_type, face_sizes, nodes, neighbors, header.num_elements)
