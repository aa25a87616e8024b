"""Formats that meshio reads without corrections."""

import re
from pathlib import Path

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.meshio_adapter import EXPORT_ADVICE, read_meshio_mesh
from gnocli.meshes.io.meshio_conversion import build_static_file, require_cells


def open_meshio(path: Path, format_name: str) -> OpenedFile:
    """Read `path` with the module `meshio.<format_name>`."""
    with prefix_errors(path):
        return build_static_file(require_cells(read_meshio_mesh(path, format_name)))


def refuse_sections(path: Path, pattern: re.Pattern[bytes]) -> None:
    """Refuse a section that meshio would skip, misread or fail on. Group 1 of `pattern` is its keyword."""
    if section := pattern.search(path.read_bytes()):
        keyword = " ".join(section[1].decode(errors="replace").split())
        raise InputError(f"{path}: gno has no reader for its {keyword} section; {EXPORT_ADVICE}")
