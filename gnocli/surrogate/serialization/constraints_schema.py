"""The stored form of `Constraints`."""

from typing import Any

from gnocli.data.constraints import Constraints, FixedValue, NonNegative
from gnocli.runtime.stored_object import StoredObject


def serialize_constraints(constraints: Constraints) -> dict[str, Any]:
    return {
        "non_negative": [
            {"output": each.output, "components": each.components, "is_unconditional": each.is_unconditional}
            for each in constraints.non_negative
        ],
        "fixed_values": list(map(_serialize_fixed_value, constraints.fixed_values)),
        "input_ranges": constraints.input_ranges,
    }


def deserialize_constraints(content: Any) -> Constraints:
    with StoredObject(content) as stored:
        return Constraints(
            non_negative=tuple(map(_deserialize_non_negative, stored.read("non_negative", list))),
            fixed_values=tuple(map(_deserialize_fixed_value, stored.read("fixed_values", list))),
            input_ranges=stored.read("input_ranges", tuple[tuple[str, int, float, float], ...]),
        )


def _deserialize_non_negative(content: Any) -> NonNegative:
    with StoredObject(content) as stored:
        return NonNegative(
            output=stored.read("output", str),
            components=stored.read("components", tuple[int, ...]),
            is_unconditional=stored.read("is_unconditional", bool),
        )


def _serialize_fixed_value(constraint: FixedValue) -> dict[str, Any]:
    return {
        "output": constraint.output,
        "group": constraint.group,
        "face": constraint.face,
        "components": constraint.components,
        "values": constraint.values,
        "blend_distance": constraint.blend_distance,
        "limits": constraint.limits,
    }


def _deserialize_fixed_value(content: Any) -> FixedValue:
    with StoredObject(content) as stored:
        return FixedValue(
            output=stored.read("output", str),
            group=stored.read("group", str),
            face=stored.read("face", str),
            components=stored.read("components", tuple[int, ...]),
            values=stored.read("values", tuple[tuple[float, ...], ...]),
            blend_distance=stored.read("blend_distance", float),
            limits=stored.read("limits", tuple[tuple[int, int, float, float], ...]),
        )
