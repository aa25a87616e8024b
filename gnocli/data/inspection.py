"""What `gno inspect` finds in files: their contents, and how each compares with the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnocli.data.fingerprints import compute_field_fingerprint, compute_mesh_fingerprint, find_first_matches
from gnocli.data.graph_file import load_graph_file
from gnocli.data.screening import CaseStatistics, compute_case_statistics, screen_cases
from gnocli.errors import InputError
from gnocli.graphs.node_set import NodeSet
from gnocli.graphs.scale import choose_scale
from gnocli.meshes.geometry.features import Geometry, compute_geometry, map_to_nodes
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.patch_fields import collect_patch_fields
from gnocli.meshes.io.read import find_step_index, read_contents
from gnocli.meshes.io.registry import GRAPH_SUFFIX, get_suffix
from gnocli.meshes.io.summary import FileSummary, find_differences, summarise_mesh
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.mesh import Location, Mesh, create_empty_cells


@dataclass(frozen=True, eq=False)
class _Examination:
    entry: FileSummary
    statistics: CaseStatistics
    fingerprint: np.ndarray | None = None  # None, like the radius, for a mesh that cannot be measured
    radius: float | None = None


def inspect_files(
    patterns: Sequence[str], time: Any, block: str | None, mode: int | None
) -> list[FileSummary]:
    """Return an entry for each file; that of a broken one has only `file` and `error`."""
    paths = find_cases(patterns, splits_sweeps=False)
    entries = []
    examinations = []
    results = map_files(partial(_examine_file, time=time, block=block, mode=mode), paths)
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, InputError):
            entries.append({"file": str(path), "error": str(result)})
            continue
        entries.append(result.entry)
        result.entry.update(duplicate_of=None, radius=result.radius, screening=None)
        examinations.append(result)
    for each, notes in zip(
        examinations, find_differences([each.entry for each in examinations]), strict=True
    ):
        each.entry["differences"] = notes
    _mark_outliers(examinations)
    _mark_duplicates(examinations)
    return entries


def _examine_file(path: Path, time: Any, block: str | None, mode: int | None) -> _Examination:
    """This runs in a worker process."""
    if get_suffix(path) != GRAPH_SUFFIX:
        case, blocks, source = read_contents(path, time, block, mode)
        entry = summarise_mesh(case, blocks, source.times) | {"modes": list(source.modes)}
    elif block is None:
        steps, graph = load_graph_file(path)
        times = [step.time for step in steps if step.time is not None]
        case = steps[find_step_index(times, time, path)]
        blocks = []
        entry = summarise_mesh(case, blocks, times) | {"modes": [], "graph_radius": graph.radius}
    else:
        raise InputError(f"{path}: a graph file holds one block; leave out --block")
    entry |= {"solver_status": case.solver_status, "dimension": None, "spacing": None, "geometry_error": None}
    entry["patch_fields"] = _summarise_patch_fields(case, blocks)
    fields = {**case.point_fields, **case.cell_fields}
    statistics = compute_case_statistics([case], [n for n in fields if fields[n].dtype.kind == "f"], {})
    try:
        geometry = compute_geometry(case)
    except InputError as error:  # the contents are still worth seeing
        return _Examination(entry | {"geometry_error": str(error)}, statistics)
    lengths = np.percentile(geometry.weights, [0, 50, 100]) ** (1 / geometry.dim)
    spacing = dict(zip(("min", "median", "max"), lengths.tolist(), strict=True))
    nodes = NodeSet(
        geometry.positions, geometry.weights, geometry.adjacency_offsets, geometry.adjacency, geometry.dim
    )
    radius = choose_scale([nodes]).radius if len(nodes.adjacency) else None
    entry |= {"dimension": geometry.dim, "spacing": spacing}
    return _Examination(entry, statistics, _compute_fingerprint(case, geometry), radius)


def _summarise_patch_fields(case: Mesh, blocks: Sequence[Block]) -> dict[str, dict[str, Any]]:
    """A field on both points and cells is given on cells, where a recipe reads it."""
    summaries = {}
    for (patch, location, name), values in collect_patch_fields(case, blocks).items():
        holder = Mesh(case.source, case.points[:1], create_empty_cells(), {name: values})
        statistics = summarise_mesh(holder, [], [])["point_fields"][name]
        summaries[f"{patch}/{name}"] = {"location": location, **statistics}
    return summaries


def _compute_fingerprint(case: Mesh, geometry: Geometry) -> np.ndarray:
    parts = [compute_mesh_fingerprint(geometry)]
    tables: dict[Location, dict[str, np.ndarray]] = {"points": case.point_fields, "cells": case.cell_fields}
    for location, fields in tables.items():
        for _, values in sorted(fields.items()):
            if values.dtype.kind in "biuf" and values.size:
                finite = np.nan_to_num(values.reshape(len(values), -1).astype(float)).clip(-1e100, 1e100)
                parts.append(
                    compute_field_fingerprint(geometry, map_to_nodes(case, geometry, finite, location))
                )
    return np.hstack(parts)


def _mark_duplicates(examinations: Sequence[_Examination]) -> None:
    groups = defaultdict(list)  # by the names of their fields
    for each in examinations:
        if each.fingerprint is not None and not each.entry["screening"] and each.statistics.is_finite:
            names = tuple(sorted([*each.entry["point_fields"], *each.entry["cell_fields"]]))
            groups[names, each.fingerprint.shape].append((each.entry, each.fingerprint))
    for group in groups.values():
        entries, fingerprints = zip(*group, strict=True)
        for entry, first in zip(entries, find_first_matches(fingerprints), strict=True):
            entry["duplicate_of"] = None if entries[first] is entry else entries[first]["file"]


def _mark_outliers(examinations: Sequence[_Examination]) -> None:
    """With no recipe to name the outputs, screen the fields that are present and vary in most cases."""
    statistics = [each.statistics for each in examinations]
    counts = Counter(
        name
        for case in statistics
        for name, field in case.fields.items()
        if not (field.is_uniform or field.non_finite_count)
    )
    names = [name for name, count in counts.items() if 2 * count > len(statistics)]
    for index, finding in screen_cases(statistics, names).items():
        examinations[index].entry["screening"] = finding.reason
