"""The field files of an OpenFOAM time directory, and the replacement of their cell values."""

import gzip
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from foamlib import FoamFile

from gnocli.meshes.io.formats.openfoam import MESH_FIELDS
from gnocli.meshes.io.formats.openfoam_fields import HEADER_BYTES, FieldFile, find_field_files
from gnocli.meshes.io.formats.openfoam_mesh import PolyMesh, compute_face_geometry
from gnocli.meshes.io.formats.openfoam_syntax import Parser, get_word, read_bytes

_EMPTY_TOLERANCE = 1e-3  # above the rounding of single-precision points
_FACE_FIELD_CLASS = re.compile(rb"\bclass\s+surface\w+Field\b")
# OpenFOAM expands a macro where it reads it, so a second entry at the end of the file replaces the cell
# values and leaves every $internalField above it, in included files too, with the first entry's value.
_OVERRIDE_HEADING = (
    b"\n// Predicted by gno. Macros above refer to the first entry of this name.\n#inputMode merge\n"
)


def find_volume_fields(directory: Path) -> dict[str, FieldFile]:
    """Return the cell fields by name. As in OpenFOAM, NAME takes precedence over NAME.gz."""
    files = reversed(list(find_field_files(directory)))
    return {file.name: file for file in files if not (file.is_on_points or file.name in MESH_FIELDS)}


def find_empty_axes(time_directory: Path, points: np.ndarray) -> np.ndarray:
    """Return [3] bool: the directions of the `empty` patches' normals, in which no equation is solved."""
    mesh = PolyMesh([time_directory / "polyMesh", time_directory.parent / "constant/polyMesh"])
    totals = np.zeros(3)
    for patch in mesh.patches.values():
        if patch.type == "empty" and patch.faces.stop > patch.faces.start:
            offsets, indices = mesh.faces
            offsets = offsets[patch.faces.start : patch.faces.stop + 1]
            corners = points[indices[offsets[0] : offsets[-1]]]
            totals += np.abs(compute_face_geometry(corners, offsets - offsets[0])[1]).sum(axis=0)
    return totals > _EMPTY_TOLERANCE * totals.max()


def write_initial_fields(directory: Path, fields: Mapping[str, np.ndarray]) -> None:
    """Replace cell values in the time directory `directory`, and delete the files that depend on them.

    `fields` has [cells, components] by name, with the components in OpenFOAM's order.
    """
    files = find_volume_fields(directory)
    for name, values in fields.items():
        _override_cell_values(files[name].path, values)
    has_velocity = any(values.shape[1] == 3 for values in fields.values())
    for path in filter(Path.is_file, list(directory.iterdir())):
        name = path.name.removesuffix(".gz")
        is_old_time_level = name not in fields and re.sub(r"(_0)+$", "", name) in fields
        # Without the face flux phi, the solver computes it from the new velocity.
        if is_old_time_level or (has_velocity and _FACE_FIELD_CLASS.search(read_bytes(path, HEADER_BYTES))):
            path.unlink()


def _override_cell_values(path: Path, values: np.ndarray) -> None:
    header = Parser(path, path.parents[1]).header
    if "Spherical" in get_word(header, "class"):
        raise ValueError(f"{path.name} is a spherical tensor, which cannot be written")
    dtype = np.float32 if "scalar=32" in get_word(header, "arch") else np.float64
    settings: dict[Any, Any] = {
        "FoamFile": {"format": "binary" if get_word(header, "format") == "binary" else "ascii"}
    }
    array: Any = np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values, dtype)
    if array.shape in ((3,), (6,), (9,)):  # foamlib would take this field for one uniform vector or tensor
        entry = b" nonuniform List<scalar>%s;" % FoamFile.dumps(settings | {None: array}).partition(b"}")[2]
    else:
        entry = FoamFile.dumps(settings | {"internalField": array}).partition(b"internalField")[2]
    keyword = b"value" if get_word(header, "class").endswith("::Internal") else b"internalField"
    content = read_bytes(path) + _OVERRIDE_HEADING + keyword + entry + b"\n"
    path.write_bytes(gzip.compress(content, compresslevel=1) if path.suffix == ".gz" else content)
