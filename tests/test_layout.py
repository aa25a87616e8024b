import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import gnocli

ROOT = Path(gnocli.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"bench"},
    {"training", "samples", "scaffold", "optimisation"},
    {"report", "paraview"},
    {"evaluation"},
    {"surrogate"},
    {"data", "models"},
    {"nn"},
    {"ops"},
    {"meshes", "graphs"},
    {"recipe"},
    {"runtime", "values"},
    {"errors"},
]
FILE_MODULES = ("meshio", "pyvista", "vtkmodules", "safetensors", "gnocli.meshes", "gnocli.runtime.storage")
FORBIDDEN_IMPORTS = {"meshes": ("torch",)} | dict.fromkeys(["ops", "nn", "models", "graphs"], FILE_MODULES)


def find_layer(package):
    (layer,) = [index for index, names in enumerate(LAYERS) if package in names]
    return layer


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def normalise_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_imports_point_to_lower_layers():
    violations = []
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        package = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in list_imports(path):
            top, other, *_ = f"{name}.".split(".")
            is_upward = top == "gnocli" and other != package and find_layer(other) <= find_layer(package)
            if is_upward or any(
                f"{name}.".startswith(f"{each}.") for each in FORBIDDEN_IMPORTS.get(package, ())
            ):
                violations.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not violations


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT.parent / "pyproject.toml").read_text())["project"]
    extras = [each for requirements in project["optional-dependencies"].values() for each in requirements]
    declared = set(map(normalise_name, [*project["dependencies"], *extras]))
    modules = {name.partition(".")[0] for path in ROOT.rglob("*.py") for name in list_imports(path)}
    # The tests do not install this extra, and its module has another name.
    distributions = {"physicsnemo": ["nvidia-physicsnemo"]} | dict(packages_distributions())
    assert not {
        module
        for module in modules - sys.stdlib_module_names - {"gnocli"}
        if declared.isdisjoint(map(normalise_name, distributions.get(module, [module])))
    }


@pytest.mark.parametrize(
    "module, heavy_modules",
    [
        ("gnocli.cli", {"torch", "numpy", "pydantic"}),
        ("gnocli.recipe.load", {"torch", "numpy"}),
        ("gnocli.data.loading", {"torch"}),
        ("gnocli.data.inspection", {"torch"}),
        ("gnocli.training.run", {"meshio", "pyvista", "vtkmodules", "matplotlib", "torch._dynamo"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(module, heavy_modules):
    code = f"import sys, {module}; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not heavy_modules & set(output.split())
