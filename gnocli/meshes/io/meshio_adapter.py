"""Calls to meshio's readers. This is the only module that uses meshio's private names.

pyproject.toml bounds meshio's version, and test_meshio_adapter.py checks each name and signature.
"""

import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, Literal

import meshio
import numpy as np
from meshio._mesh import topological_dimension
from meshio._vtk_common import meshio_to_vtk_type
from meshio.gmsh.common import _fast_forward_to_end_block

from gnocli.errors import InputError
from gnocli.meshes.io.library_warnings import ignore_warnings_from

GmshVersion = Literal["2.2", "4.0", "4.1"]
# By (module in meshio, attribute). An override receives the original callable, then the call's arguments.
_Overrides = Mapping[tuple[str, str], Callable[..., Any]]

VTK_CELL_TYPES: Mapping[str, int] = meshio_to_vtk_type  # by meshio's name of the cell type
EXPORT_ADVICE = "export the mesh as .vtu"
_OVERRIDE_LOCK = threading.Lock()  # meshio's modules are global to the process
_MAX_READS_AT_END = 100

# meshio 5.3.5 parses these quadratic cells, then fails because it does not know their dimension.
topological_dimension.update(wedge15=3, pyramid13=3, triangle7=2)


def read_meshio_mesh(path: Path, format_name: str) -> Any:
    """Return the `meshio.Mesh` that the module `meshio.<format_name>` reads from `path`."""
    return _call_reader(format_name, str(path), {})


def read_unvalidated_mesh(path: Path, format_name: Literal["dolfin", "obj"]) -> Any:
    """Like `read_meshio_mesh`, but accept fields that do not cover the mesh, which `meshio.Mesh` refuses."""
    overrides = {(f"{format_name}._{format_name}", "Mesh"): _build_unvalidated_mesh}
    return _call_reader(format_name, str(path), overrides)


def read_kratos_mesh(path: Path, select_geometry: Callable[[str, int], str]) -> Any:
    """Read an .mdpa file. `select_geometry(header, node_count)` names the geometry of a block of cells.

    meshio infers the cell type from the node count alone, unless the block's header names a geometry.
    """

    def read_cells(original: Any, file: BinaryIO, cells: Any, is_ascii: bool, tags: Any, header: str) -> None:
        start = file.tell()
        words = file.readline().split()
        file.seek(start)
        if words[:1] != [b"End"]:
            original(file, cells, is_ascii, tags, f"Begin Elements {select_geometry(header, len(words) - 2)}")

    with _EofRaisingReader(io.FileIO(path)) as file:
        return _call_reader("mdpa", file, {("mdpa._mdpa", "_read_cells"): read_cells})


def read_gmsh_mesh(
    path: Path,
    version: GmshVersion,
    read_mesh_section: Callable[..., Any],
    read_other_section: Callable[[BinaryIO, str], None],
) -> Any:
    """Read a Gmsh file, without validating its fields.

    Args:
        read_mesh_section: Called as `(section, parse, file, *arguments)` for "Nodes" and "Elements". It must
            return the result of `parse(file, *arguments)`.
        read_other_section: Called as `(file, section)` for data sections and unknown sections. The rest of
            the section is skipped afterwards.
    """

    def read_header(original: Any, file: BinaryIO) -> tuple[Any, ...]:
        return version, *original(file)[1:]  # meshio takes Gmsh's version "4" for 4.1

    def read_section(original: Any, file: BinaryIO, section: str, *_: Any) -> None:
        read_other_section(file, section)
        _fast_forward_to_end_block(file, section)

    module = f"gmsh._gmsh{version.replace('.', '')}"
    element_parser = "_read_cells" if version == "2.2" else "_read_elements"
    overrides: _Overrides = {
        ("gmsh.main", "_read_header"): read_header,
        (module, "_read_nodes"): partial(read_mesh_section, "Nodes"),
        (module, element_parser): partial(read_mesh_section, "Elements"),
        (module, "_read_data"): read_section,
        (module, "_fast_forward_to_end_block"): read_section,
        (module, "Mesh"): _build_unvalidated_mesh,
    }
    return _call_reader("gmsh", path, overrides)


def get_gmsh_node_tags(parsed_nodes: Any, version: GmshVersion) -> np.ndarray:
    """Return the file's node tags, from the result of meshio's parser of $Nodes."""
    return parsed_nodes[1] + (version == "4.1")  # meshio subtracts 1 in this version


def _call_reader(format_name: str, file: Any, overrides: _Overrides) -> Any:
    """Call a reader, and raise where meshio would only print that it has lost or skipped data."""
    output = io.StringIO()

    def create_console(original: Any, **_: Any) -> Any:
        return original(file=output, force_terminal=False, force_jupyter=False)

    with (
        _apply_overrides({**overrides, ("_common", "Console"): create_console}),
        ignore_warnings_from("meshio"),
    ):
        try:
            meshio_mesh = getattr(meshio, format_name).read(file)
        except meshio.ReadError as error:  # for an unsupported feature; a truncated file raises other errors
            cause = str(error) or "unexpected layout"
            raise InputError(f"meshio does not support its contents ({cause}); {EXPORT_ADVICE}") from error
    messages = " ".join(output.getvalue().split())
    if loss := re.search(r"\S+ not closed|expected \d+ markers.{0,40}only \d+|End-of-file reached", messages):
        raise ValueError(loss[0])
    if skipped := re.search(r"know Gmf(\w+[PQ][2-4]|Poly\w+|SolAt\w+) type", messages):
        raise InputError(f"gno has no reader for its {skipped[1]} section; {EXPORT_ADVICE}")
    return meshio_mesh


@contextmanager
def _apply_overrides(overrides: _Overrides) -> Iterator[None]:
    """Override callables in meshio for the current thread. Other threads still reach the originals."""
    thread_id = threading.get_ident()

    def dispatch_call(override: Any, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if threading.get_ident() == thread_id:
            return override(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    with _OVERRIDE_LOCK:
        targets = [(import_module(f"meshio.{module}"), name) for module, name in overrides]
        originals = [getattr(module, name) for module, name in targets]
        try:
            for (module, name), override, original in zip(
                targets, overrides.values(), originals, strict=True
            ):
                setattr(module, name, partial(dispatch_call, override, original))
            yield
        finally:
            for (module, name), original in zip(targets, originals, strict=True):
                setattr(module, name, original)


def _build_unvalidated_mesh(original: Any, points: Any, cells: Any, **attributes: Any) -> Any:
    """Return the attributes of a `meshio.Mesh`. gno validates them after conversion."""
    blocks = [meshio.CellBlock(*block) if isinstance(block, tuple) else block for block in cells]
    defaults: dict[str, Any] = {
        name: {} for name in ("point_data", "cell_data", "field_data", "point_sets", "cell_sets")
    }
    return SimpleNamespace(points=points, cells=blocks, **(defaults | attributes))


class _EofRaisingReader(io.BufferedReader):
    """A file for a parser that would call `readline` forever at the end of a truncated file."""

    empty_read_count = 0

    def readline(self, size: int | None = -1) -> bytes:
        line = super().readline(size)
        self.empty_read_count += not line
        if self.empty_read_count > _MAX_READS_AT_END:
            raise ValueError("it ends early")
        return line
