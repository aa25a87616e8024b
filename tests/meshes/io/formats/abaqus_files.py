"""Writers of small Abaqus results files. A record is a tuple of its key and attributes."""

import struct


def create_model(points, elements, dof_positions=(1, 2, 3), other_records=()):
    """`elements` has the type name and node ids of each."""
    records = [(1921, "6.23-1", "01-Jan-2", "025", "00:00:00", len(elements), len(points), 1.0)]
    records += [(1900, element_id, name, *nodes) for element_id, (name, nodes) in enumerate(elements, 1)]
    records += [(1901, node_id, *map(float, point)) for node_id, point in enumerate(points, 1)]
    return [*records, *other_records, (1902, *dof_positions, *[0] * 28), (2001,)]


def create_increment(time, records, procedure=1):
    return [(2000, time, time, 0.0, 0.0, procedure, 1, 1, 0, 0.0, 0.0, 1.0, ""), *records, (2001,)]


def create_header(item_id, point=1, section_point=0, location=0, direct_count=3, shear_count=3):
    return (1, item_id, point, section_point, location, "", direct_count, shear_count, 0, 0)


def format_word(value):
    if isinstance(value, str):
        return f"A{value:8}"
    if isinstance(value, int):
        return f"I{len(str(value)):2}{value}"
    mantissa, exponent = f"{value: .15E}".split("E")
    return f"D{mantissa}{exponent:D>4}"


def write_ascii(path, records, newline="\n"):
    text = ""
    for record in records:
        text += "*" + "".join(map(format_word, (len(record) + 1, *record)))
        if record == (2001,):
            text += " " * (-len(text) % 80 + 80)
    path.write_text(
        "".join(text[start : start + 80] + "\n" for start in range(0, len(text), 80)), newline=newline
    )
    return path


def encode_word(value):
    """The upper half of an integer's word is undefined."""
    if isinstance(value, str):
        return f"{value:8}".encode()
    return struct.pack("<ii", value, 7) if isinstance(value, int) else struct.pack("<d", value)


def write_binary(path, records):
    """The last record of an increment extends to the end of a block of 512 words."""
    data = b""
    for record in records:
        padding = -(len(data) // 8 + 2) % 512 if record == (2001,) else 0
        data += b"".join(map(encode_word, (len(record) + 1 + padding, *record))) + bytes(8 * padding)
    marker = struct.pack("<i", 4096)
    path.write_bytes(
        b"".join(marker + data[start : start + 4096] + marker for start in range(0, len(data), 4096))
    )
    return path
