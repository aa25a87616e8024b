"""PLY surfaces and point clouds."""

import re
from pathlib import Path
from typing import Any

from vtkmodules.vtkIOPLY import vtkPLYReader

from gnocli.errors import prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name

# The properties of a vertex that VTK's reader keeps
_VTK_VERTEX_PROPERTY = re.compile(rb"n?[xyz]|(diffuse_)?(red|green|blue)|alpha|(texture_)?[uv]|[st]")


def open_ply(path: Path) -> OpenedFile:
    header, end, _ = read_head(path, 65536).partition(b"end_header")
    elements = re.findall(rb"^element +(\w+) +(\d+)(.*?)(?=^element|\Z)", header, re.M | re.S)
    if not end or not _has_all_elements(path, header, elements):
        raise ValueError("it ends early")
    vertex_properties = b"".join(properties for name, _, properties in elements if name == b"vertex")
    if not all(
        map(_VTK_VERTEX_PROPERTY.fullmatch, re.findall(rb"^property +\w+ +(\S+)", vertex_properties, re.M))
    ):
        # The file has fields, which VTK would drop.
        from gnocli.meshes.io.meshio_adapter import read_meshio_mesh
        from gnocli.meshes.io.meshio_conversion import build_static_file

        with prefix_errors(path):
            return build_static_file(read_meshio_mesh(path, "ply"))
    reader = set_file_name(vtkPLYReader(), path)
    reader.SetDuplicatePointsForFaceTexture(False)
    return open_pipeline(reader)


def _has_all_elements(path: Path, header: bytes, elements: list[Any]) -> bool:
    """Return whether the file is long enough for `elements`, with at least three corners in each face.

    VTK returns arbitrary values for a truncated ASCII file, and crashes on a truncated binary file.
    """
    if b"format ascii" in header:
        line_count = path.read_bytes().rstrip().count(b"\n") - header.count(b"\n")
        return line_count >= sum(int(count) for _, count, _ in elements)

    def get_byte_count(type_name: bytes) -> int:
        bits = re.search(rb"\d+", type_name)
        return (
            int(bits[0]) // 8
            if bits
            else {b"char": 1, b"short": 2, b"double": 8}.get(type_name.lstrip(b"u"), 4)
        )

    min_size = len(header) + len(b"end_header\n")
    for _, count, properties in elements:
        for count_type, type_name, name in re.findall(
            rb"^property +(?:list +(\w+) +)?(\w+) +(\S+)", properties, re.M
        ):
            item_count = 3 if name.startswith(b"vertex_ind") else 0
            min_size += int(count) * (
                get_byte_count(count_type) + item_count * get_byte_count(type_name)
                if count_type
                else get_byte_count(type_name)
            )
    return path.stat().st_size >= min_size
