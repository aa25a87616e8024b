"""The plug-in's XML: the filters and sources that ParaView lists, with their properties.

ParaView fixes a proxy's properties when it loads the plug-in, so each model has proxies of its own. The
plug-in is XML because ParaView 5.11.0 with Python 3.11, as in Debian 12, cannot load one that is a Python
file.
"""

import html
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring

from gnocli.meshes.io.write import replace_illegal_characters

_ANY_MODEL: dict[str, Any] = {"name": "gno", "path": "", "parameters": []}
_TEXT_OPTIONS = {  # by the key in a request: the label and the tooltip
    "model": ("Model File", "A model file, or its run directory."),
    "geometry": (
        "Geometry File",
        "The design, in any format that gno reads. A filter's input then gives only the points at which to "
        "predict.",
    ),
    "slice": ("Slice Plane", "A plane, such as z=0.05, on which to predict the volume fields."),
    "quantities": ("Quantities File", "Further quantities, in YAML as in a recipe."),
}
# On sys.path, the package's parent would shadow ParaView's libraries with builds for another Python.
_LOADER_SCRIPT = """\
import os, sys, types
package = types.ModuleType("gnocli")
package.__path__ = [{directory!a}]
if not os.path.isdir(package.__path__[0]):
    raise RuntimeError("gno is no longer in " + package.__path__[0] + "; run `gno paraview` again")
sys.modules.setdefault("gnocli", package)
from gnocli.paraview.algorithm import CLIENT
CLIENT.command = {command!a}
CLIENT.environment = {environment!a}
start_cue = tick = end_cue = lambda cue: None
"""
# ParaView creates a proxy's subproxies first, and calls each property's command with its default, in order.
# An animation cue runs its script at the first tick and, unlike a programmable filter, leaves `__main__`
# unchanged.
_LOADER_XML = """
<ProxyGroup name="gno">
  <Proxy name="Loader" class="vtkPythonAnimationCue">
    <StringVectorProperty name="Script" command="SetScript" number_of_elements="1"/>
    <DoubleVectorProperty name="Tick" command="Tick" number_of_elements="3" default_values="0 0 0"/>
  </Proxy>
</ProxyGroup>"""
_PROXY_XML = """
<SourceProxy si_class="vtkSIPythonSourceProxy">
  <StringVectorProperty name="OtherInputs" label="Other Inputs" command="AddOtherInput"
      clean_command="ClearOtherInputs" repeat_command="1" number_of_elements_per_command="2">
    <Documentation>Names and values of inputs that have no slider, as for gno predict --set.</Documentation>
    <Hints><ShowComponentLabels>
      <ComponentLabel component="0" label="Name"/><ComponentLabel component="1" label="Value"/>
    </ShowComponentLabels></Hints>
  </StringVectorProperty>
  <DoubleVectorProperty name="TimestepValues" information_only="1" repeatable="1">
    <TimeStepsInformationHelper/>
  </DoubleVectorProperty>
  <OutputPort name="Fields" index="0"/>
  <OutputPort name="Status" index="1"/>
  <SubProxy><Proxy name="Loader" proxygroup="gno" proxyname="Loader"/></SubProxy>
  <Hints><ShowInMenu category="gno"/><OutputPort name="Status" index="1" type="text"/></Hints>
</SourceProxy>"""
_INPUT_XML = """
<InputProperty name="Input" command="SetInputConnection">
  <ProxyGroupDomain name="groups"><Group name="sources"/><Group name="filters"/></ProxyGroupDomain>
  <DataTypeDomain name="input_type"><DataType value="vtkDataSet"/></DataTypeDomain>
</InputProperty>"""


def build_plugin_xml(
    models: Sequence[Mapping[str, Any]], command: list[str], environment: dict[str, str]
) -> str:
    """`command` starts the child process, with the variables of `environment` set."""
    root = Element("ServerManagerConfiguration")
    root.append(fromstring(_LOADER_XML))
    script = _LOADER_SCRIPT.format(
        directory=str(Path(__file__).parents[1]), command=command, environment=environment
    )
    next(root.iter("StringVectorProperty")).set("default_values", script)
    for kind in ("filter", "source"):
        group = SubElement(root, "ProxyGroup", name=f"{kind}s")
        group.extend([_build_proxy(model, kind) for model in [_ANY_MODEL, *models]])
    indent(root)
    return replace_illegal_characters(tostring(root, "unicode")) + "\n"


def _build_proxy(model: Mapping[str, Any], kind: str) -> Element:
    name = f"{model['name']}_{kind}"
    proxy = fromstring(_PROXY_XML)
    proxy.attrib |= {
        "name": name,
        "label": name,
        "class": f"gnocli.paraview.algorithm.Prediction{kind.title()}",
    }
    proxy[:0] = [
        *map(_build_parameter_property, model["parameters"]),
        *(_build_text_property(key, model["path"] if key == "model" else "") for key in _TEXT_OPTIONS),
    ]
    if kind == "filter":
        proxy.append(fromstring(_INPUT_XML))
    advanced_names = ["QuantitiesFile", *(["ModelFile", "OtherInputs"] if model["path"] else [])]
    for element in proxy:
        if element.get("name") in advanced_names:
            element.set("panel_visibility", "advanced")
    return proxy


def _build_parameter_property(parameter: Mapping[str, Any]) -> Element:
    """State files store the property's name, so it depends only on the parameter's name."""
    attributes = {
        "name": "Parameter_"
        + re.sub("[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", parameter["name"]),
        "label": html.escape(parameter["name"], quote=False),  # Qt reads it as HTML
        "command": "SetParameter",
        "initial_string": json.dumps(parameter["name"]),
        "number_of_elements": "1",
    }
    if categories := parameter.get("categories"):
        element = Element("StringVectorProperty", attributes, default_values=categories[0])
        domain = SubElement(element, "StringListDomain", name="list")
        domain.extend([Element("String", value=category) for category in categories])
        return element
    element = Element("DoubleVectorProperty", attributes, default_values=repr(parameter["default"]))
    element.set("animateable", "1")
    SubElement(SubElement(element, "Hints"), "NoDefault")
    if "range" in parameter:
        low, high = parameter["range"]
        SubElement(element, "DoubleRangeDomain", name="range", min=repr(low), max=repr(high))
        SubElement(element, "Documentation").text = f"The training cases have {low:g} to {high:g}."
    return element


def _build_text_property(key: str, default: str) -> Element:
    label, tooltip = _TEXT_OPTIONS[key]
    element = Element(
        "StringVectorProperty",
        name=label.replace(" ", ""),
        label=label,
        command="SetOption",
        initial_string=key,
        number_of_elements="1",
        default_values=default,
    )
    SubElement(element, "Documentation").text = tooltip
    if key != "slice":
        SubElement(element, "FileListDomain", name="files")
        SubElement(SubElement(element, "Hints"), "AcceptAnyFile")
    return element
