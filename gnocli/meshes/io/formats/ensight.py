"""EnSight. VTK reads it, and fills what a truncated ASCII variable file lacks with zeros."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
from vtkmodules.vtkIOEnSight import vtkGenericEnSightReader

from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.component_orders import VTK_TENSOR_NAMES, name_components
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks
from gnocli.meshes.io.vtk_pipeline import open_pipeline

_VARIABLE = re.compile(r"^\s*(?:scalar|vector|tensor \w+) per (node|element):(.*)", re.M)
_SECTION_HEADER = re.compile(rb"\n[ \t]*(?!nan|inf)([a-z].*)", re.I)


def open_ensight(path: Path) -> OpenedFile:
    reader = vtkGenericEnSightReader()
    reader.SetCaseFileName(str(path))
    reader.ReadAllVariablesOn()
    opened_file = open_pipeline(
        reader,
        lambda output: [name_components(block, VTK_TENSOR_NAMES) for block in extract_vtk_blocks(output)],
        path,
    )
    case_text = re.sub(r"(?m)^\s*#.*", "", path.read_text(errors="replace"))
    if not re.search(r"type:\s*ensight\s+gold", case_text):
        return opened_file

    def load_step(step: int) -> list[Block]:
        blocks = opened_file.load_blocks(step)
        for location, entry in _VARIABLE.findall(case_text):
            *set_ids, name, file_name = shlex.split(entry)
            if wildcard := re.search(r"\*+", file_name):
                number = _get_file_number(
                    case_text, set_ids, opened_file.times[step] if opened_file.times else 0
                )
                if number is None:
                    continue
                file_name = file_name.replace(wildcard[0], str(number).zfill(len(wildcard[0])))
            fields = [
                block.mesh.point_fields if location == "node" else block.mesh.cell_fields for block in blocks
            ]
            arrays = [block_fields[name] for block_fields in fields if name in block_fields]
            if _is_truncated(path.parent / file_name, arrays):
                raise ValueError(f"its variable file {file_name} ends early")
        return blocks

    return replace(opened_file, load_blocks=load_step)


def _get_file_number(case_text: str, set_ids: list[str], time: float) -> int | None:
    """Return the number that replaces the wildcard at `time`, or None if the case file does not list it."""
    time_sets = {text.split()[0]: text for text in case_text.split("time set:")[1:]}
    text = time_sets.get(set_ids[0] if set_ids else "1", "")
    entries = {
        key: values.split() for key, values in re.findall(r"([a-z][a-z ]+):([-+.\deE\s]+)\s", text + "\n")
    }
    if "time values" not in entries:
        return None
    times = np.array(entries["time values"], float).astype(np.float32)  # VTK's precision
    index = max(int(np.count_nonzero(times <= np.float32(time))) - 1, 0)
    if "filename numbers" in entries:
        return int(entries["filename numbers"][index])
    if "filename start number" in entries:
        return int(entries["filename start number"][0]) + index * int(entries["filename increment"][0])
    return None


def _is_truncated(path: Path, arrays: list[np.ndarray]) -> bool:
    """Return whether the ASCII file `path` holds fewer values than the `arrays` that VTK made of it."""
    if b"\0" in read_head(path):  # binary, which VTK checks
        return False
    text = path.read_bytes()
    if text.lstrip().startswith(b"BEGIN TIME STEP"):
        return not text.rstrip().endswith(b"END TIME STEP")
    if not re.search(rb"(\s|[eE][-+]\d\d)\Z", text[-4:]):
        return True
    sections = _SECTION_HEADER.split(text)[1:]
    stored_count = 0
    for header, body in zip(sections[::2], sections[1::2], strict=True):
        values = body.split()
        if b"undef" in header and values:
            stored_count += int(np.count_nonzero(np.array(values[1:], float) != float(values[0])))
        elif b"partial" in header and values:
            stored_count += len(values) - 1 - int(values[0])
        elif not header.startswith(b"part"):
            stored_count += len(values)
    return stored_count < sum(int(np.count_nonzero(~np.isnan(array))) for array in arrays)
