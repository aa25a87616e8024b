"""Conversion between VTK data sets and meshes, without copying where the types allow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore as core
from vtkmodules import vtkCommonDataModel as model
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from gnocli.meshes.io.blocks import Block
from gnocli.meshes.mesh import Cells, Mesh, create_empty_cells


def extract_vtk_blocks(data: Any, name: tuple[str, ...] = ()) -> list[Block]:
    """Return the leaves of any VTK data object that have points."""
    if data is None:
        return []
    if data.IsA("vtkDataSet"):
        return [Block(name, convert_from_vtk(data))] if data.GetNumberOfPoints() else []
    if data.IsA("vtkPartitionedDataSet"):
        pieces = map(data.GetPartitionAsDataObject, range(data.GetNumberOfPartitions()))
        return [block for piece in pieces for block in extract_vtk_blocks(piece, name)]
    if data.IsA("vtkMultiBlockDataSet"):
        children = list(map(data.GetBlock, range(data.GetNumberOfBlocks())))
    elif data.IsA("vtkPartitionedDataSetCollection"):
        children = list(map(data.GetPartitionedDataSet, range(data.GetNumberOfPartitionedDataSets())))
    else:
        raise ValueError(f"it holds a {data.GetClassName()}, which is not a mesh of points and cells")
    blocks = []
    for index, child in enumerate(children):
        label = data.GetMetaData(index).Get(data.NAME()) if data.HasMetaData(index) else None
        blocks += extract_vtk_blocks(child, (*name, label.strip()) if label else name)
    return blocks


def convert_from_vtk(dataset: Any) -> Mesh:
    grid = dataset
    if not dataset.IsA("vtkUnstructuredGrid"):
        from vtkmodules.vtkFiltersCore import vtkAppendFilter

        converter = vtkAppendFilter()
        if not dataset.IsA("vtkPointSet"):  # implied coordinates would be rounded to single precision
            converter.SetOutputPointsPrecision(converter.DOUBLE_PRECISION)
        converter.AddInputData(dataset)
        converter.Update()
        grid = converter.GetOutputDataObject(0)
    return Mesh(
        source="",
        points=_convert_to_numpy(grid.GetPoints().GetData()),
        cells=_convert_cells(grid),
        point_fields=_convert_fields(dataset.GetPointData()),
        cell_fields=_convert_fields(dataset.GetCellData()),
        field_data=_convert_fields(dataset.GetFieldData()),
        component_names=_read_component_names(dataset),
    )


def convert_to_vtk(mesh: Mesh) -> Any:
    """Return a vtkUnstructuredGrid, which may refer to the arrays of `mesh`."""
    grid = model.vtkUnstructuredGrid()
    points = core.vtkPoints()
    cells = mesh.cells
    points.SetData(_convert_to_vtk_array(mesh.points))
    grid.SetPoints(points)
    grid.SetPolyhedralCells(
        _convert_to_vtk_array(cells.types.astype(np.uint8, copy=False)),
        _build_cell_array(cells.offsets, cells.connectivity),
        _build_cell_array(cells.cell_face_offsets, cells.cell_faces),
        _build_cell_array(cells.face_offsets, cells.face_points),
    )
    _add_fields(grid.GetPointData(), mesh.point_fields, mesh.component_names)
    _add_fields(grid.GetCellData(), mesh.cell_fields, mesh.component_names)
    _add_fields(grid.GetFieldData(), mesh.field_data, mesh.component_names)
    return grid


def _convert_cells(grid: Any) -> Cells:
    if not grid.GetNumberOfCells():
        return create_empty_cells()
    cell_arrays = [grid.GetCells()]
    faces = grid.GetPolyhedronFaces()
    if faces is not None and faces.GetNumberOfCells():
        cell_arrays += [grid.GetPolyhedronFaceLocations(), faces]
    arrays = [
        array
        for cell_array in cell_arrays
        for array in (cell_array.GetOffsetsArray(), cell_array.GetConnectivityArray())
    ]
    return Cells(
        _convert_to_numpy(grid.GetCellTypes()),
        *(_convert_to_numpy(array).astype(np.int64, copy=False) for array in arrays),
    )


def _convert_fields(attributes: Any) -> dict[str, np.ndarray]:
    fields = {}
    for index in range(attributes.GetNumberOfArrays()):
        array = attributes.GetAbstractArray(index)
        fields[_decode_text(array.GetName() or f"field_{index}")] = _convert_to_numpy(array)
    return fields


def _read_component_names(dataset: Any) -> dict[str, tuple[str, ...]]:
    """In an array with some named components, an unnamed component is named by its index."""
    names = {}
    for attributes in (dataset.GetFieldData(), dataset.GetCellData(), dataset.GetPointData()):
        for array in map(attributes.GetAbstractArray, range(attributes.GetNumberOfArrays())):
            if array.HasAComponentName() and array.GetName():
                labels = map(array.GetComponentName, range(array.GetNumberOfComponents()))
                names[_decode_text(array.GetName())] = tuple(
                    _decode_text(label or str(index)) for index, label in enumerate(labels)
                )
    return names


def _decode_text(value: str | bytes) -> str:
    """VTK returns bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _convert_to_numpy(array: Any) -> np.ndarray:
    if array.IsA("vtkDataArray") and array.GetDataType() != core.VTK_BIT:
        if not array.HasStandardMemoryLayout():
            array = array.ToAOSDataArray()
        values = np.asarray(memoryview(array)) if array.GetNumberOfTuples() else vtk_to_numpy(array)
        return values.view(np.int8) if values.dtype.kind == "S" else values
    if array.GetDataType() == core.VTK_BIT:
        flags = core.vtkUnsignedCharArray()
        flags.DeepCopy(array)
        return _convert_to_numpy(flags).astype(bool)
    texts = [
        _decode_text(array.GetVariantValue(index).ToString()) for index in range(array.GetNumberOfValues())
    ]
    component_count = array.GetNumberOfComponents()
    return np.array(texts, dtype=str).reshape((-1, component_count) if component_count > 1 else -1)


def _convert_to_vtk_array(values: np.ndarray) -> Any:
    values = np.atleast_1d(values)
    component_count = int(np.prod(values.shape[1:]))
    if values.dtype.kind in "OSU":
        array = core.vtkStringArray()
        array.SetNumberOfComponents(component_count)
        for text in values.astype(str).ravel().tolist():
            array.InsertNextValue(text)
        return array
    dtype = {"b1": "u1", "f2": "f4"}.get(values.dtype.str[1:], values.dtype.str[1:])
    return numpy_to_vtk(np.ascontiguousarray(values, dtype).reshape(len(values), component_count))


def _build_cell_array(offsets: np.ndarray | None, connectivity: np.ndarray | None) -> Any:
    if offsets is None or connectivity is None:
        return None
    array = model.vtkCellArray()
    array.SetData(
        *(_convert_to_vtk_array(indices.astype(np.int64, copy=False)) for indices in (offsets, connectivity))
    )
    return array


def _add_fields(
    attributes: Any, fields: Mapping[str, np.ndarray], component_names: Mapping[str, tuple[str, ...]]
) -> None:
    for name, values in fields.items():
        array = _convert_to_vtk_array(values)
        array.SetName(name)
        if len(labels := component_names.get(name, ())) == array.GetNumberOfComponents():
            for index, label in enumerate(labels):
                array.SetComponentName(index, label)
        attributes.AddArray(array)
