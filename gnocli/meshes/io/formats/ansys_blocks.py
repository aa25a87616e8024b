"""The numbers in the fixed-width lines of an Ansys archive file's NBLOCK, EBLOCK, ETBLOCK or CMBLOCK."""

import re

import numpy as np

from gnocli.runtime.jit import compile_kernel, compile_subroutine

_FORMAT = re.compile(rb"[ \t]*\((.*)\).*\n")
_DESCRIPTOR = re.compile(rb"(\d*)[iegfa](\d+)[^,]*", re.I)
_CHUNK_LINES = 8192
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])
_NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_D, _LOWER_E = b"\n +-.09de"


def parse_block(
    data: bytes, position: int, dtype: type, value_count: int | None = None
) -> tuple[np.ndarray, int]:
    """Return the values [line count, field count] of a block, and the position after it.

    A blank or omitted field is 0. The counts in a block's command may be too high, so they are not used.

    Args:
        data: The file, which ends with a newline.
        position: The start of the block's Fortran format, such as `(19i9)`.
        dtype: The type of the result.
        value_count: The number of values, in a block that does not end with -1 or a command.
    """
    if not (match := _FORMAT.match(data, position)):
        raise ValueError("a block has no format line")
    widths = np.array(
        [int(width) for count, width in _DESCRIPTOR.findall(match[1]) for _ in range(int(count or 1))]
    )
    characters = np.frombuffer(data, np.uint8)
    position = match.end()
    has_terminator = value_count is None
    buffer = np.empty((_CHUNK_LINES if value_count is None else -(-value_count // len(widths)), len(widths)))
    chunks: list[np.ndarray] = []
    while True:
        line_count, position = _parse_lines(characters, position, widths, buffer)
        if not np.isfinite(buffer[:line_count]).all():
            raise ValueError("a line of a block does not match the block's format")
        chunks.append(buffer[:line_count].astype(dtype))
        if line_count < len(buffer) and (position == len(data) or not has_terminator):
            raise ValueError("it ends early")
        if line_count < len(buffer) or not has_terminator:
            return np.concatenate(chunks), position


@compile_subroutine
def _parse_field(characters: np.ndarray, position: int, stop: int) -> tuple[float, int]:
    """Return the number that ends at `stop` or a newline, or NaN; and the position after it."""
    while position < stop and characters[np.uint64(position)] == _SPACE:
        position += 1
    mantissa = 0.0
    sign = 1.0
    has_point = False
    exponent = 0
    while position < stop:
        character = characters[np.uint64(position)]
        if _ZERO <= character <= _NINE:
            mantissa = 10 * mantissa + (character - _ZERO)
            exponent -= int(has_point)
        elif character == _POINT:
            has_point = True
        elif character == _MINUS and not has_point:
            sign = -1.0
        elif character == _NEWLINE or (has_point and character > _SPACE):
            break
        elif character > _SPACE and character != _PLUS:
            sign = np.nan
        position += 1
    stated_exponent = 0
    exponent_sign = 1
    while position < stop:
        character = characters[np.uint64(position)]
        if _ZERO <= character <= _NINE:
            stated_exponent = 10 * stated_exponent + (character & 15)
        elif character == _NEWLINE:
            break
        elif character == _MINUS:
            exponent_sign = -1
        elif character > _SPACE and character != _PLUS and not _LOWER_D <= character | 32 <= _LOWER_E:
            sign = np.nan
        position += 1
    exponent += exponent_sign * stated_exponent
    if exponent == 0:
        return sign * mantissa, position
    power = _POWERS_OF_TEN[min(abs(exponent), len(_POWERS_OF_TEN) - 1)]
    return sign * (mantissa / power if exponent < 0 else mantissa * power), position


@compile_kernel
def _parse_lines(
    characters: np.ndarray, position: int, widths: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Fill `rows` up to a command or a line that is -1. Return the line count and the next position."""
    count = 0
    while count < len(rows) and position < len(characters):
        start = position
        if characters[start] > _NINE or characters[start] in (ord("!"), ord("*"), ord("/")):
            break
        nonzero_count = 0
        for column, width in enumerate(widths):
            rows[count, column], position = _parse_field(characters, position, position + width)
            nonzero_count += rows[count, column] != 0
        if nonzero_count == 1 and rows[count, 0] == -1:
            return count, start
        while characters[position] != _NEWLINE:
            position += 1
        position += 1
        count += nonzero_count > 0
    return count, position
