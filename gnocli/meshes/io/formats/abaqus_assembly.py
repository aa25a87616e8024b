"""The instances of an Abaqus deck's parts, and the transformations of node coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.formats.abaqus_sections import Section

_ID_STRIDE = 1 << 32


@dataclass(frozen=True)
class Scope:
    """An instance, or the sections outside all parts and instances. Each has its own ids and set names."""

    name: str
    id_offset: int  # makes its node and element ids unique in the deck
    sections: list[Section] = field(default_factory=list)
    instance: Section | None = None

    def qualify_name(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name


def split_scopes(sections: list[Section]) -> list[Scope]:
    """Return the instances, and last the scope of the remaining sections."""
    parts: dict[str, Scope] = {}
    instances: list[Scope] = []
    root = Scope("", 0)
    scope = root
    for section in sections:
        if section.keyword == "PART":
            scope = Scope(section.options.get("NAME", ""), (len(parts) + 1) * _ID_STRIDE)
            parts[scope.name.upper()] = scope
        elif section.keyword == "INSTANCE":
            if (part := parts.get(section.get_option("PART"))) is None:
                raise InputError(
                    f"the part of the instance {section.options.get('NAME')} is undefined; add its *PART"
                )
            scope = Scope(
                section.options["NAME"], (len(instances) + 1) * _ID_STRIDE, [*part.sections], section
            )
            instances.append(scope)
        elif section.keyword in ("ENDPART", "ENDINSTANCE"):
            scope = root
        else:
            scope.sections.append(section)
    if scope is not root:
        raise ValueError(f"it ends inside the part or instance {scope.name}")
    return [*(instances or parts.values()), root]


def parse_nodes(scope: Scope) -> Iterator[tuple[Section, np.ndarray, np.ndarray]]:
    """Yield each *NODE section, with its unique ids and global positions."""
    system = None
    for section in scope.sections:
        if section.keyword == "SYSTEM":
            system = section
        elif section.keyword == "NODE":
            table = section.parse_table(4)[0]  # the direction cosines of a normal may follow
            points = table[:, 1:]
            if (system_type := section.get_option("SYSTEM", "R")) == "C":
                angles = np.radians(points[:, 1])
                points[:, :2] = points[:, :1] * np.column_stack([np.cos(angles), np.sin(angles)])
            elif system_type != "R":
                raise InputError(f"gno has no reader for *NODE, SYSTEM={system_type}; write x, y and z")
            if system:
                points = _apply_system(points, system)
            if scope.instance:
                points = _apply_placement(points, scope.instance)
            yield section, table[:, 0].astype(np.int64) + scope.id_offset, points


def _apply_system(points: np.ndarray, system: Section) -> np.ndarray:
    """*SYSTEM gives the origin, then optionally a point on the x axis, and one in the xy plane."""
    table, counts = system.parse_table(6)
    if not table.any():
        return points
    origin = table[0, :3]
    if counts[0] <= 3:
        return points + origin
    x_axis = table[0, 3:] - origin
    z_axis = np.cross(x_axis, table[1, :3] - origin) if len(table) > 1 else np.array([0.0, 0.0, 1.0])
    y_axis = np.cross(z_axis, x_axis)
    if not y_axis.any():
        raise InputError("the points of a *SYSTEM are collinear; correct its data lines")
    axes = np.array([np.cross(y_axis, z_axis), y_axis, z_axis])
    return origin + points @ (axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _apply_placement(points: np.ndarray, instance: Section) -> np.ndarray:
    """*INSTANCE gives a translation, then two points on an axis and the angle of a subsequent rotation."""
    for row, count in zip(*instance.parse_table(7), strict=True):
        if count <= 3:
            points = points + row[:3]
        elif angle := np.radians(row[6]):
            if not (axis := row[3:6] - row[:3]).any():
                raise InputError(f"the rotation axis of {instance.options['NAME']} has no length; correct it")
            cross_matrix = np.cross(axis / np.linalg.norm(axis), np.eye(3))
            offsets = (points - row[:3]) @ cross_matrix
            points = points + np.sin(angle) * offsets + (1 - np.cos(angle)) * offsets @ cross_matrix
    return points
