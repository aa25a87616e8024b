"""Commands to be timed in a new process each, start-up included."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from gnocli.errors import InputError
from gnocli.meshes.io.read import read_mesh
from gnocli.meshes.io.workers import map_files
from gnocli.meshes.io.write import write_mesh

# Arguments of the Python interpreter
GNO_COMMAND = ("-m", "gnocli")
IMPORT_COMMAND = ("-c", "import torch, pyvista")
REWRITE_COMMAND = (  # followed by: INPUT_DIRECTORY --out OUTPUT_DIRECTORY
    "-c",
    "import sys; from gnocli.bench.commands import rewrite_meshes; rewrite_meshes(sys.argv[1], sys.argv[3])",
)


def run_python(
    *arguments: str | Path, expected_status: int = 0, environment: Mapping[str, str] | None = None
) -> None:
    """Raise OSError unless the exit status is `expected_status`, so that a failure is never timed."""
    process = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(environment or {})},
    )
    if process.returncode != expected_status:
        command = " ".join(map(str, arguments))
        raise OSError(
            f"`python {command}` exited with status {process.returncode}:\n{process.stderr.strip()}"
        )


def run_with_output_directory(scratch_directory: Path, *arguments: str | Path) -> None:
    """Call `run_python`, with --out set to a new directory in `scratch_directory`."""
    run_python(*arguments, "--out", tempfile.mkdtemp(dir=scratch_directory))


def write_copies(paths: Sequence[Path], count: int, directory: Path) -> None:
    """Create `directory` with `count` files, cycling through `paths` so that consecutive meshes differ."""
    directory.mkdir()
    for index in range(count):
        source_path = paths[index % len(paths)]
        shutil.copyfile(source_path, directory / f"{index:04d}{source_path.suffix}")


def rewrite_meshes(input_directory: str, output_directory: str) -> None:
    """Read and write each file, in parallel: the I/O baseline. This module must not import torch."""
    paths = sorted(Path(input_directory).iterdir())
    for result in map_files(partial(_rewrite_mesh, Path(output_directory)), paths):
        if isinstance(result, InputError):
            raise result


def _rewrite_mesh(output_directory: Path, path: Path) -> None:
    write_mesh(read_mesh(path), output_directory / f"{path.stem}.vtu")
