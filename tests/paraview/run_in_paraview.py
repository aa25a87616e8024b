"""Run by pvpython, with the path of a JSON file: open each file, apply each proxy, and save the results."""

import json
import sys
from pathlib import Path

from paraview import simple
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline

directory = Path(sys.argv[1]).parent
plan = json.loads(Path(sys.argv[1]).read_bytes())
results = {}
outputs = {}


def save_result(name, proxy, time):
    proxy.UpdatePipeline(time)
    algorithm = proxy.GetClientSideObject()
    outputs[name] = algorithm.GetOutputDataObject(0)
    results[name] = {"times": algorithm.GetOutputInformation(0).Get(Pipeline.TIME_STEPS())}
    if algorithm.GetNumberOfOutputPorts() == 2:
        results[name]["status"] = algorithm.GetOutputDataObject(1).GetValue(0, 0).ToString()


simple.LoadPlugin(plan["plugin"], ns=globals())
for name, step in plan["proxies"].items():
    inputs = {"Input": simple.OpenDataFile(step["input"])} if step["input"] else {}
    proxy = globals()[step["proxy"]](registrationName=name, **inputs)
    properties = {each.SMProperty.GetXMLLabel(): each for each in proxy}
    for label, value in step["properties"].items():
        properties[label].SetData(value)
    proxy.UpdatePipeline(step["time"])
    first_design_id = proxy.GetClientSideObject()._design_id
    for slider in (each for each in proxy if each.SMProperty.FindDomain("vtkSMDoubleRangeDomain")):
        value = slider.GetData()
        slider.SetData(1.1 * value)
        proxy.UpdatePipeline(step["time"])
        slider.SetData(value)
    save_result(name, proxy, step["time"])
    results[name]["is_prepared_once"] = proxy.GetClientSideObject()._design_id == first_design_id
    proxy.UpdatePipelineInformation()
results["animation_times"] = list(simple.GetTimeKeeper().TimestepValues)

simple.SaveState(str(directory / "state.pvsm"))
for source in reversed(simple.GetSources().values()):
    simple.RenameSource("earlier", source)
simple.LoadState(str(directory / "state.pvsm"))
save_result("restored", simple.FindSource(name), step["time"])

transform = simple.Transform(Input=simple.OpenDataFile(plan["proxies"]["parts"]["input"]))
proxy = globals()[plan["proxies"]["parts"]["proxy"]](Input=transform)
proxy.UpdatePipeline()
transform.Transform.Scale = [1, 2, 1]
save_result("transformed", proxy, 0.0)

for name, path in plan["files"].items():
    save_result(name, simple.OpenDataFile(path), 2.0)

results["process_id"] = sys.modules["gnocli.paraview.algorithm"].CLIENT._process.pid
with (directory / "results").open("wb") as file:
    sys.modules["gnocli.paraview.protocol"].write_message(
        file, results | {"names": list(outputs)}, outputs.values()
    )
