"""The parameters that a case carries itself: in its file, in PLAID's scalars.csv, or in its name."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from gnocli.data.table import ParameterTable, TablePart, read_table
from gnocli.errors import InputError
from gnocli.meshes.io.array_files import ArrayLayout
from gnocli.meshes.io.collections import get_absolute_path
from gnocli.meshes.io.read import read_file_parameters
from gnocli.meshes.io.registry import get_format, get_suffix
from gnocli.meshes.io.snapshots import is_plaid_mesh
from gnocli.meshes.io.spreadsheet import Cell, Sheet
from gnocli.meshes.io.sweeps import read_sweep_parameters
from gnocli.meshes.io.workers import map_files

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_AIRFRANS_NAME = re.compile(rf"airFoil2D_SST_(?P<inlet_velocity>{_NUMBER})_(?P<angle_of_attack>{_NUMBER})_")
_ASSIGNMENT = re.compile(rf"([^\W\d_]\w*)=({_NUMBER})(?=$|[_ ;]|[-,][^\W\d])")
_SAMPLED_CASES = 4  # read to find out whether the cases have parameters


def read_case_parameters(paths: Sequence[Path], layout: ArrayLayout) -> list[dict[str, Cell]]:
    """Return each case's parameters. A damaged file has none, and reading its mesh reports it."""
    files = [path for path in paths if (file_format := get_format(path)) and file_format.parameters]
    results = dict(zip(files, map_files(partial(read_file_parameters, layout=layout), files), strict=True))
    rows = []
    for path in paths:
        stored = results.get(path, {})
        rows.append(_parse_name(path) | _read_plaid_scalars(path) | read_sweep_parameters(path))
        rows[-1].update({} if isinstance(stored, InputError) else stored)
    return rows


def add_case_parameters(
    table: ParameterTable | None, paths: Sequence[Path], layout: ArrayLayout, names: Collection[str] | None
) -> ParameterTable | None:
    """Return `table` with a column for each parameter that it lacks, if one of `names` is among those.

    None for `names` stands for all parameters.
    """

    def build_part(case_paths: Sequence[Path]) -> TablePart:
        rows = read_case_parameters(case_paths, layout)
        header = list(dict.fromkeys(name for row in rows for name in row))
        header = [name for name in header if not (table and table.has_column(name))]
        cells = [[row.get(name, "") for name in header] for row in rows]
        return TablePart(Sheet(paths[0], header, cells, [1] * len(rows), ""), case_paths)

    if names is not None and all(table and table.has_column(name) for name in names):
        return table
    sample = build_part(paths[:: len(paths) // _SAMPLED_CASES + 1])
    if not any(map(sample.has_column, sample.sheet.header if names is None else names)):
        return table
    part = build_part(paths)
    return ParameterTable(table.path if table else paths[0], [*(table.parts if table else ()), part])


def _parse_name(path: Path) -> dict[str, Cell]:
    """Read NAME=VALUE pairs and AirfRANS's operating point from the name of the case and of its directory."""
    path = Path(get_absolute_path(path))
    parameters: dict[str, Cell] = {}
    for name in path.parent.name, path.name[: -len(get_suffix(path))] if get_format(path) else path.name:
        match = _AIRFRANS_NAME.match(name)
        pairs = match.groupdict().items() if match else _ASSIGNMENT.findall(name)
        parameters |= {key: float(text) for key, text in pairs}
    return parameters


def _read_plaid_scalars(path: Path) -> dict[str, Cell]:
    """Earlier versions of PLAID keep a sample's scalars in a file beside the directory `meshes`."""
    scalars_path = (
        Path(get_absolute_path(path)).parent.with_name("scalars.csv") if is_plaid_mesh(path) else None
    )
    if not (scalars_path and scalars_path.is_file()):
        return {}
    table = read_table(scalars_path)
    cells = {name: table.parse_column(name)[0] for name in table.columns}
    return {name: cell for name, cell in cells.items() if not isinstance(cell, InputError)}
