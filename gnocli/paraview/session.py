"""The state of one filter in the child process: its model, its prepared design and its last prediction."""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnocli.errors import InputError
from gnocli.meshes.io.collections import find_member_files
from gnocli.meshes.io.vtk_conversion import convert_to_vtk
from gnocli.meshes.io.write import prepare_for_display
from gnocli.meshes.mesh import Mesh
from gnocli.paraview.protocol import Message, list_attributes, pack_arrays
from gnocli.surrogate.model import RowPredictor, Surrogate
from gnocli.surrogate.output import CaseOutput
from gnocli.surrogate.parameters import parse_parameters
from gnocli.surrogate.quantities.evaluator import Estimate
from gnocli.surrogate.serialization import MODEL_FILE
from gnocli.surrogate.surfaces.queries import build_query
from gnocli.surrogate.uncertainty.ood import OodResult

_MAX_CACHED_POINTS = 4_000_000  # whose features take about half a gigabyte
_TIME_TOLERANCE = 1e-9


class _Cache[Value]:
    """The value of the last key. Each computed value has a new `version`."""

    def __init__(self) -> None:
        self.version = ""
        self._entry: tuple[object, Value] | None = None

    def get_or_compute(self, key: object, compute: Callable[[], Value]) -> Value:
        if self._entry is None or self._entry[0] != key:
            self._entry = None  # two large values need not be in memory together
            self._entry = key, compute()
            self.version = uuid.uuid4().hex
        return self._entry[1]


class Session:
    """A request has the properties of its filter. Each stage is repeated only if its own inputs change."""

    def __init__(self) -> None:
        self._input: Any = None
        self._input_version = 0
        self._model = _Cache[Surrogate]()
        self._design = _Cache[RowPredictor]()
        self._result = _Cache[tuple[CaseOutput, str]]()

    def set_input(self, data_object: Any) -> None:
        self._input = data_object
        self._input_version += 1

    def describe_model(self, request: Mapping[str, Any]) -> Message:
        return {"times": self._load_model(request).encoding.times}, []

    def predict_step(self, request: Mapping[str, Any]) -> Message:
        """The data objects are the case's field data, then each block's point, cell and field data.

        Each block's points and cells follow, unless the request names the current design.
        """
        model = self._load_model(request)
        geometry = request.get("geometry")
        plane = request.get("slice")
        geometry_key = _stat_files(_list_case_files(Path(geometry), model)) if geometry else None
        predict_rows = self._design.get_or_compute(
            (self._model.version, self._input_version, geometry_key, plane),
            lambda: self._prepare_design(model, geometry, plane),
        )
        output, status = self._result.get_or_compute(
            (self._design.version, request["values"]),
            lambda: _predict_design(model, predict_rows, request["values"]),
        )
        time = request["time"] + _TIME_TOLERANCE * abs(request["time"])
        blocks = output.list_steps()[max(bisect_right(model.encoding.times, time) - 1, 0)]
        meshes = list(map(prepare_for_display, blocks.values()))
        grids = list(map(convert_to_vtk, meshes))
        case_grid = convert_to_vtk(replace(_remove_arrays(meshes[0]), field_data=output.field_data))
        attributes = [case_grid.GetFieldData(), *(each for grid in grids for each in list_attributes(grid))]
        data_objects = list(map(pack_arrays, attributes))
        if request["design"] != self._design.version:
            data_objects += [convert_to_vtk(_remove_arrays(mesh)) for mesh in meshes]
        outputs = [variable.name.removeprefix(f"{variable.part}/") for variable, _ in model.encoding.outputs]
        return {
            "design": self._design.version,
            "blocks": list(blocks),
            "outputs": outputs,
            "status": status,
        }, data_objects

    def _load_model(self, request: Mapping[str, Any]) -> Surrogate:
        if not request.get("model"):
            raise InputError("Model File is empty; select a model file")
        path = Path(request["model"])
        quantities = request.get("quantities")
        key = _stat_files(
            [path / MODEL_FILE if path.is_dir() else path, *([Path(quantities)] if quantities else [])]
        )
        model = self._model.get_or_compute(key, lambda: Surrogate.load(path, quantities=quantities))
        if model.shape_predictor:
            model.shape_predictor.max_cached_points = _MAX_CACHED_POINTS
        return model

    def _prepare_design(self, model: Surrogate, geometry: str | None, plane: str | None) -> RowPredictor:
        if not geometry and self._input is None:
            raise InputError("Geometry File is empty; select a mesh or a CAD surface")
        at = self._input if geometry else None
        if at is not None and plane:
            raise InputError(
                "with a Geometry File, the fields are predicted on the filter's input; clear Slice Plane"
            )
        if at is not None or plane:
            model.check_query()
        return model.prepare_design(model.load_source(geometry or self._input), build_query(at, plane))


def _predict_design(
    model: Surrogate, predict_rows: RowPredictor, values: Sequence[tuple[str, float | str]]
) -> tuple[CaseOutput, str]:
    """Return the output and the status text."""
    names = [name for name, _ in values]
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise InputError(f'"{repeated_names[0]}" is given twice; remove it from Other Inputs')
    parameters = parse_parameters(model.encoding, dict(values))
    if missing_names := [name for name in model.encoding.parameter_names if name not in parameters]:
        raise InputError(
            f"the model needs a value for {', '.join(missing_names)}; give each in Other Inputs or, for "
            "sliders, run `gno paraview MODEL` and restart ParaView"
        )
    [prediction] = predict_rows([parameters], True)
    estimates = model.compute_estimates(prediction)
    output = model.build_output(prediction, estimates, bool(parameters))
    return output, _format_status(estimates, prediction.familiarity, model.provenance.is_finished)


def _format_status(
    estimates: Mapping[str, Estimate], familiarity: OodResult | None, is_finished: bool
) -> str:
    lines = [] if is_finished else ["UNFINISHED MODEL: its error is unmeasured"]
    if familiarity and familiarity.familiar:
        lines.append("Familiar design")
    elif familiarity:
        lines += ["UNFAMILIAR DESIGN: check it with the solver", *familiarity.reasons]
    for name, estimate in estimates.items():
        margin = "" if estimate.margin is None else f" ± {estimate.margin:.2g}"
        lines.append(f"{name} = {estimate.value:.5g}{margin}")
    return "\n".join(lines)


def _remove_arrays(mesh: Mesh) -> Mesh:
    return Mesh(mesh.source, mesh.points, mesh.cells)


def _list_case_files(path: Path, model: Surrogate) -> list[Path]:
    """Return the file, the members of a collection or a run, and the mesh of an OpenFOAM case."""
    members = find_member_files([path], model.encoding.read_options.files)
    case_directory = path if path.is_dir() else path.parent
    return [path, *map(Path, members), *case_directory.glob("constant/polyMesh/*")]


def _stat_files(paths: Iterable[Path]) -> dict[Path, tuple[int, int] | None]:
    """Return a key that changes when a file does. Its reader reports a missing file."""
    key: dict[Path, tuple[int, int] | None] = dict.fromkeys(paths)
    for path in key:
        with suppress(OSError):
            status = path.stat()
            key[path] = status.st_mtime_ns, status.st_size
    return key
