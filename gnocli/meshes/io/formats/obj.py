"""Wavefront OBJ surfaces. Their groups and objects become groups."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.meshio_adapter import read_unvalidated_mesh
from gnocli.meshes.io.meshio_conversion import convert_meshio_block
from gnocli.meshes.validation import validate_mesh


def open_obj(path: Path) -> OpenedFile:
    with prefix_errors(path):
        meshio_mesh = read_unvalidated_mesh(path, "obj")
        if any(block.data.min() < -1 for block in meshio_mesh.cells):
            raise InputError("gno has no reader for negative vertex indices; export it as .stl or .ply")
    meshio_mesh.points = np.atleast_2d(meshio_mesh.points)[:, :3]  # a colour may follow the coordinates
    block = _add_groups(convert_meshio_block(meshio_mesh), path.read_text(errors="replace"))
    return OpenedFile([], lambda _: [block])


def _add_groups(block: Block, text: str) -> Block:
    """A group is a set of points, so each group gets its own copies of the points that it shares.

    Otherwise the four walls of a box would also cover its top and its bottom.
    """
    names: dict[str, list[str]] = {"o": [], "g": []}
    labels: dict[tuple[str, ...], int] = {}  # by the names that a face has
    statements = re.split(r"^[ \t]*([og])(?:[ \t]+(.*))?$", text, flags=re.M)
    cell_labels = []
    for keyword, argument, body in zip(
        ["g", *statements[1::3]], ["", *statements[2::3]], statements[::3], strict=True
    ):
        names[keyword] = [(argument or "").strip()] if keyword == "o" else (argument or "").split()
        if face_count := len(re.findall(r"^[ \t]*f\s", body, re.M)):
            key = tuple(filter(None, (*names["o"], *names["g"])))
            cell_labels.append(np.full(face_count, labels.setdefault(key, len(labels))))
    if not any(labels):
        return block
    mesh = block.mesh
    validate_mesh(mesh)
    face_labels = np.concatenate(cell_labels)
    cell_sets = {
        name: np.flatnonzero(np.isin(face_labels, [label for key, label in labels.items() if name in key]))
        for name in dict.fromkeys(name for key in labels for name in key)
    }
    corner_labels = face_labels.repeat(np.diff(mesh.cells.offsets))
    pairs, corner_pairs = np.unique(
        mesh.cells.connectivity * len(labels) + corner_labels, return_inverse=True
    )
    rows = pairs // len(labels)
    is_copy = np.r_[False, rows[1:] == rows[:-1]]
    indices = np.where(is_copy, len(mesh.points) + np.cumsum(is_copy) - 1, rows)
    points = np.concatenate([mesh.points, mesh.points[rows[is_copy]]])
    cells = replace(mesh.cells, connectivity=indices[corner_pairs])
    return Block((), replace(mesh, points=points, cells=cells), cell_sets)
