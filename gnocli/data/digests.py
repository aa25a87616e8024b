"""The digests that model, graph and checkpoint files store. Worker processes import this: no torch.

The hashed text and the order of the hashed arrays are part of those formats. They are spelled out here, as
format 1 wrote them, and follow no name in the code. Changing a literal invalidates users' files.
"""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from gnocli.meshes.mesh import Cells

if TYPE_CHECKING:
    from gnocli.data.coordinates import CoordinateFrame
    from gnocli.data.encoding import Encoding
    from gnocli.data.loading import ReadOptions
    from gnocli.data.scaling import InputScaling, StandardScaler
    from gnocli.data.variables import Variable
    from gnocli.graphs.node_set import NodeSet
    from gnocli.graphs.scale import GraphScale

_GRAPH_ALGORITHM_VERSION = 1  # increment it when build_graph's result changes, to invalidate stored graphs


class _Verbatim(str):
    """Text that is hashed without quotation marks, inside a tuple too."""

    def __repr__(self) -> str:
        return str(self)


def compute_digest(*parts: object) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of arrays, scalars, and tuples and dicts of scalars.

    Raises:
        TypeError: for any other object, whose repr would contain names from the code.
    """
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            _check_builtin_type(part)
            state.update(repr(part).encode())
    return state.hexdigest()[:32]


def compute_dataset_digest(read_options: "ReadOptions", case_digests: Iterable[str]) -> str:
    return compute_digest(_format_read_options(read_options), *case_digests)


def compute_fine_tuning_digest(dataset_digest: str, encoding: "Encoding") -> str:
    return compute_digest(dataset_digest, _format_encoding(encoding))


def compute_graph_digest(scale: "GraphScale", nodes: "NodeSet") -> str:
    arrays = nodes.positions, nodes.weights, nodes.adjacency_offsets, nodes.adjacency
    return compute_digest(_GRAPH_ALGORITHM_VERSION, _format_scale(scale), *arrays, nodes.dim, nodes.periods)


def list_cell_arrays(cells: Cells) -> tuple[np.ndarray | None, ...]:
    """Return the arrays of `cells` in the order in which they are hashed."""
    polyhedra = cells.cell_face_offsets, cells.cell_faces, cells.face_offsets, cells.face_points
    return cells.types, cells.offsets, cells.connectivity, *polyhedra


def _check_builtin_type(value: object) -> None:
    if type(value) is dict:
        _check_builtin_type(tuple(value.items()))
    elif type(value) is tuple:
        for item in value:
            _check_builtin_type(item)
    elif not (value is None or isinstance(value, str | int | float | np.generic)):
        raise TypeError(f"cannot hash a {type(value).__name__}; define its hashed text in {__name__}")


def _format_read_options(options: "ReadOptions") -> _Verbatim:
    """`mode`, `initial_fields`, `files` and `layout` select values, which the cases' digests cover."""
    parts = f", parts={options.parts!r}" if options.parts else ""
    return _Verbatim(
        f"Reading(time={options.time!r}, block={options.block!r}, on={options.node_location!r}, "
        f"periods={options.periods!r}, axis={options.axis!r}, groups={options.groups!r}, "
        f"flatten={options.flatten!r}{parts})"
    )


def _format_scale(scale: "GraphScale") -> _Verbatim:
    return _Verbatim(f"Scale(radius={scale.radius!r}, grain={scale.min_sender_weight!r})")


def _format_frame(frame: "CoordinateFrame") -> _Verbatim:
    return _Verbatim(
        f"Frame(dim={frame.dim!r}, axes={frame.axes!r}, centre={frame.centre!r}, "
        f"half_size={frame.half_size!r}, measure={frame.measure!r}, lattice={frame.lattice!r}, "
        f"stencils={frame.has_stencil_features!r})"
    )


def _format_variable(variable: "Variable") -> _Verbatim:
    return _Verbatim(
        f"Variable(name={variable.name!r}, source={variable.source!r}, "
        f"components={variable.component_count!r})"
    )


def _format_scaler(scaler: "StandardScaler") -> _Verbatim:
    return _Verbatim(f"Standard(mean={scaler.mean!r}, spread={scaler.std!r})")


def _format_input_scaling(scaling: "InputScaling") -> _Verbatim:
    return _Verbatim(
        f"InputScaling(categories={scaling.categories!r}, log_floor={scaling.log_floor!r}, "
        f"standard={_format_scaler(scaling.scaler)})"
    )


def _format_encoding(encoding: "Encoding") -> _Verbatim:
    inputs = tuple(
        (_format_variable(variable), _format_input_scaling(scaling)) for variable, scaling in encoding.inputs
    )
    outputs = tuple(
        (_format_variable(variable), _format_scaler(scaler)) for variable, scaler in encoding.outputs
    )
    return _Verbatim(
        f"Encoding(reading={_format_read_options(encoding.read_options)}, "
        f"frame={_format_frame(encoding.frame)}, scale={_format_scale(encoding.graph_scale)}, "
        f"times={encoding.times!r}, shape={_format_scaler(encoding.geometry_scaler)}, inputs={inputs!r}, "
        f"outputs={outputs!r}, stretches={encoding.sinh_transforms!r})"
    )
