"""Nastran bulk data as cards of fields, from small-field, large-field and free-field lines."""

# L lines, C cards

import re
from bisect import bisect
from collections import defaultdict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gnocli.meshes.concatenation import compute_offsets

_MAX_WIDTH = 64  # of a free field, with its padding
_IMPLIED_EXPONENT = re.compile(rb"[+-](?<=[\d.].)")  # 1.5-3 is 1.5E-3


class CardTable:
    """The cards of upper-case `text`. Fields are counted from 0, without names and continuation markers.

    Attributes:
        names: [C] bytes, without the * of a large-field card.
    """

    def __init__(self, text: str) -> None:
        text = re.sub(r"\$.*", "", f"\n{text}\n")
        text = re.sub(r",[ \t]*\n(?=[-\d.])", ",", text)  # a free-field line may break after a comma
        data = re.sub(rb"\n(?:#|//).*|\n[ \t]*(?=\n)", b"", text.encode("ascii", "replace")).expandtabs(8)
        self._data = data
        self._buffer = np.frombuffer(data + b" " * 2 * _MAX_WIDTH, np.uint8)
        newlines = np.flatnonzero(self._buffer == ord("\n"))
        self._starts = newlines[:-1] + 1
        self._ends = newlines[1:]
        self._commas = np.append(np.flatnonzero(self._buffer == ord(",")), len(data) + _MAX_WIDTH)
        self._first_commas = np.searchsorted(self._commas, self._starts)
        first_comma_offsets = self._commas[self._first_commas]
        self._is_free = first_comma_offsets < np.minimum(self._starts + 72, self._ends)
        head_ends = np.where(self._is_free, first_comma_offsets, np.minimum(self._starts + 8, self._ends))
        heads = self._slice_text(self._starts, head_ends)
        self._capacities = np.where(np.strings.find(heads, b"*") >= 0, 4, 8)
        self._field_counts, markers = self._split_markers()
        is_first = ~np.isin(heads.astype("S1"), [b"", b"+", b"*"])
        self._order = _sort_lines(is_first, np.strings.lstrip(heads, b"+* "), markers)
        is_first = is_first[self._order]
        self._offsets = compute_offsets(self._compute_line_sizes(is_first))  # [L + 1], in `_order`
        self._first_lines = np.append(np.flatnonzero(is_first), len(is_first))  # [C + 1], in `_order`
        self._card_sizes = np.diff(self._offsets[self._first_lines])
        self.names = np.strings.rstrip(heads[self._order[is_first]], b"* ")

    def get_texts(self, cards: np.ndarray, index: int | np.ndarray) -> np.ndarray:
        """Return field `index` of each of `cards` as bytes, which are empty for a blank or omitted field."""
        positions = self._offsets[self._first_lines[cards]] + index
        ranks = (
            np.minimum(np.searchsorted(self._offsets, positions, "right"), self._first_lines[cards + 1]) - 1
        )
        lines = self._order[ranks]
        columns = positions - self._offsets[ranks]
        widths = 64 // self._capacities[lines]
        starts = self._starts[lines] + 8 + columns * widths
        ends = starts + widths
        if (is_free := self._is_free[lines]).any():
            commas = self._first_commas[lines] + columns
            starts = np.where(is_free, self._commas.take(commas, mode="clip") + 1, starts)
            ends = np.where(is_free, self._commas.take(commas + 1, mode="clip"), ends)
        ends = np.where(columns < self._field_counts[lines], np.minimum(ends, self._ends[lines]), 0)
        return self._slice_text(starts, ends)

    def get_integers(self, cards: np.ndarray, index: int, default: int | np.ndarray = 0) -> np.ndarray:
        rows = np.flatnonzero(self._card_sizes[cards] > index)
        texts = self.get_texts(cards[rows], index)
        is_given = texts != b""
        values = np.full(len(cards), default, np.int64)
        values[rows[is_given]] = texts[is_given].astype(np.int64)
        return values

    def get_reals(self, cards: np.ndarray, index: int) -> np.ndarray:
        texts = self.get_texts(cards, index)
        joined = b",".join(np.where(texts == b"", b"0", texts).tolist()).replace(b" ", b"")
        numbers = _IMPLIED_EXPONENT.sub(rb"E\g<0>", joined.replace(b"D", b"E")).split(b",")
        return np.array(numbers[: len(texts)], np.float64)

    def get_fields(self, card: int) -> list[str]:
        """Return all fields of one card."""
        count = self._card_sizes[card]
        return self.get_texts(np.full(count, card), np.arange(count)).astype(str).tolist()

    def find_replications(self) -> np.ndarray:
        """Return the cards that contain =, or * in a data field."""
        asterisks = np.flatnonzero(self._buffer == ord("*"))
        lines = np.searchsorted(self._ends, asterisks)
        columns = asterisks - self._starts[lines]
        is_data = np.where(
            self._is_free[lines],
            asterisks > self._commas[self._first_commas[lines]],
            (columns >= 8) & (columns < 72),
        )
        is_data &= np.isin(self._buffer[asterisks + 1], list(b"(+-.0123456789"))
        lines = np.append(
            lines[is_data], np.searchsorted(self._ends, np.flatnonzero(self._buffer == ord("=")))
        )
        cards = np.searchsorted(self._first_lines, np.flatnonzero(np.isin(self._order, lines)), "right") - 1
        return np.unique(cards[cards >= 0])

    def replace_cards(self, texts: dict[int, str]) -> "CardTable":
        """Return the table in which each card of `texts` is replaced by its lines there."""
        lines = self._data.decode().split("\n")[1:]
        for card, text in texts.items():
            first, *continuations = self._order[self._first_lines[card] : self._first_lines[card + 1]]
            lines[first] = text
            for line in continuations:
                lines[line] = ""
        return CardTable("\n".join(lines))

    def _slice_text(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        lengths = ends - starts
        width = int(np.clip(lengths.max(initial=1), 1, _MAX_WIDTH))
        characters = sliding_window_view(self._buffer, width)[np.minimum(starts, len(self._data))]
        characters *= np.arange(width) < lengths[:, None]
        return np.strings.strip(characters.view(f"S{width}")[:, 0])

    def _split_markers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's count of data fields, and its continuation marker without the + or *."""
        last_commas = np.searchsorted(self._commas, self._ends) - 1
        counts = last_commas + 1 - self._first_commas
        starts = np.where(self._is_free, self._commas[last_commas] + 1, self._starts + 72)
        ends = np.where(self._is_free, self._ends, np.minimum(self._ends, self._starts + 80))
        markers = self._slice_text(starts, ends)
        labels = np.strings.lstrip(markers, b"+* ")
        numeric = [bytes([character]) for character in b"(-.0123456789"]
        is_marker = np.where(
            counts == self._capacities + 1,
            ~np.isin(markers.astype("S1"), numeric),
            np.where(
                markers == b"",
                counts > self._capacities,
                (labels != markers) & ~np.isin(labels.astype("S1"), numeric),
            ),
        )
        labels[self._is_free & ~is_marker] = b""
        return np.where(self._is_free, counts - is_marker, self._capacities), labels

    def _compute_line_sizes(self, is_first: np.ndarray) -> np.ndarray:
        """Return the padded field counts. A small-field line starts a row, even after half of one."""
        capacities = self._capacities[self._order]
        sizes = np.maximum(-(-self._field_counts[self._order] // capacities), 1) * capacities
        starts_row = is_first | (capacities == 8)
        runs = np.cumsum(starts_row)
        row_starts = np.flatnonzero(starts_row[1:]) + 1
        sizes[row_starts - 1] += np.bincount(runs, sizes).astype(np.int64)[runs[row_starts - 1]] % 8
        return sizes


def _sort_lines(is_first: np.ndarray, labels: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Return the order [L] in which each continuation follows the line with its marker, wherever it lies."""
    lines = np.arange(len(labels))
    is_adjacent = ~is_first & (labels == np.roll(markers, 1))
    displaced = np.flatnonzero(~is_first & ~is_adjacent & (labels != b""))
    if not len(displaced):
        return lines
    unmatched = defaultdict(list)
    for line in np.flatnonzero((markers != b"") & ~np.roll(is_adjacent, -1)).tolist():
        unmatched[markers[line]].append(line)
    roots = np.where(is_first, lines, np.maximum(lines - 1, 0))
    for line in displaced.tolist():
        if candidates := unmatched[labels[line]]:
            roots[line] = candidates[max(bisect(candidates, line - 1) - 1, 0)]
    depths = (~is_first).astype(np.int64)
    for _ in range(len(lines).bit_length()):  # pointer jumping
        depths += depths[roots]
        roots = roots[roots]
    return np.lexsort((depths, roots))


def parse_real(text: str) -> float:
    return float(_IMPLIED_EXPONENT.sub(rb"E\g<0>", text.replace("D", "E").encode()) or 0)
