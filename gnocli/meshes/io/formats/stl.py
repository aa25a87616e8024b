"""STL surfaces. Named solids become groups."""

from pathlib import Path

import numpy as np

from gnocli.meshes.cell_types import TRIANGLE
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.truncation import read_head, require_ending
from gnocli.meshes.mesh import Cells, Mesh

_HEADER_SIZE = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def open_stl(path: Path) -> OpenedFile:
    is_binary = b"\0" in read_head(path)  # a binary file may start with "solid" too
    points, solids, names = _read_binary(path) if is_binary else _read_ascii(path)
    cell_count = len(points) // 3
    cells = Cells(
        np.full(cell_count, TRIANGLE, np.uint8), 3 * np.arange(cell_count + 1), np.arange(len(points))
    )
    stripped_names = np.array([name.strip() for name in names])
    cell_sets = {
        name: np.flatnonzero((stripped_names == name)[solids])
        for name in dict.fromkeys(stripped_names.tolist())
        if name
    }
    block = Block((), Mesh("", points, cells), cell_sets)
    return OpenedFile([], lambda _: [block])


def _read_binary(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the corners, each triangle's solid, and the solids' names.

    Gmsh writes a header for each solid, with its name. A file's only header is a comment.
    """
    content = path.read_bytes()
    names = []
    solids: list[np.ndarray] = []
    start = 0
    while not solids or (
        len(content) - start > _HEADER_SIZE and np.frombuffer(content, np.uint8)[start:].any()
    ):
        count = int.from_bytes(content[start + 80 : start + _HEADER_SIZE], "little")
        available_count = (len(content) - start - _HEADER_SIZE) // _RECORD.itemsize
        if count > available_count:
            raise ValueError("it ends early")
        if not count and not solids:  # some writers leave the count at 0
            count = available_count
        names.append(content[start : start + 80].partition(b"\0")[0].decode(errors="replace"))
        solids.append(np.frombuffer(content, _RECORD, count, start + _HEADER_SIZE))
        start += _HEADER_SIZE + solids[-1].nbytes
    points = np.concatenate([solid["corners"] for solid in solids]).reshape(-1, 3)
    return (
        points,
        np.arange(len(solids)).repeat([len(solid) for solid in solids]),
        names if names[1:] else [""],
    )


def _read_ascii(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    from vtkmodules.vtkIOGeometry import vtkSTLReader

    from gnocli.meshes.io.vtk_pipeline import open_pipeline, set_file_name

    require_ending(path, rb"endsolid[^\n]*")
    reader = set_file_name(vtkSTLReader(), path)
    reader.SetMerging(False)
    reader.SetScalarTags(True)
    blocks = [block for block in open_pipeline(reader).load_blocks(0) if len(block.mesh.points)]
    if not blocks:
        raise ValueError("it holds no points")
    solids = blocks[0].mesh.cell_fields["STLSolidLabeling"].astype(np.int64)
    names = (reader.GetHeader() or "").split("\n")
    return blocks[0].mesh.points, solids, names + [""] * (solids.max() + 1 - len(names))
