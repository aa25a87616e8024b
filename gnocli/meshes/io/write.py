"""Writing of meshes as .vtu, .vtm and .pvd files for ParaView."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gnocli.meshes.mesh import Cells, Mesh
from gnocli.runtime.storage import write_atomically

CreateFile = Callable[[Path], AbstractContextManager[Path]]
_MAX_BUFFERED_BYTES = 50_000_000
_BASE64_GROWTH = 1.4
_MAX_LABEL_LENGTH = 64
_ILLEGAL_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_mesh(mesh: Mesh, path: str | Path, create_file: CreateFile = write_atomically) -> None:
    """Write a .vtu file. `create_file(path)` yields a temporary path, and moves it to `path` on exit."""
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

    from gnocli.meshes.io.vtk_conversion import convert_to_vtk
    from gnocli.meshes.io.vtk_pipeline import capture_vtk_messages

    if mesh.time is not None:  # ParaView takes the time of a single file from this array
        mesh = replace(mesh, field_data={**mesh.field_data, "TimeValue": np.array([mesh.time], float)})
    mesh = prepare_for_display(mesh)
    mesh = replace(
        mesh,
        point_fields=_escape_field_names(mesh.point_fields),
        cell_fields=_escape_field_names(mesh.cell_fields),
        field_data=_escape_field_names(mesh.field_data),
        component_names={
            _escape_name(name): tuple(map(_escape_name, labels))
            for name, labels in mesh.component_names.items()
        },
    )
    writer = vtkXMLUnstructuredGridWriter()
    grid = convert_to_vtk(mesh)
    writer.SetInputData(grid)
    writer.SetCompressorTypeToNone()  # zlib would take most of the time
    is_inline = _has_finite_ranges(grid)
    if is_inline:  # meshio cannot decode the default, appended mode
        writer.SetDataModeToBinary()
    writer.SetHeaderTypeToUInt64()
    with create_file(Path(path)) as temporary_path, capture_vtk_messages():
        # VTK's inline writer crashes the process when a write fails, so Python writes where memory allows.
        byte_count = 1024 * grid.GetActualMemorySize()
        if is_inline and byte_count < _MAX_BUFFERED_BYTES:
            writer.WriteToOutputStringOn()
            writer.Write()
            temporary_path.write_text(writer.GetOutputString(), encoding="utf-8", newline="")
            return
        temporary_path.touch()  # unlike VTK, Python reports why a file cannot be created
        if shutil.disk_usage(temporary_path).free < _BASE64_GROWTH * byte_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        writer.SetFileName(str(temporary_path))
        if not writer.Write() or writer.GetErrorCode():
            raise OSError(f"{path}: could not be written; check that the disk has free space")


def _has_finite_ranges(grid: Any) -> bool:
    """VTK stores the range of an inline vector's magnitude, and cannot read a non-finite range back."""
    attribute_sets = grid.GetPointData(), grid.GetCellData(), grid.GetFieldData()
    range_limits: list[float] = []
    for array in (
        attributes.GetArray(index)
        for attributes in attribute_sets
        for index in range(attributes.GetNumberOfArrays())
    ):
        if array is not None and array.GetNumberOfComponents() > 1:
            range_limits += array.GetRange(-1)
            array.GetInformation().Clear()  # GetRange cached the range here
    return all(abs(limit) < 1e150 for limit in range_limits)


def write_series(
    meshes: Sequence[Mesh], path: str | Path, create_file: CreateFile = write_atomically
) -> list[str]:
    """Write NAME.pvd and its steps in the sibling directory NAME. Return the steps' relative paths."""
    return write_block_series({"": meshes}, path, create_file)


def write_block_series(
    blocks: Mapping[str, Sequence[Mesh]], path: str | Path, create_file: CreateFile = write_atomically
) -> list[str]:
    """Like `write_series`, for the steps of each named block. A single block is written without its name."""
    path = Path(path)
    root = ElementTree.Element("VTKFile", type="Collection", version="1.0")
    collection = ElementTree.SubElement(root, "Collection")
    members = []
    for step, meshes in enumerate(zip(*blocks.values(), strict=True)):
        time = float(step if meshes[0].time is None else meshes[0].time)
        for index, (name, mesh) in enumerate(zip(blocks, meshes, strict=True)):
            stem = _make_block_stem(index, name) if len(blocks) > 1 else path.stem
            members.append(member := f"{path.stem}/{stem}_{step:04d}.vtu")
            write_mesh(replace(mesh, time=time), path.parent / member, create_file)
            entry = ElementTree.SubElement(
                collection, "DataSet", timestep=repr(time), part=str(index), file=member
            )
            if len(blocks) > 1:
                entry.set("name", replace_illegal_characters(name))
    _write_xml(root, path, create_file)
    return members


