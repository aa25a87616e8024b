"""The records of an Abaqus results file (`.fil`), ASCII or binary, as one array of 8-byte words.

pybaqus is not used: it merges section points and modes, and drops element types and continuation records.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

END_OF_INCREMENT = 2001
_BLOCK_WORDS = 512
_BINARY_BLOCK = np.dtype([("head", "<i4"), ("words", "<i8", _BLOCK_WORDS), ("tail", "<i4")])
_ASCII_START = re.compile(rb"\s*\*I [12]\d+I 4(19\d\d|2000)")
_BINARY_START = (8 * _BLOCK_WORDS).to_bytes(4, "little")
_TEXT_WORD = re.compile(rb"A(.{8})", re.S)


@dataclass(frozen=True)
class Records:
    """Records with a key and attributes. Methods take record indices, and count attributes from 0."""

    words: np.ndarray  # int64
    starts: np.ndarray  # the first attribute of each record
    lengths: np.ndarray  # the number of its attributes
    keys: np.ndarray

    def get_integers(self, indices: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        """An integer fills only the lower half of its word. Attributes beyond the record's end are 0."""
        return self._get_words(indices, columns).astype(np.int32)

    def get_floats(self, indices: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        return self._get_words(indices, columns).view(np.float64)

    def get_text(self, index: int, first_column: int, word_count: int = 1) -> str:
        start = self.starts[index] + first_column
        return self.words[start : start + word_count].tobytes().decode("latin-1").strip()

    def _get_words(self, indices: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        rows = np.expand_dims(indices, -1) if np.ndim(columns) else indices
        return np.asarray(
            self.words.take(self.starts[rows] + columns, mode="clip") * (columns < self.lengths[rows])
        )


def has_record_signature(head: bytes) -> bool:
    return bool(_ASCII_START.match(head)) or head.startswith(_BINARY_START)


def parse_records(data: bytes) -> Records:
    """Each record starts with its length in words and its key."""
    words, starts = _split_binary(data) if data.startswith(_BINARY_START) else _split_ascii(data)
    lengths, keys = words[starts + np.arange(2)[:, None]].astype(np.int32)
    if keys[-1] != END_OF_INCREMENT:
        raise ValueError("it ends early")
    if ((np.diff(starts) != lengths[:-1]) & (keys[:-1] != END_OF_INCREMENT)).any():
        raise ValueError("a record does not have the length that it states")
    return Records(words, starts + 2, lengths - 2, keys)


def _split_binary(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the words and the start of each record. Zeros pad the last block of an increment."""
    if len(data) % _BINARY_BLOCK.itemsize:
        raise ValueError("it ends early")
    words = np.frombuffer(data, _BINARY_BLOCK)["words"].flatten()
    lengths = words.astype(np.int32).data
    starts = []
    position = 0
    while position < len(words) - 1:
        if lengths[position] < 2:
            position += _BLOCK_WORDS - position % _BLOCK_WORDS
        else:
            starts.append(position)
            position += lengths[position]
    return words, np.array(starts)


def _split_ascii(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the words and the start of each record, which an asterisk marks.

    A word is `A` and 8 characters, `D` and 22 characters, or `I`, a 2-character count and the digits.
    """
    pieces = _TEXT_WORD.split(data.replace(b"\r", b"").replace(b"\n", b""))
    characters = np.frombuffer(b"A".join(pieces[::2]) + b" " * 24, np.uint8)
    # A float is found by its decimal point, since its exponent has a D too.
    positions = np.flatnonzero((characters == ord("I")) | (characters == ord(".")) | (characters == ord("A")))
    kinds = characters[positions]
    starts = np.searchsorted(positions, np.flatnonzero(characters == ord("*")))
    if starts[-1] != len(positions) - 2:
        raise ValueError("it ends early")
    words = np.empty(len(positions), np.int64)
    words[kinds == ord("A")] = np.frombuffer(b"".join(pieces[1::2]), np.int64)
    words[kinds == ord("I")] = _parse_integers(characters, positions[kinds == ord("I")])
    words[kinds == ord(".")] = _parse_floats(characters, positions[kinds == ord(".")] - 2).view(np.int64)
    return words, starts


def _parse_integers(characters: np.ndarray, positions: np.ndarray) -> np.ndarray:
    digit_counts = (characters[positions + 1] & 15) * 10 + (characters[positions + 2] & 15)
    values = np.zeros(len(positions), np.int64)
    for count in np.flatnonzero(np.bincount(digit_counts)).tolist():
        mask = digit_counts == count
        digits = sliding_window_view(characters, count)[positions[mask] + 3]
        is_negative = digits[:, 0] == ord("-")
        digits[is_negative, 0] = ord("0")
        if (digits - np.uint8(ord("0")) > 9).any():
            raise ValueError("an integer has a character that is not a digit")
        values[mask] = (digits & 15) @ 10 ** np.arange(count)[::-1] * np.where(is_negative, -1, 1)
    return values


def _parse_floats(characters: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Fortran omits the letter of an exponent of three digits: 1.0D-99, but 1.0-100."""
    fields = sliding_window_view(characters, 23)[positions]
    has_letter = fields[:, 18] > ord("9")
    fields[~has_letter, 19:] = fields[~has_letter, 18:22]
    fields[has_letter, 22] = ord(" ")
    fields[:, 18] = ord("E")
    return fields.view("S23").ravel().astype(np.float64)
