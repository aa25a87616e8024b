"""Selection of the fields to predict, and of the forces that follow from those on a body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnocli.errors import InputError
from gnocli.scaffold.column_names import is_flow, is_pressure, is_velocity, is_wall_shear, split_words
from gnocli.scaffold.input_selection import MAX_GROUPS, parse_names
from gnocli.scaffold.scan import DirectoryScan

_MIN_SHEAR_COSINE = 0.5  # between the mean shear and the mean velocity, to infer the shear's sign


@dataclass(frozen=True)
class WallLoad:
    """The outputs whose integral over one group is the force on it."""

    group: str
    pressure: str
    shear: str | None
    shear_sign: int | None


def list_walls(scan: DirectoryScan, body_groups: Sequence[str]) -> list[str]:
    """Return the patches with fields of their own that are a body's or have a wall shear stress."""
    patches = [
        patch
        for patch, names in _group_by_patch(scan, list(scan.patch_fields)).items()
        if patch in body_groups or patch in dict(scan.files) or any(map(is_wall_shear, names.values()))
    ]
    return patches if len(patches) <= MAX_GROUPS else []


def list_output_choices(scan: DirectoryScan, walls: Sequence[str]) -> list[str]:
    """Return the fields to list by number. The fields of other patches can be chosen by name."""
    return [*scan.fields, *(name for name, field in scan.patch_fields.items() if field.patch in walls)]


def propose_outputs(scan: DirectoryScan, walls: Sequence[str]) -> list[str]:
    """Return a flow's velocity and pressure, and the pressure and shear on `walls`; nothing without those."""
    wall_outputs = propose_wall_outputs(scan, walls)
    if not wall_outputs:
        return []
    pressure = min(filter(is_pressure, scan.fields), key=len)
    velocities = list(filter(is_velocity, scan.fields))
    stem = split_words(min(velocities, key=len)) - set("xyz")
    return [*(name for name in velocities if split_words(name) - set("xyz") == stem), pressure, *wall_outputs]


def propose_wall_outputs(scan: DirectoryScan, walls: Sequence[str]) -> list[str]:
    fields_by_patch = _group_by_patch(scan, list(scan.patch_fields))
    return [
        name
        for wall in (walls if is_flow(scan.fields) else ())
        for name in _select_load_fields(scan, fields_by_patch[wall])
        if name
    ]


def choose_outputs(scan: DirectoryScan, walls: Sequence[str], answer: str) -> list[str]:
    """Resolve the names or numbers in `answer`, or return the proposal if it has none."""
    choices = list_output_choices(scan, walls)
    outputs = parse_names(
        answer,
        list(dict.fromkeys([*choices, *scan.patch_fields])),
        f'{scan.train_directory}: no field "{{}}" is in all its cases',
    ) or propose_outputs(scan, walls)
    if not outputs:
        raise InputError(f"name the fields to predict with --outputs; the choices are: {', '.join(choices)}")
    return outputs


def propose_loads(scan: DirectoryScan, body_groups: Sequence[str], outputs: Sequence[str]) -> list[WallLoad]:
    """Return a load for each of `body_groups`, or none unless `outputs` have the pressure on them all."""
    fields_by_patch = _group_by_patch(scan, outputs)
    loads = []
    for group in body_groups:
        pressure, shear = _select_load_fields(scan, fields_by_patch.get(group, {}))
        shear_sign = _infer_shear_sign(scan, shear) if shear else None
        if not pressure or (shear and not shear_sign):
            return []
        loads.append(WallLoad(group, pressure, shear, shear_sign))
    return loads


def _group_by_patch(scan: DirectoryScan, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, by patch, the FIELD of each PATCH/FIELD among `names`."""
    fields_by_patch: dict[str, dict[str, str]] = {}
    for name in names:
        if field := scan.patch_fields.get(name):
            fields_by_patch.setdefault(field.patch, {})[name] = name.removeprefix(f"{field.patch}/")
    return fields_by_patch


def _select_load_fields(scan: DirectoryScan, names: dict[str, str]) -> tuple[str | None, str | None]:
    """Return the scalar pressure and the vector shear among one patch's fields."""
    widths = {name: len(scan.patch_fields[name].mean) for name in names}
    pressures = [name for name in names if is_pressure(names[name]) and widths[name] == 1]
    shears = [name for name in names if is_wall_shear(names[name]) and widths[name] in (2, 3)]
    return min(pressures, key=len, default=None), min(shears, key=len, default=None)


def _infer_shear_sign(scan: DirectoryScan, shear: str) -> int | None:
    """The stress on a body's wall points downstream on average. OpenFOAM writes the stress on the fluid."""
    velocity = next(
        (name for name, field in scan.fields.items() if is_velocity(name) and len(field.mean) > 1), None
    )
    signs = set()
    for sample in scan.samples if velocity else ():
        stress = np.array((*sample.patch_fields[shear].mean, 0)[:3])
        flow = np.array((*sample.fields[str(velocity)].mean, 0)[:3])
        threshold = _MIN_SHEAR_COSINE * np.linalg.norm(stress) * np.linalg.norm(flow)
        if abs(stress @ flow) > threshold:
            signs.add(1 if stress @ flow > 0 else -1)
    if len(signs) == 1:
        return signs.pop()
    return -1 if shear.rpartition("/")[2].startswith("wallShearStress") else None
