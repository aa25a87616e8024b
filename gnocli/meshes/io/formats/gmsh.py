"""Gmsh. meshio parses the mesh; the data sections are read here, because it ignores their tags and times."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.io.blocks import OpenedFile
from gnocli.meshes.io.field_histories import FieldHistory, build_opened_file, scatter_rows
from gnocli.meshes.io.meshio_adapter import GmshVersion, get_gmsh_node_tags, read_gmsh_mesh
from gnocli.meshes.io.meshio_conversion import apply_physical_groups, convert_meshio_mesh
from gnocli.meshes.io.numbering import Numbering
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.mesh import Location, Mesh

_WEDGE18_VTK_ORDER = [0, 1, 2, 3, 4, 5, 6, 9, 7, 12, 14, 13, 8, 10, 11, 15, 17, 16]  # meshio has none
_EXPORT_ADVICE = "save it from Gmsh in format 4.1, without partitions and parametric coordinates"


@dataclass(frozen=True)
class _Layout:
    version: GmshVersion
    is_binary: bool
    size_type: str  # of the counts in format 4

    def read_numbers(self, file: BinaryIO, dtype: Any, count: int) -> np.ndarray:
        numbers = np.fromfile(file, dtype, count, sep="" if self.is_binary else " ")
        if len(numbers) != count:
            raise ValueError("it ends early")
        return numbers


@dataclass(frozen=True)
class _DataSection:
    name: str
    location: Location
    step: int
    time: float
    tags: np.ndarray
    values: np.ndarray  # [tags, components]
    node_counts: np.ndarray | None  # of each element, in $ElementNodeData


@dataclass
class _Sections:
    """Collects the sections that meshio would skip or misread."""

    layout: _Layout
    data: list[_DataSection] = field(default_factory=list)
    # The start, the end and meshio's result of $Nodes and $Elements
    mesh_sections: dict[str, tuple[int, int, Any]] = field(default_factory=dict)

    def read_mesh_section(
        self, section: str, parse: Callable[..., Any], file: BinaryIO, *arguments: Any
    ) -> Any:
        """Gmsh repeats the mesh before each view that it appends to a file."""
        start = file.tell()
        if section not in self.mesh_sections:
            result = parse(file, *arguments)
            self.mesh_sections[section] = (start, file.tell(), result)
            return result
        first_start, first_end, result = self.mesh_sections[section]
        repeated = file.read(first_end - first_start)
        file.seek(first_start)
        if repeated != file.read(first_end - first_start):
            raise InputError(
                f"holds several different ${section} sections; save each mesh to a separate file"
            )
        file.seek(start + len(repeated))
        return result

    def read_other_section(self, file: BinaryIO, section: str) -> None:
        if section in ("PartitionedEntities", "ParametricNodes"):
            raise InputError(f"gno has no reader for ${section}; {_EXPORT_ADVICE}")
        if section in ("NodeData", "ElementData", "ElementNodeData"):
            self.data.append(_read_data_section(file, section, self.layout))


def open_msh(path: Path) -> OpenedFile:
    if read_head(path).lstrip().startswith(b"("):  # two unrelated formats share the suffix
        from gnocli.meshes.io.formats.fluent_mesh import open_fluent_mesh

        return open_fluent_mesh(path)
    with prefix_errors(path):
        sections = _Sections(_read_layout(path))
        meshio_mesh = _parse_mesh(path, sections)
        block = convert_meshio_mesh(meshio_mesh)
        histories = _build_histories(path, sections, meshio_mesh, block.mesh)
    return build_opened_file(
        block.mesh, histories, lambda mesh: apply_physical_groups(meshio_mesh, replace(block, mesh=mesh))
    )


def _read_layout(path: Path) -> _Layout:
    header = re.search(rb"\$MeshFormat\s+([24][\d.]*) ([01]) ([48])", read_head(path, 1 << 16))
    if header is None:
        raise InputError(f"has no header of Gmsh's format 2 or 4; {_EXPORT_ADVICE}")
    number = float(header[1])
    version: GmshVersion = "2.2" if number < 4 else "4.0" if number == 4 else "4.1"
    return _Layout(version, header[2] == b"1", f"u{header[3].decode()}")


def _parse_mesh(path: Path, sections: _Sections) -> Any:
    meshio_mesh = read_gmsh_mesh(
        path, sections.layout.version, sections.read_mesh_section, sections.read_other_section
    )
    if not meshio_mesh.cells:
        raise ValueError("it has no $Elements")
    for block in meshio_mesh.cells:
        if block.type == "wedge18":
            block.data = block.data[:, _WEDGE18_VTK_ORDER]
    # With Mesh.SaveAll, only some blocks have a physical tag. The named groups are still right.
    if [len(tags) for tags in meshio_mesh.cell_data.get("gmsh:physical", ())] != [
        len(block) for block in meshio_mesh.cells
    ]:
        meshio_mesh.cell_data.pop("gmsh:physical", None)
        meshio_mesh.field_data = {}
    return meshio_mesh


def _read_data_section(file: BinaryIO, section: str, layout: _Layout) -> _DataSection:
    strings, reals, integers = ([file.readline() for _ in range(int(file.readline()))] for _ in range(3))
    step, component_count, row_count = map(int, integers[:3])
    node_counts = None
    if section == "ElementNodeData":
        rows = [_read_element_row(file, layout, component_count) for _ in range(row_count)]
        tags = np.array([tag for tag, _ in rows])
        values = np.array([row.mean(axis=0) for _, row in rows]).reshape(row_count, component_count)
        node_counts = np.array([len(row) for _, row in rows])
    elif layout.is_binary:
        records = layout.read_numbers(file, [("tag", "i4"), ("values", "f8", (component_count,))], row_count)
        tags = records["tag"]
        values = records["values"]
    else:
        table = layout.read_numbers(file, float, row_count * (component_count + 1))
        tags = table[:: component_count + 1]
        values = table.reshape(row_count, component_count + 1)[:, 1:]
    name = strings[0].decode(errors="replace").strip().replace('"', "") if strings else ""
    location: Location = "points" if section == "NodeData" else "cells"
    time = float(reals[0]) if reals else 0.0
    return _DataSection(name or section, location, step, time, tags, values, node_counts)


def _read_element_row(file: BinaryIO, layout: _Layout, component_count: int) -> tuple[int, np.ndarray]:
    """Return an element's tag and its values [nodes, components]."""
    if layout.is_binary:
        tag, node_count = np.frombuffer(file.read(8), "i4")
        values = np.frombuffer(file.read(8 * node_count * component_count))
    else:
        tag, node_count, *words = file.readline().split()
        values = np.array(words, float)
    return int(tag), values.reshape(int(node_count), component_count)