def write_blocks(
    blocks: Mapping[str, Mesh],
    field_data: Mapping[str, np.ndarray],
    path: str | Path,
    create_file: CreateFile = write_atomically,
) -> list[str]:
    """Write each block in the sibling directory NAME, then NAME.vtm. Return the blocks' relative paths.

    `field_data` belongs to the whole data set, and has one-dimensional numeric arrays.
    """
    path = Path(path)
    root = ElementTree.Element("VTKFile", type="vtkMultiBlockDataSet", version="1.0")
    collection = ElementTree.SubElement(root, "vtkMultiBlockDataSet")
    members = []
    for index, (name, mesh) in enumerate(blocks.items()):
        members.append(member := f"{path.stem}/{_make_block_stem(index, name)}.vtu")
        write_mesh(mesh, path.parent / member, create_file)
        ElementTree.SubElement(
            collection, "DataSet", index=str(index), name=replace_illegal_characters(name), file=member
        )
    arrays = ElementTree.SubElement(root, "FieldData")
    for name, values in field_data.items():
        array = ElementTree.SubElement(
            arrays,
            "DataArray",
            type=values.dtype.name.capitalize().replace("Uint", "UInt"),
            Name=replace_illegal_characters(name),
            NumberOfTuples=str(len(values)),
            format="ascii",
        )
        array.text = " ".join(map(repr, values.tolist()))
    _write_xml(root, path, create_file)
    return members


def convert_to_pyvista(mesh: Mesh) -> Any:
    """Return what `write_mesh` would write, as a PyVista UnstructuredGrid with copied arrays."""
    import pyvista

    from gnocli.meshes.io.vtk_conversion import convert_to_vtk

    return pyvista.UnstructuredGrid(convert_to_vtk(prepare_for_display(mesh)), deep=True)


def convert_to_multiblock(blocks: Mapping[str, Mesh], field_data: Mapping[str, np.ndarray]) -> Any:
    """Return what `write_blocks` would write, as a PyVista MultiBlock with copied arrays."""
    import pyvista

    multiblock = pyvista.MultiBlock({name: convert_to_pyvista(mesh) for name, mesh in blocks.items()})
    for name, values in field_data.items():
        multiblock.field_data[name] = values.copy()
    return multiblock


def _make_block_stem(index: int, name: str) -> str:
    """The index separates names that differ in case or in replaced characters, and avoids reserved names."""
    return f"{index}_{re.sub(r'[^A-Za-z0-9-]', '_', name[:_MAX_LABEL_LENGTH])}"


def _write_xml(root: ElementTree.Element, path: Path, create_file: CreateFile) -> None:
    ElementTree.indent(root)
    with create_file(path) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, encoding="utf-8", xml_declaration=True)


def _escape_field_names(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {_escape_name(name): values for name, values in fields.items()}


def _escape_name(name: str) -> str:
    """VTK's writer does not escape names."""
    return re.sub(r'[<>&"\t\n\r]', lambda match: f"&#{ord(match[0])};", replace_illegal_characters(name))


def replace_illegal_characters(name: str) -> str:
    """XML cannot represent most control characters."""
    return _ILLEGAL_XML_CHARACTER.sub("?", name)


def prepare_for_display(mesh: Mesh) -> Mesh:
    """Glyph and Warp need three components, and ParaView draws no point that is in no cell."""
    if not len(mesh.cells):
        indices = np.arange(len(mesh.points) + 1)
        mesh = replace(
            mesh, cells=Cells(np.ones(len(mesh.points), np.uint8), indices, indices[:-1]), cell_fields={}
        )
    point_fields = _pad_vectors(mesh.point_fields)
    cell_fields = _pad_vectors(mesh.cell_fields)
    component_names = dict(mesh.component_names)
    for name, values in (cell_fields | point_fields).items():
        if len(labels := component_names.get(name, ())) == 2 and values.shape[1:] == (3,):
            component_names[name] = (*labels, {"Y": "Z", "y": "z"}.get(labels[1], "padding"))
    return replace(mesh, point_fields=point_fields, cell_fields=cell_fields, component_names=component_names)


def _pad_vectors(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name: np.column_stack([values, np.zeros(len(values), values.dtype)])
        if values.shape[1:] == (2,) and values.dtype.kind == "f"
        else values
        for name, values in fields.items()
    }
