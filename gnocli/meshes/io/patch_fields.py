"""The fields that a file stores on its patches."""

from collections.abc import Sequence

import numpy as np

from gnocli.meshes.concatenation import shares_points
from gnocli.meshes.io.blocks import Block
from gnocli.meshes.mesh import Location, Mesh

type FieldKey = tuple[str, Location, str]  # the patch, the location and the field's name


def collect_patch_fields(mesh: Mesh, blocks: Sequence[Block]) -> dict[FieldKey, np.ndarray]:
    """Return the floating-point fields of patches and parts.

    Uniform fields are boundary conditions, and are left out.
    """
    pieces: dict[FieldKey, list[np.ndarray]] = {}
    for patch_name, patch in mesh.patches.items():
        for block in blocks:
            if block.label == patch_name and not shares_points(block.mesh, mesh):
                for name, values in block.mesh.point_fields.items():
                    pieces.setdefault((patch_name, "points", name), []).append(values)
        pieces |= {(patch_name, "cells", name): [values] for name, values in patch.fields.items()}
    for part_name, part in mesh.parts.items():
        tables: dict[Location, dict[str, np.ndarray]] = {
            "points": part.point_fields,
            "cells": part.cell_fields,
        }
        for location, table in tables.items():
            for name, values in table.items():
                pieces[part_name, location, name.removeprefix(f"{part_name}/")] = [values]
    fields = {}
    for key, arrays in pieces.items():
        if all(array.dtype.kind == "f" and array.shape[1:] == arrays[0].shape[1:] for array in arrays):
            values = np.concatenate(arrays)
            if np.isfinite(values).any() and (values != values[:1]).any():
                fields[key] = values
    return fields
