"""meshio's private names are as the adapter expects, and its overrides affect only the reading thread."""

import ast
import inspect
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name

import meshio
import numpy as np
import pytest

import gnocli
from gnocli.meshes.io import meshio_adapter

ADVICE = f"meshio {meshio.__version__} has changed; update meshio_adapter.py and the bound in pyproject.toml"
GMSH_MODULES = ("gmsh._gmsh22", "gmsh._gmsh40", "gmsh._gmsh41")
# The leading parameters of each callable that the adapter calls or overrides
EXPECTED_PARAMETERS = {
    "_common:Console": "",
    "dolfin._dolfin:Mesh": "points cells",
    "obj._obj:Mesh": "points cells",
    "mdpa._mdpa:_read_cells": "f cells is_ascii cell_tags environ",
    "gmsh.main:_read_header": "f",
    "gmsh.common:_fast_forward_to_end_block": "f block",
    "gmsh._gmsh22:_read_cells": "f",
    "gmsh._gmsh40:_read_elements": "f",
    "gmsh._gmsh41:_read_elements": "f",
    **{f"{module}:Mesh": "points cells" for module in GMSH_MODULES},
    **{f"{module}:_read_nodes": "f" for module in GMSH_MODULES},
    **{f"{module}:_read_data": "f tag" for module in GMSH_MODULES},
    **{f"{module}:_fast_forward_to_end_block": "f block" for module in GMSH_MODULES},
}


@pytest.mark.parametrize("reference", EXPECTED_PARAMETERS)
def test_private_callables_have_the_expected_parameters(reference):
    try:
        function = resolve_name(f"meshio.{reference}")
    except (ImportError, AttributeError):
        pytest.fail(f"{reference} is missing: {ADVICE}")
    expected = EXPECTED_PARAMETERS[reference].split()
    assert list(inspect.signature(function).parameters)[: len(expected)] == expected, ADVICE


def test_private_tables_have_the_expected_entries():
    assert meshio_adapter.VTK_CELL_TYPES["tetra10"] == 24, ADVICE
    assert meshio.CellBlock("wedge15", np.zeros((1, 15), int)).dim == 3, ADVICE


def test_no_other_module_imports_meshio():
    importers = set()
    for path in Path(gnocli.__file__).with_name("meshes").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [getattr(node, "module", None) or alias.name for alias in node.names]
                importers |= {path.name for module in modules if module.split(".")[0] == "meshio"}
    assert importers == {"meshio_adapter.py"}


def test_a_read_does_not_affect_other_threads(tmp_path, capsys, recwarn):
    path = tmp_path / "a.mdpa"
    nodes = "Begin Nodes\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\nEnd Nodes\n"
    path.write_text(nodes + "Begin Elements Tetrahedra3D4\n1 0 1 2 3 4\nEnd Elements\n")
    warn_from_meshio = resolve_name("meshio._common:warn")

    def run_other_thread():
        print("other stdout")
        print("other stderr", file=sys.stderr)
        warn_from_meshio("other meshio message")
        warnings.warn("other warning", stacklevel=1)
        warnings.filterwarnings("ignore", "other filter")
        assert meshio.read(path).cells[0].type == "tetra"

    def select_geometry(header, node_count):
        warn_from_meshio("reader message")
        with ThreadPoolExecutor() as executor:
            executor.submit(run_other_thread).result()
        return "Quadrilateral3D4"

    filter_count = len(warnings.filters)
    assert meshio_adapter.read_kratos_mesh(path, select_geometry).cells[0].type == "quad"
    stdout, stderr = capsys.readouterr()
    assert stdout == "other stdout\n"
    assert "other stderr" in stderr and "other meshio message" in stderr and "reader message" not in stderr
    assert str(recwarn.pop(UserWarning).message) == "other warning"
    assert len(warnings.filters) == filter_count + 1
