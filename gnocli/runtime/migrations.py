"""Upgrades of stored files, one function for each format version. They use stored keys only, no classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Arrays = dict[str, np.ndarray]

# Every component of a parameter path of format 1. Siblings are in the order of that format's state_dict.
_FORMAT_1_PATH_COMPONENTS = (
    *("members", "inner", "layers"),
    *("lift", "readout", "waves", "vectors", "stem", "blocks"),
    *("bypasses", "kernels", "project", "encoder", "decoder", "skip"),
    *("local", "spectral", "across", "nodewise"),
    *("narrowing", "hidden", "mixing", "gains", "widening", "bypass", "factors", "values", "up", "down"),
    *("core", "receiver", "sender", "first", "last", "middle", "phi", "psi", "weight", "bias"),
)
_FORMAT_1_MESH_ARRAYS = (
    *("points", "partitions", "types", "offsets", "connectivity"),
    *("cell_face_offsets", "cell_faces", "face_offsets", "face_points"),
)


def migrate_model_1_to_2(arrays: Arrays, description: Any) -> None:
    """Number the network's tensors, and add the values under which format 2 behaves as format 1 did."""
    paths = [name for name in arrays if not name.startswith("companion.")]
    tensors = [arrays.pop(path) for path in sorted(paths, key=_compute_path_rank)]
    arrays.update({f"network.{index}": tensor for index, tensor in enumerate(tensors)})

    encoding = description["encoding"]
    _add_keys(encoding["reading"], {"mode": None, "initial_fields": []})
    for variable, _ in (*encoding["inputs"], *encoding["outputs"]):
        _add_keys(variable, {"component_names": []})

    auxiliary_models = description["companions"]
    if auxiliary_models["experience"] is not None:
        _add_keys(auxiliary_models["experience"], {"mesh_reference": None})
    if auxiliary_models["pod"] is not None:
        _add_keys(auxiliary_models["pod"], {"shared_mesh": None})
    provenance = {
        "is_finished": True,
        "case_names": [],
        "case_fingerprints": None,
        "parameter_fingerprints": None,
        "table_columns": [],
        "field_names": [],
        "solver_statuses": [],
        "has_end_times": False,
    }
    _add_keys(auxiliary_models, {"provenance": provenance})
    _add_keys(description["quantities"], {"patch_maps": {}, "revision": 1})


def migrate_model_2_to_3(arrays: Arrays, description: Any) -> None:
    """Add the values of a model that reads the mesh, and has outputs on that mesh alone."""
    if description["model"]["kind"] == "local-global":
        _add_keys(description["model"], {"senders": "mesh"})
    encoding = description["encoding"]
    _add_keys(encoding, {"surface": None})
    _add_keys(encoding["reading"], {"parts": [], "files": []})
    for variable, _ in (*encoding["inputs"], *encoding["outputs"]):
        _add_keys(variable, {"part": ""})
    _add_keys(description["companions"], {"part_intervals": [], "shape_reference": None})
    _add_keys(description["quantities"], {"regressions": {}})


def migrate_model_3_to_4(arrays: Arrays, description: Any) -> None:
    """Add the values under which format 4 behaves as format 3 did."""
    if (pod := description["companions"]["pod"]) is not None:
        _add_keys(pod, {"shape_modes": None})
        for expansion in (pod["points"], *pod["fields"].values()):
            _add_keys(expansion, {"is_squared": False})
    _add_keys(
        description["encoding"], {"constraints": {"non_negative": [], "fixed_values": [], "input_ranges": []}}
    )
    _add_keys(description["quantities"], {"biases": []})
    layout = dict.fromkeys(["points", "cells", "cell_type", "times", "first_axis"])
    _add_keys(description["encoding"]["reading"], {"arrays": layout})


def migrate_graph_1_to_2(arrays: Arrays, description: Any) -> None:
    """List the mesh's arrays, and give each step empty component names, solver status and patches."""
    if description == {}:  # an entry of the graph cache has only arrays, which are unchanged
        return
    mesh = {key: f"mesh/{key}" if f"mesh/{key}" in arrays else None for key in _FORMAT_1_MESH_ARRAYS}
    _add_keys(description, {"mesh": mesh | {"volume_directions": None}})
    for step in description["steps"]:
        _add_keys(step, {"component_names": {}, "solver_status": "unknown", "patches": {}})


def migrate_checkpoint_1_to_2(arrays: Arrays, description: Any) -> None:
    """Add the values of a run that never refits on its validation cases."""
    _add_keys(description["progress"], {"refit_fraction": 0.0, "is_refitting": False})


# By file kind and the version that is upgraded. Each modifies the arrays and the description in place.
MIGRATIONS: dict[tuple[str, int], Callable[[Arrays, Any], None]] = {
    ("model", 1): migrate_model_1_to_2,
    ("model", 2): migrate_model_2_to_3,
    ("model", 3): migrate_model_3_to_4,
    ("graph", 1): migrate_graph_1_to_2,
    ("checkpoint", 1): migrate_checkpoint_1_to_2,
}


def _compute_path_rank(path: str) -> list[int]:
    """Return the sort key that restores the state_dict order, which safetensors does not preserve."""
    try:
        return [
            int(part) if part.isdecimal() else _FORMAT_1_PATH_COMPONENTS.index(part)
            for part in path.split(".")
        ]
    except ValueError:
        raise ValueError(f'unknown array "{path}"') from None


def _add_keys(content: dict[str, Any], additions: dict[str, Any]) -> None:
    if duplicates := content.keys() & additions.keys():
        raise ValueError(f'unknown key "{min(duplicates)}"')
    content.update(additions)
