"""The VTK algorithm behind the filters and sources. Port 0 has the meshes, and port 1 the status text."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vtkmodules import vtkCommonDataModel as model
from vtkmodules.util.vtkAlgorithm import VTKPythonAlgorithmBase
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringArray
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from gnocli.paraview.client import Client, PredictionError
from gnocli.paraview.protocol import Message, copy_arrays, list_attributes

CLIENT = Client()  # the plug-in's XML sets its command
_OUTPUT_TYPES = "vtkMultiBlockDataSet", "vtkTable"
_TEXT_WIDTH = 70


class PredictionSource(VTKPythonAlgorithmBase):
    """The methods in CamelCase are called by VTK and ParaView."""

    input_count = 0

    def __init__(self) -> None:
        super().__init__(nInputPorts=self.input_count, inputType="vtkDataObject", nOutputPorts=2)
        self._options: dict[str, str | None] = {}
        self._parameters: dict[str, float | str] = {}
        self._other_inputs: list[tuple[str, str]] = []
        self._times: list[float] = []
        self._input_key: tuple[Any, ...] = ()  # of the input that the process has
        self._design_id = None
        self._structures: list[Any] = []  # each block's points and cells, which are sent once for a design
        self._printed_warnings: set[str] = set()

    def SetOption(self, key: str, text: str | None) -> None:
        self._options[key] = text
        self.Modified()

    def SetParameter(self, name_json: str, value: float | str) -> None:
        self._parameters[json.loads(name_json)] = value
        self.Modified()

    def AddOtherInput(self, name: str | None, value: str | None) -> None:
        if name or value:
            self._other_inputs.append((name or "", value or ""))
        self.Modified()

    def ClearOtherInputs(self) -> None:
        self._other_inputs.clear()
        self.Modified()

    def FillOutputPortInformation(self, port: int, information: Any) -> int:
        information.Set(model.vtkDataObject.DATA_TYPE_NAME(), _OUTPUT_TYPES[port])
        return 1

    def RequestInformation(self, request: Any, inputs: Any, outputs: Any) -> int:
        self._times = []
        with suppress(PredictionError):  # RequestData reports it
            self._times = self._send_request({"action": "describe"})[0]["times"]
        for information in map(outputs.GetInformationObject, range(2 if self._times else 0)):
            information.Set(Pipeline.TIME_STEPS(), self._times, len(self._times))
            information.Set(Pipeline.TIME_RANGE(), [self._times[0], self._times[-1]], 2)
        return 1

    def RequestUpdateExtent(self, request: Any, inputs: Any, outputs: Any) -> int:
        if self._times and self.input_count:  # a series is predicted from its first step
            information = inputs[0].GetInformationObject(0)
            input_times = information.Get(Pipeline.TIME_STEPS()) or self._times
            information.Set(Pipeline.UPDATE_TIME_STEP(), input_times[0])
        return 1

    def RequestData(self, request: Any, inputs: Any, outputs: Any) -> int:
        """An error gives empty meshes. After a failed request, ParaView would keep showing the last ones."""
        blocks = self.GetOutputData(outputs, 0)
        information = outputs.GetInformationObject(max(request.Get(Pipeline.FROM_OUTPUT_PORT()), 0))
        time = information.Get(Pipeline.UPDATE_TIME_STEP())
        try:
            input_data = self.GetInputData(inputs, 0, 0) if self.input_count else None
            status = self._predict_blocks(input_data, time, blocks)
        except PredictionError as error:
            status = f"ERROR: {error}"
            vtkOutputWindow.GetInstance().DisplayErrorText(
                f"gno: {_replace_control_characters(str(error))}\n"
            )
        column = vtkStringArray()
        column.SetName("Text")
        column.InsertNextValue(_format_text(status))
        self.GetOutputData(outputs, 1).AddColumn(column)
        return 1

    def _predict_blocks(self, input_data: Any, time: float, blocks: Any) -> str:
        """Fill `blocks`, and return the status."""
        values = [*self._parameters.items(), *self._other_inputs]
        request = {"action": "predict", "values": values, "time": time, "design": self._design_id}
        reply, data_objects = self._send_request(request, input_data)
        names = reply["blocks"]
        if reply["design"] != self._design_id:
            self._design_id = reply["design"]
            self._structures = data_objects[-len(names) :]
        containers = (data_object.GetFieldData() for data_object in data_objects)
        copy_arrays(next(containers), blocks.GetFieldData())
        for index, name in enumerate(names):
            grid = model.vtkUnstructuredGrid()
            grid.ShallowCopy(self._structures[index])
            for attributes in list_attributes(grid):
                copy_arrays(next(containers), attributes)
            for attributes in list_attributes(grid)[:2]:  # ParaView colours by the active scalars
                if attributes.GetArrayName(0) in reply["outputs"]:
                    attributes.SetActiveScalars(attributes.GetArrayName(0))
            blocks.SetBlock(index, grid)
            blocks.GetMetaData(index).Set(blocks.NAME(), name)
        return reply["status"]

    def _send_request(self, request: dict[str, Any], input_data: Any = None) -> Message:
        session_id = CLIENT.open_session(self)
        new_inputs: Sequence[Any] = ()
        if input_data is not None:
            key = session_id, input_data.GetMTime()
            if key != self._input_key:
                new_inputs = [_convert_to_grids(input_data)]
                self._input_key = key
        reply, data_objects = CLIENT.send_request(session_id, self._options | request, new_inputs)
        for warning in reply["warnings"]:
            if warning not in self._printed_warnings:
                self._printed_warnings.add(warning)
                vtkOutputWindow.GetInstance().DisplayWarningText(
                    f"gno: {_replace_control_characters(warning)}\n"
                )
        if "error" in reply:
            raise PredictionError(reply["error"])
        return reply, data_objects


class PredictionFilter(PredictionSource):
    input_count = 1


def _convert_to_grids(data: Any) -> Any:
    """The legacy format rounds the origin and the spacing of an image, and omits its direction."""
    if data.IsA("vtkDataObjectTree"):
        tree = data.NewInstance()
        tree.CopyStructure(data)
        iterator = data.NewIterator()
        iterator.InitTraversal()
        while not iterator.IsDoneWithTraversal():
            tree.SetDataSet(iterator, _convert_to_grids(iterator.GetCurrentDataObject()))
            iterator.GoToNextItem()
        return tree
    if not data.IsA("vtkImageData"):
        return data
    converter = vtkAppendFilter()
    converter.SetOutputPointsPrecision(converter.DOUBLE_PRECISION)
    converter.AddInputData(data)
    converter.Update()
    return converter.GetOutputDataObject(0)


def _format_text(text: str) -> str:
    """VTK would typeset a text with `$...$` or `|` as mathematics."""
    text = "\n".join(textwrap.fill(line, _TEXT_WIDTH, subsequent_indent="  ") for line in text.splitlines())
    return _replace_control_characters(text).replace("$", r"\$").replace("|", "¦")


def _replace_control_characters(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
