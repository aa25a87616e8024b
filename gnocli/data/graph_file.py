"""The graph file: a case and its graph, which train and predict read without any mesh library.

Every stored key is a string literal in this module. To change one, increment the version in FORMAT_VERSIONS
and add a function to `runtime.migrations`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gnocli.data.digests import list_cell_arrays
from gnocli.errors import InputError
from gnocli.meshes.mesh import Cells, Mesh, Patch, SolverStatus
from gnocli.meshes.validation import validate_mesh
from gnocli.runtime.storage import load_arrays, save_arrays
from gnocli.runtime.stored_object import StoredObject

_GRAPH_PREFIX = "graph/"


@dataclass(frozen=True, eq=False)
class StoredGraph:
    key: str  # the digest of the nodes and the scale that it was built from
    radius: float
    min_sender_weight: float | None
    arrays: dict[str, np.ndarray]  # validated, and rebuilt if invalid, by `load_or_build_stored_graph`


def save_graph_file(path: Path, steps: Sequence[Mesh], graph: StoredGraph) -> None:
    """Write the time steps of one case, which share a mesh, and its graph."""
    arrays = {f"{_GRAPH_PREFIX}{name}": array for name, array in graph.arrays.items()}
    description = {
        "key": graph.key,
        "radius": graph.radius,
        "grain": graph.min_sender_weight,
        "mesh": _serialize_mesh(steps[0], arrays),
        "steps": [_serialize_step(step, arrays) for step in steps],
    }
    save_arrays(path, "graph", arrays, description)


def load_graph_file(path: Path) -> tuple[list[Mesh], StoredGraph]:
    """Return the time steps and the graph of a file of any format version.

    Raises:
        InputError: if the file is damaged, has an unknown or a missing key, or is inconsistent.
    """
    arrays, description = load_arrays(path, "graph")
    graph_names = [name for name in arrays if name.startswith(_GRAPH_PREFIX)]
    graph_arrays = {name.removeprefix(_GRAPH_PREFIX): arrays.pop(name) for name in graph_names}
    try:
        with StoredObject(description) as stored, StoredObject(arrays) as stored_arrays:
            mesh = _deserialize_mesh(stored.read("mesh"), stored_arrays, str(path))
            steps = [_deserialize_step(step, stored_arrays, mesh) for step in stored.read("steps")]
            graph = StoredGraph(
                key=stored.read("key"),
                radius=float(stored.read("radius")),
                min_sender_weight=stored.read_optional("grain", float),
                arrays=graph_arrays,
            )
        _check_mesh_arrays(mesh)
        for step in steps:
            validate_mesh(step)
            _check_annotations(step)
        if not (steps and np.isfinite([step.time or 0 for step in steps]).all()):
            raise ValueError("its times are missing or not finite")
        if not all(0 < size < np.inf for size in (graph.radius, graph.min_sender_weight or 1)):
            raise ValueError("its radius or minimum sender weight is not a positive number")
        return steps, graph
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: not a valid graph file ({error}); run `gno build-graph` again") from None


def _serialize_mesh(mesh: Mesh, arrays: dict[str, np.ndarray]) -> dict[str, str | None]:
    """Add the arrays that all steps share to `arrays`, and return their names; None for an absent one."""
    mesh_arrays = {
        "points": mesh.points,
        "partitions": mesh.partitions,
        "volume_directions": mesh.volume_directions,
        "types": mesh.cells.types,
        "offsets": mesh.cells.offsets,
        "connectivity": mesh.cells.connectivity,
        "cell_face_offsets": mesh.cells.cell_face_offsets,
        "cell_faces": mesh.cells.cell_faces,
        "face_offsets": mesh.cells.face_offsets,
        "face_points": mesh.cells.face_points,
    }
    arrays.update({f"mesh/{key}": array for key, array in mesh_arrays.items() if array is not None})
    return {key: None if array is None else f"mesh/{key}" for key, array in mesh_arrays.items()}


def _deserialize_mesh(content: Any, arrays: StoredObject, source: str) -> Mesh:
    with StoredObject(content) as stored:
        cells = Cells(
            types=arrays.read(stored.read("types")),
            offsets=arrays.read(stored.read("offsets")),
            connectivity=arrays.read(stored.read("connectivity")),
            cell_face_offsets=stored.read_optional("cell_face_offsets", arrays.read),
            cell_faces=stored.read_optional("cell_faces", arrays.read),
            face_offsets=stored.read_optional("face_offsets", arrays.read),
            face_points=stored.read_optional("face_points", arrays.read),
        )
        return Mesh(
            source=source,
            points=arrays.read(stored.read("points")),
            cells=cells,
            partitions=stored.read_optional("partitions", arrays.read),
            volume_directions=stored.read_optional("volume_directions", arrays.read),
        )


def _serialize_step(step: Mesh, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        "time": step.time,
        "point_fields": _serialize_table(step.point_fields, arrays),
        "cell_fields": _serialize_table(step.cell_fields, arrays),
        "field_data": _serialize_table(step.field_data, arrays),
        "groups": _serialize_table(step.groups, arrays),
        "component_names": step.component_names,
        "solver_status": step.solver_status,
        "patches": {name: _serialize_patch(patch, arrays) for name, patch in step.patches.items()},
    }


def _deserialize_step(content: Any, arrays: StoredObject, mesh: Mesh) -> Mesh:
    with StoredObject(content) as stored:
        return replace(
            mesh,
            time=stored.read_optional("time", float),
            point_fields=_deserialize_table(stored.read("point_fields"), arrays),
            cell_fields=_deserialize_table(stored.read("cell_fields"), arrays),
            field_data=_deserialize_table(stored.read("field_data"), arrays),
            groups=_deserialize_table(stored.read("groups"), arrays),
            component_names={
                name: tuple(map(str, names)) for name, names in stored.read("component_names").items()
            },
            solver_status=stored.read("solver_status"),
            patches={
                name: _deserialize_patch(patch, arrays) for name, patch in stored.read("patches").items()
            },
        )


def _serialize_patch(patch: Patch, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        "centres": _serialize_field(patch.centres, arrays),
        "fields": _serialize_table(patch.fields, arrays),
    }


def _deserialize_patch(content: Any, arrays: StoredObject) -> Patch:
    with StoredObject(content) as stored:
        return Patch(
            centres=arrays.read(stored.read("centres")),
            fields=_deserialize_table(stored.read("fields"), arrays),
        )


def _serialize_field(values: np.ndarray, arrays: dict[str, np.ndarray]) -> Any:
    """Add numeric `values` to `arrays` and return their name there. Return text as a list."""
    if values.dtype.kind not in "biuf":
        return values.astype(str).tolist()
    name = f"field/{len(arrays)}"
    arrays[name] = values
    return name


def _serialize_table(table: dict[str, np.ndarray], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: _serialize_field(values, arrays) for name, values in table.items()}


def _deserialize_table(content: Any, arrays: StoredObject) -> dict[str, np.ndarray]:
    return {
        name: arrays.read(field) if isinstance(field, str) else np.array(field, str)
        for name, field in content.items()
    }


def _check_mesh_arrays(mesh: Mesh) -> None:
    for array in list_cell_arrays(mesh.cells):
        expected_dtype = np.uint8 if array is mesh.cells.types else np.int64
        if array is not None and (array.dtype, array.ndim) != (expected_dtype, 1):
            raise ValueError("a cell array has the wrong dtype or shape")
    partitions = mesh.partitions
    if partitions is not None and (
        partitions.shape != (len(mesh.points),) or partitions.dtype.kind not in "iu"
    ):
        raise ValueError("its partitions do not fit its points")


def _check_annotations(mesh: Mesh) -> None:
    if mesh.solver_status not in get_args(SolverStatus):
        raise ValueError("its solver status is unknown")
    if mesh.volume_directions is not None and mesh.volume_directions.shape != (len(mesh.cells), 3):
        raise ValueError("its orientation does not fit its cells")
    for name, patch in mesh.patches.items():
        row_counts = {len(values) for values in (patch.centres, *patch.fields.values())}
        if patch.centres.shape[1:] != (3,) or not np.isfinite(patch.centres).all() or len(row_counts) > 1:
            raise ValueError(f'the arrays of its patch "{name}" do not fit each other')
