"""The plug-in's directory: the XML file that ParaView loads, and the list of the models in it."""

import json
import math
import os
import re
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from gnocli.meshes.io.collections import get_absolute_path
from gnocli.paraview.proxies import build_plugin_xml
from gnocli.runtime.ledger import OutputDirectory

PLUGIN_FILE = "gno.xml"
_MODEL_LIST_FILE = "models.json"
_SOURCE = "gno paraview"
# The child process has these as they were in the shell of `gno paraview`, and not as ParaView sets them.
_RECORDED_VARIABLES = "PATH", "PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"


def install_plugin(output_directory: Path, model_paths: Sequence[Path]) -> dict[str, str]:
    """Add or update `model_paths`, and drop the models that no longer exist.

    Returns:
        The path of each model of the plug-in, by the name that its filter and its source start with.
    """
    new_models = dict(map(_describe_model, dict.fromkeys(model_paths)))
    directory = OutputDirectory(output_directory)
    list_path = output_directory / _MODEL_LIST_FILE
    for name in (PLUGIN_FILE, _MODEL_LIST_FILE):
        directory.check_writable(name, _SOURCE)
    earlier_models = json.loads(list_path.read_bytes()) if list_path.exists() else []
    models = {model["path"]: model for model in earlier_models if Path(model["path"]).exists()}
    for path, parameters in new_models.items():
        name = models[path]["name"] if path in models else _choose_name(Path(path), list(models.values()))
        models[path] = {"name": name, "path": path, "parameters": parameters}
    command = [sys.executable, "-P", "-m", "gnocli", "paraview", "--serve"]
    environment = {name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ}
    directory.write_text(_MODEL_LIST_FILE, _SOURCE, json.dumps(list(models.values()), indent=2) + "\n")
    directory.write_text(PLUGIN_FILE, _SOURCE, build_plugin_xml(list(models.values()), command, environment))
    return {model["name"]: path for path, model in models.items()}


def _choose_name(path: Path, models: Sequence[dict[str, Any]]) -> str:
    """Return a Python identifier that none of `models` has."""
    stem = "gno_" + re.sub("[^A-Za-z0-9]+", "_", path.parent.name if path.stem == "model" else path.stem)
    names = (stem if index == 1 else f"{stem}_{index}" for index in count(1))
    return next(name for name in names if all(model["name"] != name for model in models))


def _describe_model(path: Path) -> tuple[str, list[dict[str, Any]]]:
    """Return the path of the model file, and its parameters."""
    from gnocli.surrogate.model import Surrogate
    from gnocli.surrogate.parameter_ranges import get_parameter_ranges
    from gnocli.surrogate.serialization import MODEL_FILE

    model = Surrogate.load(path, "cpu")
    ranges = get_parameter_ranges(model)
    parameters = []
    for variable, scaling in model.encoding.inputs:
        if variable.source != "table":
            continue
        parameter: dict[str, Any] = {"name": variable.name}
        low, high = ranges.get(variable.name, (0, 0))
        if scaling.categories:
            parameter["categories"] = scaling.categories
        elif low < high:
            digit_count = 2 - math.floor(math.log10(high - low))
            default = min(max(round(scaling.scaler.mean[0], digit_count), low), high)
            parameter |= {"default": default, "range": (low, high)}
        else:
            parameter["default"] = scaling.scaler.mean[0]
        parameters.append(parameter)
    return get_absolute_path(path / MODEL_FILE if path.is_dir() else path), parameters
