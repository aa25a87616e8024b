"""Ansys Mechanical APDL results: `.rst`, `.rth` and `.rmg`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnocli.errors import InputError, UnsolvedCaseError, prefix_errors, require_extra
from gnocli.meshes.io.blocks import Block, OpenedFile, make_times_distinct
from gnocli.meshes.io.component_orders import SYMMETRIC_TENSOR_NAMES
from gnocli.meshes.io.tensors import compute_von_mises
from gnocli.meshes.io.truncation import read_head

if TYPE_CHECKING:
    from gnocli.meshes.io.formats.ansys_records import ResultFile

_SIGNATURE = re.compile(rb"d\0\0\0.{4}\x0c\0\0\0", re.S)  # a record of 100 words; the first is 12
_HEADER_WORDS = slice(105, 185)
_MODAL_ANALYSES = (1, 2, 3, 8)  # buckling, modal, harmonic and spectrum
_UNCONVERGED_SUBSTEP = 999_999


def is_ansys_result(path: Path) -> bool:
    """Exclude reStructuredText, and the files of single processes beside their combined file."""
    if not _SIGNATURE.match(read_head(path, 12)):
        return False
    return not (job := _find_distributed_job(path)) or not path.with_stem(job).exists()


def open_ansys_result(path: Path) -> OpenedFile:
    if not _SIGNATURE.match(read_head(path, 12)):
        raise InputError(f"{path}: is not an Ansys result file; give the file that Mechanical APDL wrote")
    if _is_partial(path) or _find_distributed_job(path):
        raise InputError(
            f"{path}: holds the results of one process of a distributed solution; give the combined file, "
            f"which /AUX2 and COMBINE,{path.suffix[1:].upper()} write"
        )
    with prefix_errors(path):
        with require_extra("ansys"):
            from gnocli.meshes.io.formats.ansys_fields import FieldReader
            from gnocli.meshes.io.formats.ansys_records import ResultFile
        file = ResultFile(path)
        _check_cyclic_symmetry(file)
        frames = _list_frames(file)
        reader = FieldReader(file) if frames else None
    if reader is None:
        raise UnsolvedCaseError(f"{path}: holds no converged results; check Ansys's output and solve again")

    def load_frame(index: int) -> list[Block]:
        real_set, *imaginary_sets = frames[index]
        with prefix_errors(path):
            fields = reader.read_fields(real_set)
            for imaginary_set in imaginary_sets:
                fields |= {
                    f"{name}_imaginary": values for name, values in reader.read_fields(imaginary_set).items()
                }
        if "stress" in fields and not imaginary_sets:
            stresses = [fields[name] for name in ("stress_bottom", "stress_top") if name in fields]
            fields["von_mises"] = np.max(list(map(compute_von_mises, stresses or [fields["stress"]])), axis=0)
        names = {name: SYMMETRIC_TENSOR_NAMES for name, values in fields.items() if values.shape[1:] == (6,)}
        return [reader.mesh.build_block(fields, names)]

    # A damped mode has its frequency in the imaginary set.
    values = [float(file.time_values[frame[-1]]) for frame in frames]
    if file.header["kan"] in _MODAL_ANALYSES:
        return OpenedFile([], load_frame, values)
    has_diverged = file.header["ls_table"][-1, 1] == _UNCONVERGED_SUBSTEP
    return OpenedFile(
        make_times_distinct(values), load_frame, solver_status="stopped" if has_diverged else "unknown"
    )


def _is_partial(path: Path) -> bool:
    """Return whether the header counts more nodes in the whole solution than in this file."""
    head = read_head(path, 4 * _HEADER_WORDS.stop)
    if len(head) < 4 * _HEADER_WORDS.stop or not _SIGNATURE.match(head):
        return False
    words = np.frombuffer(head, "<i4")
    header = words[_HEADER_WORDS][: words[_HEADER_WORDS.start - 2]]
    return len(header) > 48 and bool(header[48] > header[2])


def _find_distributed_job(path: Path) -> str | None:
    """Return the job name if `path` is JOB0.rst, JOB1.rst and so on of a distributed solution.

    A process's file may list all nodes, so the first process's file decides. Ansys puts an underscore
    after a job name that ends with a digit.
    """
    match = re.fullmatch(r"(.*\D)\d+", path.stem)
    if (
        not match
        or not (first_path := path.with_stem(f"{match[1]}0")).is_file()
        or not _is_partial(first_path)
    ):
        return None
    return re.sub(r"(?<=\d)_$", "", match[1])


def _check_cyclic_symmetry(file: "ResultFile") -> None:
    """Accept the files whose sets are the solution on the sector, without a sum over harmonic indices."""
    header = file.header
    if header["nSector"] <= 1:
        return
    has_duplicate_sector = 0 < 2 * header["csEls"] <= header["nelm"]
    if has_duplicate_sector or (header["kan"] not in (1, 2) and np.any(header.get("hindex", 0))):
        raise InputError(
            "gno has no reader for cyclic symmetry with a duplicate sector or a load of several harmonic "
            "indices; export the expanded results as .vtu, for example with PyDPF"
        )


def _list_frames(file: "ResultFile") -> list[list[int]]:
    """Return the sets of each step or mode: one, or a real and an imaginary one."""
    frames: list[list[int]] = []
    for set_index, (_, substep, _) in enumerate(file.header["ls_table"]):
        header = file.read_set_header(set_index)
        if header["ptrGEO"] not in (0, file.header["ptrGEO"]):
            raise InputError("its mesh changes during the solution; export .vtu, for example with PyDPF")
        if header["kcmplx"] and frames:
            frames[-1].append(set_index)
        elif substep != _UNCONVERGED_SUBSTEP:
            frames.append([set_index])
    return frames
