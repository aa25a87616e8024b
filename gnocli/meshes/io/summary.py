"""JSON-compatible summaries of files, and their differences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnocli.meshes.io.blocks import Block
from gnocli.meshes.mesh import Mesh

FileSummary = dict[str, Any]

TYPE_NAMES = {1: "vertex", 3: "line", 4: "polyline", 5: "triangle", 6: "strip", 7: "polygon", 8: "pixel"}
TYPE_NAMES |= {9: "quad", 10: "tetra", 11: "voxel", 12: "hexahedron", 13: "wedge", 14: "pyramid"}
TYPE_NAMES |= {21: "line3", 22: "triangle6", 23: "quad8", 24: "tetra10", 25: "hexahedron20", 26: "wedge15"}
TYPE_NAMES |= {27: "pyramid13", 28: "quad9", 29: "hexahedron27", 42: "polyhedron"}


def summarise_mesh(mesh: Mesh, blocks: Sequence[Block], times: Sequence[float]) -> FileSummary:
    """Summarise `mesh`, which was assembled from `blocks`. Blocks are listed only if there are several."""
    points = np.ascontiguousarray(mesh.points + 0.0)  # -0.0 becomes 0.0
    return {
        "file": mesh.source,
        **_summarise_contents(mesh),
        "unique_points": len(np.unique(points.view(f"V{3 * points.itemsize}"))),
        "time_steps": len(times) or 1,
        "time": mesh.time,
        "groups": list(mesh.groups),
        "group_points": {name: len(point_indices) for name, point_indices in mesh.groups.items()},
        "blocks": [
            {"name": "/".join(block.name), **_summarise_contents(block.mesh)}
            for block in blocks
            if len(blocks) > 1
        ],
    }


def find_differences(summaries: Sequence[FileSummary]) -> list[list[str]]:
    """Return, for each summary, messages on how it differs from the majority."""
    features = [_list_features(summary) for summary in summaries]
    counts = Counter(feature for file_features in features for feature in file_features)
    common_features = {feature for feature, count in counts.items() if 2 * count > len(summaries)}
    sizes = [float(np.linalg.norm(np.diff(np.reshape(summary["bounds"], (3, 2))))) for summary in summaries]
    median_size = float(np.median(sizes)) if summaries else 0.0
    notes = []
    for file_features, size in zip(features, sizes, strict=True):
        file_notes = [f"lacks {feature}" for feature in sorted(common_features - file_features)] + [
            f"has {feature}" for feature in sorted(file_features - common_features)
        ]
        if median_size and not 1 / 20 < size / median_size < 20:
            file_notes.append(f"is {size / median_size:.3g} times the usual size; check its units")
        notes.append(file_notes)
    return notes


def _list_features(summary: FileSummary) -> set[str]:
    features = {f'the group "{name}"' for name in summary["groups"]}
    for location in ("point", "cell"):
        for name, field in summary[f"{location}_fields"].items():
            components = f" with {field['components']} components" if field["components"] > 1 else ""
            features.add(f'the {location} field "{name}"{components}')
    return features


def _summarise_contents(mesh: Mesh) -> dict[str, Any]:
    counts = np.bincount(mesh.cells.types).tolist()
    return {
        "points": len(mesh.points),
        "cells": len(mesh.cells),
        "cell_types": {
            TYPE_NAMES.get(cell_type, f"vtk_{cell_type}"): count
            for cell_type, count in enumerate(counts)
            if count
        },
        "bounds": [float(reduce(axis)) for axis in mesh.points.T for reduce in (np.min, np.max)],
        "point_fields": _compute_field_statistics(mesh.point_fields),
        "cell_fields": _compute_field_statistics(mesh.cell_fields),
    }


def _compute_field_statistics(fields: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Statistics cover the finite values of all components. They are None for text or without such values."""
    statistics = {}
    for name, values in fields.items():
        is_text = values.dtype.kind not in "biuf"
        finite = np.zeros(0) if is_text else values[np.isfinite(values)].astype(np.float64)
        scale = max(float(np.abs(finite).max(initial=0)) / 1e200, 1.0)  # a sum of huge values would overflow
        statistics[name] = {
            "components": int(np.prod(values.shape[1:])),
            "type": "text" if is_text else values.dtype.name,
            "min": float(finite.min()) if len(finite) else None,
            "max": float(finite.max()) if len(finite) else None,
            "mean": float((finite / scale).mean()) * scale if len(finite) else None,
            "not_finite": 0 if is_text else values.size - len(finite),
        }
    return statistics
