"""The records of a Tecplot ASCII file, parsed into zones.

meshio reads one zone. VTK's reader misreads shared, passive and repeated values, and rounds to float32.
"""

import math
import re

import numpy as np

from gnocli.errors import InputError
from gnocli.meshes.io.formats.tecplot_zones import (
    ELEMENT_TYPES,
    EXPORT_ADVICE,
    FACE_BASED_TYPES,
    SOLUTION_FILE_CAUSE,
    Zone,
    build_face_based_cells,
    build_ordered_cells,
    check_unique_variables,
)
from gnocli.meshes.io.numbering import build_uniform_cells
from gnocli.meshes.mesh import Cells

_RECORD = re.compile(
    r"\n[ \t]*(TITLE|FILETYPE|VARIABLES|ZONE|TEXT|GEOMETRY|CUSTOMLABELS|DATASETAUXDATA|VARAUXDATA)\b", re.I
)
_QUOTED = r'"(?:[^"\\]|\\.)*"' + r"|'[^'\n]*'"
_OPTION = re.compile(
    rf"[\s,]*(AUXDATA\s+)?([A-Z_][\w.]*)\s*=\s*({_QUOTED}|\([^)]*\)|\[[^\]]*\]|[^\s,]+)", re.I
)
_NEIGHBOR_COUNTS = ("FACENEIGHBORCONNECTIONS", "NUMCONNECTEDBOUNDARYFACES")
_ALIASES = {"NODES": "N", "ELEMENTS": "E", "DATAPACKING": "F", "ET": "ZONETYPE"}
# A record that continues the line of an earlier one, or a string, in which no record starts
_INLINE_RECORD = re.compile(rf"({_QUOTED}|#.*)|(?<=[\s,])(?=(?:VARIABLES|ZONE[ \t,]+\w+)\s*=)", re.I)
_HEADER_LENGTH = 10_000  # characters that are searched for such records
_DATA_LINE = re.compile(r"\n(?=[ \t]*[-+.\d])")


def parse_zones(text: str) -> list[Zone]:
    header = _INLINE_RECORD.sub(lambda match: match[1] or "\n", text[:_HEADER_LENGTH])
    text = f"\n{header}{text[_HEADER_LENGTH:]}"
    _, *records = _RECORD.split(re.sub(r"\n[ \t]*#.*", "", text) if "#" in text else text)
    variables: list[str] = []
    zones: list[Zone] = []
    for keyword, body in zip(map(str.upper, records[::2]), records[1::2], strict=True):
        if keyword == "FILETYPE" and "SOLUTION" in body.upper():
            raise InputError(SOLUTION_FILE_CAUSE)
        if keyword == "VARIABLES":
            names, *data = _DATA_LINE.split(body, 1)
            words = re.findall(rf"{_QUOTED}|[^\s,=]+", names)
            variables = [word[1:-1].strip() if word[0] in "\"'" else word for word in words]
            check_unique_variables(variables)
            if data:  # a list of points needs no ZONE record
                zones.append(_parse_zone(f"F=POINT {data[0]}", variables, zones))
        elif keyword == "ZONE" and variables:
            zones.append(_parse_zone(body, variables, zones))
    if not zones:
        raise InputError(f"has no Tecplot VARIABLES record followed by a ZONE; {EXPORT_ADVICE}")
    return zones


