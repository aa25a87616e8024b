"""The units that text headers state. They are never converted, so all cases must state the same."""

import re
from collections.abc import Collection, Sequence

from gnocli.errors import InputError
from gnocli.meshes.mesh import Mesh

# The keys of `Mesh.units` that are not variables
COORDINATES = "the coordinates"
TIMES = "the times"
# T (K), T [ K ] and X(M), but not the component in Position[X]
_NAME_AND_UNIT = re.compile(r"(.+?)(?: ?\((.+)\)| ?\[(?![xyzijkXYZ\d]\])([^\[\]]+)\])")


def split_unit(name: str) -> tuple[str, str]:
    """Return `name` without the unit in its trailing brackets, and that unit or ""."""
    match = _NAME_AND_UNIT.fullmatch(name)
    return (match[1], (match[2] or match[3]).strip()) if match else (name, "")


def get_length_units(coordinate_names: Sequence[str]) -> dict[str, str]:
    """Return the entry of `Mesh.units` for the coordinates, if `coordinate_names` state their unit."""
    units = sorted({split_unit(name)[1].lower() for name in coordinate_names} - {""})
    if len(units) > 1:
        raise InputError(f"its coordinates are in {units[0]} and in {units[1]}; export them in one unit")
    return dict.fromkeys([COORDINATES] * len(units), "".join(units))


class UnitCheck:
    """Refuses a case that states another unit than an earlier case, for its coordinates or a variable."""

    def __init__(self, variable_names: Collection[str]) -> None:
        self._variable_names = variable_names
        self._first_statements: dict[str, tuple[str, str]] = {}  # the unit and the file, by name

    def check_mesh(self, mesh: Mesh) -> None:
        units = {
            name: unit
            for name, unit in mesh.units.items()
            if name in (COORDINATES, TIMES, *self._variable_names)
        }
        field_names = [*mesh.point_fields, *mesh.cell_fields]
        for name in self._variable_names:
            stem, unit = split_unit(name)
            stated_units = [each[1] for each in map(split_unit, field_names) if each[0] == stem and each[1]]
            if unit and stated_units:
                units[name] = unit if unit in stated_units else stated_units[0]
        for name, unit in units.items():
            first_unit, first_source = self._first_statements.setdefault(name, (unit, mesh.source))
            if unit != first_unit:
                label = name if name in (COORDINATES, TIMES) else f'"{split_unit(name)[0]}"'
                raise InputError(
                    f"{mesh.source}: has {label} in {unit}, and {first_source} in {first_unit}; "
                    "export all cases in the same units"
                )
