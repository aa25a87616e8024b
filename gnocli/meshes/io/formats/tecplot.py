"""Tecplot, ASCII and binary: zones are blocks, and their solution times are steps."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.cell_types import DIMENSIONS
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.tecplot_ascii import parse_zones
from gnocli.meshes.io.formats.tecplot_zones import Zone
from gnocli.meshes.io.registry import ADVICE
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.io.units import get_length_units
from gnocli.meshes.mesh import Mesh

_UNIT = r"\s*(?:[\[(].*[\])])?"
_COORDINATE = re.compile(rf"(?:coordinate[ _]?)?([xyz])(?:[-_ ]?coord(?:inate)?)?{_UNIT}", re.I)
# Where those are too few: x/c, x_mm, and the radius of an axisymmetric model
_OTHER_COORDINATE = re.compile(rf"(?:coordinate[ _]?)?([xyzr])(?:/\w+|_(?:[mc]?m|in|ft))?{_UNIT}", re.I)
_ANGLE = re.compile(rf"(?:coordinate[ _]?)?(?:theta|phi){_UNIT}", re.I)


def may_be_tecplot(path: Path) -> bool:
    head = read_head(path)
    return (
        head.startswith((b"#!TDV", b"#!SZPLT"))
        or re.search(rb"(?i)\bvariables\s*=|\bzone\b.*=", head) is not None
    )


def open_tecplot(path: Path) -> OpenedFile:
    with prefix_errors(path):
        zones = _read_zones(path)
        point_arrays: dict[tuple[int, ...], np.ndarray] = {}
        blocks = [_build_block(zone, point_arrays) for zone in zones]
        zone_times = _get_zone_times(zones)
        times = sorted({time for time in zone_times if time is not None})
        if not times and len(blocks) > 1 and len(set(map(_hash_mesh, blocks))) == 1:
            # Solutions on one mesh without times are alternatives, such as modes or load cases.
            return OpenedFile(
                [], lambda index: [_copy_fields(blocks[index])], modes=range(1, len(blocks) + 1)
            )
        blocks_by_time: dict[float | None, list[Block]] = {}
        for block, time in zip(blocks, zone_times, strict=True):
            blocks_by_time.setdefault(time, []).append(block)
        static_blocks = blocks_by_time.get(None, [])
        steps = [blocks_by_time[time] + static_blocks for time in times] or [static_blocks]
        for step_blocks in steps:
            _check_distinct_meshes(step_blocks)
    return OpenedFile(times, lambda index: list(map(_copy_fields, steps[index])))


def _read_zones(path: Path) -> list[Zone]:
    """Any suffix is in use for either encoding."""
    if (head := read_head(path)).startswith(b"#!SZPLT"):
        raise InputError(f"gno has no reader for Tecplot's subzone format; {ADVICE['.szplt']}")
    if head.startswith(b"#!TDV"):
        from gnocli.meshes.io.formats.tecplot_binary import read_zones

        return read_zones(path)
    return parse_zones(path.read_text(encoding="utf-8-sig", errors="replace"))


def _get_zone_times(zones: list[Zone]) -> list[float | None]:
    """Return None for a static zone. Tecplot writes STRANDID=0 and SOLUTIONTIME=0 for one."""
    if any(zone.strand for zone in zones):
        return [None if zone.strand == 0 else zone.time for zone in zones]
    is_transient = any(zone.time for zone in zones)
    return [zone.time if is_transient else None for zone in zones]


def _build_block(zone: Zone, point_arrays: dict[tuple[int, ...], np.ndarray]) -> Block:
    """Zones that share all their nodal variables get the same array of points from `point_arrays`."""
    dimension = DIMENSIONS[zone.cells.types[:1]].max(initial=1)
    coordinates = _find_coordinates(zone, _COORDINATE)
    if len(coordinates) < dimension:
        coordinates = _find_coordinates(zone, _OTHER_COORDINATE) | coordinates
    if (radius := coordinates.pop("r", None)) and not any(map(_ANGLE.fullmatch, zone.point_values)):
        if coordinates.keys() == {"x"}:
            coordinates["y"] = radius
        elif coordinates.keys() == {"z"}:
            coordinates = {"x": radius, "y": coordinates["z"]}
    if len(coordinates) < dimension:
        raise InputError(
            f'the zone "{zone.title}" has too few coordinates among its nodal variables '
            f"({', '.join(zone.point_values)}); name them X, Y and Z"
        )
    point_fields = dict(zone.point_values)
    columns = {axis: point_fields.pop(name) for axis, name in coordinates.items()}
    key = tuple(map(id, zone.point_values.values()))
    if key not in point_arrays:
        dtype = np.result_type(np.float32, *columns.values())
        zeros = np.zeros(max(map(len, columns.values())), dtype)
        point_arrays[key] = np.stack([columns.get(axis, zeros) for axis in "xyz"], axis=1, dtype=dtype)
    units = get_length_units(list(coordinates.values()))
    mesh = Mesh("", point_arrays[key], zone.cells, point_fields, zone.cell_values, units=units)
    return Block((zone.title,), mesh)


def _copy_fields(block: Block) -> Block:
    """The fields of a binary file stay on disk until their step is loaded."""
    point_fields, cell_fields = (
        {name: values.astype(values.dtype.newbyteorder("=")) for name, values in fields.items()}
        for fields in (block.mesh.point_fields, block.mesh.cell_fields)
    )
    return replace(block, mesh=replace(block.mesh, point_fields=point_fields, cell_fields=cell_fields))


def _find_coordinates(zone: Zone, pattern: re.Pattern[str]) -> dict[str, str]:
    """Return the variable of each axis. The shortest name is preferred: "X" to "X (mole fraction)"."""
    names = sorted(zone.point_values, key=len)[::-1]
    return {match[1].lower(): name for name in names if (match := pattern.fullmatch(name))}


def _hash_mesh(block: Block) -> int:
    return hash((block.mesh.points.tobytes(), block.mesh.cells.connectivity.tobytes()))


def _check_distinct_meshes(blocks: list[Block]) -> None:
    """Two volume zones on one mesh are two solutions. Boundary zones may coincide, as at an interface."""
    dimension = max(block.dimension for block in blocks)
    volume_blocks = [block for block in blocks if block.dimension == dimension]
    first_blocks: dict[int, Block] = {}
    for block in volume_blocks if len(volume_blocks) > 1 else ():
        if (first := first_blocks.setdefault(_hash_mesh(block), block)) is not block:
            raise InputError(
                f'the zones "{first.label}" and "{block.label}" have the same mesh and time; give each '
                "solution its own SOLUTIONTIME or file"
            )