def _parse_zone(body: str, variables: list[str], earlier_zones: list[Zone]) -> Zone:
    options, data = _parse_options(body)
    title = options.get("T", "").strip() or f"zone_{len(earlier_zones) + 1}"
    default_type = "QUADRILATERAL" if options.get("F", "").upper().startswith("FE") else "ORDERED"
    zone_type = options.get("ZONETYPE", default_type).upper().removeprefix("FE")
    if "NV" in options or zone_type not in (*ELEMENT_TYPES, *FACE_BASED_TYPES, "ORDERED"):
        feature = "NV" if "NV" in options else f"ZONETYPE={options['ZONETYPE']}"
        raise InputError(f'gno has no reader for {feature} in the zone "{title}"; {EXPORT_ADVICE}')
    sources, cell_source = _find_shared_data(options, variables, earlier_zones)
    passive = _select_variables(options.get("PASSIVEVARLIST", ""), variables)
    stored = [name for name in variables if name not in sources and name not in passive]
    centered = _find_cell_centered(options.get("VARLOCATION", ""), variables)
    numbers = _parse_numbers(data)

    cells: Cells | None
    if zone_type == "ORDERED":
        options.setdefault("I", str(len(numbers) // max(len(stored), 1)))
        shape = [int(options.get(axis, 1)) for axis in "IJK"]
        point_count = math.prod(shape)
        if stored and point_count > 8 * len(numbers):
            raise ValueError(f'it ends early, in the zone "{title}"')
        cells = build_ordered_cells(shape, has_cell_values=bool(centered))
        cell_count = len(cells)
    else:  # older files give the counts as I and J
        point_count = int(options.get("N", options.get("I", 0)))
        cell_count = int(options.get("E", options.get("J", 0)))
        if not point_count:
            raise InputError(f'the zone "{title}" states no number of nodes; add N= and E= to its header')
        cells = cell_source.cells if cell_source else None

    sizes = [cell_count if name in centered else point_count for name in stored]
    value_count = sum(sizes)
    expected_count = value_count + (
        _count_cell_numbers(zone_type, options, cell_count) if cells is None else 0
    )
    # A list of neighbouring faces, which the cells do not need, ends the zone.
    has_neighbors = any(int(options.get(key, 0)) for key in _NEIGHBOR_COUNTS)
    if len(numbers) < expected_count or (len(numbers) > expected_count and not has_neighbors):
        raise ValueError(f'the zone "{title}" has {len(numbers)} numbers instead of {expected_count}')
    if cells is None:
        cells = _build_cells(zone_type, options, cell_count, numbers[value_count:expected_count])
    is_block_packed = centered or zone_type in FACE_BASED_TYPES
    if is_block_packed or not _is_point_packed(options, data, len(stored), point_count):
        columns = np.split(numbers[:value_count], np.cumsum(sizes))[:-1]
    else:
        columns = list(numbers[:value_count].reshape(point_count, len(stored)).T.copy())

    time = float(options["SOLUTIONTIME"].upper().replace("D", "E")) if "SOLUTIONTIME" in options else None
    zone = Zone(title, time, int(options["STRANDID"]) if "STRANDID" in options else None, cells, {}, {})
    stored_values = dict(zip(stored, columns, strict=True))
    for name in variables:
        if name in stored_values:
            (zone.cell_values if name in centered else zone.point_values)[name] = stored_values[name]
        elif name in sources:
            zone.share_variable(name, sources[name])
    return zone


def _count_cell_numbers(zone_type: str, options: dict[str, str], cell_count: int) -> int:
    """Return the length of a zone's connectivity list or face map."""
    if zone_type in ELEMENT_TYPES:
        return cell_count * ELEMENT_TYPES[zone_type][0]
    if zone_type == "POLYGON":
        return 4 * int(options["FACES"])
    return 3 * int(options["FACES"]) + int(options["TOTALNUMFACENODES"])


def _build_cells(zone_type: str, options: dict[str, str], cell_count: int, numbers: np.ndarray) -> Cells:
    indices = numbers.astype(np.int64) - 1
    if zone_type in ELEMENT_TYPES:
        node_count, cell_type = ELEMENT_TYPES[zone_type]
        return build_uniform_cells(cell_type, indices.reshape(-1, node_count))
    face_count = int(options["FACES"])
    sizes, nodes, neighbors = np.split(indices, [face_count * (zone_type == "POLYHEDRON"), -2 * face_count])
    face_sizes = sizes + 1 if len(sizes) else np.full(face_count, 2)
    return build_face_based_cells(zone_type, face_sizes, nodes, neighbors, cell_count)


def _parse_options(body: str) -> tuple[dict[str, str], str]:
    """Return the options in a zone's header, and the text after them."""
    options = {}
    position = 0
    while match := _OPTION.match(body, position):
        if not match[1]:
            options[_ALIASES.get(match[2].upper(), match[2].upper())] = match[3].strip("\"'")
        position = match.end()
    return options, body[position:]


def _is_point_packed(options: dict[str, str], data: str, variable_count: int, point_count: int) -> bool:
    """The default packing differs between versions of Tecplot, so the lines decide where none is stated."""
    if "F" in options:
        return "POINT" in options["F"].upper()
    lines = data.replace(",", " ").strip().split("\n", point_count)[:point_count]
    return all(len(line.split()) == variable_count for line in lines)


def _parse_numbers(data: str) -> np.ndarray:
    data = data.replace(",", " ").replace("D", "E").replace("d", "e")
    if "*" in data:  # 3*0.5 is 0.5 0.5 0.5
        data = re.sub(r"(\d+)\*(\S+)", lambda match: f"{match[2]} " * int(match[1]), data)
    try:
        return np.zeros(0) if data.isspace() else np.fromstring(data, sep=" ")
    except ValueError:  # Fortran writes 0.1E-100 as 0.1-100
        return np.fromstring(re.sub(r"(?<=\d)(?=[-+]\d{3}(?!\S))", "E", data), sep=" ")


def _select_variables(ranges: str, variables: list[str]) -> list[str]:
    """Return the variables in a list such as [1-3,5]."""
    pairs = re.findall(r"(\d+)(?:\s*-\s*(\d+))?", ranges)
    return [name for first, last in pairs for name in variables[int(first) - 1 : int(last or first)]]


def _find_cell_centered(option: str, variables: list[str]) -> list[str]:
    if "=" in option:
        ranges = re.findall(r"(\[[^\]]*\]|\d+)\s*=\s*CELLCENTERED", option.upper())
        return _select_variables(",".join(ranges), variables)
    locations = re.findall(r"NODAL|CELLCENTERED", option.upper())
    return [name for name, location in zip(variables, locations, strict=False) if location != "NODAL"]


def _find_shared_data(
    options: dict[str, str], variables: list[str], earlier_zones: list[Zone]
) -> tuple[dict[str, Zone], Zone | None]:
    """Return the zone that holds each shared variable, and the one that holds the connectivity."""
    sources: dict[str, Zone] = {}
    for ranges, number in re.findall(r"\[([^\]]*)\](?:\s*=\s*(\d+))?", options.get("VARSHARELIST", "")):
        sources |= dict.fromkeys(_select_variables(ranges, variables), earlier_zones[int(number or 0) - 1])
    duplicates = options.get("D", "")  # the older syntax, which refers to the previous zone
    for name in _select_variables(duplicates, variables):
        sources[name] = earlier_zones[-1]
    if number := int(options.get("CONNECTIVITYSHAREZONE", 0)):
        return sources, earlier_zones[number - 1]
    return sources, earlier_zones[-1] if "FECONNECT" in duplicates.upper() else None