def _read_element_tags(path: Path, offset: int, layout: _Layout, cells: list[Any]) -> np.ndarray:
    """Return the tags in the $Elements section at `offset`, of which meshio parsed the blocks `cells`."""
    with path.open("rb") as file:
        file.seek(offset)
        tags = []
        if layout.version != "2.2":
            is_latest = layout.version == "4.1"
            layout.read_numbers(file, layout.size_type, 4 if is_latest else 2)
            for block in cells:
                layout.read_numbers(file, "i4", 3)
                layout.read_numbers(file, layout.size_type, 1)
                row_length = block.data.shape[1] + 1
                table = layout.read_numbers(
                    file, layout.size_type if is_latest else "i4", len(block) * row_length
                )
                tags.append(table[::row_length])
            return np.concatenate(tags)
        element_count = int(file.readline())
        if not layout.is_binary:
            return np.array([int(file.readline().split()[0]) for _ in range(element_count)])
        for block in cells:
            remaining_count = len(block)
            while remaining_count > 0:
                _, row_count, tag_count = np.frombuffer(file.read(12), "i4").tolist()
                row_length = 1 + tag_count + block.data.shape[1]
                tags.append(np.frombuffer(file.read(4 * row_count * row_length), "i4")[::row_length])
                remaining_count -= row_count
        return np.concatenate(tags)


def _build_histories(path: Path, sections: _Sections, meshio_mesh: Any, mesh: Mesh) -> list[FieldHistory]:
    layout = sections.layout
    numberings: dict[Location, Numbering] = {}
    if any(section.location == "points" for section in sections.data):
        node_tags = get_gmsh_node_tags(sections.mesh_sections["Nodes"][2], layout.version)
        numberings["points"] = Numbering(node_tags, "node")
    if any(section.location == "cells" for section in sections.data):
        element_tags = _read_element_tags(
            path, sections.mesh_sections["Elements"][0], layout, meshio_mesh.cells
        )
        if layout.version == "4.0" and element_tags.min() == 0:
            element_tags += 1  # meshio writes this format's elements from 0 and their data from 1
        numberings["cells"] = Numbering(element_tags, "element")
    # Each partition of a view has a separate section.
    parts: dict[tuple[str, Location, int, float], list[tuple[np.ndarray, np.ndarray]]] = {}
    for section in sections.data:
        indices = numberings[section.location].find_indices(section.tags)
        if (
            section.node_counts is not None
            and (section.node_counts != np.diff(mesh.cells.offsets)[indices]).any()
        ):
            raise InputError(
                f'the view "{section.name}" has its own interpolation; export it as nodal values'
            )
        key = (section.name, section.location, section.step, section.time)
        parts.setdefault(key, []).append((indices, section.values))
    histories: dict[tuple[str, Location], FieldHistory] = {}
    for (name, location, step, time), step_parts in parts.items():
        rows = scatter_rows(step_parts, len(numberings[location].ids))
        if len(step_parts) > 1 and not all(
            np.allclose(rows[indices], values, atol=0, equal_nan=True) for indices, values in step_parts
        ):
            raise InputError(f'two views are called "{name}" and have the same step and time; rename one')
        histories.setdefault((name, location), FieldHistory(name, location)).readers[step, time] = rows.view
    return list(histories.values())
