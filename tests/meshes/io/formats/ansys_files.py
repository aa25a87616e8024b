"""Writers of small Ansys result and archive files."""

from dataclasses import dataclass, field

import numpy as np

_CORNERS = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))], float)
HEX_EDGES = np.array([list(map(int, edge)) for edge in "01 12 23 30 45 56 67 74 04 15 26 37".split()])  # noqa: SIM905
HEX20 = np.concatenate([_CORNERS, _CORNERS[HEX_EDGES].mean(axis=1)])
_TABLE_COLUMNS = {"ENS": 2, "EEL": 5, "EPL": 6, "EUL": 9, "EFX": 10}
_TYPE_FLAGS = {"float64": 0, "float32": 0x40, "int32": 0x80, "int16": 0xC0}


@dataclass
class ResultSet:
    time: float
    solution: np.ndarray  # [node count, DOF count]
    records: dict = field(default_factory=dict)  # for each element, values or an integer offset
    dofs: tuple = (1, 2, 3)
    substep: int = 1
    is_imaginary: bool = False
    node_positions: tuple = ()  # of a partial solution, counted from 1


def encode_record(values, dtype="int32", is_sparse=False):
    values = np.asarray(values, dtype).ravel()
    data = values.tobytes()
    if is_sparse:
        mask = sum(1 << index for index in np.flatnonzero(values).tolist())
        data = np.uint32([len(values), mask]).tobytes() + values[values != 0].tobytes()
        data += b"\0" * (-len(data) % 4)
    length = np.uint32(len(data) // 4).tobytes()
    return length + bytes([0, 0, 0, _TYPE_FLAGS[dtype] | 8 * is_sparse]) + data + length


def encode_header(length, values):
    """Encode `values`, whose keys are positions counted from 1, as in Ansys's manual."""
    return encode_record([values.get(position, 0) for position in range(1, length + 1)])


def encode_indexed_records(records, dtype="int64"):
    """Prefix `records` with a record of their offsets."""
    index_length = len(records) * np.dtype(dtype).itemsize // 4 + 3
    offsets = index_length + np.cumsum([0] + [len(record) // 4 for record in records[:-1]])
    return encode_record(offsets.astype(dtype).view(np.int32)) + b"".join(records)


def encode_element_results(records, index):
    stored = []
    table = np.zeros(25, int)
    for name, values in records.items():
        if isinstance(values[index], int):
            table[_TABLE_COLUMNS[name]] = values[index]
        else:
            table[_TABLE_COLUMNS[name]] = 1
            stored.append((name, encode_record(values[index], "float32", np.size(values[index]) < 32)))
    offset = len(encode_record(table, "int16", True)) // 4
    for name, record in stored:
        table[_TABLE_COLUMNS[name]] = offset
        offset += len(record) // 4
    return encode_record(table, "int16", True) + b"".join(record for _, record in stored)


def encode_set(result_set, element_count):
    solution = encode_record(result_set.solution, "float64")
    if result_set.node_positions:
        solution += encode_record(result_set.node_positions)
    header = {3: len(result_set.solution), 16: 1, 19: result_set.is_imaginary, 20: len(result_set.dofs)}
    header |= dict(enumerate(result_set.dofs, 21)) | {105: 203, 119: 203 + len(solution) // 4}
    elements = [encode_element_results(result_set.records, index) for index in range(element_count)]
    return encode_header(200, header) + solution + encode_indexed_records(elements)


def write_result(path, points, elements, types, sets, header=None):
    """Write a result file.

    Args:
        points: The coordinates of the nodes 1, 2, ..., and optionally their Euler angles.
        elements: The type id and node ids of each.
        types: By type id, the element's number, its count of nodes with results, and its KEYOPTs.
        header: Further values of the result header, by position.
    """
    data = bytearray(4 * (103 + 83))

    def append_data(record):
        data.extend(record)
        return (len(data) - len(record)) // 4

    node_ids = np.arange(1, len(points) + 1)
    nodes = np.c_[node_ids, points, np.zeros((len(points), 6 - np.shape(points)[1]))]
    type_records = [
        encode_header(100, {1: type_id, 2: number, 94: count} | {2 + key: options[key] for key in options})
        for type_id, (number, count, options) in types.items()
    ]
    element_records = [
        encode_record([1, type_id, 1, 1, 0, 0, 0, 0, element_id, 0, *element_nodes])
        for element_id, (type_id, element_nodes) in enumerate(elements, 1)
    ]
    geometry = {2: len(types), 4: len(points), 5: len(elements)}
    geometry[21] = append_data(encode_indexed_records(type_records, "int32"))
    geometry[27] = append_data(b"".join(encode_record(row, "float64") for row in nodes))
    geometry[29] = append_data(encode_indexed_records(element_records))
    set_pointers = [append_data(encode_set(each, len(elements))) for each in sets]
    values = {1: 12, 3: len(points), 4: len(sets), 7: len(elements), 9: len(sets), 21: 1, 36: 2**31 - 1}
    values |= {40: 1 << 26, 49: len(points)}
    values[11] = append_data(encode_record(set_pointers + [0] * len(sets)))
    values[12] = append_data(encode_record([each.time for each in sets], "float64"))
    values[13] = append_data(encode_record([(1, each.substep, 1) for each in sets]))
    values[14] = append_data(encode_record(np.arange(1, len(elements) + 1)))
    values[15] = append_data(encode_record(node_ids))
    values[16] = append_data(encode_header(80, geometry))
    values[23] = len(data) // 4
    release = int.from_bytes(b"21.1")
    data[: 4 * (103 + 83)] = encode_header(100, {1: 12, 10: release}) + encode_header(
        80, values | (header or {})
    )
    path.write_bytes(data)
    return path


def format_integers(values, line_length, width=9):
    lines = (values[start : start + line_length] for start in range(0, len(values), line_length))
    return "".join("".join(f"{value:{width}d}" for value in line) + "\n" for line in lines)


def format_nodes(points, first_id=1):
    """Ansys omits trailing zeros."""
    lines = [
        f"{node_id:9d}{0:9d}{0:9d}" + "".join(f"{value:21.13E}" for value in np.trim_zeros(point, "b"))
        for node_id, point in enumerate(np.asarray(points, float), first_id)
    ]
    return "\n".join(["NBLOCK,6,SOLID,9999,9999", "(3i9,6e21.13e3)", *lines, "N,R5.3,LOC,       -1,\n"])


def format_elements(elements, first_id=1):
    lines = [
        format_integers([1, type_id, 1, 1, 0, 0, 0, 0, len(nodes), 0, element_id, *nodes], 19)
        for element_id, (type_id, nodes) in enumerate(elements, first_id)
    ]
    return "EBLOCK,19,SOLID,9999,9999\n(19i9)\n" + "".join(lines) + "       -1\n"


def format_component(name, entity, values):
    return f"CMBLOCK,{name:8},{entity},{len(values):8d}  ! comment\n(8i10)\n" + format_integers(values, 8, 10)
