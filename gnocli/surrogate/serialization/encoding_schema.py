"""The stored form of an `Encoding`."""

from typing import Any, Literal

from gnocli.data.coordinates import CoordinateFrame
from gnocli.data.encoding import Encoding
from gnocli.data.loading import ReadOptions
from gnocli.data.scaling import InputScaling
from gnocli.data.variables import Variable
from gnocli.graphs.scale import GraphScale
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.runtime.stored_object import StoredObject
from gnocli.surrogate.serialization.constraints_schema import deserialize_constraints, serialize_constraints
from gnocli.surrogate.serialization.scaler_schema import deserialize_scaler, serialize_scaler
from gnocli.surrogate.serialization.shape_schema import deserialize_shape_encoding, serialize_shape_encoding


def serialize_encoding(encoding: Encoding) -> dict[str, Any]:
    return {
        "reading": _serialize_read_options(encoding.read_options),
        "frame": _serialize_frame(encoding.frame),
        "scale": _serialize_graph_scale(encoding.graph_scale),
        "times": encoding.times,
        "shape": serialize_scaler(encoding.geometry_scaler),
        "inputs": [
            (_serialize_variable(variable), _serialize_input_scaling(scaling))
            for variable, scaling in encoding.inputs
        ],
        "outputs": [
            (_serialize_variable(variable), serialize_scaler(scaler)) for variable, scaler in encoding.outputs
        ],
        "stretches": encoding.sinh_transforms,
        "surface": encoding.shape and serialize_shape_encoding(encoding.shape),
        "constraints": serialize_constraints(encoding.constraints),
    }


def deserialize_encoding(content: Any) -> Encoding:
    with StoredObject(content) as stored:
        return Encoding(
            read_options=_deserialize_read_options(stored.read("reading")),
            frame=_deserialize_frame(stored.read("frame")),
            graph_scale=_deserialize_graph_scale(stored.read("scale")),
            times=stored.read("times", tuple[float, ...]),
            geometry_scaler=deserialize_scaler(stored.read("shape")),
            inputs=tuple(
                (_deserialize_variable(variable), _deserialize_input_scaling(scaling))
                for variable, scaling in stored.read("inputs", list[tuple[Any, Any]])
            ),
            outputs=tuple(
                (_deserialize_variable(variable), deserialize_scaler(scaler))
                for variable, scaler in stored.read("outputs", list[tuple[Any, Any]])
            ),
            sinh_transforms=stored.read("stretches", tuple[tuple[int, float, float, float], ...]),
            shape=stored.read_optional("surface", deserialize_shape_encoding),
            constraints=deserialize_constraints(stored.read("constraints")),
        )


def _serialize_read_options(options: ReadOptions) -> dict[str, Any]:
    return {
        "time": options.time,
        "block": options.block,
        "on": options.node_location,
        "periods": options.periods,
        "axis": options.axis,
        "groups": options.groups,
        "flatten": options.flatten,
        "mode": options.mode,
        "initial_fields": options.initial_fields,
        "parts": options.parts,
        "files": options.files,
        "arrays": {
            "points": options.layout.points,
            "cells": options.layout.cells,
            "cell_type": options.layout.cell_type,
            "times": options.layout.times,
            "first_axis": options.layout.first_axis,
        },
    }


def _deserialize_read_options(content: Any) -> ReadOptions:
    with StoredObject(content) as stored:
        return ReadOptions(
            time=stored.read("time", Literal["last", "all"] | float),
            block=stored.read("block", str | None),
            node_location=stored.read("on", Literal["points", "cells", "both"]),
            periods=stored.read("periods", tuple[tuple[float, float, float], ...]),
            axis=stored.read("axis", Literal["x", "y", "z"] | None),
            groups=stored.read("groups", tuple[str, ...]),
            flatten=stored.read("flatten", bool),
            mode=stored.read("mode", int | None),
            initial_fields=stored.read("initial_fields", tuple[str, ...]),
            parts=stored.read("parts", tuple[tuple[str, Literal["points", "cells", "both"]], ...]),
            files=stored.read("files", tuple[tuple[str, str], ...]),
            layout=_deserialize_layout(stored.read("arrays")),
        )


def _deserialize_layout(content: Any) -> ArrayLayout:
    with StoredObject(content) as stored:
        return ArrayLayout(
            points=stored.read("points", str | None),
            cells=stored.read("cells", str | None),
            cell_type=stored.read("cell_type", str | None),
            times=stored.read("times", str | None),
            first_axis=stored.read("first_axis", Literal["cases", "times", "components"] | None),
        )


def _serialize_frame(frame: CoordinateFrame) -> dict[str, Any]:
    return {
        "dim": frame.dim,
        "axes": frame.axes,
        "centre": frame.centre,
        "half_size": frame.half_size,
        "measure": frame.measure,
        "lattice": frame.lattice,
        "stencils": frame.has_stencil_features,
    }


def _deserialize_frame(content: Any) -> CoordinateFrame:
    with StoredObject(content) as stored:
        return CoordinateFrame(
            dim=stored.read("dim", int),
            axes=stored.read("axes", tuple[int, ...]),
            centre=stored.read("centre", tuple[float, ...]),
            half_size=stored.read("half_size", float),
            measure=stored.read("measure", float),
            lattice=stored.read("lattice", tuple[tuple[float, ...], ...]),
            has_stencil_features=stored.read("stencils", bool),
        )


def _serialize_graph_scale(scale: GraphScale) -> dict[str, Any]:
    return {"radius": scale.radius, "grain": scale.min_sender_weight}


def _deserialize_graph_scale(content: Any) -> GraphScale:
    with StoredObject(content) as stored:
        return GraphScale(
            radius=stored.read("radius", float), min_sender_weight=stored.read("grain", float | None)
        )


def _serialize_variable(variable: Variable) -> dict[str, Any]:
    return {
        "name": variable.name,
        "source": variable.source,
        "components": variable.component_count,
        "component_names": variable.component_names,
        "part": variable.part,
    }


def _deserialize_variable(content: Any) -> Variable:
    with StoredObject(content) as stored:
        return Variable(
            name=stored.read("name", str),
            source=stored.read("source", Literal["points", "cells", "table"]),
            component_count=stored.read("components", int),
            component_names=stored.read("component_names", tuple[str, ...]),
            part=stored.read("part", str),
        )


def _serialize_input_scaling(scaling: InputScaling) -> dict[str, Any]:
    return {
        "categories": scaling.categories,
        "log_floor": scaling.log_floor,
        "standard": serialize_scaler(scaling.scaler),
    }


def _deserialize_input_scaling(content: Any) -> InputScaling:
    with StoredObject(content) as stored:
        return InputScaling(
            categories=stored.read("categories", tuple[str, ...]),
            log_floor=stored.read("log_floor", float | None),
            scaler=deserialize_scaler(stored.read("standard")),
        )
