"""PERMAS meshes."""

import re
from pathlib import Path

from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.formats.meshio_generic import open_meshio, refuse_sections

# A second or non-Cartesian list of coordinates, or results
_UNSUPPORTED_SECTION = re.compile(
    rb"(?:\$COOR.*\n(?s:.*?)|(?=\$COOR +(?:CYL|SPH|.*RSYS)))(\$COOR.*|\$RESULTS|\$DATA)", re.I
)


def open_permas(path: Path) -> OpenedFile:
    refuse_sections(path, _UNSUPPORTED_SECTION)
    return open_meshio(path, "permas")
