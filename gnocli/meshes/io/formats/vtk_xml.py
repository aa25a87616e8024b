"""VTK XML files of one data set, and the parallel files of structured grids."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules import vtkIOXML

from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.truncation import (
    create_unsupported_error,
    is_initial_openfoam_export,
    read_head,
    read_tail,
)
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name

# By the last letter of the suffix
_DATASET_TYPES = {
    "u": "UnstructuredGrid",
    "p": "PolyData",
    "s": "StructuredGrid",
    "r": "RectilinearGrid",
    "i": "ImageData",
}
# VTK fails on -nan and on a non-finite value directly before a tag, and drops the sign of -inf.
_MISREAD_VALUE = re.compile(rb"-(?:nan|inf)|infinity|(?:nan|inf)<")
_NON_FINITE_VALUE = re.compile(rb"(?<!\S)[-+]?(nan|inf)(?:inity)?(?!\S)", re.I)
_NEGATIVE_INFINITY_SENTINEL = -1.5 * 2.0**127  # exact in single precision


def open_vtk_xml(path: Path) -> OpenedFile:
    tail = read_tail(path)
    if b"</VTKFile>" not in tail and b"</AppendedData>" not in tail:
        raise ValueError("it ends early, or is not a VTK XML file")
    suffix = path.suffix.lower()
    parallel_prefix = "P" if suffix.startswith(".p") else ""
    reader = set_file_name(
        getattr(vtkIOXML, f"vtkXML{parallel_prefix}{_DATASET_TYPES[suffix[-1]]}Reader")(), path
    )

    content = path.read_bytes() if re.search(rb"format=.ascii", read_head(path)) else b""
    lowercase = content.lower()
    is_rewritten = (b"nan" in lowercase or b"inf" in lowercase) and bool(_MISREAD_VALUE.search(lowercase))
    if is_rewritten:
        reader.SetReadFromInputString(True)
        reader.SetInputString(re.sub(rb"(?<=>)[^<>]+", _rewrite_non_finite_values, content))

    def convert_output(output: Any) -> list[Block]:
        blocks = extract_vtk_blocks(output)
        for mesh in (block.mesh for block in blocks if is_rewritten):
            for fields in (mesh.point_fields, mesh.cell_fields, mesh.field_data):
                for name, values in fields.items():
                    if values.dtype.kind == "f":
                        fields[name] = np.where(values == _NEGATIVE_INFINITY_SENTINEL, -np.inf, values)
        if blocks and suffix in (".vtu", ".vtp") and reader.GetNumberOfPieces() > 1:
            return [Block((), replace(blocks[0].mesh, partitions=_read_piece_indices(reader, path)))]
        return blocks

    opened_file = open_pipeline(reader, convert_output, path)
    return replace(opened_file, solver_status="unsolved") if is_initial_openfoam_export(path) else opened_file


def _rewrite_non_finite_values(element_text: re.Match[bytes]) -> bytes:
    def rewrite_value(value: re.Match[bytes]) -> bytes:
        is_negative_infinity = value[0].lower().startswith(b"-inf")
        return b"%r " % _NEGATIVE_INFINITY_SENTINEL if is_negative_infinity else value[1] + b" "

    return _NON_FINITE_VALUE.sub(rewrite_value, element_text[0])


def _read_piece_indices(reader: Any, path: Path) -> np.ndarray:
    """Return the index of each point's piece."""
    grid = reader.GetXMLParser().GetRootElement().FindNestedElementWithName(reader.GetClassName()[6:-6])
    pieces = _find_children(grid, "Piece")
    point_counts = [int(piece.GetAttribute("NumberOfPoints")) for piece in pieces]
    array_names = [
        {
            array.GetAttribute("Name")
            for data in _find_children(piece, "PointData", "CellData")
            for array in _find_children(data, "DataArray", "Array")
        }
        for piece, point_count in zip(pieces, point_counts, strict=True)
        if point_count
    ]
    # VTK drops the arrays that the first piece lacks, and leaves the others uninitialised where absent.
    if incomplete_names := set.union(*array_names) - set.intersection(*array_names):
        raise create_unsupported_error(
            path, f"only some of its pieces have the field {min(incomplete_names)}"
        )
    return np.repeat(np.arange(len(point_counts), dtype=np.int32), point_counts)


def _find_children(element: Any, *tags: str) -> list[Any]:
    children = map(element.GetNestedElement, range(element.GetNumberOfNestedElements()))
    return [child for child in children if child.GetName() in tags]
