"""The table of formats is the only list of what gno knows about a suffix."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gnocli
from gnocli.meshes.io.registry import FORMATS, import_function

READER = """
from gnocli.meshes.io.blocks import Block, OpenedFile
from gnocli.meshes.io.formats.point_cloud import open_point_cloud


def open_xyz(path):
    print("library output")
    (block,) = open_point_cloud(path).load_blocks(0)
    return OpenedFile([], lambda step: [Block((), block.mesh)])
"""
TABLE_START = "_FORMATS_BY_SUFFIXES = {\n"
TABLE_LINE = '    ".xyz": Format("xyz:open_xyz", mesh_only=True, isolated=True),\n'
SCRIPT = """
from gnocli.meshes.io.discovery import find_cases
from gnocli.meshes.io.read import read_series
from gnocli.meshes.io.workers import map_files

paths = find_cases(["data"])
(steps,) = map_files(read_series, paths[1:])
print([path.name for path in paths], steps[0].points.tolist())
"""


def test_a_new_format_is_one_file_and_one_line(tmp_path):
    package = tmp_path / "gnocli"
    shutil.copytree(Path(gnocli.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "meshes/io/formats/xyz.py").write_text(READER)
    registry = package / "meshes/io/registry.py"
    registry.write_text(registry.read_text().replace(TABLE_START, TABLE_START + TABLE_LINE))
    (tmp_path / "data").mkdir()
    for name in ("a.vtu", "a.xyz", "b.XYZ"):
        (tmp_path / "data" / name).write_text("x,y,z\n1,2,3\n")
    process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    # mesh_only excludes a.xyz, the input of a.vtu; isolated discards what the reader prints.
    assert (process.stdout, process.stderr) == ("['a.vtu', 'b.XYZ'] [[1.0, 2.0, 3.0]]\n", "")


@pytest.mark.parametrize(
    "reference", sorted({name for row in FORMATS.values() for name in (row.reader, row.probe) if name})
)
def test_every_reader_and_probe_exists(reference):
    assert callable(import_function(reference))
