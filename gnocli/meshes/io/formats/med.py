"""MED, the HDF5 format of Salome and code_aster.

meshio rounds its times, reads one profile of a field and discards the names of components.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gnocli.errors import InputError, prefix_errors
from gnocli.meshes.concatenation import compute_offsets, concatenate_cells
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.field_histories import FieldHistory, build_opened_file, scatter_rows
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.mesh import Cells, Location, Mesh, create_empty_cells

# MED's solids are mirror images of VTK's, with their midside nodes in the same order.
_CELL_TYPES = {"PO1": 1, "SE2": 3, "SE3": 21, "SE4": 35, "TR3": 5, "TR6": 22, "TR7": 34}
_CELL_TYPES |= {"QU4": 9, "QU8": 23, "QU9": 28, "TE4": 10, "T10": 24, "PY5": 14, "P13": 27}
_CELL_TYPES |= {"PE6": 13, "P15": 26, "P18": 32, "HE8": 12, "H20": 25, "H27": 29}
_H27_VTK_ORDER = [*range(20), 24, 22, 21, 23, 20, 25, 26]
_NO_PROFILE = "MED_NO_PROFILE_INTERNAL"
_COMPONENT_NAME_LENGTH = 16
_EXPORT_ADVICE = "save it as .vtu from Salome's ParaVis"
type _Selection = tuple[str, int, int]  # HDF5 group name, sub-point index, sub-point count


def open_med(path: Path) -> OpenedFile:
    with prefix_errors(path), h5py.File(path) as file:
        name, mesh_group, dimension = _select_mesh(file)
        coordinates = mesh_group["NOE/COO"][()].reshape((-1, dimension), order="F").astype(np.float64)
        points = np.pad(coordinates, ((0, 0), (0, 3 - dimension)))
        cell_groups = dict(mesh_group.get("MAI", {}))
        parts = [_read_cells(cell_type, group) for cell_type, group in cell_groups.items()]
        cells = concatenate_cells(parts, np.zeros(len(parts), np.int64)) if parts else create_empty_cells()
        offsets = compute_offsets([len(part) for part in parts])
        rows = dict(zip(cell_groups, map(range, offsets[:-1], offsets[1:]), strict=True))
        rows[""] = range(len(points))
        families = mesh_group["FAS"] if "FAS" in mesh_group else file.get(f"FAS/{name}", {})
        groups = _read_groups(families.get("NOEUD", {}), {"": mesh_group["NOE"]}, rows)
        cell_sets = _read_groups(families.get("ELEME", {}), cell_groups, rows)
        mesh = Mesh("", np.ascontiguousarray(points), cells, groups=groups)
        histories = list(_index_fields(file, path, rows, mesh))
    return build_opened_file(mesh, histories, lambda step_mesh: Block((), step_mesh, cell_sets))


def _select_mesh(file: h5py.File) -> tuple[str, h5py.Group, int]:
    """Return the mesh's name, its group, and its number of coordinates."""
    names = list(file["ENS_MAA"])
    if len(names) != 1:
        raise InputError(f"holds {len(names)} meshes ({', '.join(names)}); export each to a separate file")
    mesh = file["ENS_MAA"][names[0]]
    unsupported = {
        "structured grids": mesh.attrs.get("TYP", 0),
        "cylindrical or spherical coordinates": mesh.attrs.get("REP", 0),
        "a mesh that changes between steps": "NOE" not in mesh and len(mesh) > 1,
    }
    for feature, is_present in unsupported.items():
        if is_present:
            raise InputError(f"gno has no reader for {feature} in MED; {_EXPORT_ADVICE}")
    return names[0], mesh if "NOE" in mesh else next(iter(mesh.values())), int(mesh.attrs["ESP"])


def _read_cells(cell_type: str, group: h5py.Group) -> Cells:
    if cell_type not in _CELL_TYPES or "NOD" not in group:
        raise InputError(f"gno has no reader for MED cells of the type {cell_type}; {_EXPORT_ADVICE}")
    indices = group["NOD"][()].reshape((group["NOD"].attrs["NBR"], -1), order="F") - 1
    return build_uniform_cells(
        _CELL_TYPES[cell_type], indices[:, _H27_VTK_ORDER] if cell_type == "H27" else indices
    )


def _decode_name(name: bytes | str) -> str:
    return (name.decode(errors="replace") if isinstance(name, bytes) else name).strip("\0 ")


