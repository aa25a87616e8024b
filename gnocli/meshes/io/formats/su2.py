"""SU2 meshes. meshio parses them, but drops the names of the markers."""

import re
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.meshio_adapter import read_meshio_mesh
from gnocli.meshes.io.meshio_conversion import build_static_file


def open_su2(path: Path) -> OpenedFile:
    text = path.read_bytes()
    keywords = re.findall(rb"\n[ \t]*(NDIME|NELEM|NMARK|MARKER_TAG|MARKER_ELEMS)=[ \t]*(\S+)", b"\n" + text)
    with prefix_errors(path):
        if (zone_count := sum(key == b"NDIME" for key, _ in keywords)) > 1:
            raise InputError(f"holds {zone_count} zones; write each zone to a separate .su2 file")
        try:
            meshio_mesh = read_meshio_mesh(path, "su2")
        except KeyError as error:
            raise InputError(f"gno has no reader for the element type {error}; export it as .vtu") from None
        marker_count = sum(key == b"MARKER_ELEMS" for key, _ in keywords)
        element_count = sum(int(value) for key, value in keywords if key in (b"NELEM", b"MARKER_ELEMS"))
        if element_count != sum(map(len, meshio_mesh.cells)) or marker_count != int(
            dict(keywords).get(b"NMARK", -1)
        ):
            raise ValueError("it ends before its last element or marker")
        tag = 0
        tags = {}
        for name in (value.decode(errors="replace") for key, value in keywords if key == b"MARKER_TAG"):
            tags[name] = tag = int(name) if name.isdigit() else tag + 1  # meshio's numbering
        if len(set(tags.values())) < marker_count:
            raise InputError(
                "meshio would confuse its markers; give each a distinct name that is not a number"
            )
    max_dimension = max(block.dim for block in meshio_mesh.cells)
    blocks = list(zip(meshio_mesh.cells, meshio_mesh.cell_data["su2:tag"], strict=True))
    for name, tag in tags.items():
        meshio_mesh.cell_sets[name] = [
            np.flatnonzero((values == tag) & (block.dim < max_dimension)) for block, values in blocks
        ]
    return build_static_file(meshio_mesh)
