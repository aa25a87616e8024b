"""Fluent's .msh files. Planar ones are parsed here: VTK fails on many, and omits their boundary zones."""

# F faces, each a row of two nodes and two cells, numbered from 1; the cell 0 is the outside

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnocli.meshes.cell_types import LINE, POLYGON, TRIANGLE
from gnocli.meshes.concatenation import compute_offsets, take_cells
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.io.truncation import read_head, require_ending
from gnocli.meshes.mesh import Cells, Mesh

_HEADER = re.compile(rb"\(([23]0|)(1[023])\s*\(([\da-fA-F\s]+)\)\s*(\(?)")
_ZONE_NAME = re.compile(rb"\((?:39|45)\s*\((\d+)\s+[\w-]+\s+([^\s)]+)")
_REFINEMENT_TREE = re.compile(rb"\((?:[23]0)?5[89]\s*\([\da-f]+ [\da-f]+ ")
_NODES = 10
_CELLS = 12
_FACES = 13
_INTERIOR = 2
_QUAD = 9


@dataclass(frozen=True)
class _Zone:
    section: int
    zone_id: int
    zone_type: int
    indices: range  # of its nodes, cells or faces
    values: np.ndarray  # a row for each node or face


def open_fluent_mesh(path: Path) -> OpenedFile:
    if re.search(rb"\(2\s+2\s*\)", read_head(path, 1 << 16)):
        require_ending(path, rb"\)")
        data = path.read_bytes()
        if not _REFINEMENT_TREE.search(data):
            blocks = _build_blocks(data)
            return OpenedFile([], lambda _: blocks)
    from gnocli.meshes.io.formats.fluent import open_fluent

    return open_fluent(path)


def _build_blocks(data: bytes) -> list[Block]:
    zones = list(_parse_zones(data))
    node_zones, cell_zones, face_zones = (
        sorted((zone for zone in zones if zone.section == section), key=lambda zone: zone.indices.start)
        for section in (_NODES, _CELLS, _FACES)
    )
    if not (node_zones and cell_zones and face_zones):
        raise ValueError("it lacks its nodes, cells or faces")
    coordinates = np.concatenate([zone.values for zone in node_zones], dtype=np.float64)
    if len(coordinates) != node_zones[-1].indices.stop:
        raise ValueError("it lacks some of its nodes")
    points = np.pad(coordinates, ((0, 0), (0, 3 - coordinates.shape[1])))
    cells = _build_polygons(np.concatenate([zone.values for zone in face_zones]), cell_zones[-1].indices.stop)
    names = {int(zone_id): name.decode(errors="replace") for zone_id, name in _ZONE_NAME.findall(data)}

    def build_block(zone: _Zone, zone_cells: Cells) -> Block:
        name = names.get(zone.zone_id, f"zone_{zone.zone_id}")
        return Block((name,), Mesh("", points, zone_cells), is_marker=zone.section == _FACES)

    blocks = [
        build_block(zone, take_cells(cells, np.arange(zone.indices.start, zone.indices.stop)))
        for zone in cell_zones
    ]
    boundaries = (zone for zone in face_zones if zone.zone_type != _INTERIOR)
    return blocks + [
        build_block(zone, build_uniform_cells(LINE, zone.values[:, :2] - 1)) for zone in boundaries
    ]


def _parse_zones(data: bytes) -> Iterator[_Zone]:
    position = 0
    while header := _HEADER.search(data, position):
        position = header.end()
        zone_id, first, last, zone_type, layout = ([int(word, 16) for word in header[3].split()] + [2, 2])[:5]
        section = int(header[2])
        row_count = last - first + 1
        if not zone_id or row_count < 1:  # the zone 0 declares a total
            continue
        values = np.zeros(0)
        if section != _CELLS:
            # A face of the layout 0 or 5 starts with its node count.
            width = layout if section == _NODES else 4 + (layout in (0, 5))
            if header[1]:
                dtype = "<i4" if section == _FACES else "<f8" if header[1] == b"30" else "<f4"
                values = np.frombuffer(data, dtype, row_count * width, position)
                position += values.nbytes
            else:
                words = np.array(data[position : (position := data.index(b")", position))].split(), bytes)
                values = words.astype(np.float64) if section == _NODES else _parse_hexadecimal(words)
            if len(values) != row_count * width:
                raise ValueError(f"zone {zone_id} does not have {row_count} rows of {width} numbers")
            values = values.reshape(row_count, width)[:, -4:]
        yield _Zone(section, zone_id, zone_type, range(first - 1, last), values)


def _parse_hexadecimal(words: np.ndarray) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(np.strings.rjust(words, 8, b"0").tobytes().decode()), ">i4")


def _build_polygons(faces: np.ndarray, cell_count: int) -> Cells:
    """Join `faces` [F, 4] into polygons. Each starts with its first face, as in VTK's .cas reader."""
    faces = faces.astype(np.int64) - 1
    sides = faces[:, [2, 0, 1, 3, 1, 0]].reshape(-1, 3)
    owners, starts, ends = sides[sides[:, 0] >= 0].T
    sizes = np.bincount(owners, minlength=cell_count)
    # A corner is a node of a cell. The sum of its two neighbours gives the next node from the previous one.
    stride = faces[:, :2].max() + 1
    keys, corners, counts = np.unique(
        np.tile(owners, 2) * stride + np.append(starts, ends), return_inverse=True, return_counts=True
    )
    if len(sizes) != cell_count or sizes.min() < 3 or (counts != 2).any():
        raise ValueError("the faces of a cell do not enclose it")
    neighbour_sums = np.bincount(corners, np.append(ends, starts)).astype(np.int64)
    offsets = compute_offsets(sizes)
    connectivity = np.empty(offsets[-1], np.int64)
    cells, first_sides = np.unique(owners, return_index=True)
    connectivity[offsets[:-1]] = starts[first_sides]
    connectivity[offsets[:-1] + 1] = ends[first_sides]
    for index in range(2, sizes.max()):
        cells = cells[sizes[cells] > index]
        positions = offsets[cells] + index
        sums = neighbour_sums[np.searchsorted(keys, cells * stride + connectivity[positions - 1])]
        connectivity[positions] = sums - connectivity[positions - 2]
    types = np.select([sizes == 3, sizes == 4], [TRIANGLE, _QUAD], POLYGON).astype(np.uint8)
    return Cells(types, offsets, connectivity)
