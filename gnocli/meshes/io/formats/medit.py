"""Medit meshes."""

import re
from pathlib import Path

from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.formats.meshio_generic import open_meshio, refuse_sections

_UNSUPPORTED_SECTION = re.compile(rb"^\s*([A-Z][a-z]+[PQ][2-4]|MFEM mesh)\b", re.M)


def open_medit(path: Path) -> OpenedFile:
    refuse_sections(path, _UNSUPPORTED_SECTION)
    return open_meshio(path, "medit")
