"""The element types of Abaqus and CalculiX: their VTK cell types, node order and faces."""

import re
from functools import cache

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.cell_types import DIMENSIONS, POINT_COUNTS, get_local_facets
from gnocli.meshes.io.formats.abaqus_sections import Section

QUADRATIC_LINE = 21
# For each family of elements, the number in the type's name gives the VTK cell type.
_CELL_TYPES = {
    r"(?:DC|DCC|AC|EMC|COH|GK|Q|F|C|EC|FC)3D(\d+)(?![\dLNV])": {
        4: 10,
        5: 14,
        6: 13,
        8: 12,
        10: 24,
        15: 26,
        20: 25,
    },
    r"(?:SC|CSS)(\d)": {6: 13, 8: 12},
    r"(?:CPS|CPEG?|D?CG?AX|ACAX|(?:DC|AC|COH)2D|COHAX|S?F?M3D|R3D|STRI|D?S)(\d)": {
        3: 5,
        4: 9,
        6: 22,
        8: 23,
        9: 28,
    },
    r"(?:(?:B|PIPE|ELBOW)[23]|[SM]AX)(\d)": {1: 3, 2: QUADRATIC_LINE, 3: 3},
    r"(?:(?:T|RB|FRAME)[23]D|R2D|RAX|DC1D)(\d)": {2: 3, 3: QUADRATIC_LINE},
}
_NOT_MATERIAL = re.compile(r"MASS|ROTARYI|HEATCAP|SPRING|DASHPOT|CONN|DCOUP|D?GAP|JOINT|ITS")
_NETWORK_TYPE = "D"  # CalculiX's fluid network element, whose end node is 0 at an inlet or outlet

# The corners of the faces S1, S2, ... of a solid, counted from 1
_SOLID_FACES = {
    (10, 24): "123 142 243 341",
    (14, 27): "1234 152 253 354 451",
    (13, 26): "123 456 1254 2365 3146",
    (12, 25): "1234 5876 1562 2673 3784 4851",
}
_CORNER_COUNTS = {5: 3, 22: 3, 9: 4, 23: 4, 28: 4}
_FACE_TYPES = {3: 5, 4: 9, 6: 22, 8: 23}  # by point count


def is_material(type_name: str) -> bool:
    return not _NOT_MATERIAL.match(type_name)


def parse_elements(section: Section) -> tuple[int, np.ndarray]:
    """Return the VTK cell type, and for each element its id followed by its node ids in VTK's order."""
    name = section.get_option("TYPE")
    cell_type = get_cell_type(name)
    row_size = int(POINT_COUNTS[cell_type]) + 1
    values, line_starts = section.parse_numbers(np.int64)
    starts = line_starts
    # Further numbers on a complete line, such as a beam's orientation node, are ignored, as ccx does.
    if (np.diff(line_starts, append=len(values)) < row_size).any():
        starts = np.arange(0, len(values), row_size)
        is_complete = np.isin(starts + row_size, np.append(line_starts, len(values)))
        if not is_complete.all():
            element_id = values[starts[is_complete.argmin()]]
            raise ValueError(f"element {element_id} of the type {name} does not have {row_size - 1} nodes")
    rows = values[starts[:, None] + ([0, 1, 3, 2] if cell_type == QUADRATIC_LINE else np.arange(row_size))]
    return cell_type, rows[rows.all(1)] if name == _NETWORK_TYPE else rows


def get_cell_type(name: str) -> int:
    if name == _NETWORK_TYPE:
        return QUADRATIC_LINE
    for family, cell_types in _CELL_TYPES.items():
        if (match := re.match(family, name)) and int(match[1]) in cell_types:
            return cell_types[int(match[1])]
    raise InputError(f"gno has no reader for the element type {name}; export the mesh as .vtu")


def is_structural(type_name: str) -> bool:
    """Return whether it is a shell, membrane or rigid facet, whose surface is the element itself."""
    return bool(re.match(r"D?S\d|STRI|S?F?M3D|R3D", type_name))


@cache
def get_faces(type_name: str) -> dict[str, tuple[int, tuple[int, ...]]]:
    """Return each face's VTK cell type and its points' indices in the cell, by its label in *SURFACE."""
    cell_type = get_cell_type(type_name)
    point_count = int(POINT_COUNTS[cell_type])
    whole = cell_type, tuple(range(point_count))
    if DIMENSIONS[cell_type] == 1:
        return dict.fromkeys(("", "SPOS", "SNEG", "S1", "S2", "S3", "S5"), whole) | {
            "END1": (1, (0,)),
            "END2": (1, (1,)),
        }
    faces = {}
    if DIMENSIONS[cell_type] == 3:
        corner_lists = next(text for cell_types, text in _SOLID_FACES.items() if cell_type in cell_types)
        for number, digits in enumerate(corner_lists.split(), 1):
            corners = {int(digit) - 1 for digit in digits}
            facet = next(facet for facet in get_local_facets(cell_type, point_count) if corners <= set(facet))
            faces[f"S{number}"] = (
                _FACE_TYPES[len(facet)],
                facet if len(facet) < 5 else facet[::2] + facet[1::2],
            )
        return faces
    count = _CORNER_COUNTS[cell_type]
    first_edge_number = 3 if is_structural(type_name) else 1  # ccx numbers a shell's faces as a solid's
    faces = dict.fromkeys(
        ("SPOS", "SNEG", "SP", "SN", *(("", "S1", "S2") if first_edge_number == 3 else ())), whole
    )
    for index in range(count):
        ends = index, (index + 1) % count
        edge = (3, ends) if point_count == count else (QUADRATIC_LINE, (*ends, count + index))
        faces[f"E{index + 1}"] = faces[f"S{index + first_edge_number}"] = edge
    return faces
