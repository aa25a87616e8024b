"""Messages between ParaView and gno: a line of JSON, then VTK data objects in the binary legacy format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import IO, Any

from vtkmodules.vtkCommonCore import vtkCharArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOLegacy import vtkGenericDataObjectReader, vtkGenericDataObjectWriter

Message = tuple[dict[str, Any], list[Any]]  # the header and the data objects


def write_message(stream: IO[bytes], header: dict[str, Any], data_objects: Sequence[Any] = ()) -> None:
    buffers = [_serialise_data_object(data_object) for data_object in data_objects]
    stream.write(json.dumps([header, [len(buffer) for buffer in buffers]]).encode() + b"\n")
    stream.writelines(buffers)
    stream.flush()


def read_message(stream: IO[bytes]) -> Message:
    """Raise an EOFError if the stream ends before the message does."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, sizes = json.loads(line)
    return header, [_read_data_object(stream, size) for size in sizes]


def list_attributes(grid: Any) -> list[Any]:
    return [grid.GetPointData(), grid.GetCellData(), grid.GetFieldData()]


def pack_arrays(attributes: Any) -> Any:
    """Return a data object without points, whose field data has the arrays of `attributes`."""
    container = vtkPolyData()
    copy_arrays(attributes, container.GetFieldData())
    return container


def copy_arrays(source: Any, target: Any) -> None:
    for index in range(source.GetNumberOfArrays()):
        target.AddArray(source.GetAbstractArray(index))


def _serialise_data_object(data_object: Any) -> bytes:
    writer = vtkGenericDataObjectWriter()
    writer.SetInputData(data_object)
    writer.SetFileTypeToBinary()
    writer.WriteToOutputStringOn()
    if not writer.Write() or not writer.GetOutputStringLength():
        raise ValueError(f"VTK cannot serialise a {data_object.GetClassName()}")
    contents: str | bytes = writer.GetOutputStdString()  # a str if it is valid UTF-8
    return contents.encode() if isinstance(contents, str) else contents


def _read_data_object(stream: Any, size: int) -> Any:
    buffer: Any = vtkCharArray()
    buffer.SetNumberOfValues(size)
    if stream.readinto(memoryview(buffer).cast("B")) < size:
        raise EOFError
    reader = vtkGenericDataObjectReader()
    reader.ReadFromInputStringOn()
    reader.SetInputArray(buffer)
    reader.Update()
    return reader.GetOutputDataObject(0)
