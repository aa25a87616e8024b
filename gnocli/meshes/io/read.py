"""Reading of mesh files, and conversion of other libraries' meshes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gnocli.errors import InputError, UnsolvedCaseError
from gnocli.meshes.io.array_files import DEFAULT_LAYOUT, ArrayLayout, split_selector
from gnocli.meshes.io.blocks import Block, OpenedFile, assemble_mesh
from gnocli.meshes.io.parts import assemble_parts
from gnocli.meshes.io.registry import ADVICE, FORMATS, OPENFOAM, get_suffix, import_function, is_openfoam_case
from gnocli.meshes.io.snapshots import is_snapshot_pattern, list_snapshots, open_snapshots
from gnocli.meshes.io.sweeps import open_sweep_case, split_sweep_case
from gnocli.meshes.io.truncation import read_head
from gnocli.meshes.io.watchdog import announce_read
from gnocli.meshes.mesh import Mesh
from gnocli.meshes.validation import validate_mesh

Time = float | Literal["last"]


def read_mesh(
    path: str | Path,
    time: Time = "last",
    block: str | None = None,
    mode: int | None = None,
    parts: Sequence[str] = (),
    layout: ArrayLayout = DEFAULT_LAYOUT,
) -> Mesh:
    """Read one time step or mode of a file.

    Args:
        path: A mesh file, an OpenFOAM case directory, or a snapshot pattern such as `flow_*.vtu`.
        time: The time of the step, or "last".
        block: The name of a block, patch or group. By default, the volume.
        mode: The number of a mode, counted from 1, to read instead of a time step.
        parts: The patches, blocks or groups to read into `Mesh.parts`, where the file has them.
        layout: The roles of the arrays in an .npz or .h5 file.

    Raises:
        InputError: The file is missing, damaged or unsupported, or lacks the step, block or mode.
    """
    return read_contents(path, time, block, mode, parts, layout)[0]


def read_contents(
    path: str | Path,
    time: Time = "last",
    block: str | None = None,
    mode: int | None = None,
    parts: Sequence[str] = (),
    layout: ArrayLayout = DEFAULT_LAYOUT,
) -> tuple[Mesh, list[Block], OpenedFile]:
    """Like `read_mesh`, but also return every block of the step, and the opened file."""
    with _translate_errors(path):
        opened_file = open_file(Path(path), layout)
        return *_read_step(
            opened_file, _select_step(opened_file, time, mode, path), block, path, parts
        ), opened_file


def read_first_and_selected(
    path: str | Path,
    time: Time,
    block: str | None,
    mode: int | None,
    parts: Sequence[str] = (),
    layout: ArrayLayout = DEFAULT_LAYOUT,
) -> list[Mesh]:
    """Read the selected step, preceded by the first step if the two differ."""
    with _translate_errors(path):
        opened_file = open_file(Path(path), layout)
        step = _select_step(opened_file, time, mode, path)
        # A reader may overwrite its arrays.
        first_steps = (
            [deepcopy(_read_step(opened_file, 0, block, path)[0])]
            if 0 < step < len(opened_file.times)
            else []
        )
        return [*first_steps, _read_step(opened_file, step, block, path, parts)[0]]


def _select_step(opened_file: OpenedFile, time: Time, mode: int | None, path: str | Path) -> int:
    """Return the index for `opened_file.load_blocks`. A file without results matches any `mode`."""
    mode_count = len(opened_file.modes)
    if mode is None and (opened_file.times or mode_count <= 1):
        return find_step_index(opened_file.times, time, path)
    if mode is None:
        raise InputError(
            f"{path}: holds {mode_count} modes and no time step; select one with data.mode or --mode"
        )
    if mode > mode_count and (mode_count or opened_file.times) and opened_file.solver_status != "unsolved":
        raise InputError(f"{path}: has no mode {mode}; it holds {mode_count} modes")
    return len(opened_file.times) + mode - 1 if mode_count else 0


def read_series(
    path: str | Path,
    block: str | None = None,
    parts: Sequence[str] = (),
    layout: ArrayLayout = DEFAULT_LAYOUT,
) -> list[Mesh]:
    """Read every time step. Consecutive steps with equal points, or cells, refer to the same arrays."""
    with _translate_errors(path):
        opened_file = open_file(Path(path), layout)
        if opened_file.modes and not opened_file.times:
            raise InputError(f"{path}: holds modes and no time series; replace data.time with data.mode")
        meshes: list[Mesh] = []
        for step in range(len(opened_file.times) or 1):
            mesh = deepcopy(
                _read_step(opened_file, step, block, path, parts)[0]
            )  # a reader may overwrite its arrays
            meshes.append(_reuse_geometry(mesh, meshes[-1]) if meshes else mesh)
        return meshes


def read_expanded_deck(path: Path, block: str | None = None, parts: Sequence[str] = ()) -> Mesh:
    """Read a CalculiX deck as the mesh of its .frd file, in which shells and beams are solids."""
    with _translate_errors(path):
        opened_file = import_function("calculix_expansion:open_expanded_deck")(path)
        return _read_step(opened_file, 0, block, path, parts)[0]


def convert_to_mesh(external_mesh: Any, block: str | None = None, parts: Sequence[str] = ()) -> Mesh:
    """Convert a meshio, PyVista or VTK mesh."""
    name = f"the {type(external_mesh).__name__} given"
    with _translate_errors(name, "check how it was built"):
        if hasattr(external_mesh, "IsA"):
            from gnocli.meshes.io.vtk_conversion import extract_vtk_blocks

            blocks = extract_vtk_blocks(external_mesh)
        elif hasattr(external_mesh, "cell_sets"):
            from gnocli.meshes.io.meshio_conversion import convert_meshio_block

            blocks = [convert_meshio_block(external_mesh)]
        else:
            raise InputError(f"{name} is not a mesh; give a path, a meshio mesh or a PyVista mesh")
        return _read_step(OpenedFile([], lambda _: blocks), 0, block, name, parts)[0]


def read_file_parameters(path: Path, layout: ArrayLayout) -> dict[str, float | str]:
    """Return the scalars of a file whose format has `parameters`; for snapshots, those of the first."""
    file_format = FORMATS[get_suffix(path)]
    read_parameters = import_function(str(file_format.parameters))
    with guard_reader(path):
        file = list_snapshots(path)[0] if is_snapshot_pattern(path) else path
        return read_parameters(file, *[layout] * file_format.named_arrays)


@contextmanager
def guard_reader(path: Path) -> Iterator[None]:
    """Give a block that reads `path` without `open_file` the same errors and the same timeout."""
    with _translate_errors(path), announce_read(path):
        yield


def open_file(path: Path, layout: ArrayLayout = DEFAULT_LAYOUT) -> OpenedFile:
    """Open `path` with the reader that the registry lists for its suffix."""
    if is_snapshot_pattern(path):
        return open_snapshots(path, layout)
    if sweep_case := split_sweep_case(path):
        return open_sweep_case(*sweep_case)
    file = split_selector(path)[0]
    if not file.exists():
        raise InputError(f"{path}: no such file; check the path")
    if path.is_dir():
        if not is_openfoam_case(path):
            raise InputError(f"{path}: is a directory, but not an OpenFOAM case; give a mesh file")
        file_format = OPENFOAM
    elif (suffix := get_suffix(path)) in FORMATS:
        file_format = FORMATS[suffix]
    else:
        advice = ADVICE.get(suffix, "export it as VTK (.vtu), EnSight, CGNS or Exodus")
        raise InputError(f"{path}: gno has no mesh reader for {suffix or 'such'} files; {advice}")
    if file_format is not OPENFOAM and not read_head(file, 1):
        error_type = UnsolvedCaseError if file_format.empty_is_unsolved else InputError
        raise error_type(f"{path}: the file is empty; copy or export it again")
    open_format = import_function(file_format.reader)
    with announce_read(path):
        opened_file = open_format(path, *file_format.arguments, *[layout] * file_format.named_arrays)
    return replace(opened_file, load_blocks=announce_read(path)(opened_file.load_blocks))


def _read_step(
    opened_file: OpenedFile, step: int, block: str | None, path: str | Path, parts: Sequence[str] = ()
) -> tuple[Mesh, list[Block]]:
    blocks = [loaded_block for loaded_block in opened_file.load_blocks(step) if len(loaded_block.mesh.points)]
    if not blocks:
        raise ValueError("it holds no points")
    for loaded_block in blocks:
        validate_mesh(loaded_block.mesh)
    mesh = assemble_mesh(blocks, block, str(path))
    if mesh.solver_status == "unknown":
        mesh = replace(mesh, solver_status=opened_file.solver_status)
    time = opened_file.times[step] if step < len(opened_file.times) else mesh.time
    volume = assemble_mesh(blocks, None, str(path)) if parts and block is not None else mesh
    part_meshes = {
        name: replace(part, time=time, solver_status=mesh.solver_status)
        for name, part in assemble_parts(blocks, parts, volume).items()
    }
    return replace(mesh, time=time, parts=part_meshes), blocks


def _reuse_geometry(mesh: Mesh, previous: Mesh) -> Mesh:
    if np.array_equal(mesh.points, previous.points):
        mesh = replace(mesh, points=previous.points)
    if all(map(np.array_equal, vars(mesh.cells).values(), vars(previous.cells).values())):
        mesh = replace(mesh, cells=previous.cells)
    parts = {name: _reuse_geometry(part, previous.parts.get(name, part)) for name, part in mesh.parts.items()}
    return replace(mesh, parts=parts)


def find_step_index(times: Sequence[float], time: Time, path: str | Path) -> int:
    """Return the index of `time` in `times`. Raise an InputError that names `path` if it is absent."""
    if time == "last" or not times:  # a mesh without times matches any time
        return max(len(times) - 1, 0)
    step = min(range(len(times)), key=lambda index: abs(times[index] - time))
    if not math.isclose(times[step], time, rel_tol=1e-5):  # files round times, many to six digits
        raise (UnsolvedCaseError if time > times[-1] else InputError)(
            f"{path}: has no step at time {time:g}; its {len(times)} steps run from {times[0]:g} to "
            f"{times[-1]:g}, and the nearest is {times[step]:g}"
        )
    return step


@contextmanager
def _translate_errors(
    path: str | Path,
    advice: str = "if it is truncated or damaged, copy it again; otherwise export it as .vtu",
) -> Iterator[None]:
    """Convert exceptions to an InputError that names `path`. Libraries raise any type, even SystemExit."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error}); check the file and those it refers to"
        ) from error
    except (Exception, SystemExit) as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__} {error}".strip()
        raise InputError(f"{path}: cannot be read ({cause[:300]}); {advice}") from error