def _read_groups(families: Any, entities: dict[str, Any], rows: dict[str, range]) -> dict[str, np.ndarray]:
    """Return the sorted indices of each group. Every node or cell has a family, which lists its groups."""
    numbers = np.zeros(sum(len(rows[key]) for key in entities), np.int64)
    for key, entity in entities.items():
        if "FAM" in entity:
            numbers[rows[key].start : rows[key].stop] = entity["FAM"][()]
    families_by_group: dict[str, list[int]] = {}
    for family in families.values():
        for name in family["GRO/NOM"][()] if "GRO" in family else ():
            families_by_group.setdefault(_decode_name(name.tobytes()), []).append(family.attrs["NUM"])
    groups = {name: np.flatnonzero(np.isin(numbers, members)) for name, members in families_by_group.items()}
    return {name: indices for name, indices in groups.items() if len(indices)}


def _index_fields(file: h5py.File, path: Path, rows: dict[str, range], mesh: Mesh) -> Iterator[FieldHistory]:
    row_counts: dict[Location, int] = {"points": len(mesh.points), "cells": len(mesh.cells)}
    for name, field in file.get("CHA", {}).items():
        text = bytes(field.attrs.get("NOM", b""))
        starts = range(0, len(text), _COMPONENT_NAME_LENGTH)
        names = tuple(_decode_name(text[start : start + _COMPONENT_NAME_LENGTH]) for start in starts)
        is_in_hertz = _decode_name(field.attrs.get("UNT", b"")).lower() == "hz"
        for location, row_count in row_counts.items():
            histories: dict[str, FieldHistory] = {}
            # Of the iterations of one step, the last is its solution.
            for step in sorted(field.values(), key=lambda step: step.attrs["NOR"]):
                supports = [step[key] for key in step if (key == "NOE") == (location == "points")]
                key = (int(step.attrs["NDT"]), float(step.attrs["PDT"]))
                for suffix, selections in _select_subpoints(file, supports).items():
                    empty = FieldHistory(
                        name + suffix, location, {}, names if all(names) else (), is_in_hertz
                    )
                    history = histories.setdefault(suffix, empty)
                    history.readers[key] = partial(_read_values, path, selections, rows, row_count)
            yield from histories.values()


def _select_subpoints(file: h5py.File, supports: list[h5py.Group]) -> dict[str, list[_Selection]]:
    """Return the values of each sub-point, such as a shell's layer, by the suffix of its field name."""
    selections: dict[str, list[_Selection]] = {}
    for group in (group for support in supports for group in support.values()):
        count = _count_subpoints(file, group)
        for index in range(count):
            suffix = f"_subpoint_{index + 1}" if count > 1 else ""
            selections.setdefault(suffix, []).append((group.name, index, count))
    return selections


def _count_subpoints(file: h5py.File, group: h5py.Group) -> int:
    """code_aster repeats the coordinates of a Gauss point for each of its sub-points."""
    name = _decode_name(group.attrs.get("GAU", b""))
    localisation = file.get(f"GAUSS/{name}") if name else None
    if localisation is None:
        return 1
    coordinates = localisation["GAU"][()].reshape(-1, localisation.attrs["NBR"])
    count, remainder = divmod(int(group.attrs["NGA"]), np.unique(coordinates, axis=1).shape[1])
    return 1 if remainder else count


def _read_values(
    path: Path, selections: list[_Selection], rows: dict[str, range], row_count: int
) -> np.ndarray:
    """Read groups named like NOE/PROFILE or MAI.TR3/PROFILE. A profile lists a subset of rows."""
    parts = []
    with h5py.File(path) as file:
        for group_name, subpoint_index, subpoint_count in selections:
            *_, support, profile = group_name.split("/")
            support_rows = rows[support.partition(".")[2]]
            indices = np.arange(support_rows.start, support_rows.stop)
            if profile != _NO_PROFILE:
                indices = indices[file["PROFILS"][profile]["PFL"][()] - 1]
            # [components, rows, Gauss points or element nodes]
            values = file[group_name]["CO"][subpoint_index::subpoint_count]
            values = values.reshape(-1, len(indices), file[group_name].attrs["NGA"] // subpoint_count)
            if support.startswith(("NOE.TR", "NOE.QU")) and _has_undeclared_subpoints(values):
                values = np.full(values.shape, np.nan)
            parts.append((indices, (values.mean(axis=2) if values.shape[2] > 1 else values[:, :, 0]).T))
    return scatter_rows(parts, row_count)


def _has_undeclared_subpoints(values: np.ndarray) -> bool:
    """Detect a layered shell's ELNO field, of which code_aster writes only the leading values.

    They are (bottom, middle, top) triples in the rows of other cells; an elastic layer's middle is the mean.
    """
    flat = values.reshape(len(values), -1)
    bottom, middle, top = flat[:, : flat.shape[1] // 3 * 3].reshape(-1, 3).T
    top_bottom_difference = np.abs(top - bottom)
    linear_count = np.count_nonzero(np.abs(bottom + top - 2 * middle) < 1e-9 * top_bottom_difference)
    return bool(linear_count > 0.5 * np.count_nonzero(top_bottom_difference) > 4)
