"""The fields of one OpenFOAM region at one time.

VTK's reader is not used for them: it rejects directives and NaN, and ignores most boundary conditions.
"""

import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnocli.meshes.io.component_orders import VTK_TENSOR_NAMES
from gnocli.meshes.io.formats.openfoam_conditions import BoundaryEvaluator, expand_entry
from gnocli.meshes.io.formats.openfoam_mesh import PolyMesh
from gnocli.meshes.io.formats.openfoam_syntax import COMPONENT_COUNTS, Parser, read_bytes
from gnocli.meshes.mesh import Mesh

FILE_ERRORS = (ValueError, EOFError, OSError, zlib.error)
_FIELD_CLASS = re.compile(rb"\bclass\s+(vol|point)(Scalar|Vector|Tensor|SymmTensor|SphericalTensor)Field\b")
_IGNORED_NAME = re.compile(
    r"\..*|.*(~|_0|\.(bak|BAK|old|orig|org|save|template))"
)  # _0 is the old time level
HEADER_BYTES = 8192
_SYMMETRIC_TO_VTK_ORDER = [0, 3, 5, 1, 4, 2]


@dataclass(frozen=True)
class FieldFile:
    path: Path
    name: str
    is_on_points: bool
    component_count: int

    @property
    def component_names(self) -> tuple[str, ...]:
        return VTK_TENSOR_NAMES.get(self.component_count, ())


def find_field_files(directory: Path) -> Iterator[FieldFile]:
    for path in sorted(directory.glob("*"), key=lambda path: path.name):
        name = path.name.removesuffix(".gz")
        if _IGNORED_NAME.fullmatch(name) or not path.is_file():
            continue
        try:
            match = _FIELD_CLASS.search(read_bytes(path, HEADER_BYTES))
        except (EOFError, zlib.error):  # a truncated archive, whose class is unknown until it is read
            yield FieldFile(path, name, False, 1)
            continue
        if match:
            element_type = match[2][:1].lower() + match[2][1:]
            yield FieldFile(path, name, match[1] == b"point", COMPONENT_COUNTS[element_type.decode()])


def read_field(
    file: FieldFile, case_directory: Path, mesh: PolyMesh, volume: Mesh, surfaces: Mapping[str, Mesh]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the values in `volume` and on each of `surfaces`, or raise one of FILE_ERRORS."""
    parser = Parser(file.path, case_directory)
    entries = parser.read_dictionary()
    is_internal = "::Internal" in str(parser.header.get("class"))
    row_count = len(volume.points) if file.is_on_points else len(volume.cells)
    shape = (row_count, file.component_count) if file.component_count > 1 else (row_count,)
    values = expand_entry(entries.get("value" if is_internal else "internalField"), shape)
    if values is None:
        raise ValueError(f"its internalField is not a list of {row_count} values")
    conditions = entries.get("boundaryField", {} if is_internal else None)
    if conditions is None:
        raise ValueError("it has no boundaryField")
    evaluator = BoundaryEvaluator(mesh, surfaces, values, conditions if isinstance(conditions, dict) else {})
    patch_values = {}
    with np.errstate(all="ignore"):  # a diverged run holds NaN, and numbers beyond single precision
        for name, surface in surfaces.items():
            patch = mesh.patches[name]
            if file.is_on_points:
                offsets, indices = mesh.faces
                point_indices = np.zeros(len(surface.points), np.int64)
                corners = indices[offsets[patch.faces.start] : offsets[patch.faces.stop]]
                point_indices[surface.cells.connectivity] = corners
                patch_values[name] = _convert_to_vtk_layout(values[point_indices])
            else:
                patch_values[name] = _convert_to_vtk_layout(evaluator.evaluate_patch(patch))
        return _convert_to_vtk_layout(values), patch_values


def _convert_to_vtk_layout(values: np.ndarray) -> np.ndarray:
    ordered = values[:, _SYMMETRIC_TO_VTK_ORDER] if values.shape[1:] == (6,) else values
    return ordered.astype(np.float32, order="C")
